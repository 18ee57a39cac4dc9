"""Branch-and-cut taking turns with heuristics: for two-way tables, and few sensitive cells."""

from __future__ import annotations

import contextlib
import heapq
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from privlearn._core.arrays import Mask
from privlearn.exceptions import TimeLimitError
from privlearn.tables._problem import Problem
from privlearn.tables._solvers.limit import WorkLimit
from privlearn.tables._solvers.requirements import (
    FEW_INSIDERS,
    Deviation,
    Requirements,
    as_rows,
    is_many_way,
)
from privlearn.tables._solvers.subproblem import dual_subproblem
from privlearn.tables._solvers.suppression.annealing import anneal, can_anneal
from privlearn.tables._solvers.suppression.branching import BranchAndCut
from privlearn.tables._solvers.suppression.exchanging import exchange
from privlearn.tables._solvers.suppression.first import SafePattern
from privlearn.tables._solvers.suppression.patterns import Pattern, PatternIncumbent
from privlearn.tables._solvers.suppression.thinning import Thinner
from privlearn.tables._solvers.witnesses import Witnesses, check, check_in_bulk

SMALL = 200  # cells; up to here the exact search needs no help
_HEAD_START = 4.0  # work for annealing to replace a first pattern, which is slow to prune
_MOST_DENSE = 15_000  # cells
_STALL = 40.0  # work without a cheaper pattern, after which heuristics end a search with no limit


class Outcome(NamedTuple):
    pattern: SafePattern
    bound: float
    first_seconds: float


def has_dense_methods(problem: Problem) -> bool:
    """Whether thinning and annealing may apply."""
    few = len(problem.attackers) <= FEW_INSIDERS and (~problem.must_publish).sum() <= _MOST_DENSE
    return bool(few and is_many_way(problem))


def search(problem: Problem, limit: WorkLimit, work: float) -> Outcome | None:
    """The best pattern within ``work``, or None if ``limit`` comes before the first."""
    requirements, start = Requirements(problem), limit.work
    incumbent, given, seconds = PatternIncumbent(requirements, limit), [], math.inf
    with contextlib.suppress(TimeLimitError):
        given = _drop_met_requirements(requirements, limit)
        thinner = _start(incumbent)
        seconds = limit.deadline.elapsed
        limit.stop_after(work - (limit.work - start))
        _take_turns(incumbent, thinner)
    if incumbent.best is None:
        return None
    best, bound = incumbent.result()
    witnesses = as_rows([*given, *best.deviations], problem.values.size)
    return Outcome(SafePattern(best.hidden, witnesses), bound, seconds)


def first_pattern(problem: Problem, limit: WorkLimit) -> Mask:
    requirements = Requirements(problem)
    incumbent = PatternIncumbent(requirements, limit)
    _drop_met_requirements(requirements, limit)
    _start(incumbent)
    assert incumbent.best is not None
    return incumbent.best.hidden


def bound(requirements: Requirements, safe: Mask, limit: WorkLimit) -> float:
    """What branch-and-cut proves within ``limit`` of the least cost, given a ``safe`` pattern."""
    incumbent, known = PatternIncumbent(requirements, limit), Pattern(requirements, {})
    known.hidden = safe
    incumbent.keep(known, requirements.cost(safe))
    with contextlib.suppress(TimeLimitError):
        if not incumbent.proven:
            for _ in BranchAndCut(incumbent).steps():
                limit.check()
    return incumbent.result()[1]


def leave_time_to_finish(limit: WorkLimit) -> None:
    """Once there is a release, stop early enough to complete a better one and audit it."""
    if math.isfinite(seconds := limit.deadline.seconds):
        limit.reserve = min(0.05 * seconds + 4 * limit.deadline.elapsed, 0.25 * seconds)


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


def _start(incumbent: PatternIncumbent) -> Thinner | None:
    """Give ``incumbent`` its first pattern."""
    requirements, thinner = incumbent.requirements, None
    if len(requirements) and requirements.broad_deviations and requirements.free.sum() > SMALL:
        thinner = Thinner.over(requirements, incumbent.limit)
    if thinner is not None:
        thinner.first_pattern(incumbent)
    if incumbent.best is None:
        incumbent.repair(requirements.sensitive, {}, requirements.weights)
    return thinner


def _take_turns(incumbent: PatternIncumbent, thinner: Thinner | None) -> None:
    """Let the methods take turns, each within its share of the work, until the best is proven."""
    requirements, limit = incumbent.requirements, incumbent.limit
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
        elif requirements.many_way and requirements.free.sum() > SMALL:
            turns.append((0.0, 2.0, 1, exchange(incumbent)))
    heapq.heapify(turns)
    gained_at = limit.work
    while not incumbent.proven and (len(turns) == 1 or limit.work < gained_at + _STALL):
        (due, share, number, steps), before, cost = turns[0], limit.work, incumbent.cost
        next(steps, None)
        heapq.heapreplace(turns, (due + (limit.work - before + 1e-5) / share, share, number, steps))
        if incumbent.cost < cost:
            gained_at = limit.work
    assert incumbent.best is not None
    incumbent.polish(incumbent.best)
