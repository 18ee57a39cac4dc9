"""From a tally of records to a table: a crosstab with every cell, or a list of those not empty."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from privlearn._core.arrays import Ints
from privlearn.exceptions import SizeLimitError
from privlearn.tables._linking.nesting import Part, nested_sums, record_groups
from privlearn.tables._linking.provenance import Provenance
from privlearn.tables._model.axis import (
    MAX_CELLS,
    MAX_SPARSE_CELLS,
    Axis,
    Cross,
    cell_equations,
    cell_labels,
    combine,
)
from privlearn.tables._model.contributions import Contributions
from privlearn.tables._model.grid import crosstab_layout
from privlearn.tables._model.hierarchy import Hierarchy
from privlearn.tables._model.layout import Layout
from privlearn.tables._model.rollup import Rollup, count_cells, group_rows, most_cells, sort_rows
from privlearn.tables._table import Table
from privlearn.tables._tabulation.contents import Contents, cell_contents, placed
from privlearn.tables._tabulation.tally import Tally, TallyPlan, occupied

MAX_LABELS = 200_000_000


@dataclass(frozen=True, eq=False, repr=False)
class TableBuilder:
    """A tally whose entries are classified: ``at`` has their positions in ``trees``."""

    tally: Tally
    plan: TallyPlan
    trees: Sequence[Hierarchy]
    at: Ints
    margins: bool
    backend: str

    def fits(self, sides: Sequence[tuple[slice, bool]]) -> bool:
        """Whether the crosstab is within the limit. A side that is whole has every combination."""
        n_cells = 1.0
        for side, whole in sides:
            trees = self.trees[side]
            if whole:
                n_cells *= math.prod(len(tree.codes) for tree in trees)
            else:
                inner = self._inner(side, whole)
                if most_cells(inner, trees) > 8 * MAX_CELLS:
                    return False
                n_cells *= count_cells(inner, trees, MAX_CELLS)
        return n_cells <= MAX_CELLS

    def crosstab(self, sides: Sequence[tuple[slice, bool]]) -> Table:
        """The table of the rows by the columns, with its empty cells."""
        rollup, axes = Rollup.of(self.at, self.trees), []
        cell = np.zeros(len(rollup.cells), dtype=np.int64)
        for side, whole in sides:
            inner, cells = self._inner(side, whole), rollup.cells[:, side]
            shown = None if self.margins else inner
            axes.append(Axis.over(self._names[side], self.trees[side], inner, shown, sums=False))
            cell = cell * len(axes[-1]) + axes[-1].find(cells)
        source = np.full(math.prod(map(len, axes)), -1)
        source[cell] = np.arange(len(cell))  # a total of one line holds what that line does
        contents = placed(cell_contents(self.tally, self.plan, rollup), source, self.plan.signed)
        layout = crosstab_layout(axes[:1], axes[1:], name=self._measure, margins=self.margins)
        return self._table(contents, cell_equations(axes), Cross(tuple(axes)), layout)

    def listing(self, crossings: Sequence[Sequence[int]]) -> Table:
        """The sparse table that crosses each of these sets of variables."""
        tally, at = occupied(self.tally, self.at)
        self._check_size(at, crossings)
        cells, contents, places = self._cells(tally, at, crossings)
        axis = Axis.listing(self._names, self.trees, cells)
        rows = axis.reading_order()
        if not self.margins:
            rows = rows[~np.isin(rows, axis.equations.indices[axis.equations.data < 0])]
        if len(crossings) > 1:
            adding = contents["values"] - (contents["lower"] if self.plan.distinct else 0)
            between, _ = nested_sums(self._nested(at, cells, crossings, places), adding, {})
            axis = replace(axis, equations=sparse.vstack([axis.equations, *between], format="csr"))
        index = axis.labels(rows)
        layout = Layout(rows[:, None], index, pd.Index([self._measure]), (axis,), sparse=True)
        margins = tuple(tuple(self._names[k] for k in crossing) for crossing in crossings)
        return self._table(contents, axis.equations, Cross((axis,), margins=margins), layout)

    @property
    def _names(self) -> list[Hashable]:
        return self.tally.names[: len(self.trees)]

    @property
    def _measure(self) -> Hashable:
        return "count" if self.plan.values is None else self.plan.values

    def _inner(self, side: slice, whole: bool) -> Ints:
        if whole:
            return combine([np.flatnonzero(tree.is_leaf)[:, None] for tree in self.trees[side]])
        return self.at[group_rows(list(self.at.T[side]))[1], side]

    def _check_size(self, at: Ints, crossings: Sequence[Sequence[int]]) -> None:
        limit = room = min(MAX_SPARSE_CELLS, MAX_LABELS // len(self.trees))
        for crossing in crossings:
            trees = [self.trees[k] for k in crossing]
            room -= min(math.prod(len(tree.codes) for tree in trees), limit + 1)
        if room < 0:
            room = limit
            for crossing in crossings:
                trees = [self.trees[k] for k in crossing]
                room -= int(min(count_cells(at[:, crossing], trees, room), limit + 1))
                if room < 0:
                    raise SizeLimitError(
                        "The table would have too many cells that are not empty, and the limit "
                        f"is {limit:,} with its totals. Group the codes of its variables, leave a "
                        "variable out, or cross fewer at a time with crossings=."
                    )

    def _cells(
        self, tally: Tally, at: Ints, crossings: Sequence[Sequence[int]]
    ) -> tuple[Any, Contents, list[Any]]:
        """The cells in order, their contents, and the cells of each crossing."""
        lists, parts = [], []
        for crossing in crossings:
            rollup = Rollup.of(at[:, crossing], [self.trees[k] for k in crossing])
            parts.append(cell_contents(tally, self.plan, rollup))
            lists.append(np.zeros((len(rollup.cells), len(self.trees)), dtype=np.int32))
            lists[-1][:, crossing] = rollup.cells
        if len(crossings) == 1:
            return lists[0], parts[0], []
        every = np.concatenate(lists)
        group, first = group_rows(list(every.T))
        order = sort_rows(list(every[first].T))
        source, places = first[order], np.argsort(order)[group]
        contents = {name: np.concatenate([p[name] for p in parts])[source] for name in parts[0]}
        return every[source], contents, np.split(places, np.cumsum(list(map(len, lists)))[:-1])

    def _nested(
        self, at: Ints, cells: Ints, crossings: Sequence[Sequence[int]], places: list[Ints]
    ) -> list[Part]:
        """The crossings with a variable whose codes add up to another's, as towns do to regions."""
        sizes, related = [len(tree.codes) for tree in self.trees], set()
        columns = np.ascontiguousarray(at.T)
        for a, b in combinations(range(len(sizes)), 2):
            if record_groups(columns[a], columns[b], sizes[a], sizes[b])[0].max() > 1:
                related |= {a, b}
        names = self._names
        codes = {name: tree.codes for name, tree in zip(names, self.trees, strict=True)}
        records = Provenance(self, codes, dict(zip(names, columns, strict=True)))
        return [
            Part(
                {names[k]: self.trees[k] for k in crossing},
                {names[k]: cells[place, k] for k in crossing},
                {names[k]: np.arange(sizes[k]) for k in crossing},
                place,
                records,
            )
            for crossing, place in zip(crossings, places, strict=True)
            if related & set(crossing)
        ]

    def _table(
        self, contents: Contents, matrix: sparse.csr_array, cross: Cross, layout: Layout
    ) -> Table:
        values, lower, plan = contents.pop("values"), contents.pop("lower"), self.plan
        table = Table(
            values,
            matrix,
            rhs=matrix @ values if plan.distinct else None,  # what is counted more than once
            contributions=Contributions(**contents) if contents else None,
            kind="count" if plan.values is None and plan.weight is None else "magnitude",
            lower=lower,
        )
        if layout.sparse:  # so that the equations are held once
            cross = replace(cross, axes=(replace(cross.axes[0], equations=table.matrix),))
        floating = self.tally.decimals != 0
        layout = replace(layout, axes=cross.axes, backend=self.backend, floating=floating)
        table.labels, table._crosses = cell_labels(cross.axes), (cross,)
        table._layouts = {None: layout}
        return table.replace(publish_zeros=True)
