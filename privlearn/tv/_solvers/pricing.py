"""Ways to find posteriors that would improve the current mixture.

A pricer seeks the least reduced cost, ``loss(v) - state_duals @ v + prices @ max(0, shift @ v)``,
over distributions ``v``. It returns its best candidates, and a true lower bound or ``-inf``.
"""

from __future__ import annotations

from typing import Protocol

import numpy as np
from scipy import sparse
from scipy.special import entr

from privlearn._core.arrays import Floats, Ints
from privlearn.tv._solvers.problem import LN2, ExpectedCost, Loss, Variance
from privlearn.tv._solvers.simplex import PIVOT, BatchSimplex
from privlearn.tv._solvers.vertices import enumerate_vertices

Candidates = tuple[sparse.csr_array, float]


class Pricer(Protocol):
    """``patience`` is how many rounds without progress end the search."""

    patience: int
    gives_bound: bool

    def price(self, state_duals: Floats, prices: Floats) -> Candidates: ...


class VertexPricer:
    """Looks at every vertex of up to ``most_states`` states."""

    patience, gives_bound = 3, True

    def __init__(self, shift: Floats, loss: Loss, most_states: int) -> None:
        self._vertices = enumerate_vertices(shift, most_states)
        self._losses = loss.of(self._vertices)
        self._leaks = np.maximum(self._vertices @ shift.T, 0)
        self._most = min(4 * shift.shape[1] + 50, len(self._losses))

    def price(self, state_duals: Floats, prices: Floats) -> Candidates:
        reduced = self._losses - self._vertices @ state_duals + self._leaks @ prices
        best = np.argpartition(reduced, self._most - 1)[: self._most]
        return self._vertices[best], float(reduced.min())


class CostPricer:
    """Solves one small linear program for each output."""

    patience, gives_bound = 3, True

    def __init__(self, shift: Floats, loss: ExpectedCost) -> None:
        self._costs = loss.matrix.T
        self._simplex = BatchSimplex(shift, self._costs.argmin(axis=1))

    def price(self, state_duals: Floats, prices: Floats) -> Candidates:
        bounds = self._simplex.minimize(self._costs - state_duals, prices)
        return self._simplex.posteriors(), float(bounds.min())


class LinePricer:
    """Solves for each candidate output on a line, and splits the gaps that may hide a better one.

    As a function of the output ``c``, the least value is ``c**2`` plus a concave function. So
    between two candidates it is at least their chord minus ``(c - left) * (right - c)``.
    """

    patience, gives_bound = 12, True
    _MOST = 4000

    def __init__(self, shift: Floats, loss: Variance) -> None:
        self._points = loss.points[:, 0]
        self._centres, starts = np.unique(self._points, return_index=True)
        self._simplex = BatchSimplex(shift, starts)

    def price(self, state_duals: Floats, prices: Floats) -> Candidates:
        simplex, centres = self._simplex, self._centres
        ends = simplex.minimize(np.square(self._points - centres[:, None]) - state_duals, prices)
        candidates = simplex.posteriors()
        square, rise = np.square(np.diff(centres)), np.diff(ends)
        at = np.clip((square - rise) / np.maximum(2 * square, 1e-300), 0, 1)
        floors = ends[:-1] + at * rise - at * (1 - at) * square
        gaps = np.flatnonzero(floors < min(4 * ends.min(), -2e-9))
        gaps = gaps[np.argsort(floors[gaps])[: max(0, self._MOST - len(centres))]]
        # Drop every other candidate where the wider gap could hide nothing that matters yet.
        lowest = np.minimum(np.minimum(ends[:-2], ends[2:]), ends[1:-1])
        spare = 1 + np.flatnonzero(
            lowest - np.square(centres[2:] - centres[:-2]) / 4 > ends.min() / 4
        )
        spare = spare[spare % 2 == 1][: max(0, len(centres) - len(self._points))]
        stay = np.delete(np.arange(len(centres)), spare)
        centres = np.append(centres[stay], (centres[gaps] + centres[gaps + 1]) / 2)
        order = np.argsort(centres)
        self._centres, simplex.bases = centres[order], simplex.bases[np.append(stay, gaps)[order]]
        return candidates, float(floors.min(initial=ends.min()))


