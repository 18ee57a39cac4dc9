"""The three mechanisms as scikit-learn estimators, and the pitfalls that they share."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from privlearn import make_mechanism
from privlearn.exceptions import DataError, ParameterError
from privlearn.noise import GaussianMechanism, LaplaceMechanism, Ledger, RandomizedResponse


@pytest.fixture(params=["laplace", "gaussian", "response"])
def make(request):
    """Makes each mechanism, for columns of whole numbers from 0 to 99."""
    if request.param == "response":
        return lambda **options: RandomizedResponse(categories=range(100), **options)
    return lambda **options: make_mechanism(request.param, bounds=(0, 100), **options)


@pytest.fixture
def counts():
    return pd.DataFrame(np.arange(90).reshape(30, 3), columns=["a", "b", "c"])


def expected_failures(estimator):
    if isinstance(estimator, RandomizedResponse):
        return {}
    return {"check_estimators_nan_inf": "fit reads no values, and infinities are clipped"}


@estimator_checks.parametrize_with_checks(
    [
        LaplaceMechanism(bounds=(-5, 5)),
        GaussianMechanism(bounds=(-5, 5)),
        LaplaceMechanism(sensitivity=1),
        RandomizedResponse(categories=[0, 1, 2], unknown="random"),
    ],
    expected_failed_checks=expected_failures,
)
@pytest.mark.filterwarnings("ignore:These rows have no labels")
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_a_seed_repeats_and_leaves_numpy_alone(make, counts):
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    first, second = (make(random_state=0).fit_transform(counts) for _ in range(2))
    pd.testing.assert_frame_equal(first, second)
    assert not first.equals(make(random_state=1).fit_transform(counts))
    assert (np.random.get_state()[1] == before).all()  # noqa: NPY002


def test_fit_keeps_nothing_of_the_values(make):
    secret, other = (pd.DataFrame({"pay": [value, 5.0]}) for value in (123456.789, 7.0))
    mechanism = make().fit(secret)
    assert pickle.dumps(mechanism) == pickle.dumps(make().fit(other))
    assert mechanism.confidential_attributes == ()
    with pytest.raises(DataError) as caught:
        mechanism.transform(pd.DataFrame({"pay": [123456.789, "123456.789 EUR"]}))
    assert "123456" not in str(caught.value) + repr(mechanism)
    assert caught.value.__context__ is None


def test_the_frame_keeps_its_identity(make, people):
    before = people.copy()
    release = make(columns="age", remainder="passthrough").fit_transform(people)
    assert release.index.tolist() == [30, 10, 20]
    assert list(release) == ["age", "town", "hours"]
    pd.testing.assert_frame_equal(release[["town", "hours"]], people[["town", "hours"]])
    release.iloc[0, 2] = -1.0
    pd.testing.assert_frame_equal(people, before)


def test_clones_and_copies_share_no_noise(make, counts):
    fitted = make().fit(counts)
    copies = [fitted, fitted, clone(fitted).fit(counts), pickle.loads(pickle.dumps(fitted))]
    assert len({copy.transform(counts).to_numpy().tobytes() for copy in copies}) == 4
    assert "seeded" not in str(fitted.report(counts))
    assert "seeded" in str(make(random_state=0).fit(counts).report(counts).public())
    with pytest.raises(ParameterError, match="random_state"):
        make(random_state=np.random.default_rng(0)).fit(counts)


def test_other_columns_are_dropped_and_need_not_be_there(make, people):
    mechanism = make(columns=["age"]).fit(people)
    assert list(mechanism.transform(people)) == list(mechanism.get_feature_names_out()) == ["age"]
    assert mechanism.transform(people[["age"]]).shape == (3, 1)


def test_columns_match_by_name(make, counts):
    mechanism = make(random_state=0).fit(counts)
    pd.testing.assert_frame_equal(
        mechanism.transform(counts[["c", "a", "b"]]), mechanism.transform(counts)
    )
    with pytest.raises(DataError, match="lacks the column.*'b'"):
        mechanism.transform(counts[["a", "c"]])


def test_every_kind_of_frame_gets_the_same_seeded_release(make, counts):
    def release(data):
        return make(columns=["a", "c"], remainder="passthrough", random_state=3).fit_transform(data)

    expected = release(counts).to_dict("list")
    assert release(pl.from_pandas(counts)).to_dict(as_series=False) == expected
    assert release(pa.Table.from_pandas(counts)).to_pydict() == expected
    assert isinstance(make().fit_transform(counts.to_numpy()), np.ndarray)
    assert make().fit_transform(counts["a"]).name == "a"


def test_set_output(make, counts):
    assert list(make().set_output(transform="pandas").fit_transform(counts.to_numpy())) == [
        "x0",
        "x1",
        "x2",
    ]
    assert make().set_output(transform="polars").fit_transform(counts).columns == ["a", "b", "c"]


def test_a_changed_epsilon_or_a_failed_fit_releases_nothing(make, counts):
    mechanism = make().fit(counts).set_params(epsilon=0.1)
    for call in (lambda: mechanism.transform(counts), mechanism.start_release):
        with pytest.raises(ParameterError, match="epsilon has changed"):
            call()
    with pytest.raises(ParameterError):
        mechanism.set_params(epsilon=-1).fit(counts)
    with pytest.raises(NotFittedError):
        mechanism.transform(counts)


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_a_chunked_release_is_charged_once_and_can_be_retried(make, counts, kind, tmp_path):
    class Pieces:
        def head(self):
            return kind(counts.head(2))

    ledger = Ledger(tmp_path / "budget.db", 1, delta=1e-6)
    mechanism = make(ledger=ledger).fit_chunks(Pieces())
    ticket = mechanism.start_release()
    first, retry, second, empty = (
        mechanism.transform_chunk(kind(rows), ticket, position=position)
        for rows, position in [(counts, 0), (counts, 0), (counts, 1), (counts.head(0), 2)]
    )
    assert first.equals(retry)
    assert not first.equals(second)
    assert empty.equals(first[:0])
    assert len(ledger.history()) == 1


def test_measuring_draws_and_spends_nothing(make, counts, tmp_path, draws):
    ledger = Ledger(tmp_path / "budget.db", 1, delta=1e-6)
    mechanism = make(ledger=ledger, columns=["a", "b"], remainder="passthrough").fit(counts)
    report = mechanism.report(counts)
    assert mechanism.score(counts) == -next(iter(mechanism.measure(counts).values())) < 0
    assert not draws
    assert ledger.history().empty
    assert (report.protected, report.unprotected, report.budget.epsilon) == (("a", "b"), ("c",), 1)
    assert report.confidential
    assert report.public().to_dict() == mechanism.report(counts // 2).public().to_dict()


def test_a_mixed_frame_is_released_whole_on_one_budget(adult, tmp_path):
    ledger = Ledger(tmp_path / "budget.db", 3)
    mixed = ColumnTransformer(
        [
            (
                "numbers",
                LaplaceMechanism(2, (17, 90), decimals=0, clip=True, ledger=ledger),
                ["age"],
            ),
            ("sex", RandomizedResponse(1, ["Female", "Male"], ledger=ledger), ["sex"]),
        ],
        verbose_feature_names_out=False,
    ).set_output(transform="pandas")
    release = mixed.fit_transform(adult)
    pd.testing.assert_series_equal(release.dtypes, adult[["age", "sex"]].dtypes)
    assert (release["sex"] == adult["sex"]).mean() == pytest.approx(0.731, abs=0.02)
    assert ledger.remaining.epsilon == 0


def test_grid_search_workers_charge_one_ledger(Mechanism, tmp_path):
    X = np.random.default_rng(0).random((300, 2))
    ledger = Ledger(tmp_path / "budget.db", 1e4, delta=1e-6)
    pipeline = make_pipeline(Mechanism(bounds=(0, 1), ledger=ledger), LogisticRegression())
    name = f"{Mechanism.__name__.lower()}__epsilon"
    search = GridSearchCV(pipeline, {name: [0.1, 100]}, cv=2, n_jobs=2).fit(X, X[:, 0] > 0.5)
    assert search.best_params_ == {name: 100}
    # Each fold releases its training and its test rows, and the refit releases once more.
    assert sorted(ledger.history()["epsilon"]) == [0.1] * 4 + [100] * 5
