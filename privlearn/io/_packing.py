"""Reaching the data in a file that may be gzipped, or alone in a zip archive."""

from __future__ import annotations

import gzip
import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from privlearn._core.validation import counted
from privlearn.exceptions import FileFormatError, SizeLimitError

GZIP, ZIP = b"\x1f\x8b", b"PK\x03\x04"
MAX_UNPACKED_BYTES = 1 << 30

_WORKBOOK_PARTS = {"[Content_Types].xml", "xl/workbook.xml", "mimetype"}
_PAPERS = (".pdf", ".md", ".doc", ".docx", ".rtf", ".html", ".htm")
_PAPER_NAMES = ("readme", "license", "licence", "codebook")


@contextmanager
def unpacked(path: Path) -> Iterator[tuple[Any, str]]:
    """The data as a stream of bytes, and its name in lower case. A workbook stays as it is."""
    try:
        with ExitStack() as stack:
            file: Any = stack.enter_context(path.open("rb"))
            start, name = file.read(4), path.name.lower()
            if start == ZIP:
                archive = stack.enter_context(zipfile.ZipFile(file))
                if not _WORKBOOK_PARTS.intersection(archive.namelist()):
                    member = _data_member(path, archive)
                    file, name = stack.enter_context(archive.open(member)), member.filename.lower()
            file.seek(0)
            if start.startswith(GZIP):
                file = stack.enter_context(gzip.GzipFile(fileobj=file))
                name = name.removesuffix(".gz")
            yield file, name
    except (gzip.BadGzipFile, zipfile.BadZipFile, EOFError, zlib.error):
        raise FileFormatError(
            f"{path} is a damaged or unfinished workbook, zip or gzip file. Copy it again."
        ) from None


@contextmanager
def seekable(path: Path) -> Iterator[Any]:
    """For formats that are not read from front to back. Packed data is held in memory."""
    with unpacked(path) as (file, _):
        if isinstance(file, (gzip.GzipFile, zipfile.ZipExtFile)):
            data = file.read(MAX_UNPACKED_BYTES + 1)
            if len(data) > MAX_UNPACKED_BYTES:
                raise SizeLimitError(f"{path} unpacks to over 1 GiB. Unpack it first.")
            file = io.BytesIO(data)
        yield file


def _data_member(path: Path, archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    members = [member for member in archive.infolist() if _may_be_data(member)]
    if len(members) != 1:
        raise FileFormatError(
            f"{path} is a zip archive with {counted(len(members), 'data file')}, and is read only "
            "if it has one. Unpack it, and name the file to read."
        )
    (member,) = members
    methods = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
    if member.flag_bits & 1 or member.compress_type not in methods:
        raise FileFormatError(
            f"{path} is a zip archive with a password or an unusual compression. Unpack it first."
        )
    return member


def _may_be_data(member: zipfile.ZipInfo) -> bool:
    inner = PurePosixPath(member.filename.lower())
    paper = inner.suffix in _PAPERS or inner.stem in _PAPER_NAMES
    return not (member.is_dir() or paper or inner.name.startswith(".") or "__macosx" in inner.parts)
