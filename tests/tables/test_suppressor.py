import itertools
import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.optimize import linprog
from sklearn import clone, config_context
from sklearn.pipeline import make_pipeline

from privlearn.exceptions import (
    AuditError,
    DataError,
    InfeasibleError,
    ParameterError,
    PrivacyWarning,
    TimeLimitError,
)
from privlearn.tables import CellSuppressor, MinFrequency, Table, Tabulator, audit
from privlearn.tables._solvers import suppression

EXAMPLE = pd.DataFrame(
    [[20, 50, 10], [8, 19, 22], [17, 32, 12]], index=["I", "II", "III"], columns=list("ABC")
)
BY_HAND = {"sensitive": [("II", "C")], "protection": (2, 4)}


def with_margins(frame, name="All"):
    frame = pd.DataFrame(frame).copy()
    frame[name] = frame.sum(axis=1)
    frame.loc[name] = frame.sum()
    return frame


def hidden_labels(published):
    rows, columns = np.nonzero(published.isna().to_numpy())
    return set(zip(published.index[rows], published.columns[columns], strict=True))


def interval(inner, hidden, cell, floor=1):
    """An attacker's interval in a two-way table whose margins are known, by a plain LP."""
    inner = np.asarray(inner, dtype=float)
    n, m = inner.shape
    sums = np.vstack([np.kron(np.eye(n), np.ones(m)), np.kron(np.ones(n), np.eye(m))])
    cells = zip(inner.ravel(), np.ravel(hidden), strict=True)
    bounds = [(floor, None) if gone else (value, value) for value, gone in cells]
    goal = np.eye(n * m)[cell[0] * m + cell[1]]
    ends = [linprog(s * goal, A_eq=sums, b_eq=sums @ inner.ravel(), bounds=bounds) for s in (1, -1)]
    return ends[0].fun, -ends[1].fun


def small_counts_are_safe(inner, hidden):
    small = [tuple(cell) for cell in np.argwhere((inner > 0) & (inner < 5))]
    for insider in [None, *(cell for cell in small if inner[cell] == 1)]:
        unknown = hidden.copy()
        if insider:
            unknown[insider] = False
        if any(interval(inner, unknown, cell)[1] < 5 - 1e-6 for cell in small if cell != insider):
            return False
    return True


@pytest.mark.parametrize("frame", [EXAMPLE, with_margins(EXAMPLE), with_margins(EXAMPLE, "Gesamt")])
@pytest.mark.parametrize(
    ("bounds", "expected"), [(None, (6, 29)), ((0, None), (5, 30)), ("50%", (18, 26))]
)
def test_worked_example(frame, bounds, expected):
    result = CellSuppressor(**BY_HAND, bounds=bounds).protect(frame)
    assert hidden_labels(result.published) == {("II", "A"), ("II", "C"), ("III", "A"), ("III", "C")}
    assert (result.cost, result.lower_bound, result.optimal) == (37, 37, True)
    assert result.audit.safe
    assert result.audit.interval(("II", "C")) == pytest.approx(expected)
    assert result.suppressed[result.table.locate([("III", "A"), ("I", "A")])].tolist() == [1, 0]


@pytest.mark.parametrize("seed", range(4))
def test_default_for_counts_matches_brute_force(seed):
    rng = np.random.default_rng(seed)
    inner = rng.integers(5, 40, (3, 3))
    inner.flat[rng.choice(9, 2, replace=False)] = [1, rng.integers(1, 5)]
    primary = inner < 5
    patterns = [np.reshape(bits, (3, 3)) for bits in itertools.product([False, True], repeat=9)]
    patterns = [p for p in patterns if p[primary].all() and 1 not in [*p.sum(0), *p.sum(1)]]
    patterns.sort(key=lambda p: inner[p].sum())
    best = next(p for p in patterns if small_counts_are_safe(inner, p))
    result = CellSuppressor().protect(inner)
    assert result.cost == inner[best & ~primary].sum()
    assert small_counts_are_safe(inner, result.published.isna().to_numpy())


def test_a_lone_hidden_cell_is_given_back_by_the_totals():
    table = pd.DataFrame([[2, 30], [40, 50]])
    assert not audit(table.mask(table == 2), table).safe
    assert CellSuppressor().transform(table).isna().all(axis=None)


