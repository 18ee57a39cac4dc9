"""Rounding each figure by itself, and totals that are sums of the figures shown."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from privlearn._core.arrays import Floats, Mask


def nearest(values: Floats, base: int) -> Floats:
    """The nearest multiples of ``base``. Halves go up."""
    return np.floor(values / base + 0.5) * base


def rounded_from(figures: Floats, base: int, whole: bool) -> tuple[Floats, Floats]:
    """The least and the greatest value that ``nearest`` takes to each of ``figures``."""
    lower, upper = figures - base / 2, figures + base / 2
    return (np.ceil(lower), np.ceil(upper) - 1) if whole else (lower, upper)


def summed_totals(figures: Floats, sums: sparse.csr_array) -> tuple[Floats, Mask]:
    """``figures`` with each total replaced by the sum of its parts, and which cells those are.

    Each row of ``sums`` has -1 for a total and 1 for its parts. NaN is a hidden figure, and adds
    nothing. A total of nothing but hidden figures and zeros is hidden. A total with several
    breakdowns that differ takes the largest sum, which leaves out least.
    """
    parts, total = sparse.csr_array(sums > 0).astype(np.float64), sparse.csr_array(sums < 0).indices
    n = figures.size
    figures, summed = figures.copy(), np.zeros(n, dtype=bool)
    waiting = np.bincount(total, minlength=n) > 0
    while waiting.any():
        ready = parts @ waiting == 0
        due = waiting & (np.bincount(total[~ready], minlength=n) == 0)
        if not due.any():  # two cells are each other's total
            waiting[np.argmax(waiting)] = False
            continue
        rows = np.flatnonzero(due[total])
        largest, gaps = np.full(n, -np.inf), np.zeros(n)
        np.maximum.at(largest, total[rows], parts[rows] @ np.nan_to_num(figures))
        np.add.at(gaps, total[rows], parts[rows] @ np.isnan(figures))
        figures[due] = np.where((largest == 0) & (gaps > 0), np.nan, largest)[due]
        summed |= due
        waiting &= ~due
    return figures, summed
