"""Where each value lies in memory.

The window kernels read and write images as (y, x, channel). A layer's order is its number of
channels: neighbours in memory are that many channels of one pixel, and 1 is PyTorch's own order.
"""

from dataclasses import replace

import numpy as np

from neurodeploy.ir import (
    Conv,
    Graph,
    Max,
    Node,
    OneToOne,
    Population,
    Projection,
    Sparse,
    State,
    Sum,
)
from neurodeploy.support.wording import fresh_name


def lay_out(graph: Graph) -> tuple[Graph, dict[str, int]]:
    """Returns each layer's order, and the same network with a copy wherever two orders clash.

    A line that delays each input by its own steps becomes a layer too.
    """
    orders, nodes = _orders(graph), list[Node]()

    def add(node: Node, projection: Projection, channels: int, role: str = "reordered") -> str:
        """Adds a layer that only holds this projection's result, in the order given."""
        name, size = fresh_name(f"{node.name} ({role})", orders), projection.synapses.size_out
        nodes.append(Sum(name, (size,), (projection,)))
        orders[name] = _order(channels, size)
        return name

    def reading(node: Node, source: str, delay: int, channels: int) -> tuple[str, int]:
        size = graph.by_name[source].size
        if orders[source] == _order(channels, size):
            return source, delay
        return add(node, Projection(source, _copy(size), delay), channels), 0

    def mended(node: Node, projection: Projection) -> Projection:
        if split := projection.as_line():
            source = add(node, split[0], orders[projection.source], "delayed")
            projection = replace(split[1], source=source)
        synapses = projection.synapses
        if isinstance(synapses, OneToOne) and orders[projection.source] != orders[node.name]:
            return replace(projection, synapses=replace(_copy(node.size), weight=synapses.weight))
        if not isinstance(synapses, Conv):
            return projection
        source, delay = reading(node, projection.source, projection.delay, synapses.window.image[0])
        projection, channels = replace(projection, source=source, delay=delay), len(synapses.weight)
        if orders[node.name] == _order(channels, node.size):
            return projection
        return Projection(add(node, projection, channels), _copy(node.size))

    for node in graph.nodes:
        if isinstance(node, Max):
            node = replace(node, source=reading(node, node.source, 0, node.window.image[0])[0])
        elif isinstance(node, Sum | Population):
            node = replace(node, inputs=tuple(mended(node, each) for each in node.inputs))
        nodes.append(node)

    outputs, first = graph.outputs, graph.input
    if any(output.source == first.name for output in outputs):  # the step clears the input
        kept = add(first, Projection(first.name, _copy(first.size)), 1)
        outputs = tuple(replace(o, source=kept) if o.source == first.name else o for o in outputs)
    return replace(graph, nodes=tuple(nodes), outputs=outputs), orders


def _orders(graph: Graph) -> dict[str, int]:
    """Returns each layer's order: what its window writes, or its twin's, or its readers' wish."""
    wanted: dict[str, int] = {}
    for node in reversed(graph.nodes):
        for source, synapses in _links(node):
            if isinstance(synapses, Conv | Max):
                wanted[source] = synapses.window.image[0]
            elif node.name in wanted:
                wanted.setdefault(source, wanted[node.name])
    orders: dict[str, int] = {}
    for node in graph.nodes:
        links = _links(node)
        choices = [
            *(len(each.weight) for _, each in links if isinstance(each, Conv)),
            *(each.window.image[0] for _, each in links if isinstance(each, Max)),
            *(orders[source] for source, _ in links if source in orders),
            wanted.get(node.name, 1),
        ]
        orders[node.name] = _order(choices[0], node.size)
    return orders


def _links(node: Node) -> list[tuple[str, Conv | OneToOne | Max | State]]:
    """Returns the inputs that tie a layer's order to their own. A matrix or a list can take any."""
    if isinstance(node, Max | State):
        return [(node.source, node)]
    inputs: tuple[Projection, ...] = getattr(node, "inputs", ())
    return [(p.source, p.synapses) for p in inputs if isinstance(p.synapses, Conv | OneToOne)]


def _order(channels: int, size: int) -> int:
    return 1 if channels == size else channels


def _copy(size: int) -> Sparse:
    return Sparse(np.ones(size, np.int16), np.arange(size), np.arange(size), size, size)
