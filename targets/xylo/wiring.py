"""Any float graph with the chip's wiring: layers of neurons, and a matrix between any two.

Sums, pools and convolutions are multiplied out. What cannot be kept exactly is a `Change`. The
host takes each sum over time, since the chip's would leak and saturate.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, identity

from neurodeploy.ir import (
    Array,
    Conv,
    Dense,
    Graph,
    Input,
    Max,
    Node,
    OneToOne,
    Output,
    Population,
    Projection,
    State,
    Sum,
    compact,
    spread,
)
from neurodeploy.neurons.lif import COMPARATOR, Integrator
from neurodeploy.passes.readout import summed_by_host, with_outputs
from neurodeploy.support.wording import fresh_name
from neurodeploy.targets.xylo.placement import Placement

HORIZON = 64  # steps, over which two decays are taken to be alike if they sum to the same


class Change(NamedTuple):
    layer: str
    has: str  # completes the sentence "The layer ..."
    now: str  # and this "It now ..."


def summed_gain(decay: Array) -> Array:
    """Returns what a state adds up to over time, after one input of 1."""
    return (decay[:, None].astype(float) ** np.arange(HORIZON)).sum(axis=1)


def unwirable(graph: Graph) -> Iterator[str]:
    """Yields what no change can bring to the chip, which sends only spikes."""
    late = {source.name for source, _ in graph.feedback()}
    firing = {node.name for node in graph.populations if node.threshold is not None}
    graph = summed_by_host(graph)
    for node in (each for each in graph.nodes if isinstance(each, State)):
        if node.name in late or (node.source in firing and graph.readers(node.name)):
            yield (
                f"A layer reads the state of '{node.source}', but Xylo's neurons send only spikes. "
                "Pass on spikes instead, or use another --target."
            )


def wired(graph: Graph, changes: list[Change]) -> Graph:
    """Returns the graph with its nodes, and each one's inputs, in the chip's order."""
    flat = _Matrices(_with_output_neurons(summed_by_host(graph)), changes).graph()
    flat = _with_relay(flat, changes)
    placement = Placement(flat)
    late, read = placement.latencies, {p.source for node in placement.outputs for p in node.inputs}
    layers = sorted(
        flat.populations, key=lambda n: (late[n.name], n not in placement.fed, n.name in read)
    )
    order = [flat.input.name, *(node.name for node in layers)]

    def timed(node: Population) -> Population:
        by_source = defaultdict(list)
        for each in sorted(node.inputs, key=lambda each: order.index(each.source)):
            by_source[each.source].append(each)
        inputs = []
        for source, parts in by_source.items():
            delay = 1 + late[source] - late[node.name]
            if any(each.delay != delay or each.delays is not None for each in parts):
                has = f"hears '{source}' at a time that the chip's hops of one step cannot keep"
                changes.append(Change(node.name, has, f"hears '{source}' with a delay of {delay}"))
            total = parts[0].with_weight(np.sum([each.synapses.weight for each in parts], axis=0))
            inputs.append(replace(total, delay=delay, delays=None))
        return replace(node, inputs=tuple(inputs))

    states = (node for node in flat.nodes if isinstance(node, State))
    nodes: tuple[Node, ...] = flat.input, *map(timed, layers), *states
    is_whole = graph.by_name.keys() == flat.by_name.keys()  # The user's layers still name them.
    return replace(flat, nodes=nodes, layers=graph.layers if is_whole else None)


def _with_output_neurons(graph: Graph) -> Graph:
    """Gives a layer of neurons to each output that is a sum, a maximum or the input."""
    for index, output in enumerate(graph.outputs):
        if isinstance(node := graph.by_name[output.source], Input | Sum | Max):
            link = Projection(node.name, OneToOne(np.ones(node.size, np.float32)))
            name = fresh_name(f"{node.name}.out", graph.by_name)
            layer = Population(name, node.shape, (link,), Integrator(), {})
            state = State(fresh_name(f"{name}.v", graph.by_name), node.shape, name)
            graph = _read_from(graph, index, layer, state)
    return graph


def _with_relay(graph: Graph, changes: list[Change]) -> Graph:
    """Gives the first output's spikes to output neurons, which alone a board sends as it runs."""
    node = graph.by_name[graph.outputs[0].source]
    if node not in Placement(graph).hidden:
        return graph
    name = fresh_name(f"{node.name}.out", graph.by_name)
    has = "gives the output, but the chip's output neurons take no input and feed nothing"
    changes.append(Change(node.name, has, f"passes its spikes through the output layer '{name}'"))
    link = Projection(node.name, Dense(np.eye(node.size, dtype=np.float32)))
    parameters = {"threshold": np.full(1, 0.45, np.float32)}
    return _read_from(graph, 0, Population(name, node.shape, (link,), COMPARATOR, parameters))


