"""Turning a draw from ``p`` into a draw from ``q``, with the least change.

``p`` and ``q`` have a row for each code and a column for each record.
"""

from __future__ import annotations

import numpy as np

from privlearn._core.arrays import Floats, Ints
from privlearn.tv._erasure.columns import Uniform
from privlearn.tv._erasure.network import Singles


def maximal_coupling(codes: Ints, p: Singles, q: Singles, uniform: Uniform) -> Ints:
    """Keep a code with chance ``min(1, q / p)``, or else draw from the excess of ``q`` over ``p``.

    The share that changes is the total variation between the two, and no coupling changes fewer.
    """
    rows = np.arange(len(codes))
    moved = np.flatnonzero(uniform(len(codes)) * p[codes, rows] >= q[codes, rows])
    target = q[:, moved].astype(np.float64)
    excess = np.maximum(target - p[:, moved], 1e-12 * target)
    released = codes.copy()
    released[moved] = _invert(np.cumsum(excess, axis=0), uniform(len(moved)))
    return released


def quantile_coupling(codes: Ints, p: Singles, q: Singles, n_bins: int, uniform: Uniform) -> Ints:
    """Move a bin to the same quantile of ``q``, which moves it the least distance.

    The codes from ``n_bins`` on stand for a missing number. They are coupled as a category.
    """
    rows, present = np.arange(len(codes)), codes < n_bins
    running = np.tri(n_bins, dtype=np.float32)
    below, target = running @ p[:n_bins], running @ q[:n_bins]
    own, lots = np.minimum(codes, n_bins - 1), uniform(len(codes))
    ranks = (below[own, rows] - lots * p[own, rows]) / below[-1]
    bins = _invert(target, np.where(present, ranks, lots).astype(np.float32))
    if not q[n_bins:].any():
        return bins
    before = np.where(present, below[-1], p[n_bins:].sum(axis=0))
    after = np.where(present, target[-1], q[n_bins:].sum(axis=0))
    stays = uniform(len(codes)) * before < after
    return np.where(stays == present, bins, n_bins)


def _invert(running: Floats | Singles, ranks: Floats | Singles) -> Ints:
    return (running[:-1] < np.maximum(ranks, 1e-9) * running[-1]).sum(axis=0, dtype=np.int16)
