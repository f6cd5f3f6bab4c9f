"""Where a layer's windows lie: in an image with its padding written out, and in the currents."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from neurodeploy.ir import Array, Window
from neurodeploy.sim.script import Call, call
from neurodeploy.sim.signal_kernels import pad, padded

Room = Callable[[str, tuple[int, ...], Any], Array]  # scratch memory, by name, shape and type


@dataclass(frozen=True)
class Tile:
    """The output rows `top` to `bottom` of every frame. `currents` holds those rows alone."""

    window: Window
    out_channels: int
    top: int
    bottom: int
    source: Array  # (frames, padded size)
    currents: Array
    room: Room


class Image:
    """What a tile reads, as one flat array, in which a row of a window is an unbroken run.

    `columns` is how many windows a row must have room for: at least those that it has.
    """

    def __init__(self, tile: Tile, columns: int, fill: float = 0) -> None:
        self.tile, window, source = tile, tile.window, tile.source
        channels, height, width = window.image
        first = tile.top * window.stride[0] - window.padding[0]
        rows = (tile.bottom - tile.top - 1) * window.stride[0] + window.span[0]
        wide = (columns - 1) * window.stride[1] + window.span[1]
        self.calls: list[Call] = []
        inside = not first and not window.padding[1] and rows <= height and wide <= width
        if inside and tile.bottom == window.out[0]:
            self.x, self.frame, self.pitch = source.ravel(), source.shape[1], width * channels
            return
        self.frame, self.pitch = rows * wide * channels, wide * channels
        self.x = tile.room("image", (padded(len(source) * self.frame),), source.dtype)
        left = min(window.padding[1], wide) * channels
        sizes = first, rows, height, width * channels, left, self.pitch
        self.calls = [call(pad, source, *sizes, np.full(1, fill, source.dtype), self.x)]

    def spots(self, within_row: Array) -> Array:
        """Places from a window's origin, given those within each of its rows."""
        window = self.tile.window
        rows = np.arange(window.kernel[0]) * window.dilation[0] * self.pitch
        return np.ravel(rows[:, None] + within_row)

    def windows(self, across: int, written: int) -> Array:
        """For each window of `across` neighbours: its origin in the image, its place in the
        currents, and `written` if it is the last of its row, or else 0."""
        tile, window = self.tile, self.tile.window
        columns, outputs = window.out[1], across * tile.out_channels
        counts = len(tile.source), tile.bottom - tile.top, -(-columns // across)
        origins = (
            self.frame,
            window.stride[0] * self.pitch,
            across * window.stride[1] * window.image[0],
        )
        targets = tile.currents.shape[1], columns * tile.out_channels, outputs
        return _windows(counts, origins, targets, written)


@lru_cache(64)
def _windows(
    counts: tuple[int, ...], origins: tuple[int, ...], targets: tuple[int, ...], written: int
) -> Array:
    places = np.indices(counts).reshape(3, -1).T
    last = places[:, 2] == counts[2] - 1
    found = np.stack([places @ origins, places @ targets, last * written], axis=1)
    # A vector that overlaps the one stored just before it has to wait, so neighbours are parted.
    apart = -(-written // targets[2])
    return found[np.argsort(places[:, 2] % apart, kind="stable")] if apart > 1 else found
