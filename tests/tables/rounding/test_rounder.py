import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from privlearn.exceptions import (
    AuditError,
    DataError,
    InfeasibleError,
    ParameterError,
    PrivacyWarning,
    SizeLimitError,
)
from privlearn.tables import CellPerturber, ControlledRounder, MinFrequency, Table, Tabulator
from privlearn.tables import _rounder as rounder

BOTH = [ControlledRounder, CellPerturber]


@pytest.fixture
def crosstab():
    inner = [[20, 51, 13], [8, 19, 22], [17, 32, 12]]
    return pd.DataFrame(inner, index=pd.Index(["III", "I", "II"], name="row"), columns=list("ABC"))


def with_margins(inner):
    frame = pd.DataFrame(inner).rename(index=str, columns=str)
    frame["All"] = frame.sum(axis=1)
    frame.loc["All"] = frame.sum()
    return frame


def test_cells_and_totals_are_rounded_together():
    original = with_margins([[2, 2], [2, 2]])
    rounded = ControlledRounder(5).transform(original).to_numpy(dtype=int)
    assert rounded[-1, -1] == 10
    assert (rounded % 5 == 0).all()
    assert np.abs(rounded - original.to_numpy()).max() < 5
    np.testing.assert_array_equal(rounded[:-1].sum(axis=0), rounded[-1])
    np.testing.assert_array_equal(rounded[:, :-1].sum(axis=1), rounded[:, -1])


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda z: np.r_[1 - z[0], z[1:]], "adds up"),
        (lambda z: z / 2, "only multiples"),
        (lambda z: z + 3 * np.array([0, 0, 0, 0, 1, -1, 0, -1, 1]), "audit"),
    ],
)
def test_a_wrong_answer_of_the_solver_is_withheld(monkeypatch, spoil, complaint):
    solve = rounder.round_table
    monkeypatch.setattr(rounder, "round_table", lambda *args: (spoil(solve(*args)[0]), 0.0))
    with pytest.raises(AuditError, match=complaint):
        ControlledRounder(5).transform(pd.DataFrame([[22, 22], [22, 22]]))


def test_multiples_stay_and_nothing_goes_negative():
    original = with_margins([[10, 0, 3], [5, 7, 0]])
    result = ControlledRounder(5).protect(original)
    rounded, multiple = result.published.to_numpy(dtype=int), original.to_numpy() % 5 == 0
    np.testing.assert_array_equal(rounded[multiple], original.to_numpy()[multiple])
    assert rounded[-1, -1] == 25
    assert rounded.min() == 0
    assert result.zero_restricted
    assert not result.relaxed


def test_true_raises_when_multiples_cannot_stay(parity_cube):
    with pytest.raises(InfeasibleError, match='No rounding exists.*zero_restricted="auto"'):
        ControlledRounder(2, zero_restricted=True).protect(parity_cube)


def test_auto_relaxes_warns_and_audits_under_the_wider_rule(parity_cube, known):
    with pytest.warns(PrivacyWarning, match="allowed to move"):
        result = ControlledRounder(2).protect(parity_cube)
    known.assert_rounded(result, 2, 2)
    assert result.relaxed
    assert not result.zero_restricted
    assert result.cost == pytest.approx(known.least_loss(parity_cube, 2, restricted=False))
    for cell, label in enumerate(parity_cube.labels):
        expected = known.interval(parity_cube, result.values, 2, cell)
        assert result.audit.interval(label) == pytest.approx(expected)
    assert "at most one base" in result.report().guarantee
    assert "allowed to move" in result.report().warnings[0]


def test_a_zero_restricted_count_is_known_to_one_less_than_the_base(crosstab, known):
    result = ControlledRounder(5).protect(crosstab)
    cell = result.table.locate([("I", "C")])[0]
    assert result.audit.interval(("I", "C")) == known.interval(result.table, result.values, 4, cell)


@pytest.mark.parametrize("estimator", BOTH)
def test_labels_survive_and_the_input_is_not_changed(estimator, crosstab):
    before = crosstab.copy()
    released = estimator().fit_transform(crosstab)
    pd.testing.assert_frame_equal(crosstab, before)
    pd.testing.assert_index_equal(released.index, crosstab.index)
    pd.testing.assert_index_equal(released.columns, crosstab.columns)
    assert (released.dtypes == "Int64").all()


@pytest.mark.parametrize("estimator", BOTH)
def test_clones_and_pickles_release_the_same_and_hold_no_cell(estimator):
    original = pd.DataFrame([[123456789, 3], [11, 48]])
    fitted = estimator(10, MinFrequency(5))
    released = fitted.fit_transform(original)
    stored = pickle.dumps(fitted)
    for form in (np.float64(123456789).tobytes(), np.int32(123456789).tobytes()):
        assert form not in stored
    assert "123456789" not in repr(fitted.protect(original))
    for copy in (clone(fitted), pickle.loads(stored)):
        pd.testing.assert_frame_equal(copy.transform(original), released)


@pytest.mark.parametrize("estimator", BOTH)
def test_set_output(estimator, crosstab):
    released = estimator().set_output(transform="polars").fit_transform(crosstab)
    assert isinstance(released, pl.DataFrame)
    assert released["row"].to_list() == ["III", "I", "II"]
    np.testing.assert_array_equal(released.drop("row"), estimator().transform(crosstab))


