"""Gauss-Jordan elimination over the shown cells, and the other inner loops of a block."""

from __future__ import annotations

import numpy as np

from privlearn._core.arrays import Floats, Ints
from privlearn._core.compiled import compiled
from privlearn.tables._solvers.suppression.tableau.simplex import Lines


@compiled
def eliminate(
    sums: Lines,
    order: Ints,
    merit: Floats,
    probe: Floats,
    tableau: Floats,
    owner: Ints,
    most: float,
) -> int:
    """Change the identity ``tableau`` until no two columns move a row of ``sums`` that owns one.

    Rows take columns in ``order``, unless they follow from those before, and prefer columns that
    are sparse and have ``merit``. Columns left without an ``owner`` move no row of ``order``.
    ``probe`` starts random and stays a combination of those, which shows cheaply whether a row
    follows from others. Returns the work done, negated if it gave up because the tableau passed
    ``most`` entries or its numbers grew too large to trust.
    """
    m = merit.size
    line, sizes, nonzero = np.zeros(m), np.zeros(m), np.empty(m, np.int64)
    work, growth = 1, 0.0
    for i in order:
        moved = 0.0
        for e in range(sums[0][i], sums[0][i + 1]):
            moved += sums[2][e] * probe[sums[1][e]]
        if abs(moved) < 1e-9:
            continue
        for j in range(m):
            line[j] = 0.0
        for e in range(sums[0][i], sums[0][i + 1]):
            source, factor = tableau[sums[1][e]], sums[2][e]
            for j in range(m):
                line[j] += factor * source[j]
        work += m * (2 * (sums[0][i + 1] - sums[0][i]) + 20)
        count, largest = 0, 0.0
        for j in range(m):
            if abs(line[j]) > 1e-11:
                nonzero[count] = j
                count += 1
                if owner[j] < 0:
                    largest = max(largest, abs(line[j]))
        if largest < 1e-7:
            continue
        pivot, best = 0, -1.0
        for k in range(count):
            j = nonzero[k]
            if owner[j] < 0 and abs(line[j]) >= 0.3 * largest and merit[j] > best * (1 + sizes[j]):
                pivot, best = j, merit[j] / (1 + sizes[j])
        owner[pivot] = i
        for a in range(m):
            if tableau[a, pivot] != 0:
                row = tableau[a]
                factor = row[pivot] / line[pivot]
                for k in range(count):
                    j = nonzero[k]
                    value = row[j] - factor * line[j]
                    value = value if abs(value) > 1e-12 else 0.0
                    sizes[j] += (1.0 if value != 0 else 0.0) - (1.0 if row[j] != 0 else 0.0)
                    row[j] = value
                row[pivot] = factor
                probe[a] -= factor * moved
                work += 8 * count
                growth = max(growth, abs(factor))
        entries = 0.0
        for j in range(m):
            entries += sizes[j]
        if entries > most or growth > 1e4:
            return -work
    return work


@compiled
def charge(tableau: Floats, sums: Lines, rows: Ints, weights: Floats, prices: Floats) -> int:
    """Add each row's weight to the price of every column that moves it. Return the work done."""
    n = prices.size
    line, work = np.zeros(n), 0
    for k in range(rows.size):
        for e in range(sums[0][rows[k]], sums[0][rows[k] + 1]):
            source, factor = tableau[sums[1][e]], sums[2][e]
            for j in range(n):
                line[j] += factor * source[j]
            work += 2 * n
        weight = weights[k]
        for j in range(n):
            prices[j] += weight if abs(line[j]) > 1e-9 else 0.0
            line[j] = 0.0
    return work
