"""The report of an additive mechanism."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from privlearn._core.frames import Frame
from privlearn._core.report import Detail, Figure, Report
from privlearn._core.validation import counted, listing
from privlearn.noise import _aggregate
from privlearn.noise._additive import Batch
from privlearn.noise._base import ROW_CAVEATS
from privlearn.noise._utility import MeasuredMechanism

_AGGREGATE_CAVEATS = (
    "The labels and shape of the table are taken as public, empty cells included. A label that "
    "was read from the data gives away that someone has it, at any epsilon.",
)
_ON_TRUST = (
    "The sensitivity is taken on trust. If one person can change the cells by more, the guarantee "
    "is weaker in proportion. Records, with one row a person, are not protected: they need bounds."
)
_ONE_PERSON = (
    "A person is one contributor, or one row if no contributor is named. Sums are biased toward "
    "zero where people pass the limit."
)


class ReportedMechanism(MeasuredMechanism):
    """An additive mechanism that can state its guarantee."""

    def report(self, X: Any, release: Any = None) -> Report:
        """The guarantee, the noise, and what it costs on ``X``. It draws no noise.

        Parameters
        ----------
        X : frame or array
            The raw data.
        release : frame or array, optional
            What ``transform(X)`` returned. It adds the observed W1, and the means and standard
            deviations after the noise.
        """
        frame = self._frame(X)
        batch = self._prepare(frame)
        raw = batch.sources.present()
        data = {"w1": self._w1(batch, batch.scales)}
        figures = [
            Figure(
                "w1_bound",
                float(self.w1_bound_.mean()),
                confidential=False,
                note="mean over the columns; holds for any data that is not clipped",
            ),
            Figure("w1", _mean(data["w1"]), before=0.0, note="against the noisy distribution"),
        ]
        moments = {"before": raw}
        if release is not None:
            data["w1_observed"] = self.w1_observed(X, release).to_numpy()
            observed = _mean(data["w1_observed"])
            figures.append(Figure("w1_observed", observed, before=0.0, note="against the release"))
            moments["after"] = self._released_values(release)
        for name, moment in (("mean", np.mean), ("sd", np.std)):
            for when, columns in moments.items():
                with np.errstate(all="ignore"):
                    data[f"{name} {when}"] = np.array(
                        [moment(x) if x.size else np.nan for x in columns]
                    )
        return self._report(
            f"{self._noise.capitalize()} noise",
            self._guarantee(frame),
            figures,
            self._caveats(frame, batch),
            rebuilt=self._table,
            warnings=tuple(self._warnings(frame, batch, raw)),
            details=(
                Detail("Noise by column", self._noise_table(), confidential=False),
                Detail("Cost by column", self._table_by_column(data)),
            ),
        )

    def _guarantee(self, frame: Frame) -> str:
        epsilon, delta = self._cost.epsilon, self._cost.delta
        level = f"epsilon = {epsilon:g}" + (f" and delta = {delta:g}" if delta else "")
        subject = "The noised columns"
        if self.sensitivity is None:
            change = "Replacing one row by any other"
        else:
            person = "Replacing" if self._neighbours == "replace" else "Adding or removing"
            size = f"the inner cells by at most {self.sensitivity:g} in L{self._norm} norm"
            if _aggregate.clipped_people(frame) is None:
                subject = f"If {person.lower()} one person changes {size}, the noised columns"
                change = "Such a change"
            else:
                change = f"{person} one person changes {size}, as contributions are limited. That"
        return (
            f"{subject} are differentially private together, with {level}. {change} "
            f"multiplies the probability of any outcome by at most exp({epsilon:g})"
            + (f", and adds at most {delta:g} to it." if delta else ".")
        )

    def _warnings(self, frame: Frame, batch: Batch, raw: list[Any]) -> Iterator[str]:
        """What the values show to be amiss. Only a confidential report may tell of it."""
        for label, values, (low, high) in zip(self.columns_, raw, self._bounds, strict=True):
            if count := ((values < low) | (values > high)).sum():
                yield f"{counted(count, 'value')} of {label!r} had to be clipped to the bounds."
            if count := batch.sources.shape[1] - len(values):
                yield f"{label!r} has {counted(count, 'value')} missing or not numeric."
        if count := _aggregate.clipped_people(frame):
            yield (
                f"What {counted(count, 'person', 'people')} added was scaled down to fit the "
                "sensitivity. W1 is measured after that."
            )
        if batch.margins is not None and not _aggregate.is_tabulated(frame):
            columns = self._read(frame, [batch.where[k] for k in self._table])
            yield from _aggregate.doubts_about_totals(batch.margins, list(columns), self._totals)

    def _caveats(self, frame: Frame, batch: Batch) -> list[str]:
        caveats = list(ROW_CAVEATS if self.sensitivity is None else _AGGREGATE_CAVEATS)
        if self.sensitivity is not None:
            enforced = _aggregate.clipped_people(frame) is not None
            caveats.append(_ONE_PERSON if enforced else _ON_TRUST)
        if (margins := batch.margins) is not None and not _aggregate.is_tabulated(frame):
            totals = [*margins.index[~margins.inner_rows], *margins.header[~margins.inner_columns]]
            found = listing(dict.fromkeys(totals)) or "none"
            caveats.append(
                f"Totals are known by their labels alone: {found} here. A total under another "
                "label is noised as a cell, and the sensitivity must count it."
            )
        if self.missing == "keep":
            caveats.append("Missing values stay missing, which reveals who has none.")
        return caveats

    def _noise_table(self) -> pd.DataFrame:
        table: dict[str, Any] = {}
        if self.sensitivity is None:
            table["low"], table["high"] = np.array(self._bounds).T
            table["share of budget"] = self._shares
        table |= {"scale": self._scales, "w1_bound": self.w1_bound_}
        return self._table_by_column(table | {"95% margin": self.margin_of_error().to_numpy()})

    def _table_by_column(self, table: dict[str, Any]) -> pd.DataFrame:
        return pd.DataFrame(table, pd.Index(map(str, self.columns_), name="column"))


def _mean(values: Any) -> float:
    return float(pd.Series(values).mean())