def test_two_hidden_cells_in_each_line_are_not_enough():
    table = pd.DataFrame([[20, 30, 2, 40], [25, 35, 45, 50], [55, 60, 21, 22], [65, 70, 23, 24]])
    blocks = np.kron(np.eye(2), np.ones((2, 2))).astype(bool) | (table == 2)
    found = audit(table.mask(blocks), table)
    assert (found.safe, found.unsafe_cells, found.interval((0, 2))) == (False, [(0, 2)], (2, 2))
    assert interval(table, CellSuppressor().transform(table).isna(), (0, 2))[1] >= 5


def test_shares_of_a_release_hide_the_same_cells_and_are_no_input():
    counts = pd.Series([4, 196, 200], index=["yes", "no", "All"])
    suppressor = CellSuppressor()
    published = suppressor.transform(counts)
    shares = published / published["All"]
    assert shares[["yes", "no"]].isna().all()
    assert any("percentages" in line for line in suppressor.report(counts).not_covered)
    with pytest.raises(DataError, match="does not hold counts"):
        suppressor.transform(counts / 200)


def test_zeros_do_not_protect_a_cell():
    table = pd.DataFrame([[2, 0, 30], [15, 0, 40], [15, 25, 35]])
    corner = np.zeros((3, 3), dtype=bool)
    corner[:2, :2] = True
    assert audit(table.mask(corner), table).interval((0, 0)) == (2, 2)
    published = CellSuppressor().transform(table)
    assert published.iloc[:2, 1].tolist() == [0, 0]
    assert small_counts_are_safe(table.to_numpy(), published.isna().to_numpy())


@pytest.mark.parametrize("make", [pd.Series, lambda row: pd.DataFrame([row])])
def test_two_hidden_ones_that_add_up_to_two_are_exposed(make):
    table = make([20, 30, 1, 1])
    assert not audit(table.mask(table == 1), table).safe
    assert np.ravel(CellSuppressor().transform(table).isna()).tolist() == [1, 0, 1, 1]


def test_a_lone_respondent_subtracts_themselves():
    table, rule = pd.Series([20, 30, 1, 4]), {"rules": MinFrequency(5, margin=20)}
    pair = table.mask(table < 5)
    assert audit(pair, table, **rule, bounds=(0, None), singletons=False).safe
    found = audit(pair, table, **rule, bounds=(0, None))
    assert found.to_frame().loc[3, "attacker"] == "sole contributor"
    for singletons, cost in [(False, 0), (True, 20), ("exact", 20)]:
        assert CellSuppressor(**rule, bounds=(0, None), singletons=singletons).score(table) == -cost


def test_a_hidden_sum_under_the_threshold_is_unsafe():
    table = pd.Series([40, 6, 2])
    assert not audit(table.mask(table < 11), table, rules=MinFrequency(11)).safe
    assert CellSuppressor(MinFrequency(11)).transform(table).isna().all()


SUBTOTALS = pd.Series(
    [2, 30, 32, 20, 25, 45, 77],
    index=pd.MultiIndex.from_arrays(
        [
            ["North"] * 3 + ["South"] * 3 + ["Total"],
            ["n1", "n2", "Subtotal", "s1", "s2", "Subtotal", ""],
        ]
    ),
)


def test_subtotals_are_among_the_attackers_sums():
    assert not audit(SUBTOTALS.mask(SUBTOTALS.isin([2, 20])), SUBTOTALS).safe
    published = CellSuppressor().transform(SUBTOTALS)
    assert published.index.equals(SUBTOTALS.index)
    assert SUBTOTALS[published.isna()].tolist() == [2, 30]


@pytest.mark.parametrize("shown", [slice(None), [0, 1, 3, 4], [0, 1, 2, 3, 4, 5]])
def test_a_hierarchy_gives_the_subtotals_whether_shown_or_not(shown):
    labels = pd.Index(["n1", "n2", "North", "s1", "s2", "South", "Total"], name="area")
    table = pd.Series(SUBTOTALS.to_numpy(), index=labels).iloc[shown]
    tree = {"area": {"North": ["n1", "n2"], "South": ["s1", "s2"]}}
    published = CellSuppressor(hierarchies=tree).transform(table)
    assert table[published.isna()].tolist() == [2, 30]


