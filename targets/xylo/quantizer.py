"""Floats to Xylo's integers. Each of the three matrices has one shift, and each neuron a scale."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from neurodeploy.data.long_frames import excerpted
from neurodeploy.data.tasks import pieces
from neurodeploy.errors import NeurodeployError, TooLarge
from neurodeploy.ir import Array, Graph, Population, Projection, State, compact, spread
from neurodeploy.neurons.kind import Unit
from neurodeploy.passes.quantize import Quantized, Request, signal_scale
from neurodeploy.passes.quantizer.fitting import whole, with_integers
from neurodeploy.passes.quantizer.rounding import round_balanced
from neurodeploy.sim.session import Simulator
from neurodeploy.support.wording import count_of, first_few
from neurodeploy.targets.xylo.neuron import MOST_INPUT, MOST_SHIFT, XYLO
from neurodeploy.targets.xylo.placement import Placement
from neurodeploy.targets.xylo.restating import on_chip, restated

HEADROOM = 3  # times the largest state that was seen
FEWEST_LEVELS = 16  # of a neuron's largest weight. To keep so many, it gives up headroom.
PROBE_RATES, PROBE_SAMPLES, PROBE_STEPS = (0.03, 0.1, 0.3), 8, 100
TOLERATED = 0.2  # of a layer's spikes or membrane, which the chip's decays and counts may change
ON_GRID = 0.02  # of a decay's loss
LEVELS = "drive", "threshold"


def quantize(
    network: Graph, request: Request, batches: Sequence[Array] | None, threads: int
) -> Quantized:
    exact, changes = restated(network)
    if changes:
        own = [each for each in changes if each.layer in network.by_name] or changes
        raise TooLarge([f"Layer '{each.layer}' {each.has}." for each in own], request.target.name)
    for each in (batches := excerpted(batches or ())):
        if each.min() < 0 or each.max() > MOST_INPUT or (each % 1).any():
            raise NeurodeployError(
                f"The data has values from {each.min():g} to {each.max():g}, and Xylo takes only "
                f"whole counts of spikes, up to {MOST_INPUT} in a step. Code the input as spikes, "
                "or use shorter bins."
            )
    chip, x = on_chip(exact), batches or [_probes(network, request.steps)]
    if notes := [] if request.rough else list(_differences(exact, chip)):
        # Only real data can show that a layer fires too often.
        counts = {node.name: node.named(Unit.COUNT) for node in chip.populations}
        model = exact if batches else exact.map_populations(lambda n: n.having(**counts[n.name]))
        if problems := list(_harm(model, chip, x, threads, "data" if batches else "random input")):
            raise TooLarge([*notes, *problems], request.target.name)
    integers = _Integers(chip, request, _reach(chip, x, threads))
    return Quantized(exact, integers.graph(), integers.scales, [*notes, *_head_starts(exact, chip)])


def _probes(network: Graph, steps: int | None) -> Array:
    """Returns random input of a few strengths, in which some channels are far livelier."""
    rng, rates = np.random.default_rng(0), np.repeat(PROBE_RATES, PROBE_SAMPLES)
    rates = rates[:, None, None] * rng.exponential(size=(len(rates), 1, network.input.size))
    x = rng.poisson(rates, (len(rates), min(steps or PROBE_STEPS, 10_000), network.input.size))
    return x.clip(max=MOST_INPUT)


def _signals(
    graph: Graph, batches: Sequence[Array], watch: list[str], threads: int
) -> Iterator[list[Array]]:
    for x, _ in pieces(((each, None) for each in batches), graph.showing(watch)):
        yield Simulator.run(graph, x, watch, threads).signals


def _differences(exact: Graph, chip: Graph) -> Iterator[str]:
    """Yields what the chip makes of rules that it has only nearly."""
    for node, placed in zip(exact.populations, chip.populations, strict=True):
        for name, what in ("alpha", "current"), ("beta", "membrane"):
            ours, theirs = (1 - spread(n.parameters[name], n.size) for n in (placed, node))
            if (errors := np.abs(ours - theirs) / (ours + 1e-3)).max() > ON_GRID:
                worst = errors.argmax()
                yield (
                    f"Xylo decays only by shifts, so the {what} of '{node.name}' loses "
                    f"{ours[worst]:.3g} in a step, where the model's loses {theirs[worst]:.3g}."
                )
        if node.bias.any():
            yield f"Xylo's currents have no bias, so that of '{node.name}' goes to its membrane."
        if node.most_spikes > placed.most_spikes:
            most = count_of(placed.most_spikes, "spike")
            yield f"On Xylo '{node.name}' fires at most {most} in a step, and the model more."


def _head_starts(exact: Graph, chip: Graph) -> Iterator[str]:
    pairs = zip(exact.populations, chip.populations, strict=True)
    early = [node.name for node, placed in pairs if node.kind != placed.kind]
    if early and any(node.drive.any() for node in chip.populations):
        yield (
            "On Xylo input takes a step for each hop, and meanwhile biases act. So "
            f"{first_few(map(repr, early))} may not be at zero when a sample's first step arrives."
        )


def _harm(
    model: Graph, chip: Graph, batches: Sequence[Array], threads: int, given: str
) -> Iterator[str]:
    """Yields each layer that the chip's rules would change too much, even in floats."""
    watch = [n.name for n in chip.nodes[1:] if getattr(n, "threshold", 0) is not None]
    sums = np.zeros((len(watch), 3))
    for pairs in zip(*(_signals(g, batches, watch, threads) for g in (model, chip)), strict=True):
        for row, *signals in zip(sums, *pairs, strict=True):
            theirs, ours = (each.sum(axis=1, dtype=float) for each in signals)
            row += [np.abs(each).sum() for each in (ours - theirs, ours, theirs)]
    for name, (error, *sizes) in zip(watch, sums, strict=True):
        if error > TOLERATED * max(sizes) + 3 * np.sqrt(max(sizes)):  # A few spikes are chance.
            yield f"On {given}, that changes what '{name}' gives by {error / max(sizes):.0%}."


