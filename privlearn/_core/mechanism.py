"""The base classes of the estimators."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Mapping, Sequence, Set
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from privlearn._core.chunks import Chunks
from privlearn._core.frames import Frame, the_columns
from privlearn._core.randomness import Ticket
from privlearn._core.report import Report
from privlearn.exceptions import DataError, ParameterError

# These are read at each release, and do not shape what ``fit`` settles.
_LIVE_PARAMETERS = ("random_state", "ledger", "n_jobs")


class Mechanism(TransformerMixin, BaseEstimator, ABC):
    """A transformer whose output is a release, and which can say what that release protects.

    ``score``, ``measure`` and ``report`` read the raw data, release nothing and spend no budget.

    Attributes
    ----------
    confidential_attributes : tuple of str
        The fitted attributes that are computed from the data and are unsafe to publish. ``dir``
        leaves them out, and so does scikit-learn's notebook display.
    typical_epsilons : tuple of float
        Where the search for ``epsilon`` looks by default, if the mechanism has that parameter.
    """

    confidential_attributes: ClassVar[tuple[str, ...]] = ()
    typical_epsilons: ClassVar[tuple[float, ...]] = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30)

    @abstractmethod
    def score(self, X: Any, y: Any = None) -> float:
        """The utility of releasing ``X``. Higher is better."""

    @abstractmethod
    def report(self, X: Any) -> Report:
        """The guarantee for ``X``, its figures, and what it does not cover."""

    def measure(self, X: Any) -> dict[str, float]:
        """This mechanism's own figures for ``X``, such as ``leakage`` or ``w1``."""
        return {}

    def __dir__(self) -> list[str]:
        # scikit-learn's display prints every fitted attribute that ``dir`` lists.
        return [name for name in super().__dir__() if name not in self.confidential_attributes]


