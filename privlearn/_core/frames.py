"""The frame adapter: any supported frame in, pandas columns inside, the same kind out."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from privlearn._core.arrays import Ints
from privlearn._core.native import cast_like, enumerated, from_pandas, storage_dtype, to_pandas
from privlearn._core.validation import listing, suggestion
from privlearn.exceptions import DataError, DataTypeError, ParameterError

_PLAIN: dict[Any, np.dtype[Any]] = {
    kind: np.dtype(kind.__name__.lower())
    for kind in (
        *(nw.Int8, nw.Int16, nw.Int32, nw.Int64, nw.Float32, nw.Float64),
        *(nw.UInt8, nw.UInt16, nw.UInt32, nw.UInt64),
    )
}


@dataclass(frozen=True, repr=False)
class Column:
    """One column of a release.

    Attributes
    ----------
    label : hashable
        Its name in the output.
    values : array-like or None
        The released values. None passes the input column ``source`` through untouched.
    source : int or None
        The position of an input column. With ``values``, it says that they are of that column's
        type, so that a polars or pyarrow column gets its dtype back.
    declared : bool
        The values are a pandas Categorical whose categories are public. A polars or pyarrow column
        then lists just those, in their order.
    """

    label: Hashable
    values: Any = None
    source: int | None = None
    declared: bool = False


class Frame(ABC):
    """A read-only view of a pandas, polars or pyarrow frame, or of a two-way array.

    Attributes
    ----------
    native : object
        The data as it was given.
    labels : list
        The column labels; positions for an array.
    named : bool
        False for an array.
    n_rows : int
    """

    named = True

    def __init__(self, native: Any, labels: Iterable[Hashable], n_rows: int) -> None:
        self.native = native
        self.labels = list(labels)
        self.n_rows = n_rows

    @staticmethod
    def of(data: Any, *, allow_empty: bool = False) -> Frame:
        """Wrap ``data``. ``allow_empty`` admits a frame with columns but no rows."""
        frame = _wrap(data)
        shape = (frame.n_rows, len(frame.labels))
        if not frame.labels:
            raise DataError(
                f"The data is empty: it has 0 feature(s) (shape={shape}) while a minimum of 1 is "
                "required. Pass a frame with at least one column."
            )
        if not frame.n_rows and not allow_empty:
            raise DataError(
                f"The data is empty: it has 0 rows (shape={shape}). Pass at least one row, and "
                "check the filter or file that it came from."
            )
        repeated = [label for label, count in Counter(frame.labels).items() if count > 1]
        if repeated:
            raise DataError(f"More than one column is called {listing(repeated)}. Rename them.")
        return frame

    @abstractmethod
    def column(self, position: int) -> pd.Series:
        """One column, indexed from 0. It may share memory with the input: never write to it."""

    @abstractmethod
    def assemble(self, columns: Sequence[Column]) -> Any:
        """A new frame of this kind, with this one's rows and the given columns."""

    @abstractmethod
    def take(self, rows: Ints) -> Any:
        """The rows at the given positions, as a frame of this kind."""

    def dtypes(self, positions: Sequence[int]) -> list[Any]:
        """The dtype that ``column`` gives at each of ``positions``."""
        return [self.column(position).dtype for position in positions]

    def matrix(self, positions: Sequence[int]) -> NDArray[Any] | None:
        """These columns as the rows of one array, if all hold plain numbers. Never write to it."""
        return None

    def from_matrix(self, labels: Sequence[Hashable], matrix: NDArray[Any]) -> Any:
        """Like ``assemble``, for a release that is one array, which is not copied if possible."""
        return self.assemble([Column(label, matrix[:, k]) for k, label in enumerate(labels)])

    def locate(self, keys: Any, parameter: str) -> list[int]:
        """The positions of one column or several, given by label or else by position."""
        single = isinstance(keys, str) or not isinstance(keys, Iterable)
        if single or (isinstance(keys, tuple) and keys in self.labels):
            keys = [keys]
        positions = [self._locate_one(key, parameter) for key in keys]
        if len(set(positions)) < len(positions):
            raise ParameterError(f"{parameter} names a column twice. Name each column once.")
        return positions

    @cached_property
    def _where(self) -> dict[Hashable, int]:
        return {label: k for k, label in enumerate(self.labels)}

    @cached_property
    def _numbered(self) -> bool:
        return self.named and any(isinstance(label, Integral) for label in self.labels)

    def _locate_one(self, key: Any, parameter: str) -> int:
        width = len(self.labels)
        if isinstance(key, (bool, np.bool_)):
            found = [k for k, label in enumerate(self.labels) if label is bool(key)]
        elif isinstance(key, Hashable):
            found = [self._where[key]] if key in self._where else []
            # Where labels are integers, a missing label must not be taken for a position.
            if isinstance(key, Integral) and not self._numbered and -width <= int(key) < width:
                found = [int(key) % width]
        else:
            raise ParameterError(
                f"{parameter} must hold column names or positions; got a {type(key).__name__}."
            )
        if found:
            return found[0]
        if not self.named:
            raise ParameterError(
                f"{parameter} names the column {key!r}, but the data is an array with columns 0 "
                f"to {width - 1}. Give a position, or pass a DataFrame."
            )
        raise ParameterError(
            f"{parameter} names the column {key!r}, which is not in the data."
            f"{suggestion(key, self.labels)} The columns are {listing(self.labels, 30)}."
        )


