"""Making a table of a crosstab: its frame is opened, its layout found, and its cells filled in."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from privlearn._core.arrays import Floats
from privlearn._core.margins import sums_agree
from privlearn._core.validation import listing
from privlearn.exceptions import DataError, ParameterError
from privlearn.tables._model.axis import add_up
from privlearn.tables._model.grid import spanned_table
from privlearn.tables._model.layout import Layout, is_whole
from privlearn.tables._model.numbers import decimals_of, tidy
from privlearn.tables._model.provenance import recall_table
from privlearn.tables._model.table import KIND, Table
from privlearn.tables._reading.measures import refuse_measures
from privlearn.tables._reading.roles import check_roles
from privlearn.tables._reading.sheet import Sheet, labels_of, numbers_of, open_sheet
from privlearn.tables._reading.structure import MARGINS_NAME, find_structure, own_hierarchies

__all__ = [
    "MARGINS_NAME",
    "as_table",
    "find_structure",
    "is_several",
    "own_hierarchies",
    "read_crosstab",
]


def as_table(
    data: Any, margins_name: Any = None, hierarchies: Any = None, roles: Any = None
) -> Table:
    """A table from a ``Table``, a crosstab, or a list or dict of either, which are linked."""
    if isinstance(data, Table):
        for name, given in (("hierarchies", hierarchies), ("roles", roles or None)):
            if given is not None:
                raise ParameterError(
                    f"{name} applies to crosstabs, and a Table has its structure already. Give "
                    "them to Tabulator or Table.from_frame instead."
                )
        return data
    if not is_several(data):
        plain = margins_name is None and hierarchies is None and not roles
        if plain and (made := recall_table(data)) is not None:
            return made
        return read_crosstab(data, margins_name, hierarchies, None, False, roles)
    from privlearn.tables._model.linking import link

    parts = dict(data if isinstance(data, Mapping) else enumerate(data))
    frames = {key: part for key, part in parts.items() if not isinstance(part, Table)}
    roles = check_roles(roles, [side for frame in frames.values() for side in labels_of(frame)])
    sheets = {key: open_sheet(frame, roles=roles, headings=True) for key, frame in frames.items()}
    for key, own in own_hierarchies(sheets, hierarchies).items():
        parts[key] = _table_of(sheets[key], margins_name, own, None, False)
    return link(parts if isinstance(data, Mapping) else list(parts.values()), sources=data)


def is_several(data: Any) -> bool:
    """Whether ``data`` is a list or dict of tables, and not one table as nested lists."""
    parts = list(data.values()) if isinstance(data, Mapping) else data
    return (
        isinstance(parts, (list, tuple))
        and bool(parts)
        and all(isinstance(part, (Table, pd.Series)) or hasattr(part, "columns") for part in parts)
    )


def read_crosstab(
    data: Any, margins_name: Any, hierarchies: Any, kind: str | None, signed: bool, roles: Any
) -> Table:
    roles = check_roles(roles, labels_of(data) if roles else ())
    sheet = open_sheet(data, roles=roles, headings=True)
    return _table_of(sheet, margins_name, hierarchies, kind, signed)


def _table_of(
    sheet: Sheet, margins_name: Any, hierarchies: Any, kind: str | None, signed: bool
) -> Table:
    given = numbers_of(sheet.body)
    magnitudes = signed or (kind or sheet.attrs.get(KIND)) == "magnitude"
    refuse_measures(sheet, given, magnitudes=magnitudes)
    layout, inner = find_structure(sheet, given, margins_name, hierarchies)
    kind = kind or ("count" if is_whole(given) and not magnitudes else "magnitude")
    floating = any(dtype.kind == "f" for dtype in sheet.body.dtypes)
    told = f"The figures are taken to be {kind}s."
    layout = replace(layout, floating=floating, reading=(*layout.reading, told))
    values = _all_cells(given, inner, layout)
    table = spanned_table(values, layout, kind=kind, lower=-np.inf if signed else 0.0)
    return table.replace(publish_zeros=True)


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
