"""A program as the chain of stock layers that netx can hold, or the reasons why it is none."""

from dataclasses import dataclass, replace

import numpy as np

from neurodeploy.errors import NeurodeployError, refuse_all
from neurodeploy.ir import (
    Array,
    Conv,
    Dense,
    Graph,
    Max,
    Population,
    Projection,
    State,
    Sum,
    Synapses,
    compose,
    ranges,
    spread,
)
from neurodeploy.ir.widths import BYTE_MAX
from neurodeploy.targets.loihi.limits import MAX_GEOMETRY
from neurodeploy.targets.loihi.stock import STOCK_LIF, can_hold_in_u, is_stock_neuron
from neurodeploy.targets.loihi.widths import NEVER, STATE_MAX, STATE_UNIT, other_arithmetic

MAX_COPIES = 64
USE_LAVA = "Use --format lava."
USE_STOCK = "Compile with --target loihi2-stock."


@dataclass
class NetxLayer:
    """A netx layer as per-neuron arrays, with `threshold` and both biases in units of weight."""

    name: str
    synapses: Dense | Conv
    recurrent: Array | None
    alpha: Array
    beta: Array
    threshold: Array
    own_bias: Array
    synaptic_bias: Array  # must arrive through synapses, from inputs that are always on
    unit: int = 1  # of its weights and synaptic bias: 2 where the layer was doubled

    @property
    def size(self) -> int:
        return self.synapses.size_out


