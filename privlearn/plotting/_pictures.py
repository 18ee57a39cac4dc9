"""The pictures that a report shows for each kind of mechanism."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import suppress

from privlearn._core.frames import Frame
from privlearn._core.mechanism import Mechanism, RowMechanism, tags_of
from privlearn._core.report import Picture
from privlearn._core.runner import Step
from privlearn.exceptions import DataError
from privlearn.plotting._axes import Display
from privlearn.plotting._channel import ChannelDisplay
from privlearn.plotting._distribution import DistributionDisplay, column_pairs
from privlearn.plotting._table import TableDisplay

_MOST_PICTURES = 6


def pictures_of(step: Step) -> tuple[Picture, ...]:
    """What can be drawn of one step. Tables that are too large and text columns are left out."""
    displays = zip(range(_MOST_PICTURES), _displays(step), strict=False)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # the report has the labels too
        drawn = [Picture(title, display._png()) for _, (title, display) in displays]
    if isinstance(step.estimator, Mechanism):
        drawn += step.estimator.pictures(step.data, step.output)
    return tuple(drawn)


def _displays(step: Step) -> Iterator[tuple[str, Display]]:
    mechanism, result, draws = step.estimator, step.result, tags_of(step.estimator).draws
    if draws == "channel":
        yield "The channel", ChannelDisplay(mechanism.channel_)
    elif draws == "table" and result is not None:
        for key in result.table._frames():
            with suppress(DataError):
                yield "The table" + ("" if key is None else f" {key}"), TableDisplay(result, key)
    elif draws == "distribution":
        read = mechanism._frame if isinstance(mechanism, RowMechanism) else Frame.of
        raw, released = read(step.data), Frame.of(step.output)
        for source, position in column_pairs(mechanism, raw, released).items():
            name, columns = raw.labels[source], (raw.column(source), released.column(position))
            with suppress(DataError):
                yield f"{name}, before and after", DistributionDisplay(*columns, name=name)
