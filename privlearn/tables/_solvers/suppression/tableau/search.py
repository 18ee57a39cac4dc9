"""Building a cheap pattern one requirement at a time, and improving it by showing dear cells."""

from __future__ import annotations

import math

import numpy as np

from privlearn._core.arrays import Ints
from privlearn.tables._solvers.limit import WorkLimit
from privlearn.tables._solvers.requirements import PUBLIC, Deviation, Requirements
from privlearn.tables._solvers.suppression.tableau.block import Block, Knowledge
from privlearn.tables._solvers.suppression.tableau.pool import Pool
from privlearn.tables._solvers.suppression.tableau.scouting import LANES, scout
from privlearn.tables._solvers.suppression.tableau.span import Span

_WHOLE = 2_300  # inner cells that one tableau can hold
_FILL = 0.15  # the share of it that may be other than zero
_FEW_STEPS, _MANY_STEPS = 100, 1_500  # of the simplex method
_FREE_BELOW = 6.0  # the price up to which cells are taken as hidden, in a table that needs blocks
_NEAR_BUDGET = 12.0  # for a requirement in a block that was chosen for another
# The most that a requirement may cost, its block's size and its steps of scouting, in each round.
_ROUNDS = (math.inf, 500, 150), (math.inf, 680, 500)
_PATIENCE = 15  # failures in a block
_STALL = 0.003  # the share of the cost that a sweep must save


