"""The user's frames, checked and converted into the input's signal."""

from typing import NoReturn

import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.ir import Array, Input
from neurodeploy.ir.ranges import limits_of
from neurodeploy.ir.widths import MAX_INPUT
from neurodeploy.sim.jit import kernel
from neurodeploy.sim.lanes import bits, like, load, load_first, lowest_bit, store
from neurodeploy.sim.memory import buffer, memory_places, same_layout
from neurodeploy.sim.signal_kernels import SQUARE, WORD, padded, transpose
from neurodeploy.sim.sparse import SparseFrames
from neurodeploy.sim.trace import encode

_EXACT_IN_FLOAT32 = frozenset(map(np.dtype, ["u1", "i1", "u2", "i2", "f4"]))
_KERNEL_TYPES = _EXACT_IN_FLOAT32 | frozenset(map(np.dtype, ["i4", "i8", "f8"]))


class Converter:
    def __init__(self, node: Input, channels: int = 1) -> None:
        self.node = node
        in_order = same_layout(1, channels, node.size)
        self.order = np.empty(0, np.int32) if in_order else memory_places(node.size, channels)
        self.channels = channels if not in_order and channels >= SQUARE else 0  # to transpose
        bounds, largest = limits_of(node), np.finfo(np.float32).max
        limits = [bounds.low, bounds.high] if node.limit else [-largest, largest]
        self.limits = np.repeat(limits, WORD).astype(np.int32 if node.limit else np.float32)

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
        if isinstance(x, SparseFrames):
            spans, scale = np.ascontiguousarray(x.spans), self.node.scale or 0.0
            values = x.values if x.values.dtype in _KERNEL_TYPES else x.values.astype("f8")
            return _take_listed(spans, x.places, values, scale, self.order, self.limits, signal)
        if x.dtype == bool:
            x = x.view(np.uint8)
        known = _KERNEL_TYPES if self.node.limit else _EXACT_IN_FLOAT32
        if x.dtype not in known or self.node.scale:
            with np.errstate(all="ignore"):  # infinity will not fit
                x = x if x.dtype in known else x.astype("f8" if self.node.limit else "f4")
                x = np.rint(x * self.node.scale) if self.node.scale else x  # a power of two
        room = np.empty(padded(self.node.size) if self.channels else 0, signal.dtype)
        layout = self.order, self.channels, room
        if x.flags.c_contiguous:
            return _take(x, *layout, self.limits, signal, 0)
        return all(
            _take(np.ascontiguousarray(x[i : i + 1]), *layout, self.limits, signal, i)
            for i in range(len(x))
        )


@kernel
def _take(
    x: Array,
    order: Array,
    channels: int,
    room: Array,
    limits: Array,
    signal: Array,
    first_sample: int,
) -> bool:
    """Converts frames. Many channels are transposed in `room`, and a few event by event."""
    by_event = len(order) and not channels
    low, high = load(limits, 0, WORD), load(limits, WORD, WORD)
    size, misfits = x.shape[2], 0
    for sample in range(len(x)):
        for step in range(x.shape[1]):
            source, target = x[sample, step], signal[step, first_sample + sample]
            for base in range(0, size if by_event else 0, WORD):
                store(target, base, like(low, 0))
            for base in range(0, size, WORD):
                left = size - base
                given = load(source, base, WORD) if left >= WORD else load_first(source, base, left)
                kept = like(low, given)
                misfits |= bits((like(given, kept) != given) | (kept < low) | (kept > high))
                if not by_event:
                    store(room if channels else target, base, kept)
                    continue
                events = bits(given != 0)
                while events:
                    place = np.uint64(base + lowest_bit(events))
                    target[np.uint32(order[place])] = source[place]
                    events &= events - 1
            if channels:
                transpose(room, channels, size // channels, target)
    return misfits == 0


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
