"""Checking a rounding or perturbation: it is safe and may be kept, or it breaks Benders cuts."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from scipy import sparse

from privlearn._core.arrays import Floats, Ints
from privlearn._core.lp import LinearProgram, Solution, Status
from privlearn.exceptions import SolverError
from privlearn.tables._problem import Problem
from privlearn.tables._solvers.incumbent import Incumbent
from privlearn.tables._solvers.limit import WorkLimit
from privlearn.tables._solvers.requirements import (
    DOWN,
    PUBLIC,
    SLIDING,
    TOLERANCE,
    UP,
    Deviation,
    Requirements,
    as_set,
)
from privlearn.tables._solvers.rounding.grid import RoundingGrid, decimal_scale
from privlearn.tables._solvers.subproblem import Extreme, LinearSubproblem, Slacks
from privlearn.tables._solvers.witnesses import Witnesses

_SENSES = np.array([[UP], [DOWN]])  # of the two rows of slacks
_MOST_CUTS = 200
_FEW_INSIDERS = 8
_MOST_SIMPLEX_STEPS = 5_000
_INTERIOR_ERROR = 1e-6  # in bases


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
        return self[np.flatnonzero(self.matrix @ z < self.least - TOLERANCE)]

    def __getitem__(self, rows: Ints | slice) -> CutPool:
        return CutPool(self.matrix[rows], self.least[rows])

    def __add__(self, other: CutPool) -> CutPool:
        return CutPool(
            sparse.vstack([self.matrix, other.matrix], "csr"), np.r_[self.least, other.least]
        )

    def __len__(self) -> int:
        return self.least.size


class BatchSubproblem(LinearSubproblem):
    """The subproblem over all cells, in units of the base. It can push many cells at once.

    Most cells have no cost, and on tangled tables that can stall the simplex method for minutes.
    Once it has stalled, the interior point method is used, without going on to a vertex.
    """

    def __init__(self, requirements: Requirements, base: float, limit: WorkLimit) -> None:
        super().__init__(requirements, np.arange(requirements.n_cells), limit)
        self._base, self._targets = base, np.unique(requirements.cell)
        # The columns are each cell's change, then each target's excess over its goal.
        columns = sparse.hstack([requirements.columns, requirements.columns[:, self._targets]])
        self._program = LinearProgram(0.0, columns, 0.0, 0.0, run_crossover="off")
        self.interior = False

    def pose(self, requirements: Requirements, limit: WorkLimit) -> None:
        """Turn to the slacks of another release, and keep the solver's basis."""
        self.requirements, self._limit = requirements, limit

    def reach(self, cell: int, sense: int, level: float, slacks: Slacks) -> Extreme:
        goal = slacks[int(sense == DOWN)][[cell]]
        change, duals = self._push(np.array([cell]), np.array([sense]), goal, slacks)
        return Extreme(
            sense * change[cell] * self._base, self._as_deviation(change, self._base), duals
        )

    def meet_in_batches(self, witnesses: Witnesses, pool: int, rng: np.random.Generator) -> None:
        """Serve a ``pool`` of attackers, in smaller batches as that stops paying."""
        requirements, waiting, slacks = self.requirements, witnesses.waiting, self.slacks(pool)
        cell, level = requirements.cell, requirements.level
        up, down = slacks[0][cell], slacks[1][cell]
        sense = np.where(
            requirements.sense == SLIDING, np.where(up >= down, UP, DOWN), requirements.sense
        )
        slack = np.where(sense == UP, up, down)
        fits, size = slack >= level * (1 - TOLERANCE), cell.size
        while size >= 2:
            wanted = rng.permutation([r for r, left in waiting.items() if left & pool and fits[r]])
            if wanted.size < 2:
                return
            batch = wanted[np.sort(np.unique(cell[wanted], return_index=True)[1])][:size]
            change, _ = self._push(
                cell[batch], sense[batch], np.minimum(level, slack)[batch], slacks
            )
            witnesses.share(self._as_deviation(change, self._base), 1e-11 * self._base)
            met = np.mean([not waiting.get(r, 0) & pool for r in batch.tolist()])
            size = batch.size // 2 if met < 0.3 else size

    def _push(
        self, cells: Ints, senses: Ints, goals: Floats, slacks: Slacks
    ) -> tuple[Floats, Floats]:
        """Maximize how far ``cells`` go, each counted up to its goal. Return changes and duals."""
        slack, goals = np.array(slacks) / self._base, goals / self._base
        n, sides = self.cells.size, (senses == DOWN).astype(np.int64)
        excess = n + np.searchsorted(self._targets, cells)
        bounds = np.hstack([slack, np.zeros((2, self._targets.size))])
        bounds[sides, cells], bounds[sides, excess] = goals, slack[sides, cells] - goals
        costs = np.zeros(bounds.shape[1])
        costs[cells] = -senses
        self._program.set_bounds(np.arange(costs.size), -bounds[1], bounds[0])
        self._program.set_costs(np.arange(costs.size), costs)
        solution = self._solve()
        change = solution.x[:n].copy()
        if self.interior:  # its answer stays a hair inside the bounds
            change[cells] = senses * np.minimum(senses * change[cells] + _INTERIOR_ERROR, goals)
        change[self._targets] += solution.x[n:]
        return change.clip(-slack[1], slack[0]), -solution.row_duals

    def _solve(self) -> Solution:
        if not self.interior:
            solution = self._run("simplex", 1e-9, _MOST_SIMPLEX_STEPS)
            self.interior = solution.status is Status.STOPPED
        if self.interior:
            try:
                solution = self._run("ipm", 1e-7)
            except SolverError:  # it could not get near enough
                solution = self._run("simplex", 1e-7)
        return solution.require_optimal("An attacker's problem")

    def _run(self, solver: str, tolerance: float, steps: int = 2**31 - 1) -> Solution:
        self._limit.check()
        self._program.set_options(
            solver=solver, primal_feasibility_tolerance=tolerance, simplex_iteration_limit=steps
        )
        solution = self._limit.attempt(self._program)
        if solution.status is Status.STOPPED and solution.iterations < steps:
            raise self._limit.error()
        return solution


