"""Private bins for one column.

A column's *cells* are public: its categories, or the points of a fine grid, and one more for
whatever is neither. Noisy counts gather cells into *leaves*, which keep the column's own shape,
and leaves into the few *bins* that the model relates to other columns. Cells of different *kinds*
are told apart by a rule on what cannot occur, and never share a leaf or a bin.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from privlearn._core.arrays import Floats, Ints, Mask

MOST_CATEGORY_BINS, MOST_NUMBER_BINS = 100, 32
# In standard deviations of the noise: the least bin, and a count that is surely not of nobody.
LEAST_BIN, SURE = 3.5, 4.0
LEVELS = 4  # of splitting

# Counts that one row changes in one place by one, to the same with noise of a known deviation.
Measure = Callable[[Ints], Floats]


@dataclass(eq=False)
class Binning:
    """One column's leaves and bins.

    Attributes
    ----------
    bin_of_cell : ndarray
    kinds, estimate, variance : ndarray
        Each bin's kind, unbiased noisy count, and the variance of that.
    bin, low, high, mass, noise : ndarray
        Each leaf's bin, range of values or category, noisy count and the variance of that. The
        range is NaN for missing values. A mass of minus infinity is taken to be nobody.
    """

    bin_of_cell: Ints
    kinds: Ints
    estimate: Floats
    variance: Floats
    bin: Ints
    low: Floats
    high: Floats
    mass: Floats
    noise: Floats

    def weights(self, totals: Floats) -> Floats:
        """Each leaf's share of its bin, if the bins hold ``totals`` rows."""
        weights = np.zeros(len(self.bin))
        for k, total in enumerate(totals):
            inside = self.bin == k
            weights[inside] = project(self.mass[inside], max(total, 1e-3))
            weights[inside] /= weights[inside].sum()
        return weights


def sums(groups: Ints, values: Floats) -> Floats:
    """The sum of the ``values`` of each group."""
    return np.bincount(groups, values).astype(np.float64)


def project(noisy: Floats, total: float) -> Floats:
    """The nearest counts that are not negative and add up to ``total``, which is above 0."""
    if not np.isfinite(noisy).any():
        return np.full(len(noisy), total / len(noisy))
    ranked = np.sort(noisy)[::-1]
    shift = ((np.cumsum(ranked) - total) / np.arange(1, len(ranked) + 1)).max()
    return np.maximum(noisy - shift, 0.0)


def bin_categories(noisy: Floats, sigma: float, kinds: Ints) -> Binning:
    """A bin for each common category, and one for the rare ones of each kind.

    The last of ``noisy`` counts undeclared values. They come out as declared ones.
    """
    declared, n = noisy[:-1], len(noisy) - 1
    rank = np.argsort(np.argsort(-declared))
    alone = ((declared >= LEAST_BIN * sigma) & (rank < MOST_CATEGORY_BINS)) | (rank == 0)
    bins = np.unique(np.where(alone, np.arange(n), n + kinds), return_inverse=True)[1]
    commonest = declared.argmax()
    codes, leaf_bins, of_cell = np.arange(n), bins, np.append(bins, bins[commonest])
    if noisy[-1] > SURE * sigma:
        of_cell[-1] = bins.max() + 1
        stand_ins = np.flatnonzero(kinds == kinds[commonest])
        codes = np.append(codes, stand_ins)
        leaf_bins = np.append(bins, np.full(len(stand_ins), of_cell[-1]))
    mass = declared[codes]
    mass[n:] = np.maximum(mass[n:], 0) * noisy[-1] / max(np.maximum(mass[n:], 0).sum(), 1.0)
    bin_kinds = np.empty(of_cell.max() + 1, np.int64)
    bin_kinds[leaf_bins] = kinds[codes]
    totals = sums(of_cell, noisy), sums(of_cell, np.full(n + 1, sigma**2))
    values, noise = codes.astype(float), np.full(len(codes), sigma**2)
    return Binning(of_cell, bin_kinds, *totals, leaf_bins, values, values, mass, noise)


def bin_numbers(
    exact: Ints,
    points: Floats,
    kinds: Ints,
    measure: Measure,
    sigma: float,
    rows: float,
    missing: bool | None,
) -> Binning:
    """Bins for a number, from at most ``LEVELS + 1`` calls of ``measure``.

    ``exact`` and ``kinds`` have an entry for each of ``points`` and one for missing values. Those
    get a bin if ``missing``, or if it is None and they are surely there.
    """
    noisy = measure(exact)
    if len(points) <= np.clip(rows / (3 * sigma), 12, 256):
        leaf, mass, noise = np.arange(len(points)), noisy[:-1], np.full(len(points), sigma**2)
        live = np.ones(len(points), bool)
    else:
        leaf, mass, noise, live = _leaves(exact[:-1], noisy, points, kinds, measure, sigma, rows)
    low, high = np.full(len(mass), np.inf), np.full(len(mass), -np.inf)
    np.minimum.at(low, leaf, points)
    np.maximum.at(high, leaf, points)
    leaf_kinds = np.empty(len(mass), np.int64)
    leaf_kinds[leaf] = kinds[:-1]
    order = np.argsort(low / 2 + high / 2)
    most = int(np.clip(2 * (rows / sigma) ** (1 / 3), 2, MOST_NUMBER_BINS))
    bins = np.empty(len(mass), np.int64)
    trusted = np.where(live, np.maximum(mass, 0), 0)
    bins[order] = _merge(trusted[order], leaf_kinds[order], most, LEAST_BIN * sigma)
    of_cell = np.append(bins[leaf], np.bincount(bins, trusted).argmax())
    if noisy[-1] > SURE * sigma if missing is None else missing:
        of_cell[-1] = bins.max() + 1
        bins, leaf_kinds = np.append(bins, of_cell[-1]), np.append(leaf_kinds, kinds[-1])
        low, high, live = np.append(low, np.nan), np.append(high, np.nan), np.append(live, True)
        mass, noise = np.append(mass, noisy[-1]), np.append(noise, sigma**2)
    bin_kinds = np.empty(bins.max() + 1, np.int64)
    bin_kinds[bins] = leaf_kinds
    totals = sums(bins, mass), sums(bins, noise)
    mass = np.where(live, mass, -np.inf)
    return Binning(of_cell, bin_kinds, *totals, bins, low, high, mass, noise)


