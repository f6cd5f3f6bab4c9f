"""The user's frames, checked and converted into the input's signal."""

from functools import cache
from typing import Any, NoReturn

import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.ir import Array, Input
from neurodeploy.ir.ranges import limits_of
from neurodeploy.ir.widths import MAX_INPUT
from neurodeploy.sim.jit import kernel, variant
from neurodeploy.sim.lanes import bits, like, load, load_first, store, where
from neurodeploy.sim.memory import buffer, memory_places, same_layout
from neurodeploy.sim.signal_kernels import LANE_NUMBERS, SQUARE, WORD, padded, transpose
from neurodeploy.sim.sparse import SparseFrames
from neurodeploy.sim.trace import encode

_EXACT_IN_FLOAT32 = frozenset(map(np.dtype, ["u1", "i1", "u2", "i2", "f4"]))
_KERNEL_TYPES = _EXACT_IN_FLOAT32 | frozenset(map(np.dtype, ["i4", "i8", "f8"]))


class Converter:
    def __init__(self, node: Input, channels: int = 1) -> None:
        self.node = node
        in_order = same_layout(1, channels, node.size)
        self.order = np.empty(0, np.int32) if in_order else memory_places(node.size, channels)
        self.channels = 1 if in_order else channels
        bounds, largest = limits_of(node), np.finfo(np.float32).max
        limits = [bounds.low, bounds.high] if node.limit else [-largest, largest]
        self.limits = np.repeat(limits, WORD).astype(np.int32 if node.limit else np.float32)
        self.byte_limits: Array = self.limits.clip(0, 255).astype(np.int32)

    def check(self, x: Array) -> None:
        """Refuses what does not fit, without running anything."""
        x = x.reshape(*x.shape[:2], -1)
        signal = buffer((x.shape[1], 1, padded(self.node.size)), np.int32)
        for sample in range(len(x)):
            if not self.take(x[sample : sample + 1], signal):
                self.refuse(x[sample : sample + 1], sample)

    def refuse(self, x: Array, first_sample: int = 0, first_step: int = 0) -> NoReturn:
        """Raises for frames that did not fit. The reference finds the place and the cause."""
        encode(self.node, x, first_sample, first_step)
        raise NeurodeployError("The input is too large for 32-bit floats. Rescale it.")

    def take(self, x: Array, signal: Array) -> bool:
        """Copies (samples, steps, size) to (steps, samples, padded size), and returns if it
        fitted."""
        limits: Array = self.byte_limits if signal.dtype == np.uint8 else self.limits
        if isinstance(x, SparseFrames):
            spans, scale = np.ascontiguousarray(x.spans), self.node.scale or 0.0
            values = x.values if x.values.dtype in _KERNEL_TYPES else x.values.astype("f8")
            return _take_listed(spans, x.places, values, scale, self.order, limits, signal)
        if x.dtype == bool:
            x = x.view(np.uint8)
        known = _KERNEL_TYPES if self.node.limit else _EXACT_IN_FLOAT32
        if x.dtype not in known or self.node.scale:
            with np.errstate(all="ignore"):  # infinity will not fit
                x = x if x.dtype in known else x.astype("f8" if self.node.limit else "f4")
                x = np.rint(x * self.node.scale) if self.node.scale else x  # a power of two
        take = _take_kernel(self.channels if self.channels < SQUARE else 0)
        room = np.empty(padded(self.node.size) if self.channels > 1 else 0, signal.dtype)
        limits = limits.astype(np.uint8) if x.dtype == signal.dtype == np.uint8 else limits
        if x.flags.c_contiguous:
            return take(x, self.channels, room, limits, signal, 0)
        return all(
            take(np.ascontiguousarray(x[i : i + 1]), self.channels, room, limits, signal, i)
            for i in range(len(x))
        )


@cache
def _take_kernel(few: int) -> Any:
    """Returns the kernel that converts frames, whose channels become last by way of `room`.

    Where they are too `few` to transpose in squares, the compiler must know how many.
    """

    @variant(few)
    def take(
        x: Array, channels: int, room: Array, limits: Array, signal: Array, first_sample: int
    ) -> bool:
        low, high = load(limits, 0, WORD), load(limits, WORD, WORD)
        size, misfits = x.shape[2], 0
        for sample in range(len(x)):
            for step in range(x.shape[1]):
                source, target = x[sample, step], signal[step, first_sample + sample]
                # What follows a frame is the next one, until x ends.
                to_end = x.size - (sample * x.shape[1] + step) * size
                for base in range(0, size, WORD):
                    if to_end - base >= WORD:
                        given = load(source, base, WORD)
                    else:
                        given = load_first(source, base, size - base)
                    if size - base < WORD:
                        given = where(load(LANE_NUMBERS, 0, WORD) > size - base - 1, 0, given)
                    kept = like(low, given)
                    misfits |= bits((like(given, kept) != given) | (kept < low) | (kept > high))
                    store(target if few == 1 else room, base, kept)
                if few > 1:
                    pixels = np.uint64(size // few)
                    for pixel in range(pixels):
                        for channel in range(np.uint64(few)):
                            target[pixel * np.uint64(few) + channel] = room[
                                channel * pixels + pixel
                            ]
                elif not few:
                    transpose(room, channels, size // channels, target)
        return misfits == 0

    return take


@kernel
def _take_listed(
    spans: Array,
    places: Array,
    values: Array,
    scale: float,
    order: Array,
    limits: Array,
    signal: Array,
) -> bool:
    nothing, whole = like(load(limits, 0, WORD), 0), limits[WORD] <= MAX_INPUT
    for sample in range(len(spans)):
        for step in range(spans.shape[1]):
            target = signal[step, sample]
            for base in range(0, len(target), WORD):
                store(target, base, nothing)
            for event in range(spans[sample, step, 0], spans[sample, step, 1]):
                value = np.rint(values[event] * scale) if scale else np.float64(values[event])
                if not limits[0] <= value <= limits[WORD] or (whole and value != np.floor(value)):
                    return False
                target[order[places[event]] if len(order) else places[event]] = value
    return True
