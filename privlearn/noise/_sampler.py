"""Laplace and Gaussian noise on the integers. docs/noise-argument.md gives the argument.

The target gives the integer ``n`` a probability proportional to ``2 ** -(x ** power)``, where
``x = |n + 1/2| / unit``: power 1 is Laplace and power 2 Gaussian. It is drawn by rejection.

- One *lap*, from 0 to where the density has halved 16 times, is cut into stairs on both sides.
  A stair is ``width`` integers wide, and the width alone sets the scale, so one table serves
  every epsilon.
- An alias table picks a stair's *slab* (the rectangle under the curve), its *cap* (a thin box
  around the curve), one more lap, or a retry. A second word picks an integer in the stair.
- A point of a slab is kept at once. A point of a cap is kept if it lies under the curve.
- Laps have no limit, so every integer can come out.
"""

from __future__ import annotations

import math
from fractions import Fraction
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from privlearn._core.arrays import Floats, Ints
from privlearn._core.randomness import Stream
from privlearn.noise._alias import WORDS, AliasTable

STAIRS = 2000
LAP_HALVINGS = 16
# Symbols: a slab is its stair, from -STAIRS to STAIRS - 1, and a cap is its stair plus CAP.
CAP, LAP, RETRY = 2 * STAIRS, 3 * STAIRS, 3 * STAIRS + 1
WIDTH_BITS = 38

# Every probability is within a factor exp(ERROR) of the target's.
ERROR = 2.0**-45
# A step of the grid is at most this share of the scale.
STEP = 2.0**-45


