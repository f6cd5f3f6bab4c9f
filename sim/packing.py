"""A graph's weights and parameters, laid out as the kernels read them.

In memory a frame has its channels last, so that one input's weights to all channels lie side by
side. A node's `channels` says how its flat signal is cut; 1 leaves PyTorch's order as it is.
"""

from dataclasses import dataclass
from functools import cached_property
from math import lcm, prod
from typing import Any

import numpy as np

from neurodeploy.ir import (
    Array,
    Conv,
    Dense,
    Graph,
    Input,
    Max,
    Node,
    OneToOne,
    Population,
    Projection,
    State,
    Sum,
    Window,
    spread,
)
from neurodeploy.ir.ranges import signal_ranges
from neurodeploy.ir.widths import STATE_MAX
from neurodeploy.sim import dots
from neurodeploy.sim.neuron_kernels import PARAMETERS
from neurodeploy.sim.synapse_kernels import SLIDE_LANES, WORD
from neurodeploy.sim.window_kernels import CACHE_LINE

_SLACK = 1024  # bytes behind every buffer, for vectors that run past its end


def padded(size: int, multiple: int = WORD) -> int:
    return -(-size // multiple) * multiple


def buffer(shape: tuple[int, ...], dtype: Any) -> Array:
    """Zeros that start on a cache line and have slack behind them."""
    length = prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(length + CACHE_LINE + _SLACK, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + length].view(dtype).reshape(shape)


def in_memory_order(values: Array, channels: int) -> Array:
    """Reorder the last axis from channels first to channels last."""
    return values.reshape(*values.shape[:-1], channels, -1).swapaxes(-1, -2).reshape(values.shape)


def memory_places(size: int, channels: int) -> Array:
    """Where each neuron lies in memory."""
    return in_memory_order(np.arange(size, dtype=np.int32), size // channels)


def same_layout(channels: int, other: int, size: int) -> bool:
    return channels == other or {channels, other} == {1, size}


class Matrix:
    """Weights (outputs, inputs), and their layout for each kernel, made when it is first used."""

    def __init__(self, weight: Array, fixed: bool) -> None:
        self.outputs, self.inputs = weight.shape
        low, high = float(weight.min()), float(weight.max())
        self.peak, self.is_bytes = max(high, -low, 1), fixed and low >= -128 and high < 128
        self.weight = weight.astype("i1" if self.is_bytes else "i2" if fixed else "f4", copy=False)
        widths = (16, 32, 64, 128) if self.is_bytes else (16, 32)
        self.lanes = next((width for width in widths if width >= self.outputs), widths[-1])
        self.written = padded(self.outputs, self.lanes)
        self._rows: dict[int, Array] = {}

    def rows(self, lanes: int) -> Array:
        """(blocks, inputs, at most so many lanes)."""
        if (lanes := min(lanes, self.lanes)) not in self._rows:
            dtype = np.int16 if self.is_bytes else self.weight.dtype
            self._rows[lanes] = _aligned(self._blocks(lanes), dtype)
        return self._rows[lanes]

    @cached_property
    def pairs(self) -> Array:
        """(blocks, inputs, lanes / 2), each with a byte from either half of the block."""
        low, high = np.split(self._blocks(self.lanes), 2, axis=2)
        return _aligned(256 * high.astype(np.int16) + (low.view(np.uint8) ^ 128), np.int16)

    @cached_property
    def quads(self) -> Array:
        """(blocks, inputs / 4, lanes * 4), as `dot` reads them."""
        lanes = min(self.lanes, dots.BLOCK_LANES)
        weight = np.pad(self.weight, [(0, -self.outputs % lanes), (0, -self.inputs % 4)])
        words = np.ascontiguousarray(weight).view(np.int32).reshape(len(weight) // lanes, lanes, -1)
        return _aligned(words.swapaxes(1, 2), np.int32).view(np.int8)

    def _blocks(self, lanes: int) -> Array:
        weight = np.pad(self.weight, [(0, -self.outputs % lanes), (0, 0)])
        return weight.reshape(-1, lanes, self.inputs).swapaxes(1, 2)


def _aligned(values: Array, dtype: Any) -> Array:
    copy = buffer(values.shape, dtype)
    copy[...] = values
    return copy


@dataclass
class Link:
    """A projection or a maximum, ready for the kernel that `kind` names."""

    kind: str  # "gather", "slide", "maximum", "one-to-one" or "scatter"
    source: str
    source_channels: int  # the layouts that the kernel reads and writes
    channels: int
    arrays: tuple[Array, ...]  # the weights last
    window: Window | None = None
    delay: int = 0
    exponent: int = 0
    matrix: Matrix | None = None  # of a gather, in place of `arrays`

    def overruns(self, size: int) -> bool:
        """Whether the kernel's last vector reaches past the end of a frame."""
        if self.window is None:
            return False
        written = self.matrix.written if self.matrix else self.arrays[-1].shape[-1]
        return size - size // prod(self.window.out) + written > padded(size)


class Packed:
    """Everything about a graph that is the same in every run, and shared between threads."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.sum_type = np.int32 if graph.is_fixed_point else np.float32
        self.channels = _choose_channels(graph)
        self.signal_types = self._signal_types()
        self.links: dict[str, list[Link]] = {}
        self.parameters: dict[str, Array] = {}
        for node in graph.nodes:
            if isinstance(node, Sum | Population):
                self.links[node.name] = [self._link(node, each) for each in node.inputs]
                self.parameters[node.name] = self._repeating(node, _parameters(node, graph))
            elif isinstance(node, Max):
                channels = node.window.image[0]
                ones = self._slide_weights(Conv.sum_pool(node.window))
                link = Link("maximum", node.source, channels, channels, (ones,), node.window)
                self.links[node.name] = [link]
                self.parameters[node.name] = buffer((1, WORD), self.sum_type)

    def _signal_types(self) -> dict[str, Any]:
        if not self.graph.is_fixed_point:
            spikes = {node.name: np.uint8 for node in self.graph.populations}
            return dict.fromkeys(self.graph.by_name, np.float32) | spikes
        types: dict[str, Any] = {}
        for name, bounds in signal_ranges(self.graph).items():
            small = bounds.low == 0 and bounds.high < 2**8
            types[name] = np.uint8 if small else np.int16 if bounds.peak < 2**15 else np.int32
        states = {node.name: np.int32 for node in self.graph.nodes if isinstance(node, State)}
        return types | states

    def _repeating(self, node: Node, rows: list[Array]) -> Array:
        """Per-neuron rows in memory order, cut to a short period where they repeat."""
        channels = self.channels[node.name]
        if node.size % WORD == 0 and all(channels % len(row) == 0 for row in rows):
            period = lcm(channels, WORD)
            table = buffer((len(rows), period), self.sum_type)
            table[:] = [np.tile(spread(row, channels), period // channels) for row in rows]
        else:  # the neurons that pad the frame get zeros, and so stay at rest
            table = buffer((len(rows), padded(node.size)), self.sum_type)
            table[:, : node.size] = [in_memory_order(spread(r, node.size), channels) for r in rows]
        return table

    def _link(self, node: Node, projection: Projection) -> Link:
        synapses, source = projection.synapses, projection.source
        have, want = self.channels[source], self.channels[node.name]
        gain = 2 ** max(projection.exponent, 0)
        arrays: tuple[Array, ...] = ()
        window, matrix, fixed = None, None, self.graph.is_fixed_point
        if isinstance(synapses, Conv):
            have, want = synapses.window.image[0], len(synapses.weight)
            if synapses.weight.shape[1] == 1 and have == want:
                kind, window, arrays = "slide", synapses.window, (self._slide_weights(synapses),)
            else:
                plain = synapses.plain()
                rows = plain.weight.transpose(0, 3, 2, 1).reshape(want, -1)
                kind, window, matrix = "gather", plain.window, Matrix(rows, fixed)
        elif isinstance(synapses, Dense):
            rows = in_memory_order(in_memory_order(synapses.weight, have).T, want).T
            kind, matrix = "gather", Matrix(rows, fixed)
            window = Window.over((synapses.size_in, 1, 1), (1, 1))
        elif isinstance(synapses, OneToOne):
            weight = synapses.weight.astype(self.sum_type) * gain
            uniform = (weight == weight[0]).all()
            kind, have = "one-to-one", want
            arrays = (self._repeating(node, [weight[:1] if uniform else weight])[0],)
        else:
            columns = memory_places(synapses.size_in, have)[synapses.columns]
            order = np.argsort(columns, kind="stable")
            starts = np.searchsorted(columns[order], np.arange(synapses.size_in + 1))
            targets = memory_places(synapses.size_out, want)[synapses.rows[order]]
            kind = "scatter"
            arrays = (starts, targets, synapses.weight[order].astype(self.sum_type) * gain)
        timing = projection.delay, projection.exponent
        return Link(kind, source, have, want, arrays, window, *timing, matrix)

    def _slide_weights(self, conv: Conv) -> Array:
        channels = len(conv.weight)
        weights = buffer((prod(conv.window.kernel), padded(channels, SLIDE_LANES)), self.sum_type)
        weights[:, :channels] = conv.weight.reshape(channels, -1).T
        return weights


def _parameters(node: Sum | Population, graph: Graph) -> list[Array]:
    if isinstance(node, Sum):
        return [node.bias]
    never = np.array([STATE_MAX if graph.is_fixed_point else np.finfo(np.float32).max])
    return [never if (row := getattr(node, name)) is None else row for name in PARAMETERS]


def _choose_channels(graph: Graph) -> dict[str, int]:
    """Follow the convolutions that write a node, or else those that read it."""
    read_as: dict[str, int] = {}
    for node in graph.nodes:
        if isinstance(node, Max):
            read_as.setdefault(node.source, node.window.image[0])
    for _, projection in graph.projections():
        if isinstance(projection.synapses, Conv):
            read_as.setdefault(projection.source, projection.synapses.window.image[0])
    channels: dict[str, int] = {}
    for node in graph.nodes:
        choices = []
        if isinstance(node, Max):
            choices = [node.window.image[0]]
        elif isinstance(node, State):
            choices = [channels[node.source]]
        elif not isinstance(node, Input):
            choices = [len(p.synapses.weight) for p in node.inputs if isinstance(p.synapses, Conv)]
            choices += [
                channels[p.source]
                for p in node.inputs
                if isinstance(p.synapses, OneToOne) and channels.get(p.source, 1) > 1
            ]
        channels[node.name] = choices[0] if choices else read_as.get(node.name, 1)
    return channels
