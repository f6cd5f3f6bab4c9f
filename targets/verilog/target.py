"""An FPGA as a target: what it has, and what a program takes of it."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from neurodeploy.data.sampling import Sampling
from neurodeploy.data.settings import Settings
from neurodeploy.ir import Graph
from neurodeploy.neurons.arithmetic import Arithmetic
from neurodeploy.target import Costs, Target, load_target
from neurodeploy.targets.binner import Binner
from neurodeploy.targets.verilog import costs
from neurodeploy.targets.verilog.plan import Floorplan, Memory

ARITHMETIC = load_target("cpu").arithmetic  # So a program for that needs no new integers.
KITS = {"icebreaker": 3, "ulx3s": 15}  # Each board's clock is a multiple of so many MHz.
BANK_WORDS = 16384  # of a single-port memory, which is 16 bits wide
WORDS = {
    "block_rams": "block RAMs",
    "spram": "bytes of single-port RAM",
    "multipliers": "multipliers",
    "cells": "logic cells",
}


@dataclass(frozen=True, kw_only=True)
class Fpga(Target):
    kit: str
    clock_mhz: int
    lanes: int  # the most weights that are read in a cycle
    cells: int
    multipliers: int
    block_rams: int
    block_shapes: tuple[tuple[int, ...], ...]
    single_port_rams: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.kit not in KITS:
            raise ValueError(f"kit must be one of {', '.join(KITS)}")
        if self.clock_mhz < 18 or self.clock_mhz % KITS[self.kit]:
            raise ValueError(f"clock_mhz must be a multiple of {KITS[self.kit]}, from 18 up")
        if self.lanes not in [2**each for each in range(9)]:
            raise ValueError("lanes must be a power of two, from 1 to 256")
        if min(self.cells, self.multipliers, self.block_rams, self.single_port_rams + 1) < 1:
            raise ValueError("the counts of cells, multipliers and memories must be positive")
        if {len(each) for each in self.block_shapes} != {2} or min(map(min, self.block_shapes)) < 1:
            raise ValueError("block_shapes must list pairs of positive numbers")

    @property
    def arithmetic(self) -> Arithmetic:
        return ARITHMETIC

    @property
    def clocks(self) -> list[int]:
        """Returns the rates in MHz to try in turn, since a full part has longer wires."""
        step = KITS[self.kit]
        rates = (self.clock_mhz * sixths // 6 // step * step for sixths in (6, 5, 4, 3))
        return [each for each in dict.fromkeys(rates) if each >= 18]

    @property
    def limits(self) -> Costs:
        own: Costs = {kind: getattr(self, kind) for kind in WORDS if kind != "spram"}
        if self.single_port_rams:
            own["spram"] = self.single_port_rams * BANK_WORDS * 2
        return super().limits | own

    def costs(
        self, integers: Graph, weight_bits: int, settings: Settings, kinds: Collection[str]
    ) -> Costs:
        found = super().costs(integers, weight_bits, settings, kinds)
        if set(kinds) & set(WORDS):
            found |= self.fit(Floorplan(integers), _binner(integers, settings))[1]
        return found

    def misfits(self, integers: Graph, weight_bits: int, settings: Settings) -> Iterator[str]:
        yield from self.excess(Floorplan(integers), _binner(integers, settings))
        yield from super().misfits(integers, weight_bits, settings)

    def excess(self, plan: Floorplan, binner: Binner | None) -> Iterator[str]:
        lanes, needs = self.fit(plan, binner)
        for kind, need in needs.items():
            if need > self.limits[kind]:
                memory = costs.memory_in_words(plan, lanes, binner)
                yield (
                    f"The program needs {need:,.0f} {WORDS[kind]}, and {self.name} has "
                    f"{self.limits[kind]:,.0f}. Its memory is {memory}. "
                    f"neurodeploy finetune --target {self.name} can make it fit."
                )

    def fit(self, plan: Floorplan, binner: Binner | None) -> tuple[int, Costs]:
        """Returns the most lanes with which a program fits, or comes closest, and what it takes.

        Fewer lanes waste less memory on a layer's last tile, but a quarter is the least, so that
        fitting does not buy a little memory with much time.
        """
        widest = max(layer.image[0] for layer in plan.layers[1:] or plan.layers)
        most = min(self.lanes, 2 ** (widest - 1).bit_length())
        while most > 1 and 0 < 16 * self.single_port_rams < plan.weights(most).width:
            most //= 2
        choices = [(n, self._needs(plan, n, binner)) for n in (most, most // 2, most // 4) if n]
        return min(choices, key=lambda x: max(1, *(n / self.limits[k] for k, n in x[1].items())))

    def _needs(self, plan: Floorplan, lanes: int, binner: Binner | None) -> Costs:
        weights, *others = costs.memories(plan, lanes, binner)
        found: Costs = {"block_rams": sum(map(self._blocks, others))}
        if banks := self.single_port_rams:
            deep = max(banks // -(-weights.width // 16), 1)  # Banks that are left over are lost.
            found["spram"] = -(-weights.depth * 2 * banks // deep)
        else:
            found["block_rams"] += self._blocks(weights)
        found["multipliers"] = plan.neurons.pipeline.multipliers
        return found | {"cells": costs.logic_cells(plan, lanes, binner)}

    def _blocks(self, memory: Memory) -> int:
        shapes = self.block_shapes
        count = min(-(-memory.width // bits) * -(-memory.depth // words) for bits, words in shapes)
        return count * (memory.width * memory.depth > 64 * count)  # Yosys makes the rest of logic.


def _binner(graph: Graph, settings: Settings) -> Binner | None:
    return Binner.of(graph, settings.binning, Sampling.of(graph, settings))
