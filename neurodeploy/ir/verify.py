"""What makes a graph legal. The kernels check no bounds, so nothing reaches them unverified."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.ir import ranges
from neurodeploy.ir.graph import (
    Graph,
    Input,
    Max,
    Node,
    Population,
    Projection,
    State,
    Sum,
    sources,
)
from neurodeploy.ir.synapses import Array, Conv, Dense, OneToOne, Shape, Sparse, Window
from neurodeploy.ir.widths import INT32_MAX, MAX_INPUT, MAX_WEIGHT
from neurodeploy.neurons.arithmetic import Arithmetic
from neurodeploy.neurons.kind import Unit

MAX_NODES = 10_000
MAX_NEURONS = 2**26  # in one layer
MAX_SYNAPSES = 2**28  # stored for one projection
MAX_DELAY = 10_000  # steps
MAX_PADDED_WINDOW = 2**16  # positions in the span of a window that is mostly padding


def check_size(name: str, shape: Shape) -> None:
    if min(shape, default=1) < 1 or math.prod(shape) > MAX_NEURONS:
        raise NeurodeployError(
            f"Layer '{name}' has shape {shape}; a layer holds from 1 to {MAX_NEURONS:,} values. "
            "Check the input shape, and this layer's kernel and padding."
        )


def verify(graph: Graph) -> None:
    """Raises on the first rule that the graph breaks."""
    for name, rule, holds in _rules(graph):
        if not holds:
            raise NeurodeployError(f"Layer '{name}' breaks a rule of every program: {rule}.")


def _rules(graph: Graph) -> Iterator[tuple[str, str, bool]]:
    """Yields each rule and whether it holds. A rule may rely on those before it."""
    inputs = [node for node in graph.nodes if isinstance(node, Input)]
    yield "input", "one input, which comes first", inputs == list(graph.nodes[:1]) != []
    yield "input", f"at most {MAX_NODES:,} layers", len(graph.nodes) <= MAX_NODES
    yield "input", "distinct names", len(graph.by_name) == len(graph.nodes)
    earlier: set[str] = set()
    for node in graph.nodes:
        check_size(node.name, node.shape)
        for source, delay in sources(node):
            known = source in earlier or (delay > 0 and source in graph.by_name)
            yield node.name, f"its source '{source}' is computed first, or delayed", known
            yield node.name, f"delays of at most {MAX_DELAY:,} steps", 0 <= delay <= MAX_DELAY
            if isinstance(node, Sum) and source not in earlier:
                spikes = isinstance(graph.by_name[source], Population)
                yield node.name, "only spikes feed back into a sum", spikes
        yield from ((node.name, rule, holds) for rule, holds in _node_rules(node, graph))
        earlier.add(node.name)
    yield "output", "at least one output", bool(graph.outputs)
    for output in graph.outputs:
        yield output.source, "an output reads a layer", output.source in earlier
        fits = min(output.shape, default=1) > 0 and math.isfinite(output.scale)
        fits &= math.prod(output.shape) == graph.by_name[output.source].size
        yield output.source, "an output has its layer's size", fits
        gains = output.gains or (1.0,)
        fits = math.prod(output.shape) % len(gains) == 0 and all(map(math.isfinite, gains))
        yield output.source, "a finite gain for each channel", fits
        named = len(output.value_names) in (0, math.prod(output.shape))
        yield output.source, "a name for each value, or for none", named
        spans = [min(each.steps, each.skip) for each in output.host]
        yield output.source, "readouts over 0 steps or more", min(spans, default=0) >= 0
    yield "output", "outputs of distinct names", len(set(graph.output_names)) == len(graph.outputs)
    for layer in graph.layers or ():
        if layer.fan_out is None or not graph.by_name.keys() & layer.holders:
            continue
        given = Sum(layer.name, (layer.fan_out.size,), layer.inputs, layer.bias)
        yield layer.name, "a count for each input", layer.fan_out.shape == given.shape
        yield layer.name, "it reads layers", {each.source for each in layer.inputs} <= earlier
        yield from ((layer.name, rule, holds) for rule, holds in _node_rules(given, graph))
    if graph.arithmetic:
        bounds = ranges.signal_ranges(graph)
        for node in graph.nodes:
            if isinstance(node, Sum | Population):
                peak = ranges.input_range(node.inputs, node.bias, bounds).peak
                yield node.name, "no input can overflow its 32-bit sum", peak <= INT32_MAX


def _node_rules(node: Node, graph: Graph) -> Iterator[tuple[str, bool]]:
    arithmetic, fixed = graph.arithmetic, bool(graph.arithmetic)
    if arithmetic and arithmetic.adds_in_turn:
        yield "only matrices, where spikes are added in turn", _takes_turns(node)
    if isinstance(node, Population):
        most = MAX_NODES if not arithmetic or arithmetic.adds_in_turn else 0
        yield f"a head start of at most {most:,} steps", 0 <= node.kind.head_start <= most
    if isinstance(node, Input):
        yield f"inputs of at most {MAX_INPUT}", fixed <= node.limit <= MAX_INPUT * fixed
        yield "a scale that is a power of two", math.frexp(node.scale or 1)[0] == 0.5
        yield "a scale that 32-bit floats hold", node.scale is None or 1e-37 < node.scale < 1e37
    elif isinstance(node, State):
        source = graph.by_name[node.source]
        yield "a state reads a population", isinstance(source, Population)
        yield "a state that its neurons have", node.variable in source.kind.states  # type: ignore[union-attr]
        yield "a state has its population's size", source.size == node.size
        bits = arithmetic.state_bits if arithmetic else 1
        yield "a shift within the state's bits", 0 <= node.shift < bits
    elif isinstance(node, Max):
        window = node.window
        yield "a window that fits its source", _fits(window, graph.by_name[node.source].size)
        yield "a window that is not far larger than its image", _is_modest(window)
        yield "a value for each window", node.size == window.image[0] * math.prod(window.out)
        yield "no window lies wholly in the padding", _always_reads(window)
    else:
        for projection in node.inputs:
            yield from _projection_rules(projection, graph.by_name[projection.source], node, fixed)
        parameters = {"bias": node.bias} | getattr(node, "parameters", {})
        for name, values in parameters.items():
            yield f"{name} fits the layer", values.ndim == 1 and len(values) > 0
            yield f"{name} fits the layer", node.size % len(values) == 0
            yield f"{name} is finite", _within(values, -INT32_MAX, INT32_MAX, fixed)
        if arithmetic:
            units = {"bias": Unit.STATE} | (
                node.kind.parameters if isinstance(node, Population) else {}
            )
            for name, unit in units.items():
                yield (
                    f"{name} is what its arithmetic holds",
                    _holds(arithmetic, unit, parameters[name]),
                )


def _takes_turns(node: Node) -> bool:
    if not isinstance(node, Population):
        return isinstance(node, Input | State)
    return not node.bias.any() and all(
        isinstance(each.synapses, Dense) and each.delays is None and each.exponent >= 0
        for each in node.inputs
    )


def _holds(arithmetic: Arithmetic, unit: Unit, values: Array) -> bool:
    most = arithmetic.state_max
    match unit:
        case Unit.DECAY:
            return _within(values, 0, arithmetic.decay_one, True)
        case Unit.GAIN:
            return _within(values, -MAX_WEIGHT - 1, MAX_WEIGHT, True)
        case Unit.COUNT:
            return _within(values, 0, most, True)
        case Unit.DRIVE:
            return bool((replace(arithmetic, drive_step=1).nearest_drive(values) == values).all())
        case Unit.THRESHOLD:
            return _within(values, -most, most + 1, True) and not (values % arithmetic.unit).any()
    return _within(values, -most, most, True)


def _projection_rules(
    projection: Projection, source: Node, target: Node, fixed: bool
) -> Iterator[tuple[str, bool]]:
    synapses, weight = projection.synapses, projection.synapses.weight
    rank = {Dense: 2, Conv: 4, OneToOne: 1, Sparse: 1}[type(synapses)]
    yield f"weights with {rank} axes", weight.ndim == rank
    yield "weights are finite and in range", _within(weight, -MAX_WEIGHT - 1, MAX_WEIGHT, fixed)
    yield "an exponent from -31 to 24", -31 * fixed <= projection.exponent <= 24 * fixed
    if (delays := projection.delays) is not None:
        fits = delays.ndim == rank < 4 and _within(delays, 0, MAX_DELAY - projection.delay, True)
        fits &= all(n in (1, m) for n, m in zip(delays.shape, weight.shape, strict=False))
        fits &= rank == 2 or delays.shape == weight.shape
        yield f"a delay of at most {MAX_DELAY:,} steps for each synapse", fits
    if isinstance(synapses, Conv):
        window = synapses.window
        yield "a window that fits its source", _fits(window, source.size)
        yield "a window that is not far larger than its image", _is_modest(window)
        yield "a kernel that fits its window", weight.size > 0 and weight.shape[2:] == window.kernel
        whole = window.image[0] % weight.shape[1] == 0 and len(weight) % synapses.groups == 0
        yield "channels that divide into groups", whole
        stored = len(weight) * window.image[0] * math.prod(window.span)
        yield f"at most {MAX_SYNAPSES:,} weights, counting dilation", stored <= MAX_SYNAPSES
    if isinstance(synapses, Sparse):
        for places, size in (synapses.rows, target.size), (synapses.columns, source.size):
            inside = places.shape == weight.shape and _within(places, 0, size - 1, fixed=True)
            yield "synapses inside both layers", inside
    sizes = (synapses.size_in, synapses.size_out)
    yield f"weights that join '{source.name}' to it", sizes == (source.size, target.size)


def _within(values: Array, low: int, high: int, fixed: bool) -> bool:
    if not fixed:
        return values.dtype.kind in "if" and bool(np.isfinite(values).all())
    return (
        values.dtype.kind == "i" and low <= values.min(initial=0) <= values.max(initial=0) <= high
    )


def _fits(window: Window, size: int) -> bool:
    pairs = (window.kernel, window.stride, window.padding, window.dilation, window.out)
    return (
        len(window.image) == 3
        and all(len(pair) == 2 and max(pair) <= MAX_NEURONS for pair in pairs)
        and min(window.image + window.kernel + window.stride + window.dilation + window.out) > 0
        and min(window.padding) >= 0
        and math.prod(window.image) == size
        and max(window.span + window.padding_after) <= MAX_NEURONS
    )


def _is_modest(window: Window) -> bool:
    """Returns whether a window is small enough that a tiny file cannot take minutes to run."""
    return math.prod(window.span) <= max(16 * math.prod(window.image[1:]), MAX_PADDED_WINDOW)


def _always_reads(window: Window) -> bool:
    for axis in 0, 1:
        start = np.arange(window.out[axis]) * window.stride[axis] - window.padding[axis]
        skipped = np.maximum(0, -(start // window.dilation[axis]))
        first = start + skipped * window.dilation[axis]
        if ((skipped >= window.kernel[axis]) | (first >= window.image[1 + axis])).any():
            return False
    return True
