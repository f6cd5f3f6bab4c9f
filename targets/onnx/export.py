"""A program in standard ONNX operators, with the same integers: the file, and the back end."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import helper

from neurodeploy.data.sampling import needs_every_step
from neurodeploy.errors import taken_options
from neurodeploy.files import PathLike, writing
from neurodeploy.ir import Array, Graph, Shape, ranges
from neurodeploy.program import Program
from neurodeploy.serialization import to_plain
from neurodeploy.sim.session import Session
from neurodeploy.sim.trace import encode
from neurodeploy.support.caching import cached_with_graph
from neurodeploy.targets.onnx.builder import OnnxBuilder, OnnxValue
from neurodeploy.targets.onnx.entry import enter, first_layers
from neurodeploy.targets.onnx.step import Entering, GraphStep, state_shapes
from neurodeploy.version import __version__

OPSET, IR_VERSION = 17, 8  # from 2022, so that older runtimes load it
# Frames go through in groups: enough to pay for an operator's call, and few enough for the cache.
LAYER_VALUES, INPUT_VALUES = 2**15, 2**18


def write_onnx(
    program: Program, path: PathLike, step: bool = False, sample_steps: int | None = None
) -> list[str]:
    if not step:
        taken_options({"sample_steps": sample_steps}, (), "an ONNX file without --step")
    graph, sampling = program.integers, program.sampling(sample_steps)
    outputs = [(output.source, output.shape) for output in graph.outputs]
    model = to_onnx(graph, outputs, step, sampling.steps)
    described = [
        {"scale": output.factor, "answer": output.answer, "host": to_plain(output.host)}
        for output in graph.outputs
    ]
    facts = {"outputs": described, "history": [*map(str, program.history)]}
    helper.set_model_props(model, {key: json.dumps(each) for key, each in facts.items()})
    onnx.checker.check_model(model)
    with writing(path) as partial:
        partial.write_bytes(model.SerializeToString())
    notes = []
    for index, output in enumerate(graph.outputs):
        factor = "the scales in the property 'outputs'" if output.gains else f"{output.scale:.9g}"
        notes.append(f"Multiply 'raw{index or ''}' {output.explained(factor)}")
    if not step:
        return [*notes, "OpenVINO cannot load this file's loops. For it, export with --step."]
    read_once = sampling.read_once and not any(map(needs_every_step, graph.outputs))
    notes.append("Start each 'state' input at zero, and then feed it its 'next_state'.")
    return [*notes, str(replace(sampling, read_once=read_once))]


class OnnxSession(Session):
    def signals(self, x: Array, threads: int) -> list[Array]:
        node = self.graph.input
        if node.scale:  # It is rounded from the user's own precision.
            x = encode(node, x) / node.scale
        values = np.asarray(x, np.float32).reshape(*x.shape[:2], *node.shape)
        return _runtime(self.graph, tuple(self.watch), threads).run(None, {"x": values})


@cached_with_graph  # Each batch of a run opens a session.
def _runtime(graph: Graph, watch: tuple[str, ...], threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    model = to_onnx(graph, [(name, (graph.by_name[name].size,)) for name in watch])
    providers = ["CPUExecutionProvider"]
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers)


def to_onnx(
    graph: Graph, outputs: Sequence[tuple[str, Shape]], step: bool = False, period: int = 0
) -> Any:
    """Returns all steps of any number of samples; or with `step`, one step with its state in the
    open, which goes back to rest every `period` steps."""
    build, watch = OnnxBuilder(), [source for source, _ in outputs]
    x, axes = build.value(np.float32, "x"), ["samples"] if step else ["samples", "steps"]
    frames = build.op("Reshape", x, [-1, graph.input.size])
    if step:
        signals, taken, given = _one_step(build, graph, watch, frames, period)
    else:
        signals, taken, given = _all_steps(build, graph, watch, x, frames), [], []
    raws = []
    for index, (signal, (_, shape)) in enumerate(zip(signals, outputs, strict=True)):
        whole, name = build.cast(signal, np.int32), f"raw{index or ''}"
        raw = build.op("Reshape", whole, [*[0] * len(axes), *shape], name=name)
        raws.append(raw.port([*axes, *shape]))
    return helper.make_model(
        build.graph([x.port([*axes, *graph.input.shape]), *taken], raws + given),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="neurodeploy",
        producer_version=__version__,
    )


def _one_step(
    build: OnnxBuilder, graph: Graph, watch: list[str], frames: OnnxValue, period: int
) -> tuple[list[OnnxValue], list[Any], list[Any]]:
    """Returns the watched signals, and the ports that take and give the state."""
    bounds, shapes, node = ranges.signal_ranges(graph), state_shapes(graph), graph.input
    ports = {key: build.value(np.int64, f"state{index}") for index, key in enumerate(shapes)}
    entering = enter(build, node, bounds[node.name], first_layers(graph, watch), frames)
    before = {key: build.cast(each, np.int32) for key, each in ports.items()}
    step, taken, given = GraphStep(build, graph, bounds, entering, before), [], []
    states = [(ports[key], build.convert(step.after[key], np.int64), shapes[key]) for key in ports]
    if period:  # one more state counts the steps, and when it comes round to 0, so do the others
        count = build.value(np.int64, f"state{len(ports)}")
        counted = build.op("Mod", build.op("Add", count, 1), period)
        goes_on = build.op("Sign", counted)
        states = [
            (
                port,
                build.op("Mul", new, build.op("Reshape", goes_on, [-1, *[1] * len(shape)])),
                shape,
            )
            for port, new, shape in states
        ] + [(count, counted, (1,))]
    for port, new, shape in states:
        taken.append(port.port(["samples", *shape]))
        given.append(build.op("Identity", new, name=f"next_{port.name}").port(["samples", *shape]))
    return [step.signals[name] for name in watch], taken, given


def _all_steps(
    build: OnnxBuilder, graph: Graph, watch: list[str], x: OnnxValue, frames: OnnxValue
) -> list[OnnxValue]:
    """Adds a Scan over groups of samples, and within it one over their steps."""
    bounds, shapes, node = ranges.signal_ranges(graph), state_shapes(graph), graph.input
    layers = first_layers(graph, watch)
    samples, steps = (
        build.op("Gather", build.op("Shape", x, gives=np.int64), np.array(axis)) for axis in (0, 1)
    )
    ahead: Entering = {}
    if layers:  # for all steps at once, in one product for each group of frames
        count = build.op("Mul", samples, steps)
        inner, rows = OnnxBuilder(build.numbers), build.value(np.int64)
        products = enter(inner, node, bounds[node.name], layers, inner.op("Gather", frames, rows))
        groups = _groups(build, count, max(INPUT_VALUES // node.size, 16))
        found = build.scan(groups, inner, rows, list(products.values()))
        ahead = {
            key: build.op("Flatten", each, axis=2)
            for key, each in zip(products, found, strict=True)
        }

    group, body = OnnxBuilder(build.numbers), OnnxBuilder(build.numbers)
    members, rows = build.value(np.int64), build.value(np.int64)
    entering: Entering = {key: body.op("Gather", each, rows) for key, each in ahead.items()}
    if not layers:
        entering = enter(body, node, bounds[node.name], [], body.op("Gather", frames, rows))
    before = {key: build.value(np.int32) for key in shapes}
    step = GraphStep(body, graph, bounds, entering, before)

    states = [(shape, before[key], step.after[key]) for key, shape in shapes.items()]
    times = group.op("Unsqueeze", group.op("Range", np.array(0), steps, 1), [1])
    places = group.op("Add", times, group.op("Mul", members, steps))
    signals = group.scan(places, body, rows, [step.signals[name] for name in watch], states=states)

    largest = max(each.size for each in graph.nodes if not (layers and each is node))
    groups, results = _groups(build, samples, max(LAYER_VALUES // largest, 1)), []
    for each in build.scan(groups, group, members, signals, rank=3):
        # Each is (groups, steps, samples, size).
        by_sample = build.op("Transpose", each, perm=[0, 2, 1, 3])
        shape = build.op(
            "Concat", [-1], build.op("Shape", by_sample, start=2, gives=np.int64), axis=0
        )
        joined = build.op("Reshape", by_sample, shape)
        results.append(build.op("Slice", joined, [0], build.op("Unsqueeze", samples, [0])))
    return results


def _groups(build: OnnxBuilder, count: OnnxValue, most: int) -> OnnxValue:
    """Returns 0 to count - 1 in equal rows of up to `most`. The last number repeats as filling."""
    last = build.op("Sub", count, 1)
    rows = build.op("Add", build.op("Div", last, most), 1)
    size = build.op("Add", build.op("Div", last, rows), 1)
    starts = build.op("Unsqueeze", build.op("Range", np.array(0), count, size), [1])
    return build.op("Min", build.op("Add", starts, build.op("Range", np.array(0), size, 1)), last)
