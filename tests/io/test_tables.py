import numpy as np
import pandas as pd
import pytest

from privlearn import CellSuppressor, Tabulator
from privlearn.exceptions import DataError, FileFormatError
from privlearn.io import FileWarning, read_table, write
from privlearn.tables import Table, audit, write_jj

pytestmark = pytest.mark.filterwarnings("error::privlearn.io.FileWarning")

CLEAN = """\
area,a,b,c,Total
01,2,1300,45,1347
02,4000,50,0,4050
10,12,30,25,67
Total,4014,1380,70,5464
"""
EXPECTED = pd.DataFrame(
    [[2, 1300, 45, 1347], [4000, 50, 0, 4050], [12, 30, 25, 67], [4014, 1380, 70, 5464]],
    pd.Index(["01", "02", "10", "Total"], name="area"),
    ["a", "b", "c", "Total"],
)
FORMATS = ["csv", "tsv", "xlsx", "parquet"]


def grouped(separator, mark, quote=""):
    cells = EXPECTED.map(lambda n: f"{quote}{n:,}{quote}".replace(",", mark))
    rows = [["area", *cells], *([label, *row] for label, row in cells.iterrows())]
    return "".join(separator.join(row) + "\n" for row in rows)


SAME = {
    "clean": CLEAN,
    "semicolons and bom": "\ufeff" + CLEAN.replace(",", ";").replace("\n", "\r\n"),
    "thousands commas": grouped(",", ",", '"'),
    "thousands points": grouped(";", "."),
    "thousands spaces": grouped("\t", "\xa0"),
    "title and blank rows": "Table 1: people, by area\n\n" + CLEAN.replace("\n02", "\n,,,,\n02"),
    "title with commas, and subtitle": "People, by area, all ages\nIn numbers\n\n" + CLEAN,
    "title right above": "Table 1: people, by area\n" + CLEAN,
    "padded title": "Table 1,,,,\n" + CLEAN,
    "indented": "".join(f",{line},\n" for line in CLEAN.splitlines()),
    "stray spaces": CLEAN.replace(",", " , "),
    "totals called nothing": CLEAN.replace("Total", ""),
    "one total called nothing": CLEAN.replace("\nTotal", "\n"),
    "empty zero": CLEAN.replace(",0,", ",,"),
    "dash for zero": CLEAN.replace(",0,", ",\u2013,"),
}


@pytest.mark.parametrize("name", SAME)
def test_a_crosstab_as_people_save_it_reads_as_the_clean_one(name, save):
    pd.testing.assert_frame_equal(read_table(save(SAME[name])), EXPECTED)


def test_a_heading_over_the_columns_is_their_name(save):
    frame = read_table(save(",kind,,,\n" + CLEAN))
    pd.testing.assert_frame_equal(frame, EXPECTED.rename_axis(columns="kind"))


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (CLEAN + "\nSource: the survey\n* provisional\n", "line 7: notes"),
        (CLEAN.replace("\n01", "\n,-,-,-,-\n01"), "line 2: this has no label"),
    ],
)
def test_what_is_left_out_is_named(text, warning, save):
    with pytest.warns(FileWarning, match=warning):
        pd.testing.assert_frame_equal(read_table(save(text)), EXPECTED)


def test_labels_may_stand_last(save):
    with pytest.warns(FileWarning, match="last column"):
        frame = read_table(save("a,b,area\n7,2,x\n3,9,y\n5,5,z\n"))
    assert frame.to_dict() == {"a": {"x": 7, "y": 3, "z": 5}, "b": {"x": 2, "y": 9, "z": 5}}


@pytest.mark.parametrize("word", ["Total", "All", "", "Insgesamt"])
def test_totals_are_protected_as_totals_whatever_they_are_called(word, save):
    hidden = CellSuppressor().transform(read_table(save(CLEAN.replace("Total", word)))).isna()
    assert (hidden.to_numpy() == CellSuppressor().transform(EXPECTED).isna().to_numpy()).all()


def test_a_row_without_a_label_that_is_no_total_stays_a_row(save):
    with pytest.warns(FileWarning, match="no label"):
        assert read_table(save("k,a,b\nx,50,60\ny,70,80\n,3,4\n")).index.tolist() == ["x", "y", ""]


def test_a_wrong_total_without_a_label_is_an_error(save):
    with pytest.raises(DataError, match="don't add up"):
        CellSuppressor().transform(read_table(save("k,a,b\nx,50,60\ny,70,80\n,121,140\n")))


@pytest.mark.parametrize(
    ("text", "message", "options", "values"),
    [
        ("k;a;b\nx;1.234;5\ny;7;8\n", "line 2.*thousands", {"decimal": ","}, [[1234, 5], [7, 8]]),
        ("k,a,b\nx,,5\ny,7,8\n", "line 2.*2 is empty", {"empty_cells": "zero"}, [[0, 5], [7, 8]]),
        ("a,b\n2,30\n40,50\n", "labels or values", {"label_columns": 0}, [[2, 30], [40, 50]]),
        ("a,b\n2,30\n40,50\n", "labels or values", {"label_columns": 1}, [[30], [50]]),
        ("x,2,30\ny,40,50\n", "column labels or values", {"header_row": 1}, [[40, 50]]),
        ("k,code,a\nx,01,5\ny,02,8\n", "leading zero", {"label_columns": 2}, [[5], [8]]),
        ("k,name,a\nx,p,5\ny,q,8\n", "column 2 is not a number", {"label_columns": 2}, [[5], [8]]),
    ],
)
def test_an_ambiguity_is_named_and_an_option_settles_it(text, message, options, values, save):
    with pytest.raises(FileFormatError, match=message):
        read_table(save(text))
    assert read_table(save(text), **options).to_numpy().tolist() == values


