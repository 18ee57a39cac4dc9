"""Building a cheap pattern one requirement at a time, and improving it by showing dear cells."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from privlearn._core.arrays import Ints
from privlearn.tables._solvers.limit import WorkLimit
from privlearn.tables._solvers.requirements import PUBLIC, Deviation, Requirements
from privlearn.tables._solvers.suppression.tableau.block import Block, Knowledge
from privlearn.tables._solvers.suppression.tableau.exact import lift
from privlearn.tables._solvers.suppression.tableau.pool import Pool
from privlearn.tables._solvers.suppression.tableau.scouting import LANES, Goal, scout
from privlearn.tables._solvers.suppression.tableau.span import Span

_WHOLE = 2_300  # inner cells that one tableau can hold
_FILL = 0.15  # the share of it that may be other than zero
_FEW_STEPS, _MANY_STEPS = 100, 1_500  # of the simplex method
_SMALL_BLOCK, _BLOCK, _LARGE_BLOCK = 380, 500, 1_000  # inner cells
_MOST_TO_LIFT = 4_000  # inner cells
_WORK_A_REQUIREMENT = 2e-3  # about what full blocks take
_LATE = 0.25  # the share of the work that is left when ever dearer cells are taken as hidden
_PATIENCE = 30  # failures in a block
_STALL = 0.003  # the share of the cost that a sweep or a round must save
_DEAR = 3.0  # the price above which a round takes a cell out
_WITHDRAWN = 0.6  # the share of the witnesses that a round replaces
_DISCOUNT = 0.5  # on the cells taken out, so that a round prefers them to new ones


class TableauSearch:
    """``best`` holds the witnesses of the cheapest pattern, or those found so far for the first.

    They meet every requirement if ``finished``. Prices are in units of the median weight.
    """

    def __init__(self, requirements: Requirements, span: Span, limit: WorkLimit) -> None:
        self._requirements, self._limit = requirements, limit
        self.span, self._started = span, limit.work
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

    def build(self, crowding: float = 0.0) -> None:
        """Meet the requirements, totals first. Any that stay open need another method.

        ``crowding`` is the share of the other cells that a first pattern hides.
        """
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
            self._build_in_blocks(crowding)
        self.finished = not self.pool.open.any()

    def _build_in_blocks(self, crowding: float) -> None:
        """Give each requirement that is still open a block, as that block's *seed*."""
        pool, span, work = self.pool, self.span, self._limit.work_left
        hurried = work < _WORK_A_REQUIREMENT * pool.open.size
        size = _SMALL_BLOCK if hurried else _BLOCK
        # Where most cells end up hidden, taking the cheapest as hidden spares dear ones.
        share = min(2.2 * (crowding - 0.5) + 0.04 * hurried, 0.96)
        prices = self._prices[~span.fixed & ~pool.hidden]
        free = float(np.quantile(prices, share)) if share > 0 and prices.size else 0.0
        pool.hidden |= ~span.fixed & (self._prices <= free)
        if free and not hurried and span.inner.size <= _MOST_TO_LIFT:
            self._hide_lift()
        for batch in self._batches():
            if self._limit.work_left < _LATE * work:  # hypercubes would finish far more dearly
                free = 1.2 * max(free, 1.0)
                pool.hidden |= ~span.fixed & (self._prices <= free)
            for inner in self._sow(batch, size):
                self._meet_nearby(inner, max(2 * free, 2.0))

    def _batches(self) -> Iterator[list[int]]:
        """The requirements that are open when their turn comes, as many as one scout takes."""
        seeds = self._order
        while (seeds := seeds[self.pool.open[seeds]]).size:
            # Neighbours in the order tend to be met by each other's blocks.
            chosen = np.arange(seeds.size)[:: np.clip(seeds.size // LANES, 1, 4)][:LANES]
            yield seeds[chosen].tolist()
            seeds = np.delete(seeds, chosen)

    def _sow(self, batch: list[int], size: int) -> Iterator[Ints]:
        """Meet each seed in a block, and yield that block's inner cells while it is in focus."""
        goals = [self._goal(seed, self._crowd(seed)[:3]) for seed in batch]
        prices = np.where(self.pool.hidden, 0.0, self._prices)
        rankings = scout(self.span, prices, goals, size // 4, self._limit)
        for seed, ranking in zip(batch, rankings, strict=True):
            for inner in (ranking[:size], ranking[: 2 * size]):
                if self.pool.open[seed] and self._focus(inner):
                    self._meet(seed, math.inf, _MANY_STEPS)
                    yield inner

    def _hide_lift(self) -> None:
        """No block sees how counts of 1 pin each other across the table, so free them all first."""
        span, hidden = self.span, self.pool.hidden
        rows = np.flatnonzero(~hidden & (np.diff(span.rows.indptr) > 0))
        sensitive = span.padded(self._requirements.sensitive)
        width = self._requirements.level.min() / 100
        if (change := lift(span, rows, span.weights, sensitive, width, self._limit)) is not None:
            hidden |= ~span.fixed & (np.abs(span.rows @ change) > 1e-7)

    def _focus(self, inner: Ints) -> bool:
        block = Block(self.span, np.sort(inner), self._friction, self._limit)
        if done := block.factor(self.pool.hidden, self._prices, self._rng):
            self._block = block
        return done

    def _goal(self, requirement: int, attackers: Ints) -> Goal:
        requirements = self._requirements
        distance = requirements.senses(requirement)[0] * requirements.level[requirement]
        return requirements.cell[requirement], distance, self._knowledge(attackers)

    def _meet_nearby(self, inner: Ints, budget: float) -> None:
        """Meet the requirements in a block, from its centre outwards, until too many fail."""
        pool, cells = self.pool, self._requirements.cell
        wanted = np.flatnonzero(pool.open & self._block.movable(budget)[cells])
        nearest = np.argsort(self.span.first_ranks(inner)[cells[wanted]], kind="stable")
        patience = _PATIENCE
        for requirement in wanted[nearest].tolist():
            if pool.open[requirement]:
                self._refresh()
                met = self._meet(requirement, budget, _FEW_STEPS)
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
        """Try to show secondary cells again, until a stall or the end of the work.

        Sweeps over one tableau get a third of ``work``, and rounds in blocks two thirds.
        """
        if self.finished and self._whole:
            self._sweep(work / 3)
        elif self.finished and self.best:
            self._improve_in_blocks(2 * work / 3)

    def _improve_in_blocks(self, work: float) -> None:
        """In each round, show dear cells that few witnesses move, and replace those witnesses."""
        pool, limit, prices = self.pool, self._limit, self._prices
        work, spent = min(work, limit.work_left), limit.work - self._started
        if work < spent:  # a round that is cut short gains nothing
            return
        limit.stop_after(work)
        self.best, least, before = list(pool.witnesses), self.cost(), math.inf
        untried, pace = prices > _DEAR, 0.0  # the work of replacing one witness
        while least < before * (1 - _STALL):
            before, start = least, limit.work
            pool.drop_spare(limit)
            pace = pace or 1.5 * spent / len(pool.witnesses)
            most = min(_WITHDRAWN * len(pool.witnesses), 0.75 * limit.work_left / pace)
            cells = np.flatnonzero(pool.hidden & untried)
            merit = prices[cells] / pool.uses[cells]
            users = np.zeros(0, dtype=np.int64)
            for cell in cells[np.argsort(-merit, kind="stable")].tolist():
                if users.size < most:
                    users = np.union1d(users, pool.users(cell))
            if not users.size:
                return
            pool.set_alive(users, False, limit)
            shown = pool.hidden & (pool.uses == 0) & (prices > _DEAR)
            pool.hidden[shown] = untried[shown] = False
            self._prices = np.where(shown, _DISCOUNT * prices, prices)
            for batch in self._batches():
                for inner in self._sow(batch, _LARGE_BLOCK):
                    pool.revive(users, limit)
                    self._meet_nearby(inner, 0.0)
            self._prices, pace = prices, (limit.work - start) / users.size
            if not pool.open.any() and (cost := self.cost()) < least:
                self.best, least = pool.living(), cost

    def _sweep(self, work: float) -> None:
        """Try to show one secondary cell after another, in sweeps over them all."""
        pool, weights = self.pool, self.span.weights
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
