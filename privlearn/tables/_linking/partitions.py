"""Finding, from figures alone, how the lines of one table add up to those of another."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

import numpy as np
from scipy.optimize import linprog

from privlearn._core.arrays import Floats, Ints
from privlearn._core.margins import sums_agree

MAX_PARTITIONS = 8
_MAX_LISTED = 36  # lines whose subsets are all tried, as two halves of 2**18 sums
_MAX_SUBSETS = 2_000
_MAX_STEPS = 1_000_000

Subset = frozenset[int]


class _UndecidedError(Exception):
    pass


def find_partitions(fine: Floats, coarse: Floats) -> list[Ints] | None:
    """Every way to deal the rows of ``fine`` out to those of ``coarse``, which they add up to.

    Each way gives a row of ``coarse`` for each row of ``fine``. The question is one of subset sums,
    so it may stay open, or have too many answers. Then consecutive rows are tried, and if they do
    not add up either, the result is None.
    """
    try:
        return _covers(_all_subsets(fine, coarse), len(fine))
    except _UndecidedError:
        pass
    try:
        return _covers([_runs(fine, total) for total in coarse], len(fine)) or None
    except _UndecidedError:
        return None


def _all_subsets(fine: Floats, coarse: Floats) -> list[list[Subset]]:
    """The subsets for each coarse row. Rows that one of them must have are closed to the others."""
    found: dict[int, list[Subset]] = {}
    free = np.ones(len(fine), dtype=bool)
    while len(found) < len(coarse):
        before = len(found)
        for k in np.argsort(np.abs(coarse).sum(axis=1), kind="stable").tolist():
            if k in found or (subsets := _subsets(fine, np.flatnonzero(free), coarse[k])) is None:
                continue
            if not subsets:
                return [[]]
            found[k] = subsets
            free[list(frozenset.intersection(*subsets))] = False
        if len(found) == before:
            raise _UndecidedError
    return [found[k] for k in range(len(coarse))]


def _subsets(fine: Floats, rows: Ints, total: Floats) -> list[Subset] | None:
    if fine.min() >= 0:
        rows = rows[(fine[rows] <= total * (1 + 1e-9)).all(axis=1)]
    if not len(rows):
        return []
    own = fine[rows]
    if len(rows) <= own.shape[1] and np.linalg.matrix_rank(own) == len(rows):
        return _adding_up(fine, [rows[np.linalg.lstsq(own.T, total, rcond=None)[0] > 0.5]], total)
    if len(rows) > _MAX_LISTED:
        scale = np.maximum(np.abs(own).max(axis=0), 1e-300)
        equations = {"A_eq": (own / scale).T, "b_eq": total / scale}
        return [] if linprog(np.zeros(len(rows)), bounds=(0, 1), **equations).status == 2 else None
    sizes, wanted = _blend(own, total)
    half = len(rows) // 2
    pairs = _pairs(_subset_sums(sizes[:half]), _subset_sums(sizes[half:]), wanted, sizes)
    if pairs is None:
        return None
    bits = 1 << np.arange(len(rows), dtype=np.int64)
    return _adding_up(fine, [rows[(a | b << half) & bits > 0] for a, b in pairs], total)


def _runs(fine: Floats, total: Floats) -> list[Subset]:
    sizes, wanted = _blend(fine, total)
    running = np.r_[0, np.cumsum(sizes)]
    pairs = _pairs(-running, running, wanted, sizes) or []
    return _adding_up(fine, [np.arange(start, end) for start, end in pairs], total)


def _blend(lines: Floats, total: Floats) -> tuple[Floats, float]:
    """One number for each line, such that equal sums of them hardly ever arise by chance."""
    weights = np.random.default_rng(0).uniform(1, 2, len(total))
    return lines @ weights, float(total @ weights)


def _subset_sums(sizes: Floats) -> Floats:
    sums = np.zeros(1)
    for size in sizes:
        sums = np.r_[sums, sums + size]
    return sums


def _pairs(
    left: Floats, right: Floats, wanted: float, sizes: Floats
) -> list[tuple[int, int]] | None:
    """The positions whose entries add up to ``wanted``, unless there are too many."""
    slack, order = 1e-13 * np.abs(sizes).sum(), np.argsort(right)
    down = np.argsort(-left)
    low, high = (np.searchsorted(right[order], wanted - left[down] + s) for s in (-slack, slack))
    if (high - low).sum() > _MAX_SUBSETS:
        return None
    hits = np.flatnonzero(high > low)
    return [(int(down[a]), int(b)) for a in hits for b in order[low[a] : high[a]]]


def _adding_up(fine: Floats, candidates: list[Ints], total: Floats) -> list[Subset]:
    return [
        frozenset(rows.tolist())
        for rows in candidates
        if sums_agree(total, fine[rows].sum(axis=0), np.abs(fine[rows]).sum(axis=0)).all()
    ]


def _covers(subsets: list[list[Subset]], n_rows: int) -> list[Ints]:
    found = list(islice(_disjoint_choices(subsets), MAX_PARTITIONS + 1))
    if len(found) > MAX_PARTITIONS:
        raise _UndecidedError
    partitions = [np.full(n_rows, -1) for _ in found]
    for groups, chosen in zip(partitions, found, strict=True):
        for k, subset in chosen.items():
            groups[list(subset)] = k
    return partitions


def _disjoint_choices(subsets: list[list[Subset]]) -> Iterator[dict[int, Subset]]:
    order = sorted(range(len(subsets)), key=lambda k: len(subsets[k]))
    stack: list[tuple[dict[int, Subset], Subset]] = [({}, frozenset())]
    steps = 0
    while stack:
        chosen, used = stack.pop()
        if len(chosen) == len(order):
            yield chosen
            continue
        k = order[len(chosen)]
        if (steps := steps + len(subsets[k])) > _MAX_STEPS:
            raise _UndecidedError
        stack += [(chosen | {k: own}, used | own) for own in subsets[k] if used.isdisjoint(own)]
