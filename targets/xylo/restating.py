"""Any float graph with the chip's neurons, and then with its decays and its timing."""

from dataclasses import replace

import numpy as np

from neurodeploy.ir import Array, Graph, Population, compact, spread
from neurodeploy.neurons.coupled import Coupled
from neurodeploy.targets.xylo.neuron import MOST_HIDDEN, MOST_OUTPUT, XyloNeuron, dash_of, decay_of
from neurodeploy.targets.xylo.placement import Placement
from neurodeploy.targets.xylo.wiring import Change, summed_gain, wired

COUNTING = Coupled(("most", "v_each", "v_input"))  # as Rockpool's and Sinabs' neurons are read
QUICKEST = 0.5  # of the currents. A dash of 0 would lose all input before it is felt.


def restated(graph: Graph) -> tuple[Graph, list[Change]]:
    """Returns the graph with Xylo's wiring and neurons, but its own decays, biases and `most`.
    Without changes, it is the same function."""
    changes: list[Change] = []
    graph = wired(graph, changes)
    hidden = Placement(graph).hidden
    graph = graph.map_populations(lambda node: _neuron(graph, node, node in hidden, changes))
    return graph, list(dict.fromkeys(changes))


def on_chip(graph: Graph) -> Graph:
    """Returns a restated graph as the chip would compute it, if its states were real numbers."""
    placement = Placement(graph)

    def placed(node: Population) -> Population:
        node = with_current(node, decay_of(dash_of(node.alpha).clip(1)))
        drive = _each(node, "drive") + spread(node.bias, node.size) * _gain(node, node.alpha)
        most = np.full(1, MOST_HIDDEN if node.name in hidden else MOST_OUTPUT, np.float32)
        node = node.having(beta=decay_of(dash_of(node.beta)), drive=_stored(node, drive), most=most)
        kind = XyloNeuron(node.threshold is not None, placement.latencies[node.name])
        return replace(node, kind=kind, bias=np.zeros(1, np.float32))

    hidden = {node.name for node in placement.hidden}
    return graph.map_populations(placed)


def with_current(node: Population, alpha: Array) -> Population:
    """Returns Xylo's neurons with another decay of the current, whose sum over time is the same."""
    return amplified(node, _gain(node, node.alpha) / _gain(node, alpha)).having(alpha=alpha)


def amplified(node: Population, gain: Array) -> Population:
    """Returns the layer with each neuron's weights and bias multiplied by its gain."""
    gain = spread(gain, node.size).astype(np.float32)
    inputs = tuple(each.with_weight(each.synapses.weight * gain[:, None]) for each in node.inputs)
    return replace(node, inputs=inputs, bias=_stored(node, spread(node.bias, node.size) * gain))


def _gain(node: Population, alpha: Array) -> Array:
    """Returns what Xylo's current adds up to, after one weight of 1."""
    return spread(alpha * summed_gain(alpha), node.size)


def _each(node: Population, name: str, default: float = 0) -> Array:
    return spread(node.parameters.get(name, np.full(1, default)), node.size)


def _stored(node: Population, values: Array) -> Array:
    return compact(values.astype(np.float32), node.shape)


def _neuron(graph: Graph, node: Population, is_hidden: bool, changes: list[Change]) -> Population:
    if isinstance(node.kind, XyloNeuron):
        return node
    fires = node.threshold is not None and (node.kind.resets or graph.is_heard(node.name))
    lacks = [_unlike(graph, node, is_hidden)] if fires or isinstance(node.kind, Coupled) else []
    alpha, beta = _each(node, "alpha").clip(0, 1), _each(node, "beta").clip(0, 1)
    gain = _each(node, "v_input", 1) * summed_gain(alpha)
    drive = _each(node, "drive") * _each(node, "v_input", 1)

    # Nothing resets a current, so it can be the membrane of a layer that has no reset.
    is_plain = not (alpha.any() or node.bias.any() or drive.any())
    if not node.kind.resets and (fires or is_plain) and not graph.is_read(node.name, "u"):
        gain, drive = gain * summed_gain(beta), drive * summed_gain(beta)
        alpha, beta = np.maximum(alpha, beta), np.zeros(1)
    if not alpha.all():
        lacks.append("takes its input at once, and the chip only through a current that decays")
    if has := next(filter(None, lacks), None):
        changes.append(Change(node.name, has, "has Xylo's neuron"))

    alpha = np.where(alpha > 0, alpha, QUICKEST)
    parameters = {"alpha": alpha, "beta": beta, "drive": drive, "most": _each(node, "most", 1)}
    if node.threshold is not None:  # The chip's neuron fires on a tie, and a LIF just above it.
        threshold = np.abs(node.threshold).astype(np.float32)
        threshold = threshold if "most" in node.parameters else np.nextafter(threshold, np.inf)
        parameters["threshold"] = np.where(node.threshold > 0, threshold, 1)
    stored = {name: _stored(node, spread(each, node.size)) for name, each in parameters.items()}
    node = replace(node, kind=XyloNeuron(fires), parameters=stored)
    return amplified(node, gain / _gain(node, alpha))


def _unlike(graph: Graph, node: Population, is_hidden: bool) -> str | None:
    """Returns how a layer's spikes or their reset differ from the chip's."""
    beta, threshold = _each(node, "beta"), _each(node, "threshold")
    counts = node.kind == COUNTING and np.allclose(_each(node, "v_each"), -beta * threshold)
    if is_hidden and _each(node, "most", 1).min() < MOST_HIDDEN:
        fires = "once" if node.most_spikes == 1 else f"{node.most_spikes} times"
        return f"fires at most {fires} in a step, and the chip up to {MOST_HIDDEN} times"
    if not (node.kind.reset == XyloNeuron().reset or counts) or beta.min() < 0 or beta.max() > 1:
        return f"{node.kind.peculiarity}, and the chip only subtracts its threshold at once"
    if counts and graph.is_read(node.name, "v"):
        return "shows its membrane from before the reset, and the chip from after it"
    return None if threshold.min() > 0 else "has a threshold of 0 or less"