def test_linked_tables_are_protected_together():
    age = pd.Index(["young", "old"], name="age")
    everyone = pd.Series([30, 40], index=age)
    by_sex = pd.DataFrame({"men": [29, 20], "women": [1, 20]}, index=age).rename_axis(columns="sex")
    men_only = by_sex.assign(women=np.nan)
    assert audit([everyone, men_only], omitted_totals="withheld").interval(("young", "women")) == (
        1,
        1,
    )
    result = CellSuppressor().protect({"all": everyone, "by sex": by_sex})
    assert result.published["all"].tolist() == [30, 40]
    assert result.published["by sex"].isna().all(axis=None)
    assert "Link such tables" in result.report().not_covered[0]
    with pytest.raises(DataError, match="same population"):
        CellSuppressor().transform([everyone, by_sex["men"]])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([[-3, 10], [20, 30]], "negative"),
        ([[2.5, 10], [20, 30]], "does not hold counts"),
        ([[np.nan, 10], [20, 30]], "fillna"),
        ([[np.inf, 10], [20, 30]], "infinite"),
        ([[5e-324, 10], [20, 30]], "too small"),
        ([[1e300, 10], [20, 30]], "thousands"),
        ([[1, "a"], [20, "b"]], "does not hold numbers"),
        ([["2", 10], ["40", 30]], "does not hold numbers"),
        ([[True, False], [True, True]], "does not hold numbers"),
        ([], "empty"),
    ],
)
def test_what_is_not_a_table_of_counts_is_refused(cells, message):
    with pytest.raises(DataError, match=message):
        CellSuppressor().transform(pd.DataFrame(cells))


def test_a_table_without_a_safe_pattern_is_refused_with_the_cause():
    table = pd.Series([2, 30, 32], index=["a", "b", "All"])
    with pytest.raises(InfeasibleError, match="'a' cannot be protected"):
        CellSuppressor(must_publish=["b", "All"]).transform(table)
    with pytest.raises(InfeasibleError, match="must also be published"):
        CellSuppressor(must_publish=["a"]).transform(table)
    with pytest.raises(InfeasibleError, match="at least 1"):
        CellSuppressor(protection=(2, 2)).transform(table)


def test_a_time_out_gives_an_audited_pattern_or_nothing():
    inner = np.random.default_rng(0).integers(1, 60, (6, 6, 6))
    table = Table.from_array(inner, dict.fromkeys("abc", range(6)), kind="count")
    result = CellSuppressor(time_limit=1e-9).protect(table)  # hypercubes ignore the clock
    assert result.timed_out and result.audit.safe and not result.optimal
    with pytest.raises(TimeLimitError):
        CellSuppressor(time_limit=1e-9, **BY_HAND).transform(EXAMPLE)


def test_a_pattern_that_fails_the_audit_is_withheld(monkeypatch):
    real = suppression.suppress_complete

    def careless(problem, **options):
        found = real(problem, **options)
        found.suppressed[:] = problem.sensitive
        return found

    monkeypatch.setattr(suppression, "suppress_complete", careless)
    with pytest.raises(AuditError, match="withheld"):
        CellSuppressor(**BY_HAND).transform(EXAMPLE)


def test_ties_are_broken_the_same_way_in_every_run():
    table = pd.DataFrame([[2, 20, 20], [20, 20, 20], [20, 20, 20]])
    patterns = {CellSuppressor().protect(table).suppressed.tobytes() for _ in range(5)}
    assert len(patterns) == 1


def test_records_with_a_missing_code_are_counted_and_protected():
    records = pd.DataFrame({"row": ["a", "a", None, "b"], "column": list("xyxy")})
    table = Tabulator("row", "column").transform(records)
    assert (table.loc["All", "All"], table.loc["(missing)", "x"]) == (4, 1)
    assert CellSuppressor().transform(table).loc["(missing)", "x"] is pd.NA
    assert Tabulator("row", "column", dropna=True).transform(records).loc["All", "All"] == 3


def test_a_missing_label_in_a_crosstab_is_a_category():
    table = pd.DataFrame([[20, 30], [2, 40], [60, 75]], index=["a", None, "b"])
    result = CellSuppressor().protect(table)
    assert result.published.index.equals(table.index)
    assert result.audit.interval((None, 0))[1] >= 5


def test_a_margin_that_must_be_hidden():
    table = pd.DataFrame([[2, 0], [40, 50]])
    with pytest.warns(PrivacyWarning, match=r"must stay unpublished.*\(0, 'All'\)"):
        published = CellSuppressor().transform(table)
    assert audit(published, table, omitted_totals="withheld").safe
    assert not audit(published, table).safe
    assert (0, "All") in hidden_labels(CellSuppressor().transform(with_margins(table)))


