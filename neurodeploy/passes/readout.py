"""Choosing a network's outputs, and what they read."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from math import prod

import numpy as np

from neurodeploy.errors import NeurodeployError, check_choice
from neurodeploy.ir import Graph, Node, OneToOne, Output, Population, Projection, State
from neurodeploy.neurons.lif import Integrator
from neurodeploy.support.wording import fresh_name

READOUTS = ("spikes", "membrane", "accumulate")


def keep_outputs(network: Graph, wanted: Sequence[int | str] | int | str) -> Graph:
    """Returns the network with only these outputs, and the layers that they need."""
    listed = np.ravel(np.array(wanted, object)).tolist()
    places = [network.output_index(each, "--outputs") for each in listed]
    if not places or len(set(places)) < len(places):
        raise NeurodeployError(f"--outputs is {listed}. Name one output or more, each once.")
    return _with_outputs(network, [_placed(network, index) for index in places])


def name_outputs(network: Graph, names: Sequence[str] | str) -> Graph:
    """Names the outputs, or else each of their values, such as x and y."""
    names = [names] if isinstance(names, str) else list(names)
    count, values = len(network.outputs), sum(prod(each.shape) for each in network.outputs)
    distinct = {name for name in names if name and isinstance(name, str)}
    if len(names) not in (count, values) or len(distinct) != len(names):
        raise NeurodeployError(
            f"--output-names is {names}. Give {count}, one for each output, or {values:,}, one for "
            "each of their values."
        )
    rest = iter(names)
    named = (
        replace(each, name=next(rest))
        if len(names) == count
        else replace(each, value_names=tuple(islice(rest, prod(each.shape))))
        for each in network.outputs
    )
    return replace(network, outputs=tuple(named))


def choose_readout(network: Graph, readout: str) -> Graph:
    """Returns the network with one output for each layer: its spikes, membrane or their sum."""
    check_choice(readout, "--readout", READOUTS)
    by_layer: dict[str, list[Output]] = {}
    for index, output in enumerate(network.outputs):
        by_layer.setdefault(network.layer_of(output).name, []).append(_placed(network, index))
    outputs = []
    for first, *others in by_layer.values():
        network, output = _read(network, first, readout)
        like = next((each for each in (first, *others) if each.source == output.source), first)
        outputs.append(
            replace(output, name=like.name, position=like.position, value_names=like.value_names)
        )
    return _with_outputs(network, outputs)


def _placed(network: Graph, index: int) -> Output:
    output = network.outputs[index]
    return replace(output, position=index) if output.position is None else output


def _with_outputs(network: Graph, outputs: list[Output]) -> Graph:
    needed = {network.input.name, *network.upstream(*outputs)}
    nodes = tuple(node for node in network.nodes if node.name in needed)
    return replace(network, nodes=nodes, outputs=tuple(outputs))


def _read(network: Graph, output: Output, readout: str) -> tuple[Graph, Output]:
    source, last = network.by_name[output.source], network.layer_of(output)
    if output.host:
        raise NeurodeployError(
            f"The model reads '{last.name}' through {output.host[0]} itself. Drop --readout."
        )
    added: list[Node] = []

    def fresh(name: str) -> str:
        return fresh_name(name, network.by_name)

    if readout == "accumulate":
        silent = last if isinstance(last, Population) and last.threshold is None else None
        if silent and _is_only_a_current(silent, network):  # let it keep what it is given
            keeping = silent.having(beta=np.ones(1, np.float32))
            network = replace(
                network, nodes=tuple(keeping if n is last else n for n in network.nodes)
            )
        elif not (silent and silent.beta.min() == 1):
            link = Projection(source.name, OneToOne(np.ones(source.size, np.float32)))
            total = Population(
                fresh("accumulator"),
                source.shape,
                (link,),
                Integrator(),
                {"beta": np.ones(1, np.float32)},
            )
            added = [total, State(fresh(f"{total.name}.v"), source.shape, total.name)]
        output = replace(output, source=added[-1].name if added else source.name, answer="last")
    elif not isinstance(last, Population) or (readout == "spikes" and last.threshold is None):
        raise NeurodeployError(
            f"The model ends in '{last.name}', which has no {readout} to read. Drop --readout."
        )
    elif readout == "spikes":
        output = Output(last.name, output.shape)
    elif source is last:
        taps = [state for state in network.states(last.name) if state.variable == "v"]
        added = [] if taps else [State(fresh(f"{last.name}.v"), last.shape, last.name)]
        output = Output([*taps, *added][0].name, output.shape)
    return replace(network, nodes=(*network.nodes, *added)), output


def _is_only_a_current(node: Population, network: Graph) -> bool:
    """Returns whether its membrane keeps nothing, and nothing but the output reads it."""
    taps = network.readers(node.name)
    only_v = len(taps) == 1 and isinstance(taps[0], State) and taps[0].variable == "v"
    return only_v and not node.beta.any() and not network.readers(taps[0].name)
