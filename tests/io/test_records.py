import csv
import datetime as dt
import gzip
import io
import traceback
import unicodedata

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from privlearn.exceptions import DataTypeError, FileFormatError, ParameterError
from privlearn.io import FileWarning, RecordFile, _delimited, _paths, _records, read_records, write

pytestmark = pytest.mark.filterwarnings("error::privlearn.io.FileWarning")

CLEAN = "name,zip,age,income\nZoë,01234,34,1234.5\nBob,90210,51,22000.25\nCy,00501,7,-310.5\n"
HEADER, BODY = CLEAN.split("\n", 1)
SEMI = CLEAN.replace(",", ";")
GERMAN = SEMI.replace(".", ",")
EXPECTED = pd.DataFrame(
    {
        "name": ["Zoë", "Bob", "Cy"],
        "zip": ["01234", "90210", "00501"],
        "age": [34, 51, 7],
        "income": [1234.5, 22000.25, -310.5],
    }
)
SAME = {
    "clean": CLEAN,
    "semicolons": SEMI,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN[:-1],
    "decimal comma": GERMAN,
    "thousands commas": CLEAN.replace("22000.25", '"22,000.25"'),
    "thousands points": GERMAN.replace("22000", "22.000"),
    "thousands spaces": GERMAN.replace("22000", "22\u202f000"),
    "thousands apostrophes": SEMI.replace("22000", "22\u2019000"),
    "minus sign": CLEAN.replace("-310", "\u2212310"),
    "wide digits": CLEAN.replace("51", "\uff15\uff11"),
    "whole with point": CLEAN.replace(",34,", ",34.0,"),
    "exponent": CLEAN.replace("1234.5", "1.2345E+03"),
    "decomposed": unicodedata.normalize("NFD", CLEAN),
    "blank rows": "\n" + CLEAN.replace("\nBob", "\n\n  \n,,,\nBob") + "\n,,,\n",
    "title": "Survey, 2024\n\n" + CLEAN,
    "padded title": "Survey,,,\n,,,\n" + CLEAN,
    "comments": "# Exported: today\n# Source: us\n" + CLEAN,
    "separator line": "sep=;\n" + SEMI,
    "stray spaces": CLEAN.replace(",", " , ").replace("\n", " \n"),
    "spaces before quotes": CLEAN.replace(",90210", ', "90210" '),
    "all quoted": "".join(f'"{line}"\n'.replace(",", '","') for line in CLEAN.splitlines()),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator in header": HEADER + ",\n" + BODY,
    "trailing separator in rows": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "repeated header": CLEAN.replace("\nCy", f"\n{HEADER}\nCy"),
    "code fence": f"```csv\n{CLEAN}```\n",
}
WARNED = {
    "total row": (CLEAN + "Total,,92,22924.25\n", "line 5: totals"),
    "unlabelled total": (CLEAN + ",,92,22924.25\n", "line 5: totals"),
    "footnote": (CLEAN + "\nSource: the survey, wave 2\n", "line 6: totals or notes"),
    "units": (f"{HEADER}\n,,years,EUR\n{BODY}", "line 2: this looks like units"),
    "groups over names": ("Who,,What,\n" + CLEAN, "line 2: this was taken for the header"),
    "export details": ("Source:,us\nDate:,today\n" + CLEAN, "line 3: this was taken"),
}
REFUSED = {
    "empty": ("", "is empty"),
    "only blank": ("\n \n", "is empty"),
    "header only": (HEADER, "no records"),
    "no header": (BODY.replace("Zoë", "SECRET"), "line 1: this looks more like a record"),
    "no header, all text": ("SECRET,a\nb,a\nSECRET,c\n", "more like a record"),
    "no header, flags": ("SECRET,0,1\nb,0,0\nc,1,1\nd,1,0\ne,0,1\n", "more like a record"),
    "no header, dates": ("SECRET,2024-01-31\nb,2023-05-06\n", "more like a record"),
    "too many fields": (CLEAN + "SECRET,1,2,3,4\n", "line 5: there are 5 fields"),
    "too few fields": (CLEAN.replace("Bob,90210,", "SECRET,"), "line 3: there are fewer"),
    "cut short": (CLEAN + "SECRET,12", "line 5: there are fewer"),
    "open quote": (CLEAN.replace("Bob", '"SECRET'), "line 3: a quote is opened and never"),
    "stray quotes": (
        CLEAN.replace("Zoë", '"SECRET').replace("Cy", 'Cy"'),
        "line 2: a quote is opened and takes in",
    ),
    "point or thousands": ("a;b\nSECRET;1.234\ny;12\n", "line 2: the point .* decimal="),
    "comma or thousands": ("a\tb\nSECRET\t1,234\ny\t12\n", "line 2: the comma .* decimal="),
    "day or month": ("a,b\nSECRET,01/02/2024\ny,03/04/2024\n", "day or the month first"),
    "which separator": ("a,b;c\nSECRET,1;2\n", "separator could be"),
    "same name twice": ("a,a\nSECRET,1\n", "columns 1 and 2 have the same name"),
    "wrong total": (CLEAN + "Total,,1,2\n", "line 5: this is called a total"),
    "mixed encodings": ("a,b\nSECRETé,1\n".encode() + b"caf\xe9,2\n", "mixes the two"),
    "cyrillic": ("a,b\nSECRET Жизнь,1\n".encode("cp1251"), "encoding="),
    "broken gzip": (gzip.compress((CLEAN + "SECRET").encode())[:-9], "damaged or unfinished"),
    "old excel": (b"\xd0\xcf\x11\xe0SECRET", "Save it as"),
    "broken excel": (b"PK\x03\x04SECRET", "damaged or unfinished workbook"),
    "broken parquet": (b"PAR1\x15SECRET", "not a Parquet file"),
}


