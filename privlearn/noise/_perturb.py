"""Adding noise to columns, a cache-sized block at a time."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from joblib import Parallel, delayed

from privlearn._core.arrays import Floats
from privlearn._core.randomness import Ticket
from privlearn.noise._numbers import Columns, Form
from privlearn.noise._sampler import Sampler

# Seeded results depend on these two, and on nothing else about how the work is divided.
_BLOCK = 1 << 15
_FEWEST_ROWS = 1 << 13


@dataclass(frozen=True, repr=False)
class Sources:
    """The columns to be noised.

    Attributes
    ----------
    columns : array of shape (n_columns, n_rows), or list of arrays
    fills : array of shape (n_columns,) or None
        What stands in for NaN. None if there is no NaN.
    bounds : array of shape (n_columns, 2)
    """

    columns: Columns
    fills: Floats | None
    bounds: Floats

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.columns), len(self.columns[0])

    def read(self, rows: slice, columns: slice) -> Floats:
        """A new block of filled and clipped values, with one row for each column."""
        part = self.columns[columns]
        lines: Any = part[:, rows] if isinstance(part, np.ndarray) else [x[rows] for x in part]
        with np.errstate(over="ignore"):
            block = np.array(lines, np.float64, order="C")
        if self.fills is not None:
            np.copyto(block, self.fills[columns, None], where=np.isnan(block))
        ends = self.bounds[columns]
        low, high = ends[0] if (ends == ends[0]).all() else (ends[:, :1], ends[:, 1:])
        return block.clip(low, high, out=block)

    def digests(self) -> list[bytes]:
        """A hash of each column as it is noised, which is the same for any dtype."""
        n_columns, n_rows = self.shape
        hashes = [hashlib.sha256() for _ in range(n_columns)]
        for rows, columns in _blocks(n_columns, n_rows):
            block = self.read(rows, columns).astype("<f8", copy=False)
            for digest, line in zip(hashes[columns], block, strict=True):
                digest.update(line.data)
        return [digest.digest() for digest in hashes]

    def present(self) -> list[Floats]:
        """Each column's raw values that are not missing."""
        columns = [values.astype(float, copy=False) for values in self.columns]
        return columns if self.fills is None else [x[~np.isnan(x)] for x in columns]


def _blocks(n_columns: int, n_rows: int) -> list[tuple[slice, slice]]:
    height = max(min(n_rows, max(_BLOCK // n_columns, _FEWEST_ROWS)), 1)
    across = _BLOCK // height
    corners = product(range(0, n_rows, height), range(0, n_columns, across))
    return [(slice(row, row + height), slice(column, column + across)) for row, column in corners]


def perturb(
    sources: Sources,
    forms: Sequence[Form],
    outputs: Columns,
    sampler: Sampler,
    scales: Floats,
    ticket: Ticket,
    context: Any,
    n_jobs: int | None,
) -> None:
    """Fill ``outputs`` with the noisy ``sources``. ``context`` tells this mechanism from others."""
    steps, widths = sampler.grid(scales)
    batch = [] if ticket.key is None else sources.digests()
    stream = ticket.stream(context, sampler.power, steps, widths, batch)
    alike = isinstance(outputs, np.ndarray) and forms.count(forms[0]) == len(forms)

    def run(blocks: Sequence[tuple[slice, slice]]) -> None:
        for rows, columns in blocks:
            block = sources.read(rows, columns)
            # The step is a power of two, so going to the grid and back adds no rounding.
            block *= 1 / steps[columns, None]
            np.floor(block, out=block)
            sampler.add(block, widths[columns], stream.child(rows.start, columns.start))
            block *= steps[columns, None]
            if alike and isinstance(outputs, np.ndarray):
                outputs[columns, rows] = forms[0].shape(block)
                continue
            for form, line, output in zip(forms[columns], block, outputs[columns], strict=True):
                output[rows] = form.shape(line)

    blocks = _blocks(*sources.shape)
    if n_jobs in (None, 1) or len(blocks) < 2:
        return run(blocks)
    batches = (blocks[start : start + 8] for start in range(0, len(blocks), 8))
    Parallel(n_jobs, require="sharedmem")(delayed(run)(blocks) for blocks in batches)
    return None
