import json

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from random_graphs import random_program, watched
from snn_models import Function, counts, leaky, lively
from torch import nn

import neurodeploy as nd
from neurodeploy.ir import Dense, Graph, Input, Max, Output, Projection, Sum, Window
from neurodeploy.sim import reference
from neurodeploy.targets.loihi.widths import LOIHI
from neurodeploy.targets.onnx import export
from neurodeploy.targets.onnx.export import OnnxSession, to_onnx


@pytest.mark.parametrize(
    "seed", [pytest.param(each, marks=[pytest.mark.slow] * (each >= 30)) for each in range(120)]
)
def test_onnx_runtime_equals_the_reference(seed, monkeypatch):
    graph, x = random_program(seed, wide=8)
    if seed % 2:  # so that the samples and the frames come in several groups, not all full
        monkeypatch.setattr(export, "LAYER_VALUES", 2 * max(node.size for node in graph.nodes))
        monkeypatch.setattr(export, "INPUT_VALUES", 1)
    names = watched(graph)
    found = OnnxSession(graph, names, 0).signals(x, 1)
    for name, theirs, ours in zip(
        names, found, reference.run(graph, x, names).signals, strict=True
    ):
        np.testing.assert_array_equal(theirs, ours, err_msg=name)


def test_sums_beyond_float32_stay_exact():
    rng = np.random.default_rng(0)
    link = Projection("input", Dense(rng.integers(20000, 32767, (3, 2000)).astype(np.int16)))
    nodes = (Input("input", (2000,), limit=31), Sum("sum", (3,), (link,)))
    graph, x = (
        Graph(nodes, (Output("sum", (3,)),), arithmetic=LOIHI),
        rng.integers(0, 32, (2, 2, 2000)),
    )
    (found,) = OnnxSession(graph, ["sum"], 0).signals(x, 1)
    np.testing.assert_array_equal(found, x @ link.synapses.weight.T.astype(int))


def dense_sum(weight, limit=1000):
    size, link = weight.shape[:1], Projection("input", Dense(weight))
    nodes = Input("input", weight.shape[1:], limit=limit), Sum("sum", size, (link,))
    return Graph(nodes, (Output("sum", size),), arithmetic=LOIHI)


@pytest.mark.parametrize("size", [64, 5000])
@pytest.mark.parametrize("count", [0, 1, 127, 128, 255, 256, 1000])
def test_the_largest_weights_with_counts_around_a_byte(count, size):
    """On AVX2, MatMulInteger adds two products in 16 bits, so only counts below 128 may take it."""
    weight = np.int16([[127], [-128]]).repeat(size, axis=1)
    x = np.zeros((3, 23, size), int)
    x[:2, ::2, -40:] = count
    (found,) = OnnxSession(dense_sum(weight), ["sum"], 0).signals(x, 1)
    np.testing.assert_array_equal(found, x @ weight.T.astype(int))


@pytest.mark.parametrize("wrong", [(1, -1), (0.5, 0.5), (np.nan, 0), (np.inf, 0), (1001, 0)])
def test_a_wide_input_hides_no_misfit_among_its_zeros(wrong):
    x = np.zeros((1, 2, 5000), np.float32)
    x[0, :, 77] = wrong
    with pytest.raises(Exception, match="does_not_fit"):
        OnnxSession(dense_sum(np.ones((2, 5000), np.int16)), ["sum"], 0).signals(x, 1)


def test_a_maximum_of_values_beyond_float32_with_padding_wider_than_its_kernel():
    graph = dense_sum(np.full((12, 1), -32767, np.int16) + np.arange(12)[:, None], limit=9999)
    window = Window.over((1, 3, 4), (2, 2), padding=(2, 2), dilation=(3, 3))
    graph = Graph(
        (*graph.nodes, Max("max", (1, *window.out), "sum", window)), graph.outputs, arithmetic=LOIHI
    )
    x = np.array([[[9999], [1]]])
    (found,) = OnnxSession(graph, ["max"], 0).signals(x, 1)
    np.testing.assert_array_equal(found, reference.run(graph, x, ["max"]).signals[0])


