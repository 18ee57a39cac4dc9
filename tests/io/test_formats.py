"""Workbooks with merged and hidden cells, the files of statistical programs, and archives."""

import datetime as dt
import traceback
import zipfile
from pathlib import Path

import pandas as pd
import pytest

from privlearn import RandomizedResponse
from privlearn.exceptions import DataTypeError, FileFormatError, ParameterError
from privlearn.io import (
    FileWarning,
    RecordFile,
    _paths,
    _statistical,
    read_records,
    read_table,
    release_file,
    write,
)

pytestmark = pytest.mark.filterwarnings("error::privlearn.io.FileWarning")
pyreadstat = pytest.importorskip("pyreadstat")

XLS = Path(__file__).parents[1] / "cases" / "two-sheets.xls"
PEOPLE = pd.DataFrame(
    {
        "region": ["North", "North", "South"],
        "name": ["Zoë", "Bob", "Cy"],
        "age": [34, 51, 7],
        "income": [1234.5, 22000.25, -310.5],
    }
)
ROWS = [list(PEOPLE), *PEOPLE.to_numpy().tolist()]


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def ods(path, hidden_row=None):
    """PEOPLE, with North merged over two rows."""

    def cell(value, more=""):
        kind = '"string"' if isinstance(value, str) else f'"float" office:value="{value}"'
        text = f"<text:p>{value}</text:p>"
        return f"<table:table-cell office:value-type={kind}{more}>{text}</table:table-cell>"

    cells = [list(map(cell, row)) for row in ROWS]
    cells[1][0] = cell("North", ' table:number-rows-spanned="2"')
    cells[2][0] = "<table:covered-table-cell/>"
    hide = ' table:visibility="collapse"'
    rows = "".join(
        f"<table:table-row{hide * (k == hidden_row)}>{''.join(row)}</table:table-row>"
        for k, row in enumerate(cells, 1)
    )
    urn = "urn:oasis:names:tc:opendocument:xmlns"
    spaces = " ".join(f'xmlns:{name}="{urn}:{name}:1.0"' for name in ("office", "table", "text"))
    content = (
        f"<office:document-content {spaces}><office:body><office:spreadsheet>"
        f'<table:table table:name="a">{rows}</table:table>'
        "</office:spreadsheet></office:body></office:document-content>"
    )
    parts = {"mimetype": "application/vnd.oasis.opendocument.spreadsheet", "content.xml": content}
    manifest = f'<manifest:manifest xmlns:manifest="{urn}:manifest:1.0"/>'
    return zipped(path, parts | {"META-INF/manifest.xml": manifest})


def test_a_cell_merged_down_a_column_holds_for_each_record(workbook, tmp_path):
    xlsx = workbook(lambda book: book["a"].merge_cells("A2:A3"), a=ROWS)
    for path, sheet in ((xlsx, None), (XLS, "people"), (ods(tmp_path / "a.ods"), None)):
        pd.testing.assert_frame_equal(read_records(path, sheet=sheet), PEOPLE)


def test_hidden_rows_and_columns_are_named_and_can_be_left_out(workbook, tmp_path):
    def hide(book):
        book["a"].row_dimensions[4].hidden = True
        book["a"].column_dimensions["B"].hidden = True

    path = workbook(hide, a=ROWS)
    with pytest.warns(FileWarning, match="(row 4|column 2): this is hidden") as caught:
        pd.testing.assert_frame_equal(read_records(path), PEOPLE)
    assert len(caught) == 2
    pd.testing.assert_frame_equal(read_records(path, hidden="read"), PEOPLE)
    shown = read_records(path, hidden="skip")
    pd.testing.assert_frame_equal(shown, PEOPLE.drop(columns="name")[:2])
    path = ods(tmp_path / "a.ods", hidden_row=4)
    with pytest.warns(FileWarning, match="row 4: this is hidden"):
        read_records(path)
    pd.testing.assert_frame_equal(read_records(path, hidden="skip"), PEOPLE[:2])


def test_a_crosstab_keeps_its_indentation_in_any_workbook(workbook):
    from openpyxl.styles import Alignment

    def indent(book):
        book["a"]["A3"].alignment = Alignment(indent=1)

    path = workbook(indent, a=[["k", "F", "M"], ["North", 12, 30], ["city", 10, 20]])
    assert read_table(path).index.tolist() == ["North", "  city"]
    assert read_table(XLS, sheet="table").loc[" of which city"].tolist() == [10, 20]


@pytest.fixture
def survey():
    return pd.DataFrame(
        {
            "sex": [1, 2, 9, 3, 1],
            "age": [34, 99, 51, 7, 60],
            "zip": ["01234", "", "90210", "7", "7"],
            "day": [None, None, dt.date(2024, 1, 31), None, None],
        }
    )


