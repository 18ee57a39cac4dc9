"""An audit's findings, by cell label."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from privlearn._core.arrays import Floats, Ints, Mask
from privlearn._core.progress import Deadline
from privlearn._core.report import Detail, Figure, Report
from privlearn._core.validation import counted, listing
from privlearn.exceptions import AuditError
from privlearn.tables._auditing import Verdict, audit_bounds
from privlearn.tables._model.labels import locate
from privlearn.tables._problem import Problem

MOST_IN_REPORT = 200
_ALWAYS_IN_REPORT = 20
_SECONDS_IN_REPORT = 3.0
_MOST_FOR_INTERVALS = 6_000, 100_000  # terms of hidden cells in many-way and in two-way tables
LIMITS = (
    "Protection is for these cells only. Another table of the same people, an earlier release of "
    "this one, or percentages and averages of the true values can undo it. Link such tables and "
    "protect them together.",
    "Each cell is protected on its own. The sum of several hidden cells is often known exactly, "
    "and may itself be small.",
    "Attackers are taken to work alone, and to reason with the table's sums and bounds over real "
    "numbers. Knowing that cells are whole can narrow a cell further in three or more dimensions.",
)


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """What an attacker can learn from a release. ``print(audit)`` shows it.

    An audit that was made with the original is confidential. Arrays follow ``labels``.

    Attributes
    ----------
    labels : pandas.Index
        Every cell, totals included.
    hidden : array
        The cells that the release does not show exactly.
    protected : array
        False for each cell that an attacker narrows too far. Without the original, that is each
        hidden cell that can be worked out exactly.
    reading : tuple of str
        How the input was understood.
    rules : tuple of str
        The names of the rules that were applied.

    See Also
    --------
    audit : Makes an audit of any release.

    References
    ----------
    M. Fischetti and J.-J. Salazar-González, the description of complete and partial cell
    suppression on the web page of their test tables, CSPlib.

    Examples
    --------
    >>> import pandas as pd
    >>> from privlearn.tables import audit
    >>> original = pd.DataFrame([[2, 30], [40, 50]])
    >>> found = audit(original.mask(original < 5), original)
    >>> found.safe, found.interval((0, 0))
    (False, (2.0, 2.0))
    """

    labels: pd.Index
    hidden: Mask
    protected: Mask
    _listed: Mask
    _ranges: Callable[[Ints], tuple[Floats, Floats]]
    _verdict: Verdict | None = None
    _known: dict[int, tuple[float, float]] = field(default_factory=dict)
    reading: tuple[str, ...] = field(default=(), kw_only=True)
    rules: tuple[str, ...] = field(default=(), kw_only=True)
    _small: Mask | None = field(default=None, kw_only=True)  # unsafe by a rule, and not worked out

    @property
    def safe(self) -> bool:
        """Whether every cell is protected, and the release agrees with the original."""
        return bool(self.protected.all()) if self._verdict is None else self._verdict.safe

    @property
    def unsafe_cells(self) -> list[Any]:
        """The labels of the cells that are not protected."""
        return self.labels[~self.protected].tolist()

    @property
    def problems(self) -> tuple[str, ...]:
        """What is wrong with the release, in words. It is empty if the release is safe."""
        verdict = self._verdict
        small = np.zeros_like(self.hidden) if self._small is None else self._small
        faults = {
            "can be worked out exactly": ~self.protected & ~small,
            "shown, though under the minimum frequency": small & ~self.hidden,
            "can be proven to be under the minimum frequency": small & self.hidden,
        }
        if verdict is not None:
            faults = {
                "can be narrowed too far": ~self.protected,
                ("differs" if verdict.contradicted.sum() == 1 else "differ")
                + " from the original": verdict.contradicted,
                "must be published, and cannot be hidden": verdict.withheld,
            }
        return tuple(
            f"{counted(cells.sum(), 'cell')} {fault}: "
            f"{listing(self.labels[cells[: len(self.labels)]].tolist(), 8)}."
            for fault, cells in faults.items()
            if cells.any()
        )

    def interval(self, cell: Any) -> tuple[float, float]:
        """The least and greatest value that the public can find for the cell with this label."""
        return self._intervals(locate(self.labels, [cell]))[0]

    def to_frame(self, cells: Any = None) -> pd.DataFrame:
        """One row for each hidden or sensitive cell, or for each of ``cells``.

        Returns
        -------
        DataFrame
            It is indexed by label. ``lower`` and ``upper`` are the interval that the public can
            find, and ``verdict`` is "protected", "unsafe" or "not sensitive". With the original it
            also has ``value``, the ``needed_lower``, ``needed_upper`` and ``needed_width`` of the
            interval, and the ``attacker`` who breaks an unsafe cell.
        """
        return self._rows(
            np.flatnonzero(self._listed) if cells is None else locate(self.labels, cells)
        )

    def summary(self) -> str:
        """How the input was read, the rules, and how many cells are primary and secondary."""
        if self._verdict is None:
            kinds = (
                f"{int(self.hidden.sum()):,} hidden. Only the original tells which are primary "
                "and which are secondary"
            )
        else:
            primary = self._verdict.problem.sensitive[: len(self.labels)]
            kinds = (
                f"{int(primary.sum()):,} primary (sensitive) and "
                f"{int((self.hidden & ~primary).sum()):,} secondary (not shown exactly)"
            )
        cells = f"Of {counted(len(self.labels), 'cell')} with totals, {kinds}."
        return "\n".join([*self.reading, self._rules_used(), cells])

    def _rules_used(self) -> str:
        if self.rules:
            return f"{'Rule' if len(self.rules) == 1 else 'Rules'}: {', '.join(self.rules)}."
        if self._verdict is None:
            return "No rule was applied: a cell is unsafe if it can be worked out exactly."
        if self._verdict.problem.sensitive.any():
            return "No rule was applied: the sensitive cells were named."
        return "No rule was applied, so no cell is sensitive."

    def report(self) -> Report:
        """The audit as a report."""
        secret = self._verdict is not None
        guarantee = (
            "A release is safe if no attacker can narrow a sensitive cell past its protection "
            "levels, using every published figure and every sum of the table."
        )
        limits: tuple[str, ...] = LIMITS
        if not secret:
            guarantee = "Each hidden cell was bounded from the published figures and sums alone."
            limits = (
                "Without the original, only cells that can be worked out exactly are found. A "
                "narrow interval, or a contributor who knows their own cell, may disclose more.",
                *LIMITS,
            )
        return Report(
            "Audit of a table",
            guarantee,
            figures=(
                Figure("audit", "safe" if self.safe else "unsafe", confidential=False),
                Figure("hidden cells", int(self.hidden.sum()), confidential=False),
                Figure("unsafe cells", int((~self.protected).sum()), confidential=secret),
            ),
            not_covered=limits,
            warnings=self.problems,
            details=self._details(),
        )

    def _require_safe(self) -> None:
        if not self.safe:
            raise AuditError(
                f"The release failed its audit and was withheld. {' '.join(self.problems)} This "
                "is a fault in privlearn, or the values span too many orders of magnitude."
            )

    def _details(self) -> tuple[Detail, ...]:
        """The unsafe cells first, and then the sensitive ones. Intervals are dear, so not all."""
        at = np.flatnonzero(self._listed)
        if not at.size:
            return ()
        sensitive = self._listed if self._verdict is None else self._verdict.problem.sensitive
        chosen = at[np.lexsort((~sensitive[at], self.protected[at]))][:MOST_IN_REPORT]
        note, verdict = "", self._verdict
        if verdict is not None and _intervals_are_dear(verdict):
            note = ", with ranges that were verified (the full intervals may be wider)"
            bounds = np.column_stack([verdict.proven_lower[chosen], verdict.proven_upper[chosen]])
            kept = sensitive[chosen] | ~self.protected[chosen]
            chosen, bounds = chosen[kept], bounds[kept]
        else:
            deadline, done = Deadline(_SECONDS_IN_REPORT), 0
            while done < len(chosen) and not (done >= _ALWAYS_IN_REPORT and deadline.expired):
                done += max(done // 2, _ALWAYS_IN_REPORT)
                self._intervals(chosen[:done])
            chosen, bounds = chosen[:done], np.array(self._intervals(chosen[:done]))
        part = f" of {len(chosen)} of {len(at):,} cells" if len(chosen) < len(at) else ""
        frame = self._rows(chosen, bounds).replace("", None).dropna(axis=1, how="all")
        return (Detail(f"Audit{part}{note}", frame),) if chosen.size else ()

    def _intervals(self, at: Ints) -> list[tuple[float, float]]:
        new = [cell for cell in at.tolist() if cell not in self._known]
        if new:
            lower, upper = self._ranges(np.array(new))
            self._known.update(
                zip(new, zip(lower.tolist(), upper.tolist(), strict=True), strict=True)
            )
        return [self._known[cell] for cell in at.tolist()]

    def _rows(self, at: Ints, bounds: Floats | None = None) -> pd.DataFrame:
        if bounds is None:
            bounds = np.reshape(self._intervals(at), (-1, 2))
        frame = pd.DataFrame(bounds, index=self.labels[at], columns=["lower", "upper"])
        frame["verdict"] = np.where(self.protected[at], "protected", "unsafe")
        if self._verdict is None:
            return frame
        problem = self._verdict.problem
        sensitive, values = problem.sensitive[at], problem.values[at]
        frame.insert(0, "value", values)
        frame["verdict"] = frame["verdict"].where(sensitive | ~self.protected[at], "not sensitive")
        frame["needed_lower"] = np.where(sensitive, values - problem.lpl[at], np.nan)
        frame["needed_upper"] = np.where(sensitive, values + problem.upl[at], np.nan)
        frame["needed_width"] = np.where(problem.spl[at] > 0, problem.spl[at], np.nan)
        frame["attacker"] = [self._verdict.attacker_name(cell) or "" for cell in at]
        frame.attrs["privlearn.confidential"] = True
        return frame

    def __bool__(self) -> bool:
        return self.safe

    def __str__(self) -> str:
        return self.report().to_text()

    def __repr__(self) -> str:
        unsafe = int((~self.protected).sum())
        state = "safe" if self.safe else f"unsafe, {counted(unsafe, 'cell')} not protected"
        return f"<Audit: {state}; print it, or use to_frame()>"


def _intervals_are_dear(verdict: Verdict) -> bool:
    """Whether even a few exact intervals would hold up a report."""
    hidden = verdict.lower < verdict.upper
    terms = hidden[verdict.problem.matrix.indices].sum()
    return bool(terms > _MOST_FOR_INTERVALS[int(terms <= 2 * hidden.sum())])


def audit_release(
    labels: pd.Index,
    problem: Problem,
    lower: Floats,
    upper: Floats,
    *,
    rounded: bool = False,
    **options: Any,
) -> Audit:
    """Audit the release that places each cell between ``lower`` and ``upper``.

    A ``rounded`` release hides every cell a little, so only its sensitive cells are listed.
    ``options`` go to ``audit_bounds``.
    """
    verdict = audit_bounds(problem, lower, upper, **options)
    hidden = verdict.lower < verdict.upper
    listed = problem.sensitive | ~verdict.protected | (hidden & (not rounded))
    n = len(labels)  # the problem may have further cells, for published ratios
    return Audit(labels, hidden[:n], verdict.protected[:n], listed[:n], verdict.intervals, verdict)


def bounds_of_pattern(values: Floats, hidden: Mask) -> tuple[Floats, Floats]:
    """What a complete suppression tells of each cell."""
    return np.where(hidden, -np.inf, values), np.where(hidden, np.inf, values)
