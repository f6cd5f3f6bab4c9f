"""Looking inside a program, under the user's own layer names."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.ir import Array, Graph, Population, Projection, Shape, Sparse, State, spread
from neurodeploy.sim.trace import Trace
from neurodeploy.support.wording import first_few, shape_text, span


@dataclass(frozen=True, repr=False)
class Record:
    """A layer's activity, as (samples, steps, *shape)."""

    spikes: Array | None  # None for a layer that has no threshold in the program
    membrane: Array  # at the end of each step, in the model's units

    def __repr__(self) -> str:
        spikes = "no threshold" if self.spikes is None else f"{self.spikes.sum():,} spikes"
        return f"<Record of shape {self.membrane.shape}: {spikes}>"


@dataclass(frozen=True, repr=False)
class LayerWeights:
    name: str  # of the user's layer, or else of the layer that it reads
    values: Array  # integers, in PyTorch's layout; a SciPy matrix (out, in) if they are listed
    exponent: int  # their sum is multiplied by 2**exponent
    input_scale: Array  # so many units of what they read stand for 1; for spikes and counts, 1
    delays: Array  # in steps: one for all, or else an array that broadcasts against the values

    def __repr__(self) -> str:
        values = f"{shape_text(self.values.shape)}, {span(self.values)}"
        return f"<Weights {self.name!r}: {values}, exponent {self.exponent}>"


@dataclass(frozen=True, repr=False)
class Layer:
    """A layer's integers. Each array has one value for the layer, each channel or each neuron."""

    shape: Shape
    reset: str
    weights: tuple[LayerWeights, ...]
    scale: Array  # so many units of weight stand for 1 in the model
    threshold: Array | None  # in units of weight
    decay: Array  # what leaks from the membrane in a step; for Loihi, in 4096ths
    current_decay: Array  # the same for the current
    parameters: dict[str, Array]  # all that its step uses, in the units of its kind

    def __repr__(self) -> str:
        fires = "no threshold"
        if self.threshold is not None:
            fires = f"threshold {span(self.threshold)}, reset {self.reset}"
        fed = first_few(repr(each.name) for each in self.weights) or "nothing"
        return (
            f"<Neurons {shape_text(self.shape)}, fed by {fed}: scale {span(self.scale)}, "
            f"decay {span(self.decay)}, {fires}>"
        )


class Layers(dict[str, Layer]):
    """A program's layers by name. For any other name, it says where to look."""

    def __init__(self, nodes: Sequence[Population]) -> None:
        self._nodes = nodes

    def __missing__(self, name: Any) -> NoReturn:
        raise KeyError(f"The name is {_misnamed(name, self._nodes)}")

    def __repr__(self) -> str:
        return "\n".join(f"{name!r}: {layer}" for name, layer in self.items())


def layers_to_record(graph: Graph, given: Any) -> list[Population]:
    """Returns the layers that one name, several names, or True for all stand for."""
    nodes = graph.populations
    if given is None or isinstance(given, bool):
        return nodes if given else []
    is_several = isinstance(given, Iterable) and not isinstance(given, str)
    names = dict.fromkeys(map(str, given if is_several else [given]))
    layers = {node.name: node for node in nodes}
    if unknown := [name for name in names if name not in layers]:
        raise NeurodeployError(f"A name in record= is {_misnamed(unknown[0], nodes)}")
    return [layers[name] for name in names]


def _misnamed(name: Any, nodes: Sequence[Population]) -> str:
    said = f"{str(name)!r}. Choose {first_few((node.name for node in nodes), 12)}."
    for node in nodes:
        if any(each.label == name for each in node.inputs):
            return f"{said} The weights {name!r} are those of {node.name!r}."
    return said


def layers_of(graph: Graph, scales: dict[str, Array]) -> Layers:
    def weights(p: Projection) -> LayerWeights:
        values, delays = p.synapses.weight, p.steps
        if isinstance(p.synapses, Sparse):
            values = p.synapses.matrix()
            delays = replace(p.synapses, weight=delays).matrix() if delays.ndim else delays
        scale = np.ones(1) if isinstance(graph.origin(p.source), Population) else scales[p.source]
        return LayerWeights(p.label or p.source, values.copy(), p.exponent, scale.copy(), delays)

    assert graph.arithmetic
    layers, one = Layers(graph.populations), graph.arithmetic.decay_one
    for node in graph.populations:
        layers[node.name] = Layer(
            node.shape,
            str(node.kind.reset),
            tuple(map(weights, node.inputs)),
            scales[node.name].copy(),
            None if node.threshold is None else node.threshold // graph.arithmetic.unit,
            one - node.beta * one // node.kind.parameters["beta"].one(graph.arithmetic),
            one - node.alpha,
            {name: each.copy() for name, each in node.parameters.items()},
        )
    return layers


def record_layers(
    graph: Graph, scales: dict[str, Array], nodes: Sequence[Population], run: Callable[..., Trace]
) -> dict[str, Record]:
    """Runs the graph again, with a probe on the membrane of each of these layers."""
    probes = [State(f"{n.name}\0probe", n.shape, n.name, n.kind.membrane_state) for n in nodes]
    watch, records = [node.name for node in (*nodes, *probes)], {}
    signals = run(replace(graph, nodes=(*graph.nodes, *probes)), watch=watch).signals
    for node, spikes, state in zip(nodes, signals, signals[len(nodes) :], strict=False):
        parameters = {name: spread(each, node.size) for name, each in node.parameters.items()}
        membrane, shape = (
            node.kind.membrane(state, spikes, parameters),
            (*state.shape[:2], *node.shape),
        )
        if graph.arithmetic:
            membrane = membrane / (graph.arithmetic.unit * spread(scales[node.name], node.size))
        records[node.name] = Record(
            None if node.threshold is None else _narrow(spikes).reshape(shape),
            membrane.astype("f4").reshape(shape),
        )
    return records


def _narrow(spikes: Array) -> Array:
    return spikes.astype(np.min_scalar_type(int(spikes.max(initial=0))))
