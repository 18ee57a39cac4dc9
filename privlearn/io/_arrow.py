"""Turning a frame into Arrow columns that hold the visible values and nothing else."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from privlearn._core.frames import Frame
from privlearn._core.margins import is_total_word
from privlearn.exceptions import DataError, DataTypeError

LEVEL_JOINT = " / "
LABELS_ONCE = "privlearn.labels_once"
"""Set in a frame's ``attrs`` if its file wrote each outer row label once for its group."""


@dataclass(frozen=True, repr=False)
class Sheet:
    """Columns to write.

    Attributes
    ----------
    header : list of list of str
        One row for each level of the column labels. The first ``n_labels`` columns hold the row
        labels, and are named in the last row only.
    crosstab : bool
        Whether the other columns hold cells, which are text if some are markers or intervals.
    """

    header: list[list[str]]
    columns: list[pa.ChunkedArray]
    n_labels: int = 0
    crosstab: bool = False

    @property
    def names(self) -> list[str]:
        """One name for each column, each different. Only totals may share a label."""
        names = [LEVEL_JOINT.join(filter(None, parts)) for parts in zip(*self.header, strict=True)]
        for k in range(self.n_labels):
            names[k] = names[k] or f"level_{k}"
        first: dict[str, int] = {}
        for k, name in enumerate(names):
            if first.setdefault(name, k) != k and is_total_word(name):
                names[k] = f"{name} ({k + 1})"
            elif first[name] != k:
                raise DataError(
                    f"Columns {first[name] + 1} and {k + 1} would have the same name. Rename one."
                )
        return names

    def __len__(self) -> int:
        return len(self.columns[0])


def to_sheet(
    data: Any, index: bool | None = None, *, crosstab: bool = False, like: Any = None
) -> Sheet:
    """``index=None`` writes a pandas index unless it is only unnamed row numbers.

    ``like`` is the crosstab that ``data`` was made from, whose way with row labels is kept.
    """
    if hasattr(type(data), "published"):
        data, crosstab = data.published, True
    if hasattr(data, "to_problem"):
        raise DataTypeError(
            "A Table holds the confidential values, so it is not written. Protect it first: end "
            "the pipeline in a step that suppresses, rounds or perturbs."
        )
    if isinstance(data, (list, dict)):
        raise DataTypeError("Expected one frame. Write linked tables one at a time.")
    repeats = isinstance(data, pd.DataFrame) and not data.columns.is_unique  # see Sheet.names
    frame = Frame.of(
        data.set_axis(range(data.shape[1]), axis=1) if repeats else data, allow_empty=True
    )
    if frame.named and not isinstance(data, (pd.DataFrame, pd.Series)):
        table = nw.from_native(data, eager_only=True).to_arrow()
        return Sheet([table.column_names], table.columns)
    columns = [to_arrow(frame.column(k)) for k in range(len(frame.labels))]
    if not frame.named:
        return Sheet([[f"x{k}" for k in frame.labels]], columns)
    data = data.to_frame() if isinstance(data, pd.Series) else data
    levels = [data.columns.get_level_values(k) for k in range(data.columns.nlevels)]
    header = [list(map(_spell, level)) for level in levels]
    rows = data.index
    if index is None:
        index = rows.names != [None] or rows.dtype.kind not in "iu"
    if not index:
        return Sheet(header, columns, 0, crosstab)
    labels = [to_arrow(pd.Series(rows.get_level_values(k))) for k in range(rows.nlevels)]
    if any(getattr(frame, "attrs", {}).get(LABELS_ONCE) for frame in (data, like)):
        labels = _once_per_group(labels)
    corner = [[""] * rows.nlevels] * (len(header) - 1) + [list(map(_spell, rows.names))]
    header = [left + right for left, right in zip(corner, header, strict=True)]
    return Sheet(header, labels + columns, rows.nlevels, crosstab)


def _once_per_group(levels: list[pa.ChunkedArray]) -> list[pa.ChunkedArray]:
    """Leave an outer label blank where it is that of the row above, and an inner one follows."""
    if not all(is_text(level.type) for level in levels):
        return levels
    texts = np.array([level.fill_null("").to_pylist() for level in levels], dtype=object)
    same = np.zeros(texts.shape, dtype=bool)
    same[:, 1:] = np.logical_and.accumulate(texts[:, 1:] == texts[:, :-1])
    same[-1] = False
    same[:-1] &= np.logical_or.accumulate(texts[:0:-1] != "")[::-1]
    return [pa.chunked_array([pa.array(level, pa.string())]) for level in np.where(same, "", texts)]


def to_arrow(column: pd.Series) -> pa.ChunkedArray:
    """Values that Arrow has no one type for, such as labels with their "Total", become text."""
    try:
        array = pa.array(column, from_pandas=True)
        if not isinstance(getattr(array.type, "value_type", array.type), pa.BaseExtensionType):
            return pa.chunked_array(array if isinstance(array, pa.ChunkedArray) else [array])
    except (pa.ArrowException, OverflowError, TypeError, ValueError):
        pass
    missing = column.isna().to_numpy(dtype=bool)
    texts = [None if gone else str(value) for value, gone in zip(column, missing, strict=True)]
    return pa.chunked_array([pa.array(texts, pa.string())])


def without_unused(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A dictionary lists categories that no visible row has, which Parquet would store."""
    if not pa.types.is_dictionary(column.type):
        return column
    array = column.unify_dictionaries().combine_chunks()
    used = pa.array(np.unique(array.indices.drop_null().to_numpy()), array.indices.type)
    indices = pc.index_in(array.indices, used).cast(array.indices.type)
    kept = array.dictionary.take(used)
    return pa.chunked_array(
        [pa.DictionaryArray.from_arrays(indices, kept, ordered=array.type.ordered)]
    )


def decoded(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _spell(label: Hashable) -> str:
    return "" if pd.api.types.is_scalar(label) and pd.isna(label) else str(label)  # type: ignore[arg-type]
