"""Finding cheap patterns in many-way tables by shaping the deviations of all requirements together.

A good pattern there is one large structure that serves many requirements, which repairs made one
requirement at a time do not find. So the relaxation is solved for all deviations at once, by
Douglas-Rachford splitting between the equations and the slacks. A cell's price falls as its use
grows, which drives uses towards none or whole, and prices start high and cool, so that the pattern
sets slowly.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse

from privlearn._core.arrays import Ints
from privlearn.tables._solvers.limit import WorkLimit
from privlearn.tables._solvers.requirements import DOWN, SLIDING, UP, Requirements, first
from privlearn.tables._solvers.suppression.null_space import null_basis
from privlearn.tables._solvers.suppression.patterns import PatternIncumbent

_MOST_ENTRIES = 300_000  # cells times requirements
_MOST_EQUATIONS = 4_000
_FIRST_LENGTHS, _LENGTH = (300, 2_000), 3_000
_OVERSHOOT = 1.6
# The heat scales all prices. At a use of the bend, a cell's price has fallen to a quarter.
Setting = tuple[float, float]
_START, _COOLED = (36.0, 0.3), (12.0, 0.3)
_ENDINGS = (28.0, 0.03), (4.0, 0.2)  # shut out little-used cells; or let every deviation settle

Singles = NDArray[np.float32]


class DouglasRachfordRelaxation:
    """A column for each requirement's deviation, and the ``use`` of each cell that they share."""

    def __init__(self, requirements: Requirements, cells: Ints, limit: WorkLimit) -> None:
        self.cells, self._limit = cells, limit
        self._project, self._projection_work = _projector(requirements, cells, limit)
        up, down = np.empty((2, cells.size, len(requirements)), dtype=np.float32)
        for requirement, audience in enumerate(requirements.audience):
            slacks = requirements.slacks(first(audience))
            level = requirements.level[requirement]
            up[:, requirement], down[:, requirement] = (
                np.minimum(slack[cells], level) / level for slack in slacks
            )
        self._down, self._extra = down, up - down
        self._own = np.searchsorted(cells, requirements.cell), np.arange(len(requirements))
        roomier = np.where(self._extra[self._own] >= 0, UP, DOWN)
        self._sense = np.where(requirements.sense == SLIDING, roomier, requirements.sense)
        self._sensitive = requirements.sensitive[cells]
        self.state = np.zeros_like(down)
        self.use = np.zeros(cells.size, dtype=np.float32)

    def step(self, prices: Singles) -> None:
        state = self.state
        slack = self._extra * (state > 0)
        slack += self._down
        # One Newton step on each cell's use, which trades its price against what it clips.
        excess = np.abs(state)
        excess -= slack * self.use[:, None]
        tight = slack * (excess > 0)
        slope = np.einsum("ij,ij->i", tight, excess) - prices
        self.use += slope / np.maximum(np.einsum("ij,ij->i", tight, tight), 0.5)
        np.clip(self.use, 0.0, 1.0, out=self.use)
        self.use[self._sensitive] = 1.0
        slack *= self.use[:, None]
        deviations = np.minimum(state, slack, out=excess)
        np.maximum(deviations, np.negative(slack, out=slack), out=deviations)
        deviations[self._own] = self._sense
        change = deviations - state
        change -= self._project(deviations + change)
        change *= _OVERSHOOT
        state += change
        self._limit.spend(6e-5 + state.shape[1] * (5e-9 * len(state) + self._projection_work))


def _projector(
    requirements: Requirements, cells: Ints, limit: WorkLimit
) -> tuple[Callable[[Singles], Singles], float]:
    """A function that gives the part of some changes that breaks the equations, and its work."""
    matrix = requirements.equations(cells)[0].tocsr()
    basis = null_basis(requirements, cells, limit, most=cells.size // 4)
    if basis is not None:
        axes = np.linalg.qr(basis)[0].astype(np.float32)
        return lambda changes: changes - axes @ (axes.T @ changes), 4e-11 * axes.size
    factor, order, rank, _ = linalg.lapack.dpstrf((matrix @ matrix.T).toarray(), tol=1e-8)
    root = linalg.solve_triangular(np.triu(factor[:rank, :rank]), np.eye(rank))
    inverse = (root @ root.T).astype(np.float32)
    rows = matrix[order[:rank] - 1].astype(np.float32)  # independent equations
    columns = sparse.csr_array(rows.T)
    limit.spend(1e-3 + 1e-10 * matrix.shape[0] ** 3)
    return lambda changes: columns @ (inverse @ (rows @ changes)), 2e-11 * inverse.size


def can_anneal(requirements: Requirements) -> bool:
    """Whether a step is quick enough for the thousands that it takes."""
    return (
        requirements.movable.sum() * len(requirements) <= _MOST_ENTRIES
        and requirements.rows.shape[0] <= _MOST_EQUATIONS
    )


def anneal(incumbent: PatternIncumbent) -> Iterator[None]:
    """Cool from a hot start again and again, at first quickly."""
    requirements, rng = incumbent.requirements, np.random.default_rng(0)
    assert incumbent.best is not None
    weights = requirements.weights
    # Cells that no good pattern hides still help, by giving the deviations ways to pass each other.
    affordable = requirements.movable & (weights <= 2 * np.median(weights[requirements.free]))
    cells = np.flatnonzero(affordable | incumbent.best.hidden)
    splitting = DouglasRachfordRelaxation(requirements, cells, incumbent.limit)
    for length in itertools.chain(_FIRST_LENGTHS, itertools.repeat(_LENGTH)):
        prices = weights[cells] / (2 * weights[incumbent.best.secondary].mean())
        splitting.state[:], splitting.use[:] = 0.0, 0.0
        for _ in range(40):
            splitting.step(prices.astype(np.float32))
        prices = (prices * rng.lognormal(0.0, 0.05, cells.size)).astype(np.float32)
        yield from _cool(splitting, prices, _START, _COOLED, length)
        state, use = splitting.state.copy(), splitting.use.copy()
        for ending in _ENDINGS:
            splitting.state[:], splitting.use[:] = state, use
            yield from _cool(splitting, prices, _COOLED, ending, min(length // 2, 400))
            _offer(splitting, incumbent)


def _cool(
    splitting: DouglasRachfordRelaxation, prices: Singles, start: Setting, end: Setting, length: int
) -> Iterator[None]:
    for heat, bend in np.geomspace(start, end, length).tolist():
        yield
        splitting.step(heat * prices / (1 + splitting.use / bend) ** 2)


def _offer(splitting: DouglasRachfordRelaxation, incumbent: PatternIncumbent) -> None:
    requirements = incumbent.requirements
    hidden = requirements.sensitive.copy()
    hidden[splitting.cells[splitting.use > 0.01]] = True
    if requirements.cost(hidden) < 1.1 * incumbent.cost:
        incumbent.polish(
            incumbent.repair(hidden, incumbent.check(hidden, {}), requirements.weights)
        )