def test_totals_that_pandas_cannot_show_are_named_if_they_must_stay_unpublished(adult):
    table = pd.crosstab([adult.sex, adult.race], adult.relationship, margins=True)
    with pytest.warns(PrivacyWarning, match="'Female', 'All', 'Husband'"):
        result = CellSuppressor().protect(table)
    assert "must stay unpublished" in result.report().warnings[0]
    assert audit(result.published, table, omitted_totals="withheld").safe
    assert not audit(result.published, table).safe


@pytest.mark.parametrize("margins", [False, True])
def test_a_crosstab_of_adult_gets_an_optimal_safe_release(adult, margins):
    table = pd.crosstab(adult.education, adult.occupation, margins=margins)
    result = CellSuppressor().protect(table)
    hidden = result.published.isna()
    assert result.optimal
    assert hidden[(table > 0) & (table < 5)].all(axis=None)
    assert result.published.fillna(-1).eq(table.mask(hidden, -1)).all(axis=None)
    assert audit(result.published, table).safe


def test_no_confidential_cell_is_kept_or_rides_along():
    table = pd.DataFrame([[2, 123456789], [40, 50]], columns=["a", "b"])
    table.attrs["note"] = 123456789
    suppressor = CellSuppressor()
    published = suppressor.fit_transform(table)
    result = suppressor.protect(table)
    for kept in (suppressor, published):
        stored = pickle.dumps(kept)
        for form in (np.int32, np.int64, np.float64):
            assert form(123456789).tobytes() not in stored
    public = result.report().public().to_text()
    assert "123456789" not in repr([suppressor, result, result.table, result.audit]) + public
    assert published.attrs == {}


def test_the_release_keeps_the_labels_and_leaves_the_input_alone():
    columns = pd.CategoricalIndex(["z", "x", "y"], name="kind")
    table = EXAMPLE.set_axis(pd.Index([30, 10, 20], name="id")).set_axis(columns, axis=1)
    before = table.copy()
    published = CellSuppressor(sensitive=[(10, "y")]).transform(table)
    pd.testing.assert_frame_equal(table, before)
    pd.testing.assert_index_equal(published.index, table.index)
    pd.testing.assert_index_equal(published.columns, table.columns)
    assert set(map(str, published.dtypes)) == {"Int64"}
    floats = CellSuppressor(sensitive=[(10, "y")]).transform(table.astype(float))
    assert set(map(str, floats.dtypes)) == {"Float64"}


def test_clone_pickle_and_set_output():
    frame = with_margins(EXAMPLE).rename_axis("row").rename(columns={"A": 1})
    suppressor = CellSuppressor(**BY_HAND).fit(frame)
    expected = suppressor.transform(frame)
    assert suppressor.get_feature_names_out().tolist() == ["1", "B", "C", "All"]
    pandas = clone(suppressor).set_output(transform="pandas")
    for twin in (clone(suppressor), pickle.loads(pickle.dumps(suppressor)), pandas):
        pd.testing.assert_frame_equal(twin.fit_transform(frame), expected)
    polars = clone(suppressor.set_output(transform="polars")).transform(frame)
    assert polars.row(1) == ("II", None, 19, None, 49)
    with config_context(transform_output="polars"):
        assert isinstance(CellSuppressor().transform(frame), pl.DataFrame)


def test_pipeline_from_records(adult):
    pipeline = make_pipeline(Tabulator("education", "occupation"), CellSuppressor())
    published = pipeline.set_output(transform="pandas").fit_transform(adult)
    assert published.loc["All", "All"] == len(adult)
    assert not ((published > 0) & (published < 5)).any(axis=None)
    pd.testing.assert_frame_equal(pipeline.transform(adult), published)
    assert pipeline.get_feature_names_out().tolist() == published.columns.tolist()
    assert pipeline.score(adult) < 0


def test_report_and_score_describe_the_published_pattern(monkeypatch):
    suppressor = CellSuppressor(**BY_HAND)
    published = suppressor.transform(EXAMPLE)
    published.iloc[:] = 0
    monkeypatch.setattr(suppression, "suppress_complete", None)  # a second search would fail
    assert suppressor.score(EXAMPLE.copy()) == -37
    assert suppressor.report(EXAMPLE)["hidden cells"].value == 4
    assert suppressor.transform(EXAMPLE).iloc[0, 0] == 20
    monkeypatch.undo()
    assert suppressor.score(EXAMPLE * 2) == -74
    assert suppressor.set_params(cost="count").score(EXAMPLE) == -3


