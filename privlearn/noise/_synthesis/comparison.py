"""How far synthetic rows are from the real ones. All of it is confidential."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from privlearn._core.arrays import Floats
from privlearn._core.frames import Frame
from privlearn._core.report import Picture
from privlearn._core.validation import counted
from privlearn.metrics.wasserstein import w1_samples
from privlearn.noise._dates import from_days
from privlearn.noise._synthesis.domains import Choices, Domain
from privlearn.noise._synthesis.rounds import Marginals

_QUANTILES, _COMMONEST = 10, 50
_MOST_CURVES, _MOST_NAMES = 12, 40


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Real rows beside synthetic ones.

    Attributes
    ----------
    columns : pandas.DataFrame
        For each column, the total variation and, for a number, W1 and the two means.
    pairs : pandas.DataFrame
        The total variation of each pair of columns, with single columns on the diagonal. Numbers
        are cut at the real deciles, and categories after the 50 commonest are pooled.
    numbers : dict
        The finite real and synthetic values of each number, and whether they are days.
    warnings : list of str
    """

    columns: pd.DataFrame
    pairs: pd.DataFrame
    numbers: dict[Hashable, tuple[Floats, Floats, bool]]
    warnings: list[str]

    @classmethod
    @np.errstate(over="ignore")
    def of(
        cls,
        real: Frame,
        synthetic: Frame,
        positions: dict[int, int],
        labels: Sequence[Hashable],
        domains: Sequence[Domain],
    ) -> Comparison:
        """``positions`` gives the place in ``real`` of each fitted column that it has."""
        codes, numbers, warnings = [], {}, []
        for j, at in positions.items():
            domain, name = domains[j], f"The column {labels[j]!r} has"
            if isinstance(domain, Choices):
                cells = domain.encode(real, at), domain.encode(synthetic, j)
                counts = np.bincount(cells[0], minlength=domain.n_cells)
                rank = np.minimum(np.argsort(np.argsort(-counts)), _COMMONEST)
                codes.append([rank[side] for side in cells])
                if counts[-1]:
                    warnings.append(
                        f"{name} {counted(counts[-1], 'value')} outside its categories, which the "
                        "model replaces by listed ones. Missing values count unless listed."
                    )
                continue
            values = domain.read(real, at), domain.read(synthetic, j)
            before, after = (side[np.isfinite(side)] for side in values)
            shares = np.linspace(0, 1, _QUANTILES + 1)[1:-1]
            cuts = np.unique(np.quantile(before, shares, method="lower")) if len(before) else before
            codes.append([np.where(np.isnan(x), 0, 1 + np.searchsorted(cuts, x)) for x in values])
            if len(before) and len(after):
                numbers[labels[j]] = before, after, domain.dates
            if clipped := np.count_nonzero((values[0] < domain.low) | (values[0] > domain.high)):
                warnings.append(f"{name} {counted(clipped, 'value')} clipped to its bounds.")
            if (gaps := np.isnan(values[0]).sum()) and len(after) == len(values[1]):
                lost = counted(gaps, "missing or unreadable value")
                warnings.append(f"{name} {lost}, and the synthetic rows have none.")
        names = pd.Index([labels[j] for j in positions], tupleize_cols=False)
        errors = _total_variations(*(np.array(side, np.int16) for side in zip(*codes, strict=True)))
        rows = [
            [w1_samples(*pair[:2]), *([np.nan] * 2 if pair[2] else [x.mean() for x in pair[:2]])]
            if (pair := numbers.get(name))
            else [np.nan] * 3
            for name in names
        ]
        table = pd.DataFrame(rows, names, ["W1", "real mean", "synthetic mean"])
        table.insert(0, "total variation", np.diag(errors))
        return cls(table, pd.DataFrame(errors, names, names), numbers, warnings)

    def figures(self) -> dict[str, float]:
        """The mean total variation of single columns and of pairs, and the mean W1."""
        errors = self.pairs.to_numpy()
        pairs = errors[np.triu_indices(len(errors), 1 if len(errors) > 1 else 0)]
        figures = {"tv1": float(np.diag(errors).mean()), "tv2": float(pairs.mean())}
        return figures | ({"w1": float(self.columns["W1"].mean())} if self.numbers else {})

    def worst_pairs(self, most: int = 10) -> pd.DataFrame:
        names, errors = self.pairs.index, self.pairs.to_numpy()
        rows = [(names[a], names[b], errors[a, b]) for a, b in combinations(range(len(names)), 2)]
        table = pd.DataFrame(rows, columns=["first", "second", "total variation"])
        return table.sort_values("total variation", ascending=False, ignore_index=True).head(most)

    def pictures(self) -> list[Picture]:
        """The errors of the pairs, and the numbers' distribution functions. It needs matplotlib."""
        from matplotlib.figure import Figure

        figures = {"The error of each pair of columns": Figure((7, 6), layout="constrained")}
        ax = next(iter(figures.values())).subplots()
        image = ax.imshow(self.pairs.to_numpy(), cmap="Blues", vmin=0)
        ax.figure.colorbar(image, label="Total variation")
        if len(self.pairs) <= _MOST_NAMES:
            names = list(map(_plain, self.pairs.index))
            ax.set_xticks(range(len(names)), names, rotation=90)
            ax.set_yticks(range(len(names)), names)
        if shown := list(self.numbers.items())[:_MOST_CURVES]:
            height = -(-len(shown) // 3)
            figure = Figure((9, 0.4 + 2.3 * height), layout="constrained")
            figures["The numbers, real and synthetic"] = figure
            shares = np.linspace(0, 1, 501)
            for k, (name, (before, after, dates)) in enumerate(shown):
                ax = figure.add_subplot(height, min(len(shown), 3), k + 1)
                for label, values, color in (
                    ("Real", before, "#2166ac"),
                    ("Synthetic", after, "#b2182b"),
                ):
                    points = np.quantile(values, shares, method="nearest")
                    ax.plot(from_days(points) if dates else points, shares, color, label=label)
                ax.set_title(f"{_plain(name)}: W1 = {w1_samples(before, after):.3g}", size=10)
                ax.tick_params("x", labelrotation=90 if dates else 0)
            figure.axes[0].set_ylabel("Share at or below")
            figure.axes[0].legend(frameon=False)
        return [Picture.of(title, figure) for title, figure in figures.items()]


def _total_variations(real: np.ndarray, synthetic: np.ndarray) -> Floats:
    sizes = np.maximum(real.max(axis=1), synthetic.max(axis=1)).astype(np.int64) + 1
    every = range(len(sizes))
    sets = [*combinations(every, 1), *combinations(every, 2)]
    marginals = Marginals.of(sizes, sets)
    gaps = marginals.count(real) / real.shape[1] - marginals.count(synthetic) / synthetic.shape[1]
    errors = np.empty((len(sizes), len(sizes)))
    for columns, gap in zip(
        sets, np.add.reduceat(np.abs(gaps), marginals.starts[:-1]), strict=True
    ):
        errors[columns[0], columns[-1]] = errors[columns[-1], columns[0]] = gap / 2
    return errors


def _plain(label: Hashable) -> str:
    return str(label).replace("$", r"\$")
