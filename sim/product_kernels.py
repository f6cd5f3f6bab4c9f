"""Kernels that take every value of a window, whether it is zero or not.

A row of `windows` gives a window's origin in the image, where its sums are added to the currents,
and where their `gains` begin. `spots` are the places that it reads, from its origin.
"""

from functools import cache
from typing import Any

import numpy as np

from neurodeploy.ir import Array
from neurodeploy.sim.dots import dot, dot_total
from neurodeploy.sim.jit import helper, kernel, variant
from neurodeploy.sim.lanes import like, load, load_like, moved, store, where
from neurodeploy.sim.signal_kernels import WORD

WINDOWS_AT_ONCE = 6
GROUP = 4  # inputs that one dot product or one table takes
SPOTS_IN_16_BITS = 2**15 // (GROUP * 128)
ENTRY_UNIT = 8  # bytes: the most by which a processor scales an index for free


@helper
def add_sums(
    sums: Any, windows: Array, window: int, first: int, gains: Array, currents: Array
) -> None:
    """Adds sums to a window's outputs from `first` on. One that it lacks has a gain of 0."""
    row = np.uint64(window)
    at = windows[row, 1] + first
    total = load_like(currents, at, sums)
    store(currents, at, total + load_like(gains, windows[row, 2] + first, sums) * sums)


@helper
def _six(x: Array, windows: Array, first: int) -> Any:
    """Returns the image, from the origins of six windows. Past the last window, that one
    repeats."""
    last = len(windows) - 1

    def origin(offset: int) -> Array:
        return moved(x, windows[np.uint64(min(first + offset, last)), 0])

    return origin(0), origin(1), origin(2), origin(3), origin(4), origin(5)


@helper
def _add_six(
    sums: Any, windows: Array, start: int, first: int, gains: Array, currents: Array
) -> None:
    # Written out, since a loop over a tuple would keep the sums in memory.
    def add(offset: int, each: Any) -> None:
        if start + offset < len(windows):
            add_sums(each, windows, start + offset, first, gains, currents)

    a, b, c, d, e, f = sums
    add(0, a), add(1, b), add(2, c), add(3, d), add(4, e), add(5, f)  # type: ignore[func-returns-value]


@cache
def multiply_kernel(lanes: int, group: int) -> Any:
    """Returns the kernel that takes every product, with `weights` (blocks, spots, lanes * group).

    Sums move to `currents` after at most `room` / `peak[0]` spots. Floats add up in the order that
    the event kernels have, so both round alike.
    """
    width = lanes * group

    @variant(lanes, group)
    def multiply(
        x: Array,
        windows: Array,
        spots: Array,
        weights: Array,
        gains: Array,
        room: int,
        peak: Array,
        currents: Array,
    ) -> None:
        budget = room // peak[0]
        for block in range(len(weights)):
            rows = weights[block]
            for i in range(0, len(windows), WINDOWS_AT_ONCE):
                x0, x1, x2, x3, x4, x5 = _six(x, windows, i)
                start = 0
                while start < len(spots):
                    stop = min(start + budget, len(spots))
                    a = b = c = d = e = f = like(load(currents, 0, lanes), 0)
                    for k in range(np.uint64(start), np.uint64(stop)):
                        at, row = spots[k], load(rows, np.int64(k) * width, width)
                        a, b = dot(a, x0, at, row), dot(b, x1, at, row)
                        c, d = dot(c, x2, at, row), dot(d, x3, at, row)
                        e, f = dot(e, x4, at, row), dot(f, x5, at, row)
                    if group == GROUP:
                        a, b, c = dot_total(a), dot_total(b), dot_total(c)
                        d, e, f = dot_total(d), dot_total(e), dot_total(f)
                    _add_six((a, b, c, d, e, f), windows, i, block * lanes, gains, currents)
                    start = stop

    return multiply


@kernel
def number_patterns(x: Array, entry: int, patterns: Array) -> None:
    """Writes, at each place, the four spikes from there on as a number, times `entry`."""
    for base in range(0, len(patterns), WORD):
        number = like(load(patterns, base, WORD), 0)
        for bit in range(GROUP):
            number = where(load(x, base + bit, WORD) != 0, number + (entry << bit), number)
        store(patterns, base, number)


@helper
def _tabulate(rows: Array, table: Array, zero: Any, lanes: int) -> None:
    def row(index: int) -> Any:
        return like(zero, load_like(rows, index * lanes, zero))

    one, two, four, eight = row(0), row(1), row(2), row(3)
    for high in range(4):
        base = (four if high & 1 else zero) + (eight if high & 2 else zero)
        store(table, (4 * high) * lanes, base)
        store(table, (4 * high + 1) * lanes, base + one)
        store(table, (4 * high + 2) * lanes, base + two)
        store(table, (4 * high + 3) * lanes, base + (one + two))


