"""A NIR graph as a network. Shapes flow from the input; the ones that nodes declare are ignored."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from math import prod
from pathlib import Path
from typing import Any, get_args, get_type_hints

import numpy as np

from neurodeploy.data.settings import Settings
from neurodeploy.errors import refuse_all
from neurodeploy.frontend import shaping
from neurodeploy.frontend.builder import Builder, Signal, total
from neurodeploy.frontend.hdf5 import Fields
from neurodeploy.frontend.nir.libraries import SPIKING
from neurodeploy.frontend.nir.neurons import NEURONS, discretize, per_neuron
from neurodeploy.frontend.nir.questions import Options, settle
from neurodeploy.frontend.nir.reader import NirGraph, from_object, read_nir
from neurodeploy.frontend.schedule import depth_first
from neurodeploy.frontend.sources import Source
from neurodeploy.ir import Array, Conv, Graph, Host, Output, Shape, Sparse, Synapses, Window, spread
from neurodeploy.ir.verify import MAX_DELAY, check_size
from neurodeploy.targets.nir import OWN

STATELESS = ("Affine", "Linear", "Scale", "Conv1d", "Conv2d", "AvgPool2d", "SumPool2d")
STATELESS += ("Flatten", "Delay", "Wire", "Output")  # type: ignore[assignment]
_INPUT_AXES = {"Affine": 1, "Linear": 1, "Conv1d": 2, "Conv2d": 3}


def read_source(model: Any, input_shape: Shape | None = None, **options: Any) -> Source:
    """Reads a file, a `nir.NIRGraph`, or what the reader has made of either."""
    said, notes = Options(**options), list[str]()
    if not isinstance(model, NirGraph):
        model = read_nir(model) if isinstance(model, str | Path) else from_object(model)
    importer = _Importer(model, said, input_shape, notes)
    source = Source(importer.network(), Settings(), notes)
    if said.single_spike:
        return replace(source, multi_spike=importer.settled.multi_spike)
    if importer.settled.multi_spike:
        source.single_spike = partial(read_source, model, input_shape, single_spike=True, **options)
    return source


def import_nir(
    graph: NirGraph, options: Options, input_shape: Shape | None, notes: list[str]
) -> Graph:
    return _Importer(graph, options, input_shape, notes).network()


class _Importer:
    def __init__(
        self, graph: NirGraph, options: Options, input_shape: Shape | None, notes: list[str]
    ) -> None:
        self.graph, self.notes = graph, notes
        self.feeds: dict[str, list[str]] = defaultdict(list)
        self.reads: dict[str, list[str]] = defaultdict(list)
        for source, target in graph.edges:
            self.feeds[source].append(target)
            self.reads[target].append(source)
        self.start = self._check_structure()
        self.settled = settle(graph, options, notes)
        self.dt_s = self.settled.dt_s
        self.input_shape = input_shape or self._declared_shape()
        finished, closing = depth_first([self.start.name], self.feeds)
        self.order = finished[::-1]
        self.cycles = [
            set(depth_first([target], self.feeds)[0]) & set(depth_first([source], self.reads)[0])
            for source, target in closing
        ]
        self.shapes: dict[str, Shape] = {}  # of the neurons
        self.rests: dict[str, Array] = {}

    def _check_structure(self) -> Fields:
        nodes = self.graph.nodes
        problems = [
            str(node.error("is no node type of NIR 1.0.8. Replace it with standard nodes."))
            for node in nodes.values()
            if node.kind not in (*STATELESS, *NEURONS, "Input")
        ]
        inputs, outputs = self.graph.of_kind("Input"), self.graph.of_kind("Output")
        if len(inputs) != 1 or not outputs:
            loose = [n.name for n in inputs] or [name for name in nodes if not self.reads[name]]
            problems.append(
                f"The graph has {len(inputs)} Input and {len(outputs)} Output nodes, and starts at "
                f"{loose}. It needs one Input and at least one Output: add or join them."
            )
        refuse_all(problems)
        fed, _ = depth_first([inputs[0].name], self.feeds)
        used, _ = depth_first([node.name for node in outputs], self.reads)
        for reached, cause in (
            (set(fed), "gets nothing from the input"),
            (set(used), "feeds no output"),
        ):
            problems += [
                str(node.error(f"{cause}: the graph is severed. Compile the module itself."))
                for name, node in nodes.items()
                if name not in reached
            ][:3]
        if self.reads[inputs[0].name]:
            problems.append(str(inputs[0].error("has an edge into it. Remove that edge.")))
        refuse_all(problems)
        return inputs[0]

    def _declared_shape(self) -> Shape:
        """Returns one step's shape, without the batch or time axis that exporters leave."""
        shape = _ints(self.start.array("shape"))
        check_size(self.start.name, shape)
        first = self.graph.nodes[self.feeds[self.start.name][0]]
        if self.settled.library.kinds and first.kind in _INPUT_AXES:
            return shape[-_INPUT_AXES[first.kind] :]
        while len(shape) > 3 and shape[0] == 1:  # a batch axis
            shape = shape[1:]
        return shape

    def network(self) -> Graph:
        # A first pass leaves out the edges that close cycles, to learn the neurons' shapes.
        for whole in (False, True) if self.cycles else (True,):
            self.builder = Builder(self.input_shape, self.start.name, self.graph.nodes)
            self.signals = {self.start.name: self.builder.input}
            self.whole, self.open = whole, set[str]()
            for name in self.order[1:]:
                node = self.graph.nodes[name]
                self._populate(node) if node.kind in NEURONS else self._signal(name)
        if moved := [name for name, rest in self.rests.items() if rest.any()]:
            self.notes.append(
                f"These start from their v_leak, and count from it: {', '.join(moved)}."
            )
        outputs = [each for node in self.graph.of_kind("Output") for each in self._outputs(node)]
        ordered = [output for _, output in sorted(outputs, key=lambda each: each[0])]
        return self.builder.finish(ordered, self.dt_s)

    def _outputs(self, node: Fields) -> Iterator[tuple[int, Output]]:
        """Yields each output with its place. Our export may list states beside the spikes."""
        integrates = all(self.graph.nodes[name].kind == "I" for name in self.reads[node.name])
        for own in _own(node), *_own(node).get("beside", {}).values():
            signal = self._state(node, own) if "state" in own else self.signals[node.name]
            signal = signal.reshaped(_ints(own["shape"]) if "shape" in own else signal.shape)
            answer = own.get("answer", "last" if integrates else "each")
            host = tuple(
                Host(each["kind"], int(each["steps"]), int(each.get("skip", 0)))
                for each in _listed(own, "host")
            )
            known = all(each.kind in get_args(get_type_hints(Host)["kind"]) for each in host)
            if answer not in ("each", "last", "mean") or not known:
                raise node.error("has a readout of an unknown kind. Export the model again.")
            output = self.builder.output(node.name, signal, answer)
            values = tuple(map(str, _listed(own, "value_names")))
            output = replace(output, host=host, name=own.get("name"), value_names=values)
            yield own.get("index", 0), output

    def _incoming(self, node: Fields) -> Signal:
        names = [name for name in self.reads[node.name] if self.whole or self._is_known(name)]
        signals = [self._signal(name) for name in names]
        for name, signal in zip(names, signals, strict=True):
            if signal.size != signals[0].size:
                raise node.error(
                    f"adds '{names[0]}' of shape {signals[0].shape} to '{name}' of shape "
                    f"{signal.shape}. Their sizes must match."
                )
        return total(signals)

    def _is_on_cycle(self, node: Fields) -> bool:
        return any(node.name in cycle for cycle in self.cycles)

    def _is_known(self, name: str) -> bool:
        return name in self.signals or name in self.shapes

    def _populate(self, node: Fields) -> None:
        if "maximum_of" in _own(node) or _own(node).get("helper"):
            self._signal(node.name)
            return
        signal = self._incoming(node)
        declared = node.array("threshold" if node.kind == "Threshold" else "r", 1, True).shape
        shape = self.shapes.setdefault(node.name, _neuron_shape(signal.shape, declared))
        neurons = discretize(node, shape, self.settled, self._is_on_cycle(node))
        self.rests[node.name] = neurons.rest
        signal = self.builder.scaled(node.name, signal.reshaped(shape), neurons.gain)
        self.builder.population(node.name, signal, **neurons.parameters)

    def _signal(self, name: str) -> Signal:
        if name not in self.signals:
            node = self.graph.nodes[name]
            if name in self.open:
                raise node.error("is on a cycle with no neuron in it. Put a neuron on the cycle.")
            self.open.add(name)
            try:
                self.signals[name] = self._evaluate(node)
            except shaping.Mismatch as mismatch:
                raise node.error(
                    f"{mismatch}. If the graph's input holds a time or batch axis, give the shape "
                    "of one step with --input-shape; otherwise export the model again."
                ) from None
            self.open.remove(name)
        return self.signals[name]

    def _evaluate(self, node: Fields) -> Signal:
        builder, name = self.builder, node.name
        if _own(node).keys() & {"helper", "maximum_of", "state", "constant"}:
            return self._evaluate_own(node)
        if node.kind in NEURONS:
            if node.kind in (*SPIKING, "Threshold"):
                return Signal.of(name, self.shapes[name])
            return builder.state(name, self.shapes[name]).shifted(self.rests[name])
        signal = self._incoming(node)
        match node.kind:
            case "Affine" | "Linear":
                synapses, shape = shaping.dense(node.array("weight"), signal.shape)
                synapses = Sparse.of(synapses.matrix()) if "sparse" in _own(node) else synapses
                bias = node.array("bias", 0)
                bias = np.broadcast_to(bias, shape) if bias.shape == shape[-1:] else bias
                bias = per_neuron(node, "bias", bias, shape)
                return self._weights(node, signal, synapses, shape).shifted(bias)
            case "Conv1d" | "Conv2d" | "AvgPool2d" | "SumPool2d":
                conv, shape = _convolution(node, signal.shape)
                bias = node.array("bias", 0).ravel()
                if len(bias) not in (1, shape[0]):
                    raise shaping.Mismatch(f"has {len(bias)} biases for {shape[0]} channels")
                signal = self._weights(node, signal, conv, shape)
                return signal.shifted(spread(bias, signal.size)) if bias.any() else signal
            case "Scale" if "rows" in (own := _own(node)):
                size = prod(shape := _ints(own["shape"]))
                listed = Sparse(own["weight"], own["rows"], own["columns"], signal.size, size)
                return self._weights(node, signal, listed, shape)
            case "Scale":
                gain = per_neuron(node, "scale", node.array("scale"), signal.shape)
                return builder.scaled(name, signal, gain)
            case "Flatten":
                return signal.reshaped(_flattened(node, signal.shape))
            case "Delay":
                return self._delayed(node, signal)
        return signal

    def _weights(self, node: Fields, signal: Signal, synapses: Synapses, shape: Shape) -> Signal:
        if "diagonal" in _own(node):
            gain = np.diag(synapses.weight.reshape(len(synapses.weight), -1))
            return self.builder.scaled(node.name, signal, spread(gain, signal.size)).reshaped(shape)
        on_cycle = self._is_on_cycle(node)
        pools = node.kind.endswith("Pool2d") or "pool" in _own(node)
        return self.builder.layer(
            node.name, signal, synapses, shape, on_cycle, 0 if pools else None
        )

    def _state(self, node: Fields, own: dict[str, Any]) -> Signal:
        source = self.reads[node.name][0]
        if source not in self.shapes or not str(own["state"]).isidentifier():
            raise node.error("reads a state, but follows no neuron. Export the model again.")
        return self.builder.state(source, self.shapes[source], own["state"])

    def _evaluate_own(self, node: Fields) -> Signal:
        """Returns what our export has restated in standard nodes, straight from its metadata."""
        own = _own(node)
        if "helper" in own:
            return Signal(_ints(own["shape"]))
        if "constant" in own:
            return Signal(node.array("scale").shape).shifted(node.array("scale"))
        if "state" in own:
            return self._state(node, own)
        of = own["maximum_of"]  # one name in the files of the first release
        signal = total(
            [self._signal(each) for each in (of.values() if isinstance(of, dict) else [of])]
        )
        window = Window(**{key: _ints(value) for key, value in own["window"].items()})
        return self.builder.maximum(node.name, signal, window, _ints(own["shape"]))

    def _delayed(self, node: Fields, signal: Signal) -> Signal:
        exact = per_neuron(node, "delay", node.array("delay"), signal.shape) / self.dt_s
        steps = np.rint(exact)
        wrong = ~np.isclose(exact, steps, 1e-5, 1e-5) | (steps < 0) | (steps > MAX_DELAY)
        if wrong.any():
            raise node.error(
                f"delays by {exact[wrong][0]:g} steps of dt = {self.dt_s:g}; it must be a whole "
                f"number from 0 to {MAX_DELAY:,}. Check --dt, or round the delays."
            )
        return self.builder.delayed(signal, steps)


