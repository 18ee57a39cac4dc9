"""The linear program over posteriors, grown a few columns at a time.

A channel is a mixture of posteriors ``p(y | u)`` that averages to ``p(y)``. Loss and leakage are
both linear in the weights of the mixture.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from privlearn._core.arrays import Floats, Ints
from privlearn._core.lp import LinearProgram, Solution
from privlearn._core.progress import Deadline
from privlearn.exceptions import SolverError
from privlearn.tv._solvers.pricing import Pricer
from privlearn.tv._solvers.problem import (
    LP_OPTIONS,
    Answer,
    ChannelProblem,
    Entropy,
    ExpectedCost,
    Loss,
    tolerance,
)
from privlearn.tv._solvers.simplex import zero_leakage_vertices

_DUAL_SIMPLEX, _PRIMAL_SIMPLEX = 1, 4
_MOST_PENALTY = 1e5


class ColumnGeneration:
    """Rows: the mass of each state, then the limits, all multiplied by the number of states.

    Columns: an elastic slack on each limit, the prior, each state alone, then the priced ones.
    The prior leaks nothing, so the search can be stopped at any round. Near epsilon 0 it is the
    only feasible mixture for a long time, and the duals say nothing. So a limit may at first be
    violated at a penalty, which is raised until it no longer is.

    Attributes
    ----------
    state_duals, prices : array
        The last dual values: of each state's mass, and of each group's leak.
    dual_value : float
        Their objective.
    bounded : bool
        Whether the pricer gives a bound.
    """

    def __init__(self, problem: ChannelProblem, loss: Loss, pricer: Pricer, method: str) -> None:
        self._problem, self._loss, self._pricer, self._method = problem, loss, pricer, method
        self.bounded = pricer.gives_bound
        self._n_states = n = len(problem.prior)
        self._limit_rows = problem.limit_rows()
        self._slacks = np.arange(len(self._limit_rows))
        self._columns = np.empty((0, n))
        first = np.vstack([problem.prior, np.eye(n)])
        losses, spent = self._describe(sparse.csr_array(first))
        self._penalty = max(float(losses[0]), 1e-9) / max(float(problem.spent(np.eye(n))[0]), 1e-3)
        masses, n_limits = problem.prior * n, len(self._limit_rows)
        self._lp = LinearProgram(
            self._penalty,
            -sparse.eye_array(n + n_limits, n_limits, k=-n),
            np.append(masses, np.full(n_limits, -np.inf)),
            np.append(masses, np.zeros(n_limits)),
            **LP_OPTIONS,
        )
        self._add(first, losses, spent)

    def solve(self, epsilon: float, deadline: Deadline) -> Answer:
        """Improve the mixture until it is proven best, stops improving, or time runs out."""
        n, lp, limits = self._n_states, self._lp, self._problem.limits(epsilon)
        lp.set_row_bounds(n + self._slacks, -np.inf, limits * n)
        lp.set_bounds(self._slacks, 0, np.inf if self._penalty < _MOST_PENALTY else 0)
        solution, bound, idle, last = self._resolve(_DUAL_SIMPLEX), 0.0, 0, np.inf
        while True:
            value = solution.objective / n
            duals = np.append(solution.row_duals[:n], np.minimum(solution.row_duals[n:], 0))
            self.state_duals, self.prices = duals[:n], -duals[n:] @ self._limit_rows
            self.dual_value = float(duals @ np.append(self._problem.prior, limits))
            candidates, least = self._pricer.price(self.state_duals, self.prices)
            # The weights sum to 1, so no mixture beats the dual value by more than -least.
            bound = max(bound, self.dual_value + least)
            violated = solution.x[self._slacks].max() > 1e-9
            proven = value - bound <= tolerance(value) / 2
            if deadline.expired or (proven and not violated):
                break
            losses, spent = self._describe(candidates)
            useful, gain = self._best(losses - candidates @ self.state_duals - spent @ duals[n:])
            slowing = last - value < 3e-4 * value and gain < 0.05 * value
            idle = idle + 1 if not len(useful) or (slowing and not self.bounded) else 0
            ended, last = proven or idle >= self._pricer.patience, value
            if ended and not violated:
                break
            self._forget(solution)
            if len(useful):
                self._add(candidates[useful].toarray(), losses[useful], spent[useful])
            if violated and (ended or gain < 0.5 * value):
                self._penalty, idle, last = 4 * self._penalty, 0, np.inf
                lp.set_costs(self._slacks, min(self._penalty, _MOST_PENALTY))
                lp.set_bounds(self._slacks, 0, np.inf if self._penalty < _MOST_PENALTY else 0)
            solution = self._resolve(_PRIMAL_SIMPLEX)
        timed_out = deadline.expired and not proven
        if violated or timed_out:
            if isinstance(self._loss, Entropy):  # so that more than the prior is feasible
                parts = zero_leakage_vertices(self._problem.shift, self._problem.prior)
                self._add(parts, *self._describe(sparse.csr_array(parts)))
            lp.set_bounds(self._slacks, 0, 0)
            solution = self._resolve(_DUAL_SIMPLEX)
        return Answer(self._mass(solution), bound, self._method, timed_out)

    def _resolve(self, strategy: int) -> Solution:
        self._lp.set_options(simplex_strategy=strategy)
        try:
            return self._lp.solve().require_optimal("The channel's linear program")
        except SolverError:  # a joint over many orders of magnitude; the repair mends the residue
            self._lp.set_options(
                simplex_strategy=_DUAL_SIMPLEX,
                primal_feasibility_tolerance=1e-7,
                dual_feasibility_tolerance=1e-6,
            )
        return self._lp.solve().require_optimal("The channel's linear program")

    def _describe(self, posteriors: sparse.csr_array) -> tuple[Floats, Floats]:
        """The loss of each posterior, and what it spends of each limit."""
        spent = np.maximum(posteriors @ self._problem.shift.T, 0) @ self._limit_rows.T
        spent[spent < 1e-12] = 0
        return self._loss.of(posteriors), spent

    def _add(self, posteriors: Floats, losses: Floats, spent: Floats) -> None:
        self._lp.add_columns(losses, np.hstack([posteriors, spent]).T)
        self._columns = np.vstack([self._columns, posteriors])

    def _best(self, reduced: Floats) -> tuple[Ints, float]:
        """The distinct candidates that would help most, and by how much the first would."""
        useful = np.flatnonzero(reduced < -2e-9)
        useful = useful[np.unique(reduced[useful].round(13), return_index=True)[1]]
        return useful[: 4 * self._n_states + 50], -float(reduced.min())

    def _forget(self, solution: Solution) -> None:
        """Drop the least promising candidates once there are many."""
        skipped, first, room = len(self._slacks), self._n_states + 1, 4 * self._n_states + 200
        reduced = solution.reduced_costs[skipped + first :]
        if len(reduced) > 2 * room:
            stale = first + np.flatnonzero(reduced > max(np.partition(reduced, room)[room], 1e-7))
            self._lp.delete_columns(skipped + stale)
            self._columns = self._columns[np.delete(np.arange(first + len(reduced)), stale)]

    def _mass(self, solution: Solution) -> Floats:
        weights = solution.x[len(self._slacks) :] / self._n_states
        used = np.flatnonzero(weights > 1e-15)
        posteriors = self._columns[used]
        mass = posteriors.T * weights[used]
        if isinstance(self._loss, ExpectedCost):
            decoded = (posteriors @ self._loss.matrix).argmin(axis=1)
            return mass @ np.eye(self._loss.matrix.shape[1])[decoded]
        return mass
