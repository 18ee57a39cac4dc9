"""The work limit of a search: counted work, the clock, and the progress bar."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tqdm import tqdm

from privlearn._core.lp import LinearProgram, Solution, Status
from privlearn._core.progress import Deadline, progress_bar
from privlearn.exceptions import TimeLimitError


@dataclass
class _Meter:
    """What a limit shares with its parts."""

    deadline: Deadline
    bar: tqdm | None
    work: float = 0.0
    timed_out: bool = False


class WorkLimit:
    """Stops a search after so much ``work``, or at the ``deadline``, whichever comes first.

    Work is counted from the sizes of the solves and is roughly in seconds, so a search that goes by
    it takes the same steps on every run. Reaching the limit raises ``TimeLimitError``, which
    unwinds the search to where its incumbent is returned. ``reserve`` is the number of seconds
    kept back for what follows the search.
    """

    def __init__(self, deadline: Deadline, work: float = math.inf, bar: tqdm | None = None) -> None:
        self.deadline, self.reserve = deadline, 0.0
        self._most_work, self._meter = work, _Meter(deadline, bar)

    @property
    def work(self) -> float:
        """The work done so far, under this limit and all its parts."""
        return self._meter.work

    @property
    def work_left(self) -> float:
        return max(0.0, self._most_work - self.work)

    @property
    def timed_out(self) -> bool:
        """Whether the clock has stopped any part, so that another run may take other steps."""
        return self._meter.timed_out

    @property
    def remaining(self) -> float:
        """The seconds left, which are none once the work is spent."""
        self.tick()
        if self.work >= self._most_work:
            return 0.0
        seconds = max(0.0, self.deadline.remaining - self.reserve)
        self._meter.timed_out |= seconds == 0
        return seconds

    @property
    def expired(self) -> bool:
        return self.remaining == 0

    def check(self) -> None:
        if self.expired:
            raise self.error()

    def error(self) -> TimeLimitError:
        return TimeLimitError(
            "No safe release was found within the limit, so nothing is released. One may still "
            "exist: raise time_limit."
        )

    def within(self, seconds: float) -> WorkLimit:
        """A part of this limit that stops after ``seconds`` at the latest."""
        part = copy.copy(self)
        part.deadline, part.reserve = Deadline(max(0.0, min(seconds, self.remaining))), 0.0
        return part

    def share(self, fraction: float) -> WorkLimit:
        """A part with ``fraction`` of the work and of the time that are left."""
        part = self.within(self.remaining * fraction)
        part._most_work = self.work + (self._most_work - self.work) * fraction
        return part

    def allowing(self, work: float) -> WorkLimit:
        """The same deadline with so much ``work`` from here on, be that more or less."""
        part = copy.copy(self)
        part._most_work = self.work + work
        return part

    def stop_after(self, work: float) -> None:
        """Allow this limit itself so much ``work`` from here on."""
        self._most_work = self.work + work

    def count(self, work: float) -> None:
        """Count work whose result is wanted even if it has reached the limit."""
        self._meter.work += work

    def spend(self, work: float) -> None:
        """Count work, and stop if that reaches the limit."""
        self.count(work)
        self.check()

    def attempt(self, program: LinearProgram, latest: WorkLimit | None = None) -> Solution:
        """Solve, perhaps only in part. A solver that overruns the limit is left at ``latest``."""
        solution = program.solve(self.remaining, tick=latest.check if latest else self.tick)
        if solution.status is Status.STOPPED:
            self._meter.timed_out |= self.deadline.remaining <= self.reserve
        rows, columns = program.n_rows, program.n_columns
        self.count(1.5e-4 + 2e-7 * (rows + columns))
        self.count(solution.iterations * (1e-5 + 3e-8 * rows + 5e-9 * columns))
        return solution

    def solve(self, program: LinearProgram) -> Solution:
        """Solve to the end, or raise ``TimeLimitError``."""
        self.check()
        solution = self.attempt(program)
        if solution.status is Status.STOPPED:
            raise self.error()
        return solution

    def tick(self) -> None:
        whole, bar = self._meter.deadline, self._meter.bar
        if bar is not None:
            bar.update(min(whole.elapsed, whole.seconds) - bar.n)

    def show(self, text: str) -> None:
        """Say beside the bar how the search stands."""
        if self._meter.bar is not None:
            self._meter.bar.set_postfix_str(text, refresh=False)
            self.tick()


@contextmanager
def running(
    description: str, deadline: Deadline, progress: bool | None, work: float = math.inf
) -> Iterator[WorkLimit]:
    """A work limit with a progress bar, which is closed however the search ends."""
    total = deadline.seconds if math.isfinite(deadline.seconds) else None
    layout = "{desc}: " + ("{bar} {n:.0f}/{total:.0f}" if total else "{n:.0f}") + " s{postfix}"
    with progress_bar(description, progress, total=total, bar_format=layout, miniters=0) as bar:
        yield WorkLimit(deadline, work, bar)
