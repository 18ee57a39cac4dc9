"""Reading a crosstab: its frame is opened, its layout found, and its cells filled in."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from privlearn._core.arrays import Floats
from privlearn._core.margins import sums_agree
from privlearn._core.validation import listing
from privlearn.exceptions import DataError
from privlearn.tables._model.axis import add_up
from privlearn.tables._model.layout import KIND, Layout, is_whole
from privlearn.tables._model.numbers import decimals_of, tidy
from privlearn.tables._model.table import BaseTable
from privlearn.tables._reading.following import find_followers
from privlearn.tables._reading.measures import refuse_measures
from privlearn.tables._reading.numerators import assumed_categories
from privlearn.tables._reading.roles import check_roles
from privlearn.tables._reading.sheet import OpenSheet, labels_of, numbers_of, open_sheet
from privlearn.tables._reading.sizes import with_size_row
from privlearn.tables._reading.structure import find_structure, own_hierarchies


class Crosstab(NamedTuple):
    """The cells that a frame spans, with the totals that it omits."""

    values: Floats
    layout: Layout
    kind: str


def is_several(data: Any) -> bool:
    """Whether ``data`` is a list or dict of tables, and not one table as nested lists."""
    parts = list(data.values()) if isinstance(data, Mapping) else data
    return (
        isinstance(parts, (list, tuple))
        and bool(parts)
        and all(isinstance(one, (BaseTable, pd.Series)) or hasattr(one, "columns") for one in parts)
    )


def by_key(data: Any) -> dict[Hashable, Any]:
    """The tables of a list or dict by their keys, or one table under None."""
    if not is_several(data):
        return {None: data}
    return dict(data if isinstance(data, Mapping) else enumerate(data))


def read_crosstab(
    data: Any, margins_name: Any, hierarchies: Any, kind: str | None, signed: bool, roles: Any
) -> Crosstab:
    roles = check_roles(roles, labels_of(data) if roles else ())
    sheet = open_sheet(data, roles=roles, headings=True)
    return _read_sheet(sheet, margins_name, hierarchies, kind, signed)


def read_crosstabs(
    frames: Mapping[Hashable, Any], margins_name: Any, hierarchies: Any, roles: Any
) -> dict[Hashable, Crosstab]:
    """Frames to be linked. ``hierarchies`` and ``roles`` go to those that they concern."""
    roles = check_roles(roles, [side for frame in frames.values() for side in labels_of(frame)])
    sheets = {key: open_sheet(frame, roles=roles, headings=True) for key, frame in frames.items()}
    return {
        key: _read_sheet(sheets[key], margins_name, own, None, False)
        for key, own in own_hierarchies(sheets, hierarchies).items()
    }


def _read_sheet(
    sheet: OpenSheet, margins_name: Any, hierarchies: Any, kind: str | None, signed: bool
) -> Crosstab:
    given = numbers_of(sheet.body)
    magnitudes = signed or (kind or sheet.attrs.get(KIND)) == "magnitude"
    refuse_measures(sheet, given, magnitudes=magnitudes)
    index = sheet.layout.index
    if margins_name is not False and not hierarchies and not magnitudes:
        sheet, given = with_size_row(sheet, given)
    layout, inner = find_structure(sheet, given, margins_name, hierarchies)
    kind = kind or ("count" if is_whole(given) and not magnitudes else "magnitude")
    floating = any(dtype.kind == "f" for dtype in sheet.body.dtypes)
    told = f"The figures are taken to be {kind}s."
    assumed = assumed_categories(layout, given, sheet.roles) if kind == "count" else []
    layout = replace(layout, floating=floating, reading=(*layout.reading, *assumed, told))
    values = _all_cells(given, inner, layout)
    layout = replace(layout, index=index, cells=layout.cells[-len(index) :])
    if sheet.beside is not None and sheet.beside_roles:
        layout = find_followers(sheet.beside, sheet.beside_roles, layout, values)
    return Crosstab(values, layout, kind)


def _all_cells(given: Floats, inner: Any, layout: Layout) -> Floats:
    values = tidy(add_up(given[inner], layout.axes), decimals_of(given[inner].ravel()))
    size = add_up(np.abs(given[inner]), layout.axes)
    if layout.untied is not None:
        own = np.isin(layout.cells, layout.untied)
        values[layout.untied] = 0
        values[layout.cells[own]] = given[own]
    if given.min() >= 0:
        values = np.maximum(values, 0)  # a remainder of nothing may be a rounding error below it
    wrong = ~sums_agree(given, values[layout.cells], size[layout.cells])
    if wrong.any():
        rows, columns = np.nonzero(wrong)
        cells = zip(layout.index[rows[:9]], layout.columns[columns[:9]], strict=True)
        raise DataError(
            f"The totals don't add up: the cells {listing(cells, 8)} are not the sums of their "
            "parts. Correct them or leave them out."
        )
    return values
