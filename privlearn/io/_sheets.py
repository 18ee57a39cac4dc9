"""Every table in a workbook, a file or a folder, with its place, and all that is no table."""

from __future__ import annotations

import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from privlearn.exceptions import PrivlearnError
from privlearn.io._delimited import DelimitedGrid
from privlearn.io._excel import ExcelGrid, _workbook_file
from privlearn.io._grid import Grid, Row
from privlearn.io._options import FileWarning, Options
from privlearn.io._paths import format_to_read
from privlearn.io._tables import table_in

_TEXT = (".csv", ".tsv", ".txt", ".gz")
_UNSEEN = {
    "chart": "charts",
    "media/": "pictures",
    "comments": "comments",
    "pivotCache": "the data behind pivot tables",
    "externalLink": "links to other workbooks",
    "embeddings/": "embedded files",
    "drawings/drawing": "drawings",
}
_MOST_CELLS = 2_000_000
_DEEPEST = 3


@dataclass(frozen=True, eq=False, repr=False)
class PlacedTable:
    """A frame, with the row (from 1) and column (from 0) of the sheet for each of its own."""

    frame: Any
    lines: list[int]
    columns: list[int]


@dataclass(eq=False, repr=False)
class SheetContents:
    """``name`` is None for a file without sheets. ``rest`` has the cells outside every table."""

    path: Path
    name: str | None
    rows: list[Row] = field(default_factory=list)
    tables: list[PlacedTable] = field(default_factory=list)
    rest: list[tuple[int, int, str]] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


class PartGrid(Grid):
    """Some rows of another grid."""

    def __init__(self, grid: Grid, rows: Sequence[Row]) -> None:
        self.path, self.unit, self.usual_decimal = grid.path, grid.unit, grid.usual_decimal
        self._rows = rows

    def rows(self) -> Iterator[Row]:
        return iter(self._rows)


def sheet_names(path: Path, kind: str) -> list[str]:
    """All sheets of cells, the hidden ones too."""
    with _workbook_file(path) as (file, _):
        if kind == "excel":
            from openpyxl import load_workbook

            with closing(load_workbook(file, read_only=True)) as book:
                return [sheet.title for sheet in book.worksheets]
        from python_calamine import CalamineWorkbook

        file.seek(0)
        with closing(CalamineWorkbook.from_filelike(file)) as other:
            return list(other.sheet_names)


def read_sheets(path: Path, options: Options, **settings: Any) -> Iterator[SheetContents]:
    """The contents of each sheet of a file. Nothing is raised: what fails is among the faults."""
    try:
        kind = format_to_read(path)
        if kind == "text" and path.name.lower().endswith(_TEXT):
            names: Sequence[str | None] = [None]
        elif kind in ("excel", "spreadsheet"):
            names = sheet_names(path, kind)
        else:
            yield SheetContents(path, None, faults=["Only CSV files and workbooks are checked."])
            return
    except (PrivlearnError, OSError, zipfile.BadZipFile) as error:
        yield SheetContents(path, None, faults=[_reason(error, path)])
        return
    if kind != "text" and (unseen := _unseen_parts(path)):
        yield SheetContents(path, None, faults=[f"Not checked: its {', '.join(unseen)}."])
    for name in names if options.sheet is None else [options.sheet]:
        sheet, own = SheetContents(path, name), replace(options, sheet=name, hidden="read")
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", FileWarning)  # what is left out is listed instead
                grid = _grid(path, kind, own)
                _fill(sheet, grid, own, settings)
        except (PrivlearnError, OSError) as error:
            sheet.faults.append(_reason(error, path))
        yield sheet


def _grid(path: Path, kind: str, options: Options) -> Grid:
    if kind == "text":
        return DelimitedGrid(path, options)
    return ExcelGrid(path, kind, options, records=False)


