"""Copies of a pipeline's steps that charge copies of its ledgers."""

from __future__ import annotations

import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from copy import copy
from pathlib import Path
from typing import Any

from privlearn.exceptions import BudgetExceededError, PrivlearnError


def ledger_paths(steps: Sequence[Any]) -> list[Path]:
    return [path for path in map(_ledger_path, steps) if path is not None]


@contextmanager
def on_trial(steps: Sequence[Any]) -> Iterator[list[Any]]:
    """Steps that share a ledger share its copy, so the trial shows whether all of them fit."""
    with tempfile.TemporaryDirectory() as folder:
        copies: dict[Path, Any] = {}
        twins = list(map(copy, steps))
        for twin in twins:
            if (path := _ledger_path(twin)) is not None:
                if path not in copies:
                    copies[path] = _copy(twin.ledger, Path(folder, f"{len(copies)}.db"))
                twin.ledger = copies[path]
        try:
            yield twins
            return
        except PrivlearnError as error:
            kind, message = type(error), str(error)
            if not any(str(ledger.path) in message for ledger in copies.values()):
                raise
    for path, ledger in copies.items():
        message = message.replace(str(ledger.path), str(path))
    if kind is BudgetExceededError and len(ledger_paths(steps)) > 1:
        message += " What is shown as spent includes this release's earlier steps, none charged."
    raise kind(message)


def _ledger_path(step: Any) -> Path | None:
    return getattr(getattr(step, "ledger", None), "path", None)


def _copy(ledger: Any, path: Path) -> Any:
    type(ledger).open(ledger.path)  # for its own message on a file that is gone or damaged
    with closing(sqlite3.connect(ledger.path)) as source, closing(sqlite3.connect(path)) as target:
        source.backup(target)
    return type(ledger).open(path)
