"""Markers that state a range, judged from the published text by an attacker written here."""

import itertools

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.optimize import linprog

from privlearn.exceptions import AuditError, DataError, InfeasibleError, ParameterError
from privlearn.tables import (
    CellPerturber,
    CellSuppressor,
    ControlledRounder,
    MinFrequency,
    Table,
    Tabulator,
    audit,
)

pytestmark = pytest.mark.filterwarnings("ignore:Group disclosure")
LINE = pd.Series([4, 4, 30, 40, 78], index=["a", "b", "c", "d", "Total"])


def with_totals(inner):
    frame = pd.DataFrame(inner).rename(index="r{}".format, columns="c{}".format)
    frame["Total"] = frame.sum(axis=1)
    frame.loc["Total"] = frame.sum()
    return frame


def reach(published, cell, meaning, known=None):
    """The least and greatest value of a cell of a two-way table with totals."""
    rows, columns = published.shape
    across, down = np.r_[np.ones(columns - 1), -1], np.r_[np.ones(rows - 1), -1]
    sums = np.vstack([np.kron(np.eye(rows), across), np.kron(down, np.eye(columns))])
    bounds = [meaning.get(text) or (int(text),) * 2 for text in published.to_numpy().ravel()]
    if known is not None:
        bounds[known] = (1, 1)
    aim = np.eye(rows * columns)[cell]
    ends = [linprog(s * aim, A_eq=sums, b_eq=np.zeros(len(sums)), bounds=bounds) for s in (1, -1)]
    return round(ends[0].fun), np.inf if ends[1].status == 3 else round(-ends[1].fun)


@pytest.mark.parametrize(
    "marker",
    [
        "<5",
        "<=4",
        "1-4",
        "\u22644",
        "1\u20134",
        "fewer than 5",
        "Less than five",
        "n < 5",
        "1 to 4",
    ],
)
def test_two_cells_at_the_top_of_the_range_can_each_be_anything_in_it(marker):
    result = CellSuppressor(marker=marker).protect(LINE)
    assert result.published.tolist() == [marker, marker, "x", "40", "78"]
    fitting = [
        (a, b)
        for a, b, c in itertools.product(range(1, 5), range(1, 5), range(5, 78))
        if a + b + c == 38
    ]
    assert {a for a, _ in fitting} == {1, 2, 3, 4}
    for found in (result.audit, audit(result.published, LINE), audit(result.published)):
        assert found.safe
        assert (found.interval("a"), found.interval("c")) == ((1, 4), (30, 36))


def test_the_same_pattern_without_a_third_cell_is_unsafe():
    published = pd.Series(["<5", "<5", 30, 40, 78], index=LINE.index)
    assert audit(published).unsafe_cells == audit(published, LINE).unsafe_cells == ["a", "b"]


def test_large_cells_get_the_other_marker():
    table = pd.DataFrame([[2, 30], [40, 50]])
    suppressor = CellSuppressor(marker="<5", secondary_marker="*")
    assert suppressor.transform(table).to_numpy().tolist() == [["<5", "*"], ["*", "*"]]
    assert suppressor.set_output(transform="polars").transform(table).row(0)[-2:] == ("<5", "*")


def test_the_other_marker_tells_that_a_cell_is_not_small():
    line = pd.Series([4, 5, 40, 49], index=["a", "b", "c", "Total"])
    published = pd.Series(["<5", "x", 40, 49], index=line.index)
    assert audit(published, line).interval("b") == (5, 8)
    low = line.replace({4: 1, 49: 46})
    for found in (audit(published.replace(49, 46), low), audit(published.replace(49, 46))):
        assert "a" in found.unsafe_cells and found.interval("a") == (1, 1)
    assert CellSuppressor(marker="<5").transform(low).tolist() == ["<5", "5", "x", "46"]


@pytest.mark.parametrize("seed", range(10))
def test_the_figures_tell_no_more_of_a_small_count_than_the_markers_do(seed):
    rng = np.random.default_rng(seed)
    table = with_totals(rng.choice([0, 1, 2, 3, 4, 4, 5, 6, 9, 20, 45], (4, 3)))
    result = CellSuppressor(marker="<5", margins_name="Total").protect(table)
    published, values = result.published, table.to_numpy().ravel()
    text = published.to_numpy().ravel()
    small = (values > 0) & (values < 5)
    assert small[text == "<5"].all() and np.isin(text[small], ["<5", "x"]).all()
    meaning = {"<5": (1, 4), "x": (1 if (text[small] == "x").any() else 5, None)}
    blanked = published.where(published.isin(["<5", "0"]), "x")
    for cell in np.flatnonzero(small):
        low, high = reach(published, cell, meaning)
        assert low < high
        if not (values == 1).any() and meaning["x"][0] == 5:
            assert (low, high) == reach(blanked, cell, meaning)
        for own in np.flatnonzero(values == 1)[:2]:
            in_line = own // 4 == cell // 4 or own % 4 == cell % 4
            if not (values[cell] == 1 and in_line):
                assert len(set(reach(published, cell, meaning, own))) == 2
    assert audit(published, table, margins_name="Total").safe


