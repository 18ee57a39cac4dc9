"""From a file to its release, written whole or not at all."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from privlearn._core.files import atomic_path
from privlearn._core.validation import check_choice
from privlearn._streaming import can_stream, steps_of
from privlearn.exceptions import ParameterError
from privlearn.io._job import Job
from privlearn.io._paths import (
    PathLike,
    as_path,
    check_outputs,
    format_to_read,
    format_to_write,
)
from privlearn.io._public import public_reading
from privlearn.io._records import RecordFile
from privlearn.io._reports import check_report_path, report_drafts
from privlearn.io._tables import read_table
from privlearn.io._trial import ledger_paths, on_trial
from privlearn.io._writers import check_fits_excel, open_writer


@dataclass(frozen=True)
class FileRelease:
    """What ``release_file`` wrote.

    Attributes
    ----------
    n_rows : int
    columns : list of str
    unprotected : list of str
        The input columns that reached the output with no protection.
    streamed : bool
        Whether the input was read in chunks.
    summary : str
        For a protected table, how it was read and how many cells were hidden or changed. It is
        confidential.
    """

    n_rows: int
    columns: list[str]
    unprotected: list[str]
    streamed: bool
    summary: str = field(default="", repr=False)


def release_file(
    estimator: Any,
    source: Any,
    *,
    output: PathLike,
    report: PathLike | None = None,
    public_report: PathLike | None = None,
    fit: bool = True,
    target: str | None = None,
    inputs: Iterable[PathLike] = (),
) -> FileRelease:
    """Make one release of a file, in chunks if it has more rows than one chunk.

    The release and its reports are written whole or not at all. Each ledger is charged once, and
    only after a trial run has shown that nothing in the data, the settings or the budget stops
    the release.

    Parameters
    ----------
    estimator : mechanism or Pipeline
        Row mechanisms stream, and so does a ``Tabulator`` with the steps after it. Any other
        pipeline gets all rows at once.
    source : path, RecordFile, frame or Table
        A path is read by ``read_table`` if the first step takes tables, and else as records.
        For differentially private steps, records are read with ``infer=False`` and the types that
        the steps' settings give. Open a ``RecordFile`` of your own in the same way.
    output : str or path
        As for ``write``.
    report, public_report : str or path, optional
        Where to save the report on this very release, and its form that is safe to publish. Each
        ends in ``.html``, ``.txt`` or ``.json``.
    fit : bool, default=True
        Fit the estimator on the source, in place. False uses it as it is already fitted.
    target : str, optional
        The column that holds ``y``. It is not released.
    inputs : list of paths
        Other files that must not be overwritten. The source and the ledgers never are.

    Returns
    -------
    FileRelease
    """
    check_choice("fit", fit, (True, False))
    steps = _checked_steps(estimator)
    protected = [*inputs, *ledger_paths(steps)]
    if isinstance(source, (str, os.PathLike, RecordFile)):
        protected.append(source.path if isinstance(source, RecordFile) else source)
    kind = check_destinations(output, [report, public_report], protected)
    if isinstance(source, (str, os.PathLike)):
        tables = getattr(steps[0], "takes_tables", False) or format_to_read(as_path(source)) == "jj"
        roles = getattr(steps[0], "roles", None)
        source = (
            read_table(source, roles=roles)
            if tables
            else RecordFile(source, **public_reading(steps))
        )
    streamed = False
    if isinstance(source, RecordFile):
        target = None if target is None else source.column(target)
        streamed = source.n_rows > source.chunk_rows and can_stream(estimator, fitting=fit)
        if kind == "excel" and not any(hasattr(step, "transform_chunks") for step in steps):
            check_fits_excel(source.n_rows + 1, 1)
    reporting = report is not None or public_report is not None
    job = Job(source, kind, fit=fit, target=target, streamed=streamed, reporting=reporting)
    with atomic_path(output) as draft, report_drafts(report, public_report) as save:
        if ledger_paths(steps):
            _try_out(job, steps)
        with draft.open("wb") as file, open_writer(file, kind) as writer:
            unprotected, described = job.run(steps, writer)
        results = [step._last_result() for step in steps if hasattr(step, "_last_result")]
        summary = "\n".join(result.summary() for result in results)
        if described is not None:
            save(described)
    return FileRelease(writer.n_rows, writer.names or [], unprotected, streamed, summary)


def check_destinations(
    output: PathLike, reports: Sequence[PathLike | None], inputs: Iterable[PathLike]
) -> str:
    """Refuse what could not be written, before any work is done. Returns the output's format."""
    kind = format_to_write(as_path(output))
    given = [path for path in reports if path is not None]
    check_outputs([output, *given], inputs)
    for path in given:
        check_report_path(path)
    return kind


def _checked_steps(estimator: Any) -> list[Any]:
    steps = steps_of(estimator)
    if not steps:
        raise ParameterError("The pipeline has no steps, so it would protect nothing.")
    for step in steps:
        if isinstance(step, type) or not hasattr(step, "transform"):
            raise ParameterError(
                f"Expected a mechanism or a Pipeline of transformers; got a {type(step).__name__}."
            )
        inner = step.get_params().values() if hasattr(step, "get_params") else ()
        if any(hasattr(value, "report") and hasattr(value, "transform") for value in inner):
            raise ParameterError(
                f"{type(step).__name__} holds mechanisms, whose charges cannot be tried out first. "
                'Put them one after another in a Pipeline, with remainder="passthrough".'
            )
    return steps


def _try_out(job: Job, steps: list[Any]) -> None:
    """Do all the work against copies of the ledgers, and throw the output away."""
    with warnings.catch_warnings(), on_trial(steps) as twins, open(os.devnull, "wb") as nowhere:
        warnings.simplefilter("ignore")
        with open_writer(nowhere, job.kind) as writer:
            job.run(twins, writer, task="Trying out")
