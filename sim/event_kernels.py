"""Kernels that take only a window's events, its nonzero values: find them, list them, add them.

They read a region: so many words of each frame, from its element `first`. An event's place counts
through the regions of all frames. `windows` and `gains` are those of the product kernels.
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
    load_like,
    lowest_bit,
    moved,
    pick,
    prefetch,
    store,
    where,
)
from neurodeploy.sim.memory import CACHE_LINE
from neurodeploy.sim.product_kernels import add_sums
from neurodeploy.sim.signal_kernels import LANE_NUMBERS, WORD

EVENTS_AT_ONCE = 4
AHEAD = 32  # events, by which the rows of very large weights are asked for
SKIPPED = 8  # words without an event that are passed over at once
COPIED = 16  # events at once, from the image's list to a window's
PEAK, EVENTS, PARTS, PIECES = range(4)  # what the kernels tell one another in `found`
# For each byte, the places of its set bits, and then any others.
_SET_BITS = np.argsort(~np.arange(256)[:, None] >> np.arange(8) & 1, kind="stable").astype(np.int32)


@kernel
def scan(x: Array, first: int, offers: Array, index: Array, found: Array) -> int:
    """Fills `index` with a row for each word: a mask of its events, and how many came before.

    Each of the `offers` is the lowest and the highest value that a method takes, its fixed cost and
    its cost for each event. Returns the cheapest, counting from 1, or 0 if there is no event.
    """
    lows = highs = like(load(x, 0, WORD), 0)
    count, words, row = 0, (len(index) - 1) // len(x), index
    for start in range(first, x.size, x.shape[1]):
        for word in range(words):
            values = load(x, start + word * WORD, WORD)
            lows, highs = where(values < lows, values, lows), where(values > highs, values, highs)
            row[0, 0], row[0, 1] = (mask := bits(values != 0)), count
            count, row = count + count_bits(mask), moved(row, 2)
    row[0, 0], row[0, 1], found[EVENTS] = 0, count, count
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
    """Lists the events' places. It writes past each word's own, to spare a mispredicted branch."""
    sixteen, few = load(places, 0, COPIED), index[-1, 1] < len(index)
    rare = index[-1, 1] * SKIPPED < len(index)
    word, words = np.uint64(0), np.uint64(len(index) - 1)
    while word < words:
        mask, count, base = index[word, 0], index[word, 1], np.int64(word) * WORD
        word += np.uint64(1)
        if rare and index[min(word + np.uint64(SKIPPED), words), 1] == count:
            word += np.uint64(SKIPPED)
            continue
        if few and count_bits(mask) <= 2:
            places[np.uint64(count)] = base + lowest_bit(mask)
            places[np.uint64(count + 1)] = base + lowest_bit(mask & (mask - 1))
        elif COMPRESSES:
            first, second, third, fourth = compressed(load(LANE_NUMBERS, 0, WORD), mask)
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
def list_values(x: Array, first: int, index: Array, places: Array, values: Array) -> None:
    words, event = (len(index) - 1) // len(x), np.uint64(0)
    for frame in range(len(x)):
        source = moved(x, frame * (x.shape[1] - words * WORD) + first)
        while event < np.uint64(index[(frame + 1) * words, 1]):
            values[event] = source[0, np.uint32(places[event])]
            event += np.uint64(1)
    store(values, index[-1, 1], like(load(values, 0, COPIED), 0))


@kernel
def spray(
    x: Array,
    first: int,
    index: Array,
    places: Array,
    rows: Array,
    columns: Array,
    weights: Array,
    steps: Array,
    currents: Array,
) -> None:
    """Adds each event's weights to all that it reaches, one output row after the other.

    For its row of the image, `rows` gives the place in the weights, that in the currents, and how
    many output rows it reaches. `columns` moves both places on, by its column and channel. `steps`
    leads to the next output row in each, and ends with the gain.
    """
    words, line, width = (len(index) - 1) // len(x), np.uint32(len(columns)), weights.shape[-1]
    for frame in range(len(x)):
        source, base = x[frame], frame * words * WORD - first
        for event in range(index[frame * words, 1], index[(frame + 1) * words, 1]):
            place = np.uint32(places[np.uint64(event)] - base)
            y = np.uint32(place // line)
            row = moved(rows, 3 * np.int64(y))
            column = moved(columns, 2 * np.int64(place - y * line))
            own = moved(weights, row[0, 0] + column[0, 0])
            target = moved(currents, frame * currents.shape[1] + row[0, 1] + column[0, 1])
            amount = source[place] * steps[2]
            for _ in range(row[0, 2]):
                for at in range(0, width, COPIED):
                    total = load(target, at, COPIED)
                    store(target, at, total + like(total, load(own, at, COPIED)) * amount)
                own, target = moved(own, steps[0]), moved(target, steps[1])


@helper
def _events_before(index: Array, place: int) -> int:
    row = moved(index, 2 * (place >> 6))
    return row[0, 1] + count_bits(row[0, 0] & ((1 << (place & 63)) - 1))


@cache
def share_kernel(graded: bool) -> Any:
    """Returns the kernel that lists the events again, one column of windows after the other.

    A window's events are then a run of the list, and the windows above and below share it. An entry
    is a place in the weights, if the window begins at the top of its column.

    `spans` (columns, their rows, 4) says where a row's part of the region starts and stops, where
    the column would begin if its rows were adjacent, and where the row begins with its padding. A
    window has so many `rows`, each `run` long. Its inputs are cut into parts, one for every
    `cuts[0]` events of the image, if it has `cuts[1]`, up to about `cuts[2]`. For that a row is cut
    into pieces, which are listed apart. `starts` gets the start of each.
    """

    @variant(graded)
    def share(
        index: Array,
        places: Array,
        values: Array,
        spans: Array,
        frames: int,
        rows: int,
        run: int,
        scale: int,
        cuts: Array,
        found: Array,
        starts: Array,
        lists: Array,
        amounts: Array,
    ) -> None:
        events, region, count = found[EVENTS], (len(index) - 1) // frames * WORD, 0
        parts = max(min(events // cuts[0], cuts[2]), 1) if events >= cuts[1] else 1
        found[PIECES] = pieces = -(-parts // rows)
        found[PARTS] = parts if pieces == 1 else pieces * rows
        # Copying as many as most pieces have, whether this one has them or not, spares a branch.
        usual = min(int(1.2 * events * (run // pieces) / (frames * region)) + 2, 3 * COPIED)
        length = -(-run // pieces)

        def take(start: int, origin: int, count: int) -> None:
            store(lists, count, (load(places, start, COPIED) - origin) << scale)
            if graded:
                store(amounts, count, load(values, start, COPIED))

        for cut in range(0, pieces * length, length):
            for base in range(0, frames * region, region):
                for at in range(0, spans.size, 4):
                    span = moved(spans, at)
                    low, high, origin = span[0, 0, 0], span[0, 0, 1], base + span[0, 0, 2]
                    if pieces > 1:
                        low = min(max(low, span[0, 0, 3] + cut), high)
                        high = max(min(high, span[0, 0, 3] + cut + length), low)
                    start = _events_before(index, base + low)
                    own = _events_before(index, base + high) - start
                    take(start, origin, count)
                    if max(own, usual) > COPIED:
                        take(start + COPIED, origin, count + COPIED)
                        for done in range(2 * COPIED, max(own, usual), COPIED):
                            take(start + done, origin, count + done)
                    starts[0], starts, count = count, moved(starts, 1), count + own
        starts[0] = count

    return share


@cache
def gather_kernel(lanes: int, paired: bool, graded: bool, far: bool) -> Any:
    """Returns the kernel that sums each window's rows of `weights` (blocks, inputs + 1, `lanes`).

    A window's origin is its first row among those of all columns. Its fourth number is how much
    later than in the weights its entries lie. The last row of the weights is zeros.

    Sums stay in registers, and move to `currents` after at most `room` / peak events. A `paired`
    lane holds two 8-bit weights, 256 * high + low + 128, which spares widening them: the sum of the
    high ones is kept beside that of the whole lanes, and the low ones are what is left.

    A block's rows are taken part by part, each for all windows, so that they stay in the level-1
    cache. Meanwhile each window asks for some cache lines of the next part. Wide sums wait in
    `partial` for it, so that floats add up in one order. Weights that are `far`, beyond the level-2
    cache, are asked for row by row.
    """
    outputs = lanes * (1 + paired)

    @variant(lanes, paired, graded, far)
    def gather(
        starts: Array,
        lists: Array,
        amounts: Array,
        windows: Array,
        window_rows: int,
        listed_rows: int,
        weights: Array,
        gains: Array,
        room: int,
        found: Array,
        partial: Array,
        currents: Array,
    ) -> None:
        nothing = like(load(partial, 0, lanes), 0)
        parts, pieces, budget = found[PARTS], found[PIECES], room // found[PEAK] & -EVENTS_AT_ONCE
        size, line = weights.shape[1] * lanes, CACHE_LINE // weights.itemsize
        ahead = size // (parts * len(windows) * line) + 1 if parts > 1 else 0

        def add(rows: Array, start: int, kept: int, zeros: int, so_far: Any) -> Any:
            """Adds a few events. In place of all but the first `kept`, it adds zeros."""
            sums, highs, total = so_far
            for each in range(EVENTS_AT_ONCE):
                event = np.uint64(start + each)
                if far:
                    later = np.int64(lists[event + np.uint64(AHEAD)])
                    prefetch(rows, later), prefetch(rows, later + line)
                is_own = each == 0 or each < kept
                row = like(sums, load(rows, pick(is_own, np.uint32(lists[event]), zeros), lanes))
                if not paired:  # Another's value could be infinite, which zeros do not cancel.
                    event = np.uint64(pick(is_own, start + each, start))
                sums = sums + (row * amounts[event] if graded else row)
                if paired:
                    high = row >> 8
                    highs = highs + (high * amounts[event] if graded else high)
                    total += amounts[event] if graded else 1
            return sums, highs, total

        def run_of(window: Any, first: Array, last: Array) -> Any:
            origin = np.uint64(windows[window, 0])
            return np.int64(first[origin]), np.int64(last[origin]), windows[window, 3]

        for block in range(len(weights)):
            for part in range(parts):
                (band, piece), bands = divmod(part, pieces), parts // pieces
                first = moved(starts, piece * listed_rows + window_rows * band // bands)
                last = moved(starts, piece * listed_rows + window_rows * (band + 1) // bands)
                coming = block * size + size * (part + 1) // parts
                following, final = run_of(0, first, last), np.uint64(len(windows) - 1)
                for window in range(np.uint64(len(windows))):
                    for _ in range(ahead):
                        prefetch(weights, coming)
                        coming += line
                    # The loop's end is mispredicted, so what follows it is looked up before it.
                    start, end, later = following
                    following = run_of(min(window + np.uint64(1), final), first, last)
                    rows, zeros = moved(weights, block * size - later), later + size - lanes
                    own = moved(partial, np.int64(window) * lanes)
                    sums = load_like(own, 0, nothing) if part and not paired else nothing
                    while start < end:
                        stop = min(end, start + budget)
                        odd = (stop - start - 1) % EVENTS_AT_ONCE + 1
                        so_far, start = (
                            add(rows, start, odd, zeros, (sums, nothing, 0)),
                            start + odd,
                        )
                        while start < stop:
                            so_far = add(rows, start, EVENTS_AT_ONCE, zeros, so_far)
                            start += EVENTS_AT_ONCE
                        sums, highs, total = so_far
                        if paired:
                            second = block * outputs + lanes
                            add_sums(highs, windows, window, second, gains, currents)
                            lows, sums = sums - highs * 256 - 128 * total, nothing
                            add_sums(lows, windows, window, block * outputs, gains, currents)
                    if not paired and part + 1 < parts:
                        store(own, 0, sums)
                    elif not paired:
                        add_sums(sums, windows, window, block * outputs, gains, currents)

    return gather
