"""Worst-case bounds on a graph's values, for any input that it accepts."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from neurodeploy.ir.graph import Graph, Input, Max, Node, Population, Projection, State
from neurodeploy.ir.synapses import Array
from neurodeploy.ir.widths import INT32_MAX
from neurodeploy.neurons.arithmetic import GAIN_BITS, MOST_SPIKES, Arithmetic, evaluate
from neurodeploy.neurons.step import Step


@dataclass(frozen=True)
class Range:
    low: float
    high: float

    @property
    def peak(self) -> float:
        return max(-self.low, self.high)

    def widened(self, other: "Range") -> "Range":
        """Returns a range that holds both. It grows by a twentieth or more, so that a slow leak
        does not take thousands of steps to settle."""
        low = self.low if other.low >= self.low else min(other.low, 1.05 * self.low)
        high = self.high if other.high <= self.high else max(other.high, 1.05 * self.high)
        return Range(max(low, ANY.low), min(high, ANY.high))


SPIKES, ANY = Range(0, 1), Range(-INT32_MAX - 1, INT32_MAX)
NARROWING = 32  # further steps, which take back what widening has added to a quick leak's range


def projection_range(projection: Projection, source: Range) -> Range:
    """Returns bounds on every partial sum of the projection, before and after its shift."""
    synapses = projection.synapses
    weight = synapses.weight
    if weight.dtype.kind == "i":
        weight = weight.astype(np.int32, copy=False)
    up, down = synapses.totals(np.maximum(weight, 0)), synapses.totals(np.minimum(weight, 0))
    gain = 2.0 ** max(projection.exponent, 0)
    low, high = float(source.low), float(source.high)
    return Range(gain * (up * low + down * high).min(), gain * (up * high + down * low).max())


def input_range(inputs: tuple[Projection, ...], bias: Array, known: dict[str, Range]) -> Range:
    parts = [projection_range(projection, known[projection.source]) for projection in inputs]
    return Range(
        sum(part.low for part in parts) + min(float(bias.min()), 0),
        sum(part.high for part in parts) + max(float(bias.max()), 0),
    )


def limits_of(node: Input) -> Range:
    return Range(0 if node.scale is None else -node.limit, node.limit)


def signal_range(node: Node, known: dict[str, Range], arithmetic: Arithmetic | None) -> Range:
    """Returns bounds on a node's signal. In floats, the input and a state could be anything."""
    if isinstance(node, Input):
        return limits_of(node) if arithmetic else ANY
    if isinstance(node, Population):
        return Range(0, min(node.most_spikes, MOST_SPIKES if arithmetic else INT32_MAX))
    if isinstance(node, State):
        most = arithmetic.never >> node.shift if arithmetic else INT32_MAX
        return Range(-most, most)
    if isinstance(node, Max):
        return known[node.source]
    return input_range(node.inputs, node.bias, known)


def signal_ranges(graph: Graph) -> dict[str, Range]:
    """Returns bounds on every node's signal. Each range holds zero."""
    known = {node.name: signal_range(node, {}, graph.arithmetic) for node in graph.populations}
    for node in graph.nodes:
        known[node.name] = signal_range(node, known, graph.arithmetic)
    return known


def bounded_step(
    node: Population, signals: dict[str, Range], arithmetic: Arithmetic
) -> tuple[Step, dict[str, Range]]:
    """Returns the step without the overflows that cannot happen, and bounds on all its values."""
    return bounded_by(node, input_range(node.inputs, node.bias, signals), arithmetic)


def bounded_by(
    node: Population, synaptic: Range, arithmetic: Arithmetic
) -> tuple[Step, dict[str, Range]]:
    """Returns the same for a summed input within these bounds."""
    step, table = node.step(arithmetic), _Ranges(arithmetic)
    found = {name: Range(int(v.min()), int(v.max())) for name, v in node.parameters.items()}
    found["synaptic"] = synaptic
    states = dict.fromkeys(step.after, Range(0, 0))
    while any(found.get(name) != states[name] for name in states):
        evaluate(step.operations, table, found := found | states)
        states = {k: v.widened(found[str(step.after[k])]) for k, v in states.items()}
    for _ in range(NARROWING):
        found |= {k: table.where(1, found[str(each)], 0) for k, each in step.after.items()}
        evaluate(step.operations, table, found)
    limits = [result for result, name, _ in step.operations if name in ("charge", "saturate")]
    return step.given({}, [x for x in limits if found[x].peak < arithmetic.state_max]), found


def without_input(step: Step, found: dict[str, Range], arithmetic: Arithmetic) -> dict[str, Range]:
    """Returns bounds on the values of a step that has no input, given those on any step's."""
    return evaluate(step.operations, _Ranges(arithmetic), found | {"synaptic": Range(0, 0)})


class _Ranges:
    """The operations of a step, on ranges."""

    def __init__(self, arithmetic: Arithmetic) -> None:
        self.arithmetic = arithmetic

    def add(self, x: Any, y: Any) -> Range:
        return _over(operator.add, x, y)

    def subtract(self, x: Any, y: Any) -> Range:
        return _over(operator.sub, x, y)

    def multiply(self, x: Any, y: Any) -> Range:
        return _over(operator.mul, x, y)

    def shift(self, x: Any, bits: int) -> Range:
        return _over(operator.floordiv, x, 2**bits)

    def least(self, x: Any, y: Any) -> Range:
        return _over(min, x, y)

    def greatest(self, x: Any, y: Any) -> Range:
        return _over(max, x, y)

    def greater(self, x: Any, y: Any) -> Range:
        return SPIKES

    def where(self, condition: Any, yes: Any, no: Any) -> Range:
        return Range(self.least(yes, no).low, self.greatest(yes, no).high)

    def leak(self, x: Any, kept: Any) -> Range:
        return _over(lambda x, kept: x * kept // self.arithmetic.decay_one, x, kept)

    def scale(self, x: Any, gain: Any) -> Range:
        return _over(lambda x, gain: (x * gain + 2 ** (GAIN_BITS - 1)) // 2**GAIN_BITS, x, gain)

    def count(self, x: Any, threshold: Any, most: Any) -> Range:
        return Range(0, self.least(most, MOST_SPIKES).high)

    def weigh(self, x: Any, synaptic: Any) -> Range:
        return _over(lambda x, synaptic: x + self.arithmetic.unit * synaptic, x, synaptic)

    def charge(self, x: Any, synaptic: Any) -> Range:
        """Returns any value for a current that may wrap, since it is folded only once."""
        total = self.weigh(x, synaptic)
        return total if total.peak < self.arithmetic.state_max else ANY

    def saturate(self, x: Any) -> Range:
        return self.greatest(self.least(x, self.arithmetic.state_max), self.arithmetic.state_min)


def _over(function: Callable[[Any, Any], Any], *operands: Range | int) -> Range:
    """Returns the range of a function that is monotonic in each operand. Past 32 bits it wraps."""
    ends = [(each.low, each.high) if isinstance(each, Range) else (each,) for each in operands]
    values = [function(*corner) for corner in product(*ends)]
    low, high = min(values), max(values)
    return Range(low, high) if ANY.low <= low and high <= ANY.high else ANY
