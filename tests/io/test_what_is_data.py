"""Data is not taken for a header, nor anything else for data, and no message shows either."""

import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from privlearn import CellSuppressor
from privlearn.exceptions import FileFormatError, PrivlearnError
from privlearn.io import FileWarning, read_records, read_table, write

pytestmark = pytest.mark.filterwarnings("error::privlearn.io.FileWarning")

CASES = Path(__file__).parents[1] / "cases"
HEADER = "name,region,age,pay"
BODY = "Ann,N,62,3948.31|Bo,S,37,5042.94|Cy,N,84,3476.88|Di,S,18,2816.09|Ed,N,20,100.10"
NAMES = ["Ann", "Bo", "Cy", "Di", "Ed"]


@pytest.fixture
def lines(save):
    return lambda *parts: save("|".join(parts).replace("|", "\n") + "\n")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("annotated-first-row", "line 2: the cell in column 2 is not a number alone"),
        ("starred-first-row", "line 2: the cell in column 2 is not a number alone"),
        ("n-and-percent", "line 2: the cell in column 2 is not a number alone"),
        ("two-tables", "line 6: this looks like the header of a second table"),
    ],
)
def test_what_is_no_plain_crosstab_is_refused_by_line(name, message):
    with pytest.raises(FileFormatError, match=message) as caught:
        read_table(CASES / f"{name}.csv")
    assert not re.search(r"North|30|\(3%|2\*|2019", str(caught.value).split(".csv")[1])


def test_one_of_two_tables_can_be_chosen():
    path = CASES / "two-tables.csv"
    assert read_table(path, footer_rows=3).index.tolist() == ["North", "South", "East"]
    assert read_table(path, header_row=6).index.tolist() == ["Young", "Old"]


@pytest.mark.parametrize("header", ["k,F,M", ",F,M", "k,F,"])
@pytest.mark.parametrize(
    "cells", ["2a,3b", "£2,£30", "2 [p],3 [r]", "2¹,3²", "2/67,3/97", "2%,3%", "2*,30", "*,**"]
)
def test_an_annotated_first_row_is_data(header, cells, lines):
    path = lines(header, f"N,{cells}|S,4,50|E,9,9")
    with pytest.raises(FileFormatError, match="line 2: the cell in column 2"):
        read_table(path)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of the column with no label
        assert read_table(path, published=True).iloc[0, 0] == cells.split(",")[0]


@pytest.mark.parametrize("published", [False, True])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("k,F,M,,age,A,B|N,2,30,,Y,5,6|E,4,50,,O,7,8", "line 1: a second table .* column 5"),
        ("k,F,M,,year,A,B|N,2,30,,2020,5,6|E,4,50,,2021,7,8", "line 1: a second table"),
        ("k,F,age,A|N,2,Young,5|E,4,Old,7|W,4,Mid,7", "line 2: the cell in column 3"),
        ("k,F,M|N,2,30|E,4,50||Table 2|age,A,B|Y,5,6|O,7,8", "line 6: .* second table"),
        ("k,F,M|N,2,30|E,4,50|age,F,M|Y,5,6|O,7,8", "line 4: .* second table"),
        ("k,F,M|N,2,30|E,4,50|age,2019,2020|Y,5,6|O,7,8", "line 4: .* second table"),
        ("N,2*,30|E,4,50|W,5,6", "line 1: this holds numbers"),
    ],
)
def test_other_tables_in_the_sheet_are_refused(text, message, published, lines):
    with pytest.raises(FileFormatError, match=message):
        read_table(lines(text), published=published)


def test_blank_rows_and_columns_within_one_table_are_passed_over(lines):
    frame = read_table(lines("k,F,M,,Total|N,2,30,,32||E,1990,10,,2000"))
    assert frame.to_numpy().tolist() == [[2, 30, 32], [1990, 10, 2000]]


