"""Tables that cross their variables."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from privlearn._core.arrays import Floats, Ints
from privlearn.exceptions import DataError, ParameterError
from privlearn.tables._model.axis import (
    Axis,
    add_up,
    cell_equations,
    cell_labels,
    check_size,
    combine,
    make_labels,
)
from privlearn.tables._model.checks import cell_values
from privlearn.tables._model.hierarchy import Hierarchy
from privlearn.tables._model.layout import Layout
from privlearn.tables._model.numbers import decimals_of, tidy
from privlearn.tables._model.table import Table


def spanned_table(values: Floats, layout: Layout, **attributes: Any) -> Table:
    """The table of ``values`` over the axes of ``layout``."""
    axes = layout.axes
    matrix, sizes = cell_equations(axes), [len(axis) for axis in axes]
    remainders, doubts = np.zeros(sizes, dtype=bool), []
    for k, axis in enumerate(axes):
        np.moveaxis(remainders, k, 0)[list(axis.remainders)] = True
        own = np.arange(axis.equations.shape[0])[::-1] < axis.n_doubtful
        doubts.append(np.tile(np.repeat(own, math.prod(sizes[k + 1 :])), math.prod(sizes[:k])))
    doubtful = np.concatenate(doubts)
    if layout.ties is not None and layout.untied is not None:
        kept = np.diff(matrix[:, layout.untied].indptr) == 0
        matrix = sparse.vstack([matrix[kept], layout.ties], format="csr")
        doubtful = np.r_[doubtful[kept], np.zeros(layout.ties.shape[0], dtype=bool)]
        remainders.flat[np.setdiff1d(layout.untied, layout.cells)] = True
    table = Table(values, matrix, labels=cell_labels(axes), **attributes)
    table._layouts, table._doubtful = {None: layout}, doubtful
    if remainders.any():  # they are never published, so to hide them loses nothing
        costs = np.where(remainders.ravel(), 0.0, np.nan)
        table = table.replace(remainders=remainders.ravel(), costs=costs)
    return table.replace(reading=layout.reading) if layout.reading else table


def crosstab_layout(
    down: Sequence[Axis],
    across: Sequence[Axis],
    *,
    name: Hashable = "value",
    margins: bool = True,
    **options: Any,
) -> Layout:
    """Show each total after its parts. Without ``across`` there is one column, called ``name``."""
    rows, index = _side(down, margins)
    columns, header = _side(across, margins) if across else (np.zeros(1, int), pd.Index([name]))
    cells = rows[:, None] * math.prod(map(len, across)) + columns
    return Layout(cells, index, header, (*down, *across), **options)


def from_array(values: Any, variables: Mapping[Hashable, Any], attributes: dict[str, Any]) -> Table:
    if not isinstance(variables, Mapping) or not variables:
        raise ParameterError("variables must be a dict of each variable's codes or hierarchy.")
    axes = [
        Axis.over([name], [Hierarchy.of(codes).extended()]) for name, codes in variables.items()
    ]
    n_cells = math.prod(map(len, axes))
    check_size(n_cells)
    inner = tuple(axis.sums.shape[1] for axis in axes)
    flat = cell_values(np.ravel(values))
    if np.shape(values) == inner:
        flat = tidy(add_up(flat, axes), decimals_of(flat))
    elif flat.size != n_cells:
        raise DataError(
            f"values must have the shape {inner} of the inner cells, or hold all {n_cells} cells; "
            f"got the shape {np.shape(values)}."
        )
    split = max(1, len(axes) - 1)
    table = spanned_table(flat, crosstab_layout(axes[:split], axes[split:]), **attributes)
    return table.replace(publish_zeros=attributes.get("lower") is None or table.lower.min() < 0)


def _side(axes: Sequence[Axis], margins: bool) -> tuple[Ints, pd.Index]:
    orders = []
    for axis in axes:
        order = axis.reading_order()
        inner = [h.is_leaf[axis.lines[order, k]] for k, h in enumerate(axis.hierarchies)]
        orders.append(order if margins else order[np.all(inner, axis=0)])
    grid = combine([order[:, None] for order in orders])
    labels = make_labels(
        [name for axis in axes for name in axis.names],
        [hierarchy.codes for axis in axes for hierarchy in axis.hierarchies],
        np.hstack([axis.lines[lines] for axis, lines in zip(axes, grid.T, strict=True)]),
    )
    if isinstance(labels, pd.MultiIndex):
        labels = labels.remove_unused_levels()
    else:
        labels = pd.Index(labels.tolist(), name=labels.name, tupleize_cols=False)
    return np.asarray(np.ravel_multi_index(tuple(grid.T), [len(axis) for axis in axes])), labels
