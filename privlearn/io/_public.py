"""Reading records for differential privacy, where no value may change how another is read."""

from __future__ import annotations

import warnings
from typing import Any

from privlearn._core.mechanism import Mechanism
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
    settings: list[dict[str, Any]] = [
        s.get_params(deep=False) if isinstance(s, Mechanism) else {} for s in steps
    ]
    if not any("ledger" in given for given in settings):
        return {}
    types: dict[str, str] = {}
    for step, given in zip(steps, settings, strict=True):
        own = step.column_types() if given else None
        if own is None:
            warnings.warn(_INFERRED, PrivacyWarning, stacklevel=3)
            return {}
        types = own | types if "*" not in types else types
        if "*" in own or given.get("remainder", "drop") == "drop":
            break
    return {"infer": False, "types": types}
