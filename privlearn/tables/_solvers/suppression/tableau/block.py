"""A block: some inner cells that may move while the others stay, and their tableau."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from privlearn._core.arrays import Floats, Ints, Mask
from privlearn.tables._solvers.limit import WorkLimit
from privlearn.tables._solvers.requirements import Deviation
from privlearn.tables._solvers.suppression.tableau.elimination import charge, eliminate
from privlearn.tables._solvers.suppression.tableau.simplex import Lines, cheapest_combination
from privlearn.tables._solvers.suppression.tableau.span import Span, with_wide_indices

OPERATION = 4e-10  # the work of one step of a compiled loop
_MOST_TIGHT = 250
_NOISE = 1e-10  # in protection levels

Knowledge = tuple[Ints, Floats, Floats]
"""Cells, and how far up and down they can go for all that some attackers know."""


def lines(matrix: sparse.csr_array | sparse.csc_array) -> Lines:
    return matrix.indptr, matrix.indices, matrix.data


class Block:
    """Finds cheap deviations that change only the ``inner`` columns of a span.

    Cells that are the same sum of those form a *group*. The first groups are the inner cells' own.
    Each column of the tableau is a deviation, priced at the weights of the shown cells it moves.
    """

    def __init__(self, span: Span, inner: Ints, friction: Floats, limit: WorkLimit) -> None:
        self._span, self.inner, self._friction, self._limit = span, inner, friction[inner], limit
        m = inner.size
        part = span.columns[:, inner].tocsr()
        self.cells = np.flatnonzero(np.diff(part.indptr))
        keys = (part @ np.random.default_rng(0).uniform(1, 2, m))[self.cells]
        _, firsts, group = np.unique(keys, return_index=True, return_inverse=True)
        own = group[np.searchsorted(self.cells, span.inner[inner])]
        order = np.append(own, np.setdiff1d(np.arange(firsts.size), own))
        self._groups = np.argsort(order)[group]
        self.group = np.full(span.n_rows, -1)
        self.group[self.cells] = self._groups
        sums = with_wide_indices(part[self.cells[firsts[order]]])
        self._sums, self._shares = lines(sums), lines(with_wide_indices(sums.tocsc()))
        self._slacks = np.full((2, order.size), np.inf)
        np.minimum.at(self._slacks[0], self._groups, span.up[self.cells])
        np.minimum.at(self._slacks[1], self._groups, span.down[self.cells])
        room = min(_MOST_TIGHT, m + 2)
        self._scratch = np.empty((room, m)), np.empty((room, m)), np.empty((room, room))
        self._change = np.zeros(order.size)
        limit.spend(1e-3 + 3e-8 * part.nnz + 2e-7 * self.cells.size)

    def factor(
        self, hidden: Mask, weights: Floats, rng: np.random.Generator, fill: float = 1.0
    ) -> bool:
        """Build the tableau for a pattern, so that dear cells are moved by few columns.

        Returns False, and changes nothing, if over the share ``fill`` of it would not be zero.
        """
        m, before = self.inner.size, self._limit.work
        shown = ~hidden[self.cells]
        group_weights = np.bincount(self._groups, weights[self.cells] * shown)
        fixed = self._slacks.max(axis=0) == 0
        rows = np.flatnonzero(fixed | (np.bincount(self._groups, shown) > 0))
        rows = rows[np.lexsort((-group_weights[rows], ~fixed[rows]))]
        room = self._slacks[:, :m].min(axis=0)
        # Free columns are balanced on cells with much slack, so that they can go far.
        ample = np.quantile(np.append(room[np.isfinite(room)], 0), 0.9) or 1.0
        merit = np.square(np.square(1 + 20 * np.minimum(room, ample) / ample))
        tableau, owner = np.eye(m), np.full(m, -1)
        work = eliminate(
            self._sums, rows, merit, rng.uniform(1, 2, m), tableau, owner, fill * m * m + 1e4
        )
        if work < 0:
            self._limit.spend(-OPERATION * work)
            self.factored_at = self._limit.work
            return False
        self._weights = weights
        keep = np.flatnonzero((owner < 0) | ~fixed[owner])
        if keep.size < m:
            tableau, owner = np.ascontiguousarray(tableau[:, keep]), owner[keep]
        self._tableau, self._owner = tableau, np.where(owner < 0, keep, owner)
        self.prices = np.zeros(keep.size)
        rows = rows[~fixed[rows]]
        work += charge(tableau, self._sums, rows, group_weights[rows], self.prices)
        self._base = np.zeros(keep.size)
        work += charge(tableau, self._sums, np.arange(m), self._friction, self._base)
        self._base *= rng.uniform(1, 1.1, keep.size)
        free = tableau[:, owner < 0]
        self._steepness = 1 / np.maximum(np.square(free, out=free).sum(axis=1), 1.0)
        self._limit.spend(3e-4 + OPERATION * (work + 10 * m * m))
        self.factor_work, self.factored_at = self._limit.work - before, self._limit.work
        self.stale = False
        return True

    def reprice(self, cells: Ints) -> None:
        """Stop charging for ``cells``, which have been hidden."""
        cells = cells[self.group[cells] >= 0]
        if cells.size:
            weights = -self._weights[cells]
            work = charge(self._tableau, self._sums, self.group[cells], weights, self.prices)
            self._limit.count(1e-5 + OPERATION * work)
            self.stale = True

    def movable(self, most: float) -> Mask:
        """The cells that some column priced up to ``most`` moves."""
        mixture = np.where(
            self.prices <= most + 1e-3 * self._base, self._base / self._base.max(initial=0), 0.0
        )
        sums = sparse.csr_array(self._sums[::-1])
        moved = np.abs(sums @ (self._tableau * mixture).sum(axis=1)) > 1e-9
        return np.append(moved, False)[self.group]

    def cheapest(
        self, cell: int, distance: float, known: Knowledge, most: float, steps: int
    ) -> tuple[Deviation, float] | None:
        """A deviation that moves ``cell`` by ``distance``, from columns priced up to ``most``.

        It comes with the most by which any cell's change may be off.
        """
        goal, level = self.group[cell], abs(distance)
        slacks = self._slacks / level
        groups = self.group[known[0]]
        if (inside := groups >= 0).any():
            np.minimum.at(slacks[0], groups[inside], known[1][inside] / level)
            np.minimum.at(slacks[1], groups[inside], known[2][inside] / level)
        if goal < 0 or slacks[int(distance < 0), goal] < 1 - _NOISE:
            return None
        columns = np.flatnonzero(self.prices <= most + 1e-3 * self._base)
        # A cell with less slack than the level carries part of the deviation at its whole weight.
        room = slacks.take(self._owner[columns], axis=1)
        prices = self.prices[columns].clip(0) / room.clip(1e-3, 1) + self._base[columns]
        prices[room == 0] = np.inf
        high, low = slacks[0], np.negative(slacks[1], out=slacks[1])
        if distance > 0:
            low[goal] = min(high[goal], 1.0)
        else:
            high[goal] = max(low[goal], -1.0)
        found, work = cheapest_combination(
            self._tableau, columns, prices, self._steepness, self._sums, self._shares,
            low, high, goal, steps, self._scratch, self._change,
        )  # fmt: skip
        self._limit.spend(1.5e-4 + OPERATION * work)
        if not found:
            return None
        sizes = np.abs(self._change)
        moved = sizes > _NOISE
        error = sizes[~moved].max(initial=0.0) + 4e-16 * sizes.max()
        at = np.flatnonzero(moved[self._groups])
        return Deviation(self.cells[at], self._change[self._groups[at]] * level), error * level
