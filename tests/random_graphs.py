"""Seeded random Programs that reach for the corners: overflow, negative values and ties."""

from dataclasses import replace
from math import prod

import numpy as np

from neurodeploy import NeurodeployError
from neurodeploy.ir import (
    Conv,
    Dense,
    Graph,
    Input,
    Max,
    OneToOne,
    Output,
    Population,
    Projection,
    Sparse,
    State,
    Sum,
    Window,
)
from neurodeploy.ir.delays import with_delays
from neurodeploy.ir.verify import verify
from neurodeploy.neurons.coupled import SWITCHES, TERMS, VARIABLES, Coupled
from neurodeploy.neurons.kind import Unit
from neurodeploy.neurons.lif import Integrator, Lif, Reset
from neurodeploy.targets.loihi.widths import LOIHI


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def random_window(rng, image, pooling=False):
    while True:
        kernel = tuple(rng.integers(1, 4, 2).tolist())
        stride = tuple(rng.integers(1, 3, 2).tolist())
        padding = tuple(int(rng.integers(k // 2 + 1 if pooling else 3)) for k in kernel)
        dilation = (1, 1) if pooling else pick(rng, (1, 1), (1, 1), (2, 1), (1, 2))
        if not pooling and rng.random() < 0.2:
            stride, padding = (1, 1), "same"
        window = Window.over(image, kernel, stride, padding, dilation)
        if min(window.out) > 0:
            return window


def random_synapses(rng, source, shape, peak, wide):
    """Synapses from `source`, and the shape that they give (`shape`, if there is one)."""

    def weights(*size):
        return rng.integers(pick(rng, -peak - 1, -peak // 2, 0), peak + 1, size).astype(np.int16)

    if len(source.shape) == 3 and rng.random() < 0.7 and (shape is None or shape == source.shape):
        channels = source.shape[0]
        groups = pick(rng, 1, 1, channels, 2 - channels % 2)
        out = channels if shape else pick(rng, channels, groups * pick(rng, 1, 3, 4, wide))
        window = random_window(rng, source.shape)
        if shape:
            window = Window.over(source.shape, window.kernel, padding="same")
        conv = Conv(weights(out, channels // groups, *window.kernel), window)
        return conv, conv.out_image
    shape = shape or pick(rng, source.shape, (int(rng.integers(1, 9 * wide)),), (2, 3, 4))
    size = prod(shape)
    if size == source.size and rng.random() < 0.6:
        return OneToOne(pick(rng, weights(size), weights(1).repeat(size))), shape
    if rng.random() < 0.25 or size * source.size > 10**6:
        places = np.unique(rng.integers(0, size * source.size, 3 * size))
        rows, columns = np.divmod(places, source.size)
        return Sparse(weights(len(rows)), rows, columns, source.size, size), shape
    return Dense(weights(size, source.size)), shape


def random_population(rng, name, shape, inputs, peak):
    def parameter(*choices):
        length = pick(rng, 1, 1, shape[0], prod(shape))
        return rng.choice(choices, length).astype(np.int32)

    reset = pick(rng, *Reset)
    threshold = 64 * parameter(0, 1, peak, 2 * peak, 3 * peak, pick(rng, 2, -3))
    keeps_current = rng.random() < 0.4
    beta = pick(rng, parameter(4096), parameter(0, 2048, 3686, 4095, 4096))
    kind = Integrator() if reset is Reset.NONE and rng.random() < 0.5 else Lif(reset)
    alpha, bias = parameter(0, 2000, 4096) * keeps_current, parameter(-2, 0, 3) * keeps_current
    drive = pick(rng, parameter(0), parameter(-300, 0, 64, 999, 4095 * 32))
    v_reset = parameter(-70, 0, 100) * (reset is Reset.ZERO and rng.random() < 0.3)
    levels = {"threshold": threshold, "drive": drive, "v_reset": v_reset}
    return Population(name, shape, inputs, kind, {"alpha": alpha, "beta": beta, **levels}, bias)


def coupled(rng, node, peak):
    """The same layer with a random choice of the general neuron's terms."""
    names = VARIABLES[: pick(rng, 1, 2, 2, 3)]
    usable = [k for k in TERMS if not (set(VARIABLES) - set(names)) & set(k.split("_"))]
    terms = {k for k in usable if rng.random() < 0.4} | {f"{s}_from_{s}" for s in names[1:]}
    terms |= {"v_input", *(each for each in SWITCHES if rng.random() < 0.4)}
    terms |= {"refractory"} if terms & {"silent", "deaf", "held"} else set()
    kind = Coupled(tuple(sorted(terms)))
    choices = {
        Unit.GAIN: (0, 16384, 15000, 8191, 300, -700, -9000, pick(rng, 12000, -32768, 32767)),
        Unit.STATE: (0, -64 * peak, 64 * peak, 5, -3000, 200 * peak),
        Unit.COUNT: (0, 1, 2, 3, pick(rng, 4, 2**16)),
    }
    values = {
        name: rng.choice(choices[unit], pick(rng, 1, node.shape[0], node.size)).astype(np.int32)
        for name, unit in kind.parameters.items()
        if unit in choices
    }
    return replace(node, kind=kind, parameters=node.parameters | values)


def with_own_delays(rng, projection):
    shape = projection.synapses.weight.shape
    if len(shape) == 4 or rng.random() < 0.4:
        return projection
    shape = pick(rng, shape, (1, shape[1]), (shape[0], 1)) if len(shape) == 2 else shape
    steps = projection.delay + rng.integers(pick(rng, 2, 5, 12), size=shape)
    return with_delays(projection, steps)


def random_graph(rng, layers, wide, long_cycles, modern):
    image = (pick(rng, 1, 2, 3), int(rng.integers(3, 4 + wide // 2)), int(rng.integers(3, 9)))
    shape = pick(rng, image, image, (int(rng.integers(1, 9 * wide)),))
    nodes = [Input("input", shape, limit=pick(rng, 255, 1023), scale=pick(rng, None, None, 1.0))]
    readable = list(nodes)
    for index in range(layers):
        name, source = f"layer{index}", readable[-1]
        kind = pick(rng, *[Population] * 4, Sum, Max)
        if kind is Max and len(source.shape) == 3:
            window = random_window(rng, source.shape, pooling=True)
            nodes.append(Max(name, (source.shape[0], *window.out), source.name, window))
            readable.append(nodes[-1])
            continue
        peak = 1 if kind is Sum else pick(rng, 2, 127, 127, 127, 3000)
        inputs, shape = [], None
        for each in [source] + [pick(rng, *readable) for _ in range(pick(rng, 0, 0, 1, 2))]:
            synapses, shape = random_synapses(rng, each, shape, peak, wide)
            exponent = 0 if kind is Sum else pick(rng, 0, 0, 0, 0, -3, 2, 9)
            inputs.append(Projection(each.name, synapses, pick(rng, 0, 0, 0, 1, 3), exponent))
        inputs = [with_own_delays(rng, each) for each in inputs] if modern else inputs
        if kind is Sum:
            nodes.append(Sum(name, shape, tuple(inputs), np.array([pick(rng, 0, 0, 1)], np.int32)))
            readable.append(nodes[-1])
            continue
        node = random_population(rng, name, shape, tuple(inputs), peak)
        if modern and node.threshold is not None and rng.random() < 0.7:
            node = coupled(rng, node, peak)
        if node.threshold is not None and rng.random() < 0.35:
            loop = Projection(
                name, random_synapses(rng, node, shape, peak, wide)[0], pick(rng, 1, 1, 2)
            )
            loop = with_own_delays(rng, loop) if modern else loop
            node = replace(node, inputs=(*node.inputs, loop))
        nodes.append(node)
        if node.threshold is None or rng.random() < 0.4:
            nodes.append(
                State(f"{name}.state", shape, name, pick(rng, "v", "v", "u"), pick(rng, 0, 12))
            )
            if node.threshold is None or nodes[-1].shift:
                readable.append(nodes[-1])
        if node.threshold is not None:
            readable.append(node)
    spiking = [n for n in nodes if isinstance(n, Population) and n.threshold is not None]
    if long_cycles and len(spiking) > 1 and rng.random() < 0.3:
        early, late = spiking[0], spiking[-1]
        back = Projection(late.name, random_synapses(rng, late, early.shape, 127, wide)[0], 1)
        nodes[nodes.index(early)] = replace(early, inputs=(*early.inputs, back))
    shown = [n for n in nodes[1:] if not isinstance(n, Population) or n.threshold is not None]
    return Graph(
        tuple(nodes), tuple(Output(node.name, node.shape) for node in shown), arithmetic=LOIHI
    )


def random_program(seed, layers=4, wide=20, long_cycles=True, modern=False):
    """A legal graph that outputs every signal, and an input (samples, steps, size) for it.

    A `modern` one also has coupled neurons, and synapses with delays of their own.
    """
    rng = np.random.default_rng(seed)
    while True:
        graph = random_graph(rng, layers, wide, long_cycles, modern)
        try:
            verify(graph)
            break
        except NeurodeployError:
            continue
    size = (int(rng.integers(1, 6)), int(rng.integers(1, 20)), graph.input.size)
    top = pick(rng, 1, 1, 3, graph.input.limit)
    values = rng.integers(1 if graph.input.scale is None else -top, top + 1, size)
    return graph, values * (rng.random(size) < pick(rng, 0.05, 0.3, 1))


def watched(graph):
    return [output.source for output in graph.outputs]