def the_columns(labels: Sequence[Hashable]) -> str:
    """For a message: "the column 'a'", or "the columns 'a', 'b'"."""
    return f"the {'column' if len(labels) == 1 else 'columns'} {listing(labels)}"


def _is_plain(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def column_labels(data: Any) -> Any:
    """The labels of any kind of frame, unchecked, or None. pyarrow's ``columns`` are its data."""
    return getattr(data, "column_names", getattr(data, "columns", None))


class _PandasFrame(Frame):
    """pandas is read directly, since its labels need not be text."""

    def __init__(self, native: pd.DataFrame | pd.Series) -> None:
        self._data = native.to_frame() if isinstance(native, pd.Series) else native
        super().__init__(native, self._data.columns.tolist(), len(native))

    def column(self, position: int) -> pd.Series:
        column = self._data.iloc[:, position]
        return pd.Series(column.array, dtype=column.dtype, name=self.labels[position], copy=False)

    def assemble(self, columns: Sequence[Column]) -> Any:
        series = {k: _series(self, column) for k, column in enumerate(columns)}
        out = pd.DataFrame(series, index=pd.RangeIndex(self.n_rows), copy=False)
        return self._dress(out, [column.label for column in columns])

    def take(self, rows: Ints) -> Any:
        return self.native.iloc[rows]

    def dtypes(self, positions: Sequence[int]) -> list[Any]:
        return list(self._data.dtypes.to_numpy()[list(positions)])

    def matrix(self, positions: Sequence[int]) -> NDArray[Any] | None:
        if not all(map(_is_plain, set(self.dtypes(positions)))):
            return None
        return np.asarray(self._data.iloc[:, list(positions)].to_numpy(np.float64).T)

    def from_matrix(self, labels: Sequence[Hashable], matrix: NDArray[Any]) -> Any:
        return self._dress(pd.DataFrame(matrix, copy=False), labels)

    def _dress(self, out: pd.DataFrame, labels: Sequence[Hashable]) -> Any:
        out.index = self._data.index.copy()
        where = self._where
        if all(label in where for label in labels):
            out.columns = self._data.columns[[where[label] for label in labels]]
        else:
            out.columns = pd.Index(labels, tupleize_cols=False)
        if isinstance(self.native, pd.Series) and list(labels) == self.labels:
            return out.iloc[:, 0].rename(self.native.name)
        return out


class _ArrayFrame(Frame):
    named = False

    def __init__(self, native: NDArray[Any]) -> None:
        super().__init__(native, range(native.shape[1]), native.shape[0])

    def column(self, position: int) -> pd.Series:
        return pd.Series(self.native[:, position], name=position, copy=False)

    def assemble(self, columns: Sequence[Column]) -> Any:
        arrays = [_series(self, column).to_numpy() for column in columns]
        kinds = {array.dtype.kind for array in arrays}
        mixed = len(kinds) > 1 and not kinds <= set("iuf")
        return np.stack(arrays, axis=1, dtype=object if mixed else None)

    def take(self, rows: Ints) -> Any:
        return self.native[rows]

    def dtypes(self, positions: Sequence[int]) -> list[Any]:
        dtype = self.native.dtype
        return [dtype] * len(positions) if _is_plain(dtype) else super().dtypes(positions)

    def matrix(self, positions: Sequence[int]) -> NDArray[Any] | None:
        return self.native.T[list(positions)] if _is_plain(self.native.dtype) else None

    def from_matrix(self, labels: Sequence[Hashable], matrix: NDArray[Any]) -> Any:
        return matrix


class _NarwhalsFrame(Frame):
    """polars and pyarrow. Neither needs the other installed."""

    def __init__(self, native: Any, data: nw.DataFrame[Any]) -> None:
        self._data = data
        super().__init__(native, data.columns, len(data))

    def column(self, position: int) -> pd.Series:
        series = self._data.get_column(str(self.labels[position]))
        return pd.Series(to_pandas(series), name=series.name, copy=False)

    def assemble(self, columns: Sequence[Column]) -> Any:
        built = {str(column.label): self._build(column).to_native() for column in columns}
        return nw.from_dict(built, backend=self._data.implementation).to_native()

    def take(self, rows: Ints) -> Any:
        return self._data[rows].to_native()

    @cached_property
    def _plain(self) -> list[Any]:
        """Each column's NumPy dtype, or None if it takes more to read it."""
        kinds = [type(dtype) for dtype in self._data.schema.values()]
        plain = [_PLAIN.get(kind) for kind in kinds]
        if all(kind in (nw.Float64, nw.Float32) for kind in kinds):
            return plain
        nulls = (column.null_count() for column in self._data.iter_columns())
        return [
            None if dtype is None or (count and dtype.kind != "f") else dtype
            for dtype, count in zip(plain, nulls, strict=True)
        ]

    def dtypes(self, positions: Sequence[int]) -> list[Any]:
        plain = self._plain
        return [self.column(k).dtype if plain[k] is None else plain[k] for k in positions]

    def matrix(self, positions: Sequence[int]) -> NDArray[Any] | None:
        if any(self._plain[position] is None for position in positions):
            return None
        every = list(positions) == list(range(len(self.labels)))
        chosen = self._data if every else self._data[:, list(positions)]
        return np.asarray(chosen.to_numpy(), np.float64).T

    def from_matrix(self, labels: Sequence[Hashable], matrix: NDArray[Any]) -> Any:
        if not _is_plain(matrix.dtype) or not matrix.size or np.isnan(matrix.min()):
            return super().from_matrix(labels, matrix)
        names = [str(label) for label in labels]
        return nw.from_numpy(matrix, names, backend=self._data.implementation).to_native()

    def _build(self, column: Column) -> nw.Series[Any]:
        name = str(column.label)
        if column.declared:
            return enumerated(name, _series(self, column), self._data.implementation)
        source = None
        if column.source is not None:
            source = self._data.get_column(str(self.labels[column.source]))
            if column.values is None:
                return source.alias(name)
        dtype = None if source is None else storage_dtype(source.dtype)
        series = from_pandas(name, _series(self, column), dtype, self._data.implementation)
        return series if source is None else cast_like(series, source)


def _series(frame: Frame, column: Column) -> pd.Series:
    """The values of ``column``, indexed from 0 and sharing no memory with the input."""
    if column.values is None:
        if column.source is None:
            raise ParameterError(f"The column {column.label!r} needs values or a source.")
        return frame.column(column.source).copy()
    values = column.values
    if isinstance(values, pd.Series):
        values = values.array
    dtype = object if pd.api.types.is_object_dtype(values) else None  # pandas would infer text
    return pd.Series(values, index=pd.RangeIndex(frame.n_rows), dtype=dtype, copy=False)


def _wrap(data: Any) -> Frame:
    if isinstance(data, Frame):
        return data
    if isinstance(data, (pd.DataFrame, pd.Series)):
        return _PandasFrame(data)
    if sparse.issparse(data):
        raise DataTypeError("sparse input is not supported. Convert it with .toarray().")
    wrapped = nw.from_native(data, pass_through=True)
    if isinstance(wrapped, nw.LazyFrame):
        raise DataTypeError(
            "A lazy frame cannot be used directly. Call .collect() on it first, or for a Dask "
            "frame use privlearn.dask."
        )
    if isinstance(wrapped, nw.DataFrame):
        return _NarwhalsFrame(data, wrapped)
    return _ArrayFrame(_two_way_array(data))


def _two_way_array(data: Any) -> NDArray[Any]:
    """scikit-learn's ``check_array`` is not used because its errors print the data."""
    if np.ma.is_masked(data):
        raise DataTypeError("Masked arrays are not supported. Use .filled(np.nan) or a DataFrame.")
    try:
        array = np.asarray(data)
    except DataError:  # such as a Table's, which says where it can go
        raise
    except (TypeError, ValueError):
        raise DataError("The rows differ in length. Give every row the same columns.") from None
    if array.dtype.kind in "US" and not isinstance(data, np.ndarray):
        array = np.asarray(data, dtype=object)  # keep the numbers of a mixed list as numbers
    if array.ndim == 0:
        raise DataTypeError(
            f"Expected a DataFrame or a 2D array; got a {type(data).__name__}. Load the data into "
            "a pandas, polars or pyarrow frame first."
        )
    if array.ndim != 2:
        raise DataError(
            f"Expected a DataFrame or a 2D array; got a {array.ndim}D array. Reshape your data to "
            "one row a record, with .reshape(-1, 1) if it is a single column."
        )
    if array.dtype.kind == "c":
        raise DataError("Complex data not supported. Pass real and imaginary parts as columns.")
    return array
