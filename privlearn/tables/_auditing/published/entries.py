"""What the text of a published cell says: a figure, a range, or nothing."""

from __future__ import annotations

import math
import re
from collections.abc import Collection
from dataclasses import dataclass
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from privlearn._core.arrays import Floats, Mask
from privlearn._core.validation import counted
from privlearn.exceptions import DataError

NUMBER = r"([-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf))"
_EXACT = re.compile(NUMBER)
_BRACKETS = re.compile(rf"[\[(]\s*{NUMBER}\s*[,;]\s*{NUMBER}\s*[\])]")
_BETWEEN = re.compile(rf"(?:between |from )?{NUMBER}\s*(?:-|to|and|or|\.\.+)\s*{NUMBER}")
_LIMITS = {
    "<=": r"(?:<=|=<|at most|up to|not? more than|max\.?)\s*#|# or (?:less|fewer|under)",
    ">=": r"(?:>=|=>|at least|no (?:less|fewer) than|min\.?)\s*#|#\s*(?:\+|or (?:more|over))",
    "<": r"(?:<|less than|fewer than|under|below|lt)\s*#",
    ">": r"(?:>|more than|greater than|over|above|gt)\s*#",
}
_ONE_SIDED = {sign: re.compile(text.replace("#", NUMBER)) for sign, text in _LIMITS.items()}
_SIGNS = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-")
    | dict.fromkeys("\u2264\u2266\u2a7d", "<=")
    | dict.fromkeys("\u2265\u2267\u2a7e", ">=")
    | {"\uff1c": "<", "\uff1e": ">", "\u00a0": " "}
)
_WORDS = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven"]
_WORD = re.compile(rf"\b({'|'.join(_WORDS)})\b")
_NIL = re.compile(r"-+|\.|nil|none|zero|n/?a|n\.a\.|\[?z\]?")


@dataclass(frozen=True)
class StatedRange:
    """The values that a text such as "<5" or "1-4" allows."""

    lower: float
    upper: float
    strict: bool = False

    def bounds(self, whole: bool) -> tuple[float, float]:
        """The least and the greatest of them."""
        step = self.strict and whole
        return (
            self.lower + (step and self.lower.is_integer()),
            self.upper - (step and self.upper.is_integer()),
        )

    def holds(self, values: Floats) -> Mask:
        if self.strict:
            return (self.lower < values) & (values < self.upper)
        return (self.lower <= values) & (values <= self.upper)


def span_of(text: str | None) -> StatedRange | None:
    """The range that a marker states, if any. Words around it, as in "n<5 (hidden)", are passed."""
    plain = _WORD.sub(lambda word: str(_WORDS.index(word[1]) + 1), _plain(text or ""))
    if _EXACT.fullmatch(plain) or re.search(r"%|\d,\d{3}", plain):
        return None
    numbers = re.findall(r"\d+\.?\d*", plain.replace("..", " "))
    if len(numbers) == 2 and (match := _BRACKETS.search(plain) or _BETWEEN.search(plain)):
        return StatedRange(float(match[1]), float(match[2]))
    for sign, pattern in _ONE_SIDED.items():
        if len(numbers) == 1 and (match := pattern.search(plain)):
            limit = float(match[1] or match[2])
            ends = (-math.inf, limit) if "<" in sign else (limit, math.inf)
            return StatedRange(*ends, strict="=" not in sign)
    return None


@dataclass(frozen=True, eq=False, repr=False)
class Entries:
    """What each entry of a frame allows, and the text of those that are markers, else None."""

    lower: Floats
    upper: Floats
    markers: np.ndarray

    def doubts(self, declared: Collection[str]) -> list[str]:
        """The markers that many tables use for nil. A blank is one only beside other markers."""
        used = [text for text in pd.unique(self.markers.ravel()) if text is not None]
        return [
            text
            for text in used
            if text not in declared and (_NIL.fullmatch(_plain(text)) or (not text and used[1:]))
        ]

    def with_nil(self, texts: Collection[str]) -> Entries:
        """The entries if these markers stand for 0."""
        nil = np.logical_or.reduce([self.markers == text for text in texts], initial=False)
        lower, upper = np.where(nil, 0.0, self.lower), np.where(nil, 0.0, self.upper)
        return Entries(lower, upper, np.where(nil, np.array(None), self.markers))


def read_cells(body: pd.DataFrame, declared: Collection[str] = (), *, whole: bool) -> Entries:
    """Read numbers, missing values, markers, intervals such as "[5, 10]", and limits such as "<5".

    "<5" means at most 4 if the cells are ``whole``. Where markers are ``declared``, other text
    must be a range or a sign of nil.
    """
    if not declared and all(dtype.kind in "iuf" for dtype in body.dtypes):
        figures = body.to_numpy(dtype=np.float64, na_value=np.nan)
        blank = np.isnan(figures)
        lower, upper = np.where(blank, -np.inf, figures), np.where(blank, np.inf, figures)
        markers = np.where(blank, np.array("", dtype=object), np.array(None))
    else:
        codes, distinct = pd.factorize(body.to_numpy(dtype=object).ravel())
        own = {_key(text): text for text in declared}
        read = [*(_entry(entry, own, whole) for entry in distinct), (-math.inf, math.inf, "")]
        lower, upper, markers = (
            np.array(side, dtype=dtype)[codes].reshape(body.shape)
            for side, dtype in zip(zip(*read, strict=True), (float, float, object), strict=True)
        )
    unread = ~(lower <= upper) | (lower == np.inf) | (upper == -np.inf)
    if unread.any():
        row, column = np.argwhere(unread)[0]
        raise DataError(
            f"{counted(unread.sum(), 'published cell is', 'published cells are')} not a number, "
            f"an interval or a marker. The first is at {body.index[row]!r}, "
            f"{body.columns[column]!r}. Write numbers without separators or footnote marks, or "
            "give the text of a hidden cell as marker=."
        )
    return Entries(lower, upper, markers)


def _plain(text: str) -> str:
    return text.translate(_SIGNS).strip().lower()


def _key(text: str) -> float | str:
    """A marker such as "-1" is the same marker once a reader has made it a number."""
    return float(_plain(text)) if _EXACT.fullmatch(_plain(text)) else text.strip()


def _entry(entry: Any, declared: dict[Any, str], whole: bool) -> tuple[float, float, str | None]:
    if isinstance(entry, pd.Interval):
        return entry.left, entry.right, None
    if isinstance(entry, Number) and not isinstance(entry, (bool, complex)):
        key: float | str = float(entry)  # type: ignore[arg-type]
    elif isinstance(entry, str):
        key = float(entry) if entry.isascii() and entry.isdigit() else _key(entry)
    else:
        return math.nan, math.nan, None
    if not isinstance(key, str):
        return (-math.inf, math.inf, declared[key]) if key in declared else (key, key, None)
    plain = _plain(key)
    if key not in declared and (match := _BRACKETS.fullmatch(plain)):
        return float(match[1]), float(match[2]), None
    if span := span_of(key):
        return *span.bounds(whole), declared.get(key, key)
    unnamed = not (re.search(r"\d", key) or any(not span_of(text) for text in declared.values()))
    if key in declared or unnamed or not key or _NIL.fullmatch(plain):
        return -math.inf, math.inf, declared.get(key, key)
    return math.nan, math.nan, None
