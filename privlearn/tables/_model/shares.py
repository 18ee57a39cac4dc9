"""The part of each cell that a sole contributor knows to be their own."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from privlearn._core.arrays import Floats, Ints
from privlearn.tables._model.table import BaseTable


def own_parts(table: BaseTable, amounts: Floats, alone: Ints, owner: Ints) -> sparse.csr_array:
    """For each contributor and cell, the ``amounts`` in it of the cells where they are alone.

    A share passes up to every total. Where zeros are shown it also passes down to a total's only
    part that is not empty, which is how it gets from one linked table into another.
    """
    sums = table.matrix[np.diff(sparse.csr_array(table.matrix < 0).indptr) == 1]
    parts, totals = sparse.csr_array(sums > 0).astype(float), sparse.csr_array(sums < 0)
    sources, targets = parts, totals.indices
    if table.publish_zeros:
        occupied = parts @ sparse.diags_array((np.asarray(table.counts) > 0).astype(float))
        occupied.eliminate_zeros()
        single = np.diff(occupied.indptr) == 1
        sources = sparse.vstack([parts, totals[single].astype(float)], format="csr")
        targets = np.r_[targets, occupied[single].indices]
    shape = (owner.max() + 1, len(table))
    shares = sparse.csr_array((amounts[alone], (owner, alone)), shape=shape)
    shares.eliminate_zeros()
    while shares.nnz:
        # Each equation gives a floor of its own, so the largest counts and not their sum.
        found = (shares @ sources.T).tocoo()
        keys = found.row.astype(np.int64) * len(table) + targets[found.col]
        keys, at = np.unique(keys, return_inverse=True)
        floors = np.zeros(len(keys))
        np.maximum.at(floors, at, found.data)
        rows, cells = np.divmod(keys, len(table))
        floors = np.minimum(floors, amounts[cells])
        raised = shares.maximum(sparse.csr_array((floors, (rows, cells)), shape=shape))
        if (raised != shares).nnz == 0:
            break
        shares = raised
    return shares
