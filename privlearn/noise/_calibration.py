"""From a privacy budget to the scale of the noise."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from privlearn._core.accounting.cost import Cost, least, log_gaussian_delta
from privlearn._core.arrays import Floats
from privlearn._core.validation import check_choice, check_number
from privlearn.exceptions import InfeasibleError, ParameterError
from privlearn.noise._sampler import ERROR, STEP

LARGEST_GAUSSIAN_EPSILON = 1e9
_SMALLEST_EPSILON = 1e-6
SMALLEST_SCALE, LARGEST_VALUE = 1e-280, 1e280
# Left unspent, to cover the rounding of the arithmetic here and in the ledger.
SPARE = 2.0**-40
_SPARE_DELTA = 1e-9


def gaussian_sigma(epsilon: float, delta: float, *, calibration: str = "analytic") -> float:
    """The standard deviation that makes a query of L2 sensitivity 1 (epsilon, delta)-private.

    Parameters
    ----------
    epsilon : float
        Above 0 and at most 1e9.
    delta : float
        Between 0 and 1.
    calibration : {"analytic", "classic"}, default="analytic"
        "analytic" is the least that suffices (Balle and Wang, 2018). "classic" is
        ``sqrt(2 ln(1.25 / delta)) / epsilon``, which is proven only up to epsilon 1.
    """
    epsilon = check_number("epsilon", epsilon, above=0, at_most=LARGEST_GAUSSIAN_EPSILON)
    delta = check_number(
        "delta", delta, above=0, below=1, hint="For a delta of 0, use LaplaceMechanism."
    )
    check_choice("calibration", calibration, ("analytic", "classic"))
    if calibration == "analytic":
        return least(lambda sigma: log_gaussian_delta(epsilon, 1 / sigma) <= math.log(delta))
    if epsilon > 1:
        raise ParameterError(
            f"The classic calibration is proven only for epsilon up to 1; got {epsilon:g}. "
            'Use calibration="analytic".'
        )
    return math.sqrt(2 * (math.log(1.25) - math.log(delta))) / epsilon


def laplace_scales(epsilon: float, spans: Floats, shares: Floats, cells: int) -> Floats:
    """The scale for each column, when ``cells`` values can differ between neighbours.

    A column moves by at most its span and has its share of the budget.
    """
    room = _room(epsilon, cells * (STEP + 2 * ERROR))
    with np.errstate(all="ignore"):
        return _checked(spans / (room * shares))


def gaussian_scales(
    epsilon: float, delta: float, calibration: str, spans: Floats, shares: Floats, cells: int
) -> tuple[Floats, Cost]:
    """The standard deviation for each column, and the cost of a release with them."""
    gaussian_sigma(epsilon, delta, calibration=calibration)  # refuse the values as they were given
    error = cells * ERROR
    left = _room(epsilon, 2 * error), float(delta) * math.exp(-error) * (1 - _SPARE_DELTA)
    mu = 1 / gaussian_sigma(*left, calibration=calibration)
    room = _room(mu, math.sqrt(cells) * STEP)
    with np.errstate(all="ignore"):
        return _checked(spans / (room * np.sqrt(shares))), Cost(epsilon, float(delta), mu, error)


def least_epsilon(enough: Callable[[float], bool], largest: float, precision: float) -> float:
    """Step up by factors of ten and then bisect, since W1 need not fall all the way."""
    low = high = _SMALLEST_EPSILON
    while not enough(high):
        if high >= largest:
            raise InfeasibleError(
                f"No epsilon up to {largest:g} keeps W1 within the tolerance. Raise the tolerance, "
                "or check what clipping to the bounds and rounding cost by themselves."
            )
        low, high = high, min(10 * high, largest)
    while high > low * (1 + precision):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if enough(middle) else (middle, high)
    return high


def _room(allowed: float, slack: float) -> float:
    """What is left for the data after the sampler's ``slack``."""
    if slack > allowed / 100:
        raise ParameterError(
            "epsilon is too small to give a valid scale: the sampler's own rounding would use "
            "over 1% of it. Raise epsilon, or release fewer values at once."
        )
    return (allowed - slack) * (1 - SPARE)


def _checked(scales: Floats) -> Floats:
    if not ((scales >= SMALLEST_SCALE) & (scales <= LARGEST_VALUE)).all():
        raise ParameterError(
            f"These parameters give no finite noise scale between {SMALLEST_SCALE:g} and "
            f"{LARGEST_VALUE:g}. Change epsilon or the weights, or rescale the data with its "
            "bounds or sensitivity."
        )
    return scales