class RowMechanism(Mechanism):
    """A mechanism that releases one row for each row of its input.

    A subclass has a ``random_state`` parameter, wraps its ``fit`` in ``_start_fit`` and
    ``_finish_fit``, and implements ``_release`` and ``_output_labels``. If it spends a budget, it
    implements ``_charge``. Once a parameter has changed, it releases nothing until it is fitted
    again; ``random_state``, ``ledger`` and ``n_jobs`` may change at any time.
    """

    random_state: int | None

    def transform(self, X: Any) -> Any:
        """Release ``X``. Every call is a new release.

        Parameters
        ----------
        X : pandas, polars or pyarrow frame, or array of shape (n_rows, n_features)

        Returns
        -------
        The same kind of frame, with the same rows.
        """
        self._check_current()
        return self._release(self._frame(X), Ticket.issue(self.random_state))

    def start_release(self) -> Ticket:
        """Pay for one release made in chunks, and return its secret ticket.

        The payment covers each record once: pass it to ``transform_chunk`` in one chunk only.
        """
        self._check_current()
        ticket = Ticket.issue(self.random_state, repeatable=True)
        self._charge()
        return replace(ticket, paid=True)

    def transform_chunk(self, X: Any, ticket: Ticket, *, position: int) -> Any:
        """Release one chunk, which may have no rows.

        Chunks get independent noise. The same chunk at the same position gets the same noise
        again, so a retry is not a second release.
        """
        self._check_current()
        return self._release(Frame.of(X, allow_empty=True), ticket.at(position))

    def fit_chunks(self, chunks: Chunks, target: Hashable | None = None) -> Self:
        """Fit on data that is read in pieces. ``target`` names the column that holds ``y``."""
        raise ParameterError(
            f"{type(self).__name__} cannot be fitted in chunks. Fit it on rows that fit in "
            "memory, then transform in chunks."
        )

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """The names of the released columns."""
        check_is_fitted(self)
        known = getattr(self, "feature_names_in_", None)
        if input_features is None:
            names = [f"x{k}" for k in range(self.n_features_in_)] if known is None else list(known)
        else:
            names = list(input_features)
            if known is not None and names != list(known):
                raise ParameterError("input_features is not equal to feature_names_in_.")
            if len(names) != self.n_features_in_:
                raise ParameterError(
                    "input_features should have length equal to number of features "
                    f"({self.n_features_in_}), got {len(names)}."
                )
        return np.array([str(label) for label in self._output_labels(names)], dtype=object)

    @abstractmethod
    def _release(self, frame: Frame, ticket: Ticket) -> Any:
        """Check ``frame``, call ``_charge`` unless ``ticket.paid``, and only then draw."""

    @abstractmethod
    def _output_labels(self, labels: Sequence[Hashable]) -> list[Hashable]:
        """The labels of the released columns, given those of the fitted ones."""

    def _charge(self) -> None:
        """Charge one release to the budget, or raise. By default there is no budget."""

    def _frame(self, X: Any) -> Frame:
        """The input of a release that is made in one piece."""
        return Frame.of(X)

    def _check_current(self) -> None:
        """Refuse to go on with a fit that the parameters contradict."""
        check_is_fitted(self)
        if fitted := getattr(self, "_fitted_parameters", None):
            current = self._frozen_parameters()
            for name, value in fitted.items():
                if name not in current or current[name] != value:
                    raise ParameterError(f"{name} has changed since fit. Call fit again.")

    def _frozen_parameters(self) -> dict[str, Any]:
        given = self.get_params()
        return {name: [_frozen(given[name])] for name in given if name not in _LIVE_PARAMETERS}

    def _start_fit(self, X: Any) -> Frame:
        """Forget any earlier fit, so that a failed one leaves nothing to release with.

        Call ``_finish_fit`` last: the mechanism counts as fitted only then.
        """
        for name in [name for name in vars(self) if name.endswith("_") and name[0] != "_"]:
            delattr(self, name)
        return self._frame(X)

    def _finish_fit(self, frame: Frame) -> Self:
        """Remember the columns of ``frame`` and mark the mechanism as fitted."""
        self._labels = list(frame.labels)
        self._named = frame.named
        self._fitted_parameters = self._frozen_parameters()
        if all(isinstance(label, str) for label in frame.labels):
            self.feature_names_in_ = np.array(frame.labels, dtype=object)
        self.n_features_in_ = len(frame.labels)
        return self

    def _align(self, frame: Frame, optional: Collection[int] = ()) -> dict[int, int]:
        """Map each fitted column's position to its position in ``frame``.

        Frames match by label and may lack the fitted columns at the ``optional`` positions.
        Arrays match by position and must be whole.
        """
        name = type(self).__name__
        if not (frame.named and self._named):
            if len(frame.labels) != self.n_features_in_:
                raise DataError(
                    f"X has {len(frame.labels)} features, but {name} is expecting "
                    f"{self.n_features_in_} features as input. Pass the columns it was fitted on."
                )
            return {k: k for k in range(self.n_features_in_)}
        given = {label: k for k, label in enumerate(frame.labels)}
        fitted = {label: k for k, label in enumerate(self._labels)}
        missing = [label for label, k in fitted.items() if label not in given and k not in optional]
        if missing:
            raise DataError(
                f"The data lacks {the_columns(missing)}, which {name} was fitted on. Add what is "
                "missing, or fit again."
            )
        unseen = [label for label in given if label not in fitted]
        if unseen:
            raise DataError(
                f"The data has {the_columns(unseen)}, which {name} was not fitted on. Drop what "
                "is new, or fit again."
            )
        return {k: given[label] for label, k in fitted.items() if label in given}

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_features_in_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.non_deterministic = True
        return tags


def _frozen(value: Any) -> Any:
    """A copy that later edits do not reach, and that can be compared inside a list."""
    if isinstance(value, (str, int)):
        return value
    if isinstance(value, (float, np.floating)):
        return float(value) if value == value else ("nan",)
    if isinstance(value, (list, tuple)):
        return [_frozen(item) for item in value]
    if isinstance(value, (Mapping, pd.Series, pd.DataFrame)):
        return [[_frozen(key), _frozen(item)] for key, item in value.items()]
    if isinstance(value, Set):
        return sorted(map(repr, value))
    if value is pd.NA or value is pd.NaT:
        return ("nan",)
    if hasattr(value, "__array__") and not isinstance(value, type):
        return _frozen(np.asarray(value).tolist())
    return value
