"""Residual sums that build on one another, so that fewer spikes have to wait in relays."""

from dataclasses import replace

import numpy as np

from neurodeploy.ir import Graph, OneToOne, Projection, Sum


def chain_sums(graph: Graph) -> Graph:
    """Rewrites a + b + c as (a + b) + c, where a + b is a layer already. No signal changes."""
    nodes, earlier = list(graph.nodes), dict[str, set[str]]()
    for index, node in enumerate(nodes):
        if not isinstance(node, Sum):
            continue
        plain = {each.source: each for each in node.inputs if _is_plain(each)}
        within = [name for name, terms in earlier.items() if terms < plain.keys()]
        if best := max(within, key=lambda name: len(earlier[name]), default=None):
            covered = [plain[source] for source in earlier[best]]
            rest = [each for each in node.inputs if each not in covered]
            total = Projection(best, OneToOne(np.ones(node.size, np.int8)))
            nodes[index] = replace(node, inputs=(*rest, total))
        if len(plain) == len(node.inputs) > 1 and not node.bias.any():
            earlier[node.name] = set(plain)
    return replace(graph, nodes=tuple(nodes))


def _is_plain(projection: Projection) -> bool:
    synapses = projection.synapses
    is_copy = isinstance(synapses, OneToOne) and bool((synapses.weight == 1).all())
    return is_copy and not projection.longest and not projection.exponent
