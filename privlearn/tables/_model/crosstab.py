"""Finding the table behind a crosstab."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from privlearn._core.arrays import Floats, Ints, Mask
from privlearn._core.margins import find_margins, is_total_word, sums_agree
from privlearn._core.validation import listing
from privlearn.exceptions import DataError, ParameterError
from privlearn.tables._model.axis import Axis, add_up
from privlearn.tables._model.grid import spanned_table
from privlearn.tables._model.hierarchy import MISSING, Hierarchy, by_variable, is_missing
from privlearn.tables._model.layout import Layout, is_whole
from privlearn.tables._model.numbers import decimals_of, tidy
from privlearn.tables._model.sheet import Sheet, numbers_of, open_sheet
from privlearn.tables._model.subtotals import infer_hierarchy
from privlearn.tables._model.table import KIND, Table

MARGINS_NAME = "privlearn.margins_name"


def as_table(
    data: Any, margins_name: Any = None, hierarchies: Any = None, roles: Any = None
) -> Table:
    """A table from a ``Table``, a crosstab, or a list or dict of either, which are linked."""
    if isinstance(data, Table):
        if hierarchies is not None:
            raise ParameterError(
                "hierarchies applies to crosstabs, and a Table has its structure already. Give "
                "them to Tabulator or Table.from_frame instead."
            )
        return data
    if not is_several(data):
        return read_crosstab(data, margins_name, hierarchies, None, False, roles)
    parts = dict(data if isinstance(data, Mapping) else enumerate(data))
    sheets = {key: open_sheet(part) for key, part in parts.items() if not isinstance(part, Table)}
    for key, own in own_hierarchies(sheets, hierarchies).items():
        parts[key] = read_crosstab(parts[key], margins_name, own, None, False, roles)
    return Table.link(parts if isinstance(data, Mapping) else list(parts.values()))


def own_hierarchies(sheets: Mapping[Hashable, Sheet], hierarchies: Any) -> dict[Hashable, Any]:
    """Deal ``hierarchies`` out to the sheets that have their variables."""
    names = {key: _names(sheet.layout) for key, sheet in sheets.items()}
    trees = by_variable(hierarchies, [n for own in names.values() for n in own], "hierarchies")
    return {key: {n: trees[n] for n in trees if n in own} for key, own in names.items()}


def is_several(data: Any) -> bool:
    """Whether ``data`` is a list or dict of tables, and not one table as nested lists."""
    parts = list(data.values()) if isinstance(data, Mapping) else data
    return (
        isinstance(parts, (list, tuple))
        and bool(parts)
        and all(isinstance(part, (Table, pd.Series)) or hasattr(part, "columns") for part in parts)
    )


def read_crosstab(
    data: Any, margins_name: Any, hierarchies: Any, kind: str | None, signed: bool, roles: Any
) -> Table:
    sheet = open_sheet(data, roles=roles)
    given = numbers_of(sheet.body)
    layout, inner = find_structure(sheet, given, margins_name, hierarchies)
    values = tidy(add_up(given[inner], layout.axes), decimals_of(given[inner].ravel()))
    size = add_up(np.abs(given[inner]), layout.axes)
    wrong = ~sums_agree(given, values[layout.cells], size[layout.cells])
    if wrong.any():
        rows, columns = np.nonzero(wrong)
        cells = zip(layout.index[rows[:9]], layout.columns[columns[:9]], strict=True)
        raise DataError(
            f"The totals don't add up: the cells {listing(cells, 8)} are not the sums of their "
            "parts. Correct them or leave them out."
        )
    if kind is None:
        counts = is_whole(given) and not signed and sheet.attrs.get(KIND) != "magnitude"
        kind = "count" if counts else "magnitude"
    floating = any(dtype.kind == "f" for dtype in sheet.body.dtypes)
    layout = replace(layout, floating=floating)
    table = spanned_table(values, layout, kind=kind, lower=-np.inf if signed else 0.0)
    return table.replace(publish_zeros=True)


def find_structure(
    sheet: Sheet, values: Floats, margins_name: Any, hierarchies: Any
) -> tuple[Layout, Any]:
    """The layout of ``sheet``, and an index of its inner cells. NaN is a hidden value."""
    layout = sheet.layout
    trees = by_variable(hierarchies, _names(layout), "hierarchies")
    trees = {name: Hierarchy.of(tree) for name, tree in trees.items()}
    if margins_name is None and MARGINS_NAME in sheet.attrs:
        noted = sheet.attrs.get(MARGINS_NAME)  # a note outlives a renaming, so look for the label
        margins_name = noted if noted in layout.index.get_level_values(0) else None
    sides = [layout.index] if layout.series else [layout.index, layout.columns]
    own_trees = [
        _side_hierarchies(labels, lines, trees, margins_name)
        for labels, lines in ((layout.index, values), (layout.columns, values.T))
    ]
    subtotals = map(_declared_totals, (layout.index, layout.columns), own_trees)
    rows, columns = (~declared for declared in subtotals)
    margins = find_margins(
        layout.index[rows], layout.columns[columns], values[np.ix_(rows, columns)], margins_name
    )
    axes, lines, inner = [], [], []
    for labels, plain, found, own in zip(
        sides, (rows, columns), (margins.rows, margins.columns), own_trees, strict=False
    ):
        totals = np.zeros((len(labels), labels.nlevels), dtype=bool)
        totals[plain] = found
        axis, line, is_inner = _read_side(labels, totals, own, margins_name)
        axes.append(axis)
        lines.append(line)
        inner.append(is_inner)
    if layout.series:
        return replace(layout, cells=lines[0][:, None], axes=tuple(axes)), inner[0]
    cells = lines[0][:, None] * len(axes[1]) + lines[1]
    return replace(layout, cells=cells, axes=tuple(axes)), np.ix_(*inner)


def _names(layout: Layout) -> list[Hashable]:
    return [*layout.index.names, *([] if layout.series else layout.columns.names)]


def _side_hierarchies(
    labels: pd.Index, values: Floats, trees: dict[Hashable, Hierarchy], margins_name: Any
) -> dict[Hashable, Hierarchy]:
    declared = {name: trees[name] for name in labels.names if name in trees}
    inferred = None if declared else infer_hierarchy(labels, values, margins_name)
    return declared if inferred is None else {labels.name: inferred}


def _declared_totals(labels: pd.Index, trees: Mapping[Hashable, Hierarchy]) -> Mask:
    """The labels that a hierarchy places above others of the frame."""
    declared = np.zeros(len(labels), dtype=bool)
    for k, name in enumerate(labels.names):
        if name in trees:
            at = trees[name].positions(labels.get_level_values(k))
            declared |= (at >= 0) & _has_parts(trees[name], at)[at]
    return declared


def _has_parts(tree: Hierarchy, present: Ints) -> Mask:
    above = np.zeros(len(tree.codes), dtype=bool)
    while (present := tree.parents[present[present > 0]]).size:
        above[present] = True
    return above


def _read_side(
    labels: pd.Index, totals: Mask, trees: Mapping[Hashable, Hierarchy], margins_name: Any
) -> tuple[Axis, Ints, Mask]:
    """The axis behind the rows or columns, each label's line, and whether it is an inner one."""
    hierarchies, positions, inner = [], [], np.ones(len(labels), dtype=bool)
    for k, name in enumerate(labels.names):
        codes = [MISSING if is_missing(code) else code for code in labels.get_level_values(k)]
        is_total = totals[:, k]
        if name in trees:
            tree = trees[name]
            unknown = tree.positions(codes) < 0
            words = [code == "" or is_total_word(code, margins_name) for code in codes]
            is_total = is_total | (unknown & np.array(words))
        plain = [code for code, total in zip(codes, is_total, strict=True) if not total]
        spelt = {code: None for code, total in zip(codes, is_total, strict=True) if total}
        spelt = {code: None for code in spelt if code not in ("", MISSING)}
        usable = [code for code in spelt if len(spelt) == 1 or is_total_word(code, margins_name)]
        if name in trees:
            extra = [MISSING] if MISSING in plain and MISSING not in tree.codes else []
        else:
            tree, extra = Hierarchy(dict.fromkeys(plain)), []
        tree = tree.extended(
            extra, total=usable[-1] if usable and usable[-1] not in plain else None
        )
        at = np.where(is_total, 0, tree.positions(codes))
        if (at < 0).any():
            raise DataError(
                f"The labels {listing(dict.fromkeys(codes[j] for j in np.flatnonzero(at < 0)))} "
                f"are not in the hierarchy of {name!r}. Add them to it."
            )
        inner &= ~_has_parts(tree, at)[at]
        hierarchies.append(tree)
        positions.append(at)
    tuples = np.column_stack(positions)
    if len(np.unique(tuples[inner], axis=0)) < inner.sum():
        raise DataError(
            f"Two labels of {listing(labels.names)} stand for one category, such as a missing "
            f"label and {MISSING!r}, or 1 and '1' in a hierarchy. Merge or rename them."
        )
    axis = Axis.over(labels.names, hierarchies, tuples[inner], tuples)
    lines = axis.find(tuples)
    if (lines < 0).any():
        raise DataError(
            f"The totals {listing(labels[lines < 0])} have no parts in the crosstab. Add their "
            "parts, or leave them out."
        )
    return axis, lines, inner
