"""Two-way tables as networks: an equation is a node, and a cell is an arc between its two."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from privlearn._core.arrays import Floats, Ints, Mask


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """Cell ``i`` flows from node ``tail[i]`` to node ``head[i]``.

    Node ``k`` is the equation ``rows[k]`` times ``signs[k]``. One more node, the last, is the
    other end of every cell that stands in fewer than two of those equations.
    """

    tail: Ints
    head: Ints
    rows: Ints
    signs: Ints

    @property
    def n_nodes(self) -> int:
        return self.rows.size + 1

    def demands(self, rhs: Floats) -> Ints:
        """What must flow into each node for the equations to have the constants ``rhs``."""
        demands = rhs[self.rows].astype(np.int64) * self.signs
        return np.append(demands, -demands.sum())

    def inflow(self, flow: Ints) -> Ints:
        """What ``flow`` brings to each node, less what it takes away."""
        arriving = np.bincount(self.head, flow, self.n_nodes)
        return (arriving - np.bincount(self.tail, flow, self.n_nodes)).astype(np.int64)


def find_network(matrix: sparse.csr_array) -> Network | None:
    """The network of a one- or two-way table with at most one hierarchy; None for other tables."""
    if _degrees(matrix).max(initial=0) <= 2 or np.any(np.abs(matrix.data) != 1):
        return as_network(matrix)
    rows = np.flatnonzero(~_subtotal_lines(matrix))
    network = as_network(matrix[rows])
    if network is None or not _implies_the_rest(matrix, rows):
        return None
    return replace(network, rows=rows)


def as_network(matrix: sparse.csr_array) -> Network | None:
    """The network with a node for every equation, if there is one."""
    if _degrees(matrix).max(initial=0) > 2 or np.any(np.abs(matrix.data) != 1):
        return None
    rows = np.arange(matrix.shape[0])
    columns = matrix.tocsc()
    signs = _opposing_signs(columns)
    if signs is None:
        return None
    cells = np.repeat(np.arange(columns.shape[1]), np.diff(columns.indptr))
    arriving = columns.data * signs[columns.indices] > 0
    tail, head = np.full((2, columns.shape[1]), rows.size)
    head[cells[arriving]] = columns.indices[arriving]
    tail[cells[~arriving]] = columns.indices[~arriving]
    return Network(tail, head, rows, signs)


def _degrees(matrix: sparse.csr_array) -> Ints:
    return np.bincount(matrix.indices, minlength=matrix.shape[1])


def _totals(matrix: sparse.csr_array) -> tuple[Ints, Mask]:
    """The equation of each stored term, and whether the term is that equation's total."""
    lengths = np.diff(matrix.indptr)
    equation = np.repeat(np.arange(lengths.size), lengths)
    negative = matrix.data < 0
    lone_negative = np.bincount(equation, negative, lengths.size) == 1
    return equation, negative == lone_negative[equation]


def _subtotal_lines(matrix: sparse.csr_array) -> Mask:
    """The equations that add a line of subtotals across the flat dimension.

    Each follows from the lines below it. Its cells all stand in three equations, its total is a
    total twice, and each of its parts is a total once.
    """
    equation, is_total = _totals(matrix)
    times_total = np.bincount(matrix.indices[is_total], minlength=matrix.shape[1])
    fits = (_degrees(matrix)[matrix.indices] == 3) & (times_total[matrix.indices] == 1 + is_total)
    return np.bincount(equation, ~fits, matrix.shape[0]) == 0


def _implies_the_rest(matrix: sparse.csr_array, rows: Ints) -> bool:
    """Whether a table that meets the equations ``rows`` meets them all.

    It is tried on one table, summed from arbitrary inner cells.
    """
    kept = matrix[rows]
    equation, is_total = _totals(kept)
    totals, parts = kept.indices[is_total], kept.indices[~is_total]
    table = np.random.default_rng(0).integers(1, 2**20, matrix.shape[1]).astype(np.float64)
    for _ in range(64):  # one level of the hierarchy a pass
        table[totals] = np.bincount(equation[~is_total], table[parts], rows.size)[
            equation[is_total]
        ]
        if not np.any(kept @ table):
            return not np.any(matrix @ table)
    return False


def _opposing_signs(columns: sparse.csc_array) -> Ints | None:
    """A sign for each equation that gives every cell opposite signs in its two."""
    n = columns.shape[0]
    first = columns.indptr[:-1][np.diff(columns.indptr) == 2]
    one, other = columns.indices[first], columns.indices[first + 1]
    flip = n * (columns.data[first] == columns.data[first + 1])
    # Node k stands for "equation k as it is", and node n + k for "equation k negated".
    ends = np.concatenate([one, one + n]), np.concatenate([other + flip, other + n - flip])
    graph = sparse.csr_array((np.ones(ends[0].size), ends), shape=(2 * n + 1, 2 * n + 1))
    _, side = connected_components(graph, directed=False)
    plain, negated = side[:n], side[n : 2 * n]
    return None if np.any(plain == negated) else np.where(plain < negated, 1, -1)
