"""Group disclosure: a row or column whose members all fall in one category."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from privlearn._core.validation import counted
from privlearn.tables._model.knowledge import empty_cells
from privlearn.tables._model.table import Table

_NAMED = 3


def group_disclosure(table: Table, exact: np.ndarray) -> list[str]:
    """One sentence on the groups of which the ``exact`` empty cells tell a category, or none.

    Every row and column counts. A group that crosses two or more variables counts only if it is
    not sensitive itself: in a sparse table, nearly every group of one or two is in one category.
    """
    if table.counts is None:
        return []
    sums = table.matrix[np.diff(sparse.csr_array(table.matrix < 0).indptr) == 1]
    parts, totals = sparse.csr_array(sums > 0), sparse.csr_array(sums < 0).indices
    empty, sizes = empty_cells(table), np.diff(parts.indptr)
    seen_empty = parts @ (empty & exact & table.shown).astype(np.int64)
    whole_line = np.bincount(parts.indices, minlength=len(table))[totals] <= 1
    lone = (sizes > 1) & (seen_empty == sizes - 1) & ~empty[totals]
    members = parts[lone & (whole_line | ~table.sensitive[totals])].indices
    cells = np.unique(members[~empty[members] & table.shown[members]])
    if not cells.size:
        return []
    named = ", ".join(map(repr, table.labels[cells[:_NAMED]].tolist()))
    more = f" and {cells.size - _NAMED:,} more" if cells.size > _NAMED else ""
    return [
        f"Group disclosure: {counted(cells.size, 'cell holds', 'cells hold')} a whole row or "
        f"column: {named}{more}. The zeros beside such a cell tell the category of every member, "
        "however many they are. If that category is confidential, merge it with another."
    ]
