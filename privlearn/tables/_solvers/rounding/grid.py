"""A table measured in bases: where each cell may go, and what the release then tells of it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from privlearn._core.arrays import Floats, Mask
from privlearn.exceptions import DataError, InfeasibleError, SizeLimitError
from privlearn.tables._problem import Problem

#: Past this, a float cannot tell one whole number from the next with slack to spare.
LARGEST = 2.0**52
_MOST_DECIMALS = 9
_LARGEST_DECIMAL = 1e13  # in units of the last decimal, so that summing errors stay far below one


@dataclass(frozen=True, eq=False, repr=False)
class RoundingGrid:
    """Cell ``i`` is released as ``base * (origin[i] + z[i])``. The solvers choose ``z``.

    They minimize ``weights @ abs(z - target)`` with ``matrix @ z == rhs`` and
    ``low <= z <= high``. Working from the origin keeps their numbers small, however large the
    cells are.

    Attributes
    ----------
    scale : float
        The power of ten that makes the base and every value whole, or 0 if there is none.
    truth : array
        The ``z`` of the true table.
    reach : array
        How far from its release, in bases, the public knows each cell to be at most.
    whole : bool
        Whether ``z`` must be whole.
    """

    base: float
    scale: float
    origin: Floats
    truth: Floats
    target: Floats
    low: Floats
    high: Floats
    reach: Floats
    weights: Floats
    matrix: sparse.csr_array
    rhs: Floats
    whole: bool

    @property
    def parts(self) -> int:
        """The base in units of the table's last decimal, or 0 if it has none."""
        return round(self.base * self.scale)

    @property
    def empty(self) -> Mask:
        return (self.origin == 0) & (self.truth == 0)

    def loss(self, z: Floats) -> float:
        """The weighted distance of ``z`` from the target, in the table's units."""
        distance = np.abs(z - self.target)
        if self.whole and self.scale:
            return float(self.weights @ np.round(distance * self.parts)) / self.scale
        return float(self.weights @ distance) * self.base

    def values(self, z: Floats) -> Floats:
        """``z`` in the table's units, free of rounding errors where it falls on a decimal."""
        if not self.scale:
            return (self.origin + z) * self.base + 0.0
        offset = z * self.parts
        nearest = np.round(offset)
        offset = np.where(np.abs(offset - nearest) <= 1e-11 * self.parts, nearest, offset)
        return (self.origin * self.parts + offset) / self.scale + 0.0

    def intervals(self, z: Floats) -> tuple[Floats, Floats]:
        """What the release ``z`` tells the public of each cell."""
        return self.values(z - self.reach), self.values(z + self.reach)

    def admits(self, z: Floats) -> bool:
        """Whether the whole numbers ``z`` are in range and add up."""
        inside = bool(np.all((self.low <= z) & (z <= self.high)))
        return inside and np.array_equal(self.matrix @ z, self.rhs)


def rounding_grid(
    problem: Problem, base: float, *, zero_restricted: bool, max_step: int, free: Mask | None = None
) -> RoundingGrid:
    """Each cell goes to a multiple of ``base`` at most ``max_step`` bases away.

    Multiples stay if ``zero_restricted``, and so do those that must be published. The ``free``
    cells, which nobody sees, go as far as the others can take them.
    """
    if np.any(problem.matrix.data % 1):
        raise DataError(
            "Rounding needs equations with whole coefficients. Multiply them until they are whole, "
            "or use CellPerturber."
        )
    scale, origin, truth = _divide(problem.values, base)
    sums, remainder = _split(problem.rhs, base, scale)
    if remainder.any():
        raise InfeasibleError(
            f"No rounding exists: an equation's constant is not a multiple of the base {base:g}. "
            "Choose a base that divides it, or use CellPerturber."
        )
    multiple = truth == 0
    free = np.zeros_like(multiple) if free is None else free & ~problem.must_publish
    restricted = problem.must_publish | (zero_restricted & ~free)
    step = np.where(free, max_step * free.size, max_step)
    stays = multiple & restricted
    low, high = _within_bounds(problem, base, truth, truth - step, truth + step)
    # A restricted cell never moves by whole bases, so it is one last decimal nearer than that.
    reach = step - restricted * (1 / round(base * scale) if scale else 0.0)
    empty = problem.must_publish & (problem.values == 0)
    exact = problem.matrix.astype(np.int64) @ origin.astype(np.int64)
    return RoundingGrid(
        base,
        scale,
        origin,
        truth,
        truth,
        np.where(stays, 0.0, np.ceil(low)),
        np.where(stays, 0.0, np.floor(high)),
        np.where(empty, 0.0, reach),
        problem.weights,
        problem.matrix,
        (sums.astype(np.int64) - exact).astype(np.float64),
        whole=True,
    )


