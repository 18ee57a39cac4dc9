"""A true lower bound on the pricing problem for entropy, by branch and bound.

The problem is the least ``H(v) - state_duals @ v + prices @ max(0, shift @ v)``. It is concave, so
local search cannot prove anything. A node of this search names the heaviest states of ``v`` and a
bracket for each weight, and caps all other weights. On such a box each term of the entropy lies
above its chord, which leaves a small linear program. Any duals of that program give a true bound,
so no bound depends on the pivoting being exact or finished.
"""

from __future__ import annotations

from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr

from privlearn._core.arrays import Floats, Ints
from privlearn._core.progress import Deadline
from privlearn.tv._solvers.problem import LN2
from privlearn.tv._solvers.simplex import BatchSimplex

Singles = NDArray[np.float32]

_ROUNDING = 1e-3  # far more than single precision loses on sums of this size
MOST_PRICE = 50.0
_MOST_DUAL = 100.0
_MOST_LEADERS = 12
_BATCH = 512
# Even steps in the square root give every bracket the same gap under its chord.
_TOPS = np.square(np.linspace(1, 0, 15)).astype(np.float32)


def least_reduced_entropy(
    shift: Floats, state_duals: Floats, prices: Floats, enough: float, deadline: Deadline
) -> float:
    """Prove ever higher bounds until one reaches ``enough``, which is negative.

    Each proof starts afresh and takes several times as long as the last, so the series ends when
    the next one is not expected to finish in time.
    """
    search = _BranchAndBound(
        shift, state_duals, np.minimum(prices, MOST_PRICE)
    )  # which only lowers it
    proven, taken, rise = -float(state_duals.max()), 0.0, 0.0
    while proven < enough:
        # The time grows by a factor of about e**rise with each step of 0.7.
        steps = np.log(0.7 * deadline.remaining / taken + 1e-9) / rise if taken > 0.05 else 1.0
        if steps < 0.2:
            break
        start, steps = deadline.elapsed, min(steps, 1.0) if taken < 0.3 else min(steps, 1.5)
        goal = min(enough, 0.7**steps * proven)
        reached = search.prove(goal + _ROUNDING, deadline)
        if reached is None:
            break
        if reached < goal + _ROUNDING:
            return max(proven, reached - _ROUNDING)
        last, taken = max(taken, 1e-3), deadline.elapsed - start
        proven, rise = goal, max(0.5, np.log(taken / last + 1e-9) / steps)
    return proven


@dataclass(frozen=True, eq=False, repr=False)
class _Nodes:
    """Boxes of posteriors.

    Attributes
    ----------
    leaders, brackets : array of shape (n_nodes, _MOST_LEADERS)
        The named states and the bracket of each. Unused places hold the state -1.
    level : array
        Every other weight is at most the top of this bracket.
    after : array
        Other states up to this one are under that bracket, so no set of leaders comes twice.
    """

    leaders: Ints
    brackets: Ints
    level: Ints
    after: Ints

    def __len__(self) -> int:
        return len(self.level)

    def take(self, rows: Ints | slice) -> _Nodes:
        return _Nodes(*(getattr(self, field.name)[rows] for field in fields(self)))

    def join(self, other: _Nodes) -> _Nodes:
        names = [field.name for field in fields(self)]
        return _Nodes(*(np.concatenate([getattr(self, n), getattr(other, n)]) for n in names))


