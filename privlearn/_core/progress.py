"""Deadlines and progress bars for long work."""

from __future__ import annotations

import math
import sys
import time
from typing import Any

from tqdm import tqdm

_QUIET_SECONDS = 2.0


class Deadline:
    """A time limit, counted from now. ``None`` never expires."""

    uncounted = 0.0  # the seconds that this process has spent compiling

    def __init__(self, seconds: float | None) -> None:
        self.seconds = math.inf if seconds is None else seconds
        self._start = time.monotonic() - Deadline.uncounted

    @property
    def elapsed(self) -> float:
        return time.monotonic() - Deadline.uncounted - self._start

    @property
    def remaining(self) -> float:
        return max(0.0, self.seconds - self.elapsed)

    @property
    def expired(self) -> bool:
        return self.remaining == 0

    def share(self, fraction: float) -> Deadline:
        """A deadline at ``fraction`` of the time that is left."""
        return Deadline(self.remaining * fraction)


def progress_bar(description: str, show: bool | None, **options: Any) -> tqdm:
    """A tqdm bar on standard error.

    With ``show=None`` it appears after two seconds, and only in a terminal or a notebook.
    """
    delay = _QUIET_SECONDS if show is None else 0
    if show is None:
        show = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return tqdm(desc=description, disable=not show, delay=delay, leave=False, **options)
