"""A network as a NIR graph: standard nodes where they say the same, and metadata for the rest.

NIR has many ways to say one thing. This takes the one that snnTorch's, Norse's and Sinabs' readers
all follow: they know few kinds of node, and drop the others or fail on them.
"""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import nir
import numpy as np

from neurodeploy.errors import printable
from neurodeploy.files import PathLike, writing_from_memory
from neurodeploy.ir import (
    Array,
    Conv,
    Graph,
    Max,
    OneToOne,
    Output,
    Population,
    Projection,
    Shape,
    State,
    Sum,
    Synapses,
    Window,
    spread,
)
from neurodeploy.ir.ranges import signal_ranges
from neurodeploy.program import Program
from neurodeploy.support.wording import fresh_name
from neurodeploy.targets.nir import OWN, layers

MAX_LEVELS = 8  # a maximum of counts takes three standard nodes for each level

Ends = list[str]  # NIR nodes of one shape, whose sum is a signal: a node adds up its edges


def export_nir(network: Graph, multi_spike: Iterable[str] = ()) -> tuple[nir.NIRGraph, list[str]]:
    """Returns the graph, and what a reader that ignores its metadata would run differently."""
    exporter = _Exporter(network)
    metadata = {"dt": exporter.dt_s, "writer": OWN}
    for name in exporter.nodes.keys() & set(multi_spike):
        exporter.nodes[name].metadata[OWN] = {"multi_spike": 1}
    graph = nir.NIRGraph(
        *_storable(exporter.nodes, exporter.edges), metadata=metadata, type_check=False
    )
    return graph, list(dict.fromkeys(exporter.caveats))


def _storable(
    nodes: dict[str, Any], edges: list[tuple[str, str]]
) -> tuple[dict[str, Any], list[tuple[str, str]]]:
    """Returns the graph under names that HDF5 can hold. It takes a name for a path."""
    names, taken = {}, set(nodes)
    for name in nodes:
        plain = "_" if name in ("", ".") else printable(name).replace("/", "_")
        names[name] = name if plain == name else fresh_name(plain, taken)
        taken.add(names[name])
    for node in nodes.values():
        sources = node.metadata.get(OWN, {}).get("maximum_of", {})
        sources.update({place: names[name] for place, name in sources.items()})
    renamed = {names[name]: node for name, node in nodes.items()}
    return renamed, [(names[source], names[target]) for source, target in edges]


def write_nir(program: Program, path: PathLike) -> list[str]:
    graph, caveats = export_nir(program.floats, program.multi_spike)
    graph.metadata["history"] = "\n".join(printable(str(each)) for each in program.history)
    with writing_from_memory(path) as file:
        nir.write(file, graph)
    return [f"Other NIR readers will differ: {caveat}" for caveat in caveats]


