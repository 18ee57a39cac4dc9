"""Whether any rounding exists, asked of a SAT solver.

Where none does, the cause is usually a clash of parities among a few dozen short sums. The linear
relaxation cannot see it, and clause learning finds it far sooner than branching does.

The solver is the extra ``sat``. Without it, such a proof is left to the lattice and to branching.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import combinations, pairwise, product
from typing import Any

import numpy as np

from privlearn._core.arrays import Floats
from privlearn.exceptions import InfeasibleError
from privlearn.tables._problem import Problem
from privlearn.tables._solvers.limit import WorkLimit
from privlearn.tables._solvers.network import find_network
from privlearn.tables._solvers.rounding.grid import RoundingGrid

_SHORT_SUM = 7  # literals, up to which every forbidden subset is listed
_LONG_SUM = 48  # a longer one is left out, which keeps a proof valid
_MOST_CLAUSES = 1_000_000
_CONFLICTS_A_CALL = 5_000  # Ctrl-C is heard between calls
_WORK_A_CLAUSE = 2e-6


def sat_solver() -> Callable[[], Any] | None:
    """The solver's class, or None if it is not installed."""
    try:
        from pycryptosat import Solver
    except ImportError:
        return None
    return Solver


def sat_advice(problem: Problem) -> str:
    """A sentence to append to a time-out, if the missing solver could have helped."""
    if sat_solver() is not None or find_network(problem.matrix) is not None:
        return ""
    return " A SAT solver can often tell sooner whether one exists: pip install 'privlearn[sat]'."


class Clauses:
    """A cell's ``z`` is its least one plus the number of its variables that are true."""

    def __init__(self, grid: RoundingGrid, solver: Any, limit: WorkLimit) -> None:
        self._grid, self._solver = grid, solver
        self._ends = np.r_[0, np.cumsum(grid.high - grid.low)].astype(np.int64)
        self._n_variables, self._n_clauses = int(self._ends[-1]), 0
        self._answered = False
        matrix, ends = grid.matrix, self._ends.tolist()
        lengths = abs(matrix) @ (grid.high - grid.low)
        counts = grid.rhs - matrix @ grid.low
        ordered = np.zeros(len(ends), dtype=bool)
        for row in np.argsort(lengths, kind="stable").tolist():
            if lengths[row] > _LONG_SUM or self._n_clauses > _MOST_CLAUSES:
                break
            limit.check()
            literals, count, before = [], int(counts[row]), self._n_clauses
            for term in range(matrix.indptr[row], matrix.indptr[row + 1]):
                cell, factor = matrix.indices[term], int(matrix.data[term])
                own = range(ends[cell] + 1, ends[cell + 1] + 1)
                literals += [k if factor > 0 else -k for k in own] * abs(factor)
                count += len(own) * max(-factor, 0)
                if not ordered[cell]:
                    self._add([[one, -next_one] for one, next_one in pairwise(own)])
                    ordered[cell] = True
            self._exactly(count, literals)
            limit.count(_WORK_A_CLAUSE * (self._n_clauses - before))

    def solve(self, limit: WorkLimit, conflicts: int = 2**62) -> Floats | None:
        """Search on for at most so many conflicts. A ``z`` that is found may break long sums.

        Raises
        ------
        InfeasibleError
            If it is proven that no rounding exists.
        """
        for left in range(conflicts, 0, -_CONFLICTS_A_CALL):
            if self._answered or limit.expired:
                break
            each = 2e-5 + 2e-9 * self._n_clauses
            most = 1 + int(min(left - 1, _CONFLICTS_A_CALL - 1, limit.work_left / each))
            possible, model = self._solver.solve(
                time_limit=min(limit.remaining, 1e6), confl_limit=most
            )
            if possible is None and not limit.expired:  # the solver does not tell its conflicts
                limit.count(most * each)
            if possible is False:
                raise InfeasibleError("No rounding exists.")
            if possible:
                self._answered = True
                true = np.zeros(self._n_variables + 1)
                true[: len(model)] = [value is True for value in model]
                return self._grid.low + np.diff(true.cumsum()[self._ends])
        return None

    def _exactly(self, count: int, literals: list[int]) -> None:
        n = len(literals)
        if not 0 <= count <= n:
            raise InfeasibleError("No rounding exists.")
        if n <= _SHORT_SUM:
            self._add([[-k for k in some] for some in combinations(literals, count + 1)])
            self._add([list(some) for some in combinations(literals, n - count + 1)])
        else:
            self._add([[k if i < count else -k] for i, k in enumerate(self._sorted(literals))])

    def _sorted(self, literals: list[int]) -> list[int]:
        """New variables, of which the first so many are true as there are true ``literals``."""
        n = len(literals)
        if n == 1:
            return literals
        left, right = self._sorted(literals[: n // 2]), self._sorted(literals[n // 2 :])
        both = list(range(self._n_variables + 1, self._n_variables + n + 1))
        self._n_variables += n
        clauses = []
        for i, j in product(range(len(left) + 1), range(len(right) + 1)):
            if i + j > 0:
                at_least = left[i - 1 : i] + right[j - 1 : j]
                clauses.append([*(-k for k in at_least), both[i + j - 1]])
            if i + j < n:
                clauses.append([*left[i : i + 1], *right[j : j + 1], -both[i + j]])
        self._add(clauses)
        return both

    def _add(self, clauses: list[list[int]]) -> None:
        if clauses:
            self._solver.add_clauses(clauses)
            self._n_clauses += len(clauses)
