"""What all readers share: odd but valid files, errors with a line, limits and fuzzing."""

import gzip
import os
import random
import tracemalloc
import warnings

import numpy as np
import pytest

from privlearn.exceptions import FileFormatError, ParameterError, PrivlearnError, SizeLimitError
from privlearn.tables import Hierarchy, Microdata, read_hrc, read_jj

NAMES = ["t.jj", "region.hrc", "micro.rda", "micro.asc", "table.rda", "table.tab", "cells.hst"]
FORMS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n"),
    "trailing blanks": lambda text: text.replace("\n", "  \n"),
    "no last newline": str.rstrip,
    "end of file mark": lambda text: text + "\x1a",
    "utf-8 mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "gzip": lambda text: gzip.compress(text.encode()),
}


def content(read):
    if isinstance(read, Hierarchy):
        return read.codes, read.parents.tolist()
    if isinstance(read, Microdata):
        return read.frame.to_csv(), [content(tree) for tree in read.hierarchies.values()]
    arrays = [read.values, read.sensitive, read.must_publish, read.lpl, read.upl, read.costs]
    return read.labels.tolist(), np.array(arrays).tobytes()


@pytest.mark.parametrize("name", NAMES)
def test_the_way_a_file_was_saved_changes_nothing(folder, name):
    expected = content(folder.read(name))
    for form, save in FORMS.items():
        folder.write(name, save(folder.text[name]))
        assert content(folder.read(name)) == expected, form


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("t.jj", "0\n3", "1\n3", "line 1: a JJ file starts"),
        ("t.jj", "\n3\n", "\n4\n", "line 6: a cell needs nine"),
        ("t.jj", "\n3\n", "\n4000000\n", "line 2: more cells are announced"),
        ("t.jj", "1 7770.5", "2 7770.5", "line 4: expected cell 1"),
        ("t.jj", " 7770.5", " 777x", "line 4: the value is not a number"),
        ("t.jj", " 7770.5", " nan", "line 4: the value is not a number"),
        ("t.jj", " 7770.5", " 7_770.5", "line 4: the value is not a number"),
        ("t.jj", " 7770.5", " 7771.5", "line 7: the values don't add up"),
        ("t.jj", " u ", " q ", "line 4: the status"),
        ("t.jj", " 4 u", " -4 u", "line 4: the weight"),
        ("t.jj", "u 0 90000", "u 0 777", "line 4: the value is past its upper bound"),
        ("t.jj", "2 3 6", "-2 3 6", "line 4: a protection level"),
        ("t.jj", "2 (1)", "3 (1)", "line 7: .* past the last"),
        ("t.jj", " 2 (1)", "", "line 7: .* lacks a term"),
        ("t.jj", "0 3 :", "0 2 :", "line 7: .* more terms"),
        ("t.jj", "\n1\n", "\n0\n", "line 7: there are more equations"),
        ("t.jj", "\n1\n", "\n2\n", "line 8: the file ends"),
        ("region.hrc", "@ 2", "@@@ 2", "line 3: the code has no parent"),
        ("region.hrc", "@ 2", "@1", "line 3: the code is on line 2 too"),
        ("region.hrc", "@ 2", "@", "line 3: the line has no code"),
        ("micro.rda", "<HOLDING>", "<HOLDNG>", "line 2: .*Did you mean 'HOLDING'"),
        ("micro.rda", "firm 1 4", "firm", "line 1: .*first column"),
        ("micro.rda", "sales 14", "firm 14", "line 12: .*already"),
        ("micro.rda", '"@"', '"@', "line 7: a quotation mark"),
        ("micro.asc", "  777.50", "  777", "line 2: the line is too short"),
        ("micro.asc", "  777.50", "   777.50", "line 2: the line is longer"),
        ("micro.asc", "  777.50", " 777 777", "line 2: the value of 'sales'"),
        ("micro.asc", "777210", "777277", "line 3: the code of 'region' is not in"),
        ("micro.asc", "10021", "1002 ", "line 3: the code of 'trade' has others under"),
        ("micro.asc", "10021", "102  ", "line 3: .* length"),
        ("table.tab", '" 2"', '" 1"', "line 5: this cell is on line 2 too"),
        ("table.tab", "67770,5", "67771", "line 1: the total of 'sales'"),
        ("table.tab", ";7770,5;1", ";-;1", "line 2: a hidden cell has no value"),
        ("table.tab", "30000;5", "30.000;5", "line 1: .*comma, and one on line 3 has a point"),
        ("table.tab", ";M;", ";777;", "line 3: the status"),
        ("table.tab", ";5;20000", ";-5;20000", "line 3: .* negative"),
        ("table.tab", ";M;", ";", "line 3: the line has 7 field"),
        ("table.tab", '"large"', '"large', "line 3: "),
        ("table.tab", '"Total";"Total"', '"Total";"All"', "line 1: .*looks like a total"),
        ("cells.hst", "10,large,u", "11,large,u", "line 2: the table has no such code"),
        ("cells.hst", "10,large,u", "10,large,x", "line 2: expected 2 code"),
        ("cells.hst", ",80.5", "", "line 3: the action PL takes 2"),
        ("cells.hst", "1,small,s", "North,,u", "line 5: a cell cannot be both"),
        ("cells.hst", "c,3", "c,-1", "line 6: C takes no number below 0"),
        ("cells.hst", "c,3", "ab,0,5", "line 6: the bounds exclude"),
    ],
)
def test_errors_give_the_line_and_no_value(folder, name, old, new, message):
    folder.change(name, old, new)
    with pytest.raises(FileFormatError, match=f"{name}, {message}") as caught:
        folder.read(name)
    assert "777" not in str(caught.value)
    assert caught.value.__context__ is None


