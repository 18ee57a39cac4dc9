"""Benders cuts, which every safe pattern satisfies, from the duals of attackers who succeed."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from privlearn._core.arrays import Floats, Ints, Mask
from privlearn.tables._solvers.limit import WorkLimit
from privlearn.tables._solvers.requirements import (
    SLIDING,
    TOLERANCE,
    Deviation,
    Requirements,
    entries_of,
    first,
)
from privlearn.tables._solvers.subproblem import LeastCostSubproblem, dual_subproblem

_VIOLATION = 1e-3


class BendersCut(NamedTuple):
    """``shares @ hidden[cells] >= least``."""

    cells: Ints
    shares: Floats
    least: float = 1.0


def equation_slopes(requirements: Requirements, cell: int, sense: int) -> list[Deviation]:
    """The slopes that each single equation of ``cell`` gives."""
    rows, columns, found = requirements.rows, requirements.columns, []
    for entry in range(columns.indptr[cell], columns.indptr[cell + 1]):
        row = columns.indices[entry]
        span = slice(rows.indptr[row], rows.indptr[row + 1])
        others = rows.indices[span] != cell
        slopes = rows.data[span][others] * (-sense / columns.data[entry])
        found.append(Deviation(rows.indices[span][others].astype(np.int64), slopes))
    return found


def capacity_cut(
    requirements: Requirements, requirement: int, attacker: int, slopes: list[Deviation]
) -> BendersCut | None:
    """The hidden cells' slacks, times their slopes, must add up to the level.

    None if the sensitive cells alone give that much.
    """
    up, down = requirements.slacks(attacker)
    level = requirements.level[requirement]
    cells = np.concatenate([part.cells for part in slopes])
    slope = np.concatenate([part.change for part in slopes])
    gain = np.minimum(np.abs(slope) * np.where(slope > 0, up[cells], down[cells]), level) / level
    if len(slopes) > 1:
        cells, position = np.unique(cells, return_inverse=True)
        gain = np.bincount(position, gain)
    sensitive = requirements.sensitive[cells]
    return _remainder(cells, gain, sensitive | (gain == 0))


def _remainder(cells: Ints, shares: Floats, given: Mask) -> BendersCut | None:
    """What the other cells must still supply if those ``given`` are hidden."""
    missing = 1 - shares[given].sum()
    if missing <= TOLERANCE:
        return None
    # A little is added to each share, so that rounding never cuts off a safe pattern.
    rest = shares[~given] / (missing - TOLERANCE / 2)
    return BendersCut(cells[~given], np.clip(rest, 1e-6, 1.0))


def strongest(cut: BendersCut | None, hidden: Floats) -> BendersCut | None:
    """The form of a cut that ``hidden`` violates most, or None if it violates none.

    A cut stays true when some cells are taken as hidden and the shares of the others are capped at
    what is then missing. Cells are taken in the order of ``hidden``.
    """
    if cut is None:
        return None
    x = hidden[cut.cells]
    used = np.flatnonzero(x > 0)
    used = used[np.argsort(-x[used], kind="stable")]
    used = used[np.argsort(cut.shares[used] >= 1, kind="stable")]
    shares = cut.shares[used]
    missing = 1 - np.concatenate([[0.0], np.cumsum(shares)])
    missing = missing[missing > TOLERANCE]
    rest = np.arange(used.size) >= np.arange(missing.size)[:, None]
    supplied = (np.minimum(shares / missing[:, None], 1.0) * rest) @ x[used]
    best = int(supplied.argmin())
    if supplied[best] > 1 - _VIOLATION:
        return None
    given = np.zeros(x.size, dtype=bool)
    given[used[:best]] = True
    return _remainder(cut.cells, cut.shares, given)


def first_cuts(requirements: Requirements) -> list[BendersCut]:
    """One cut for each requirement and each equation that holds its cell."""
    cuts = []
    for requirement in np.flatnonzero(requirements.sense != SLIDING).tolist():
        attacker = first(requirements.audience[requirement])
        for slopes in equation_slopes(
            requirements, requirements.cell[requirement], requirements.sense[requirement]
        ):
            cuts.append(capacity_cut(requirements, requirement, attacker, [slopes]))
    return [cut for cut in cuts if cut is not None]


def lone_cell_cuts(requirements: Requirements, hidden: Floats) -> list[BendersCut]:
    """A secondary cell that is alone in an equation can be worked out, so it is never needed."""
    rows = requirements.rows
    x = np.where(requirements.sensitive, requirements.movable, hidden)
    cells = np.flatnonzero(x > 0)
    entries, sizes = entries_of(requirements.columns, cells)
    owners, equations = np.repeat(cells, sizes), requirements.columns.indices[entries]
    totals = np.bincount(equations, x[owners], minlength=rows.shape[0])
    alone = (2 * x[owners] > totals[equations] + _VIOLATION) & requirements.free[owners]
    cuts = []
    for row, cell in zip(equations[alone], owners[alone], strict=True):
        members = rows.indices[rows.indptr[row] : rows.indptr[row + 1]].astype(np.int64)
        members = members[requirements.free[members]]
        cuts.append(BendersCut(members, np.where(members == cell, -1.0, 1.0), 0.0))
    return cuts


class PatternSeparator:
    """Finds cuts that a fractional pattern violates.

    It asks each requirement's first attacker, and the insiders that ``watch`` has named. The last
    deviation that met each is kept, and no program is solved while that deviation still fits.
    """

    def __init__(self, requirements: Requirements, limit: WorkLimit) -> None:
        self._requirements, self._limit = requirements, limit
        self._needs: dict[tuple[int, int], tuple[Ints, Floats] | None] = {
            (requirement, first(audience)): None
            for requirement, audience in enumerate(requirements.audience)
        }

    def watch(self, requirement: int, attacker: int) -> None:
        self._needs.setdefault((requirement, attacker), None)

    def cuts(self, hidden: Floats, allowance: float) -> list[BendersCut]:
        """Violated cuts. After ``allowance`` of work, the rest wait for the next call."""
        requirements, until = self._requirements, self._limit.work + allowance
        hidden = np.where(requirements.sensitive, 1.0, hidden)
        subproblem = dual_subproblem(requirements, np.flatnonzero(hidden > 0), self._limit)
        x, found = hidden[subproblem.cells], []
        for (requirement, attacker), need in list(self._needs.items()):
            if self._limit.work > until:
                break
            if need is not None and (need[1] <= hidden[need[0]] + 1e-6).all():
                continue
            level = requirements.level[requirement]
            up, down = subproblem.slacks(1 << attacker)
            # A cell that is partly hidden gives that part of its slack, or of the level if less.
            slacks = (
                np.where(x < 1, x * np.minimum(up, level), up),
                np.where(x < 1, x * np.minimum(down, level), down),
            )
            deviations = (
                subproblem.meet(requirement, slacks)
                if isinstance(subproblem, LeastCostSubproblem)
                else None
            )
            deviations, slopes = (
                (deviations, []) if deviations else subproblem.separate(requirement, slacks)
            )
            if deviations:
                cells, change = (np.concatenate(part) for part in zip(*deviations, strict=True))
                own = np.searchsorted(subproblem.cells, cells)
                slack = np.minimum(np.where(change > 0, up[own], down[own]), level)
                need = cells, np.minimum(np.abs(change) / slack, 1.0)
            elif cut := strongest(
                capacity_cut(requirements, requirement, attacker, slopes), hidden
            ):
                found.append(cut)
            del self._needs[requirement, attacker]  # to the back of the queue
            self._needs[requirement, attacker] = need
        return found
