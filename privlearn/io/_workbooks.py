"""What the libraries for workbooks have in common, and what they leave unread."""

from __future__ import annotations

import datetime as dt
import posixpath
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from xml.parsers import expat

from privlearn.io._grid import PADDING


@dataclass(repr=False)
class Page:
    """One sheet. Rows and columns count from 0.

    Attributes
    ----------
    rows : list of list of str
    indents : dict
        For a row, the indentation of its first cell that holds anything.
    merged : list of tuple
        The first row, the last row and the first column of each merged range.
    hidden_rows, hidden_columns : list of range
    """

    rows: list[list[str]]
    indents: dict[int, str] = field(default_factory=dict)
    merged: list[tuple[int, int, int]] = field(default_factory=list)
    hidden_rows: list[range] = field(default_factory=list)
    hidden_columns: list[range] = field(default_factory=list)


def cell_text(value: Any, decimal: str) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    if isinstance(value, float):
        text = repr(value).replace(".", decimal)
        # With a fourth decimal, 1.234 cannot be taken for a number with a thousands point.
        return text + "0" if text[-4:-3] == decimal and "e" not in text else text
    if isinstance(value, dt.datetime) and value.time() == dt.time():
        return value.date().isoformat()
    return str(value).strip(PADDING)


def add_xlsx_layout(page: Page, archive: zipfile.ZipFile, sheet: str) -> None:
    """Merged and hidden cells, which openpyxl gives only if it builds the whole workbook."""
    from openpyxl.utils import range_boundaries

    book = next(
        _part("", link["Target"])
        for link in _elements(archive, "_rels/.rels", "Relationship")
        if link["Type"].endswith("/officeDocument")
    )
    folder, name = posixpath.split(book)
    key = next(s["id"] for s in _elements(archive, book, "sheet") if s["name"] == sheet)
    links = _elements(archive, posixpath.join(folder, "_rels", f"{name}.rels"), "Relationship")
    row = 0

    def visit(tag: str, has: dict[str, str]) -> None:
        nonlocal row
        hidden = has.get("hidden") in ("1", "true")
        if tag == "row":
            row = int(has.get("r", row + 1))
            if hidden:
                page.hidden_rows.append(range(row - 1, row))
        elif tag == "col" and hidden:
            page.hidden_columns.append(range(int(has["min"]) - 1, int(has["max"])))
        elif tag == "mergeCell":
            left, top, _, bottom = range_boundaries(has["ref"])
            if left and top and bottom:
                page.merged.append((top - 1, bottom - 1, left - 1))

    target = next(link["Target"] for link in links if link["Id"] == key)
    _scan(archive, _part(folder, target), {"row", "col", "mergeCell"}, visit)


def add_ods_layout(page: Page, archive: zipfile.ZipFile, sheet: str) -> None:
    """Merged and hidden cells, which calamine does not give."""
    inside, row, rows, columns, cells = False, 0, 0, 0, 0

    def visit(tag: str, has: dict[str, str]) -> None:
        nonlocal inside, row, rows, columns, cells
        if tag == "table":
            inside = has.get("name") == sheet
        if tag == "table" or not inside:
            return
        hidden = has.get("visibility", "visible") != "visible"
        repeats = int(has.get("number-rows-repeated", has.get("number-columns-repeated", 1)))
        if tag == "table-row":
            row, rows, cells = rows, rows + repeats, 0
            page.hidden_rows += [range(row, rows)] * hidden
        elif tag == "table-column":
            page.hidden_columns += [range(columns, columns + repeats)] * hidden
            columns += repeats
        else:
            if (span := int(has.get("number-rows-spanned", 1))) > 1:
                page.merged.append((row, row + span - 1, cells))
            cells += repeats

    tags = {"table", "table-row", "table-column", "table-cell", "covered-table-cell"}
    _scan(archive, "content.xml", tags, visit)


def _part(folder: str, target: str) -> str:
    return posixpath.normpath(posixpath.join("/", folder, target)).lstrip("/")


def _elements(archive: zipfile.ZipFile, part: str, tag: str) -> list[dict[str, str]]:
    found: list[dict[str, str]] = []
    _scan(archive, part, {tag}, lambda _, has: found.append(has))
    return found


def _scan(
    archive: zipfile.ZipFile,
    part: str,
    tags: set[str],
    visit: Callable[[str, dict[str, str]], None],
) -> None:
    """Visit the elements called ``tags``, with no prefix on any name, and keep none."""

    def start(name: str, attributes: dict[str, str]) -> None:
        if (tag := name.rpartition(":")[2]) in tags:
            visit(tag, {key.rpartition(":")[2]: value for key, value in attributes.items()})

    def refuse(*_: Any) -> None:
        raise ValueError("A workbook declares no entities.")

    parser = expat.ParserCreate()
    parser.StartElementHandler, parser.EntityDeclHandler = start, refuse
    with archive.open(part) as file:
        parser.ParseFile(file)
