"""A graphical model over binned columns: its fit to noisy marginals, and rows drawn from it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from privlearn._core.arrays import Floats, Ints, Mask
from privlearn.noise._synthesis import kernels
from privlearn.noise._synthesis.kernels import Codes

Columns = tuple[int, ...]  # in rising order

# A factor's entries stay within exp(-this) of its largest, so that products do not underflow.
_LOG_RANGE = 30.0


@dataclass(frozen=True, eq=False)
class BayesianNetwork:
    """A Bayesian network: ``tables[j][row]`` is column j's distribution given ``parents[j]``."""

    order: list[int]
    parents: list[Columns]
    tables: list[Floats]

    def sample(self, n_rows: int, rng: np.random.Generator, *, balanced: bool = True) -> Codes:
        """Rows of bins. ``balanced`` spreads each column evenly over the earlier ones too."""
        codes = np.empty((len(self.order), n_rows), np.int16)
        visit, key, room = np.arange(n_rows), np.zeros(n_rows, np.int64), 1 << 40
        for column in self.order:
            rows = np.zeros(n_rows, np.int64)
            for parent in self.parents[column]:
                rows *= self.tables[parent].shape[1]
                rows += codes[parent]
            if not balanced and column % 4 == 0:
                visit = rng.permutation(n_rows)
            codes[column] = draw(self.tables[column], rows, visit, rng)
            if balanced:
                size = self.tables[column].shape[1]
                if room := room // size:
                    key = key * size + codes[column]
                # Ties are shuffled, or two columns that step in time would seem to be related.
                visit = np.argsort(key << 20 | rng.integers(1 << 20, size=n_rows))
        return codes


def draw(weights: Floats, rows: Ints, order: Ints, rng: np.random.Generator) -> Ints:
    """For each record, a position drawn by its row of ``weights``. A zero is never drawn."""
    cumulative = np.cumsum(weights, axis=1)
    cumulative /= np.where(cumulative[:, -1:] > 0, cumulative[:, -1:], 1.0)
    return kernels.draw(cumulative, rows, order, rng.random(len(weights)))


def graph(n_columns: int, sets: Iterable[Columns], onto: Mask | None = None) -> Mask:
    """The graph in which the columns of each set are joined."""
    edges = np.zeros((n_columns, n_columns), bool) if onto is None else onto.copy()
    for columns in sets:
        for a in columns:
            for b in columns:
                edges[a, b] = a != b
    return edges


@dataclass
class _Factor:
    """The evidence on one marginal, and the model's log potential on it."""

    theta: Floats
    precision: Floats
    weighted: Floats  # the sum of the noisy counts, each times its precision
    possible: Mask


