"""Measuring what a program costs, or would cost."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from neurodeploy.data.batches import Batch, Data
from neurodeploy.evaluation.energy import PRICES, priced_layers
from neurodeploy.evaluation.energy_counts import OperationCounts
from neurodeploy.evaluation.resources import over
from neurodeploy.ir import Graph
from neurodeploy.passes import quantize
from neurodeploy.program import Program
from neurodeploy.target import Costs

ENERGIES = {"energy_pj": "counted_pj", "paper_pj": "paper_pj"}  # their names in `energy`
MARGIN = 0.97  # of an energy budget, since other samples will differ a little
CODE_SLACK = 256  # bytes of flash, since the size of the code is an estimate
INPUT_VALUES = 2**27  # on which energy is counted


class Meter:
    """Measures the kinds of cost that have a limit, for any version of one program."""

    def __init__(self, program: Program, limits: Costs, data: Data) -> None:
        self.program, self.limits, self.data = program, limits, data
        self.aims = {
            kind: most * MARGIN if kind in ENERGIES else most - CODE_SLACK * (kind == "flash")
            for kind, most in limits.items()
        }

    @cached_property
    def samples(self) -> list[Batch]:
        return self.data.few(len(self.data), INPUT_VALUES).groups()

    def of(self, program: Program) -> Costs:
        return self._sizes(program.integers, program.weight_bits) | self._energies(program)

    def of_trained(self, start: Program, integers: Graph) -> Costs:
        """Returns the costs of integers that were trained from the start's. It needs no floats."""
        return self.of(replace(start, original=self.program.original, integers=integers))

    def allows(self, start: Program, integers: Graph) -> bool:
        return not over(self.of_trained(start, integers), self.limits)

    def estimate(self, floats: Graph, bits: int, samples: list[Batch]) -> Costs:
        """Returns about what the floats would cost once compiled, in a small part of the time."""
        target = self.program.target
        rough = quantize.quantize(floats, quantize.Request(target, bits, rough=True))
        integers, _ = target.lowered(rough.graph, rough.scales)
        return self._sizes(integers, bits) | self._energies(self.program, floats, samples)

    def counts(
        self, program: Program, floats: Graph | None = None, samples: Sequence[Batch] = ()
    ) -> OperationCounts:
        counts = OperationCounts(program, floats)
        for x, _ in samples or self.samples:
            counts.run(x)
        return counts

    def _sizes(self, integers: Graph, bits: int) -> Costs:
        found = self.program.target.costs(integers, bits, self.program.settings, self.limits)
        return {kind: found[kind] for kind in self.limits if kind in found}

    def _energies(
        self, program: Program, floats: Graph | None = None, samples: Sequence[Batch] = ()
    ) -> Costs:
        if not (kinds := [kind for kind in self.limits if kind in ENERGIES]):
            return {}
        layers = priced_layers(self.counts(program, floats, samples), PRICES["float32"])
        return {kind: sum(getattr(each, ENERGIES[kind]) for each in layers) for kind in kinds}
