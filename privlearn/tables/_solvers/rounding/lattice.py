"""Every table of multiples that adds up, as one such table plus whole numbers of moves."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from privlearn._core.arrays import Floats, Ints, Mask
from privlearn.exceptions import InfeasibleError
from privlearn.tables._solvers.limit import WorkLimit
from privlearn.tables._solvers.rounding.grid import RoundingGrid

#: Up to this many moves, a dense matrix of all their inner products is quick to make and invert.
MOST_DENSE_MOVES = 3_000
_MOST_TERMS = 6_000_000
_START = -1
_WORK_A_TERM = 2.5e-7


@dataclass(frozen=True, eq=False, repr=False)
class Lattice:
    """``(start + moves @ k)[group]`` adds up for every whole ``k``, and no other table does.

    Cells that are always equal, such as a total and its only part, form one group. ``start`` and
    the rows of ``moves`` are by group.
    """

    group: Ints
    start: Floats
    moves: sparse.csr_array

    def gather(self, grid: RoundingGrid) -> tuple[Floats, Floats, Floats, Floats]:
        """Each group's target, weight, and least and greatest ``z``."""
        n = self.start.size
        target, low, high = np.zeros(n), np.full(n, -np.inf), np.full(n, np.inf)
        target[self.group] = grid.target
        np.maximum.at(low, self.group, grid.low)
        np.minimum.at(high, self.group, grid.high)
        return target, np.bincount(self.group, grid.weights, n).astype(float), low, high


def find_lattice(grid: RoundingGrid, limit: WorkLimit) -> Lattice | None:
    """Solve the equations in integers. It is None if that takes too much memory.

    Raises
    ------
    InfeasibleError
        If no table of multiples adds up, however far the free cells move.
    """
    free, solved = grid.low < grid.high, None
    if free.sum() - grid.matrix.shape[0] <= MOST_DENSE_MOVES:
        solved = _eliminate(grid, free, limit)
    loose = free | ~grid.empty
    if solved is None or (solved[1].shape[1] > MOST_DENSE_MOVES and np.any(loose & ~free)):
        # Moves that step around the fixed cells are long, and too skewed for conjugate gradients.
        solved = _eliminate(grid, loose, limit)
    if solved is None:
        return None
    start, moves = solved
    if moves.shape[1] <= MOST_DENSE_MOVES:
        moves = _shorten(moves, limit)
    marks = moves @ np.random.default_rng(0).integers(2**30, size=(moves.shape[1], 2))
    first, group = equal_cells(marks, start, grid)
    return Lattice(group, start[first], moves.tocsr()[first])


def equal_cells(marks: Floats, start: Floats, grid: RoundingGrid) -> tuple[Ints, Ints]:
    """One cell of each group, and each cell's group. ``marks`` are random sums of the moves."""
    _, first, group = np.unique(
        np.column_stack([marks, start, grid.target]), axis=0, return_index=True, return_inverse=True
    )
    return first, group.ravel()


def _eliminate(
    grid: RoundingGrid, free: Mask, limit: WorkLimit
) -> tuple[Floats, sparse.csc_array] | None:
    basis, matrix = _Basis(grid, free), grid.matrix
    # Small sums first: their cells are the finest, which keeps the moves short.
    order = np.lexsort((np.diff(matrix.indptr), abs(matrix) @ np.abs(grid.origin)))
    cells, coefficients = matrix.indices.tolist(), matrix.data.astype(np.int64).tolist()
    for equation in order.tolist():
        limit.spend(basis.work)
        basis.work = 0.0
        terms = slice(matrix.indptr[equation], matrix.indptr[equation + 1])
        basis.impose(cells[terms], coefficients[terms], int(grid.rhs[equation]))
        if basis.n_terms > _MOST_TERMS:
            return None
    return basis.arrays()