@pytest.mark.parametrize("block", [1, 1 << 20])
@pytest.mark.parametrize("name", SAME)
def test_a_file_as_people_save_it_reads_as_the_clean_one(name, block, save, monkeypatch):
    monkeypatch.setattr(_delimited, "BLOCK_CHARACTERS", block)
    pd.testing.assert_frame_equal(read_records(save(SAME[name])), EXPECTED)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_unicode_encodings_are_recognised(encoding, save):
    pd.testing.assert_frame_equal(read_records(save(CLEAN, encoding=encoding)), EXPECTED)


def test_windows_text_is_read_with_a_warning_and_other_encodings_by_name(save):
    with pytest.warns(FileWarning, match="cp1252"):
        pd.testing.assert_frame_equal(read_records(save(CLEAN, encoding="cp1252")), EXPECTED)
    path = save("a,b\n Жизнь,1\n", encoding="cp1251")
    assert read_records(path, encoding="cp1251")["a"][0] == "Жизнь"
    with pytest.raises(FileFormatError, match="not valid utf-8"):
        read_records(path, encoding="utf-8")


def test_the_content_tells_the_format(save):
    packed = save(gzip.compress(CLEAN.encode()), "DATA.CSV.GZ")
    for path in (packed, save(CLEAN, "data.xlsx"), save(CLEAN, "data")):
        pd.testing.assert_frame_equal(read_records(path), EXPECTED)


@pytest.mark.parametrize("name", WARNED)
def test_what_is_left_out_is_named(name, save):
    text, warning = WARNED[name]
    with pytest.warns(FileWarning, match=warning):
        pd.testing.assert_frame_equal(read_records(save(text)), EXPECTED)


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_names_its_cause_and_no_value(name, save):
    content, message = REFUSED[name]
    with pytest.raises(FileFormatError, match=message) as caught:
        read_records(save(content))
    assert "SECRET" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("text", "options", "values"),
    [
        ("a;b\nx;1.234\ny;12\n", {"decimal": ","}, [1234, 12]),
        ("a;b\nx;1.234\ny;12\n", {"decimal": "."}, [1.234, 12]),
        ("a;b\n0,5;1.234\n2;12\n", {}, [1234, 12]),
        ("a;b\n0.5;1.234\n2;12\n", {}, [1.234, 12]),
        ("a;b\nx;1.234\ny;12\n", {"types": {"b": "any"}}, ["1.234", "12"]),
        ("a,b\nx,1.234\ny,12\n", {}, [1.234, 12]),
        ('a,b\nx,"12,34,567"\ny,12\n', {}, [1234567, 12]),
        ("a,b\nx,10.100.200.100\ny,10.100.200.101\n", {}, ["10.100.200.100", "10.100.200.101"]),
        ('a,b\nx,"1,2"\ny,3\n', {"types": {"*": "any"}}, ["1,2", "3"]),
        ("a,b\nx,1.1\ny,1.10\n", {"types": {"b": "code"}}, ["1.1", "1.10"]),
        ("a,b\nx,2\ny,10\n", {"types": {"b": "code"}}, [2, 10]),
        ("a,b\nx,05\ny,10\n", {"types": {"B": "number"}}, [5, 10]),
        ("a,b\nx,NA\ny,None\nz,DE\n", {}, ["NA", "None", "DE"]),
        ("a,b\nx,9007199254740993\ny,1\n", {}, [9007199254740993, 1]),
        ("a,b\nx,12345678901234567890\ny,1\n", {}, ["12345678901234567890", "1"]),
        ("a,b\nx,+4915112345\ny,+4917154321\n", {}, ["+4915112345", "+4917154321"]),
        ("a,b\nx,TRUE\ny,false\n", {}, [True, False]),
        ("a,b\nx,31.01.2024\n", {}, [dt.date(2024, 1, 31)]),
        ("a,b\nx,1/2/2024\ny,1/31/2024\n", {}, [dt.date(2024, 1, 2), dt.date(2024, 1, 31)]),
        ("a,b\nx,01/02/2024\n", {"date_format": "%d/%m/%Y"}, [dt.date(2024, 2, 1)]),
        ("a,b\nx,2024-01-31 08:30:00\n", {}, [pd.Timestamp("2024-01-31 08:30")]),
        ("a,b\nx,2024-01-31T08:30:00+01:00\n", {}, [pd.Timestamp("2024-01-31 07:30Z")]),
        ('a,b\nx,"one\ntwo, ""three"""\ny,5" nail\n', {}, ['one\ntwo, "three"', '5" nail']),
        ("b\nx y\nz\n", {}, ["x y", "z"]),
        ("b\n1\n\n2\n", {}, [1, 2]),
        (",b\n0,5\n1,6\n", {}, [5, 6]),
        ("b,2019,2020\nx,1,2\n", {}, ["x"]),
        ("b,7\nx,1\n", {"header_row": 1}, ["x"]),
        ("a,b\nx,1\ny,2\nAll,7\n", {}, [1, 2, 7]),
        ("a,b\nx,1\ny,2\nTotal,3\n", {"footer_rows": 0}, [1, 2, 3]),
        ("a,b\nx,1\ny,2\nthe end\n", {"footer_rows": 2}, [1]),
        ("a b\nx  1\ny 2\n", {"separator": "space"}, [1, 2]),
    ],
)
def test_values(text, options, values, save):
    assert read_records(save(text), **options)["b"].tolist() == values


