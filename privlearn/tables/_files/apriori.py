"""τ-ARGUS's a-priori files (``.hst``): settings for single cells."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components

from privlearn._core.arrays import Ints
from privlearn._core.text import SETTINGS, PathLike, TextFile
from privlearn._core.validation import counted
from privlearn.exceptions import ParameterError, PrivacyWarning
from privlearn.tables._files.numerals import Numerals
from privlearn.tables._model.hierarchy import find_codes
from privlearn.tables._model.knowledge import empty_cells, implied_floor
from privlearn.tables._table import Table

# The number of arguments of each action.
_ACTIONS = {"S": 0, "U": 0, "P": 0, "M": 0, "ML": 0, "C": 1, "W": 1, "PL": 2, "AB": 2}
_ARRAYS = {"C": ("costs",), "W": ("costs",), "PL": ("lpl", "upl"), "AB": ("lower", "upper")}
_MARKS = ("sensitive", "safe", "must_publish", "reasons")


def read_apriori(
    path: PathLike, table: Table, *, separator: str | None = None, expand: bool = False
) -> Table:
    """Apply an a-priori file to a table. Its settings override the rules, and later lines win.

    Parameters
    ----------
    path : str or path
        Each line has a code for each variable, an action, and the action's numbers: ``S`` (safe),
        ``U`` (sensitive), ``P`` (publish), ``C`` or ``W`` (cost), ``PL`` (two protection levels),
        ``AB`` (two bounds), and ``M`` or ``ML`` (hidden elsewhere, so treated as sensitive).
    table : Table
    separator : str, optional
        By default a comma, a semicolon or a tab, whichever fits the first line.
    expand : bool, default=False
        Apply each line also to the totals and parts that are the same cell under another name.

    Returns
    -------
    Table
        A copy. The status of an empty cell does not change.

    Raises
    ------
    FileFormatError
        If a line is malformed, names no cell, or makes a cell sensitive that must be published.
    """
    if not isinstance(table, Table):
        raise ParameterError("read_apriori needs a Table. Make one with Table.from_frame.")
    if separator is not None and not (isinstance(separator, str) and len(separator) == 1):
        raise ParameterError("separator must be one character, such as ';'.")
    source, width = TextFile(path, SETTINGS), table.labels.nlevels
    rows = list(source.rows(separator or source.separator(",", partial(_has_action, width))))
    if not rows:
        warnings.warn(
            f"{source.place(None)} is empty, so it marks no cell. Check that it was written whole.",
            PrivacyWarning,
            stacklevel=2,
        )
    settings = list(_settings(source, rows, width))
    cells = _locate(source, table.labels, rows)
    names = [*_MARKS, "costs", "lpl", "upl", "lower", "upper"]
    new = {name: getattr(table, name).copy() for name in names}
    empty, aliases = empty_cells(table), _aliases(table) if expand else {}
    room = np.where(table.lower < 0, np.inf, table.values - implied_floor(table))
    unit = table.unit
    for (line, action, numbers), cell in zip(settings, cells.tolist(), strict=True):
        same = np.array(aliases.get(cell, [cell]))
        if action == "AB" and not numbers[0] <= table.values[cell] <= numbers[1]:
            raise source.error(line, "the bounds exclude the cell's value. Widen them.")
        if action == "PL":
            # No cell can seem less than it can be, and none may be known to its last decimal.
            numbers[0] = min(numbers[0], room[cell])
            numbers[1] = unit if max(numbers) < unit else numbers[1]
        if action in ("C", "W"):
            numbers[0] = numbers[0] or 1.0
        if action in _ARRAYS:
            for name, number in zip(_ARRAYS[action], numbers, strict=True):
                new[name][same] = number
            continue
        same = same[~empty[same]]
        hides = action not in ("S", "P")
        if hides and new["must_publish"][same].any():
            raise source.error(
                line, "a cell cannot be both sensitive and published. Make it safe (S) first."
            )
        marks = (hides, not hides, action == "P", "a-priori file" if hides else "")
        for name, mark in zip(_MARKS, marks, strict=True):
            new[name][same] = mark
    return table.replace(**new, assessed=table.assessed)


def _has_action(width: int, fields: list[str]) -> bool:
    return any(field.strip(' "').upper() in _ACTIONS for field in fields[width:])


def _settings(
    source: TextFile, rows: list[tuple[int, list[str]]], width: int
) -> Iterator[tuple[int, str, list[float]]]:
    numerals = Numerals(source)
    for line, fields in rows:
        action, *words = fields[width:] or [""]
        action = action.upper()
        if action not in _ACTIONS:
            raise source.error(
                line,
                f"expected {counted(width, 'code')} and then one of the actions "
                f"{', '.join(_ACTIONS)}. The file has no header.",
            )
        count = _ACTIONS[action]
        if len(words) < count or any(words[count:]):
            raise source.error(line, f"the action {action} takes {counted(count, 'number')}.")
        numbers = [numerals.read(word, line, f"an argument of {action}") for word in words[:count]]
        if action in ("C", "W", "PL") and min(numbers) < 0:
            raise source.error(line, f"{action} takes no number below 0.")
        yield line, action, numbers
    numerals.finish()


def _locate(source: TextFile, labels: pd.Index, rows: list[tuple[int, list[str]]]) -> Ints:
    """Each row's cell. An empty code, or "Total", is a variable's first code: its total."""
    if isinstance(labels, pd.MultiIndex):
        levels, known = list(labels.levels), [np.asarray(c, np.int64) for c in labels.codes]
    else:
        levels, known = [labels], [np.arange(len(labels))]
    wanted = []
    for k, level in enumerate(levels):
        codes = [fields[k] for _, fields in rows]
        found = find_codes(level, codes)
        if not isinstance(level, pd.RangeIndex):
            found[(found < 0) & np.array([code in ("", "Total") for code in codes], bool)] = 0
        if (found < 0).any():
            raise source.error(
                rows[found.argmin()][0],
                f"the table has no such code of its variable {k + 1}, {labels.names[k]!r}. Check "
                "the order of the variables, and for a lost leading zero.",
            )
        wanted.append(found)
    cells = pd.MultiIndex.from_arrays(known).get_indexer(pd.MultiIndex.from_arrays(wanted))
    if (cells < 0).any():
        raise source.error(rows[cells.argmin()][0], "the table has no cell with these codes.")
    return cells


def _aliases(table: Table) -> dict[int, list[int]]:
    """For each cell that an equation makes equal to one other, all the cells equal to it."""
    matrix = table.matrix
    pairs = matrix[(np.diff(matrix.indptr) == 2) & (matrix.sum(axis=1) == 0) & (table.rhs == 0)]
    group = connected_components(abs(pairs).T @ abs(pairs), directed=False)[1]
    members: dict[int, list[int]] = {}
    tied = np.unique(pairs.indices).tolist()
    for cell in tied:
        members.setdefault(group[cell], []).append(cell)
    return {cell: members[group[cell]] for cell in tied}