def perturbation_grid(problem: Problem, base: float) -> RoundingGrid:
    """Each cell stays within one base of the truth, and aims for its nearest multiple.

    Cells that must be published stay as they are.
    """
    scale, origin, truth = _divide(problem.values, base)
    upward = truth >= 0.5
    origin, truth = origin + upward, truth - upward
    reach = np.where(problem.must_publish, 0.0, 1.0)
    low = np.maximum(truth - reach, truth + np.minimum(problem.lower - problem.values, 0) / base)
    high = np.minimum(truth + reach, truth + np.maximum(problem.upper - problem.values, 0) / base)
    return RoundingGrid(
        base,
        scale,
        origin,
        truth,
        np.zeros_like(truth),
        low,
        high,
        reach,
        problem.weights,
        problem.matrix,
        problem.matrix @ truth,
        whole=False,
    )


def decimal_scale(numbers: Floats) -> float:
    """The least power of ten that makes all of ``numbers`` whole, or 0."""
    largest = np.abs(numbers).max(initial=0)
    for decimals in range(_MOST_DECIMALS + 1):
        scale = 10.0**decimals
        if decimals and largest * scale > _LARGEST_DECIMAL:
            break
        if _is_whole(numbers[:64] * scale).all() and _is_whole(numbers * scale).all():
            return scale
    return 0.0


def _is_whole(numbers: Floats) -> Mask:
    return np.abs(numbers - np.round(numbers)) <= np.minimum(1e-14 * np.abs(numbers), 1e-2)


def _divide(values: Floats, base: float) -> tuple[float, Floats, Floats]:
    """The decimal scale, each value's whole bases, and the fraction of a base that is left."""
    if max(np.abs(values).max(initial=0), base) > LARGEST * min(base, 1):
        raise SizeLimitError(
            f"Cells and the base must be at most {LARGEST:.1e}, and cells at most that many bases, "
            "to be added exactly. Give the table in larger units, or choose another base."
        )
    scale = decimal_scale(np.append(base, values))
    return scale, *_split(values, base, scale)


def _split(values: Floats, base: float, scale: float) -> tuple[Floats, Floats]:
    if scale:
        parts = round(base * scale)
        bases, remainder = np.divmod(np.round(values * scale), parts)
        return bases, remainder / parts
    position = values / base
    position = np.where(_is_whole(position), np.round(position), position)
    bases = np.floor(position)
    # A hair below a multiple, the fraction would round up to one.
    return bases, np.minimum(position - bases, np.nextafter(1.0, 0.0))


def _within_bounds(
    problem: Problem, base: float, truth: Floats, low: Floats, high: Floats
) -> tuple[Floats, Floats]:
    """No cell goes past the first multiple at or beyond one of its public bounds."""
    floor = np.floor(truth + (problem.lower - problem.values) / base + 1e-9)
    ceiling = np.ceil(truth + (problem.upper - problem.values) / base - 1e-9)
    return (
        np.maximum(low, np.minimum(floor, 0)),
        np.minimum(high, np.maximum(ceiling, truth > 0)),
    )
