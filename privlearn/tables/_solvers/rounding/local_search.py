"""Roundings of tables that are too tangled to branch on: Douglas-Rachford, then tabu search.

One projection of the Douglas-Rachford iteration rounds each cell alone, with a pull towards the
cheaper multiple, and the other finds the nearest table that adds up. Unlike alternating
projections, it does not settle where the two disagree. The closest roundings come at the strongest
pull under which the two can still agree. So the pull weakens while they do not, and grows while
they do.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, cg

from privlearn._core.arrays import Floats, Ints
from privlearn.tables._solvers.limit import WorkLimit
from privlearn.tables._solvers.rounding.clauses import Clauses, sat_solver
from privlearn.tables._solvers.rounding.grid import RoundingGrid
from privlearn.tables._solvers.rounding.lattice import (
    MOST_DENSE_MOVES,
    Lattice,
    find_lattice,
    short_moves,
)
from privlearn.tables._solvers.rounding.separation import CutPool, RoundingIncumbent

_HEAT = 0.6
_FIRST_STEPS, _FIRST_CONFLICTS = 250, 2_000
_LONGEST_ROUND = 12  # times the first
_PATIENCE = 12  # rounds that find a rounding, but no closer one
_REPAIRS = 20
_LOOK_EVERY = 5
_GRADIENT_STEPS = 5
# How far a step goes, and how fast old disagreement is forgotten. Large tables need it gentler.
_BRISK, _GENTLE = (0.8, 0.005), (0.6, 0.02)
_WEAKEST, _FIRST, _STRONGEST = 0.07, 0.8, 2.0
_AFTER_RESTART = (0.1, 0.25)
_STRENGTHEN = 1.02
_MOVES_PER_BASIS_MOVE = 10
_MOST_MOVES = 30_000
_TENURE = 2
# In typical weights: the least fine for each base out of range, and its rise at a dead end.
_FINE, _RISE = 3.0, 0.3
_FADE_EVERY, _FADE = 200, 0.8


def local_search(incumbent: RoundingIncumbent) -> Iterator[int]:
    """Offer roundings to ``incumbent`` in ever longer rounds, and yield the number of each.

    While there is no rounding, half of the time goes to the SAT solver, if that is installed. It
    ends when time runs out, or when the rounding is proven closest or no longer improves.
    """
    if incumbent.proven:
        return
    clauses = None
    if (solver := sat_solver()) is not None:
        clauses = Clauses(incumbent.grid, solver(), incumbent.allowance())
        incumbent.offer(clauses.solve(incumbent.allowance().share(0.2), _FIRST_CONFLICTS))
    lattice = find_lattice(incumbent.grid, incumbent.allowance())
    if lattice is None:
        return
    if not lattice.moves.shape[1]:
        incumbent.offer(lattice.start[lattice.group])
        return
    search, stale = _LocalSearch(lattice, incumbent), 0
    for turn in count(1):
        if incumbent.proven or incumbent.allowance().expired or stale >= _PATIENCE:
            return
        before, limit = incumbent.cost, incumbent.allowance()
        started = limit.deadline.elapsed
        found = search.go_on(_FIRST_STEPS * min(turn, _LONGEST_ROUND))
        if incumbent.best is None and clauses is not None:
            incumbent.offer(clauses.solve(limit.within(limit.deadline.elapsed - started)))
        stale = 0 if incumbent.cost < before or incumbent.best is None else stale + found
        yield turn


class _LocalSearch:
    """Its ranges grow narrower than the grid's, to steer it away from unsafe roundings."""

    def __init__(self, lattice: Lattice, incumbent: RoundingIncumbent) -> None:
        rng = np.random.default_rng(0)
        self._lattice, self._incumbent, self._grid = lattice, incumbent, incumbent.grid
        self._splitting = DouglasRachfordRounding(lattice, incumbent.grid, rng)
        self._tabu = Tabu(lattice, rng)

    def go_on(self, steps: int) -> bool:
        """Search for one round, and say whether it came upon a rounding."""
        incumbent, loss = self._incumbent, self._incumbent.cost
        found = self._polish(
            self._splitting.run(self._grid, 4 * steps, incumbent.allowance()), steps
        )
        if incumbent.best is not None and incumbent.cost == loss:
            closest = np.empty(self._lattice.start.size)
            closest[self._lattice.group] = incumbent.best
            self._polish(closest, steps)
        return found

    def _polish(self, start: Floats, steps: int) -> bool:
        incumbent = self._incumbent
        for _ in range(_REPAIRS):
            found = self._tabu.run(self._grid, start, _HEAT, steps, incumbent.allowance())
            if found is None:
                self._grid = incumbent.grid
                return False
            z = found[self._lattice.group]
            if not (broken := incumbent.offer(z)):
                break
            self._grid, start, steps = _steer(self._grid, z, broken), found, _FIRST_STEPS
        return True


