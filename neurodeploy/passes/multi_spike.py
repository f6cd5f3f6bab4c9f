"""Where the user's neurons would fire several times in a step, which a program's cannot."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from neurodeploy.ir import Array, Dense, Graph, OneToOne, Population, Projection, State, Sum, spread
from neurodeploy.neurons.lif import COMPARATOR
from neurodeploy.sim.engine import Engine
from neurodeploy.support.wording import count_of, first_few


def multi_spikes(
    network: Graph, layers: Sequence[str], x: Array, threads: int = 1
) -> dict[str, int]:
    """Returns how often a membrane of each layer reaches twice its threshold, on x (samples,
    steps, ...). Layers in which none does are left out."""
    counters = {node.name: _counter(node) for node in network.populations if node.name in layers}
    if not counters:
        return {}
    added = [node for nodes in counters.values() for node in nodes]
    engine = Engine(replace(network, nodes=(*network.nodes, *added)))
    signals = engine.run(x, [nodes[-1].name for nodes in counters.values()], threads).signals
    counts = (int(signal.sum(dtype=float)) for signal in signals)
    return {name: count for name, count in zip(counters, counts, strict=True) if count}


def multi_spike_problem(counts: Mapping[str, int]) -> str:
    """Returns the cause and the remedies, for what `multi_spikes` has found."""
    places = first_few(f"'{name}' ({count_of(count, 'time')})" for name, count in counts.items())
    return (
        f"On this data a membrane reaches twice its threshold in {places}. By default Sinabs and "
        "Rockpool then fire several spikes in one step, and the program fires one, so it is not "
        "that model. If the model fires once a step, say so when you compile it: --lost "
        "spike_fn=SingleSpike for Sinabs, --lost max_spikes_per_dt=1 for Rockpool, or --exporter "
        "for another library. Otherwise train it with that setting, or on shorter steps."
    )


def _counter(node: Population) -> tuple[State, State, Population, Sum]:
    """Returns nodes that charge the membrane again as it was before its reset, compare it with
    twice the threshold, and sum the layer. So a run records one number for each step."""
    assert node.threshold is not None
    u = State(f"{node.name}\0u", node.shape, node.name, "u")
    v = State(f"{node.name}\0v", node.shape, node.name, "v")
    ones = np.ones(node.size, np.float32)
    inputs = (
        Projection(v.name, OneToOne(spread(node.beta, node.size)), delay=1),
        Projection(u.name, OneToOne(ones)),
    )
    twice = 2 * np.minimum(node.threshold, np.finfo(np.float32).max / 2)
    again = Population(
        f"{node.name}\0twice",
        node.shape,
        inputs,
        COMPARATOR,
        {"threshold": twice, "drive": node.drive},
    )
    total = Sum(f"{node.name}\0count", (1,), (Projection(again.name, Dense(ones[None])),))
    return u, v, again, total
