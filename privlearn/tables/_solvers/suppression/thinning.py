"""Showing cells one by one, dearest first, with linear algebra in place of linear programs.

The box of slacks is replaced by the ellipsoid inside it. Over an ellipsoid, a cell's reach is a
standard deviation, and showing another cell lowers it as conditioning a normal distribution does.
That only guides the search: the pattern that comes out is checked like any other.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy import linalg, sparse

from privlearn._core.arrays import Floats, Ints, Mask
from privlearn.tables._solvers.limit import WorkLimit
from privlearn.tables._solvers.requirements import Requirements
from privlearn.tables._solvers.suppression.null_space import null_basis
from privlearn.tables._solvers.suppression.patterns import PatternIncumbent

_BLOCK = 96
_PINNED = 1e-11  # a cell's variance, as a share of its squared slack
_MOST_FREEDOM = 3_000


class Thinner:
    """The deviations of a whole table, in coordinates where the ellipsoid is the unit ball."""

    def __init__(
        self, requirements: Requirements, cells: Ints, basis: Floats, limit: WorkLimit
    ) -> None:
        self._requirements, self._cells, self._limit = requirements, cells, limit
        self._basis = sparse.csr_array(basis)
        own = np.searchsorted(cells, requirements.cell)
        self._targets, self._target = np.unique(own, return_inverse=True)
        self._slack = requirements.typical_slacks[cells]
        scaled = sparse.diags_array(self._slack.max() / self._slack) @ self._basis
        factor = self._factor(scaled)
        self._axes = scaled @ linalg.solve_triangular(factor, np.eye(len(factor)))
        limit.spend(5e-11 * factor.size**1.5 + 1e-9 * self._basis.nnz * len(factor))

    @classmethod
    def over(cls, requirements: Requirements, limit: WorkLimit) -> Thinner | None:
        """None where the table is too large for dense linear algebra, or a target cannot change."""
        cells = np.flatnonzero(requirements.movable)
        if not requirements.movable[requirements.cell].all():
            return None
        basis = null_basis(requirements, cells, limit, _MOST_FREEDOM)
        if basis is None or not np.all(
            basis[np.searchsorted(cells, requirements.cell)].any(axis=1)
        ):
            return None
        return cls(requirements, cells, basis, limit)

    def _factor(self, scaled: sparse.csr_array) -> Floats:
        gram = (scaled.T @ scaled).toarray()
        self._limit.spend(2e-8 * gram.size + 1e-11 * gram.size**1.5)
        return linalg.cholesky(gram + 1e-12 * np.diag(gram.diagonal()), check_finite=False)

    def _by_weight(self, weights: Floats) -> Ints:
        cells = self._cells[np.argsort(-weights, kind="stable")]
        return cells[self._requirements.free[cells]]

    def first_pattern(self, incumbent: PatternIncumbent) -> None:
        """Offer a cautious pattern, which is quick to check."""
        order = self._by_weight(self._requirements.weights[self._cells])
        incumbent.consider(self.thin(order, self._requirements.level))

    def steps(self, incumbent: PatternIncumbent) -> Iterator[None]:
        """Thin in ever new orders. A requirement that fails asks for more the next time."""
        requirements, rng = self._requirements, np.random.default_rng(0)
        weights = requirements.weights[self._cells]
        weights = np.minimum(weights / np.median(weights[weights > 0]), 1e3) + 1e-2
        noise = np.ones(weights.size)
        caution = np.full(len(requirements), 0.3)
        while True:
            order = self._by_weight(self._reweigh(weights * noise))
            noise = rng.lognormal(0.0, 0.3, weights.size)
            for _ in range(4):
                yield
                hidden = self.thin(order, caution * requirements.level)
                if requirements.cost(hidden) > 1.1 * incumbent.cost:
                    break
                failed = incumbent.consider(hidden)
                if not failed:
                    caution *= 0.85
                    break
                caution[failed] *= 2

    def _reweigh(self, weights: Floats) -> Floats:
        """Weights over use: iterated least squares gathers deviations onto few, cheap cells."""
        basis, targets = self._basis, self._targets
        prices = weights
        for floor in np.geomspace(0.5, 1e-3, 10):
            scaled = sparse.diags_array(np.sqrt(prices / prices.max())) @ basis
            factor = self._factor(scaled), False
            deviations = basis @ linalg.cho_solve(
                factor, basis[targets].toarray().T, check_finite=False
            )
            deviations /= deviations[targets, np.arange(targets.size)]
            prices = weights / (np.einsum("ij,ij->i", deviations, deviations) + floor)
            self._limit.spend(targets.size * (5e-10 * basis.nnz + 5e-11 * basis.shape[1] ** 2))
        return prices

    def thin(self, order: Ints, reach: Floats) -> Mask:
        """Show the cells of ``order`` in turn, while each required cell keeps its ``reach``."""
        axes, targets = self._axes, self._targets
        needed = np.zeros(targets.size)
        np.maximum.at(needed, self._target, reach)
        watched = axes[targets]
        variance = np.einsum("ij,ij->i", watched, watched)
        needed = np.minimum((needed / self._slack[targets]) ** 2 + 100 * _PINNED, 0.5 * variance)
        shown, n_shown = np.empty((axes.shape[1], axes.shape[1])), 0
        effects = np.empty((_BLOCK, targets.size))
        hidden = np.zeros(self._requirements.n_cells, dtype=bool)
        hidden[self._cells] = True
        for start in range(0, order.size, _BLOCK):
            cells = order[start : start + _BLOCK]
            block = axes[np.searchsorted(self._cells, cells)]
            block -= (block @ shown[:n_shown].T) @ shown[:n_shown]
            covariance = block @ watched.T
            first = n_shown
            for cell, axis, shared in zip(cells.tolist(), block, covariance, strict=True):
                overlap = shown[first:n_shown] @ axis
                axis -= overlap @ shown[first:n_shown]
                length = axis @ axis
                if length > _PINNED:
                    effect = (shared - overlap @ effects[: n_shown - first]) / np.sqrt(length)
                    left = variance - effect**2
                    if (left < needed).any():
                        continue
                    shown[n_shown], effects[n_shown - first] = axis / np.sqrt(length), effect
                    variance, n_shown = left, n_shown + 1
                hidden[cell] = False
            self._limit.spend(_BLOCK * (2e-5 + 1e-10 * axes.shape[1] * (n_shown + targets.size)))
        return hidden
