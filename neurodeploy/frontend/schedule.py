"""The order in which a step computes its nodes, and the one step that a cycle takes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from neurodeploy.errors import NeurodeployError
from neurodeploy.ir import Input, Node, Output, Population, State, Sum
from neurodeploy.ir.delays import with_delays
from neurodeploy.ir.graph import sources
from neurodeploy.neurons.lif import COMPARATOR, Integrator

Edges = Mapping[str, Sequence[str]]


def depth_first(starts: Iterable[str], edges: Edges) -> tuple[list[str], list[tuple[str, str]]]:
    """Returns every reachable name, each after all that it leads to; and the edges that close a
    cycle."""
    finished: dict[str, None] = {}
    closing = []
    for start in starts:
        path = {} if start in finished else {start: iter(edges.get(start, ()))}
        while path:
            name = next(reversed(path))
            following = next(path[name], None)
            if following is None:
                del path[name]
                finished[name] = None
            elif following in path:
                closing.append((name, following))
            elif following not in finished:
                path[following] = iter(edges.get(following, ()))
    return list(finished), closing


def schedule(nodes: Mapping[str, Node], outputs: Sequence[Output]) -> tuple[Node, ...]:
    """Returns the nodes that the outputs need, sources first."""
    start = next(name for name, node in nodes.items() if isinstance(node, Input))
    reads = {name: [source for source, _ in sources(node)] for name, node in nodes.items()}
    needed, _ = depth_first([start, *(output.source for output in outputs)], reads)
    kept = _delay_cycles({name: nodes[name] for name in needed}, start)
    now = {name: [s for s, delay in sources(node) if not delay] for name, node in kept.items()}
    order, stuck = depth_first(needed, now)
    if stuck:
        raise NeurodeployError(
            f"Layer '{stuck[0][0]}' is on a cycle that takes no time. Put a Delay node on it."
        )
    heard = {output.source for output in outputs}
    heard.update(s for n in kept.values() if not isinstance(n, State) for s, _ in sources(n))
    for name, node in kept.items():
        if isinstance(node, Population) and node.kind == COMPARATOR and name not in heard:
            kept[name] = replace(node, kind=Integrator())
    return tuple(kept[name] for name in order)


def _delay_cycles(nodes: dict[str, Node], start: str) -> dict[str, Node]:
    """Gives a cycle without a delay one step, on the edge that leads back toward the input."""
    feeds: dict[str, list[str]] = {name: [] for name in nodes}
    entries = [start]
    for name, node in nodes.items():
        for source, delay in sources(node):
            (entries if delay else feeds[source]).append(name)
    for source, target in dict.fromkeys(depth_first(entries, feeds)[1]):
        node = nodes[target]
        bypass, _ = depth_first([start], {**feeds, target: []})
        if source != target and source in bypass:
            raise NeurodeployError(
                f"The cycle through '{source}' and '{target}' is entered at both, so the graph "
                "does not say which of them hears the other a step late. Put a Delay node on it."
            )
        if isinstance(node, Sum | Population):
            inputs = [
                with_delays(each, each.steps.clip(1))
                if each.source == source and not each.delay
                else each
                for each in node.inputs
            ]
            nodes[target] = replace(node, inputs=tuple(inputs))
    return nodes
