"""Which input columns reach the end of a pipeline without passing through a mechanism.

Where a step's inner workings are unknown, each of its outputs is taken to expose all its inputs.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping

import numpy as np
from sklearn import preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline

from privlearn._core.report import Report
from privlearn._core.runner import Step
from privlearn.compose._training import PrivateTraining

Exposure = list[frozenset[str]]  # for each column, the input columns that it may give away

COLUMNWISE = (
    SimpleImputer,
    preprocessing.Binarizer,
    preprocessing.MaxAbsScaler,
    preprocessing.MinMaxScaler,
    preprocessing.OrdinalEncoder,
    preprocessing.PowerTransformer,
    preprocessing.QuantileTransformer,
    preprocessing.RobustScaler,
    preprocessing.StandardScaler,
)


def exposed_columns(
    root: Step, reports: Mapping[Step, Report], shields: Collection[Step]
) -> list[str]:
    """The columns of the input that reach the output other than through ``shields``."""
    names = root.names_in
    start = [frozenset([name]) for name in names]
    reached = frozenset().union(*_through(root, start, reports, shields))
    return [name for name in names if name in reached]


def _through(
    step: Step, exposure: Exposure, reports: Mapping[Step, Report], shields: Collection[Step]
) -> Exposure:
    if isinstance(step.estimator, (ColumnTransformer, FeatureUnion)):
        out: Exposure = []
        for child in step.children:
            out += _through(child, [exposure[k] for k in _selected(child, step)], reports, shields)
        return out
    for child in step.children:
        exposure = _through(child, exposure, reports, shields)
    if step.children or isinstance(step.estimator, Pipeline):
        return exposure
    if step in reports:
        return _through_mechanism(step, exposure, reports[step], shielded=step in shields)
    return _through_transformer(step, exposure)


def _through_mechanism(
    step: Step, exposure: Exposure, report: Report, *, shielded: bool
) -> Exposure:
    by_name = dict(zip(step.names_in, exposure, strict=True))
    everything = frozenset().union(*exposure)
    names = step.names_out
    listed = [*report.unprotected, *([] if shielded else report.protected)]
    named = hasattr(step.output, "columns") and {*report.protected, *listed} == set(names)
    if named:
        return [by_name.get(name, everything) if name in listed else frozenset() for name in names]
    if not listed and not shielded:
        return [everything] * len(names)
    # Which output is which is not known, as for an array or a table.
    return [frozenset().union(*(by_name.get(name, everything) for name in listed))] * len(names)


def _through_transformer(step: Step, exposure: Exposure) -> Exposure:
    estimator, names = step.estimator, step.names_out
    if isinstance(estimator, PrivateTraining):
        if not hasattr(step.data, "columns"):
            return [exposure[k] for k in estimator._kept]
        by_name = dict(zip(step.names_in, exposure, strict=True))
        if set(names) <= set(by_name):
            return [by_name[name] for name in names]
    if isinstance(estimator, SelectorMixin):
        return [exposure[k] for k in estimator.get_support(indices=True)]
    identity = isinstance(estimator, preprocessing.FunctionTransformer) and estimator.func is None
    columnwise = isinstance(estimator, COLUMNWISE) and not getattr(estimator, "add_indicator", 0)
    if (identity or columnwise) and len(names) == len(exposure):
        return exposure
    return [frozenset().union(*exposure)] * len(names)


def _selected(child: Step, parent: Step) -> list[int]:
    """The positions that a ColumnTransformer's column specification stands for."""
    names = parent.names_in
    key = child.columns
    if key is None:
        return list(range(len(names)))
    given = child.names_in
    if hasattr(parent.data, "columns") and set(given) <= set(names):
        return [names.index(name) for name in given]
    return np.atleast_1d(np.arange(len(names))[key]).tolist()
