"""The compiled loop gives what the plain sampler gives, bit for bit."""

import hashlib
import sys

import numpy as np
import pytest

from privlearn.base import Stream
from privlearn.noise import _perturb
from privlearn.noise._alias import WORDS
from privlearn.noise._loops import add_noise
from privlearn.noise._sampler import CAP, LAP, RETRY, SAMPLERS


class Opening(Stream):
    """A stream whose first calls give chosen words."""

    def __init__(self, *calls):
        super().__init__(b"opening")
        self.calls = list(calls)

    def words(self, count):
        return self.calls.pop(0) if self.calls else super().words(count)

    def word_reader(self, most):
        words = self.words(most)
        return lambda count: words


@pytest.mark.parametrize("sampler", SAMPLERS.values(), ids=SAMPLERS)
@pytest.mark.parametrize("width", [2**38 + 1, 300_000_000_007, 2**39 - 1, 2**39])
def test_words_on_both_sides_of_every_kind_of_threshold(sampler, width):
    table, divisor = sampler.table, (WORDS - 1) // width
    picks = np.concatenate([table.limits, table.limits - np.uint64(1)])
    starts = np.arange(len(table.limits), dtype=np.uint64) << np.uint64(table.shift)
    for symbol in (0, CAP, LAP, RETRY):
        picks = np.append(picks, np.repeat(starts[table.look_up(starts) == symbol][:1], 9))
    assert {LAP, RETRY} <= set(table.look_up(picks))
    offsets = np.random.default_rng(0).integers(1, width, len(picks)).tolist()
    offsets[-36:] = [1] * 3 + [width - 1] * 3 + [width] * 3 + offsets[-27:]
    offsets[-27:] = offsets[-36:-27] * 3
    places = [min(n * divisor + k % 3 - 1, WORDS - 1) for k, n in enumerate(offsets)]
    calls, widths = (picks, np.array(places, np.uint64)), np.array([width], np.uint64)
    plain, fast = np.full((2, 1, len(picks)), 3.0)
    sampler.add(plain, widths, Opening(*calls))
    add_noise(sampler, fast, np.array([[0, 9]]), np.ones(1), widths, Opening(*calls), fast)
    np.testing.assert_array_equal(fast, plain)


@pytest.mark.parametrize("shape", [(200_000, 1), (20_000, 9), (40, 1000)])
def test_a_seeded_release_is_the_same_on_every_path(Mechanism, shape, monkeypatch):
    X = np.random.default_rng(0).uniform(-1, 9, shape)
    bounds = {k: (0, 5 + k % 4) for k in range(shape[1])}
    mechanism = Mechanism(bounds=bounds, random_state=1).fit(X)
    releases = [mechanism.transform(X), mechanism.set_params(n_jobs=2).transform(X)]
    monkeypatch.delitem(sys.modules, _perturb._LOOPS)
    releases.append(mechanism.transform(X))
    assert _perturb._LOOPS not in sys.modules  # which is what spares a small release numba
    assert len({hashlib.sha256(release.tobytes()).digest() for release in releases}) == 1


@pytest.mark.parametrize("order", "CF")
def test_unseeded_blocks_share_no_noise_and_have_the_stated_scale(Mechanism, order):
    X = np.full((300_000, 2), -1e3, order=order)
    mechanism = Mechanism(bounds={0: (0, 1), 1: (0, 3)}, n_jobs=2).fit(X)
    noise = np.concatenate([mechanism.transform(X), mechanism.transform(X)])
    assert len(np.unique(noise)) >= noise.size - 3 and (X == -1e3).all() and X.flags.writeable
    assert np.abs(noise).mean(axis=0) == pytest.approx(mechanism.w1_bound_, rel=0.01)
