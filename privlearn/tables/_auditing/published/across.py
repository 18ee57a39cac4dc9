"""Checking published tables against an office's rule, one by one and together."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from privlearn._core.arrays import Floats, Ints, Mask
from privlearn._core.margins import is_total_word
from privlearn.exceptions import DataError
from privlearn.tables._auditing import cell_ranges
from privlearn.tables._auditing.published.alone import AloneAuditor
from privlearn.tables._auditing.published.release import Disclosed
from privlearn.tables._line_rules import lines_of
from privlearn.tables._model.layout import Layout
from privlearn.tables._rules import MinFrequency
from privlearn.tables._table import Table

_PLAIN = re.compile(r"|n|no\.?|n \(%\)|counts?|numbers?|freq(?:uency)?|values?|total .*|all .*")
_FEWEST_COMPARED = 4


@dataclass(frozen=True)
class CountRule:
    """What a policy asks of counts: none from 1 to ``threshold - 1``, and multiples of ``base``."""

    threshold: int = 1
    base: int = 1
    summed: bool = False


@dataclass(eq=False, repr=False)
class CheckedTable:
    """One published table, and what was found in it.

    ``places`` has the row and column of the frame for each cell, or -1. ``faults`` has a sentence
    for each cell that is at fault, and ``gaps`` one for each part that could not be checked.
    """

    name: str
    table: Table
    release: Disclosed
    whole: bool
    rounded: bool
    places: Ints
    faults: dict[int, str] = field(default_factory=dict)
    gaps: list[str] = field(default_factory=list)
    fits: bool = True

    def note(self, cells: Mask, fault: str) -> None:
        placed = (self.places >= 0).all(axis=1)
        for cell in np.flatnonzero(cells & placed).tolist():
            self.faults.setdefault(cell, fault)
        if (elsewhere := cells & ~placed).any():
            self.gaps.append(f"Look at the labels of {self.table.name_cells(elsewhere)}: {fault}.")


def check_table(name: str, frame: Any, demands: CountRule, auditor: AloneAuditor) -> CheckedTable:
    """Read one frame and check it by itself. Raises ``DataError`` if it cannot be read."""
    auditor, figures = auditor.admitting_measures(frame)
    counts = figures[np.isfinite(figures)]
    rounded = demands.base > 1 and 2 * int(np.count_nonzero(counts % demands.base)) < counts.size
    slack = demands.base // 2 * rounded
    table, release, whole = _disclosed(replace(auditor, within=slack), frame)
    layout, places = table._layouts[None], np.full((len(table), 2), -1)
    filled = np.flatnonzero(
        frame.notna().to_numpy().any(axis=1) | (len(frame) <= len(layout.index))
    )
    rows = np.append(filled, -1)[_among(layout.index, frame.index[filled])]
    columns = _among(layout.columns, frame.columns)
    places[layout.cells] = np.stack(np.meshgrid(rows, columns, indexing="ij"), axis=-1)
    plain = pd.isna(release.markers) & (release.upper - release.lower == 2 * slack)
    shown = np.where(plain, release.lower + slack, np.nan)
    if rounded:
        release = _as_rounded(table, release, shown, demands)
    one = CheckedTable(name, table, release, whole, rounded, places)
    said = [line.partition(" was not audited") for line in release.reading]
    if aside := [name for name, found, _ in said if found]:
        more = f" and {len(aside) - 3:,} more" * (len(aside) > 3)
        one.gaps.append(f"No ratio of the cells gives {', '.join(aside[:3])}{more}.")
    if whole:
        one.note((shown > 0) & (shown < demands.threshold), "a small count is shown")
        one.note(shown % demands.base > 0, f"not rounded to a multiple of {demands.base}")
    elif demands.threshold > 1 or demands.base > 1:
        one.gaps.append("The figures are not counts, so their numbers of contributors are unknown.")
    steps = [(replace(release, ratios=()), "from the totals")]
    for told, how in steps + [(release, "from a percentage or rate")] * bool(release.ratios):
        try:
            known, small = _judged(table, told, whole, demands)
        except DataError as error:
            one.gaps.append(str(error))
            one.fits = False
            break
        one.note(known, f"can be worked out {how}")
        one.note(small, f"can be proven to be a small count {how}")
    return one


def _disclosed(auditor: AloneAuditor, frame: Any) -> tuple[Table, Disclosed, bool]:
    """A rounded table has the totals that its figures nearly show, or else those of its labels."""
    if auditor.within:
        with suppress(DataError):
            found = replace(auditor, snap=True).disclose(frame, _fits)
            _fits(*found)
            return found
    return auditor.disclose(frame, _fits)


def _fits(table: Table, release: Disclosed, whole: bool) -> None:
    """Raise ``DataError`` unless some table has these cells and sums."""
    certain, lower = table.without_doubtful_sums(), release.lower
    floor = lower if (release.upper < 0).any() else lower.clip(0)
    cell_ranges(certain.matrix, certain.rhs, floor, release.upper, [])


def _judged(table: Table, release: Disclosed, whole: bool, demands: CountRule) -> tuple[Mask, Mask]:
    """The hidden cells that can be worked out, and those that can be proven to be small."""
    hidden = ~pd.isna(release.markers) & table.shown
    if not hidden.any() and demands.base == 1:
        return hidden, hidden
    # Where a rule rounds, its marker says that a count is small, and that is no fault.
    rules = [MinFrequency(demands.threshold)] * (whole and demands.base == 1)
    auditor = AloneAuditor(rules, None, 0, None, (), None, None, {})
    found = None
    if demands.base > 1 and demands.threshold > 1:
        upper = np.where(hidden, np.minimum(release.upper, demands.threshold - 1), release.upper)
        try:
            found = auditor.judge(table, replace(release, upper=upper), whole)
        except DataError:  # so some hidden cells are secondary
            found = None
    if found is None:
        found = auditor.judge(table, release, whole)
    small = np.zeros_like(hidden) if found._small is None else found._small
    if demands.threshold == 1:  # rounding alone protects the small counts
        hidden = hidden | (release.upper < 2 * demands.base) & (release.lower < release.upper)
    return hidden & ~found.protected & ~small, hidden & small


def _as_rounded(table: Table, release: Disclosed, shown: Floats, demands: CountRule) -> Disclosed:
    """What rounded figures tell a reader who knows the rule."""
    lower, upper = shown - demands.base // 2, shown + (demands.base - 1) // 2
    lower = np.where(shown >= demands.threshold, np.maximum(lower, demands.threshold), lower)
    upper[(shown == 0) & (upper < demands.threshold)] = 0
    lower, upper = np.where(np.isnan(shown), [release.lower, release.upper], [lower.clip(0), upper])
    markers = release.markers.copy()
    if demands.summed:  # a sum of what is shown tells nothing more
        parts, totals = lines_of(table)
        summed = totals[parts @ np.nan_to_num(shown) == np.nan_to_num(shown[totals])]
        lower[summed], upper[summed], markers[summed] = 0.0, np.inf, None
    return replace(release, lower=lower, upper=upper, markers=markers)


def _among(some: pd.Index, every: pd.Index) -> Ints:
    """Where each of ``some`` labels stands in ``every``, which has them in order; or -1."""
    own, found, start = [set(_parts(label)) for label in every], [], 0
    for label in some:
        wanted = set(_parts(label))  # it may have gained a heading or a column of labels
        at = next((k for k in range(start, len(own)) if own[k] <= wanted), -1)
        found.append(at)
        start = max(start, at + 1)
    return np.array(found, dtype=np.int64)


def _parts(label: Any) -> tuple[Any, ...]:
    return label if isinstance(label, tuple) else (label,)


def check_together(tables: Sequence[CheckedTable], demands: CountRule) -> list[str]:
    """Add the faults that show only across tables, and say in sentences which were joined.

    Two cells are one if they have the same labels, totals aside, and their tables agree in every
    such pair. That is how a reader would join them.
    """
    tables = [one for one in tables if one.fits]
    keys, bounds = [_keys(one.table) for one in tables], list(map(_with_totals, tables))
    links: dict[tuple[int, int], Ints] = {}
    for a, b in combinations(range(len(tables)), 2):
        pairs = np.array([(at, keys[b][key]) for key, at in keys[a].items() if key in keys[b]])
        if not pairs.size:
            continue
        (low, high), (least, most) = bounds[a][:, pairs[:, 0]], bounds[b][:, pairs[:, 1]]
        both = np.isfinite(high + low + least + most) & (low > 0)
        if both.any() and not ((low > most) | (least > high)).any():
            links[a, b] = pairs
        else:
            _note_differences(tables[a], tables[b], pairs, demands)
            _note_differences(tables[b], tables[a], pairs[:, ::-1], demands)
    graph = sparse.lil_array((len(tables),) * 2)
    for pair in links:
        graph[pair] = 1
    group, told = connected_components(graph, directed=False)[1], []
    for members in (np.flatnonzero(group == g).tolist() for g in np.unique(group)):
        if len(members) > 1:
            names = ", ".join(tables[k].name for k in members)
            told.append(f"These share cells, and were also checked together: {names}.")
            _check_group({k: tables[k] for k in members}, links, demands)
    return told


def _keys(table: Table) -> dict[Hashable, int]:
    """The cells by the set of their labels, without any that two cells have."""
    words: dict[Any, str] = {}

    def kept(label: Any) -> Iterator[str]:
        for part in _parts(label):
            if part not in words:
                text = re.sub(r"\(?\bn ?=.*", "", str(part).casefold()).strip()
                words[part] = "" if is_total_word(part) or _PLAIN.fullmatch(text) else text
            yield from filter(None, [words[part]])

    shown, by_key = table.shown, dict[Hashable, list[int]]()
    for cell, label in enumerate(table.labels):
        if not table.remainders[cell]:
            by_key.setdefault(tuple(sorted(kept(label))), []).append(cell)
    own = {key: [cell for cell in cells if shown[cell]] or cells for key, cells in by_key.items()}
    return {key: cells[0] for key, cells in own.items() if len(cells) == 1 or not shown[cells[0]]}


def _with_totals(one: CheckedTable) -> Floats:
    """Each cell's bounds, with those of the totals that the frame omits."""
    parts, totals = lines_of(one.table)
    lower, upper = one.release.lower.clip(0), one.release.upper.copy()
    omitted = ~one.table.shown[totals]
    for _ in range(len(one.table.labels.names) + 1):
        np.maximum.at(lower, totals[omitted], parts[omitted] @ lower)
        np.minimum.at(upper, totals[omitted], parts[omitted] @ upper)
    return np.array([lower, upper])


