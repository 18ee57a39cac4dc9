"""Partial suppression: the narrowest intervals that protect every sensitive cell.

The unknowns are how far each interval reaches up and down, and the loss is their weighted sum.
That is a linear program, solved by the same cuts as complete suppression, without branching.
"""

from __future__ import annotations

import contextlib
import math
from dataclasses import dataclass

import numpy as np

from privlearn._core.arrays import Floats, Ints, Mask
from privlearn._core.progress import Deadline
from privlearn.exceptions import SolverError, TimeLimitError
from privlearn.tables._problem import Problem
from privlearn.tables._solvers.incumbent import Incumbent
from privlearn.tables._solvers.limit import WorkLimit, running
from privlearn.tables._solvers.requirements import Deviation, Requirements, first
from privlearn.tables._solvers.subproblem import dual_subproblem
from privlearn.tables._solvers.suppression import snapping
from privlearn.tables._solvers.suppression.complete import first_pattern
from privlearn.tables._solvers.suppression.cuts import BendersCut, equation_slopes
from privlearn.tables._solvers.suppression.master import SuppressionMaster
from privlearn.tables._solvers.suppression.patterns import (
    leave_time_to_audit,
    subproblem_for,
    unmet,
)
from privlearn.tables._solvers.witnesses import Witnesses, check, check_in_bulk

_GAP = 1e-6


@dataclass(frozen=True, eq=False, repr=False)
class PartialSuppression:
    """Safe intervals.

    Attributes
    ----------
    lower, upper : arrays
        The intervals to publish, on the grid. They are equal for a cell that is shown.
    cost : float
        The sum of weight times width before the intervals were widened to the grid.
    published_cost : float
        The same sum for ``lower`` and ``upper``.
    lower_bound : float
        No safe intervals have a smaller ``cost``.
    optimal : bool
        Whether ``cost`` is proven least, to one part in a million.
    """

    lower: Floats
    upper: Floats
    cost: float
    published_cost: float
    lower_bound: float
    optimal: bool
    timed_out: bool


def suppress_partial(
    problem: Problem,
    *,
    time_limit: float | None,
    grid: float | None = None,
    progress: bool | None = None,
) -> PartialSuppression:
    """Find the narrowest safe intervals, and widen them to multiples of ``grid``.

    Without a ``grid``, each interval gets a round step of about half its width. The errors are
    those of ``suppress_complete``.
    """
    values = problem.values
    snapping.check_grid(grid, values)
    with running("Suppressing", Deadline(time_limit), progress) as limit:
        search = _CuttingPlanes(Requirements(problem), problem.weights, limit)
        with contextlib.suppress(TimeLimitError):
            search.run(first_pattern(problem, limit))
    (up, down), bound = search.result()
    cells = np.flatnonzero((up + down > 0) | problem.sensitive)
    unit = snapping.resolution(values)
    step = grid or snapping.default_steps(values[cells], (up + down)[cells], unit)
    slacks = search.requirements.widest[:, cells]
    lower, upper = values.astype(np.float64), values.astype(np.float64)
    lower[cells], upper[cells] = snapping.snap(
        values[cells], (up[cells], down[cells]), (slacks[0], slacks[1]), step
    )
    cost = float(f"{search.cost:.12g}")
    published = float(problem.weights @ (upper - lower))
    bound = cost if search.proven else bound
    return PartialSuppression(lower, upper, cost, published, bound, search.proven, limit.timed_out)


class _Envelope(Witnesses):
    """Also keeps the ``widths``, up and down, that the deviations use."""

    def __init__(self, requirements: Requirements) -> None:
        super().__init__(requirements)
        self.widths = np.zeros((2, requirements.n_cells))

    def use(self, cells: Ints, change: Floats) -> None:
        self.widths[:, cells] = np.maximum(self.widths[:, cells], [change, -change])


