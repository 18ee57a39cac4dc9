import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.preprocessing import StandardScaler

import privlearn as pl
from privlearn.base import Budget, Cost, Report, Stream, Ticket
from privlearn.exceptions import ParameterError
from privlearn.testing import ConformanceError, check_mechanism
from tests import plugins
from tests.plugins import Blur, Sums


class Jitter(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """A sound mechanism on scikit-learn's bases alone. Each subclass adds one fault."""

    def __init__(self, epsilon=1.0, random_state=None):
        self.epsilon = epsilon
        self.random_state = random_state

    def fit(self, X, y=None):
        self.feature_names_in_ = X.columns.to_numpy(object)
        self.n_features_in_ = X.shape[1]
        return self

    def noise(self, X):
        stream = Ticket.issue(self.random_state).stream(self.epsilon, X.to_numpy())
        return stream.uniform(X.size).reshape(X.shape)

    def transform(self, X):
        return X + self.noise(X) / self.epsilon

    def score(self, X, y=None):
        return -1 / self.epsilon

    def report(self, X):
        return Report("Jitter", "Adds noise.", not_covered=("The index.",), budget=Budget(1))


class ChangesInput(Jitter):
    def transform(self, X):
        X += self.noise(X)
        return X


class KeepsRows(Jitter):
    def fit(self, X, y=None):
        self._rows = X.to_numpy().copy()
        return super().fit(X)


class KeepsOneRow(Jitter):
    def fit(self, X, y=None):
        self.example_ = X.iloc[3].tolist()
        return super().fit(X)


class KeepsTheMaximum(Jitter):
    def fit(self, X, y=None):
        self.high_ = X.max().to_dict()
        return super().fit(X)


class KeepsNarrowRows(Jitter):
    def fit(self, X, y=None):
        self.rows_ = X.to_numpy(np.float32)
        return super().fit(X)


class CachesLastBatch(Jitter):
    def transform(self, X):
        self._last = X.copy()
        return super().transform(X)


class StoresGenerator(Jitter):
    def fit(self, X, y=None):
        self.rng_ = np.random.default_rng(self.random_state)
        return super().fit(X)

    def noise(self, X):
        return self.rng_.uniform(size=X.shape)


class ReseedsEveryCall(Jitter):
    def noise(self, X):
        return np.random.default_rng(self.random_state).uniform(size=X.shape)


class BuiltInSeed(Jitter):
    def noise(self, X):
        return np.random.default_rng(42).uniform(size=X.shape)


class DefaultsToSeedZero(Jitter):
    def noise(self, X):
        stream = Ticket.issue(self.random_state or 0).stream(self.epsilon, X.to_numpy())
        return stream.uniform(X.size).reshape(X.shape)


class OneStreamForEveryEpsilon(Jitter):
    def noise(self, X):
        stream = Ticket.issue(self.random_state).stream(X.to_numpy())
        return stream.uniform(X.size).reshape(X.shape)


class OneNoiseForEveryColumn(Jitter):
    def noise(self, X):
        return super().noise(X)[:, :1]


class GlobalGenerator(Jitter):
    def noise(self, X):
        return np.random.uniform(size=X.shape)  # noqa: NPY002


class ResetsIndex(Jitter):
    def transform(self, X):
        return super().transform(X).reset_index(drop=True)


class ReturnsArray(Jitter):
    def transform(self, X):
        return super().transform(X).to_numpy()


class ForgetsAColumn(Jitter):
    def transform(self, X):
        return super().transform(X).assign(b=X["b"])


class OverwritesParameter(Jitter):
    def fit(self, X, y=None):
        self.epsilon = self.epsilon / X.shape[1]
        return super().fit(X)


class ReportsText(Jitter):
    def report(self, X):
        return "private"


class IgnoresItsLedger(Jitter):
    def __init__(self, epsilon=1.0, random_state=None, ledger=None):
        super().__init__(epsilon, random_state)
        self.ledger = ledger


class ChargesAgain(Blur):
    def transform(self, X):
        if self.ledger:
            self.ledger.charge(self.epsilon)
        return super().transform(X)


class ChargesTooLittle(Blur):
    def privacy_cost(self):
        return Cost(self.epsilon / 3)


class ScoresByReleasing(Blur):
    def score(self, X, y=None):
        return -float((self.transform(X) - X).abs().mean(axis=None))


class ChargesEachChunk(Blur):
    def transform_chunk(self, X, ticket, *, position):
        return super().transform_chunk(X, self.start_release(), position=position)


class IgnoresThePosition(Blur):
    def randomize(self, frame, ticket):
        return super().randomize(frame, ticket.at(None))


class RedrawsAChunk(Blur):
    def randomize(self, frame, ticket):
        return super().randomize(frame, ticket if ticket.position is None else Ticket())


class FailsWithoutRows(Blur):
    def randomize(self, frame, ticket):
        frame.column(0).iloc[0]
        return super().randomize(frame, ticket)


class ReadsTheFirstChunk(Sums):
    def randomize(self, chunks, ticket):
        return pd.DataFrame([self.noise_.add(chunks.head().sum(), Stream())], columns=list("abc"))


@pytest.mark.parametrize(
    ("faulty", "check"),
    [
        (plugins.DeclaresNoCost, "charged_once"),
        (IgnoresItsLedger, "charged_once"),
        (ChargesAgain, "charged_once"),
        (ChargesTooLittle, "charged_once"),
        (ScoresByReleasing, "charged_once"),
        (ChargesEachChunk, "charged_once"),
        (IgnoresThePosition, "works_in_chunks"),
        (RedrawsAChunk, "works_in_chunks"),
        (FailsWithoutRows, "works_in_chunks"),
        (ReadsTheFirstChunk, "works_in_chunks"),
        (ChangesInput, "input_unchanged"),
        (KeepsRows, "no_raw_rows_kept"),
        (KeepsOneRow, "no_raw_rows_kept"),
        (KeepsTheMaximum, "no_raw_rows_kept"),
        (KeepsNarrowRows, "no_raw_rows_kept"),
        (CachesLastBatch, "no_raw_rows_kept"),
        (StoresGenerator, "fresh_noise"),
        (ReseedsEveryCall, "seeded_noise_not_reused"),
        (BuiltInSeed, "fresh_noise"),
        (DefaultsToSeedZero, "fresh_noise"),
        (OneStreamForEveryEpsilon, "seeded_noise_not_reused"),
        (OneNoiseForEveryColumn, "columns_get_own_noise"),
        (GlobalGenerator, "seed_repeats"),
        (ResetsIndex, "index_kept"),
        (ReturnsArray, "index_kept"),
        (ForgetsAColumn, "protected_columns_change"),
        (OverwritesParameter, "estimator"),
        (ReportsText, "score_and_report"),
        (StandardScaler, "estimator"),
    ],
)
def test_each_fault_is_caught_by_its_check(faulty, check):
    with pytest.raises(ConformanceError, match=check) as caught:
        check_mechanism(faulty())
    assert check in caught.value.failures


def test_a_sound_mechanism_passes_and_a_check_can_be_skipped():
    check_mechanism(Jitter)
    check_mechanism(ResetsIndex(), skip=["index_kept"])
    with pytest.raises(ParameterError, match="Did you mean 'index_kept'"):
        check_mechanism(Jitter(), skip=["index"])


@pytest.mark.parametrize(
    "mechanism",
    [
        pl.LaplaceMechanism(bounds=(0, 1)),
        pl.GaussianMechanism(bounds=(0, 1)),
        pl.TVPrivatizer("a"),
        pl.CellSuppressor(),
        pl.ControlledRounder(),
        pl.CellPerturber(),
    ],
    ids=lambda mechanism: type(mechanism).__name__,
)
def test_the_built_in_mechanisms_conform(mechanism):
    check_mechanism(mechanism)


@pytest.mark.parametrize("plugin", [Blur, plugins.ChargesUnlessPaid, Sums, plugins.SumsAtFit])
def test_sound_plugins_with_a_ledger_conform(plugin):
    check_mechanism(plugin)


def test_the_built_in_mechanisms_conform_on_categories(adult):
    people = adult[["sex", "race", "relationship"]].head(1000)
    categories = {name: sorted(pd.unique(people[name])) for name in people}
    check_mechanism(pl.TVPrivatizer("sex"), people)
    check_mechanism(pl.RandomizedResponse(categories=categories), people)
    check_mechanism(pl.Tabulator("race", "sex"), people)
