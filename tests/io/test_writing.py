import csv
import datetime as dt
import gzip
import os
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl import load_workbook

from privlearn import CellSuppressor, Tabulator
from privlearn.exceptions import DataError, DataTypeError, ParameterError, SizeLimitError
from privlearn.io import _writers, read_records, write

FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1", "\uff1d1"]
FRAME = pd.DataFrame(
    {
        "text": ["a, b", 'say "hi"', "one\ntwo"],
        "code": ["007", "010", "123"],
        "whole": pd.array([1, None, -3], "Int64"),
        "real": [0.1, -2.5e-9, np.nan],
        "flag": [True, False, True],
        "day": [dt.date(2024, 1, 31)] * 3,
        "time": pd.to_datetime(["2024-01-31 08:30:00"] * 3).as_unit("us"),
    }
)


@pytest.mark.parametrize("kind", ["csv", "tsv", "csv.gz", "xlsx", "parquet"])
def test_a_frame_is_read_back_as_it_was_written(kind, tmp_path):
    write(FRAME, tmp_path / f"out.{kind}")
    pd.testing.assert_frame_equal(read_records(tmp_path / f"out.{kind}"), FRAME)


@pytest.mark.parametrize("convert", [pl.DataFrame, pa.table, pd.DataFrame])
def test_any_frame_gives_the_same_plain_csv(convert, tmp_path):
    write(convert({"a": ["x", None], "b": [-1.5, 2.0]}), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes() == b"a,b\nx,-1.5\n,2\n"


def test_the_index_is_written_if_it_holds_labels(tmp_path):
    path, frame = tmp_path / "out.csv", pd.DataFrame({"a": [1, 2]}, [30, 10])
    for data, index, text in [
        (frame, None, "a\n1\n2\n"),
        (frame, True, ",a\n30,1\n10,2\n"),
        (frame.set_axis(pd.Index([7, "All"], name="k")), None, "k,a\n7,1\nAll,2\n"),
    ]:
        write(data, path, index=index)
        assert path.read_text() == text


def risky():
    frame = pd.DataFrame({"=head": FORMULAS, "n": -5, "t": "-1.5"}, pd.Index(FORMULAS, name="@k"))
    return frame.astype({"=head": "category"})


def test_formulas_stay_text_in_csv_and_negative_numbers_stay_numbers(tmp_path):
    write(risky(), tmp_path / "out.csv")
    with open(tmp_path / "out.csv", newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    assert header == ["'@k", "'=head", "n", "t"]
    assert rows == [[f"'{text}", f"'{text}", "-5", "-1.5"] for text in FORMULAS]


def test_the_guard_comes_off_when_the_file_is_read(tmp_path):
    frame = pd.DataFrame({"=a": ["=1+1", "'=1+1", "'tis", "-x"]})
    write(frame, tmp_path / "out.csv")
    pd.testing.assert_frame_equal(read_records(tmp_path / "out.csv"), frame)


def test_formulas_stay_text_in_excel(tmp_path):
    write(risky().assign(error="#N/A", big=2**60), tmp_path / "out.xlsx")
    header, *rows = load_workbook(tmp_path / "out.xlsx").active.iter_rows()
    assert {cell.data_type for cell in header} == {"s"}
    for row, text in zip(rows, FORMULAS, strict=True):
        assert [cell.value for cell in row] == [text, text, -5, "-1.5", "#N/A", str(2**60)]
        assert [cell.data_type for cell in row] == list("ssnsss")


def test_figures_beside_a_marker_are_numbers_in_excel(tmp_path):
    crosstab = pd.DataFrame([[2, 30, 60], [40, 50, 70]], ["p", "q"], list("abc"))
    write(CellSuppressor(marker="x").protect(crosstab), tmp_path / "out.xlsx")
    assert list(load_workbook(tmp_path / "out.xlsx").active.values)[1] == ("p", "x", "x", 60)


def everything_in(path):
    if path.suffix == ".xlsx":
        with zipfile.ZipFile(path) as archive:
            return b"".join(map(archive.read, archive.namelist()))
    if path.suffix == ".parquet":
        table = pq.read_table(path)
        buffers = [b for c in table.columns for a in c.chunks for b in a.buffers() if b]
        listed = repr([getattr(c.chunk(0), "dictionary", None) for c in table.columns])
        rest = repr(table.schema.metadata) + listed
        return path.read_bytes() + b"".join(map(bytes, buffers)) + rest.encode()
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


@pytest.mark.parametrize("kind", ["csv", "csv.gz", "xlsx", "parquet"])
def test_nothing_but_the_visible_values_is_stored(kind, tmp_path):
    secret, mask = 987654321, np.array([False, True])
    frame = pd.DataFrame(
        {
            "masked": pd.arrays.IntegerArray(np.array([1, secret]), mask),
            "kind": pd.Categorical(["shown", None], ["SECRET", "shown"]),
        }
    )
    frame.attrs["note"] = "SECRET"
    table = pa.Table.from_pandas(frame).replace_schema_metadata({"note": "SECRET"})
    for data in (frame, table):
        write(data, path := tmp_path / f"out.{kind}")
        stored = everything_in(path)
        assert b"shown" in stored
        for form in (b"SECRET", str(secret).encode(), secret.to_bytes(4, "little")):
            assert form not in stored
    if kind == "parquet":
        assert pq.read_metadata(path).row_group(0).column(0).statistics is None
        assert not pq.read_schema(path).metadata


def test_an_unprotected_table_is_not_written(tmp_path):
    table = Tabulator("a", values="b").transform(pd.DataFrame({"a": ["x"], "b": [5.0]}))
    with pytest.raises(DataTypeError, match="confidential"):
        write(table, tmp_path / "out.csv")


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_an_input_is_never_overwritten(link, save, tmp_path):
    source = target = save("a\n1\n")
    if link:
        link(source, target := tmp_path / "other.csv")
    with pytest.raises(ParameterError, match="it is the input"):
        write(FRAME, target, inputs=source)
    assert source.read_text() == "a\n1\n"


@pytest.mark.parametrize(
    ("name", "data", "error", "message"),
    [
        ("out.xlsx", {"a": ["bell\a"]}, DataError, "1 has text that Excel cannot"),
        ("out.xlsx", {"a": ["x" * 40_000]}, DataError, "1 has text that Excel cannot"),
        ("out.xlsx", {"a": range(10)}, SizeLimitError, "Write CSV or Parquet"),
        ("out.csv", {"a": [[1], [2]]}, DataTypeError, "'a' holds lists"),
        ("out.csv", {1: [1], "1": [2]}, DataError, "1 and 2 would have the same"),
        ("out.jj", {"a": [1]}, ParameterError, "holds the hidden values"),
        ("out.doc", {"a": [1]}, ParameterError, "which format"),
    ],
)
def test_a_failed_write_leaves_the_old_file(name, data, error, message, save, monkeypatch):
    monkeypatch.setattr(_writers, "EXCEL_ROWS", 10)
    path = save("old", name)
    with pytest.raises(error, match=message):
        write(pd.DataFrame(data), path)
    assert list(path.parent.iterdir()) == [path] and path.read_text() == "old"
