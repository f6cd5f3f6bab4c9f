"""Removing neurons, or an image's channels, from layers that must lose them together.

A residual sum, a pool or a one-to-one link passes each channel on in its own place, so the layers
on both sides of it form one group.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import gcd

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from neurodeploy.ir import (
    Array,
    Conv,
    Dense,
    Graph,
    Max,
    Node,
    OneToOne,
    Population,
    Projection,
    Sparse,
    State,
    Sum,
    Synapses,
    Window,
    compact,
    spread,
)

RIDGE = 1e-3  # of the mean moment, so that a refit does not lean on a channel that hardly fires
CHUNKS = 24  # Channels go in so many parts, and the rest are ranked afresh after each.


@dataclass(frozen=True)
class Group:
    name: str  # of its first layer of spiking neurons
    members: frozenset[str]
    channels: int


def groups(graph: Graph) -> Iterator[Group]:
    """Yields the groups that can lose channels: those that hold no input and no output."""
    tied, fixed = DisjointSet(graph.by_name), {each.source for each in graph.outputs}
    counts: list[tuple[str, int]] = []
    for node in graph.nodes:
        if isinstance(node, State | Max):
            tied.merge(node.name, node.source)
        if isinstance(node, Max):
            counts.append((node.name, node.window.image[0]))
    for node, projection in graph.projections():
        synapses, source = projection.synapses, projection.source
        if _is_channelwise(synapses):
            tied.merge(node.name, source)
        elif isinstance(synapses, Conv) and synapses.groups > 1:
            fixed |= {node.name, source}
        if isinstance(synapses, Conv):
            counts += [(node.name, len(synapses.weight)), (source, synapses.window.image[0])]
    for members in tied.subsets():
        nodes = [node for node in graph.nodes if node.name in members]
        asked = {count for name, count in counts if name in members}
        channels = gcd(*(asked or [node.size for node in nodes]))
        if channels > 1 and len(asked) < 2 and not members & {*fixed, graph.input.name}:
            spiking = (n for n in nodes if isinstance(n, Population) and n.threshold is not None)
            yield Group(next(spiking, nodes[0]).name, frozenset(members), channels)


def readers(graph: Graph, group: Group) -> list[tuple[Node, Projection]]:
    """Returns the weights that mix the group's channels."""
    return [
        (node, each)
        for node, each in graph.projections()
        if each.source in group.members and not _is_channelwise(each.synapses)
    ]


def narrowed(graph: Graph, group: Group, count: int, moments: dict[str, Array]) -> Graph:
    """Returns the graph with the `count` channels that the others could least stand in for.

    `moments` has the mean products of the channels of each layer that is read. Its readers are
    refitted by least squares, as in Optimal Brain Surgeon (Hassibi and Stork, 1992).
    """
    read, channels = readers(graph, group), group.channels
    damped = {
        name: each + np.eye(channels) * (RIDGE * each.diagonal().mean() + 1e-12)
        for name, each in moments.items()
    }
    kept = most_needed([each for _, each in read], damped, channels, count)
    refitted = {
        each: each.with_weight(_refitted(each, damped[each.source], kept))
        for node, each in read
        if isinstance(node, Population) and isinstance(each.synapses, Dense | Conv)
        if each.delays is None
    }
    graph = graph.map_projections(lambda each: refitted.get(each, each))
    return Cut(graph, group, kept).graph()


def _is_channelwise(synapses: Synapses) -> bool:
    if isinstance(synapses, Conv):
        return synapses.groups == len(synapses.weight) == synapses.window.image[0] > 1
    return isinstance(synapses, OneToOne)


def _by_channel(synapses: Dense | Conv, channels: int) -> Array:
    """Returns the weights as (outputs, places, channels)."""
    return synapses.weight.reshape(len(synapses.weight), channels, -1).transpose(0, 2, 1)


def _gram(synapses: Synapses, channels: int) -> Array:
    """Returns the products of the weights that each pair of channels meets."""
    if isinstance(synapses, Sparse):
        own = synapses.columns // (synapses.size_in // channels)
        return np.diag(np.bincount(own, synapses.weight**2, channels))
    assert isinstance(synapses, Dense | Conv)
    weight = _by_channel(synapses, channels).reshape(-1, channels).astype(float)
    return weight.T @ weight


