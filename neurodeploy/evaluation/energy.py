"""`energy`: an operation count, priced. It leaves out memory and routing, so it is an estimate."""

from dataclasses import astuple, dataclass, replace
from math import prod
from typing import Any

import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.ir import Array, Conv, Dense, Graph, Max, OneToOne, Population, Sum, Synapses
from neurodeploy.program import Program, data_for, thread_count
from neurodeploy.targets.profiles.profile import Prices

# 45 nm, from Horowitz (ISSCC 2014). A neuron update is one multiply-accumulate on the state.
PRICES = {
    "float32": Prices(accumulate_pj=0.9, multiply_accumulate_pj=4.6, neuron_update_pj=4.6),
    # An 8-bit product (0.2 pJ) into a 32-bit sum (0.1 pJ); the state takes a 32-bit product.
    "integer": Prices(accumulate_pj=0.1, multiply_accumulate_pj=0.3, neuron_update_pj=3.2),
}
PAPER = PRICES["float32"]
PART_VALUES = 2**24  # recorded at once


@dataclass(frozen=True)
class LayerEnergy:
    """Means for one sample."""

    name: str
    accumulates: float = 0  # nonzero input times nonzero weight, where the input is spikes
    multiply_accumulates: float = 0  # the same, where it is graded or real
    additions: float = 0  # of pools, residual sums and one-to-one links
    neuron_updates: float = 0
    spikes_per_neuron: float = 0  # over all steps: the paper's Rs
    ann_operations: float = 0  # for one frame
    counted_pj: float = 0
    paper_pj: float = 0
    ann_pj: float = 0


@dataclass(frozen=True)
class Energy:
    """Means for one sample."""

    samples: int
    synaptic_ops: float
    neuron_updates: float
    counted_pj: float
    neuron_pj: float  # the part of `counted_pj` that updates neurons
    paper_pj: float
    ann_pj: float
    ratio: float | None  # the ANN twin's energy over the paper model's
    layers: list[LayerEnergy]
    assumptions: list[str]


