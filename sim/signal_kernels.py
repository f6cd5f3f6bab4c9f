"""Kernels that move, scale and add signals value by value.

Signals and currents are (frames, padded size), each frame with its channels last. Vectors may run
past the last channel: the weights there are zero, and every buffer has slack behind it.
"""

from functools import cache
from typing import Any

import numpy as np

from neurodeploy.ir import Array
from neurodeploy.sim.jit import helper, kernel, variant
from neurodeploy.sim.lanes import like, load, moved, store, transpose_square

WORD = 64  # elements scanned at once; frames are padded to a multiple of it
LANE_NUMBERS = np.arange(WORD, dtype=np.uint8)
SQUARE = 16  # rows and columns that are transposed at once


def padded(size: int, multiple: int = WORD) -> int:
    return -(-size // multiple) * multiple


@helper
def _fill(target: Array, start: int, stop: int, value: Any) -> None:
    for at in range(start, stop, WORD):
        store(target, at, value)


@kernel
def pad(
    x: Array, first: int, rows: int, height: int, line: int, left: int, pitch: int, image: Array
) -> None:
    """Copies so many rows of each frame, from the `first`, with zeros for what lies outside it.

    A row is `line` values long, and becomes `pitch` long, beginning with `left` zeros.
    """
    outside, at = like(load(x, 0, WORD), 0), 0
    kept = min(line, pitch - left)
    for frame in range(len(x)):
        for y in range(first, first + rows):
            done = at
            if 0 <= y < height:
                _fill(image, at, at + left, outside)
                for base in range(0, kept, WORD):
                    values = load(x, frame * x.shape[1] + y * line + base, WORD)
                    store(image, at + left + base, values)
                done += left + kept
            at += pitch
            _fill(image, done, at, outside)
    store(image, at, outside)


@kernel
def copy(source: Array, target: Array) -> None:
    """Copies in the target's type. The target may overlap the source, if it begins earlier."""
    for base in range(0, target.size, WORD):
        store(target, base, load(source, base, WORD))


@kernel
def shift_right(source: Array, shift: int, target: Array) -> None:
    for base in range(0, target.size, WORD):
        store(target, base, load(source, base, WORD) >> shift)


@helper
def transpose(source: Array, rows: int, columns: int, target: Array) -> None:
    """Transposes (rows, columns) to (columns, rows), and touches nothing beyond them."""
    if rows == 1 or columns == 1:
        for place in range(rows * columns):
            target[place] = source[place]
    elif min(rows, columns) < SQUARE:
        for column in range(columns):
            for row in range(rows):
                target[np.uint64(column * rows + row)] = source[np.uint64(row * columns + column)]
    else:
        for first in range(0, columns, SQUARE):
            for top in range(0, rows, SQUARE):
                row, column = min(top, rows - SQUARE), min(first, columns - SQUARE)
                start = moved(source, row * columns + column)
                end = moved(target, column * rows + row)
                transpose_square(start, columns, end, rows)


@kernel
def read_out(signal: Array, channels: int, into: Array, first_step: int, steps: int) -> None:
    """Copies (steps, samples, padded size) to (samples, steps, size), in PyTorch's order."""
    size = into.shape[2]
    for sample in range(len(into)):
        for step in range(steps):
            source, target = signal[step, sample], into[sample, first_step + step]
            # What a vector writes past a step, the next steps write over.
            if channels == 1 and size + SQUARE <= (steps - step) * size:
                for base in range(0, size, SQUARE):
                    store(target, base, load(source, base, SQUARE))
            else:
                transpose(source, size // channels, channels, target)


@kernel
def reorder(source: Array, order: Array, clear: int, target: Array) -> None:
    for frame in range(len(source)):
        for place in range(len(order)):
            target[frame, place] = source[frame, order[place]]
    if clear:
        _fill(source, 0, source.size, like(load(source, 0, WORD), 0))


@kernel
def add_signals(one: Array, other: Array, start: int, stop: int, total: Array) -> None:
    """Adds two signals, from `start` to `stop` in each frame."""
    for first in range(0, total.size, total.shape[1]):
        for at in range(first + start, first + stop, WORD):
            wide = like(load(total, at, WORD), load(one, at, WORD))
            store(total, at, wide + load(other, at, WORD))


@kernel
def add_scaled(x: Array, first: int, weights: Array, currents: Array) -> None:
    """Adds x[first:] * weights to the currents, one to one, with `weights` repeating."""
    for frame in range(len(currents)):
        source, target = x[frame], currents[frame]
        phase = first % len(weights)
        for base in range(0, len(target), WORD):
            term = load(weights, phase, WORD) * load(source, first + base, WORD)
            store(target, base, load(target, base, WORD) + term)
            phase = phase + WORD if phase + WORD < len(weights) else 0


@kernel
def scatter(x: Array, starts: Array, targets: Array, weights: Array, currents: Array) -> None:
    """Applies listed synapses that are sorted by source. `starts` gives each source's first."""
    for frame in range(len(currents)):
        for source in range(len(starts) - 1):
            value = x[frame, source]
            if value != 0:
                for synapse in range(starts[source], starts[source + 1]):
                    currents[frame, targets[synapse]] += weights[synapse] * value


@cache
def drain_kernel(shifts: bool) -> Any:
    """Returns the kernel that adds sums >> shift to the currents, and clears the sums."""

    @variant(shifts)
    def drain(sums: Array, shift: int, currents: Array) -> None:
        for base in range(0, currents.size, WORD):
            term = load(sums, base, WORD)
            store(currents, base, load(currents, base, WORD) + (term >> shift if shifts else term))
            store(sums, base, like(term, 0))

    return drain


@kernel
def settle(currents: Array, first: int, bias: Array, signal: Array) -> None:
    """Gives a node without state its signal, the currents plus the bias, and clears them."""
    for frame in range(len(currents)):
        source, target = currents[frame], signal[frame]
        phase = first % len(bias)
        for base in range(0, len(source), WORD):
            total = load(source, base, WORD)
            store(target, first + base, total + load(bias, phase, WORD))
            store(source, base, like(total, 0))
            phase = phase + WORD if phase + WORD < len(bias) else 0