class _Exporter:
    def __init__(self, network: Graph) -> None:
        self.network, self.bounds = network, signal_ranges(network)
        self.nodes: dict[str, Any] = {network.input.name: nir.Input(np.array(network.input.shape))}
        self.edges: list[tuple[str, str]] = []
        self.caveats: list[str] = []
        self.shapes = {node.name: node.shape for node in network.nodes}
        self.pools = {layer.name for layer in network.layers or () if not layer.operations}
        neurons = [node for node in network.populations if not self._is_current(node)]
        self.ends = {node.name: [node.name] for node in (network.input, *neurons)}
        self.dt_s = layers.step_length(neurons, network.dt_s)
        for node in neurons:
            reads_u = network.is_read(node.name, "u")
            made = layers.neurons(node, self.dt_s, reads_u, self.caveats)
            self.edges += [(end, node.name) for end in self._sum(node, made.gain, made.bias)]
            self.nodes[node.name] = made.node
        self._outputs()

    def _is_current(self, node: Population) -> bool:
        """Returns whether a layer only holds the sum of its inputs, and so needs no node."""
        if node.threshold is not None or node.beta.any() or node.alpha.any():
            return False
        read = {getattr(reader, "variable", None) for reader in self.network.readers(node.name)}
        return read == {"v"} and all(node is not late for _, late in self.network.feedback())

    def _signal(self, name: str) -> Ends:
        if name not in self.ends:
            match node := self.network.by_name[name]:
                case Sum():
                    self.ends[name] = self._sum(node, 1, spread(node.bias, node.size))
                case Population():
                    bias = spread(node.bias, node.size) + spread(node.drive, node.size)
                    self.ends[name] = self._sum(node, 1, bias)
                case State():
                    self.ends[name] = self._state(node)
                case Max():
                    self.ends[name] = self._maximum(node)
        return self.ends[name]

    def _after(self, ends: Ends, name: str, node: Any, shape: Shape, exact: bool = False) -> Ends:
        name = name if exact else fresh_name(name, self.shapes)
        self.nodes[name], self.shapes[name] = node, shape
        self.edges += [(end, name) for end in ends]
        return [name]

    def _reshaped(self, ends: Ends, shape: Shape) -> Ends:
        given = self.shapes[ends[0]]
        if given == shape:
            return ends
        # Counted from the end, the axes are right whether or not a reader adds one for the batch.
        node = nir.Flatten({"input": np.array(given)}, start_dim=-len(given), end_dim=-1)
        if len(shape) > 1:
            node.metadata = {OWN: {"shape": np.array(shape)}}
            self.caveats.append(f"NIR has no reshape: '{ends[0]}' must be read as {shape}.")
        return self._after(ends, f"{ends[0]}.flatten", node, shape)

    def _outputs(self) -> None:
        """Adds the outputs. A membrane beside its spikes goes into the metadata of their Output."""
        of_spikes: dict[str, dict[str, Any]] = {}
        taps_last = sorted(
            enumerate(self.network.outputs),
            key=lambda each: isinstance(self.network.by_name[each[1].source], State),
        )
        for index, output in taps_last:
            own, tap = _described(output, index), self.network.by_name[output.source]
            if output.answer == "mean" or output.host:
                last = output.host[0] if output.host else "a running mean"
                self.caveats.append(f"Output {index} is {last}; other readers give what it is of.")
            if isinstance(tap, State) and tap.source in of_spikes and output.factor == 1:
                beside = of_spikes[tap.source].setdefault("beside", {})
                beside[str(index)] = own | {"state": tap.variable}
                self.caveats.append(f"Output {index} is {_meaning(tap)}, which they leave out.")
                continue
            ends = self._signal(output.source)
            if output.factor != 1:
                factors = np.broadcast_to(output.factor, tap.size)
                ends, _ = self._weights(ends, "scale", OneToOne(factors), tap.shape, None)
            elif isinstance(tap, Population):
                of_spikes[tap.name] = own
            shape = self.shapes[ends[0]]
            self._after(ends, "output", nir.Output(np.array(shape), metadata={OWN: own}), shape)
        if sum(isinstance(node, nir.Output) for node in self.nodes.values()) > 1:
            self.caveats.append("snnTorch's reader takes one output. Choose it with --outputs.")

    def _sum(self, node: Sum | Population, gain: float, bias: Array) -> Ends:
        """Adds the nodes for `gain` times a layer's inputs and `bias`."""
        left: Array | None = bias * gain if bias.any() else None
        feeds: Ends = []
        # The first takes the bias along. Through a loop, readers would bring it a step late.
        # A Delay holds one delay for each input, so other delays take a layer for each.
        parts = [p for each in node.inputs for p in ([each] if each.as_line() else each.by_delay())]
        for projection in sorted(parts, key=lambda each: each.source == node.name):
            ends, synapses = self._delayed(node, projection), projection.synapses
            if gain != 1:  # in 64 bits, so that dividing by it gives the same 32 again
                synapses = projection.with_weight(synapses.weight.astype(float) * gain).synapses
            passes = isinstance(synapses, OneToOne) and (synapses.weight == 1).all()
            # NIR's checks refuse an edge that is there twice, and one from a node to itself.
            if not passes or left is not None or {node.name, *feeds} & set(ends):
                name = projection.label or f"{node.name}.weight"
                ends, left = self._weights(ends, name, synapses, node.shape, left)
            if projection.source == node.name and self.shapes[ends[0]] == (node.size,):
                # snnTorch's reader fails on a cycle of two nodes, and follows one of three.
                third = nir.Flatten({"input": np.array([node.size])}, -1, -1)
                ends = self._after(ends, f"{node.name}.loop", third, (node.size,))
            feeds += self._reshaped(ends, node.shape)
        if len(feeds) - any(each.source == node.name for each in node.inputs) > 1:
            self.caveats.append(
                f"Branches join at '{node.name}'. Norse's and Sinabs' readers run all but one of "
                "them a step late."
            )
        if not feeds:
            source = self._reshaped([self.network.input.name], (self.network.input.size,))
            weight = np.zeros((node.size, self.network.input.size), np.float32)
            ends = self._after(source, "bias", nir.Affine(weight, bias * gain), (node.size,))
            return self._reshaped(ends, node.shape)
        if left is not None:  # no standard node adds an image, but 0 > -1 always holds
            zeros = np.zeros(node.shape, np.float32)
            ends = self._helper(feeds[:1], f"{node.name}.zero", nir.Scale(zeros), node.shape)
            ends = self._helper(ends, f"{node.name}.one", nir.Threshold(zeros - 1), node.shape)
            constant = nir.Scale(left.reshape(node.shape), metadata={OWN: {"constant": 1}})
            feeds += self._after(ends, f"{node.name}.bias", constant, node.shape)
            self.caveats.append(f"The bias of '{node.name}' needs Scale nodes, which some lack.")
        return feeds

    def _delayed(self, node: Sum | Population, projection: Projection) -> Ends:
        ends = self._signal(projection.source)
        if not projection.longest or (projection.source, projection.longest) == (node.name, 1):
            return ends
        shape = self.shapes[ends[0]]
        delay = nir.Delay(np.resize(projection.steps, shape) * self.dt_s)
        self.caveats.append(f"'{node.name}' has a Delay before it, which some readers lack.")
        return self._after(ends, f"{ends[0]}.delay", delay, shape)

    def _weights(
        self, ends: Ends, name: str, synapses: Synapses, target: Shape, bias: Array | None
    ) -> tuple[Ends, Array | None]:
        """Returns the node for these synapses, and the bias if it could not take that along."""
        made = layers.weights(synapses, self.shapes[ends[0]], target, bias)
        if isinstance(made.node, nir.Scale):
            self.caveats.append(f"The weights '{name}' fit no node that every reader has.")
        if name in self.pools:
            made.node.metadata.setdefault(OWN, {})["pool"] = 1
        return self._after(self._reshaped(ends, made.takes), name, made.node, made.gives), made.bias

    def _helper(self, ends: Ends, name: str, node: Any, shape: Shape) -> Ends:
        """Adds a node that is there for other readers alone."""
        node.metadata = {OWN: {"helper": 1, "shape": np.array(shape)}}
        return self._after(ends, name, node, shape)

    def _state(self, node: State) -> Ends:
        if (
            getattr(self.network.by_name[node.source], "threshold", 0) is None
            and node.variable == "v"
        ):
            return self._signal(node.source)  # what a NIR neuron without a threshold gives
        scale = nir.Scale(np.ones(node.shape, np.float32), metadata={OWN: {"state": node.variable}})
        self.caveats.append(f"'{node.name}' is {_meaning(node)}, not its output.")
        return self._after([node.source], node.name, scale, node.shape, exact=True)

    def _maximum(self, node: Max) -> Ends:
        """Adds a maximum of counts, as the number of levels that a window's input exceeds."""
        window, bounds, source = node.window, self.bounds[node.source], self._signal(node.source)
        image, pooled = window.image, (window.image[0], *window.out)
        plain = window == Window.over(image, window.kernel, window.stride, window.padding)
        standard = plain and bounds.low == 0 and bounds.high <= MAX_LEVELS
        if not standard:
            self.caveats.append(f"'{node.name}' is a maximum, for which NIR has no node.")
        levels: Ends = []
        for level in range(max(int(bounds.high), 1) if standard else 1):
            ends = self._reshaped(source, image)
            if standard and bounds.high > 1:
                above = layers.comparator(image, level + 0.5, self.dt_s)
                ends = self._helper(ends, f"{node.name}.above", above, image)
            count = layers.weights(Conv.sum_pool(window), image, pooled, None).node
            ends = self._helper(ends, f"{node.name}.count", count, pooled)
            found = layers.comparator(pooled, 0.5, self.dt_s)
            if level:
                levels += self._helper(ends, f"{node.name}.any", found, pooled)
                continue
            fields = {key: np.array(value) for key, value in asdict(window).items()}
            of = {str(index): end for index, end in enumerate(source)}
            found.metadata = {OWN: {"maximum_of": of, "window": fields, "shape": np.array(pooled)}}
            levels += self._after(ends, node.name, found, pooled, exact=True)
        return levels


def _described(output: Output, index: int) -> dict[str, Any]:
    own = {"index": index, "answer": output.answer, "shape": np.array(output.shape, int)}
    host = {str(place): asdict(each) for place, each in enumerate(output.host)}
    value_names = {str(place): printable(each) for place, each in enumerate(output.value_names)}
    optional = {"host": host, "name": printable(output.name or ""), "value_names": value_names}
    return own | {key: each for key, each in optional.items() if each}


def _meaning(node: State) -> str:
    return f"the {'membrane' if node.variable == 'v' else 'current'} of '{node.source}'"
