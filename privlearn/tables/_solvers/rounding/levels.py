"""What protection levels ask of each cell on its own, before any equation is considered."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from privlearn._core.arrays import Floats, Mask
from privlearn.tables._problem import Problem
from privlearn.tables._solvers.rounding.grid import RoundingGrid, decimal_scale

_TOLERANCE = 1e-10  # in bases
_MOST_BASES_TRIED = 2000


def highest_levels(problem: Problem) -> Floats:
    """The greatest lower, upper and sliding level of each cell against any attacker."""
    highest = np.array([problem.lpl, problem.upl, problem.spl]) * problem.sensitive
    for attacker in problem.attackers:
        for row, level in enumerate((attacker.lpl, attacker.upl, attacker.spl)):
            if level is not None:
                targets = attacker.targets
                if targets is None:
                    targets = np.setdiff1d(np.flatnonzero(problem.sensitive), attacker.cells)
                highest[row, targets] = np.maximum(highest[row, targets], level[targets])
    return highest


def beyond_any_base(problem: Problem) -> Mask:
    """The cells whose levels reach past what the public knows beforehand."""
    lpl, upl, spl = highest_levels(problem) * (1 - 1e-9)
    below, above = problem.values - problem.lower, problem.upper - problem.values
    return (lpl > np.maximum(below, 0)) | (upl > np.maximum(above, 0)) | (spl > below + above)


def least_change(grid: RoundingGrid) -> float:
    """How far, in bases, perturbation moves a sensitive cell at least: one last decimal."""
    return min(1 / grid.parts, 0.5) if grid.scale else 1e-3


def narrow(problem: Problem, grid: RoundingGrid) -> RoundingGrid:
    """Leave each sensitive cell only the releases whose own interval holds its levels.

    A cell with no such release ends with ``low > high``.
    """
    if not problem.sensitive.any():
        return grid
    lpl, upl, spl = highest_levels(problem) / grid.base
    below = (problem.values - problem.lower) / grid.base
    above = (problem.upper - problem.values) / grid.base
    low = grid.truth - grid.reach + np.maximum(upl, spl - below)
    high = grid.truth + grid.reach - np.maximum(lpl, spl - above)
    high[spl > 2 * grid.reach + _TOLERANCE] = -np.inf
    if grid.whole:
        low, high = np.ceil(low - _TOLERANCE), np.floor(high + _TOLERANCE)
    low = np.where(problem.sensitive, np.maximum(low, grid.low), grid.low)
    high = np.where(problem.sensitive, np.minimum(high, grid.high), grid.high)
    if not grid.whole:
        gap = least_change(grid)
        only_up = problem.sensitive & (low > grid.truth - gap + _TOLERANCE)
        only_down = problem.sensitive & (high < grid.truth + gap - _TOLERANCE)
        low = np.where(only_up, np.maximum(low, grid.truth + gap), low)
        high = np.where(only_down, np.minimum(high, grid.truth - gap), high)
        high = np.where(low <= high + _TOLERANCE, np.maximum(low, high), high)
    return replace(grid, low=low, high=high)


def unfit(problem: Problem, grid: RoundingGrid, *, every_release: bool = False) -> Mask:
    """The cells whose levels no release in ``grid`` holds; or, that not every one holds."""
    narrowed = narrow(problem, grid)
    if every_release:
        return (narrowed.low > grid.low) | (narrowed.high < grid.high)
    return narrowed.low > narrowed.high


def smallest_base(
    problem: Problem,
    base: float,
    make_grid: Callable[[Problem, float], RoundingGrid],
    *,
    every_release: bool,
) -> float | None:
    """The least base at which no cell is ``unfit``, or None if none was found.

    Bases are tried in steps of the table's last decimal, or to three or four digits if that is
    coarser. The equations may still rule the answer out.
    """
    alone = _sensitive_cells_alone(problem)
    widest = float(np.maximum(alone.lpl + alone.upl, alone.spl).max())
    scale = decimal_scale(np.append(base, problem.values))
    step = 10.0 ** math.ceil(math.log10(max(widest, base) / _MOST_BASES_TRIED))
    step = max(step, 1 / scale) if scale else step
    reach = math.ceil(make_grid(alone, base).reach.max()) or 1
    first = max(1, math.floor(widest / (2 * reach) / step))
    for multiple in range(first, first + 2 * _MOST_BASES_TRIED):
        tried = float(f"{multiple * step:.12g}")
        if not unfit(alone, make_grid(alone, tried), every_release=every_release).any():
            return tried
    return None


def _sensitive_cells_alone(problem: Problem) -> Problem:
    """One of each kind of sensitive cell, with no equations."""
    columns = [problem.values, problem.lower, problem.upper, *highest_levels(problem)]
    kinds = np.unique(np.array([*columns, problem.must_publish])[:, problem.sensitive], axis=1)
    values, lower, upper, lpl, upl, spl, must_publish = kinds
    n = values.size
    return Problem(
        values=values,
        matrix=sparse.csr_array((0, n)),
        rhs=np.zeros(0),
        lower=lower,
        upper=upper,
        weights=np.ones(n),
        sensitive=np.ones(n, dtype=bool),
        lpl=lpl,
        upl=upl,
        spl=spl,
        must_publish=must_publish > 0,
    )
