"""Controlled rounding: a flow if the table is a network, else local search and branching."""

from __future__ import annotations

import contextlib
import math

import numpy as np

from privlearn._core.arrays import Floats
from privlearn.exceptions import InfeasibleError, TimeLimitError
from privlearn.tables._problem import Problem
from privlearn.tables._solvers.limit import WorkLimit
from privlearn.tables._solvers.network import find_network
from privlearn.tables._solvers.rounding.flow import round_network
from privlearn.tables._solvers.rounding.grid import RoundingGrid
from privlearn.tables._solvers.rounding.levels import narrow
from privlearn.tables._solvers.rounding.local_search import local_search
from privlearn.tables._solvers.rounding.master import MasterSolution, RoundingMaster
from privlearn.tables._solvers.rounding.separation import RoundingIncumbent

_FEW_FRACTIONS = 100  # with no more than this in the relaxation, branching needs no help
_MANY_FRACTIONS = 2_000  # with more, it finds nothing and overruns its time limit
_FRACTIONS_A_SECOND = 200
_TERMS_A_SECOND = 300_000  # the solver heeds no limit while it sets up a linear program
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
        If none is found before ``first`` stops.
    """
    grid = narrow(problem, grid)
    _require(bool(np.all(grid.low <= grid.high)))
    network = find_network(grid.matrix)
    incumbent = RoundingIncumbent(problem, grid, limit, first)
    with contextlib.suppress(TimeLimitError):
        if network is not None:
            z, incumbent.bound = round_network(grid, network, limit) or (None, math.inf)
            _require(z is not None)
            incumbent.offer(z)
        if incumbent.best is None:
            _search(incumbent)
    return incumbent.result()


def _search(incumbent: RoundingIncumbent) -> None:
    """Bound the loss, find a rounding or prove that there is none, and then close the gap."""
    relaxed, limit = MasterSolution(None, 0.0, finished=False), incumbent.allowance(share=0.4)
    if incumbent.grid.matrix.nnz < _TERMS_A_SECOND * limit.remaining:
        relaxed = RoundingMaster(incumbent.grid, whole=False).solve(limit)
    _require(relaxed.bound < math.inf)
    incumbent.raise_bound(relaxed.bound)
    fractions = math.inf
    if relaxed.z is not None:
        fractions = int(np.count_nonzero(np.abs(relaxed.z - np.round(relaxed.z)) > 1e-6))
        incumbent.offer(np.round(relaxed.z))
    rounds = local_search(incumbent)
    if fractions <= _FEW_FRACTIONS:
        _branch(incumbent, incumbent.allowance().share(0.3))
    for turn in rounds:
        if turn >= (_SEEKING_ROUNDS if incumbent.best is None else _OPENING_ROUNDS):
            break
    _branch_if_promising(incumbent, fractions, 0.5)
    for _ in rounds:
        pass
    _branch_if_promising(incumbent, fractions, 1.0)


def _branch_if_promising(incumbent: RoundingIncumbent, fractions: float, share: float) -> None:
    limit = incumbent.allowance().share(share)
    most = min(_MANY_FRACTIONS, _FEW_FRACTIONS + _FRACTIONS_A_SECOND * limit.remaining)
    if fractions <= most or limit.remaining == math.inf:
        _branch(incumbent, limit)


def _branch(incumbent: RoundingIncumbent, limit: WorkLimit) -> None:
    """Solve the integer program, with more cuts each time that its answer is not safe."""
    if incumbent.proven or limit.expired:
        return
    master, known = RoundingMaster(incumbent.grid, whole=True), 0
    while not limit.expired:
        master.add(incumbent.cuts[known:])
        known = len(incumbent.cuts)
        answer = master.solve(limit.share(0.9), incumbent.best, incumbent.allowance())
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
