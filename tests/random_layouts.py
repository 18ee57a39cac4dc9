"""Random tables of counts, written in the layouts that people publish, with their true sums.

People fall into atoms on each side of a table. A line (a row or a column) is a set of atoms, so
every sum that is recorded here holds by construction. Nothing is imported from privlearn.
"""

import csv
import io
from dataclasses import dataclass, field

import numpy as np

PLACES = ["Aby", "Bry", "Cro", "Dee", "Elm", "Fen", "Gor", "Hay", "Ivy", "Łódź", "Kew", "Lea"]
REGIONS = ["North", "South", "East"]
BANDS = ["0-17", "18-34", "35-49", "50-64", "65-79", "80+"]
GROUPS = ["Cases", "Controls", "Contacts", "Visitors", "Staff", "Carers"]
BLOCKS = {
    "Sex": ["Female", "Male"],
    "Ethnicity": ["White", "Black", "Asian", "Other"],
    "Smoker": ["Never", "Former", "Current"],
    "Diabetes": ["Yes", "No"],
    "Asthma": ["Yes", "No"],
}
TOTALS = ["Total", "All", "N", "Overall", "Everyone", "England", "Insgesamt", "Cohort", "Razem"]
TITLES = [["Table 3. Admissions by group"], ["Admissions, 2021", "Number of people", ""]]
NOTES = [["Source: made up"], ["", "Source: Census 2021", "1) provisional, revised"]]
MEASURES = {"% female": "drop", "Rate per 1000": "drop", "Mean age": "drop", "Year": "label"}


@dataclass
class Side:
    """The rows, or the columns. ``sums`` holds (total, parts), and ``within`` (part, whole)."""

    kind: str
    weights: list = field(default_factory=list)
    labels: list = field(default_factory=list)
    atoms: list = field(default_factory=list)
    sums: list = field(default_factory=list)
    within: list = field(default_factory=list)
    headings: dict = field(default_factory=dict)

    def atom(self, rng, rare=0.25):
        self.weights.append(rng.uniform(0.03, 0.15) if rng.random() < rare else rng.uniform(0.5, 2))
        return len(self.weights) - 1

    def line(self, label, atoms):
        self.labels.append(label if isinstance(label, tuple) else (label,))
        self.atoms.append(set(atoms))
        return len(self.labels) - 1

    def leaves(self, rng, labels):
        return [self.line(label, [self.atom(rng)]) for label in labels]

    def total(self, label, parts, at=None):
        """Add the sum of ``parts``, at the end or in the place of the line ``at``."""
        total = self.line(label, set().union(*(self.atoms[k] for k in parts)))
        self.sums.append((total, list(parts)))
        if at is None:
            return total
        order = [*range(at), total, *range(at, total)]
        new = {old: k for k, old in enumerate(order)}
        self.labels, self.atoms = ([side[k] for k in order] for side in (self.labels, self.atoms))
        self.sums = [(new[whole], [new[k] for k in run]) for whole, run in self.sums]
        self.within = [(new[part], new[whole]) for part, whole in self.within]
        self.headings = {new[k]: text for k, text in self.headings.items()}
        return at

    def members(self):
        return np.array([[k in line for k in range(len(self.weights))] for line in self.atoms], int)


def pick(rng, items):
    return items[rng.integers(len(items))]


def bare(side, rng, names):
    side.leaves(rng, names[: rng.integers(2, 6)])


def total_last(side, rng, names):
    side.total("Total", side.leaves(rng, names[: rng.integers(2, 6)]))


def odd_total(side, rng, names):
    parts = side.leaves(rng, names[: rng.integers(2, 6)])
    side.total(pick(rng, TOTALS), parts, at=pick(rng, [0, None]))


def partial_total(side, rng, names):
    """A total of some lines only, with unrelated counts before or after them."""
    before = side.leaves(rng, ["Referred"] * rng.integers(2))
    parts = side.leaves(rng, names[: rng.integers(2, 5)])
    side.total(pick(rng, TOTALS), parts, at=pick(rng, [parts[0], None]))
    side.leaves(rng, ["Deaths", "Disabled"][: rng.integers(0 if before else 1, 3)])


def subtotals(side, rng, names):
    first, names, tops = rng.random() < 0.5, list(PLACES), []
    for region in REGIONS[: rng.integers(2, 4)]:
        parts = side.leaves(rng, [names.pop(0) for _ in range(rng.integers(2, 4))])
        tops.append(side.total(region, parts, at=parts[0] if first else None))
    tops += side.leaves(rng, ["Abroad"] * rng.integers(2))
    if rng.random() < 0.7:
        side.total(pick(rng, TOTALS), tops, at=pick(rng, [0, None]))


