"""Who stands behind each cell: what the sensitivity rules need, without the records."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from privlearn.exceptions import DataError

KEY_RANGE = 2**32
"""Record keys are whole numbers below this, so that their sums are exact in 64 bits."""


@dataclass(frozen=True, eq=False, repr=False)
class Contributions:
    """The contributors of every cell, in cell order. All of it is confidential.

    Parameters
    ----------
    counts : array of shape (n_cells,)
        The number of contributors.
    largest : array of shape (n_cells, k), optional
        The ``k`` largest absolute contributions, in falling order and padded with zeros.
    absolute : array of shape (n_cells,), optional
        The total that ``largest`` is part of, where it is not the cell's value: the sum of
        absolute contributions, or the total of a shadow variable.
    sole : array of shape (n_cells,), optional
        A number that stands for a cell's only contributor, and is the same wherever that
        contributor is alone; -1 elsewhere.
    weighted : array of shape (n_cells,), optional
        The sum of the contributors' sampling weights.
    keys : array of shape (n_cells,), optional
        The sum of the record keys.
    counted : bool, default=True
        False says that ``counts`` are only the fewest contributors that each cell can have.
    """

    counts: Any
    largest: Any = None
    _: KW_ONLY
    absolute: Any = None
    sole: Any = None
    weighted: Any = None
    keys: Any = None
    counted: bool = True

    def __post_init__(self) -> None:
        n = np.size(self.counts)
        for name in ("counts", "largest", "absolute", "sole", "weighted", "keys"):
            if getattr(self, name) is None:
                continue
            whole = name in ("sole", "keys")
            array = np.array(getattr(self, name), dtype=np.int64 if whole else np.float64)
            if array.ndim != (2 if name == "largest" else 1) or len(array) != n:
                raise DataError(f"The contributions' {name} must have one entry for each cell.")
            if name != "sole" and not (np.isfinite(array) & (array >= 0)).all():
                raise DataError(f"The contributions' {name} must be finite and not negative.")
            if name == "largest":
                array = -np.sort(-array, axis=1)
            array.flags.writeable = False
            object.__setattr__(self, name, array)


def fewest_contributors(largest: Any, totals: Any) -> Any:
    """One for each of the ``largest`` contributions, and one more if they leave a remainder."""
    return np.count_nonzero(largest, axis=1) + (largest.sum(axis=1) < totals * (1 - 1e-9))
