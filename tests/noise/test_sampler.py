"""The draws follow the tables: word by word, and in distribution."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from privlearn.base import Stream
from privlearn.noise._alias import WORDS, AliasTable
from privlearn.noise._randomized_response import respond
from privlearn.noise._sampler import CAP, LAP, RETRY, SAMPLERS, STAIRS

WIDTH = 300_000_000_007
PER_OFFSET = (WORDS - 1) // WIDTH


class Script(Stream):
    """A stream of chosen words. Coins take one word, repeated as needed."""

    def __init__(self, *words):
        self.left = list(words)

    def words(self, count):
        return np.array([self.left.pop(0) for _ in range(count)], np.uint64)

    def read(self, size):
        return (self.left.pop(0).to_bytes(8, "little") * size)[:size]


@pytest.fixture(params=SAMPLERS)
def sampler(request):
    return SAMPLERS[request.param]


def pick(sampler, symbol, offset=0):
    """The two words that choose ``symbol`` and ``offset``."""
    table = sampler.table
    starts = np.arange(len(table.limits), dtype=np.uint64) << np.uint64(table.shift)
    words = np.concatenate([starts, table.limits])
    return [int(words[table.look_up(words) == symbol][0]), offset * PER_OFFSET]


def draw(sampler, *words, point=0.0):
    script, points = Script(*words), np.array([[point]])
    sampler.add(points, np.array([WIDTH], np.uint64), script)
    assert not script.left
    return points[0, 0]


@given(st.lists(st.integers(0, WORDS), min_size=1, max_size=20))
def test_an_alias_table_gives_each_symbol_its_weight(cuts):
    weights = np.diff(np.array([0, *sorted(cuts), WORDS], dtype=object)).tolist()
    table = AliasTable.build(range(len(weights)), weights)
    counts = [0] * len(weights)
    for bucket, limit in enumerate(table.limits.tolist()):
        for start, stop in ((bucket << table.shift, limit), (limit, bucket + 1 << table.shift)):
            if stop > start:
                first, last = table.look_up(np.array([start, stop - 1], np.uint64))
                assert first == last
                counts[first] += stop - start
    assert counts == weights


@pytest.mark.parametrize("stair", [-STAIRS, -1, 0, 17, STAIRS - 1])
def test_a_slab_is_kept_and_a_cap_only_under_the_curve(sampler, stair):
    offset = WIDTH // 3
    n = stair * WIDTH + offset
    assert draw(sampler, *pick(sampler, stair, offset)) == n
    limit = math.ceil(sampler.cap_chance(np.array([n]), np.array([WIDTH]))[0] * 2**53) << 11
    cap = pick(sampler, stair + CAP, offset)
    assert draw(sampler, *cap, limit - 1) == n
    assert draw(sampler, *cap, limit, *pick(sampler, 0, 5)) == 5


@pytest.mark.parametrize(("symbol", "offset"), [(RETRY, 0), (3, WIDTH), (3 + CAP, WIDTH)])
def test_a_retry_or_a_spare_word_starts_again(sampler, symbol, offset):
    assert draw(sampler, *pick(sampler, symbol, offset), *pick(sampler, 0, 5)) == 5


@pytest.mark.parametrize("laps", [1, 3, 40])
@pytest.mark.parametrize("sign", [1, -1])
def test_the_tail_has_no_end_and_is_summed_exactly(sampler, laps, sign):
    n = 900 * sign * WIDTH + 1 + sign * laps * STAIRS * WIDTH
    words = [*pick(sampler, LAP) * laps, *pick(sampler, 900 * sign, 1), 0, 0]
    assert draw(sampler, *words, point=2.0) == float(n + 2)


def test_a_refusal_in_the_tail_forgets_its_laps():
    sampler = SAMPLERS["gaussian"]
    lap, slab, again = pick(sampler, LAP), pick(sampler, 900), pick(sampler, 0, 5)
    _, coins, chance = sampler.tail_chance(900 * WIDTH, 1, WIDTH)
    limit = math.ceil(chance * 2**53) << 11
    assert draw(sampler, *lap, *pick(sampler, RETRY), *again) == 5
    assert draw(sampler, *lap, *slab, 1 << coins - 1, *again) == 5
    assert draw(sampler, *lap, *slab, 0, limit, *again) == 5
    assert draw(sampler, *lap, *slab, 1 << coins, limit - 1) == (900 + STAIRS) * WIDTH


def test_draws_have_the_right_distribution_and_tails(sampler):
    scales = np.array([0.3, 7.0])
    steps, widths = sampler.grid(scales)
    points = np.zeros((2, 1_500_000))
    sampler.add(points, widths, Stream(b"distribution"))
    ideal = stats.laplace if sampler.power == 1 else stats.norm
    lap = STAIRS / sampler.stairs_a_scale
    edges = np.array([-np.inf, -lap, *ideal.ppf(np.linspace(0.001, 0.999, 200)), lap, np.inf])
    counts = np.histogram(points * (steps / scales)[:, None], edges)[0]
    assert stats.chisquare(counts, np.diff(ideal.cdf(edges)) * points.size).pvalue > 1e-3
    assert (
        stats.binomtest(int(counts[0] + counts[-1]), points.size, 2 * ideal.sf(lap)).pvalue > 1e-3
    )
    assert abs(np.corrcoef(points)[0, 1]) < 0.004


def test_a_response_is_redrawn_by_exactly_its_words():
    codes, third = np.array([0, 0, -1]), (WORDS - 1) // 3
    respond(codes, 3, 10, Script(9, 10, WORDS - 1, 3 * third, third, 3 * third - 1))
    assert codes.tolist() == [2, 0, 1]