def _leaves(
    exact: Ints,
    noisy: Floats,
    points: Floats,
    kinds: Ints,
    measure: Measure,
    sigma: float,
    rows: float,
) -> tuple[Ints, Floats, Floats, Mask]:
    """A leaf for each point mass, and intervals for the rest that are split where rows are dense.

    Returns each point's leaf, and each leaf's count, its variance, and whether it is believed.
    """
    n = len(points)
    # Point masses are expected at the bounds and at zero, so those need less evidence.
    likely = (points == 0) | (points == points[0]) | (points == points[-1])
    spike = noisy[:-1] > sigma * np.where(likely, 3.0, -ndtri(0.01 / n))
    apart = spike | likely
    rest = np.where(apart, 0, exact)
    spread = max(rows - noisy[:-1][spike].sum() - max(noisy[-1], 0), sigma)
    starts = np.union1d(
        _first_cuts(points, int(np.clip(spread / (4 * sigma), 4, 16))),
        np.flatnonzero(np.diff(kinds[:-1])) + 1,
    )
    alone, mass, noise = noisy[:-1][apart], np.zeros(0), np.zeros(0)
    parents = None
    for level in range(LEVELS):
        # The points kept apart are other rows than the intervals', so counting them is free.
        both = measure(np.concatenate([np.add.reduceat(rest, starts), exact[apart]]))
        alone += (both[len(starts) :] - alone) / (level + 2)
        mass, noise = _reconciled(both[: len(starts)], sigma**2, parents, mass, noise)
        widths = np.diff(starts, append=n)
        pieces = np.clip(mass // (4 * sigma), 1, np.minimum(widths, 16)).astype(np.int64)
        coarse = (pieces > 1) & (mass > spread / (5 if level else 50))
        if level == LEVELS - 1 or not coarse.any():
            break
        parents = np.repeat(np.arange(len(starts)), pieces)
        piece = np.arange(len(parents)) - np.repeat(np.cumsum(pieces) - pieces, pieces)
        starts = starts[parents] + piece * widths[parents] // pieces[parents]
    leaf = np.repeat(np.arange(len(starts)), widths)
    leaf[apart] = len(starts) + np.arange(apart.sum())
    mass = np.append(mass, alone)
    noise = np.append(noise, np.full(len(alone), sigma**2 / (level + 2)))
    # Noise alone would scatter rows over the empty part of loose bounds.
    strong = mass > 2.5 * np.sqrt(noise)
    strong[mass.argmax()] = True
    inside = np.flatnonzero(strong[leaf])[[0, -1]]
    live = strong.copy()
    live[leaf[max(inside[0] - 1, 0) : inside[1] + 2]] = True
    used, leaf = np.unique(leaf, return_inverse=True)
    return leaf, mass[used], noise[used], live[used]


def _first_cuts(points: Floats, pieces: int) -> Ints:
    """Even intervals, or ones that widen away from zero if the bounds are those of an amount."""
    low, high = points[0], points[-1]
    edges = np.linspace(low, high, pieces + 1)
    if low <= high / 20 and high >= low / 20:
        first, last = np.sign([low, high]) * np.sqrt(np.abs([low, high]))
        roots = np.linspace(first, last, pieces + 1)
        edges = roots * np.abs(roots)
    return np.union1d([0], np.minimum(np.searchsorted(points, edges[1:-1]), len(points) - 1))


def _reconciled(
    noisy: Floats, variance: float, parents: Ints | None, above: Floats, above_noise: Floats
) -> tuple[Floats, Floats]:
    """Least-squares counts and variances of intervals, given those of the ones they split."""
    if parents is None:
        return noisy, np.full(len(noisy), variance)
    gain = variance / (np.bincount(parents) * variance + above_noise)
    gap = above - np.bincount(parents, noisy)
    return noisy + (gain * gap)[parents], variance * (1 - gain[parents])


def _merge(mass: Floats, kinds: Ints, most: int, least: float) -> Ints:
    """Join neighbouring leaves by Ward's rule on their normal scores. Returns each one's bin.

    A point mass lies far from its neighbours in rank, so it keeps a bin to itself.
    """
    mass = mass + 1e-3 * least
    score = ndtri((np.cumsum(mass) - mass / 2) / mass.sum())
    first = np.arange(len(mass))
    n = len(mass)
    while len(mass) > 1:
        cost = mass[:-1] * mass[1:] / (mass[:-1] + mass[1:]) * np.diff(score) ** 2
        cost[kinds[:-1] != kinds[1:]] = np.inf
        if len(mass) <= most:
            cost[np.minimum(mass[:-1], mass[1:]) >= least] = np.inf
        k = int(cost.argmin())
        if cost[k] == np.inf:
            break
        score[k] = np.average(score[k : k + 2], weights=mass[k : k + 2])
        mass[k] += mass[k + 1]
        mass, score, kinds, first = (np.delete(x, k + 1) for x in (mass, score, kinds, first))
    return np.repeat(np.arange(len(first)), np.diff(first, append=n))
