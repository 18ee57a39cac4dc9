"""Complete suppression: the cheapest set of cells whose hiding protects every sensitive cell."""

from __future__ import annotations

import contextlib
import heapq
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from privlearn._core.arrays import Mask
from privlearn._core.progress import Deadline
from privlearn.exceptions import TimeLimitError
from privlearn.tables._problem import Problem
from privlearn.tables._solvers.limit import WorkLimit, running
from privlearn.tables._solvers.requirements import Deviation, Requirements
from privlearn.tables._solvers.subproblem import dual_subproblem
from privlearn.tables._solvers.suppression.annealing import anneal, can_anneal
from privlearn.tables._solvers.suppression.branching import BranchAndCut
from privlearn.tables._solvers.suppression.exchanging import exchange
from privlearn.tables._solvers.suppression.patterns import Pattern, PatternIncumbent
from privlearn.tables._solvers.suppression.thinning import Thinner
from privlearn.tables._solvers.witnesses import Witnesses, check, check_in_bulk

_HEAD_START = 4.0  # work for annealing to replace a first pattern, which is slow to prune
_SMALL = 200  # cells; up to here the exact search needs no help


@dataclass(frozen=True, eq=False, repr=False)
class CompleteSuppression:
    """A safe pattern.

    Attributes
    ----------
    suppressed : array of bool
        The hidden cells, sensitive ones included.
    cost : float
        The summed weights of the hidden cells that are not sensitive.
    lower_bound : float
        No safe pattern costs less.
    optimal : bool
        Whether ``cost`` is proven least, to one part in a million.
    witnesses : tuple of (cells, amounts)
        Changes to hidden cells that keep every equation. They speed up the audit, as its hints.
    """

    suppressed: Mask
    cost: float
    lower_bound: float
    optimal: bool
    witnesses: tuple[Deviation, ...]


def suppress_complete(
    problem: Problem,
    *,
    time_limit: float | None,
    progress: bool | None = None,
    work_limit: float = math.inf,
) -> CompleteSuppression:
    """Find the cheapest safe pattern, or the best within ``time_limit`` and ``work_limit``.

    Raises
    ------
    InfeasibleError
        If no pattern is safe. Its ``cells`` are the positions of cells that cannot be protected.
    TimeLimitError
        If a limit comes before any safe pattern is found.
    """
    with running("Suppressing", Deadline(time_limit), progress, work_limit) as limit:
        requirements = Requirements(problem)
        incumbent = PatternIncumbent(requirements, limit)
        given: list[Deviation] = []
        with contextlib.suppress(TimeLimitError):
            given = _drop_met_requirements(requirements, limit)
            _search(incumbent)
    best, bound = incumbent.result()
    return CompleteSuppression(
        best.hidden, best.cost, bound, incumbent.proven, (*given, *best.deviations)
    )


def _drop_met_requirements(requirements: Requirements, limit: WorkLimit) -> list[Deviation]:
    """What the sensitive cells do for each other holds in every pattern. Return the witnesses."""
    if not len(requirements):
        return []
    cells = np.flatnonzero(requirements.sensitive)
    witnesses = Witnesses(requirements)
    check_in_bulk(cells, witnesses, limit)
    failures = check(dual_subproblem(requirements, cells, limit), witnesses)
    requirements.keep(np.array([unmet for unmet, _ in failures], dtype=np.int64))
    return Pattern(requirements, witnesses.proofs).deviations


def first_pattern(problem: Problem, limit: WorkLimit) -> Mask:
    """Any safe pattern, quickly."""
    requirements = Requirements(problem)
    incumbent = PatternIncumbent(requirements, limit)
    _drop_met_requirements(requirements, limit)
    _start(incumbent)
    assert incumbent.best is not None
    return incumbent.best.hidden


def _start(incumbent: PatternIncumbent) -> Thinner | None:
    """Give ``incumbent`` its first pattern."""
    requirements, thinner = incumbent.requirements, None
    if len(requirements) and requirements.broad_deviations and requirements.free.sum() > _SMALL:
        thinner = Thinner.over(requirements, incumbent.limit)
    if thinner is not None:
        thinner.first_pattern(incumbent)
    if incumbent.best is None:
        incumbent.repair(requirements.sensitive, {}, requirements.weights)
    return thinner


def _search(incumbent: PatternIncumbent) -> None:
    """Let the methods take turns, each within its share of the work, until the best is proven."""
    requirements, limit, thinner = incumbent.requirements, incumbent.limit, _start(incumbent)
    turns: list[tuple[float, float, int, Iterator[None]]] = []  # next turn, share, number, steps
    if not incumbent.proven:
        turns.append((0.0, 1.0, 0, BranchAndCut(incumbent).steps()))
        if thinner is not None and can_anneal(requirements):
            annealing, cautious = anneal(incumbent), incumbent.best
            until = limit.work + min(_HEAD_START, 2e-5 * requirements.n_cells * len(requirements))
            while incumbent.best is cautious and limit.work < until:
                next(annealing)
            turns.append((0.0, 6.0, 1, annealing))
            turns.append((0.0, 6.0, 2, exchange(incumbent)))
        elif thinner is not None:
            turns.append((0.0, 3.0, 1, thinner.steps(incumbent)))
        elif requirements.many_way and requirements.free.sum() > _SMALL:
            turns.append((0.0, 2.0, 1, exchange(incumbent)))
    heapq.heapify(turns)
    while not incumbent.proven:
        (due, share, number, steps), before = turns[0], limit.work
        next(steps, None)
        heapq.heapreplace(turns, (due + (limit.work - before + 1e-5) / share, share, number, steps))
    assert incumbent.best is not None
    incumbent.polish(incumbent.best)
