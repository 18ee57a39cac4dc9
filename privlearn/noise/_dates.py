"""Dates as numbers of days since 1970, by the clock on the wall. A fraction is a time of day."""

from __future__ import annotations

from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import Any

import numpy as np
import pandas as pd

from privlearn._core.arrays import Floats

_EPOCH = datetime(1970, 1, 1)


def as_days(value: Any) -> float:
    """A date, a timestamp or ISO 8601 text as days. NaN for anything else."""
    with suppress(ValueError, OverflowError):
        if isinstance(value, str):
            value = datetime.fromisoformat(value.strip())
        if isinstance(value, np.datetime64):
            value = value.astype("datetime64[us]").item()
        if isinstance(value, datetime) and value is not pd.NaT:
            parts = (value.year, value.month, value.day, value.hour, value.minute, value.second)
            return (datetime(*parts, value.microsecond) - _EPOCH) / timedelta(1)
        if isinstance(value, date) and value is not pd.NaT:
            return float((value - _EPOCH.date()).days)
    return np.nan


def read_days(column: pd.Series) -> Floats:
    """A column of any dtype as days. Each value is read by itself, so none affects another."""
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        column = column.dt.tz_localize(None)
    if isinstance(column.dtype, np.dtype) and column.dtype.kind == "M":
        moments = column.to_numpy().astype("datetime64[us]")
        return (moments - np.datetime64(0, "us")) / np.timedelta64(1, "D")
    return np.fromiter(map(as_days, column.to_numpy(object)), np.float64, len(column))


def from_days(days: Floats) -> pd.Series:
    """Timestamps to the nearest second, with NaT for NaN."""
    seconds = np.rint(np.nan_to_num(days) * 86400).astype(np.int64).astype("datetime64[s]")
    seconds[np.isnan(days)] = np.datetime64("NaT", "s")
    return pd.Series(seconds.astype("datetime64[us]"))
