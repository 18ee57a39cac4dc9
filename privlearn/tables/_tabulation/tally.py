"""A summary of records that can be merged with another, and that a table is built from."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from privlearn._core.arrays import Floats, Ints
from privlearn._core.frames import Frame
from privlearn._core.validation import counted
from privlearn.exceptions import DataError, DataTypeError
from privlearn.tables._linking.provenance import Provenance, reference
from privlearn.tables._model.axis import MAX_SPARSE_CELLS, check_size
from privlearn.tables._model.contributions import KEY_RANGE
from privlearn.tables._model.hierarchy import MISSING
from privlearn.tables._model.numbers import MAX_DECIMALS, decimals_of
from privlearn.tables._model.rollup import group_rows

RECORDS, TOTAL, WEIGHTED_SIZE, NET, SIZE, WEIGHT = range(6)
"""The columns of ``Tally.sums``: the sums over records of 1, w x, w |x|, x, |x| and w."""


@dataclass(frozen=True)
class TallyPlan:
    """Which columns to tally, by name or position, and how."""

    variables: tuple[Any, ...]
    values: Any
    weight: Any
    contributor: Any
    signed: bool
    dropna: bool
    n_largest: int
    frequency: Any = None
    distinct: bool = False
    nested_in: tuple[tuple[Any, tuple[Any, ...]], ...] = ()
    record_key: Any = None

    @property
    def coarser(self) -> list[Any]:
        """The columns that only give a variable its hierarchy. They follow the variables."""
        return [column for _, columns in self.nested_in for column in columns]


@dataclass(frozen=True, eq=False, repr=False)
class Largest:
    """Contributions with their weights, sorted by group and then by falling size.

    ``shape`` is the number of groups, and the number of places to fill in each.
    """

    group: Ints
    sizes: Floats
    weights: Floats
    shape: tuple[int, int]

    def places(self) -> Floats:
        """Each group's places, filled by weight.

        100 with a weight of 1.5, and then 80, fill two places with 100 and 0.5 x 100 + 0.5 x 80.
        """
        weights = np.minimum(self.weights, self.shape[1])
        end = pd.Series(weights).groupby(self.group).cumsum().to_numpy()
        places = np.zeros(self.shape)
        for k in range(self.shape[1]):
            share = np.maximum(np.minimum(end, k + 1) - np.maximum(end - weights, k), 0)
            places[:, k] = np.bincount(self.group, share * self.sizes, minlength=self.shape[0])
        return places


def largest_by(group: Ints, sizes: Floats, weights: Floats, shape: tuple[int, int]) -> Largest:
    """Each group's largest sizes, until their weights fill ``shape[1]`` places."""
    order = np.argsort(-sizes)
    order = order[np.argsort(group[order], kind="stable")]
    order = order[sizes[order] > 0]
    group, weights = group[order], np.broadcast_to(weights, sizes.shape)[order]
    filled = pd.Series(np.minimum(weights, shape[1])).groupby(group).cumsum().to_numpy()
    top = filled - np.minimum(weights, shape[1]) < shape[1]
    return Largest(group[top], sizes[order[top]], weights[top], shape)


@dataclass(frozen=True, eq=False, repr=False)
class Tally:
    """One entry for each occupied cell or, with contributor ids, for each contributor to it.

    Attributes
    ----------
    codes : list of lists
        Each variable's codes.
    orders : list
        The order of a categorical variable's codes, and None for another.
    keys : array of shape (n_entries, n_variables)
        Positions in ``codes``.
    ids : array or None
        A hash of each entry's contributor.
    largest : Largest or None
        Without ids, the largest contributions to each entry.
    decimals : int or None
        The decimals of the weighted values.
    key_sums : array or None
        The sum of each entry's record keys.
    """

    names: list[Hashable]
    codes: list[list[Hashable]]
    orders: list[list[Hashable] | None]
    keys: Ints
    ids: Ints | None
    sums: Floats
    largest: Largest | None
    decimals: int | None
    provenance: Provenance | None = None
    key_sums: Ints | None = None


