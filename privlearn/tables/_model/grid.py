"""Tables that cross their variables."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from privlearn._core.arrays import Floats, Ints
from privlearn.exceptions import DataError, ParameterError
from privlearn.tables._model.axis import (
    Axis,
    add_up,
    check_size,
    combine,
    make_labels,
)
from privlearn.tables._model.checks import cell_values
from privlearn.tables._model.hierarchy import Hierarchy
from privlearn.tables._model.layout import Layout
from privlearn.tables._model.numbers import decimals_of, tidy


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


def cross_array(values: Any, variables: Mapping[Hashable, Any]) -> tuple[Floats, Layout]:
    """The cells that cross ``variables``, from all of them or the inner ones, and their layout."""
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
    return flat, crosstab_layout(axes[:split], axes[split:])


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
