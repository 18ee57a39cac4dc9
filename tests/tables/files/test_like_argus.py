"""Files are read, and cells judged, as τ-ARGUS does."""

import numpy as np
import pandas as pd
import pytest

from privlearn.exceptions import DataError, FileFormatError, PrivacyWarning
from privlearn.tables import (
    CellSuppressor,
    Dominance,
    MinFrequency,
    PPercent,
    Tabulator,
    ZeroRule,
    make_rule,
    read_apriori,
    read_argus_microdata,
    read_jj,
)
from privlearn.tables._assess import assess

FREQUENCY = MinFrequency(5, 30, weighted=True)
SEVERAL = [PPercent(10), Dominance(1, 60), MinFrequency(4, 30, weighted=True), ZeroRule(7)]
# From pytauargus 0.6.0: the primary cells and the sum of their upper levels, without weights and
# with WGT(3). None stands for a difference that the docs list.
PEER = [
    ("Size", "Var2", [Dominance(2, 80)], (570, 162076.72), (221, 47940.32)),
    ("Region", "Var2", [PPercent(15, 50, coalition=2)], (3085, 1010320.40), None),
    ("Region", "Var2", [FREQUENCY, ZeroRule(7)], (1911, 316068.90), (1084, 182083.59)),
    ("Region", "Var1", SEVERAL, (1736, 1829407.13), (952, None)),
]


def test_primary_cells_and_levels_of_the_sample(outside_file):
    path = outside_file("tables/tauargus-sample/tau_testW.asc.gz")
    columns = ["IndustryCode", "Size", "Region", "Var1", "Var2"]
    firms = read_argus_microdata(path, path.with_name("Tau_TestW.rda"), columns=columns)
    for across, values, rules, *answers in PEER:
        for weight, answer in zip((None, firms.weight), answers, strict=True):
            if answer is not None:
                table = firms.tabulate("IndustryCode", across, values=values, weight=weight)
                table = assess(table, rules=rules)
                assert table.sensitive.sum() == answer[0]
                if answer[1] is not None:
                    assert table.upl[table.sensitive].sum() == pytest.approx(answer[1], abs=0.01)


def test_the_largest_places_are_filled_by_weight():
    records = pd.DataFrame({"g": "a", "x": [100, 80], "w": [1.5, 1]})
    table = assess(Tabulator("g", values="x", weight="w").tabulate(records), rules=Dominance(2, 80))
    assert table.upl[1] == pytest.approx((1.5 * 100 + 0.5 * 80) / 0.8 - 230)


def test_the_frequency_rule_can_sum_the_weights():
    records = pd.DataFrame({"g": list("aabb"), "x": 9.5, "w": [1.5, 1.5, 1.5, 1.4]})
    table = Tabulator("g", values="x", weight="w").tabulate(records)
    assert MinFrequency(3)(table)[0].tolist() == [False, True, True]
    assert MinFrequency(3, weighted=True)(table)[0].tolist() == [False, False, True]


def test_firms_that_all_report_zero():
    records = pd.DataFrame({"g": list("a" * 6 + "b" * 6), "x": [0] * 6 + [40] * 6})
    table = Tabulator("g", values="x", categories={"g": list("abc")}).tabulate(records)
    result = CellSuppressor(make_rule("zero", level=7)).protect(table)
    assert result.table.labels[result.table.sensitive].tolist() == ["a"]
    assert result.audit.interval("a")[1] >= 7


def test_every_rule_that_fired_is_named():
    records = pd.DataFrame({"g": list("aabbbb"), "x": [900, 5, 50, 50, 50, 50]})
    rules = [MinFrequency(3), Dominance(1, 90), PPercent(10)]
    table = assess(Tabulator("g", values="x").tabulate(records), rules=rules)
    assert table.reasons.tolist() == ["", "Dominance(1, 90); PPercent(10); MinFrequency(3)", ""]


def test_a_second_number_that_looks_like_a_coalition_warns():
    with pytest.warns(PrivacyWarning, match=r"PPercent\(15, coalition=1\)"):
        assert PPercent(15, 1).q == 1


TOWNS = "town 1 8\n<RECODEABLE>\nx 9 5\n<NUMERIC>\n"


