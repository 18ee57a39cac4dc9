"""A wide block of continuous columns, moved as a whole.

Each group is mapped to the Bures-Wasserstein barycentre of all groups. Covariances are estimated
too poorly to be matched outright, so they may differ only in directions that beat a permutation of
the groups.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, special, stats

from privlearn._core.arrays import Floats, Ints
from privlearn.tv._erasure.columns import Cells, ColumnScale, Uniform
from privlearn.tv._tally import cross

WIDE = 12  # more continuous columns than this are a block
_PERMUTATIONS = 9
_MOST_DIRECTIONS = 64
_KNOTS = 41


@dataclass(frozen=True, eq=False, repr=False)
class WideBlock:
    """An affine map for each group, on standard scores.

    Attributes
    ----------
    columns : tuple of int
    knots : tuple of array
        For each column, some values and their scores. Two knots make a straight line; a column
        that is far from normal has more, and its scores are normal ones.
    signed : array
        1 for a column that has negative values, and else 0.
    means : array of shape (n_groups, n_columns)
    into, back : array
        From scores to the directions in which the groups differ, and back.
    maps : array of shape (n_groups, n_directions, n_directions)
    spread : array
        The root of everyone's covariance in those directions.
    """

    columns: tuple[int, ...]
    knots: tuple[Floats, ...]
    signed: Ints
    means: Floats
    into: Floats
    back: Floats
    maps: Floats
    spread: Floats

    def scores(self, cells: Sequence[Cells]) -> Floats:
        pairs = zip(self.knots, self.columns, strict=True)
        return np.array([_through(cells[k], *knots) for knots, k in pairs]).T

    def release(
        self, scales: Sequence[ColumnScale], cells: Sequence[Cells], groups: Ints, uniform: Uniform
    ) -> dict[int, Cells]:
        """The moved columns. In a row of the unknown group -1, the directions are drawn afresh."""
        scores = self.scores(cells)
        missing = np.isnan(scores)
        scores[missing] = _normal(int(missing.sum()), uniform)
        scores -= np.vstack([self.means, np.zeros(len(self.columns))])[groups]
        before = scores @ self.into
        after = np.empty_like(before)
        for group in np.unique(groups):
            own = before[groups == group]
            after[groups == group] = (
                own @ self.maps[group]
                if group >= 0
                else _normal(own.size, uniform).reshape(own.shape) @ self.spread
            )
        moved = scores.T + self.back.T @ (after - before).T
        released = {}
        for j, (k, knots) in enumerate(zip(self.columns, self.knots, strict=True)):
            numbers = _through(moved[j], *knots[::-1])
            released[k] = scales[k].rounded(numbers if self.signed[j] else np.abs(numbers))
            if scales[k].allows_missing:
                released[k][missing[:, j]] = np.nan
        return released


def block_columns(scales: Sequence[ColumnScale], cells: Sequence[Cells], groups: Ints) -> list[int]:
    """The continuous columns, if they are many. A shifted common value would name its group."""
    members = np.unique(groups, return_inverse=True)[1]

    def suits(scale: ColumnScale, column: Cells) -> bool:
        if not scale.numeric:
            return False
        missing = np.isnan(column)
        counts = np.unique(column[~missing], return_counts=True)[1]
        if counts.max() > max(2, 0.05 * counts.sum()) or missing.mean() > 0.2:
            return False
        gaps = cross(members, missing, (members.max() + 1, 2))
        return bool(not missing.any() or stats.chi2_contingency(gaps).pvalue > 0.001)

    chosen = [k for k, pair in enumerate(zip(scales, cells, strict=True)) if suits(*pair)]
    return chosen if len(chosen) > WIDE else []


def learn_block(
    columns: Sequence[int],
    cells: Sequence[Cells],
    groups: Ints,
    n_groups: int,
    min_rows: int,
    rng: np.random.Generator,
) -> WideBlock:
    knots = tuple(_knots(cells[k], groups, min_rows) for k in columns)
    scores = np.array([_through(cells[k], *line) for k, line in zip(columns, knots, strict=True)])
    scores = np.nan_to_num(scores.T)
    members = groups % (n_groups + 1)  # the rare groups come last, as one
    (n_rows, width), sizes = scores.shape, np.bincount(members, minlength=n_groups + 1)
    means = np.array([scores[members == g].sum(axis=0) / max(n, 1) for g, n in enumerate(sizes)])
    centred = scores - means[members]
    means = means[:-1] - scores.mean(axis=0)
    ridge = 1e-8 + 0.1 * (width / n_rows) ** 2
    pooled = centred.T @ centred / n_rows + ridge * np.eye(width)
    whiten, colour = _power(pooled, -0.5), _power(pooled, 0.5)
    white = centred @ whiten

    # James-Stein: a difference in means that chance explains would only add a leak on new rows.
    chance = min(width, n_rows) * (1 / np.maximum(sizes[:-1], 1) - 1 / n_rows)
    lengths = np.maximum(np.square(means @ whiten).sum(axis=1), 1e-300)
    means *= np.clip(1 - chance / lengths, 0, 1)[:, None]

    unequal = [_directions(white, members == g, rng) for g in range(n_groups)]
    found = np.hstack([whiten @ means.T, *unequal])
    span = linalg.orth(found, rcond=1e-3) if found.any() else np.empty((width, 0))
    projected, rank = white @ span, span.shape[1]
    common = projected.T @ projected / n_rows + 1e-9 * np.eye(rank)
    own = []
    for g in range(n_groups):  # shrunk by as many rows as there are directions
        rows = projected[members == g]
        own.append((rows.T @ rows + (rank + 1) * common) / (len(rows) + rank + 1))
    centre = _barycentre(own, sizes[:-1] / max(sizes[:-1].sum(), 1), common)
    into = whiten @ span
    return WideBlock(
        tuple(columns),
        knots,
        np.array([(cells[k] < 0).any() for k in columns], dtype=np.int64),
        means,
        into,
        span.T @ colour,
        np.array([_transport(cov, centre) for cov in own]).reshape(n_groups, rank, rank),
        _power((scores @ into).T @ (scores @ into) / n_rows, 0.5),
    )


def _directions(white: Floats, inside: np.ndarray, rng: np.random.Generator) -> Floats:
    """Where a group's variance is further from everyone's than any random group's of its size."""
    size = min(int(inside.sum()), 20_000)
    if size < 10:
        return np.empty((white.shape[1], 0))
    everyone = white.T @ white / len(white)

    def excess(rows: Floats) -> Floats:
        return rows.T @ rows / size - everyone

    shuffled = (white[rng.permutation(len(white))[:size]] for _ in range(_PERMUTATIONS))
    chance = np.array([np.linalg.eigvalsh(excess(rows)) for rows in shuffled])
    values, vectors = np.linalg.eigh(excess(white[inside][:size]))
    beyond = np.flatnonzero((values > chance.max()) | (values < chance.min()))
    return vectors[:, beyond[np.argsort(-np.abs(values[beyond]))[:_MOST_DIRECTIONS]]]


