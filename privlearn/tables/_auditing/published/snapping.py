"""Finding the totals of a table whose figures were rounded one by one, and so don't add up."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd

from privlearn._core.arrays import Floats, Ints
from privlearn._core.margins import is_total_word

_MOST_PARTS = 2_000
_EVIDENCE = 4.0  # minus the logarithm of the chance that unrelated figures come as close


def snapped(figures: Floats, index: pd.Index, columns: pd.Index, within: float) -> Floats:
    """``figures`` in which each line that is a total up to the rounding is one exactly.

    They serve only to find the layout. NaN is a hidden figure, and makes its totals NaN.
    """
    sums = [
        list(_near_sums(lines, labels, within))
        for lines, labels in ((figures, index), (figures.T, columns))
    ]
    exact = figures.copy()
    for lines, labels, own in zip((exact, exact.T), (index, columns), sums, strict=True):
        # A total that only its label shows must not be contradicted by its rounding.
        lines[[_is_called_total(label) for label in labels]] = np.nan
        for total, parts in own:
            lines[total] = lines[parts].sum(axis=0)
    return exact


def _is_called_total(label: object) -> bool:
    parts = label if isinstance(label, tuple) else (label,)
    return any(is_total_word(word) for part in parts for word in (part, *str(part).split()))


def _near_sums(lines: Floats, labels: pd.Index, within: float) -> Iterator[tuple[int, Ints]]:
    """Totals after their parts or before them, among all lines or those of one measure."""
    groupings = [[np.arange(len(lines))]]
    if labels.nlevels > 1:
        codes = labels.get_level_values(-1).factorize(use_na_sentinel=False)[0]
        groupings.append([np.flatnonzero(codes == code) for code in np.unique(codes)])
    for groups in groupings:
        for group in groups:
            after, before = (_closing(lines, order, within) for order in (group, group[::-1]))
            yield from max(after, before, key=len)


def _closing(lines: Floats, order: Ints, within: float) -> list[tuple[int, Ints]]:
    """Each line that is near the sum of the last few lines that are in no other sum."""
    loose: list[int] = []
    found = []
    for line in order.tolist():
        run = np.array(loose[::-1][:_MOST_PARTS], dtype=np.int64)
        unknown = (np.cumsum(np.isnan(lines[run]), axis=0) > 0) | np.isnan(lines[line])
        gap = lines[line] - np.cumsum(np.nan_to_num(lines[run]), axis=0)
        slack = within * np.arange(2, len(run) + 2)[:, None]
        fits = ~((gap < -slack) | ((gap > slack) & ~unknown)).any(axis=1)
        surprise = np.log(np.maximum(np.nan_to_num(lines[line]) / slack, 1)) * ~unknown
        fits &= (surprise.sum(axis=1) > _EVIDENCE) & (np.arange(len(run)) > 0)
        if fits.any():
            n = int(
                np.argmin(np.where(fits, np.abs(np.where(unknown, 0, gap)).sum(axis=1), np.inf))
            )
            found.append((line, run[: n + 1]))
            del loose[-n - 1 :]
        loose.append(line)
    return found
