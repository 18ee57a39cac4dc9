"""Roundings of tables that are too tangled to branch on: reflect, then polish by tabu search."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

import numpy as np

from privlearn._core.arrays import Floats
from privlearn.tables._solvers.rounding.clauses import Clauses, sat_solver
from privlearn.tables._solvers.rounding.grid import RoundingGrid
from privlearn.tables._solvers.rounding.incumbent import RoundingIncumbent
from privlearn.tables._solvers.rounding.lattice import Lattice, find_lattice
from privlearn.tables._solvers.rounding.reflection import DouglasRachfordRounding
from privlearn.tables._solvers.rounding.separation import CutPool
from privlearn.tables._solvers.rounding.tabu import Tabu

_HEAT = 0.6
_FIRST_STEPS, _FIRST_CONFLICTS = 250, 2_000
_LONGEST_ROUND = 12  # times the first
_PATIENCE = 12  # rounds that find a rounding, but no closer one
_REPAIRS = 20


def local_search(incumbent: RoundingIncumbent) -> Iterator[int]:
    """Offer roundings to ``incumbent`` in ever longer rounds, and yield the number of each.

    While there is no rounding, half of the time goes to the SAT solver, if that is installed. It
    ends when time runs out, or when the rounding is proven closest or no longer improves.
    """
    if incumbent.proven:
        return
    clauses = None
    if (solver := sat_solver()) is not None:
        clauses = Clauses(incumbent.grid, solver(), incumbent.limit())
        incumbent.offer(clauses.solve(incumbent.limit().share(0.2), _FIRST_CONFLICTS))
    lattice = find_lattice(incumbent.grid, incumbent.limit())
    if lattice is None:
        return
    if not lattice.moves.shape[1]:
        incumbent.offer(lattice.start[lattice.group])
        return
    search, stale = _LocalSearch(lattice, incumbent), 0
    for turn in count(1):
        if incumbent.proven or incumbent.limit().expired or stale >= _PATIENCE:
            return
        before, limit = incumbent.cost, incumbent.limit()
        started = limit.deadline.elapsed
        found = search.go_on(_FIRST_STEPS * min(turn, _LONGEST_ROUND))
        if incumbent.best is None and clauses is not None:
            incumbent.offer(clauses.solve(limit.within(limit.deadline.elapsed - started)))
        stale = 0 if incumbent.cost < before or incumbent.best is None else stale + found
        yield turn


class _LocalSearch:
    """Its ranges grow narrower than the grid's, to steer it away from unsafe roundings."""

    def __init__(self, lattice: Lattice, incumbent: RoundingIncumbent) -> None:
        rng = np.random.default_rng(0)
        self._lattice, self._incumbent, self._grid = lattice, incumbent, incumbent.grid
        self._splitting = DouglasRachfordRounding(lattice, incumbent.grid, rng)
        self._tabu = Tabu(lattice, rng)

    def go_on(self, steps: int) -> bool:
        """Search for one round, and say whether it came upon a rounding."""
        incumbent, loss = self._incumbent, self._incumbent.cost
        found = self._polish(self._splitting.run(self._grid, 4 * steps, incumbent.limit()), steps)
        if incumbent.best is not None and incumbent.cost == loss:
            closest = np.empty(self._lattice.start.size)
            closest[self._lattice.group] = incumbent.best
            self._polish(closest, steps)
        return found

    def _polish(self, start: Floats, steps: int) -> bool:
        incumbent = self._incumbent
        for _ in range(_REPAIRS):
            found = self._tabu.run(self._grid, start, _HEAT, steps, incumbent.limit())
            if found is None:
                self._grid = incumbent.grid
                return False
            z = found[self._lattice.group]
            if not (broken := incumbent.offer(z)):
                break
            self._grid, start, steps = _steer(self._grid, z, broken), found, _FIRST_STEPS
        return True


def _steer(grid: RoundingGrid, z: Floats, broken: CutPool) -> RoundingGrid:
    """Narrow the ranges so that the cheapest cells move far enough to meet each cut."""
    low, high, z = grid.low.copy(), grid.high.copy(), z.copy()
    for k in range(len(broken)):
        terms = slice(broken.matrix.indptr[k], broken.matrix.indptr[k + 1])
        cells, slopes = broken.matrix.indices[terms], broken.matrix.data[terms]
        lacking = broken.least[k] - slopes @ z[cells]
        moved = z[cells] + np.sign(slopes)
        off = grid.target[cells]
        price = grid.weights[cells] * (np.abs(moved - off) - np.abs(z[cells] - off))
        order = np.argsort(price / np.abs(slopes), kind="stable")
        for i in order[((low[cells] <= moved) & (moved <= high[cells]))[order]]:
            if lacking <= 1e-9:
                break
            (low if slopes[i] > 0 else high)[cells[i]] = z[cells[i]] = moved[i]
            lacking -= abs(slopes[i])
    return replace(grid, low=low, high=high)
