"""A Xylo chip as a target: its limits, and what `finetune` changes to reach it."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from neurodeploy.data.settings import Settings
from neurodeploy.ir import Graph, Population, Projection
from neurodeploy.neurons.arithmetic import Arithmetic
from neurodeploy.support.wording import span
from neurodeploy.target import Costs, Target
from neurodeploy.targets.xylo.neuron import MOST_DASH, XYLO, XyloNeuron, dash_of, decay_of
from neurodeploy.targets.xylo.placement import Placement
from neurodeploy.targets.xylo.restating import amplified, on_chip, restated, with_current
from neurodeploy.targets.xylo.wiring import unwirable, wired

PARTS = "syns61201", "syns65302", "syns63300"  # as Rockpool names its modules for them
LIMITS = {
    "neurons": "The program has {:,} hidden neurons, and {} has {:,}.",
    "reached": "The input feeds the first {:,} hidden neurons, and on {} it reaches {:,}.",
    "read": "The outputs read the last {:,} hidden neurons, and on {} they reach {:,}.",
    "fan_out": "A hidden neuron feeds {:,} others, and on {} it may feed {:,}.",
    "synapses": "The hidden neurons have {:,} synapses among them, and {} has {:,}.",
}
GAINS = 1, 0.7, 0.5, 0.35, 0.25, 0.15, 1.4


@dataclass(frozen=True, kw_only=True)
class Xylo(Target):
    part: str
    inputs: int
    outputs: int
    neurons: int
    reached: int
    read: int
    fan_out: int
    synapses: int

    quantizer = "neurodeploy.targets.xylo.quantizer:quantize"
    relearns = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.part not in PARTS:
            raise ValueError(f"part must be one of {', '.join(PARTS)}")
        if self.weight_bits > 8 or self.board:
            raise ValueError("Xylo has weights of at most 8 bits, and no [board]")
        if min(self.inputs, self.outputs, *self.limits.values()) < 1:
            raise ValueError("the counts of inputs, neurons and synapses must be positive")

    @property
    def arithmetic(self) -> Arithmetic:
        return XYLO

    def refusals(self, floats: Graph) -> Iterator[str]:
        problems = list(unwirable(floats))
        if floats.input.size > self.inputs:
            problems.append(
                f"The model has {floats.input.size:,} inputs, and {self.name} has {self.inputs}. "
                "Train it on fewer channels, or use another --target, such as ice40-up5k."
            )
        if floats.input.scale:
            problems.append("The model takes real values, and Xylo only spikes. Code them as such.")
        yield from problems
        if not problems and (count := Placement(wired(floats, [])).output_neurons) > self.outputs:
            larger = "Use --target xylo-audio3, which has 32, or keep" if count <= 32 else "Keep"
            yield (
                f"The model needs {count:,} output neurons, and {self.name} has {self.outputs}. "
                f"{larger} fewer, by training for fewer classes or with --outputs."
            )

    @property
    def limits(self) -> Costs:
        return {kind: getattr(self, kind) for kind in LIMITS}

    def costs(
        self, integers: Graph, weight_bits: int, settings: Settings, kinds: Collection[str]
    ) -> Costs:
        return super().costs(integers, weight_bits, settings, kinds) | Placement(integers).costs

    def misfits(self, integers: Graph, weight_bits: int, settings: Settings) -> Iterator[str]:
        for kind, cost in Placement(integers).costs.items():
            if cost > self.limits[kind]:
                yield LIMITS[kind].format(cost, self.name, self.limits[kind])

    def written(self, graph: Graph) -> Graph:
        """Returns the graph without head starts, which no other device has."""
        return graph.map_populations(lambda n: replace(n, kind=XyloNeuron(n.threshold is not None)))

    def adapted(self, floats: Graph, to_zero: bool, notes: list[str]) -> Graph:
        floats = super().adapted(floats, to_zero, notes)
        if any(self.refusals(floats)):  # The compiler reports them.
            return floats
        graph, changes = restated(floats)
        notes += [f"'{each.layer}' now {each.now}." for each in changes]
        placement = Placement(graph := on_chip(graph))
        for node in placement.hidden:
            if placement.fan_out(node).max() > self.fan_out:
                graph = self._within_fan_out(graph, node.name, notes)
        return graph

    def refits(self, node: Population) -> Iterator[tuple[Population, list[str]]]:
        """Tries the neighbouring dashes, and less gain, since the chip fires where the model's
        neuron would have had to wait."""
        for syn, mem, gain in product((0, -1), (0, -1, 1), GAINS):
            alpha = decay_of((dash_of(node.alpha) + syn).clip(1, MOST_DASH))
            beta = decay_of((dash_of(node.beta) + mem).clip(0, MOST_DASH))
            changed = amplified(with_current(node, alpha), np.full(1, gain))
            note = f"'{node.name}' now has {gain:g} times its gain, a dash_syn of "
            note += f"{span(dash_of(alpha))} and a dash_mem of {span(dash_of(beta))}."
            notes = [note] * ((syn, mem, gain) != (0, 0, 1))
            yield changed.having(beta=beta, drive=node.drive * np.float32(gain)), notes

    def _within_fan_out(self, graph: Graph, name: str, notes: list[str]) -> Graph:
        """Keeps the strongest synapses of each neuron that feeds too many."""
        sent = [p for node in Placement(graph).hidden for p in node.inputs if p.source == name]
        sizes = np.abs(np.vstack([each.synapses.weight for each in sent]))
        notes.append(
            f"'{name}' now feeds at most {self.fan_out} hidden neurons from each of its own."
        )
        is_kept = (-sizes).argsort(axis=0, kind="stable").argsort(axis=0) < self.fan_out
        masks = np.split(is_kept, np.cumsum([each.synapses.size_out for each in sent]))
        pruned: dict[Projection, Projection] = {
            each: replace(each.with_weight(each.synapses.weight * mask), pruned=True)
            for each, mask in zip(sent, masks, strict=False)
        }
        return graph.map_projections(lambda each: pruned.get(each, each))
