"""The audit of any published table, with or without its original."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from privlearn._core.arrays import Floats, Ints, Mask
from privlearn._core.validation import check_choice, check_number
from privlearn.exceptions import DataError, ParameterError, PrivacyWarning
from privlearn.tables._assess import assess, chosen_rules
from privlearn.tables._audit import Audit, audit_release, bounds_of_pattern
from privlearn.tables._auditing import cell_ranges
from privlearn.tables._base import TableResult
from privlearn.tables._model.crosstab import (
    as_table,
    find_structure,
    is_several,
    own_hierarchies,
)
from privlearn.tables._model.grid import spanned_table
from privlearn.tables._model.knowledge import empty_cells
from privlearn.tables._model.layout import Layout, is_whole
from privlearn.tables._model.numbers import per_cell
from privlearn.tables._model.sheet import open_sheet
from privlearn.tables._model.table import Table
from privlearn.tables._releases import place, read_cells
from privlearn.tables._rules import rule_name


def audit(
    published: Any,
    original: Any = None,
    *,
    rules: Any = None,
    sensitive: Any = None,
    protection: Any = None,
    bounds: Any = None,
    singletons: bool | str = True,
    within: float = 0,
    marker: str | None = None,
    omitted_totals: str = "public",
    margins_name: Any = None,
    hierarchies: Mapping[Hashable, Any] | None = None,
    roles: Mapping[Hashable, str] | None = None,
) -> Audit:
    """Find what an attacker can learn from a published table, whoever made it.

    With the original, each sensitive cell is checked against its protection levels. Without it,
    the hidden cells that can be worked out exactly are found.

    Parameters
    ----------
    published : frame, or list or dict of linked frames
        Each entry is a number, a missing value or marker, an interval such as "[5, 10]", or a limit
        such as "<5". With ``original`` it may also be a boolean frame or mask of the hidden cells,
        or a tuple of arrays ``(lower, upper)`` in cell order.
    original : crosstab or Table, or list or dict of them, optional
    rules, sensitive, protection, bounds, singletons, margins_name, hierarchies
        As for ``CellSuppressor``. The first three need ``original``.
    within : float, default=0
        For a rounded or perturbed table, how far each figure may be from the truth.
    marker : str, optional
        The text of a hidden cell. By default, any text without digits.
    omitted_totals : {"public", "withheld"}, default="public"
        Whether the attacker knows the totals that ``published`` does not show. Only ``original``
        can supply them, and they are never taken as known for a rounded table.

    Returns
    -------
    Audit
        It has the verdict ``safe``, and ``to_frame()`` with each hidden cell's interval.
    """
    within = check_number("within", within, at_least=0)
    check_choice("omitted_totals", omitted_totals, ("public", "withheld"))
    if marker is not None and not isinstance(marker, str):
        raise ParameterError("marker must be text, such as 'x'.")
    if isinstance(published, (Table, TableResult)):
        raise ParameterError(
            "audit takes the release first and the original second, as in "
            "audit(result.published, table). A result has its own audit as .audit."
        )
    if original is None:
        if not (rules is None and sensitive is None and protection is None):
            raise ParameterError("rules, sensitive and protection need the original table too.")
        table, lower, upper = _read_alone(published, marker, within, margins_name, hierarchies)
        return _audit_alone(table, lower, upper, bounds, within, omitted_totals == "public")

    table = as_table(original, margins_name, hierarchies, roles)
    lower, upper, given = _read_beside(published, table, marker)
    if omitted_totals == "public" and not within:
        known = ~given & _totals(table)
        lower, upper = np.where(known, table.values, lower), np.where(known, table.values, upper)
    if (empty_cells(table) & given & (lower < upper)).any():
        table = table.replace(publish_zeros=False)  # so a hidden cell may be a zero
    names = tuple(map(rule_name, chosen_rules(table, rules, sensitive)))
    table = assess(
        table,
        rules=rules,
        sensitive=sensitive,
        protection=protection,
        bounds=bounds,
        hiding=not within,
    )
    problem = table.to_problem(singletons=singletons, hiding=not within)
    problem = replace(problem, must_publish=table.must_publish & (not within))
    found = audit_release(table.labels, problem, lower - within, upper + within, rounded=within > 0)
    return replace(found, reading=table.reading, rules=names)


def _totals(table: Table) -> Mask:
    return np.bincount(table.matrix.indices[table.matrix.data < 0], minlength=len(table)) > 0


def _read_beside(published: Any, table: Table, marker: str | None) -> tuple[Floats, Floats, Mask]:
    """What the release tells of each cell of the original, and which cells it has a place for."""
    n, everywhere = len(table), np.ones(len(table), dtype=bool)
    if isinstance(published, tuple) and len(published) == 2 and not is_several(published):
        lower, upper = (per_cell("published", side, n, np.nan) for side in published)
        return lower, upper, everywhere
    layouts = table._frames()
    if isinstance(published, (np.ndarray, list)) and not is_several(published):
        published = np.asarray(published)
        if published.dtype == np.bool_ and published.ndim == 1:
            hidden = np.isin(np.arange(n), table.locate(published))
            return *bounds_of_pattern(table.values, hidden), everywhere
        layout = next(iter(layouts.values()))
        if published.size == n and published.ndim == 1:
            layouts = {None: Layout(np.arange(n)[:, None], table.labels, pd.Index(["value"]))}
            published = pd.DataFrame({"value": published}, index=table.labels)
        elif published.shape == layout.cells.shape:
            published = pd.DataFrame(published, index=layout.index, columns=layout.columns)
        else:
            raise DataError(
                f"An array must have the crosstab's shape {layout.cells.shape}, or one entry for "
                f"each of its {n} cells."
            )
    frames = _by_key(published)
    if set(frames) != set(layouts):
        raise DataError("Give one published frame for each of the original's, in the same order.")
    parts = []
    for key, layout in layouts.items():
        sheet = open_sheet(frames[key], like=layout)
        cells = place(sheet.layout.index, sheet.layout.columns, layout, table)
        if all(dtype.kind == "b" for dtype in sheet.body.dtypes):
            told = bounds_of_pattern(table.values[cells], sheet.body.to_numpy(dtype=bool))
        else:
            told = read_cells(sheet.body, marker, whole=is_whole(table.values))
        parts.append((cells, *told))
    return _together(parts, n)


def _by_key(published: Any) -> dict[Hashable, Any]:
    if not is_several(published):
        return {None: published}
    return dict(published if isinstance(published, Mapping) else enumerate(published))


def _together(parts: list[tuple[Ints, Floats, Floats]], n: int) -> tuple[Floats, Floats, Mask]:
    """A cell that stands in several frames is known from all of them."""
    lower, upper, given = np.full(n, -np.inf), np.full(n, np.inf), np.zeros(n, dtype=bool)
    for cells, low, high in parts:
        np.maximum.at(lower, cells, low)
        np.minimum.at(upper, cells, high)
        given[cells] = True
    return lower, upper, given


def _read_alone(
    published: Any, marker: str | None, within: float, margins_name: Any, hierarchies: Any
) -> tuple[Table, Floats, Floats]:
    """A table of zeros with the release's structure, and what the release tells of each cell."""
    sheets = {key: open_sheet(frame) for key, frame in _by_key(published).items()}
    trees = own_hierarchies(sheets, hierarchies)
    told = {key: read_cells(sheet.body, marker, whole=False) for key, sheet in sheets.items()}
    if all(is_whole(side[np.isfinite(side)]) for sides in told.values() for side in sides):
        told = {key: read_cells(sheet.body, marker, whole=True) for key, sheet in sheets.items()}
    tables = {}
    for key, (low, high) in told.items():
        exact = np.where((low == high) & (not within), low, np.nan)
        layout, _ = find_structure(sheets[key], exact, margins_name, trees[key])
        tables[key] = spanned_table(np.zeros(np.prod([len(a) for a in layout.axes])), layout)
    table = tables[None] if None in tables else Table.link(tables)
    parts = [(table._layouts[key].cells, *sides) for key, sides in told.items()]
    lower, upper, _ = _together(parts, len(table))
    return table, lower - within, upper + within


