"""Random controlled rounding of a network, whose expected value is the true table.

The true table is a flow in parts of a base. While the number of parts is even, the arcs with an
odd flow form closed trails; sending one part round each, either way with equal chance, makes
every flow even and halves the number of parts. While it is odd, one whole rounding is split off:
it is the answer with a chance of one in that number, and otherwise one part fewer is left. Both
steps keep the sums and the expected value, so the draw is exactly unbiased.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from privlearn._core.arrays import Floats, Ints
from privlearn._core.randomness import Stream
from privlearn.exceptions import SolverError
from privlearn.tables._solvers.limit import WorkLimit
from privlearn.tables._solvers.network import Network
from privlearn.tables._solvers.rounding.flow import cheapest_flow
from privlearn.tables._solvers.rounding.grid import RoundingGrid

#: Values with no last decimal are first rounded to this many parts of a base.
_FINE_PARTS = 2**24


def draw_rounding(grid: RoundingGrid, network: Network, stream: Stream, limit: WorkLimit) -> Floats:
    """A zero-restricted rounding in which each cell goes up with a chance equal to its fraction."""
    demands = network.demands(grid.rhs)
    parts = grid.parts or _FINE_PARTS
    flow = np.round(grid.truth * parts).astype(np.int64)
    if not np.array_equal(network.inflow(flow), demands * parts):
        limits = -flow, (grid.truth > 0) * parts - flow
        costs = np.ones(flow.size), np.ones(flow.size)
        lacking = demands * parts - network.inflow(flow)
        flow += _found(cheapest_flow(network, lacking, limits, costs, limit))
    while parts > 1:
        limit.check()
        if parts % 2 == 0:
            flow = (flow + _trail_directions(network, flow % 2 == 1, stream)) // 2
            parts //= 2
            continue
        # Any rounding would do. One near a cell-by-cell draw looks like the other outcomes.
        upward = stream.uniform(flow.size) * parts < flow
        limits = flow // parts, -(-flow // parts)
        costs = np.ones(flow.size), np.where(upward, -1.0, 1.0)
        rounding = _found(cheapest_flow(network, demands, limits, costs, limit))
        if _one_chance_in(parts, stream):
            return rounding.astype(np.float64)
        flow, parts = flow - rounding, parts - 1
    return flow.astype(np.float64)


def _found(flow: Ints | None) -> Ints:
    if flow is None:
        raise SolverError(
            "The table does not add up closely enough for an unbiased rounding. Round its inner "
            "cells to a fixed number of decimals and compute the totals from them."
        )
    return flow


def _one_chance_in(count: int, stream: Stream) -> bool:
    while True:
        word = int(stream.words(1)[0])
        if word < 2**64 - 2**64 % count:
            return word % count == 0


def _trail_directions(network: Network, odd: np.ndarray, stream: Stream) -> Ints:
    """+1 or -1 on each odd arc, with equal chance, such that as much enters a node as leaves."""
    arcs = np.flatnonzero(odd)
    n = arcs.size
    directions = np.zeros(odd.size, dtype=np.int64)
    if n == 0:
        return directions
    # Step k runs along arc k and step n + k against it. The steps into each node are paired at
    # random, and a trail that arrives by one leaves by the reverse of the other.
    arrival = np.concatenate([network.head[arcs], network.tail[arcs]])
    pairs = np.argsort(arrival + stream.uniform(2 * n) / 2).reshape(-1, 2)
    following = np.empty(2 * n, dtype=np.int32)
    following[pairs] = (pairs[:, ::-1] + n) % (2 * n)
    steps = np.arange(2 * n + 1, dtype=np.int32)
    graph = sparse.csr_array((np.ones(2 * n), following, steps), shape=(2 * n, 2 * n))
    n_trails, trail = connected_components(graph, directed=False)
    along, against = trail[:n], trail[n:]
    reverse = stream.uniform(n_trails) < 0.5
    directions[arcs] = np.where((along < against) ^ reverse[np.minimum(along, against)], 1, -1)
    return directions
