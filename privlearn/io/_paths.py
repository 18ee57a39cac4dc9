"""Which format a path has, and whether it may be written to."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import TypeAlias

from privlearn.exceptions import FileFormatError, ParameterError
from privlearn.io._packing import ZIP, seekable, unpacked

PathLike: TypeAlias = str | os.PathLike[str]

_WRITTEN = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".csv.gz": "csv.gz",
    ".tsv.gz": "tsv.gz",
    ".xlsx": "excel",
    ".parquet": "parquet",
    ".pq": "parquet",
}
_UNREAD = {
    b"%PDF-": "a PDF document",
    b"SQLite format 3": "an SQLite database",
    b"ARROW1": "an Arrow file",
    b"7z\xbc\xaf": "a 7-Zip archive",
    b"Rar!\x1a": "a RAR archive",
    b"\xfd7zXZ": "packed with xz",
    b"\x28\xb5\x2f\xfd": "packed with Zstandard",
}
_OLD_OFFICE = b"\xd0\xcf\x11\xe0"
# For each of pyreadstat's readers: how its files start, and how their names end.
_STATISTICAL = {
    "dta": ((b"<stata_dta>",), (".dta",)),
    "sav": ((b"$FL2", b"$FL3"), (".sav", ".zsav")),
    "por": ((), (".por",)),
    "sas7bdat": ((bytes(12) + b"\xc2\xea\x81\x60",), (".sas7bdat",)),
    "xport": ((b"HEADER RECORD*******LIB",), (".xpt",)),
}


def as_path(path: PathLike) -> Path:
    if not isinstance(path, (str, os.PathLike)):
        raise ParameterError(f"Expected the path of a file; got a {type(path).__name__}.")
    return Path(path)


def format_to_read(path: Path) -> str:
    """Either "text", "excel", "spreadsheet", "parquet", "jj", or one of pyreadstat's formats.

    The content counts for more than the name.
    """
    if not path.exists():
        raise ParameterError(f"The file {path} does not exist. Check its name and folder.")
    if not path.is_file():
        raise ParameterError(f"Cannot read {path}: it is a folder, pipe or device. Name a file.")
    with unpacked(path) as (file, name):
        start = file.read(32)
    if not start:
        raise FileFormatError(f"{path} is empty. Check the export that made it.")
    if start.startswith(b"PAR1\x15") or name.endswith((".parquet", ".pq")):
        return "parquet"
    if start.startswith(ZIP) and not _is_other_workbook(path):
        require_excel()
        return "excel"
    if start.startswith((ZIP, _OLD_OFFICE)):
        _require("python_calamine", "spreadsheets", "Files in .xls, .xlsb and .ods format")
        return "spreadsheet"
    by_start = [kind for kind, (starts, _) in _STATISTICAL.items() if start.startswith(starts)]
    by_name = [kind for kind, (_, endings) in _STATISTICAL.items() if name.endswith(endings)]
    if by_start or by_name:
        _require("pyreadstat", "stats", "Stata, SPSS and SAS files")
        return (by_start or by_name)[0]
    for signature, what in _UNREAD.items():
        if start.startswith(signature):
            raise FileFormatError(f"{path} is {what}. Save it as .csv, .xlsx or .parquet.")
    if name.endswith((".json", ".jsonl", ".xml", ".html", ".htm")):
        raise FileFormatError(f"{path} is of a kind that is not read. Save it as .csv or .xlsx.")
    if name.endswith(".jj") and zipfile.is_zipfile(path):
        raise FileFormatError(f"{path} is a zip archive with a JJ file. Unpack it first.")
    return "jj" if name.endswith(".jj") else "text"


def _is_other_workbook(path: Path) -> bool:
    with seekable(path) as file, zipfile.ZipFile(file) as archive:
        return bool({"content.xml", "xl/workbook.bin"}.intersection(archive.namelist()))


def format_to_write(path: Path) -> str:
    name = path.name.lower()
    if name.endswith((".jj", ".jj.gz")):
        raise ParameterError(
            f"Cannot write a release as {path}: a JJ file holds the hidden values too. End the "
            "name in .csv, .tsv, .xlsx or .parquet."
        )
    for ending, kind in _WRITTEN.items():
        if name.endswith(ending):
            if kind == "excel":
                require_excel()
            return kind
    raise ParameterError(
        f"Cannot tell which format {path} should have. End it in .csv, .tsv, .xlsx or .parquet."
    )


def require_excel() -> None:
    _require("openpyxl", "excel", "Excel files")


def _require(module: str, extra: str, files: str) -> None:
    if find_spec(module) is None:
        raise ParameterError(
            f'{files} need the {extra} extra. Run pip install "privlearn[{extra}]", or use CSV or '
            "Parquet."
        )


def check_outputs(outputs: Iterable[PathLike], inputs: Iterable[PathLike]) -> None:
    """Refuse an output that is an input or another output, under any name or link."""
    taken = [(as_path(path), "input") for path in inputs]
    for path in map(as_path, outputs):
        for other, role in taken:
            if _same(path, other):
                raise ParameterError(
                    f"Cannot write {path}: it is the {role} {other}. Choose another name."
                )
        folder = path.resolve().parent
        if not folder.is_dir() or (path.exists() and not path.is_file()):
            raise ParameterError(f"Cannot write {path}. Name a file in a folder that exists.")
        if not os.access(path if path.exists() else folder, os.W_OK):
            raise ParameterError(f"Cannot write {path}: permission denied. Choose another place.")
        taken.append((path, "other output"))


def _same(one: Path, other: Path) -> bool:
    if one.exists() and other.exists():
        return one.samefile(other)
    return os.path.normcase(one.resolve()) == os.path.normcase(other.resolve())
