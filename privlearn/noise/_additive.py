"""Additive noise of either shape: fitting, releasing, and saying what it costs."""

from __future__ import annotations

import math
import warnings
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import ndtri

from privlearn._core.accounting.cost import NEIGHBOURS, Cost
from privlearn._core.arrays import Floats
from privlearn._core.chunks import Chunks
from privlearn._core.frames import Column, Frame
from privlearn._core.margins import Margins, check_margins_name
from privlearn._core.randomness import Ticket
from privlearn._core.report import Detail, Figure, Report
from privlearn._core.tags import PrivacyTags
from privlearn._core.validation import check_choice, check_number, counted, listing
from privlearn.exceptions import DataError, ParameterError, PrivacyWarning
from privlearn.metrics.wasserstein import w1_noise_bound, w1_noisy_sample, w1_samples
from privlearn.noise import _aggregate
from privlearn.noise._base import ROW_CAVEATS, PrivateMechanism
from privlearn.noise._calibration import LARGEST_GAUSSIAN_EPSILON, LARGEST_VALUE, least_epsilon
from privlearn.noise._contributions import is_table, limited_frame
from privlearn.noise._numbers import (
    EVERYWHERE,
    Columns,
    Form,
    has_missing,
    read_columns,
    read_decimals,
    read_numbers,
    read_range,
)
from privlearn.noise._perturb import Sources, perturb
from privlearn.noise._sampler import SAMPLERS

_LARGEST_EPSILON = 1e100  # so that a value, counted in steps of the grid, is finite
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


@dataclass(frozen=True, repr=False)
class CheckedInput:
    """Checked input, and the noise that it needs.

    Attributes
    ----------
    where : dict
        Each fitted column's position in the frame.
    sources : Sources
        The noised columns, without a crosstab's totals.
    margins : Margins or None
        None where there are no labels to tell totals by.
    scales : ndarray
    """

    where: dict[int, int]
    sources: Sources
    margins: Margins | None
    scales: Floats


