"""The search's own attackers: they accept a release, or give cuts that every safe one meets."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from privlearn._core.arrays import Floats, Ints, Mask
from privlearn.tables._problem import Attacker, Problem
from privlearn.tables._solvers.limit import WorkLimit
from privlearn.tables._solvers.rounding.deviations import SIGNS, Deviator
from privlearn.tables._solvers.rounding.grid import RoundingGrid
from privlearn.tables._solvers.rounding.levels import aims

_TOLERANCE = 1e-9  # in bases
_MOST_CUTS = 200
_FEW_INSIDERS = 8
_PUBLIC = Attacker(np.zeros(0, dtype=np.int64), np.zeros(0), np.zeros(0))


@dataclass(frozen=True, eq=False, repr=False)
class CutPool:
    """Every safe release has ``matrix @ z >= least``."""

    matrix: sparse.csr_array
    least: Floats

    @classmethod
    def of(cls, rows: list[tuple[sparse.csr_array, float]], n_cells: int) -> CutPool:
        matrix = sparse.vstack([sparse.csr_array((0, n_cells)), *(row for row, _ in rows)], "csr")
        return cls(matrix, np.array([least for _, least in rows]))

    def broken_by(self, z: Floats) -> CutPool:
        return self[np.flatnonzero(self.matrix @ z < self.least - _TOLERANCE)]

    def __getitem__(self, rows: Ints | slice) -> CutPool:
        return CutPool(self.matrix[rows], self.least[rows])

    def __add__(self, other: CutPool) -> CutPool:
        return CutPool(
            sparse.vstack([self.matrix, other.matrix], "csr"), np.r_[self.least, other.least]
        )

    def __len__(self) -> int:
        return self.least.size


class RoundingSeparator:
    """Looks, for each attacker and sensitive cell, for other tables that agree with a release.

    Such a table is the truth plus a deviation that keeps the sums and fits in each cell's slack.
    One deviation can clear many cells, so they are sought for batches first. A cell that stays
    short gets a program of its own, whose duals bound it for any release: that is its cut.
    """

    def __init__(self, problem: Problem, grid: RoundingGrid) -> None:
        self._problem, self._grid = problem, grid
        self._prior = self._distances(slice(None), problem.lower, problem.upper)
        self._targets = np.flatnonzero(problem.sensitive)
        watched = problem.sensitive.copy()
        for attacker in problem.attackers:
            watched[attacker.cells] = True
        self._watched, self._place = np.flatnonzero(watched), np.cumsum(watched) - 1
        self._deviator = Deviator(grid.matrix, self._targets)
        self._suspects: list[tuple[Attacker, Ints]] = []
        self._deviations = np.zeros((1, self._watched.size))
        self._rng = np.random.default_rng(0)

    def cuts(self, z: Floats, limit: WorkLimit) -> CutPool:
        """Cuts that ``z`` breaks. There are none only if it is safe."""
        found: list[tuple[sparse.csr_array, float]] = []
        if self._targets.size:
            self._deviations = np.zeros((1, self._watched.size))
            earlier, self._suspects = self._suspects, []
            for attacker, cells in earlier:
                found += self._attack(z, attacker, cells, limit)
            found = found or self._attack(z, _PUBLIC, None, limit)
            found = found or self._attack_from_inside(z, limit)
        return CutPool.of(found, z.size)

    def _attack_from_inside(
        self, z: Floats, limit: WorkLimit
    ) -> list[tuple[sparse.csr_array, float]]:
        """Half of the insiders, pooled, are cleared at once for the cells of the other half."""
        insiders = self._problem.attackers
        levels = np.array(aims(self._problem, _PUBLIC)[1])[:, self._targets] / self._grid.base
        for bit in range(len(insiders).bit_length() if len(insiders) > _FEW_INSIDERS else 0):
            for side in (0, 1):
                pool = [one for k, one in enumerate(insiders) if (k >> bit) % 2 == side]
                slack = np.minimum(self._knowledge(pool), self._told(z))
                goals = _goals(levels, slack[:, self._targets])
                known = np.concatenate([_PUBLIC.cells, *(one.cells for one in pool)])
                reached = self._reached(slack, known, self._targets)
                self._harvest(slack, self._targets, goals, reached, limit)
        found: list[tuple[sparse.csr_array, float]] = []
        for insider in insiders:
            if len(found) < _MOST_CUTS:
                found += self._attack(z, insider, None, limit)
        return found

    def _attack(
        self, z: Floats, attacker: Attacker, cells: Ints | None, limit: WorkLimit
    ) -> list[tuple[sparse.csr_array, float]]:
        limit.check()
        targets, all_levels = aims(self._problem, attacker)
        cells = targets if cells is None else cells
        levels = np.array([level[cells] for level in all_levels]) / self._grid.base
        known = self._knowledge([attacker])
        slack = np.minimum(known, self._told(z))
        reached = self._reached(slack, attacker.cells, cells)
        self._harvest(slack, cells, _goals(levels, slack[:, cells]), reached, limit)
        found, failed = [], []
        for k in np.flatnonzero(_short(reached, levels).any(axis=0)):
            prices = np.zeros((2, z.size))
            for side in (0, 1):
                if _short(reached[:, [k]], levels[:, [k]])[[side, 2]].any():
                    prices[side] = self._farthest(slack, cells[k], side, limit)
                    self._credit(reached, cells)
            short = _short(reached[:, [k]], levels[:, [k]])[:, 0]
            for demand in np.flatnonzero(short):
                used = prices if demand == 2 else prices[[demand]]
                row, least = self._cut(z, known, used, levels[demand, k])
                if (row @ z)[0] < least - _TOLERANCE:  # else the shortfall is rounding error
                    margin = 0.0 if self._grid.whole else self._deviator.error
                    found.append((row, least + margin))
            failed += [cells[k]] * bool(short.any())
            if len(found) >= _MOST_CUTS:
                break
        if failed:
            self._suspects.append((attacker, np.array(failed)))
        return found

    def _harvest(
        self, slack: Floats, cells: Ints, goals: Floats, reached: Floats, limit: WorkLimit
    ) -> None:
        """Push batches of cells towards their goals, in smaller batches as that stops paying."""
        size = cells.size
        while True:
            waiting = reached < goals - _TOLERANCE
            candidates = np.flatnonzero(waiting.any(axis=0))
            size = min(size, candidates.size)
            if size < 2:
                return
            batch = self._rng.permutation(candidates)[:size]
            sides = (waiting[1, batch] & ~(waiting[0, batch] & (self._rng.random(size) < 0.5))) * 1
            self._push(slack, cells[batch], sides, goals[sides, batch], limit)
            self._credit(reached, cells)
            if np.mean(reached[sides, batch] >= goals[sides, batch] - _TOLERANCE) < 0.3:
                size //= 2

    def _farthest(self, slack: Floats, cell: int, side: int, limit: WorkLimit) -> Floats:
        """Take ``cell`` as far as it goes, and return what a unit of each cell's slack is worth."""
        duals = self._push(slack, np.array([cell]), np.array([side]), slack[side, [cell]], limit)
        prices = self._grid.matrix.T @ duals
        prices[cell] += SIGNS[side, 0]
        return np.where(np.abs(prices) > 1e-11, prices, 0.0)

    def _push(
        self, slack: Floats, cells: Ints, sides: Ints, goals: Floats, limit: WorkLimit
    ) -> Floats:
        deviation, duals = self._deviator.push(slack, cells, sides, goals, limit)
        self._deviations = np.vstack([self._deviations, deviation[self._watched]])
        return duals

    def _cut(
        self, z: Floats, known: Floats, prices: Floats, level: float
    ) -> tuple[sparse.csr_array, float]:
        """The priced slack must reach ``level``. It is concave in ``z``, so a line bounds it."""
        grid = self._grid
        worth = np.maximum(SIGNS[:, :, None] * prices, 0).sum(axis=1)

        def capacity(at: Floats) -> Floats:
            return (worth * np.minimum(known, self._told(at))).sum(axis=0)

        if grid.whole:
            step = np.where(z < grid.high, 1.0, -1.0)
            slopes = (capacity(z + step) - capacity(z)) * step * (grid.low < grid.high)
        else:
            slopes = (worth * SIGNS * (self._told(z) < known)).sum(axis=0)
        slopes[np.abs(slopes) < 1e-11] = 0
        return sparse.csr_array(slopes[None]), level - capacity(z).sum() + slopes @ z

    def _told(self, z: Floats) -> Floats:
        return np.maximum(self._grid.reach + SIGNS * (z - self._grid.truth), 0)

    def _knowledge(self, attackers: list[Attacker]) -> Floats:
        known = self._prior.copy()
        for one in attackers:
            own = self._distances(one.cells, one.lower, one.upper)
            known[:, one.cells] = np.minimum(known[:, one.cells], own)
        return known

    def _distances(self, cells: Ints | slice, lower: Floats, upper: Floats) -> Floats:
        values = self._problem.values[cells]
        return np.maximum([values - lower, upper - values], 0) / self._grid.base

    def _reached(self, slack: Floats, known: Ints, cells: Ints) -> Floats:
        """How far ``cells`` go in the deviations so far that fit the slack of those ``known``."""
        seen = self._deviations[:, self._place[known]]
        fits = (SIGNS[:, :, None] * seen <= slack[:, None, known] + _TOLERANCE).all(axis=(0, 2))
        usable = self._deviations[np.ix_(fits, self._place[cells])]
        return np.array([-usable.min(axis=0), usable.max(axis=0)])

    def _credit(self, reached: Floats, cells: Ints) -> None:
        np.maximum(reached, SIGNS * self._deviations[-1, self._place[cells]], out=reached)


def _goals(levels: Floats, slack: Floats) -> Floats:
    """Distances down and up that hold all three levels, the sliding one shared out by slack."""
    goals = np.minimum(levels[:2], slack)
    spare = slack - goals
    lacking = np.maximum(levels[2] - goals.sum(axis=0), 0)
    return goals + spare * np.minimum(lacking / np.maximum(spare.sum(axis=0), _TOLERANCE), 1)


def _short(reached: Floats, levels: Floats) -> Mask:
    return np.vstack([reached, reached.sum(axis=0)]) < levels - _TOLERANCE
