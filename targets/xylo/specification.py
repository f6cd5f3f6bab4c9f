"""A program as the dictionary that Rockpool's `config_from_specification` takes."""

from typing import NamedTuple

import numpy as np

from neurodeploy.ir import Array, Graph, Population, State, spread
from neurodeploy.targets.xylo.neuron import XYLO, dash_of
from neurodeploy.targets.xylo.placement import Placement


class Readback(NamedTuple):
    """Where the chip shows a signal."""

    record: str  # Rockpool's name for the recording
    start: int
    stop: int
    latency: int  # steps by which it trails the input


def reading(placement: Placement, name: str) -> Readback:
    node = placement.graph.by_name[name]
    layer = placement.graph.by_name[node.source] if isinstance(node, State) else node
    assert isinstance(layer, Population)
    record = {"u": "Isyn", "v": "Vmem"}[node.variable] if isinstance(node, State) else "Spikes"
    record += "_out" * (layer in placement.outputs)
    place = placement.places[layer.name]
    return Readback(record, place.start, place.stop, layer.kind.head_start)


def specification(graph: Graph, reached: int, read: int) -> dict[str, Array]:
    """The input feeds at most the first `reached` hidden neurons, and the outputs read at most the
    last `read`. A chip needs an output neuron, so a program that has none gets an idle one."""
    placement = Placement(graph)
    hidden, outputs = placement.neurons, max(placement.output_neurons, 1)
    shapes = {"in": (graph.input.size, hidden), "rec": (hidden, hidden), "out": (hidden, outputs)}
    weights = {matrix: np.zeros(shape, np.int64) for matrix, shape in shapes.items()}
    found = {f"weight_shift_{matrix}": np.array(0) for matrix in shapes}
    for node in graph.populations:
        for each in node.inputs:
            matrix = placement.matrix_of(node, each)
            place = placement.places[each.source], placement.places[node.name]
            weights[matrix][place] = each.synapses.weight.T
            found[f"weight_shift_{matrix}"] = np.array(each.exponent)
    found |= _neurons(placement.hidden, "") | _neurons(placement.outputs, "_out")
    return found | {
        "weights_in": weights["in"][:, :reached, None],
        "weights_rec": weights["rec"][:, :, None],
        "weights_out": weights["out"][-read:],
        "dash_syn_2": found["dash_syn"],
        "bias_hidden": found["bias"],  # A board takes this key, and Rockpool's simulator the other.
        "aliases": np.zeros((hidden, 0), np.int64),
    }


def _neurons(layers: list[Population], suffix: str) -> dict[str, Array]:
    def joined(name: str, default: int) -> Array:
        lacking = np.array([default])
        each = [spread(node.parameters.get(name, lacking), node.size) for node in layers]
        return np.concatenate(each or [lacking]).astype(np.int64)

    half = XYLO.decay_one // 2
    return {
        f"dash_syn{suffix}": dash_of(joined("alpha", half) / XYLO.decay_one).astype(np.int64),
        f"dash_mem{suffix}": dash_of(joined("beta", half) / XYLO.decay_one).astype(np.int64),
        f"threshold{suffix}": joined("threshold", XYLO.state_max),
        f"bias{suffix}": joined("drive", 0),
    }