def test_costs():
    dear = np.ones((3, 3))
    dear[2], dear[:, 0] = 9, 9
    cheap = {("I", "B"), ("I", "C"), ("II", "B"), ("II", "C")}
    for cost in (dear, pd.DataFrame(dear, EXAMPLE.index, EXAMPLE.columns).iloc[::-1]):
        assert hidden_labels(CellSuppressor(**BY_HAND, cost=cost).transform(EXAMPLE)) == cheap
    logs = CellSuppressor(**BY_HAND, cost="log").protect(EXAMPLE)
    assert logs.cost == pytest.approx(np.log1p([8, 20, 10]).sum())


def test_sliding_level_holds_at_its_bound():
    for width in (23, 24):  # the cheapest pattern leaves [6, 29]
        result = CellSuppressor(sensitive=[("II", "C")], protection=(0, 0, width)).protect(EXAMPLE)
        low, high = interval(EXAMPLE, result.published.isna(), (1, 2))
        assert high - low >= width
        assert (result.cost == 37) == (width == 23)


def test_an_attacker_with_knowledge_of_their_own():
    table = Table.from_frame(EXAMPLE).with_attacker([("III", "A")], within=1, name="rival")
    plain = CellSuppressor(**BY_HAND).transform(EXAMPLE)
    assert audit(plain, table, **BY_HAND).to_frame().loc[("II", "C"), "attacker"] == "rival"
    hidden = CellSuppressor(**BY_HAND).transform(table).isna().to_numpy(copy=True)
    hidden[2, 0] = False
    low, high = interval(EXAMPLE, hidden, (1, 2))
    assert low <= 20 and high >= 26


def test_long_frame_and_marker():
    result = CellSuppressor(marker="x").protect(with_margins([[2, 30, 0], [40, 50, 60]]))
    assert result.published.loc[0].tolist() == ["x", "x", "0", "32"]
    cells = result.to_frame()
    assert cells.attrs["privlearn.confidential"]
    assert cells.loc[(0, 0)].tolist() == [2, "primary", "MinFrequency(5)"]
    assert cells.loc[(0, 1)].tolist() == [30, "secondary", "protects a sensitive cell"]
    assert cells.loc[(0, 2)].tolist() == [0, "published", "empty"]


def test_small_counts_that_no_rule_covers_are_reported():
    suppressor = CellSuppressor(**BY_HAND, must_publish=[("I", "B")])
    assert "the 1 count of 1 to 4 shown" in suppressor.report(EXAMPLE.replace(50, 3)).warnings[0]
    assert not suppressor.report(EXAMPLE).warnings


@pytest.mark.parametrize(
    "cells", [[[0, 0], [0, 0]], [[7]], [[0]], [[10**15, 3], [10**14, 10**13]], [[5, 6, 7]]]
)
def test_odd_tables(cells):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        published = CellSuppressor().transform(pd.DataFrame(cells))
    assert published.isna().all(axis=None) == (3 in cells[0])


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"method": "partal"}, "Did you mean 'partial'"),
        ({"cost": "values"}, "cost must be"),
        ({"cost": [1, 2]}, "each of the 16 cells"),
        ({"cost": -np.ones(16)}, "at least 0"),
        ({"time_limit": 0}, "time_limit"),
        ({"sensitive": [("II", "D")]}, "no cell .*'D'"),
        ({"sensitive": ["II"]}, "one code for each"),
        ({"protection": (0, 0)}, "protects nothing"),
        ({"protection": (-1, 2)}, "at least 0"),
        ({"protection": ("a", 2)}, "percentage"),
        ({"rules": MinFrequency}, "rules must hold"),
        ({"rules": "p_percnt"}, "Did you mean 'p_percent'"),
        ({"bounds": 5}, "bounds must be"),
        ({"marker": 0}, "marker must be"),
        ({"hierarchies": {"area": {}}}, "not a variable"),
    ],
)
def test_bad_parameters(parameters, message):
    with pytest.raises(ParameterError, match=message):
        CellSuppressor(**parameters).transform(EXAMPLE)
