"""Restating a Program so that Lava's stock LIF and Conv can run it.

That neuron always clears v when it fires. So for any other rule the membrane moves to u, where
nothing clears it, and v only compares. A subtraction becomes a synapse onto the neuron itself.
The membrane then wraps where it would have saturated, and that is part of the new Program.
"""

from dataclasses import replace

import numpy as np

from neurodeploy.ir import (
    Array,
    Conv,
    Graph,
    Node,
    OneToOne,
    Population,
    Projection,
    Reset,
    State,
    compact,
    ranges,
    spread,
)
from neurodeploy.ir.widths import BYTE_MAX, DECAY_ONE, DRIVE_MAX, NEVER, STATE_MAX, STATE_UNIT
from neurodeploy.passes.quantizer.sums import USUAL_COUNT
from neurodeploy.targets.loihi.chip import holds_weights


def is_stock_neuron(node: Population, graph: Graph) -> bool:
    """Whether the stock LIF gives all that the graph reads of this population."""
    if node.threshold is None or (node.reset is Reset.ZERO and not node.v_reset.any()):
        return True
    # Reset a step late, or not at all with nothing kept: only a reader of v could tell.
    same_spikes = node.reset is Reset.ZERO_DELAYED and node.threshold.min() >= 0
    same_spikes |= node.reset is Reset.NONE and not node.beta.any()
    return bool(same_spikes) and not graph.is_read(node.name, "v")


def can_hold_in_u(node: Population, graph: Graph) -> bool:
    if node.threshold is None or node.alpha.any() or graph.is_read(node.name, "u"):
        return False
    if node.reset is Reset.SUBTRACT:  # u holds the membrane from before its reset
        return not graph.is_read(node.name, "v")
    delayed = node.reset is Reset.SUBTRACT_DELAYED and node.threshold.min() >= 0
    return bool(delayed) or node.reset is Reset.NONE


def restate(graph: Graph, scales: dict[str, Array]) -> tuple[Graph, dict[str, Array]]:
    """The graph, and its scales."""
    graph = replace(graph, nodes=tuple(_without_idle_threshold(n, graph) for n in graph.nodes))
    moved = {
        node.name
        for node in graph.populations
        if not is_stock_neuron(node, graph) and can_hold_in_u(node, graph)
    }
    doubled = {n.name for n in graph.populations if n.name not in moved and _wants_doubling(n)}

    def restated(node: Node) -> Node:
        if isinstance(node, State) and node.source in moved:
            return replace(node, variable="u")
        if isinstance(node, Population) and node.name in moved | doubled:
            return _hold_in_u(node) if node.name in moved else _doubled(node)
        return node

    states = {n.name for n in graph.nodes if isinstance(n, State) and n.source in doubled}
    outputs = [replace(o, scale=o.scale / (1 + (o.source in states))) for o in graph.outputs]
    scales = {name: each * (1 + (name in doubled | states)) for name, each in scales.items()}
    graph = replace(graph, nodes=tuple(map(restated, graph.nodes)), outputs=tuple(outputs))
    return _with_room_for(doubled, graph), scales


def _with_room_for(doubled: set[str], graph: Graph) -> Graph:
    """The input's limit is as high as the sums allowed, so it halves where they have doubled."""
    bounds, halved = ranges.signal_ranges(graph), replace(graph.input, limit=graph.input.limit // 2)
    if halved.limit < USUAL_COUNT or all(
        ranges.input_range(node.inputs, node.bias, bounds).peak <= STATE_MAX
        for node in graph.populations
        if node.name in doubled
    ):
        return graph
    return replace(graph, nodes=(halved, *graph.nodes[1:]))


def _without_idle_threshold(node: Node, graph: Graph) -> Node:
    """Spikes that reset nothing and that nothing reads would only force the membrane into u."""
    if not isinstance(node, Population) or node.reset is not Reset.NONE:
        return node
    return node if graph.is_heard(node.name) else replace(node, threshold=None)


def _wants_doubling(node: Population) -> bool:
    """A Conv's weights are even on the chip, and it has no exponent to halve them again."""
    odd = any(
        isinstance(each.synapses, Conv)
        and not each.exponent
        and not holds_weights(each.synapses.weight)
        for each in node.inputs
    )
    return odd and 2 * int(np.abs(node.drive).max()) <= DRIVE_MAX


def _doubled(node: Population) -> Population:
    return replace(
        node,
        inputs=tuple(replace(each, exponent=each.exponent + 1) for each in node.inputs),
        threshold=None if node.threshold is None else np.minimum(2 * node.threshold, NEVER),
        bias=2 * node.bias,
        drive=2 * node.drive,
        v_reset=2 * node.v_reset,
    )


def _hold_in_u(node: Population) -> Population:
    assert node.threshold is not None
    taken = spread(node.threshold // STATE_UNIT, node.size).astype(np.int64)
    if node.reset is Reset.SUBTRACT:  # taken before the leak, so it leaks too
        taken = np.rint(taken * spread(node.beta, node.size) / DECAY_ONE).astype(np.int64)
    loops = []
    for exponent in (0, 7, 14) if node.reset is not Reset.NONE else ():  # 8-bit pieces
        piece = -np.sign(taken) * ((np.abs(taken) >> exponent) & BYTE_MAX)
        if piece.any():
            loops.append(
                Projection(node.name, OneToOne(piece.astype(np.int8)), 1, exponent, "reset")
            )
    bias = spread(node.bias, node.size) + spread(node.drive, node.size) // STATE_UNIT
    zero = np.zeros(1, np.int32)
    return replace(
        node,
        inputs=(*node.inputs, *loops),
        alpha=node.beta,
        beta=zero,
        bias=compact(bias, node.shape),
        drive=zero,
        reset=Reset.ZERO,
    )
