"""The constraints of the channel problem, and the losses that it minimizes."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import entr

from privlearn._core.arrays import Floats

LN2 = float(np.log(2))
LP_OPTIONS: dict[str, Any] = {
    "primal_feasibility_tolerance": 1e-9,
    "dual_feasibility_tolerance": 1e-9,
    "small_matrix_value": 1e-12,
    "presolve": "off",
}


@dataclass(frozen=True, eq=False, repr=False)
class ChannelProblem:
    """A joint ``p(x, y)`` with no empty row or column.

    With ``q[y, u] = p(y, u)``, group ``x`` leaks ``sum_u max(0, shift[x] @ q[:, u])``. That is
    ``p(x)`` times the distance of ``p(u | x)`` from ``p(u)``, and the groups sum to ``T(X; U)``.

    Attributes
    ----------
    caps : array of shape (n_groups,) or None
        The most that each group may leak.
    """

    joint: Floats
    caps: Floats | None = None

    @cached_property
    def prior(self) -> Floats:
        """``p(y)``."""
        return self.joint.sum(axis=0)

    @cached_property
    def shift(self) -> Floats:
        """``p(x | y) - p(x)``."""
        return self.joint / self.prior - self.joint.sum(axis=1, keepdims=True)

    def limit_rows(self) -> Floats:
        """The matrix that takes the groups' leaks to the quantities that are limited."""
        total = np.ones((1, len(self.joint)))
        return total if self.caps is None else np.vstack([total, np.eye(len(self.joint))])

    def limits(self, epsilon: float) -> Floats:
        return np.array([epsilon]) if self.caps is None else np.append(epsilon, self.caps)

    def spent(self, channel: Floats) -> Floats:
        """What ``channel`` uses of each limit."""
        leaks = np.maximum((self.shift * self.prior) @ channel, 0).sum(axis=1)
        return self.limit_rows() @ leaks


@dataclass(frozen=True, eq=False, repr=False)
class ExpectedCost:
    """The expected ``matrix[y, u]``. Each row's least entry is 0, and ``inf`` forbids a move."""

    matrix: Floats

    def of(self, posteriors: sparse.csr_array) -> Floats:
        return (posteriors @ self.matrix).min(axis=1)


@dataclass(frozen=True, eq=False, repr=False)
class Variance:
    """The variance of ``points[y]`` that is left once the output is known."""

    points: Floats

    def of(self, posteriors: sparse.csr_array) -> Floats:
        squares = posteriors @ np.square(self.points).sum(axis=1)
        return np.maximum(squares - np.square(posteriors @ self.points).sum(axis=1), 0)


@dataclass(frozen=True)
class Entropy:
    """The bits of ``H(Y | U)``."""

    def of(self, posteriors: sparse.csr_array) -> Floats:
        terms = posteriors.copy()
        terms.data = entr(terms.data) / LN2
        return terms.sum(axis=1)


Loss = ExpectedCost | Variance | Entropy


@dataclass(frozen=True, eq=False, repr=False)
class Answer:
    """``mass[y, u] = p(y, u)`` up to solver tolerance, and a lower bound on the least loss."""

    mass: Floats
    bound: float
    method: str
    timed_out: bool = False


def tolerance(loss: float) -> float:
    """The gap within which a loss, on a scale of about 1, counts as proven optimal."""
    return 1e-8 + 1e-6 * abs(loss)