class _BranchAndBound:
    def __init__(self, shift: Floats, state_duals: Floats, prices: Floats) -> None:
        simplex = BatchSimplex(shift, np.zeros(1, dtype=np.int64))
        self._n = shift.shape[1]
        self._matrix = simplex.matrix.astype(np.float32)
        self._linear = simplex.extend(-state_duals[None], prices)[0].astype(np.float32)

    def prove(self, goal: float, deadline: Deadline) -> float | None:
        """A true bound, which is ``goal`` unless some box cannot reach that. None on a time-out."""
        zeros = np.zeros((1, _MOST_LEADERS), dtype=np.int64)
        stack = [_Nodes(zeros - 1, zeros, zeros[:, 0], zeros[:, 0] - 1)]
        while stack:
            if deadline.expired:
                return None
            nodes = stack.pop()
            while stack and len(nodes) < _BATCH:
                nodes = stack.pop().join(nodes)
            if len(nodes) > _BATCH:
                stack.append(nodes.take(slice(None, -_BATCH)))
                nodes = nodes.take(slice(-_BATCH, None))
            children, goal = self._expand(nodes, goal)
            if len(children):
                stack.append(children)
        return goal

    def _expand(self, nodes: _Nodes, goal: float) -> tuple[_Nodes, float]:
        n, tops = self._n, _TOPS
        rows, places = np.nonzero(nodes.leaders >= 0)
        states, brackets = nodes.leaders[rows, places], nodes.brackets[rows, places]
        low, high = tops[brackets + 1], tops[brackets]
        free = 1 - np.bincount(rows, low, len(nodes)).astype(np.float32)
        high = np.maximum(np.minimum(high, low + free[rows]), low + 1e-4)
        cap = np.clip(free, 1e-6, tops[nodes.level])
        under = np.clip(tops[nodes.level + 1], 1e-6, cap)
        later = np.arange(n) > nodes.after[:, None]

        lower = np.zeros((len(nodes), len(self._linear)), dtype=np.float32)
        upper, costs = np.ones_like(lower), lower + self._linear
        upper[:, :n] = np.where(later, cap[:, None], under[:, None])
        costs[:, :n] -= np.log2(upper[:, :n])
        slopes = (_bits(high) - _bits(low)) / (high - low)
        lower[rows, states], upper[rows, states] = low, high
        costs[rows, states] = self._linear[states] + slopes
        offsets = np.bincount(rows, _bits(low) - slopes * low, len(nodes)).astype(np.float64)
        bounds, reduced = self._bound(costs, lower, upper, goal - offsets)
        bounds = bounds + offsets

        depth = np.bincount(rows, minlength=len(nodes))
        last = (nodes.level >= len(tops) - 2) | (depth == _MOST_LEADERS)
        goal = min(goal, float(bounds[last].min(initial=np.inf)))
        is_open = bounds < goal
        # Naming one more state adds at least this, by the parent's own duals.
        bottom = tops[nodes.level + 1]
        later[rows, states] = False
        later &= (is_open & (bottom <= free + 1e-6))[:, None]
        parents, named = np.nonzero(later)
        slope, small, large = reduced[parents, named], bottom[parents], cap[parents]
        gain = np.minimum(slope * large, slope * small + small * np.log2(large / small))
        kept = bounds[parents] + gain - np.minimum(slope * large, 0) < goal
        parents, named = parents[kept], named[kept]
        more, none = nodes.take(parents), nodes.take(np.flatnonzero(is_open))
        place = np.arange(len(more)), depth[parents]
        more.leaders[place], more.brackets[place], more.after[:] = named, more.level, named
        none.level[:] += 1
        none.after[:] = -1
        return none.join(more), goal

    def _bound(
        self, costs: Singles, lower: Singles, upper: Singles, goals: Floats
    ) -> tuple[Floats, Singles]:
        """Bounds and reduced costs by the dual simplex method, each stopping at its goal."""
        matrix = self._matrix
        widths = upper - lower
        needs = np.eye(len(matrix), dtype=np.float32)[-1] - lower @ matrix.T
        floors = np.einsum("ij,ij->i", costs, lower)
        bases, inverses = self._start(costs, lower, needs)
        all_bounds, all_reduced = np.empty(len(costs)), np.empty_like(costs)
        active = np.arange(len(costs))
        for left in reversed(range(10 + 3 * len(matrix))):
            each = np.arange(len(active))
            duals = np.einsum("ij,ijk->ik", costs[each[:, None], bases], inverses)
            duals = np.clip(np.nan_to_num(duals), -_MOST_DUAL, _MOST_DUAL)
            reduced = costs - duals @ matrix
            raised = widths * (reduced < 0)
            bounds = floors + (duals * needs).sum(axis=1) + np.einsum("ij,ij->i", reduced, raised)
            raised[each[:, None], bases] = 0
            basic = np.einsum("ijk,ik->ij", inverses, needs - raised @ matrix.T)
            wrong = np.maximum(-basic, basic - widths[each[:, None], bases])
            going = (bounds < goals) & (wrong.max(axis=1) > 1e-5) & (left > 0)
            ended = ~going
            all_bounds[active[ended]], all_reduced[active[ended]] = bounds[ended], reduced[ended]
            if not going.any():
                break
            if ended.any():
                parts = active, bases, inverses, costs, widths, needs, floors, goals
                active, bases, inverses, costs, widths, needs, floors, goals = (
                    part[going] for part in parts
                )
                reduced, wrong, basic = reduced[going], wrong[going], basic[going]
                each = np.arange(len(active))
            leaving = (wrong / np.sqrt(np.einsum("ijk,ijk->ij", inverses, inverses))).argmax(axis=1)
            row = inverses[each, leaving]
            pulls = (row * np.sign(basic[each, leaving])[:, None]) @ matrix
            pulls /= reduced + np.copysign(np.float32(1e-5), reduced)
            pulls[each[:, None], bases] = -np.inf
            entering = pulls.argmax(axis=1)
            edges = np.einsum("ijk,ik->ij", inverses, matrix.T[entering])
            pivots = edges[each, leaving]
            row /= np.where(np.abs(pivots) > 1e-5, pivots, 1)[:, None]
            inverses -= edges[:, :, None] * row[:, None, :]
            inverses[each, leaving] = row
            bases[each, leaving] = entering
        return all_bounds, all_reduced

    def _start(self, costs: Singles, lower: Singles, needs: Singles) -> tuple[Ints, Singles]:
        """Bases and their inverses: the leaders set the leaks' signs, and one state fills up."""
        n, shift = self._n, self._matrix[:-1, : self._n]
        groups, over = np.arange(len(shift)), needs[:, :-1] < 0
        priced = costs[:, :n] + (over * self._linear[n + groups]) @ shift
        filler = np.where(lower[:, :n] > 0, np.inf, priced).argmin(axis=1)
        signs = np.where(over, np.float32(-1), np.float32(1))
        inverses = np.zeros((len(costs), len(shift) + 1, len(shift) + 1), dtype=np.float32)
        inverses[:, groups, groups] = signs
        inverses[:, :-1, -1] = -signs * shift.T[filler]
        inverses[:, -1, -1] = 1
        return np.column_stack([n + groups + len(shift) * ~over, filler]), inverses


def _bits(weights: Singles) -> Floats:
    return entr(weights.astype(np.float64)) / LN2