def tally(data: Any, recipe: TallyPlan, *, traced: bool = False) -> Tally:
    frame = Frame.of(data)

    def column(key: Any, parameter: str) -> pd.Series:
        return frame.column(frame.locate([key], parameter)[0])

    variables = [frame.column(k) for k in frame.locate(recipe.variables, "index or columns")]
    kept: Any = slice(None)
    if recipe.dropna:
        kept = ~np.any([variable.isna().to_numpy() for variable in variables], axis=0)
    variables += [column(key, "nested_in") for key in recipe.coarser]
    codes, positions = zip(*map(factorize, variables), strict=True)
    keys = np.array(positions).T[kept]  # each variable's positions stay together in memory
    x = w = n = np.ones(1)
    if recipe.frequency is not None:
        n = _numbers(column(recipe.frequency, "frequency")[kept], "frequency")
        if (wrong := (n < 0) | (n != np.rint(n))).any():
            raise DataError(
                f"The frequency {recipe.frequency!r} is negative or not whole in "
                f"{counted(wrong.sum(), 'row')}. Correct it; for sampling weights, use weight=."
            )
    if recipe.values is not None:
        x = _numbers(column(recipe.values, "values")[kept], "values")
        if not recipe.signed and (x < 0).any():
            raise DataError(
                f"The column {recipe.values!r} is negative in {counted((x < 0).sum(), 'row')}. "
                "Pass signed=True to judge contributions by their absolute size."
            )
    if recipe.weight is not None:
        w = _numbers(column(recipe.weight, "weight")[kept], "weight")
        if (w <= 0).any():
            raise DataError(
                f"The weight {recipe.weight!r} is not above 0 in "
                f"{counted((w <= 0).sum(), 'row')}. Correct or drop those rows."
            )
    ids = None
    if recipe.contributor is not None:
        ids = _hashed(column(recipe.contributor, "contributor")[kept])
    group, first = group_rows([*keys.T, *([] if ids is None else [ids])])
    with np.errstate(over="ignore"):  # the table refuses what is too large
        terms = [n, n * w * x, n * w * np.abs(x), n * x, n * np.abs(x), n * w]
    rows_in = np.bincount(group, minlength=len(first))
    sums = np.column_stack(
        [
            rows_in * term[0] if len(term) == 1 else _sum_by(group, term, len(first))
            for term in terms
        ]
    )
    largest = None
    if recipe.values is not None and ids is None:
        largest = largest_by(group, np.abs(x), w, (len(first), recipe.n_largest))
    key_sums = None
    if recipe.record_key is not None:
        own_keys = _record_keys(column(recipe.record_key, "record_key")[kept])
        key_sums = add_keys(group, own_keys, len(first))
    names, provenance = [variable.name for variable in variables], None
    if traced:
        rows = keys if recipe.frequency is None else keys[n > 0]
        own = {
            names[k]: rows[:, k].astype(np.min_scalar_type(len(codes[k])))
            for k in range(len(recipe.variables))
        }
        provenance = Provenance(reference(data), dict(zip(names, codes, strict=True)), own)
    return Tally(
        names,
        list(codes),
        [_order(variable) for variable in variables],
        keys[first],
        None if ids is None else ids[first],
        sums,
        largest,
        _product_decimals(decimals_of(x), decimals_of(w)),
        provenance,
        key_sums,
    )


def merge(one: Tally, other: Tally) -> Tally:
    codes, moved = [], []
    for own, new, positions in zip(one.codes, other.codes, other.keys.T, strict=True):
        place = {code: k for k, code in enumerate(dict.fromkeys([*own, *new]))}
        codes.append(list(place))
        moved.append(np.array([place[code] for code in new], dtype=np.int64)[positions])
    keys = np.concatenate([one.keys, np.column_stack(moved)])
    ids = None if one.ids is None or other.ids is None else np.concatenate([one.ids, other.ids])
    group, first = group_rows([*keys.T, *([] if ids is None else [ids])])
    largest = None
    if one.largest is not None and other.largest is not None:
        largest = largest_by(
            group[np.r_[one.largest.group, len(one.keys) + other.largest.group]],
            np.r_[one.largest.sizes, other.largest.sizes],
            np.r_[one.largest.weights, other.largest.weights],
            (len(first), one.largest.shape[1]),
        )
    if ids is None:
        check_size(len(first), MAX_SPARSE_CELLS)
    key_sums = None
    if one.key_sums is not None and other.key_sums is not None:
        key_sums = add_keys(group, np.r_[one.key_sums, other.key_sums], len(first))
    both = [one.decimals, other.decimals]
    return replace(
        one,
        codes=codes,
        orders=[a if a == b else None for a, b in zip(one.orders, other.orders, strict=True)],
        keys=keys[first],
        ids=None if ids is None else ids[first],
        sums=sum_rows(group, np.concatenate([one.sums, other.sums]), len(first)),
        largest=largest,
        key_sums=key_sums,
        decimals=None if None in both else max(d or 0 for d in both),
    )


