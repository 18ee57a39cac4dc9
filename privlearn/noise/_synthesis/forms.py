"""The dtypes and the kind of frame in which synthetic rows come out.

Whether a column is int64, float64, a date or text can hang on one value in a file, so those dtypes
are not copied from the input. A dtype that somebody chose, such as int8 or a time zone, is.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from privlearn._core.arrays import Floats
from privlearn._core.frames import Frame
from privlearn._core.native import enumerated, from_pandas
from privlearn.noise._dates import from_days

CONTAINERS = ("pandas", "series", "array", "polars", "pyarrow")


@dataclass(frozen=True)
class Storage:
    """How one column is stored.

    Attributes
    ----------
    base : str
        A NumPy dtype's name, "category", "ordered" or "date". Empty if the values decide.
    family : {"numpy", "masked", "arrow"}
    zone : str
        The time zone of timestamps, if any.
    """

    base: str = ""
    family: str = "numpy"
    zone: str = ""

    @classmethod
    def of(cls, frame: Frame, position: int) -> Storage:
        """From the column's dtype alone."""
        if container_of(frame) in ("polars", "pyarrow"):
            native = nw.from_native(frame.native, eager_only=True).schema[
                str(frame.labels[position])
            ]
            if isinstance(native, nw.Datetime):
                return cls(f"datetime64[{native.time_unit}]", "masked", native.time_zone or "")
            name = type(native).__name__.lower()
            if name in ("categorical", "enum"):
                return cls("category", "masked")
            return cls(name if name in _NARROW or name == "date" else "", "masked")
        dtype = frame.column(position).dtype
        if isinstance(dtype, pd.CategoricalDtype):
            return cls("ordered" if dtype.ordered else "category")
        if isinstance(dtype, pd.DatetimeTZDtype):
            return cls(f"datetime64[{dtype.unit}]", zone=str(dtype.tz))
        family = "masked" if getattr(dtype, "na_value", None) is pd.NA else "numpy"
        family = "arrow" if isinstance(dtype, pd.ArrowDtype) else family
        name = str(getattr(dtype, "numpy_dtype", dtype))
        if str(dtype).startswith("date32"):
            return cls("date", family)
        return cls(name if name in _NARROW or name.startswith("datetime64") else "", family)

    @property
    def is_integer(self) -> bool:
        return "int" in self.base

    def numbers(self, values: Floats, *, whole: bool, gaps: bool) -> pd.Series:
        """``gaps`` says whether the model has missing values, whatever this sample has."""
        fits = whole and (not gaps or self.family != "numpy")
        name = self.base if self.base in (*_NARROW, "float64") else "int64" if fits else "float64"
        return pd.Series(values).astype(self._dtype(name))

    def dates(self, days: Floats) -> pd.Series:
        moments = from_days(days)
        if self.base == "date":
            dates = moments.dt.date.astype(object).where(moments.notna(), None)
            return dates.astype("date32[pyarrow]") if self.family == "arrow" else dates
        if self.base.startswith("datetime64"):
            moments = moments.astype(self.base)
        if self.zone:
            summer = np.zeros(len(days), bool)
            return moments.dt.tz_localize(self.zone, ambiguous=summer, nonexistent="shift_forward")
        return (
            moments.convert_dtypes(dtype_backend="pyarrow") if self.family == "arrow" else moments
        )

    def categories(self, declared: Sequence[Any], codes: Floats) -> pd.Series:
        """The dtype follows from the list, so it is the same whichever categories are drawn."""
        listed = pd.Series(declared, dtype=object)
        if self.base in ("category", "ordered"):
            present = pd.Index(listed.dropna().tolist())
            listed = listed.astype(pd.CategoricalDtype(present, ordered=self.base == "ordered"))
        else:
            listed = self._inferred(listed)
        return listed.take(codes.astype(np.int64)).reset_index(drop=True)

    def _inferred(self, listed: pd.Series) -> pd.Series:
        if self.base in _NARROW or self.base.startswith("datetime64"):
            with suppress(TypeError, ValueError, OverflowError), np.errstate(all="ignore"):
                cast = listed.astype(self._dtype(self.base) if self.base in _NARROW else self.base)
                if cast.dropna().tolist() == listed.dropna().tolist():
                    return cast
        if self.family == "arrow":
            return listed.convert_dtypes(dtype_backend="pyarrow")
        return pd.Series(pd.array(listed.tolist()) if self.family == "masked" else listed.tolist())

    def _dtype(self, name: str) -> str:
        if self.family == "masked":
            return name.capitalize().replace("Uint", "UInt")
        return f"{name}[pyarrow]" if self.family == "arrow" else name


_NARROW = ("int8", "int16", "int32", "uint8", "uint16", "uint32", "float16", "float32")


def container_of(frame: Frame) -> str:
    """Which of ``CONTAINERS`` the data came in."""
    if not frame.named:
        return "array"
    if isinstance(frame.native, (pd.DataFrame, pd.Series)):
        return "series" if isinstance(frame.native, pd.Series) else "pandas"
    return "pyarrow" if nw.from_native(frame.native).implementation.is_pyarrow() else "polars"


def assemble(
    container: str,
    labels: Sequence[Hashable],
    columns: Sequence[pd.Series],
    storages: Sequence[Storage],
) -> Any:
    """A new frame of ``columns``."""
    if container in ("polars", "pyarrow"):
        backend: Any = nw.Implementation(container)
        built = {
            str(label): _native(str(label), column, storage, backend).to_native()
            for label, column, storage in zip(labels, columns, storages, strict=True)
        }
        return nw.from_dict(built, backend=backend).to_native()
    frame = pd.DataFrame(dict(enumerate(columns))).set_axis(pd.Index(labels), axis=1)
    if container == "series":
        return frame.iloc[:, 0]
    return frame.to_numpy() if container == "array" else frame


def _native(name: str, column: pd.Series, storage: Storage, backend: Any) -> Any:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return enumerated(name, column, backend)
    if column.dtype.kind == "M":
        zone = storage.zone
        plain = column.dt.tz_convert("UTC").dt.tz_localize(None) if zone else column
        series = nw.new_series(name, plain.to_numpy(), backend=backend)
        return series.dt.replace_time_zone("UTC").dt.convert_time_zone(zone) if zone else series
    dates = storage.base == "date" and not isinstance(column.dtype, pd.StringDtype)
    return from_pandas(name, column, nw.Date() if dates else None, backend)
