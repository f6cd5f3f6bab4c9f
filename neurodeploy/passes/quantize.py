"""Turns a float graph into integers, node by node, and checks each layer against its floats.

`quantizer/` has the parts, and docs/arithmetic.md the reasons for each choice.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pkgutil import resolve_name

import numpy as np

from neurodeploy.errors import NeurodeployError, refuse_all
from neurodeploy.ir import (
    Array,
    Graph,
    Input,
    Max,
    Node,
    Output,
    Population,
    Projection,
    State,
    Sum,
    compact,
    ranges,
    spread,
)
from neurodeploy.passes.quantizer import fitting, remarks, sums
from neurodeploy.passes.quantizer.calibration import Calibration
from neurodeploy.passes.quantizer.layer import Feed, FloatLayer
from neurodeploy.passes.quantizer.populations import Outcome, Populations
from neurodeploy.support.progress import progress, track
from neurodeploy.target import Target


@dataclass(frozen=True)
class Request:
    target: Target
    weight_bits: int
    steps: int | None = None
    as_is: bool = False  # the parameters are the target's integers already
    rough: bool = False  # Only their sizes matter, so nothing is searched or checked.
    calibration: Calibration | None = None  # if the same projections have met the same data before


@dataclass(frozen=True)
class Quantized:
    network: Graph  # the same function as was given, with the program's projections
    graph: Graph
    # Integer units for 1 in the model: of a population's weights, and of any other node's signal.
    scales: dict[str, Array]
    notes: list[str]


@progress("Quantizing")
def quantize(
    network: Graph, options: Request, batches: Sequence[Array] | None = None, threads: int = 1
) -> Quantized:
    """Returns the network in integers. `batches` is calibration data, (samples, steps, ...)."""
    if options.target.quantizer:
        return resolve_name(options.target.quantizer)(network, options, batches, threads)
    data = (
        None if batches is None else options.calibration or Calibration(network, batches, threads)
    )
    attempt = _Attempt(network, options, data)
    if data and attempt.excess > 1 and data.has_outliers:
        ordinary = Calibration(network, [data.ordinary(x) for x in data.batches], threads)
        without = _Attempt(network, options, ordinary)
        if without.excess < max(attempt.excess / 2, 1):
            attempt = without
            attempt.notes.append(
                f"The calibration data has outliers of up to {data.peak:.3g}, where the rest stays "
                f"within {data.ordinary_peak:.3g}. Room for them would blur the rest, so there is "
                "none: a run on such input may be refused, or overflow."
            )
    refuse_all(outcome.refusal for outcome in attempt.outcomes.values() if outcome.refusal)
    return attempt.result()


def signal_scale(node: Node, scales: dict[str, Array]) -> float:
    return 1.0 if isinstance(node, Population) else float(scales[node.name][0])


class _Attempt:
    """All nodes in integers, for one view of the calibration data."""

    def __init__(self, network: Graph, options: Request, data: Calibration | None) -> None:
        self.network, self.options, self.data = network, options, data
        self.arithmetic = options.target.arithmetic
        self.populations = Populations(network, options.steps, data)
        self.scales: dict[str, Array] = {}
        self.bounds = {
            node.name: ranges.signal_range(node, {}, self.arithmetic)
            for node in network.populations
        }
        self.outcomes: dict[str, Outcome] = {}
        self.nodes = tuple(map(self._node, track(network.nodes, "layer")))
        self.notes = remarks.shortened(n for each in self.outcomes.values() for n in each.notes)
        self.excess = max((each.excess for each in self.outcomes.values()), default=0)

    def result(self) -> Quantized:
        floats = [
            replace(node, inputs=self.outcomes[node.name].fit.layer.node.inputs)
            if isinstance(node, Population)
            else node
            for node in self.network.nodes
        ]
        outputs = tuple(map(self._output, self.network.outputs))
        graph = sums.with_widest_input(
            Graph(self.nodes, outputs, self.network.dt_s, None, self.arithmetic)
        )
        return Quantized(replace(self.network, nodes=tuple(floats)), graph, self.scales, self.notes)

    def _node(self, node: Node) -> Node:
        match node:
            case Input():
                node = sums.scaled_input(self.network, self.data, self.arithmetic)
                scale = np.array([node.scale or 1.0])
            case Sum():
                node, scale = self._sum(node)
            case Population():
                node, scale = self._population(node)
            case State():
                node = replace(node, shift=sums.state_shift(self.network, node, self.arithmetic))
                scale = self.scales[node.source] * self.arithmetic.unit / 2**node.shift
            case Max():
                scale = np.array([self._scale_of(node.source)])
        self.scales[node.name] = scale
        self.bounds[node.name] = ranges.signal_range(node, self.bounds, self.arithmetic)
        return node

    def _scale_of(self, name: str) -> float:
        node = self.network.by_name[name]
        if not isinstance(node, Population) and name not in self.scales:
            raise NeurodeployError(
                f"Layer '{name}' feeds a value back that is no spike. Feed back spikes instead."
            )
        return signal_scale(node, self.scales)

    def _output(self, output: Output) -> Output:
        scale = self._scale_of(output.source)
        each = self.scales[output.source]
        differ = isinstance(self.network.by_name[output.source], State) and len(each) > 1
        gains = tuple((scale / each).tolist()) if differ else ()
        return replace(output, scale=output.scale / scale, gains=gains)

    def _sum(self, node: Sum) -> tuple[Sum, Array]:
        """Sources may differ in scale, but only by the power of two of a real-valued input."""
        each = [self._scale_of(projection.source) for projection in node.inputs]
        scale = max(each, default=1.0)
        inputs = tuple(
            fitting.with_integers(p, p.synapses.weight, round(np.log2(scale / own)))
            for p, own in zip(node.inputs, each, strict=True)
        )
        bias = fitting.whole(node.bias * scale)
        return replace(node, inputs=inputs, bias=bias), np.array([scale])

    def _population(self, node: Population) -> tuple[Population, Array]:
        states = self.network.states(node.name)
        read = {
            each.variable: sums.state_shift(self.network, each, self.arithmetic) for each in states
        }
        # A bias that meets no memory in u can be the neuron's own, which is finer.
        if not node.alpha.any() and "u" not in read:
            drive = spread(node.drive, node.size) + spread(node.bias, node.size)
            node = replace(node, bias=np.zeros(1)).having(drive=compact(drive, node.shape))
        feeds = tuple(self._feed(node, projection) for projection in node.inputs)
        passes_state = any(self.network.readers(each.name) for each in states)
        is_heard = self.network.is_heard(node.name)
        layer = FloatLayer(
            node, feeds, self.arithmetic, self.options.target, read, passes_state, is_heard
        )
        if self.options.as_is:
            outcome = Outcome(fitting.as_is(layer))
        elif self.options.rough:
            outcome = Outcome(fitting.rough(layer))
        else:
            outcome = self.populations.quantize(layer)
        self.outcomes[node.name] = outcome
        return outcome.fit.node, outcome.fit.scale

    def _feed(self, node: Population, projection: Projection) -> Feed:
        source, synapses = projection.source, projection.synapses
        scale, peak = self._scale_of(source), self.bounds[source].peak
        fan_in = synapses.totals(synapses.weight != 0).max() * len(node.inputs)
        bits = min(projection.bits or self.options.weight_bits, self.options.weight_bits)
        top = sums.largest_weight(fan_in, peak, 2 ** (bits - 1) - 1)
        evidence = self.data.evidence.get(projection) if self.data else None
        return Feed(projection, self.network.origin(source), scale, peak, top, evidence)
