"""One step of a graph in ONNX operators, on flat signals of shape (samples, size)."""

from collections.abc import Mapping

import numpy as np

from neurodeploy.ir import Graph, Max, Population, Projection, Shape, State, Sum
from neurodeploy.ir.ranges import Range, bounded_step
from neurodeploy.neurons.arithmetic import evaluate
from neurodeploy.targets.onnx.builder import OnnxBuilder, OnnxValue
from neurodeploy.targets.onnx.operations import OnnxOperations
from neurodeploy.targets.onnx.products import (
    EXACT,
    each_neuron,
    flattened,
    padding,
    product,
    weighted_sum,
)

Key = tuple[str, str]  # a node's name, and one of its states or its signal's "past"
Entering = Mapping[str | Projection, OnnxValue]  # the input's signal, or the products that read it


def state_shapes(graph: Graph) -> dict[Key, Shape]:
    """Returns what a sample keeps from step to step. A signal's past has its newest step first."""
    shapes = dict[Key, Shape]()
    for _, each in graph.projections():
        if each.longest > shapes.get((each.source, "past"), (0,))[0]:
            shapes[each.source, "past"] = each.longest, graph.by_name[each.source].size
    for node in graph.populations:
        step = node.step(graph.arithmetic)
        shapes |= {(node.name, each): (node.size,) for each in step.after if each in step.reads}
    return shapes


class GraphStep:
    """One step in ONNX: from the states `before` and the input, to `signals` and states `after`."""

    def __init__(
        self,
        build: OnnxBuilder,
        graph: Graph,
        bounds: dict[str, Range],
        entering: Entering,
        before: dict[Key, OnnxValue],
    ) -> None:
        assert graph.arithmetic
        self.build, self.op, self.bounds = build, build.op, bounds
        self.math = OnnxOperations(build, graph.arithmetic)
        self.signals, self.before, self.after = dict(entering), before, dict[Key, OnnxValue]()
        self.samples = self.op("Shape", next(iter(entering.values())), end=1, gives=np.int64)
        for node in graph.nodes:
            match node:
                case Sum():
                    self.signals[node.name] = self._synaptic(node)
                case Population():
                    self.signals[node.name] = self._population(node)
                case State():
                    value = self.math.saturate(self.after[node.source, node.variable])
                    self.signals[node.name] = self.math.shift(value, node.shift)
                case Max():
                    self.signals[node.name] = self._maximum(node)
        for (name, kind), shape in state_shapes(graph).items():
            if kind == "past":
                past = self.op("Unsqueeze", build.cast(self.signals[name], np.int32), [1])
                if shape[0] > 1:
                    older = self.op("Slice", before[name, kind], [0], [-1], [1])
                    past = self.op("Concat", past, older, axis=1)
                self.after[name, kind] = past

    def _synaptic(self, node: Sum | Population) -> OnnxValue:
        parts = [
            (
                self.math.shift(self._product(each), max(-each.exponent, 0)),
                2 ** max(each.exponent, 0),
            )
            for each in node.inputs
        ] or [(self.build.zeros(self.samples, (node.size,)), 1)]
        if node.bias.any():
            parts.append((each_neuron(self.build, node.bias, node.size), 1))
        if len(parts) == 1 and parts[0][1] == 1:
            return parts[0][0]  # a pool, whose reader may want it in the type that it has
        return weighted_sum(self.build, parts)

    def _product(self, projection: Projection) -> OnnxValue:
        if projection in self.signals:
            return self.signals[projection]
        source, delay = projection.source, projection.delay
        if projection.delays is not None:
            frames = self.op(
                "Slice", self.before[source, "past"], [max(delay - 1, 0)], [projection.longest], [1]
            )
            x = self.op("Flatten", frames)
            if not delay:
                x = self.op("Concat", self.build.cast(self.signals[source], np.int32), x, axis=1)
            if not (split := projection.as_line()):
                return product(self.build, projection.over_past, x, self.bounds[source])
            x = self.op("Gather", x, split[0].over_past.columns.astype(np.int64), axis=1)
        elif delay:
            x = self.op("Gather", self.before[source, "past"], delay - 1, axis=1)
        else:
            x = self.signals[source]
        return product(self.build, projection.synapses, x, self.bounds[source])

    def _maximum(self, node: Max) -> OnnxValue:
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

    def _population(self, node: Population) -> OnnxValue:
        step, _ = bounded_step(node, self.bounds, self.math.arithmetic)
        used = {name: each for name, each in node.parameters.items() if name in step.reads}
        values = {name: each_neuron(self.build, each, node.size) for name, each in used.items()}
        values |= {name: self.before[node.name, name] for name in step.after if name in step.reads}
        values["synaptic"] = self.build.cast(self._synaptic(node), np.int32)
        evaluate(step.operations, self.math, values)
        self.after |= {(node.name, name): values[str(each)] for name, each in step.after.items()}
        return (
            values[str(step.spike)] if step.spike else self.build.zeros(self.samples, (node.size,))
        )
