"""The audit of what real tables carry: signs for nil, percentages, rates and odd markers."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from privlearn.exceptions import DataError, ParameterError
from privlearn.io import read_table
from privlearn.tables import MinFrequency, PPercent, audit

CASES = Path(__file__).parents[1] / "cases"
TRUE = pd.DataFrame(
    [[3, 97, 100], [40, 160, 200], [55, 245, 300], [12, 88, 100], [110, 590, 700]],
    index=["A", "B", "C", "D", "Total"],
    columns=["Cases", "Others", "Total"],
)
HIDDEN = TRUE.isin([3, 97, 12, 88])
MARKED = TRUE.astype(object).mask(HIDDEN, "*")


def case(name):
    return read_table(CASES / f"published-{name}.csv", published=True)


@pytest.mark.parametrize("sign", ["-", "\u2013", ".", "nil", None])
def test_a_sign_that_may_mean_nil_is_judged_both_ways(sign):
    published = case("dash").replace({"-": sign})
    found = audit(published)
    assert not found.safe
    assert (found.interval(("A", "x")), found.interval(("B", "y"))) == ((3, 3), (4, 4))
    assert "may mean hidden or nil" in found.summary()


def test_a_dash_is_hidden_if_it_is_declared_so_or_cannot_be_nil():
    assert audit(case("dash").replace("*", "-"), marker="-").safe
    assert audit(MARKED.replace("*", "-")).safe
    assert not audit(case("dash"), marker="*").safe


def test_the_original_tells_what_a_dash_means():
    published = case("dash")
    truth = published.copy()
    truth.iloc[:2, :2] = [[3, 0], [0, 4]]
    assert audit(published, truth.astype(int)).interval(("A", "x")) == (3, 3)
    truth.iloc[:2, :2] = [[1, 2], [2, 2]]
    assert audit(published, truth.astype(int)).interval(("A", "x")) == (1, 2)


def test_a_percentage_gives_a_hidden_count_back():
    found = audit(case("percent"))
    assert not found.safe
    assert (found.interval(("A", "Cases")), found.interval(("D", "Cases"))) == ((3, 3), (12, 12))
    assert "'% cases' are of the cells of 'Cases'" in found.summary()


def forms():
    of_row, of_column = TRUE.Cases / TRUE.Total, TRUE.Cases / 110
    yield MARKED.assign(pct=(100 * of_row).round())
    yield MARKED.assign(**{"Rate per 100,000": (1e5 * of_row).round(1)})
    yield MARKED.assign(x=of_column.map("{:.1%}".format))
    yield MARKED.assign(unnamed=(TRUE.Others / TRUE.Total).round(3))
    yield MARKED.assign(**{"% of all": (TRUE.Cases / 7).round(1)})
    yield MARKED.assign(**{"% cut off": np.floor(1000 * of_column) / 10})
    yield MARKED.assign(Cases=MARKED.Cases.astype(str) + of_row.map(" ({:.0%})".format))
    yield MARKED.assign(Cases=MARKED.Cases.astype(str) + (100 * of_column).map(" ({:.1f})".format))
    yield MARKED.assign(**{"%": (100 * of_row).round(1)}).T


@pytest.mark.parametrize("published", forms())
def test_ratios_in_any_form_are_used(published):
    turned = "%" in published.index
    cell, truth = (("Cases", "A"), TRUE.T) if turned else (("A", "Cases"), TRUE)
    assert audit(MARKED).safe and audit(MARKED, TRUE).safe
    for found in (audit(published), audit(published, truth)):
        assert not found.safe
        assert found.interval(cell) == (3, 3)


def test_ratios_that_are_hidden_with_their_counts_do_no_harm():
    shares = (100 * TRUE.Cases / TRUE.Total).round(1).astype(object).mask(HIDDEN.Cases, "*")
    both = (MARKED.Cases.astype(str) + shares.map(" ({})".format)).replace("* (*)", "*")
    for published in (MARKED.assign(percent=shares), MARKED.assign(Cases=both)):
        for found in (audit(published), audit(published, TRUE)):
            assert found.safe and found.interval(("A", "Cases")) == (1, 14)


@pytest.mark.parametrize("seed", range(8))
def test_a_ratio_of_two_hidden_counts_against_brute_force(seed):
    rng = np.random.default_rng(seed)
    inner = np.vstack([rng.integers(1, [5, 25]), rng.integers(6, 40, (3, 2)) * [3, 7]])
    truth = pd.DataFrame(inner, index=list("ABCD"), columns=["Cases", "Others"])
    truth["Total"] = truth.sum(axis=1)
    truth.loc["Total"] = truth.sum()
    shares = (100 * truth.Cases / truth.Total).round(seed % 2)
    published = truth.astype(object).assign(pct=shares.map(f"{{:.{seed % 2}f}}".format))
    published.iloc[:2, :3] = "x"
    published.loc["B", "pct"] = "x"
    cases, others = inner[:2].sum(axis=0)
    fitting = [
        a
        for a in range(1, cases)
        for b in range(1, others)
        if abs(100 * a / (a + b) - shares["A"]) <= 0.5 * 10.0 ** -(seed % 2) + 1e-9
    ]
    alone, beside = audit(published), audit(published, truth)
    for found in (alone, beside):
        assert found.interval(("A", "Cases")) == pytest.approx((min(fitting), max(fitting)))
    assert (("A", "Cases") in alone.unsafe_cells) == (min(fitting) == max(fitting))
    assert beside.safe == (max(fitting) >= 5)


@pytest.mark.parametrize(
    "column",
    [
        {"% male": [41, 52, 48.5, 39, 47]},
        {"Age": [41.2, 52.7, 48.5, 39.1, 47.3]},
        {"Mean age": [41, 52, 48, 39, 47]},
        {"Cost": [4100, 5200, 480, 3900, 4700]},
    ],
)
def test_a_column_that_cannot_be_interpreted_stops_the_audit(column):
    published, (name,) = MARKED.assign(**column), column
    for original in (None, TRUE):
        with pytest.raises(DataError, match=name):
            audit(published, original)
        found = audit(published, original, roles={name: "drop"})
        assert found.safe and "must not be published" in found.summary()


def test_categories_that_sound_like_rates_are_cells_if_they_add_up():
    published = MARKED.rename(columns={"Cases": "Low rate"}, index={"A": "Average"})
    assert audit(published).interval(("Average", "Low rate")) == (1, 14)


def test_a_table_one_with_its_sizes_in_the_header():
    columns = {
        "A (n=3,067)": ["3,040 (99.1%)", "x (0.8%)", "x"],
        "B (n=80)": ["50 (62.5%)", "20 (25.0%)", "10 (12.5%)"],
    }
    found = audit(pd.DataFrame(columns, index=["a", "b", "c"]), omitted_totals="withheld")
    assert found.interval(("c", "A (n=3,067)")) == (1, 3)


@pytest.mark.parametrize(
    ("black", "other", "safe"), [("25 (37.3)", "17 (17.5)", False), ("x", "x", True)]
)
def test_every_block_adds_up_to_the_size_in_the_header(black, other, safe):
    rows = {
        "Sex": [None, None],
        "Female": ["8 (11.9)", "7 (7.2)"],
        "Male": ["59 (88.1)", "90 (92.8)"],
        "Race": [None, None],
        "White": ["40 (59.7)", "50 (51.5)"],
        "Black": [black, "x" if safe else "30 (30.9)"],
        "Other": ["<5", other],
    }
    published = pd.DataFrame(rows, index=["Cases (N=67)", "Controls (N=97)"]).T
    found = audit(published, omitted_totals="withheld")
    assert found.safe is safe
    assert found.interval(("Black", "Cases (N=67)")) == ((23, 26) if safe else (25, 25))


def test_a_running_total_gives_its_steps_back():
    published = pd.DataFrame({"Cases": [20, "*", "*", 30], "Cumulative": [20, 23, 40, 70]})
    found = audit(published.set_axis(list("abcd")), omitted_totals="withheld")
    assert not found.safe and found.interval(("b", "Cases")) == (3, 3)


def test_a_rate_beside_its_population():
    columns = {"Deaths": ["*", 40, 55], "Population": [4000, 10_000, 12_000]}
    published = pd.DataFrame(columns | {"Taux": [0.8, 4.0, 4.6]}, index=list("ABC"))
    assert audit(published, omitted_totals="withheld").interval(("A", "Deaths")) == (3, 3)
    assert not audit(MARKED.assign(Anteil=[3, 20, 18, 12, 16])).safe


def test_a_rule_finds_small_counts_without_the_original():
    published = case("small-count")
    assert audit(published).safe and audit(published, rules=MinFrequency(3)).safe
    found = audit(published, rules=MinFrequency(11))
    assert found.unsafe_cells == [("A", "Cases")]
    assert "under the minimum frequency" in found.problems[0]
    assert audit(MARKED, rules=MinFrequency(14)).safe
    assert audit(MARKED, rules=MinFrequency(15)).unsafe_cells == [("A", "Cases"), ("D", "Cases")]
    with pytest.raises(ParameterError, match="need the original"):
        audit(published, rules=PPercent(10))


@pytest.mark.parametrize("entry", [-1, "-1", -1.0, 999, "999"])
def test_a_declared_marker_that_looks_like_a_number(entry):
    published = TRUE.astype(type(entry)).mask(HIDDEN, entry)
    for original in (None, TRUE):
        found = audit(published, original, marker=str(int(float(entry))))
        assert found.safe and found.interval(("A", "Cases")) == (1, 14)
