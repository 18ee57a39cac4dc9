"""W1 for a column of real values."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy.stats import wasserstein_distance

from privlearn._core.arrays import Floats
from privlearn._core.validation import check_choice, check_integer, check_number
from privlearn.exceptions import DataError, DataTypeError, ParameterError
from privlearn.metrics.wasserstein._arguments import NOISES
from privlearn.metrics.wasserstein._smoothing import REACH, Stretches

_EVERYWHERE = (-math.inf, math.inf)
_BLOCK = 1 << 13
_MOST_ROUNDED_OUTPUTS = 1_000_000


@np.errstate(over="ignore")
def w1_samples(first: Any, second: Any) -> float:
    """W1 between two samples, such as a column and its release. It is not safe to publish.

    Parameters
    ----------
    first, second : array-like of shape (n,)
        The lengths may differ. An infinite value gives an infinite distance.

    See Also
    --------
    w1_noisy_sample : The distance to a noisy distribution, without a draw.

    Examples
    --------
    >>> w1_samples([0, 1, 2], [1, 2, 6])
    2.0
    """
    first, second = _sorted(first), _sorted(second)
    if np.isinf([first[0], first[-1], second[0], second[-1]]).any():
        return math.inf
    if len(first) == len(second):
        return float(np.abs(first - second).mean())
    return float(wasserstein_distance(first, second))


def w1_noisy_sample(
    values: Any,
    noise: str,
    *,
    scale: float,
    bounds: tuple[float, float] = _EVERYWHERE,
    decimals: int | None = None,
    clip: tuple[float, float] = _EVERYWHERE,
) -> float:
    """W1 between a sample and its noisy distribution. It draws nothing, and is not safe to publish.

    The noisy distribution is that of a random value, clipped to ``bounds``, plus noise, then
    rounded to ``decimals`` and clipped to ``clip``.

    Parameters
    ----------
    values : array-like of shape (n,)
    noise : {"laplace", "gaussian"}
    scale : float
        The Laplace scale, or the standard deviation.
    bounds, clip : (low, high), optional
    decimals : int, optional
        If over a million rounded outputs are within the noise's reach, rounding is left out,
        which moves the result by at most half a unit of the last decimal.
    """
    check_choice("noise", noise, NOISES)
    scale = check_number("scale", scale, above=0)
    if not (bounds[0] <= bounds[1] and clip[0] <= clip[1]):
        raise ParameterError("bounds and clip must each be (low, high), with low at most high.")
    raw = _sorted(values)
    if np.isinf(raw[[0, -1]]).any():
        return math.inf
    clipped = np.clip(raw, *bounds)
    if decimals is not None:
        unit = 10.0 ** -check_integer("decimals", decimals, at_least=-300)
        outputs = _outputs_in_reach(clipped, unit, REACH * scale, clip)
        if outputs is not None:
            masses = _masses(clipped, outputs[:-1] + unit / 2, noise, scale)
            return float(wasserstein_distance(raw, np.clip(outputs, *clip), v_weights=masses))
    return _area_between(raw, clipped, noise, scale, clip)


def _sorted(values: Any) -> Floats:
    try:
        array = np.asarray(values, dtype=float)
    except (TypeError, ValueError):
        raise DataTypeError("W1 needs numbers, with none missing. Drop the other values.") from None
    if array.ndim != 1 or not array.size:
        raise DataError(f"W1 needs one column with at least one value; got shape {array.shape}.")
    array = np.sort(array)
    if np.isnan(array[-1]):
        raise DataError(f"W1 is undefined with {np.isnan(array).sum()} missing values. Drop them.")
    return array


def _counts(ordered: Floats, points: Floats) -> Any:
    """How many of ``ordered`` lie below each stretch between ``points``."""
    return np.concatenate([[0], np.searchsorted(ordered, points, side="right")])


@np.errstate(over="ignore")
def _area_between(
    raw: Floats, clipped: Floats, noise: str, scale: float, clip: tuple[float, float]
) -> float:
    """The integral of the absolute gap between the raw CDF and the noisy one."""
    ends = [clipped[0], clipped[-1], *filter(math.isfinite, clip)]
    points = np.union1d(raw, ends)
    below_raw, below = _counts(raw, points), _counts(clipped, points)
    stretches = Stretches.between(points, np.diff(below) / len(raw), noise, scale)
    offset = (below - below_raw) / len(raw)
    tolerance = 1e-12 if len(points) < 10 * _BLOCK else 1e-5
    blocks = (slice(start, start + _BLOCK) for start in range(0, len(offset), _BLOCK))
    areas = np.concatenate([stretches[k].absolute_area(offset[k], tolerance) for k in blocks])
    widths = np.diff(points, prepend=points[0], append=points[-1]).clip(max=np.finfo(float).max)
    areas = scale * areas + np.abs(offset) * np.maximum(widths - scale * stretches.length, 0)
    # Outside ``clip`` the noisy CDF is 0 or 1.
    share = below_raw / len(raw)
    areas = np.where(np.append(points, np.inf) <= clip[0], share * widths, areas)
    areas = np.where(np.append(-np.inf, points) >= clip[1], (1 - share) * widths, areas)
    return float(areas.sum())


def _outputs_in_reach(
    clipped: Floats, unit: float, reach: float, clip: tuple[float, float]
) -> Floats | None:
    """The multiples of ``unit`` that noise can round to, or None if there are too many."""
    with np.errstate(all="ignore"):
        centres = np.unique(np.rint(clipped / unit))
        low, high, steps = np.floor(clip[0] / unit), np.ceil(clip[1] / unit), np.ceil(reach / unit)
        starts, stops = np.clip(centres - steps, low, high), np.clip(centres + steps, low, high) + 1
        starts[1:] = np.maximum(starts[1:], stops[:-1])
        sizes = stops - starts
        if not (sizes.sum() <= _MOST_ROUNDED_OUTPUTS and np.abs(centres).max() < 2.0**50):
            return None
    firsts = np.repeat(starts - (np.cumsum(sizes) - sizes), sizes.astype(np.int64))
    return (firsts + np.arange(len(firsts))) * unit


def _masses(clipped: Floats, cuts: Floats, noise: str, scale: float) -> Floats:
    """The noisy distribution's mass before, between and after increasing ``cuts``."""
    points = np.union1d(clipped, cuts)
    below = _counts(clipped, points) / len(clipped)
    after = np.searchsorted(points, cuts) + 1
    cdf = below[after] + Stretches.between(points, np.diff(below), noise, scale)[after].at_start()
    return np.maximum(np.diff(cdf, prepend=0.0, append=1.0), 0.0)