def _own(node: Fields) -> dict[str, Any]:
    return node.metadata.get(OWN, {})


def _listed(metadata: Mapping[str, Any], key: str) -> list[Any]:
    """Returns a list that our export has numbered, since HDF5 holds no list of records."""
    items = metadata.get(key, {})
    return [items[place] for place in sorted(items, key=lambda place: (len(place), place))]


def _ints(values: Any) -> Shape:
    return tuple(int(value) for value in np.ravel(values))


def _neuron_shape(incoming: Shape, declared: Shape) -> Shape:
    """Returns the neurons' shape. NIR has no reshape, so they may declare an image."""
    declared = declared[-3:] if prod(declared[:-3]) == 1 else declared
    return (
        declared
        if len(incoming) == 1 and len(declared) == 3 and prod(declared) == incoming[0] > 1
        else incoming
    )


def _flattened(node: Fields, shape: Shape) -> Shape:
    if "shape" in _own(node):
        return _ints(_own(node)["shape"])
    first, last = (
        int(node.array(key, default).item()) for key, default in (("start_dim", 1), ("end_dim", -1))
    )
    if not -len(shape) <= min(first, last) <= max(first, last) < len(shape):
        return (prod(shape),)  # the axes count a batch axis
    first, last = first % len(shape), last % len(shape)
    return (
        (*shape[:first], prod(shape[first : last + 1]), *shape[last + 1 :])
        if first <= last
        else shape
    )


