"""A Network as a NIR graph: standard nodes where they say the same, and metadata for the rest."""

from dataclasses import asdict
from typing import Any

import nir
import numpy as np

from neurodeploy.files import PathLike, writing
from neurodeploy.frontend.builder import Builder
from neurodeploy.frontend.nir.importer import OWN
from neurodeploy.frontend.nir.neurons import SNNTORCH_DT_S
from neurodeploy.ir import (
    Array,
    Conv,
    Dense,
    Graph,
    Input,
    Max,
    OneToOne,
    Population,
    Projection,
    Reset,
    Shape,
    Sparse,
    State,
    Sum,
    Window,
    compact,
    spread,
)
from neurodeploy.ir.ranges import network_ranges
from neurodeploy.targets.compiled import Compiled

MAX_MATRIX = 2**24  # NIR has no sparse matrix, so larger ones go into metadata
MAX_LEVELS = 8  # a maximum of counts takes three standard nodes for each level
LEAKLESS = 1e12  # tau / dt for the neurons of a leaky layer that do not leak


def export_nir(network: Graph) -> tuple[nir.NIRGraph, list[str]]:
    """The graph, and what a reader that ignores its metadata would run differently."""
    exporter = _Exporter(network)
    metadata = {"dt": exporter.dt_s, "writer": OWN}
    graph = nir.NIRGraph(exporter.nodes, exporter.edges, metadata=metadata, type_check=False)
    return graph, list(dict.fromkeys(exporter.caveats))


def write_nir(compiled: Compiled, path: PathLike) -> list[str]:
    graph, caveats = export_nir(compiled.tuned or compiled.network)
    with writing(path) as partial:
        nir.write(partial, graph)
    return [f"Other NIR readers will differ: {caveat}" for caveat in caveats]