@pytest.mark.parametrize(
    "notes", ["[a] rounded|(b) revised, in part", "|Quelle:,Amt für Statistik,", "† see the text,,"]
)
def test_footnotes_are_left_out(notes, lines):
    with pytest.warns(FileWarning, match="notes begin here"):
        assert read_table(lines("k,F,M|N,2,30|S,4,50", notes)).index.tolist() == ["N", "S"]
    with pytest.warns(FileWarning, match="line 7: notes begin here"):
        assert read_table(CASES / "footnotes.csv").iloc[-1].tolist() == [67, 97, 36, 200]


@pytest.mark.parametrize(
    "text",
    [
        (CASES / "pivot.csv").read_text().strip(),
        (CASES / "pivot-no-grand-total.csv").read_text().strip(),
        "Region,Town,F,M|North,,62,100|,Aby,2,30|,Bry,60,70|South,,6,7|,Cro,6,7",
        "Region,Town,F,M|North,,,|,Aby,2,30|,Bry,60,70|North Total,,62,100",
        "Region,Town,F,M|North,Aby,2,30|North,Bry,60,70|North Total,,62,100",
        "Row Labels,F,M|North,62,100|Young,2,30|Old,60,70|South,31,24|Young,6,7|Old,25,17",
        "k,Cases,Controls|N,67,97|Diabetes,,|Yes,8,7|No,59,90|Asthma,,|Yes,2,20|No,65,77",
        'k,n|Diabetes,|"  Yes",8|"  No",59|Asthma,|"  Yes",2|"  No",65',
        "k,F,M|North,12,30|of which city,10,20|South,40,50|of which city,3,20",
        "k,F,M|a,1,2|b,3,4|Subtotal,4,6|c,5,6|d,7,8|Subtotal,12,14",
        "year,region,F,M|2020,North,2,30|2021,East,4,50",
        "region,year,F,M|N,2020,2,30|,2021,4,50|S,2020,3,31|,2021,9,8",
    ],
)
def test_a_published_layout_is_written_back_as_it_was_typed(text, lines, tmp_path):
    frame = read_table(path := lines(text))
    assert all(dtype.kind == "i" for dtype in frame.dtypes)
    release = pd.DataFrame({name: frame[name].array for name in frame}, frame.index)
    write(release, tmp_path / "out.csv", like=frame)
    assert (tmp_path / "out.csv").read_text() == path.read_text()
    assert read_table(tmp_path / "out.csv", published=True).index.equals(frame.index)


@pytest.mark.parametrize(
    "text",
    [
        "k,F,M,Total,Young,Old,Total|N,2,30,32,12,20,32|S,40,50,90,45,45,90|E,9,9,18,8,10,18",
        "k,F,M|North,62,100|Young,2,30|Old,60,70|South,31,24|Young,6,7|Old,25,17",
    ],
)
def test_a_release_with_repeated_labels_is_read_back(text, lines, tmp_path):
    table = read_table(lines(text))
    write(CellSuppressor().protect(table), tmp_path / "out.csv")
    release = read_table(tmp_path / "out.csv", published=True)
    assert release.index.equals(table.index) and release.columns.equals(table.columns)
    assert release.isna().to_numpy().any()


def test_a_pivot_with_a_filter_and_empty_cells_is_read(lines):
    top = "Year,(All),,|,,,|Count of id,,Sex,|Region,Town,F,M"
    frame = read_table(lines(top, "North,Aby,2,|,Bry,60,70|North Total,,62,70"))
    assert frame.loc[("North", "Aby")].to_dict() == {"F": 2, "M": 0}


def test_markers_and_columns_with_a_role_stay_text(lines):
    path = lines("k,F,M|N,3 (7%),-|S,-1,999|E,9,9")
    frame = read_table(path, published=True, markers=["-1", 999])
    assert frame.to_numpy().tolist() == [["3 (7%)", "-"], ["-1", "999"], [9, 9]]
    frame = read_table(lines("k,F,% F|N,3,7%|S,1,8%"), roles={"% F": "drop"})
    assert frame.to_numpy().tolist() == [[3, "7%"], [1, "8%"]]