class _CuttingPlanes(Incumbent[Floats]):
    """Cutting planes, taken between the master's answer and the best safe intervals.

    Cuts found there are deeper than those at the master's answer, and where there are none, the
    point itself is safe and cheaper than the best so far.
    """

    def __init__(self, requirements: Requirements, weights: Floats, limit: WorkLimit) -> None:
        super().__init__(limit, _GAP)
        self.requirements, self._weights = requirements, weights
        levels = requirements.level if len(requirements) else np.ones(1)
        self._unit = math.sqrt(levels.min()) * math.sqrt(levels.max())  # of the master's widths

    def run(self, hidden: Mask) -> None:
        requirements, limit = self.requirements, self.limit
        self._start_within(hidden)
        if self.proven or self.best is None:
            return
        most = np.minimum(requirements.widest, 1e4 * requirements.level.max()) / self._unit
        costs = np.tile(self._weights * self._unit, 2)
        master = SuppressionMaster(costs, most.ravel(), self.best.ravel() > 0, self.cost, limit)
        master.add(self._first_cuts())
        while True:
            relaxation = master.relax({})
            self.raise_bound(relaxation.bound)
            master.forget_idle_cuts()
            outer = relaxation.point.reshape(2, -1) * self._unit
            near = self.bound > 0.99 * self.cost
            # The last two points step over rounding errors that no cut removes.
            for point in (
                *([] if near else [outer + 0.3 * (self.best - outer)]),
                outer,
                outer * (1 + _GAP / 2),
                outer + 1e-3 * self.best,
            ):
                if master.add(self._examine(point)):
                    break
                if self.proven:
                    return
            else:
                return

    def _start_within(self, hidden: Mask) -> None:
        requirements, limit = self.requirements, self.limit
        witnesses = _Envelope(requirements)
        check_in_bulk(np.flatnonzero(requirements.sensitive), witnesses, limit)
        if not list(unmet(subproblem_for(requirements, hidden, limit), witnesses, limit)):
            self._keep(witnesses.widths)
        elif self._examine(np.where(hidden, math.inf, np.zeros((2, 1)))):
            raise SolverError("Rounding errors spoilt the search. Rescale the table's values.")

    def _keep(self, widths: Floats) -> None:
        self.keep(widths, float(self._weights @ widths.sum(axis=0)))
        if self.best is widths:
            leave_time_to_audit(self.limit, self.requirements.sensitive, widths.sum(axis=0) > 0)

    def _examine(self, widths: Floats) -> list[BendersCut]:
        """Keep ``widths`` if they are safe, or else return cuts."""
        narrowed, cuts = self.requirements.narrowed(widths), []
        cells = np.flatnonzero(widths.any(axis=0) | narrowed.sensitive)
        subproblem, witnesses = dual_subproblem(narrowed, cells, self.limit), _Envelope(narrowed)
        for requirement, attacker in check(subproblem, witnesses):
            slopes = subproblem.separate(requirement, subproblem.slacks(1 << attacker))[1]
            if slopes:
                cuts.append(self._cut(requirement, attacker, slopes, widths))
        if len(witnesses.proofs) == len(narrowed):
            self._keep(witnesses.widths)
        return cuts

    def _cut(
        self, requirement: int, attacker: int, slopes: list[Deviation], widths: Floats
    ) -> BendersCut:
        """Widths times slopes must reach the level. An insider's lesser slack stands in."""
        requirements = self.requirements
        cells, slope = (np.concatenate(part) for part in zip(*slopes, strict=True))
        falls, level = slope < 0, requirements.level[requirement]
        up, down = requirements.slacks(attacker)
        slack, share = np.where(falls, down[cells], up[cells]), np.abs(slope) / level
        unknown = cells + falls * requirements.n_cells
        capped = (slack < widths.ravel()[unknown]) & (slack < requirements.widest.ravel()[unknown])
        unknown, position = np.unique(unknown[~capped], return_inverse=True)
        shares = np.bincount(position, share[~capped] * self._unit).astype(np.float64)
        return BendersCut(unknown, shares, 1 - share[capped] @ slack[capped])

    def _first_cuts(self) -> list[BendersCut]:
        """A cell's own interval must reach each level, and so must those of each equation."""
        requirements, cuts = self.requirements, []
        widths = requirements.widest
        for requirement, cell in enumerate(requirements.cell.tolist()):
            attacker, senses = (
                first(requirements.audience[requirement]),
                requirements.senses(requirement),
            )
            own = [Deviation(np.array([cell]), np.array([float(sense)])) for sense in senses]
            others = zip(
                *(equation_slopes(requirements, cell, sense) for sense in senses), strict=True
            )
            cuts += [
                self._cut(requirement, attacker, list(part), widths) for part in (own, *others)
            ]
            self.limit.spend(2e-4)
        return cuts
