"""Choosing what a Network's output reads."""

from dataclasses import replace

import numpy as np

from neurodeploy.errors import NeurodeployError, check_choice
from neurodeploy.ir import Graph, Node, OneToOne, Output, Population, Projection, State

READOUTS = ("spikes", "membrane", "accumulate")


def choose_readout(network: Graph, readout: str) -> Graph:
    """The network with one output: its last layer's spikes or membrane, or a sum over time."""
    check_choice(readout, "--readout", READOUTS)
    output = network.outputs[0]
    source = network.by_name[output.source]
    last = network.by_name[source.source] if isinstance(source, State) else source
    added: list[Node] = []

    def fresh(name: str) -> str:
        return fresh(name + "'") if name in network.by_name else name

    if readout == "accumulate":
        silent = last if isinstance(last, Population) and last.threshold is None else None
        if silent and _is_only_a_current(silent, network):  # let it keep what it is given
            keeping = replace(silent, beta=np.ones(1, np.float32))
            network = replace(
                network, nodes=tuple(keeping if n is last else n for n in network.nodes)
            )
        elif not (silent and silent.beta.min() == 1):
            link = Projection(source.name, OneToOne(np.ones(source.size, np.float32)))
            total = Population(fresh("accumulator"), source.shape, (link,), np.ones(1, np.float32))
            added = [total, State(fresh(f"{total.name}.v"), source.shape, total.name)]
        output = replace(output, source=added[-1].name if added else source.name, answer="last")
    elif not isinstance(last, Population) or (readout == "spikes" and last.threshold is None):
        raise NeurodeployError(
            f"The model ends in '{last.name}', which has no {readout} to read. Drop --readout."
        )
    elif readout == "spikes":
        output = Output(last.name, output.shape)
    elif source is last:
        added = [State(fresh(f"{last.name}.v"), last.shape, last.name)]
        output = Output(added[0].name, output.shape)
    unread = {each.source for each in network.outputs} - {output.source}
    unread -= {projection.source for _, projection in network.projections()} | {source.name}
    nodes = [n for n in network.nodes if not (isinstance(n, State) and n.name in unread)]
    return replace(network, nodes=(*nodes, *added), outputs=(output,))


def _is_only_a_current(node: Population, network: Graph) -> bool:
    """Whether its membrane keeps nothing, and nothing but the output reads it."""
    taps = network.readers(node.name)
    only_v = len(taps) == 1 and isinstance(taps[0], State) and taps[0].variable == "v"
    return only_v and not node.beta.any() and not network.readers(taps[0].name)