def test_a_pipeline_goes_from_records_to_a_rounded_crosstab(adult):
    pipeline = make_pipeline(Tabulator("education", "occupation"), ControlledRounder())
    rounded = pipeline.fit_transform(adult)
    assert (rounded.to_numpy(dtype=int) % 5 == 0).all()
    exact = pd.crosstab(adult["education"], adult["occupation"])
    assert (rounded.loc[exact.index, exact.columns] - exact).abs().max(axis=None) <= 4
    assert pipeline.score(adult) < 0


def test_score_and_report_describe_the_release(crosstab):
    estimator = ControlledRounder(10, sensitive=[("I", "C")], protection=(2, 4))
    result = estimator.protect(crosstab)
    assert estimator.score(crosstab) == -np.abs(result.values - result.table.values).sum()
    report = estimator.report(crosstab)
    assert report["cost"].value == report["lower bound"].value == result.cost
    audited = report.details[0].frame.loc[("I", "C")]
    assert audited["lower"] <= 20
    assert audited["upper"] >= 26
    assert [figure.name for figure in report.public().figures] == ["audit", "base"]
    assert not report.public().details
    assert result.to_frame().attrs["privlearn.confidential"]


def test_a_table_of_multiples_comes_back_with_a_warning(crosstab):
    with pytest.warns(PrivacyWarning, match="equals the original"):
        ControlledRounder(1).transform(crosstab)


@pytest.mark.parametrize("estimator", BOTH)
@pytest.mark.parametrize("base", [0, -5, np.nan, np.inf, "5", None, True])
def test_a_base_must_be_a_positive_number(estimator, base, crosstab):
    with pytest.raises(ParameterError, match="base must be a finite number above 0"):
        estimator(base).transform(crosstab)


@pytest.mark.parametrize(
    "setting",
    [
        {"zero_restricted": "yes"},
        {"max_step": 0},
        {"max_step": 1.5},
        {"max_step": 10**6},
        {"time_limit": 0},
        {"unbiased": "no"},
        {"cost": "area"},
        {"random_state": np.random.default_rng(0)},
    ],
)
def test_bad_settings_are_named(setting, crosstab):
    with pytest.raises(ParameterError, match=next(iter(setting))):
        ControlledRounder(**setting).fit(crosstab)


@pytest.mark.parametrize("estimator", BOTH)
def test_bad_tables_are_refused(estimator):
    broken = with_margins([[1, 2], [3, 4]])
    broken.iloc[-1, -1] += 1
    for frame in (pd.DataFrame([[-3, 10], [20, 30]]), pd.DataFrame([[1, np.nan]]), pd.DataFrame()):
        with pytest.raises(DataError):
            estimator().transform(frame)
    with pytest.raises(DataError):
        estimator(margins_name="All").transform(broken)
    with pytest.raises(SizeLimitError, match="another base"):
        estimator(1e-12).transform(pd.DataFrame([[1e9, 2], [3, 5]]))


@pytest.mark.filterwarnings("ignore::privlearn.exceptions.PrivacyWarning")
@pytest.mark.parametrize("unbiased", [False, True])
@pytest.mark.parametrize(
    ("inner", "base"),
    [
        ([[7]], 5),
        ([[1, 2, 4, 9]], 5),
        ([[0, 0], [0, 0]], 5),
        ([[10**15 + 1, 3], [7, 10**14 + 2]], 5),
        ([[0.1, 0.25], [0.3, 0.77]], 0.1),
        ([[1, 3], [7, 11]], 2.5),
        ([[np.pi, np.e], [np.sqrt(2), 1 / 3]], 0.5),
        ([[3e-13, 4e-13], [8e-13, 1e-12]], 5e-13),
        ([[1, 2], [3, 7]], 1e12),
    ],
)
def test_odd_tables_are_rounded(inner, base, unbiased, known):
    result = ControlledRounder(base, unbiased=unbiased).protect(known.table_of(inner))
    known.assert_rounded(result, base, base)


def test_decimals_come_back_clean():
    released = ControlledRounder(0.1).transform(pd.DataFrame([[0.31, 0.69], [0.7, 1.12]]))
    assert released.to_numpy().tolist() == [[0.3, 0.7], [0.7, 1.1]]


def test_signed_magnitudes(known):
    table = Table.from_frame(pd.DataFrame([[-13, 4], [6, -22]]), signed=True)
    result = ControlledRounder(5).protect(table)
    known.assert_rounded(result, 5, 4)
    assert result.published.to_numpy().tolist() == [[-15, 5], [5, -20]]


def test_an_equation_with_a_constant():
    rounded = ControlledRounder(5).protect(Table([3, 4, 3], [[1, 1, 1]], rhs=10))
    assert sorted(rounded.values) == [0, 5, 5]
    with pytest.raises(InfeasibleError, match="constant is not a multiple"):
        ControlledRounder(5).protect(Table([3, 4, 4], [[1, 1, 1]], rhs=11))


def test_a_tables_own_weights_count_unless_cost_replaces_them(known):
    table = known.table_of([2, 2, 1], weights=[1, 1, 1, 0.1])
    assert ControlledRounder(5).protect(table).values.tolist() == [5, 0, 0, 5]
    assert ControlledRounder(5, cost="count").protect(table).values[-1] == 0


def test_cells_that_must_be_published_stay_if_they_are_multiples(parity_cube):
    empty = parity_cube.values == 0
    table = parity_cube.replace(must_publish=empty)
    result = ControlledRounder(2, zero_restricted=False).protect(table)
    assert not result.values[empty].any()
    assert result.audit.interval(table.labels[empty][0]) == (0, 0)