def most_needed(
    read: list[Projection], moments: dict[str, Array], channels: int, count: int
) -> Array:
    grams = {each: _gram(each.synapses, channels) for each in read}
    kept = np.arange(channels)
    while len(kept) > count:
        harm = np.zeros(len(kept))  # as a share of what each reader gets
        for projection, gram in grams.items():
            own = moments[projection.source]
            inverse = np.linalg.inv(own[np.ix_(kept, kept)])
            standing_in = own[:, kept] @ inverse
            weights = (gram @ standing_in * standing_in).sum(axis=0)
            harm += weights / inverse.diagonal() / ((gram * own).sum() or 1)
        dropped = min(len(kept) - count, -(-len(kept) // CHUNKS))
        kept = np.sort(kept[np.argsort(harm, kind="stable")[dropped:]])
    return kept


def _refitted(projection: Projection, moments: Array, kept: Array) -> Array:
    """Returns weights with which the kept channels give what all gave."""
    synapses = projection.synapses
    assert isinstance(synapses, Dense | Conv)
    weight = _by_channel(synapses, len(moments))
    found = np.zeros(weight.shape, np.float32)
    found[..., kept] = weight @ np.linalg.solve(moments[np.ix_(kept, kept)], moments[kept]).T
    found = found.transpose(0, 2, 1).reshape(synapses.weight.shape)
    return found * (synapses.weight != 0) if projection.pruned else found


class Cut:
    """Takes all but the `kept` channels out of a group, and out of the weights on both sides."""

    def __init__(self, graph: Graph, group: Group, kept: Array) -> None:
        self.whole, self.group, self.kept = graph, group, kept

    def graph(self) -> Graph:
        return replace(self.whole, nodes=tuple(map(self._node, self.whole.nodes)), layers=None)

    def _places(self, name: str, size: int) -> Array:
        """Returns which of so many values of a layer stay, where each channel has as many."""
        if name not in self.group.members:
            return np.arange(size)
        return np.arange(size).reshape(self.group.channels, -1)[self.kept].ravel()

    def _node(self, node: Node) -> Node:
        if isinstance(node, Sum | Population):
            node = replace(node, inputs=tuple(self._projection(node, p) for p in node.inputs))
        if node.name not in self.group.members:
            return node
        places, size = self._places(node.name, node.size), node.size
        is_image = node.shape[0] == self.group.channels
        shape = (len(self.kept), *node.shape[1:]) if is_image else (len(places),)

        def taken(values: Array) -> Array:
            return compact(spread(values, size)[places], shape)

        if isinstance(node, Max):
            node = replace(node, window=self._window(node.window))
        if isinstance(node, Sum | Population):
            node = replace(node, bias=taken(node.bias))
        if isinstance(node, Population):
            node = node.having(**{name: taken(each) for name, each in node.parameters.items()})
        return replace(node, shape=shape)

    def _window(self, window: Window) -> Window:
        return replace(window, image=(len(self.kept), *window.image[1:]))

    def _projection(self, node: Node, projection: Projection) -> Projection:
        synapses, source, delays = projection.synapses, projection.source, projection.delays
        if not {node.name, source} & self.group.members:
            return projection
        if isinstance(synapses, Sparse):
            rows = self._places(node.name, synapses.size_out)
            columns = self._places(source, synapses.size_in)
            stay = np.isin(synapses.rows, rows) & np.isin(synapses.columns, columns)
            ends = (
                rows.searchsorted(synapses.rows[stay]),
                columns.searchsorted(synapses.columns[stay]),
            )
            synapses = Sparse(synapses.weight[stay], *ends, len(columns), len(rows))
            return replace(projection, synapses=synapses, delays=_where(delays, stay))
        weight = synapses.weight
        for axis, name in enumerate([node.name] + [source] * (not _is_channelwise(synapses))):
            places = self._places(name, weight.shape[axis])
            if delays is not None:
                delays = delays.reshape(*[1] * (weight.ndim - delays.ndim), *delays.shape)
                delays = delays.take(places, axis) if delays.shape[axis] > 1 else delays
            weight = weight.take(places, axis)
        if isinstance(synapses, Conv) and source in self.group.members:
            synapses = replace(synapses, window=self._window(synapses.window))
        return replace(projection, synapses=replace(synapses, weight=weight), delays=delays)


def _where(delays: Array | None, stay: Array) -> Array | None:
    return None if delays is None else np.broadcast_to(delays, stay.shape)[stay]
