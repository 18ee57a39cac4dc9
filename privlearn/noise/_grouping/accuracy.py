"""How far a release is from the figures of all the rows. All of this is confidential."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from privlearn._core.frames import Frame
from privlearn._core.randomness import Stream
from privlearn._core.validation import counted
from privlearn.noise._grouping.bounding import GroupedRows
from privlearn.noise._grouping.plan import GroupPlan, Statistic
from privlearn.noise._grouping.release import GroupRelease

_NOTABLE = 0.1


@dataclass(frozen=True, repr=False)
class GroupAccuracy:
    """What bounding and noise cost, in a trial release that is never shown.

    Attributes
    ----------
    errors : pandas.Series
        For each statistic, the sum over the groups of its absolute errors, as a share of the sum
        of its absolute values. A group that is withheld counts as 0.
    rows_kept, groups_kept : float
        Shares of the data's.
    warnings : list of str
    """

    errors: pd.Series
    rows_kept: float
    groups_kept: float
    warnings: list[str]

    @classmethod
    def of(cls, plan: GroupPlan, frame: Frame, stream: Stream) -> GroupAccuracy:
        rows = plan.read(frame, int(stream.words(1)[0]), stream)
        kept = plan.limits.apply(rows)
        release = GroupRelease(plan, kept, stream)
        places = {key: k for k, key in enumerate(release.keys)}
        where = np.array([places.get(key, -1) for key in rows.keys], np.int64)
        errors = {}
        for name, statistic in plan.statistics.items():
            true = _exact(plan, rows, statistic).replace([np.inf, -np.inf], np.nan).dropna()
            released = np.append(release.figures[name][0], 0)[where[true.index]]
            errors[name] = (true - released).abs().sum() / (true.abs().sum() or 1)
        warnings = []
        if lost := frame.n_rows - len(rows):
            warnings.append(
                f"{counted(lost, 'row is', 'rows are')} left out for a missing contributor, or for "
                "a key that is missing or not among the public ones."
            )
        if len(kept) < (1 - _NOTABLE) * len(rows):
            warnings.append(
                f"max_groups and max_rows drop {1 - len(kept) / len(rows):.0%} of the rows, so "
                "counts and sums are too low."
            )
        for column, (low, high) in plan.bounds.items():
            values = rows.values[plan.columns.index(column)]
            if outside := np.count_nonzero((values < low) | (values > high)):
                warnings.append(f"{counted(outside, 'value')} of {column!r} had to be clipped.")
            if missing := np.count_nonzero(np.isnan(values)):
                warnings.append(f"{column!r} has no number in {counted(missing, 'row')}.")
        groups_kept = float((where >= 0).mean()) if where.size else 1.0
        return cls(pd.Series(errors), len(kept) / max(frame.n_rows, 1), groups_kept, warnings)


def _exact(plan: GroupPlan, rows: GroupedRows, statistic: Statistic) -> pd.Series:
    column, function, share = statistic
    if function in ("size", "nunique"):
        groups = rows.groups if function == "size" else rows.groups[rows.pairs()[1]]
        return pd.Series(np.bincount(groups))
    grouped: Any = pd.Series(rows.values[plan.columns.index(column)]).groupby(rows.groups)
    options: dict[str, Any] = {"var": {"ddof": 0}, "std": {"ddof": 0}, "quantile": {"q": share}}
    return pd.Series(getattr(grouped, function)(**options.get(function, {})))
