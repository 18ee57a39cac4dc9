"""What the steps before a mechanism do to its guarantee, and to what its report may show.

Every answer follows from the steps' classes and parameters, never from the data. A step that is
not known here is taken to do the worst.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn import preprocessing
from sklearn.impute import SimpleImputer

from privlearn._core.mechanism import RowMechanism, tags_of
from privlearn._core.report import Report
from privlearn._core.runner import Step
from privlearn.compose._lineage import COLUMNWISE
from privlearn.compose._training import PrivateTraining

_NAMES_WITHHELD = (
    "The columns that this step receives were chosen or named from the data, so its public report "
    "leaves them out. The release's own column names and their number are not protected."
)
_ENCODERS = (preprocessing.OneHotEncoder, preprocessing.OrdinalEncoder)


def feeders(root: Step, step: Step) -> list[Step]:
    """The steps whose output flows into ``step``, without the pipelines that hold them."""
    return [earlier for earlier in root.upstream_of(step) if not earlier.children]


def may_mix_rows(earlier: Step, private: Step) -> bool:
    """Whether one person may change more of the input of ``private`` than it allows for."""
    estimator = earlier.estimator
    if tags_of(estimator).tabulates:
        return tags_of(private.estimator).takes != "aggregate"
    by_row = (RowMechanism, PrivateTraining, preprocessing.Normalizer, *COLUMNWISE, *_ENCODERS)
    return not (isinstance(estimator, by_row) or _is_elementwise(estimator))


def has_public_names(step: Step, report: Report | None) -> bool:
    """Whether the columns that come out follow from those that go in, and from the parameters."""
    estimator = step.estimator
    if report is not None and report.budget:
        return True
    if tags_of(estimator).tabulates:
        return _is_declared(estimator)
    if isinstance(estimator, preprocessing.OneHotEncoder):
        grouped = estimator.min_frequency is not None or estimator.max_categories is not None
        return not (isinstance(estimator.categories, str) or grouped)
    if isinstance(estimator, SimpleImputer):
        return estimator.keep_empty_features and not estimator.add_indicator
    keeps = (PrivateTraining, preprocessing.Normalizer, *COLUMNWISE)
    return isinstance(estimator, keeps) or _is_elementwise(estimator)


def without_figures(report: Report) -> Report:
    """``report`` with all that it measured marked confidential."""

    def marked(items: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(replace(item, confidential=True) for item in items)

    return replace(
        report,
        figures=marked(report.figures),
        details=marked(report.details),
        pictures=marked(report.pictures),
    )


def without_names(report: Report) -> Report:
    """``report`` with a public form that tells nothing of which columns there were."""
    names = [repr(name) for name in (*report.protected, *report.unprotected)]
    limits = [line for line in report.not_covered if not any(name in line for name in names)]
    bare = Report(
        report.title,
        report.guarantee,
        figures=tuple(item for item in report.figures if item.name in ("epsilon", "delta")),
        not_covered=(_NAMES_WITHHELD, *limits),
        budget=report.budget,
    )
    return replace(report, redacted=bare)


def _is_declared(tabulator: Any) -> bool:
    sides = [getattr(tabulator, name, None) for name in ("index", "columns")]
    variables = [v for side in sides for v in (side if isinstance(side, (list, tuple)) else [side])]
    declared = getattr(tabulator, "categories", None) or ()
    return all(variable is None or variable in declared for variable in variables)


def _is_elementwise(estimator: Any) -> bool:
    if not isinstance(estimator, preprocessing.FunctionTransformer):
        return False
    function = estimator.func
    return function is None or (isinstance(function, np.ufunc) and function.signature is None)
