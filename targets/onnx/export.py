"""A Program in standard ONNX operators, with the same integers.

The state is int64. Weights are applied in float32, which has fast kernels everywhere and is exact
below 2**24; larger sums are split into digits that stay below it.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from neurodeploy.files import PathLike, writing
from neurodeploy.ir import (
    Array,
    Conv,
    Dense,
    Graph,
    Input,
    Max,
    OneToOne,
    Population,
    Projection,
    Reset,
    Shape,
    State,
    Sum,
    ranges,
    spread,
)
from neurodeploy.ir.widths import DECAY_ONE, STATE_MAX, STATE_SPAN, STATE_UNIT
from neurodeploy.sim.trace import Trace, encode
from neurodeploy.targets.compiled import Compiled

OPSET, IR_VERSION = 17, 8  # from 2022, so that older runtimes load it
EXACT = 2**24
FLOAT, INT32, INT64 = TensorProto.FLOAT, TensorProto.INT32, TensorProto.INT64


def write_onnx(compiled: Compiled, path: PathLike, step: bool = False) -> list[str]:
    graph = compiled.graph
    model = to_onnx(graph, [(output.source, output.shape) for output in graph.outputs], step)
    described = [{"scale": output.factor, "answer": output.answer} for output in graph.outputs]
    helper.set_model_props(model, {"outputs": json.dumps(described)})
    onnx.checker.check_model(model)
    with writing(path) as partial:
        partial.write_bytes(model.SerializeToString())
    first = graph.outputs[0]
    factor = "the scales in the property 'outputs'" if first.gains else f"{first.scale:.9g}"
    notes = [f"Multiply 'raw' by {factor} for the model's units."]
    return notes + ["Start each 'state' input at zero, and then feed it its 'next_state'."] * step


class OnnxRunner:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.session = graph, cache(self._session)

    def _session(self, watch: tuple[str, ...], threads: int) -> Any:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        model = to_onnx(self.graph, [(name, (self.graph.by_name[name].size,)) for name in watch])
        return onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"]
        )

    def run(self, x: Array, watch: Sequence[str], threads: int = 1) -> Trace:
        node, session = self.graph.input, self.session(tuple(watch), threads)
        values = encode(node, x).astype(np.float32) / np.float32(node.scale or 1)
        return Trace(session.run(None, {"x": values.reshape(*x.shape[:2], *node.shape)}))


def to_onnx(graph: Graph, outputs: Sequence[tuple[str, Shape]], step: bool = False) -> Any:
    """All steps of any number of samples; or with `step`, one step with its state in the open."""
    body = _Step(graph)
    names = [f"raw{index or ''}" for index in range(len(outputs))]

    def ports(prefix: str, time: list[str]) -> tuple[list[Any], ...]:
        states = [
            [
                helper.make_tensor_value_info(f"{kind}{i}", INT64, ["samples", *shape])
                for i, shape in enumerate(body.states)
            ]
            for kind in ("state", "next_state")
        ]
        x = helper.make_tensor_value_info(
            prefix + "x", FLOAT, ["samples", *time, *graph.input.shape]
        )
        raws = [
            helper.make_tensor_value_info(prefix + name, INT32, ["samples", *time, *shape])
            for name, (_, shape) in zip(names, outputs, strict=True)
        ]
        return [x], raws, *states

    prefix = "" if step else "step_"
    body.build(prefix + "x")
    for name, (source, shape) in zip(names, outputs, strict=True):
        raw = body.op("Cast", body.signals[source], to=INT32)
        body.op("Reshape", raw, np.array([-1, *shape]), name=prefix + name)
    x, raws, states, next_states = ports(prefix, [])
    if step:
        whole = helper.make_graph(
            body.nodes, "step", x + states, raws + next_states, body.constants
        )
    else:
        inner = helper.make_graph(body.nodes, "step", states + x, next_states + raws)
        body.nodes = []
        samples = body.op("Shape", "x", end=1)
        zero = numpy_helper.from_array(np.zeros(1, np.int64))
        starts = [
            body.op(
                "ConstantOfShape", body.op("Concat", samples, np.array(shape), axis=0), value=zero
            )
            for shape in body.states
        ]
        ends = [f"last_state{index}" for index in range(len(starts))]
        axes: dict[str, Any] = {"scan_input_axes": [1], "scan_output_axes": [1] * len(names)}
        scan = helper.make_node(
            "Scan", [*starts, "x"], ends + names, body=inner, num_scan_inputs=1, **axes
        )
        x, raws, _, _ = ports("", ["steps"])
        whole = helper.make_graph([*body.nodes, scan], "network", x, raws, body.constants)
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(
        whole, opset_imports=opsets, ir_version=IR_VERSION, producer_name="neurodeploy"
    )


class _Step:
    """One step, on flat int64 signals of shape (samples, size)."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.bounds = graph, ranges.signal_ranges(graph)
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.states: list[Shape] = []
        self.signals: dict[str, str] = {}
        self.variables: dict[tuple[str, str], str] = {}
        self.past: dict[str, tuple[int, int]] = {}  # each signal's state, and its length
        self._count = 0

    def op(self, kind: str, *inputs: Any, name: str | None = None, **attributes: Any) -> str:
        """Inputs are names, arrays, or integers that become int64."""
        names = []
        for each in inputs:
            if not isinstance(each, str):
                array = np.asarray(each)
                array = array.astype(np.int64) if array.dtype.kind == "i" else array
                self.constants.append(
                    numpy_helper.from_array(array, each := f"c{len(self.constants)}")
                )
            names.append(each)
        self._count += 1
        name = name or f"t{self._count}"
        self.nodes.append(helper.make_node(kind, names, [name], name, **attributes))
        return name

    def build(self, x: str) -> None:
        for _, projection in self.graph.projections():
            if projection.delay:
                index, length = self.past.get(projection.source, (len(self.past), 0))
                self.past[projection.source] = index, max(length, projection.delay)
        self.states = [
            (length, self.graph.by_name[name].size) for name, (_, length) in self.past.items()
        ]
        for node in self.graph.nodes:
            match node:
                case Input():
                    signal = self._input(node, x)
                case Sum():
                    signal = self._synaptic(node)
                case Population():
                    signal = self._population(node)
                case State():
                    signal = self._shift(
                        self._clamp(self.variables[node.source, node.variable]), -node.shift
                    )
                case Max():
                    windows = self.op(
                        "Gather", self.signals[node.source], node.window.places(), axis=1
                    )
                    signal = self.op("ReduceMax", windows, axes=[1], keepdims=0)
            self.signals[node.name] = signal
        for name, (index, length) in self.past.items():  # newest first
            joined = self.op(
                "Concat", self.op("Unsqueeze", self.signals[name], [1]), f"state{index}", axis=1
            )
            self.op("Slice", joined, [0], [length], [1], name=f"next_state{index}")

    def _input(self, node: Input, x: str) -> str:
        scaled = self.op("Mul", self.op("Flatten", x), np.float32(node.scale or 1))
        whole = self.op("Round", scaled)
        low = np.float32(self.bounds[node.name].low)
        fitted = self.op("Clip", whole, low, np.float32(node.limit))
        misfits = self.op("Not", self.op("Equal", fitted, whole if node.scale else scaled))
        # ONNX cannot raise, but a runtime does on an index that is out of bounds.
        index = self.op("ReduceMax", self.op("Cast", misfits, to=INT32), keepdims=0)
        zero = self.op("Gather", [0], index, name="the_input_does_not_fit_this_program")
        self.nothing = self.op(
            "Mul", self.op("Slice", signal := self.op("Cast", whole, to=INT64), [0], [1], [1]), zero
        )
        return self.op("Add", signal, zero)

    def _shift(self, x: str, exponent: int) -> str:
        """Times 2**exponent, rounded down."""
        if exponent >= 0:
            return self.op("Mul", x, 2**exponent) if exponent else x
        return self.op("Div", self.op("Sub", x, self.op("Mod", x, 2**-exponent)), 2**-exponent)

    def _clamp(self, x: str) -> str:
        """Also wraps to 32 bits first, as the sums that lead here do."""
        low, high = np.array([-STATE_MAX, STATE_MAX], np.float32)
        narrow = self.op("Cast", self.op("Cast", x, to=INT32), to=FLOAT)  # exact within the limits
        return self.op("Cast", self.op("Clip", narrow, low, high), to=INT64)

    def _synaptic(self, node: Sum | Population) -> str:
        total = (
            self.op("Add", self.nothing, spread(node.bias, node.size)) if not node.inputs else None
        )
        for projection in node.inputs:
            if projection.delay:
                x = self.op(
                    "Gather",
                    f"state{self.past[projection.source][0]}",
                    projection.delay - 1,
                    axis=1,
                )
            else:
                x = self.signals[projection.source]
            part = self._shift(self._weighted(projection, x), projection.exponent)
            total = self.op("Add", total, part) if total else part
        assert total
        return (
            self.op("Add", total, _each(node.bias, node.size))
            if node.inputs and node.bias.any()
            else total
        )

    def _weighted(self, projection: Projection, x: str) -> str:
        synapses = projection.synapses
        if isinstance(synapses, OneToOne):
            return self.op(
                "Mul",
                x,
                synapses.weight if np.ptp(synapses.weight.astype(int)) else synapses.weight[:1],
            )
        if not isinstance(synapses, Dense | Conv):  # as rows of equal length
            listed = synapses.matrix()
            lengths = np.diff(listed.indptr)
            used = np.arange(max(lengths.max(), 1)) < lengths[:, None]
            columns, weights = np.zeros((2, *used.shape), np.int64)
            columns[used], weights[used] = listed.indices, listed.data
            return self.op(
                "ReduceSum",
                self.op("Mul", self.op("Gather", x, columns, axis=1), weights),
                [2],
                keepdims=0,
            )
        total, peak = None, int(self.bounds[projection.source].peak)
        for weight, weight_place in _weight_digits(synapses):
            base = EXACT // max(int(synapses.totals(np.abs(weight)).max()), 1)
            place = 1
            while place <= max(peak, 1):
                digit = self.op("Div", x, place) if place > 1 else x
                digit = self.op("Mod", digit, base, fmod=1) if peak // place >= base else digit
                part = self._apply(replace(synapses, weight=weight.astype(np.float32)), digit)
                part = (
                    self.op("Mul", part, place * weight_place) if place * weight_place > 1 else part
                )
                total = self.op("Add", total, part) if total else part
                place *= base
        assert total
        return total

    def _apply(self, synapses: Dense | Conv, x: str) -> str:
        x = self.op("Cast", x, to=FLOAT)
        if isinstance(synapses, Dense):
            return self.op("Cast", self.op("MatMul", x, synapses.weight.T), to=INT64)
        window = synapses.window
        pads = [*window.padding, *(max(each, 0) for each in window.padding_after)]
        image = self.op("Reshape", x, np.array([-1, *window.image]))
        geometry: dict[str, Any] = {"strides": window.stride, "dilations": window.dilation}
        out = self.op("Conv", image, synapses.weight, group=synapses.groups, pads=pads, **geometry)
        out = self.op("Slice", out, [0, 0], np.array(window.out), [2, 3])
        return self.op("Cast", self.op("Flatten", out), to=INT64)

    def _leaked(self, node: Population, kept: Array) -> tuple[str, str]:
        """A new state variable, leaked; and the name that its next value must take."""
        state = f"state{len(self.states)}"
        self.states.append((node.size,))
        if kept.min() == DECAY_ONE:
            return state, state
        return self.op("Div", self.op("Mul", state, _each(kept, node.size)), DECAY_ONE), state

    def _population(self, node: Population) -> str:
        op = self.op
        u = op("Mul", self._synaptic(node), STATE_UNIT)
        if node.alpha.any():
            leaked, u_state = self._leaked(node, node.alpha)
            u = op("Add", u, leaked)
        u = op("Cast", op("Cast", u, to=INT32), to=INT64)
        u = op(
            "Where",
            op("Greater", u, STATE_MAX + 1),
            op("Sub", u, STATE_SPAN),
            op("Where", op("Less", u, -STATE_MAX), op("Add", u, STATE_SPAN), u),
        )
        if node.alpha.any():
            op("Identity", u, name="next_" + u_state)
        leaked, v = self._leaked(node, node.beta)
        fresh = op("Add", u, _each(node.drive, node.size))
        w, spikes = op("Add", leaked, fresh), op("Mul", v, 0)
        if node.threshold is None:
            w = self._clamp(w)
        else:
            threshold = _each(node.threshold, node.size)
            was_above = op("Greater", v, threshold)
            if node.reset in (Reset.ZERO_DELAYED, Reset.ZERO_REFRACTORY):
                w = op("Where", was_above, fresh if node.reset is Reset.ZERO_DELAYED else 0, w)
            elif node.reset in (Reset.SUBTRACT_DELAYED, Reset.SUBTRACT_GUARDED):
                w = op("Where", was_above, op("Sub", w, threshold), w)
            w = self._clamp(w)
            spikes = op("Cast", fired := op("Greater", w, threshold), to=INT64)
            if node.reset is Reset.ZERO:
                w = op("Where", fired, _each(node.v_reset, node.size), w)
            elif node.reset in (Reset.SUBTRACT, Reset.SUBTRACT_GUARDED):
                times = spikes
                if node.reset is Reset.SUBTRACT_GUARDED:
                    times = op("Sub", spikes, op("Cast", was_above, to=INT64))
                w = self._clamp(op("Sub", w, op("Mul", times, threshold)))
        op("Identity", w, name="next_" + v)
        self.variables[node.name, "u"], self.variables[node.name, "v"] = u, w
        return spikes


def _each(values: Array, size: int) -> Array:
    return values if len(values) == 1 else spread(values, size)


def _weight_digits(synapses: Dense | Conv) -> Iterator[tuple[Array, int]]:
    """The weights as digits, each with its place, so that no output's digits sum past 2**23."""
    weight = synapses.weight.astype(np.int32)
    base = max(EXACT // 2 // weight[0].size, 2)
    if synapses.totals(np.abs(weight)).max() <= EXACT // 2:
        base = 2**16
    place = 1
    while place == 1 or weight.any():
        digit = np.fmod(weight, base)
        yield digit, place
        weight, place = (weight - digit) // base, place * base
