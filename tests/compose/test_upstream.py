"""A pipeline's public report tells nothing that its budget does not pay for."""

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from privlearn import (
    CellSuppressor,
    LaplaceMechanism,
    RandomizedResponse,
    Tabulator,
    pipeline_report,
    release_with_report,
)


def public(pipeline, X):
    return pipeline_report(pipeline.fit(X), X, pictures=False).public()


def test_a_rehearsal_puts_nothing_in_the_public_report():
    X = pd.DataFrame({"a": list("xyzw") * 12, "b": list("xxyyzw") * 8})
    pipeline = make_pipeline(
        RandomizedResponse(2, list("xyzw"), random_state=0), Tabulator("a", "b"), CellSuppressor()
    )
    seen = {
        public(pipeline.set_params(randomizedresponse__random_state=k), X).to_text()
        for k in range(5)
    }
    assert len(seen) == 1
    assert "hidden cells" not in [figure.name for figure in public(pipeline, X).parts[-1].figures]
    paid = release_with_report(pipeline, X, pictures=False)[1].public()
    assert "hidden cells" in [figure.name for figure in paid.parts[-1].figures]


@pytest.mark.parametrize("options", [{}, {"columns": [0], "remainder": "passthrough"}])
def test_column_names_that_come_from_the_data_stay_out(options):
    def report(last, **encoding):
        encoder = OneHotEncoder(sparse_output=False, **encoding).set_output(transform="pandas")
        pipeline = make_pipeline(encoder, LaplaceMechanism(1, (0, 1), **options))
        return public(pipeline, pd.DataFrame({"illness": ["cold", "flu", last]}))

    assert report("kuru").to_dict() == report("flu").to_dict()
    assert report("kuru").budget.epsilon == 1
    assert "illness_flu" in report("flu", categories=[["cold", "flu"]]).to_text()


@pytest.mark.parametrize(
    ("step", "doubted"),
    [
        (FunctionTransformer(lambda x: x / x.max()), True),
        (StandardScaler(), True),
        (FunctionTransformer(np.log1p), False),
        (FunctionTransformer(), False),
    ],
)
def test_a_step_that_may_mix_rows_qualifies_the_guarantee(step, doubted):
    X = pd.DataFrame({"pay": [1.0, 2.0, 9.0]})
    report = public(make_pipeline(step, LaplaceMechanism(1, (0, 1))), X)
    assert ("may not hold for the people" in report.guarantee) == doubted
    assert ("other people's rows" in " ".join(report.not_covered)) == doubted