def stacked(side, rng, names):
    """Table 1 of a study: several ways to split the same people, under one N or none."""
    everyone = [side.atom(rng, rare=0.4) for _ in range(7)]
    style, blocks = pick(rng, ["plain", "headings", "two labels"]), []
    for name in rng.permutation(list(BLOCKS))[: rng.integers(2, 4)].tolist():
        levels = BLOCKS[name]
        cuts = np.sort(rng.choice(np.arange(1, len(everyone)), len(levels) - 1, replace=False))
        if style == "headings":
            side.headings[len(side.labels)] = name
        labels = [(name, level) if style == "two labels" else level for level in levels]
        if style == "plain" and levels == ["Yes", "No"]:
            labels = [f"{name}: {level}" for level in levels]
        shares = np.split(rng.permutation(everyone), cuts)
        blocks.append([side.line(*pair) for pair in zip(labels, shares, strict=True)])
    word, first = pick(rng, TOTALS), rng.random() < 0.7
    total = side.total(
        (word, "") if style == "two labels" else word, blocks[0], 0 if first else None
    )
    side.sums += [(total, [k + first for k in block]) for block in blocks[1:]]


def of_which(side, rng, names):
    parents = []
    for k, name in enumerate(names[: rng.integers(3, 5)]):
        part, rest = side.atom(rng, rare=0.5), side.atom(rng, rare=0.5)
        parents.append(side.line(name, [part, rest]))
        if k == 0 or rng.random() < 0.3:
            label = pick(rng, [" of which", "of which:", "Of which"]) + f" {PLACES[-1 - k]} town"
            side.within.append((side.line(label, [part]), parents[-1]))
    side.total("Total", parents, at=pick(rng, [0, None]))


def pivot(side, rng, names):
    """As Excel writes it: the outer label once, and "North Total" after each group."""
    names, tops = list(PLACES), []
    for region in REGIONS[: rng.integers(2, 4)]:
        size = rng.integers(1 if tops else 2, 4)
        towns = [(region if k == 0 else "", names.pop(0)) for k in range(size)]
        tops.append(side.total((f"{region} Total", ""), side.leaves(rng, towns)))
    if rng.random() < 0.7:
        side.total(("Grand Total", ""), tops)


ROWS = [bare, total_last, odd_total, partial_total, subtotals, stacked, of_which, pivot]
COLUMNS = [bare, total_last, odd_total, partial_total]


@dataclass
class Layout:
    """A table, and all that surrounds it in its file."""

    rows: Side
    columns: Side
    values: np.ndarray
    title: list
    notes: list
    measure: str | None
    marker: str | None

    def __str__(self):
        return f"{self.rows.kind} by {self.columns.kind}, marker {self.marker!r}\n{self.text()}"

    def text(self):
        depth, width = len(self.columns.labels[0]), len(self.rows.labels[0])
        lines = []
        for level in range(depth):
            corner = ["Group", "Category"][-width:] if level == depth - 1 else [""] * width
            extra = [self.measure] if self.measure else []
            lines.append([*corner, *(label[level] for label in self.columns.labels), *extra])
        for k, (label, cells) in enumerate(zip(self.rows.labels, self.values, strict=True)):
            if k in self.rows.headings:
                lines.append([self.rows.headings[k]] + [""] * (len(lines[0]) - 1))
            lines.append([*label, *cells, *self._measured(k)])
        file = io.StringIO()
        csv.writer(file, lineterminator="\n").writerows(lines)
        return "".join(f"{line}\n" for line in (*self.title, file.getvalue()[:-1], *self.notes))

    def _measured(self, row):
        first, whole = self.values[row, 0], max(self.values[row, :2].sum(), 1)
        figures = {
            "% female": round(100 * first / whole),
            "Rate per 1000": f"{1000 * first / (900 + 37 * row):.1f}",
            "Mean age": 40 + 7 * row % 23,
            "Year": 2021,
        }
        return [figures[self.measure]] if self.measure else []


def random_layout(seed):
    """Seeds take the kinds of rows in turn, so that a few dozen cover them all."""
    rng = np.random.default_rng(seed)
    sides = []
    for kind, names in (
        (ROWS[seed % len(ROWS)], pick(rng, [PLACES, BANDS])),
        (pick(rng, COLUMNS), GROUPS),
    ):
        sides.append(Side(kind.__name__))
        kind(sides[-1], rng, names)
    rows, columns = sides
    values = np.zeros((1, 1))
    while not ((values > 0) & (values < 5)).any():
        atoms = rng.poisson(rng.uniform(8, 40) * np.outer(rows.weights, columns.weights))
        atoms[rng.integers(len(atoms)), rng.integers(atoms.shape[1])] = rng.integers(1, 5)
        values = rows.members() @ atoms @ columns.members().T
        rows.weights[rng.integers(len(atoms))] *= 0.5
    if rng.random() < 0.25 and not rows.headings:
        rows, columns, values = columns, rows, values.T
    measured = rng.random() < 0.15 and len(columns.labels[0]) == 1
    return Layout(
        rows,
        columns,
        values,
        title=pick(rng, TITLES) if rng.random() < 0.25 else [],
        notes=pick(rng, NOTES) if rng.random() < 0.25 else [],
        measure=pick(rng, list(MEASURES)) if measured else None,
        marker=pick(rng, [None, None, "x", "[c]", "<5", "<5"]),
    )
