"""Which method solves which problem."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from itertools import accumulate

import numpy as np
from scipy import sparse

from privlearn._core.arrays import Floats
from privlearn._core.progress import Deadline
from privlearn.tv._solvers import pricing
from privlearn.tv._solvers.column_generation import ColumnGeneration
from privlearn.tv._solvers.direct import DirectSolver
from privlearn.tv._solvers.entropy_bound import MOST_PRICE, least_reduced_entropy
from privlearn.tv._solvers.problem import Answer, ChannelProblem, Entropy, ExpectedCost, Loss
from privlearn.tv._solvers.repair import ROUNDING
from privlearn.tv._solvers.vertices import count_systems

MOST_SYSTEMS = 1_500_000
MOST_DIRECT_ENTRIES = 40_000


class Solver:
    """Solves one problem at any epsilon, each time starting from the last solution."""

    def __init__(self, problem: ChannelProblem, loss: Loss) -> None:
        self._problem, self._loss = problem, loss

    def solve(self, epsilon: float, deadline: Deadline) -> Answer:
        problem, loss = self._problem, self._loss
        n_states = len(problem.prior)
        if isinstance(loss, ExpectedCost):
            best = np.eye(loss.matrix.shape[1])[loss.matrix.argmin(axis=1)]
        else:
            best = np.eye(n_states)
        spent, limits = problem.spent(best), problem.limits(epsilon)
        if (spent <= np.maximum(limits, ROUNDING / 10)).all():
            return Answer(problem.prior[:, None] * best, 0.0, "identity")
        if n_states == 2 and not (isinstance(loss, ExpectedCost) and loss.matrix.shape[1] > 2):
            share = float((limits[spent > 0] / spent[spent > 0]).min())
            if not isinstance(loss, ExpectedCost) or np.isfinite(loss.matrix).all():
                return _reveal_or_erase(problem, loss, best, share)
        general = self._general
        searched = isinstance(general, ColumnGeneration) and not general.bounded
        answer = general.solve(epsilon, deadline.share(0.6) if searched else deadline)
        if isinstance(general, DirectSolver) or not searched or len(problem.joint) == 2:
            return answer
        bound = self._relaxed.solve(epsilon, deadline).bound
        if isinstance(loss, Entropy):
            bound = max(bound, self._entropy_bound(general, deadline))
        return replace(answer, bound=bound)

    def _entropy_bound(self, solved: ColumnGeneration, deadline: Deadline) -> float:
        """Aim within 1% of the information kept, for a few times as long as the search took."""
        prior, shift = self._problem.prior, self._problem.shift
        kept = float(self._loss.of(sparse.csr_array(prior[None]))[0]) - solved.dual_value
        allowed = Deadline(min(deadline.remaining, 2 + 5 * deadline.elapsed))
        state_duals = solved.state_duals
        if solved.prices.max() > MOST_PRICE:
            # Near epsilon 0 the duals drift along the rows of shift, which the prior does not see.
            state_duals = (
                state_duals
                - np.linalg.lstsq(shift.T, state_duals - state_duals @ prior, rcond=1e-10)[0]
                @ shift
            )
        enough = -max(0.009 * kept, 0.005)
        return solved.dual_value + least_reduced_entropy(
            shift, state_duals, solved.prices, enough, allowed
        )

    @cached_property
    def _general(self) -> DirectSolver | ColumnGeneration:
        problem, loss = self._problem, self._loss
        shift = problem.shift
        systems = [] if isinstance(loss, ExpectedCost) else count_systems(shift)
        n_sizes = sum(total <= MOST_SYSTEMS for total in accumulate(systems))
        pricer: pricing.Pricer
        if isinstance(loss, ExpectedCost):
            small = (len(shift) - 1) * loss.matrix.size <= MOST_DIRECT_ENTRIES
            if small or not np.isfinite(loss.matrix).all():
                return DirectSolver(problem, loss)
            pricer = pricing.CostPricer(shift, loss)
        elif n_sizes == len(systems):
            pricer = pricing.VertexPricer(shift, loss, n_sizes)
            return ColumnGeneration(problem, loss, pricer, "vertices")
        elif isinstance(loss, Entropy):
            pricer = pricing.EntropyPricer(shift, pricing.VertexPricer(shift, loss, n_sizes))
        elif loss.points.shape[1] == 1:
            pricer = pricing.LinePricer(shift, loss)
        else:
            pricer = pricing.CentroidPricer(shift, loss)
        return ColumnGeneration(problem, loss, pricer, "column generation")

    @cached_property
    def _relaxed(self) -> Solver:
        """The problem with the groups merged into two, whose optimum bounds this one's."""
        problem = self._problem
        side = (
            np.linalg.svd(problem.shift * np.sqrt(problem.prior), full_matrices=False)[0][:, 0] > 0
        )
        merge = np.array([side, ~side], dtype=float)
        caps = None if problem.caps is None else merge @ problem.caps
        return Solver(ChannelProblem(merge @ problem.joint, caps), self._loss)


def _reveal_or_erase(problem: ChannelProblem, loss: Loss, best: Floats, share: float) -> Answer:
    """With two states it is best to reveal a ``share`` of the records and erase the rest."""
    prior = problem.prior
    mass = share * prior[:, None] * best
    if isinstance(loss, ExpectedCost):
        mass[:, (prior @ loss.matrix).argmin()] += (1 - share) * prior
    else:
        mass = np.column_stack([mass, (1 - share) * prior])
    return Answer(
        mass, (1 - share) * float(loss.of(sparse.csr_array(prior[None]))[0]), "closed form"
    )
