"""The cheapest whole flow in a network, by cost scaling over SciPy's graph routines."""

from __future__ import annotations

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra, maximum_flow

from privlearn._core.arrays import Floats, Ints
from privlearn.tables._solvers.limit import WorkLimit
from privlearn.tables._solvers.network import Network
from privlearn.tables._solvers.rounding.grid import RoundingGrid, decimal_scale

_FINEST_COST = 2.0**40  # sums along a path stay exact in a float
_COARSEST_COST = 16
_REFINEMENT = 4


def round_network(
    grid: RoundingGrid, network: Network, limit: WorkLimit
) -> tuple[Floats, float] | None:
    """The closest rounding and a lower bound on its loss, or None if there is no rounding."""
    slope, middle = grid.weights, grid.weights * (1 - 2 * grid.target)
    factor = grid.parts * decimal_scale(grid.weights)
    largest = slope.max(initial=0)
    exact = largest == 0 or 0 < factor * largest <= _FINEST_COST
    if not exact:
        factor = _FINEST_COST / largest
    low, high = grid.low.astype(np.int64), grid.high.astype(np.int64)
    costs = np.round(slope * factor), np.round(middle * factor)
    flow = cheapest_flow(network, network.demands(grid.rhs), (low, high), costs, limit)
    if flow is None:
        return None
    z = flow.astype(np.float64)
    error = 0.0 if exact else float((high - low).sum()) * grid.base / factor
    return z, max(0.0, grid.loss(z) - error)


def cheapest_flow(
    network: Network,
    demands: Ints,
    bounds: tuple[Ints, Ints],
    costs: tuple[Floats, Floats],
    limit: WorkLimit,
) -> Ints | None:
    """The cheapest flow within ``bounds`` that meets ``demands``, or None if there is none.

    ``costs`` are whole numbers ``(slope, middle)``: raising an arc's flow by one costs ``-slope``
    below 0, ``middle`` from 0 to 1, and ``slope`` above 1.

    Node prices are kept such that each arc's flow is the cheapest at those prices. Each phase
    raises them by shortest paths, then sends a maximum flow over the arcs that cost nothing. Costs
    start coarse and are refined, so there are few phases however many costs differ.
    """
    low, high = bounds
    arcs = _Arcs(network)
    flow = np.clip(0, low, high)
    prices = np.zeros(network.n_nodes)
    coarseness = 1.0
    while costs[0].max(initial=0) > _COARSEST_COST * coarseness:
        coarseness *= _REFINEMENT
    while coarseness >= 1:
        slope, middle = (np.trunc(cost / coarseness) for cost in costs)
        gain = prices[network.head] - prices[network.tail]
        flow = np.clip(flow, *_cheapest_range(gain, slope, middle, low, high))
        while (lacking := demands - network.inflow(flow)).any():
            limit.check()
            up = np.where(flow == 0, middle, np.sign(flow) * slope) - gain
            down = gain - np.where(flow == 1, middle, np.sign(flow - 1) * slope)
            up[flow == high], down[flow == low] = np.inf, np.inf
            distances = arcs.distances(up, down, np.flatnonzero(lacking < 0))
            reached = np.isfinite(distances)
            if not reached[lacking > 0].all():
                return None
            prices += np.minimum(distances, distances[lacking > 0].max())
            gain = prices[network.head] - prices[network.tail]
            least, most = _cheapest_range(gain, slope, middle, low, high)
            flow += arcs.send(most - flow, flow - least, lacking)
        coarseness /= _REFINEMENT
        prices = (prices - prices.min()) * _REFINEMENT
    return flow


def _cheapest_range(
    gain: Floats, slope: Floats, middle: Floats, low: Ints, high: Ints
) -> tuple[Ints, Ints]:
    """The least and the greatest flow of each arc that is cheapest when a unit earns ``gain``."""
    least = np.where(gain > slope, high, np.where(gain > -slope, gain > middle, low))
    most = np.where(gain >= slope, high, np.where(gain >= -slope, gain >= middle, low))
    return np.clip(least, low, high), np.clip(most, low, high)


class _Arcs:
    """Every arc in both directions, sorted so that those between two nodes stand together."""

    def __init__(self, network: Network) -> None:
        self._n = network.n_nodes
        start = np.concatenate([network.tail, network.head])
        end = np.concatenate([network.head, network.tail])
        self._order = np.argsort(start * self._n + end, kind="stable")
        self._start, self._end = start[self._order], end[self._order]
        self._first = _first_of_each_pair(self._start, self._end)
        self._indices = self._end[self._first].astype(np.int32)
        nodes = np.arange(self._n + 1)
        self._indptr = np.searchsorted(self._start[self._first], nodes).astype(np.int32)

    def distances(self, up: Floats, down: Floats, sources: Ints) -> Floats:
        lengths = np.minimum.reduceat(np.concatenate([up, down])[self._order], self._first)
        graph = sparse.csr_array((lengths, self._indices, self._indptr), shape=(self._n, self._n))
        return dijkstra(graph, indices=sources, min_only=True)

    def send(self, up: Ints, down: Ints, lacking: Ints) -> Ints:
        """The change on each arc that brings the most to the nodes that lack it."""
        n = self._n
        room = np.concatenate([up, down])[self._order]
        usable = np.flatnonzero((room > 0) & (self._start != self._end))
        start, end, room = self._start[usable], self._end[usable], room[usable]
        room = np.minimum(room, np.abs(lacking).max())
        first = _first_of_each_pair(start, end)
        givers, takers = np.flatnonzero(lacking < 0), np.flatnonzero(lacking > 0)
        capacities = np.concatenate(
            [np.add.reduceat(room, first), -lacking[givers], lacking[takers]]
        )
        tails = np.concatenate([start[first], np.full(givers.size, n), takers])
        heads = np.concatenate([end[first], givers, np.full(takers.size, n + 1)])
        graph = sparse.csr_array(
            (
                np.minimum(capacities, 2**29).astype(np.int32),
                (tails.astype(np.int32), heads.astype(np.int32)),
            ),
            shape=(n + 2, n + 2),
        )
        between = maximum_flow(graph, n, n + 1).flow[start[first], end[first]]
        # Share what passes between two nodes among their arcs, filling each in turn.
        sizes = np.diff(first, append=usable.size)
        before = np.cumsum(room) - room
        before -= np.repeat(before[first], sizes)
        sent = np.zeros(self._order.size, dtype=np.int64)
        sent[self._order[usable]] = np.clip(np.repeat(np.ravel(between), sizes) - before, 0, room)
        return sent[: up.size] - sent[up.size :]


def _first_of_each_pair(start: Ints, end: Ints) -> Ints:
    return np.flatnonzero(np.diff(start, prepend=-1) | np.diff(end, prepend=-1))
