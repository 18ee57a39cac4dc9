"""The two passes of a fit on data that is read in pieces."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from privlearn._core.chunks import Chunks
from privlearn._core.frames import Frame
from privlearn.tv._fitting import Coding, Tallies, held_out, learn_coding
from privlearn.tv._model import Settings
from privlearn.tv._records import Records, Roles, Sample, read_records


def fit_in_chunks(
    chunks: Chunks,
    settings: Settings,
    labels: Sequence[Hashable],
    roles: Roles,
    target: Hashable | None,
) -> tuple[Coding, Tallies, Records]:
    """Learn the coding from a bounded sample, then count every row with it."""
    reader = _Reader(
        settings,
        [labels[k] for k in roles.private],
        [labels[k] for k in roles.sensitive],
        target if settings.utility == "target" else None,
    )
    sample = chunks.reduce(reader.sample, Sample.merge).records()
    coding = learn_coding(sample, settings)
    return coding, chunks.reduce(_Counter(reader, coding), coding.merge), sample


@dataclass(frozen=True)
class _Reader:
    settings: Settings
    private: list[Hashable]
    sensitive: list[Hashable]
    target: Hashable | None

    def read(self, chunk: Any) -> Records:
        frame = Frame.of(chunk)
        y = None if self.target is None else frame.column(frame.locate([self.target], "target")[0])
        private, sensitive = (
            frame.locate(self.private, "columns"),
            frame.locate(self.sensitive, "sensitive"),
        )
        return read_records(frame, private, sensitive, y=None if y is None else y.array)

    def sample(self, chunk: Any, position: int) -> Sample:
        records = self.read(chunk)
        return Sample.of(records.where(~held_out(self.settings, position, len(records))), position)


@dataclass(frozen=True)
class _Counter:
    reader: _Reader
    coding: Coding

    def __call__(self, chunk: Any, position: int) -> Tallies:
        return self.coding.tally(self.reader.read(chunk), position)