def energy(
    program: Program,
    x: Any,
    *,
    prices: str = "float32",
    limit: int | None = None,
    threads: int | None = None,
) -> Energy:
    """`prices` is "float32", "integer" or "target"; the paper's model always uses its own."""
    data = data_for(program, x).limited(limit)
    table = program.target.energy if prices == "target" else PRICES.get(prices)
    if table is None:
        choices = [*PRICES, "target"] if program.target.energy else list(PRICES)
        raise NeurodeployError(
            f"--prices is '{prices}'. For {program.target.name}, choose {', '.join(choices)}."
        )
    activity = _Activity(program.graph)
    with data.locating(program.graph.input):
        for batch, _ in data.batches():
            values = batch.shape[1] * sum(node.size for node in program.graph.nodes)
            for part in np.array_split(
                batch, min(len(batch), len(batch) * values // PART_VALUES + 1)
            ):
                activity.add(
                    part, program.runner().run(part, activity.watch, thread_count(threads)).signals
                )
    once = program.settings.static or program.settings.coding is not None
    steps = activity.steps / activity.samples
    layers = [
        _priced(activity.layer(node), table, 1 if once else steps)
        for node in program.graph.nodes
        if isinstance(node, Population | Sum | Max)
    ]
    total = LayerEnergy(
        "total", *np.sum([astuple(each)[1:] for each in layers] or [(0,)], axis=0).tolist()
    )
    return Energy(
        activity.samples,
        total.accumulates + total.multiply_accumulates,
        total.neuron_updates,
        total.counted_pj,
        total.neuron_updates * table.neuron_update_pj,
        total.paper_pj,
        total.ann_pj,
        total.ann_pj / total.paper_pj if total.paper_pj else None,
        layers,
        [
            "These are estimates from operation counts. They leave out memory and routing.",
            f"Counted ({prices}): {table.accumulate_pj:g} pJ an accumulate or addition, "
            f"{table.multiply_accumulate_pj:g} pJ a multiply-accumulate (graded or real input), "
            f"and {table.neuron_update_pj:g} pJ for each neuron at each step.",
            "Paper (Barchid et al., equations 6 to 10): a layer's ANN operations, times its own "
            "spikes for each neuron, at 0.9 pJ. A layer that never fires costs nothing there.",
            f"ANN twin: the same layers at 4.6 pJ an operation, run once for "
            f"{'an image' if once else 'each frame'}.",
            "The paper's Table 5 is about 1,000 times what its equations give; this follows them.",
            *data.notes(),
        ],
    )


def _priced(layer: LayerEnergy, table: Prices, ann_runs: float) -> LayerEnergy:
    return replace(
        layer,
        counted_pj=(layer.accumulates + layer.additions) * table.accumulate_pj
        + layer.multiply_accumulates * table.multiply_accumulate_pj
        + layer.neuron_updates * table.neuron_update_pj,
        paper_pj=layer.ann_operations * layer.spikes_per_neuron * PAPER.accumulate_pj,
        ann_pj=layer.ann_operations * ann_runs * PAPER.multiply_accumulate_pj,
    )


class _Activity:
    """How often each neuron's signal was not zero."""

    def __init__(self, graph: Graph) -> None:
        self.watch = [node.name for node in graph.nodes]
        self.delays: dict[str, set[int]] = {name: {0} for name in self.watch}
        for _, projection in graph.projections():
            self.delays[projection.source].add(projection.delay)
        self.active: dict[tuple[str, int], Any] = {}
        self.graded: set[str] = set()
        self.samples = self.steps = 0

    def add(self, x: Array, signals: list[Array]) -> None:
        self.samples += len(x)
        self.steps += len(x) * x.shape[1]
        for name, signal in zip(self.watch, signals, strict=True):
            if name not in self.graded and (signal.max() > 1 or signal.min() < 0):
                self.graded.add(name)
            for delay in self.delays[name]:  # what is still on its way at the end does no work
                arrived = np.count_nonzero(signal[:, : max(x.shape[1] - delay, 0)], axis=(0, 1))
                self.active[name, delay] = self.active.get((name, delay), 0) + arrived

    def layer(self, node: Population | Sum | Max) -> LayerEnergy:
        counts = dict.fromkeys(("accumulates", "multiply_accumulates", "additions"), 0.0)
        dense = 0
        if isinstance(node, Max):
            counts["additions"] = self._operations(Conv.sum_pool(node.window), node.source, 0)
        for projection in getattr(node, "inputs", ()):
            synapses, kind = projection.synapses, "additions"
            if isinstance(node, Population) and not isinstance(synapses, OneToOne):
                kind = "multiply_accumulates" if projection.source in self.graded else "accumulates"
                dense += synapses.weight.size * (
                    prod(synapses.window.out) if isinstance(synapses, Conv) else 1
                )
            counts[kind] += self._operations(synapses, projection.source, projection.delay)
        if not isinstance(node, Population):
            return LayerEnergy(node.name, **counts)
        return LayerEnergy(
            node.name,
            **counts,
            neuron_updates=node.size * self.steps / self.samples,
            spikes_per_neuron=float(self.active[node.name, 0].mean()) / self.samples,
            ann_operations=dense,
        )

    def _operations(self, synapses: Synapses, source: str, delay: int) -> float:
        """The synapses themselves count them: as ones, on how often each input was active."""
        present = synapses.weight != 0
        if isinstance(synapses, Dense):
            return float(present.sum(axis=0) @ self.active[source, delay]) / self.samples
        if isinstance(synapses, Conv):  # one output channel for each group is enough
            present = present.reshape(synapses.groups, -1, *present.shape[1:]).sum(axis=1)
        counting = replace(synapses, weight=present.astype(float))
        return (
            float(counting.apply(self.active[source, delay][None].astype(float)).sum())
            / self.samples
        )
