"""Sums between linked tables whose variables differ, as districts add up to regions."""

from __future__ import annotations

import hashlib
import warnings
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from privlearn._core.arrays import Floats, Ints
from privlearn._core.margins import sums_agree
from privlearn.exceptions import ParameterError, PrivacyWarning
from privlearn.tables._linking.partitions import find_partitions
from privlearn.tables._linking.provenance import Provenance
from privlearn.tables._model.hierarchy import Hierarchy

_TOTAL, _NONE = 0, -1


@dataclass(frozen=True, eq=False, repr=False)
class Part:
    """One of the linked tables.

    Attributes
    ----------
    trees : dict of Hierarchy
    codes : dict of arrays
        For each variable, and each name of a cell, its position in ``trees``.
    shared : dict of arrays
        For each variable, where the codes of ``trees`` are among those of all tables.
    cells : array
        The linked cell that each name stands for.
    """

    trees: dict[Hashable, Hierarchy]
    codes: dict[Hashable, Ints]
    shared: dict[Hashable, Ints]
    cells: Ints
    provenance: Provenance | None

    @cached_property
    def records(self) -> dict[Hashable, tuple[bytes, Any]]:
        """For each variable of the records, a digest and each record's place in ``trees``."""
        found, known = {}, self.provenance
        for name, tree in self.trees.items():
            if known is not None and name in known.codes:
                at = tree.positions(known.codes[name]).astype(np.int32)[known.positions[name]]
                if (at > 0).all():
                    found[name] = hashlib.sha256(np.r_[at, len(tree.codes)]).digest(), at
        return found


@dataclass(frozen=True, eq=False, repr=False)
class Match:
    """A variable of each of two tables, and groups of their codes that hold the same records.

    ``groups`` numbers each variable's codes: from 1 in a group, 0 for the total, and else -1.
    """

    names: tuple[Hashable, Hashable]
    groups: tuple[Ints, Ints]
    source: str


def nested_sums(
    parts: Sequence[Part], values: Floats, declared: Mapping[Hashable, Hierarchy] | None
) -> tuple[list[sparse.csr_array], list[str]]:
    """The equations between tables that shared cells do not give, and sentences on them."""
    said: list[str] = []
    equations, unused = [], set(declared or ())
    seen: dict[Hashable, Any] = {}  # many pairs of tables ask the same of two variables
    for pair in combinations(parts, 2):
        one, other = pair
        alike = one.provenance is not None and one.provenance.same_rows(other.provenance)
        matches = [
            match
            for first in one.trees
            for second in other.trees
            if first not in other.trees and second not in one.trees
            for match in _matches(pair, (first, second), values, declared, said, alike, seen)
        ]
        for match in matches:
            unused -= set(match.names)
            said.append(
                f"Codes of {match.names[0]!r} and of {match.names[1]!r} have the same sums, as "
                f"{match.source}."
            )
        for size in range(1, min(len(one.trees), len(other.trees)) + 1):
            for together in combinations(matches, size):
                if len({name for match in together for name in match.names}) == 2 * size:
                    sums = _equations(pair, together, len(values))
                    equations.append(sums[_hold(sums, values)])
    if unused:
        raise ParameterError(
            f"nested_in groups {unused.pop()!r}, but its groups are not the codes of a variable of "
            "another table, or do not add up to them. Give each code with the code that it is in."
        )
    return equations, list(dict.fromkeys(said))


def _matches(
    pair: tuple[Part, Part],
    names: tuple[Hashable, Hashable],
    values: Floats,
    declared: Mapping[Hashable, Hierarchy] | None,
    said: list[str],
    alike: bool,
    seen: dict[Hashable, Any],
) -> Iterator[Match]:
    """How two variables relate: from the records, or a hierarchy, or else from the figures."""
    trees = pair[0].trees[names[0]], pair[1].trees[names[1]]

    def holds(match: Match) -> bool:
        return bool(_hold(_equations(pair, [match], len(values)), values).all())

    if alike and all(name in part.records for part, name in zip(pair, names, strict=True)):
        (key, one), (its_key, other) = pair[0].records[names[0]], pair[1].records[names[1]]
        if key + its_key not in seen:
            seen[key + its_key] = record_groups(one, other, *(len(tree.codes) for tree in trees))
        groups = seen[key + its_key]
        if groups[0].max() < 2 and not {*names} & {*(declared or ())}:
            return
        if groups[0].max() >= 2 and holds(match := Match(names, groups, "the records show")):
            yield match
            return
    for fine in (0, 1):
        tree = (declared or {}).get(names[fine], trees[fine])
        if (groups := _from_hierarchy(tree, trees[fine], trees[1 - fine])) is not None:
            match = Match(names, (groups[fine], groups[1 - fine]), "a hierarchy says")
            if holds(match):
                yield match
                return
    asked = tuple(
        frozenset(
            (n, len(t.codes), n == name) for n, t in part.trees.items() if n in (name, *other.trees)
        )
        for part, other, name in _sides(pair, names)
    )
    if declared is None and seen.get(asked, True):
        found = list(_from_figures(pair, names, values, said))
        seen[asked] = bool(found)
        yield from found


