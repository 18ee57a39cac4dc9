"""Every file in tests/cases, through the command line."""

import csv
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from tests.layout_attacker import attack, holds, relations

CASES = Path(__file__).parents[1] / "cases"
LAST = (3, [0, 1, 2])
TOWNS = [(2, [0, 1]), (5, [3, 4])]
# The sums down, the sums across, and the "of which" rows, as a reader sees them.
SUMS = {
    "total-then-other": ([], [(2, [0, 1])], []),
    "total-first": ([LAST], [(0, [1, 2])], []),
    "table-one": ([(0, [1, 2]), (0, [3, 4, 5])], [], []),
    "of-which": ([(4, [0, 2, 3])], [], [(1, 0)]),
    "one-subtotal": ([(2, [0, 1])], [], []),
    "pivot": ([*TOWNS, (6, [2, 5])], [(2, [0, 1])], []),
    "pivot-no-grand-total": (TOWNS, [], []),
    "footnotes": ([LAST], [LAST], []),
}
# The line that the error names.
NOT_DATA = {
    "annotated-first-row": 2,
    "starred-first-row": 2,
    "n-and-percent": 2,
    "two-tables": "[56]",
}
# The options, the line that is no record, and the way to leave it out.
NOT_RECORDS = {
    "records-average-row": ("--rows region --values income", 10, "--footer-rows 1"),
    "records-two-headers": ("--rows region --cols sex", 2, "--first-row 3"),
}
# The options, and the roles of the columns that are not counts of one kind.
MEASURES = {
    "measures": ("", {"mean_age": "drop", "total_cost": "drop"}),
    "percent-column": ("", {"% F": "drop"}),
    "rate": (
        "--min-frequency 11",
        {"Population": "drop", "Rate per 100000": "drop", "Deaths": "part of Cases"},
    ),
    "numerator": ("--min-frequency 11", {"Vaccinated": "part of Eligible"}),
    "year-column": ("", {"year": "label"}),
}
UNSAFE = {"published-dash": "", "published-percent": "", "published-small-count": "--threshold 11"}


@pytest.fixture(autouse=True)
def cases(run):
    shutil.copytree(CASES, ".", dirs_exist_ok=True)


