"""Lines that count some of another line's people under a neutral name, as Passed does beside Sat.

Taken for a category, 39 beside 40 looks safe, though it tells of the one who failed. Names and
figures give some such lines away. For the others, the reading says what was assumed.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Mapping
from itertools import permutations

import numpy as np
import pandas as pd
from scipy.special import gammaincc

from privlearn._core.arrays import Floats
from privlearn.tables._model.layout import Layout
from privlearn.tables._reading.cues import Cues
from privlearn.tables._reading.figures import Figures
from privlearn.tables._reading.roles import COUNT, with_role
from privlearn.tables._reading.sums import find_sums

#: Names of a header whose labels are measures, and not the categories of a variable.
OF_MEASURES = re.compile(r"measures?|metrics?|stat(?:istic)?s?|indicators?|variables?|values?")
_PEOPLE = "patients|participants|subjects|people|persons|pupils|students|residents|children"
_WORDS = [
    (
        "deaths?|died|dead|fatal(?:ities)?|recover(?:ed|ies)|survived|survivors|hospitali[sz]\\w+"
        "|readmi\\w+|complications|events|vaccinated|infected|todesfälle|décès|fallecidos",
        f"cases|infections|admissions|admitted|discharges|operations|procedures|births|treated"
        f"|exposed|fälle|cas|casos|{_PEOPLE}",
    ),
    (
        "pass(?:ed|es)?|failed|graduated|graduates|completed|finished|dropouts|correct|bestanden",
        f"sat|took|entered|entries|entrants|candidates|examined|attempt(?:ed|s)|started|{_PEOPLE}",
    ),
    ("positives?|detected|abnormal", f"tests|samples|specimens|examined|{_PEOPLE}"),
    ("accepted|admitted|approved|granted|offers|hired|awarded", "applica(?:nts|tions)|applied"),
    ("respon(?:ded|ses|dents|ders)|replied|opened|clicked", "sent|contacted|surveyed|sampled"),
    ("voted|attended", f"registered|electorate|booked|appointments|{_PEOPLE}"),
    ("convict(?:ed|ions)|reoffended", "charged|prosecut(?:ed|ions)|offenders|released"),
]
_PAIRS = [[re.compile(rf"(?<![^\W_])(?:{own})(?![^\W_])") for own in pair] for pair in _WORDS]
_PERIOD = re.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)")
_MOST_LINES = 24
_CHANCE = 1e-3  # that two categories of one size stay as close, and never cross
_FEWEST_CELLS = 5


def find_numerators(labels: pd.Index, texts: list[str], lines: Floats) -> Iterator[int]:
    """The lines that never pass another, and are named as its part or stay too close below it."""
    if len(lines) > _MOST_LINES:
        return
    categories = _are_categories(labels)
    for part, whole in permutations(range(len(lines)), 2):
        gaps = lines[whole] - lines[part]
        if (gaps < 0).any() or not (gaps > 0).any():
            continue
        named = any(
            top.search(texts[part]) and bottom.search(texts[whole]) and not top.search(texts[whole])
            for top, bottom in _PAIRS
        )
        # A stock that is counted every year changes little, and may only grow.
        plain = not categories and not _PERIOD.search(texts[part])
        named = named and not categories and not _is_category(labels, lines, whole)
        if named or _hugs(gaps, lines[whole], len(lines) ** 2, plain):
            yield part


def _is_category(labels: pd.Index, lines: Floats, line: int) -> bool:
    """Whether the line is part of a sum, as Cases is with Controls, and so not everybody."""
    figures = Figures(lines, np.ones(lines.shape[1], dtype=bool))
    forest = find_sums(figures, Cues.of(labels, None, None, rows=False))
    return forest.parent[line] >= 0 or any(terms.get(line) == 1 for terms in forest.doubtful)


def _hugs(gaps: Floats, whole: Floats, trials: int, weigh: bool) -> bool:
    """Two categories that are often nearly equal also cross. A part never passes its whole."""
    near = ((gaps > 0) & (gaps**2 <= whole) & (whole >= 20)).sum()
    if near >= 15 and len(np.unique(gaps[:200])) > 3:
        return True
    used = (whole >= 10) & (gaps >= 0)
    if not weigh or (gaps[used] > 0).sum() < _FEWEST_CELLS or len(np.unique(gaps[used])) < 3:
        return False
    # Two Poisson counts with one mean come this close with at most these chances, which Fisher's
    # method combines.
    chances = np.minimum((gaps[used] + 1) / np.sqrt(4 * np.pi * whole[used]), 1)
    return bool(trials * gammaincc(chances.size, -np.log(chances).sum()) < _CHANCE)


def assumed_categories(layout: Layout, values: Floats, roles: Mapping[Hashable, str]) -> list[str]:
    """A sentence on a column that could be part of another, if no sum or role says what it is."""
    labels = layout.columns
    if not 2 <= len(labels) <= _MOST_LINES or _are_categories(labels) or labels.dtype.kind in "iu":
        return []
    axis, lines = layout.axes[-1], layout.cells[0] % len(layout.axes[-1])
    unshown = np.setdiff1d(np.arange(len(axis)), [*lines, *axis.remainders])
    shown_sums = axis.equations[np.diff(axis.equations[:, unshown].indptr) == 0]
    open_ = ~np.isin(lines, shown_sums.indices[shown_sums.data > 0])
    open_ &= ~with_role(labels, roles, COUNT)
    totals = np.isin(lines, shown_sums.indices[shown_sums.data < 0])
    pairs = [
        (values[:, part].sum() / values[:, whole].sum(), part, whole)
        for part, whole in permutations(np.flatnonzero(open_).tolist(), 2)
        if not totals[part]
        and values[:, part].any()
        and (values[:, part] <= values[:, whole]).all()
    ]
    if not pairs:
        return []
    part, whole = labels[list(max(pairs)[1:])].tolist()
    return [
        f"The column {part!r} never exceeds {whole!r}, but is not taken to be part of it, so their "
        'difference is not protected. If it is a part, give it the role "part of" and that name.'
    ]


def _are_categories(labels: pd.Index) -> bool:
    return all(name and not OF_MEASURES.fullmatch(str(name).lower()) for name in labels.names)