def _reach(chip: Graph, batches: Sequence[Array], threads: int) -> dict[str, Array]:
    """Returns each neuron's largest state. A quiet one gets as much as is usual in its layer."""
    layers = chip.populations
    probes = [State(f"{n.name}\0{each}", n.shape, n.name, each) for n in layers for each in "uv"]
    probed, peaks = replace(chip, nodes=(*chip.nodes, *probes)), [np.zeros(1)] * len(probes)
    for signals in _signals(probed, batches, [each.name for each in probes], threads):
        peaks = [
            np.maximum(a, np.abs(b).max(axis=(0, 1))) for a, b in zip(peaks, signals, strict=True)
        ]
    found = {}
    for node, u, v in zip(layers, peaks[::2], peaks[1::2], strict=True):
        # A current is largest before its decay, and a membrane before its reset.
        own = np.maximum(u / spread(node.alpha, node.size), u + v)
        found[node.name] = np.maximum(own, np.median(own))
    return found


class _Integers:
    def __init__(self, chip: Graph, request: Request, reach: dict[str, Array]) -> None:
        self.chip, self.request, self.placement = chip, request, Placement(chip)
        roomy = {node.name: self._roomy(node, reach[node.name]) for node in chip.populations}
        # The shift is the largest at which the usual neuron of each layer still fills its bits.
        self.shifts = dict.fromkeys(("in", "rec", "out"), MOST_SHIFT)
        for node in chip.populations:
            for each in node.inputs:
                if (steps := roomy[node.name] * self._steps(each)).any():
                    matrix, wanted = (
                        self.placement.matrix_of(node, each),
                        np.median(steps[steps > 0]),
                    )
                    self.shifts[matrix] = min(self.shifts[matrix], int(np.log2(max(wanted, 1))))
        self.scales = {chip.input.name: np.ones(1)}
        for node in chip.populations:
            fills = (2.0 ** self._shift(node, p) / (self._steps(p) + 1e-30) for p in node.inputs)
            scale, states = np.min([roomy[node.name], *fills], axis=0), chip.states(node.name)
            # States that are read share a scale, so that the host can compare their integers.
            scale = scale.min(keepdims=True) if states else scale
            self.scales |= {each.name: scale for each in (node, *states)}

    def graph(self) -> Graph:
        chip = self.chip.map_populations(self._population)
        outputs = tuple(
            replace(each, scale=each.scale / signal_scale(chip.by_name[each.source], self.scales))
            for each in chip.outputs
        )
        nodes = replace(chip.input, limit=MOST_INPUT), *chip.nodes[1:]
        return Graph(nodes, outputs, chip.dt_s, None, XYLO)

    def _top(self, projection: Projection) -> int:
        return 2 ** (min(projection.bits or 8, self.request.weight_bits) - 1) - 1

    def _steps(self, projection: Projection) -> Array:
        """Returns for each neuron the step at which its weights just fill their bits."""
        return np.abs(projection.synapses.weight).max(axis=1).astype(float) / self._top(projection)

    def _shift(self, node: Population, projection: Projection) -> int:
        return self.shifts[self.placement.matrix_of(node, projection)]

    def _roomy(self, node: Population, reach: Array) -> Array:
        """Returns each neuron's largest scale at which its states have headroom."""
        peaks = [np.abs(each.synapses.weight).max(axis=1) for each in node.inputs]
        peak = np.max([np.full(node.size, 1e-30), *peaks], axis=0)
        levels = [spread(np.abs(node.parameters.get(k, node.drive)), node.size) for k in LEVELS]
        scale = np.maximum(XYLO.state_max / (HEADROOM * reach + 1e-30), FEWEST_LEVELS / peak)
        return np.minimum(scale, XYLO.state_max / (2 * np.max([peak, *levels], axis=0)))

    def _population(self, node: Population) -> Population:
        scale, inputs = spread(self.scales[node.name], node.size), []
        for each in node.inputs:
            shift, top = self._shift(node, each), self._top(each)
            wanted = each.synapses.weight * (scale / 2**shift)[:, None]
            # An estimate of sizes must not count on weights that round to zero.
            rough = np.copysign(np.ceil(np.abs(wanted)), wanted)
            weight = rough if self.request.rough else round_balanced(wanted) * (wanted != 0)
            inputs.append(with_integers(each, weight.clip(-top, top), shift))
        own = {name: whole(node.parameters[name] * XYLO.decay_one) for name in ("alpha", "beta")}
        own["drive"] = compact(whole(spread(node.drive, node.size) * scale), node.shape)
        if node.threshold is not None:
            threshold = whole(spread(node.threshold, node.size) * scale).clip(1)
            own |= {
                "threshold": compact(threshold, node.shape),
                "most": whole(node.parameters["most"]),
            }
        return replace(node, inputs=tuple(inputs), parameters=own, bias=np.zeros(1, np.int32))