def test_numbers_that_run_like_years_are_labels(save):
    assert read_table(save("k,2019,2020\nx,1,2\ny,3,4\n")).columns.tolist() == ["2019", "2020"]
    with pytest.warns(FileWarning, match="read as labels"):
        assert read_table(save("year,a,b\n2019,1,2\n2021,3,4\n")).index.tolist() == ["2019", "2021"]


@pytest.mark.parametrize(
    "text",
    [
        "sex,age,income\nF,34,100\nM,51,200\nF,27,300\n",
        "name,sex,age\nSECRET,F,34\nBob,M,51\n",
        "k,a,b\nx,1,2\ny,3\n",
        "k,a,b\nx,1,2\ny,3,4,5\n",
        "k,a,a\nx,1,2\ny,3,4\n",
        "k;a;b\nx;1,5;2.5\ny;3;4\n",
    ],
)
def test_what_is_no_crosstab_is_refused_by_line(text, save):
    with pytest.raises(FileFormatError, match=r"line \d") as caught:
        read_table(save(text))
    assert "SECRET" not in str(caught.value)


@pytest.fixture(scope="module")
def records():
    rng = np.random.default_rng(0)
    codes = {"r": ["N", "S"], "t": ["=p", "q", "-5 to 0"], "s": ["F", "M"], "y": ["2019", "2020"]}
    return pd.DataFrame({name: rng.choice(labels, 130) for name, labels in codes.items()})


SHAPES = [(["r"], ["s"]), (["r", "t"], ["s"]), (["t"], ["s", "y"]), (["r", "y"], ["t", "s"])]


@pytest.mark.parametrize("kind", ["csv", "xlsx", "parquet"])
@pytest.mark.parametrize(("rows", "columns"), SHAPES)
def test_a_crosstab_that_pandas_saved_is_read_back(rows, columns, kind, records, tmp_path):
    records = records.replace("=p", "p")  # pandas would save it as a formula
    crosstab = pd.crosstab([records[k] for k in rows], [records[k] for k in columns], margins=True)
    path = tmp_path / f"table.{kind}"
    getattr(crosstab, f"to_{kind.replace('xlsx', 'excel')}")(path)
    frame = read_table(path)
    assert frame.index.equals(crosstab.index) and frame.index.names == rows
    assert frame.columns.tolist() == crosstab.columns.tolist()
    assert (frame.to_numpy() == crosstab.to_numpy()).all()


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize(("rows", "columns"), [*SHAPES, (["t"], None)])
def test_a_written_release_is_read_back_and_passes_its_audit(
    rows, columns, kind, records, tmp_path
):
    crosstab = Tabulator(rows, columns).transform(records)
    result = CellSuppressor({"name": "min_frequency", "threshold": 5}).protect(crosstab)
    write(result, tmp_path / f"out.{kind}")
    frame = read_table(tmp_path / f"out.{kind}", published=True)
    expected = pd.DataFrame(result.published)
    assert frame.index.tolist() == expected.index.tolist()
    assert frame.columns.tolist() == expected.columns.tolist()
    np.testing.assert_array_equal(frame.astype("Float64").fillna(-1), expected.fillna(-1))
    assert audit(frame, crosstab).safe


def test_a_release_keeps_its_markers_intervals_and_wholly_hidden_rows(save):
    text = 'k,a,b,c\nw,,,\nx,x,<5,"1,200.5"\ny,"[5, 10]",7,..\nz,,,\n'
    frame = read_table(save(text), published=True)
    assert frame.loc[["x", "y"]].to_numpy().tolist() == [["x", "<5", 1200.5], ["[5, 10]", 7, ".."]]
    assert frame.loc[["w", "z"]].isna().to_numpy().all()


def test_a_first_row_of_markers_is_not_a_row_of_the_header(save):
    frame = read_table(save("k,a,b\np,x,..\nq,1,2\n"), published=True)
    assert frame.index.tolist() == ["p", "q"]


def test_column_labels_may_be_limits_under_merged_cells(save):
    frame = read_table(save(",F,,M,\nk,<18,>=18,<18,>=18\np,3,9,12,4\nq,30,8,38,5\n"))
    assert frame.loc["q", ("M", ">=18")] == 5


def test_a_pivot_table_of_excel_is_read(workbook):
    rows = [["Count of id", "Column Labels"], ["Row Labels", "F", "M", "Grand Total"]]
    rows += [["North", 2, None, 2], ["South", 40, 50, 90], ["Grand Total", 42, 50, 92]]
    frame = read_table(workbook(pivot=[[], [], *rows]))
    assert frame.loc["North"].to_dict() == {"F": 2, "M": 0, "Grand Total": 2}


def test_unnamed_totals_of_a_release_count_in_its_audit(save):
    frame = read_table(save("k,a,b,\nx,,30,32\ny,40,50,90\n,42,80,122\n"), published=True)
    assert audit(frame).unsafe_cells == [("x", "a")]


def test_a_jj_file_gives_a_table(tmp_path):
    write_jj(EXPECTED, tmp_path / "table.jj")
    table = read_table(tmp_path / "table.jj")
    assert isinstance(table, Table) and table.values.max() == 5464
    with pytest.raises(FileFormatError, match="true values"):
        read_table(tmp_path / "table.jj", published=True)
