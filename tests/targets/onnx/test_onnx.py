import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from random_graphs import random_program, watched
from snn_models import counts, leaky, lively
from torch import nn

import neurodeploy as nd
from neurodeploy.ir import Dense, Graph, Input, Output, Projection, Sum
from neurodeploy.sim import reference
from neurodeploy.targets.onnx.export import OnnxRunner


@pytest.mark.parametrize("seed", range(120))
def test_onnx_runtime_equals_the_reference(seed):
    graph, x = random_program(seed, wide=8)
    names = watched(graph)
    found = OnnxRunner(graph).run(x, names).signals
    for name, theirs, ours in zip(
        names, found, reference.run(graph, x, names).signals, strict=True
    ):
        np.testing.assert_array_equal(theirs, ours, err_msg=name)


def test_sums_beyond_float32_stay_exact():
    rng = np.random.default_rng(0)
    link = Projection("input", Dense(rng.integers(20000, 32767, (3, 2000)).astype(np.int16)))
    nodes = (Input("input", (2000,), limit=31), Sum("sum", (3,), (link,)))
    graph, x = Graph(nodes, (Output("sum", (3,)),)), rng.integers(0, 32, (2, 2, 2000))
    (found,) = OnnxRunner(graph).run(x, ["sum"]).signals
    np.testing.assert_array_equal(found, x @ link.synapses.weight.T.astype(int))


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
