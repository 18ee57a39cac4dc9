"""Mechanisms written on public names alone, as a plugin's are."""

from dataclasses import replace

import numpy as np
import pandas as pd

from privlearn.base import (
    Budget,
    CentralMechanism,
    Cost,
    Noise,
    Report,
    RowMechanism,
    TableProtector,
)


class Settings:
    def __init__(self, epsilon=1.0, ledger=None, random_state=None):
        self.epsilon = epsilon
        self.ledger = ledger
        self.random_state = random_state

    def score(self, X, y=None):
        return -1 / self.epsilon

    def report(self, X):
        return Report(
            type(self).__name__,
            "It is differentially private.",
            not_covered=("The index.",),
            protected=tuple(self.get_feature_names_out()),
            budget=Budget(self.epsilon),
        )


class Blur(Settings, RowMechanism):
    """Laplace noise on numbers between 0 and 1."""

    def fit(self, X, y=None):
        frame = self.start_fit(X)
        self.noise_ = self.calibrate(len(frame.labels))
        return self.finish_fit(frame)

    def fit_chunks(self, chunks, target=None):
        return self.fit(chunks.head())

    def column_types(self):
        return {"*": "number"}

    def calibrate(self, n_columns):
        return Noise.laplace(self.epsilon, sensitivity=n_columns)

    def privacy_cost(self):
        return self.noise_.cost

    def randomize(self, frame, ticket):
        values = np.column_stack([frame.column(k) for k in self.align(frame).values()])
        noisy = self.noise_.add(values.clip(0, 1), ticket.stream("Blur"))
        return frame.from_matrix(frame.labels, noisy)


class DeclaresNoCost(Blur):
    privacy_cost = RowMechanism.privacy_cost


class ChargesUnlessPaid(DeclaresNoCost):
    """Written on the private hooks, as they are documented."""

    def _charge(self):
        if self.ledger is not None:
            self.ledger.charge(self.epsilon)

    def _release(self, frame, ticket):
        if not ticket.paid:
            self._charge()
        return self.randomize(frame, ticket)


class AlwaysCharges(ChargesUnlessPaid):
    def _release(self, frame, ticket):
        self._charge()
        return self.randomize(frame, ticket)


class ForgetsToCharge(ChargesUnlessPaid):
    def _release(self, frame, ticket):
        return self.randomize(frame, ticket)


class Sums(Settings, CentralMechanism):
    """The noisy sum of each column, at each transform."""

    column_types = Blur.column_types

    def check(self, frame):
        self.noise_ = Noise.laplace(self.epsilon, sensitivity=len(frame.labels))

    def privacy_cost(self):
        return self.noise_.cost

    def randomize(self, chunks, ticket):
        sums = chunks.reduce(lambda rows, _: rows.clip(0, 1).sum(skipna=False), np.add)
        return pd.DataFrame([self.noise_.add(sums, ticket.stream("Sums"))], columns=sums.index)


class SumsAtFit(Sums):
    def privacy_tags(self):
        return replace(super().privacy_tags(), charged_at="fit")

    def privacy_cost(self):
        return Cost(self.epsilon, 1e-9, noise="zcdp")


class RoundDown(TableProtector):
    shows_zeros = False

    def __init__(self, base=10, rules=None):
        self.base = base
        self.rules = rules

    def protect_cells(self, table, ticket):
        values = table.values // self.base * self.base
        return values, values, values + self.base - 1