@pytest.mark.parametrize(
    ("cells", "warning", "values"),
    [
        ('"1,234"|12', "read as thousands", [1234, 12]),
        ('"1,5"|12', "decimal comma", [1.5, 12]),
        ("1|2|about 3", "line 4: column 2 mostly holds numbers", ["1", "2", "about 3"]),
        ("1|2|12¹", "line 4: column 2 mostly holds numbers", ["1", "2", "12¹"]),
        ("5%|7%", "line 2: column 2 mostly holds numbers", ["5%", "7%"]),
        ("South|North|south.", "line 4: .* line 2 only in case", ["South", "North", "south."]),
    ],
)
def test_a_doubtful_column_is_named(cells, warning, values, save):
    path = save("a,b\n" + "".join(f"x,{cell}\n" for cell in cells.split("|")))
    with pytest.warns(FileWarning, match=warning):
        assert read_records(path)["b"].tolist() == values


def test_a_title_right_over_plain_text_may_be_the_header(save):
    with pytest.warns(FileWarning, match="line 2: this was taken for the header"):
        read_records(save("name\nLee, Ann\nBo, Cy\n"))


def test_a_column_that_must_hold_numbers_names_the_line_that_does_not(save):
    with pytest.raises(FileFormatError, match="line 3: the value of 'b' is not a number"):
        read_records(save("a,b\nx,1\ny,#DIV/0!\n"), types={"b": "number"})


def test_a_column_that_is_not_read_cannot_stop_the_others(save):
    file = RecordFile(save("a;B;c;c\nx;1;1.234;2\ny;2;5;6\n"), ["b"])
    assert (file.columns, file.omitted, file.column("b")) == (["B"], ["a", "c", "c"], "B")


