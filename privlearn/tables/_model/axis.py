"""One side of a table: the lines that its variables span, and the sums between them."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from privlearn._core.arrays import Floats, Ints
from privlearn.exceptions import SizeLimitError
from privlearn.tables._model.hierarchy import Hierarchy
from privlearn.tables._model.rollup import (
    CellKeys,
    Rollup,
    group_rows,
    most_cells,
    sort_rows,
    sums_among,
)

MAX_CELLS = 5_000_000
MAX_SPARSE_CELLS = 10_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Axis:
    """The inner lines of one or more variables, with every subtotal and total over them.

    A line is a tuple of positions in ``hierarchies``. A total of a single line is that line under
    another name, so it is a line of its own only where it is shown.

    Attributes
    ----------
    lines : array of shape (n_lines, n_variables)
    equations : sparse array of shape (n_equations, n_lines)
        The total has coefficient -1, and each part 1.
    sums : sparse array of shape (n_lines, n_inner)
        Which inner lines each line adds up. It is None where the values come from records.
    aliases, alias_lines : arrays
        Every tuple that names a line, in order, and that line.
    remainders : tuple of int
        The lines that are a shown line less its shown parts.
    n_doubtful : int
        How many of the last equations may be chance.
    """

    names: tuple[Hashable, ...]
    hierarchies: tuple[Hierarchy, ...]
    lines: Ints
    equations: sparse.csr_array
    sums: Any
    aliases: Ints
    alias_lines: Ints
    remainders: tuple[int, ...] = ()
    n_doubtful: int = 0

    @classmethod
    def over(
        cls,
        names: Sequence[Hashable],
        hierarchies: Sequence[Hierarchy],
        inner: Ints | None = None,
        shown: Ints | None = None,
        *,
        sums: bool = True,
    ) -> Axis:
        """Build the axis of the ``inner`` tuples; by default of every combination of leaves.

        ``shown`` holds the tuples that get a line in any case. By default all do, except the totals
        over a variable that a finer one is nested in.
        """
        shape = tuple(len(hierarchy.codes) for hierarchy in hierarchies)
        if inner is None:
            check_size(math.prod(shape))
            inner = combine([np.flatnonzero(h.is_leaf)[:, None] for h in hierarchies])
        if (reach := most_cells(inner, hierarchies)) > 8 * MAX_CELLS:
            check_size(int(reach))
        rollup, namer = Rollup.of(inner, hierarchies), CellKeys(shape)
        nodes = rollup.cells.astype(np.int64)
        nested = _nested_pairs(inner, hierarchies)
        equations, redundant = _equations(nodes, hierarchies, nested)
        if shown is None:
            kept = np.ones(len(nodes), dtype=bool)
            for coarse, fine in nested:
                kept &= (nodes[:, coarse] > 0) | (nodes[:, fine] == 0)
        else:
            kept = np.isin(namer(nodes), namer(shown))
        stands_for = _representatives(equations, kept)
        own, line = np.unique(stands_for, return_inverse=True)
        merge = _ones(np.arange(len(nodes)), line, (len(nodes), len(own)))
        merged = sparse.csr_array(equations[~redundant] @ merge)
        merged.eliminate_zeros()
        parts = None
        if sums:
            parts = reduce(sparse.csr_array.dot, rollup.steps).T.tocsr()[own].astype(np.float64)
        merged = merged[np.diff(merged.indptr) > 0]
        return cls(tuple(names), tuple(hierarchies), nodes[own], merged, parts, nodes, line)

    @classmethod
    def listing(cls, names: Sequence[Hashable], trees: Sequence[Hierarchy], lines: Ints) -> Axis:
        """The axis of just these ``lines``, among which are all their totals."""
        equations = sparse.vstack([rows for _, rows in sums_among(lines, trees)], format="csr")
        return cls(tuple(names), tuple(trees), lines, equations, None, lines, np.arange(len(lines)))

    def __len__(self) -> int:
        return len(self.lines)

    def find(self, tuples: Ints) -> Ints:
        """The line of each tuple; -1 for one that has no inner line under it."""
        namer = CellKeys.over(self.hierarchies)
        found = pd.Index(namer(self.aliases)).get_indexer(namer(tuples))
        return np.where(found < 0, -1, self.alias_lines[found])

    def reading_order(self) -> Ints:
        """The lines as a crosstab shows them, with each total after its parts."""
        ranks = [_totals_last(h)[self.lines[:, k]] for k, h in enumerate(self.hierarchies)]
        return sort_rows(ranks)

    def labels(self, lines: Ints) -> pd.Index:
        """The labels of these lines."""
        return make_labels(self.names, [tree.codes for tree in self.hierarchies], self.lines[lines])


@dataclass(frozen=True, eq=False, repr=False)
class Cross:
    """Every combination of the lines of ``axes``, the last fastest.

    In a linked table, ``cells`` has the cell at each. ``margins`` are the sets of variables that
    are crossed, if not all are.
    """

    axes: tuple[Axis, ...]
    cells: Ints | None = None
    margins: tuple[tuple[Hashable, ...], ...] = ()

    @property
    def variables(self) -> list[tuple[Hashable, Hierarchy]]:
        return [pair for a in self.axes for pair in zip(a.names, a.hierarchies, strict=True)]


def check_size(n_cells: int, limit: int = MAX_CELLS) -> None:
    if n_cells > limit:
        raise SizeLimitError(
            f"The table would have {n_cells:,} cells with its totals, and the limit is "
            f"{limit:,}. Group the codes of its variables, or leave a variable out."
        )


def combine(parts: Sequence[Ints]) -> Ints:
    """Every combination of one row from each part, side by side; the last changes fastest."""
    if len(parts) == 1:
        return parts[0]
    grid = np.indices([len(part) for part in parts]).reshape(len(parts), -1)
    return np.hstack([part[rows] for part, rows in zip(parts, grid, strict=True)])


def make_labels(
    names: Sequence[Hashable], codes: Sequence[Sequence[Hashable]], at: Ints
) -> pd.Index:
    """Labels from each variable's ``codes`` and the positions ``at``."""
    levels = [pd.Index(level, dtype=object, tupleize_cols=False) for level in codes]
    if len(levels) == 1:
        return levels[0][at[:, 0]].rename(names[0])
    return pd.MultiIndex(levels=levels, codes=list(at.T), names=names, verify_integrity=False)


