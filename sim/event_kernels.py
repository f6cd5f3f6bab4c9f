"""Kernels that take only a window's events, its nonzero values: find them, list them, add them.

`windows`, `spots` and `gains` are those of the product kernels, with one spot for each row.
"""

from functools import cache
from typing import Any

import numpy as np

from neurodeploy.ir import Array
from neurodeploy.sim.jit import helper, kernel, variant
from neurodeploy.sim.lanes import (
    COMPRESSES,
    bits,
    compressed,
    count_bits,
    extremes,
    like,
    load,
    lowest_bit,
    moved,
    prefetch,
    store,
    where,
)
from neurodeploy.sim.product_kernels import add_sums
from neurodeploy.sim.signal_kernels import WORD

CACHE_LINE = 64  # bytes
EVENTS_AT_ONCE = 4  # a window's list is filled up to a multiple of it, with a row of zeros
COPIED = 16  # events at once, from the image's list to a window's
PEAK, EVENTS, PARTS = range(3)  # what the kernels tell one another in `found`
# For each byte, the places of its set bits, and then any others.
_SET_BITS = np.argsort(~np.arange(256)[:, None] >> np.arange(8) & 1, kind="stable").astype(np.int32)
_LANE_NUMBERS = np.arange(WORD, dtype=np.uint8)


@kernel
def scan(x: Array, offers: Array, index: Array, found: Array) -> int:
    """Fill `index` with a row for each word: a mask of its events, and how many came before.

    Each of the `offers` is the lowest and the highest value that a method takes, its fixed cost and
    its cost for each event. Returns the cheapest, counting from 1, or 0 if there is no event.
    """
    lows = highs = like(load(x, 0, WORD), 0)
    count = 0
    for word in range(np.uint64(len(index) - 1)):
        values = load(x, np.int64(word) * WORD, WORD)
        lows, highs = where(values < lows, values, lows), where(values > highs, values, highs)
        index[word, 0], index[word, 1] = (mask := bits(values != 0)), count
        count += count_bits(mask)
    index[-1, 1] = found[EVENTS] = count
    lowest, highest = np.float64(extremes(lows)[0]), np.float64(extremes(highs)[1])
    found[PEAK] = min(max(1.0, highest, -lowest), 2.0**31)
    best, least = 0, np.inf
    for offer in range(len(offers) if count else 0):
        cost = offers[offer, 2] + count * offers[offer, 3]
        if cost < least and not (lowest < offers[offer, 0] or highest > offers[offer, 1]):
            best, least = offer + 1, cost
    return best


@kernel
def list_events(index: Array, places: Array) -> None:
    """It writes past each word's own events, because a branch for each would be mispredicted."""
    sixteen, few = load(places, 0, COPIED), index[-1, 1] < len(index)
    for word in range(np.uint64(len(index) - 1)):
        mask, count, base = index[word, 0], index[word, 1], np.int64(word) * WORD
        if few and count_bits(mask) <= 2:
            places[np.uint64(count)] = base + lowest_bit(mask)
            places[np.uint64(count + 1)] = base + lowest_bit(mask & (mask - 1))
        elif COMPRESSES:
            first, second, third, fourth = compressed(load(_LANE_NUMBERS, 0, WORD), mask)
            store(places, count, like(sixteen, first) + base)
            if count_bits(mask) > COPIED:
                store(places, count + COPIED, like(sixteen, second) + base)
            if count_bits(mask) > 2 * COPIED:
                store(places, count + 2 * COPIED, like(sixteen, third) + base)
                store(places, count + 3 * COPIED, like(sixteen, fourth) + base)
        else:
            for shift in range(0, WORD, 8):
                byte = (mask >> shift) & 255
                store(places, count, load(_SET_BITS, 8 * byte, 8) + (base + shift))
                count += count_bits(byte)


@kernel
def list_values(x: Array, places: Array, found: Array, values: Array) -> None:
    for event in range(np.uint64(found[EVENTS])):
        values[event] = x[np.uint32(places[event])]
    store(values, found[EVENTS], like(load(values, 0, COPIED), 0))


@helper
def _events_before(index: Array, place: int) -> int:
    word = np.uint64(place >> 6)
    return index[word, 1] + count_bits(index[word, 0] & ((1 << (place & 63)) - 1))