@pytest.mark.parametrize(
    ("row", "expected"),
    [([1, 1, 1, 1], ["<5", "<5", "<5", "<5", "x"]), ([4, 1, 0, 0], ["x", "<5", "0", "0", "x"])],
)
def test_a_cell_goes_without_the_marker_if_that_would_give_one_away(row, expected):
    table = with_totals([row, [20, 30, 45, 57], [61, 72, 83, 99]])
    published = CellSuppressor(marker="<5").transform(table)
    assert published.iloc[0].tolist() == expected
    assert audit(published, table).safe
    published.iloc[0] = published.iloc[0].mask(table.iloc[0].between(1, 4), "<5")
    assert not audit(published, table).safe


def test_a_marker_that_is_wider_or_narrower_than_the_rule():
    line = pd.Series([2, 5, 8, 40, 55], index=["a", "b", "c", "d", "Total"])
    wider = CellSuppressor(marker="\u22645").protect(line)
    assert wider.published.tolist() == ["\u22645", "\u22645", "8", "40", "55"]
    assert wider.audit.interval("a") == (2, 5)
    narrower = CellSuppressor(MinFrequency(11), marker="<5").transform(line)
    assert narrower.tolist() == ["<5", "x", "x", "x", "55"]
    assert audit(narrower, line, rules=MinFrequency(11), marker="<5").safe
    assert audit(narrower, line, rules=MinFrequency(11)).unsafe_cells == ["a"]


def test_a_marker_for_the_primary_cells_alone_tells_their_range():
    line = pd.Series([1, 5, 40, 46], index=["a", "b", "c", "Total"])
    assert audit(pd.Series(["*", "*", 40, 46], index=line.index), line).safe
    assert not audit(pd.Series(["*", "c", 40, 46], index=line.index), line).safe


@pytest.mark.parametrize(
    "settings",
    [
        {"marker": "*", "secondary_marker": "x"},
        {"marker": "<5", "secondary_marker": ">=5"},
        {"marker": "<5%"},
        {"marker": "4-1"},
    ],
)
def test_markers_that_cannot_be_kept_true_are_refused(settings):
    with pytest.raises(ParameterError, match="marker"):
        CellSuppressor(**settings).protect(LINE)


@pytest.mark.parametrize(
    "protector",
    [
        CellSuppressor(),
        CellSuppressor(marker="<5"),
        CellSuppressor(method="partial"),
        ControlledRounder(5, MinFrequency(5)),
        CellPerturber(5, MinFrequency(5)),
    ],
)
def test_a_fault_between_the_audit_and_the_frame_withholds_the_release(protector, monkeypatch):
    table = with_totals([[2, 31], [43, 59]])
    protector.transform(table)
    render = Table.to_frame

    def leaky(self, *args, **options):
        frame = render(self, *args, **options).astype(object)
        frame.iloc[0, 0] = 2
        return frame

    monkeypatch.setattr(Table, "to_frame", leaky)
    for method in (protector.transform, protector.protect, protector.report):
        with pytest.raises(AuditError, match="withheld"):
            method(table)


def test_a_size_in_a_label_is_public():
    table = with_totals([[2, 0, 21], [9, 30, 40], [50, 61, 0]])
    hides_totals = CellSuppressor(cost=np.where(table.isin([23, 79]), 0, 99))
    assert pd.isna(hides_totals.transform(table).loc["r0", "Total"])
    named = table.rename(index={"r0": "r0 (n=23)"})
    assert hides_totals.transform(named).loc["r0 (n=23)", "Total"] == 23
    by_hand = named.mask(named.isin([2, 23, 9, 79]))
    assert not audit(by_hand, named).safe and not audit(by_hand).safe
    assert audit(by_hand.set_axis(table.index)).safe
    with pytest.raises(InfeasibleError, match="a label states it"):
        CellSuppressor().protect(with_totals([[2, 1], [9, 30]]).rename(index={"r0": "N = 3"}))


@pytest.mark.parametrize("figures", [[3.0, 20.0, 18.3, 12.0], [3, 40, 55, 12]])
def test_figures_that_pass_through_as_labels_are_audited(figures):
    index = pd.MultiIndex.from_arrays([list("ABCD"), figures], names=["area", "note"])
    table = pd.DataFrame([[3, 97], [40, 160], [55, 245], [12, 88]], index=index)
    with pytest.raises(DataError, match="Figures in the labels undo the protection"):
        CellSuppressor().transform(table)


def test_a_polars_frame_is_read_back_too():
    table = pl.DataFrame({"area": ["N", "S"], "a": [2, 40], "b": [30, 50]})
    assert CellSuppressor(marker="1-4").transform(table).row(0) == ("N", "1-4", "x")


def test_a_three_way_release_passes_the_audit_of_its_text():
    rng = np.random.default_rng(8)
    n = int(rng.integers(5, 90))
    sizes = {"x": 5, "y": 5, "z": 3}
    codes = {k: rng.choice(list("abcd")[: rng.integers(2, most)], n) for k, most in sizes.items()}
    table = Tabulator(["x", "z"], "y").tabulate(pd.DataFrame(codes))
    published = CellSuppressor(marker="<5", singletons="exact").transform(table)
    assert audit(published, table, singletons="exact").safe
