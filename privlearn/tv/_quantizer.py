"""From rows to states. One quantizer serves both ``fit`` and ``transform``."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.cluster import KMeans

from privlearn._core.arrays import Floats, Ints, Mask
from privlearn.exceptions import DataError
from privlearn.tv._boosting import BoostedTrees, boost
from privlearn.tv._levels import Codebook, learn_levels
from privlearn.tv._records import lots

ROWS_PER_CELL = 25
"""The rows that a made-up state should have, on average, for each sensitive group."""
_MOST_BINS = 255
_MOST_BOOSTED_ROWS = 60_000
_MOST_CLUSTERED_ROWS = 20_000
_BLOCK = 2048


@dataclass(frozen=True, eq=False, repr=False)
class Combinations:
    """Each row of ``codes`` is a state, and any other combination has none."""

    codes: Ints

    def __len__(self) -> int:
        return len(self.codes)

    def assign(self, levels: Sequence[Codebook], codes: Sequence[Ints]) -> Ints:
        n = len(self)
        rows, known = np.zeros(len(codes[0]), dtype=np.int32), np.zeros(n, dtype=np.int32)
        for level, column, wanted in zip(levels, codes, self.codes.T, strict=True):
            table = np.full((n + 1, len(level) + 1), n, dtype=np.int32)
            table[known, wanted] = np.arange(n)
            rows, known = table[rows, column], table[known, wanted]
        return rows.astype(np.int64)


@dataclass(frozen=True, eq=False, repr=False)
class Clusters:
    """Each state is the rows nearest one centre.

    Distance is between the predictions of ``forests``, each multiplied by its ``stretch``. With
    no forests it is between the rows' own points.
    """

    centres: Floats
    forests: tuple[BoostedTrees, ...]
    stretch: Floats

    def __len__(self) -> int:
        return len(self.centres)

    def assign(self, levels: Sequence[Codebook], codes: Sequence[Ints]) -> Ints:
        states = np.empty(len(codes[0]), dtype=np.int64)
        pulls = self.centres.T
        if not self.forests:
            pulls = sparse.block_diag([sparse.csr_array(level.points) for level in levels]) @ pulls
            starts = np.cumsum([0] + [len(level) + 1 for level in levels[:-1]])
        halves = np.square(self.centres).sum(axis=1) / 2
        for start in range(0, len(states), _BLOCK):
            block = [column[start : start + _BLOCK] for column in codes]
            # Sparse products add in a fixed order, so a row's state never depends on its batch.
            if self.forests:
                rows = sparse.csr_array(_predictions(self.forests, self.stretch, block))
            else:
                cells = (np.column_stack(block) + starts).ravel()
                parts = np.ones(len(cells)), cells, np.arange(0, len(cells) + 1, len(block))
                rows = sparse.csr_array(parts, shape=(len(block[0]), len(pulls)))
            states[start : start + _BLOCK] = (rows @ pulls - halves).argmax(axis=1)
        return states


@dataclass(frozen=True, eq=False, repr=False)
class Quantizer:
    """The state ``len(quantizer)`` is for the rows that have none: they draw from ``p(u)``."""

    levels: tuple[Codebook, ...]
    states: Combinations | Clusters

    def __len__(self) -> int:
        return len(self.states)

    @property
    def exact(self) -> bool:
        """Whether each state is one combination of values."""
        return isinstance(self.states, Combinations) and all(level.exact for level in self.levels)

    def code(self, columns: Sequence[pd.Series]) -> list[Ints]:
        pairs = zip(self.levels, columns, strict=True)
        return [level.code(column, strict=self.exact) for level, column in pairs]

    def assign(self, codes: Sequence[Ints]) -> Ints:
        states = self.states.assign(self.levels, codes)
        if isinstance(self.states, Clusters):
            for level, column in zip(self.levels, codes, strict=True):
                if not level.pooled:
                    states[column == len(level)] = len(self)
        return states


def learn_quantizer(
    columns: Sequence[pd.Series],
    weights: Floats,
    *,
    n_groups: int,
    max_states: int,
    min_rows: int,
    goals: Sequence[Floats] = (),
) -> tuple[Quantizer, Mask]:
    """Keep each combination as a state if there are few, and else cluster the rows.

    With ``goals``, rows are clustered by what they predict of each, the first counting most.
    The mask is of the rows that grew the trees of the last goal.
    """
    n_rows = len(weights)
    n_made_up = int(np.clip(n_rows // (ROWS_PER_CELL * n_groups), min(2, max_states), max_states))
    alone = len(columns) == 1
    most_exact, n_bins = (max_states, n_made_up) if alone else (_MOST_BINS, _MOST_BINS)
    levels = tuple(learn_levels(column, min_rows, most_exact, n_bins) for column in columns)
    codes = [level.code(column) for level, column in zip(levels, columns, strict=True)]
    grew = np.zeros(n_rows, dtype=bool)
    states: Combinations | Clusters | None = _combinations(levels, codes, max_states, min_rows)
    if states is None:
        states, rows = _clusters(levels, codes, weights, goals, n_made_up, min_rows)
        grew[rows] = True
    return Quantizer(levels, states), grew


def _combinations(
    levels: Sequence[Codebook], codes: Sequence[Ints], max_states: int, min_rows: int
) -> Combinations | None:
    """The common combinations, unless they leave out too many rows."""
    rows = np.zeros(len(codes[0]), dtype=np.int64)
    found = np.zeros((1, 0), dtype=np.int64)
    for level, column in zip(levels, codes, strict=True):
        size = len(level) + 1
        rows, pairs = pd.factorize(rows * size + column, sort=True)
        found = np.column_stack([found[pairs // size], pairs % size])
        counts = np.bincount(rows)
        covered = np.sort(counts)[-max_states:].sum() / len(rows)
        if len(levels) > 1 and covered < 0.95:
            return None
    named = (found < [len(level) for level in levels]).all(axis=1)
    common = np.flatnonzero(named & (counts >= min_rows))
    common = np.sort(common[np.argsort(-counts[common], kind="stable")[:max_states]])
    needed = 0.75 if len(found) <= max_states else 0.95
    if len(levels) > 1 and counts[common].sum() < needed * len(rows):
        return None
    return Combinations(found[common])


def _clusters(
    levels: Sequence[Codebook],
    codes: Sequence[Ints],
    weights: Floats,
    goals: Sequence[Floats],
    n_states: int,
    min_rows: int,
) -> tuple[Clusters, Ints]:
    usable = np.ones(len(weights), dtype=bool)
    for level, column in zip(levels, codes, strict=True):
        usable &= level.pooled | (column < len(level))
    if usable.sum() < min_rows:
        raise DataError(
            f"Nearly every row has a value that fewer than {min_rows} rows share. Fit on more "
            "rows or fewer columns, or group the rare values."
        )
    order = np.flatnonzero(usable)[np.argsort(lots(0, int(usable.sum()), purpose=2))]
    some = order[:_MOST_BOOSTED_ROWS]
    learnt = [column[some] for column in codes]
    # The last goal is the attribute. Its model sees only half the rows, because states that
    # memorize it would be balanced on the fitted rows and leak on new ones.
    shares = [0.85] * (len(goals) - 1) + [0.5] * bool(goals)
    forests = tuple(
        boost(levels, learnt, goal[some], weights[some], share)
        for goal, share in zip(goals, shares, strict=True)
    )
    grew = some[: int(shares[-1] * len(some)) if goals else 0]

    width = sum(level.points.shape[1] for level in levels)
    some = order[: min(_MOST_CLUSTERED_ROWS, max(2000, 20_000_000 // width))]
    learnt = [column[some] for column in codes]
    spreads = [max(np.sqrt(forest.predict(learnt).var(axis=0).sum()), 1e-3) for forest in forests]
    stretch = 0.5 ** np.arange(len(forests)) / spreads
    if forests:
        points = _predictions(forests, stretch, learnt)
    else:
        points = np.hstack([level.points[code] for level, code in zip(levels, learnt, strict=True)])
    n_distinct = len(np.unique((points.round(5) * lots(0, points.shape[1], purpose=3)).sum(axis=1)))
    k_means = KMeans(min(n_states, n_distinct), n_init=1, max_iter=25, random_state=0)
    centres = k_means.fit(points, sample_weight=weights[some]).cluster_centers_.round(7)
    centres = centres[np.lexsort(centres.T[::-1])]
    least = max(min_rows, min(ROWS_PER_CELL, len(some) // (4 * len(centres))))
    while True:  # dropping a centre only adds rows to the others
        clusters = Clusters(centres, forests, stretch)
        sizes = np.bincount(clusters.assign(levels, learnt), minlength=len(centres))
        thin = np.argsort(sizes, kind="stable")[: min((sizes < least).sum(), len(centres) // 2)]
        if not len(thin):
            return clusters, grew
        centres = np.delete(centres, thin, axis=0)


def _predictions(forests: Sequence[BoostedTrees], stretch: Floats, codes: Sequence[Ints]) -> Floats:
    return np.hstack([f.predict(codes) * by for f, by in zip(forests, stretch, strict=True)])
