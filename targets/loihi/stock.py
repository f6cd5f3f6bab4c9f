"""Restating a Program so that Lava's stock LIF can run it.

That neuron always clears v when it fires. So for any other rule the membrane moves to u, where
nothing clears it, and v only compares. A subtraction becomes a synapse onto the neuron itself.
The membrane then wraps where it would have saturated, and that is part of the new Program.
"""

from dataclasses import replace

import numpy as np

from neurodeploy.ir import (
    Graph,
    Node,
    OneToOne,
    Population,
    Projection,
    Reset,
    State,
    compact,
    spread,
)
from neurodeploy.ir.widths import BYTE_MAX, DECAY_ONE, STATE_UNIT


def is_stock_neuron(node: Population, graph: Graph) -> bool:
    """Whether the stock LIF gives all that the graph reads of this population."""
    if node.threshold is None or (node.reset is Reset.ZERO and not node.v_reset.any()):
        return True
    # Reset a step late, or not at all with nothing kept: only a reader of v could tell.
    same_spikes = node.reset is Reset.ZERO_DELAYED and node.threshold.min() >= 0
    same_spikes |= node.reset is Reset.NONE and not node.beta.any()
    return bool(same_spikes) and not _is_read(node, graph, "v")


def can_hold_in_u(node: Population, graph: Graph) -> bool:
    if node.threshold is None or node.alpha.any() or _is_read(node, graph, "u"):
        return False
    if node.reset is Reset.SUBTRACT:  # u holds the membrane from before its reset
        return not _is_read(node, graph, "v")
    delayed = node.reset is Reset.SUBTRACT_DELAYED and node.threshold.min() >= 0
    return bool(delayed) or node.reset is Reset.NONE


def use_stock_neurons(graph: Graph) -> Graph:
    moved = {
        node.name
        for node in graph.populations
        if not is_stock_neuron(node, graph) and can_hold_in_u(node, graph)
    }

    def restate(node: Node) -> Node:
        if isinstance(node, State) and node.source in moved:
            return replace(node, variable="u")
        return _hold_in_u(node) if isinstance(node, Population) and node.name in moved else node

    return replace(graph, nodes=tuple(map(restate, graph.nodes)))


def _is_read(node: Population, graph: Graph, variable: str) -> bool:
    return any(
        isinstance(each, State) and (each.source, each.variable) == (node.name, variable)
        for each in graph.nodes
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
