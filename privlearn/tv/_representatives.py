"""The rows that stand for states and outputs. None of them is a rare record of the fit."""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from privlearn._core.arrays import Floats
from privlearn.tv._levels import Codebook
from privlearn.tv._values import CATEGORY, to_numbers

Hashes = NDArray[np.uint64]
_MOST_TRIES = 5000


def row_hashes(levels: Sequence[Codebook], columns: Sequence[pd.Series]) -> Hashes:
    """A number for each row, which equal rows share. Rare categories count as one value."""
    hashes = np.zeros(len(columns[0]), dtype=np.uint64)
    for position, (level, column) in enumerate(zip(levels, columns, strict=True)):
        hashes ^= _hashes(position, level, column)
    return hashes


def _hashes(position: int, level: Codebook, column: pd.Series) -> Hashes:
    numbers = level.code(column) if level.kind == CATEGORY else to_numbers(column, level.kind)
    hashes = pd.util.hash_array(numbers.astype(np.float64) + 0.0)  # -0.0 becomes 0.0
    return pd.util.hash_array(hashes + np.uint64(position))


class Representatives:
    """Typical rows, kept apart from the records that fewer than ``min_rows`` rows share.

    The modes and medians of a cluster are each common, yet together they are often exactly one
    person's record.
    """

    def __init__(
        self, levels: Sequence[Codebook], columns: Sequence[pd.Series], min_rows: int
    ) -> None:
        self._levels, self._columns, self._min_rows = levels, columns, min_rows

    @cached_property
    def _rare(self) -> Hashes:
        hashes, counts = np.unique(row_hashes(self._levels, self._columns), return_counts=True)
        return hashes[counts < self._min_rows]

    def _is_rare(self, row: np.uint64) -> bool:
        place = np.searchsorted(self._rare, row)
        return bool(place < len(self._rare) and self._rare[place] == row)

    def of(self, masses: Sequence[Floats], *, mean: bool = False) -> tuple[pd.Series, ...]:
        """A row for each row of ``masses``, which hold each column's distribution of codes."""
        levels = self._levels
        values = [level.typical(m, mean=mean) for level, m in zip(levels, masses, strict=True)]
        if len(levels) == 1:  # one column's levels are common already
            return tuple(values)
        hashes = row_hashes(levels, values)
        taken = set(hashes)
        for row in np.flatnonzero([self._is_rare(each) for each in hashes]):
            here = [column.iloc[[row]] for column in values]
            for position, code in self._nearest_free(here, [m[row] for m in masses], taken):
                column = values[position]
                column.iloc[row] = levels[position].values.iloc[[code]].astype(column.dtype).iloc[0]
        return tuple(values)

    def _nearest_free(
        self, here: Sequence[pd.Series], masses: Sequence[Floats], taken: set[np.uint64]
    ) -> list[tuple[int, int]]:
        """The cheapest changes, as (column, level), that give a row neither rare nor ``taken``.

        A change costs its squared distance and the share of the rows that it stops matching.
        There are none if all rows nearby are records too, in which case a match tells nothing.
        """
        moves = []
        for k, (level, value, mass) in enumerate(zip(self._levels, here, masses, strict=True)):
            now = int(level.code(value)[0])
            costs = np.square(level.points - level.points[now]).sum(axis=1)
            costs += np.maximum(mass[now] - mass, 0) + 4 * (mass <= 0)
            flips = _hashes(k, level, level.values) ^ _hashes(k, level, value)
            best = np.argsort(costs[:-1], kind="stable")[:16]
            moves += [(float(costs[c]), k, int(c), flips[c]) for c in best if flips[c]]
        moves.sort()
        start = row_hashes(self._levels, here)[0]
        # Each set of moves leads to two: with the next move added, or in place of its last.
        queue = [(moves[0][0], [0])] if moves else []
        for _ in range(_MOST_TRIES):
            if not queue:
                break
            _, chosen = heapq.heappop(queue)
            row = start ^ np.bitwise_xor.reduce([moves[m][3] for m in chosen])
            changes = {moves[m][1]: moves[m][2] for m in chosen}
            if len(changes) == len(chosen) and row not in taken and not self._is_rare(row):
                taken.add(row)
                return list(changes.items())
            if (following := chosen[-1] + 1) < len(moves):
                stems = [chosen[:-1], chosen] if len(changes) == len(chosen) else [chosen[:-1]]
                for stem in stems:
                    longer = [*stem, following]
                    heapq.heappush(queue, (sum(moves[m][0] for m in longer), longer))
        return []
