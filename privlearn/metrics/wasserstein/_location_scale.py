"""W1 between two members of a location-scale family."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import stats

from privlearn._core.arrays import Floats
from privlearn._core.validation import check_choice, counted
from privlearn.exceptions import ParameterError
from privlearn.metrics.wasserstein._arguments import finite, plain, together
from privlearn.metrics.wasserstein._families import FAMILIES, LocationScaleFamily
from privlearn.metrics.wasserstein._quadrature import by_quadrature

# When the locations are this many times further apart than the scales, W1 is their distance.
_FAR = 1e100


def w1_location_scale(
    family: Any,
    loc1: Any,
    scale1: Any,
    loc2: Any,
    scale2: Any,
    shape: Any = None,
    *,
    method: str = "auto",
) -> Any:
    """W1 between ``loc1 + scale1 * Z`` and ``loc2 + scale2 * Z``.

    It is ``E|a + b Z|`` for the signed differences ``a = loc1 - loc2`` and ``b = scale1 - scale2``.

    Parameters
    ----------
    family : str, LocationScaleFamily or continuous scipy distribution
        The distribution of ``Z``. Names are scipy's. Those of ``list_families()`` have closed
        forms, and any other goes through quadrature.
    loc1, scale1, loc2, scale2 : float or array-like
        They broadcast. A scale of 0 is a point.
    shape : float, array-like or tuple of them, optional
        The shape parameter of ``Z``, or a tuple if it has several.
    method : {"auto", "quadrature"}, default="auto"
        "quadrature" passes over the closed form.

    Returns
    -------
    float or ndarray
        Infinite where ``Z`` has no mean and the scales differ.

    See Also
    --------
    w1_bounds : Bounds on the same distance.
    w1_samples : The distance between two samples.

    References
    ----------
    Chhachhi and Teng, "On the 1-Wasserstein Distance between Location-Scale Distributions and the
    Effect of Differential Privacy".

    Examples
    --------
    >>> round(float(w1_location_scale("norm", 0, 1, 0, 2)), 4)
    0.7979
    """
    check_choice("method", method, ("auto", "quadrature"))
    found = find_family(family)
    if method == "quadrature":
        found = by_quadrature(found.distribution)
    a, b, *shapes = differences(found, loc1, scale1, loc2, scale2, shape)
    with np.errstate(all="ignore"):
        c = -a / b
        near = np.abs(c) < _FAR
        h = found.abs_deviation(np.where(near, c, 0.0), *shapes)
        return plain(np.where((near | np.isinf(h)) & (b != 0), np.abs(b) * h, np.abs(a)))


def find_family(family: Any) -> LocationScaleFamily:
    """The family that a name or a distribution stands for."""
    if isinstance(family, LocationScaleFamily):
        return family
    if isinstance(family, stats.rv_continuous) and vars(stats).get(family.name) is family:
        return find_family(family.name)
    if not isinstance(family, str):
        return by_quadrature(family)
    try:
        return FAMILIES.get(family)
    except ParameterError as error:
        if isinstance(getattr(stats, family, None), stats.rv_continuous):
            return by_quadrature(getattr(stats, family))
        raise ParameterError(
            f"{error} Any continuous scipy.stats distribution works too."
        ) from None


def differences(
    family: LocationScaleFamily, loc1: Any, scale1: Any, loc2: Any, scale2: Any, shape: Any
) -> tuple[Floats, ...]:
    """The signed differences of locations and of scales, then the shapes, all broadcast."""
    first, second, wide, narrow, *shapes = together(
        finite("loc1", loc1),
        finite("loc2", loc2),
        finite("scale1", scale1, signed=False),
        finite("scale2", scale2, signed=False),
        *_shapes(family, shape),
    )
    return (first - second, wide - narrow, *shapes)


def _shapes(family: LocationScaleFamily, shape: Any) -> tuple[Floats, ...]:
    several = family.n_shapes > 1 and isinstance(shape, (tuple, list))
    given = [] if shape is None else list(shape) if several else [shape]
    if len(given) != family.n_shapes:
        raise ParameterError(
            f"This family has {counted(family.n_shapes, 'shape parameter')}, and shape gives "
            f"{len(given)}. Pass None for none, a number for one, and a tuple for several."
        )
    shapes = together(*(finite("shape", value) for value in given))
    if shapes and family.distribution and np.isnan(family.distribution.support(*shapes)[0]).any():
        raise ParameterError("shape is out of range for this family. See its page in scipy.stats.")
    return shapes
