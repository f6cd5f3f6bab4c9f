"""Scaling and limiting the signals, so that no input can take a sum past 32 bits."""

from dataclasses import replace

import numpy as np

from neurodeploy.ir import Conv, Graph, Input, Max, Population, State, Sum, ranges
from neurodeploy.ir.widths import BYTE_MAX, MAX_INPUT
from neurodeploy.neurons.arithmetic import Arithmetic
from neurodeploy.passes.quantizer.calibration import Calibration

SUM_BUDGET = 0.9 * 2**30  # Lava sums doubled weights in 32 bits
USUAL_COUNT = 255  # room for counts this large comes before weights wider than 8 bits


def scaled_input(network: Graph, data: Calibration | None, arithmetic: Arithmetic) -> Input:
    """Returns the input with its scale, and the least limit that the weights must allow."""
    node = network.input
    room, peak = min(_largest_signal(network, node.name), MAX_INPUT), data.peak if data else 1
    scale, wanted = node.scale, max(USUAL_COUNT, 4 * peak)
    if data and not scale and (data.is_signed or not data.is_whole or peak > room):
        finest = min(2**arithmetic.input_bits, room / 4)
        best = finest / peak
        if arithmetic.max_exponent:  # Spare bits keep outliers from taking the other values' own.
            best = max(best, min(finest / data.ordinary_peak, room / (2 * peak)))
        scale = 1.0 if data.is_whole and peak <= room else float(2 ** np.floor(np.log2(best)))
        wanted = 4 * peak * scale
    return replace(node, limit=max(int(min(wanted, room)), 1), scale=scale)


def state_shift(network: Graph, node: State, arithmetic: Arithmetic) -> int:
    """Returns the low bits that a state must drop before other layers can sum it."""
    if not network.readers(node.name):
        return 0
    return max(int(np.ceil(np.log2(arithmetic.never / _largest_signal(network, node.name)))), 0)


def largest_weight(fan_in: float, source_peak: float, top: int) -> int:
    """Returns the largest integer weight that the width allows and whose sum fits."""
    return int(np.clip(SUM_BUDGET / max(fan_in * source_peak, 1) - 1, 1, top))


def with_widest_input(graph: Graph) -> Graph:
    """Returns the graph with the largest input limit at which no sum can overflow."""
    provisional = ranges.signal_ranges(graph)
    for limit in (2**bits - 1 for bits in range(15, 0, -1)):
        if limit <= graph.input.limit:
            break
        wider = replace(graph, nodes=(replace(graph.input, limit=limit), *graph.nodes[1:]))
        if _fits(wider, provisional):
            return wider
    return graph


def _fits(graph: Graph, known_to_fit: dict[str, ranges.Range]) -> bool:
    assert graph.arithmetic
    bounds, most = ranges.signal_ranges(graph), graph.arithmetic.state_max
    for node in graph.nodes:
        if not isinstance(node, Sum | Population):
            continue
        grown = [p for p in node.inputs if bounds[p.source] != known_to_fit[p.source]]
        convs = [p for p in grown if isinstance(p.synapses, Conv) and p.exponent >= 0]
        if any(ranges.projection_range(p, bounds[p.source]).peak > most for p in convs):
            return False  # A device may sum a convolution in no more bits than a state has.
        if grown and ranges.input_range(node.inputs, node.bias, bounds).peak > SUM_BUDGET:
            return False
    return True


def _largest_signal(network: Graph, name: str) -> float:
    """Returns the largest value of a signal that 8-bit weights can sum."""
    return SUM_BUDGET / ((BYTE_MAX + 1) * max(_copies(network, name), 1))


def _copies(network: Graph, name: str) -> float:
    """Returns the most copies of a signal that one neuron adds up, counting those through sums."""
    most = [_copies(network, n.name) for n in network.readers(name) if isinstance(n, Max)]
    for node, projection in network.projections():
        if projection.source == name:
            synapses = projection.synapses
            if isinstance(node, Sum):
                count = synapses.totals(np.abs(synapses.weight)).max() * _copies(network, node.name)
            else:
                count = synapses.totals(synapses.weight != 0).max() * len(node.inputs)
            most.append(float(count))
    return max(most, default=0)
