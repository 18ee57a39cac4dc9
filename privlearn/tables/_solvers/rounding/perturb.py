"""Cell perturbation: a linear program, with cuts for the protection levels."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from privlearn._core.arrays import Floats, Mask
from privlearn.exceptions import InfeasibleError, TimeLimitError
from privlearn.tables._problem import Problem
from privlearn.tables._solvers.incumbent import Incumbent
from privlearn.tables._solvers.limit import WorkLimit
from privlearn.tables._solvers.network import find_network
from privlearn.tables._solvers.rounding.flow import round_network
from privlearn.tables._solvers.rounding.grid import RoundingGrid
from privlearn.tables._solvers.rounding.levels import least_change, narrow
from privlearn.tables._solvers.rounding.master import RoundingMaster
from privlearn.tables._solvers.rounding.separation import RoundingSeparator

# Once there is a safe release, branching goes on for some solves: fewer as the table grows.
_MOST_EXTRA_SOLVES = 500
_EXTRA_WORK = 50_000_000
_EXTRA_SHARE = 0.2  # of the time limit, as counted work
_FEW_STAYING = 4
_MOST_PARTS = 100_000  # of a base, so that flows fit in 32 bits


def perturb(problem: Problem, grid: RoundingGrid, limit: WorkLimit) -> tuple[Floats, float]:
    """The safe release nearest to the target, and a lower bound on its loss.

    No sensitive cell may stay at its true value. That demand is not linear, so a cell that stays
    is sent to one side of it, and then to the other, depth first.

    Raises
    ------
    InfeasibleError, TimeLimitError
    """
    grid = narrow(problem, grid)
    if np.any(grid.low > grid.high):
        raise InfeasibleError("No perturbation exists.")
    cells, gap = np.flatnonzero(problem.sensitive), least_change(grid)
    if not cells.size and (found := _by_flow(grid, limit)) is not None:
        return found
    master, separator, truth = (
        RoundingMaster(grid, whole=False),
        RoundingSeparator(problem, grid),
        grid.truth[cells],
    )
    incumbent: Incumbent[Floats] = Incumbent(limit, 1e-9)
    spare = min(_MOST_EXTRA_SOLVES, _EXTRA_WORK // max(grid.matrix.nnz, 1) ** 2)
    extra_work = _EXTRA_SHARE * limit.deadline.seconds
    branches = [(0.0, grid.low[cells], grid.high[cells])]
    try:
        while branches and (incumbent.best is None or spare > 0):
            bound, low, high = branches[-1]
            z = None
            if bound < incumbent.cutoff:
                spare -= incumbent.best is not None
                master.restrict(cells, low, high)
                answer = master.solve(limit)
                if not answer.finished:
                    raise limit.error()
                z, bound = answer.z, answer.bound
            if z is None or bound >= incumbent.cutoff:
                branches.pop()
                continue
            branches[-1] = bound, low, high
            if sides := _sides(z[cells], truth, gap, low, high):
                branches[-1:] = [(bound, *side) for side in sides]
            elif cuts := separator.cuts(z := np.clip(z, grid.low, grid.high), limit):
                master.add(cuts)
            else:
                if incumbent.best is None:
                    # The rest of the time is for the audit.
                    limit = limit.within(limit.remaining / 2).allowing(extra_work)
                incumbent.keep(z, bound)
                branches.pop()
    except TimeLimitError:
        if incumbent.best is None:
            raise
    if incumbent.best is None:
        raise InfeasibleError("No perturbation exists.")
    incumbent.raise_bound(min((bound for bound, _, _ in branches), default=math.inf))
    return incumbent.result()


def _sides(
    z: Floats, truth: Floats, gap: float, low: Floats, high: Floats
) -> list[tuple[Floats, Floats]]:
    """Ranges that exclude ``z`` if a cell stays at its truth, with the one to try first at the end.

    The first two split the ranges on one cell. The last guesses a side for all such cells at once.
    """
    change = z - truth
    staying = np.abs(change) < gap - 1e-9
    if not staying.any():
        return []
    upward = np.where(np.abs(change) > 1e-9, change > 0, truth <= 0)

    def sending(cells: Mask, up: Mask) -> tuple[Floats, Floats]:
        return (
            np.where(cells & up, np.minimum(truth + gap, high), low),
            np.where(cells & ~up, np.maximum(truth - gap, low), high),
        )

    first = np.arange(z.size) == staying.argmax()
    guess = [sending(staying, upward)] if staying.sum() > _FEW_STAYING else []
    return [sending(first, ~upward), sending(first, upward), *guess]


def _by_flow(grid: RoundingGrid, limit: WorkLimit) -> tuple[Floats, float] | None:
    """In a network, some best perturbation is a rounding to the table's last decimal."""
    network = find_network(grid.matrix) if grid.scale else None
    if network is None:
        return None
    exact = [grid.low * grid.parts, grid.high * grid.parts, grid.rhs * grid.parts]
    low, high, rhs = (np.round(part) for part in exact)
    if grid.parts > _MOST_PARTS or not np.allclose(np.r_[low, high, rhs], np.r_[*exact], 0, 1e-6):
        return None
    fine = replace(grid, base=1 / grid.scale, low=low, high=high, rhs=rhs, whole=True)
    found = round_network(fine, network, limit)
    return None if found is None else (found[0] / grid.parts, found[1])
