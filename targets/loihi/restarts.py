"""Starting from rest without the host: between samples, and at the beginning of a stream.

LIFReset clears u and v, but no spike in flight. So a layer whose spikes are read late is inhibited
in the last steps of each period, which are padding. A stream has no reset at all, and there a
layer's bias would run before the first input reaches it.
"""

from dataclasses import dataclass, replace
from math import ceil, log

import numpy as np

from neurodeploy.ir import Array, Graph, Input, Population, State, Sum, ranges, spread
from neurodeploy.ir.graph import sources
from neurodeploy.ir.widths import INT32_MAX
from neurodeploy.targets.loihi.chip import SUM_MAX, VTH_MAX
from neurodeploy.targets.loihi.stock import is_stock_neuron
from neurodeploy.targets.loihi.widths import DECAY_ONE, STATE_MAX, STATE_UNIT

MAX_SILENT_STEPS = 20  # each takes a timer and a connection
MAX_FADING_STEPS = 1024
FADED = 128  # units of weight that the input may have left in u


@dataclass(frozen=True)
class Silence:
    steps: int
    inhibition: int  # in units of weight


@dataclass(frozen=True)
class Silences:
    layers: dict[str, Silence]
    padding: int  # steps without input that must follow a sample


def plan_silences(graph: Graph) -> Silences | None:
    """Returns how to silence each layer, or None if one cannot be shown to stay silent."""
    if not any(each.longest for _, each in graph.projections()):
        return Silences({}, 0)
    no_input = Input(graph.input.name, graph.input.shape)
    loud = ranges.signal_ranges(graph)
    quiet = ranges.signal_ranges(replace(graph, nodes=(no_input, *graph.nodes[1:])))
    relayed = sum(  # the steps for which the input may go on in sums
        each.longest
        for _, each in graph.projections()
        if not isinstance(graph.by_name[each.source], Population)
    )
    silent = dict.fromkeys(graph.by_name, 0)  # each node's steps without a signal
    for _, each in graph.projections():
        silent[each.source] = max(silent[each.source], each.longest)
    layers, padding = {}, 0
    for node in reversed(graph.nodes):
        steps = upstream = silent[node.name]
        if steps and (isinstance(node, State) or (isinstance(node, Sum) and node.bias.any())):
            return None
        if steps and isinstance(node, Population):
            # Where inhibition cannot outweigh what the sources may send, they fall silent too.
            alone = dict.fromkeys(quiet, ranges.Range(0, 0)) | {node.name: ranges.SPIKES}
            found = _inhibition(node, graph, steps, loud, quiet)
            if not (held := found or _inhibition(node, graph, steps, loud, alone)):
                return None
            layers[node.name], upstream = Silence(steps, held[0]), 0 if found else steps + held[1]
            padding = max(padding, relayed + held[1] + steps)
        reads = [(each.source, each.longest) for each in getattr(node, "inputs", ())]
        for source, delay in reads or sources(node):
            if upstream and source != node.name:
                silent[source] = max(silent[source], upstream + delay)
    return Silences(layers, max(padding, silent[graph.input.name]))


def _inhibition(
    node: Population,
    graph: Graph,
    steps: int,
    loud: dict[str, ranges.Range],
    quiet: dict[str, ranges.Range],
) -> tuple[int, int] | None:
    """Returns what keeps v from rising, and the steps that u needs to fade from `loud` to
    `quiet`."""
    kept = float(node.alpha.max()) / DECAY_ONE
    if node.threshold is None or node.threshold.min() < 0 or not is_stock_neuron(node, graph):
        return None
    if kept == 1 or steps > MAX_SILENT_STEPS:
        return None
    gain = 1 / (1 - kept)
    during, after = (ranges.input_range(node.inputs, node.bias, each) for each in (loud, quiet))
    left = min(during.peak * gain, INT32_MAX / STATE_UNIT) if kept and during != after else 0
    fading = ceil(log(FADED / left, kept)) if left > FADED else 0
    left = min(left, FADED)
    inhibition = ceil(after.high * gain + left + max(int(node.drive.max()), 1) / STATE_UNIT)
    fits = inhibition - after.low <= SUM_MAX and fading <= MAX_FADING_STEPS
    wraps = after.peak * gain + left + inhibition * min(steps, gain) > VTH_MAX
    return (inhibition, fading) if fits and not wraps else None


def wound_back(node: Population, graph: Graph, steps: int) -> list[Array]:
    """Returns, as entry n, a v from which the drive alone leads to 0 in n steps without a spike.

    The list ends early where there is no such v.
    """
    beta, drive = (spread(each, node.size).astype(np.int64) for each in (node.beta, node.drive))
    threshold = STATE_MAX if node.threshold is None else spread(node.threshold, node.size)
    found = [np.zeros(node.size, np.int64)]
    while len(found) <= steps and (np.where(beta, found[-1], drive) <= threshold).all():
        leaked = np.where(beta, found[-1] - drive, 0)
        v = np.sign(leaked) * -(-np.abs(leaked) * DECAY_ONE // np.maximum(beta, 1))
        # Other rules reset a v that starts above the threshold.
        if np.abs(v).max() > STATE_MAX or not (
            is_stock_neuron(node, graph) or (v <= threshold).all()
        ):
            break
        found.append(v)
    return found