def cell_labels(axes: Sequence[Axis]) -> pd.Index:
    """The labels of the cells that ``axes`` span."""
    names = [name for axis in axes for name in axis.names]
    codes = [hierarchy.codes for axis in axes for hierarchy in axis.hierarchies]
    return make_labels(names, codes, combine([axis.lines for axis in axes]))


def cell_equations(axes: Sequence[Axis]) -> sparse.csr_array:
    """Each equation of each axis, repeated along every line of the others."""
    sizes = [len(axis) for axis in axes]
    blocks = []
    for k, axis in enumerate(axes):
        before, after = (sparse.eye_array(math.prod(part)) for part in (sizes[:k], sizes[k + 1 :]))
        blocks.append(kronecker([before, axis.equations, after]))
    return sparse.csr_array(sparse.vstack(blocks, format="csr"))


def add_up(inner: Floats, axes: Sequence[Axis]) -> Floats:
    """Every cell's value, in cell order, from the inner cells' values."""
    check_size(math.prod(len(axis) for axis in axes))
    values = inner.reshape([axis.sums.shape[1] for axis in axes])
    for axis in axes:
        values = (axis.sums @ values.reshape(axis.sums.shape[1], -1)).T
    return np.asarray(values, dtype=np.float64).ravel()


def kronecker(factors: Sequence[sparse.csr_array]) -> sparse.csr_array:
    return sparse.csr_array(reduce(lambda a, b: sparse.kron(a, b, format="coo"), factors))


def _ones(rows: Ints, columns: Ints, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=shape)


def _nested_pairs(inner: Ints, hierarchies: Sequence[Hierarchy]) -> list[tuple[int, int]]:
    """Flat variables (coarse, fine) where each fine code lies in one coarse code only."""
    flat = [k for k, hierarchy in enumerate(hierarchies) if hierarchy.parents.max() == 0]
    distinct = {k: len(np.unique(inner[:, k])) for k in flat}
    return [
        (coarse, fine)
        for coarse in flat
        for fine in flat
        if coarse < fine
        and distinct[coarse] > 1
        and len(group_rows([inner[:, coarse], inner[:, fine]])[1]) == distinct[fine]
    ]


def _equations(
    nodes: Ints, hierarchies: Sequence[Hierarchy], nested: Sequence[tuple[int, int]]
) -> tuple[sparse.csr_array, np.ndarray]:
    """One equation for each total and variable, and whether nesting makes it redundant."""
    blocks, redundant = [], []
    for k, (totals, rows) in enumerate(sums_among(nodes, hierarchies)):
        blocks.append(rows)
        coarser = [coarse for coarse, fine in nested if fine == k]
        redundant.append((nodes[totals][:, coarser] == 0).any(axis=1))
    return sparse.csr_array(sparse.vstack(blocks, format="csr")), np.concatenate(redundant)


def _representatives(equations: sparse.csr_array, kept: np.ndarray) -> Ints:
    """Each node itself if it is kept; else the finest node equal to it, a kept one if any is."""
    pairs = abs(equations[np.diff(equations.indptr) == 2])
    n_groups, group = connected_components(pairs.T @ pairs, directed=False)
    nodes = np.arange(len(kept))
    best = np.zeros(n_groups, dtype=np.int64)
    np.maximum.at(best, group, nodes + len(kept) * kept)
    return np.where(kept, nodes, best[group] % len(kept))


def _totals_last(hierarchy: Hierarchy) -> Ints:
    """Each code's rank when every total follows its parts."""
    last = np.arange(len(hierarchy.codes))
    for code in last[:0:-1].copy():
        parent = hierarchy.parents[code]
        last[parent] = max(last[parent], last[code])
    return np.argsort(np.lexsort((-np.arange(len(last)), last)))
