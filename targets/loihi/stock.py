"""Restating a program so that Lava's stock LIF and Conv can run it.

That neuron always clears v when it fires. So for any other rule the membrane moves to u, where
nothing clears it, and v only compares. A subtraction becomes a synapse onto the neuron itself.
The membrane then wraps where it would have saturated, and that is part of the new Program.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from neurodeploy.ir import (
    Array,
    Conv,
    Graph,
    Node,
    OneToOne,
    Population,
    Projection,
    State,
    compact,
    ranges,
    spread,
)
from neurodeploy.ir.widths import BYTE_MAX
from neurodeploy.neurons.kind import Kind, Unit
from neurodeploy.neurons.lif import Integrator, Lif, Reset
from neurodeploy.neurons.step import Neuron, Term
from neurodeploy.passes.quantizer.sums import USUAL_COUNT
from neurodeploy.targets.loihi.chip import holds_weights
from neurodeploy.targets.loihi.widths import DECAY_ONE, LOIHI, NEVER, STATE_MAX, STATE_UNIT

STOCK_LIF = Lif(Reset.ZERO)


@dataclass(frozen=True)
class HeldInCurrent(Kind):
    """The stock neuron, standing in for a LIF that resets by the rule `written`."""

    written: Reset
    reset = STOCK_LIF.reset
    membrane_state = "u"

    @property
    def parameters(self) -> dict[str, Unit]:
        return STOCK_LIF.parameters

    def step(self, neuron: Neuron) -> tuple[Term, dict[str, Term]]:
        return STOCK_LIF.step(neuron)

    def membrane(self, state: Array, spikes: Array, parameters: dict[str, Array]) -> Array:
        """Returns the membrane after its reset. The current holds it from before."""
        return state - spikes * parameters["threshold"] * (self.written is Reset.SUBTRACT)


def is_stock_kind(node: Population) -> bool:
    resets_to_zero = node.kind == STOCK_LIF and not node.parameters["v_reset"].any()
    return resets_to_zero or isinstance(node.kind, Integrator | HeldInCurrent)


def clears_membrane(node: Population) -> bool:
    return node.kind in (STOCK_LIF, Lif(Reset.ZERO_DELAYED))


def is_stock_neuron(node: Population, graph: Graph) -> bool:
    """Returns whether the stock LIF gives all that the graph reads of this population."""
    # With a reset a step late, or with none and nothing kept, only a reader of v could tell.
    same_spikes = node.kind == Lif(Reset.ZERO_DELAYED) and node.parameters["threshold"].min() >= 0
    same_spikes |= node.kind == Lif(Reset.NONE) and not node.beta.any()
    return is_stock_kind(node) or (bool(same_spikes) and not graph.is_read(node.name, "v"))


def can_hold_in_u(node: Population, graph: Graph) -> bool:
    if not isinstance(node.kind, Lif) or node.alpha.any() or graph.is_read(node.name, "u"):
        return False
    if node.kind == Lif(Reset.SUBTRACT):  # u holds the membrane from before its reset.
        return not graph.is_read(node.name, "v")
    delayed = node.kind == Lif(Reset.SUBTRACT_DELAYED) and node.parameters["threshold"].min() >= 0
    return bool(delayed) or node.kind == Lif(Reset.NONE)


def written(graph: Graph) -> Graph:
    """Returns the graph with each membrane back in v. It may be in integers or in floats."""
    held = {n.name: n.kind.written for n in graph.populations if isinstance(n.kind, HeldInCurrent)}

    def moved(node: Node) -> Node:
        if isinstance(node, State) and node.source in held:
            return replace(node, variable="v")
        if not isinstance(node, Population) or node.name not in held:
            return node
        drive = node.bias * (graph.arithmetic.unit if graph.arithmetic else 1)
        inputs = tuple(each for each in node.inputs if not is_subtraction(each, node))
        node = node.having(alpha=node.beta, beta=node.alpha, drive=drive)
        return replace(node, inputs=inputs, kind=Lif(held[node.name]), bias=np.zeros(1, np.int32))

    return replace(graph, nodes=tuple(map(moved, graph.nodes)))


def is_subtraction(projection: Projection, node: Population) -> bool:
    return (projection.source, projection.label) == (node.name, "reset")


def restate(graph: Graph, scales: dict[str, Array]) -> tuple[Graph, dict[str, Array]]:
    """Returns the restated graph, and its scales."""
    graph = graph.map_populations(partial(_without_idle_threshold, graph))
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
    """Returns the graph with its input's limit halved where the sums have doubled."""
    bounds, halved = ranges.signal_ranges(graph), replace(graph.input, limit=graph.input.limit // 2)
    if halved.limit < USUAL_COUNT or all(
        ranges.input_range(node.inputs, node.bias, bounds).peak <= STATE_MAX
        for node in graph.populations
        if node.name in doubled
    ):
        return graph
    return replace(graph, nodes=(halved, *graph.nodes[1:]))


def _without_idle_threshold(graph: Graph, node: Population) -> Population:
    """Drops a threshold whose spikes reset and feed nothing, and would force v into u."""
    is_idle = node.kind == Lif(Reset.NONE) and not graph.is_heard(node.name)
    return replace(node, kind=Integrator()) if is_idle else node


def _wants_doubling(node: Population) -> bool:
    """Returns whether a Conv has odd weights, which the chip lacks, and no exponent to use."""
    odd = any(
        isinstance(each.synapses, Conv)
        and not each.exponent
        and not holds_weights(each.synapses.weight)
        for each in node.inputs
    )
    return odd and 2 * int(np.abs(node.drive).max()) <= LOIHI.drive_max


def _doubled(node: Population) -> Population:
    levels = node.named(Unit.STATE, Unit.DRIVE, Unit.THRESHOLD)
    node = node.having(**{name: np.minimum(2 * each, NEVER) for name, each in levels.items()})
    inputs = tuple(replace(each, exponent=each.exponent + 1) for each in node.inputs)
    return replace(node, inputs=inputs, bias=2 * node.bias)


def _hold_in_u(node: Population) -> Population:
    assert node.threshold is not None
    rule = Reset(node.kind.reset)
    taken = spread(node.threshold // STATE_UNIT, node.size).astype(np.int64)
    if rule is Reset.SUBTRACT:  # taken before the leak, so it leaks too
        taken = np.rint(taken * spread(node.beta, node.size) / DECAY_ONE).astype(np.int64)
    loops = []
    for exponent in (0, 7, 14) if node.kind.resets else ():  # 8-bit pieces
        piece = -np.sign(taken) * ((np.abs(taken) >> exponent) & BYTE_MAX)
        if piece.any():
            loops.append(
                Projection(node.name, OneToOne(piece.astype(np.int8)), 1, exponent, "reset")
            )
    bias = spread(node.bias, node.size) + spread(node.drive, node.size) // STATE_UNIT
    parameters = {"alpha": node.beta, "threshold": node.threshold}
    inputs, kind = (*node.inputs, *loops), HeldInCurrent(rule)
    return Population(node.name, node.shape, inputs, kind, parameters, compact(bias, node.shape))
