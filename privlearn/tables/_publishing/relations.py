"""The proof that some equations imply every linear relation between sets, and those they lack."""

from __future__ import annotations

import math
from collections.abc import Iterator
from fractions import Fraction

import numpy as np
import pandas as pd
from scipy import linalg, sparse
from scipy.sparse.linalg import lsqr

from privlearn._core.arrays import Floats, Ints, Mask
from privlearn.exceptions import SizeLimitError

MAX_DENSE = 12_000
_NIL = 1e-6


def general_solution(matrix: sparse.csr_array, free: Mask) -> Floats:
    """A solution of ``matrix @ x == 0`` that is 0 outside ``free``, and otherwise arbitrary."""
    start = pd.util.hash_array(np.arange(1, len(free) + 1)) / 2.0**63 - 1
    solution = np.zeros(len(free))
    solution[free] = _residual(sparse.csr_array(matrix[:, np.flatnonzero(free)].T), start[free])
    return solution


def missing_relations(
    matrix: sparse.csr_array, members: sparse.csr_array, spanning: Ints
) -> sparse.csr_array:
    """Further equations, after which every solution is the sums of some amounts over the sets.

    Row ``k`` of ``members`` is set ``k``. By ``matrix``, the sets ``spanning`` fix all others.
    Relations are looked for among the smallest sets first, which keeps them short.
    """
    members = members.astype(np.float64)
    sizes = np.diff(members.indptr)
    scale = sizes[spanning] ** -0.5
    sets = sparse.csr_array(sparse.diags_array(scale) @ members[spanning])
    order = np.flatnonzero(sizes)[np.argsort(sizes[sizes > 0], kind="stable")]
    more = known = sparse.csr_array((0, len(sizes)))
    candidates, batch = _relations_by_size(members, order), 1
    while True:
        solution = general_solution(sparse.csr_array(sparse.vstack([matrix, more])), sizes > 0)
        if np.abs(_residual(sets, scale * solution[spanning]) / scale).max() < _NIL:
            return more
        while not (broken := np.flatnonzero(np.abs(known @ solution) > _NIL)).size:
            known = next(candidates)
        broken = broken[np.argsort(np.diff(known.indptr)[broken], kind="stable")][:batch]
        more = sparse.csr_array(sparse.vstack([more, *(_whole(known[[k]]) for k in broken)]))
        known, batch = known[np.setdiff1d(np.arange(known.shape[0]), broken)], 2 * batch


def _relations_by_size(members: sparse.csr_array, order: Ints) -> Iterator[sparse.csr_array]:
    """A basis of the relations among ever more of the sets ``order``."""
    size = 200
    while size < 2 * min(len(order), MAX_DENSE) or size == 200:
        chosen = order[: min(size, MAX_DENSE)]
        gram = (members[chosen] @ members[chosen].T).toarray()
        # Small sets are scaled up, so that they become the basis that larger ones are sums of.
        scale = np.diag(gram) ** -0.5 * np.linspace(2, 1, len(chosen))
        gram *= scale
        gram *= scale[:, None]
        factor, pivots, rank, _ = linalg.lapack.dpstrf(gram.T, tol=1e-10, overwrite_a=True)
        chosen, scale = chosen[pivots - 1], scale[pivots - 1]
        parts = linalg.solve_triangular(factor[:rank, :rank], factor[:rank, rank:]).T
        parts *= scale[:rank] / scale[rank:, None]
        parts[np.abs(parts) < 1e-8] = 0
        terms = sparse.hstack([sparse.coo_array(parts), -sparse.eye_array(len(parts))]).tocoo()
        shape = len(parts), members.shape[0]
        yield sparse.csr_array((terms.data, (terms.row, chosen[terms.col])), shape=shape)
        size *= 2
    raise SizeLimitError(
        "The tables are related in a way that cannot be worked out at this size: their variables "
        "overlap, and neither is nested in the other. Add the finest grouping that both are made "
        "of as a table, or publish fewer cells."
    )


def _residual(matrix: sparse.csr_array, target: Floats) -> Floats:
    """What is left of ``target`` beside the span of the columns."""
    for _ in range(2 if min(matrix.shape) else 0):
        found = lsqr(matrix, target, atol=1e-12, btol=1e-12, conlim=0, iter_lim=20_000)[0]
        target = target - matrix @ found
        if np.abs(target).max() < 1e-10:
            break
    return target


def _whole(row: sparse.csr_array) -> sparse.csr_array:
    """The equation in whole coefficients, if small ones exist."""
    fractions = [Fraction(term).limit_denominator(1000) for term in np.unique(row.data).tolist()]
    multiple = math.lcm(*(fraction.denominator for fraction in fractions))
    if multiple <= 1000 and np.allclose(row.data * multiple, np.rint(row.data * multiple), 0, _NIL):
        row.data = np.rint(row.data * multiple)
    return row
