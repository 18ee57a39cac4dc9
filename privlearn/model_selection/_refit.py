"""The ``refit`` rule that picks the most private candidate that is good enough."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from privlearn._core.validation import check_number, listing
from privlearn.exceptions import InfeasibleError, ParameterError


def most_private(
    min_score: float | None = None,
    metric: str | None = None,
    *,
    tolerance: float | None = None,
    param_name: str | None = None,
) -> Callable[[Mapping[str, Any]], int]:
    """Make a ``refit`` rule for ``GridSearchCV`` that picks the least epsilon that scores enough.

    Among candidates with that epsilon it picks the best score. If none scores enough, the search
    raises ``InfeasibleError``.

    Parameters
    ----------
    min_score : float, optional
        The least mean test score that is good enough.
    metric : str, optional
        The scorer's name, in a search with several.
    tolerance : float, optional
        In place of ``min_score``: how far below the best mean test score is good enough.
    param_name : str, optional
        The searched parameter to minimize. By default, the one called ``epsilon``.

    See Also
    --------
    smallest_epsilon : A search on epsilon alone.

    Examples
    --------
    >>> import numpy as np
    >>> from privlearn import TVPrivatizer
    >>> X = np.tile([[0, 0], [1, 1]], (50, 1))  # the second column gives the first away
    >>> from sklearn.model_selection import GridSearchCV
    >>> grid = {"epsilon": [0.05, 0.1, 0.2]}
    >>> GridSearchCV(TVPrivatizer(0), grid, refit=most_private(-0.42)).fit(X).best_params_
    {'epsilon': 0.1}
    """
    if (min_score is None) == (tolerance is None):
        raise ParameterError("Give either min_score or tolerance, as in most_private(0.8).")
    if min_score is not None:
        check_number("min_score", min_score)
    slack = 0.0 if tolerance is None else check_number("tolerance", tolerance, at_least=0)
    return _MostPrivate(min_score, slack, metric, param_name)


def none_good_enough(min_score: float, best_score: float, best_epsilon: float) -> InfeasibleError:
    return InfeasibleError(
        f"No epsilon that was tried reaches min_score={min_score:g}: the best score was "
        f"{best_score:.4g}, at epsilon={best_epsilon:g}. Lower min_score, or try larger epsilons."
    )


@dataclass(frozen=True)
class _MostPrivate:
    min_score: float | None
    tolerance: float
    metric: str | None
    param_name: str | None

    def __call__(self, results: Mapping[str, Any]) -> int:
        metrics = [key.removeprefix("mean_test_") for key in results if key[:10] == "mean_test_"]
        searched = [key.removeprefix("param_") for key in results if key.startswith("param_")]
        epsilons = [name for name in searched if name.split("__")[-1] == "epsilon"]
        metric = _the_one("metric", self.metric, metrics, metrics)
        name = _the_one("param_name", self.param_name, epsilons, searched)

        score = np.asarray(results[f"mean_test_{metric}"], dtype=float)
        # A candidate that does not set epsilon has unknown privacy, so it is never picked.
        epsilon = np.array([params.get(name, np.nan) for params in results["params"]], dtype=float)
        usable = np.flatnonzero(~np.isnan(score) & ~np.isnan(epsilon))
        if not usable.size:
            raise InfeasibleError(
                "Every candidate failed to score. Search with error_score='raise' to see why."
            )
        best = usable[np.argmax(score[usable])]
        needed = score[best] - self.tolerance if self.min_score is None else self.min_score
        enough = usable[score[usable] >= needed]
        if not enough.size:
            raise none_good_enough(needed, score[best], epsilon[best])
        return int(min(enough, key=lambda k: (epsilon[k], -score[k])))


def _the_one(argument: str, given: str | None, likely: list[str], allowed: list[str]) -> str:
    if given is None and len(likely) == 1:
        return likely[0]
    if given is not None and given in allowed:
        return given
    raise ParameterError(f"Tell most_private which {argument} to use: one of {listing(allowed)}.")
