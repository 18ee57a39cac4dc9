"""Figures and their intervals, from noisy totals alone.

Values are in units in which the bounds are -1 and 1. Each function returns an array whose three
rows are the estimate and the two ends of its interval.
"""

from __future__ import annotations

import math

import numpy as np
from scipy.special import ndtri

from privlearn._core.arrays import Floats

BRANCHES, LEVELS = 16, 3
LEAVES = BRANCHES**LEVELS


def reach(scale: float, miss: float) -> float:
    """How far a sum of Laplace noises goes, but for a chance of ``miss``.

    ``scale`` is the root of the sum of their squared scales. Such a sum lies between the Laplace
    and the normal distribution of its variance, so the wider of those two is taken.
    """
    return scale * max(-math.log(miss), -math.sqrt(2) * float(ndtri(miss / 2)))


def around(noisy: Floats, distance: float) -> Floats:
    return np.array([noisy, noisy - distance, noisy + distance])


def ratio(total: Floats, count: Floats, scale: float, miss: float) -> Floats:
    """A mean, with Fieller's interval: each m for which ``total - m * count`` could be noise."""
    distance = reach(scale, miss)
    total, count, known = total / distance, count / distance, count > distance
    lead = np.where(known, count**2 - 1, 1.0)
    root = np.sqrt(total**2 + lead)
    low = np.where(known, (total * count - root) / lead, -1.0)
    high = np.where(known, (total * count + root) / lead, 1.0)
    return np.clip([total / np.maximum(count, 1 / distance), low, high], -1, 1)


def variance(squares: Floats, total: Floats, count: Floats, scale: float, miss: float) -> Floats:
    """``squares`` is the total of ``2 * value**2 - 1``, which also lies between -1 and 1."""
    mean, low, high = ratio(total, count, scale, miss / 2)
    nearest = np.clip(0, low, high)
    shifts = np.array([mean**2, np.maximum(low**2, high**2), nearest**2])
    return np.clip((ratio(squares, count, scale, miss / 2) + 1) / 2 - shifts, 0, 1)


def tree_of(leaves: Floats) -> Floats:
    """Each group's histogram at every level, from fine to coarse, side by side."""
    levels = [leaves]
    while len(levels) < LEVELS:
        levels.append(_parents(levels[-1]))
    return np.hstack(levels)


def cumulative_counts(tree: Floats) -> Floats:
    """The least-squares count below each edge of the leaves, from a noisy ``tree_of``."""
    levels = np.split(tree, np.cumsum([LEAVES // BRANCHES**k for k in range(LEVELS - 1)]), axis=1)
    weight = 1.0  # the variance of a node's estimate, as a share of the noise's
    for k in range(1, LEVELS):
        weight = BRANCHES * weight / (BRANCHES * weight + 1)
        levels[k] = weight * levels[k] + (1 - weight) * _parents(levels[k - 1])
    for k in reversed(range(LEVELS - 1)):
        gaps = (levels[k + 1] - _parents(levels[k])) / BRANCHES
        levels[k] = levels[k] + np.repeat(gaps, BRANCHES, axis=1)
    return np.hstack([np.zeros((len(tree), 1)), np.cumsum(levels[0], axis=1)])


def quantile(below: Floats, share: float, scale: float, miss: float) -> Floats:
    """Where ``share`` of the values lie below, with every leaf in which that could be."""
    excess = below - share * below[:, -1:]
    distance = reach(scale, miss) * np.sqrt(excess_variances(share))
    low = np.argmax((excess >= -distance)[:, 1:], axis=1)
    high = LEAVES - np.argmax((excess <= distance)[:, -2::-1], axis=1)
    # Noise makes the counts rise and fall. This is where they would cross if they were sorted.
    short = excess < 0
    under = np.max(excess, axis=1, where=short, initial=-1e300)
    over = np.min(excess, axis=1, where=~short, initial=1e300)
    middle = np.clip(short.sum(axis=1) - over / (over - under), 0, LEAVES)
    return np.array([middle, np.minimum(low, middle), np.maximum(high, middle)]) * 2 / LEAVES - 1


def excess_variances(share: float) -> Floats:
    """At each edge, the variance of the count below less ``share`` of all, over one node's.

    The weights of the leaves are split into what varies within the nodes of each level. Each part
    is measured by all the levels that are fine enough to see it.
    """
    edges = np.arange(LEAVES + 1)
    sizes = BRANCHES ** np.arange(LEVELS)[:, None]
    within = edges % sizes * (1 - edges % sizes / sizes)
    whole = edges * (1 - share) ** 2 + (LEAVES - edges) * share**2
    parts = np.diff(np.vstack([within, whole]), axis=0)
    return np.asarray((parts / sizes.cumsum(axis=0)).sum(axis=0))


def _parents(level: Floats) -> Floats:
    return np.asarray(level.reshape(len(level), -1, BRANCHES).sum(axis=2))
