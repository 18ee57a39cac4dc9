"""The compiled loops. Tables lie end to end in flat arrays, each with its last column fastest."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from privlearn._core.arrays import Floats, Ints, Mask
from privlearn._core.compiled import compiled

Codes = NDArray[np.int16]  # one row for each column, one entry for each record

_BLOCK = 4096
_GOLDEN = 0.6180339887498949


@compiled
def count(codes: Codes, sizes: Ints, sets: Ints, starts: Ints) -> Ints:
    """The marginal on each row of ``sets``, which is padded with -1."""
    out = np.zeros(starts[-1], np.int64)
    cells = np.empty(_BLOCK, np.uint32)
    for first in range(0, codes.shape[1], _BLOCK):
        length = min(_BLOCK, codes.shape[1] - first)
        for k in range(len(sets)):
            cells[:] = 0
            for column in sets[k]:
                if column >= 0:
                    size, values = np.uint32(sizes[column]), codes[column, first : first + length]
                    for i in range(length):
                        cells[i] = cells[i] * size + np.uint32(values[i])
            table = out[starts[k] : starts[k + 1]]
            for i in range(length):
                table[cells[i]] += 1
    return out


@compiled
def distances(exact: Ints, drawn: Ints, scale: float, starts: Ints) -> Ints:
    """Each marginal's L1 distance to ``drawn * scale``, rounded. One row moves it by exactly 1."""
    out = np.zeros(len(starts) - 1, np.int64)
    for k in range(len(out)):
        for cell in range(starts[k], starts[k + 1]):
            out[k] += abs(exact[cell] - np.int64(drawn[cell] * scale + 0.5))
    return out


@compiled
def look_up_sums(drawn: Ints, table: Floats, starts: Ints) -> Floats:
    """Each marginal's sum of ``table[count]`` over its cells."""
    out = np.zeros(len(starts) - 1)
    for k in range(len(out)):
        for cell in range(starts[k], starts[k + 1]):
            out[k] += table[drawn[cell]]
    return out


@compiled
def eliminate(edges: Mask, sizes: Ints) -> tuple[Ints, Mask, float]:
    """A greedy elimination order, each column's neighbours when it goes, and the cells in all.

    A column whose going adds no edge is first, and otherwise that with the smallest table.
    """
    n = len(sizes)
    edges, parents = edges.copy(), np.zeros((n, n), np.bool_)
    order, near = np.empty(n, np.int64), np.empty(n, np.int64)
    cells, cost, stale = np.empty(n), np.empty(n), np.ones(n, np.bool_)
    total = 0.0
    for step in range(n):
        for v in range(n):
            if stale[v]:
                stale[v], cells[v], degree, fills = False, sizes[v], 0, False
                for u in range(n):
                    if edges[v, u]:
                        cells[v] = min(cells[v] * sizes[u], 1e100)
                        for k in range(degree):
                            fills |= not edges[u, near[k]]
                        near[degree] = u
                        degree += 1
                cost[v] = cells[v] * (1e100 if fills else 1.0)
        gone = order[step] = np.argmin(cost)
        total += cells[gone]
        cost[gone] = np.inf
        for u in range(n):
            parents[gone, u] = edges[gone, u]
        for u in range(n):
            if parents[gone, u]:
                for w in range(n):
                    edges[u, w] |= parents[gone, w]
                edges[u, u] = edges[u, gone] = False
                stale[u] = True
    return order, parents, total


@compiled
def propagate(
    factors: Floats, nodes: Ints, links: Ints, maps: NDArray[np.uint32], tables: Floats
) -> Floats:
    """Sum-product on the elimination tree. Returns the marginal on each factor's cells.

    ``tables`` receives each node's distribution given its parents. Nodes are in elimination order.

    Parameters
    ----------
    nodes : (start, cells, size of the column, later node or -1, start of the map) for each node
        The map takes a cell of the later node to a row of this one.
    links : (node, start of the factor, start of the map) for each factor
        The map takes a cell of the node to a cell of the factor.
    """
    tables[:] = 1.0
    for node, first, at in links:
        start, cells = nodes[node, 0], nodes[node, 1]
        table, factor, cell = tables[start : start + cells], factors[first:], maps[at : at + cells]
        for i in range(cells):
            table[i] *= factor[cell[i]]
    message = np.empty(nodes[:, 1].max())
    for start, cells, size, later, at in nodes:
        largest = 1e-300
        for row in range(cells // size):
            line = tables[start + row * size : start + (row + 1) * size]
            total = 0.0
            for i in range(size):
                total += line[i]
            message[row], largest = total, max(largest, total)
            inverse = 1 / total if total > 1e-300 else 0.0
            for i in range(size):
                line[i] *= inverse
        if later >= 0:
            table = tables[nodes[later, 0] : nodes[later, 0] + nodes[later, 1]]
            cell, inverse = maps[at:], 1 / largest
            for i in range(len(table)):
                table[i] *= message[cell[i]] * inverse
    joint = np.empty_like(tables)
    for start, cells, size, later, at in nodes[::-1]:
        message[: cells // size] = 0.0 if later >= 0 else 1.0
        if later >= 0:
            table, cell = joint[nodes[later, 0] : nodes[later, 0] + nodes[later, 1]], maps[at:]
            for i in range(len(table)):
                message[cell[i]] += table[i]
        for row in range(cells // size):
            line, out = tables[start + row * size :], joint[start + row * size :]
            for i in range(size):
                out[i] = line[i] * message[row]
    marginals = np.zeros_like(factors)
    for node, first, at in links:
        start, cells = nodes[node, 0], nodes[node, 1]
        table, out, cell = joint[start : start + cells], marginals[first:], maps[at : at + cells]
        for i in range(cells):
            out[cell[i]] += table[i]
    return marginals


@compiled
def draw(cumulative: Floats, rows: Ints, order: Ints, phases: Floats) -> Ints:
    """For each record, a position drawn from its row of ``cumulative``, which ends at 1.

    The records of one row, taken in ``order``, step round the circle from its uniform phase by
    the golden ratio. So each draw is fair, and any run of them is close to its expected counts.
    """
    out = np.empty(len(rows), np.int64)
    for record in order:
        row = rows[record]
        phase = phases[row] + _GOLDEN
        phase = phases[row] = phase - 1.0 if phase >= 1.0 else phase
        low, high = 0, cumulative.shape[1] - 1
        while low < high:
            middle = (low + high) // 2
            if cumulative[row, middle] > phase:
                high = middle
            else:
                low = middle + 1
        out[record] = low
    return out
