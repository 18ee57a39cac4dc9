"""Reading records for differential privacy, where no value may change how another is read."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any

from privlearn.exceptions import PrivacyWarning

_INFERRED = (
    "A step's settings do not give the types of its columns, so they are worked out from the data. "
    "Then one record can change how the others are read, which differential privacy does not "
    "cover. To prevent that, read the file with infer=False and types=."
)


def public_reading(steps: list[Any]) -> dict[str, Any]:
    """The options of ``RecordFile`` that follow from the settings of differentially private steps.

    There are none if no step is such, or if another step sees raw columns of unknown types.
    """
    if not any(map(is_private, steps)):
        return {}
    types: dict[str, str] = {}
    for step in steps:
        own = _types_for(step)
        if own is None:
            warnings.warn(_INFERRED, PrivacyWarning, stacklevel=3)
            return {}
        types = own | types if "*" not in types else types
        if "*" in own or getattr(step, "remainder", "drop") == "drop":
            break
    return {"infer": False, "types": types}


def is_private(step: Any) -> bool:
    """Whether a step is differentially private: only those can be charged to a ledger."""
    return hasattr(step, "epsilon") and hasattr(step, "ledger")


def _types_for(step: Any) -> dict[str, str] | None:
    """The types of the columns that a step takes, or None if its settings do not tell."""
    if hasattr(step, "tabulate"):
        declared = step.categories if isinstance(step.categories, Mapping) else {}
        numbers = _names([step.values, step.weight, step.frequency]) or []
        codes = {name: _type_of(codes) for name, codes in declared.items()}
        return codes | dict.fromkeys(numbers, "number")
    if not is_private(step):
        return None
    columns = getattr(step, "columns", None)
    names = ["*"] if columns is None else _names(columns)
    if names is None:
        return None
    if hasattr(step, "bounds"):
        return dict.fromkeys(names, "number")
    return dict.fromkeys(names, "text") if hasattr(step, "categories") else None


def _names(columns: Any) -> list[str] | None:
    if isinstance(columns, str):
        return [columns]
    if not isinstance(columns, Iterable):
        return None
    names = [name for name in columns if name is not None]
    return names if all(isinstance(name, str) for name in names) else None


def _type_of(codes: Any) -> str:
    given = [code for code in codes if code is not None] if isinstance(codes, Iterable) else []
    for kind, name in ((bool, "boolean"), (Integral, "integer"), (Real, "number")):
        if given and all(isinstance(code, kind) for code in given):
            return name
    return "text"
