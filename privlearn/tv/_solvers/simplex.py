"""The primal simplex method on many small linear programs at once.

Every pricing problem has the constraints ``shift @ v - over + under = 0`` and ``sum(v) = 1``, and
differs only in its costs. Pivoting hundreds of them as one array operation is far quicker than a
solver call for each. No bound depends on the pivoting having ended: see ``BatchSimplex.minimize``.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from privlearn._core.arrays import Floats, Ints
from privlearn.tv._solvers.vertices import as_rows

PIVOT = 1e-9


class BatchSimplex:
    """A basis for each program, first at the posterior that is sure of its state in ``starts``.

    The variables are ``v``, then ``over``, then ``under``.
    """

    def __init__(self, shift: Floats, starts: Ints) -> None:
        self.shift = shift
        self.n_groups, self.n_states = n_groups, n_states = shift.shape
        eye = np.eye(n_groups)
        self.matrix = np.block([[shift, -eye, eye], [np.ones(n_states), np.zeros(2 * n_groups)]])
        self.place(self.corners(starts))

    def corners(self, states: Ints) -> Ints:
        """The bases of the posteriors that are sure of ``states``."""
        under = self.shift.T[states] < 0
        slacks = self.n_states + np.arange(self.n_groups) + self.n_groups * under
        return np.column_stack([slacks, states])

    def place(self, bases: Ints) -> None:
        """Move to ``bases``, which also clears the rounding error of earlier pivots."""
        self.bases = bases.copy()
        matrices = self.matrix.T[bases].transpose(0, 2, 1)
        lost = np.linalg.slogdet(matrices)[0] == 0
        if lost.any():
            self.bases[lost] = self.corners(np.minimum(bases[lost].min(axis=1), self.n_states - 1))
            matrices = self.matrix.T[self.bases].transpose(0, 2, 1)
        self.inverses = np.linalg.inv(matrices)

    def posteriors(self) -> sparse.csr_array:
        """The basic solution of each program."""
        weights = np.where(self.bases < self.n_states, self.inverses[:, :, -1], 0)
        weights[weights < 1e-13] = 0
        weights /= weights.sum(axis=1, keepdims=True)
        return as_rows(np.minimum(self.bases, self.n_states - 1), weights, self.n_states)

    def extend(self, costs: Floats, prices: Floats) -> Floats:
        """The costs of all the variables, given those of ``v`` and the price of each leak."""
        slacks = np.append(prices, np.zeros(self.n_groups))
        return np.hstack([costs, np.broadcast_to(slacks, (len(costs), len(slacks)))])

    def minimize(self, costs: Floats, prices: Floats) -> Floats:
        """Pivot to the least ``costs[i] @ v + prices @ max(0, shift @ v)``, and bound it below.

        Any ``z`` between 0 and ``prices`` gives the true bound ``min(costs[i] + z @ shift)``.
        """
        self.place(self.bases)
        full = self.extend(costs, prices)
        duals = np.zeros(self.bases.shape)
        moving = np.arange(len(costs))
        for _ in range(50 + 10 * self.n_groups):
            basic = full[moving[:, None], self.bases[moving]]
            duals[moving] = (basic[:, None, :] @ self.inverses[moving])[:, 0]
            reduced = full[moving] - duals[moving] @ self.matrix
            entering = reduced.argmin(axis=1)
            better = reduced[np.arange(len(moving)), entering] < -1e-11 * (1 + prices.max())
            moving = self.pivot(moving[better], entering[better])
            if not len(moving):
                break
        return (costs + np.clip(-duals[:, :-1], 0, prices) @ self.shift).min(axis=1)

    def pivot(self, programs: Ints, entering: Ints) -> Ints:
        """Bring a variable into the basis of each of ``programs``. Return those that could."""
        inverses = self.inverses[programs]
        edges = (inverses @ self.matrix.T[entering][:, :, None])[..., 0]
        blocking = edges > PIVOT
        # The small addition breaks ties in favour of the largest pivot.
        steps = (np.maximum(inverses[:, :, -1], 0) + 1e-14) / np.where(blocking, edges, 1)
        leaving = np.where(blocking, steps, np.inf).argmin(axis=1)
        able = blocking.any(axis=1)
        programs, inverses, edges, leaving = (a[able] for a in (programs, inverses, edges, leaving))
        each = np.arange(len(programs))
        row = inverses[each, leaving] / edges[each, leaving, None]
        inverses -= edges[:, :, None] * row[:, None, :]
        inverses[each, leaving] = row
        self.inverses[programs] = inverses
        self.bases[programs, leaving] = entering[able]
        return programs


def zero_leakage_vertices(shift: Floats, prior: Floats) -> Floats:
    """Posteriors that leak nothing and mix to ``prior``, one a row.

    Each is a vertex on the states that still have mass, and takes all the mass of one of them.
    What is left leaks nothing either, so the next vertex exists.
    """
    simplex, left = BatchSimplex(shift, np.zeros(1, dtype=np.int64)), prior.copy()
    parts: list[Floats] = []
    while left.sum() > 1e-9 and len(parts) < len(prior):
        costs = np.where(left > 0, -left / left.max(), 1e6)
        simplex.minimize(costs[None], np.full(len(shift), 1e4))
        part = simplex.posteriors().toarray()[0]
        share = (left[part > 0] / part[part > 0]).min()
        if not share:
            break
        parts.append(part)
        left = np.where(left - share * part > 1e-14, left - share * part, 0)
    return np.array([*parts, left / left.sum() if left.any() else prior])
