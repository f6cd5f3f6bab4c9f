"""Gradients that are quicker to take from the simulator's narrow signals than from floats.

Frames have their channels last. A gradient needs slack behind it, as the simulator's buffers have.
"""

from dataclasses import replace
from functools import cache, lru_cache
from math import prod
from typing import Any

import numpy as np

from neurodeploy.ir import Array, Window
from neurodeploy.sim.jit import kernel, variant
from neurodeploy.sim.lanes import bits, like, load, lowest_bit, moved, store, where
from neurodeploy.sim.memory import buffer
from neurodeploy.sim.signal_kernels import LANE_NUMBERS, WORD, padded

VECTOR = 16  # the floats in a CPU's widest vector


def of_weights(x: Array, window: Window, gradient: Array, outputs: int) -> Array:
    """Returns the gradient (channels, kernel y, kernel x, outputs), added up event by event."""
    lanes = next(each for each in (64, 32, VECTOR) if padded(outputs, VECTOR) % each == 0)
    total = buffer((window.image[0], *window.kernel, padded(outputs, lanes)), np.float32)
    starts, windows, taps = _readers(window)
    places = (windows * outputs).astype(np.uint32), (taps * total.shape[3]).astype(np.uint32)
    _events_kernel(lanes)(x, starts, *places, gradient, total)
    return total[..., :outputs]


@lru_cache(256)
def _readers(window: Window) -> tuple[Array, Array, Array]:
    """Returns where each pixel's readers start, and for each the window and its tap."""
    plane = replace(window, image=(1, *window.image[1:]))
    pixels = np.array([read.ravel() for *_, read in plane.taps(np.arange(prod(plane.image)), -1)])
    order = np.argsort(pixels, axis=None, kind="stable")
    taps, windows = np.divmod(order, pixels.shape[1])
    return pixels.ravel()[order].searchsorted(np.arange(prod(plane.image) + 1)), windows, taps


@cache
def _events_kernel(lanes: int) -> Any:
    @variant(lanes)
    def add_events(
        x: Array, starts: Array, windows: Array, taps: Array, gradient: Array, total: Array
    ) -> None:
        channels, width = np.uint32(len(total)), total.shape[3]
        for frame in range(len(gradient)):
            source, own = x[frame], gradient[frame]
            for base in range(0, len(source), WORD):
                events = bits(load(source, base, WORD) != 0)
                while events:
                    place, events = np.uint32(base + lowest_bit(events)), events & (events - 1)
                    pixel, value = np.uint32(place // channels), np.float32(source[place])
                    rows = total[np.uint32(place - pixel * channels)]
                    for first in range(0, width, lanes):
                        row, given = moved(rows, first), moved(own, first)
                        for k in range(np.uint64(starts[pixel]), np.uint64(starts[pixel + 1])):
                            term = load(given, windows[k], lanes) * value
                            store(row, taps[k], load(row, taps[k], lanes) + term)

    return add_events


@kernel
def to_maxima(
    x: Array, taps: Array, channels: int, pooled: Array, gradient: Array, total: Array
) -> None:
    """Adds each window's gradient to the first of its largest values. Its `taps` ascend."""
    numbers = load(LANE_NUMBERS, 0, VECTOR)
    for frame in range(len(gradient)):
        source, target = x[frame], total[frame]
        for window in range(len(taps)):
            for channel in range(0, channels, VECTOR):
                place = window * channels + channel
                left = load(gradient[frame], place, VECTOR)
                left = where(numbers > min(channels - channel, VECTOR) - 1, 0, left)
                largest = load(pooled[frame], place, VECTOR)
                for tap in taps[window]:
                    is_less = like(largest, load(source, tap + channel, VECTOR)) < largest
                    sums = load(target, tap + channel, VECTOR) + where(is_less, 0, left)
                    store(target, tap + channel, sums)
                    left = where(is_less, left, like(left, 0))
