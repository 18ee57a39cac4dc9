import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import optimize

from privlearn.exceptions import AuditError, InfeasibleError
from privlearn.tables import CellPerturber, ControlledRounder, MinFrequency
from privlearn.tables import _perturber as perturber


def least_distance(table, base, weights):
    """One LP holds the release and, for each level, a table that the attacker cannot rule out."""
    values, matrix, n = table.values, table.matrix.toarray(), len(table)
    nearest, cells = np.floor(values / base + 0.5) * base, np.flatnonzero(table.sensitive)
    blocks = 2 + 2 * len(cells)  # release, distance, then each cell's low and high table

    def rows(**parts):
        return np.hstack([parts.get(f"b{k}", 0) * np.eye(n) for k in range(blocks)])

    below, limits = [rows(b0=1, b1=-1), rows(b0=-1, b1=-1)], [nearest, -nearest]
    for k, sign in itertools.product(range(2, blocks), (1, -1)):
        below.append(rows(b0=sign, **{f"b{k}": -sign}))
        limits.append(np.full(n, base))
    lower, upper = np.tile(table.lower, (blocks, 1)), np.tile(table.upper, (blocks, 1))
    lower[1], upper[1] = 0, np.inf
    for k, cell in enumerate(cells):
        upper[2 + 2 * k, cell] = values[cell] - table.lpl[cell]
        lower[3 + 2 * k, cell] = values[cell] + table.upl[cell]
    sums = np.kron(np.delete(np.eye(blocks), 1, axis=0), matrix)
    best = None
    for sides in itertools.product((False, True), repeat=len(cells)):
        lower[0] = np.maximum(table.lower, values - base)
        upper[0] = np.minimum(table.upper, values + base)
        for cell, upward in zip(cells, sides, strict=True):
            (lower if upward else upper)[0, cell] = values[cell] + (1 if upward else -1)
        found = optimize.linprog(
            np.r_[np.zeros(n), weights, np.zeros(n * (blocks - 2))],
            np.vstack(below),
            np.concatenate(limits),
            sums,
            np.zeros(len(sums)),
            np.c_[lower.ravel(), upper.ravel()],
        )
        if found.status == 0:
            best = found.fun if best is None else min(best, found.fun)
    return best


@pytest.mark.parametrize("shape", [(3, 3), (2, 2, 2)])
@pytest.mark.parametrize("seed", range(15))
def test_the_loss_is_that_of_one_large_program(seed, shape, known):
    rng = np.random.default_rng(seed)
    table = known.table_of(rng.integers(0, 16, shape))
    n, values = len(table), table.values
    sensitive = np.isin(np.arange(n), rng.choice(n, 2))
    table = table.replace(
        lower=np.maximum(values - np.where(sensitive, 99, rng.choice([0, 1, 99, 99], n)), 0),
        upper=values + np.where(sensitive, 99, rng.choice([0, 2, 99, 99], n)),
        sensitive=sensitive,
        lpl=np.minimum(rng.integers(0, 5, n), values),
        upl=rng.integers(1, 6, n),
    )
    weights = rng.integers(1, 4, n)
    expected = least_distance(table, 5, weights)
    if expected is None:
        with pytest.raises(InfeasibleError):
            CellPerturber(5, cost=weights).protect(table)
        return
    result = CellPerturber(5, cost=weights).protect(table)
    assert result.cost == pytest.approx(expected)
    assert result.optimal
    assert np.abs(result.values - values).max() <= 5 + 1e-9
    assert np.abs(result.values - values)[sensitive].min() >= 1 - 1e-9
    np.testing.assert_allclose(table.matrix @ result.values, 0, atol=1e-9)
    assert known.is_safe(table, result.values, 5)


def test_it_exists_where_rounding_does_not(parity_cube):
    table = parity_cube.replace(must_publish=parity_cube.values % 2 == 0)
    with pytest.raises(InfeasibleError):
        ControlledRounder(2, zero_restricted=False).protect(table)
    assert CellPerturber(2).protect(table).audit.safe


def test_a_sensitive_multiple_of_the_base_is_not_handed_back():
    frame = pd.DataFrame([[5, 20, 30], [40, 5, 15], [25, 35, 5]])
    assert (CellPerturber(5).transform(frame) == frame).all(axis=None)
    result = CellPerturber(5, MinFrequency(6)).protect(frame)
    assert (np.abs(np.diag(result.published.to_numpy(dtype=float)) - 5) >= 1).all()
    assert "no sensitive cell shows its true value" in result.report().guarantee


def test_many_sensitive_multiples_all_move():
    frame = pd.DataFrame(np.random.default_rng(0).choice([5, 5, 20, 33], (12, 12)))
    result = CellPerturber(5, MinFrequency(6)).protect(frame)
    assert (result.values != result.table.values)[result.table.sensitive].all()
    assert 0 < result.lower_bound <= result.cost


def test_a_cell_that_the_sums_pin_cannot_be_perturbed(known):
    table = known.table_of([3, 40], must_publish=[True, False, True], kind="count")
    with pytest.raises(InfeasibleError, match="No perturbation exists.*CellSuppressor"):
        CellPerturber(5, MinFrequency(5)).protect(table)


@pytest.mark.parametrize(
    ("answer", "complaint"),
    [
        (lambda grid: grid.truth, "changes every sensitive cell"),
        (lambda grid: grid.target, "adds up"),
    ],
)
def test_a_wrong_answer_of_the_solver_is_withheld(monkeypatch, answer, complaint):
    monkeypatch.setattr(perturber, "perturb", lambda problem, grid, clock: (answer(grid), 0.0))
    with pytest.raises(AuditError, match=complaint):
        CellPerturber(5, MinFrequency(3)).protect(pd.DataFrame([[2, 2], [2, 2]]))


@pytest.mark.parametrize(("decimals", "base"), [(0, 5), (2, 10), (12, 5)])
def test_a_table_with_no_sensitive_cell(decimals, base, known):
    rng = np.random.default_rng(0)
    table = known.table_of((rng.random((5, 6)) * 30).round(decimals))
    weights = rng.integers(1, 9, len(table))
    result = CellPerturber(base, cost=weights).protect(table)
    assert result.cost == pytest.approx(least_distance(table, base, weights))
    assert result.optimal
