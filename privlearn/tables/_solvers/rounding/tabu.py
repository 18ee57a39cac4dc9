"""Tabu search over short moves that keep every sum."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from privlearn._core.arrays import Floats, Ints
from privlearn.tables._solvers.limit import WorkLimit
from privlearn.tables._solvers.rounding.grid import RoundingGrid
from privlearn.tables._solvers.rounding.lattice import Lattice, short_moves

_MOVES_PER_BASIS_MOVE = 10
_MOST_MOVES = 30_000
_TENURE = 2
# In typical weights: the least fine for each base out of range, and its rise at a dead end.
_FINE, _RISE = 3.0, 0.3
_FADE_EVERY, _FADE = 200, 0.8


class Tabu:
    """Takes the best move that does not undo a recent one, with noise that cools.

    Cells may leave their range at a fine, which grows for those that stay outside.
    """

    def __init__(self, lattice: Lattice, rng: np.random.Generator) -> None:
        count = min(_MOVES_PER_BASIS_MOVE * lattice.moves.shape[1], _MOST_MOVES)
        moves = short_moves(lattice.moves, count, rng)
        self._lattice, self._rng = lattice, rng
        self._moves = sparse.hstack([moves, -moves], format="csc")
        # Row g lists the moves that raise group g, and row n + g those that lower it.
        self._users = sparse.vstack([self._moves > 0, self._moves < 0], format="csr")
        self._n_users = np.diff(self._users.indptr)
        self.setup_work = 4e-7 * self._moves.nnz

    def run(
        self, grid: RoundingGrid, start: Floats, heat: float, steps: int, limit: WorkLimit
    ) -> Floats | None:
        """The cheapest table in range that is met within ``steps`` of ``start``, if any."""
        target, weights, low, high = self._lattice.gather(grid)
        weights = weights / (np.median(weights[weights > 0]) if weights.any() else 1)
        moves, z, n = self._moves, start.copy(), start.size
        n_moves, everyone = moves.shape[1], np.arange(n)
        least_fine = _FINE * np.maximum(weights / 2, 1)
        fines, prices, costs = least_fine.copy(), np.zeros(2 * n), np.zeros(n_moves)

        def reprice(at: Ints) -> None:
            here, off, weight, fine = z[at], z[at] - target[at], weights[at], fines[at]
            top, bottom, now = high[at], low[at], np.abs(off)
            up = weight * (np.abs(off + 1) - now) + fine * (here >= top) - fine * (here < bottom)
            down = weight * (np.abs(off - 1) - now) + fine * (here <= bottom) - fine * (here > top)
            rows, new = np.concatenate([at, at + n]), np.concatenate([up, down])
            change, prices[rows] = new - prices[rows], new
            counts = self._n_users[rows]
            ends = counts.cumsum()
            terms = np.arange(ends[-1]) + (self._users.indptr[rows] - ends + counts).repeat(counts)
            costs[:] += np.bincount(self._users.indices[terms], change.repeat(counts), n_moves)
            limit.count(6e-5 + 3e-9 * n_moves + 1e-9 * n + 8e-9 * terms.size)

        noise = self._rng.gumbel(size=2 * n_moves)
        recent = np.zeros(_TENURE + 2, dtype=np.int64)
        best, least, stuck = None, np.inf, False
        for step, shift in enumerate(self._rng.integers(max(n_moves, 1), size=steps).tolist()):
            outside = np.flatnonzero((z < low) | (z > high))
            if not outside.size and (loss := float(weights @ np.abs(z - target))) < least:
                best, least = z.copy(), loss
            if not n_moves or (step % 16 == 0 and limit.expired):
                break
            if step % _FADE_EVERY == 0:
                fines[:] = least_fine + (fines - least_fine) * _FADE
                reprice(everyone)
            elif outside.size and stuck:
                fines[outside] += _RISE * least_fine[outside] / _FINE
                reprice(outside)
            scores = costs - heat * (1 - 0.7 * step / steps) * noise[shift : shift + n_moves]
            scores[recent[: _TENURE + shift % 3]] = np.inf
            move = int(scores.argmin())
            stuck = costs[move] >= 0
            terms = slice(moves.indptr[move], moves.indptr[move + 1])
            z[moves.indices[terms]] += moves.data[terms]
            reprice(moves.indices[terms])
            recent[1:] = recent[:-1]
            recent[0] = (move + n_moves // 2) % n_moves
        return best
