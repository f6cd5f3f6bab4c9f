"""The width of each layer's weights."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral

from neurodeploy.errors import NeurodeployError
from neurodeploy.ir import Graph, Node, OneToOne, Population, Projection
from neurodeploy.support.wording import first_few
from neurodeploy.target import Target

WeightBits = int | Mapping[str, int] | None  # for all layers, or for those that are named


def checked_bits(target: Target, bits: int, what: str = "--weight-bits") -> int:
    if not isinstance(bits, Integral) or not 2 <= bits <= target.weight_bits:
        raise NeurodeployError(
            f"{what} is {bits!r}; {target.name} takes 2 to {target.weight_bits}."
        )
    return int(bits)


def layer_name(node: Node, projection: Projection) -> str:
    """Returns the user's name for some weights, or else for the neurons that they feed."""
    return projection.label or node.name


def with_bits(network: Graph, target: Target, given: WeightBits, usual: int) -> tuple[Graph, int]:
    """Returns the network with its narrower layers marked, and the width of the others.

    A layer for which nothing is given keeps its mark, or else has the `usual` width.
    """
    if not isinstance(given, Mapping | None):
        bits = checked_bits(target, given)
        return network.map_projections(lambda p: replace(p, bits=None) if p.bits else p), bits
    if not given:
        return network, usual
    wanted = {
        name: checked_bits(target, bits, f"--weight-bits for '{name}'")
        for name, bits in given.items()
    }
    own: dict[Projection, int] = {}
    for name, bits in wanted.items():
        own |= dict.fromkeys(_named(network, name), bits)
    widest = max(own.get(p) or p.bits or usual for _, p in _weights(network))

    def marked(projection: Projection) -> Projection:
        bits = own.get(projection) or projection.bits or usual
        return replace(projection, bits=bits if bits < widest else None)

    return network.map_projections(marked), widest


def bits_in_words(graph: Graph, usual: int) -> str:
    own = {p.bits or usual for _, p in _weights(graph) if not isinstance(p.synapses, OneToOne)}
    low, high = min(own, default=usual), max(own, default=usual)
    return f"{low}- to " * (low < high) + f"{high}-bit weights"


def _weights(network: Graph) -> list[tuple[Population, Projection]]:
    return [(node, each) for node in network.populations for each in node.inputs]


def _named(network: Graph, name: str) -> list[Projection]:
    """Returns the weights of a layer of this name, or else all that feed such neurons."""
    weights = _weights(network)
    merged = {
        holder for each in network.layers or () if each.name == name for holder in each.holders
    }
    found = [each for _, each in weights if each.label == name]
    found = found or [each for node, each in weights if node.name in {name, *merged}]
    if not found:
        names = (layer_name(n, p) for n, p in weights if not isinstance(p.synapses, OneToOne))
        known = first_few((f"'{each}'" for each in dict.fromkeys(names)), 40)
        raise NeurodeployError(
            f"--weight-bits names {name!r}. The layers with weights are {known}."
        )
    return found
