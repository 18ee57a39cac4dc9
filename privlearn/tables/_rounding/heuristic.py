"""Roundings of tables that are too tangled to branch on: reflect, then polish by tabu search."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

import numpy as np

from privlearn._core.arrays import Floats
from privlearn.tables._rounding.clauses import Clauses, sat_solver
from privlearn.tables._rounding.grid import Grid
from privlearn.tables._rounding.guard import Cuts
from privlearn.tables._rounding.incumbent import Incumbent
from privlearn.tables._rounding.lattice import Lattice, find_lattice
from privlearn.tables._rounding.reflection import Reflector
from privlearn.tables._rounding.tabu import Tabu

_HEAT = 0.6
_FIRST_STEPS, _FIRST_CONFLICTS = 250, 2_000
_LONGEST_ROUND = 12  # times the first
_PATIENCE = 12  # rounds that find a rounding, but no closer one
_REPAIRS = 20


def local_search(best: Incumbent) -> Iterator[int]:
    """Offer roundings to ``best`` in ever longer rounds, and yield the number of each.

    While there is no rounding, half of the time goes to the SAT solver, if that is installed. It
    ends when time runs out, or when the rounding is proven closest or no longer improves.
    """
    if best.proven:
        return
    clauses = None
    if (solver := sat_solver()) is not None:
        clauses = Clauses(best.grid, solver(), best.clock())
        best.offer(clauses.solve(best.clock().share(0.2), _FIRST_CONFLICTS))
    lattice = find_lattice(best.grid, best.clock())
    if lattice is None:
        return
    if not lattice.moves.shape[1]:
        best.offer(lattice.start[lattice.group])
        return
    search, stale = _Search(lattice, best), 0
    for turn in count(1):
        if best.proven or best.clock().expired or stale >= _PATIENCE:
            return
        before, clock = best.loss, best.clock()
        started = clock.deadline.elapsed
        found = search.go_on(_FIRST_STEPS * min(turn, _LONGEST_ROUND))
        if best.z is None and clauses is not None:
            best.offer(clauses.solve(clock.within(clock.deadline.elapsed - started)))
        stale = 0 if best.loss < before or best.z is None else stale + found
        yield turn


class _Search:
    """Its ranges grow narrower than the grid's, to steer it away from unsafe roundings."""

    def __init__(self, lattice: Lattice, best: Incumbent) -> None:
        rng = np.random.default_rng(0)
        self._lattice, self._best, self._grid = lattice, best, best.grid
        self._reflector = Reflector(lattice, best.grid, rng)
        self._tabu = Tabu(lattice, rng)

    def go_on(self, steps: int) -> bool:
        """Search for one round, and say whether it came upon a rounding."""
        best, loss = self._best, self._best.loss
        found = self._polish(self._reflector.run(self._grid, 4 * steps, best.clock()), steps)
        if best.z is not None and best.loss == loss:
            closest = np.empty(self._lattice.start.size)
            closest[self._lattice.group] = best.z
            self._polish(closest, steps)
        return found

    def _polish(self, start: Floats, steps: int) -> bool:
        best = self._best
        for _ in range(_REPAIRS):
            found = self._tabu.run(self._grid, start, _HEAT, steps, best.clock())
            if found is None:
                self._grid = best.grid
                return False
            z = found[self._lattice.group]
            if not (broken := best.offer(z)):
                break
            self._grid, start, steps = _steer(self._grid, z, broken), found, _FIRST_STEPS
        return True


def _steer(grid: Grid, z: Floats, broken: Cuts) -> Grid:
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
