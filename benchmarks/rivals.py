"""The other ways to run a network on a CPU. Each returns a function of one batch."""

import copy
import logging
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import openvino
import scipy.sparse
import snntorch as snn
import torch
from onnx import helper, numpy_helper
from onnxruntime import quantization
from torch import Tensor, nn
from workloads import Chain, Membrane

from neurodeploy.ir import Array, Conv, Dense, Graph, Max, Population, Projection, State, Window
from neurodeploy.ir.graph import spread
from neurodeploy.models.localizer import ConvBlock, Spiking
from neurodeploy.neurons.lif import Reset

Run = Callable[[], Array]


def with_snntorch(model: nn.Module, x: Array) -> Run:
    """BatchNorm is folded, and the input is float already: neither is timed."""
    model, frames = _without_state(model), torch.from_numpy(x).float()
    for layer in model.modules():
        if isinstance(layer, ConvBlock):
            layer.conv = nn.utils.fuse_conv_bn_eval(layer.conv, layer.norm)
            layer.norm = nn.Identity()  # type: ignore[assignment]
    return torch.inference_mode()(lambda: model(frames).numpy())


def with_snntorch_by_step(model: nn.Module, x: Array) -> Run | None:
    """As snnTorch's tutorials write it: every layer, once for each step."""
    if not isinstance(model, Chain) or isinstance(model.layers[-1], Membrane):
        return None
    layers, frames = _without_state(model).layers, torch.from_numpy(x).float()

    @torch.inference_mode()
    def run() -> Array:
        outputs = []
        for layer in layers:
            if isinstance(layer, Spiking):
                layer.neurons.reset_mem()
        for frame in frames.unbind(1):
            for layer in layers:
                frame = layer.neurons(frame)[0] if isinstance(layer, Spiking) else layer(frame)
            outputs.append(frame)
        return torch.stack(outputs, 1).numpy()

    return run


def with_embedding_bag(model: nn.Module, x: Array) -> Run | None:
    """snnTorch behind a first layer that adds one row for each event. Listing them is not timed."""
    if not isinstance(model, Chain) or not isinstance(first := model.layers[0], nn.Linear):
        return None
    model, table = _without_state(model), first.weight.detach().T.contiguous()
    frames = scipy.sparse.csr_array(x.swapaxes(0, 1).reshape(-1, first.in_features))
    places, starts = torch.tensor(frames.indices), torch.tensor(frames.indptr[:-1])
    counts = torch.tensor(frames.data).float() if x.max() > 1 else None

    class Bag(nn.Module):
        def forward(self, _: Tensor) -> Tensor:
            return first.bias + nn.functional.embedding_bag(
                places, table, starts, mode="sum", per_sample_weights=counts
            )

    model.layers[0] = Bag()
    return torch.inference_mode()(lambda: model(torch.empty(*x.shape[:2], 0)).numpy())


def with_sinabs(model: nn.Module, x: Array) -> Run | None:
    model = _without_state(model)
    for parent in list(model.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, Spiking):
                if isinstance(layer.neurons, snn.RLeaky):
                    return None  # its recurrent neuron is another one
                setattr(parent, name, _Sinabs(float(layer.neurons.beta)))
    return with_snntorch(model, x)


def _without_state(model: nn.Module) -> nn.Module:
    for layer in model.modules():
        if isinstance(layer, snn.SpikingNeuron):
            layer.reset_mem()
    return copy.deepcopy(model)


class _Sinabs(nn.Module):
    def __init__(self, beta: float) -> None:
        from sinabs import activation, layers

        super().__init__()
        rule = {"spike_fn": activation.SingleSpike, "reset_fn": activation.MembraneReset()}
        self.neurons = layers.IAF(**rule)
        if beta < 1:
            self.neurons = layers.LIF(-1 / np.log(beta), norm_input=False, **rule)

    def forward(self, currents: Tensor, steps: int) -> Tensor:
        self.neurons.reset_states()
        spikes = self.neurons(currents.unflatten(0, (steps, -1)).transpose(0, 1))
        return spikes.transpose(0, 1).flatten(0, 1)


