"""What a user says of each table of a publication: its records, its title and its figures."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from privlearn._core.validation import check_choice, check_integer, check_number
from privlearn.exceptions import ParameterError
from privlearn.tables._tabulator import Tabulator


@dataclass(frozen=True)
class Percentage:
    """Each cell as a percentage of a total, computed from the two published figures.

    Parameters
    ----------
    of : {"row", "column", "total"}, default="row"
        The total of the cell's row, of its column, or of the whole table.
    decimals : int, default=1

    See Also
    --------
    Rate : For a numerator within each cell, or a population.
    """

    of: str = "row"
    _: KW_ONLY
    decimals: int = 1

    def __post_init__(self) -> None:
        check_choice("of", self.of, ("row", "column", "total"))
        _check_decimals(self.decimals)


@dataclass(frozen=True, eq=False, kw_only=True)
class Rate:
    """A rate, computed from published figures. Give ``where`` or ``population``.

    Parameters
    ----------
    where : dict, optional
        ``{column: code or list}``: the records of each cell that make the numerator. It is
        published beside the rate. It is protected as a cell, and so is the rest of the cell.
    population : frame or number, optional
        Public denominators: a column "population", and a column for each variable that they
        vary by. Each cell is the numerator of the rows that agree with it.
    label : str, optional
        What the numerator is published as. By default the rate's name and "(numerator)".
    per : float, default=100
    decimals : int, default=1

    See Also
    --------
    Percentage : For a share of a total.
    """

    where: Mapping[Hashable, Any] | None = None
    population: Any = field(default=None, repr=False)
    label: str | None = None
    per: float = 100
    decimals: int = 1

    def __post_init__(self) -> None:
        if (not self.where) == (self.population is None):
            raise ParameterError(
                "A rate needs one of where=, for a numerator within each cell, and population=."
            )
        _check_where(self.where)
        check_texts({"label": self.label}, ())
        check_number("per", self.per, above=0)
        _check_decimals(self.decimals)

    def _numerator_name(self, name: str) -> str:
        return self.label or f"{name} (numerator)"


@dataclass(frozen=True)
class SumOf:
    """The sum of a column over each cell's records.

    It is hidden wherever its cell is, and also where the rules for magnitudes need that.

    Parameters
    ----------
    column : str
    decimals : int, optional
        The decimals that a workbook shows. By default those of the data, up to 2.

    See Also
    --------
    MeanOf : The sum divided by the count.
    """

    column: Hashable
    _: KW_ONLY
    decimals: int | None = None

    def __post_init__(self) -> None:
        _check_decimals(0 if self.decimals is None else self.decimals)


@dataclass(frozen=True)
class MeanOf:
    """The mean of a column: its sum, protected like ``SumOf``, over the published count.

    Parameters
    ----------
    column : str
    decimals : int, default=1

    See Also
    --------
    SumOf : The sum itself.
    """

    column: Hashable
    _: KW_ONLY
    decimals: int = 1

    def __post_init__(self) -> None:
        _check_decimals(self.decimals)


Beside = Percentage | Rate | SumOf | MeanOf


@dataclass(frozen=True, eq=False)
class PublishedTable:
    """One table of a ``Publication``, with more than a ``Tabulator`` says.

    Parameters
    ----------
    tabulator : Tabulator
    title : str, optional
        By default the table's name.
    where : dict, optional
        ``{column: code or list}``: the part of the records to tabulate.
    cumulative : str, optional
        A variable of the table, along which to show running totals.
    figures : dict, optional
        ``{name: figure}``: a ``Percentage``, ``Rate``, ``SumOf`` or ``MeanOf`` beside each cell.
    label : str, optional
        The name of the cells' own figure. By default "count", or the column that is summed.
    notes : list of str
        Sentences to print with the table.

    See Also
    --------
    Publication : Protects many tables together.

    Examples
    --------
    >>> from privlearn import Tabulator
    >>> men = PublishedTable(Tabulator("town", "age"), title="Men", where={"sex": "M"})
    """

    tabulator: Tabulator
    _: KW_ONLY
    title: str | None = None
    where: Mapping[Hashable, Any] | None = None
    cumulative: Hashable = None
    figures: Mapping[str, Beside] = field(default_factory=dict)
    label: str | None = None
    notes: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.tabulator, Tabulator):
            raise ParameterError(
                "A table of a publication is a Tabulator, or a PublishedTable that holds one; got "
                f"a {type(self.tabulator).__name__}."
            )
        _check_where(self.where)
        if not isinstance(self.figures, Mapping) or not all(
            isinstance(name, str) and isinstance(one, Beside) for name, one in self.figures.items()
        ):
            raise ParameterError(
                "figures must be a dict from names to Percentage, Rate, SumOf or MeanOf."
            )
        check_texts({"title": self.title, "label": self.label}, self.notes)


def check_texts(texts: Mapping[str, Any], notes: Any) -> None:
    """Each of ``texts`` is text or None, and ``notes`` is a list of text."""
    for name, text in texts.items():
        if not (text is None or isinstance(text, str)):
            raise ParameterError(f"{name} must be text, in quotes.")
    if not isinstance(notes, (list, tuple)) or not all(isinstance(note, str) for note in notes):
        raise ParameterError('notes must be a list of sentences, such as ["Provisional."].')


def _check_where(where: Any) -> None:
    if where is not None and not isinstance(where, Mapping):
        raise ParameterError('where must give columns their codes, such as {"sex": "M"}.')


def _check_decimals(decimals: Any) -> None:
    if check_integer("decimals", decimals, at_least=0) > 12:
        raise ParameterError("decimals may be at most 12.")
