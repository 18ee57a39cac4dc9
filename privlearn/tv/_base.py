"""What the two estimators that hide an attribute share."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import Any, ClassVar

from sklearn.utils.validation import check_is_fitted

from privlearn._core.frames import Frame
from privlearn._core.mechanism import RowMechanism
from privlearn._core.randomness import check_seed
from privlearn._core.validation import check_choice
from privlearn.exceptions import ParameterError, PrivacyWarning
from privlearn.tv._records import Records, Roles, assign_roles, read_records


class HidingMechanism(RowMechanism):
    """A row mechanism whose columns are sensitive, protected, passed through or dropped."""

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"sensitive_features": True}

    sensitive: Any
    columns: Any
    remainder: str
    _roles: Roles

    def _roles_in(self, frame: Frame, sensitive_features: Any) -> Roles:
        check_choice("remainder", self.remainder, ("drop", "passthrough"))
        check_seed(self.random_state)
        passthrough = self.remainder == "passthrough"
        roles = assign_roles(frame, self.sensitive, self.columns, passthrough=passthrough)
        if not roles.sensitive and sensitive_features is None:
            raise ParameterError(
                "No sensitive attribute was given. Name its column, as in "
                "sensitive='sex', or pass fit(X, sensitive_features=...)."
            )
        return roles

    def _where(self, frame: Frame) -> dict[int, int]:
        """Each fitted column's position. An array may lack the sensitive columns too."""
        check_is_fitted(self)
        roles, fitted = self._roles, range(self.n_features_in_)
        public = [k for k in fitted if k not in roles.sensitive]
        if not frame.named and self._named and len(frame.labels) == len(public):
            return {k: position for position, k in enumerate(public)}
        return self.align(frame, set(fitted) - {*roles.private, *roles.passed})

    def _read(self, X: Any, **beside: Any) -> tuple[Records, dict[int, int]]:
        frame = X if isinstance(X, Frame) else Frame.of(X)
        where = self._where(frame)
        private = [where[k] for k in self._roles.private]
        sensitive = [where[k] for k in self._roles.sensitive if k in where]
        if len(sensitive) < len(self._roles.sensitive):
            sensitive = []
        return read_records(frame, private, sensitive, **beside), where

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def warn(notes: Iterable[str], stacklevel: int = 3) -> None:
    for note in notes:
        warnings.warn(note, PrivacyWarning, stacklevel=stacklevel)
