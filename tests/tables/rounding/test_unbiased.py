import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from privlearn._core.progress import Deadline
from privlearn._core.randomness import Stream
from privlearn._core.report import SEED_CAVEAT
from privlearn.exceptions import InfeasibleError, ParameterError
from privlearn.tables import ControlledRounder, MinFrequency, Table
from privlearn.tables._solvers.limit import WorkLimit
from privlearn.tables._solvers.network import find_network
from privlearn.tables._solvers.rounding.grid import rounding_grid
from privlearn.tables._solvers.rounding.unbiased import draw_rounding

FRAME = pd.DataFrame(np.random.default_rng(0).integers(0, 40, (12, 9)))


@pytest.mark.parametrize(("base", "draws"), [(3, 300), (5, 300), (8, 300), (np.e, 60)])
def test_the_mean_of_many_draws_is_the_true_table(base, draws):
    variables = {"region": {"N": ["a", "b"], "S": ["c", "d", "e"]}, "kind": ["x", "y", "z"]}
    table = Table.from_array(np.random.default_rng(1).integers(0, 20, (5, 3)), variables)
    grid = rounding_grid(table.to_problem(hiding=False), base, zero_restricted=True, max_step=1)
    network, stream = find_network(table.matrix), Stream(b"k" * 32)
    drawn = [draw_rounding(grid, network, stream, WorkLimit(Deadline(None))) for _ in range(draws)]
    assert all(grid.admits(z) for z in drawn)
    chance = table.values % base / base
    error = np.sqrt(chance * (1 - chance) / draws)
    assert np.all(np.abs(np.mean(drawn, axis=0) - chance) <= 4 * error)


def test_a_seed_repeats_and_leaves_numpy_alone():
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    first, again, other = (
        ControlledRounder(unbiased=True, random_state=seed).transform(FRAME) for seed in (0, 0, 1)
    )
    assert first.equals(again)
    assert not first.equals(other)
    np.testing.assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002


def test_unseeded_releases_and_clones_differ(known):
    rounder = ControlledRounder(unbiased=True)
    results = [rounder.protect(FRAME), rounder.protect(FRAME), clone(rounder).protect(FRAME)]
    assert len({result.values.tobytes() for result in results}) == 3
    for result in results:
        known.assert_rounded(result, 5, 4)
        assert result.lower_bound == -ControlledRounder().score(FRAME)
    assert rounder.score(FRAME) == -results[1].cost


def test_the_report_warns_of_averaging_and_of_seeds():
    seeded = ControlledRounder(unbiased=True, random_state=0).report(FRAME).public()
    assert SEED_CAVEAT in seeded.not_covered
    assert any("average out" in limit for limit in seeded.not_covered)
    assert SEED_CAVEAT not in ControlledRounder(unbiased=True).report(FRAME).not_covered


def test_levels_that_some_draw_would_miss_are_refused():
    frame = pd.DataFrame([[2, 31], [43, 58]])
    with pytest.raises(InfeasibleError, match="every draw.*smallest base that could work is 6"):
        ControlledRounder(5, MinFrequency(5), unbiased=True).transform(frame)
    result = ControlledRounder(10, MinFrequency(3), unbiased=True, random_state=0).protect(frame)
    assert result.audit.interval((0, 0))[1] >= 3


def test_what_cannot_be_unbiased_is_refused(parity_cube):
    with pytest.raises(ParameterError, match="two-way"):
        ControlledRounder(2, unbiased=True).protect(parity_cube)
    for setting in ({"zero_restricted": False}, {"max_step": 2}):
        with pytest.raises(ParameterError, match="defaults"):
            ControlledRounder(unbiased=True, **setting).protect(FRAME)
