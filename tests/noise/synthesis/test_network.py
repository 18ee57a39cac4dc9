"""The graphical model against the whole joint table."""

import numpy as np
import pytest

from privlearn.noise._synthesis.network import MarkovField
from privlearn.noise._synthesis.rounds import Marginals

SIZES = np.array([3, 2, 4, 3, 2, 2])
SETS = [(0, 1), (1, 2), (2, 3), (0, 3), (1, 3, 4), (5,)]  # a cycle, and a column apart


def margin(joint, columns):
    return joint.sum(axis=tuple(j for j in range(6) if j not in columns)).ravel()


@pytest.fixture(scope="module")
def truth():
    rng, joint = np.random.default_rng(0), np.ones(SIZES)
    for columns in SETS:
        joint = joint * rng.uniform(0.2, 2, [n if j in columns else 1 for j, n in enumerate(SIZES)])
    joint[0, 1] = 0
    return joint / joint.sum()


@pytest.fixture(scope="module")
def field(truth):
    field = MarkovField(SIZES)
    for columns in SETS:
        field.observe(columns, 1000 * margin(truth, columns), 1.0)
    field.forbid((0, 1), np.arange(6) == 1)
    field.fit(1000, 1000)
    return field


def test_exact_marginals_give_back_the_distribution(field, truth):
    for columns, marginal in field.marginals().items():
        np.testing.assert_allclose(marginal, margin(truth, columns), atol=1e-5)


@pytest.mark.parametrize(("balanced", "error"), [(True, 0.01), (False, 0.03)])
def test_rows_follow_the_joint_distribution(field, truth, balanced, error):
    codes = field.network().sample(50_000, np.random.default_rng(1), balanced=balanced)
    seen = Marginals.of(SIZES, [tuple(range(6))]).count(codes)
    assert (seen == np.bincount(np.ravel_multi_index(codes, SIZES), minlength=truth.size)).all()
    assert np.abs(seen / 50_000 - truth.ravel()).sum() / 2 < error
    assert not seen.reshape(SIZES)[0, 1].any()


def test_measurements_are_weighted_by_their_precision():
    field = MarkovField(np.array([2]))
    field.observe((0,), np.array([80.0, 20.0]), 1.0)
    field.observe((0,), np.array([40.0, 60.0]), 3.0)
    field.fit(100, 200)
    np.testing.assert_allclose(field.marginals()[(0,)], [0.7, 0.3], atol=1e-6)
