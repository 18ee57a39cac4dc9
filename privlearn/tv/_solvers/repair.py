"""From a solver's answer to a channel that is checked to keep its limits."""

from __future__ import annotations

import numpy as np

from privlearn._core.arrays import Floats, Mask
from privlearn.exceptions import AuditError, SolverError
from privlearn.tv._solvers.problem import ChannelProblem

ROUNDING = 1e-12
"""The leakage that floating point cannot tell from none."""


def safe_channel(problem: ChannelProblem, mass: Floats, epsilon: float, allowed: Mask) -> Floats:
    """A stochastic matrix near ``mass / p(y)`` that keeps the limits and makes only allowed moves.

    A limit above ``ROUNDING`` is kept exactly, where the allowed moves leave a way to.
    """
    if not np.isfinite(mass).all() or np.abs(mass.sum(axis=1) - problem.prior).max() > 1e-5:
        raise SolverError("The solver's answer is not a channel, so nothing is released.")
    channel = np.where(allowed, np.maximum(mass, 0), 0)
    empty = channel.sum(axis=1) == 0  # states lighter than the solver's tolerance
    channel[empty] = allowed[empty] * (channel.sum(axis=0) + 1e-300)
    channel /= channel.sum(axis=1, keepdims=True)

    limits = problem.limits(epsilon)
    targets = np.maximum(limits - ROUNDING / 100, ROUNDING / 10)
    excess = _excess(problem, channel, targets)
    if excess > 1e-7 and allowed.all():
        channel = _project(problem, channel, _excess(problem, channel, targets - ROUNDING / 20))
        excess = _excess(problem, channel, targets)
    open_to_all = allowed.all(axis=0)
    if excess > 0 and open_to_all.any():
        constant = np.where(open_to_all, problem.prior @ channel, -1).argmax()
        channel *= 1 - excess
        channel[:, constant] += excess
    if (problem.spent(channel) > limits + ROUNDING).any():
        raise AuditError(
            "The solver's channel leaks more than epsilon, so nothing is released. If the cost "
            "forbids moves, allow one output that every state may go to."
        )
    return channel


def _excess(problem: ChannelProblem, channel: Floats, targets: Floats) -> float:
    """The share by which all leaks must shrink."""
    return float(1 - (targets / np.maximum(problem.spent(channel), targets)).min())


def _project(problem: ChannelProblem, channel: Floats, share: float) -> Floats:
    """Remove ``share`` of every leak by a least-squares step.

    Near epsilon 0 a tiny residue is most of the leakage, and mixing it away with a constant
    output would cost most of the utility.
    """
    step = np.linalg.lstsq(problem.shift, (problem.shift * problem.prior) @ channel, rcond=1e-10)[0]
    moved = channel - share * step / problem.prior[:, None]
    moved -= np.minimum(moved.min(axis=0), 0)  # the same for every state, so it leaks nothing
    if np.abs(moved - channel).max() > share:
        return channel
    return moved / moved.sum(axis=1, keepdims=True)