def to_chain(graph: Graph) -> tuple[list[NetxLayer], int]:
    """Returns the layers, and how many constant inputs of 1 must follow the real ones.

    A layer may gain helper neurons, which come after its own.
    """
    refuse_all(other_arithmetic(graph))
    layers: list[NetxLayer] = []
    problems = []
    previous, bounds = graph.input.name, ranges.signal_ranges(graph)
    for node in graph.nodes:
        if isinstance(node, Population | Max):
            try:
                layers.append(_layer(graph, node, previous, layers[-1] if layers else None, bounds))
            except NeurodeployError as problem:
                problems.append(f"Layer '{node.name}' {problem}")
            previous = node.name
    for output in graph.outputs:
        if not isinstance(graph.by_name[output.source], Population | Max | State):
            problems.append(f"Output '{output.source}' is no layer of neurons. {USE_LAVA}")
    refuse_all([each for each in problems if USE_STOCK not in each] or problems)  # no use trying
    constants = 0
    for index in reversed(range(len(layers))):
        layer = layers[index]
        if count := -(-int(np.abs(layer.synaptic_bias).max()) // BYTE_MAX):
            first = layer.synapses.size_in
            constants = 0 if index else count
            added = _add_neurons(layers[index - 1], count, always_on=True) if index else count
            weight = np.pad(layer.synapses.weight, [(0, 0), (0, added)])
            weight[:, first : first + count] = _pieces(layer.synaptic_bias, count)
            layer.synapses = Dense(weight)
    for index, layer in enumerate(layers):
        if isinstance(layer.synapses, Dense):
            if index:
                missing = layers[index - 1].size - layer.synapses.size_in
                layer.synapses = Dense(np.pad(layer.synapses.weight, [(0, 0), (0, missing)]))
            _split_self_weights(layer)
            _make_loadable(layer)
    return layers, constants


def _layer(
    graph: Graph,
    node: Population | Max,
    previous: str,
    before: NetxLayer | None,
    bounds: dict[str, ranges.Range],
) -> NetxLayer:
    if isinstance(node, Max):  # of spikes: a neuron that fires if any of them does
        if bounds[node.source] != ranges.SPIKES:
            raise NeurodeployError(f"takes the maximum of more than single spikes. {USE_LAVA}")
        pool = Projection(node.source, Conv.sum_pool(node.window))
        node = Population(node.name, node.shape, (pool,), STOCK_LIF, {})
    unit = 1
    if all(each.exponent == 1 for each in node.inputs) and not (node.bias % 2).any():
        inputs = tuple(replace(each, exponent=0) for each in node.inputs)
        node, unit = replace(node, inputs=inputs, bias=node.bias // 2), 2
    loops = [each for each in node.inputs if each.source == node.name]
    forward = tuple(each for each in node.inputs if each not in loops)
    if any(each.longest != 1 for each in loops):
        raise NeurodeployError(f"feeds back with a delay of more than one step. {USE_LAVA}")
    synapses = _from_previous(graph, forward, previous)
    if not is_stock_neuron(node, graph):
        remedy = "Replace it with neurodeploy finetune --target loihi2-stock."
        remedy = USE_STOCK if can_hold_in_u(node, graph) else remedy
        raise NeurodeployError(f"{node.kind.peculiarity}, which netx lacks. {remedy}")
    if (node.drive % STATE_UNIT).any() or any(each.exponent < 0 for each in node.inputs):
        raise NeurodeployError(f"has a bias or weights finer than netx stores. {USE_STOCK}")
    if (
        isinstance(synapses, Conv)
        and not loops
        and not node.bias.any()
        and _can_convolve(synapses, before)
    ):
        synapses = synapses.symmetric()
        synapses = synapses.plain() if synapses.groups > 127 else synapses  # Lava wraps it to int8
        peak = ranges.projection_range(Projection(previous, synapses), bounds[previous]).peak
        if unit * peak > STATE_MAX:
            raise NeurodeployError(f"may overflow the 24 bits of netx's convolution. {USE_STOCK}")
    elif max(synapses.size_in, node.size * bool(loops)) * node.size > compose.MAX_FOLDED:
        raise NeurodeployError(
            f"is too large for a dense layer, and no plain convolution. {USE_LAVA}"
        )
    else:
        synapses = Dense(_matrix(synapses))
    recurrent = np.sum([_matrix(_scaled(each)) for each in loops], axis=0) if loops else None
    between = np.zeros(1) if recurrent is None else recurrent - np.diag(np.diag(recurrent))
    if isinstance(synapses, Dense) and not all(
        -BYTE_MAX - 1 <= w.min() <= w.max() <= BYTE_MAX for w in (synapses.weight, between)
    ):
        raise NeurodeployError(
            f"has weights beyond 8 bits. {USE_STOCK} If it is, lower --weight-bits."
        )
    if recurrent is not None:
        copies = _copies(recurrent)
        if (
            copies > MAX_COPIES
            or (copies * node.size) * (synapses.size_in + copies * node.size)
            > 2 * compose.MAX_FOLDED
        ):
            raise NeurodeployError(
                f"subtracts {np.abs(np.diag(recurrent)).max():.0f} when it fires, far more than "
                f"one 8-bit weight holds. Lower --weight-bits. Or: {USE_LAVA}"
            )
    threshold = np.array([NEVER]) if node.threshold is None else node.threshold
    values = (node.alpha, node.beta, threshold // STATE_UNIT, node.drive // STATE_UNIT, node.bias)
    alpha, beta, threshold, own_bias, bias = (spread(each, node.size) for each in values)
    return NetxLayer(node.name, synapses, recurrent, alpha, beta, threshold, own_bias, bias, unit)


def _can_convolve(conv: Conv, before: NetxLayer | None) -> bool:
    window = conv.symmetric().window
    small = max(window.kernel + window.stride + window.padding + window.dilation) <= MAX_GEOMETRY
    return small and (before is None or getattr(before.synapses, "out_image", None) == window.image)


def _from_previous(graph: Graph, inputs: tuple[Projection, ...], previous: str) -> Synapses:
    """Returns one map from the layer before, with any pooling folded in."""
    if len(inputs) == 1 and not inputs[0].longest:
        source, synapses = graph.by_name[inputs[0].source], _scaled(inputs[0])
        if source.name == previous:
            return synapses
        if isinstance(source, Sum) and not source.bias.any():
            if folded := compose.compose(synapses, _from_previous(graph, source.inputs, previous)):
                return folded
            raise NeurodeployError(f"is too large once its pooling is folded in. {USE_LAVA}")
    raise NeurodeployError(
        "has a skip connection, a branch, a delay or a membrane among its inputs; netx holds only "
        f"chains of spikes. {USE_LAVA}"
    )


def _scaled(projection: Projection) -> Synapses:
    return replace(
        projection.synapses, weight=projection.synapses.weight * np.float32(2**projection.exponent)
    )


def _matrix(synapses: Synapses) -> Array:
    return synapses.weight if isinstance(synapses, Dense) else synapses.matrix().toarray()


def _pieces(values: Array, count: int) -> Array:
    """Returns (values, count): 8-bit parts that add up to each value."""
    return np.sign(values)[:, None] * np.clip(
        np.abs(values)[:, None] - BYTE_MAX * np.arange(count), 0, BYTE_MAX
    )


def _copies(recurrent: Array) -> int:
    return max(-(-int(np.abs(np.diag(recurrent)).max()) // BYTE_MAX), 1)


def _add_neurons(layer: NetxLayer, count: int, always_on: bool) -> int:
    """Adds neurons without inputs, that fire always or never. A convolution gains channels."""
    synapses = layer.synapses.plain() if isinstance(layer.synapses, Conv) else layer.synapses
    plane = synapses.size_out // len(synapses.weight)
    rows = -(-count // plane)
    weight = np.pad(synapses.weight, [(0, rows)] + [(0, 0)] * (synapses.weight.ndim - 1))
    layer.synapses, count = replace(synapses, weight=weight), rows * plane
    if layer.recurrent is not None:
        layer.recurrent = np.pad(layer.recurrent, (0, count))
    layer.alpha, layer.beta = (
        np.pad(each, (0, count), "edge") for each in (layer.alpha, layer.beta)
    )
    layer.threshold = np.pad(
        layer.threshold, (0, count), constant_values=0 if always_on else NEVER // STATE_UNIT
    )
    layer.own_bias = np.pad(layer.own_bias, (0, count), constant_values=int(always_on))
    layer.synaptic_bias = np.pad(layer.synaptic_bias, (0, count))
    return count


def _split_self_weights(layer: NetxLayer) -> None:
    """Shares a subtraction beyond 8 bits among copies of the neuron, which all fire together."""
    if layer.recurrent is None or (copies := _copies(layer.recurrent)) == 1:
        return
    pieces = _pieces(np.diag(layer.recurrent), copies)
    blocks = [np.diag(piece) for piece in pieces.T]
    blocks[0] += layer.recurrent - np.diag(np.diag(layer.recurrent))
    layer.recurrent = np.tile(np.hstack(blocks), (copies, 1))
    layer.synapses = Dense(np.tile(layer.synapses.weight, (copies, 1)))
    for name in "alpha", "beta", "threshold", "own_bias", "synaptic_bias":
        setattr(layer, name, np.tile(getattr(layer, name), copies))


def _make_loadable(layer: NetxLayer) -> None:
    """Mends a matrix that netx would corrupt, since it rescales each by its extremes.

    Two neurons that never fire, with the weights 127 and -127, leave it nothing to rescale.
    """
    parts = [layer.synapses.weight] + ([] if layer.recurrent is None else [layer.recurrent])
    if any(part.any() for part in parts) and all(
        part.min() >= 0 or part.max() > 0 for part in parts
    ):
        return
    _add_neurons(layer, 2, always_on=False)
    for part in layer.synapses.weight, layer.recurrent:
        if part is not None:
            part[-2:, 0] = BYTE_MAX, -BYTE_MAX