def _convolution(node: Fields, shape: Shape) -> tuple[Conv, Shape]:
    axes = 1 if node.kind == "Conv1d" else 2
    padding: Shape | str = node.fields.get("padding", "valid")
    if not isinstance(padding, str):
        padding = node.integers("padding", axes, 0)
    elif padding not in ("same", "valid"):
        raise node.error(f"has padding '{padding}'; it must be 'same', 'valid' or numbers.")
    stride, dilation = node.integers("stride", axes, 1), node.integers("dilation", axes, 1, 1)
    if len(shape) == 1 and node.fields.get("input_shape") is not None:
        spatial = node.integers("input_shape", axes, 1)
        shape = (shape[0] // prod(spatial), *spatial) if shape[0] % prod(spatial) == 0 else shape
    if node.kind.startswith("Conv"):
        groups = node.integers("groups", 1, 1, 1)[0]
        weight = node.array("weight")
        if "groups" in _own(node):  # written as one group, with zeros between them
            groups = int(_own(node)["groups"])
            blocks = enumerate(np.array_split(weight, groups))
            weight = np.concatenate([np.array_split(rows, groups, 1)[g] for g, rows in blocks])
        return shaping.convolution(weight, shape, stride, padding, dilation, groups)
    window, out = shaping.window(shape, node.integers("kernel_size", 2, 1), stride, padding)
    conv = Conv.sum_pool(window)
    area = prod(window.kernel) if node.kind == "AvgPool2d" else 1
    return Conv(conv.weight / area, window), (window.image[0], *out)
