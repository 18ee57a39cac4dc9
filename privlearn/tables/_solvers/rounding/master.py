"""The linear or integer program that chooses a release."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from privlearn._core.arrays import Floats, Ints
from privlearn._core.lp import LinearProgram, Status
from privlearn.tables._solvers.limit import WorkLimit
from privlearn.tables._solvers.rounding.grid import RoundingGrid
from privlearn.tables._solvers.rounding.separation import CutPool

_INTERIOR_POINT_NONZEROS = 5_000
_MOST_NODES = 2**31 - 1


@dataclass(frozen=True, eq=False, repr=False)
class MasterSolution:
    """The best release found, if any, and a lower bound on the loss: infinite if there is none."""

    z: Floats | None
    bound: float
    finished: bool


class RoundingMaster:
    """Minimizes the loss over the grid, the equations and the cuts so far.

    Each ``z`` is split where its loss changes slope: into the part between 0 and 1, the part above
    1, and the part below 0. Parts that a cell cannot use are left out.
    """

    def __init__(self, grid: RoundingGrid, *, whole: bool) -> None:
        self._grid, self._whole = grid, whole
        n = grid.target.size
        lower, upper = _parts(grid.low), _parts(grid.high)
        self._used = (lower != 0) | (upper != 0)
        self._used[0, 0] = True  # the solver refuses a program with no variables
        self._column = np.cumsum(self._used).reshape(3, n) - 1
        cells = np.nonzero(self._used)[1]
        self._join = sparse.csr_array(
            (np.ones(cells.size), (cells, np.arange(cells.size))), shape=(n, cells.size)
        )
        positive = grid.weights[grid.weights > 0]
        self._unit = float(np.median(positive)) if positive.size else 1.0
        slopes = np.array([1 - 2 * grid.target, np.ones(n), -np.ones(n)]) * grid.weights
        self._constant = float(grid.weights @ grid.target)
        self._program = LinearProgram(
            slopes[self._used] / self._unit,
            grid.matrix @ self._join,
            grid.rhs,
            grid.rhs,
            lower=lower[self._used],
            upper=upper[self._used],
        )
        if whole:
            self._program.set_integer(np.arange(cells.size))
            self._program.set_options(mip_rel_gap=0.0, mip_feasibility_tolerance=1e-9)
        else:
            large = grid.matrix.nnz > _INTERIOR_POINT_NONZEROS
            self._program.set_options(
                solver="ipm" if large else "simplex", primal_feasibility_tolerance=1e-10
            )

    def add(self, cuts: CutPool) -> None:
        if len(cuts):
            self._program.add_rows(cuts.matrix @ self._join, cuts.least, math.inf)

    def restrict(self, cells: Ints, low: Floats, high: Floats) -> None:
        """Give ``cells`` other ranges, within the grid's."""
        used = self._used[:, cells]
        self._program.set_bounds(
            self._column[:, cells][used], _parts(low)[used], _parts(high)[used]
        )

    def solve(
        self,
        limit: WorkLimit,
        start: Floats | None = None,
        latest: WorkLimit | None = None,
        nodes: float = math.inf,
    ) -> MasterSolution:
        """Solve, from the release ``start`` if one is given, and within so many ``nodes``.

        A solver that overruns ``limit`` is abandoned at ``latest``.
        """
        if start is not None:
            self._program.set_start(_parts(start)[self._used])
        self._program.set_options(mip_max_nodes=int(min(nodes, _MOST_NODES)))
        solution = limit.attempt(self._program, latest)
        if solution.status is Status.INFEASIBLE:
            return MasterSolution(None, math.inf, finished=True)
        finished = solution.status is Status.OPTIMAL
        bound = max(0.0, (solution.bound * self._unit + self._constant) * self._grid.base)
        if not (finished or (self._whole and solution.feasible)):
            return MasterSolution(None, bound, finished)
        z = self._join @ solution.x
        if not self._whole:
            self._program.set_options(solver="simplex")  # later solves start from this basis
        return MasterSolution(np.round(z) if self._whole else z, bound, finished)


def _parts(z: Floats) -> Floats:
    return np.array([np.clip(z, 0, 1), np.maximum(z - 1, 0), np.minimum(z, 0)])
