"""What the user says a column or a row is."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from privlearn._core.arrays import Mask
from privlearn._core.validation import suggestion
from privlearn.exceptions import ParameterError

COUNT, LABEL, DROP, PART_OF = "count", "label", "drop", "part of "
_RATIO = re.compile(r"((?:count and )?(?:percent|rate))(?: of (.+?))??(?: in ((?:(?! in ).)+))?")
_MEASURE = re.compile(r"(mean|sum)(?: over (.+))?()")


def check_roles(roles: Any, frames: Sequence[pd.Index] = ()) -> dict[Hashable, str]:
    """``roles`` as a dict. Each key must name a line among the labels ``frames``, if given."""
    if roles is None:
        return {}
    if not isinstance(roles, Mapping):
        raise ParameterError('roles must be a dict, such as roles={"year": "label"}.')
    for name, role in roles.items():
        if not isinstance(role, str) or not (
            role in (COUNT, LABEL, DROP) or whole_of(role) or following(role)
        ):
            raise ParameterError(
                f'The role of {name!r} must be "count", "label", "drop", "percent", "rate", '
                '"count and percent", or "part of", "mean over" or "sum over" and the name of '
                f"another column; got {role!r}."
            )
        for wanted in (name, whole_of(role) or name) if frames else ():
            if not any(named(labels, wanted).any() for labels in frames):
                known = [label for labels in frames for label in labels[:200]]
                raise ParameterError(
                    f"roles names {wanted!r}, which is no column or row of the table."
                    f"{suggestion(wanted, known)}"
                )
    return dict(roles)


def whole_of(role: str) -> str | None:
    """The name in a role such as "part of Eligible"."""
    return role.removeprefix(PART_OF).strip() if role.startswith(PART_OF) else None


def following(role: str) -> tuple[str, str, str] | None:
    """The kind, numerator and denominator in a role such as "percent of Female in row"."""
    found = _RATIO.fullmatch(role) or _MEASURE.fullmatch(role)
    return None if found is None else (found[1], found[2] or "", found[3] or "")


def named(labels: pd.Index, name: Hashable) -> Mask:
    """The lines that ``name`` stands for: by their label, its text, or one of its levels."""
    wanted = _text(name)
    exact = np.array([_text(label) == wanted for label in labels], dtype=bool)
    if exact.any() or labels.nlevels == 1:
        return exact
    return np.array([wanted in map(_text, label) for label in labels], dtype=bool)


def with_role(labels: pd.Index, roles: Mapping[Hashable, str], *wanted: str) -> Mask:
    """The lines that have one of the ``wanted`` roles."""
    masks = [named(labels, name) for name, role in roles.items() if role in wanted]
    return np.asarray(np.logical_or.reduce([np.zeros(len(labels), dtype=bool), *masks]))


def declared_parts(labels: pd.Index, roles: Mapping[Hashable, str]) -> list[tuple[int, int]]:
    """Each line that is said to be part of another, and the nearest line of that other name."""
    pairs: list[tuple[int, int]] = []
    for name, role in roles.items():
        whole = whole_of(role)
        parts = np.flatnonzero(named(labels, name)) if whole else np.zeros(0, dtype=np.int64)
        wholes = np.setdiff1d(np.flatnonzero(named(labels, whole)), parts) if len(parts) else parts
        if len(parts) and not len(wholes):
            raise ParameterError(
                f"{name!r} cannot be part of {whole!r}. Name two columns, or two rows."
            )
        if len(parts) == len(wholes):
            pairs += zip(parts.tolist(), wholes.tolist(), strict=True)
        else:
            pairs += [(int(k), int(wholes[np.abs(wholes - k).argmin()])) for k in parts]
    return pairs


def _text(label: Any) -> str:
    if isinstance(label, tuple):
        return " / ".join(filter(None, map(_text, label)))
    return str(label).strip()
