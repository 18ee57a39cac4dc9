"""The privacy argument of the Synthesizer, step by step."""

import math
from fractions import Fraction

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, ndtri, softmax

from privlearn._core.randomness import Stream
from privlearn.exceptions import AuditError
from privlearn.noise._selection import exponential_choice, key_threshold
from privlearn.noise._synthesis import kernels
from privlearn.noise._synthesis.budget import MU_OF_RANGE, Accountant


def shares(choose, size, draws=6000):
    return np.bincount([choose() for _ in range(draws)], minlength=size), draws


@pytest.mark.parametrize("offset", [0, 2**60])
def test_a_choice_has_the_law_of_the_exponential_mechanism(offset):
    scores, stream = np.array([0, 3, 7, 9, 9, 30]), Stream(b"law")
    seen, draws = shares(
        lambda: exponential_choice(
            scores + offset, Fraction(1, 3), stream, lambda k: k not in (2, 5)
        ),
        6,
    )
    assert seen[2] == seen[5] == 0
    kept = [0, 1, 3, 4]
    assert stats.chisquare(seen[kept], draws * softmax(scores[kept] / 3)).pvalue > 1e-3
    assert stats.chisquare(seen[kept], draws * softmax(scores[kept] / 3.6)).pvalue < 1e-3


def test_a_choice_costs_what_its_worst_neighbours_show():
    """Two scores that trade places move the odds most, and at even odds that shows most."""
    accountant = Accountant(0.8 * math.sqrt(4000), Stream(b"worst"))
    seen, draws = shares(
        lambda: accountant.select(np.array([3, 0]), 3, 1 / 4000, lambda _: True), 2, 3999
    )
    assert 2 * ndtri(seen[0] / draws) == pytest.approx(0.8, abs=0.1)


def test_the_cost_of_a_range_of_odds_is_safe_and_tight():
    odds = np.linspace(-8, 8, 4001)
    for width in (1e-3, 0.1, 1, 5):
        moved = (ndtri(expit(odds + width)) - ndtri(expit(odds))).max()
        assert moved <= width * MU_OF_RANGE
        assert width > 0.1 or moved > 0.999 * width * MU_OF_RANGE
    assert 0 < float(MU_OF_RANGE) ** 2 - math.pi / 8 < 1e-8


@pytest.mark.parametrize("unit", [1, 1024])
def test_a_measurement_has_the_noise_that_it_is_charged_for(unit):
    accountant = Accountant(0.2, Stream(b"noise"))
    noisy = accountant.measure(np.full(20_000, 7 * unit), 0.25, "test", unit=unit)
    assert accountant.steps[0].mu == pytest.approx(0.1)
    assert stats.kstest(noisy, stats.norm(7, 10).cdf).pvalue > 1e-3


def test_a_step_past_the_budget_is_refused():
    accountant, counts = Accountant(1.0, Stream()), np.zeros(2, np.int64)
    accountant.measure(counts, 0.6, "first")
    with pytest.raises(AuditError):
        accountant.measure(counts, 0.4 + 1e-9, "too much")
    accountant.measure(counts, accountant.left, "the rest")


def test_one_row_moves_a_score_by_exactly_one():
    rng, starts = np.random.default_rng(0), np.array([0, 6])
    exact, drawn = rng.integers(0, 9, (2, 6))
    before = kernels.distances(exact, drawn, 1.37, starts)
    for row in np.eye(6, dtype=np.int64):
        assert abs(kernels.distances(exact + row, drawn, 1.37, starts) - before) == 1


def test_the_keys_of_one_person_pass_with_less_than_delta():
    chance = 4 * stats.norm(1, 30).sf(key_threshold(30, 1e-9, keys=4))
    assert 0.999e-9 < chance < 1e-9