def record_groups(one: Ints, other: Ints, split: int, n_other: int) -> tuple[Ints, Ints]:
    """The groups of a ``Match``, from each record's codes in two variables of these sizes."""
    size = split + n_other
    if split * n_other <= len(one):
        one, other = np.divmod(np.flatnonzero(np.bincount(one * n_other + other)), n_other)
    graph = sparse.csr_array((np.ones(len(one)), (one, split + other)), (size, size))
    component = connected_components(graph, directed=False)[1]
    occupied = graph.sum(axis=0) + graph.sum(axis=1) > 0
    groups = np.full(size, _NONE)
    groups[occupied] = 1 + np.unique(component[occupied], return_inverse=True)[1]
    groups[[0, split]] = _TOTAL
    return groups[:split], groups[split:]


def _from_hierarchy(
    tree: Hierarchy, fine: Hierarchy, coarse: Hierarchy
) -> tuple[Ints, Ints] | None:
    """The groups where ``tree`` puts codes of ``fine`` under codes of ``coarse``."""
    named = np.where(tree.is_leaf, _NONE, coarse.positions(tree.codes))
    named[(named == 0) | ~coarse.is_leaf[named]] = _NONE
    named[0] = _NONE
    for code in range(1, len(named)):  # parents come first
        if named[tree.parents[code]] > 0:
            named[code] = named[tree.parents[code]]
    at = tree.positions(fine.codes)
    below = np.where((at > 0) & fine.is_leaf, named[at], _NONE)
    if below.max() < 1:
        return None
    above = np.arange(len(coarse.codes))
    above[~np.isin(above, below)] = _NONE
    below[0] = above[0] = _TOTAL
    return below, above


def _from_figures(
    pair: tuple[Part, Part], names: tuple[Hashable, Hashable], values: Floats, said: list[str]
) -> Iterator[Match]:
    trees = pair[0].trees[names[0]], pair[1].trees[names[1]]
    keys = [_keys(part, other, {name: None}) for part, other, name in _sides(pair, names)]
    column = np.unique(np.concatenate([key for key, _ in keys]), axis=0, return_inverse=True)[1]
    columns = np.split(column.ravel(), [len(keys[0][0])])
    figures, leaves = [], []
    for part, name, tree, (_, at), own in zip(pair, names, trees, keys, columns, strict=True):
        grid = np.zeros((len(tree.codes), column.max() + 1))
        grid[part.codes[name][at], own] = values[part.cells[at]]
        grid = grid[:, np.intersect1d(columns[0], columns[1])]
        leaves.append(np.flatnonzero(tree.is_leaf & grid.any(axis=1)))
        figures.append(grid[leaves[-1]])
    fine = int(len(leaves[1]) > len(leaves[0]))
    if len(leaves[1 - fine]) < 2:
        return
    partitions = find_partitions(figures[fine], figures[1 - fine])
    if partitions is None:
        small, large = names[fine], names[1 - fine]
        said.append(
            f"The figures do not tell whether each {small!r} lies within one {large!r}, and the "
            "tables are protected as if not. If each does, one table can give hidden cells of the "
            f"other back. Say which holds, with Table.link(tables, nested_in={{{small!r}: "
            f"{{code: its {large}, ...}}}}), or with nested_in={{}} if no variable is nested."
        )
        warnings.warn(said[-1], PrivacyWarning, stacklevel=2)
        return
    for partition in partitions:
        groups = [np.r_[_TOTAL, np.full(len(tree.codes) - 1, _NONE)] for tree in trees]
        groups[fine][leaves[fine]] = np.where(partition < 0, _NONE, 1 + partition)
        groups[1 - fine][leaves[1 - fine]] = 1 + np.arange(len(leaves[1 - fine]))
        yield Match(names, (groups[0], groups[1]), "the figures show")


def _sides(
    pair: tuple[Part, Part], names: tuple[Hashable, Hashable]
) -> Iterator[tuple[Part, Part, Hashable]]:
    return zip(pair, pair[::-1], names, strict=True)


def _keys(part: Part, other: Part, grouped: Mapping[Hashable, Ints | None]) -> tuple[Ints, Ints]:
    """The names of cells that ``other`` can be compared with, and their codes in common terms."""
    usable = np.ones(len(part.cells), dtype=bool)
    columns = [np.zeros(len(usable), dtype=np.int64)]
    for name in sorted(part.trees, key=repr):
        if name in other.trees:
            columns.append(part.shared[name][part.codes[name]])
        elif name not in grouped:
            usable &= part.codes[name] == _TOTAL
    for name, groups in grouped.items():
        if groups is not None:
            columns.append(groups[part.codes[name]])
            usable &= columns[-1] > 0
    return np.column_stack(columns)[usable], np.flatnonzero(usable)


def _equations(pair: tuple[Part, Part], matches: Sequence[Match], n_cells: int) -> sparse.csr_array:
    """One equation for each group and each combination of the codes that both tables have."""
    keys, cells = [], []
    for side, part in enumerate(pair):
        grouped = {match.names[side]: match.groups[side] for match in matches}
        key, at = _keys(part, pair[1 - side], grouped)
        keys.append(key)
        cells.append(part.cells[at])
    distinct, row = np.unique(np.concatenate(keys), axis=0, return_inverse=True)
    rows = np.split(row.ravel(), [len(keys[0])])
    one, other = (
        sparse.csr_array((np.ones(len(own)), (own, at)), (len(distinct), n_cells))
        for own, at in zip(rows, cells, strict=True)
    )
    sums = one - other if one.nnz >= other.nnz else other - one  # the total has coefficient -1
    return sums[np.intersect1d(rows[0], rows[1])]


def _hold(sums: sparse.csr_array, values: Floats) -> np.ndarray:
    plus, minus = sums.maximum(0) @ values, -(sums.minimum(0) @ values)
    return sums_agree(plus, minus, abs(sums) @ np.abs(values))