@pytest.mark.parametrize(
    "data",
    [
        "Zürich  12001\nBern       341\n",
        "Zu\u0308rich 12001\nBern       341\n",
        "Zürich   1200\nBern       34\n",
        "Zürich   1200\nBern       34\n".encode("cp1252"),
    ],
)
def test_fixed_columns_are_bytes_unless_only_letters_line_up(folder, data):
    folder.write("micro.rda", TOWNS)
    folder.write("micro.asc", data)
    assert folder.read("micro").frame.to_numpy().tolist() == [["Zürich", 1200], ["Bern", 34]]


def test_columns_that_may_be_bytes_or_letters_are_refused(folder):
    folder.write("micro.rda", TOWNS)
    folder.write("micro.asc", "Zürich  12001\n")
    with pytest.raises(FileFormatError, match="in letters, and are longer in bytes"):
        folder.read("micro")


def test_comments_and_the_tags_of_other_methods(folder):
    expected = folder.read("micro").frame
    extra = "<DECIMALS> 2 // it's in euros\n<TRUNCABLE>\n<CKM> T(2)\n<SCALING> N(0.1,1)\n<PARITY> N"
    folder.change("micro.rda", "<DECIMALS> 2", extra)
    pd.testing.assert_frame_equal(folder.read("micro").frame, expected)


def test_a_full_stop_is_the_lead_string_if_none_is_named(folder):
    folder.write("region.hrc", folder.text["region.hrc"].replace("@", "."))
    assert folder.read("table").labels.levels[0].tolist()[:3] == ["Total", "North", "1"]


def test_full_stops_and_blank_statuses(folder):
    folder.write("table.rda", "r\n<RECODEABLE>\nx\n<NUMERIC>\nn\n<FREQUENCY>\ns\n<STATUS>\n")
    folder.write("table.tab", "a;.;.;\nb;50;2;\nc;60;2;S\nd;900;30;S\n")
    table = CellSuppressor().protect(folder.read("table")).table
    assert table.values.tolist() == [1010, 0, 50, 60, 900]
    assert table.labels[table.sensitive].tolist() == ["b"]


def test_dominance_needs_no_frequency(folder):
    folder.write("table.rda", "r\n<RECODEABLE>\nx\n<NUMERIC>\ntop\n<MAXSCORE>\n")
    folder.write("table.tab", "a;100;95\nb;500;50\nc;600;60\n")
    table = folder.read("table")
    assert CellSuppressor(Dominance(1, 80)).transform(table).isna().sum().item() == 2
    with pytest.raises(DataError, match="needs counts"):
        CellSuppressor(MinFrequency(3)).transform(table)


@pytest.fixture
def sales():
    records = pd.DataFrame({"g": list("aabbbcccdddd"), "x": [9, 1, 0, 0, 0] + [50] * 7})
    return Tabulator("g", values="x").tabulate(records)


@pytest.mark.parametrize("level", ["0", "0.00001"])
@pytest.mark.parametrize("cell", ["a", "b"])
def test_the_least_levels_still_hide_a_cell(folder, sales, cell, level):
    path = folder.write("a.hst", f"{cell},u\n{cell},pl,{level},{level}\n")
    result = CellSuppressor([]).protect(read_apriori(path, sales))
    low, high = result.audit.interval(cell)
    assert high - low >= 1


def test_a_cell_to_publish_overrides_the_rules_and_no_cost_is_zero(folder, sales):
    table = read_apriori(folder.write("a.hst", "a,p\nc,c,0\n"), sales)
    assert CellSuppressor(MinFrequency(3)).transform(table).loc["a", "x"] == 10
    assert table.costs[table.locate("c")] == 1


def test_cells_that_were_rounded_one_by_one(folder):
    cells = "0 {} 9 s 0 99 0 0 0\n1 4 4 u 0 99 2 2 0\n2 26 8 s 0 99 0 0 0\n"
    text = "0\n3\n" + cells + "1\n0 3 : 0 (-1) 1 (1) 2 (1)\n"
    with pytest.warns(PrivacyWarning, match="line 7: .*rounded one by one"):
        table = read_jj(folder.write("a.jj", text.format(31)))
    assert np.array_equal(CellSuppressor().transform(table)["value"].fillna(0), [31, 0, 0])
    with pytest.raises(FileFormatError, match="don't add up"):
        read_jj(folder.write("a.jj", text.format(32)))
