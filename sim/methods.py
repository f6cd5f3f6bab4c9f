"""The methods that apply dense or convolution weights. The input that really came chooses.

Each says what it would cost, in cycles as they were measured on a Zen 5.
A poor estimate costs only time, since all give the same sums.
"""

from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Any, ClassVar

import numpy as np

from neurodeploy.ir import Array, Window
from neurodeploy.sim import dots, event_kernels, product_kernels
from neurodeploy.sim.event_kernels import COPIED
from neurodeploy.sim.geometry import Image, Tile
from neurodeploy.sim.lanes import REGISTER_BYTES
from neurodeploy.sim.memory import aligned, buffer
from neurodeploy.sim.product_kernels import ENTRY_UNIT, GROUP, WINDOWS_AT_ONCE
from neurodeploy.sim.script import KernelCall, call
from neurodeploy.sim.signal_kernels import WORD, copy, padded

USUAL_DENSITY = 0.14  # for which the event methods choose their shape
MOST_OUTPUTS = 128  # of neighbouring windows that are taken as one
MOST_LISTED = 2**27  # events that the lists of a tile may have to hold
TABLE_BYTES = 21 * 1024  # most of a level-1 cache
PART_BYTES = 48 * 1024  # of weights: about a level-1 cache
PART_EVENTS = 24  # of a window in each part, below which storing its sums costs too much
MIN_REUSE = 4  # uses of a weight row, below which keeping it near gains nothing
FAR_BYTES = 2**20  # of a block of weights
MOST_SPRAYED = 256  # outputs that an event reaches in one row
MIN_BUDGET = 8  # terms in a 16-bit sum, below which 32 bits are faster
PACE = 1 if REGISTER_BYTES == 64 else 0.6  # of the loops over vectors
SUM_MAX, NO_LIMIT = 2**15 - 1, 2**62


