"""Sending one source through the steps of a pipeline and into a writer."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import pyarrow as pa
from sklearn.pipeline import make_pipeline

from privlearn._core.report import Report
from privlearn._core.validation import counted
from privlearn._streaming import Mapped, Release, fit_and_start, split_steps, without_target
from privlearn.compose import release_with_report
from privlearn.io._arrow import Sheet, to_sheet
from privlearn.io._records import Piece, RecordFile
from privlearn.io._writers import Writer

SAMPLE_ROWS = 200_000
_LINEAGE_ROWS = 500


@dataclass(frozen=True, repr=False)
class Job:
    """What to release and how. ``source`` is a ``RecordFile``, or data in memory."""

    source: Any
    kind: str
    fit: bool
    target: str | None
    streamed: bool
    reporting: bool

    def run(
        self, steps: list[Any], writer: Writer, task: str = "Releasing"
    ) -> tuple[list[str], Report | None]:
        """Returns the columns that nothing protects, and the report if one is wanted."""
        if not self.streamed:
            return self._run_whole(steps, writer)
        pipeline = make_pipeline(*steps)
        rows, ending = split_steps(pipeline)
        if self.fit:
            release = fit_and_start(pipeline, self.source, self.target)
        else:
            release = Release.start(pipeline)
        if ending:
            return self._run_to_table(release, rows, ending, writer)
        return self._run_rows(release, rows, writer, task)

    def _run_whole(self, steps: list[Any], writer: Writer) -> tuple[list[str], Report | None]:
        piece, data = None, self.source
        if isinstance(data, RecordFile):
            (piece,) = data._pieces(data.n_rows)
            data = piece.frame
        X = without_target(data, self.target)
        y = None if self.target is None else data[self.target]
        stages = _through(steps, X, y, fit=self.fit)
        unprotected = _unprotected(steps, stages)
        writer.add(self._sheet(stages[-1], piece, unprotected, steps))
        return unprotected, self._report(steps, stages)

    def _run_rows(
        self, release: Release, steps: list[Any], writer: Writer, task: str
    ) -> tuple[list[str], Report | None]:
        file, unprotected, samples = self.source, None, []
        stride = -(-file.n_rows // min(SAMPLE_ROWS, file._fitting_rows))
        with _each_warning_once():
            for position, piece in enumerate(file._pieces(file.chunk_rows, task)):
                stages = release.stages(without_target(piece.frame, self.target), position)
                if unprotected is None:
                    unprotected = _unprotected(steps, stages)
                writer.add(self._sheet(stages[-1], piece, unprotected, steps))
                if self.reporting:
                    samples.append([_every(stage, position, file, stride) for stage in stages])
        stages = [pd.concat(parts) for parts in zip(*samples, strict=True)]
        report = self._report(steps, stages)
        if report is not None and stride > 1:
            note = _note("Figures from the data describe evenly spaced rows of it")
            report = replace(report, not_covered=(*report.not_covered, note))
        return unprotected or [], report

    def _run_to_table(
        self, release: Release, rows: list[Any], ending: list[Any], writer: Writer
    ) -> tuple[list[str], Report | None]:
        chunks = Mapped(self.source, lambda frame, _: without_target(frame, self.target))
        with _each_warning_once():
            table = ending[0].transform_chunks(Mapped(chunks, release))
            stages = release.stages(chunks.head(), 0)
        stages += _through(ending[1:], table, None, fit=self.fit)
        writer.add(to_sheet(stages[-1], index=True, crosstab=True))
        report = self._report(rows + ending, stages)
        if report is not None:
            # A warning is confidential, as the number of records is here.
            note = _note("Figures up to the tabulation describe the first chunk")
            report = replace(report, warnings=(*report.warnings, note))
        return _unprotected(rows + ending, stages), report

    def _report(self, steps: list[Any], stages: list[Any]) -> Report | None:
        return _described(steps, stages) if self.reporting else None

    def _sheet(
        self, output: Any, piece: Piece | None, unprotected: Collection[str], steps: list[Any]
    ) -> Sheet:
        """Columns that pass through untouched are written as the file had them."""
        crosstab = any(map(_makes_tables, steps))
        if piece is None or crosstab:
            index, like = (None, self.source) if piece is None else (True, None)
            return to_sheet(output, index=index, crosstab=crosstab, like=like)
        sheet = to_sheet(output, index=False)
        as_text = self.kind.startswith(("csv", "tsv")) and piece.texts is not None
        columns, unprotected = list(sheet.columns), set(unprotected)
        for k, name in enumerate(sheet.names):
            if name in unprotected and _same(output, piece.frame, name):
                columns[k] = (piece.texts if as_text else piece.values)[name]  # type: ignore[index]
            elif columns[k].type == pa.null() and name in piece.values.column_names:
                columns[k] = columns[k].cast(piece.values[name].type)
        return replace(sheet, columns=columns)


def _through(steps: list[Any], X: Any, y: Any, *, fit: bool) -> list[Any]:
    stages = [X]
    for step in steps:
        stages.append(step.fit_transform(stages[-1], y) if fit else step.transform(stages[-1]))
    return stages


def _described(steps: list[Any], stages: list[Any], *, pictures: Any = "auto") -> Report:
    """The report on steps that have run. ``stages`` is the input and each step's output.

    Later steps were fitted on these very outputs, so each step replays its own and draws nothing.
    """
    outputs = iter(stages[1:])
    try:
        for step in steps:
            step.transform = lambda X: next(outputs)
        whole = steps[0] if len(steps) == 1 else make_pipeline(*steps)
        return release_with_report(whole, stages[0], pictures=pictures)[1]
    finally:
        for step in steps:
            vars(step).pop("transform", None)


def _unprotected(steps: list[Any], stages: list[Any]) -> list[str]:
    """This depends on the settings only, so a few rows are enough to find it."""
    if getattr(steps[-1], "takes_tables", False):
        return []
    if not any(map(_makes_tables, steps)) and getattr(steps[0], "sensitivity", None) is None:
        stages = [stage[:_LINEAGE_ROWS] for stage in stages]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return list(_described(steps, stages, pictures=False).unprotected)


def _makes_tables(step: Any) -> bool:
    return hasattr(step, "transform_chunks") or getattr(step, "takes_tables", False)


def _same(output: Any, frame: pd.DataFrame, name: str) -> bool:
    named = isinstance(output, pd.DataFrame) and name in output.columns and name in frame.columns
    return named and bool(output[name].equals(frame[name]))


def _every(stage: Any, position: int, file: RecordFile, stride: int) -> pd.DataFrame:
    start = -position * file.chunk_rows % stride
    return stage.iloc[list(range(start, len(stage), stride))]


def _note(what: str) -> str:
    return f"The file was read in chunks. {what}; the guarantee and budget hold for all rows."


@contextmanager
def _each_warning_once() -> Iterator[None]:
    """Chunks warn alike, each with its own counts. Only the first of a kind is passed on."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    kinds: dict[str, list[warnings.WarningMessage]] = {}
    for warning in caught:
        wording = "".join(c for c in str(warning.message) if not (c.isdigit() or c in ",."))
        kinds.setdefault(wording, []).append(warning)
    for first, *others in kinds.values():
        more = f" The like holds in {counted(len(others), 'more chunk')}." if others else ""
        warnings.warn(f"{first.message}{more}", first.category, stacklevel=6)
