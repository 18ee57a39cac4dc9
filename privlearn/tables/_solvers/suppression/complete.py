"""Complete suppression: the cheapest set of cells whose hiding protects every sensitive cell."""

from __future__ import annotations

import contextlib
import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from privlearn._core.arrays import Mask
from privlearn._core.progress import Deadline
from privlearn.exceptions import TimeLimitError
from privlearn.tables._problem import Problem
from privlearn.tables._solvers.incumbent import Incumbent
from privlearn.tables._solvers.limit import WorkLimit, running
from privlearn.tables._solvers.requirements import Requirements, is_many_way
from privlearn.tables._solvers.suppression import turns
from privlearn.tables._solvers.suppression.first import SafePattern, safe_pattern
from privlearn.tables._solvers.suppression.lines import line_bound
from privlearn.tables._solvers.suppression.patterns import GAP, cost_scale

_SMALL_GAP = 0.02  # at which the search of a large table ends
_MOST_FOR_TURNS = 15_000  # sensitive cells
_MOST_FOR_TABLEAU = 150_000, 50_000, 20_000  # cells that may be hidden, sensitive cells, insiders
_MOST_FOR_CUTS = 1_000  # requirements
_FEW_SENSITIVE = 0.1  # their share of the cells, below which they do little for each other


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
    witnesses : sparse array
        In each row, a change to hidden cells that keeps every equation. The audit checks these in
        place of searching for its own.
    timed_out : bool
        Whether the clock ended the search, so that another run may give another pattern.
    first_seconds : float
        How long it took to have a safe pattern.
    """

    suppressed: Mask
    cost: float
    lower_bound: float
    optimal: bool
    witnesses: sparse.csr_array
    timed_out: bool
    first_seconds: float


class _Best(Incumbent[SafePattern]):
    def __init__(self, problem: Problem, limit: WorkLimit) -> None:
        self.problem, self.first_seconds = problem, math.inf
        self.weights = np.where(problem.sensitive, 0.0, problem.weights)
        super().__init__(limit, GAP, cost_scale(self.weights))

    def offer(self, pattern: SafePattern) -> None:
        self.first_seconds = min(self.first_seconds, self.limit.deadline.elapsed)
        self.keep(pattern, float(self.weights[pattern.hidden].sum()))


def suppress_complete(
    problem: Problem,
    *,
    time_limit: float | None,
    progress: bool | None = None,
    work_limit: float = math.inf,
) -> CompleteSuppression:
    """Find a safe pattern, and improve it until a small gap, a stall or ``work_limit``.

    ``time_limit`` is a guard. A search that it does not end gives the same pattern on every run.

    Raises
    ------
    InfeasibleError
        If no pattern is safe. Its ``cells`` are the positions of cells that cannot be protected.
    TimeLimitError
        If time runs out before any safe pattern is found.
    """
    with running("Suppressing", Deadline(time_limit), progress) as limit:
        best = _Best(problem, limit)
        with contextlib.suppress(TimeLimitError):
            _search(best, work_limit)
    (hidden, witnesses), bound = best.result()
    return CompleteSuppression(
        hidden, best.cost, bound, best.proven, witnesses, limit.timed_out, best.first_seconds
    )


def first_pattern(problem: Problem, limit: WorkLimit) -> Mask:
    """Any safe pattern, quickly."""
    if _is_large(problem) and not _suits_turns(problem):
        return safe_pattern(problem, limit).hidden
    return turns.first_pattern(problem, limit)


def _is_large(problem: Problem) -> bool:
    """Whether a table is worth loading compiled code for."""
    n_sensitive = problem.sensitive.sum()
    if not is_many_way(problem):
        return bool(n_sensitive > _MOST_FOR_TURNS)
    return bool(n_sensitive and _may_hide(problem) - n_sensitive > turns.SMALL)


def _may_hide(problem: Problem) -> int:
    return int((~problem.must_publish & (problem.lower < problem.upper)).sum())


def _suits_turns(problem: Problem) -> bool:
    """With few sensitive cells, shown cells far outnumber inner ones and any tableau is dense."""
    n_sensitive = problem.sensitive.sum()
    few = n_sensitive < _FEW_SENSITIVE * _may_hide(problem)
    return bool(few and turns.has_dense_methods(problem))


def _search(best: _Best, work: float) -> None:
    problem, limit = best.problem, best.limit
    if not _is_large(problem):
        limit.check()
        small = _may_hide(problem) <= 10 * turns.SMALL
        _take_turns(best, work, math.inf if small else max(work / 4, 3.0))
        if best.best is not None:
            return
        limit.check()
    bound, cells = line_bound(problem)
    best.offer(first := safe_pattern(problem, limit, free=None if is_many_way(problem) else cells))
    best.raise_bound(bound)
    turns.leave_time_to_finish(limit)
    if best.cost <= best.bound * (1 + _SMALL_GAP):
        return
    # Hypercubes are dear in a wide two-way table, so the slow start is worth the remaining work.
    left = max(work - limit.work, 0.0)
    if not (_is_large(problem) or is_many_way(problem)) and _take_turns(best, left, left):
        return
    sizes = _may_hide(problem), problem.sensitive.sum(), len(problem.attackers)
    if np.greater(sizes, _MOST_FOR_TABLEAU).any():
        return
    if _suits_turns(problem):
        _take_turns(best, work, work)
        return
    from privlearn.tables._solvers.suppression.tableau.driver import patterns

    requirements, start = Requirements(problem), limit.work
    for pattern in patterns(problem, requirements, first.hidden, limit, work):
        best.offer(pattern)
    if len(requirements) <= _MOST_FOR_CUTS and not best.proven:
        assert best.best is not None
        share = min(max((limit.work - start) / 4, 0.3), work / 8)
        best.raise_bound(turns.bound(requirements, best.best.hidden, limit.allowing(share)))


def _take_turns(best: _Best, work: float, work_to_start: float) -> bool:
    """Whether they found a pattern."""
    outcome = turns.search(best.problem, best.limit.allowing(work_to_start), work)
    if outcome is not None:
        best.first_seconds = min(best.first_seconds, outcome.first_seconds)
        best.offer(outcome.pattern)
        best.raise_bound(outcome.bound)
    return outcome is not None
