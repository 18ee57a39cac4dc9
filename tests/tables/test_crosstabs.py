"""Recognising a crosstab's structure, and giving its layout back."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from privlearn._core.margins import find_margins, margins_by_label
from privlearn.exceptions import DataError
from privlearn.tables import CellSuppressor, Table

INNER = pd.DataFrame([[2, 31], [43, 57], [11, 6]], index=list("abc"), columns=list("xy"))
LEAVES = np.array([[2, 17], [30, 41], [20, 9], [25, 64]])


def framed(name):
    frame = INNER.assign(**{name: INNER.sum(axis=1)})
    frame.loc[name] = frame.sum()
    return frame


def grand_total(frame, **options):
    return Table.from_frame(frame, **options).values[0]


@pytest.mark.parametrize("name", ["All", "Total", " TOTAL ", "Sum", "Gesamt", ""])
@pytest.mark.parametrize("order", [[0, 1, 2, 3], [3, 0, 1, 2]])
def test_totals_are_recognised_by_adding_up(name, order):
    frame = framed(name).iloc[order]
    for shown in (frame, frame.drop(columns=name), frame.drop(index=name)):
        table = Table.from_frame(shown)
        assert (len(table), table.values[0]) == (12, 150)
        pd.testing.assert_frame_equal(table.to_frame(), shown)


@pytest.mark.parametrize("name", ["All", "Total"])
@pytest.mark.parametrize("row", "abc")
def test_a_category_with_the_name_of_a_total(name, row):
    frame = INNER.rename(index={row: name})
    if row == "b":  # larger than the other rows together, as the total of a filtered table is
        with pytest.raises(DataError, match="margins_name=False"):
            Table.from_frame(frame)
    else:
        assert grand_total(frame) == 150
    assert grand_total(frame, margins_name=False) == 150
    other = "Total" if name == "All" else "All"
    assert grand_total(framed(other).rename(index={row: name})) == 150


@pytest.mark.parametrize("cell", [("All", "All"), ("a", "All"), ("All", "x"), ("b", "y")])
@pytest.mark.parametrize("error", [1, -1, 500])
def test_totals_that_do_not_add_up(cell, error):
    frame = framed("All")
    frame.loc[cell] += error
    with pytest.raises(DataError, match="don't add up"):
        Table.from_frame(frame)


def test_one_wrong_total_of_a_large_table():
    frame = framed("Total").drop(columns="Total") * 10**12
    frame.loc["Total", "x"] -= 1
    with pytest.raises(DataError, match="the row 'Total' is not the sum"):
        Table.from_frame(frame)


def test_margins_name_is_taken_strictly():
    assert grand_total(framed("Gesamt"), margins_name="Gesamt") == 150
    assert grand_total(framed("All"), margins_name=False) == 600
    with pytest.raises(DataError, match="don't add up"):
        Table.from_frame(INNER, margins_name="c")


def test_decimal_totals_add_up_within_rounding():
    frame = pd.Series([0.1, 0.2, 0.1 + 0.2], index=["a", "b", "All"])
    table = Table.from_frame(frame)
    assert (table.kind, table.values.tolist(), table.unit) == ("magnitude", [0.3, 0.1, 0.2], 0.1)


def regions(labels):
    n1, n2, s1, s2 = LEAVES
    rows = [n1, n2, n1 + n2, s1, s2, s1 + s2, LEAVES.sum(axis=0)]
    return pd.DataFrame(rows, index=labels, columns=["x", "y"])


@pytest.mark.parametrize(
    ("north", "south", "total"),
    [
        ("Total", "Total", ("Total", "Total")),
        ("", "", ("All", "")),
        (None, None, ("All", None)),
        ("Subtotal", "Subtotal", ("Grand total", "")),
        ("zusammen", "zusammen", ("Gesamt", "")),
        ("North", "South", ("Total", "")),
        ("North total", "South total", ("Total", "Total")),
    ],
)
@pytest.mark.parametrize("rows", [slice(None), slice(-1), slice(None, None, -1)])
def test_subtotals_in_a_multiindex(north, south, total, rows):
    pairs = [("North", x) for x in ("n1", "n2", north)] + [
        ("South", x) for x in ("s1", "s2", south)
    ]
    frame = regions(pd.MultiIndex.from_tuples([*pairs, total]))[rows]
    for shown in (frame, frame.T):
        table = Table.from_frame(shown)
        assert (len(table), table.matrix.shape[0], table.values[0]) == (21, 16, LEAVES.sum())
        pd.testing.assert_frame_equal(table.to_frame(), shown)


@pytest.mark.parametrize("total", ["Total", "Country"])
@pytest.mark.parametrize("rows", [slice(None), slice(-1), slice(None, None, -1)])
def test_subtotals_among_plain_labels(total, rows):
    frame = regions(["n1", "n2", "North", "s1", "s2", "South", total])[rows]
    published = CellSuppressor().transform(frame)
    assert set(published.index[published.isna().any(axis=1)]) == {"n1", "n2"}


def test_a_subtotal_of_one_row_among_plain_labels():
    cells = pd.Series([2, 30, 32, 45, 45, 77], index=["n1", "n2", "N", "s1", "S", "Total"])
    assert (grand_total(cells), Table.from_frame(cells).matrix.shape[0]) == (77, 3)


def test_chance_sums_are_not_subtotals():
    assert grand_total(pd.Series([2, 3, 5, 9, 4], index=list("abcde"))) == 23


def test_a_wrong_subtotal_of_a_hierarchy():
    frame = regions(pd.Index(["n1", "n2", "North", "s1", "s2", "South", "All"], name="area"))
    frame.loc["North", "x"] += 1
    tree = {"area": {"North": ["n1", "n2"], "South": ["s1", "s2"]}}
    with pytest.raises(DataError, match=r"\('North', 'x'\) are not the sums"):
        Table.from_frame(frame, hierarchies=tree)
    with pytest.raises(DataError, match="'s1'.* not in the hierarchy"):
        Table.from_frame(frame[:4], hierarchies={"area": {"North": ["n1", "n2"]}})


@given(st.integers(0, 10**6), st.integers(1, 3), st.integers(1, 2), st.booleans(), st.booleans())
def test_any_pandas_crosstab_is_read_rightly(seed, down, across, margins, through_csv):
    rng = np.random.default_rng(seed)
    names = list("pqrst")[: down + across]
    records = pd.DataFrame(
        {name: rng.choice(list("uvw"), 900, p=[0.7, 0.28, 0.02]) for name in names}
    )
    sides = [[records[name] for name in side] for side in (names[:down], names[down:])]
    frame = pd.crosstab(*sides, margins=margins)
    if through_csv and across == 1:
        frame = pd.read_csv(io.StringIO(frame.to_csv()), index_col=list(range(down)))
    table = Table.from_frame(frame)
    pd.testing.assert_frame_equal(table.to_frame(), frame)
    for cell in rng.choice(len(table), 5):
        chosen = [
            records[n] == code
            for n, code in zip(names, table.labels[cell], strict=True)
            if code != "All"
        ]
        assert table.values[cell] == np.all([np.ones(900), *chosen], axis=0).sum()
    n_inner = frame.iloc[: -1 if margins else None, : -1 if margins else None].size
    if len(table) < 100:  # the equations leave just the inner cells free
        assert len(table) - np.linalg.matrix_rank(table.matrix.toarray()) == n_inner


def test_labels_in_leading_columns():
    frame = framed("Total").rename_axis("row").reset_index().set_axis([7, 5, 3, 1])
    published = CellSuppressor().transform(frame)
    assert published.index.tolist() == [7, 5, 3, 1]
    assert published.columns.tolist() == ["row", "x", "y", "Total"]
    assert published["x"].isna().tolist() == [True, False, True, False]
    with pytest.raises(DataError, match="'x' does not hold numbers"):
        CellSuppressor().transform(frame.astype({"x": str}))


def test_records_are_not_a_crosstab():
    with pytest.raises(DataError, match="Tabulator"):
        CellSuppressor().transform(pd.DataFrame({"sex": list("mfm"), "age": [30, 40, 50]}))


def test_margins_can_be_rebuilt_from_inner_cells():
    labels = [
        ("N", "a"),
        ("N", "b"),
        ("N", "All"),
        ("S", "c"),
        ("S", "d"),
        ("S", "All"),
        ("All", ""),
    ]
    frame = regions(pd.MultiIndex.from_tuples(labels))
    by_sums = find_margins(frame.index, frame.columns, frame.to_numpy(float))
    for margins in (by_sums, margins_by_label(frame.index, frame.columns)):
        assert margins.inner_rows.tolist() == [1, 1, 0, 1, 1, 0, 0]
        np.testing.assert_array_equal(margins.rebuild(LEAVES), frame)
    assert margins_by_label(frame.index, frame.columns, False).inner_rows.all()


def test_a_polars_frame_without_labels_gains_none():
    published = CellSuppressor().transform(pl.from_pandas(INNER))
    assert published.to_dict(as_series=False) == {"x": [None, 43, None], "y": [None, 57, None]}
