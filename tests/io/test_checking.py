import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from privlearn.cli import main
from privlearn.io import audit_files
from privlearn.tables import make_policy

openpyxl = pytest.importorskip("openpyxl")

BY_SEX = "region,F,M,Total\nNorth,*,*,*\nSouth,40,50,90\nWest,*,*,*\nTotal,73,104,177\n"
BY_AGE = "region,young,old,Total\nNorth,15,17,32\nSouth,45,45,90\nWest,25,30,55\nTotal,85,92,177\n"


def rows_of(text):
    lines = [line.split(",") for line in text.splitlines()]
    return [[int(cell) if cell.isdigit() else cell or None for cell in line] for line in lines]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, text in sheets.items():
        page = book.create_sheet(name)
        for row in rows_of(text):
            page.append(row)
        page.sheet_state = "hidden" if name == "secret" else "visible"
    book.save(path)
    return path


def faults(found):
    return {(sheet, cell): text for _, sheet, cell, text in found.findings.to_numpy()}


def check(tmp_path, policy="cms", **sheets):
    return audit_files(workbook(tmp_path / "in.xlsx", **sheets), policy)


def test_a_small_count_is_found_at_its_place_under_a_title(tmp_path):
    found = check(tmp_path, a="Table 1: Admissions\n\n,ward,F,M\n,A,10,11\n,B,0,30\n")
    assert faults(found) == {("a", "C4"): "a small count is shown"}
    assert found.unread.empty and found.verdict == "UNSAFE"


def test_a_cell_that_a_total_gives_back(tmp_path):
    found = check(tmp_path, a="ward,F,M,Total\nA,*,30,33\nB,20,40,60\nTotal,23,70,93\n")
    assert faults(found) == {("a", "B2"): "can be worked out from the totals"}


def test_sheets_that_are_safe_alone_and_not_together(tmp_path):
    assert check(tmp_path, sex=BY_SEX).safe and check(tmp_path, age=BY_AGE).safe
    found = check(tmp_path, sex=BY_SEX, age=BY_AGE)
    assert set(faults(found)) == {("sex", "D2"), ("sex", "D4")}
    assert "other tables" in faults(found)["sex", "D2"]


def test_totals_that_the_other_sheet_omits_count_too(tmp_path):
    inner = "region,young,old\nNorth,15,17\nSouth,45,45\nWest,25,30\n"
    assert set(faults(check(tmp_path, sex=BY_SEX, age=inner))) == {("sex", "D2"), ("sex", "D4")}


def test_tables_of_other_people_are_not_joined(tmp_path):
    other = "region,young,old,Total\nNorth,15,17,32\nSouth,45,65,110\nWest,25,30,55\n"
    assert check(tmp_path, sex=BY_SEX, age=other).safe


def test_a_part_of_the_population_gives_the_rest_by_difference(tmp_path):
    everyone, men = (
        "age,ill,well\nyoung,30,80\nold,60,90\n",
        "age,ill,well\nyoung,29,40\nold,20,50\n",
    )
    assert list(faults(check(tmp_path, everyone=everyone, men=men))) == [("men", "B2")]


@pytest.mark.parametrize(
    "text",
    [
        "ward,n,%\nA,*,3.0\nB,*,17.0\nC,30,30.0\nD,50,50.0\nTotal,100,100.0\n",
        "ward,F\nA,* (3.0%)\nB,* (17.0%)\nC,30 (30.0%)\nD,50 (50.0%)\nTotal,100 (100.0%)\n",
    ],
)
def test_percentages_give_counts_back(tmp_path, text):
    found = faults(check(tmp_path, a=text))
    assert set(found) == {("a", "B2"), ("a", "B3")} and "percentage" in found["a", "B2"]


def test_stacked_and_adjacent_tables_and_hidden_sheets_are_all_read(tmp_path):
    stacked = "ward,F,M\nA,20,30\nB,40,50\n\nage,in,out\nyoung,3,35\nold,45,55\n"
    beside = "ward,F,M,,job,in,out\nA,61,11,,nurse,60,4\nB,11,91,,porter,70,80\n"
    found = check(tmp_path, a=stacked, b=beside, secret="town,n\nP,2\nQ,33\n")
    assert set(faults(found)) == {("a", "B6"), ("b", "G2"), ("secret", "B2")}
    assert len(found.tables) == 5


def test_a_rounding_rule_is_checked_on_both_sides_of_its_threshold(tmp_path):
    found = faults(check(tmp_path, "nhs", a="ward,F,M\nA,5,10\nB,0,33\n"))
    assert found == {
        ("a", "B2"): "a small count is shown",
        ("a", "C3"): "not rounded to a multiple of 5",
    }
    pinned = "ward,n\nA,*\nB,10\nC,10\nTotal,15\n"
    assert list(faults(check(tmp_path, "nhs", a=pinned))) == [("a", "B2")]


