"""Checks of parameters, and the wording that their errors share."""

from __future__ import annotations

import difflib
import math
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any

from privlearn.exceptions import ParameterError


def check_number(
    name: str,
    value: Any,
    *,
    above: float | None = None,
    at_least: float | None = None,
    below: float | None = None,
    at_most: float | None = None,
    hint: str = "",
) -> float:
    """Return ``value`` as a float if it is a finite number within the limits."""
    number = math.nan
    if isinstance(value, Real) and not isinstance(value, bool):
        try:
            number = float(value)
        except OverflowError:
            number = math.inf
    if (
        math.isfinite(number)
        and (above is None or number > above)
        and (at_least is None or number >= at_least)
        and (below is None or number < below)
        and (at_most is None or number <= at_most)
    ):
        return number
    limits = {"above": above, "at least": at_least, "below": below, "at most": at_most}
    rule = " and ".join(f"{word} {limit:g}" for word, limit in limits.items() if limit is not None)
    wanted = f"a finite number {rule}".rstrip()
    raise ParameterError(f"{name} must be {wanted}; got {_shown(value)}. {hint}".rstrip())


def check_integer(name: str, value: Any, *, at_least: int, hint: str = "") -> int:
    """Return ``value`` as an int if it is a whole number of at least ``at_least``."""
    if isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= at_least:
        return int(value)
    wanted = f"a whole number of at least {at_least}"
    raise ParameterError(f"{name} must be {wanted}; got {_shown(value)}. {hint}".rstrip())


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    """Refuse a ``value`` that is not one of ``choices``."""
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        raise ParameterError(
            f"{name} must be one of {listing(choices)}; got {_shown(value)}."
            + suggestion(value, choices)
        )


def listing(labels: Iterable[Any], most: int = 12) -> str:
    """Labels for a message: quoted, comma-separated and cut short after ``most``."""
    items = list(labels)
    text = ", ".join(repr(item) for item in items[:most])
    return text if len(items) <= most else f"{text} and {len(items) - most} more"


def counted(n: Any, noun: str, plural: str | None = None) -> str:
    """A number with its noun, for a message: "1 row", "2,000 rows", or "1 cell is"."""
    return f"{int(n):,} {noun if n == 1 else plural or noun + 's'}"


def suggestion(wrong: Any, known: Iterable[Any]) -> str:
    """A sentence that names the likeliest intended spelling, or nothing."""
    if not isinstance(wrong, str):
        return ""
    names = {name.lower(): name for name in known if isinstance(name, str)}
    close = difflib.get_close_matches(wrong.lower(), names, n=1)
    return f" Did you mean {names[close[0]]!r}?" if close else ""


def _shown(value: Any) -> str:
    """A container passed by mistake may hold records, so only its type is named."""
    if value is None or isinstance(value, str):
        return repr(value)
    return str(value) if isinstance(value, Real) else f"a {type(value).__name__}"