class _Exporter:
    def __init__(self, network: Graph) -> None:
        self.network = network
        self.nodes: dict[str, Any] = {}
        self.edges: list[tuple[str, str]] = []
        self.caveats: list[str] = []
        self.unique = Builder((1,), taken=network.by_name).unique
        leakless = all((n.beta == 1).all() and not n.alpha.any() for n in network.populations)
        self.dt_s = network.dt_s or (1.0 if leakless else SNNTORCH_DT_S)
        self.shapes = {node.name: node.shape for node in network.nodes}
        self.bounds = network_ranges(network)
        self.ends = {name: name for name in network.by_name}
        for node in network.nodes:
            match node:
                case Input():
                    self.nodes[node.name] = nir.Input(np.array(node.shape))
                case Sum():
                    self.nodes[node.name] = nir.Scale(np.ones(node.shape, np.float32))
                    self._feed(node)
                case Population():
                    self.nodes[node.name] = self._neurons(node)
                    self._feed(node)
                case State():
                    self._state(node)
                case Max():
                    self._maximum(node)
        for index, output in enumerate(network.outputs):
            last = self.ends[output.source]
            shape = self.shapes[last]
            if output.scale != 1:
                last = self._after(last, "scale", nir.Scale(np.full(shape, output.scale)), shape)
            own = {"index": index, "answer": output.answer, "shape": np.array(output.shape, int)}
            self._after(last, "output", nir.Output(np.array(shape), metadata={OWN: own}), shape)
            if output.answer == "mean":
                self.caveats.append(
                    f"Output {index} is a running mean; other readers give the sum."
                )

    def _after(self, source: str, name: str, node: Any, shape: Shape, exact: bool = False) -> str:
        name = name if exact else self.unique(name)
        self.nodes[name], self.shapes[name] = node, shape
        self.edges.append((source, name))
        return name

    def _reshaped(self, source: str, shape: Shape) -> str:
        if self.shapes[source] == shape:
            return source
        node = nir.Flatten({"input": np.array(self.shapes[source])}, start_dim=0, end_dim=-1)
        if len(shape) > 1:
            node.metadata = {OWN: {"shape": np.array(shape)}}
            self.caveats.append(f"NIR has no reshape: '{source}' must be read as {shape}.")
        return self._after(source, f"{source}.flatten", node, shape)

    def _neurons(self, node: Population) -> Any:
        def each(values: Array | float) -> Array:
            values = np.ravel(values).astype(float)
            by_run = np.broadcast_to(values[:, None], (len(values), node.size // len(values)))
            return by_run.reshape(node.shape)

        def steps(kept: Array) -> Array:
            return 1 / np.maximum(1 - kept.astype(float), 1 / LEAKLESS)

        r, fields = steps(node.beta), {}
        if node.threshold is not None:
            fields = {"v_threshold": each(node.threshold), "v_reset": each(node.v_reset)}
            fields["metadata"] = {"reset": str(node.reset)}  # type: ignore[assignment]
            plain = node.reset is Reset.ZERO_DELAYED and (node.threshold >= 0).all()
            if not (
                node.reset is Reset.ZERO
                or plain
                or (not node.beta.any() and node.reset is Reset.NONE)
            ):
                self.caveats.append(
                    f"'{node.name}' resets by the rule '{node.reset}'; other readers reset to zero."
                )
        if (node.beta == 1).all() and not (node.alpha.any() or node.drive.any()):
            return (nir.IF if fields else nir.I)(r=each(1 / self.dt_s), **fields)
        v_leak = each(node.drive) * each(r) if node.drive.any() else each(0)
        fields |= {"r": each(r), "v_leak": v_leak}
        fires = node.threshold is not None
        if not node.alpha.any():
            return (nir.LIF if fires else nir.LI)(tau=each(r * self.dt_s), **fields)
        w_in = steps(node.alpha)
        taus = {"tau_mem": each(r * self.dt_s), "tau_syn": each(w_in * self.dt_s)}
        return (nir.CubaLIF if fires else nir.CubaLI)(w_in=each(w_in), **taus, **fields)

    def _feed(self, node: Sum | Population) -> None:
        bias: Array | None = node.bias if node.bias.any() else None
        feeds: list[str] = []
        for projection in node.inputs:
            last, bias = self._projection(node, projection, bias)
            last = self._reshaped(last, node.shape)
            if last in feeds or last == node.name:  # NIR's checks refuse both
                ones = nir.Scale(np.ones(node.shape, np.float32))
                last = self._after(last, f"{last}.again", ones, node.shape)
            feeds.append(last)
        if not feeds:
            source = self._reshaped(self.network.input.name, (self.network.input.size,))
            weight = np.zeros((node.size, self.network.input.size), np.float32)
            constant = nir.Affine(weight, spread(node.bias, node.size))
            last = self._after(source, f"{node.name}.bias", constant, (node.size,))
            feeds, bias = [self._reshaped(last, node.shape)], None
        if bias is not None:  # no standard node adds an image, but 0 > -1 always holds
            zeros = np.zeros(node.shape, np.float32)
            last = self._helper(feeds[0], f"{node.name}.zero", nir.Scale(zeros), node.shape)
            last = self._helper(last, f"{node.name}.one", nir.Threshold(zeros - 1), node.shape)
            scale = spread(bias, node.size).reshape(node.shape)
            constant = nir.Scale(scale, metadata={OWN: {"constant": 1}})
            feeds.append(self._after(last, f"{node.name}.bias", constant, node.shape))
        self.edges += [(feed, node.name) for feed in feeds]

    def _helper(self, source: str, name: str, node: Any, shape: Shape) -> str:
        """A node that is there for other readers alone."""
        node.metadata = {OWN: {"helper": 1, "shape": np.array(shape)}}
        return self._after(source, name, node, shape)

    def _projection(
        self, node: Sum | Population, projection: Projection, bias: Array | None
    ) -> tuple[str, Array | None]:
        """The projection's last node, and the bias if it could not take that along."""
        last, synapses = self.ends[projection.source], projection.synapses
        name = projection.label or f"{node.name}.weight"
        shape = self.shapes[last]
        if projection.delay and (projection.source, projection.delay) != (node.name, 1):
            delay = nir.Delay(np.full(shape, projection.delay * self.dt_s))
            last = self._after(last, f"{last}.delay", delay, shape)
        if isinstance(synapses, OneToOne):
            if (synapses.weight != 1).any():
                last = self._after(last, name, nir.Scale(synapses.weight.reshape(shape)), shape)
            return last, bias
        if isinstance(synapses, Conv):
            return self._convolution(last, name, synapses.symmetric(), node.shape, bias)
        if isinstance(synapses, Sparse) and synapses.size_in * node.size > MAX_MATRIX:
            own = {key: getattr(synapses, key) for key in ("weight", "rows", "columns")}
            listed = nir.Scale(
                np.ones(shape), metadata={OWN: {**own, "shape": np.array(node.shape)}}
            )
            self.caveats.append(f"The wiring into '{node.name}' is too large for a NIR matrix.")
            return self._after(last, name, listed, node.shape), bias
        weight = synapses.weight if isinstance(synapses, Dense) else synapses.matrix().toarray()
        matrix = nir.Linear(weight) if bias is None else nir.Affine(weight, spread(bias, node.size))
        matrix.metadata = {OWN: {"sparse": 1}} if isinstance(synapses, Sparse) else {}
        return self._after(
            self._reshaped(last, (synapses.size_in,)), name, matrix, (node.size,)
        ), None

    def _convolution(
        self, last: str, name: str, conv: Conv, target: Shape, bias: Array | None
    ) -> tuple[str, Array | None]:
        window, channels = conv.window, len(conv.weight)
        own_bias = np.zeros(channels, np.float32)
        if (
            bias is not None
            and channels % len(compact(spread(bias, conv.size_out), (channels,))) == 0
        ):
            own_bias, bias = spread(bias, conv.size_out)[:: conv.size_out // channels], None
        if window.image[1] == window.kernel[0] == window.out[0] == 1 and len(target) < 3:
            along = window.stride[1], window.padding[1], window.dilation[1]
            node = nir.Conv1d(window.image[2], conv.weight[:, :, 0], *along, conv.groups, own_bias)
            last = self._reshaped(last, (window.image[0], window.image[2]))
            return self._after(last, name, node, (channels, window.out[1])), bias
        pools = conv.groups == channels == window.image[0] and window.dilation == (1, 1)
        if pools and (conv.weight == 1).all() and not own_bias.any():
            node = _sum_pool(window)
        else:
            geometry = window.stride, window.padding, window.dilation
            node = nir.Conv2d(window.image[1:], conv.weight, *geometry, conv.groups, own_bias)
        return self._after(self._reshaped(last, window.image), name, node, conv.out_image), bias

    def _state(self, node: State) -> None:
        population = self.network.by_name[node.source]
        if (
            isinstance(population, Population)
            and population.threshold is None
            and node.variable == "v"
        ):
            self.ends[node.name] = node.source  # what a NIR neuron without a threshold gives
            return
        scale = nir.Scale(np.ones(node.shape, np.float32), metadata={OWN: {"state": node.variable}})
        self._after(node.source, node.name, scale, node.shape, exact=True)
        what = "membrane" if node.variable == "v" else "current"
        self.caveats.append(f"'{node.name}' is the {what} of '{node.source}', not its output.")

    def _maximum(self, node: Max) -> None:
        """The maximum of counts is the number of levels that some input in the window exceeds."""
        window, bounds, source = node.window, self.bounds[node.source], self.ends[node.source]
        image, pooled = window.image, (window.image[0], *window.out)
        plain = window == Window.over(image, window.kernel, window.stride, window.padding)
        standard = plain and bounds.low == 0 and bounds.high <= MAX_LEVELS
        if not standard:
            self.caveats.append(f"'{node.name}' is a maximum, for which NIR has no node.")
        levels = []
        for level in range(max(int(bounds.high), 1) if standard else 1):
            last = self._reshaped(source, image)
            if standard and bounds.high > 1:
                above = nir.Threshold(np.full(image, level + 0.5, np.float32))
                last = self._helper(last, f"{node.name}.above", above, image)
            last = self._helper(last, f"{node.name}.count", _sum_pool(window), pooled)
            if standard:
                found = nir.Threshold(np.full(pooled, 0.5, np.float32))
                last = self._helper(last, f"{node.name}.any", found, pooled)
            levels.append(last)
        fields = {key: np.array(value) for key, value in asdict(window).items()}
        own = {"maximum_of": source, "window": fields, "shape": np.array(pooled)}
        result = nir.Scale(np.ones(pooled, np.float32), metadata={OWN: own})
        self._after(levels[0], node.name, result, pooled, exact=True)
        self.edges += [(level, node.name) for level in levels[1:]]


def _sum_pool(window: Window) -> Any:
    return nir.SumPool2d(*map(np.array, (window.kernel, window.stride, window.padding)))
