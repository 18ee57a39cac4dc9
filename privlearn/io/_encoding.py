"""Opening a text file whose encoding may not be stated."""

from __future__ import annotations

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from privlearn._core.encoding import WESTERN, detect_encoding, marked_encoding
from privlearn.exceptions import FileFormatError
from privlearn.io._options import caution
from privlearn.io._packing import unpacked

OR_WESTERN = "privlearn.western"
"""An error handler that reads a byte which is not UTF-8 as Western Windows text."""


def _as_western(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode(WESTERN, "replace"), error.end


codecs.register_error(OR_WESTERN, _as_western)


@contextmanager
def opened(path: Path, encoding: str, errors: str = "strict") -> Iterator[Any]:
    """The file as text, with any line end turned into ``\\n``."""
    try:
        with unpacked(path) as (file, _), io.TextIOWrapper(file, encoding, errors) as text:
            yield text
    except UnicodeError:
        raise FileFormatError(
            f"{path} is not valid {encoding}. Save it as UTF-8, or give another encoding=."
        ) from None


def stated_encoding(path: Path) -> str:
    """What a byte-order mark or the very first letters show, and else UTF-8."""
    with unpacked(path) as (file, _):
        return marked_encoding(file.read(4)) or "utf-8"


def find_encoding(path: Path) -> str:
    """UTF-8, 16 or 32, or Windows-1252 with a warning. Anything else must be named."""
    with unpacked(path) as (file, _):
        encoding = detect_encoding(file)
    if encoding is None:
        raise FileFormatError(
            f"{path} is neither UTF-8 nor Western Windows text, or mixes the two. Save it as "
            'UTF-8, or name its encoding, as in encoding="cp1251".'
        )
    if encoding == WESTERN:
        caution(
            f"{path} is not UTF-8, and was read as Western Windows text (cp1252). If letters come "
            'out wrong, name its encoding, as in encoding="cp1250".'
        )
    return encoding
