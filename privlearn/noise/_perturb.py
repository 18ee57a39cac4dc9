"""Adding noise to columns, a cache-sized block at a time."""

from __future__ import annotations

import hashlib
import math
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from joblib import cpu_count

from privlearn._core.arrays import Floats
from privlearn._core.randomness import Stream, Ticket
from privlearn.noise._numbers import Columns, Form
from privlearn.noise._sampler import Sampler

# Seeded results depend on these two, and on nothing else about how the work is divided.
_BLOCK = 1 << 15
_FEWEST_ROWS = 1 << 13
# Longer blocks spend less of their time in Python, where threads wait for each other.
_UNSEEDED_BLOCK = 1 << 19
# Loading the compiled loop takes about half a second, which a small release does not pay.
_WORTH_COMPILING = 1 << 23
_LOOPS = "privlearn.noise._loops"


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


def _blocks(n_columns: int, n_rows: int, size: int = _BLOCK) -> list[tuple[slice, slice]]:
    height = max(min(n_rows, max(size // n_columns, _FEWEST_ROWS)), 1)
    across = size // height
    corners = product(range(0, n_rows, height), range(0, n_columns, across))
    return [(slice(row, row + height), slice(column, column + across)) for row, column in corners]


def _in_place(data: Columns, rows: slice, columns: slice) -> Floats | None:
    """A block of one column as a view, if it is of floats that lie side by side."""
    line = data[columns.start][rows]
    usable = line.dtype == np.float64 and line.flags.c_contiguous and line.flags.aligned
    return line[None] if usable and len(data[columns]) == 1 else None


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
    values = math.prod(sources.shape)
    fast = values >= (_BLOCK if _LOOPS in sys.modules else _WORTH_COMPILING)
    size = (
        min(max(values // 16, _BLOCK), _UNSEEDED_BLOCK) if fast and ticket.key is None else _BLOCK
    )

    def plain(rows: slice, columns: slice, stream: Stream) -> Floats:
        block = sources.read(rows, columns)
        # The step is a power of two, so going to the grid and back adds no rounding.
        block *= 1 / steps[columns, None]
        np.floor(block, out=block)
        sampler.add(block, widths[columns], stream)
        block *= steps[columns, None]
        return block

    def compiled(rows: slice, columns: slice, stream: Stream) -> Floats:
        from privlearn.noise._loops import add_noise

        block = _in_place(sources.columns, rows, columns) if sources.fills is None else None
        if block is None:
            block = out = sources.read(rows, columns)
        elif (direct := _in_place(outputs, rows, columns)) is not None:
            out = direct
        else:
            out = np.empty_like(block)
        grid = sources.bounds[columns], steps[columns], widths[columns]
        add_noise(sampler, block, *grid, stream, out)
        return out

    def run(blocks: Sequence[tuple[slice, slice]]) -> None:
        noisy = compiled if fast else plain
        for rows, columns in blocks:
            block = noisy(rows, columns, stream.child(rows.start, columns.start))
            if np.may_share_memory(block, outputs[columns.start]):  # it is in its place already
                forms[columns.start].shape(block)
            elif alike and isinstance(outputs, np.ndarray):
                outputs[columns, rows] = forms[0].shape(block)
            else:
                for form, line, output in zip(forms[columns], block, outputs[columns], strict=True):
                    output[rows] = form.shape(line)

    blocks = _blocks(*sources.shape, size)
    if size > _BLOCK and sources.shape[1] >= size // 2 and sources.columns[0].flags.c_contiguous:
        tall = product(_blocks(1, sources.shape[1], size), range(sources.shape[0]))
        blocks = [(rows, slice(k, k + 1)) for (rows, _), k in tall]
    threads = 1 if n_jobs is None else n_jobs if n_jobs > 0 else cpu_count() + 1 + n_jobs
    if threads < 2 or len(blocks) < 2:
        return run(blocks)
    share = -(-len(blocks) // threads)
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(run, (blocks[k : k + share] for k in range(0, len(blocks), share))))
    return None