class CentroidPricer:
    """Alternates the best posterior for an output with the best output for a posterior."""

    patience, gives_bound = 6, False

    def __init__(self, shift: Floats, loss: Variance) -> None:
        self._points = loss.points
        self._simplex = BatchSimplex(
            shift, np.arange(max(len(loss.points), 128)) % len(loss.points)
        )
        self._random = np.random.default_rng(0)

    def price(self, state_duals: Floats, prices: Floats) -> Candidates:
        points, simplex = self._points, self._simplex
        pull = self._random.random((len(simplex.bases), 1))
        others = points[self._random.integers(len(points), size=len(pull))]
        centres = pull * others + (1 - pull) * (simplex.posteriors() @ points)
        candidates = []
        for _ in range(3):
            simplex.minimize(
                np.square(points).sum(axis=1) - 2 * centres @ points.T - state_duals, prices
            )
            candidates.append(simplex.posteriors())
            centres = candidates[-1] @ points
        return sparse.vstack(candidates, format="csr"), -np.inf


class EntropyPricer:
    """Looks at the ``small`` vertices, and descends from vertex to neighbour to find others.

    Each descent starts from the optimum of a random linear cost that favours one state. Descents
    from single states alone never reach the vertices that leak nothing.
    """

    patience, gives_bound = 6, False

    def __init__(self, shift: Floats, small: VertexPricer) -> None:
        self._small = small
        n_groups, n_states = shift.shape
        self._count = int(np.clip(600_000 // (n_groups * (n_states + 2 * n_groups)), 16, 256))
        self._simplex = BatchSimplex(shift, np.arange(self._count) % n_states)
        self._random = np.random.default_rng(0)

    def price(self, state_duals: Floats, prices: Floats) -> Candidates:
        simplex, random, count = self._simplex, self._random, self._count
        costs = random.random((count, len(state_duals))) * random.random((count, 1)) - state_duals
        for _ in range(2):
            favoured = random.integers(len(state_duals), size=count)
            costs[np.arange(count), favoured] -= 3 * random.random(count)
        simplex.minimize(costs, prices)
        linear = simplex.extend(-state_duals[None], prices)[0]
        moving = np.arange(count)
        for _ in range(30):
            moving = self._descend(moving, linear)
            if not len(moving):
                break
        small = self._small.price(state_duals, prices)[0]
        return sparse.vstack([simplex.posteriors(), small], format="csr"), -np.inf

    def _descend(self, moving: Ints, linear: Floats) -> Ints:
        """Pivot each program to its best neighbour, and return those that moved."""
        simplex = self._simplex
        bases, inverses = simplex.bases[moving], simplex.inverses[moving]
        here = np.maximum(inverses[:, :, -1], 0)
        edges = (inverses.reshape(-1, bases.shape[1]) @ simplex.matrix).reshape(*bases.shape, -1)
        fastest = (edges / (here[:, :, None] + 1e-14)).max(axis=1)
        steps = np.where(edges.max(axis=1) > PIVOT, 1 / np.maximum(fastest, PIVOT), 0)
        slopes = linear - (linear[bases][:, None, :] @ edges)[:, 0]
        is_state = bases < simplex.n_states
        there = (here[:, :, None] - steps[:, None, :] * edges).astype(np.float32)
        np.maximum(there, 1e-30, out=there)
        there *= np.log2(there)
        change = steps * slopes - (is_state[:, None, :].astype(np.float32) @ there)[:, 0]
        change[:, : simplex.n_states] += entr(steps[:, : simplex.n_states]) / LN2
        change -= (entr(here) * is_state).sum(axis=1, keepdims=True) / LN2
        each = np.arange(len(moving))
        change[each[:, None], bases] = 0
        entering = change.argmin(axis=1)
        better = change[each, entering] < -1e-5
        return simplex.pivot(moving[better], entering[better])
