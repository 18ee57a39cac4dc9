"""Lines that are part of another without adding up to it, such as "of which" rows."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from privlearn._core.arrays import Ints
from privlearn.tables._reading.cues import Cues
from privlearn.tables._reading.figures import Figures, Sum
from privlearn.tables._reading.forest import Forest


def find_portions(
    forest: Forest, figures: Figures, cues: Cues, declared: Sequence[tuple[int, int]]
) -> list[Sum]:
    """Each whole with parts that make up at most all of it. The ``declared`` ones come first."""
    portions = [Sum(whole, np.array([part])) for part, whole in declared]
    loose = (forest.parent < 0) & ~figures.blank
    whole = cues.above()
    # An indented line is no portion if the sums have placed it, beside its whole or under it.
    beside = (forest.parent == forest.parent[whole]) | (forest.parent == whole)
    whole[~loose & (beside | ~cues.part)] = -1
    whole[figures.blank | figures.blank[whole]] = -1
    whole = np.where(whole < 0, _passed_over(forest, cues), whole)
    whole[[part for part, _ in declared]] = -1
    order = np.argsort(whole, kind="stable")
    order = order[whole[order] >= 0]
    for parts in np.split(order, np.flatnonzero(np.diff(whole[order])) + 1) if len(order) else ():
        total = int(whole[parts[0]])
        # Several parts may overlap. A reader takes them to be separate if they can be.
        groups = [parts] if figures.within(parts, total) else np.split(parts, len(parts))
        portions += [Sum(total, group) for group in groups if figures.within(group, total)]
    sizes = np.flatnonzero(cues.size & loose)
    if cues.rows and len(sizes) == 1:
        loose[[sizes[0], *(part for portion in portions for part in portion.parts)]] = False
        alone = np.flatnonzero(loose)[:, None]
        inside = [Sum(int(sizes[0]), line) for line in alone if figures.within(line, sizes[0])]
        if inside and (forest.is_total[sizes[0]] or len(inside) == len(alone)):
            portions += _side_by_side(inside, figures, cues)
    return portions


def _side_by_side(portions: list[Sum], figures: Figures, cues: Cues) -> list[Sum]:
    """Neighbours that fit into their whole together are one variable, with some values missing."""
    lines, whole = np.concatenate([one.parts for one in portions]), portions[0].total
    breaks = np.flatnonzero((np.diff(lines) > 1) | (np.diff(cues.block[lines]) != 0)) + 1
    return [
        Sum(whole, group)
        for run in np.split(lines, breaks)
        for group in ([run] if figures.within(run, whole) else np.split(run, len(run)))
    ]


def _passed_over(forest: Forest, cues: Cues) -> Ints:
    """For each line in no sum that a sum passes over, the part of that sum that it follows."""
    whole = np.full(forest.n, -1)
    idle = np.flatnonzero((forest.parent < 0) & ~forest.is_total)
    for one in forest.sums if len(idle) else ():
        stop = max(one.parts[-1], one.total if cues.rows and one.total < forest.n else 0)
        skipped = idle[np.searchsorted(idle, one.parts[0]) : np.searchsorted(idle, stop)]
        skipped = skipped[whole[skipped] < 0]
        before = one.parts[np.searchsorted(one.parts, skipped) - 1]
        # Only lines that follow the part directly, or follow each other from there.
        direct = (
            np.searchsorted(idle, skipped) - np.searchsorted(idle, before) == skipped - before - 1
        )
        whole[skipped[direct]] = before[direct]
    return whole