def occupied(tally: Tally, at: Ints) -> tuple[Tally, Ints]:
    """The tally and its entries' rows ``at``, without those that have a frequency of 0."""
    kept = tally.sums[:, RECORDS] > 0
    if not kept.any():
        raise DataError("There is no record to count, so a sparse table would have no cell.")
    if kept.all():
        return tally, at
    ids = None if tally.ids is None else tally.ids[kept]
    return replace(tally, keys=tally.keys[kept], ids=ids, sums=tally.sums[kept]), at[kept]


def sum_rows(group: Ints, rows: Floats, n_groups: int) -> Floats:
    return np.column_stack([_sum_by(group, column, n_groups) for column in rows.T])


def add_keys(group: Ints, keys: Ints, n_groups: int) -> Ints:
    """Sums in integers, which do not depend on the order of the rows or on their chunks."""
    sums = np.zeros(n_groups, dtype=np.int64)
    np.add.at(sums, group, keys)
    return sums


def _record_keys(column: pd.Series) -> Ints:
    """Whole keys as they are, and those between 0 and 1 on the scale of ``KEY_RANGE``."""
    plain = isinstance(column.dtype, np.dtype) and column.dtype.kind in "iu"
    keys = column.to_numpy() if plain else _numbers(column, "record_key")
    least, most = keys.min(initial=0), keys.max(initial=0)
    if least >= 0 and most < 1:
        return np.floor(keys * float(KEY_RANGE)).astype(np.int64)
    if least < 0 or most >= KEY_RANGE or not (plain or (keys == np.rint(keys)).all()):
        raise DataError(
            f"The record keys in {column.name!r} must all be whole numbers from 0 to 2**32 - 1, or "
            "all be at least 0 and below 1."
        )
    return keys.astype(np.int64, copy=False)


def _sum_by(group: Ints, terms: Floats, n_groups: int) -> Floats:
    return np.asarray(np.bincount(group, terms, minlength=n_groups), dtype=np.float64)


def factorize(column: pd.Series) -> tuple[list[Hashable], Ints]:
    """The distinct codes, with a last one for the missing, and each row's position among them."""
    try:
        positions, distinct = pd.factorize(column)
    except TypeError:
        raise DataTypeError(
            f"The column {column.name!r} holds lists or other values that cannot be labels. "
            "Convert it to text."
        ) from None
    codes = distinct.tolist()
    if MISSING not in codes:
        codes.append(MISSING)
    if positions.min(initial=0) < 0:
        positions = np.where(positions < 0, codes.index(MISSING), positions)
    return codes, positions


def _order(column: pd.Series) -> list[Hashable] | None:
    return column.cat.categories.tolist() if isinstance(column.dtype, pd.CategoricalDtype) else None


def _numbers(column: pd.Series, parameter: str) -> Floats:
    kinds = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")
    if pd.api.types.infer_dtype(column, skipna=True) not in kinds:
        raise DataTypeError(
            f"{parameter} names the column {column.name!r}, which does not hold numbers. Convert "
            "it with pd.to_numeric."
        )
    numbers = column.to_numpy(dtype=np.float64, na_value=np.nan)
    if not np.isfinite(numbers).all():
        raise DataError(
            f"The column {column.name!r} is missing or infinite in "
            f"{counted((~np.isfinite(numbers)).sum(), 'row')}. Fill those in, or drop the rows."
        )
    return numbers


def _hashed(column: pd.Series) -> Ints:
    """A number for each id, the same in every chunk and table, whatever the column's dtype."""
    if column.isna().any():
        raise DataError(
            f"The contributor {column.name!r} is missing in {counted(column.isna().sum(), 'row')}. "
            "Give each of those rows an id; one id for all of them is the cautious choice."
        )
    codes, positions = factorize(column)
    text = [str(int(c) if isinstance(c, float) and c.is_integer() else c) for c in codes]
    hashes = pd.util.hash_array(np.array(text, dtype=object), categorize=False)
    return (hashes >> np.uint64(1)).astype(np.int64)[positions]


def _product_decimals(one: int | None, other: int | None) -> int | None:
    if one is None or other is None or one + other > MAX_DECIMALS:
        return None
    return one + other
