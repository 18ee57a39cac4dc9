"""With ``infer=False``, changing one record changes the values of that record alone."""

import datetime as dt
import random
import warnings

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from privlearn.exceptions import FileFormatError
from privlearn.io import FileWarning, RecordFile, read_records

TYPES = {"n": "number", "i": "integer", "b": "boolean", "d": "date"}
CELLS = [b"", b"1", b"01", b"1.0", b"1.250", b'"1,250"', b"2.5", b'"2,5"', b"NA", b"x", b"Total"]
CELLS += [b"true", b"2024-01-31", b"1/2/2024", b"caf\xe9", "Жук".encode(), b"1e999", b"years", b"n"]
CELLS += [b"Source: us", b"# z", b'"a;b|c\td"', b"9" * 30, b'"two\nlines"', b"9999-12-31", b"now"]


def quietly(path, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return RecordFile(path, infer=False, **options)


@pytest.mark.parametrize("separator", [b",", b";"])
@pytest.mark.parametrize("names", ["tnibd", "n", "tn"])
def test_neighbouring_files_differ_in_one_record(names, separator, save):
    rng, types = random.Random(0), {name: TYPES.get(name, "auto") for name in names}

    def read(rows):
        lines = [separator.join(row) or b'""' for row in [[n.encode() for n in names], *rows]]
        file = quietly(save(b"\n".join(lines) + b"\n"), types=types)
        return file.read(), file.chunk_rows

    for _ in range(15):
        usual = [rng.choice(CELLS) for _ in names]
        rows, at = [usual] * 4, rng.choice([0, 1, 3])
        other = [rng.choice(CELLS) for _ in names] if rng.random() < 0.8 else [b""] * len(names)
        one, size = read(rows)
        two, other_size = read([*rows[:at], other, *rows[at + 1 :]])
        assert len(one) == len(two) == 4 and size == other_size
        pd.testing.assert_frame_equal(one.drop(index=at), two.drop(index=at))


@pytest.mark.parametrize(
    ("kind", "options", "cells", "values"),
    [
        ("integer", {}, "1|01|1.0|+1|1 000|1.5|x", [1, 1, 1, 1, 1000, None, None]),
        ("number", {}, "1.250|2.5|2,5|1,250|1.234,5|inf", [1.25, 2.5, 2.5, 1.25, 1234.5, None]),
        ("number", {"decimal": ","}, "1.250|2.5|2,5", [1250, None, 2.5]),
        ("boolean", {}, "TRUE|0|maybe", [True, False, None]),
        ("date", {}, "2024-01-31 08:00|31/01/2024", [dt.date(2024, 1, 31), None]),
        ("date", {"date_format": "%d/%m/%Y"}, "01/02/2024|x", [dt.date(2024, 2, 1), None]),
    ],
)
def test_each_cell_is_read_by_its_stated_type(kind, options, cells, values, save):
    path = save("a;b\n" + "".join(f"x;{cell}\n" for cell in cells.split("|")))
    with pytest.warns(FileWarning) as caught:
        column = read_records(path, infer=False, types={"b": kind}, **options)["b"]
    assert [None if pd.isna(value) else value for value in column] == values
    assert any("read as missing" in str(warning.message) for warning in caught)


def test_a_doubtful_mark_is_named(save):
    with pytest.warns(FileWarning, match="line 3: .* was read as decimals"):
        read_records(save("a;b\nx;7\ny;1.250\n"), infer=False, types={"b": "number"})


def test_rows_are_left_out_only_when_asked(save):
    path = save("Survey; 2024\n\nname,pay\n,EUR\nAnn,10\nBo,25\nTotal,35\n")
    options = {"columns": ["pay"], "types": {"pay": "number"}, "infer": False}
    with pytest.warns(FileWarning) as caught:
        assert len(read_records(path, **options)) == 4
    advice = " ".join(str(warning.message) for warning in caught)
    assert "first_row=5" in advice and "footer_rows=1" in advice
    assert read_records(path, first_row=5, footer_rows=1, **options)["pay"].tolist() == [10, 25]


def test_a_record_with_no_value_is_kept_and_named(save):
    with pytest.warns(FileWarning, match="line 3: every field is empty"):
        assert len(read_records(save("a,b\nx,1\n,\n\ny,2\n"), infer=False)) == 3


def test_a_file_without_a_header_is_refused(save):
    with pytest.raises(FileFormatError, match="line 1: this looks more like a record"):
        read_records(save("Ann,34\nBo,51\n"), infer=False)


def test_a_missing_value_does_not_change_the_dtype_of_stored_integers(tmp_path):
    files = []
    for k, last in enumerate([3, None]):
        table = pa.table({"n": [1, 2, last], "t": ["a", "b", "c" * 10**6 * k]})
        pq.write_table(table, tmp_path / f"{k}.parquet")
        files.append(quietly(tmp_path / f"{k}.parquet"))
    assert files[0].read().dtypes.equals(files[1].read().dtypes)
    assert files[0].chunk_rows == files[1].chunk_rows
