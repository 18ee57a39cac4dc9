"""Widening intervals to a public grid, so that their ends and centres don't give the values away.

The cheapest interval reaches exactly one protection level each way, so either end, less the level,
is the value. Rounding the ends outward is not enough: ends that were on the grid already stay put,
and the width shows that they did. So the *value* is first replaced by the step of the grid that
holds it, and whole steps are added on each side.
"""

from __future__ import annotations

import numpy as np

from privlearn._core.arrays import Floats
from privlearn._core.validation import check_number
from privlearn.exceptions import ParameterError

_LEAST_STEP = 5  # units of the table's last decimal
_MOST_STEPS = 1e12  # between zero and a value, so that floats hold the grid exactly enough


def resolution(values: Floats) -> float:
    """The unit of the table's last decimal, or 0 if it has more than nine."""
    for decimals in range(10):
        scaled = values * 10.0**decimals
        if (np.abs(scaled - scaled.round()) <= 1e-13 * np.abs(scaled)).all():
            return 10.0**-decimals
    return 0.0


def check_grid(grid: float | None, values: Floats) -> None:
    """Refuse a grid whose steps hold only one possible value each."""
    if grid is None:
        return
    least = max(2 * resolution(values), np.abs(values).max(initial=0.0) / _MOST_STEPS)
    if check_number("grid", grid, above=0) < least:
        raise ParameterError(
            f"grid={grid:g} is so fine that the intervals would give their values away. Use a "
            "step near the protection levels, or None to choose one for each interval."
        )


def default_steps(values: Floats, widths: Floats, unit: float) -> Floats:
    """The first of 1, 2, 5, 10, 20, ... (at any scale) that is at least half of each width."""
    wanted = np.where(widths > 0, widths / 2, np.abs(values) / 10)
    wanted = np.maximum(wanted, np.maximum(_LEAST_STEP * unit, np.abs(values) / _MOST_STEPS))
    wanted = np.where(wanted > 0, wanted, 1.0) * (1 - 1e-6)
    decade = 10.0 ** np.floor(np.log10(wanted))
    ladder = np.array([1.0, 2.0, 5.0, 10.0])
    return decade * ladder[np.minimum(np.searchsorted(ladder, wanted / decade), 3)]


def snap(
    values: Floats,
    widths: tuple[Floats, Floats],
    slacks: tuple[Floats, Floats],
    step: Floats | float,
) -> tuple[Floats, Floats]:
    """Intervals on the grid that reach at least ``widths`` (up, down) from the values.

    An interval stops at the first grid point past a cell's bound, and never at the bound itself,
    which may have been computed from the value.
    """
    own = np.floor(values / step + 1e-9)
    up, down = (np.ceil(width / step * (1 - 1e-10)) for width in widths)
    top = np.minimum(own + 1 + up, np.ceil((values + slacks[0]) / step - 1e-9))
    bottom = np.maximum(own - down, np.floor((values - slacks[1]) / step + 1e-9))
    lower, upper = _tidy(bottom * step), _tidy(top * step)
    # Where rounding has cost a hair of the width, take one more step.
    upper = np.where(upper - values < widths[0] * (1 - 1e-10), _tidy((top + 1) * step), upper)
    lower = np.where(values - lower < widths[1] * (1 - 1e-10), _tidy((bottom - 1) * step), lower)
    return lower, upper


def _tidy(points: Floats) -> Floats:
    """Turn 0.30000000000000004 into 0.3."""
    return np.array([float(f"{point:.15g}") for point in points.tolist()]) + 0.0
