"""The settings that settle what a file leaves open."""

from __future__ import annotations

import codecs
import warnings
from dataclasses import dataclass, fields
from typing import Any

from privlearn._core.validation import check_choice, check_integer, listing, suggestion
from privlearn.exceptions import ParameterError

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}


class FileWarning(UserWarning):
    """A file was read in the likelier of two ways, or some of it was left out."""


def caution(message: str) -> None:
    warnings.warn(message, FileWarning, stacklevel=3)


@dataclass(frozen=True)
class Options:
    """The options that both readers take. None leaves one to the reader."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    header_row: int | None = None
    footer_rows: int | None = None
    line_breaks: bool = False
    first_row: int | None = None
    hidden: str | None = None

    @classmethod
    def of(cls, given: dict[str, Any]) -> Options:
        known = [field.name for field in fields(cls)]
        for name in given:
            if name not in known:
                raise ParameterError(
                    f"{name!r} is not an option of the reader.{suggestion(name, known)} The "
                    f"options for any file are {listing(known)}."
                )
        separator = given.get("separator")
        if isinstance(separator, str):
            given = given | {"separator": _SEPARATOR_NAMES.get(separator, separator)}
        return cls(**given)

    def __post_init__(self) -> None:
        separator = self.separator
        if separator is not None and not (
            isinstance(separator, str)
            and len(separator) == 1
            and separator.isascii()
            and not separator.isalnum()
            and separator not in '"\r\n\0'
        ):
            raise ParameterError("separator must be one character, such as ';', or 'tab'.")
        check_choice("line_breaks", self.line_breaks, (True, False))
        check_choice("decimal", self.decimal, (None, ".", ","))
        if self.encoding is not None:
            try:
                "".encode(codecs.lookup(self.encoding).name)
            except (LookupError, TypeError):
                raise ParameterError(
                    "encoding must name a text encoding, such as 'utf-8' or 'cp1250'."
                ) from None
        if self.sheet is not None and not isinstance(self.sheet, str):
            raise ParameterError("sheet must be the name of a sheet.")
        if self.header_row is not None:
            check_integer("header_row", self.header_row, at_least=1)
        check_choice("hidden", self.hidden, (None, "read", "skip"))
        if self.first_row is not None:
            check_integer("first_row", self.first_row, at_least=2)
        if self.footer_rows is not None:
            check_integer("footer_rows", self.footer_rows, at_least=0)
