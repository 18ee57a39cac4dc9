"""Controlled rounding: a flow if the table is a network, else local search and branching."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable

import numpy as np

from privlearn._core.arrays import Floats
from privlearn.exceptions import InfeasibleError, TimeLimitError
from privlearn.tables._problem import Problem
from privlearn.tables._solvers.limit import WorkLimit
from privlearn.tables._solvers.network import find_network
from privlearn.tables._solvers.rounding.flow import round_network
from privlearn.tables._solvers.rounding.grid import RoundingGrid
from privlearn.tables._solvers.rounding.inner import InnerCells, find_inner_cells, round_inner_cells
from privlearn.tables._solvers.rounding.levels import narrow
from privlearn.tables._solvers.rounding.local_search import is_hopeless, local_search
from privlearn.tables._solvers.rounding.master import MasterSolution, RoundingMaster
from privlearn.tables._solvers.rounding.separation import RoundingIncumbent, part_of

_FEW_FRACTIONS = 100  # with no more than this in the relaxation, branching needs no help
_MANY_FRACTIONS = 2_000  # with more, it finds nothing and overruns its time limit
_FRACTIONS_A_WORK = 200
# Rounds of local search before branching starts: if there is a rounding by then, and if not.
_OPENING_ROUNDS, _SEEKING_ROUNDS = 4, 12


def round_table(
    problem: Problem, grid: RoundingGrid, limit: WorkLimit, first: WorkLimit
) -> tuple[Floats, float]:
    """The closest safe rounding found before ``limit`` stops, and a lower bound on its loss.

    Raises
    ------
    InfeasibleError
        If it is proven that there is none.
    TimeLimitError
        If none is found before ``first`` stops, or the search stays far from one.
    """
    grid = narrow(problem, grid)
    _require(bool(np.all(grid.low <= grid.high)))
    network = find_network(grid.matrix)
    incumbent = RoundingIncumbent(problem, grid, limit, first)
    with contextlib.suppress(TimeLimitError):
        inner = None
        if network is not None:
            closest = round_network(grid, network, limit.allowing(math.inf))
            z, incumbent.bound = closest or (None, math.inf)
            _require(z is not None)
            incumbent.offer(z)
        elif (inner := find_inner_cells(grid)) is not None:
            z, outside = round_inner_cells(grid, inner, incumbent.allowance(0.5))
            if is_hopeless(outside, inner, incumbent.allowance()):
                raise limit.error()
            incumbent.offer(z)
        if incumbent.best is None or network is None:
            _search(incumbent, inner)
    return incumbent.result()


def first_that_rounds(
    problem: Problem, grids: Iterable[RoundingGrid], limit: WorkLimit
) -> int | None:
    """The position of the first of ``grids`` in which a short search finds a safe rounding."""
    inner = None
    with contextlib.suppress(TimeLimitError):
        for position, grid in enumerate(grids):
            limit.check()
            part = part_of(limit, 0.5)
            inner = inner if position else find_inner_cells(grid)
            if inner is None:
                with contextlib.suppress(InfeasibleError, TimeLimitError):
                    round_table(problem, grid, limit.allowing(0), part)
                    return position
            elif np.all((grid := narrow(problem, grid)).low <= grid.high):
                incumbent = RoundingIncumbent(problem, grid, limit, part)
                incumbent.offer(round_inner_cells(grid, inner, part)[0])
                if incumbent.best is not None:
                    return position
    return None


def _search(incumbent: RoundingIncumbent, inner: InnerCells | None) -> None:
    """Bound the loss, find a rounding or prove that there is none, and then close the gap."""
    relaxed, limit = MasterSolution(None, 0.0, finished=False), incumbent.allowance(0.4)
    # The interior point method counts no steps, so its work is judged beforehand.
    if (work := 1e-7 * incumbent.grid.matrix.nnz**1.5) < limit.work_left:
        relaxed = RoundingMaster(incumbent.grid, whole=False).solve(limit)
        limit.count(work)
    _require(relaxed.bound < math.inf or incumbent.best is not None)
    incumbent.raise_bound(relaxed.bound if relaxed.bound < math.inf else 0.0)
    fractions = math.inf
    if relaxed.z is not None:
        fractions = int(np.count_nonzero(np.abs(relaxed.z - np.round(relaxed.z)) > 1e-6))
        incumbent.offer(np.round(relaxed.z))
    rounds = local_search(incumbent, inner)
    if fractions <= _FEW_FRACTIONS:
        _branch(incumbent, fractions, incumbent.allowance(0.3))
    for turn in rounds:
        if turn >= (_SEEKING_ROUNDS if incumbent.best is None else _OPENING_ROUNDS):
            break
    _branch_if_promising(incumbent, fractions, 0.5)
    for _ in rounds:
        pass
    _branch_if_promising(incumbent, fractions, 1.0)


def _branch_if_promising(incumbent: RoundingIncumbent, fractions: float, share: float) -> None:
    limit = incumbent.allowance(share)
    most = min(_MANY_FRACTIONS, _FEW_FRACTIONS + _FRACTIONS_A_WORK * limit.work_left)
    affordable = incumbent.best is None or _root_work(incumbent, fractions) <= limit.work_left
    if (fractions <= most and affordable) or limit.work_left == math.inf:
        _branch(incumbent, fractions, limit)


def _root_work(incumbent: RoundingIncumbent, fractions: float) -> float:
    """A guess at the work before the solver branches, which only the clock can cut short."""
    return 1.4e-6 * min(incumbent.grid.matrix.nnz, 20_000) * min(fractions + 10, _MANY_FRACTIONS)


def _branch(incumbent: RoundingIncumbent, fractions: float, limit: WorkLimit) -> None:
    """Solve the integer program, with more cuts each time that its answer is not safe."""
    if incumbent.proven or limit.expired:
        return
    master, known = RoundingMaster(incumbent.grid, whole=True), 0
    root, node = _root_work(incumbent, fractions), 1e-3 + 1e-5 * incumbent.grid.matrix.nnz
    while not limit.expired:
        master.add(incumbent.cuts[known:])
        known, allowed, started = len(incumbent.cuts), 0.9 * limit.work_left, limit.work
        nodes = 1 + max(0.0, allowed - root) / node
        answer = master.solve(limit.share(0.9), incumbent.best, incumbent.clock(2), nodes)
        limit.count(root if answer.finished else max(0.0, allowed + started - limit.work))
        if answer.bound == math.inf:
            _require(incumbent.best is not None)
            return  # beside a known rounding, that is the solver's error and proves nothing
        incumbent.raise_bound(answer.bound)
        incumbent.offer(answer.z)
        if incumbent.proven or len(incumbent.cuts) == known:
            return


def _require(possible: bool) -> None:
    if not possible:
        raise InfeasibleError("No rounding exists.")
