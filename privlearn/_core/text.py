"""A text file as numbered lines: measured before it is kept, and never quoted in an error."""

from __future__ import annotations

import csv
import gzip
import io
import os
import unicodedata
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple, cast

from privlearn._core.encoding import detect_encoding
from privlearn.exceptions import FileFormatError, ParameterError, SizeLimitError

PathLike = str | os.PathLike[str]


class Limits(NamedTuple):
    """The most that a file may hold once unpacked."""

    size: int
    lines: int
    line_length: int


DATA = Limits(2**30, 20_000_000, 2**16)
SETTINGS = Limits(2**26, 1_000_000, 2**16)

_BLOCK = 2**20
_SPACES = str.maketrans({"\xa0": " ", "\ufeff": None, "\x1a": None})  # \x1a ends a DOS file


def plain_text(text: str) -> str:
    """One spelling for what looks the same: composed accents, and ordinary blanks."""
    if text.isascii() and "\x1a" not in text:
        return text
    return unicodedata.normalize("NFC", text.translate(_SPACES))


class TextFile:
    """A plain or gzipped file in UTF-8, UTF-16 or Windows-1252.

    Attributes
    ----------
    most_lines : int
        The file has no more lines than this.
    encoding : str
    """

    def __init__(self, path: PathLike, limits: Limits) -> None:
        if not isinstance(path, (str, os.PathLike)):
            raise ParameterError(f"Give the path of a file; got a {type(path).__name__}.")
        self.path = Path(path).expanduser()
        if not self.path.exists():
            raise FileNotFoundError(f"There is no file {self.path}. Check the path.")
        if not self.path.is_file():
            raise ParameterError(f"{self.path} is a folder or a device. Name a file.")
        self._limits = limits
        self.encoding, self.most_lines = self._measure()

    def error(self, line: int | None, problem: str) -> FileFormatError:
        """The error for a ``problem`` at ``line``, or with the file as a whole."""
        return FileFormatError(f"{self.place(line)}: {problem}")

    def place(self, line: int | None) -> str:
        return self.path.name if line is None else f"{self.path.name}, line {line}"

    def lines(self, *, verbatim: bool = False) -> Iterator[tuple[int, str]]:
        """Each line that is not blank, without its ending, and its number.

        ``verbatim`` leaves out ``plain_text``, which may change the length of a line.
        """
        longest, number = self._limits.line_length, 0
        with self._open() as raw, io.TextIOWrapper(raw, self.encoding, "replace") as file:
            while line := file.readline(longest + 1):
                number += 1
                line = line.removesuffix("\n")
                if len(line) > longest:
                    raise self._too_large(number, f"a line may have {longest:,} characters")
                if "\x00" in line or "\ufffd" in line:
                    raise self.error(number, "this is not text. Save the file as UTF-8 text.")
                plain = plain_text(line)
                if plain and not plain.isspace():
                    yield number, line.rstrip("\x1a") if verbatim else plain

    def rows(self, separator: str) -> Iterator[tuple[int, list[str]]]:
        """Each line with something in it, as fields without their quotes and padding."""
        for number, line in self.lines():
            if number == 1 and line[:4].lower() == "sep=" and len(line) == 5:
                continue  # a spreadsheet's note of the separator
            if '"' in line:
                try:
                    reader = csv.reader([line, ""], delimiter=separator, skipinitialspace=True)
                    fields = next(reader)
                except csv.Error:
                    fields = []
                if not fields or reader.line_num > 1:
                    raise self.error(number, "a quotation mark is not closed.")
            else:
                fields = line.split(None if separator == " " else separator)
            fields = [field.strip() for field in fields]
            if any(fields):
                yield number, fields

    def separator(self, usual: str, fits: Callable[[list[str]], bool]) -> str:
        """The separator under which an early line ``fits``. Spreadsheets save with their own."""
        for _, line in islice(self.lines(), 5):
            for separator in (usual, ";", "\t", ",", "|"):
                if fits(line.split(separator)):
                    return separator
        return usual

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        with self.path.open("rb") as file:
            packed = file.read(2) == b"\x1f\x8b"
            file.seek(0)
            try:
                yield cast("IO[bytes]", gzip.GzipFile(fileobj=file)) if packed else file
            except (gzip.BadGzipFile, EOFError, zlib.error):
                raise self.error(None, "the gzip file is damaged or cut short.") from None

    def _measure(self) -> tuple[str, int]:
        """The encoding and the lines, found without keeping anything."""
        size = feeds = returns = 0
        with self._open() as file:
            while block := file.read(_BLOCK):
                size += len(block)
                feeds += block.count(b"\n")
                returns += block.count(b"\r") - block.count(b"\r\n") - block.count(b"\r\x00\n")
                if size > self._limits.size:
                    raise self._too_large(None, f"{self._limits.size >> 20:,} MiB, unpacked")
                if feeds + returns > self._limits.lines:
                    raise self._too_large(None, f"{self._limits.lines:,} lines")
            file.seek(0)
            encoding = detect_encoding(file)
        if encoding is None:
            raise self.error(None, "this is not text in one known encoding. Save it as UTF-8.")
        return encoding, feeds + returns + 1

    def _too_large(self, line: int | None, limit: str) -> SizeLimitError:
        return SizeLimitError(
            f"{self.place(line)}: the file is past a size limit ({limit}). Check that it is the "
            "right file, or split it."
        )
