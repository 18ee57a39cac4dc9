"""Private choices: the best of a public list, and the keys that many people share."""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction

import numpy as np
from scipy.special import ndtri

from privlearn._core.arrays import Ints
from privlearn._core.randomness import Stream


def exponential_choice(
    scores: Ints, rate: Fraction, stream: Stream, allowed: Callable[[int], bool] = lambda _: True
) -> int:
    """A position, drawn with probability exactly proportional to ``exp(rate * score)``.

    No float is involved: a uniform position is kept with probability ``exp(-rate * gap)``, where
    the gap is to the best score. Only positions that are ``allowed`` come out. That test must not
    read the data and must pass for some position. It may be slow, as few positions are tested.
    """
    ranked = np.argsort(-scores, kind="stable").tolist()
    ranked = ranked[next(k for k, position in enumerate(ranked) if allowed(position)) :]
    best, coins = int(scores[ranked[0]]), _Coins(stream)
    while True:
        position = ranked[coins.below(len(ranked))]
        gap = best - int(scores[position])
        if coins.exp_minus(gap * rate.numerator, rate.denominator) and allowed(position):
            return position


def key_threshold(sigma: float, delta: float, keys: int = 1) -> float:
    """The noisy count of people that a key must pass, if the list of keys is not public.

    With Gaussian noise of ``sigma``, the chance that any of ``keys`` keys that one person alone
    holds passes it is below ``delta``. A millionth is held back for the sampler's error.
    """
    return 1 - sigma * (1 + 1e-6) * float(ndtri(delta / keys * (1 - 1e-6)))


class _Coins:
    """Exact draws from a stream's bits."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._bits = self._count = 0

    def below(self, limit: int) -> int:
        """A uniform integer from 0 to ``limit - 1``."""
        width = (limit - 1).bit_length()
        while True:
            while self._count < width:
                self._bits |= int.from_bytes(self._stream.read(256), "little") << self._count
                self._count += 2048
            draw = self._bits & ((1 << width) - 1)
            self._bits >>= width
            self._count -= width
            if draw < limit:
                return draw

    def exp_minus(self, numerator: int, denominator: int) -> bool:
        """True with probability ``exp(-numerator / denominator)``."""
        whole, rest = divmod(numerator, denominator)
        return all(self._series(1, 1) for _ in range(whole)) and self._series(rest, denominator)

    def _series(self, numerator: int, denominator: int) -> bool:
        """The same for a ratio x up to 1. Coins of chance x / 1, x / 2, ... are tossed in turn.

        The first k all succeed with chance ``x**k / k!``, so the first failure is at an odd toss
        with chance ``1 - x + x**2 / 2! - ...``.
        """
        toss = 1
        while self.below(denominator * toss) < numerator:
            toss += 1
        return toss % 2 == 1