@pytest.mark.parametrize("step", [False, True])
def test_a_weight_takes_one_byte(step):
    torch.manual_seed(0)
    layers = nn.Conv2d(64, 96, 3), leaky(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(96 * 81, 20)
    for model, shape in (layers, (64, 20, 20)), ((nn.Linear(5000, 40), leaky()), (5000,)):
        graph = nd.compile(nn.Sequential(*model), torch.zeros(1, *shape)).integers
        weights = sum(each.synapses.weight.size for _, each in graph.projections())
        outputs = [(each.source, each.shape) for each in graph.outputs]
        assert weights < to_onnx(graph, outputs, step).ByteSize() < 1.05 * weights


@pytest.mark.parametrize("seed", range(16))
def test_single_steps_equal_the_reference(seed):
    graph, x = random_program(seed, wide=8, modern=seed >= 12)
    model = to_onnx(graph, [(each.source, each.shape) for each in graph.outputs], step=True)
    onnx.checker.check_model(model, full_check=True)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    state = {n.name: np.zeros((len(x), *n.shape[1:]), np.int64) for n in session.get_inputs()[1:]}
    expected = reference.run(graph, x, watched(graph)).signals
    for step in range(x.shape[1]):
        frame = np.float32(x[:, step]).reshape(-1, *graph.input.shape)
        found = session.run(None, {"x": frame, **state})
        state = dict(zip(state, found[len(expected) :], strict=True))
        for theirs, ours in zip(found, expected, strict=False):
            np.testing.assert_array_equal(theirs.reshape(len(x), -1), ours[:, step])


@pytest.fixture(scope="module")
def program():
    torch.manual_seed(0)
    layers = nn.Conv2d(2, 3, 3), leaky(), nn.Flatten(), nn.Linear(48, 4), leaky(output=True)
    return nd.compile(lively(nn.Sequential(*layers)), torch.zeros(1, 2, 6, 6))


def test_the_file_takes_any_number_of_samples_and_steps(program, tmp_path):
    program.export("onnx", tmp_path / "net.onnx")
    model = onnx.load(tmp_path / "net.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert [each.domain for each in model.opset_import] == [""]
    session = onnxruntime.InferenceSession(tmp_path / "net.onnx")
    for x in counts(1, 9, 2, 6, 6), counts(5, 2, 2, 6, 6):
        for theirs, ours in zip(
            session.run(["raw", "raw1"], {"x": x}), program.run(x).raws, strict=True
        ):
            np.testing.assert_array_equal(theirs, ours)
    for wrong in 0.5, -1, np.nan, 1e9:
        with pytest.raises(Exception, match="does_not_fit"):
            session.run(None, {"x": np.full((1, 1, 2, 6, 6), wrong, np.float32)})


def test_one_step_carries_its_state_in_the_open(program, tmp_path):
    program.export("onnx", tmp_path / "step.onnx", step=True)
    session, x = onnxruntime.InferenceSession(tmp_path / "step.onnx"), counts(2, 8, 2, 6, 6)
    state = {
        each.name: np.zeros((2, *each.shape[1:]), np.int64) for each in session.get_inputs()[1:]
    }
    for step in range(8):
        raw, *values = session.run(
            ["raw1", *(f"next_{name}" for name in state)], {"x": x[:, step], **state}
        )
        state = dict(zip(state, values, strict=True))
        np.testing.assert_array_equal(raw, program.run(x).raws[1][:, step])


def test_the_export_says_all_that_lies_between_its_integers_and_the_model(tmp_path):
    def forward(self, x):
        currents = self.fc(x)
        return currents.mean(0).softmax(1), currents

    program = nd.compile(Function(forward, fc=nn.Linear(3, 2)), torch.zeros(5, 4, 3))
    first, second, _ = program.export("onnx", tmp_path / "net.onnx")
    assert "divide by the steps" in first and "softmax" in first and "last step" in first
    assert second.startswith("Multiply 'raw1' by") and "softmax" not in second
    session, x = onnxruntime.InferenceSession(tmp_path / "net.onnx"), counts(2, 5, 3)
    said = json.loads(session.get_modelmeta().custom_metadata_map["outputs"])[0]
    assert said["answer"] == "mean" and [each["kind"] for each in said["host"]] == ["softmax"]
    mean = torch.tensor(session.run(["raw"], {"x": x})[0][:, -1] * np.array(said["scale"]) / 5)
    np.testing.assert_allclose(mean.softmax(1), program.run(x).output[:, -1], atol=1e-6)


def test_openvino_runs_one_step_and_the_export_of_all_steps_says_so(classifier, tmp_path):
    openvino = pytest.importorskip("openvino")
    program, x, _ = classifier
    assert "OpenVINO" in program.export("onnx", tmp_path / "all.onnx")[-1]
    program.export("onnx", tmp_path / "step.onnx", step=True)
    settings = {"INFERENCE_PRECISION_HINT": "f32"}
    model = openvino.Core().compile_model(tmp_path / "step.onnx", "CPU", settings)
    shapes = {each.any_name: each.partial_shape.get_max_shape() for each in model.inputs[1:]}
    state = {name: np.zeros((1, *list(shape)[1:]), np.int64) for name, shape in shapes.items()}
    for frame, expected in zip(x[0], program.run(x[:1]).raw[0], strict=True):
        found = model({"x": np.float32(frame[None]), **state})
        np.testing.assert_array_equal(found["raw"][0], expected)
        state = {name: found[f"next_{name}"] for name in state}
