"""One linear program of polynomial size, for a cost matrix.

Merging two outputs that decode alike never adds leakage, so one output for each column of the
cost matrix is enough.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from privlearn._core.lp import LinearProgram, Status
from privlearn._core.progress import Deadline
from privlearn.exceptions import InfeasibleError, TimeLimitError
from privlearn.tv._solvers.problem import LP_OPTIONS, Answer, ChannelProblem, ExpectedCost


class DirectSolver:
    """Columns: each allowed ``q[y, u]``, then each leak ``s[u, x]``.

    Rows: ``sum_u q[y, u] = p(y)``, then ``shift[x] @ q[:, u] <= s[u, x]``, then the limits on
    ``s``. Masses are multiplied by the number of states, to be of order 1.
    """

    def __init__(self, problem: ChannelProblem, loss: ExpectedCost) -> None:
        self._problem = problem
        self._shape = n_states, n_outputs = loss.matrix.shape
        self._moves = state, output = np.nonzero(np.isfinite(loss.matrix))
        shift, limit_rows = problem.shift, problem.limit_rows()
        if len(shift) == 2:  # two groups always leak the same amount
            shift, limit_rows = shift[:1], limit_rows.sum(axis=1, keepdims=True)
        n_groups = len(shift)
        n_leaks = n_outputs * n_groups
        self._limit_rows = n_states + n_leaks + np.arange(len(limit_rows))

        leak_rows = n_states + output[:, None] * n_groups + np.arange(n_groups)
        limited = np.tile(limit_rows.T, (n_outputs, 1))
        rows = [
            np.column_stack([state, leak_rows]),
            np.column_stack(
                [n_states + np.arange(n_leaks), np.tile(self._limit_rows, (n_leaks, 1))]
            ),
        ]
        entries = [
            np.column_stack([np.ones(len(state)), shift.T[state]]),
            np.column_stack([-np.ones(n_leaks), limited]),
        ]
        lengths = np.repeat([block.shape[1] for block in rows], [len(state), n_leaks])
        matrix = sparse.csc_array(
            (
                np.concatenate([block.ravel() for block in entries]),
                np.concatenate([block.ravel() for block in rows]),
                np.append(0, np.cumsum(lengths)),
            ),
            shape=(self._limit_rows[-1] + 1, len(lengths)),
        )
        matrix.eliminate_zeros()
        masses, others = problem.prior * n_states, n_leaks + len(limit_rows)
        self._lp = LinearProgram(
            np.append(loss.matrix[self._moves], np.zeros(n_leaks)),
            matrix,
            np.append(masses, np.full(others, -np.inf)),
            np.append(masses, np.zeros(others)),
            **LP_OPTIONS,
        )

    def solve(self, epsilon: float, deadline: Deadline) -> Answer:
        """Solve from the last basis."""
        scale = self._shape[0]
        # A hair under the limits, since forbidden moves may leave no way to repair rounding.
        limits = np.maximum(self._problem.limits(epsilon) - 1e-13, 0)
        self._lp.set_row_bounds(self._limit_rows, -np.inf, limits * scale)
        solution = self._lp.solve(deadline.remaining)
        if solution.status is Status.INFEASIBLE:
            raise InfeasibleError(
                "No channel stays within epsilon using only the moves that have a finite cost. "
                "Allow more moves, such as one output that every state may go to, or raise epsilon."
            )
        if solution.status is Status.STOPPED:
            raise TimeLimitError(
                "Time ran out before a channel was found. Raise time_limit, or use fewer states."
            )
        solution.require_optimal("The channel's linear program")
        mass = np.zeros(self._shape)
        mass[self._moves] = solution.x[: len(self._moves[0])] / scale
        return Answer(mass, solution.objective / scale, "linear program")
