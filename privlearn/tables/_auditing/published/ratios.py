"""Published ratios as constraints on hidden cells."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from privlearn._core.arrays import Floats, Ints
from privlearn.tables._auditing import cell_ranges
from privlearn.tables._auditing.published.shares import Ratios
from privlearn.tables._problem import Problem

_MOST_TRIED = 100_000
_ROUNDS = 8


@dataclass(frozen=True, eq=False, repr=False)
class System:
    """Equations and bounds. A ratio of two hidden figures adds cells after the table's own.

    Those are its denominator and two slacks, and ``extra @ values`` gives them.
    """

    matrix: sparse.csr_array
    rhs: Floats
    lower: Floats
    upper: Floats
    extra: sparse.csr_array

    def extend(self, problem: Problem) -> Problem:
        """``problem`` with the added cells, which are hidden and not sensitive."""
        n = self.extra.shape[0]
        if not n:
            return problem

        def padded(holder: Any, *names: str) -> dict[str, Any]:
            arrays = {name: getattr(holder, name) for name in (*names, "lpl", "upl", "spl")}
            return {name: np.pad(a, (0, n)) for name, a in arrays.items() if a is not None}

        return replace(
            problem,
            values=np.r_[problem.values, self.extra @ problem.values],
            matrix=self.matrix,
            rhs=self.rhs,
            upper=np.r_[problem.upper, np.full(n, np.inf)],
            attackers=tuple(replace(one, **padded(one)) for one in problem.attackers),
            **padded(problem, "lower", "weights", "sensitive", "must_publish"),
        )


def in_cells(ratios: Ratios, cells: Ints) -> Ratios:
    """The ratios by cell, given the cell behind each entry of their frame."""
    return replace(ratios, top=cells.ravel()[ratios.top], bottom=cells.ravel()[ratios.bottom])


def constrain(
    matrix: sparse.csr_array,
    rhs: Floats,
    lower: Floats,
    upper: Floats,
    ratios: Sequence[Ratios],
    *,
    whole: bool,
) -> System:
    """Add what ``ratios`` tell. Of ``whole`` cells that is more: 7.1% of under 28 is 1 of 14."""
    n, lower, upper = lower.size, lower.copy(), upper.copy()
    coupled: list[tuple[int, Ints, float, float]] = []

    def narrow(cell: int, least: float, most: float) -> None:
        if whole:
            least, most = np.ceil(least - 1e-9), np.floor(most + 1e-9)
        lower[cell], upper[cell] = max(lower[cell], least), min(upper[cell], most)

    unknown = lower < upper
    for one in ratios:
        for k in np.flatnonzero(unknown[one.top] | unknown[one.bottom].any(axis=1)).tolist():
            top, bottom = int(one.top[k]), one.bottom[k]
            low, high = one.low[k] / one.per, min(one.high[k] / one.per, 1e9)
            if unknown[bottom].any():
                coupled.append((top, bottom, low, high))
                continue
            least, most = (lower[bottom].sum(),) * 2 if bottom.size else one.base
            if most > 0:
                narrow(top, low * least, high * most)
    extra = sparse.lil_array((3 * len(coupled), n))
    for k, (top, bottom, low, high) in enumerate(coupled):
        for row, weight in enumerate((1.0, -low, high), start=3 * k):
            extra[[row], bottom] = weight
        extra[3 * k + 1, top] += 1
        extra[3 * k + 2, top] -= 1
    added = extra.shape[0]
    if added:
        blocks = [[matrix, None], [extra, -sparse.eye_array(added)]]
        matrix, rhs = sparse.csr_array(sparse.block_array(blocks)), np.pad(rhs, (0, added))
        lower, upper = np.pad(lower, (0, added)), np.r_[upper, np.full(added, np.inf)]
    pairs = np.array([(top, n + 3 * k) for k, (top, *_) in enumerate(coupled)])
    for _ in range(_ROUNDS if whole and coupled else 0):
        before = np.r_[lower, upper]
        least, most = (s.reshape(-1, 2) for s in cell_ranges(matrix, rhs, lower, upper, pairs))
        least, most = np.ceil(least - 1e-6), np.floor(most + 1e-6)
        for k, (_, _, low, high) in enumerate(coupled):
            if most[k, 0] - least[k, 0] <= _MOST_TRIED:
                for cell, ends in zip(pairs[k], _whole(least[k], most[k], low, high), strict=True):
                    narrow(cell, *ends)
        if (before == np.r_[lower, upper]).all():
            break
    return System(matrix, rhs, lower, upper, sparse.csr_array(extra))


def _whole(least: Floats, most: Floats, low: float, high: float) -> list[tuple[float, float]]:
    """The ranges of the whole numerators and denominators whose ratio is within bounds."""
    tops = np.arange(least[0], most[0] + 1)
    first = np.maximum(np.ceil(tops / high - 1e-9), least[1])
    last = np.minimum(np.floor(tops / low + 1e-9) if low else np.full(tops.size, np.inf), most[1])
    fits = first <= last
    return [
        (a[fits].min(initial=np.inf), b[fits].max(initial=-np.inf))
        for a, b in ((tops, tops), (first, last))
    ]
