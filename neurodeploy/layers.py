"""Looking inside a program, under the user's own layer names."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.ir import Array, Graph, Population, Projection, Reset, Shape, Sparse, State, spread
from neurodeploy.ir.widths import DECAY_ONE, STATE_UNIT
from neurodeploy.support.wording import first_few, shape_text, span
from neurodeploy.targets.compiled import Compiled


@dataclass(frozen=True, repr=False)
class Record:
    """A layer's activity, as (samples, steps, *shape)."""

    spikes: Array | None  # None for a layer that has no threshold in the program
    membrane: Array  # at the end of each step, in the model's units

    def __repr__(self) -> str:
        spikes = "no threshold" if self.spikes is None else f"{self.spikes.sum():,} spikes"
        return f"<Record of shape {self.membrane.shape}: {spikes}>"


@dataclass(frozen=True, repr=False)
class Weights:
    name: str  # of the user's layer, or else of the layer that it reads
    values: Array  # integers, in PyTorch's layout; a SciPy matrix (out, in) if they are listed
    exponent: int  # their sum is multiplied by 2**exponent
    input_scale: Array  # so many units of what they read stand for 1; for spikes and counts, 1

    def __repr__(self) -> str:
        values = f"{shape_text(self.values.shape)}, {span(self.values)}"
        return f"<Weights {self.name!r}: {values}, exponent {self.exponent}>"


@dataclass(frozen=True, repr=False)
class Neurons:
    """A layer's integers. Each array has one value for the layer, each channel or each neuron."""

    shape: Shape
    reset: str
    weights: tuple[Weights, ...]
    scale: Array  # so many units of weight stand for 1 in the model
    threshold: Array | None  # in units of weight
    decay: Array  # the 4096ths of the membrane that leak away in a step
    current_decay: Array  # the same for the current

    def __repr__(self) -> str:
        fires = "no threshold"
        if self.threshold is not None:
            fires = f"threshold {span(self.threshold)}, reset {self.reset}"
        fed = first_few(repr(each.name) for each in self.weights) or "nothing"
        return (
            f"<Neurons {shape_text(self.shape)}, fed by {fed}: scale {span(self.scale)}, "
            f"decay {span(self.decay)}, {fires}>"
        )


class Layers(dict[str, Neurons]):
    """By name. For any other name, it says where to look."""

    def __init__(self, nodes: Sequence[Population]) -> None:
        self._nodes = nodes

    def __missing__(self, name: Any) -> NoReturn:
        raise KeyError(f"The name is {_misnamed(name, self._nodes)}")

    def __repr__(self) -> str:
        return "\n".join(f"{name!r}: {layer}" for name, layer in self.items())


def layers_to_record(compiled: Compiled, given: Any, floats: bool) -> list[Population]:
    """From one name, several, or True for all."""
    nodes = (compiled.network if floats else compiled.graph).populations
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


def neurons_of(compiled: Compiled) -> Layers:
    def weights(p: Projection) -> Weights:
        values = p.synapses.matrix() if isinstance(p.synapses, Sparse) else p.synapses.weight
        spikes = isinstance(compiled.graph.origin(p.source), Population)
        scale = np.ones(1) if spikes else compiled.scales[p.source]
        return Weights(p.label or p.source, values.copy(), p.exponent, scale.copy())

    layers = Layers(compiled.graph.populations)
    for node in compiled.graph.populations:
        layers[node.name] = Neurons(
            node.shape,
            str(node.reset),
            tuple(map(weights, node.inputs)),
            compiled.scales[node.name].copy(),
            None if node.threshold is None else node.threshold // STATE_UNIT,
            DECAY_ONE - node.beta,
            DECAY_ONE - node.alpha,
        )
    return layers


def record_layers(
    compiled: Compiled,
    nodes: Sequence[Population],
    floats: bool,
    run: Callable[[Graph, list[str]], list[Array]],
) -> dict[str, Record]:
    """`run` gives the named signals of a graph that has a probe on each membrane."""
    graph = compiled.network if floats else compiled.graph
    probes = [_probe(node, compiled, floats) for node in nodes]
    watch = [node.name for node in (*nodes, *probes)]
    signals = dict(
        zip(watch, run(replace(graph, nodes=(*graph.nodes, *probes)), watch), strict=True)
    )
    records = {}
    for node, probe in zip(nodes, probes, strict=True):
        spikes, membrane = signals[node.name], signals[probe.name]
        if not floats:
            membrane = _in_model_units(compiled, node, spikes, membrane)
        shape = (*spikes.shape[:2], *node.shape)
        records[node.name] = Record(
            None if node.threshold is None else spikes.astype("u1").reshape(shape),
            membrane.astype("f4").reshape(shape),
        )
    return records


def _written(compiled: Compiled, node: Population) -> Population:
    """The layer in floats, before loihi/stock.py may have restated it for the stock neuron."""
    found = (compiled.tuned or compiled.network).by_name.get(node.name)
    return found if isinstance(found, Population) else node


def _probe(node: Population, compiled: Compiled, floats: bool) -> State:
    moved = not floats and _written(compiled, node).reset is not node.reset
    return State(f"{node.name}\0probe", node.shape, node.name, "u" if moved else "v")


def _in_model_units(compiled: Compiled, node: Population, spikes: Array, state: Array) -> Array:
    moved = Reset.SUBTRACT is _written(compiled, node).reset is not node.reset
    if moved and node.threshold is not None:  # u holds the membrane from before its reset
        state = state - spikes * spread(node.threshold, node.size)
    return state / (STATE_UNIT * spread(compiled.scales[node.name], node.size))