class TableauSearch:
    """``best`` holds the witnesses of the cheapest pattern, or those found so far for the first.

    They meet every requirement if ``finished``. Prices are in units of the median weight.
    """

    def __init__(self, requirements: Requirements, span: Span, limit: WorkLimit) -> None:
        self._requirements, self._limit = requirements, limit
        self.span = span
        self.pool = Pool(requirements, span.n_rows)
        self.best: list[Deviation] = self.pool.witnesses
        self._rng = np.random.default_rng(0)
        positive = span.weights[(span.weights > 0) & ~span.fixed]
        self._prices = span.weights / (np.median(positive) if positive.size else 1.0)
        self._prices = np.where(self.pool.hidden, 0.0, self._prices.clip(1e-3, 1e6))
        # A little friction keeps witnesses short, and away from the cells that insiders know.
        known = np.isin(span.inner, requirements.known)
        self._friction = 7e-5 * (1 + 3 * known)
        n_parts = np.diff(span.rows.indptr)[requirements.cell]
        self._order = np.lexsort((-requirements.level, -n_parts))
        self._block: Block
        self._barred = np.zeros(0, dtype=np.int64)
        self._failures = np.zeros(len(requirements))  # those that failed before are tried first
        self._whole = self.finished = False
        limit.count(1e-3 + 2e-8 * span.rows.nnz + 5e-6 * len(requirements))

    def cost(self) -> float:
        return float(self.span.weights[self.pool.uses > 0].sum())

    def build(self) -> None:
        """Meet the requirements, totals first. Any that stay open need another method."""
        size = self.span.inner.size
        if 0 < size <= _WHOLE:
            self._block = Block(self.span, np.arange(size), self._friction, self._limit)
            self._whole = self._block.factor(self.pool.hidden, self._prices, self._rng, _FILL)
        if self._whole:
            for public_only in (True, False):
                for requirement in self._order.tolist():
                    self._refresh()
                    self._meet(requirement, math.inf, _MANY_STEPS, public_only=public_only)
        elif size:
            self._build_in_blocks()
        self.finished = not self.pool.open.any()

    def _build_in_blocks(self) -> None:
        """A requirement that is dear in its block waits for a round with a better one."""
        pool = self.pool
        pool.hidden |= ~self.span.fixed & (self._prices <= _FREE_BELOW)
        for budget, size, steps in _ROUNDS:
            seeds = self._order
            while (seeds := seeds[pool.open[seeds]]).size:
                # Neighbours in the order tend to be met by each other's blocks.
                chosen = np.arange(seeds.size)[:: np.clip(seeds.size // LANES, 1, 4)][:LANES]
                batch, seeds = seeds[chosen].tolist(), np.delete(seeds, chosen)
                prices = np.where(pool.hidden, 0.0, self._prices)
                goals = [self._goal(seed) for seed in batch]
                rankings = scout(self.span, prices, goals, steps, self._limit)
                for seed, ranking in zip(batch, rankings, strict=True):
                    if pool.open[seed]:
                        self._work_around(seed, ranking[:size], budget)

    def _goal(self, requirement: int) -> tuple[int, float, Knowledge]:
        requirements = self._requirements
        distance = requirements.senses(requirement)[0] * requirements.level[requirement]
        known = self._knowledge(self._crowd(requirement)[:3])
        return requirements.cell[requirement], distance, known

    def _work_around(self, seed: int, inner: Ints, most: float) -> None:
        """Meet ``seed`` in a block, and then the requirements near it, until too many fail."""
        pool, cells = self.pool, self._requirements.cell
        self._block = block = Block(self.span, np.sort(inner), self._friction, self._limit)
        if not block.factor(pool.hidden, self._prices, self._rng):
            return
        self._meet(seed, most, _MANY_STEPS)
        wanted = np.flatnonzero(pool.open & block.movable(_NEAR_BUDGET)[cells])
        nearest = np.argsort(self.span.first_ranks(inner)[cells[wanted]], kind="stable")
        patience = _PATIENCE
        for requirement in wanted[nearest].tolist():
            if pool.open[requirement]:
                self._refresh()
                met = self._meet(requirement, _NEAR_BUDGET, _FEW_STEPS)
                patience = min(patience + 4, 2 * _PATIENCE) if met else patience - 1
                if patience <= 0:
                    return

    def _refresh(self) -> None:
        """Bring the tableau up to date, if it has been used for longer than that takes."""
        block = self._block
        due = block.stale and self._limit.work - block.factored_at > 1.5 * block.factor_work
        if due and block.factor(self.pool.hidden, self._prices, self._rng):
            self._barred = self._barred[:0]

    def _crowd(self, requirement: int) -> Ints:
        """The public while it waits, and then all insiders who do."""
        attackers = self.pool.attackers(requirement)
        return attackers[:1] if attackers[0] == PUBLIC else attackers

    def _knowledge(self, attackers: Ints) -> Knowledge:
        cells, up, down = self._requirements.knowledge(attackers)
        if not self._barred.size:
            return cells, up, down
        none = np.zeros(self._barred.size)
        return np.append(cells, self._barred), np.append(up, none), np.append(down, none)

    def _meet(self, requirement: int, budget: float, steps: int, public_only: bool = False) -> bool:
        """Serve every attacker within ``budget``. Insiders go together where that costs nothing."""
        while self.pool.open[requirement]:
            crowd = self._crowd(requirement)
            if public_only and crowd[0] != PUBLIC:
                break
            while crowd.size > 1 and self._serve(requirement, crowd, 0.0, _FEW_STEPS) is None:
                crowd = crowd[: crowd.size // 2]
            if crowd.size == 1:
                if (price := self._serve(requirement, crowd, budget, steps)) is None:
                    return False
                budget -= price
        return True

    def _serve(self, requirement: int, crowd: Ints, budget: float, steps: int) -> float | None:
        """Add a witness that suits all of ``crowd``, and return what it cost."""
        requirements, pool, known = self._requirements, self.pool, self._knowledge(crowd)
        cell, level = requirements.cell[requirement], requirements.level[requirement]
        offers = []
        for sense in requirements.senses(requirement):
            if found := self._block.cheapest(cell, sense * level, known, budget, steps):
                moved = found[0].cells
                offers.append((float(self._prices[moved[~pool.hidden[moved]]].sum()), found))
            if offers and not offers[-1][0]:
                break
        if not offers:
            return None
        price, (deviation, error) = min(offers, key=lambda offer: offer[0])
        if price > budget:
            return None
        self._limit.count(5e-5 + 2e-8 * deviation.cells.size)
        if (new := pool.add(deviation, error, requirement, crowd)) is None:
            return None
        self._block.reprice(new)
        return price

    def improve(self, work: float) -> None:
        """Try to show each secondary cell, in sweeps, until a stall or the end of ``work``."""
        pool, weights = self.pool, self.span.weights
        if not (self._whole and self.finished):
            return
        self._limit.stop_after(min(work, self._limit.work_left))
        self.best, least, before = list(pool.witnesses), self.cost(), math.inf
        while least < before * (1 - _STALL):
            before = least
            pool.drop_spare(self._limit)
            self._limit.check()
            self._block.stale = True
            cells = np.flatnonzero(pool.hidden & (weights > 0))
            merit = weights[cells] / np.sqrt(pool.uses[cells]) * self._rng.uniform(1, 2, cells.size)
            for cell in cells[np.argsort(-merit, kind="stable")].tolist():
                if pool.hidden[cell]:
                    self._refresh()
                    self._try_without(cell)
                    if (cost := self.cost()) < least:
                        self.best, least = pool.living(), cost

    def _try_without(self, cell: int) -> None:
        """Replace the witnesses that move ``cell``, unless that costs more than it saves."""
        pool, block = self.pool, self._block
        users, n_before = pool.users(cell), len(pool.witnesses)
        hidden, prices = pool.hidden.copy(), block.prices.copy()
        barred, stale = self._barred, block.stale
        pool.set_alive(users, False, self._limit)
        pool.hidden &= pool.uses > 0
        self._barred = np.append(barred, cell)
        allowance = self._prices[hidden].sum() + 1e-9
        hardest = [pool.purpose[k] for k in users[::-1].tolist()]
        wanted = np.array([*hardest, *self._order[pool.open[self._order]]], dtype=np.int64)
        wanted = wanted[np.argsort(-self._failures[wanted], kind="stable")]
        for requirement in wanted.tolist():
            if pool.open[requirement]:
                budget = allowance - self._prices[pool.hidden].sum()
                if not self._meet(requirement, budget, 2 * _FEW_STEPS):
                    self._failures[requirement] += 1
                    break
        else:
            self._barred = np.append(barred, np.flatnonzero(hidden & ~pool.hidden))
            block.stale = True
            return
        pool.truncate(n_before)
        pool.set_alive(users, True, self._limit)
        pool.hidden[:], block.prices, self._barred, block.stale = hidden, prices, barred, stale
