"""The safe samplers, calibrated, for any array of numbers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from privlearn._core.accounting.cost import Cost
from privlearn._core.arrays import Floats
from privlearn._core.randomness import Stream
from privlearn._core.validation import check_integer, check_number
from privlearn.exceptions import DataError
from privlearn.noise._calibration import LARGEST_VALUE, gaussian_scales, laplace_scales
from privlearn.noise._sampler import SAMPLERS

_BLOCK = 1 << 15
_CELLS = 1 << 20


@dataclass(frozen=True)
class Noise:
    """Laplace or Gaussian noise that is safe in floating point, with what adding it once costs.

    Make it with ``Noise.laplace`` or ``Noise.gaussian``. Their ``sensitivity`` is the most that one
    person can change the values, and ``neighbours`` says whether by being replaced or by being
    added or removed. ``cells`` is the most values that one person can change.

    Attributes
    ----------
    scale : float
        The Laplace scale, or the standard deviation.
    cost : Cost
        For ``privacy_cost`` to return.
    sensitivity : float

    Examples
    --------
    >>> noise = Noise.laplace(0.5, sensitivity=1, neighbours="add_remove")
    >>> round(noise.scale, 3), noise.add([10, 20], Stream()).shape
    (2.0, (2,))
    """

    scale: float
    cost: Cost
    sensitivity: float

    @classmethod
    def laplace(
        cls, epsilon: float, *, sensitivity: float, neighbours: str = "replace", cells: int = _CELLS
    ) -> Noise:
        """Noise for epsilon-differential privacy, with ``sensitivity`` in L1 norm."""
        cost = Cost(epsilon, neighbours=neighbours, noise="laplace").checked()
        scales = laplace_scales(cost.epsilon, *_shape(sensitivity, cells))
        return cls(float(scales[0]), cost, float(sensitivity))

    @classmethod
    def gaussian(
        cls,
        epsilon: float,
        delta: float,
        *,
        sensitivity: float,
        neighbours: str = "replace",
        cells: int = _CELLS,
    ) -> Noise:
        """Noise for (epsilon, delta)-differential privacy, with ``sensitivity`` in L2 norm."""
        scales, cost = gaussian_scales(epsilon, delta, "analytic", *_shape(sensitivity, cells))
        cost = replace(cost, neighbours=neighbours, noise="gaussian").checked()
        return cls(float(scales[0]), cost, float(sensitivity))

    def add(self, values: Any, stream: Stream) -> Floats:
        """A new array of ``values`` with noise. Each call draws anew from ``stream``."""
        points = np.array(values, np.float64, order="C")
        if not (np.abs(points) < min(2.0**53 * self.sensitivity, LARGEST_VALUE)).all():
            raise DataError("Noise needs finite values that can show a change of one sensitivity.")
        sampler = SAMPLERS[str(self.cost.noise)]
        (step,), widths = sampler.grid(np.array([self.scale]))
        stream = Stream(stream.read(32)).child(sampler.power, self.scale, points)
        line = points.reshape(1, -1)
        np.floor(line / step, out=line)
        for start in range(0, points.size, _BLOCK):
            sampler.add(line[:, start : start + _BLOCK], widths, stream)
        line *= step
        return points


def _shape(sensitivity: float, cells: int) -> tuple[Floats, Floats, int]:
    spans = np.array([check_number("sensitivity", sensitivity, above=0)])
    return spans, np.ones(1), check_integer("cells", cells, at_least=1)
