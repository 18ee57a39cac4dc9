"""A pattern in which no sensitive cell can be worked out, where any width at all is enough.

Elimination keeps each sensitive cell from being a combination of shown ones. Bounds can still pin
a cell: if some counts of 1 must keep their sum, none can fall, so none can rise. One linear program
therefore finds a cheap deviation that takes every such cell off its bound, and its cells stay
hidden. Added to any other deviation in a large enough multiple, it keeps that one within bounds.
"""

from __future__ import annotations

import numpy as np
from scipy import linalg, sparse

from privlearn._core.arrays import Floats, Ints, Mask
from privlearn._core.lp import LinearProgram, Status
from privlearn.tables._solvers.limit import WorkLimit
from privlearn.tables._solvers.requirements import SLIDING, Requirements
from privlearn.tables._solvers.suppression.first import SafePattern
from privlearn.tables._solvers.suppression.tableau.modular import REFUSED, SHOWN, show_in_turn
from privlearn.tables._solvers.suppression.tableau.span import Span

_MOST_INNER = 4_000
_NARROW = 2e-3  # a level, as a share of the least slack
_WITNESSES = 12


def exact_pattern(requirements: Requirements, span: Span, limit: WorkLimit) -> SafePattern | None:
    """A pattern that is nearly always safe from the public, or None if the method does not apply.

    The caller must credit its witnesses, and meet what they leave open.
    """
    public = np.array([audience & 1 for audience in requirements.audience], dtype=bool)
    slacks = np.append(span.up, span.down)
    if not (
        0 < span.inner.size <= _MOST_INNER
        and public.any()
        and (requirements.sense[public] == SLIDING).all()
        and (requirements.level[public] <= _NARROW * slacks[slacks > 0].min()).all()
        and np.isin(span.rows.data, np.arange(-99, 100)).all()
    ):
        return None
    sensitive = span.padded(requirements.sensitive)
    rows = np.flatnonzero(~sensitive & (np.diff(span.rows.indptr) > 0))
    rows = rows[np.lexsort((-span.weights[rows], ~span.fixed[rows]))]
    width = requirements.level[public].max()
    prices = span.weights.copy()
    prices[rows[show_in_turn(span, rows, sensitive, limit) == REFUSED]] *= 0.01
    if (off := lift(span, rows, prices, sensitive, width, limit)) is None:
        return None
    rows = rows[np.abs(span.rows[rows] @ off) < 1e-7]
    fates = show_in_turn(span, rows, sensitive, limit)
    hidden = np.diff(span.rows.indptr) > 0
    hidden[rows[fates != REFUSED]] = False
    changes = span.rows @ _mixtures(span, rows[fates == SHOWN], off, limit)
    changes[~hidden[:, None] | (np.abs(changes) < 1e-12 * np.abs(changes).max())] = 0.0
    n = span.n_cells
    return SafePattern((hidden | sensitive)[:n], sparse.csr_array(changes[:n].T))


def lift(
    span: Span, rows: Ints, prices: Floats, sensitive: Mask, width: float, limit: WorkLimit
) -> Floats | None:
    """A change to the inner cells that takes each sensitive one off its bound by 1 or more."""
    up, down = span.up[span.inner], span.down[span.inner]
    rising, falling = (sensitive[span.inner] & (slack == 0) for slack in (down, up))
    if not (rows.size and (rising | falling).any()):
        return np.zeros(span.inner.size)
    lower = np.where(rising, 1.0, -np.minimum(down / (4 * width), 1e4))
    upper = np.where(falling, -1.0, np.minimum(up / (4 * width), 1e4))
    m, k = lower.size, rows.size
    unit, most = sparse.eye_array(k), np.tile(np.where(span.fixed[rows], 0.0, np.inf), 2)
    matrix = sparse.hstack([span.rows[rows], unit, -unit])  # then each row's fall and its rise
    lower, upper = np.append(lower, np.zeros(2 * k)), np.append(upper, most)
    program = LinearProgram(0.0, matrix, 0.0, 0.0, lower=lower, upper=upper, solver="ipm")
    prices = (prices[rows] / (np.median(span.weights[rows]) or 1.0)).clip(1e-3, 1e3)
    prices *= np.sqrt(prices)
    moved = np.ones(k)
    for _ in range(2):  # a cell costs the same however far it moves
        program.set_costs(np.arange(m, m + 2 * k), np.tile(prices / (moved + 0.3), 2))
        solution = limit.solve(program)
        limit.count(1.5e-7 * m * k)  # the interior point method counts no steps
        if solution.status is not Status.OPTIMAL:
            return None
        moved = solution.x[m:].reshape(2, k).sum(axis=0)
    return solution.x[:m]


def _mixtures(span: Span, shown: Ints, off: Floats, limit: WorkLimit) -> Floats:
    """Random changes to the inner cells that keep the independent rows ``shown``, plus ``off``."""
    rows = span.rows[shown]
    changes = np.random.default_rng(0).uniform(-1, 1, (span.inner.size, _WITNESSES))
    factor = linalg.lu_factor((rows @ rows.T).toarray()) if shown.size else None
    limit.count(2e-11 * shown.size**3)

    def project(changes: Floats) -> Floats:
        for _ in range(0 if factor is None else 4):
            changes = changes - rows.T @ linalg.lu_solve(factor, rows @ changes)
        return changes

    changes = project(changes)
    return project(changes / (np.abs(changes).max(axis=0) + 1e-9) * 0.7 + off[:, None])
