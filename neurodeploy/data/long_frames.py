"""The frames of a long recording, which wait in a temporary file without their zeros."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from math import prod
from typing import Any

import numpy as np

from neurodeploy.data.settings import MAX_STEPS
from neurodeploy.data.spool import Spool
from neurodeploy.errors import NeurodeployError
from neurodeploy.events.arrays import Size
from neurodeploy.events.binning import Binning, Framer, Tally
from neurodeploy.ir import Array, Shape

DENSE_VALUES = 2**25  # Frames with more stay in the file.
BLOCK_VALUES = 2**21  # that are binned, or read, at once
EXCERPT_STEPS = 256


class LongFrames:
    """Stands for an array (steps, ...), or for a batch (1, steps, ...) of that one sample.

    A slice of its steps is a real array. So is all of it for any code that asks for more.
    """

    def __init__(self, blocks: Iterable[Array], frame: Shape) -> None:
        self._spool, self._axis, steps = Spool(), 0, [0]
        counts, peaks = [np.zeros(0, np.int32)], [np.zeros(0, np.uint16)]
        for block in blocks:
            places = np.flatnonzero(block != 0)
            values, rows = block.ravel()[places], places // block.shape[1]
            self._spool.append((places.astype(np.uint32), values))
            counts.append(np.bincount(rows, minlength=len(block)).astype(np.int32))
            peaks.append(np.zeros(len(block), np.uint16))
            np.maximum.at(peaks[-1], rows, values)
            steps.append(steps[-1] + len(block))
            if steps[-1] > MAX_STEPS:
                raise NeurodeployError(
                    f"The recording makes over {MAX_STEPS:,} frames. Use neurodeploy stream, which "
                    "has no limit, or check its timestamps."
                )
        # Of each step: how many of its values are not zero, and the largest.
        self.counts, self.peaks = np.concatenate(counts), np.concatenate(peaks)
        self._starts, self.shape = np.array(steps), (steps[-1], *frame)
        self.dtype = np.min_scalar_type(self.peaks.max(initial=0))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def reshape(self, *shape: Any) -> Any:
        shape = np.broadcast_to(np.uint8(0), self.shape).reshape(*shape).shape
        for axis in 1, 0:
            if shape[: axis + 1] == (1,) * axis + (len(self.counts),):
                (other := copy(self)).shape, other._axis = shape, axis
                return other
        return np.asarray(self).reshape(shape)

    def __getitem__(self, key: Any) -> Any:
        match self._axis, key:
            case 0, None:
                return self.reshape(1, *self.shape)
            case 1, 0:
                return self.reshape(self.shape[1:])
            case 1, slice() if range(1)[key]:
                return self
            case 0, slice(step=None):
                return self._steps(key)
            case 1, (slice() as samples, slice(step=None) as steps):
                return self._steps(steps)[None][samples]
        return np.asarray(self)[key]

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.asarray(self._steps(slice(None)).reshape(self.shape), dtype)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)

    def __copy__(self) -> LongFrames:
        vars(other := object.__new__(LongFrames)).update(vars(self))
        return other

    def __reduce__(self) -> Any:
        return np.asarray, (np.asarray(self),)

    def _steps(self, part: slice) -> Array:
        steps, frame = range(len(self.counts))[part], self.shape[self._axis + 1 :]
        dense = np.zeros(len(steps) * prod(frame), self.dtype)
        first, last = self._starts.searchsorted([steps.start + 1, steps.stop])
        for block in range(first - 1, last):
            (places, values), _ = self._spool[block]
            places = places + (self._starts[block] - steps.start) * prod(frame)
            inside = slice(*places.searchsorted([0, len(dense)]))
            dense[places[inside]] = values[inside]
        return dense.reshape(len(steps), *frame)


def bin_whole(chunks: Iterable[Array], binning: Binning, sensor: Size | None) -> tuple[Any, Tally]:
    """Returns all of a recording as frames, and what became of its events."""
    framer = Framer(binning, max(BLOCK_VALUES // prod(binning.frame), 1))

    def blocks() -> Iterator[Array]:
        for chunk in chunks:
            yield from framer.push(chunk, binning.sensor_of(chunk, sensor))
        yield from framer.flush() if framer.tally.events else [framer.frames[:1]]

    frames = LongFrames(blocks(), binning.frame)
    return frames if frames.size > DENSE_VALUES else np.asarray(frames), framer.tally


def steps_of(frames: Array, start: int, steps: int) -> Array:
    """Returns so many of a sample's steps. Silence fills those past its end."""
    window = np.asarray(frames[start : start + steps])
    lacking = [(0, steps - len(window))] + [(0, 0)] * (window.ndim - 1)
    return np.pad(window, lacking) if len(window) < steps else window


def in_blocks(x: Array) -> Iterator[tuple[int, Array]]:
    """Yields a batch (samples, steps, ...) in parts along time, each with its first step."""
    steps = max(BLOCK_VALUES // prod(x.shape[2:]), 1) if isinstance(x, LongFrames) else x.shape[1]
    for start in range(0, x.shape[1], steps):
        yield start, x[:, start : start + steps]


def lively_starts(bins: Array, counts: Array, steps: int, most: int = MAX_STEPS) -> list[int]:
    """Returns as many windows as hold any event, each around an equal share of the events. So they
    lie closer where something moves, and few show only the sensor's noise. `counts` has the events
    of each of the rising `bins`."""
    count = min(len(np.unique(bins[counts > 0] // steps)), most)
    shares = (2 * np.arange(count) + 1) * counts.sum() // (2 * count or 1)
    middles = bins[np.cumsum(counts).searchsorted(shares, "right")]
    return np.unique((middles - steps // 2).clip(0)).tolist()


def excerpted(batches: Sequence[Array]) -> list[Array]:
    """Returns the batches with windows in the place of each long recording: lively ones, and those
    of its busiest step and its highest count."""
    found = []
    for x in batches:
        if isinstance(x, LongFrames):
            frames = max(DENSE_VALUES // prod(x.shape[2:]), 4)
            steps = min(EXCERPT_STEPS, frames // 4, x.shape[1])
            peaks = (max(each.argmax() - steps // 2, 0) for each in (x.counts, x.peaks))
            starts = {
                *peaks,
                *lively_starts(np.arange(x.shape[1]), x.counts, steps, frames // steps),
            }
            starts = {min(start, x.shape[1] - steps) for start in starts}
            x = np.concatenate([x[:, start : start + steps] for start in sorted(starts)])
        found.append(x)
    return found