def test_late_rows_settle_the_types_of_every_chunk(save, monkeypatch):
    monkeypatch.setattr(_delimited, "BLOCK_CHARACTERS", 200)
    rows = "".join(f"{k},{k},{k},,true\n" for k in range(1, 500))
    file = RecordFile(save(f"a,b,c,d,e\n{rows}0.5,NA,007,x,\n"), chunk_rows=150)
    chunks = list(file)
    assert [len(chunk) for chunk in chunks] == [150, 150, 150, 50]
    assert len({tuple(map(str, chunk.dtypes)) for chunk in chunks}) == 1
    assert [str(file.head()[name].dtype) for name in "abe"] == ["float64", "Int64", "boolean"]
    assert file.head()["c"][0] == "1"
    assert pd.concat(chunks).astype(str).equals(file.read().astype(str))
    assert file.reduce(lambda frame, k: [(k, len(frame))], list.__add__)[-1] == (3, 50)


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_long_rows_make_short_chunks(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(_records, "_CHUNK_BYTES", 10_000)
    write(pd.DataFrame({"a": range(50), "b": "x" * 1000}), path := tmp_path / f"long.{kind}")
    assert RecordFile(path).chunk_rows == 9 and RecordFile(path, ["a"]).chunk_rows > 50


def test_lines_are_counted_through_blocks_blank_lines_and_line_breaks(save, monkeypatch):
    monkeypatch.setattr(_delimited, "BLOCK_CHARACTERS", 64)
    text = "a,b\n" + 'x,1\n\n"y\nz",2\n' * 100 + "x,1\n" * 100 + "x,1,2\n"
    with pytest.raises(FileFormatError, match="line 502:"):
        RecordFile(save(text))


@given(
    st.lists(st.tuples(*[st.text('ab,;"\n é', max_size=6)] * 2), min_size=1, max_size=8),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_pythons_csv_writes_is_read_back(tmp_path_factory, rows, quoting):
    rows = [(f"r{k}", f"<{a}>", f"<{b}>") for k, (a, b) in enumerate(rows)]
    csv.writer(text := io.StringIO(), quoting=quoting).writerows([("k", "x", "y"), *rows])
    path = tmp_path_factory.mktemp("csv") / "data.csv"
    path.write_bytes(text.getvalue().encode())
    frame = read_records(path, separator=",", header_row=1, line_breaks=True, types={"*": "text"})
    assert list(frame.itertuples(index=False, name=None)) == rows


def test_a_file_that_changes_between_passes_is_refused(save):
    file = RecordFile(save(CLEAN))
    save(CLEAN + "Di,1,x,y\n")
    with pytest.raises(FileFormatError, match="changed while"):
        file.read()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["agee"]}, "Column 3 has nearly that name"),
        ({"columns": []}, "at least one name"),
        ({"seperator": ";"}, "Did you mean 'separator'"),
        ({"separator": "ab"}, "one character"),
        ({"encoding": "hex"}, "text encoding"),
        ({"types": {"age": "int"}}, "Each of types"),
        ({"date_format": "dd/mm"}, "date_format"),
        ({"header_row": 99}, "nothing in that line"),
        ({"chunk_rows": 0}, "chunk_rows"),
    ],
)
def test_wrong_options_are_named(options, message, save):
    with pytest.raises(ParameterError, match=message):
        read_records(save(CLEAN), **options)


def test_excel_reads_as_csv_does(workbook):
    def show_zeros(book):
        for (cell,) in book["people"]["B4:B6"]:
            cell.number_format = "00000"

    rows = [["Zoë ", 1234, 34, 1234.5], ["Bob", 90210, "51", 22000.25], ["Cy", 501, 7, -310.5]]
    path = workbook(show_zeros, people=[["Survey"], [], list(EXPECTED), *rows])
    pd.testing.assert_frame_equal(read_records(path), EXPECTED)


def test_excel_keeps_its_own_numbers_dates_and_booleans(workbook):
    path = workbook(one=[["a", "b", "c"], [1.234, dt.datetime(2024, 1, 2), True]])
    assert read_records(path).iloc[0].tolist() == [1.234, dt.date(2024, 1, 2), True]


def test_the_sheet_is_chosen_only_if_one_holds_a_table(workbook):
    one, two = [["a", "b"], ["x", 1]], [["a", "b"], ["y", 2]]
    with pytest.warns(FileWarning, match="'data' was read"):
        assert read_records(workbook(notes=[["Read me"]], data=one))["b"][0] == 1
    path = workbook(first=one, second=two)
    with pytest.raises(FileFormatError, match="'first', 'second'"):
        read_records(path)
    assert read_records(path, sheet="second")["b"][0] == 2
    with pytest.raises(ParameterError, match="Did you mean 'second'"):
        read_records(path, sheet="secnd")


def test_a_formula_without_its_result_is_not_taken_for_an_empty_cell(workbook):
    with pytest.raises(FileFormatError, match="row 3: the formula in B3"):
        read_records(workbook(one=[["a", "b"], ["x", 1], ["y", "=B2*2"]]))


def test_excel_without_the_extra_says_what_to_install(workbook, monkeypatch):
    monkeypatch.setattr(_paths, "find_spec", lambda name: None)
    with pytest.raises(ParameterError, match=r"privlearn\[excel\]"):
        read_records(workbook(one=[["a"], [1]]))


def test_parquet_chunks_share_their_dtypes(tmp_path):
    columns = {
        "n": pa.array([1, 2, 2**60 + 1, None]),
        "c": pa.array(list("abbc")).dictionary_encode(),
    }
    pq.write_table(
        pa.table(columns | {"k": [1, 2, 3, 4]}), tmp_path / "a.parquet", row_group_size=3
    )
    first, second = RecordFile(tmp_path / "a.parquet", chunk_rows=2)
    assert first.dtypes.equals(second.dtypes)
    assert (second["n"][2], second["k"].dtype) == (2**60 + 1, "int64")
    with pytest.raises(DataTypeError, match="not as numbers"):
        RecordFile(tmp_path / "a.parquet", types={"c": "number"})
