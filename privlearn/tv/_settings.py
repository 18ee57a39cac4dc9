"""The estimator's parameters, checked."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from privlearn._core.validation import check_choice, check_integer, check_number
from privlearn.exceptions import ParameterError, SizeLimitError
from privlearn.tv._channel import MOST_STATES, check_epsilon
from privlearn.tv._utilities import check_cost, resolve


@dataclass(frozen=True)
class Settings:
    """The parameters of a fit, checked. ``utility`` is a built-in name or ``"cost"``."""

    epsilon: float
    utility: str
    output: str
    group_epsilon: float | None
    confidence: float | None
    holdout: float
    max_states: int
    min_rows: int | None
    sensitive_bins: int
    time_limit: float | None


def check_settings(given: Mapping[str, Any]) -> Settings:
    def optional(name: str, check: Any, **limits: float) -> Any:
        return None if given[name] is None else check(name, given[name], **limits)

    utility = resolve(given["utility"])
    if not isinstance(utility, str):
        if not callable(utility):
            check_cost(utility)
        utility = "cost"
    output = given["output"]
    check_choice("output", output, ("auto", "values", "posterior", "label"))
    if output == "auto":
        output = "posterior" if utility == "mutual_information" else "values"
    settings = Settings(
        epsilon=check_epsilon("epsilon", given["epsilon"]),
        utility=utility,
        output=output,
        group_epsilon=optional("group_epsilon", check_epsilon),
        confidence=optional("confidence", check_number, above=0, below=1),
        holdout=check_number("holdout", given["holdout"], above=0, below=1),
        max_states=check_integer("max_states", given["max_states"], at_least=2),
        min_rows=optional("min_rows", check_integer, at_least=1),
        sensitive_bins=check_integer("sensitive_bins", given["sensitive_bins"], at_least=2),
        time_limit=optional("time_limit", check_number, above=0),
    )
    if settings.max_states > MOST_STATES:
        raise SizeLimitError(f"max_states is past the limit of {MOST_STATES:,}. Lower it.")
    if settings.confidence is not None and settings.epsilon == 0:
        raise ParameterError(
            "No number of rows can certify epsilon=0. Raise epsilon, or fit without confidence."
        )
    return settings
