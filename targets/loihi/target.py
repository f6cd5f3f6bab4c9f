"""The Loihi family as a target: with programmable neurons, with stock ones, or without limits."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import astuple, dataclass
from functools import partial
from itertools import product

from neurodeploy.data.settings import Settings
from neurodeploy.ir import Array, Conv, Graph, Max, Population, State, ranges
from neurodeploy.neurons.arithmetic import Arithmetic
from neurodeploy.passes.readout import summed_by_host
from neurodeploy.target import Costs, Scales, Target
from neurodeploy.targets.loihi import adapt, cores, maxima, stock
from neurodeploy.targets.loihi.cores import CoreMap, Cores
from neurodeploy.targets.loihi.groups import MOST_GROUPS
from neurodeploy.targets.loihi.limits import MAX_STOCK_LEVELS, has_few_levels
from neurodeploy.targets.loihi.widths import LOIHI, STOCK

SHARES, ALPHAS = (1, 0.8, 0.65, 0.5, 1.25), (0, 0.25, 0.5, 0.7)  # that `adapt.refitted` is given
SPIKES_ONLY = "No target takes a value back that is no spike: feed back spikes instead."


@dataclass(frozen=True, kw_only=True)
class Loihi(Target):
    programmable_neurons: bool
    maximum_of_currents: bool
    long_cycles: bool
    max_delay: int
    decay_groups: int = MOST_GROUPS  # that `finetune` leaves to a layer of stock neurons
    cores: Cores | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.cores and min(astuple(self.cores)) < 1:
            raise ValueError("every figure under [cores] must be positive")
        if not 1 <= self.decay_groups <= MOST_GROUPS:
            raise ValueError(f"decay_groups must be from 1 to {MOST_GROUPS}")

    @property
    def is_stock(self) -> bool:
        return not self.programmable_neurons

    @property
    def arithmetic(self) -> Arithmetic:
        return STOCK if self.is_stock else LOIHI

    @property
    def finer(self) -> str | None:
        return "loihi2" if self.is_stock else None

    def arranged(self, floats: Graph) -> Graph:
        """Leaves a membrane's sum over time to the host, since no stock neuron can send one."""
        return summed_by_host(floats, State) if self.is_stock else floats

    def refusals(self, floats: Graph) -> Iterator[str]:
        target, bounds = self.name, ranges.signal_ranges(floats)
        for node in floats.nodes:
            if not isinstance(node, Max):
                continue
            if isinstance(floats.origin(node.name), State):
                if not self.maximum_of_currents:
                    yield (
                        f"Layer '{node.name}' takes the maximum of currents, which {target} cannot "
                        "do. Pool after the neuron, or use --target loihi2; neurodeploy finetune "
                        f"--target {target} --reset-to-zero can then move it."
                    )
            elif self.is_stock and not has_few_levels(bounds[node.source]):
                yield (
                    f"Layer '{node.name}' takes the maximum of values outside 0 to "
                    f"{MAX_STOCK_LEVELS}, which {target} cannot do. Pool spikes instead, or use "
                    "--target loihi2."
                )
        for source, node in floats.feedback():
            if source is not node and not self.long_cycles:
                remedy = "Feed a layer back to itself only, or use --target cpu."
                yield (
                    f"Layer '{source.name}' feeds back to '{node.name}'. On {target} each "
                    "connection takes a step, so a cycle through several layers cannot close in "
                    f"time. {remedy if isinstance(source, Population) else SPIKES_ONLY}"
                )
        for node, projection in floats.projections():
            if projection.longest > self.max_delay:
                yield (
                    f"Layer '{node.name}' has an input delayed by {projection.longest} steps; "
                    f"{target} allows {self.max_delay}. Use a longer time step, or --target cpu."
                )
            origin = floats.by_name[projection.source]
            if isinstance(origin, State) and self.is_stock:
                yield (
                    f"Layer '{node.name}' reads the state of '{origin.source}', but the neurons of "
                    f"{target} send only spikes. Use --target loihi2."
                )
        for node in self._lacking(floats):
            yield (
                f"Layer '{node.name}' {node.kind.peculiarity}, which the stock neuron of {target} "
                f"cannot follow here. Use --target loihi2; neurodeploy finetune --target {target} "
                "can then replace it."
            )

    def lowered(self, integers: Graph, scales: Scales) -> tuple[Graph, Scales]:
        return stock.restate(integers, scales) if self.is_stock else (integers, scales)

    def misfits(self, integers: Graph, weight_bits: int, settings: Settings) -> Iterator[str]:
        if self.cores:
            yield from cores.misfits(integers, self.cores, weight_bits, self.name)
        yield from super().misfits(integers, weight_bits, settings)

    def growth(self, node: Population) -> int:
        """Returns 2 for a stock convolution, which may be doubled to make its weights even."""
        return 1 + (self.is_stock and any(isinstance(p.synapses, Conv) for p in node.inputs))

    def wraps_membrane(self, node: Population) -> bool:
        return self.is_stock and not stock.clears_membrane(node)

    def written(self, graph: Graph) -> Graph:
        return stock.written(graph)

    def adapted(self, floats: Graph, to_zero: bool, notes: list[str]) -> Graph:
        if not self.maximum_of_currents:
            floats = adapt.pool_after_neurons(floats, notes)
        if to_zero:
            floats = adapt.reset_to_zero(floats, notes)
            floats = (
                adapt.share_parameters(floats, self.decay_groups, notes)
                if self.is_stock
                else floats
            )
        return adapt.replace_resets(floats, [node.name for node in self._lacking(floats)], notes)

    def refits(self, node: Population) -> Iterator[tuple[Population, list[str]]]:
        """A stock neuron's current is free, but in a loop it would fade too slowly."""
        is_loop = any(each.source == node.name for each in node.inputs)
        has_spare_current = self.is_stock and not (node.alpha.any() or is_loop)
        for share, alpha in product(SHARES, ALPHAS if has_spare_current else [0]):
            yield adapt.refitted(node, share, alpha)

    def exponent_limit(self, to_zero: bool) -> float:
        """Returns 1 for a stock synapse, which has no exponent unless its layer is doubled."""
        return 1 if to_zero and self.is_stock else super().exponent_limit(to_zero)

    @property
    def limits(self) -> Costs:
        own = {"cores": self.cores.chips * self.cores.per_chip, "load": 1} if self.cores else {}
        return super().limits | own

    def costs(
        self, integers: Graph, weight_bits: int, settings: Settings, kinds: Collection[str]
    ) -> Costs:
        found = super().costs(integers, weight_bits, settings, kinds)
        if {"cores", "load"} & set(kinds) and (mapping := self.mapping(integers, weight_bits)):
            found["cores"] = mapping.cores
            found["load"] = max([1, *(layer.use for layer in mapping.layers)])
        return found

    def mapping(self, integers: Graph, weight_bits: int) -> CoreMap | None:
        return cores.map_cores(integers, self.cores, weight_bits) if self.cores else None

    def counters(self, integers: Graph) -> dict[str, Callable[[Array], dict[str, int]]]:
        return {
            node.name: partial(maxima.count, maxima.rounds(node))
            for node in integers.nodes
            if self.cores and isinstance(node, Max) and maxima.in_rounds(integers, node)
        }

    def _lacking(self, floats: Graph) -> list[Population]:
        return [
            node
            for node in (floats.populations if self.is_stock else ())
            if not (stock.is_stock_neuron(node, floats) or stock.can_hold_in_u(node, floats))
        ]
