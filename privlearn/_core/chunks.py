"""Data that is read a piece at a time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

T = TypeVar("T")


class Chunks(Protocol):
    """The rows of one data set in pieces, such as a large file or a Dask frame."""

    def head(self) -> Any:
        """A frame of the first rows, to learn the columns from."""

    def reduce(self, summarize: Callable[[Any, int], T], merge: Callable[[T, T], T]) -> T:
        """Make one pass: ``summarize(frame, position)`` of every chunk that has rows, merged.

        Both functions may run in other processes, and ``merge`` must be associative.
        """


@dataclass(frozen=True, repr=False)
class OneChunk:
    """Data in memory, as ``Chunks``."""

    data: Any

    def head(self) -> Any:
        return self.data

    def reduce(self, summarize: Callable[[Any, int], T], merge: Callable[[T, T], T]) -> T:
        return summarize(self.data, 0)
