"""Kernels for synapses that have delays of their own.

They keep no state. Their input `x` begins with as many earlier steps as the longest delay needs.
"""

from typing import Any

import numpy as np

from neurodeploy.ir import Array
from neurodeploy.sim.event_kernels import PEAK
from neurodeploy.sim.jit import kernel
from neurodeploy.sim.lanes import REGISTER_BYTES, bits, like, load, lowest_bit, moved, store
from neurodeploy.sim.signal_kernels import WORD, transpose

FRAMES_AT_ONCE = 2 * REGISTER_BYTES  # in four registers of 16-bit sums


@kernel
def clear(target: Array) -> None:
    for base in range(0, target.size, WORD):
        store(target, base, like(load(target, base, WORD), 0))


@kernel
def send_ahead(
    x: Array, samples: int, starts: Array, places: Array, weights: Array, currents: Array
) -> None:
    """Adds each event's weights at the steps in which they arrive, if those are in `currents`.

    The synapses are sorted by input and then by delay, and `starts` has the first of each such
    pair. A synapse's place is that of its target, in the frame that lies its delay ahead.
    """
    earlier, steps = (len(x) - len(currents)) // samples, len(currents) // samples
    for frame in range(len(x)):
        step = frame // samples - earlier
        first, last = max(-step, 0), min(earlier + 1, steps - step)
        own: Any = moved(currents, (frame - earlier * samples) * currents.shape[1])
        for base in range(0, x.shape[1], WORD):
            events = bits(load(x[frame], base, WORD) != 0)
            while events:
                source = base + lowest_bit(events)
                value, row = x[frame, source], moved(starts, source * (earlier + 1))
                for synapse in range(np.uint64(row[first]), np.uint64(row[last])):
                    own[0, np.uint32(places[synapse])] += weights[synapse] * value
                events &= events - 1


@kernel
def sum_along_time(
    x: Array,
    inputs: int,
    starts: Array,
    places: Array,
    weights: Array,
    gain: int,
    room: int,
    found: Array,
    by_input: Array,
    by_output: Array,
    sums: Array,
) -> None:
    """Writes the same sums for many events: each synapse adds its input's course, shifted in time.

    The synapses are sorted by target. A synapse's place is where its shifted course begins in
    `by_input`, which gets `x` transposed. 16 bits hold `room` / peak terms.
    """
    transpose(x, len(x) // inputs, inputs, by_input)
    width, budget = len(starts) - 1, room // found[PEAK]
    frames = len(sums) // width
    zero = like(load(by_input, 0, FRAMES_AT_ONCE), 0)
    for chunk in range(0, frames, FRAMES_AT_ONCE):
        first = min(chunk, frames - FRAMES_AT_ONCE)
        courses = moved(by_input, first)
        for target in range(width):
            total = like(load(by_output, 0, FRAMES_AT_ONCE), 0)
            for start in range(starts[target], starts[target + 1], budget):
                part, stop = zero, min(start + budget, starts[target + 1])
                for synapse in range(np.uint64(start), np.uint64(stop)):
                    course = load(courses, np.uint32(places[synapse]), FRAMES_AT_ONCE)
                    part = part + course * weights[synapse]
                total = total + part
            store(by_output, target * FRAMES_AT_ONCE, total * gain)
        transpose(by_output, width, FRAMES_AT_ONCE, moved(sums, first * width))