class Sampler:
    """The tables for one shape of noise, and the draws from them.

    Attributes
    ----------
    power : int
    stairs_a_unit : int
        The stairs within which the density first halves.
    stairs_a_scale : float
        The stairs in one Laplace scale, or one standard deviation.
    slabs, caps : ndarray of shape (STAIRS,)
        The whole number of words that pick each slab and each cap, on either side of zero.
    height : float
        The density at zero, in words a stair.
    """

    def __init__(self, power: int) -> None:
        self.power = power
        self.stairs_a_unit = STAIRS // round(LAP_HALVINGS ** (1 / power))
        self.stairs_a_scale = self.stairs_a_unit / (power * math.log(2)) ** (1 / power)
        edges = np.exp2(-((np.arange(STAIRS + 1) / self.stairs_a_unit) ** power))
        self.height = (WORDS - (WORDS >> LAP_HALVINGS - 1)) / (2 * math.fsum(edges[:-1]))
        self.slabs = np.floor(self.height * edges[1:] * (1 - 2.0**-40))
        self.caps = np.ceil(self.height * edges[:-1] * (1 + 2.0**-40)) - self.slabs

    @cached_property
    def table(self) -> AliasTable:
        sides = (self.slabs[::-1], self.slabs, self.caps[::-1], self.caps)
        weights = [*map(int, np.concatenate(sides)), WORDS >> LAP_HALVINGS]
        return AliasTable.build(range(-STAIRS, RETRY + 1), [*weights, WORDS - sum(weights)])

    def grid(self, scales: Floats) -> tuple[Floats, NDArray[np.uint64]]:
        """The step (a power of two) and stair width that give at least each of ``scales``."""
        fraction, exponent = np.frexp(scales / self.stairs_a_scale)
        widths = np.floor(np.ldexp(fraction, WIDTH_BITS + 1)).astype(np.uint64) + np.uint64(1)
        return np.ldexp(1.0, exponent - WIDTH_BITS - 1), widths

    def add(self, points: Floats, widths: NDArray[np.uint64], stream: Stream) -> None:
        """Add noise to whole-numbered ``points`` in place, with one width for each row.

        Each result is the exact integer sum, rounded once to a float.
        """
        noise, special, kinds = self._propose(widths, points.shape[1], stream)
        where = np.divmod(special, points.shape[1])
        sums = self.settle(points[where], noise[where], kinds, widths[where[0]], stream)
        points += noise  # within one lap, noise is below 2**53 and so an exact float
        points[where] = sums

    def settle(
        self, points: Floats, noise: Ints, kinds: Ints, widths: NDArray[np.uint64], stream: Stream
    ) -> Floats:
        """The noisy values of ``points`` whose first attempt drew ``kinds`` other than a slab."""
        refused, lapped = self._judge(noise, kinds, widths, stream)
        far = {}
        while True:
            for index in lapped.tolist():
                value = self._tail(int(widths[index]), stream)
                if value is None:
                    refused = np.append(refused, index)
                else:
                    far[index] = float(int(points[index]) + value)
            if not refused.size:
                break
            noise[refused], still, lapped = self._attempt(widths[refused], stream)
            refused, lapped = refused[still], refused[lapped]
        sums = points + noise
        for index, total in far.items():
            sums[index] = total
        return sums

    def cap_chance(self, noise: Ints, widths: Ints) -> Floats:
        """The share of a cap's height that lies under the curve at each of ``noise``."""
        distance = np.abs(noise + 0.5)
        stair = np.maximum(noise, ~noise) // widths
        curve = self.height * np.exp2(-((distance / (self.stairs_a_unit * widths)) ** self.power))
        return (curve - self.slabs[stair]) / self.caps[stair]

    def tail_chance(self, noise: int, laps: int, width: int) -> tuple[int, int, float]:
        """Where ``noise`` lands after ``laps``, and the chance of keeping it there.

        The chance is that of some fair coins all falling heads, times a float from 1/2 to 1,
        so that it keeps its relative precision however small it is.
        """
        moved = noise + laps * STAIRS * width * (1 if noise >= 0 else -1)
        drop = abs(2 * moved + 1) ** self.power - abs(2 * noise + 1) ** self.power
        halvings = Fraction(drop, (2 * self.stairs_a_unit * width) ** self.power)
        coins, rest = divmod(halvings - laps * LAP_HALVINGS, 1)
        return moved, coins, 2.0 ** -float(rest)

    def _propose(
        self, widths: NDArray[np.uint64], length: int, stream: Stream
    ) -> tuple[Ints, Ints, Ints]:
        """Draw ``length`` values a width: the noise, where it is no slab's, and those symbols."""
        size = len(widths) * length
        width = widths[:, None]
        symbols = self.table.look_up(stream.words(size)).reshape(-1, length)
        offsets = stream.words(size).reshape(-1, length) // (np.uint64(WORDS - 1) // width)
        outside = offsets >= width  # the few words that would make some offsets likelier
        special = ((symbols >= STAIRS) | outside).reshape(-1).nonzero()[0]
        kinds = symbols.reshape(-1)[special]
        if special.size:
            kinds[outside.reshape(-1)[special] & (kinds != LAP)] = RETRY
        noise = symbols
        noise *= width.view(np.int64)
        noise += offsets.view(np.int64)
        return noise, special, kinds

    def _judge(
        self, noise: Ints, kinds: Ints, widths: NDArray[np.uint64], stream: Stream
    ) -> tuple[Ints, Ints]:
        """Which of these proposals are refused, and which lap. Caps move to their stairs."""
        if not kinds.size:
            return kinds, kinds
        capped, refused = kinds < LAP, kinds != LAP
        cap_widths = widths.view(np.int64)[capped]
        noise[capped] = caps = noise[capped] - CAP * cap_widths
        refused[capped] = stream.uniform(caps.size) >= self.cap_chance(caps, cap_widths)
        return refused.nonzero()[0], (kinds == LAP).nonzero()[0]

    def _attempt(self, widths: NDArray[np.uint64], stream: Stream) -> tuple[Ints, Ints, Ints]:
        """Try once for each width: the noise, and where it is refused or laps."""
        noise, special, kinds = self._propose(widths, 1, stream)
        noise = noise[:, 0]
        if not special.size:
            return noise, special, special
        unsettled = noise[special]
        refused, lapped = self._judge(unsettled, kinds, widths[special], stream)
        noise[special] = unsettled
        return noise, special[refused], special[lapped]

    def _tail(self, width: int, stream: Stream) -> int | None:
        """Finish an attempt that has drawn one lap. None if it is refused."""
        laps = 1
        while True:
            noise, refused, lapped = self._attempt(np.array([width], np.uint64), stream)
            if not lapped.size:
                break
            laps += 1
        if refused.size:
            return None
        moved, coins, chance = self.tail_chance(int(noise[0]), laps, width)
        heads = int.from_bytes(stream.read(coins // 8 + 1), "little") % (1 << coins) == 0
        return moved if heads and stream.uniform(1)[0] < chance else None


SAMPLERS = {"laplace": Sampler(1), "gaussian": Sampler(2)}
