"""A long frame: one column of figures, and a row for each cell and for each of its totals.

Its labels alone give its sums, so it is read in time that is linear in its length.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from privlearn._core.arrays import Floats, Ints
from privlearn._core.margins import is_total_word, sums_agree
from privlearn._core.validation import counted, listing
from privlearn.tables._model.axis import Axis
from privlearn.tables._model.hierarchy import Hierarchy
from privlearn.tables._model.layout import Layout
from privlearn.tables._model.rollup import sort_rows
from privlearn.tables._reading.sheet import OpenSheet

_SEARCHED = 2_000  # rows, up to which a single crossing is also searched for sums in its figures


def long_structure(
    sheet: OpenSheet, values: Floats, margins_name: Any, trees: Mapping[Hashable, Hierarchy]
) -> tuple[Layout, Any] | None:
    """As ``find_structure``; or None if the frame is not long, or its totals do not add up."""
    layout, index = sheet.layout, sheet.layout.index
    plain = layout.surround is None and not sheet.roles and layout.columns.nlevels == 1
    if not (plain and values.shape[1] == 1 and isinstance(index, pd.MultiIndex)):
        return None
    if (found := _classify(index, margins_name, trees)) is None:
        return None
    hierarchies, rows = found
    order = sort_rows(list(rows.T))
    try:
        axis = Axis.listing(index.names, hierarchies, rows[order])
    except KeyError:
        return None
    sums, figures = axis.equations, values[order, 0]
    n_codes = np.count_nonzero(np.delete(axis.lines, sums.indices[sums.data < 0], axis=0), axis=1)
    crossed = (n_codes == index.nlevels).all()
    if (crossed and len(index) <= _SEARCHED) or n_codes.max() < 2:
        return None
    off, size = sums @ figures, abs(sums) @ np.abs(figures)
    if not sums_agree(np.nan_to_num(off), np.zeros(len(off)), np.nan_to_num(size)).all():
        return None
    told = [
        f"The rows are cells and their totals over {listing(index.names)}, in "
        f"{counted(len(off), 'sum')}. A cell without a row is taken to be 0."
    ]
    if not crossed:
        told.append(
            "Not all variables are crossed. If the codes of one add up to those of another, these "
            "sums are not used: tabulate the records, which show them."
        )
    axes = [replace(axis, sums=sparse.eye_array(len(axis), format="csr"))]
    if not layout.series:
        only = np.ones((1, 1), dtype=np.int64)
        column = Hierarchy(layout.columns.tolist() if layout.columns[0] is not None else [0])
        axes.append(Axis.over(layout.columns.names, [column.with_total()], only, only))
    cells, reading = np.argsort(order)[:, None], (*sheet.reading, *told)
    return replace(layout, cells=cells, axes=tuple(axes), reading=reading), order


def _classify(
    index: pd.MultiIndex, margins_name: Any, trees: Mapping[Hashable, Hierarchy]
) -> tuple[list[Hierarchy], Ints] | None:
    """Each level's hierarchy and each row's codes, if the last or first row is the grand total."""

    def is_total(label: Any) -> bool:
        return is_total_word(label) if margins_name is None else bool(label == margins_name)

    grand = next((row for row in index[[-1, 0]] if all(map(is_total, row))), None)
    if margins_name is False or grand is None or min(map(np.min, index.codes)) < 0:
        return None
    hierarchies, columns = [], []
    for name, labels, at, total in zip(index.names, index.levels, index.codes, grand, strict=True):
        codes = [code for code in labels[pd.unique(at)].tolist() if code != total]
        if not codes or (name in trees and total in trees[name].codes[1:]):
            return None
        hierarchies.append((trees[name] if name in trees else Hierarchy(codes)).with_total(total))
        columns.append(hierarchies[-1].positions(labels.tolist())[at])
    rows = np.column_stack(columns)
    return None if rows.min() < 0 else (hierarchies, rows)
