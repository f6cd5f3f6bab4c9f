"""Where a graph's layers lie on the chip. Each is fed by matrices, from the input or by spikes."""

from functools import cached_property

import numpy as np

from neurodeploy.ir import Array, Graph, Population, Projection
from neurodeploy.target import Costs


class Placement:
    """A layer that feeds nothing, and that the input does not feed, is one of output neurons. All
    others are hidden. Both kinds are numbered in the graph's order."""

    def __init__(self, graph: Graph) -> None:
        self.graph, layers = graph, graph.populations
        sources = {each.source for node in layers for each in node.inputs}
        self.fed = [n for n in layers if any(p.source == graph.input.name for p in n.inputs)]
        self.hidden = [node for node in layers if node.name in sources or node in self.fed]
        self.outputs = [node for node in layers if node not in self.hidden]
        self.places = {graph.input.name: slice(0, graph.input.size)}
        for nodes in self.hidden, self.outputs:
            for node, end in zip(nodes, np.cumsum([n.size for n in nodes]).tolist(), strict=True):
                self.places[node.name] = slice(end - node.size, end)
        self.neurons = sum(node.size for node in self.hidden)
        self.output_neurons = sum(node.size for node in self.outputs)

    def matrix_of(self, node: Population, projection: Projection) -> str:
        """Returns which of the chip's three matrices holds these weights."""
        is_first = projection.source == self.graph.input.name
        return "in" if is_first else "rec" if node in self.hidden else "out"

    @cached_property
    def latencies(self) -> dict[str, int]:
        """Returns the steps by which each layer is late on the chip, by its quickest path. Every
        hop but the input's takes a step, which costs nothing where the model waits too."""
        first = self.graph.input.name
        late = {first: -1} | {node.name: 0 for node in self.fed}
        while True:
            before = dict(late)
            for node, each in self.graph.projections():
                if each.source != first and each.source in late:
                    arrives = late[each.source] + (not each.delay)
                    late[node.name] = min(late.get(node.name, arrives), arrives)
            if late == before:
                return dict.fromkeys(self.places, 0) | late

    def fan_out(self, source: Population) -> Array:
        """Returns how many hidden neurons each of a layer's neurons feeds."""
        sent = (p for node in self.hidden for p in node.inputs if p.source == source.name)
        counts = (np.count_nonzero(each.synapses.weight, axis=0) for each in sent)
        return sum(counts, np.zeros(source.size, int))

    @property
    def costs(self) -> Costs:
        read = {each.source for node in self.outputs for each in node.inputs}
        fan_out = np.hstack([0, *map(self.fan_out, self.hidden)])
        return {
            "neurons": self.neurons,
            "reached": max((self.places[node.name].stop for node in self.fed), default=0),
            "read": max((self.neurons - self.places[name].start for name in read), default=0),
            "fan_out": int(fan_out.max()),
            "synapses": int(fan_out.sum()),
        }
