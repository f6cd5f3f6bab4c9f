"""A graph's weights and parameters, laid out as the kernels read them."""

from dataclasses import dataclass, replace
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
from neurodeploy.neurons.kind import Unit
from neurodeploy.sim import reference
from neurodeploy.sim.delays import DelayedSynapses
from neurodeploy.sim.memory import buffer, by_source, dense_in_memory, in_memory_order
from neurodeploy.sim.methods import PackedWeights
from neurodeploy.sim.signal_kernels import WORD, padded

SLIDE_LANES = 16


@dataclass(eq=False)
class Link:
    """A projection or a maximum, ready for the kernel that `kind` names."""

    kind: str  # "weights", "slide", "maximum", "one-to-one", "scatter", "delayed" or "in turn"
    source: str
    source_channels: int  # the layouts that the kernel reads and writes
    channels: int
    arrays: tuple[Array, ...]  # the weights last
    window: Window | None = None
    delay: int = 0
    exponent: int = 0
    weights: PackedWeights | None = None  # dense or convolution ones, in place of `arrays`
    # For the kind "delayed", its synapses. For any other, a line that delays each input first.
    delayed: DelayedSynapses | None = None

    def overruns(self, size: int) -> bool:
        """Returns whether the kernel's last vector reaches past the end of a frame."""
        if self.window is None:
            return False
        outputs, columns = size // prod(self.window.out), self.window.out[1]
        reach = self.arrays[-1].shape[-1] - outputs if self.arrays else 0
        for each in self.weights.methods if self.weights else ():
            reach = max(
                reach, ((each.columns - 1) * each.across - columns) * outputs + each.written
            )
        return size + reach > padded(size)


class Packed:
    """Everything about a graph that is the same in every run, and shared between threads."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.sum_type = np.int32 if graph.arithmetic else np.float32
        self.channels, self.start = _choose_channels(graph), reference.at_start(graph)
        # Each step's sums then depend on the current that the step before has left.
        self.adds_in_turn = bool(graph.arithmetic and graph.arithmetic.adds_in_turn)
        self.signal_types = self._signal_types()
        # Training changes the other parameters in place, so only the decays shape the kernels.
        self.steps = {n.name: n.step(graph.arithmetic, [Unit.DECAY]) for n in graph.populations}
        self.links: dict[str, list[Link]] = {}
        self.parameters: dict[str, Array] = {}
        for node in graph.nodes:
            if isinstance(node, Sum | Population):
                self.links[node.name] = [self._link(node, each) for each in node.inputs]
                self.parameters[node.name] = self._repeating(node, _parameters(node))
            elif isinstance(node, Max):
                channels, *plane = node.window.image
                pixels = replace(node.window, image=(1, *plane)).places().T
                taps = np.ascontiguousarray(np.sort(pixels) * channels, np.uint32)
                self.links[node.name] = [Link("maximum", node.source, channels, channels, (taps,))]

    def renew(self, graph: Graph) -> bool:
        """Takes over the weights and biases of a graph that is otherwise the same, in place.

        Says whether they fitted. If not, this is left half renewed.
        """
        for node in graph.populations:
            arrays = [(self.parameters[node.name], self._repeating(node, _parameters(node)))]
            for link, projection in zip(self.links[node.name], node.inputs, strict=True):
                new = self._link(node, projection)
                arrays += zip(link.arrays, new.arrays, strict=True)
                if link.weights and new.weights and not link.weights.renew(new.weights):
                    return False
                if link.delayed and new.delayed and not link.delayed.renew(new.delayed):
                    return False
            for ours, theirs in arrays:
                ours[...] = theirs
        self.start = reference.at_start(graph)
        return True

    def _signal_types(self) -> dict[str, Any]:
        if not self.graph.arithmetic:
            spikes = {n.name: np.uint8 for n in self.graph.populations if n.most_spikes < 2**8}
            return dict.fromkeys(self.graph.by_name, np.float32) | spikes
        types: dict[str, Any] = {}
        for name, bounds in signal_ranges(self.graph).items():
            small = bounds.low == 0 and bounds.high < 2**8
            types[name] = np.uint8 if small else np.int16 if bounds.peak < 2**15 else np.int32
        states = {node.name: np.int32 for node in self.graph.nodes if isinstance(node, State)}
        return types | states

    def _repeating(self, node: Node, rows: list[Array]) -> Array:
        """Returns per-neuron rows in memory order, cut to a short period where they repeat."""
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
        if split := projection.as_line():
            line = DelayedSynapses.of(split[0], have, have, self.signal_types[source])
            return replace(self._link(node, split[1]), delay=projection.delay, delayed=line)
        if projection.delays is not None:
            delayed = DelayedSynapses.of(projection, have, want, self.sum_type)
            timing = projection.delay, projection.exponent
            return Link("delayed", source, have, want, (), None, *timing, delayed=delayed)
        gain = 2 ** max(projection.exponent, 0)
        arrays: tuple[Array, ...] = ()
        window, weights, fixed = None, None, bool(self.graph.arithmetic)
        if self.adds_in_turn:
            kind, arrays = "in turn", (buffer((synapses.size_in, padded(node.size)), np.int32),)
            arrays[0][:, : node.size] = synapses.weight.T.astype(np.int32) * gain
        elif isinstance(synapses, Conv):
            have, want = synapses.window.image[0], len(synapses.weight)
            if synapses.weight.shape[1] == 1 and have == want:
                kind, window = "slide", synapses.window
                arrays = (self._slide_weights(synapses, gain),)
            else:
                plain = synapses.plain()
                kind, window = "weights", plain.window
                weights = PackedWeights.of(plain.weight.transpose(0, 2, 3, 1), window, gain, fixed)
        elif isinstance(synapses, Dense):
            rows = dense_in_memory(synapses, have, want)
            kind, window = "weights", Window.over((synapses.size_in, 1, 1), (1, 1))
            weights = PackedWeights.of(rows[:, None, None], window, gain, fixed)
        elif isinstance(synapses, OneToOne):
            weight = synapses.weight.astype(self.sum_type) * gain
            uniform = (weight == weight[0]).all()
            kind, have = "one-to-one", want
            arrays = (self._repeating(node, [weight[:1] if uniform else weight])[0],)
        else:
            starts, targets, weight = by_source(synapses, have, want)
            kind, arrays = "scatter", (starts, targets, weight.astype(self.sum_type) * gain)
        timing = projection.delay, projection.exponent
        return Link(kind, source, have, want, arrays, window, *timing, weights)

    def _slide_weights(self, conv: Conv, gain: int) -> Array:
        channels = len(conv.weight)
        weights = buffer((prod(conv.window.kernel), padded(channels, SLIDE_LANES)), self.sum_type)
        weights[:, :channels] = conv.weight.reshape(channels, -1).T
        weights *= gain
        return weights


def _parameters(node: Sum | Population) -> list[Array]:
    return [node.bias, *getattr(node, "parameters", {}).values()]


def _choose_channels(graph: Graph) -> dict[str, int]:
    """Returns each node's layout: that of the convolutions which write it, or else read it."""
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
