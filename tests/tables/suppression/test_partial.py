from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, sparse

from privlearn.exceptions import InfeasibleError, ParameterError, TimeLimitError
from privlearn.tables._solvers.suppression import suppress_partial


def least_loss(kit, problem):
    """One program with the widths, and a table for each attacker, target and direction."""
    n, eye = problem.values.size, np.eye(problem.values.size)
    asked = [
        (lower, upper, cell, [level[cell] for level in levels])
        for lower, upper, targets, levels in kit.views(problem)
        for cell in targets
    ]
    size = 2 * n * (1 + len(asked))
    rows = []

    def add(blocks, low, high):
        matrix = np.zeros((len(next(iter(blocks.values()))), size))
        for block, part in blocks.items():
            matrix[:, block * n : (block + 1) * n] = part
        rows.append(optimize.LinearConstraint(sparse.csr_array(matrix), low, high))

    for side in (0, 1):
        add({side: eye}, 0, np.where(problem.must_publish, 0, np.inf))
    for k, (lower, upper, cell, (lpl, upl, spl)) in enumerate(asked):
        high, low = 2 * k + 2, 2 * k + 3
        for move in (high, low):
            add({move: problem.matrix.toarray()}, 0, 0)
            add({move: eye}, lower - problem.values, upper - problem.values)
            add({0: eye, move: -eye}, 0, np.inf)
            add({1: eye, move: eye}, 0, np.inf)
        add({high: eye[[cell]]}, upl, np.inf)
        add({low: -eye[[cell]]}, lpl, np.inf)
        add({high: eye[[cell]], low: -eye[[cell]]}, spl, np.inf)
    cost = np.concatenate([problem.weights, problem.weights, np.zeros(size - 2 * n)])
    return optimize.milp(cost, constraints=rows, bounds=(-np.inf, np.inf)).fun


@pytest.mark.parametrize(("unit_weights", "loss"), [(True, 24), (False, 354)])
def test_the_worked_example_has_its_known_loss(kit, unit_weights, loss):
    problem = replace(kit.example, weights=np.ones(16)) if unit_weights else kit.example
    result = suppress_partial(problem, time_limit=None)
    assert (result.cost, result.lower_bound, result.optimal) == (loss, loss, True)
    assert result.published_cost == problem.weights @ (result.upper - result.lower) > loss
    assert not list(kit.exposed(problem, result.lower, result.upper))


@pytest.mark.parametrize("seed", range(40))
def test_the_loss_is_that_of_one_large_program(kit, seed):
    problem = kit.random_problem(seed)
    expected = least_loss(kit, problem)
    if expected is None:
        with pytest.raises(InfeasibleError):
            suppress_partial(problem, time_limit=None)
        return
    result = suppress_partial(problem, time_limit=None)
    assert result.optimal
    assert result.cost == pytest.approx(expected, rel=2e-6, abs=1e-9)
    assert not list(kit.exposed(problem, result.lower, result.upper))
    assert ((result.lower <= problem.values) & (problem.values <= result.upper)).all()
    assert (result.lower == result.upper)[problem.must_publish].all()


@pytest.mark.parametrize("grid", [None, 5, 10])
def test_an_interval_tells_only_the_step_that_holds_its_value(kit, grid):
    """Plain outward rounding fails this: 25 with levels of 5 would stay [20, 30]."""
    step, seen = grid or 5, {}
    for value in range(20, 40):
        problem = kit.table([[value, 50], [60, 70]], [(0, 0)], lpl=5.0, upl=5.0)
        result = suppress_partial(problem, time_limit=None, grid=grid)
        seen.setdefault((result.lower[0], result.upper[0]), []).append(value)
        shown = result.lower == result.upper
        assert not (np.append(result.lower[~shown], result.upper[~shown]) % step).any()
    assert [len(values) for values in seen.values()] == [step] * (20 // step)


def test_bounds_made_from_the_values_never_become_ends(kit):
    problem = kit.table([[23, 51], [67, 73]], [(0, 0)], lpl=2.0, upl=2.0)
    problem = replace(problem, lower=problem.values * 0.9, upper=problem.values * 1.1)
    result = suppress_partial(problem, time_limit=None)
    assert (result.lower[0], result.upper[0]) == (20, 30)


@pytest.mark.parametrize("scale", [1e-7, 0.01, 1e3, 1e12])
def test_the_loss_scales_with_any_magnitude(kit, scale):
    inner = np.array([[20, 50, 10], [8, 19, 22], [17, 32, 12]]) * scale
    problem = kit.table(inner, [(1, 2)], lpl=2 * scale, upl=4 * scale)
    result = suppress_partial(problem, time_limit=None)
    assert result.cost == pytest.approx(354 * scale**2, rel=1e-6, abs=0)
    assert result.lower[6] <= 20.000001 * scale
    assert result.upper[6] >= 25.999999 * scale
    assert result.lower.min() >= 0


def test_a_sensitive_cell_without_levels_is_still_not_shown(kit):
    result = suppress_partial(kit.table([[22, 50], [60, 70]], [(0, 0)]), time_limit=None)
    assert (result.lower[0], result.upper[0], result.cost) == (20, 25, 0)


@pytest.mark.parametrize("grid", [1, 0.5, 0, -5, np.nan, "5"])
def test_a_grid_that_hides_nothing_is_refused(kit, grid):
    with pytest.raises(ParameterError, match="grid"):
        suppress_partial(kit.example, time_limit=None, grid=grid)


def test_a_limit_before_any_intervals_raises(kit):
    with pytest.raises(TimeLimitError, match="raise time_limit"):
        suppress_partial(kit.example, time_limit=0)