class AdditiveMechanism(PrivateMechanism):
    """Clips, adds noise on an integer grid, then rounds and clips again if asked.

    Only ``randomize`` draws noise. The measures of utility and the report spend nothing.
    """

    bounds: Any
    sensitivity: float | None
    neighbours: str | None
    missing: str
    fill_value: Any
    decimals: Any
    clip: Any
    public_labels: Any
    margins_name: Any
    n_jobs: int | None

    @property
    def _neighbours(self) -> str:
        return "replace" if self.sensitivity is None else self.neighbours or "add_remove"

    @property
    def _norm(self) -> int:
        """The norm in which the sensitivity is measured."""
        return SAMPLERS[self._noise].power

    @abstractmethod
    def _calibrate(self, epsilon: float, cells: int) -> tuple[Floats, Cost]:
        """The scales for ``_spans`` and ``_shares`` when ``cells`` values can differ."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the parameters against the columns of ``X``, and work out the noise.

        Nothing is learned from the values, and no budget is spent.

        Parameters
        ----------
        X : pandas, polars or pyarrow frame, or array of shape (n_rows, n_features)
        y : ignored
        """
        frame = self.start_fit(X)
        self._check_parameters()
        _aggregate.refuse_observed_labels(frame)
        if self.sensitivity is None:
            self._fit_records(frame)
        else:
            self._fit_aggregate(frame)
        self._read(frame, self._noised)
        self._limits = np.array(self._bounds)
        self._scales, self._cost = self._calibrate(float(self.epsilon), self._cells)
        self._fills = np.array(self._read_fills(frame))
        self._forms = self._read_forms(frame)
        self.scale_ = self._scales.copy()
        self.w1_bound_ = self._w1_bound(self._scales)
        return self.finish_fit(frame)

    def fit_chunks(self, chunks: Chunks, target: Any = None) -> Self:
        """Fit on records that are read in pieces. Only the columns of the first are needed."""
        self._refuse_chunked_aggregate()
        return super().fit_chunks(chunks, target)

    def _frame(self, X: Any) -> Frame:
        if not is_table(X):
            return Frame.of(X)
        self._check_parameters()
        if self.sensitivity is None:
            raise ParameterError(
                "bounds are for records. For a table give sensitivity, the most that one person "
                "may add to it."
            )
        return Frame.of(limited_frame(X, float(self.sensitivity), self._norm, self._neighbours))

    def _check_parameters(self) -> None:
        check_number("epsilon", self.epsilon, above=0, at_most=_LARGEST_EPSILON)
        if self.bounds is None and self.sensitivity is None:
            raise ParameterError(
                f"{type(self).__name__} needs bounds or sensitivity. For records, give public "
                'limits, such as bounds=(0, 100) or bounds={"age": (0, 100)}; they are never read '
                "from the data. For an aggregate, give sensitivity, such as 1 for counts."
            )
        if self.bounds is not None and self.sensitivity is not None:
            raise ParameterError(
                "Give bounds (for records) or sensitivity (for an aggregate), not both."
            )
        check_choice("neighbours", self.neighbours, (None, *NEIGHBOURS))
        if self.sensitivity is not None:
            check_number("sensitivity", self.sensitivity, above=0, at_most=1e260)
        elif self.neighbours == "add_remove":
            raise ParameterError(
                "A release of records shows how many there are, so it cannot hide that one was "
                "added or removed. Leave neighbours out."
            )
        check_choice("missing", self.missing, ("error", "fill", "keep"))
        if not isinstance(self.public_labels, (list, tuple)):
            check_choice("public_labels", self.public_labels, (False, True))
        check_margins_name(self.margins_name)
        if self.n_jobs is not None and not (isinstance(self.n_jobs, Integral) and self.n_jobs):
            raise ParameterError("n_jobs must be None, a number of threads, or -1 for every core.")

    def _fit_records(self, frame: Frame) -> None:
        self._choose(frame, self._select(frame))
        if _aggregate.is_tabulated(frame):
            warnings.warn(
                "bounds protect one row, but a person changes several rows of a table and its "
                "totals. Give sensitivity for a table.",
                PrivacyWarning,
                stacklevel=3,
            )
        pairs = self._by_column(frame, "bounds", self.bounds)
        ranges: dict[int, tuple[float, float]] = {}
        for label, pair in zip(self.columns_, pairs, strict=True):
            if id(pair) not in ranges:
                ranges[id(pair)] = read_range(f"bounds for {label!r}", pair)
        self._bounds = [ranges[id(pair)] for pair in pairs]
        self._spans = np.array([high - low for low, high in self._bounds])
        self._cells = len(pairs)
        self._table: list[int] = []
        self._row_labels: list[int] = []

    def _fit_aggregate(self, frame: Frame) -> None:
        sensitivity = float(self.sensitivity or 0)
        if self.weights is not None:
            raise ParameterError(
                "weights need bounds: with sensitivity, every cell gets the same noise."
            )
        _aggregate.check_labels(frame, self.public_labels, warn=True)
        self._totals = _aggregate.totals_name(frame, self.margins_name)
        self._row_labels = _aggregate.label_columns(frame, self.public_labels)
        self._table = sorted(set(self._select(frame)).difference(self._row_labels))
        if not self._table:
            raise ParameterError("columns names only labels. Name the columns that hold numbers.")
        if sensitivity < 1 and _aggregate.holds_whole_numbers(frame, self._table):
            if _aggregate.is_tabulated(frame):
                _aggregate.check_counts(sensitivity, self._norm, self._neighbours)
            warnings.warn(
                "A table of integers changes by at least 1 if it changes at all, so "
                f"sensitivity={sensitivity:g} is too low for the stated epsilon.",
                PrivacyWarning,
                stacklevel=3,
            )
        margins = _aggregate.totals_by_label(frame, self._row_labels, self._table, self._totals)
        inner = self._table if margins is None else np.array(self._table)[margins.inner_columns]
        self._choose(frame, list(map(int, inner)), [*self._row_labels, *self._table])
        self._bounds = [EVERYWHERE] * len(inner)
        self._spans, self._shares = np.full(len(inner), sensitivity), np.ones(len(inner))
        self._cells = frame.n_rows * len(inner)

    def _read_fills(self, frame: Frame) -> list[float]:
        if (self.missing == "fill") != (self.fill_value is not None):
            raise ParameterError(
                'missing="fill" and fill_value go together. Give both, with a public constant '
                "such as the middle of the bounds, or neither."
            )
        if self.missing != "fill":
            return [0.0] * len(self._noised)
        values = self._by_column(frame, "fill_value", self.fill_value)
        return [check_number("fill_value", value) for value in values]

    def _read_forms(self, frame: Frame) -> list[Form]:
        decimals = self.decimals
        if isinstance(decimals, dict):  # a column that is not named is not rounded
            named = dict(
                zip(frame.locate(list(decimals), "decimals"), decimals.values(), strict=True)
            )
            places = [read_decimals(named.get(position)) for position in self._noised]
        else:
            places = [read_decimals(decimals)] * len(self._noised)

        # Most columns of a wide frame are alike, so each distinct case is worked out once.
        @lru_cache(maxsize=None, typed=True)
        def choose(dtype: Any, bounds: tuple[float, float], scale: float, place: Any) -> Form:
            clip, keep = self._read_clip(bounds), self.missing == "keep"
            return Form.choose(dtype, bounds, scale, decimals=place, clip=clip, keep_missing=keep)

        dtypes = frame.dtypes(self._noised)
        return list(map(choose, dtypes, self._bounds, self._scales.tolist(), places))

    def _read_clip(self, bounds: tuple[float, float]) -> tuple[float, float]:
        if not isinstance(self.clip, (bool, np.bool_)):
            if self.sensitivity is None:
                raise ParameterError("With bounds, clip must be True or False.")
            return read_range("clip", self.clip, open_ends=True)
        if self.clip and self.sensitivity is not None:
            raise ParameterError("clip=True needs bounds. For counts, pass clip=(0, None).")
        return bounds if self.clip else EVERYWHERE

    def _w1_bound(self, scales: Floats) -> Floats:
        """The mean absolute noise, plus the most that rounding can add."""
        extra = [
            form.most_moved(bounds) for form, bounds in zip(self._forms, self._bounds, strict=True)
        ]
        return np.asarray(w1_noise_bound(self._noise, scales, w0=extra))

    def _prepare(self, frame: Frame) -> CheckedInput:
        """Run every check that a release needs. Nothing is drawn or charged."""
        where = self._positions(frame)
        _aggregate.refuse_observed_labels(frame)
        margins = None
        if self.sensitivity is None:
            columns = self._read(frame, [where[position] for position in self._noised])
        else:
            columns, margins = self._read_table(frame, where)
        fills = self._fills if has_missing(columns, self.columns_, self.missing) else None
        return CheckedInput(
            where, Sources(columns, fills, self._limits), margins, self._sized(frame)[0]
        )

    def _sized(self, frame: Frame) -> tuple[Floats, Cost]:
        """The scales and the cost. A table larger than the fitted one needs more slack."""
        cells = frame.n_rows * len(self._noised)
        if self.sensitivity is None or cells <= self._cells:
            return self._scales, self._cost
        return self._calibrate(float(self.epsilon), cells)

    def _read(self, frame: Frame, positions: list[int]) -> Columns:
        return read_columns(frame, positions, lenient=self.missing != "error")

    def _read_table(self, frame: Frame, where: dict[int, int]) -> tuple[Columns, Margins | None]:
        """The inner cells of an aggregate by column, and its totals."""
        _aggregate.check_labels(frame, self.public_labels, warn=False)
        positions = [where[position] for position in self._table]
        if _aggregate.is_tabulated(frame) and _aggregate.holds_whole_numbers(frame, positions):
            _aggregate.check_counts(self._spans[0], self._norm, self._neighbours)
        cells = np.asarray(self._read(frame, positions), np.float64)
        margins = self._margins(frame, where)
        # Past these, a float cannot show a change of one sensitivity, or hold an integer.
        limit = min(2.0**53 * self._spans[0], LARGEST_VALUE)
        exact = [dtype.kind != "f" for dtype in frame.dtypes(positions)]
        limits = np.where(exact, min(limit, 2.0**53), limit)
        if (large := np.flatnonzero(np.fmax.reduce(np.abs(cells), axis=1) >= limits)).size:
            raise DataError(
                f"The column {self._labels[self._table[large[0]]]!r} has values that are "
                f"infinite, or too large for this sensitivity (over {limits[large[0]]:.3g}). "
                "Check the sensitivity, or subtract a public constant."
            )
        if margins is None:
            return cells, None
        return cells[margins.inner_columns][:, margins.inner_rows], margins

    def _margins(self, frame: Frame, where: dict[int, int]) -> Margins | None:
        labels, cells = ([where[k] for k in part] for part in (self._row_labels, self._table))
        margins = _aggregate.totals_by_label(frame, labels, cells, self._totals)
        if len(self._noised) != (len(cells) if margins is None else margins.inner_columns.sum()):
            raise DataError("This table's totals are not where they were at fit. Fit on it again.")
        return margins

    def _refuse_chunked_aggregate(self) -> None:
        if self.sensitivity is not None:
            raise ParameterError(
                "An aggregate cannot be released in chunks: its sensitivity and totals belong to "
                "the whole table. Call transform on all of it, or give bounds for records."
            )

    def _charge(self) -> None:
        self._refuse_chunked_aggregate()
        super()._charge()

    def _release(self, frame: Frame, ticket: Ticket) -> Any:
        if ticket.position is not None:
            self._refuse_chunked_aggregate()
        if not ticket.paid:
            self._spend(self._described(self._sized(frame)[1]))
        return self.randomize(frame, ticket)

    def column_types(self) -> dict[str, str] | None:
        """The noised columns are numbers, and the named labels are text."""
        labels = self.public_labels if isinstance(self.public_labels, (list, tuple)) else ()
        types = self._typed("number")
        return types and types | {name: "text" for name in labels if isinstance(name, str)}

    def privacy_tags(self) -> PrivacyTags:
        """With ``sensitivity``, it takes an aggregate."""
        tags = replace(super().privacy_tags(), draws="distribution")
        return tags if self.sensitivity is None else replace(tags, takes="aggregate")

    def randomize(self, frame: Frame, ticket: Ticket) -> Any:
        batch = self._prepare(frame)
        forms, shape = self._forms, batch.sources.shape
        outputs: Columns
        if len({form.dtype for form in forms}) == 1:
            outputs = np.empty(shape, forms[0].dtype)
        else:
            outputs = [np.empty(shape[1], form.dtype) for form in forms]
        context = (type(self).__name__, [str(label) for label in self.columns_], self._bounds)
        sampler = SAMPLERS[self._noise]
        perturb(batch.sources, forms, outputs, sampler, batch.scales, ticket, context, self.n_jobs)
        return self._dress(frame, batch, outputs)

    def _dress(self, frame: Frame, batch: CheckedInput, outputs: Columns) -> Any:
        """The noisy columns with their blanks, totals and labels, as a frame like the input."""
        margins = batch.margins
        totals = margins is not None and bool(margins.rows.any() or margins.columns.any())
        positions = self._table if totals else self._noised
        blanks = self.missing == "keep" and batch.sources.fills is not None
        plain = not (blanks or any(form.nullable for form in self._forms))
        if plain and isinstance(outputs, np.ndarray) and positions == self._released:
            matrix = margins.rebuild(outputs.T) if margins and totals else outputs.T
            return frame.from_matrix([frame.labels[batch.where[k]] for k in positions], matrix)
        wrapped = [
            form.wrap(output, np.isnan(raw) if blanks else None)
            for form, output, raw in zip(self._forms, outputs, batch.sources.columns, strict=True)
        ]
        if margins and totals:
            wrapped = _aggregate.with_totals(wrapped, margins)
        made = {k: (values, None) for k, values in zip(positions, wrapped, strict=True)}
        return self._assemble(frame, batch.where, made)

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

        return least_epsilon(enough, self._largest_epsilon(), 1e-12 if X is None else 1e-6)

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

    def _w1(self, batch: CheckedInput, scales: Floats) -> Floats:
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

    def _warnings(self, frame: Frame, batch: CheckedInput, raw: list[Any]) -> Iterator[str]:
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

    def _caveats(self, frame: Frame, batch: CheckedInput) -> list[str]:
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

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing != "error"
        return tags


def _mean(values: Any) -> float:
    return float(pd.Series(values).mean())
