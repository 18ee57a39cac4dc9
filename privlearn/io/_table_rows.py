"""Cutting a crosstab out of its file: without the title, the notes and the empty columns."""

from __future__ import annotations

from privlearn.exceptions import SizeLimitError
from privlearn.io import _header, _stacking
from privlearn.io._grid import Grid, Row
from privlearn.io._options import Options, caution


def table_rows(grid: Grid, options: Options, most_cells: int) -> list[Row]:
    """The rows from the header to the last of the table, without its empty columns."""
    rows, size = [], 0
    for row in grid.rows():
        if row.line >= (options.header_row or 1):
            rows.append(row)
            size += len(row.cells)
        if size > 2 * most_cells:
            raise SizeLimitError(
                f"{grid.path} has over {most_cells:,} cells, the limit for a table. If the rows "
                "are records, tabulate them."
            )
    _header.check_start(grid, rows, options.header_row)
    if options.header_row is None:
        rows = _header.skip_title(rows, spanning=True)
    if options.first_row is not None:
        _header.check_first_row(grid, rows[0], options.first_row)
    margin = min(next(k for k, cell in enumerate(row.cells) if cell) for row in rows)
    rows = [row._replace(cells=row.cells[margin:]) for row in rows]
    footer = options.footer_rows
    if footer is None:
        footer = _header.count_notes(rows, {r.line for r in rows if len(r.cells) < rows[0].filled})
        if any(row.cells[0] != "```" for row in rows[len(rows) - footer :]):
            problem = "notes begin here, and were left out. If they are rows, give footer_rows=0."
            caution(grid.about(rows[-footer].line, problem))
    rows = rows[: max(len(rows) - footer, 1)]
    width = max(len(row.cells) for row in rows)
    used = [k for k in range(width) if any(row.cell(k) for row in rows)]
    _stacking.check_not_side_by_side(grid, rows, used)
    for row in rows[1:]:
        heading = len(row.cells) == 1 and row is not rows[-1]
        if (len(row.cells) <= used[-1] and not heading) or any(row.cells[len(rows[0].cells) + 1 :]):
            raise grid.error(
                row.line,
                "the rows differ in their number of fields. Add the missing ones, put quotes "
                "around what holds the separator, or leave out notes with footer_rows=.",
            )
    return [row._replace(cells=[row.cell(k) for k in used]) for row in rows]