class MarkovField:
    """A distribution with one factor for each measured marginal, fitted by least squares."""

    def __init__(self, sizes: Ints) -> None:
        self.sizes = sizes
        self.edges = graph(len(sizes), [])
        self.factors: dict[Columns, _Factor] = {}
        self._tree: _Tree | None = None
        self._rate = 1.0

    def cells(self, adding: Columns = ()) -> float:
        """The cells of all the tables that inference needs, with one more marginal."""
        return kernels.eliminate(graph(len(self.sizes), [adding], self.edges), self.sizes)[2]

    def observe(self, columns: Columns, noisy: Floats, variance: Floats | float) -> None:
        """Add a measurement. The first of a single column also sets the starting point."""
        factor = self._factor(columns)
        if len(columns) == 1 and not factor.precision.any():
            factor.theta = np.log(np.maximum(noisy, np.sqrt(variance) / 2))
        factor.precision += 1 / variance
        factor.weighted += noisy / variance

    def forbid(self, columns: Columns, cells: Mask) -> None:
        """Give ``cells`` of a marginal no probability at all."""
        self._factor(columns).possible &= ~cells.ravel()

    def tilt(self, column: int, ratios: Floats) -> None:
        """Multiply the weight of each bin of a column."""
        self.factors[(column,)].theta += np.log(np.maximum(ratios, 1e-9))

    def fit(self, rows: float, steps: int) -> None:
        """Lower the inverse-variance squared error, by mirror descent with momentum."""
        tree, factors = self._built(), self.factors.values()
        precision = np.concatenate([factor.precision for factor in factors])
        target = np.concatenate([factor.weighted for factor in factors])
        target /= np.where(precision > 0, precision, 1.0) * rows
        precision /= precision.max()

        def evaluate(theta: Floats) -> tuple[float, Floats]:
            marginals = tree.marginals(theta)
            gradient = precision * (marginals - target)
            whole = abs(marginals.sum() / len(factors) - 1) < 1e-6  # false after an underflow
            return float(gradient @ (marginals - target)) if whole else math.inf, gradient

        theta = plain = self._theta()
        loss, gradient = evaluate(theta)
        run = 0
        for _ in range(steps):
            stepped = theta - self._rate * gradient
            ahead = stepped + run / (run + 3) * (stepped - plain)
            new_loss, new_gradient = evaluate(ahead)
            if new_loss <= loss:
                theta, plain, loss, gradient = ahead, stepped, new_loss, new_gradient
                run += 1
                self._rate *= 1.02
            else:
                self._rate = max(self._rate * (0.7 if run else 0.4), 1e-3)
                plain, run = theta, 0
        for factor, part in zip(factors, np.split(theta, tree.starts[1:-1]), strict=True):
            factor.theta = part

    def marginals(self) -> dict[Columns, Floats]:
        """The model's probabilities on the cells of each factor."""
        tree = self._built()
        parts = np.split(tree.marginals(self._theta()), tree.starts[1:-1])
        return dict(zip(self.factors, parts, strict=True))

    def network(self) -> BayesianNetwork:
        """The same distribution, in the form that is sampled and saved."""
        tree = self._built()
        tree.marginals(self._theta())
        tables = {
            column: tree.tables[start : start + cells].reshape(-1, size).copy()
            for column, (start, cells, size, _, _) in zip(tree.order, tree.nodes, strict=True)
        }
        return BayesianNetwork(tree.order[::-1], tree.parents, [tables[j] for j in sorted(tables)])

    def _theta(self) -> Floats:
        return np.concatenate([factor.theta for factor in self.factors.values()])

    def _factor(self, columns: Columns) -> _Factor:
        self._tree = None
        if columns not in self.factors:
            n = math.prod(self.sizes[list(columns)])
            self.factors[columns] = _Factor(np.zeros(n), np.zeros(n), np.zeros(n), np.ones(n, bool))
            self.edges = graph(len(self.sizes), [columns], self.edges)
        return self.factors[columns]

    def _built(self) -> _Tree:
        self._tree = self._tree or _Tree(self)
        return self._tree


class _Tree:
    """The elimination tree of a field, laid out for ``kernels.propagate``."""

    def __init__(self, field: MarkovField) -> None:
        sizes = field.sizes.tolist()
        order, parents, _ = kernels.eliminate(field.edges, field.sizes)
        self.order: list[int] = order.tolist()
        self.parents = [tuple(np.flatnonzero(row).tolist()) for row in parents]
        rank = np.argsort(order).tolist()
        maps, mapped = [], 0

        def attach(columns: Sequence[int]) -> tuple[int, int]:
            """The first node that holds ``columns``, and the start of a new map from its cells."""
            nonlocal mapped
            node = min(rank[column] for column in columns)
            cell = np.zeros(1, np.uint32)
            for axis in (*self.parents[self.order[node]], self.order[node]):
                after = columns[columns.index(axis) + 1 :] if axis in columns else None
                stride = 0 if after is None else math.prod(sizes[column] for column in after)
                cell = np.add.outer(cell, np.arange(sizes[axis], dtype=np.uint32) * stride).ravel()
            maps.append(cell)
            mapped += len(cell)
            return node, mapped - len(cell)

        nodes, start = [], 0
        for column in self.order:
            given = self.parents[column]
            cells = sizes[column] * math.prod(sizes[parent] for parent in given)
            nodes.append((start, cells, sizes[column], *(attach(given) if given else (-1, 0))))
            start += cells
        self.starts = np.cumsum([0, *(len(factor.theta) for factor in field.factors.values())])
        links = zip(map(attach, field.factors), self.starts, strict=False)
        self.links = np.array([(node, first, at) for (node, at), first in links], np.int64)
        self.nodes, self.maps = np.array(nodes, np.int64), np.concatenate(maps)
        self.tables = np.empty(start)
        self.possible = np.concatenate([factor.possible for factor in field.factors.values()])

    def marginals(self, theta: Floats) -> Floats:
        top = np.maximum.reduceat(np.where(self.possible, theta, -np.inf), self.starts[:-1])
        logs = np.clip(theta - np.repeat(top, np.diff(self.starts)), -_LOG_RANGE, 0.0)
        factors = np.exp(logs) * self.possible
        return kernels.propagate(factors, self.nodes, self.links, self.maps, self.tables)
