"""Charging several costs together, once their release is known to succeed.

A charge inside a transaction is checked against its ledger at once and written when the outermost
transaction ends. So whatever is drawn inside must not leave the library before then.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from privlearn._core.accounting.cost import Cost


@dataclass(eq=False, repr=False)
class Bill:
    """The charges of one transaction, each a ledger (or None) and a cost."""

    outer: Bill | None
    free: bool
    paid_to: frozenset[Path]
    snapshots: list[tuple[Any, dict[str, Any]]]
    charges: list[tuple[Any, Cost]] = field(default_factory=list)

    @property
    def costs(self) -> tuple[Cost, ...]:
        return tuple(cost for _, cost in self.charges)

    @property
    def ledgers(self) -> frozenset[Path]:
        return frozenset(ledger.path for ledger, _ in self.charges if ledger is not None)

    def pending(self) -> list[tuple[Any, Cost]]:
        return (self.outer.pending() if self.outer else []) + self.charges


# A fork or a thread may inherit this. Its charges would never be written, so it names its owner.
_OPEN: ContextVar[tuple[Any, Bill | None]] = ContextVar("transaction", default=(None, None))


@contextmanager
def transaction(
    *, rehearse: bool = False, paid_to: Collection[Path] = (), fitting: Collection[Any] = ()
) -> Iterator[Bill]:
    """Write every charge of the block if it ends well and they all fit, and otherwise none.

    Parameters
    ----------
    rehearse : bool
        Write nothing. What the block draws must never be published.
    paid_to : paths
        The ledgers that have already been charged for what the block draws.
    fitting : estimators
        They are put back as they were if charges are dropped, so that no unpaid fit is left.
    """
    me = os.getpid(), threading.get_ident()
    owner, outer = _OPEN.get()
    outer = outer if owner == me else None
    bill = Bill(
        outer,
        rehearse or bool(outer and outer.free),
        frozenset(paid_to).union(outer.paid_to if outer else ()),
        [(estimator, dict(vars(estimator))) for estimator in fitting],
    )
    token = _OPEN.set((me, bill))
    try:
        yield bill
        if outer is None and not rehearse:
            _settle(bill.charges, write=True)
        elif outer is not None and not rehearse:
            outer.charges += bill.charges
            outer.snapshots += bill.snapshots
    except BaseException:
        for estimator, state in reversed(bill.snapshots) if bill.ledgers else ():
            estimator.__dict__ = state
        raise
    finally:
        _OPEN.reset(token)


def charge(ledger: Any, *costs: Cost) -> None:
    """Charge ``costs`` to ``ledger``, now or with the open transaction. None only notes them."""
    with transaction() as bill:
        if ledger is None or ledger.path not in bill.paid_to:
            bill.charges += [(ledger, cost.checked()) for cost in costs]
        if bill.ledgers and bill.outer and not bill.free:
            _settle(bill.pending(), write=False)


def _settle(charges: list[tuple[Any, Cost]], *, write: bool) -> None:
    """Ledgers are locked in the order of their paths, and none commits until all have agreed."""
    ledgers = {ledger.path: ledger for ledger, _ in charges if ledger is not None}
    with ExitStack() as locks:
        for path in sorted(ledgers):
            costs = [cost for ledger, cost in charges if ledger and ledger.path == path]
            locks.enter_context(ledgers[path]._admit(costs, write=write))
