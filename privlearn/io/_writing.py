"""Writing one frame."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

from privlearn._core.files import atomic_path
from privlearn._core.validation import check_choice
from privlearn.io._arrow import to_sheet
from privlearn.io._paths import PathLike, as_path, check_outputs, format_to_write
from privlearn.io._writers import open_writer


def write(
    data: Any,
    path: PathLike,
    *,
    index: bool | None = None,
    inputs: Iterable[PathLike] = (),
    like: Any = None,
) -> None:
    """Write records or a crosstab, whole or not at all.

    Only the visible values are stored. Text that starts like a formula stays text.

    Parameters
    ----------
    data : pandas, polars or pyarrow frame, array, or the result of ``protect``
    path : str or path
        It ends in ``.csv``, ``.tsv`` (either with ``.gz``), ``.xlsx`` or ``.parquet``.
    index : bool, optional
        Write a pandas index. By default it is written unless it is only unnamed integers.
    inputs : path or list of paths
        Files that must not be overwritten, under any name or link.
    like : DataFrame, optional
        The crosstab from ``read_table`` that ``data`` was made from. If its file had each outer
        row label once for its group, as a pivot table does, so does this one.
    """
    path = as_path(path)
    check_choice("index", index, (None, True, False))
    kind = format_to_write(path)
    check_outputs([path], [inputs] if isinstance(inputs, (str, os.PathLike)) else inputs)
    sheet = to_sheet(data, index, like=like)
    with atomic_path(path) as draft, draft.open("wb") as file, open_writer(file, kind) as writer:
        writer.add(sheet)
