"""Writing the JJ format."""

from __future__ import annotations

import gzip
import io
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from privlearn._core.arrays import Mask
from privlearn._core.files import atomic_path
from privlearn._core.text import PathLike
from privlearn._core.validation import check_choice
from privlearn.exceptions import DataError, PrivacyWarning
from privlearn.tables._assess import assess
from privlearn.tables._base import TableResult
from privlearn.tables._problem import Problem
from privlearn.tables._table import as_table


def write_jj(table: Any, path: PathLike, *, rules: Any = None, dialect: str = "tauargus") -> None:
    """Write a table as a JJ file, whole or not at all. The file holds the confidential values.

    Parameters
    ----------
    table : Table, crosstab or result
        The result of a suppression is written with its hidden cells marked.
    path : str or path
        A name that ends in ``.gz`` is gzipped.
    rules : rule or list of rules, optional
        As for ``CellSuppressor``, with the same default.
    dialect : {"tauargus", "sdctable"}, default="tauargus"
        τ-ARGUS takes whole weights only, so others are scaled to run from 1 to 20,000.

    Notes
    -----
    The format has no labels, no attacker but the public, and no infinite bounds. Such a bound is
    written as 1.5 times the largest value, or further where a protection level needs it.
    """
    check_choice("dialect", dialect, ("tauargus", "sdctable"))
    hidden = None
    if isinstance(table, TableResult):
        table, hidden = table.table, getattr(table, "suppressed", None)
    table = as_table(table)
    if rules is not None or table.counts is not None or table.sensitive.any():
        table = assess(table, rules=rules)
    if table.attackers:
        warnings.warn(
            "A JJ file has no place for attackers with inside knowledge, so they are left out.",
            PrivacyWarning,
            stacklevel=2,
        )
    problem = table.to_problem(singletons=False)
    if (problem.sensitive & problem.must_publish).any():
        both = table.name_cells(problem.sensitive & problem.must_publish)
        raise DataError(f"The cells {both} are sensitive and must be published. Choose one.")
    with atomic_path(path) as draft, draft.open("wb") as raw:
        packed = str(path).lower().endswith(".gz")
        stream: Any = gzip.GzipFile("", "wb", 6, raw, mtime=0) if packed else raw
        with io.TextIOWrapper(stream, "ascii", newline="\n") as file:
            file.writelines(_lines(problem, hidden, dialect == "tauargus"))


def _lines(problem: Problem, hidden: Mask | None, argus: bool) -> Iterator[str]:
    values, weights, matrix = problem.values, problem.weights, problem.matrix
    if argus and ((matrix.data != np.rint(matrix.data)) | (np.abs(matrix.data) > 127)).any():
        raise DataError("τ-ARGUS takes whole coefficients up to 127. Use dialect='sdctable'.")
    if argus and ((weights != np.rint(weights)) | (weights >= 2**31)).any():
        weights = np.maximum(np.rint(weights * 20_000 / weights.max()), 1)
    far = 1.5 * np.abs(values).max()
    lower = np.minimum(-far, values - problem.lpl)
    lower = np.where(np.isinf(problem.lower), lower, problem.lower)
    upper = np.maximum(far, values + np.maximum(problem.upl, problem.spl))
    upper = np.where(np.isinf(problem.upper), upper, problem.upper)
    marks = [
        problem.sensitive,
        problem.must_publish,
        problem.sensitive if hidden is None else hidden,
    ]
    status = np.select(marks, ["u", "z", "m" if argus else "x"], "s")
    yield f"0\n{values.size}\n"
    columns = (values, weights, lower, upper, problem.lpl, problem.upl, problem.spl)
    for index, (mark, *numbers) in enumerate(zip(status, *columns, strict=True)):
        value, weight, *rest = map(_spell, numbers)
        yield f"{index} {value} {weight} {mark} {' '.join(rest)}\n"
    yield f"{matrix.shape[0]}\n"
    for rhs, start, end in zip(problem.rhs, matrix.indptr, matrix.indptr[1:], strict=False):
        terms = zip(
            matrix.indices[start:end].tolist(), matrix.data[start:end].tolist(), strict=True
        )
        total_first = sorted(terms, key=lambda term: term[1] > 0)
        spelt = " ".join(f"{cell} ({_spell(coefficient)})" for cell, coefficient in total_first)
        yield f"{_spell(rhs) if argus else float(rhs)} {end - start} : {spelt}\n"


def _spell(number: float) -> str:
    """The shortest digits that read back as ``number``."""
    return str(int(number)) if number.is_integer() else np.format_float_positional(number)