@pytest.mark.parametrize("number", ["1,234", "1.234"])
def test_a_mark_that_may_separate_thousands_is_refused(folder, number):
    rda = '<SEPARATOR> ";"\nr\n<RECODEABLE>\nx\n<NUMERIC>\n'
    folder.write("table.rda", rda)
    folder.write("table.tab", f"a;12\nb;{number}\n")
    with pytest.raises(FileFormatError, match="line 2: .*thousands"):
        folder.read("table")
    folder.write("table.rda", rda + "<DECIMALS> 3\n")
    assert folder.read("table").values[0] == 13.234


RECORDS = '<SEPARATOR> ","\nr 4\n<RECODEABLE>\nx 4\n<NUMERIC>\n'


@pytest.mark.parametrize(
    "text",
    [
        "sep=;\nSüd;1,5\nSüd;2\n",
        "Süd\t1.5\nSu\u0308d\t2\n",
        "X,note,R,\n1.5,a,Süd,\n,,,\n2,,Süd,\n",
    ],
)
def test_records_as_a_spreadsheet_saves_them(folder, text):
    folder.write("micro.rda", RECORDS)
    folder.write("micro.asc", text)
    assert folder.read("micro").frame.to_numpy().tolist() == [["Süd", 1.5], ["Süd", 2]]


def test_a_total_row_and_a_misspelt_code_are_pointed_out(folder):
    folder.write("micro.rda", RECORDS)
    folder.write("micro.asc", "a,1\nb,2\nTOTAL,3\n")
    with pytest.raises(FileFormatError, match="line 3: .*total"):
        folder.read("micro")
    folder.write("micro.asc", "North,1\nb,2\nNORTH,3\n")
    with pytest.warns(UserWarning, match="line 3: .*line 1"):
        folder.read("micro")


@pytest.mark.parametrize(
    ("read", "data"),
    [
        (read_jj, lambda: b"0\n999999999999\n"),
        (read_jj, lambda: b"0\n1\n0 1 1 s 0 9 0 0 0\n99999999999\n"),
        (read_jj, lambda: b"0\n1\n0 1 1 s 0 9 0 0 0\n1\n0 99999999999 : 0 (1)\n"),
        (read_jj, lambda: gzip.compress(b"\n" * 2**20) * 2000),
        (read_hrc, lambda: gzip.compress(b"a" * 2**20) * 2000),
        (read_hrc, lambda: gzip.compress(b"a" * 2**20) * 30),
    ],
)
def test_size_limits_are_refused_before_memory_is_taken(folder, read, data):
    path = folder.write("large", data())
    tracemalloc.start()
    try:
        with pytest.raises(SizeLimitError):
            read(path)
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


def test_a_few_lines_cannot_span_a_huge_table(folder):
    variables = "".join(f"v{k}\n<RECODEABLE>\n" for k in range(12))
    folder.write("table.rda", f'<SEPARATOR> ","\n{variables}x\n<NUMERIC>\n')
    folder.write("table.tab", "".join(f"{k}," * 12 + "1\n" for k in range(50)))
    with pytest.raises(SizeLimitError):
        folder.read("table")


def test_what_is_not_a_readable_file(folder):
    with pytest.raises(FileNotFoundError):
        read_jj(folder.path / "absent.jj")
    with pytest.raises(ParameterError, match="folder"):
        read_jj(folder.path)
    with pytest.raises(FileFormatError, match="cut short"):
        read_jj(folder.write("a.gz", gzip.compress(folder.text["t.jj"].encode())[:-9]))
    with pytest.raises(FileFormatError, match="not text"):
        read_hrc(folder.write("a.xlsx", b"PK\x03\x04\x00\x00"))
    with pytest.raises(FileFormatError) as caught:
        read_hrc(folder.write("a.hrc", "777".encode("utf-16")[:-1]))
    assert caught.value.__context__ is None


PIECES = [
    *(bytes([byte]) for byte in b'\n\r\t "<>@:;,.()-09e\x00\x81\xff'),
    *(b"nan", b"inf", b"1e308", b"1e999", b"-1", b"9" * 30, b"Total", b"\xc2\xb2", b"<NUMERIC>"),
]


def mutate(data, rng):
    for _ in range(rng.choice([1, 1, 2, 4])):
        start = rng.randrange(len(data) + 1)
        lines, words = data.split(b"\n"), data.split(b" ")
        lines.insert(rng.randrange(len(lines) + 1), rng.choice(lines))
        del lines[rng.randrange(len(lines))]
        words[rng.randrange(len(words))] = rng.choice(PIECES)
        changed = data[:start] + rng.choice([b"", *PIECES]) + data[start + rng.randrange(4) :]
        data = rng.choice([changed] * 4 + [data[:start], b"\n".join(lines), b" ".join(words)])
    return data


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("seed", range(int(os.environ.get("PRIVLEARN_FUZZ_SEEDS", 1))))
def test_fuzzed_files_are_read_or_refused_clearly(folder, name, seed):
    rng, read = random.Random(seed), 0
    for _ in range(120):
        data = mutate(folder.text[name].encode(), rng)
        folder.write(
            name, mutate(gzip.compress(data, mtime=0), rng) if rng.random() < 0.1 else data
        )
        with warnings.catch_warnings():
            warnings.simplefilter("error", RuntimeWarning)
            warnings.simplefilter("ignore", UserWarning)
            try:
                folder.read(name)
                read += 1
            except PrivlearnError as error:
                assert "777" not in str(error), data
                assert error.__context__ is None or "gzip" in str(error), data
    assert 0 < read < 120
