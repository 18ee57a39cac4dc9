"""Telling the encoding of a text file that does not state it."""

from __future__ import annotations

import codecs
import re
from typing import IO

WESTERN = "cp1252"

_BLOCK = 1 << 22
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
# Western words have an accent here and there. Other scripts have runs of such bytes.
_RUN = re.compile(rb"[\x80-\xff]+")
_UNDEFINED_IN_1252 = re.compile(rb"[\x81\x8d\x8f\x90\x9d]")
_UTF8_LETTER = re.compile(rb"\xc3[\x80-\xbf]|\xe2\x80[\x80-\xbf]")


def marked_encoding(start: bytes) -> str | None:
    """What a file's first bytes show: a byte-order mark, or the zeros of UTF-16."""
    for mark, name in _MARKS:
        if start.startswith(mark):
            return name
    for offset, name in ((1, "utf-16-le"), (0, "utf-16-be")):
        if start[offset::2].count(0) > len(start) / 4 > 2 * start[1 - offset :: 2].count(0):
            return name
    return None


def detect_encoding(file: IO[bytes]) -> str | None:
    """UTF-8, 16 or 32, or else ``WESTERN``, which is a guess. None for other or mixed encodings.

    The file is read from its start, to its end if need be.
    """
    if marked := marked_encoding(file.read(4096)):
        return marked
    file.seek(0)
    decoder, seen_utf8 = codecs.getincrementaldecoder("utf-8")(), False
    while block := file.read(_BLOCK):
        seen_utf8 = seen_utf8 or not (block.isascii() or _UTF8_LETTER.search(block) is None)
        try:
            decoder.decode(block, final=len(block) < _BLOCK)
        except UnicodeDecodeError:
            runs = [len(run) for run in _RUN.findall(block)]
            western = sum(run for run in runs if run < 3) >= 0.9 * sum(runs)
            plausible = western and not seen_utf8 and not _UNDEFINED_IN_1252.search(block)
            return WESTERN if plausible else None
    return "utf-8"