@dataclass(eq=False)
class PackedWeights:
    """A layer's weights (outputs, kernel y, kernel x, channels). Dense ones have a 1x1 kernel."""

    values: Array
    window: Window
    gain: int
    peak: int  # a power of two, which leaves trained weights some room

    @classmethod
    def of(cls, values: Array, window: Window, gain: int, fixed: bool) -> "PackedWeights":
        low, high = float(values.min()), float(values.max())
        dtype = "f4" if not fixed else "i1" if low >= -128 and high < 128 else "i2"
        peak = 2 ** (ceil(max(high, -low, 1)) - 1).bit_length()
        return cls(values.astype(dtype, copy=False), window, gain, peak)

    def renew(self, other: "PackedWeights") -> bool:
        """Takes other values into the arrays that calls are bound to, and returns if they fit."""
        if other.values.dtype != self.values.dtype or other.peak > self.peak:
            return False
        self.values = other.values
        for method in self.methods:
            if "packed" in vars(method):
                method.pack(method.packed)
        return True

    @cached_property
    def methods(self) -> "list[Method]":
        """Returns the methods that take these weights, each in its best shape."""
        kinds: list[type[Method]] = [Products, WideEvents]
        if self.values.dtype == np.int8:
            kinds += [Spikes, Counts, Tables, Dots] if dots.LANES else [Spikes, Counts, Tables]
        most = max(min(MOST_OUTPUTS // len(self.values), self.window.out[1]), 1)
        found = [
            min(
                (kind(self, across + 1, lanes) for across in range(most) for lanes in kind.widths),
                key=lambda each: each.columns * each.usual_cost(),
            )
            for kind in kinds
        ]
        spray = Spray(self)
        sprays = spray.written <= MOST_SPRAYED and self.window.out[1] > 1
        return [*found, spray] if sprays and self.values.dtype.kind == "i" else found

    def calls(self, tile: Tile) -> list[KernelCall]:
        """Returns the calls that add the tile's sums to its currents."""
        (first, words), frames = tile.region, len(tile.source)
        if not words:  # it reads only the padding
            return []
        rows, size = frames * (tile.bottom - tile.top), frames * words * WORD
        methods = [each for each in self.methods if each.fits(rows * each.columns, size)]
        offers = [(*each.takes, *each.costs(rows * each.columns, size)) for each in methods]
        index = tile.scratch("index", (frames * words + 1, 2), np.int64)
        found = tile.scratch("found", (4,), np.int64)
        arguments = tile.source, first, np.array(offers), index, found
        return [
            KernelCall(
                event_kernels.scan, arguments, lambda k: methods[k - 1].calls(tile, index, found)
            )
        ]


class Method:
    """A way to apply weights. It takes `across` neighbouring windows as one, so that few channels
    still fill its vectors, and their outputs in blocks of `lanes`."""

    widths: ClassVar[tuple[int, ...]]
    group = 1  # inputs that it reads at once
    spare_rows = 0  # of zeros, behind the weights

    def __init__(self, weights: PackedWeights, across: int, lanes: int) -> None:
        self.weights, self.across, self.lanes = weights, across, lanes
        outputs, self.rows, kernel_x, channels = weights.values.shape
        self.columns = -(-weights.window.out[1] // across)  # of its wider windows
        self.written = padded(across * outputs, lanes)
        self.blocks = self.written // lanes
        self.wide = kernel_x + (across - 1) * weights.window.stride[1]
        self.run = padded(self.wide * channels, self.group)  # inputs in a row of a window
        self.inputs = self.rows * self.run

    @property
    def takes(self) -> tuple[float, float]:
        """Returns the lowest and the highest input that the method takes."""
        return -np.inf, np.inf

    def fits(self, windows: int, size: int) -> bool:
        return True

    def costs(self, windows: int, size: int) -> tuple[float, float]:
        """Returns the fixed cost and that of each event, for so many windows on such an image."""
        raise NotImplementedError

    def usual_cost(self) -> float:
        """Returns the cost of one window among many."""
        fixed, each = self.costs(600, 1)
        return (fixed + each * USUAL_DENSITY) / 600

    def calls(self, tile: Tile, index: Array, found: Array) -> list[KernelCall]:
        raise NotImplementedError

    @cached_property
    def packed(self) -> Array:
        return vars(self).setdefault("packed", self.pack())  # all threads must bind the same

    def pack(self, into: Array | None = None) -> Array:
        """Returns the weights as its kernel reads them."""
        laid_out = self.laid_out()
        into = buffer(laid_out.shape, laid_out.dtype) if into is None else into
        into[...] = laid_out
        return into

    def laid_out(self) -> Array:
        """Returns the weights as (blocks, inputs, lanes)."""
        values, stride = self.weights.values, self.weights.window.stride[1]
        outputs, _, kernel_x, channels = values.shape
        wide = np.zeros((self.inputs + self.spare_rows, self.written), values.dtype)
        for neighbour, row in np.ndindex(self.across, self.rows):
            own = wide[row * self.run + neighbour * stride * channels :, neighbour * outputs :]
            own[: kernel_x * channels, :outputs] = values[:, row].reshape(outputs, -1).T
        return wide.reshape(-1, self.blocks, self.lanes).swapaxes(0, 1)

    @cached_property
    def gains(self) -> Array:
        """Returns each output's gain: in a whole window, and then in the last of a row."""
        weights, gains = self.weights, np.zeros((2, self.written))
        left = weights.window.out[1] - (self.columns - 1) * self.across
        gains[0], gains[1, : left * len(weights.values)] = weights.gain, weights.gain
        return aligned(gains, np.float32 if weights.values.dtype.kind == "f" else np.int32)

    def image(self, tile: Tile) -> Image:
        return Image(tile, self.columns * self.across)

    def places(self, image: Image) -> tuple[Array, Array]:
        """Returns the windows, and a spot for each group of their inputs."""
        spots = image.spots(np.arange(0, self.run, self.group))
        return image.windows(self.across, self.written), spots


class Products(Method):
    """Takes every product, one by one."""

    widths: ClassVar[tuple[int, ...]] = (16, 32) if dots.BLOCK_LANES > 16 else (8, 16)
    lanes_a_cycle = 14

    def costs(self, windows: int, size: int) -> tuple[float, float]:
        each_spot = max(0.1 + self.lanes / (PACE * self.lanes_a_cycle), 1)
        each = self.inputs / self.group * each_spot + 4 + self.lanes / 6
        return padded(windows, WINDOWS_AT_ONCE) * self.blocks * each, 0

    def calls(self, tile: Tile, index: Array, found: Array) -> list[KernelCall]:
        image = self.image(tile)
        return [*image.calls, self.multiply(image, image.x, NO_LIMIT, found)]

    def multiply(self, image: Image, x: Array, room: int, found: Array) -> KernelCall:
        kernel, places = product_kernels.multiply_kernel, self.places(image)
        sums = self.packed, self.gains, room, found, image.tile.currents
        return call(kernel(self.lanes, self.group), x, *places, *sums)


class Dots(Products):
    """Takes every product, four bytes at a time."""

    widths, group = (16, 32, 64) if dots.BLOCK_LANES > 16 else (8, 16), GROUP
    takes, lanes_a_cycle = (0, dots.MAX_INPUT), 25

    def laid_out(self) -> Array:
        groups = super().laid_out().reshape(self.blocks, -1, GROUP, self.lanes)
        quads = np.stack([groups[:, :, each] for each in range(GROUP)], axis=3)
        return quads.reshape(self.blocks, -1, GROUP * self.lanes)

    def calls(self, tile: Tile, index: Array, found: Array) -> list[KernelCall]:
        image = self.image(tile)
        x, calls = image.x, image.calls
        if x.dtype != np.uint8:
            x = tile.scratch("bytes", x.shape, np.uint8)
            calls = [*calls, call(copy, image.x, x)]
        room = SUM_MAX // (2 * self.weights.peak) if dots.SUMS_IN_16_BITS else NO_LIMIT
        return [*calls, self.multiply(image, x, room, found)]


class Tables(Method):
    """Takes spikes four at a time, by looking up their sum."""

    widths, group = (16, 32), GROUP
    takes = 0, 1

    def fits(self, windows: int, size: int) -> bool:
        """Returns False on AVX-512, whose dot products are quicker."""
        return dots.LANES < 16

    @property
    def table_spots(self) -> int:
        """Returns how many spots have tables at once: equal parts, which the cache holds."""
        spots, most = self.inputs // GROUP, TABLE_BYTES // (2**GROUP * 2 * self.lanes)
        return -(-spots // -(-spots // most))

    def costs(self, windows: int, size: int) -> tuple[float, float]:
        spots = self.inputs // GROUP
        each = spots * (0.35 + self.lanes / 26) - -spots // self.table_spots * (4 + self.lanes / 6)
        making = spots * (10 + self.lanes)
        return self.blocks * (padded(windows, WINDOWS_AT_ONCE) * each + making) + size / 8, 0

    def calls(self, tile: Tile, index: Array, found: Array) -> list[KernelCall]:
        image = self.image(tile)
        patterns = tile.scratch("bytes", image.x.shape, np.uint8)
        tables = tile.scratch("tables", (self.table_spots, 2**GROUP, self.lanes), np.int16)
        windows, spots = self.places(image)
        partial = tile.scratch("partial", (len(windows) + WINDOWS_AT_ONCE, self.lanes), np.int16)
        sums = windows, spots, self.packed, self.gains, tables, partial, tile.currents
        return [
            *image.calls,
            call(product_kernels.number_patterns, image.x, 2 * self.lanes // ENTRY_UNIT, patterns),
            call(product_kernels.look_up_kernel(self.lanes), patterns, *sums),
        ]


class WideEvents(Method):
    """Adds event by event, in 32 bits."""

    widths: ClassVar[tuple[int, ...]] = (16, 32, 64)
    paired, graded, lanes_a_cycle, spare_rows = False, True, 22, 1

    def fits(self, windows: int, size: int) -> bool:
        return max(windows * self.inputs, size) < MOST_LISTED

    def costs(self, windows: int, size: int) -> tuple[float, float]:
        each_window = 14 * self.weights.window.stride[0] + self.blocks * (20 + self.lanes / 6)
        each_use = self.blocks * (
            0.3 + 0.5 * self.graded + self.lanes / (PACE * self.lanes_a_cycle)
        )
        listing = 0.3 + 1.5 * self.graded
        return windows * each_window + size / 12, each_use * self.inputs * windows / size + listing

    def calls(self, tile: Tile, index: Array, found: Array) -> list[KernelCall]:
        scratch, currents, size = tile.scratch, tile.currents, (len(index) - 1) * WORD
        lanes = self.packed.shape[2]
        spans, windows = tile.by_column(self.across, self.written, self.run, lanes)
        cuts, rows = self._cuts(len(windows), size), len(currents) * spans[..., 0].size
        starts = scratch("starts", (rows * -(-cuts[2] // self.rows) + 1,), np.int32)
        listed = rows * self.run + 4 * COPIED
        amount: Any = np.int16 if self.paired else currents.dtype
        places, values = scratch("places", (size,), np.int32), scratch("values", (size,), amount)
        lists = starts, scratch("lists", (listed,), np.int32), scratch("amounts", (listed,), amount)
        shape = len(currents), self.rows, self.run, lanes.bit_length() - 1, cuts, found
        budget = SUM_MAX // self.weights.peak if self.paired else NO_LIMIT
        far = self.paired and self.packed[0].nbytes > FAR_BYTES
        partial = scratch("partial", (1 if self.paired else len(windows), lanes), amount)
        sums = self.packed, self.gains, budget, found, partial, currents
        region = tile.source, tile.region[0], index
        share = event_kernels.share_kernel(self.graded)
        gather = event_kernels.gather_kernel(lanes, self.paired, self.graded, far)
        return [
            call(event_kernels.list_events, index, places),
            *([call(event_kernels.list_values, *region, places, values)] if self.graded else []),
            call(share, index, places, values, spans, *shape, *lists),
            call(gather, *lists, windows, self.rows, rows, *sums),
        ]

    def _cuts(self, windows: int, size: int) -> Array:
        """Returns the events that are worth a part, those worth cutting at all, and the most
        parts."""
        most = min(-(-self.packed[0].nbytes // PART_BYTES), self.inputs)
        worth = max(PART_EVENTS * size // self.inputs, 1)
        return np.array([worth, MIN_REUSE * size // windows, most], np.int64)


class Counts(WideEvents):
    """Adds event by event, in 16 bits, where the values leave room for enough terms."""

    widths = (32, 64, 128)
    paired, lanes_a_cycle = True, 35

    @property
    def takes(self) -> tuple[float, float]:
        most = SUM_MAX // self.weights.peak // MIN_BUDGET
        return -most, most

    def laid_out(self) -> Array:
        """Returns the weights paired, so that a lane has a byte from each half of the block."""
        low, high = np.split(super().laid_out(), 2, axis=2)
        return high.astype(np.int16) << 8 | low.view(np.uint8) ^ 128


class Spikes(Counts):
    """Adds spike by spike, in 16 bits and without products."""

    graded, lanes_a_cycle = False, 46
    takes = 0, 1


class Spray(Method):
    """Lets each of very few events add its weights where they belong, and visits no window."""

    def __init__(self, weights: PackedWeights) -> None:
        super().__init__(weights, 1, COPIED)
        outputs, _, kernel_x, _ = weights.values.shape
        self.written = padded(-(-kernel_x // weights.window.stride[1]) * outputs, COPIED)

    def fits(self, windows: int, size: int) -> bool:
        return size < MOST_LISTED

    def costs(self, windows: int, size: int) -> tuple[float, float]:
        straddles = len(self.weights.values) % COPIED > 0  # two cache lines
        each_row = 4 + self.written / COPIED * (3 if straddles else 2) / PACE
        return size / 16, 20 + self.rows / self.weights.window.stride[0] * each_row

    def reach(self, axis: int, low: int, high: int) -> tuple[Array, Array, Array]:
        """Returns, for each input along an axis, the first output that reads it, by which tap, and
        how many do. Only those from `low` to `high` count."""
        window = self.weights.window
        place = np.arange(window.image[1 + axis]) + window.padding[axis]
        stride = window.stride[axis]
        first = np.maximum(-((window.kernel[axis] - 1 - place) // stride), low)
        count = np.maximum(np.minimum(place // stride + 1, high) - first, 0)
        return (first - low) * (count > 0), (place - first * stride) * (count > 0), count

    @cached_property
    def patterns(self) -> tuple[Array, Array]:
        """Returns the (tap, count) that columns have, and which is each column's."""
        _, taps, counts = self.reach(1, 0, self.weights.window.out[1])
        kinds, own = np.unique(np.stack([taps, counts], axis=1), axis=0, return_inverse=True)
        return kinds, own.ravel()

    def laid_out(self) -> Array:
        """Returns the weights as (patterns, channels, kernel y, written)."""
        values, stride = self.weights.values, self.weights.window.stride[1]
        kinds = self.patterns[0]
        found = np.zeros((len(kinds), values.shape[3], self.rows, self.written), values.dtype)
        for own, (tap, count) in zip(found, kinds, strict=True):
            taps = values[:, :, tap - stride * np.arange(count)].transpose(3, 1, 2, 0)
            own[..., : count * len(values)] = taps.reshape(*own.shape[:2], -1)
        return found

    def calls(self, tile: Tile, index: Array, found: Array) -> list[KernelCall]:
        window, outputs = tile.window, tile.out_channels
        channels, row = window.image[0], window.out[1] * outputs
        first, taps, counts = self.reach(0, tile.top, tile.bottom)
        rows = np.stack([taps * self.written, first * row, counts], axis=1)
        own = (self.patterns[1][:, None] * channels + np.arange(channels)) * self.packed[0, 0].size
        targets = self.reach(1, 0, window.out[1])[0].repeat(channels) * outputs
        columns = np.stack([own.ravel(), targets], axis=1)
        steps = np.array([-window.stride[0] * self.written, row, self.weights.gain])
        places = tile.scratch("places", ((len(index) - 1) * WORD,), np.int32)
        region = tile.source, tile.region[0], index, places
        return [
            call(event_kernels.list_events, index, places),
            call(event_kernels.spray, *region, rows, columns, self.packed, steps, tile.currents),
        ]
