"""The sampler's first attempt as one compiled loop. It gives what ``Sampler.add`` gives."""

from __future__ import annotations

from functools import cache

import numpy as np
from numpy.typing import NDArray

from privlearn._core.arrays import Floats, Ints
from privlearn._core.compiled import compiled
from privlearn._core.randomness import Stream
from privlearn.noise._sampler import LAP, RETRY, STAIRS, Sampler

Words = NDArray[np.uint64]

_PART = 1 << 16  # values at a time, so that their words stay in the cache


def add_noise(
    sampler: Sampler,
    values: Floats,
    bounds: Floats,
    steps: Floats,
    widths: Words,
    stream: Stream,
    out: Floats,
) -> None:
    """Clip each row of ``values``, move it to its grid and add noise. ``out`` may be ``values``.

    Both are in C order, and no value is NaN.
    """
    most, length = min(values.size, _PART), values.shape[1]
    first, second = stream.word_reader(most), stream.word_reader(most)
    source, target = values.reshape(-1), out.reshape(-1)
    source.flags.writeable = False  # as pandas' columns are, so that one version is compiled
    grid = length, np.array(bounds, np.float64, order="C"), steps, widths
    lookup = sampler.table.shift, sampler.table.limits, _symbols(sampler), (STAIRS, LAP, RETRY)
    room, parts = np.empty((most, 4), np.int64), []
    for start in range(0, values.size, most):
        size = min(most, values.size - start)
        count = _propose(source, target, start, *grid, first(size), second(size), *lookup, room)
        parts.append(room[:count].copy())
    where, noise, kinds, points = np.concatenate(parts).T.copy()
    rows = where // length
    sums = sampler.settle(points.view(np.float64), noise, kinds, widths[rows], stream)
    target[where] = sums * steps[rows]


@cache
def _symbols(sampler: Sampler) -> NDArray[np.int16]:
    return sampler.table.symbols.astype(np.int16)


@compiled
def _propose(
    source: Floats,
    target: Floats,
    start: int,
    length: int,
    bounds: Floats,
    steps: Floats,
    widths: Words,
    first: Words,
    second: Words,
    shift: int,
    limits: Words,
    symbols: NDArray[np.int16],
    names: tuple[int, int, int],
    unsettled: Ints,
) -> int:
    """Try once for each word, from ``start`` on. Return how many drew something other than a slab.

    Those are listed in ``unsettled``: the place, the noise, the symbol, and the point as a float.
    """
    stairs, lap, retry = names
    count, stop, points = 0, start + len(first), unsettled.view(np.float64)
    for row in range(start // length, (stop - 1) // length + 1):
        begin, end = max(start, row * length), min(stop, (row + 1) * length)
        values, line = source[begin:end], target[begin:end]
        picks, places = first[begin - start :], second[begin - start :]
        low, high, step, width = bounds[row, 0], bounds[row, 1], steps[row], np.int64(widths[row])
        divisor = np.int64(np.uint64(0xFFFFFFFFFFFFFFFF) // widths[row])
        inverse, per_step = 2048.0 / divisor, 1.0 / step
        for k in range(len(line)):  # apart from the rest, this runs on several values at once
            line[k] = np.floor(min(max(values[k], low), high) * per_step)
        for k in range(len(line)):
            pick, place = picks[k], places[k]
            bucket = pick >> np.uint64(shift)
            symbol = np.int64(symbols[bucket + bucket + np.uint64(pick >= limits[bucket])])
            # Division is slow. For a width near 2**39 this estimate of the quotient is within one,
            # and the remainder, which is exact modulo 2**64, says whether it is right.
            offset = np.int64(np.int64(place >> np.uint64(11)) * inverse)
            if place - np.uint64(offset) * np.uint64(divisor) >= np.uint64(divisor):
                offset = np.int64(place // np.uint64(divisor))
            noise = symbol * width + offset
            if symbol < stairs and offset < width:
                line[k] = (line[k] + noise) * step
            else:
                unsettled[count, 0], unsettled[count, 1] = begin + k, noise
                unsettled[count, 2] = symbol if offset < width or symbol == lap else retry
                points[count, 3] = line[k]
                count += 1
    return count
