"""The columns of a release in each output mode, and the tables that describe a fit."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TypeVar

import pandas as pd
from narwhals.dependencies import is_polars_dataframe

from privlearn._core.arrays import Ints
from privlearn._core.frames import Column, Frame
from privlearn.tv._model import Model, posteriors
from privlearn.tv._records import Roles
from privlearn.tv._values import NUMBER, kind_of, own_categories

T = TypeVar("T")


def released_labels(model: Model, private: Sequence[Hashable]) -> list[Hashable]:
    if model.settings.output == "posterior":
        return [f"state_{k}" for k in range(len(model.prior))]
    return ["release"] if model.settings.output == "label" else list(private)


def released_columns(
    model: Model, outputs: Ints, frame: Frame, inputs: Sequence[pd.Series], sources: Sequence[int]
) -> list[Column]:
    """Every value comes from the model's tables, by output. None comes from ``inputs``."""
    labels = released_labels(model, [column.name for column in inputs])
    if model.settings.output == "label":
        return [Column(labels[0], outputs)]
    if model.settings.output == "posterior":
        table = posteriors(model.prior, model.channel).T
        return [Column(label, row[outputs]) for label, row in zip(labels, table, strict=True)]
    return [
        column_like(values, given, source, frame, outputs)
        for values, given, source in zip(_shown(model)[1], inputs, sources, strict=True)
    ]


def column_like(
    values: pd.Series, given: pd.Series, source: int, frame: Frame, rows: Ints | None = None
) -> Column:
    """``values``, or those at ``rows``, as a released column of the type of the input ``given``."""
    # polars would share the raw column's categories. pyarrow lists those that it is given.
    declared = is_polars_dataframe(frame.native) and _both_categorical(values, given)
    if declared:  # an Enum keeps its order, and a Categorical is read as sorted
        places = given.cat.categories.get_indexer(values.cat.categories)
        if (places >= 0).all() and not values.cat.ordered:
            values = values.cat.reorder_categories(values.cat.categories[places.argsort()])
    like = source if _fits(values, given) else None
    return Column(
        given.name, values.array if rows is None else values.array.take(rows), like, declared
    )


def in_categories_of(given: pd.Series, values: pd.Series, frame: Frame) -> pd.Series:
    """``values`` in the very dtype of a pandas categorical column, if that lists them all."""
    if (
        isinstance(frame.native, pd.DataFrame)
        and _both_categorical(values, given)
        and values.cat.categories.isin(given.cat.categories).all()
    ):
        return values.cat.set_categories(given.cat.categories, ordered=given.cat.ordered)
    return values


def _both_categorical(first: pd.Series, second: pd.Series) -> bool:
    return all(isinstance(column.dtype, pd.CategoricalDtype) for column in (first, second))


def _shown(model: Model) -> list[tuple[pd.Series, ...]]:
    """The values of the states and of the outputs, in dtypes that list nothing else."""
    return list(zip(*map(own_categories, model.state_values, model.output_values), strict=True))


def _fits(values: pd.Series, given: pd.Series) -> bool:
    """Whether a polars or pyarrow column of ``given``'s type can hold ``values`` unchanged."""
    if isinstance(given.dtype, pd.CategoricalDtype):
        return isinstance(values.dtype, pd.CategoricalDtype)
    if given.dtype == object and given.isna().all():
        return values.dtype.kind == "O"
    if kind_of(values) == NUMBER:
        same_size = getattr(values.dtype, "itemsize", 0) == getattr(given.dtype, "itemsize", 0)
        return values.dtype.kind == given.dtype.kind and same_size
    return kind_of(values) == kind_of(given) and values.dtype.kind == given.dtype.kind


def arrange(model: Model, roles: Roles, released: Sequence[T], passed: Sequence[T]) -> list[T]:
    """Values keep the input's order. Other outputs come before the passed-through columns."""
    columns = [*released, *passed]
    if model.settings.output != "values":
        return columns
    positions = [*roles.private, *roles.passed]
    return [columns[k] for k in sorted(range(len(columns)), key=positions.__getitem__)]


def tables(
    model: Model, labels: Sequence[Hashable]
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """The states, the outputs and the channel, which is labelled by values where they name it."""
    frames = []
    for name, values in zip(("state", "output"), _shown(model), strict=True):
        frame = pd.concat(values, axis=1, ignore_index=True).rename_axis(name)
        frames.append(frame.set_axis(pd.Index(labels, tupleize_cols=False), axis=1))
    states, outputs = frames

    def axis(frame: pd.DataFrame, by_value: bool) -> pd.Index:
        if not by_value:
            return frame.index
        if len(labels) == 1:
            return pd.Index(frame.iloc[:, 0], dtype=object, name=labels[0], tupleize_cols=False)
        return pd.MultiIndex.from_frame(frame.astype(object))

    exact = model.quantizer.exact
    decoded = exact and model.settings.utility in ("error", "cost")
    channel = pd.DataFrame(model.channel[:-1].copy(), axis(states, exact), axis(outputs, decoded))
    return states, outputs, channel