@pytest.mark.parametrize("policy", ["cms", "nhs", "opensafely", "hesa"])
def test_a_release_under_a_policy_passes_its_check(tmp_path, policy):
    crosstab = pd.DataFrame(np.random.default_rng(1).integers(0, 60, (6, 4)), columns=list("pqrs"))
    crosstab["Total"] = crosstab.sum(axis=1)
    crosstab = crosstab.rename(index="ward {}".format)
    crosstab.loc["Total"] = crosstab.sum()
    make_policy(policy).transform(crosstab).to_csv(tmp_path / "out.csv")
    found = audit_files(tmp_path, policy)
    assert found.safe, found


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plot.png", b"\x89PNG\r\n"),
        ("broken.xlsx", b"PK\x03\x04 nothing"),
        ("empty.csv", b""),
        ("notes.txt", b"We left out 3 patients.\n"),
        ("means.csv", b"ward,n,mean age\nA,20,51.5\nB,30,60.25\n"),
        ("wrong.csv", b"ward,F,M,Total\nA,*,30,20\nB,20,40,60\n"),
        ("records.csv", b"sex,age\nF,30\nF,30\nM,41\n"),
    ],
)
def test_what_cannot_be_read_is_listed_and_is_not_safe(tmp_path, name, content):
    (tmp_path / "good.csv").write_text(BY_AGE)
    assert audit_files(tmp_path, "cms").safe
    (tmp_path / name).write_bytes(content)
    found = audit_files(tmp_path, "cms")
    assert found.verdict == "INCOMPLETE" and set(found.unread.file) == {name}


def test_a_folder_without_tables_is_not_safe(tmp_path):
    assert not audit_files(tmp_path).safe


@pytest.mark.parametrize("as_folder", [False, True])
def test_the_command_writes_a_copy_with_those_cells_highlighted(tmp_path, as_folder):
    (tmp_path / "in").mkdir()
    path = workbook(tmp_path / "in" / "in.xlsx", sex=BY_SEX, age=BY_AGE)
    if as_folder:
        (tmp_path / "in" / "more.csv").write_text("job,n\n=1+1,20\nb,30\n")
    before, copy = path.read_bytes(), tmp_path / "checked.xlsx"
    line = ["audit", str(path.parent if as_folder else path), "--policy", "cms"]
    result = CliRunner().invoke(main, [*line, "--highlight", str(copy)])
    assert result.exit_code == 1 and "in.xlsx [sex], D2, D4: can be worked out" in result.stdout
    book = openpyxl.load_workbook(copy)
    marked = [c.coordinate for row in book["sex"] for c in row if c.fill.fill_type]
    assert marked == ["D2", "D4"] and book["Audit"]["A1"].value == "UNSAFE"
    assert not as_folder or book["more"]["A2"].data_type == "s"
    assert CliRunner().invoke(main, [*line, "--highlight", str(path)]).exit_code == 2
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        ("ward,year,F,M\nA,2023,20,30\nA,2024,3,35\nB,2023,41,52\nB,2024,44,57\n", "C3"),
        ("item,F,M\nDiabetes,,\nYes,20,30\nNo,43,35\nAsthma,,\nYes,3,25\nNo,60,40\n", "B6"),
    ],
)
def test_rows_with_repeated_labels_keep_their_places(tmp_path, text, cell):
    assert list(faults(check(tmp_path, a=text))) == [("a", cell)]


@pytest.mark.parametrize(
    "text",
    ["sex,Treated (n=3),Control (n=50)\nF,*,20\nM,*,30\n", "n,a,b\n3,20,30\n4,40,50\n5,60,75\n"],
)
def test_a_small_number_among_the_labels_is_not_passed(tmp_path, text):
    assert not check(tmp_path, a=text).safe


@pytest.mark.parametrize(("north", "found"), [(815, [("a", "B2")]), (820, [])])
def test_subtotals_are_found_in_figures_that_were_rounded_one_by_one(tmp_path, north, found):
    text = (
        f"town,F,M\nAby,*,350\nBek,400,610\nCot,420,125\nNorth,{north},1090\n"
        f"Dun,300,270\nEly,515,740\nSouth,815,1005\nAll,{north + 815},2095\n"
    )
    result = check(tmp_path, "nhs", a=text)
    assert list(faults(result)) == found and result.unread.empty


def test_numbered_notes_are_no_counts(tmp_path):
    notes = "Note,Text\n1,Counts of 1 to 10 are hidden.\n2,See Table 3.\n3,As of 4 May 2024.\n"
    assert check(tmp_path, notes=notes, a=BY_AGE).safe
