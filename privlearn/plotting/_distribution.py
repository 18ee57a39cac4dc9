"""The picture of a column before and after noise."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from privlearn._core.arrays import Floats
from privlearn._core.frames import Frame
from privlearn._core.runner import rehearse
from privlearn._core.validation import listing
from privlearn.exceptions import DataError, ParameterError
from privlearn.metrics.wasserstein import w1_samples
from privlearn.plotting._axes import BLUE, RED, Display, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_STEPS = 1000
_TAIL = 0.002


class DistributionDisplay(Display):
    """The distribution functions of a column and its release. The area between them is W1.

    Parameters
    ----------
    before, after : array-like of shape (n,)
        Missing and infinite values are left out.
    name : str, default="Value"

    Attributes
    ----------
    w1 : float
        The shaded area, tails outside the picture included.
    """

    def __init__(self, before: Any, after: Any, *, name: Hashable = "Value") -> None:
        self.before, self.after = _sorted(before, name), _sorted(after, name)
        self.name = name
        self.w1 = w1_samples(self.before, self.after)

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        column: Hashable | None = None,
        *,
        release: Any = None,
        ax: Axes | None = None,
    ) -> Self:
        """Draw a column of ``X`` beside what a fitted mechanism makes of it.

        ``column`` may be left out if the mechanism noises only one. Without ``release``, noise is
        drawn for the picture alone, and no ledger is charged.
        """
        raw = Frame.of(X)
        released = Frame.of(rehearse(estimator, X).output if release is None else release)
        pairs = column_pairs(estimator, raw, released)
        chosen = list(pairs) if column is None else raw.locate([column], "column")
        if len(chosen) != 1 or chosen[0] not in pairs:
            raise ParameterError(
                f"Say which column to draw: one of {listing(raw.labels[k] for k in pairs)}."
            )
        after = released.column(pairs[chosen[0]])
        return cls(raw.column(chosen[0]), after, name=raw.labels[chosen[0]]).plot(ax)

    def _size(self) -> tuple[float, float]:
        return 6.8, 3.6

    def _draw(self, ax: Axes) -> None:
        shares = np.linspace(_TAIL, 1 - _TAIL, _STEPS)
        points = np.unique(
            [np.quantile(values, shares, method="nearest") for values in (self.before, self.after)]
        )
        pad = 0.03 * (np.ptp(points) or 1.0)
        points = np.r_[points[0] - pad, points, points[-1] + pad]
        before, after = (
            np.searchsorted(values, points, side="right") / len(values)
            for values in (self.before, self.after)
        )
        ax.step(points, before, where="post", color=BLUE, label="Before")
        ax.step(points, after, where="post", color=RED, label="After")
        label = f"Area: W1 = {self.w1:.3g}"
        self.area_ = ax.fill_between(
            points, before, after, step="post", color="#f4a582", alpha=0.5, lw=0, label=label
        )
        ax.set(xlabel=plain(self.name), ylabel="Share of rows at or below", ylim=(-0.02, 1.02))
        ax.margins(x=0)
        ax.legend(loc="lower right", frameon=False)


def column_pairs(estimator: Any, raw: Frame, released: Frame) -> dict[int, int]:
    """Each noised column's position in the release, by its position in the input."""
    noised = getattr(estimator, "columns_", raw.labels)
    labels = released.labels
    if not (raw.named and released.named):
        labels = raw.labels if len(labels) == len(raw.labels) else list(noised)
    if len(labels) != len(released.labels):
        return {}
    shared = [label for label in noised if label in raw.labels and label in labels]
    return {raw.labels.index(label): labels.index(label) for label in shared}


def _sorted(values: Any, name: Hashable) -> Floats:
    try:
        numbers = pd.Series(values).to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError):
        raise DataError(f"{name!r} is not one column of numbers. Draw a numeric one.") from None
    if not np.isfinite(numbers).any():
        raise DataError(f"{name!r} has no finite values to draw.")
    return np.sort(numbers[np.isfinite(numbers)])