class RoundingSeparator:
    """Looks for a witness to each requirement, within the slacks that a release leaves.

    A requirement that no batch meets gets a program of its own, whose duals bound its cell under
    any release: that is its cut.
    """

    def __init__(self, problem: Problem, grid: RoundingGrid) -> None:
        # The grid says what a release tells of the cells that must be published.
        free = replace(problem, must_publish=np.zeros_like(problem.must_publish))
        self._grid = grid
        self._requirements = Requirements(free) if problem.sensitive.any() else None
        self._subproblem: BatchSubproblem | None = None
        self._suspects: list[int] = []  # the requirements that the last release failed
        self._rng = np.random.default_rng(0)

    def cuts(self, z: Floats, limit: WorkLimit) -> CutPool:
        """Cuts that ``z`` breaks. There are none only if it is safe."""
        if not self._requirements:
            return CutPool.of([], z.size)
        narrowed = self._requirements.narrowed(self._told(z) * self._grid.base)
        subproblem = self._subproblem or BatchSubproblem(narrowed, self._grid.base, limit)
        subproblem.pose(narrowed, limit)
        self._subproblem, suspects = subproblem, self._suspects
        found = self._separate(z, subproblem, suspects)
        return CutPool.of(found or self._separate(z, subproblem, None), z.size)

    def _separate(
        self, z: Floats, subproblem: BatchSubproblem, wanted: list[int] | None
    ) -> list[tuple[sparse.csr_array, float]]:
        """Ask the public first, and the insiders only if it finds nothing."""
        witnesses = Witnesses(subproblem.requirements, wanted)
        found: list[tuple[sparse.csr_array, float]] = []
        self._suspects, n_attackers = [], subproblem.requirements.n_attackers
        for attacker in range(n_attackers):
            if attacker == PUBLIC + 1 and found:
                break
            if attacker == PUBLIC + 1 and n_attackers > _FEW_INSIDERS + 1:
                # Half of the insiders, pooled, are served at once for the cells of the other half.
                for bit, side in np.ndindex(n_attackers.bit_length(), 2):
                    pool = as_set((np.arange(n_attackers) >> bit) % 2 == side)
                    subproblem.meet_in_batches(witnesses, pool, self._rng)
            alone = 1 << attacker
            if not reduce(operator.or_, witnesses.waiting.values(), 0) & alone:
                continue
            subproblem.meet_in_batches(witnesses, alone, self._rng)
            for requirement in list(witnesses.waiting):
                if not witnesses.waiting.get(requirement, 0) & alone:
                    continue
                deviations, slopes = subproblem.separate(requirement, subproblem.slacks(alone))
                if slopes:
                    row, least = self._cut(z, requirement, attacker, slopes)
                    if (row @ z)[0] < least - TOLERANCE:  # else the shortfall is rounding error
                        margin = (
                            2 * _INTERIOR_ERROR * (subproblem.interior and not self._grid.whole)
                        )
                        found.append((row, least + margin))
                        self._suspects.append(requirement)
                        witnesses.give_up(requirement)
                if len(found) >= _MOST_CUTS:
                    return found
                if deviations:
                    witnesses.accept(requirement, attacker, [d for d in deviations if d.cells.size])
        return found

    def _cut(
        self, z: Floats, requirement: int, attacker: int, slopes: list[Deviation]
    ) -> tuple[sparse.csr_array, float]:
        """The priced slack must reach the level. It is concave in ``z``, so a line bounds it."""
        assert self._requirements is not None
        grid, worth = self._grid, np.zeros((2, z.size))
        known = np.array(self._requirements.slacks(attacker)) / grid.base
        for cells, slope in slopes:
            worth[:, cells] += np.maximum(_SENSES * slope, 0)

        def capacity(at: Floats) -> Floats:
            return (worth * np.minimum(known, self._told(at))).sum(axis=0)

        if grid.whole:
            step = np.where(z < grid.high, 1.0, -1.0)
            row = (capacity(z + step) - capacity(z)) * step * (grid.low < grid.high)
        else:
            row = (worth * _SENSES * (self._told(z) < known)).sum(axis=0)
        row[np.abs(row) < 1e-11] = 0
        level = self._requirements.level[requirement] / grid.base
        return sparse.csr_array(row[None]), level - capacity(z).sum() + row @ z

    def _told(self, z: Floats) -> Floats:
        """The slacks, in bases, that the release ``z`` alone leaves."""
        return np.maximum(self._grid.reach + _SENSES * (z - self._grid.truth), 0)


