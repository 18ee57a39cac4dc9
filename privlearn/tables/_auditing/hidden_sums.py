"""The sum of a line's hidden cells, judged like a cell of its own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from privlearn._core.arrays import Floats, Ints, Mask
from privlearn.exceptions import ParameterError
from privlearn.tables._assess import assess
from privlearn.tables._auditing.verdict import audit_bounds
from privlearn.tables._line_rules import HiddenSums, lines_of
from privlearn.tables._model.contributions import Contributions
from privlearn.tables._problem import AttackerKind, Attackers, Problem
from privlearn.tables._rules import Dominance, MinFrequency, PPercent, Rule
from privlearn.tables._table import Table


@dataclass(frozen=True, eq=False, repr=False)
class SensitiveSums:
    """Sums of cells, a row of ``members`` each, with their protection levels."""

    members: sparse.csr_array
    lpl: Floats
    upl: Floats

    def __len__(self) -> int:
        return len(self.lpl)

    def __add__(self, other: SensitiveSums) -> SensitiveSums:
        members = sparse.csr_array(sparse.vstack([self.members, other.members]))
        return SensitiveSums(members, np.r_[self.lpl, other.lpl], np.r_[self.upl, other.upl])

    def only(self, kept: Mask) -> SensitiveSums:
        return SensitiveSums(self.members[kept], self.lpl[kept], self.upl[kept])

    def added_to(self, problem: Problem) -> Problem:
        """``problem`` with a sensitive cell for each sum. Its levels hold against the public."""
        n, values = len(self), self.members @ problem.values
        blocks = [[problem.matrix, None], [self.members, -sparse.eye_array(n)]]
        floor = self.members @ np.minimum(problem.lower, problem.values)
        attackers = Attackers.of(problem.attackers)

        def levels(kind: AttackerKind) -> AttackerKind:
            own = zip(kind[:3], (problem.lpl, problem.upl, problem.spl), strict=True)
            lpl, upl, spl = (np.pad(usual if mine is None else mine, (0, n)) for mine, usual in own)
            return AttackerKind(lpl, upl, spl, kind.name)

        return Problem(
            values=np.r_[problem.values, values],
            matrix=sparse.csr_array(sparse.block_array(blocks)),
            rhs=np.pad(problem.rhs, (0, n)),
            lower=np.r_[problem.lower, floor],
            upper=np.r_[problem.upper, np.full(n, np.inf)],
            weights=np.pad(problem.weights, (0, n)),
            sensitive=np.r_[problem.sensitive, np.ones(n, dtype=bool)],
            lpl=np.r_[problem.lpl, np.minimum(self.lpl, values - floor)],
            upl=np.r_[problem.upl, self.upl],
            spl=np.pad(problem.spl, (0, n)),
            must_publish=np.pad(problem.must_publish, (0, n)),
            attackers=replace(attackers, kinds=tuple(map(levels, attackers.kinds))),
        )


def rules_for_sums(rules: Sequence[Rule]) -> list[Rule]:
    """The rules that judge hidden sums: none, unless ``HiddenSums`` is among ``rules``."""
    if not any(isinstance(rule, HiddenSums) for rule in rules):
        return []
    judges: list[Rule] = [r for r in rules if isinstance(r, (MinFrequency, Dominance, PPercent))]
    if not judges:
        raise ParameterError(
            "Hidden sums are judged by the other rules, so give one, such as MinFrequency(5)."
        )
    return judges


def exposed_sums(
    table: Table, problem: Problem, lower: Floats, upper: Floats, rules: Sequence[Rule]
) -> SensitiveSums:
    """The sums of a line's hidden cells that break ``rules``, and that the release narrows."""
    members = sparse.csr_array(lines_of(table)[0] * (lower < upper))
    members.eliminate_zeros()
    members = members[(np.diff(members.indptr) > 1) & (members @ table.sensitive > 0)]
    sums = SensitiveSums(members, *np.zeros((2, members.shape[0])))
    if not len(sums):
        return sums
    merged = Table(
        members @ table.values,
        sparse.csr_array((0, len(sums))),
        lower=-np.inf if table.lower.min() < 0 else 0.0,
        contributions=_merged(table.contributions, members),
        kind=table.kind,
    )
    merged = assess(merged, rules=list(rules))
    sums = SensitiveSums(members, merged.lpl, merged.upl).only(merged.sensitive)
    if not len(sums):
        return sums
    wider, unknown = sums.added_to(replace(problem, attackers=())), np.full(len(sums), np.inf)
    wider = replace(wider, sensitive=np.arange(wider.values.size) >= len(table))
    verdict = audit_bounds(wider, np.r_[lower, -unknown], np.r_[upper, unknown])
    return sums.only(~verdict.protected[len(table) :])


def _merged(known: Contributions | None, members: sparse.csr_array) -> Contributions | None:
    """The contributors of each sum. One who is alone in several of its cells counts once."""
    if known is None:
        return None
    counts, groups = members @ known.counts, np.split(members.indices, members.indptr[1:-1])
    largest = None if known.largest is None else np.zeros((len(groups), known.largest.shape[1]))
    for k, cells in enumerate(groups):
        sole: Ints = np.full(len(cells), -1) if known.sole is None else known.sole[cells]
        alone = sole >= 0
        people, person = np.unique(sole[alone], return_inverse=True)
        counts[k] -= alone.sum() - len(people)
        if largest is not None:
            joined = np.bincount(person, known.largest[cells[alone], 0])
            sizes = -np.sort(-np.r_[joined, known.largest[cells[~alone]].ravel()])
            largest[k, : len(sizes)] = sizes[: largest.shape[1]]
    absolute, weighted = (a if a is None else members @ a for a in (known.absolute, known.weighted))
    return Contributions(
        counts, largest, absolute=absolute, weighted=weighted, counted=known.counted
    )