def _steer(grid: RoundingGrid, z: Floats, broken: CutPool) -> RoundingGrid:
    """Narrow the ranges so that the cheapest cells move far enough to meet each cut."""
    low, high, z = grid.low.copy(), grid.high.copy(), z.copy()
    for k in range(len(broken)):
        terms = slice(broken.matrix.indptr[k], broken.matrix.indptr[k + 1])
        cells, slopes = broken.matrix.indices[terms], broken.matrix.data[terms]
        lacking = broken.least[k] - slopes @ z[cells]
        moved = z[cells] + np.sign(slopes)
        off = grid.target[cells]
        price = grid.weights[cells] * (np.abs(moved - off) - np.abs(z[cells] - off))
        order = np.argsort(price / np.abs(slopes), kind="stable")
        for i in order[((low[cells] <= moved) & (moved <= high[cells]))[order]]:
            if lacking <= 1e-9:
                break
            (low if slopes[i] > 0 else high)[cells[i]] = z[cells[i]] = moved[i]
            lacking -= abs(slopes[i])
    return replace(grid, low=low, high=high)


class DouglasRachfordRounding:
    """Works by group, in single precision: only whole tables leave it, and those are exact."""

    def __init__(self, lattice: Lattice, grid: RoundingGrid, rng: np.random.Generator) -> None:
        target, weights, _, _ = lattice.gather(grid)
        relative = weights / (np.median(weights[weights > 0]) if weights.any() else 1)
        metric = np.clip(np.sqrt(relative), 0.5, 3)
        self._lattice = lattice
        self._moves = lattice.moves.astype(np.float32)
        self._weighted = (lattice.moves * metric[:, None]).T.tocsr().astype(np.float32)
        self._pull = np.minimum(relative / metric, 3).astype(np.float32)
        self._strength = _FIRST
        self._inverse = None
        if self._moves.shape[1] <= MOST_DENSE_MOVES:
            products = (self._weighted.astype(np.float64) @ lattice.moves).toarray()
            self._inverse = linalg.inv(products, overwrite_a=True).astype(np.float32)
        self._last = np.zeros((2, self._moves.shape[1]), dtype=np.float32)
        start = lattice.start
        for _ in range(3):  # near the target, the numbers are small enough for single precision
            self._last[0] = 0
            start = start + lattice.moves @ np.round(self._nearest(target - start, 0))
        self._last[0] = 0
        self._start = start.astype(np.float32)
        self._rng = rng
        self._point = self._near(target)

    def run(self, grid: RoundingGrid, steps: int, limit: WorkLimit) -> Floats:
        """The best additive table of the next ``steps``: least out of range, then cheapest.

        Over all those steps the pull can halve, so a longer run is also a more patient one.
        """
        target, weights, low, high = (a.astype(np.float32) for a in self._lattice.gather(grid))
        if self._strength == _WEAKEST:  # it is caught among tables that nearly agree
            self._point, self._strength = self._near(target), self._rng.uniform(*_AFTER_RESTART)
        point, start, moves = self._point, self._start, self._moves
        step, leak = _GENTLE if self._inverse is None else _BRISK
        best, least = start, (np.inf, np.inf)
        for _ in range(0, steps, _LOOK_EVERY):
            pull = self._strength * self._pull
            threshold = 0.5 + pull * (1 - 2 * target)
            for _ in range(_LOOK_EVERY):
                rounded = np.maximum(np.rint(point - pull) - 1, 0) + (point > threshold)
                rounded += np.minimum(np.rint(point + pull), 0)
                np.minimum(np.maximum(rounded, low, out=rounded), high, out=rounded)
                additive = start + moves @ self._nearest(2 * rounded - point - start, 0)
                point += step * (additive - rounded) + leak * (rounded - point)
            table = start + moves @ np.rint(self._nearest(rounded - start, 1))
            outside = int(np.count_nonzero((table < low) | (table > high)))
            if (merit := (outside, float(weights @ np.abs(table - target)))) < least:
                best, least = table, merit
            self._strength *= 0.5 ** (_LOOK_EVERY / steps) if outside else _STRENGTHEN
            self._strength = min(max(self._strength, _WEAKEST), _STRONGEST)
            if limit.expired:
                break
        return best.astype(np.float64)

    def _near(self, target: Any) -> Any:
        return (target + self._rng.normal(0, 0.05, target.size)).astype(np.float32)

    def _nearest(self, table: Any, series: int) -> Any:
        """The real amounts of the moves that come nearest to ``table``.

        Without the inverse, a few conjugate gradients go on from the last answer in ``series``.
        """
        products = self._weighted @ table.astype(np.float32, copy=False)
        if self._inverse is not None:
            return self._inverse @ products
        operator = LinearOperator(
            (products.size,) * 2, lambda k: self._weighted @ (self._moves @ k), dtype=np.float32
        )
        found, _ = cg(operator, products, self._last[series], rtol=1e-6, maxiter=_GRADIENT_STEPS)
        self._last[series] = found
        return found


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
