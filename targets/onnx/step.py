"""One step of a Program in ONNX operators, on flat signals of shape (samples, size).

It restates sim/reference.py in int32. A choice is a product with 0 or 1, since Where is ten times
slower, and wraps and saturations that the worst case cannot reach are left out.
"""

from collections.abc import Mapping

import numpy as np

from neurodeploy.ir import Array, Graph, Max, Population, Projection, Reset, Shape, State, Sum
from neurodeploy.ir.ranges import Range, state_peaks
from neurodeploy.ir.widths import DECAY_ONE, STATE_MAX, STATE_SPAN, STATE_UNIT
from neurodeploy.targets.onnx.builder import Builder, Value
from neurodeploy.targets.onnx.products import (
    EXACT,
    each_neuron,
    flattened,
    padding,
    product,
    weighted_sum,
)

Key = tuple[str, str]  # a node's name, and its "u", its "v" or its signal's "past"
Entering = Mapping[str | Projection, Value]  # the input's signal, or the products that read it


def state_shapes(graph: Graph) -> dict[Key, Shape]:
    """What one sample keeps from step to step. A signal's past has its newest step first."""
    shapes = dict[Key, Shape]()
    for _, each in graph.projections():
        if each.delay > shapes.get((each.source, "past"), (0,))[0]:
            shapes[each.source, "past"] = each.delay, graph.by_name[each.source].size
    for node in graph.populations:
        shapes |= {(node.name, each): (node.size,) for each in ("uv" if node.alpha.any() else "v")}
    return shapes


class Step:
    """From the states `before` and what enters, to each node's `signals` and the states `after`."""

    def __init__(
        self,
        build: Builder,
        graph: Graph,
        bounds: dict[str, Range],
        entering: Entering,
        before: dict[Key, Value],
    ) -> None:
        self.build, self.op, self.bounds = build, build.op, bounds
        self.signals, self.before, self.after = dict(entering), before, dict[Key, Value]()
        self.samples = self.op("Shape", next(iter(entering.values())), end=1, gives=np.int64)
        for node in graph.nodes:
            match node:
                case Sum():
                    self.signals[node.name] = self._synaptic(node, 1)
                case Population():
                    self.signals[node.name] = self._population(node)
                case State():
                    value = self._clamp(self.after[node.source, node.variable])
                    self.signals[node.name] = self._shift(value, node.shift)
                case Max():
                    self.signals[node.name] = self._maximum(node)
        for (name, kind), shape in state_shapes(graph).items():
            if kind == "past":
                past = self.op("Unsqueeze", build.cast(self.signals[name], np.int32), [1])
                if shape[0] > 1:
                    older = self.op("Slice", before[name, kind], [0], [-1], [1])
                    past = self.op("Concat", past, older, axis=1)
                self.after[name, kind] = past

    def _shift(self, x: Value, bits: int) -> Value:
        """To the right, so it rounds down."""
        if not bits:
            return x
        scaled = self.op("Mul", self.build.cast(x, np.float64), 2.0**-bits)
        return self.build.convert(self.op("Floor", scaled), np.int32)

    def _clamp(self, x: Value) -> Value:
        return self.op("Clip", x, -STATE_MAX, STATE_MAX)

    def _synaptic(self, node: Sum | Population, unit: int) -> Value:
        parts = [
            (self._shift(self._product(each), max(-each.exponent, 0)), 2 ** max(each.exponent, 0))
            for each in node.inputs
        ] or [(self.build.zeros(self.samples, (node.size,)), 1)]
        if node.bias.any():
            parts.append((each_neuron(self.build, node.bias, node.size), 1))
        if len(parts) == 1 and parts[0][1] * unit == 1:
            return parts[0][0]  # a pool, whose reader may want it in the type that it has
        return weighted_sum(self.build, [(x, gain * unit) for x, gain in parts])

    def _product(self, projection: Projection) -> Value:
        if projection in self.signals:
            return self.signals[projection]
        source, delay = projection.source, projection.delay
        if delay:
            x = self.op("Gather", self.before[source, "past"], delay - 1, axis=1)
        else:
            x = self.signals[source]
        return product(self.build, projection.synapses, x, self.bounds[source])

    def _maximum(self, node: Max) -> Value:
        window, exact = node.window, self.bounds[node.source].peak <= EXACT
        x = self.build.cast(self.signals[node.source], np.float32 if exact else np.float64)
        image, pads = self.op("Reshape", x, [-1, *window.image]), padding(window)
        if any(pads):  # MaxPool's own padding must be smaller than its kernel
            image = self.op("Pad", image, [0, 0, *pads[:2], 0, 0, *pads[2:]], -(2.0**31))
        pooled = self.op(
            "MaxPool",
            image,
            kernel_shape=window.kernel,
            strides=window.stride,
            dilations=window.dilation,
        )
        return flattened(self.build, pooled, window)

    def _leak(self, x: Value, kept: Array, size: int) -> Value:
        """Toward zero. The product has 44 bits, which a float64 holds."""
        if kept.min() == DECAY_ONE:
            return x
        share = self.op("Div", each_neuron(self.build, kept, size, np.float64), DECAY_ONE)
        return self.build.convert(self.op("Mul", self.build.cast(x, np.float64), share), np.int32)

    def _population(self, node: Population) -> Value:
        op, cast, name = self.op, self.build.cast, node.name
        u_peak, v_peak = state_peaks(node, self.bounds)

        def each(values: Array) -> Value:
            return each_neuron(self.build, values, node.size)

        def clamp(v: Value) -> Value:
            return self._clamp(v) if v_peak > STATE_MAX else v

        def test(kind: str, v: Value) -> Value:
            return cast(op(kind, v, threshold, gives=bool), np.uint8)

        def where(flag: Value, x: Value) -> Value:
            return op("Mul", cast(flag, np.int32), x)

        u = self._synaptic(node, STATE_UNIT)
        if node.alpha.any():
            u = op("Add", u, self._leak(self.before[name, "u"], node.alpha, node.size))
        if u_peak > STATE_MAX:
            outside = op("Sign", op("Sub", u, op("Clip", u, -STATE_MAX, STATE_MAX + 1)))
            u = op("Sub", u, op("Mul", outside, STATE_SPAN))
        w, v = op("Add", u, each(node.drive)) if node.drive.any() else u, self.before[name, "v"]
        self.after[name, "u"], reset = u, Reset.NONE
        if node.threshold is not None:
            threshold, reset = each(node.threshold), node.reset
        if node.beta.any():
            kept = where(test("LessOrEqual", v), v) if reset is Reset.ZERO_DELAYED else v
            w = op("Add", w, self._leak(kept, node.beta, node.size))
        if reset is Reset.ZERO_REFRACTORY:
            w = where(test("LessOrEqual", v), w)
        elif reset in (Reset.SUBTRACT_DELAYED, Reset.SUBTRACT_GUARDED):
            w = op("Sub", w, owed := where(test("Greater", v), threshold))
        w = clamp(w)
        silent = node.threshold is None
        spikes = self.build.zeros(self.samples, (node.size,)) if silent else test("Greater", w)
        if reset is Reset.ZERO:
            fall = op("Sub", w, each(node.v_reset)) if node.v_reset.any() else w
            w = op("Sub", w, where(spikes, fall))
        elif reset in (Reset.SUBTRACT, Reset.SUBTRACT_GUARDED):
            w = op("Sub", w, where(spikes, threshold))
            w = clamp(op("Add", w, owed) if reset is Reset.SUBTRACT_GUARDED else w)
        self.after[name, "v"] = w
        return spikes