def _barycentre(covariances: Sequence[Floats], shares: Floats, centre: Floats) -> Floats:
    """The fixed point at which the groups' optimal maps average to the identity."""
    for _ in range(10 if len(covariances) else 0):
        mean = np.tensordot(shares, [_transport(centre, cov) for cov in covariances], 1)
        centre = mean @ centre @ mean
    return centre


def _transport(source: Floats, target: Floats) -> Floats:
    """The linear map between two centred normal distributions that moves points least."""
    root, inverse = _power(source, 0.5), _power(source, -0.5)
    return inverse @ _power(root @ target @ root, 0.5) @ inverse


def _power(matrix: Floats, exponent: float) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, 1e-20) ** exponent) @ vectors.T


def _knots(column: Cells, groups: Ints, min_rows: int) -> Floats:
    """Each knot is a mean of several records, never one record's value."""
    present = ~np.isnan(column)
    size = np.abs(column[present]).max(initial=1e-300)
    numbers, members = column[present] / size, groups[present] + 1
    n = len(numbers)
    if n < 2 * min_rows or not numbers.std():
        return np.array([[0, size], [0, 1]])
    means = np.bincount(members, numbers) / np.maximum(np.bincount(members), 1)
    within = numbers - means[members]
    within /= within.std() or 1
    skew, tails, chance = np.mean(within**2 * within), np.mean(np.square(within**2)) - 3, n**-0.5
    if abs(skew) < 0.25 + 8 * chance and abs(tails) < 0.75 + 16 * chance:
        return np.array([[numbers.mean() * size, (numbers.mean() + numbers.std()) * size], [0, 1]])
    furthest = special.ndtri(min_rows / 2 / n)
    ranks = special.ndtr(np.linspace(furthest, -furthest, _KNOTS)) * n - min_rows / 2
    starts = np.unique(np.clip(np.round(ranks), 0, n - min_rows).astype(np.int64))
    values = np.sort(numbers)[starts[:, None] + np.arange(min_rows)].mean(axis=1) * size
    return np.array([values, special.ndtri((starts + min_rows / 2) / n)])


def _through(points: Floats, xs: Floats, ys: Floats) -> Floats:
    if len(xs) == 2:
        return ys[0] + (points - xs[0]) * ((ys[1] - ys[0]) / (xs[1] - xs[0]))
    return np.interp(points, xs, ys)


def _normal(count: int, uniform: Uniform) -> Floats:
    return special.ndtri(np.maximum(uniform(count), 2.0**-54))
