"""The public audit, on releases made by hand."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from privlearn.exceptions import DataError, ParameterError, PrivacyWarning
from privlearn.tables import CellSuppressor, Table, audit

ORIGINAL = pd.DataFrame(
    [[20, 50, 10, 80], [8, 19, 22, 49], [17, 32, 12, 61], [45, 101, 44, 190]],
    index=pd.Index(["I", "II", "III", "Total"], name="row"),
    columns=["A", "B", "C", "Total"],
)
HIDDEN = ORIGINAL.isin([8, 22, 17, 12])
CELL = ("II", "C")
BY_HAND = {"sensitive": [CELL], "protection": (2, 4)}
MARKED = ORIGINAL.astype(object).mask(HIDDEN, "x")
FRAMES = [
    ORIGINAL.mask(HIDDEN),
    MARKED,
    MARKED.astype(str).replace("x", "[REDACTED]"),
    MARKED.iloc[::-1, ::-1],
    MARKED.reset_index(),
    pl.from_pandas(MARKED.astype(str).reset_index()),
]


@pytest.mark.parametrize("published", FRAMES)
def test_with_and_without_the_original(published):
    for found in (audit(published), audit(published, ORIGINAL, **BY_HAND)):
        assert found.safe
        assert found.interval(CELL) == (6, 29)
        assert len(found.to_frame()) == 4
    assert audit(published, bounds=(0, None)).interval(CELL) == (5, 30)


def test_other_forms_of_a_pattern():
    table = Table.from_frame(ORIGINAL)
    mask = np.isin(table.values, [8, 22, 17, 12])
    sides = (np.where(mask, 0, table.values), np.where(mask, np.inf, table.values))
    inner = MARKED.iloc[:3, :3]
    values = np.where(mask, np.nan, table.values)
    for published in (HIDDEN, HIDDEN.to_numpy(), mask, sides, values, inner):
        assert audit(published, table, **BY_HAND).interval(CELL) == (6, 29)
    assert audit(MARKED, ORIGINAL.iloc[:3, :3], **BY_HAND).interval(CELL) == (6, 29)


@pytest.mark.parametrize(
    ("protection", "safe"), [((16, 7), True), ((17, 7), False), ((16, 8), False)]
)
def test_verdict_on_both_sides_of_the_levels(protection, safe):
    found = audit(MARKED, ORIGINAL, sensitive=[CELL], protection=protection)
    assert found.safe is bool(found) is safe
    assert found.to_frame().loc[CELL, "verdict"] == ("protected" if safe else "unsafe")
    assert found.to_frame().loc[("II", "A"), "verdict"] == "not sensitive"


def test_cells_that_can_be_worked_out_are_found_without_the_original():
    published = MARKED.copy()
    published.loc["I", "B"] = "x"
    found = audit(published)
    assert (found.safe, found.unsafe_cells) == (False, [("I", "B")])
    assert found.to_frame().loc[("I", "B")].tolist() == [50, 50, "unsafe"]
    assert "worked out exactly: ('I', 'B')" in str(found)


def test_hidden_counts_are_at_least_one_if_that_fits():
    labels = ["a", "b", "c", "All"]
    assert audit(pd.Series([20, "x", "x", 22], index=labels)).unsafe_cells == ["b", "c"]
    assert audit(pd.Series([20, "x", "x", 21], index=labels)).interval("b") == (0, 1)


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("[20, 25]", (20, 25)),
        ("20-25", (20, 25)),
        (pd.Interval(20, 25, closed="both"), (20, 25)),
        ("<25", (6, 24)),
        ("\u226425", (6, 25)),
        (">20", (21, 29)),
    ],
)
def test_entries_that_tell_something(entry, expected):
    published = MARKED.copy()
    published.loc[CELL] = entry
    assert audit(published).interval(CELL) == expected
    assert audit(published, ORIGINAL, **BY_HAND).interval(CELL) == expected


def test_a_release_that_differs_from_its_original_is_not_safe():
    found = audit(MARKED.replace(50, 51), ORIGINAL, **BY_HAND)
    assert not found.safe
    assert "differs from the original: ('I', 'B')" in found.problems[0]


def test_a_rounded_release():
    rounded = (ORIGINAL / 5).round() * 5
    assert audit(rounded, ORIGINAL, sensitive=[CELL], protection=(2, 2), within=4).safe
    assert not audit(rounded, ORIGINAL, **BY_HAND, within=4).safe
    assert audit(rounded, within=4).interval(CELL) == (16, 24)


def test_totals_that_are_not_shown_cannot_be_used_without_the_original():
    with pytest.warns(PrivacyWarning, match="omits some totals"):
        assert audit(MARKED.iloc[:3, :3]).interval(CELL) == (1, np.inf)


@pytest.mark.parametrize(("cost", "loss"), [("count", 24), ("value", 354)])
def test_partial_suppression(cost, loss):
    suppressor = CellSuppressor(**BY_HAND, method="partial", cost=cost)
    result = suppressor.protect(ORIGINAL)
    assert result.cost == pytest.approx(loss)
    assert result.published_cost >= loss
    cell = result.table.locate(CELL)[0]
    assert result.published.loc[CELL] == f"[{result.lower[cell]:g}, {result.upper[cell]:g}]"
    assert result.published.loc["Total", "Total"] == "190"
    low, high = audit(result.published).interval(CELL)
    assert low <= 20 and high >= 26
    assert audit(suppressor.transform(ORIGINAL), ORIGINAL, **BY_HAND).safe
    assert result.report()["published cost"].value == result.published_cost


def test_partial_suppression_does_not_centre_its_intervals():
    result = CellSuppressor(sensitive=[CELL], protection=(4, 4), method="partial", grid=5).protect(
        ORIGINAL
    )
    cell = result.table.locate(CELL)[0]
    assert (result.lower[cell], result.upper[cell]) == (15, 30)


def test_bad_input():
    with pytest.raises(DataError, match="not a number, an interval or a marker"):
        audit(MARKED.replace(50, "1,234"))
    with pytest.raises(DataError, match="not a number, an interval or a marker"):
        audit(MARKED, marker="*")
    with pytest.raises(DataError, match="are not in the original"):
        audit(MARKED.T, ORIGINAL)
    with pytest.raises(DataError, match="don't add up"):
        audit(MARKED.replace(50, 51))
    with pytest.raises(ParameterError, match="need the original"):
        audit(MARKED, sensitive=[CELL])
    with pytest.raises(ParameterError, match="release first"):
        audit(Table.from_frame(ORIGINAL), MARKED)