def part_of(limit: WorkLimit, share: float) -> WorkLimit:
    """A share of the work, and a larger one of the time, so that the clock seldom comes first."""
    return limit.within(limit.remaining * math.sqrt(share)).allowing(limit.work_left * share)


class RoundingIncumbent(Incumbent[Floats]):
    """Searches offer their roundings here. ``first`` is their limit until one is accepted."""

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

    def allowance(self, share: float = 1.0) -> WorkLimit:
        """A ``share`` of the work that is left. Time is kept back for a check and the audit."""
        limit = self._first if self.best is None else self.limit
        return part_of(limit.within(self.clock(2).remaining), share)

    def clock(self, checks: int) -> WorkLimit:
        """The time that is left but for so many checks, whatever work is done."""
        limit = self.limit.allowing(math.inf)
        return limit.within(limit.remaining - checks * self._check_seconds)

    def offer(self, z: Floats | None) -> CutPool | None:
        """Keep ``z`` if it is valid, closer and safe. If it is unsafe, return cuts it breaks."""
        if z is None or (loss := self.grid.loss(z)) >= self.cost or not self.grid.admits(z):
            return None
        if broken := self.cuts.broken_by(z):
            return broken
        limit = self.clock(1)
        if broken := self._separator.cuts(z, limit):
            self.cuts += broken
            return broken
        self.keep(z, loss)
        self._check_seconds = limit.deadline.elapsed
        return None
