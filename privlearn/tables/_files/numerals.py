"""Numbers as files spell them."""

from __future__ import annotations

import math
import re

from privlearn._core.text import TextFile

_NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:[.,][0-9]*)?|[.,][0-9]+)(?:[eE][+-]?[0-9]+)?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")


class Numerals:
    """Reads the numbers of one file, which has decimal points or decimal commas throughout.

    In a ``described`` file, metadata can declare the decimals, so 1.234 is doubted as 1,234 is.
    """

    def __init__(self, source: TextFile, *, described: bool = False) -> None:
        self._source = source
        self._doubted = ",." if described else ","
        self._first: dict[str, int] = {}
        self._settled = False

    def read(self, text: str, line: int, what: str, decimals: int = 0) -> float:
        """The finite number in ``text``. ``decimals`` is how many the metadata declares."""
        number = float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else math.nan
        if not math.isfinite(number):
            raise self._source.error(
                line, f"{what} is not a number. Write it in digits, with no thousands separator."
            )
        if mark := "." if "." in text else "," if "," in text else "":
            self._first.setdefault(mark, line)
            self._settled = self._settled or decimals == 3 or not _MAYBE_THOUSANDS.fullmatch(text)
        return number

    def finish(self) -> None:
        """Refuse a file whose marks may separate thousands."""
        if len(self._first) == 2:
            raise self._source.error(
                self._first[","],
                f"a number has a comma, and one on line {self._first['.']} has a point. Use one "
                "decimal mark throughout, and no thousands separator.",
            )
        for mark, line in self._first.items():
            if mark in self._doubted and not self._settled:
                fix = "declare <DECIMALS> 3" if "." in self._doubted else "use a decimal point"
                raise self._source.error(
                    line,
                    f"the {mark!r} in a number may mark decimals or thousands. Remove thousands "
                    f"separators, or {fix}.",
                )


def whole(text: str) -> int | None:
    """The count or position in ``text``, if it is one."""
    return int(text) if text.isascii() and text.isdigit() and len(text) <= 18 else None
