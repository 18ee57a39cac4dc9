"""The options that make a table from records, as flags and in recipes."""

from pathlib import Path

import pandas as pd
import pytest

RDA = """\
region 1 2
  <RECODEABLE>
  <HIERARCHICAL>
  <HIERLEVELS> 1 1
size 3 1
  <RECODEABLE>
weight 4 3
  <WEIGHT>
sales 7 4
  <NUMERIC>
"""
TOWNS = {"Aby": "North", "Bry": "North", "Cro": "South", "Dee": "South"}
EXACT = "--base 1 -o out.csv"


def released(labels=1):
    return pd.read_csv("out.csv", index_col=list(range(labels)), dtype={0: str})


def recipe(tabulate, rest='mechanism = "round"\nbase = 1', reading=""):
    steps = f'[[step]]\nmechanism = "tabulate"\n{tabulate}\n[[step]]\n{rest}\n'
    Path("r.toml").write_text(f"[input]\n{reading}\n{steps}")


@pytest.fixture(autouse=True)
def files(run):
    towns = ["Aby"] * 6 + ["Bry"] * 8 + ["Cro"] * 10 + ["Dee"] * 12
    visits = {
        "town": towns,
        "region": [TOWNS[town] for town in towns],
        "id": [f"p{k // 2}" for k in range(36)],
        "age": ["5-17", ">=65", "18-34"] * 12,
        "paid": [0] * 6 + [100] * 30,
        "w": [3] * 14 + [1] * 22,
    }
    pd.DataFrame(visits).to_csv("visits.csv", index=False)
    Path("tree.csv").write_text("region,town\n" + "".join(f"{r},{t}\n" for t, r in TOWNS.items()))
    Path("firms.rda").write_text(RDA)
    codes = ["11"] * 6 + ["12"] * 8 + ["21"] * 10 + ["22"] * 12
    Path("firms.asc").write_text("".join(f"{c}{k % 2}  2 100\n" for k, c in enumerate(codes)))


@pytest.mark.parametrize(
    ("flags", "settings", "expected"),
    [
        ("--frequency W", 'frequency = "W"', {"Aby": 18, "Dee": 12, "All": 64}),
        (
            "--contributor id --distinct",
            'contributor = "id"\ndistinct = true',
            {"Aby": 3, "All": 18},
        ),
        ("--nested-in Town=Region", 'nested_in = { Town = "Region" }', {"North": 14, "Cro": 10}),
        ("--hierarchy town=tree.csv", 'hierarchies = { town = "tree.csv" }', {"South": 22}),
    ],
)
def test_a_flag_and_its_recipe_make_the_same_table(flags, settings, expected, run):
    run(f"round visits.csv --rows town {flags} {EXACT}")
    table = released()
    assert table.iloc[:, -1][list(expected)].to_dict() == expected
    recipe(f'index = "town"\n{settings}')
    run("apply r.toml visits.csv -o out.csv")
    assert released().equals(table)


def test_categories_give_the_order_and_bands_sort_by_number(run):
    run(f"round visits.csv --rows age {EXACT}")
    assert list(released().index) == ["5-17", "18-34", ">=65", "All"]
    run(f"round visits.csv --rows age --categories 'Age=>=65,35-64,18-34,5-17' {EXACT}")
    assert list(released().iloc[:, 0].items()) == [
        *((">=65", 12), ("35-64", 0), ("18-34", 12), ("5-17", 12), ("All", 36))
    ]
    run(f"round visits.csv --rows w --categories w=3,1 {EXACT}")
    assert list(released().iloc[:, 0]) == [14, 22, 36]


def test_the_zero_rule_hides_a_cell_whose_contributors_all_give_nothing(run):
    line = "suppress visits.csv --rows town --values paid --min-frequency 3 -o out.csv"
    run(line)
    assert released().loc["Aby"].iloc[0] == 0
    assert "--zero-rule 50" in run(f"{line} --zero-rule 50").stderr
    assert released().loc["Aby"].isna().all()


def test_the_frequency_rule_sums_the_weights_on_request(run):
    line = "suppress visits.csv --rows town --weight w --min-frequency 7 -o out.csv"
    run(line)
    assert released().loc["Aby"].isna().all()
    assert "--weighted-frequency" in run(f"{line} --weighted-frequency").stderr
    assert released().notna().all(axis=None)
    run("suppress visits.csv --rows town --weighted-frequency -o out.csv", 2)


