"""From a frame's labels and figures to its layout: where each entry stands in the table."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from privlearn._core.arrays import Floats, Ints, Mask
from privlearn._core.margins import labelled_margins, parts_of_totals
from privlearn._core.validation import listing
from privlearn.tables._model.hierarchy import Hierarchy, by_variable
from privlearn.tables._model.layout import Layout
from privlearn.tables._reading.crossed import declared_totals
from privlearn.tables._reading.cues import Cues
from privlearn.tables._reading.figures import Figures, Sum
from privlearn.tables._reading.forest import Forest
from privlearn.tables._reading.long import long_structure
from privlearn.tables._reading.roles import COUNT, declared_parts, with_role
from privlearn.tables._reading.running import Running, find_running
from privlearn.tables._reading.sheet import OpenSheet
from privlearn.tables._reading.side import Side
from privlearn.tables._reading.sums import find_sums

MARGINS_NAME = "privlearn.margins_name"


def find_structure(
    sheet: OpenSheet, values: Floats, margins_name: Any, hierarchies: Any
) -> tuple[Layout, Any]:
    """The layout of ``sheet``, and an index of its inner cells. NaN is a hidden value."""
    layout = sheet.layout
    trees = by_variable(hierarchies, variables_of(layout), "hierarchies")
    trees = {name: Hierarchy.of(tree) for name, tree in trees.items()}
    if margins_name is None and MARGINS_NAME in sheet.attrs:
        noted = sheet.attrs.get(MARGINS_NAME)  # a note outlives a renaming, so look for the label
        margins_name = noted if noted in layout.index.get_level_values(0) else None
    if (long := long_structure(sheet, values, margins_name, trees)) is not None:
        return long
    labels, lines = (layout.index, layout.columns), (values, values.T)
    own_trees = [{name: trees[name] for name in side.names if name in trees} for side in labels]
    running: list[list[Running]] = [[], []]
    if margins_name is not False:
        running[1] = find_running(labels[1], lines[1])
        running[0] = [] if running[1] else find_running(labels[0], lines[0])
    plain = [~np.isin(np.arange(len(labels[k])), [r.line for r in running[k]]) for k in (0, 1)]
    totals, errors = _labelled(labels, values, plain, own_trees, margins_name)

    sides: list[Side] = []
    telling = [np.asarray(~found.any(axis=1)) for found in totals]
    for k in (0,) if layout.series else (1, 0):
        shown = np.where(plain[k][:, None], lines[k], 0.0)[:, plain[1 - k]]
        figures = Figures(shown, telling[1 - k][plain[1 - k]])
        figures.zero[~plain[k]], figures.blank[~plain[k]] = False, True
        cues = Cues.of(labels[k], margins_name, None if k else sheet.blocks, rows=not k)
        if not k and sheet.size_row is not None:
            for cue in (cues.size, cues.total, cues.grand):
                cue[sheet.size_row] = True
        forest = Forest(len(figures))
        labelled = [] if own_trees[k] else _as_sums(labels[k], totals[k], figures.zero | ~plain[k])
        crossed = labels[k].nlevels > 1 and totals[k].all(axis=1).any() and not cues.part.any()
        if crossed and not (cues.total & ~totals[k].any(axis=1) & figures.has_hidden).any():
            forest.extend(labelled)  # the labels account for every line, up to the grand total
        elif margins_name is not False and len(figures) > 1:
            forest = find_sums(figures, cues, labelled)
        telling[k] &= ~forest.is_total
        declared = declared_parts(labels[k], sheet.roles)
        apart = [r.line for r in running[k]]
        side = Side(
            labels[k], figures, cues, forest, totals[k], own_trees[k], margins_name, declared, apart
        )
        sides.insert(0, side)
    for k, side in enumerate(sides):
        side.check_totals(errors[k], with_role(labels[k], sheet.roles, COUNT))
    axes, at, inner = zip(*(side.place() for side in sides), strict=True)
    reading = (*sheet.reading, *(sentence for side in sides for sentence in side.reading))
    if layout.series:
        return replace(layout, cells=at[0][:, None], axes=axes, reading=reading), inner[0]
    layout = replace(
        layout, cells=at[0][:, None] * len(axes[1]) + at[1], axes=axes, reading=reading
    )
    for k in (0, 1):
        layout = _with_running(layout, running[k], k, at[k]) if running[k] else layout
    return layout, np.ix_(*inner)


def variables_of(layout: Layout) -> list[Hashable]:
    return [*layout.index.names, *([] if layout.series else layout.columns.names)]


def _labelled(
    labels: tuple[pd.Index, pd.Index],
    values: Floats,
    plain: list[Mask],
    trees: list[dict[Hashable, Hierarchy]],
    margins_name: Any,
) -> tuple[list[Mask], list[Any]]:
    """For each side, the totals that its labels show, and the error if one does not add up."""
    kept = [plain[k] & ~declared_totals(labels[k], trees[k]) for k in (0, 1)]
    found = labelled_margins(
        labels[0][kept[0]], labels[1][kept[1]], values[np.ix_(*kept)], margins_name
    )
    totals = [np.zeros((len(side), side.nlevels), dtype=bool) for side in labels]
    for k, (own, error) in enumerate(found):
        if error is not None and trees[k]:
            raise error
        if labels[k].is_unique:
            totals[k][kept[k]] = own
    return totals, [error for _, error in found]


def _as_sums(labels: pd.Index, totals: Mask, zero: Mask) -> list[Sum]:
    """The sums that the labels show, without the lines that add nothing."""
    lines = np.flatnonzero(totals.any(axis=1) & ~zero)
    if not len(lines):
        return []
    rows = parts_of_totals(labels, totals)[lines]
    parts = np.split(rows.indices.astype(np.int64), rows.indptr[1:-1])
    sums = [Sum(int(k), np.sort(own[~zero[own]])) for k, own in zip(lines, parts, strict=True)]
    return sorted((one for one in sums if len(one.parts)), key=lambda one: len(one.parts))


def _with_running(layout: Layout, running: list[Running], side: int, at: Ints) -> Layout:
    """A running total has equations of its own, and those of the axes do not hold for it."""
    shape = tuple(len(axis) for axis in layout.axes)
    every = np.arange(shape[0] * shape[1]).reshape(shape)
    cells = layout.cells.T if side else layout.cells
    ties = sparse.vstack([one.equations(cells, every.size) for one in running], format="csr")
    labels, noun = (layout.columns, "column") if side else (layout.index, "row")
    told = [
        f"The {noun} {listing(labels[[one.line]].tolist())} is a running total of "
        f"{listing(labels[[one.source]].tolist())}."
        for one in running
    ]
    untied = every.take(at[[one.line for one in running]], axis=side).ravel()
    return replace(
        layout, ties=sparse.csr_array(ties), untied=untied, reading=(*layout.reading, *told)
    )


def own_hierarchies(sheets: Mapping[Hashable, OpenSheet], hierarchies: Any) -> dict[Hashable, Any]:
    """Deal ``hierarchies`` out to the sheets that have their variables."""
    names = {key: variables_of(sheet.layout) for key, sheet in sheets.items()}
    trees = by_variable(hierarchies, [n for own in names.values() for n in own], "hierarchies")
    return {key: {n: trees[n] for n in trees if n in own} for key, own in names.items()}
