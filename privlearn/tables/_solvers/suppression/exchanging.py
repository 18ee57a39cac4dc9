"""Improving the best pattern by exchanging a few of its cells for others."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from privlearn.tables._solvers.suppression.patterns import PatternIncumbent


def exchange(incumbent: PatternIncumbent) -> Iterator[None]:
    """Show a cell or two, meet the requirements that then fail some other way, and prune.

    The walk also steps to patterns that are slightly worse, and returns to each new best.
    """
    requirements, rng = incumbent.requirements, np.random.default_rng(0)
    best = current = None
    while True:
        yield
        if incumbent.best is not best:
            assert incumbent.best is not None
            current = incumbent.polish(incumbent.best)
            best = incumbent.best
            if incumbent.proven:
                continue
        assert current is not None
        odds = requirements.weights[current.secondary]
        shown = rng.choice(current.secondary, rng.integers(1, 3), p=odds / odds.sum())
        hidden = current.hidden.copy()
        hidden[shown] = False
        weights = requirements.weights * rng.lognormal(0.0, 0.2, requirements.n_cells)
        weights[shown] *= 30
        proofs = incumbent.check(hidden, current.proofs_within(hidden))
        found = incumbent.polish(incumbent.repair(hidden, proofs, weights))
        if found.cost <= min(current.cost * 1.01, incumbent.cost * 1.02):
            current = found
