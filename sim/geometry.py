"""Where a layer's windows lie: in its source, in that with its padding, and in the currents."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from neurodeploy.ir import Array, Window
from neurodeploy.sim.script import KernelCall, call
from neurodeploy.sim.signal_kernels import WORD, pad, padded

Scratch = Callable[[str, tuple[int, ...], Any], Array]  # scratch memory, by name, shape and type


@dataclass(frozen=True)
class Tile:
    """The output rows `top` to `bottom` of every frame. `currents` holds those rows alone."""

    window: Window
    out_channels: int
    top: int
    bottom: int
    source: Array  # (frames, padded size)
    currents: Array
    scratch: Scratch

    @property
    def line(self) -> int:
        """Returns the values in a row of the source."""
        return self.window.image[0] * self.window.image[2]

    @cached_property
    def region(self) -> tuple[int, int]:
        """Returns the whole words of a source frame that it reads: their first element, and how
        many."""
        window = self.window
        first, last = (
            row * window.stride[0] - window.padding[0] for row in (self.top, self.bottom - 1)
        )
        start = max(first, 0) * self.line // WORD
        stop = padded(min(last + window.span[0], window.image[1]) * self.line) // WORD
        return start * WORD, max(stop - start, 0)

    def windows(self, across: int, written: int, frame: int, pitch: int) -> Array:
        """Returns a row for each window of `across` neighbours: its origin in an image of this
        frame and pitch, its place in the currents, and `written` if it is the last of its row, or
        else 0."""
        window = self.window
        counts = len(self.source), self.bottom - self.top, -(-window.out[1] // across)
        origins = frame, window.stride[0] * pitch, across * window.stride[1] * window.image[0]
        return _windows(counts, origins, self._targets(across), written)

    def by_column(self, across: int, written: int, run: int, lanes: int) -> tuple[Array, Array]:
        """Returns the spans and the windows of the event kernels. A row is `run` long."""
        window, (channels, height, _) = self.window, self.window.image
        counts = len(self.source), self.bottom - self.top, -(-window.out[1] // across)
        tops = np.arange(self.top, self.bottom) * window.stride[0] - window.padding[0]
        y = np.unique(tops[:, None] + np.arange(window.kernel[0]))
        x = (
            np.arange(counts[2])[:, None] * across * window.stride[1] - window.padding[1]
        ) * channels
        begin, inside = y * self.line - self.region[0], (y >= 0) & (y < height)
        start, stop = ((begin + np.clip(each, 0, self.line)) * inside for each in (x, x + run))
        spans = np.stack([start, stop, begin + x - np.arange(len(y)) * run, begin + x], axis=2)
        origins = counts[2] * len(y), min(window.stride[0], window.kernel[0]), len(y)
        windows = _windows(counts, origins, self._targets(across), written)
        windows = windows[np.argsort(windows[:, 0])]  # They then read the list in its order.
        return spans, np.column_stack([windows, windows[:, 0] % len(y) * run * lanes])

    def _targets(self, across: int) -> tuple[int, ...]:
        """Returns the steps in the currents from a frame, a row and a window to the next."""
        outputs = self.out_channels
        return self.currents.shape[1], self.window.out[1] * outputs, across * outputs


class Image:
    """What a tile reads, as one flat array, in which a row of a window is an unbroken run.

    `columns` is how many windows a row must have room for: at least those that it has.
    """

    def __init__(self, tile: Tile, columns: int) -> None:
        self.tile, window, source = tile, tile.window, tile.source
        channels, height, width = window.image
        first = tile.top * window.stride[0] - window.padding[0]
        rows = (tile.bottom - tile.top - 1) * window.stride[0] + window.span[0]
        wide = (columns - 1) * window.stride[1] + window.span[1]
        self.calls: list[KernelCall] = []
        inside = not first and not window.padding[1] and rows <= height and wide <= width
        if inside and tile.bottom == window.out[0]:
            self.x, self.frame, self.pitch = source.ravel(), source.shape[1], width * channels
            return
        self.frame, self.pitch = rows * wide * channels, wide * channels
        self.x = tile.scratch("image", (padded(len(source) * self.frame),), source.dtype)
        left = min(window.padding[1], wide) * channels
        sizes = first, rows, height, width * channels, left, self.pitch
        self.calls = [call(pad, source, *sizes, self.x)]

    def spots(self, within_row: Array) -> Array:
        """Returns the places from a window's origin, given those within each of its rows."""
        window = self.tile.window
        rows = np.arange(window.kernel[0]) * window.dilation[0] * self.pitch
        return np.ravel(rows[:, None] + within_row)

    def windows(self, across: int, written: int) -> Array:
        return self.tile.windows(across, written, self.frame, self.pitch)


def _order(counts: tuple[int, ...], apart: int) -> Array:
    """Returns the (row, column) of a frame's windows.

    A vector that overlaps the one stored just before it has to wait, so neighbours are kept apart.
    """
    places = np.indices(counts).reshape(2, -1).T
    return places[np.argsort(places[:, 1] % apart, kind="stable")]


@lru_cache(64)
def _windows(
    counts: tuple[int, ...], origins: tuple[int, ...], targets: tuple[int, ...], written: int
) -> Array:
    places = _order(counts[1:], -(-written // targets[2]))
    last = places[:, 1] == counts[2] - 1
    found = np.stack([places @ origins[1:], places @ targets[1:], last * written], axis=1)
    frames = np.arange(counts[0])[:, None, None] * [origins[0], targets[0], 0]
    return (frames + found).reshape(-1, 3)
