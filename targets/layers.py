"""Looking inside a program, under the user's own layer names."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from neurodeploy.errors import check_choice
from neurodeploy.ir import Array, Graph, Population, State, spread
from neurodeploy.ir.widths import DECAY_ONE, STATE_UNIT
from neurodeploy.targets.compiled import Compiled


@dataclass(frozen=True)
class Record:
    """A layer's activity, as (samples, steps, *shape)."""

    spikes: Array
    membrane: Array  # at the end of each step, in the model's units


@dataclass(frozen=True)
class Weights:
    name: str  # of the user's layer, or else of the layer that it reads
    values: Array  # integers, in PyTorch's layout
    exponent: int  # their sum is multiplied by 2**exponent


@dataclass(frozen=True)
class Neurons:
    """A layer's integers. Each array has one value for the layer, each channel or each neuron."""

    weights: tuple[Weights, ...]
    scale: Array  # so many units of weight stand for 1 in the model
    threshold: Array | None  # in units of weight
    decay: Array  # the 4096ths of the membrane that leak away in a step
    current_decay: Array  # the same for the current


def neurons_of(compiled: Compiled) -> dict[str, Neurons]:
    return {
        node.name: Neurons(
            tuple(
                Weights(p.label or p.source, p.synapses.weight.copy(), p.exponent)
                for p in node.inputs
            ),
            compiled.scales[node.name].copy(),
            None if node.threshold is None else node.threshold // STATE_UNIT,
            DECAY_ONE - node.beta,
            DECAY_ONE - node.alpha,
        )
        for node in compiled.graph.populations
    }


def record_layers(
    compiled: Compiled,
    names: Sequence[str],
    floats: bool,
    run: Callable[[Graph, list[str]], list[Array]],
) -> dict[str, Record]:
    """`run` gives the named signals of a graph that has a probe on each membrane."""
    graph = compiled.network if floats else compiled.graph
    layers = {node.name: node for node in graph.populations}
    for name in names:
        check_choice(name, "A name in record=", layers)
    nodes = [layers[name] for name in dict.fromkeys(names)]
    probes = [_probe(node, compiled, floats) for node in nodes]
    watch = [node.name for node in (*nodes, *probes)]
    signals = dict(
        zip(watch, run(replace(graph, nodes=(*graph.nodes, *probes)), watch), strict=True)
    )
    records = {}
    for node, probe in zip(nodes, probes, strict=True):
        spikes, membrane = signals[node.name], signals[probe.name]
        if not floats:
            membrane = membrane / (STATE_UNIT * spread(compiled.scales[node.name], node.size))
        shape = (*spikes.shape[:2], *node.shape)
        records[node.name] = Record(
            spikes.astype("u1").reshape(shape), membrane.astype("f4").reshape(shape)
        )
    return records


def _probe(node: Population, compiled: Compiled, floats: bool) -> State:
    exact = (compiled.tuned or compiled.network).by_name[node.name]
    moved = not floats and getattr(exact, "reset", None) is not node.reset  # see loihi/stock.py
    return State(f"{node.name}\0probe", node.shape, node.name, "u" if moved else "v")