class _Basis:
    """Sparse integer elimination. It starts with one move for each cell that is free to move."""

    def __init__(self, grid: RoundingGrid, free: Mask) -> None:
        self._size = np.abs(grid.origin).tolist()
        self._moves = {cell: {cell: 1} for cell in np.flatnonzero(free).tolist()}
        fixed = np.flatnonzero(~free & (grid.low != 0))
        self._moves[_START] = {int(cell): int(grid.low[cell]) for cell in fixed}
        self._through: list[dict[int, int]] = [{} for _ in self._size]
        for move, amounts in self._moves.items():
            for cell, amount in amounts.items():
                self._through[cell][move] = amount
        self.n_terms, self.work = 0, _WORK_A_TERM * 4 * len(self._size)

    def impose(self, cells: list[int], coefficients: list[int], constant: int) -> None:
        """Combine the moves that change this sum until one is left, and spend that on the start."""
        effects = {_START: -constant}
        for cell, coefficient in zip(cells, coefficients, strict=True):
            self.work += _WORK_A_TERM * (5 + len(self._through[cell]))
            for move, amount in self._through[cell].items():
                effects[move] = effects.get(move, 0) + coefficient * amount
        excess = effects.pop(_START)
        while effects := {move: effect for move, effect in effects.items() if effect}:
            pivot = min(
                effects, key=lambda k: (abs(effects[k]), len(self._moves[k]), -self._size[k])
            )
            step = effects.pop(pivot)
            for move, effect in effects.items():
                self._add(move, pivot, -(effect // step))
                effects[move] = effect % step
            if any(effects.values()):
                effects[pivot] = step
                continue
            self._add(_START, pivot, -(excess // step))
            excess %= step
            for cell in self._moves.pop(pivot):
                del self._through[cell][pivot]
                self.n_terms -= 1
        if excess:
            raise InfeasibleError("No rounding exists.")

    def arrays(self) -> tuple[Floats, sparse.csc_array]:
        columns = list(self._moves.values())
        amounts = np.array(
            [amount for column in columns for amount in column.values()], dtype=float
        )
        cells = np.array([cell for column in columns for cell in column], dtype=np.int64)
        ends = np.cumsum([0, *map(len, columns)])
        both = sparse.csc_array((amounts, cells, ends), shape=(len(self._size), len(columns)))
        return both[:, [-1]].toarray().ravel(), both[:, :-1]  # the start was put in last

    def _add(self, move: int, other: int, times: int) -> None:
        amounts = self._moves[move]
        self.n_terms -= len(amounts)
        self.work += _WORK_A_TERM * (5 + len(self._moves[other]))
        for cell, amount in self._moves[other].items() if times else ():
            if total := amounts.get(cell, 0) + times * amount:
                amounts[cell] = self._through[cell][move] = total
            else:
                del amounts[cell], self._through[cell][move]
        self.n_terms += len(amounts)


def _shorten(moves: sparse.csc_array, limit: WorkLimit) -> sparse.csc_array:
    """Subtract moves from each other for as long as that makes one shorter."""
    products = (moves.T @ moves).toarray()
    recipe = np.eye(len(products))
    shortened = True
    while shortened:
        shortened = False
        limit.spend(5e-9 * products.size)
        for k, row in enumerate(products):
            while True:
                gains = 2 * np.abs(row) - products.diagonal()
                gains[k] = 0
                other = gains.argmax()
                if gains[other] <= 0:
                    break
                times = round(row[other] / products[other, other])
                products[k] -= times * products[other]
                products[:, k] -= times * products[:, other]
                recipe[k] -= times * recipe[other]
                shortened = True
                limit.count(1e-5 + 2e-8 * row.size)
    moves = sparse.csc_array(moves @ sparse.csc_array(recipe.T))
    moves.eliminate_zeros()
    return moves


def short_moves(basis: sparse.csr_array, count: int, rng: np.random.Generator) -> sparse.csc_array:
    """About ``count`` moves that change cells by one: the basis, and short sums of its members."""
    simple = moves = basis.tocsc()
    lengths = np.diff(simple.indptr)
    marks = rng.integers(2**30, size=basis.shape[0])
    tries = min(3 * count, _MOST_TERMS // int(lengths.mean() + 1))
    for rounds_left in (3, 2, 1):
        # Pair a move with a basis move through one of its cells, so that the cell cancels.
        term = rng.integers(moves.nnz, size=tries)
        cells = moves.indices[term]
        partner = rng.integers(basis.indptr[cells], basis.indptr[cells + 1])
        one, other = np.searchsorted(moves.indptr, term, side="right") - 1, basis.indices[partner]
        signs = sparse.diags_array(np.sign(moves.data[term] * basis.data[partner]))
        sums = sparse.csc_array(moves[:, one] - simple[:, other] @ signs)
        sums.eliminate_zeros()
        growth = (sums * sums).sum(axis=0) / lengths[other]
        keys, first = np.unique(np.abs(marks @ sums), return_index=True)
        new = first[~np.isin(keys, np.abs(marks @ moves)) & (growth[first] > 0)]
        wanted = max(0, (count - moves.shape[1]) // rounds_left)
        best = new[np.argsort(growth[new], kind="stable")[:wanted]]
        moves = sparse.hstack([moves, sums[:, best]], format="csc")
    return moves[:, np.flatnonzero((moves * moves).sum(axis=0) == np.diff(moves.indptr))]