@pytest.mark.parametrize("compress", [False, True])
def test_spss_labels_and_missing_values_hold_in_every_chunk(
    compress, survey, tmp_path, monkeypatch
):
    monkeypatch.setattr(_statistical, "CHUNK_CELLS", 8)
    pyreadstat.write_sav(
        survey,
        path := tmp_path / "a.sav",
        compress=compress,
        variable_value_labels={"sex": {1: "F", 2: "M", 9: "Refused"}, "age": {99: "Refused"}},
        missing_ranges={"sex": [9], "age": [{"lo": 98, "hi": 99}]},
    )
    chunks = list(RecordFile(path, chunk_rows=2))
    assert len({tuple(map(str, chunk.dtypes)) for chunk in chunks}) == 1
    frame = pd.concat(chunks)
    assert frame["sex"].fillna("?").tolist() == ["F", "M", "?", "3", "F"]
    assert frame["age"].tolist() == [34, pd.NA, 51, 7, 60]
    assert frame["zip"].fillna("?").tolist() == ["01234", "?", "90210", "7", "7"]
    assert frame["day"][2] == dt.date(2024, 1, 31)
    assert read_records(path, types={"sex": "number"})["sex"].tolist() == [1, 2, pd.NA, 3, 1]
    assert read_records(path, infer=False)["age"].dtype == "float64"
    with pytest.raises(DataTypeError, match="'zip' as numbers"):
        read_records(path, types={"zip": "number"})


def test_stata_labels_and_lettered_missing_values(tmp_path):
    pyreadstat.write_dta(
        pd.DataFrame({"sex": [1, 2, "a"], "age": [34, "a", 7]}, dtype=object),
        path := tmp_path / "a.dta",
        variable_value_labels={"sex": {1: "F", 2: "M"}, "age": {"a": "Refused"}},
        missing_user_values={"sex": ["a"], "age": ["a"]},
    )
    frame = read_records(path)
    assert frame["sex"].fillna("?").tolist() == ["F", "M", "?"]
    assert frame["age"].tolist() == [34, pd.NA, 7]


@pytest.mark.parametrize("name", ["a.dta", "old.dta", "a.xpt", "a.sav"])
def test_a_data_set_is_read_as_records_and_as_a_crosstab(name, tmp_path):
    frame = pd.DataFrame({"area": ["North", "South"], "F": [2, 40], "M": [30.5, 50]})
    path = tmp_path / name
    if name.endswith("dta"):
        frame.to_stata(path, write_index=False, version=114 if name == "old.dta" else 118)
    else:
        (pyreadstat.write_xport if name == "a.xpt" else pyreadstat.write_sav)(frame, path)
    pd.testing.assert_frame_equal(read_records(path), frame)
    pd.testing.assert_frame_equal(read_table(path), frame.set_index("area"))
    step = RandomizedResponse(50, ["North", "South"])
    release_file(step, RecordFile(path, ["area"], chunk_rows=1), output=tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "area\nNorth\nSouth\n"


@pytest.mark.parametrize("name", ["a.dta", "a.sav", "a.sas7bdat", "a.xpt", "a.por"])
def test_a_damaged_data_set_is_refused_without_its_content(name, save):
    with pytest.raises(FileFormatError, match="could not be read as a file of S") as caught:
        read_records(save(b"SECRET" * 100, name))
    assert "SECRET" * 2 not in "".join(traceback.format_exception(caught.value))


def test_a_missing_extra_gives_the_command_that_installs_it(save, tmp_path, monkeypatch):
    monkeypatch.setattr(_paths, "find_spec", lambda name: None)
    paths = {save("x", "a.sas7bdat"): "stats", XLS: "spreadsheets"}
    for path, extra in (paths | {ods(tmp_path / "a.ods"): "spreadsheets"}).items():
        with pytest.raises(ParameterError, match=rf'pip install "privlearn\[{extra}\]"'):
            read_records(path)


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx", "a.parquet", "a.sav"])
def test_an_archive_with_one_data_file_is_read(name, tmp_path):
    (pyreadstat.write_sav if name == "a.sav" else write)(PEOPLE, tmp_path / name)
    members = {f"data/{name}": (tmp_path / name).read_bytes(), "README.txt": "x"}
    path = zipped(tmp_path / "a.zip", members | {f"__MACOSX/._{name}": "x"})
    pd.testing.assert_frame_equal(read_records(path), PEOPLE)


def test_an_archive_with_several_data_files_says_so(tmp_path):
    with pytest.raises(FileFormatError, match="zip archive with 2 data files"):
        read_table(zipped(tmp_path / "a.zip", {"a.csv": "x", "b.csv": "y"}))
