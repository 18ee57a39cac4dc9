"""The only way from exact counts to anything else, and the account of what each step costs.

Costs are in Gaussian differential privacy, where the squares of the steps' ``mu`` add. A step's
*share* is its part of the whole fit's ``mu ** 2``.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from privlearn._core.arrays import Floats, Ints
from privlearn._core.randomness import Stream
from privlearn.exceptions import AuditError
from privlearn.noise._sampler import SAMPLERS
from privlearn.noise._selection import exponential_choice

# The calibration allows for the sampler's error in this many steps.
MOST_STEPS = 1 << 13
# A choice whose log odds move by at most r has a mu of at most r times this: sqrt(pi / 8), up.
MU_OF_RANGE = Fraction(62_665_707, 10**8)


class Spending(NamedTuple):
    """One use of the data: its purpose, the columns that it read, and its cost."""

    purpose: str
    columns: tuple[int, ...]
    mu: float


class Accountant:
    """Spends ``mu`` step by step, and refuses a step that would pass it."""

    def __init__(self, mu: float, stream: Stream) -> None:
        self.mu = mu
        self.steps: list[Spending] = []
        self._stream = stream
        self._spent = Fraction(0)

    @property
    def left(self) -> float:
        """The share that is not yet spent, rounded down."""
        return max(float(1 - self._spent / Fraction(self.mu) ** 2) - 1e-12, 0.0)

    def sigma(self, share: float) -> float:
        """The standard deviation of the noise that ``share`` buys."""
        return 1 / (self.mu * math.sqrt(share))

    def measure(
        self, counts: Ints, share: float, purpose: str, *columns: int, unit: int = 1
    ) -> Floats:
        """``counts / unit`` with noise. One row changes one of ``counts``, by at most ``unit``."""
        sigma = self.sigma(share)
        stream = self._spend(1 / Fraction(sigma), purpose, columns, counts)
        sampler = SAMPLERS["gaussian"]
        steps, widths = sampler.grid(np.array([sigma * unit]))
        if steps[0] > 1:
            raise AuditError("The noise is too wide for whole counts to lie on its grid.")
        points = counts.reshape(1, -1) / steps[0]
        sampler.add(points, widths, stream)
        return points[0] * steps[0] / unit

    def select(
        self, scores: Ints, sensitivity: int, share: float, allowed: Callable[[int], bool]
    ) -> int:
        """The position of a high score. One row moves each score by at most ``sensitivity``."""
        mu = 1 / Fraction(self.sigma(share))
        stream = self._spend(mu, "selection", (), scores)
        return exponential_choice(scores, mu / MU_OF_RANGE / (2 * sensitivity), stream, allowed)

    def generator(self) -> np.random.Generator:
        """Randomness for work on noisy values. It tells nothing of the noise."""
        return np.random.default_rng(self._stream.child("generator", len(self.steps)).words(4))

    def _spend(self, mu: Fraction, purpose: str, columns: tuple[int, ...], read: Ints) -> Stream:
        if self._spent + mu**2 > Fraction(self.mu) ** 2 or len(self.steps) >= MOST_STEPS:
            raise AuditError("A step of the fit would pass its budget, so nothing was released.")
        self._spent += mu**2
        self.steps.append(Spending(purpose, tuple(map(int, columns)), float(mu)))
        # A seeded stream moves on with all that was read, so other data gets other noise.
        self._stream = self._stream.child(purpose, float(mu), read)
        return self._stream.child("noise")
