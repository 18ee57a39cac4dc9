"""Where a table came from, for a later step that must limit what each person adds to it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from privlearn._core.chunks import Chunks

LABELS = "privlearn.labels"
"""In the ``attrs`` of a tabulated frame: "declared", or "observed" if read from the data."""
TOTALS = "privlearn.totals"
"""In the ``attrs`` of a tabulated frame: the label of its totals, or False if it has none."""


@dataclass(frozen=True, eq=False, repr=False)
class Origin:
    """The parameters of a ``Tabulator``, and its input: ``records`` in memory, or ``chunks``."""

    settings: Mapping[str, Any]
    records: Any = None
    chunks: Chunks | None = None