def _note_differences(
    whole: CheckedTable, part: CheckedTable, pairs: Ints, demands: CountRule
) -> None:
    """A table that is nowhere larger than another may be of a part of its population."""
    (low, high), (least, most) = (
        (one.release.lower[at], one.release.upper[at])
        for one, at in zip((whole, part), pairs.T, strict=True)
    )
    exact = (low == high) & (least == most)
    gap = np.where(exact, low, 0) - np.where(exact, least, 0)
    if whole.whole and part.whole and exact.sum() >= _FEWEST_COMPARED and (gap >= 0).all():
        cells = np.zeros(len(part.table), dtype=bool)
        cells[pairs[(gap > 0) & (gap < demands.threshold), 1]] = True
        part.note(cells, f"differs by a small count from {whole.name}, of which it may be a part")


def _check_group(
    tables: Mapping[int, CheckedTable], links: Mapping[tuple[int, int], Ints], demands: CountRule
) -> None:
    ones = list(tables.values())
    ends = np.cumsum([0, *(len(one.table) for one in ones)])
    start, n = dict(zip(tables, ends, strict=False)), ends[-1]
    same = np.concatenate(
        [p + np.array([start[a], start[b]]) for (a, b), p in links.items() if a in start]
    )
    entries = np.tile([1.0, -1.0], len(same)), (np.arange(same.size) // 2, same.ravel())
    own = sparse.block_diag([one.table.without_doubtful_sums().matrix for one in ones])
    table = Table(np.zeros(n), sparse.vstack([own, sparse.csr_array(entries, (len(same), n))]))
    shown = np.flatnonzero(np.concatenate([one.table.shown for one in ones]))
    table._layouts = {None: Layout(shown[:, None], pd.Index(shown), pd.Index(["value"]))}
    lower, upper, given, markers = (
        np.concatenate([getattr(one.release, name) for one in ones])
        for name in ("lower", "upper", "given", "markers")
    )
    ratios = [
        replace(each, top=each.top + at, bottom=each.bottom + at)
        for one, at in zip(ones, ends, strict=False)
        for each in one.release.ratios
    ]
    release = Disclosed(lower, upper, given, markers, ratios)
    try:
        known, small = _judged(table, release, all(one.whole for one in ones), demands)
    except DataError:
        for one in ones:
            one.gaps.append("It shares labels with other tables, and no figures fit them all.")
        return
    for one, at, end in zip(ones, ends, ends[1:], strict=False):
        one.note(known[at:end], "can be worked out with the other tables")
        one.note(small[at:end], "can be proven to be a small count with the other tables")
