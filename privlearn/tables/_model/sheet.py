"""Parting a frame's labels from its cells."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from privlearn._core.arrays import Floats
from privlearn._core.frames import Frame
from privlearn._core.margins import is_total_word
from privlearn._core.validation import listing
from privlearn.exceptions import DataError, DataTypeError
from privlearn.tables._model.axis import check_size
from privlearn.tables._model.checks import check_magnitude
from privlearn.tables._model.layout import Layout, backend_of


@dataclass(frozen=True, repr=False)
class Sheet:
    """A frame taken apart: its cells as they came, and a layout that has no cells yet."""

    body: pd.DataFrame
    layout: Layout
    attrs: Mapping[Hashable, Any]


def open_sheet(data: Any, like: Layout | None = None, roles: Any = None) -> Sheet:
    """Part the labels of ``data`` from its cells.

    A frame without an index has its labels in as many leading columns of text as it takes to tell
    its rows apart, or as the layout that it is ``like`` has levels.
    """
    frame = Frame.of(data)
    check_size(frame.n_rows * len(frame.labels))
    series = isinstance(data, pd.Series)
    if series or isinstance(data, pd.DataFrame):
        body = data.to_frame() if series else data
    else:
        body = pd.concat([frame.column(k) for k in range(len(frame.labels))], axis=1)
    body = body.drop(columns=[name for name, role in (roles or {}).items() if role == "drop"])
    numbered = body.index.names == [None] and body.index.dtype.kind in "iu"
    n_labels = _count_label_columns(body, backend_of(data)) if numbered else 0
    if numbered and like is not None:
        unindexed = backend_of(data) != "pandas" or like.row_numbers is not None
        if unindexed or like.index.names != [None] or like.index.dtype.kind not in "iu":
            n_labels = like.index.nlevels * (body.shape[1] > len(like.columns) or n_labels > 0)
        else:
            n_labels = 0
    index, row_numbers = body.index, None
    if n_labels:
        keys = [body.iloc[:, k] for k in range(n_labels)]
        index = pd.MultiIndex.from_arrays(keys) if n_labels > 1 else pd.Index(keys[0])
        row_numbers, body = body.index, body.iloc[:, n_labels:]
    if not index.is_unique:
        raise DataError(
            "Some row labels stand more than once, so this is not a crosstab. If the rows are "
            "records, put a Tabulator first."
        )
    columns = pd.Index([data.name], dtype=object, tupleize_cols=False) if series else body.columns
    layout = Layout(
        np.zeros((0, 0), dtype=np.int64),
        index,
        columns,
        backend=backend_of(data),
        series=series,
        unlabelled=backend_of(data) != "pandas" and not n_labels,
        row_numbers=row_numbers if backend_of(data) == "pandas" else None,
    )
    return Sheet(body, layout, getattr(data, "attrs", {}))


def numbers_of(body: pd.DataFrame) -> Floats:
    for k, dtype in enumerate(body.dtypes):
        if dtype.kind not in "iuf" and _is_text(body.iloc[:, k]):
            raise DataTypeError(
                f"The column {body.columns[k]!r} does not hold numbers, so this is not a crosstab. "
                "Convert it, or put a Tabulator first if the rows are records."
            )
    if body.isna().to_numpy().any():
        raise DataError(
            f"The crosstab has missing values in the column(s) "
            f"{listing(body.columns[body.isna().any().to_numpy()])}. Use .fillna(0) if those "
            "cells are empty."
        )
    values = body.to_numpy(dtype=np.float64)
    check_magnitude(values)
    return values


def _count_label_columns(body: pd.DataFrame, backend: str) -> int:
    """In pandas, a first column of numbers as text, with at most a marker, holds cells."""
    first = body.iloc[:, 0]
    if first.dtype.kind == "b":
        return 0
    if backend == "pandas" and _is_text(first):
        figures = first.astype(str).str.fullmatch(r"[\[(<>=\s]*[-+]?\d[-+\d.,;\s\])]*")
        words = first[~figures].dropna().unique()
        if figures.any() and len(words) <= 1 and not any(map(is_total_word, words)):
            return 0
    n = 0
    while n < body.shape[1] - 1 and _is_text(body.iloc[:, n]):
        n += 1
        if not body.iloc[:, :n].duplicated().any():
            break
    return n


def _is_text(column: pd.Series) -> bool:
    """Whether a column holds labels. Numbers that were saved as text, and markers, are not."""
    if column.dtype.kind in "iuf":
        return False
    if isinstance(column.dtype, pd.CategoricalDtype):
        return True
    inferred = pd.api.types.infer_dtype(column, skipna=True)
    return inferred not in ("integer", "floating", "mixed-integer-float", "decimal", "empty")
