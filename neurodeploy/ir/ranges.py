"""Worst-case bounds on a Program's integers, for any input that it accepts."""

from dataclasses import dataclass, replace

import numpy as np

from neurodeploy.ir.graph import Graph, Input, Max, Node, Population, Projection, State
from neurodeploy.ir.synapses import Array
from neurodeploy.ir.widths import DECAY_ONE, STATE_MAX, STATE_UNIT


@dataclass(frozen=True)
class Range:
    low: float
    high: float

    @property
    def peak(self) -> float:
        return max(-self.low, self.high)


SPIKES = Range(0, 1)


def projection_range(projection: Projection, source: Range) -> Range:
    """Bounds on every partial sum of the projection, before and after its shift."""
    synapses = projection.synapses
    weight = synapses.weight
    if weight.dtype.kind == "i":
        weight = weight.astype(np.int32, copy=False)
    up, down = synapses.totals(np.maximum(weight, 0)), synapses.totals(np.minimum(weight, 0))
    gain = 2.0 ** max(projection.exponent, 0)
    low, high = float(source.low), float(source.high)
    return Range(gain * (up * low + down * high).min(), gain * (up * high + down * low).max())


def input_range(inputs: tuple[Projection, ...], bias: Array, known: dict[str, Range]) -> Range:
    parts = [projection_range(projection, known[projection.source]) for projection in inputs]
    return Range(
        sum(part.low for part in parts) + min(float(bias.min()), 0),
        sum(part.high for part in parts) + max(float(bias.max()), 0),
    )


def signal_range(node: Node, known: dict[str, Range]) -> Range:
    if isinstance(node, Input):
        return Range(0 if node.scale is None else -node.limit, node.limit)
    if isinstance(node, Population):
        return SPIKES
    if isinstance(node, State):
        return Range(-(STATE_MAX + 1) >> node.shift, (STATE_MAX + 1) >> node.shift)
    if isinstance(node, Max):
        return known[node.source]
    return input_range(node.inputs, node.bias, known)


def signal_ranges(graph: Graph) -> dict[str, Range]:
    """Bounds on every node's signal. Each range holds zero."""
    known = {node.name: SPIKES for node in graph.populations}
    for node in graph.nodes:
        known[node.name] = signal_range(node, known)
    return known


def network_ranges(network: Graph) -> dict[str, Range]:
    """The same before quantization, where the input could be anything."""
    unknown = replace(network.input, limit=STATE_MAX, scale=1.0)
    return signal_ranges(replace(network, nodes=(unknown, *network.nodes[1:])))


def state_peaks(node: Population, bounds: dict[str, Range]) -> tuple[float, float]:
    """Of |u| and |v|, if neither wrapped nor saturated."""
    u = _settled(STATE_UNIT * input_range(node.inputs, node.bias, bounds).peak, node.alpha)
    step = u + np.abs(node.drive).max()
    if node.threshold is not None and node.reset.startswith("subtract"):
        step += 2 * np.abs(node.threshold).max()  # the guarded rule takes it off and puts it back
    return u, max(_settled(step, node.beta), np.abs(node.v_reset).max())


def _settled(step: float, kept: Array) -> float:
    """The most that a leaky sum of such steps can reach."""
    lost = 1 - int(kept.max()) / DECAY_ONE
    return step / lost if lost else np.inf