@helper
def _plus(sums: Any, table: Array, patterns: Array, at: Any) -> Any:
    return sums + load_like(table, np.int64(patterns[np.uint64(at)]) * (ENTRY_UNIT // 2), sums)


@cache
def look_up_kernel(lanes: int) -> Any:
    """Returns the kernel for spikes that adds one of 16 tabled sums for every four inputs.

    `weights` is (blocks, 4 * spots, `lanes`). The `tables` (spots, 16, `lanes`) are made anew for
    as many spots as the level-1 cache holds, and then serve all windows. Sums wait in `partial` for
    as long as 16 bits hold them.
    """
    entries = 2**GROUP

    @variant(lanes)
    def look_up(
        patterns: Array,
        windows: Array,
        spots: Array,
        weights: Array,
        gains: Array,
        tables: Array,
        partial: Array,
        currents: Array,
    ) -> None:
        held, zero = 0, like(load(tables, 0, lanes), 0)
        for block in range(len(weights)):
            for start in range(0, len(spots), len(tables)):
                count = min(len(tables), len(spots) - start)
                for k in range(count):
                    rows = moved(weights[block], (start + k) * GROUP * lanes)
                    _tabulate(rows, moved(tables, k * entries * lanes), zero, lanes)
                carries, held = held > 0, held + count
                if start + count == len(spots) or held + len(tables) > SPOTS_IN_16_BITS:
                    held = 0
                for i in range(0, len(windows), WINDOWS_AT_ONCE):
                    x0, x1, x2, x3, x4, x5 = _six(patterns, windows, i)
                    a = b = c = d = e = f = zero
                    own = moved(partial, i * lanes)
                    for k in range(count):
                        at, table = spots[np.uint64(start + k)], moved(tables, k * entries * lanes)
                        a, b = _plus(a, table, x0, at), _plus(b, table, x1, at)
                        c, d = _plus(c, table, x2, at), _plus(d, table, x3, at)
                        e, f = _plus(e, table, x4, at), _plus(f, table, x5, at)
                    if carries:
                        a, b = a + load(own, 0, lanes), b + load(own, lanes, lanes)
                        c, d = c + load(own, 2 * lanes, lanes), d + load(own, 3 * lanes, lanes)
                        e, f = e + load(own, 4 * lanes, lanes), f + load(own, 5 * lanes, lanes)
                    if held:
                        store(own, 0, a), store(own, lanes, b), store(own, 2 * lanes, c)
                        store(own, 3 * lanes, d), store(own, 4 * lanes, e), store(own, 5 * lanes, f)
                    else:
                        _add_six((a, b, c, d, e, f), windows, i, block * lanes, gains, currents)

    return look_up


@cache
def slide_kernel(lanes: int) -> Any:
    """Returns the kernel for a depthwise convolution or a sum pool. `weights` is (spots, padded
    channels)."""

    @variant(lanes)
    def slide(x: Array, windows: Array, spots: Array, weights: Array, currents: Array) -> None:
        for window in range(np.uint64(len(windows))):
            for channel in range(0, weights.shape[1], lanes):
                source, at = moved(x, windows[window, 0] + channel), windows[window, 1] + channel
                total = load(currents, at, lanes)
                sums = like(total, 0)
                for k in range(np.uint64(len(spots))):
                    weight = load(weights, np.int64(k) * weights.shape[1] + channel, lanes)
                    sums = sums + weight * load(source, spots[k], lanes)
                store(currents, at, total + sums)

    return slide


@cache
def maximum_kernel(lanes: int) -> Any:
    """Returns the kernel for a max-pool. `taps` (windows, kernel) are the places that it reads.

    What a vector writes past its window's channels, the next one writes over.
    """

    @variant(lanes)
    def maximum(x: Array, taps: Array, channels: int, signal: Array) -> None:
        for frame in range(len(x)):
            source, target = x[frame], signal[frame]
            for window in range(np.uint64(len(taps))):
                for channel in range(0, channels, lanes):
                    largest = load(source, taps[window, 0] + channel, lanes)
                    for k in range(np.uint64(1), np.uint64(taps.shape[1])):
                        read = load(source, taps[window, k] + channel, lanes)
                        largest = where(read > largest, read, largest)
                    store(target, channel, largest)
                target = moved(target, channels)
            if channels % lanes:
                store(target, 0, like(load(source, 0, lanes), 0))

    return maximum