@pytest.mark.parametrize(
    "summary",
    [
        "Average,,44.2,3076.86",
        ",,44.2,3076.86",
        "Keskiarvo,,,3077",
        "Yhteensä,,221,15384.32",
        "Mediaani,,37,3476.88",
        "Total,,221,15384.32|Mean,,44,3077|Max,,84,5042.94|Min,,18,100.1|N,,5,5",
    ],
)
def test_summaries_under_or_above_the_records_are_left_out(summary, lines):
    with pytest.warns(FileWarning, match="line 7: totals or notes"):
        assert read_records(lines(HEADER, BODY, summary))["name"].tolist() == NAMES
    with pytest.warns(FileWarning, match="line 2: totals or averages"):
        assert read_records(lines(HEADER, summary, BODY))["name"].tolist() == NAMES
    assert len(read_records(lines(HEADER, summary, BODY), first_row=2, footer_rows=0)) > 5


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER}|{BODY}|Max,N,84,5042.94",
        f"{HEADER}|{BODY}|Flo,,30,200",
        f"{HEADER}|Flo,Average,30,200|{BODY}",
        "rating,n|Average,3|Good,5|Poor,1|Average,3",
        "name,pay|Ann,1000|Bo,2000|Cy,3000",
        "name,pay|Ann,1000|Bo,3000|Cy,2000",
    ],
)
def test_records_that_resemble_summaries_stay(text, lines):
    assert len(read_records(lines(text))) == text.count("|")


def test_random_records_are_never_left_out(tmp_path):
    rng = np.random.default_rng(0)
    for n in rng.integers(3, 40, 40):
        columns = {"id": [f"p{k}" for k in range(n)], "a": rng.poisson(3, n)}
        write(pd.DataFrame(columns | {"b": rng.integers(0, 500, n)}), tmp_path / "a.csv")
        assert len(read_records(tmp_path / "a.csv")) == n


@pytest.mark.parametrize("name", ["records-average-row", "records-two-headers"])
def test_only_the_people_are_records(name):
    with pytest.warns(FileWarning, match="left out"):
        frame = read_records(CASES / f"{name}.csv")
    assert frame["name"].tolist() == [f"Person {k}" for k in range(8)]
    assert frame["age"].sum() == 448


def test_every_further_row_of_the_header_is_left_out(lines):
    more = "Who?,Where from?,Years of age,Monthly pay|Nom,Région,Âge,Salaire"
    with pytest.warns(FileWarning, match="second header"):
        assert read_records(lines(HEADER, more, BODY))["name"].tolist() == NAMES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{HEADER}|{BODY}|Average,,1,2", "line 7: this is called a total or an average"),
        ("k,r,pay|A,N,300|B,N,450|,N Total,750|C,S,210|D,S,100", "line 4: this is a subtotal"),
        (f"{HEADER}|{BODY}||who,where,rooms,rent|{BODY}", "line 8: .* second table"),
        ("k,a,,j,b|A,1,,B,2|C,3,,D,4|E,5,,,", "line 1: a second table"),
        ("Ann  F  34  1200|Bo   M  51   300|Cy   M   7  2000", "line 1: .* fixed widths"),
        ("NF121200|SM131300|EM442000", "line 1: .* fixed widths"),
    ],
)
def test_what_is_not_one_list_of_records_is_refused(text, message, lines):
    with pytest.raises(FileFormatError, match=message):
        read_records(lines(text))


@pytest.mark.parametrize(
    "text",
    [
        "SECRET,SECRETa,SECRETb|Bo,x,1|Cy,y,2|Di,z,about 3",
        "SECRET,SECRET,SECRET|Bo,1,2",
        "SECRET;SECRETa|Bo;1.234|Cy;",
        "SECRET,SECRETa|Bo,01/02/2024|Cy,03/04/2024",
        "SECRET  F  34|Bo      M  51|Cy      M   7",
    ],
)
@pytest.mark.parametrize(
    ("read", "options"),
    [(read_table, {}), (read_records, {}), (read_records, {"columns": ["SECRFT"]})],
)
def test_no_message_shows_what_was_taken_for_the_header(text, read, options, lines):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            read(lines(text), **options)
            messages = [str(warning.message) for warning in caught]
        except PrivlearnError as error:
            messages = [str(error), *(str(warning.message) for warning in caught)]
    assert messages and "SECRET" not in " ".join(messages)
