"""Showing cells in turn, unless that makes a sensitive cell a linear combination of those shown.

The arithmetic is modulo a prime, so nothing is rounded and no number grows.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from privlearn._core.arrays import Ints, Mask
from privlearn._core.compiled import compiled
from privlearn.tables._solvers.limit import WorkLimit
from privlearn.tables._solvers.suppression.tableau.block import OPERATION
from privlearn.tables._solvers.suppression.tableau.span import Span

PRIME = 2**31 - 1
FOLLOWS, SHOWN, REFUSED = 0, 1, 2
_AT_ONCE = 100  # rows, between looks at the clock


def show_in_turn(span: Span, order: Ints, sensitive: Mask, limit: WorkLimit) -> Ints:
    """The fate of each row of ``order``. The span's coefficients must be small whole numbers.

    A row that ``FOLLOWS`` from those before it tells nothing new. Fixed rows are never refused.
    """
    m = span.inner.size
    rows = span.rows.indptr, span.rows.indices, span.rows.data.astype(np.int64)
    basis, left = np.eye(m, dtype=np.uint32), np.array([m])
    # Two random deviations stand for all: rows that they move in proportion are proportional.
    draws = np.random.default_rng(0).integers(PRIME, size=(m, 2))
    probes = np.ascontiguousarray((span.rows.astype(np.int64) @ draws).T % PRIME)
    targets, fates = np.flatnonzero(sensitive), np.zeros(order.size, dtype=np.int64)
    for start in range(0, order.size, _AT_ONCE):
        part = slice(start, start + _AT_ONCE)
        work = _show(rows, order[part], span.fixed, targets, basis, left, probes, fates[part])
        limit.spend(OPERATION * work)
    return fates


@compiled
def _show(
    rows: tuple[Ints, Ints, Ints],
    order: Ints,
    fixed: Mask,
    targets: Ints,
    basis: NDArray[np.uint32],
    left: Ints,
    probes: Ints,
    fates: Ints,
) -> int:
    """The first ``left[0]`` rows of ``basis`` span the deviations that are still possible."""
    starts, members, factors = rows
    m, work, prime = basis.shape[1], 0, np.uint64(PRIME)
    moves = np.empty(m, np.int64)
    for k in range(order.size):
        row = order[k]
        x, y = probes[0, row], probes[1, row]
        if x == 0 and y == 0:
            continue
        fates[k] = SHOWN
        if not fixed[row]:
            work += 4 * targets.size
            for cell in targets:
                if (probes[0, cell] * y - probes[1, cell] * x) % PRIME == 0 and probes[0, cell]:
                    fates[k] = REFUSED
                    break
            if fates[k] == REFUSED:
                continue
        pivot = -1
        for j in range(left[0]):
            total = 0
            for e in range(starts[row], starts[row + 1]):
                total += factors[e] * basis[j, members[e]]
            moves[j] = total % PRIME
            if moves[j]:
                pivot = j
        work += left[0] * (20 + 3 * (starts[row + 1] - starts[row])) + 3 * members.size
        inverse, power, exponent = 1, moves[pivot], PRIME - 2
        while exponent:
            inverse = inverse * power % PRIME if exponent & 1 else inverse
            power, exponent = power * power % PRIME, exponent >> 1
        lead = basis[pivot]
        for j in range(pivot):
            if moves[j]:
                factor, other = np.uint32(PRIME - moves[j] * inverse % PRIME), basis[j]
                for a in range(m):
                    value = np.uint64(other[a]) + np.uint64(factor) * np.uint64(lead[a])
                    value = (value & prime) + (value >> np.uint64(31))
                    other[a] = value - prime if value >= prime else value
                work += 2 * m
        x, y = x * inverse % PRIME, y * inverse % PRIME
        for i in range(probes.shape[1]):
            total = 0
            for e in range(starts[i], starts[i + 1]):
                total += factors[e] * lead[members[e]]
            if total:
                total %= PRIME
                probes[0, i] = (probes[0, i] - x * total) % PRIME
                probes[1, i] = (probes[1, i] - y * total) % PRIME
        left[0] -= 1
        for a in range(m):
            lead[a] = basis[left[0], a]
    return work
