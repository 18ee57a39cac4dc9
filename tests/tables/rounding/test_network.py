import numpy as np
import pandas as pd
import pytest

from privlearn.tables import ControlledRounder, Table
from privlearn.tables._solvers.network import find_network

RAGGED = {"N": {"N1": ["a", "b"], "N2": ["c", "d", "e"]}, "S": ["f"], "W": {"W1": ["g", "h"]}}


def hierarchical(seed, *, flip=False):
    inner = np.random.default_rng(seed).integers(0, 30, (8, 4))
    variables = [("region", RAGGED), ("kind", list("wxyz"))]
    return Table.from_array(inner.T if flip else inner, dict(variables[:: -1 if flip else 1]))


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(("restricted", "step"), [(True, 1), (False, 1), (True, 2), (False, 2)])
def test_the_loss_is_that_of_brute_force(seed, restricted, step, known):
    rng = np.random.default_rng(seed)
    inner, weights = rng.integers(0, 12, (2, 3)), rng.choice([0, 1, 2, 30], 12)
    table = known.table_of(inner)
    every = known.all_roundings(inner, 3, restricted=restricted, step=step)
    rounder = ControlledRounder(3, zero_restricted=restricted, max_step=step, cost=weights)
    result = rounder.protect(table)
    assert (every == result.values).all(axis=1).any()
    assert result.cost == (np.abs(every - table.values) @ weights).min()
    assert result.optimal


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("decimals", "base"), [(0, 5), (0, 1000), (2, 10), (15, 7)])
@pytest.mark.parametrize("restricted", [True, False])
def test_the_loss_is_that_of_an_integer_program(seed, decimals, base, restricted, known):
    rng = np.random.default_rng(seed)
    table = known.table_of((rng.random((9, 13)) * 3000).round(decimals))
    weights = rng.lognormal(0, 2, len(table)) if seed % 2 else np.ones(len(table))
    result = ControlledRounder(base, zero_restricted=restricted, cost=weights).protect(table)
    known.assert_rounded(result, base, base)
    expected = known.least_loss(table, base, restricted=restricted, weights=weights)
    assert result.cost == pytest.approx(expected, rel=1e-7)
    assert result.optimal


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_one_hierarchy_is_a_network(seed, flip, known):
    table = hierarchical(seed, flip=flip)
    assert find_network(table.matrix) is not None
    result = ControlledRounder(5, zero_restricted=True).protect(table)
    known.assert_rounded(result, 5, 4)
    assert result.cost == pytest.approx(known.least_loss(table, 5))


def test_the_signs_and_order_of_equations_do_not_matter(known):
    table, rng = known.table_of(np.arange(20).reshape(4, 5) ** 2), np.random.default_rng(0)
    matrix = rng.permutation(table.matrix.toarray()) * rng.choice([-1, 1], (11, 1))
    shuffled = Table(table.values, matrix)
    assert find_network(shuffled.matrix) is not None
    assert ControlledRounder().protect(shuffled).cost == pytest.approx(known.least_loss(table, 5))


def test_other_tables_are_not_networks(known):
    two_hierarchies = Table.from_array(np.ones((8, 8)), {"home": RAGGED, "work": RAGGED})
    odd_cycle = Table([1, 1, 1], [[1, 1, 0], [0, 1, 1], [1, 0, 1]], rhs=2)
    doubled = Table([1, 2], [[2, -1]])
    for table in (known.table_of(np.ones((2, 2, 2))), two_hierarchies, odd_cycle, doubled):
        assert find_network(table.matrix) is None


def test_ties_break_the_same_way_on_every_run():
    frame = pd.DataFrame(np.full((6, 7), 2))
    first = ControlledRounder().transform(frame)
    pd.testing.assert_frame_equal(ControlledRounder().transform(frame), first)
