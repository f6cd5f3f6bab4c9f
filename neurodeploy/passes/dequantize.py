"""A program's integers back in the model's units."""

from dataclasses import replace

import numpy as np

from neurodeploy.ir import (
    Array,
    Graph,
    Input,
    Node,
    Population,
    Projection,
    State,
    Sum,
    compact,
    spread,
)
from neurodeploy.neurons.kind import FACTORS, Unit
from neurodeploy.passes.quantize import signal_scale
from neurodeploy.passes.quantizer.layer import by_output


def dequantize(graph: Graph, scales: dict[str, Array]) -> Graph:
    outputs = [
        replace(o, scale=o.scale * signal_scale(graph.by_name[o.source], scales), gains=())
        for o in graph.outputs
    ]
    return Graph(
        tuple(in_floats(node, graph, scales) for node in graph.nodes), tuple(outputs), graph.dt_s
    )


def weight_step(
    node: Node, projection: Projection, graph: Graph, scales: dict[str, Array]
) -> Array:
    """Returns what 1 in a projection's integer weights is worth, shaped to multiply them."""
    source = signal_scale(graph.by_name[projection.source], scales)
    return (source * 2.0**projection.exponent / by_output(projection, scales[node.name])).astype(
        np.float32
    )


def in_floats(node: Node, graph: Graph, scales: dict[str, Array]) -> Node:
    if isinstance(node, Input):
        return Input(node.name, node.shape)
    if isinstance(node, State):
        return replace(node, shift=0)
    if not isinstance(node, Sum | Population):
        return node

    assert graph.arithmetic
    arithmetic = graph.arithmetic

    def unscaled(values: Array, unit: int = arithmetic.unit) -> Array:
        each = spread(values, node.size) / (unit * spread(scales[node.name], node.size))
        return compact(each.astype(np.float32), node.shape)

    inputs = []
    for projection in node.inputs:
        weight = projection.synapses.weight * weight_step(node, projection, graph, scales)
        inputs.append(replace(projection.with_weight(weight), exponent=0))
    node = replace(node, inputs=tuple(inputs), bias=unscaled(node.bias, 1))
    if isinstance(node, Sum):
        return node
    decays = {k: v / unit.one(arithmetic) for unit in FACTORS for k, v in node.named(unit).items()}
    levels = node.named(Unit.STATE, Unit.THRESHOLD, Unit.DRIVE)
    parameters = node.parameters | decays | {name: unscaled(each) for name, each in levels.items()}
    return node.having(**{name: each.astype(np.float32) for name, each in parameters.items()})