def test_dominance_keeps_as_many_contributions_as_it_needs(run):
    run("suppress visits.csv --rows town --values paid --dominance 7:80 -o out.csv")
    assert released().loc["Bry"].isna().all()


def test_microdata_bring_their_hierarchy_and_their_weights_on_request(run):
    line = f"round firms.asc --metadata firms.rda --rows REGION --values sales {EXACT}"
    assert "--weight weight" in run(line).stderr
    assert released().iloc[:, -1][["11", "1", "2"]].tolist() == [600, 1400, 2200]
    assert "not applied" not in run(f"{line} --weight weight").stderr
    table = released()
    assert table.iloc[:, -1]["1"] == 2800
    recipe(
        'index = "region"\nvalues = "sales"\nweight = "weight"', reading='metadata = "firms.rda"'
    )
    run("apply r.toml firms.asc -o out.csv")
    assert released().equals(table)


def test_microdata_are_suppressed_and_audited(run):
    table = "--metadata firms.rda --rows region --cols size"
    run(f"suppress firms.asc {table} -o out.csv")
    assert released().loc["11"].iloc[:2].isna().all()
    run(f"audit out.csv --original firms.asc {table}")
    run(f"audit out.csv --original firms.asc {table} --min-frequency 11", 1)


def test_microdata_without_their_metadata_or_variables_are_refused_unseen(run):
    said = run("suppress firms.asc -o out.csv", 3).stderr
    assert "--metadata" in said and "100" not in said
    assert "--rows" in run("suppress firms.asc --metadata firms.rda -o out.csv", 2).stderr


def test_a_hierarchy_is_not_overwritten(run):
    run("round visits.csv --rows town --hierarchy town=tree.csv -o tree.csv", 2)


@pytest.mark.parametrize(
    "line",
    [
        "suppress table.csv --min-frequency 3 -o out.csv",
        "round table.csv --min-frequency 3 -o out.csv",
        "perturb table.csv --min-frequency 3 -o out.csv",
        "audit table.csv --original table.csv --min-frequency 3",
        "suppress people.csv --rows region --min-frequency 4 -o out.csv",
        "suppress people.csv --rows region --min-frequency 4 --chunk-rows 100 -o out.csv",
        "apply r.toml people.csv -o out.csv",
    ],
)
def test_a_table_command_ends_with_its_reading_its_rule_and_its_cells(line, run):
    recipe('index = "region"', 'mechanism = "suppress"')
    *reading, rule, cells = run(line, (0, 1)).stderr.splitlines()
    reading = " ".join(text for text in reading if not text.startswith(("Wrote", "Warning")))
    assert "region" in reading and "count" in reading.lower()
    assert ("'Total'" if "table.csv" in line else "record") in reading
    assert "min-frequency" in rule and " 1 primary" in cells
    if line.startswith(("suppress", "apply")):
        assert f" {released().isna().sum(axis=None).sum() - 1} secondary" in cells


def test_the_summary_of_a_random_rounding_is_of_the_draw_that_was_written(run):
    original = pd.read_csv("table.csv", index_col=0)
    said = run("round table.csv --unbiased -o out.csv --report r.txt").stderr
    assert f" {(released() != original).to_numpy().sum()} secondary" in said
    assert run("round table.csv -o out.csv --quiet").stderr == ""


def test_a_range_marker_stands_only_where_it_is_true(run):
    run("suppress table.csv --marker '<5' --secondary-marker '[c]' -o out.csv")
    cells = released().astype(str).stack()
    assert list(cells[cells == "<5"].index) == [("North", "a")] and (cells == "[c]").sum() >= 3
    run("audit out.csv --original table.csv --marker '<5' --secondary-marker '[c]'")


def test_a_marker_that_looks_like_a_number_is_a_marker(run):
    Path("p.csv").write_text("region,a,b,Total\nNorth,-1,30,32\nSouth,40,50,90\n")
    assert "North" in run("audit p.csv --marker -1", 1).stdout


def test_a_role_in_a_recipe_is_the_flag(run):
    Path("t.csv").write_text("area,F,M,share\nA,12,30,29%\nB,40,50,44%\n")
    Path("r.toml").write_text('[[step]]\nmechanism = "round"\nroles = { share = "drop" }\n')
    run("apply r.toml t.csv -o out.csv")
    table = released()
    run("round t.csv --role share=drop -o out.csv")
    assert list(table) == ["F", "M"] and released().equals(table)