def _read_from(graph: Graph, index: int, *added: Node) -> Graph:
    outputs: list[Output] = list(graph.outputs)
    outputs[index] = replace(outputs[index], source=added[-1].name)
    return replace(graph, nodes=(*graph.nodes, *added), outputs=tuple(outputs))


class _Signal(NamedTuple):
    """A linear function of spikes. Each projection has the weights that its matrix gives."""

    parts: list[tuple[Projection, csr_array]]
    bias: Array
    decays: list[float]  # of the states that it has passed through


class _Matrices:
    def __init__(self, graph: Graph, changes: list[Change]) -> None:
        self.whole, self.changes, self.signals = graph, changes, dict[str, _Signal]()
        for node in graph.input, *graph.populations:
            ones = csr_array(identity(node.size, np.float32))
            link = Projection(node.name, OneToOne(np.ones(node.size, np.float32)))
            fires = getattr(node, "threshold", 0) is not None
            self.signals[node.name] = _Signal([(link, ones)] * fires, np.zeros(node.size), [])

    def graph(self) -> Graph:
        graph = self.whole.map_populations(self._layer)
        return with_outputs(graph, graph.outputs)

    def _layer(self, node: Population) -> Population:
        parts, bias, decays = self._sum(node.inputs, spread(node.bias, node.size))
        gain = 1.0
        if decays:
            has = "reads another layer's current or membrane, and the chip sends only spikes"
            self.changes.append(Change(node.name, has, "takes that layer's input itself"))
        if decays and not node.alpha.any():
            node = node.having(alpha=np.full(1, np.mean(decays), np.float32))
            gain = 1 / float(summed_gain(node.alpha)[0])
        inputs = [
            replace(each, synapses=Dense((gain * matrix).toarray().astype(np.float32)))
            for each, matrix in parts
            if matrix.count_nonzero() or not each.delay
        ]
        bias = compact((gain * bias).astype(np.float32), node.shape)
        return replace(node, inputs=tuple(inputs), bias=bias)

    def _sum(self, inputs: tuple[Projection, ...], bias: Array) -> _Signal:
        parts, decays = [], list[float]()
        for outer in inputs:
            source, matrix = self._signal(outer.source), outer.synapses.matrix()
            for inner, weights in source.parts:
                delays = inner.delays if outer.delays is None else outer.delays
                joined = replace(outer, source=inner.source, label=outer.label or inner.label)
                joined = replace(joined, delay=outer.delay + inner.delay, delays=delays)
                parts.append((joined, matrix @ weights))
            bias, decays = bias + matrix @ source.bias, decays + source.decays
        return _Signal(parts, bias, decays)

    def _signal(self, name: str) -> _Signal:
        if name not in self.signals:
            self.signals[name] = self._of(self.whole.by_name[name])
        return self.signals[name]

    def _of(self, node: Node) -> _Signal:
        if isinstance(node, Sum):
            return self._sum(node.inputs, spread(node.bias, node.size))
        if isinstance(node, Max):
            self.changes.append(Change(node.name, "takes a maximum", "sums its windows"))
            pool = Projection(node.source, Conv.sum_pool(node.window))
            return self._sum((pool,), np.zeros(node.size))
        assert isinstance(node, State)
        layer = self.whole.by_name[node.source]
        assert isinstance(layer, Population)
        parts, bias, decays = self._sum(layer.inputs, spread(layer.bias, layer.size))
        alpha, beta, drive = (spread(x, node.size) for x in (layer.alpha, layer.beta, layer.drive))
        beta, drive = beta * (node.variable == "v"), drive * (node.variable == "v")
        gain, slowest = summed_gain(alpha) * summed_gain(beta), np.maximum(alpha, beta)
        parts = [(each, csr_array(matrix * gain[:, None])) for each, matrix in parts]
        own = [float(slowest.mean())] * bool(slowest.any())
        return _Signal(parts, gain * bias + summed_gain(beta) * drive, decays + own)
