"""An attacker's linear program: deviations from the truth that keep the sums."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy import sparse

from privlearn._core.arrays import Floats, Ints
from privlearn._core.lp import LinearProgram, Solution, Status
from privlearn.exceptions import SolverError
from privlearn.tables._solvers.limit import WorkLimit

#: Arrays of two rows hold what is downward, then what is upward.
SIGNS = np.array([[-1.0], [1.0]])
_MOST_SIMPLEX_STEPS = 5_000
_INTERIOR_ERROR = 1e-6


class Deviator:
    """The variables are each cell's deviation, then each target's excess over its goal.

    Most cells have no cost, and on tangled tables that can stall the simplex method for minutes.
    Once it has stalled, the interior point method is used, without going on to a vertex.
    """

    def __init__(self, matrix: sparse.csr_array, targets: Ints) -> None:
        self._matrix, self._targets = matrix, targets
        self._interior = False

    @property
    def error(self) -> float:
        """How far an answer may overstate the distance that a cell can go."""
        return 2 * _INTERIOR_ERROR * self._interior

    def push(
        self, slack: Floats, cells: Ints, sides: Ints, goals: Floats, limit: WorkLimit
    ) -> tuple[Floats, Floats]:
        """Maximize how far ``cells`` go, each counted up to its goal, with all within ``slack``.

        Returns the deviation of every cell, and the dual of every equation.
        """
        n, signs = slack.shape[1], SIGNS[sides, 0]
        excess = n + np.searchsorted(self._targets, cells)
        limits = np.hstack([slack, np.zeros((2, self._targets.size))])
        limits[sides, cells], limits[sides, excess] = goals, slack[sides, cells] - goals
        costs = np.zeros(limits.shape[1])
        costs[cells] = -signs
        everything = np.arange(costs.size)
        self._program.set_bounds(everything, -limits[0], limits[1])
        self._program.set_costs(everything, costs)
        solution = self._solve(limit)
        deviation = solution.x[:n].copy()
        if self._interior:  # its answer stays a hair inside the bounds
            deviation[cells] = signs * np.minimum(signs * deviation[cells] + _INTERIOR_ERROR, goals)
        deviation[self._targets] += solution.x[n:]
        return deviation, solution.row_duals

    @cached_property
    def _program(self) -> LinearProgram:
        columns = sparse.hstack([self._matrix, self._matrix[:, self._targets]])
        return LinearProgram(0.0, columns, 0.0, 0.0, run_crossover="off")

    def _solve(self, limit: WorkLimit) -> Solution:
        if not self._interior:
            solution = self._run(limit, "simplex", 1e-9, _MOST_SIMPLEX_STEPS)
            self._interior = solution.status is Status.STOPPED
        if self._interior:
            try:
                solution = self._run(limit, "ipm", 1e-7)
            except SolverError:  # it could not get near enough
                solution = self._run(limit, "simplex", 1e-7)
        return solution.require_optimal("An attacker's linear program")

    def _run(
        self, limit: WorkLimit, solver: str, tolerance: float, steps: int = 2**31 - 1
    ) -> Solution:
        self._program.set_options(
            solver=solver, primal_feasibility_tolerance=tolerance, simplex_iteration_limit=steps
        )
        solution = limit.attempt(self._program)
        if solution.status is Status.STOPPED and solution.iterations < steps:
            raise limit.error()
        return solution