def with_onnxruntime(network: Graph, x: Array, int8: bool) -> Run:
    model, frames = _as_onnx(network, x, int8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return lambda: _batch_first(session.run(None, {"x": frames})[0], x)


def with_openvino(network: Graph, x: Array, int8: bool) -> Run:
    """With int8 it gets bytes, which spares it a pass over the input."""
    model, frames = _as_onnx(network, x, int8)
    core = openvino.Core()
    steps = openvino.preprocess.PrePostProcessor(core.read_model(model))
    if int8:
        steps.input().tensor().set_element_type(openvino.Type.u8)
        frames = frames.astype(np.uint8)
    settings = {"INFERENCE_NUM_THREADS": 1, "NUM_STREAMS": 1, "ENABLE_CPU_PINNING": False}
    settings["INFERENCE_PRECISION_HINT"] = "f32"
    request = core.compile_model(steps.build(), "CPU", settings).create_infer_request()
    return lambda: _batch_first(request.infer([frames], True, True)[0], x)


def _batch_first(output: Array, x: Array) -> Array:
    return output.reshape(x.shape[1], len(x), -1).swapaxes(0, 1)


def _as_onnx(network: Graph, x: Array, int8: bool) -> tuple[bytes, Array]:
    """The graph, and its input. That is time-first and float already, which is not timed."""
    frames = np.ascontiguousarray(x.swapaxes(0, 1), np.float32).reshape(-1, *x.shape[2:])
    onnxruntime.set_default_logger_severity(3)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "network.onnx")
        onnx.save(_Unrolled(network, *x.shape[:2]).model(), path)
        if int8:
            logging.disable(logging.WARNING)
            quantization.quantize_static(
                path,
                path,
                _Once({"x": frames}),
                op_types_to_quantize=["Conv", "MatMul"],
                activation_type=quantization.QuantType.QUInt8,
                per_channel=True,
                reduce_range=True,  # without VNNI, full-range products saturate
            )
            logging.disable(logging.NOTSET)
        return path.read_bytes(), frames


class _Once(quantization.CalibrationDataReader):
    def __init__(self, inputs: dict[str, Array]) -> None:
        self.left: Iterator[dict[str, Array]] = iter([inputs])

    def get_next(self) -> Any:
        return next(self.left, None)


class _Unrolled:
    """A float graph written to be fast: weights take all steps at once, and shapes are fixed."""

    def __init__(self, network: Graph, samples: int, steps: int) -> None:
        self.network, self.samples, self.steps = network, samples, steps
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.signals = {network.input.name: "x"}

    def model(self) -> Any:
        for node in self.network.nodes[1:]:
            if isinstance(node, Max):
                signal = self.op("MaxPool", self.signals[node.source], **_geometry(node.window))
            elif isinstance(node, State):
                signal = self.signals[node.source]
            else:
                signal, *others = (self.weighted(p) for p in node.inputs if not p.delay)
                for other in others:
                    signal = self.op("Add", signal, other)
                signal = self.neurons(node, signal) if isinstance(node, Population) else signal
            self.signals[node.name] = signal
        shape = (self.samples * self.steps, *self.network.input.shape)
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)
        last = self.signals[self.network.outputs[0].source]
        y = helper.make_tensor_value_info(last, onnx.TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "rival", [x], [y], self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)

    def op(self, kind: str, *inputs: str, outputs: int = 0, **attributes: Any) -> Any:
        names = [f"t{len(self.nodes)}_{index}" for index in range(outputs or 1)]
        self.nodes.append(helper.make_node(kind, inputs, names, names[0], **attributes))
        return names if outputs else names[0]

    def constant(self, values: Any) -> str:
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values, np.float32), name))
        return name

    def weighted(self, projection: Projection) -> str:
        synapses, x = projection.synapses, self.signals[projection.source]
        if isinstance(synapses, Dense):
            return self.op("MatMul", self.op("Flatten", x), self.constant(synapses.weight.T))
        if isinstance(synapses, Conv):
            weight, geometry = self.constant(synapses.weight), _geometry(synapses.window)
            return self.op("Conv", x, weight, group=synapses.groups, **geometry)
        assert (synapses.weight == 1).all(), "a residual sum"
        return x

    def neurons(self, node: Population, currents: str) -> str:
        bias = spread(node.bias + node.drive, node.shape[0])
        if bias.any():  # ONNX Runtime folds it into the convolution
            bias = bias.reshape(-1, *[1] * (len(node.shape) - 1))
            currents = self.op("Add", currents, self.constant(bias))
        beta, zero, one = (self.constant(each) for each in (node.beta[0], 0, 1))
        loops = [self.constant(p.synapses.weight.T) for p in node.inputs if p.delay]
        v, above, results = None, None, list[str]()
        for now in self.op("Split", currents, outputs=self.steps):
            for loop in loops if results else ():
                now = self.op("Add", now, self.op("MatMul", results[-1], loop))
            if v:
                now = self.op("Add", now, self.op("Mul", v, beta) if node.beta[0] < 1 else v)
            if node.threshold is None or node.kind.reset is Reset.NONE:
                results.append(v := now)
                continue
            if node.kind.reset is Reset.ZERO_REFRACTORY and above:
                now = self.op("Where", above, zero, now)
            above = self.op("Greater", now, one)
            results.append(self.op("Cast", above, to=onnx.TensorProto.FLOAT))
            v = self.op("Sub", now, self.op("Mul", now, results[-1]))  # faster than Where
        return self.op("Concat", *results, axis=0)


def _geometry(window: Window) -> dict[str, Any]:
    return {"kernel_shape": window.kernel, "strides": window.stride, "pads": window.padding * 2}