def _audit_alone(
    table: Table, lower: Floats, upper: Floats, bounds: Any, within: float, warn: bool
) -> Audit:
    hidden = (lower < upper) & table.shown
    if warn and hidden.any() and not table.shown.all():
        warnings.warn(
            "The frame omits some totals, so this audit cannot use them. If they are published "
            "anywhere, add them or pass the original; if not, pass omitted_totals='withheld'.",
            PrivacyWarning,
            stacklevel=3,
        )
    if bounds is not None and not (isinstance(bounds, (tuple, list)) and len(bounds) == 2):
        raise ParameterError("Without the original, bounds must be (lower, upper).")
    least, most = bounds or (None, None)
    natural = -np.inf if (upper < 0).any() else 0.0
    floors = [per_cell("bounds", least, len(table), natural)]
    ceiling = per_cell("bounds", most, len(table), np.inf)
    figures = np.concatenate([lower, upper])
    if least is None and natural == 0 and not within and is_whole(figures[np.isfinite(figures)]):
        # Zeros are taken to be shown, unless no table fits then.
        floors.insert(0, np.where(hidden & (lower == -np.inf), 1.0, 0.0))
    high = np.where(lower < upper, np.minimum(upper, ceiling), upper)
    at = np.flatnonzero(hidden)
    for floor in floors:
        low = np.where(lower < upper, np.maximum(lower, floor), lower)
        ranges = partial(cell_ranges, table.matrix, 0.0, low, high)
        try:
            smallest, largest = ranges(at)
            break
        except DataError:
            if floor is floors[-1]:
                raise
    protected = np.ones(len(table), dtype=bool)
    scale = np.abs(figures[np.isfinite(figures)]).max(initial=0.0)
    protected[at] = largest - smallest > 1e-13 * scale
    if is_whole(figures[np.isfinite(figures)]):  # one whole number in the interval is as good
        protected[at] = np.floor(largest + 1e-6) > np.ceil(smallest - 1e-6)
    known = dict(
        zip(at.tolist(), zip(smallest.tolist(), largest.tolist(), strict=True), strict=True)
    )
    return Audit(table.labels, hidden, protected, hidden, ranges, None, known)
