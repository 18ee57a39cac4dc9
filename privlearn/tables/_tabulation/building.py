"""From a tally of records to a table with its contributions."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence

import numpy as np

from privlearn._core.arrays import Floats, Ints
from privlearn.exceptions import SizeLimitError
from privlearn.tables._model.axis import MAX_CELLS, Axis, add_up, check_size, combine, kronecker
from privlearn.tables._model.contributions import Contributions
from privlearn.tables._model.hierarchy import Hierarchy
from privlearn.tables._model.numbers import tidy
from privlearn.tables._tabulation.largest import largest_by
from privlearn.tables._tabulation.tally import (
    NET,
    RECORDS,
    SIZE,
    TOTAL,
    WEIGHT,
    WEIGHTED_SIZE,
    Tally,
    TallyPlan,
    group_rows,
    sum_rows,
)


def make_axis(
    names: Sequence[Hashable],
    trees: Sequence[Hierarchy],
    at: Ints,
    *,
    whole: bool,
    margins: bool,
    beside: int,
) -> tuple[Axis, Ints]:
    """The axis over some variables, and each entry's inner line.

    It holds every combination of codes if ``whole``, and else those that occur. The table's
    other axis has at least ``beside`` lines.
    """
    if whole:
        check_size(math.prod(len(tree.codes) for tree in trees))
        leaves = [np.flatnonzero(tree.is_leaf) for tree in trees]
        inner = combine([own[:, None] for own in leaves])
        ranks = tuple(np.searchsorted(own, at[:, k]) for k, own in enumerate(leaves))
        line = np.ravel_multi_index(ranks, [len(own) for own in leaves])
    else:
        line, first = group_rows(list(at.T))
        inner = at[first]
        _check_lines(inner, trees, MAX_CELLS // beside)
    return Axis.over(names, trees, inner, None if margins else inner), np.asarray(line)


def _check_lines(inner: Ints, trees: Sequence[Hierarchy], most: int) -> None:
    """Refuse an axis before it is built, if its lines count towards too many totals."""
    reach = np.ones(len(inner))
    for codes, tree in zip(inner.T, trees, strict=True):
        reach *= tree.depths[codes] + 1
    if reach.sum() > 8 * MAX_CELLS or (
        reach.sum() > most and _count_lines(inner, trees, most) > most
    ):
        raise SizeLimitError(
            f"The table would have too many cells with its totals, and the limit is {MAX_CELLS:,}. "
            "Group the codes of its variables, or leave a variable out."
        )


def _count_lines(inner: Ints, trees: Sequence[Hierarchy], most: int) -> float:
    """The lines with their totals, counted until there are too many."""
    shape = [len(tree.codes) for tree in trees]
    if math.prod(shape) >= 2**62:
        return math.inf
    keys = np.ravel_multi_index(tuple(inner.T), shape)
    for k, tree in enumerate(trees):
        stride, found = math.prod(shape[k + 1 :]), [keys]
        while len(found[-1]):
            codes = found[-1] // stride % shape[k]
            above = np.sort((found[-1] + (tree.parents[codes] - codes) * stride)[codes > 0])
            found.append(above[np.diff(above, prepend=-1) > 0])
        keys = np.sort(np.concatenate(found))
        keys = keys[np.diff(keys, prepend=-1) > 0]
        if len(keys) > most:
            break
    return len(keys)


def cell_contents(
    tally: Tally, recipe: TallyPlan, axes: Sequence[Axis], lines: Sequence[Ints]
) -> tuple[Floats, Contributions | None, Floats]:
    """Every cell's value, its contributors, and the least that attackers take it to be.

    Plain counts are their own contributors.
    """
    n_cells = math.prod(map(len, axes))
    check_size(n_cells)
    shape = [axis.sums.shape[1] for axis in axes]
    inner = np.asarray(np.ravel_multi_index(tuple(lines), shape))
    lower = np.full(n_cells, -np.inf if recipe.signed else 0.0)
    has_weights = recipe.weight is not None

    def totals(column: int) -> Floats:
        sums = np.bincount(inner, tally.sums[:, column], minlength=math.prod(shape))
        return add_up(np.asarray(sums, dtype=np.float64), axes)

    def spread(entries: Ints) -> tuple[Ints, Ints]:
        """Every cell that each of ``entries`` counts towards, and which of them that is."""
        reach = kronecker([axis.sums for axis in axes]).T.tocsr()[inner[entries]]
        which = np.repeat(np.arange(len(entries)), np.diff(reach.indptr))
        return reach.indices.astype(np.int64), which

    values = tidy(totals(TOTAL), tally.decimals)
    if tally.ids is None:
        if recipe.values is None and not has_weights:
            return values, None, lower
        largest = None
        if (top := tally.largest) is not None:
            cell, at = spread(top.group)
            size = (n_cells, recipe.n_largest)
            largest = largest_by(cell, top.sizes[at], top.weights[at], size).places()
        contributions = Contributions(
            totals(RECORDS),
            largest,
            absolute=totals(WEIGHTED_SIZE) if recipe.signed else None,
            weighted=totals(WEIGHT) if has_weights else None,
        )
        return values, contributions, lower

    # A contributor to several parts of a total is one contributor to that total.
    occupied = np.flatnonzero(tally.sums[:, RECORDS] > 0)
    cell, at = spread(occupied)
    entry = occupied[at]
    group, first = group_rows([cell, tally.ids[entry]])
    sums = np.column_stack([sum_rows(group, s[entry, None], len(first)) for s in tally.sums.T])
    cell, ids = cell[first], tally.ids[entry[first]]
    counts = np.bincount(cell, minlength=n_cells).astype(np.float64)
    sole = np.full(n_cells, -1)
    sole[cell] = ids
    sole[counts != 1] = -1
    if recipe.distinct:
        # Attackers are granted every contributor who is in several cells. The others add up, so
        # each table that the audit finds possible is the table of some set of records.
        known, cells_of = np.unique(tally.ids[occupied], return_counts=True)
        lower += np.bincount(cell[np.isin(ids, known[cells_of > 1])], minlength=n_cells)
        return counts, Contributions(counts, sole=sole), lower
    mean_weight = sums[:, WEIGHT] / sums[:, RECORDS]
    weighted = np.bincount(cell, mean_weight, minlength=n_cells) if has_weights else None
    if recipe.values is None:
        return values, Contributions(counts, sole=sole, weighted=weighted), lower
    sizes = np.abs(sums[:, NET])
    with np.errstate(invalid="ignore"):  # sums that overflowed are refused with the table
        weight = np.divide(
            sums[:, WEIGHTED_SIZE], sums[:, SIZE], out=np.ones(len(sizes)), where=sizes > 0
        )
        top = largest_by(cell, sizes, np.nan_to_num(weight), (n_cells, recipe.n_largest))
        largest = top.places()
    net = np.bincount(cell, sizes * weight, minlength=n_cells) if recipe.signed else None
    return values, Contributions(counts, largest, absolute=net, sole=sole, weighted=weighted), lower
