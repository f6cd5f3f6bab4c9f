"""Choosing a network's outputs, and what they read."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from math import prod

import numpy as np

from neurodeploy.errors import NeurodeployError, check_choice
from neurodeploy.ir import Graph, Host, Node, OneToOne, Output, Population, Projection, State
from neurodeploy.neurons.lif import Integrator
from neurodeploy.support.wording import fresh_name

READOUTS = ("spikes", "membrane", "accumulate")


def keep_outputs(network: Graph, wanted: Sequence[int | str] | int | str) -> Graph:
    """Returns the network with only these outputs, and the layers that they need."""
    listed = np.ravel(np.array(wanted, object)).tolist()
    places = [network.output_index(each, "--outputs") for each in listed]
    if not places or len(set(places)) < len(places):
        raise NeurodeployError(f"--outputs is {listed}. Name one output or more, each once.")
    return with_outputs(network, [_placed(network, index) for index in places])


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
    return with_outputs(network, outputs)


def summed_by_host(network: Graph, of: type[Node] | None = None) -> Graph:
    """Returns the same function, with each output's sum over time left to the host.

    Given a type of node, it moves only the sums `of` such a node.
    """
    nodes, outputs = dict(network.by_name), list(network.outputs)
    for index, output in enumerate(network.outputs):
        node = network.layer_of(output)
        if not (isinstance(node, Population) and _only_accumulates(node, network)):
            continue
        if of and not any(isinstance(nodes[each.source], of) for each in node.inputs):
            continue
        nodes[node.name] = node.having(beta=np.zeros(1, np.float32))
        if output.answer == "mean":
            output = replace(output, host=(Host("mean"), *output.host), answer="last")
        else:
            output = replace(output, host=(Host("sum"), *output.host))
        match node.inputs:
            case [Projection(synapses=OneToOne(weight=weight), delay=0, delays=None) as link]:
                if not (np.ptp(weight) or node.alpha.any() or node.bias.any() or node.drive.any()):
                    scale = output.scale * float(weight[0])
                    output = replace(output, source=link.source, scale=scale)
        outputs[index] = output
    return with_outputs(replace(network, nodes=tuple(nodes.values())), outputs)


def _placed(network: Graph, index: int) -> Output:
    output = network.outputs[index]
    return replace(output, position=index) if output.position is None else output


def with_outputs(network: Graph, outputs: Sequence[Output]) -> Graph:
    """Returns the network with these outputs, and only the layers that they need."""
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
        if silent and not silent.beta.any() and _is_only_shown(silent, network):
            # It is only a current, so it can keep what it is given.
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


def _only_accumulates(node: Population, network: Graph) -> bool:
    return node.kind == Integrator() and (node.beta == 1).all() and _is_only_shown(node, network)


def _is_only_shown(node: Population, network: Graph) -> bool:
    """Returns whether only its membrane is read, and by nothing but an output."""
    taps = network.readers(node.name)
    only_v = len(taps) == 1 and isinstance(taps[0], State) and taps[0].variable == "v"
    return only_v and not network.readers(taps[0].name)
