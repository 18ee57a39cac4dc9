"""What additive noise costs: W1, the epsilon for a tolerance, and intervals for noisy values."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from privlearn._core.arrays import Floats
from privlearn._core.frames import Column, Frame
from privlearn._core.validation import check_number
from privlearn.exceptions import InfeasibleError, ParameterError
from privlearn.metrics.wasserstein import w1_noisy_sample, w1_samples
from privlearn.noise._additive import AdditiveMechanism, Batch
from privlearn.noise._calibration import LARGEST_GAUSSIAN_EPSILON
from privlearn.noise._numbers import read_numbers

_SMALLEST_EPSILON = 1e-6


class MeasuredMechanism(AdditiveMechanism):
    """An additive mechanism with its measures of utility. None of them draws noise or spends."""

    def w1(self, X: Any) -> pd.Series:
        """W1 between each noised column of ``X`` and its noisy distribution. Not safe to publish.

        It compares with the raw column, so it counts what clipping costs. Missing values are
        left out, and a column with no other gives NaN.
        """
        batch = self._prepare(self._frame(X))
        return self._by_label(self._w1(batch, batch.scales), "w1")

    def w1_observed(self, X: Any, release: Any) -> pd.Series:
        """W1 between each noised column of ``X`` and of its ``release``. Not safe to publish."""
        sources = self._prepare(self._frame(X)).sources
        pairs = zip(sources.present(), self._released_values(release), strict=True)
        distances = [w1_samples(x, y) if x.size and y.size else math.nan for x, y in pairs]
        return self._by_label(distances, "w1_observed")

    def measure(self, X: Any) -> dict[str, float]:
        """``{"w1": ...}``, the mean of ``w1(X)`` over the noised columns that have values."""
        distances = self.w1(X).dropna()
        return {"w1": float(distances.mean()) if len(distances) else 0.0}

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the mean of ``w1(X)``, in the units of the columns. Higher is better."""
        return -self.measure(X)["w1"]

    def epsilon_for_w1(self, tolerance: Any, X: Any = None) -> float:
        """The least epsilon that keeps W1 within ``tolerance`` in every noised column.

        Parameters
        ----------
        tolerance : float or dict by column
            In the units of the column.
        X : frame or array, optional
            Without it the answer keeps ``w1_bound_`` within the tolerance, which holds for any
            data inside the bounds and is safe to publish. With it the answer keeps ``w1(X)``
            within it. That is often much smaller, but choosing it spends privacy.

        Returns
        -------
        float
            At least 1e-6. The other parameters stay as fitted.

        Raises
        ------
        InfeasibleError
            If no epsilon is enough, as when clipping or rounding alone costs more.
        """
        self._check_current()
        fitted = Frame.of(pd.DataFrame(columns=self._labels), allow_empty=True)
        given = self._by_column(fitted, "tolerance", tolerance)
        limits = np.array([check_number("tolerance", limit, above=0) for limit in given])
        batch = None if X is None else self._prepare(self._frame(X))

        def enough(epsilon: float) -> bool:
            try:
                scales = self._calibrate(epsilon, self._cells)[0]
            except ParameterError:
                return False
            w1 = self._w1_bound(scales) if batch is None else self._w1(batch, scales)
            return not (w1 > limits).any()

        return _least_epsilon(enough, self._largest_epsilon(), 1e-12 if X is None else 1e-6)

    def _largest_epsilon(self) -> float:
        return LARGEST_GAUSSIAN_EPSILON

    def margin_of_error(self, confidence: float = 0.95) -> pd.Series:
        """For each noised column, how far a released value can be from the clipped true one.

        It holds with probability ``confidence`` for each value, and is safe to publish.
        """
        self._check_current()
        miss = 1 - check_number("confidence", confidence, above=0, below=1)
        quantile = -math.log(miss) if self._noise == "laplace" else -ndtri(miss / 2)
        rounding = [form.most_moved(b) for form, b in zip(self._forms, self._bounds, strict=True)]
        return self._by_label(quantile * self._scales + rounding, "margin_of_error")

    def confidence_interval(self, release: Any, confidence: float = 0.95) -> tuple[Any, Any]:
        """For each value of ``release``, an interval that holds the clipped true value.

        It is computed from the release alone, so it is safe to publish.

        Returns
        -------
        lower, upper : frames of the same kind as ``release``
            They hold the noised columns. A crosstab's total rows are NaN.
        """
        margins = self.margin_of_error(confidence)
        frame = Frame.of(release)
        totals = ~self._inner_rows(frame)
        lower, upper = [], []
        for position, margin, form, bounds in zip(
            self._release_positions(frame), margins, self._forms, self._bounds, strict=True
        ):
            values = np.where(totals, np.nan, read_numbers(frame, position).astype(float))
            # A value at the end of the output's range may stand for any beyond it.
            low = np.where(values <= form.clip[0], -np.inf, values - margin)
            high = np.where(values >= form.clip[1], np.inf, values + margin)
            lower.append(Column(frame.labels[position], low.clip(*bounds)))
            upper.append(Column(frame.labels[position], high.clip(*bounds)))
        return frame.assemble(lower), frame.assemble(upper)

    def _w1(self, batch: Batch, scales: Floats) -> Floats:
        distances = np.full(len(scales), np.nan)
        for k, (values, form) in enumerate(zip(batch.sources.present(), self._forms, strict=True)):
            if values.size:
                distances[k] = w1_noisy_sample(
                    values,
                    self._noise,
                    scale=scales[k],
                    bounds=self._bounds[k],
                    decimals=form.decimals,
                    clip=form.clip,
                )
        return distances

    def _released_values(self, release: Any) -> list[Floats]:
        """The noised columns of a release, without totals or blanks."""
        frame = Frame.of(release)
        rows = self._inner_rows(frame)
        columns = (read_numbers(frame, k)[rows] for k in self._release_positions(frame))
        return [values[~np.isnan(values)].astype(float) for values in columns]

    def _inner_rows(self, release: Frame) -> Any:
        margins = None
        if self._table and len(release.labels) == len(self._released):
            margins = self._margins(release, {k: at for at, k in enumerate(self._released)})
        return np.ones(release.n_rows, bool) if margins is None else margins.inner_rows

    def _by_label(self, values: Any, name: str) -> pd.Series:
        return pd.Series(values, pd.Index(self.columns_, tupleize_cols=False), float, name)


def _least_epsilon(enough: Callable[[float], bool], largest: float, precision: float) -> float:
    """Step up by factors of ten and then bisect, since W1 need not fall all the way."""
    low = high = _SMALLEST_EPSILON
    while not enough(high):
        if high >= largest:
            raise InfeasibleError(
                f"No epsilon up to {largest:g} keeps W1 within the tolerance. Raise the tolerance, "
                "or check what clipping to the bounds and rounding cost by themselves."
            )
        low, high = high, min(10 * high, largest)
    while high > low * (1 + precision):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if enough(middle) else (middle, high)
    return high
