"""How frames enter the ONNX graph: their check, and the dense layers that read them."""

from collections.abc import Sequence

import numpy as np

from neurodeploy.ir import Dense, Graph, Input, Projection
from neurodeploy.ir.graph import sources
from neurodeploy.ir.ranges import Range
from neurodeploy.targets.onnx.builder import OnnxBuilder, OnnxValue
from neurodeploy.targets.onnx.products import product
from neurodeploy.targets.onnx.step import Entering

WIDE = 4096  # inputs. With fewer, finding those that are zero costs more than multiplying them


def first_layers(graph: Graph, watch: Sequence[str]) -> list[Projection]:
    """Returns the dense projections, if nothing else reads the input. They can run on all steps."""
    name = graph.input.name
    readers = sum(source == name for node in graph.nodes for source, _ in sources(node))
    dense = [
        each
        for _, each in graph.projections()
        if each.source == name and not each.longest and isinstance(each.synapses, Dense)
    ]
    return dense if len(dense) == readers and name not in watch else []


def enter(
    build: OnnxBuilder, node: Input, bounds: Range, layers: list[Projection], x: OnnxValue
) -> Entering:
    """Returns the products of `layers` with float32 frames, or else the input's signal."""
    columns, fits = None, []
    if layers and node.size >= WIDE and node.scale is None:
        # Most of an event camera's pixels are silent in all of these frames.
        lowest = build.op("ReduceMin", x, keepdims=0)  # or a negative value could hide in a sum
        fits.append(build.op("GreaterOrEqual", lowest, 0, gives=bool))
        frames = build.op("Shape", x, end=1, gives=np.int64)
        sums = build.op("MatMul", build.op("Expand", np.ones(1, np.float32), frames), x)
        sums = build.op("ScatterElements", sums, [0], np.ones(1, np.float32))  # so there is one
        columns = build.op("Reshape", build.op("NonZero", sums, gives=np.int64), [-1])
        places = build.op("Expand", columns, build.op("Concat", frames, [1], axis=0))
        x = build.op("GatherElements", x, places, axis=1)
    if node.scale:
        x = build.op("Round", build.op("Mul", x, node.scale))
    fitted = build.op("Clip", x if node.scale else build.op("Round", x), bounds.low, bounds.high)
    equal = build.cast(build.op("Equal", fitted, x, gives=bool), np.uint8)
    valid = build.cast(build.op("ReduceMin", equal, keepdims=0), np.int64)
    for each in fits:
        valid = build.op("Mul", valid, build.cast(each, np.int64))
    # ONNX cannot raise, but a runtime does on an index that is out of bounds.
    index = build.op("Sub", np.array(1), valid)
    same = build.op("Gather", [[0, 0]], index, name="the_input_does_not_fit_this_program")
    signal = build.op("Reshape", fitted, same)
    if not layers:
        return {node.name: signal}
    return {each: product(build, each.synapses, signal, bounds, columns) for each in layers}
