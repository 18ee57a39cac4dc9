"""Running totals: a column whose cells add up another column so far, or such a row."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from privlearn._core.arrays import Floats, Ints
from privlearn._core.margins import sums_agree

CALLED_RUNNING = re.compile(
    r"(?<![^\W_])(?:cum(?![^\W_])|[ck]umul|acumul|running|ytd|to date)", re.I
)
_MOST_UNNAMED = 40  # among more lines than this, only their labels point to running totals
_EVIDENT = 9.0


@dataclass(frozen=True, eq=False, repr=False)
class Running:
    """Cell ``k`` of ``line`` is that of ``source`` plus its own cell ``previous[k]``, unless -1."""

    line: int
    source: int
    previous: Ints

    def equations(self, cells: Ints, n_cells: int) -> sparse.csr_array:
        """Its equations over a table, given the ``cells`` of each line."""
        own, rows = cells[self.line], np.arange(cells.shape[1])
        later = rows[self.previous >= 0]
        where = np.r_[rows, rows, later], np.r_[own, cells[self.source], own[self.previous[later]]]
        signs = np.r_[-np.ones(len(rows)), np.ones(len(rows) + len(later))]
        return sparse.csr_array((signs, where), shape=(len(rows), n_cells))


def find_running(labels: pd.Index, values: Floats) -> list[Running]:
    """The lines of ``values`` that run forwards or backwards, perhaps up to a closing total."""
    n, width = values.shape
    if n < 2 or width < 3 or n * values.size > 50_000_000:
        return []
    at = np.arange(width)
    forwards, backwards = at - 1, np.r_[at[1:], -1]
    ways = [forwards, backwards, np.r_[forwards[:-1], -1], np.r_[backwards[:-2], -1, -1]]
    found = []
    for line, label in enumerate(labels):
        called = bool(CALLED_RUNNING.search(str(label)))
        own = values[line]
        for previous in ways if called or n <= _MOST_UNNAMED else ():
            steps = own - np.where(previous < 0, 0.0, own[previous])
            agree = sums_agree(steps, values, np.abs(own) + np.abs(values))
            holds = (agree | np.isnan(steps + values)).all(axis=1)
            telling = agree & (previous >= 0) & (steps != own)
            surprise = np.log1p(np.abs(np.where(telling, values, 0))).sum(axis=1)
            holds[line] = False
            if len(sources := np.flatnonzero(holds & (surprise >= (0 if called else _EVIDENT)))):
                source = sources[np.argmax(surprise[sources] - 1e-9 * np.abs(sources - line + 0.5))]
                found.append(Running(line, int(source), previous))
                break
    return found
