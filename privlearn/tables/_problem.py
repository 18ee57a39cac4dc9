"""A table as arrays: what the solvers and the audit take."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from privlearn._core.arrays import Floats, Ints, Mask


@dataclass(frozen=True, eq=False, repr=False)
class Attacker:
    """Someone who knows more than the public, such as a cell's only contributor.

    Attributes
    ----------
    cells, lower, upper : arrays of one length
        The cells that this attacker knows better, and the bounds that replace the public ones.
    targets : array or None
        The sensitive cells to protect from this attacker. None means all but ``cells``.
    lpl, upl, spl : arrays or None
        Protection levels for every cell of the table. None means the table's own.
    name : str
        What the audit calls this attacker.
    """

    cells: Ints
    lower: Floats
    upper: Floats
    targets: Ints | None = None
    lpl: Floats | None = None
    upl: Floats | None = None
    spl: Floats | None = None
    name: str = "insider"


class AttackerKind(NamedTuple):
    """What many attackers have in common: their levels, or None for the table's, and a name."""

    lpl: Floats | None = None
    upl: Floats | None = None
    spl: Floats | None = None
    name: str = "insider"


@dataclass(frozen=True, eq=False, repr=False)
class Attackers(Sequence[Attacker]):
    """Any number of attackers in flat arrays. It reads like a tuple of ``Attacker``.

    Attributes
    ----------
    starts, cells, lower, upper : arrays
        Attacker ``k`` knows the entries from ``starts[k]`` up to ``starts[k + 1]``.
    listed_starts, listed, only : arrays
        Sorted cells for each attacker: their only targets where ``only`` is set, and else the
        sensitive cells that are no target of theirs.
    kind : array
        Each attacker's position in ``kinds``.
    sensitive : array or None
        The sensitive cells. It is needed if an attacker spares more cells than they know.
    """

    starts: Ints
    cells: Ints
    lower: Floats
    upper: Floats
    listed_starts: Ints
    listed: Ints
    only: Mask
    kind: Ints
    kinds: tuple[AttackerKind, ...]
    sensitive: Ints | None = None
    _made: dict[int, Attacker] = field(default_factory=dict, init=False)

    @staticmethod
    def of(attackers: Sequence[Attacker]) -> Attackers:
        """``attackers`` in flat arrays, which they may be in already."""
        if isinstance(attackers, Attackers):
            return attackers
        kinds: dict[tuple[Any, ...], tuple[int, AttackerKind]] = {}
        numbers = []
        for one in attackers:
            kind = AttackerKind(one.lpl, one.upl, one.spl, one.name)
            numbers.append(kinds.setdefault((*map(id, kind[:3]), one.name), (len(kinds), kind))[0])
        listed = [np.unique(one.cells if one.targets is None else one.targets) for one in attackers]
        return Attackers(
            np.cumsum([0, *(len(one.cells) for one in attackers)]),
            _joined((one.cells for one in attackers), np.int64),
            _joined((np.full(len(one.cells), one.lower) for one in attackers), np.float64),
            _joined((np.full(len(one.cells), one.upper) for one in attackers), np.float64),
            np.cumsum([0, *map(len, listed)]),
            _joined(listed, np.int64),
            np.array([one.targets is not None for one in attackers], dtype=bool),
            np.array(numbers, dtype=np.int64),
            tuple(kind for _, kind in kinds.values()),
        )

    @property
    def knower(self) -> Ints:
        """The attacker of each entry of ``cells``."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    def followed_by(self, others: Attackers) -> Attackers:
        """These attackers and then ``others``."""
        plain = ("cells", "lower", "upper", "listed", "only")
        return Attackers(
            starts=np.r_[self.starts, self.starts[-1] + others.starts[1:]],
            listed_starts=np.r_[self.listed_starts, self.listed.size + others.listed_starts[1:]],
            kind=np.r_[self.kind, len(self.kinds) + others.kind],
            kinds=self.kinds + others.kinds,
            sensitive=others.sensitive if self.sensitive is None else self.sensitive,
            **{name: np.r_[getattr(self, name), getattr(others, name)] for name in plain},
        )

    def __len__(self) -> int:
        return self.kind.size

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return tuple(self[k] for k in range(len(self))[at])
        k = range(len(self))[at]
        if k not in self._made:
            own = slice(self.starts[k], self.starts[k + 1])
            listed = self.listed[self.listed_starts[k] : self.listed_starts[k + 1]]
            targets = listed if self.only[k] else None
            if (
                targets is None
                and self.sensitive is not None
                and listed.size > own.stop - own.start
            ):
                targets = np.setdiff1d(self.sensitive, listed, assume_unique=True)
            known = self.cells[own], self.lower[own], self.upper[own]
            self._made[k] = Attacker(*known, targets, *self.kinds[self.kind[k]])
        return self._made[k]

    def __add__(self, others: Iterable[Attacker]) -> tuple[Attacker, ...]:
        return (*self, *others)

    def __radd__(self, others: Iterable[Attacker]) -> tuple[Attacker, ...]:
        return (*others, *self)


def _joined(parts: Iterable[Any], dtype: type) -> Any:
    return np.concatenate([np.zeros(0, dtype), *parts]).astype(dtype)


@dataclass(frozen=True, eq=False, repr=False)
class Problem:
    """Cells with ``matrix @ values == rhs``, and what must be protected. Arrays are in cell order.

    A sensitive cell is protected if, over all tables that agree with the release, an attacker's
    least value is at most ``value - lpl``, the greatest is at least ``value + upl``, and the two
    are at least ``spl`` apart. The public is always an attacker, beside ``attackers``.

    Attributes
    ----------
    lower, upper : arrays
        What the public knows of a cell that is not shown exactly. They may be infinite.
    weights : array
        The loss from hiding a cell, or from changing it by one.
    must_publish : array
        Cells that may not be hidden.
    """

    values: Floats
    matrix: sparse.csr_array
    rhs: Floats
    lower: Floats
    upper: Floats
    weights: Floats
    sensitive: Mask
    lpl: Floats
    upl: Floats
    spl: Floats
    must_publish: Mask
    attackers: Sequence[Attacker] = ()
