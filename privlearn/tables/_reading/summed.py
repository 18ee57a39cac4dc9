"""The axis of a side in any other layout: its own lines, tied by the sums that were found."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from privlearn._core.arrays import Ints
from privlearn.exceptions import ParameterError
from privlearn.tables._model.axis import Axis
from privlearn.tables._model.hierarchy import MISSING, Hierarchy, is_missing, total_label
from privlearn.tables._reading.figures import Sum
from privlearn.tables._reading.forest import Forest, Terms, terms_of


def summed_axis(
    labels: pd.Index, forest: Forest, portions: Sequence[Sum], root: int | None
) -> tuple[Axis, Ints]:
    """The axis, and the line of each label. All labels count as its inner lines.

    In each of ``portions`` the parts make up only some of the total, so it gains a line for the
    rest. ``root`` is the line that stands for the whole population, if one does.
    """
    n, n_lines = forest.n, forest.n_lines + len(portions)
    rests = np.arange(forest.n_lines, n_lines)
    completed = [Sum(p.total, np.r_[p.parts, k]) for p, k in zip(portions, rests, strict=True)]
    sums = [*forest.sums, *completed]
    equations = as_matrix([*map(terms_of, sums), *forest.doubtful], n_lines)

    made: dict[int, Terms] = {}  # each line that is not shown, from the lines that are
    for one in forest.sums:
        if one.total >= n and one.total not in made:
            made[one.total] = dict.fromkeys(one.parts[one.parts < n].tolist(), 1)
            for part in one.parts[one.parts >= n].tolist():
                made[one.total] |= made[part]
    for portion, rest in zip(portions, rests.tolist(), strict=True):
        made[rest] = {line: -sign for line, sign in terms_of(portion).items()}
    unshown = as_matrix([made[line] for line in range(n, n_lines)], n)
    from_shown = sparse.csr_array(sparse.vstack([sparse.eye_array(n), unshown], format="csr"))

    names = _names(labels, forest, portions, root)
    hierarchies, tuples = (_tree if labels.nlevels == 1 else _levels)(names, sums, root)
    order = np.lexsort(tuples.T[::-1])
    line = np.argsort(order)
    aliases, alias_lines = tuples[order], np.arange(n_lines)
    if root is not None and tuples[root].any():
        aliases = np.vstack([np.zeros_like(tuples[:1]), aliases])
        alias_lines = np.r_[line[root], alias_lines]
    axis = Axis(
        tuple(labels.names),
        hierarchies,
        tuples[order],
        sparse.csr_array(equations[:, order]),
        from_shown[order],
        aliases,
        alias_lines,
        remainders=tuple(line[rests].tolist()),
        n_doubtful=len(forest.doubtful),
    )
    return axis, line[:n]


def as_matrix(equations: Sequence[Terms], n_lines: int) -> sparse.csr_array:
    ends = np.r_[0, np.cumsum([len(terms) for terms in equations], dtype=np.int64)]
    lines = np.array([line for terms in equations for line in terms], dtype=np.int64)
    signs = np.array([sign for terms in equations for sign in terms.values()], dtype=np.float64)
    matrix = sparse.csr_array((signs, lines, ends), shape=(len(equations), n_lines))
    matrix.sort_indices()
    return matrix


def _names(
    labels: pd.Index, forest: Forest, portions: Sequence[Sum], root: int | None
) -> list[tuple[Any, ...]]:
    """A label of its own for every line. None is a level that the line adds up."""
    flat = labels.nlevels == 1
    blank = MISSING if flat else ""
    shown = ((label,) if flat else label for label in labels.tolist())
    names = [tuple(blank if is_missing(code) else code for code in label) for label in shown]
    first = {one.total: one.parts for one in reversed(forest.sums)}
    for line in range(forest.n, forest.n_lines):
        start, end = names[first[line][0]], names[first[line][-1]]
        if line == root:
            names.append((None,) * labels.nlevels)
        else:
            names.append((f"{start[0]} to {end[0]}",) if flat else (*start[:-1], None))
    for portion in portions:
        whole, part = (_last(names[k]) for k in (portion.total, portion.parts[0]))
        rest = f"{whole} less {part}" if len(portion.parts) == 1 else f"rest of {whole}"
        names.append((*names[portion.total][:-1], rest))
    taken, repeats = set(names), dict.fromkeys(names, 0)
    for line, name in enumerate(names):
        repeats[name] += 1
        while repeats[name] > 1 and names[line] == name:
            other = (*name[:-1], f"{name[-1] or ''} ({repeats[name]})")
            if other in taken:
                repeats[name] += 1
            else:
                names[line] = other
    return names


def _last(name: tuple[Any, ...]) -> str:
    return next((str(code).strip() for code in reversed(name) if code != ""), "")


def _tree(
    names: list[tuple[Any, ...]], sums: list[Sum], root: int | None
) -> tuple[tuple[Hierarchy, ...], Ints]:
    """One variable, in which each line lies under the first total that it is part of."""
    codes: list[Hashable] = [name[0] for name in names]
    if root is not None and codes[root] is None:
        codes[root] = total_label(set(codes))
    total = total_label(set(codes)) if root is None else codes[root]
    parent = {part: codes[one.total] for one in reversed(sums) for part in one.parts.tolist()}
    others = [line for line in range(len(codes)) if line != root]
    try:
        tree = Hierarchy([codes[k] for k in others], map(parent.get, others), total=total)
    except ParameterError:  # too deep, as cumulative lines are
        tree = Hierarchy([codes[k] for k in others], total=total)
    return (tree,), tree.positions(codes)[:, None]


def _levels(
    names: list[tuple[Any, ...]], sums: list[Sum], root: int | None
) -> tuple[tuple[Hierarchy, ...], Ints]:
    trees, positions = [], []
    for level in zip(*names, strict=True):
        tree = Hierarchy(dict.fromkeys(code for code in level if code is not None)).extended()
        trees.append(tree)
        positions.append(tree.positions(tree.total if code is None else code for code in level))
    return tuple(trees), np.column_stack(positions)
