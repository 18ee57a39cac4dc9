"""A copy of checked tables in which the cells at fault stand out."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from privlearn._core.files import atomic_path
from privlearn.exceptions import ParameterError
from privlearn.io._excel import _workbook_file
from privlearn.io._paths import check_outputs, require_excel
from privlearn.io._sheets import SheetContents

_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")


def address(line: int, column: int) -> str:
    """The spreadsheet's name for the cell in row ``line``, from 1, and ``column``, from 0."""
    letters, column = "", column + 1
    while column:
        column, letter = divmod(column - 1, 26)
        letters = chr(ord("A") + letter) + letters
    return f"{letters}{line}"


def check_highlighted_path(path: Path, inputs: Any) -> None:
    if path.suffix.lower() != ".xlsx":
        raise ParameterError(f"The highlighted copy is a workbook. End {path} in .xlsx.")
    require_excel()
    check_outputs([path], inputs)


def write_highlighted(
    path: Path,
    sheets: Mapping[tuple[str, str], SheetContents],
    findings: pd.DataFrame,
    unread: pd.DataFrame,
    verdict: str,
) -> None:
    """One .xlsx workbook keeps its formats. Other files become a sheet each, of their text."""
    files = {sheet.path for sheet in sheets.values()}
    check_highlighted_path(path, files)
    from openpyxl import Workbook, load_workbook
    from openpyxl.comments import Comment
    from openpyxl.styles import Font, PatternFill

    filled = {place: sheet for place, sheet in sheets.items() if sheet.rows}
    if len(files) == 1 and filled and (only := files.pop()).suffix.lower() == ".xlsx":
        with _workbook_file(only) as (file, _):
            book = load_workbook(file)
        pages = {place: book[place[1]] for place in filled}
    else:
        book, pages = Workbook(), {}
        book.remove(book.active)
        for place, sheet in filled.items():
            title = re.sub(r"[][\\/*?:'\x00-\x1f]", " ", place[1] or sheet.path.stem)[:27]
            pages[place] = page = book.create_sheet(title.strip() or "Table")
            for row in sheet.rows:
                _write_row(page, row.line, row.cells)
    for file, name, cell, finding in findings.itertuples(index=False):
        page = pages[file, name]
        page[cell].fill = PatternFill("solid", fgColor="FFC7CE")
        page[cell].comment = Comment(_CONTROL.sub(" ", finding), "privlearn")
        page.sheet_state, page.sheet_properties.tabColor = "visible", "C00000"
    listed = book.create_sheet("Audit", 0)
    rows = [[verdict], ["File", "Sheet", "Cell", "Finding"], *findings.to_numpy().tolist()]
    rows += [[file, name, "", f"Not checked: {why}"] for file, name, why in unread.to_numpy()]
    for line, cells in enumerate(rows, 1):
        _write_row(listed, line, cells)
    for heading in (*listed[1], *listed[2]):
        heading.font = Font(bold=True)
    for letter, width in zip("ABCD", (28, 24, 8, 90), strict=True):
        listed.column_dimensions[letter].width = width
    for page in book.worksheets:
        page.sheet_view.tabSelected = page is listed
    book.active = 0
    with atomic_path(path) as draft:
        book.save(draft)


def _write_row(page: Any, line: int, texts: list[str]) -> None:
    for column, text in enumerate(texts, 1):
        if re.fullmatch(r"0|[1-9][0-9]{0,14}", text):
            page.cell(line, column, int(text))
        elif text:
            page.cell(line, column, _CONTROL.sub(" ", text)).data_type = "s"  # never a formula
