"""Fitting and running a mechanism, or a Pipeline of them, on data that is read in pieces.

A pipeline that streams has row steps, and may end in a step that sums the rows up, such as a
``Tabulator``, and steps for its output. Callers hold a transaction until the release is ready.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from sklearn.utils import get_tags

from privlearn._core.accounting.cost import Cost
from privlearn._core.accounting.transaction import transaction
from privlearn._core.chunks import Chunks
from privlearn._core.frames import Column, Frame
from privlearn._core.mechanism import tags_of
from privlearn._core.randomness import Ticket
from privlearn._core.runner import Step, chain, run, steps_of
from privlearn.exceptions import ParameterError

T = TypeVar("T")


def split_steps(estimator: Any) -> tuple[list[Any], list[Any]]:
    """The row steps, and the steps from the one that sums them up. Other pipelines are refused."""
    steps = steps_of(estimator)
    if not steps:
        raise ParameterError("The pipeline has no steps, so it would protect nothing.")
    for k, step in enumerate(steps):
        tags = tags_of(step)
        if tags.streams and tags.makes != "rows":
            return steps[:k], steps[k:]
        if not tags.streams:
            raise ParameterError(
                f"{type(step).__name__} cannot work in chunks. Only row mechanisms can, and a "
                "Tabulator with the steps that follow it."
            )
    return steps, []


def can_stream(estimator: Any, *, fitting: bool) -> bool:
    try:
        rows, _ = split_steps(estimator)
    except ParameterError:
        return False
    return not fitting or all(tags_of(step).fits_in_chunks for step in rows)


@dataclass(frozen=True, repr=False)
class Mapped:
    """``Chunks`` with ``function(frame, position)`` applied to each."""

    chunks: Chunks
    function: Callable[[Any, int], Any]

    def head(self) -> Any:
        return self.function(self.chunks.head(), 0)

    def reduce(self, summarize: Callable[[Any, int], T], merge: Callable[[T, T], T]) -> T:
        return self.chunks.reduce(partial(_after, self.function, summarize), merge)


@dataclass(frozen=True, repr=False)
class ChunkedRelease:
    """One release by row steps. ``release(frame, position)`` gives one chunk of it.

    It can be pickled. Whoever holds it can undo the noise.
    """

    target: Hashable | None = None
    steps: tuple[tuple[Any, Ticket, tuple[Cost, ...]], ...] = ()

    def then(self, step: Any) -> ChunkedRelease:
        """This release followed by a fitted step, which is charged now."""
        with transaction() as bill:
            ticket = step.start_release()
        return replace(self, steps=(*self.steps, (step, ticket, bill.costs)))

    def record(self, frame: Any, position: int) -> list[Step]:
        """What each step does to one chunk."""
        frame, record = without_target(frame, self.target), []
        for step, ticket, costs in self.steps:
            output = step.transform_chunk(frame, ticket, position=position)
            record.append(Step("", step, frame, output, costs=costs))
            frame = output
        return record

    def __call__(self, frame: Any, position: int) -> Any:
        record = self.record(frame, position)
        return record[-1].output if record else without_target(frame, self.target)


def start(
    steps: Sequence[Any], chunks: Chunks, target: Hashable | None = None, *, fit: bool
) -> ChunkedRelease:
    """Charge the row steps. Each is fitted on the very release of those before it."""
    release = ChunkedRelease(target)
    for step in steps:
        if fit:
            _fit_step(step, chunks, release)
        release = release.then(step)
    return release


def finish(
    release: ChunkedRelease, ending: Sequence[Any], chunks: Chunks, *, fit: bool, refit: bool
) -> Step:
    """The record of a release that is summed up. Its row steps show the first chunk only.

    ``fit`` is for the step that reads the chunks, and ``refit`` for those after it.
    """
    first, rows = ending[0], Mapped(chunks, release)
    with transaction() as bill:
        if fit and not tags_of(first).tabulates:
            first.fit_chunks(rows)
        output = first.transform_chunks(rows)
    record = release.record(chunks.head(), 0)
    record.append(Step("", first, rows.head(), output, costs=bill.costs))
    for step in ending[1:]:
        record.append(run(step, record[-1].output, fit=refit))
    return chain(record)


def fit_in_chunks(estimator: Any, chunks: Chunks, target: Hashable | None = None) -> None:
    """Fit the steps that read chunks. The column ``target`` holds ``y``, and is not fitted.

    The steps before one that learns from values are charged, as in ``Pipeline.fit``.
    """
    steps, ending = split_steps(estimator)
    steps += [step for step in ending[:1] if not tags_of(step).tabulates]
    tags = list(map(tags_of, steps))
    learners = [k for k, tag in enumerate(tags) if tag.learns or tag.charged_at == "fit"]
    release = ChunkedRelease(target)
    with transaction(fitting=steps):
        for k, step in enumerate(steps):
            _fit_step(step, chunks, release)
            if k + 1 < len(steps):
                with transaction(rehearse=k >= max(learners, default=0)):
                    release = release.then(step)


def without_target(frame: Any, target: Hashable | None) -> Any:
    if target is None:
        return frame
    whole = Frame.of(frame, allow_empty=True)
    (at,) = whole.locate([target], "target")
    return whole.assemble(
        [Column(name, source=k) for k, name in enumerate(whole.labels) if k != at]
    )


def _fit_step(step: Any, chunks: Chunks, before: ChunkedRelease) -> None:
    reads_target = get_tags(step).target_tags.required or tags_of(step).measures_target
    if before.target is not None and reads_target:
        step.fit_chunks(Mapped(chunks, partial(_beside_target, before)), before.target)
    else:
        plain = not before.steps and before.target is None
        step.fit_chunks(chunks if plain else Mapped(chunks, before), None)


def _beside_target(release: ChunkedRelease, frame: Any, position: int) -> Any:
    target, released = release.target, release(frame, position)
    given, out = Frame.of(frame, allow_empty=True), Frame.of(released, allow_empty=True)
    y = given.column(given.locate([target], "target")[0])
    columns = [Column(name, source=k) for k, name in enumerate(out.labels)]
    return out.assemble([*columns, Column(target, y)])


def _after(
    function: Callable[[Any, int], Any], then: Callable[[Any, int], T], frame: Any, position: int
) -> T:
    return then(function(frame, position), position)
