"""Which columns may follow the cells of a release, and from what size they are shown."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import Any

from privlearn.exceptions import ParameterError
from privlearn.tables._model.followers import BOTH, MEAN, RATIO, SUM
from privlearn.tables._table import Table


def followed_as(protector: Any, table: Table) -> Table:
    """The table with its followers under the limits of ``protector``.

    Means and sums are true figures, which only hiding protects. Sums also add up, so that nothing
    but secondary cells keeps a hidden one from being worked out.
    """
    if not any(layout.followers for layout in table._layouts.values()):
        return table
    least = dict.fromkeys([RATIO, BOTH], getattr(protector, "least_percent_base", 0.0))
    least |= {MEAN: getattr(protector, "least_mean_base", 0.0), SUM: 0.0}
    table, layouts = copy.copy(table), {}
    for key, layout in table._layouts.items():
        for one in layout.followers:
            if one.kind in (MEAN, SUM) and one.kind not in protector._true_figures():
                raise ParameterError(
                    f"The {one.kind}s in {one.name!r} are true figures, which this method would "
                    'not protect. Suppress cells instead, or give the column the role "drop".'
                )
        own = tuple(replace(one, least=least[one.kind]) for one in layout.followers)
        layouts[key] = replace(layout, followers=own)
    table._layouts = layouts
    return table


def unfollowed(table: Table) -> Table:
    """The table whose frames show the cells alone."""
    if not any(layout.followers for layout in table._layouts.values()):
        return table
    table = copy.copy(table)
    table._layouts = {key: replace(at, followers=()) for key, at in table._layouts.items()}
    return table
