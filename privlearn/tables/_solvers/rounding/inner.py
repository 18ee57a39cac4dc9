"""Roundings of large tables by way of their inner cells, any whole choice of which adds up.

What is left is to keep the totals in range. Error diffusion keeps them within a few bases, and a
walk mends those that are too far. It is much quicker than the local search and less close.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from privlearn._core.arrays import Floats, Ints
from privlearn.tables._solvers.limit import WorkLimit
from privlearn.tables._solvers.rounding.grid import RoundingGrid
from privlearn.tables._solvers.rounding.lattice import Lattice, equal_cells

_FEWEST_TERMS = 20_000  # of the equations: a smaller table is not worth loading the compiler for
_MOST_TERMS = 100_000_000
_MOST_LEVELS = 64
_SWEEPS = 6
_TERMS_A_ROUND = 20  # times the terms of all inner cells
_PATIENCE = 20  # rounds that leave nearly as many cells outside
_WORK_A_TERM = 5e-9


@dataclass(frozen=True, eq=False, repr=False)
class InnerCells(Lattice):
    """Each move raises an inner cell, the group ``own``, and its totals. Empty cells stay."""

    own: Ints


def find_inner_cells(grid: RoundingGrid) -> InnerCells | None:
    """It is None for a small table, and if inner cells leave sums open, as in linked tables."""
    matrix, n = grid.matrix, grid.target.size
    if matrix.nnz < _FEWEST_TERMS or np.any(np.abs(matrix.data) > 1):
        return None
    parts, totals = sparse.csr_array(matrix > 0), sparse.csr_array(matrix < 0)
    equations = np.flatnonzero(np.diff(totals.indptr) == 1)
    # Each total is worked out from the first of its equations.
    total, first = np.unique(totals.indices[totals.indptr[equations]], return_index=True)
    ones = np.ones(total.size, dtype=np.float32)
    place = sparse.csr_array((ones, (total, equations[first])), shape=(n, matrix.shape[0]))
    step, inner = place @ parts, np.setdiff1d(np.flatnonzero(~grid.empty), total)
    sums = level = sparse.eye_array(n, format="csc", dtype=np.float32)[:, inner].tocsr()
    start = shift = -(place @ grid.rhs)
    for _ in range(_MOST_LEVELS):
        level, shift = step @ level, step @ shift
        if not (level.nnz or shift.any()) or sums.nnz + level.nnz > _MOST_TERMS:
            break
        sums, start = sums + level, start + shift
    marks = sums @ np.random.default_rng(0).integers(2**26, size=(inner.size, 2)).astype(float)
    settled = not (matrix @ marks).any() and np.array_equal(matrix @ start, grid.rhs)
    if not (settled and inner.size and np.all(sums.data == 1)):
        return None
    first, group = equal_cells(marks, start, grid)
    return InnerCells(group, start[first], sums[first], group[inner])


def round_inner_cells(
    grid: RoundingGrid, inner: InnerCells, limit: WorkLimit
) -> tuple[Floats, int]:
    """A table that adds up, and how many groups it leaves out of range where the walk stalls."""
    from privlearn.tables._solvers.rounding import walks

    target, weights, low, high = inner.gather(grid)
    weights = weights / (np.median(weights[weights > 0]) if weights.any() else 1)
    state = np.column_stack([target, target, low, high, np.minimum(weights, 10), np.ones(low.size)])
    above, below = (
        (lists.indptr.astype(np.int64), lists.indices.astype(np.int32))
        for lists in (inner.moves.tocsc(), inner.moves)
    )
    limit.count(_WORK_A_TERM * walks.diffuse(above, inner.own, state, _SWEEPS))
    seed, z = np.ones(1, dtype=np.uint64), state[:, walks.Z]
    fewest, stale, terms = np.inf, 0, min(_TERMS_A_ROUND * inner.moves.nnz, 300_000_000)
    while outside := int(np.count_nonzero((z < low) | (z > high))):
        fewest, stale = (outside, 0) if outside < 0.9 * fewest else (fewest, stale + 1)
        if stale > _PATIENCE or limit.expired:
            break
        limit.count(_WORK_A_TERM * walks.repair(above, below, inner.own, state, terms, seed))
    return z[inner.group], outside