def _fill(sheet: SheetContents, grid: Grid, options: Options, settings: dict[str, Any]) -> None:
    size = 0
    for row in grid.rows():
        if (size := size + len(row.cells)) > _MOST_CELLS:
            sheet.faults.append(f"It has over {_MOST_CELLS:,} cells, and was not checked.")
            return
        sheet.rows.append(row)
    waiting, read = [(sheet.rows, 0)] * bool(sheet.rows), set[tuple[int, int]]()
    while waiting:
        rows, depth = waiting.pop(0)
        if not _has_figures(rows):
            continue
        try:
            frame, layout = table_in(PartGrid(grid, rows), options, published=True, **settings)
        except PrivlearnError as error:
            parts = _cut(rows) if depth < _DEEPEST else []
            waiting += [(part, depth + 1) for part in parts]
            if not parts:
                sheet.faults.append(_reason(error, sheet.path))
                read |= {(row.line, k) for row in rows for k in range(len(row.cells))}
            continue
        by_line = {row.line: row for row in rows}
        span = [row for row in rows if layout.head[0].line <= row.line <= layout.body[-1].line]
        width, n = max(len(row.cells) for row in span), len(layout.row_names)
        used = [k for k in range(width) if any(row.cell(k) for row in span)]
        columns = used[-len(layout.columns) :]
        if any([by_line[r.line].cell(k) for k in columns] != r.cells[n:] for r in layout.body):
            columns = used[: len(columns)]  # the labels stand last
        sheet.tables.append(PlacedTable(frame, [row.line for row in layout.body], columns))
        read |= {(row.line, k) for row in span for k in used}
        if settings["label_columns"] is None:  # a number that was taken for a label may be a count
            labels = [(row, k) for row in span for k in used if k not in columns]
            read -= {(row.line, k) for row, k in labels if row.cell(k).isdigit()}
    cells = ((row.line, k, text) for row in sheet.rows for k, text in enumerate(row.cells))
    sheet.rest = [cell for cell in cells if cell[2] and cell[:2] not in read]
    for column in {k for _, k, _ in sheet.rest}:  # lines that are numbered 1, 2, 3 count nobody
        own = [cell for cell in sheet.rest if cell[1] == column and cell[2].isdigit()]
        if len(own) > 2 and all(text == str(n) for n, (_, _, text) in enumerate(own, 1)):
            sheet.rest = sorted(set(sheet.rest) - set(own))


def _has_figures(rows: Sequence[Row]) -> bool:
    """Whether some cell after another starts like a figure. Text is looked at separately."""
    beside = (cell for row in rows for cell in list(filter(None, row.cells))[1:])
    return any(re.fullmatch(r"[-+<>\u2264]?\s*\d[^a-zA-Z]*", cell) for cell in beside)


def _cut(rows: Sequence[Row]) -> list[list[Row]]:
    """The parts between blank rows, or else between blank columns. None if it is one piece."""
    starts = [k + 1 for k, (row, below) in enumerate(pairwise(rows)) if below.line > row.line + 1]
    if starts:
        return [list(rows[a:b]) for a, b in pairwise([0, *starts, len(rows)])]
    width = max(len(row.cells) for row in rows)
    used = [k for k in range(width) if any(row.cell(k) for row in rows)]
    edges = [after for before, after in pairwise(used) if after > before + 1]
    parts = [
        [row._replace(cells=[row.cell(k) * (a <= k < b) for k in range(width)]) for row in rows]
        for a, b in pairwise([0, *edges, width] if edges else [])
    ]
    return [[row for row in part if row.filled] for part in parts]


def _unseen_parts(path: Path) -> list[str]:
    if not zipfile.is_zipfile(path):
        return []
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
    return [what for part, what in _UNSEEN.items() if any(part in name for name in names)]


def _reason(error: Exception, path: Path) -> str:
    text = str(error).replace(f"{path}, ", "").replace(str(path), "The file")
    return text[:1].upper() + text[1:]