def lines_of(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def table_of(name, path):
    """The labels and the cells' text, without the header and the notes."""
    lines, n = lines_of(path), 2 if name.startswith("pivot") else 1
    body = [line for line in lines[1:] if len(line) == len(lines[0])]
    labels = [[text.strip() for text in line[:n]] for line in body]
    return labels, np.array([line[n:] for line in body])


def known_of(name, shape):
    down, across, within = SUMS[name]
    rows, columns = (
        SimpleNamespace(sums=down, within=within),
        SimpleNamespace(sums=across, within=[]),
    )
    return relations(shape, rows, columns)


def test_no_file_is_left_out():
    covered = {*SUMS, *NOT_DATA, *NOT_RECORDS, *MEASURES, *UNSAFE, "counts-by-row"}
    assert {path.stem for path in CASES.glob("*.csv")} == covered


@pytest.mark.parametrize("name", SUMS)
def test_sums_that_the_layout_shows_give_no_hidden_cell_back(name, run):
    run(f"suppress {name}.csv -o out.csv")
    (labels, original), (shown, texts) = table_of(name, f"{name}.csv"), table_of(name, "out.csv")
    assert shown == labels and ((texts == original) | (texts == "")).all()
    least, most = attack(texts, known_of(name, texts.shape))
    small = np.isin(original, list("1234"))
    assert (least < most)[texts == ""].all() and (most >= 5)[small].all()
    run(f"audit out.csv --original {name}.csv")
    run("audit out.csv")


@pytest.mark.parametrize("name", SUMS)
def test_the_audit_uses_the_sums_that_the_layout_shows(name, run):
    text = Path(f"{name}.csv").read_text()
    Path("naive.csv").write_text(re.sub(r"(?<=,)[1-4](?=,|$)", "x", text, flags=re.MULTILINE))
    assert run("audit naive.csv", 1).stdout.startswith("UNSAFE")
    assert run(f"audit naive.csv --original {name}.csv", 1).stdout.startswith("UNSAFE")


@pytest.mark.parametrize("command", ["round", "perturb"])
@pytest.mark.parametrize("name", SUMS)
def test_sums_that_the_layout_shows_still_add_up(name, command, run):
    run(f"{command} {name}.csv --base 5 -o out.csv")
    values = table_of(name, "out.csv")[1].astype(float)
    assert holds(known_of(name, values.shape), values) and not (values % 5).any()


@pytest.mark.parametrize(
    "command", ["suppress", "round", "laplace --epsilon 1 --sensitivity 1 --public-labels"]
)
@pytest.mark.parametrize("name", NOT_DATA)
def test_what_is_not_a_count_is_refused_by_its_line_and_not_shown(name, command, run):
    said = run(f"{command} {name}.csv -o out.csv", 3).stderr
    assert re.search(rf"line {NOT_DATA[name]}\b", said)
    assert not re.search(r"\d%|\d\*|\b(30|40|50|47)\b", said)


@pytest.mark.parametrize("name", NOT_RECORDS)
def test_a_row_that_is_no_record_is_not_tabulated(name, run):
    options, line, fix = NOT_RECORDS[name]
    rows = Path(f"{name}.csv").read_text().splitlines(keepends=True)
    Path("clean.csv").write_text("".join(rows[: line - 1] + rows[line:]))
    run(f"round clean.csv {options} --base 1 -o clean-out.csv")
    said = run(f"round {name}.csv {options} --base 1 -o out.csv", (0, 3)).stderr
    assert f"line {line}" in said and not re.search("3371|Where do", said)
    if not Path("out.csv").exists():
        assert fix in said
        run(f"round {name}.csv {options} --base 1 {fix} -o out.csv")
    assert Path("out.csv").read_text() == Path("clean-out.csv").read_text()


@pytest.mark.parametrize("command", ["suppress", "round"])
@pytest.mark.parametrize("name", MEASURES)
def test_another_measure_stops_the_run_until_it_has_a_role(name, command, run):
    options, roles = MEASURES[name]
    said = run(f"{command} {name}.csv {options} -o out.csv", (2, 3)).stderr
    assert "--role" in said and any(repr(column) in said for column in pd.read_csv(f"{name}.csv"))
    named = " ".join(f"--role '{column}={role}'" for column, role in roles.items())
    run(f"{command} {name}.csv {options * (command == 'suppress')} {named} -o out.csv")
    original, released = pd.read_csv(f"{name}.csv"), pd.read_csv("out.csv")
    assert list(released) == [column for column in original if roles.get(column) != "drop"]
    for column in (column for column, role in roles.items() if role == "label"):
        assert released[column].equals(original[column])


def test_a_numerator_that_leaves_one_person_over_is_hidden(run):
    run("suppress numerator.csv --min-frequency 11 --role 'Vaccinated=part of Eligible' -o out.csv")
    texts = table_of("numerator", "out.csv")[1]
    rows = SimpleNamespace(sums=[(4, [0, 1, 2, 3])], within=[])
    known = relations(texts.shape, rows, SimpleNamespace(sums=[], within=[(1, 0)]))
    least, most = attack(texts, known)
    assert most[0, 0] - least[0, 1] >= 11


@pytest.mark.parametrize("name", UNSAFE)
def test_the_audit_judges_the_published_text(name, run):
    assert run(f"audit {name}.csv {UNSAFE[name]}", 1).stdout.startswith("UNSAFE")


def test_rows_of_counts_give_the_release_that_their_records_would(run):
    counts = pd.read_csv("counts-by-row.csv")
    counts.loc[counts.index.repeat(counts["n"])].to_csv("records.csv", index=False)
    table = "--rows area --cols sex --min-frequency 5"
    run(f"suppress records.csv {table} -o expected.csv")
    run(f"suppress counts-by-row.csv {table} --frequency n -o out.csv")
    assert Path("out.csv").read_text() == Path("expected.csv").read_text()
    assert pd.isna(pd.read_csv("out.csv", index_col=0).loc["A", "F"])
    assert "--frequency" in run(f"suppress counts-by-row.csv {table} --values n -o v.csv").stderr
