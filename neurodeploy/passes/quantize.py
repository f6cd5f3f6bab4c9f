"""A Network as a Program, node by node. docs/arithmetic.md gives the reasons for each choice."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.ir import (
    Array,
    Conv,
    Dense,
    Graph,
    Input,
    Max,
    Node,
    Population,
    Projection,
    Reset,
    State,
    Sum,
    compact,
    ranges,
    spread,
)
from neurodeploy.ir.widths import (
    BYTE_MAX,
    DECAY_ONE,
    DRIVE_MAX,
    MAX_INPUT,
    NEVER,
    STATE_MAX,
    STATE_UNIT,
    fits_a_byte,
    nearest_drive,
)
from neurodeploy.passes import rounding, scales
from neurodeploy.passes.calibration import Calibration, calibrate
from neurodeploy.passes.headroom import MEASURED_MARGIN, Reach, estimate_reach

HEADROOM = STATE_MAX // STATE_UNIT  # in units of weight
USUAL_COUNT = 255  # room for counts this large comes before weights wider than 8 bits
STRONG = 32  # without calibration, the count on every input that spare bits leave room for
REAL_INPUT_BITS = 10  # for the largest calibration value
SUM_BUDGET = 0.9 * 2**30  # Lava sums doubled weights in 32 bits


@dataclass(frozen=True)
class Options:
    weight_bits: int = 8
    stock: bool = False  # only what Lava's stock processes and netx hold: see loihi/stock.py
    steps: int | None = None
    as_is: bool = False  # the parameters are Loihi's integers already


@dataclass(frozen=True)
class Quantized:
    network: Graph  # the same function as was given, with the program's projections
    graph: Graph
    # Integer units for 1 in the model: of a population's weights, and of any other node's signal.
    scales: dict[str, Array]
    notes: list[str]


def quantize(
    network: Graph, options: Options, x: Array | None = None, threads: int = 1
) -> Quantized:
    return _Quantizer(network, options, None if x is None else calibrate(network, x, threads)).run()


def signal_scale(node: Node, scales: dict[str, Array]) -> float:
    return 1.0 if isinstance(node, Population) else float(scales[node.name][0])


def by_output(projection: Projection, values: Array) -> Array:
    """Values for a layer's neurons or channels, arranged to multiply a projection's weights."""
    synapses = projection.synapses
    if isinstance(synapses, Dense | Conv):
        rows = spread(values, len(synapses.weight))
        return rows.reshape(-1, *[1] * (synapses.weight.ndim - 1))
    return spread(values, synapses.size_out)[getattr(synapses, "rows", slice(None))]


class _Quantizer:
    def __init__(self, network: Graph, options: Options, calibration: Calibration | None) -> None:
        self.network, self.options, self.calibration = network, options, calibration
        self.top = 2 ** (options.weight_bits - 1) - 1
        level = calibration.input_peak if calibration else 1
        self.estimate = estimate_reach(network, options.steps, level)
        self.reach = calibration.reach if calibration else self.estimate
        self.read = {(n.source, n.variable) for n in network.nodes if isinstance(n, State)}
        self.scales: dict[str, Array] = {}
        self.bounds = {node.name: ranges.SPIKES for node in network.populations}
        self.notes: list[str] = []

    @cached_property
    def strong(self) -> dict[str, Reach]:
        """The reach under strong input. Only a layer that reads a membrane asks for it."""
        if self.calibration:
            return self.reach
        return estimate_reach(self.network, self.options.steps, STRONG)

    def run(self) -> Quantized:
        nodes: list[Node] = []
        for node in self.network.nodes:
            match node:
                case Input():
                    nodes.append(self._input(node))
                case Sum():
                    nodes.append(self._sum(node))
                case Population():
                    nodes.append(self._population(node))
                case State():
                    nodes.append(self._state(node))
                case Max():
                    self.scales[node.name] = np.array([self._scale_of(node.source)])
                    nodes.append(node)
            self.bounds[node.name] = ranges.signal_range(nodes[-1], self.bounds)
        outputs = [
            replace(o, scale=o.scale / self._scale_of(o.source)) for o in self.network.outputs
        ]
        graph = Graph(tuple(nodes), tuple(outputs), self.network.dt_s)
        return Quantized(self.network, self._with_input_limit(graph), self.scales, self.notes)

    def _scale_of(self, name: str) -> float:
        node = self.network.by_name[name]
        if not isinstance(node, Population) and name not in self.scales:
            raise NeurodeployError(
                f"Layer '{name}' feeds a value back that is no spike. Feed back spikes instead."
            )
        return signal_scale(node, self.scales)

    def _fan_in(self, name: str) -> float:
        """The most copies of a signal that one neuron adds up, counting those through sums."""
        most = [
            self._fan_in(n.name)
            for n in self.network.nodes
            if isinstance(n, Max) and n.source == name
        ]
        for node, projection in self.network.projections():
            if projection.source == name:
                synapses = projection.synapses
                if isinstance(node, Sum):
                    count = synapses.totals(np.abs(synapses.weight)).max() * self._fan_in(node.name)
                else:
                    count = synapses.totals(synapses.weight != 0).max() * len(node.inputs)
                most.append(float(count))
        return max(most, default=0)

    def _room(self, name: str) -> float:
        """The largest signal that 8-bit weights can sum within 32 bits."""
        return SUM_BUDGET / ((BYTE_MAX + 1) * max(self._fan_in(name), 1))

    def _input(self, node: Input) -> Input:
        """Its limit is provisional: the least that the weights must leave room for."""
        data, room = self.calibration, min(self._room(node.name), MAX_INPUT)
        peak = data.input_peak if data else 1
        scale, wanted = node.scale, max(USUAL_COUNT, 4 * peak)
        if data and not scale and (data.input_is_signed or not data.input_is_whole or peak > room):
            # Without exponents, each bit of the input is one less for the weights.
            finest = min(2 ** (6 if self.options.stock else REAL_INPUT_BITS), room / 4)
            scale = 2.0 ** np.floor(np.log2(finest / peak))
            scale = 1.0 if data.input_is_whole and peak <= room else float(scale)
            wanted = 4 * peak * scale
        self.scales[node.name] = np.array([scale or 1.0])
        return replace(node, limit=max(int(min(wanted, room)), 1), scale=scale)

    def _with_input_limit(self, graph: Graph) -> Graph:
        """Accept inputs as large as no sum can overflow; Lava's stock Conv has only 24 bits."""

        def fits(candidate: Graph) -> bool:
            bounds = ranges.signal_ranges(candidate)
            for node in candidate.nodes:
                if isinstance(node, Sum | Population):
                    inputs = tuple(
                        p for p in node.inputs if bounds[p.source] != self.bounds[p.source]
                    )
                    convs = [p for p in inputs if isinstance(p.synapses, Conv) and p.exponent >= 0]
                    if any(
                        ranges.projection_range(p, bounds[p.source]).peak > STATE_MAX for p in convs
                    ):
                        return False
                    if (
                        inputs
                        and ranges.input_range(node.inputs, node.bias, bounds).peak > SUM_BUDGET
                    ):
                        return False
            return True

        for limit in (2**bits - 1 for bits in range(15, 0, -1)):
            candidate = replace(graph, nodes=(replace(graph.input, limit=limit), *graph.nodes[1:]))
            if limit <= graph.input.limit or fits(candidate):
                return graph if limit <= graph.input.limit else candidate
        return graph

    def _sum(self, node: Sum) -> Sum:
        """Sources may differ in scale, but only by the power of two of a real-valued input."""
        each = [self._scale_of(projection.source) for projection in node.inputs]
        scale = max(each, default=1.0)
        self.scales[node.name] = np.array([scale])
        inputs = [
            _with_weights(projection, projection.synapses.weight, round(np.log2(scale / own)))
            for projection, own in zip(node.inputs, each, strict=True)
        ]
        return replace(node, inputs=tuple(inputs), bias=_whole(node.bias * scale))

    def _state(self, node: State) -> State:
        shift = max(int(np.ceil(np.log2(NEVER / self._room(node.name)))), 0)
        self.scales[node.name] = self.scales[node.source] * STATE_UNIT / 2**shift
        return replace(node, shift=shift)

    def _population(self, node: Population) -> Population:
        # A bias that meets no memory in u can be the neuron's own, which is 64 times finer.
        if not node.alpha.any() and (node.name, "u") not in self.read:
            drive = spread(node.drive, node.size) + spread(node.bias, node.size)
            node = replace(node, bias=np.zeros(1), drive=compact(drive, node.shape))
        weights = [p.synapses.weight / np.float32(self._scale_of(p.source)) for p in node.inputs]
        tops = [self._top(node, projection) for projection in node.inputs]
        limits, fires = self._limits(node, weights)
        modest = [
            self._modest(*each, limits) for each in zip(node.inputs, weights, tops, strict=True)
        ]
        exact: tuple[float, int] | None
        if self.options.as_is:  # Loihi's mixed-sign weights are even, and fit a byte once halved
            wide = any(np.abs(weight).max(initial=0) > BYTE_MAX for weight in weights)
            exact = 1.0, int(wide and not any((weight % 2).any() for weight in weights))
        else:
            exact = scales.exact_scale(node, weights, modest, limits)
            if not exact and modest != tops:
                exact = scales.exact_scale(node, weights, tops, limits)
        if exact:
            scale = np.array([exact[0]])
            inputs = [
                _with_weights(projection, weight * (exact[0] / 2.0 ** exact[1]), exact[1])
                for projection, weight in zip(node.inputs, weights, strict=True)
            ]
        else:
            scale, inputs = self._rounded(node, weights, modest, limits)
        self.scales[node.name] = scale
        return replace(self._parameters(node, scale, fires, bool(exact)), inputs=tuple(inputs))

    def _top(self, node: Population, projection: Projection) -> int:
        """The largest integer weight: as the width allows, if the sum then fits 32 bits."""
        self._scale_of(projection.source)
        fan_in = projection.synapses.totals(projection.synapses.weight != 0).max()
        load = max(fan_in * len(node.inputs) * self.bounds[projection.source].peak, 1)
        return int(np.clip(SUM_BUDGET / load - 1, 1, self.top))

    def _modest(
        self, projection: Projection, weight: Array, top: int, limits: scales.Limits
    ) -> int:
        """Without calibration, the bits past the eighth come only out of plentiful headroom."""
        if self.calibration:
            return top
        spikes = isinstance(self.network.origin(projection.source), Population)
        affordable = float(np.abs(weight).max(initial=0)) * limits.most / (4 if spikes else STRONG)
        return min(top, max(int(affordable), BYTE_MAX))

    def _limits(self, node: Population, weights: list[Array]) -> tuple[scales.Limits, bool]:
        """The limits on the scale, and whether the threshold is within the membrane's reach."""
        reach, estimate = self.reach[node.name], self.estimate[node.name]
        sources = [self.network.origin(projection.source) for projection in node.inputs]
        # A spike can come from any source, whether or not calibration saw one.
        spikes = [
            w for w, source in zip(weights, sources, strict=True) if isinstance(source, Population)
        ]
        step = max(
            reach.u,
            np.abs(node.v_reset).max(),
            *(2 * np.abs(w).max(initial=0) for w in spikes),
            1e-30,
        )
        if any(isinstance(source, State) for source in sources):  # it has bits to spare
            step = max(step, self.strong[node.name].u)
        # Far below the threshold, saturation changes no spike. It matters where v is read.
        in_u = self.options.stock and node.reset not in (Reset.ZERO, Reset.ZERO_DELAYED)
        drift = reach.v if node.threshold is None or (node.name, "v") in self.read or in_u else 0
        # People write "never" as a huge number; all resolution would go to reaching it.
        within = 1024 * estimate.u + 16 * max(estimate.v, reach.v)
        fires = node.threshold is not None and bool(node.threshold.min() <= within)
        if node.threshold is not None and fires:
            threshold = float(np.abs(node.threshold).max())
            step += threshold
            drift = max(drift, min(reach.v_high, 64 * threshold) if self.calibration else 0)
        worst = sum(
            float(p.synapses.totals(np.abs(weight)).max()) * self.bounds[p.source].peak
            for p, weight in zip(node.inputs, weights, strict=True)
        )
        ceiling = min(
            SUM_BUDGET / 2 / max(worst, 1e-30),
            DRIVE_MAX / STATE_UNIT / max(float(np.abs(node.drive).max()), 1e-30),
        )
        most = utmost = min(HEADROOM / float(max(step, drift)), ceiling)
        if not any(
            isinstance(source, State) or self._scale_of(source.name) != 1 for source in sources
        ):
            seen = drift / MEASURED_MARGIN if self.calibration else 0
            utmost = min(HEADROOM / float(max(step, seen)), ceiling)
        roomy = min(most / (2 if self.calibration else 8), HEADROOM / max(2 * estimate.u, 1e-30))
        return scales.Limits(most, utmost, roomy, not self.options.stock), fires

    def _rounded(
        self, node: Population, weights: list[Array], tops: list[int], limits: scales.Limits
    ) -> tuple[Array, list[Projection]]:
        known = self.calibration.evidence if self.calibration else {}
        evidence = [known.get(projection) for projection in node.inputs]
        per_channel = (
            all(evidence)
            and len({len(weight) for weight in weights}) == 1
            and not self.options.stock
            and not self.read & {(node.name, "u"), (node.name, "v")}
        )
        clips = [
            rounding.search_clip(weight, seen, top, per_channel)
            if seen
            else np.array([float(np.abs(weight).max(initial=0))])
            for weight, seen, top in zip(weights, evidence, tops, strict=True)
        ]
        scale = scales.full_range_scale(node, clips, tops, limits)
        inputs = []
        for projection, weight, seen, clip, top in zip(
            node.inputs, weights, evidence, clips, tops, strict=True
        ):
            exponent = 0
            if limits.exponents and weight.any():
                exponent = max(int(np.ceil(np.log2((clip * scale).max() / top) - 1e-6)), -31)
            wanted = weight * by_output(projection, scale / 2.0**exponent).astype(np.float32)
            if seen and exponent < 0:
                source_scale = self._scale_of(projection.source)
                wanted = rounding.offset_floor(wanted, seen, source_scale, exponent)
            if seen:
                wanted = rounding.round_compensated(wanted, seen, top)
            elif isinstance(projection.synapses, Dense | Conv):
                wanted = rounding.round_balanced(wanted)
            inputs.append(_with_weights(projection, np.clip(wanted, -top - 1, top), exponent))
        return scale, inputs

    def _parameters(self, node: Population, scale: Array, fires: bool, exact: bool) -> Population:
        def scaled(values: Array) -> Array:
            size = max(len(values), len(scale)) if 1 in (len(values), len(scale)) else node.size
            return spread(values, size) * spread(scale, size)

        def stored(values: Array) -> Array:
            return compact(spread(_whole(values), node.size), node.shape)

        bias, drive = scaled(node.bias), scaled(node.drive) * STATE_UNIT
        if node.bias.any():  # what whole units miss goes to v, at the gain that u would give it
            kept = np.minimum(spread(node.alpha, node.size), 1 - 1 / 32)
            missed = spread(bias - np.rint(bias), node.size) * STATE_UNIT
            drive = spread(drive, node.size) + np.where(kept < 1 - 1 / 32, missed / (1 - kept), 0)
        drive = nearest_drive(drive, STATE_UNIT if self.options.stock else 1)  # netx: whole weights
        threshold = None
        if node.threshold is not None:
            units = scaled(node.threshold.astype(float))
            # Between two whole sums, a threshold acts like the lower one.
            units = np.floor(units + 1e-6 * np.abs(units)) if exact else np.rint(units)
            threshold = stored(np.minimum(units * STATE_UNIT, NEVER))
            if not fires and threshold.max() == NEVER:
                self.notes.append(
                    f"'{node.name}' has a threshold far beyond what its inputs reach. Its "
                    "membrane would saturate first, which a run counts."
                )
        return replace(
            node,
            alpha=self._decay(node, "alpha"),
            beta=self._decay(node, "beta"),
            bias=stored(bias),
            drive=stored(drive),
            threshold=threshold,
            v_reset=stored(scaled(node.v_reset) * STATE_UNIT),
        )

    def _decay(self, node: Population, name: str) -> Array:
        wanted = getattr(node, name).astype(float)
        kept = _whole(wanted * DECAY_ONE)
        error = np.abs(kept / DECAY_ONE - wanted) / np.maximum(1 - wanted, 1e-12)
        if error.max() > 0.01:
            worst = error.argmax()
            self.notes.append(
                f"'{node.name}' has the decay {name} = {wanted[worst]:.7g}, which 12 bits cannot "
                f"hold: it becomes {kept[worst] / DECAY_ONE:.7g}, and the leak is "
                f"{error[worst]:.0%} off. A longer time step would help."
            )
        return kept


def _whole(values: Array) -> Array:
    return np.rint(values).astype(np.int32)


def _with_weights(projection: Projection, weight: Array, exponent: int) -> Projection:
    weight = np.rint(weight)
    weight = weight.astype(np.int8 if fits_a_byte(weight) else np.int16)
    return replace(projection.with_weight(weight), exponent=exponent)
