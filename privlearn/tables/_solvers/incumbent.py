"""The best safe release so far, and the bound that no release can beat."""

from __future__ import annotations

import math
from typing import Generic, TypeVar

from privlearn.tables._solvers.limit import WorkLimit

Release = TypeVar("Release")


class Incumbent(Generic[Release]):
    """Every search keeps its ``best`` release here, once that is known to be safe.

    A cost within the share ``gap`` of the bound is proven least. If every cost times ``scale`` is
    a whole number, so is one that is less than a whole step above it.
    """

    def __init__(self, limit: WorkLimit, gap: float, scale: float = 0.0) -> None:
        self.best: Release | None = None
        self.cost, self.bound = math.inf, 0.0
        self.limit, self._gap, self._scale = limit, gap, scale

    @property
    def cutoff(self) -> float:
        """A bound above this shows that nothing cheaper exists."""
        step = (1 - 1e-4) / self._scale if self._scale else 0.0
        return min(self.cost - step, self.cost * (1 - self._gap))

    @property
    def proven(self) -> bool:
        return self.best is not None and self.bound >= self.cutoff

    def keep(self, release: Release, cost: float) -> None:
        """Take a safe release, unless it costs more than the best."""
        if cost <= self.cost:
            self.best, self.cost = release, cost
            self._show()

    def raise_bound(self, bound: float) -> None:
        """Take a solver's bound, rounded up to a cost that a release can have."""
        if 0 < (steps := bound * self._scale) < math.inf:
            bound = math.ceil(steps - min(1e-4 + 1e-7 * steps, 0.5)) / self._scale
        self.bound = max(self.bound, min(bound, self.cost))
        self._show()

    def result(self) -> tuple[Release, float]:
        """The best release and the bound. Raises ``TimeLimitError`` if there is no release."""
        if self.best is None:
            raise self.limit.error()
        return self.best, self.cost if self.proven else self.bound

    def _show(self) -> None:
        """Put the gap on the bar. The cost itself tells of confidential values, so it stays off."""
        if self.best is not None:
            gap = max(0.0, 1 - self.bound / self.cost) if self.cost > 0 else 0.0
            self.limit.show(f"safe, gap to the bound {gap:.1%}")