@cache
def share_kernel(graded: bool) -> Any:
    """Give each window its own list, of places in the weights: `inputs` rows of 2**`scale`.

    The inputs are cut into parts, one for every `cuts[0]` events of the image, if it has `cuts[1]`,
    and no more than `cuts[2]`. `ends` gets the end of each list, part by part.
    """

    @variant(graded)
    def share(
        index: Array,
        places: Array,
        values: Array,
        windows: Array,
        spots: Array,
        inputs: int,
        scale: int,
        cuts: Array,
        found: Array,
        ends: Array,
        lists: Array,
        amounts: Array,
    ) -> None:
        events, run, count = found[EVENTS], inputs // len(spots), 0
        found[PARTS] = parts = max(min(events // cuts[0], cuts[2]), 1) if events >= cuts[1] else 1
        # Copying as many as most rows have, whether this one has them or not, spares a branch.
        usual = int(1.2 * events * min(run, inputs // parts) / (len(index) * WORD)) + 2
        nothing = like(load(lists, 0, EVENTS_AT_ONCE), inputs << scale)
        for part in range(parts):
            first, last = inputs * part // parts, inputs * (part + 1) // parts
            top, bottom = first // run, (last - 1) // run + 1
            for window in range(len(windows)):
                for row in range(top, bottom):
                    origin = windows[np.uint64(window), 0] + spots[np.uint64(row)] - row * run
                    start = _events_before(index, origin + max(first, row * run))
                    own = _events_before(index, origin + min(last, (row + 1) * run)) - start
                    done, copied = 0, max(own, min(usual, 3 * COPIED))
                    while done < copied:
                        taken = load(places, start + done, COPIED)
                        store(lists, count + done, (taken - origin) << scale)
                        if graded:
                            store(amounts, count + done, load(values, start + done, COPIED))
                        done += COPIED
                    count += own
                store(lists, count, nothing)
                if graded:
                    store(amounts, count, like(nothing, 0))
                count = (count + EVENTS_AT_ONCE - 1) & -EVENTS_AT_ONCE
                ends[np.uint64(part * len(windows) + window)] = count

    return share


@cache
def gather_kernel(lanes: int, paired: bool, graded: bool) -> Any:
    """Sum the weight rows of each list. `weights` is (blocks, inputs + 1, `lanes`).

    Sums stay in registers, and move to `currents` after at most `room` / peak events. A `paired`
    lane holds two 8-bit weights, 256 * high + low + 128, which spares widening them: the sum of the
    high ones is kept beside that of the whole lanes, and the low ones are what is left.

    A block's rows are taken part by part, each for all windows, so that they stay in the level-1
    cache. Meanwhile each window asks for some cache lines of the next part.
    """
    outputs = lanes * (1 + paired)

    @variant(lanes, paired, graded)
    def gather(
        ends: Array,
        lists: Array,
        amounts: Array,
        windows: Array,
        weights: Array,
        gains: Array,
        room: int,
        found: Array,
        currents: Array,
    ) -> None:
        nothing = like(load(weights, 0, lanes) if paired else load(currents, 0, lanes), 0)
        parts, budget = found[PARTS], room // found[PEAK] & -EVENTS_AT_ONCE
        size, line = weights.shape[1] * lanes, CACHE_LINE // weights.itemsize
        ahead = size // (parts * len(windows) * line) + 1 if parts > 1 else 0
        for block in range(len(weights)):
            rows, start = moved(weights, block * size), 0
            for part in range(parts):
                coming = size * (part + 1) // parts
                for window in range(len(windows)):
                    for _ in range(ahead):
                        prefetch(rows, coming)
                        coming += line
                    end = ends[np.uint64(part * len(windows) + window)]
                    while start < end:
                        stop, sums, highs, total = min(end, start + budget), nothing, nothing, 0
                        while start < stop:
                            for each in range(EVENTS_AT_ONCE):
                                event = np.uint64(start + each)
                                row = like(sums, load(rows, np.uint32(lists[event]), lanes))
                                sums = sums + (row * amounts[event] if graded else row)
                                if paired:
                                    high = row >> 8
                                    highs = highs + (high * amounts[event] if graded else high)
                                    total += amounts[event] if graded else 1
                            start += EVENTS_AT_ONCE
                        if paired:
                            second = block * outputs + lanes
                            add_sums(highs, windows, window, second, gains, currents)
                            sums = sums - highs * 256 - 128 * total
                        add_sums(sums, windows, window, block * outputs, gains, currents)

    return gather
