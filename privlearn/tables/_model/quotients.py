"""Percentages, rates and means that tell no more than the figures beside them."""

from __future__ import annotations

from typing import Any

import numpy as np

from privlearn._core.arrays import Floats


def published_ratio(
    numerator: Any,
    denominator: Any,
    *,
    per: float = 1.0,
    decimals: int | None = None,
    least_denominator: float = 0.0,
) -> Floats:
    """``per * numerator / denominator``, from figures as they are published.

    NaN stands for a hidden figure. The ratio is NaN where either is hidden, and where the
    denominator is 0 or below ``least_denominator``. Halves are rounded away from zero.
    """
    top, bottom = np.broadcast_arrays(np.asarray(numerator, float), np.asarray(denominator, float))
    usable = (bottom != 0) & (np.abs(bottom) >= least_denominator)
    ratio = np.divide(per * top, bottom, out=np.full(top.shape, np.nan), where=usable)
    if decimals is None:
        return ratio
    units = np.floor(np.round(np.abs(ratio) * 10.0**decimals, 9) + 0.5)
    return np.copysign(units, ratio) / 10.0**decimals + 0.0
