"""Every deviation as a combination of changes to the inner cells."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from privlearn._core.arrays import Ints
from privlearn.tables._solvers.requirements import Requirements, entries_of


class Span:
    """Changing the ``inner`` cells by z changes all cells by ``rows @ z``.

    Inner cells are those that can move and are no equation's total. An equation that does not
    follow from the totals' own, as between linked tables, adds a row after those of the cells.
    Such a row has no slack, so it is treated like a cell that must be published.
    """

    def __init__(self, requirements: Requirements) -> None:
        n_cells = requirements.n_cells
        parts = _parts_of_totals(requirements.rows)
        movable = (requirements.up > 0) | (requirements.down > 0)
        self.inner: Ints = np.flatnonzero((np.diff(parts.indptr) == 0) & movable)
        size = self.inner.size
        cells = level = sparse.csr_array(
            (np.ones(size), (self.inner, np.arange(size))), shape=(n_cells, size)
        )
        while (level := parts @ level).nnz:
            cells = cells + level
        others = requirements.rows @ cells
        others.data[np.abs(others.data) < 1e-12] = 0.0
        others.eliminate_zeros()
        others = others[np.flatnonzero(np.diff(others.indptr))]
        self.rows = with_wide_indices(sparse.vstack([cells, others], format="csr"))
        self.columns = with_wide_indices(self.rows.tocsc())
        self.n_cells, self.n_rows = n_cells, self.rows.shape[0]
        self.up, self.down = self.padded(requirements.up), self.padded(requirements.down)
        self.weights = self.padded(requirements.weights)
        self.fixed = (self.up == 0) & (self.down == 0)

    def padded(self, of_cells: NDArray) -> NDArray:
        """One entry for each row, with zeros after those of the cells."""
        return np.append(of_cells, np.zeros(self.n_rows - self.n_cells, dtype=of_cells.dtype))

    def first_ranks(self, columns: Ints) -> Ints:
        """For each row, the place in ``columns`` of the first that moves it."""
        entries, sizes = entries_of(self.columns, columns)
        ranks = np.full(self.n_rows, columns.size)
        np.minimum.at(ranks, self.columns.indices[entries], np.repeat(np.arange(sizes.size), sizes))
        return ranks


def with_wide_indices(matrix: sparse.csr_array) -> sparse.csr_array:
    """Sort the indices and give them one type, so that compiled functions compile once."""
    matrix.sort_indices()
    matrix.indptr, matrix.indices = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64)
    return matrix


def _parts_of_totals(equations: sparse.csr_array) -> sparse.csr_array:
    """For each total, a row that gives it from its parts. No total is a part of itself."""
    n_equations, n_cells = equations.shape
    sizes = np.diff(equations.indptr)
    owner = np.repeat(np.arange(n_equations), sizes)
    negative = equations.data < 0
    negatives = np.bincount(owner[negative], minlength=n_equations)
    flipped = (negatives > 1) & (negatives == sizes - 1)
    entries = np.flatnonzero(
        np.where(flipped[owner], ~negative, negative & (negatives == 1)[owner])
    )
    entries = entries[np.unique(equations.indices[entries], return_index=True)[1]]
    entries = entries[sizes[owner[entries]] > 1]
    totals, shape = equations.indices[entries], (n_cells, n_equations)
    chosen = sparse.csr_array((-1 / equations.data[entries], (totals, owner[entries])), shape=shape)
    parts = sparse.coo_array(chosen @ equations)
    component = connected_components(parts, connection="strong")[1]
    keep = (parts.row != parts.col) & (np.bincount(component)[component[parts.row]] == 1)
    return sparse.csr_array(
        (parts.data[keep], (parts.row[keep], parts.col[keep])), shape=(n_cells, n_cells)
    )
