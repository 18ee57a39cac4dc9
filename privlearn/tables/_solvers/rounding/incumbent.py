"""The best safe rounding so far, the best bound, and the cuts that unsafe ones have shown."""

from __future__ import annotations

import numpy as np

from privlearn._core.arrays import Floats
from privlearn.tables._problem import Problem
from privlearn.tables._solvers.incumbent import Incumbent
from privlearn.tables._solvers.limit import WorkLimit
from privlearn.tables._solvers.rounding.grid import RoundingGrid, decimal_scale
from privlearn.tables._solvers.rounding.separation import CutPool, RoundingSeparator


class RoundingIncumbent(Incumbent[Floats]):
    """Searches offer their roundings here. ``first`` is their time until one is accepted."""

    def __init__(
        self, problem: Problem, grid: RoundingGrid, limit: WorkLimit, first: WorkLimit
    ) -> None:
        super().__init__(limit, 1e-9, grid.scale * decimal_scale(grid.weights))
        self.grid = grid
        self.bound = grid.loss(np.clip(np.round(grid.target), grid.low, grid.high))
        self.cuts = CutPool.of([], grid.target.size)
        self._separator = RoundingSeparator(problem, grid)
        self._first = first
        self._check_seconds = 0.0

    def limit(self, share: float = 1.0) -> WorkLimit:
        """Time for searching, up to ``share`` of all that is left.

        Some is kept back, to check a rounding and to audit it.
        """
        seconds = share * (self._limit.remaining - 2 * self._check_seconds)
        return (self._first if self.best is None else self._limit).within(seconds)

    def offer(self, z: Floats | None) -> CutPool | None:
        """Keep ``z`` if it is valid, closer and safe. If it is unsafe, return cuts it breaks."""
        if z is None or (loss := self.grid.loss(z)) >= self.cost or not self.grid.admits(z):
            return None
        if broken := self.cuts.broken_by(z):
            return broken
        limit = self._limit.within(self._limit.remaining - self._check_seconds)
        if broken := self._separator.cuts(z, limit):
            self.cuts += broken
            return broken
        self.keep(z, loss)
        self._check_seconds = limit.deadline.elapsed
        return None
