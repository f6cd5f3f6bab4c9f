"""The reference and real networks give the same integers on every back end that holds them."""

import json
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import torch

import neurodeploy as nd
from neurodeploy.evaluation.validation import check_backend
from neurodeploy.models.checkpoint import load_model
from neurodeploy.models.datasets import load_samples
from neurodeploy.models.regressor import Regressor
from neurodeploy.program import data_for
from neurodeploy.sim.trace import encode
from neurodeploy.targets.c.session import find_compiler
from neurodeploy.targets.lava.environment import lava_python
from neurodeploy.targets.lava.export import verdict

pytestmark = pytest.mark.slow

EVERYWHERE = ["onnx", *(["c"] if find_compiler() else [])]
# On loihi2-stock, Lava runs the exported folder, which is the graph that a chip would get.
BACKENDS = {"loihi2": ["reference", "lava", *EVERYWHERE], "loihi2-stock": [*EVERYWHERE, "netx"]}


def assert_ready_for_a_chip(program, x, folder, **options):
    """The walk finds no obstacle, and that same graph gives every layer's integers for x."""
    options = {"sample_steps": x.shape[1]} | options
    program.export("lava", folder, **options)
    signals = json.loads(str(np.load(folder / "network.npz")["netlist"]))["netlists"][0]["signals"]
    raws = program.trace(x, [each["name"] for each in signals]).signals
    vector = dict(np.load(folder / "test_vector.npz"))
    vector |= {f"raw{index}": each for index, each in enumerate(raws)}
    vector["x"] = encode(program.integers.input, x.reshape(*x.shape[:2], -1))
    np.savez(folder / "test_vector.npz", **vector)
    done = subprocess.run([lava_python(), "-E", folder / "run.py"], capture_output=True, text=True)
    assert done.returncode == 0 and np.ptp(raws[0]), done.stdout + done.stderr
    assert "uses only processes that Intel's examples run" in done.stdout
    assert "Output 0: 0 of" in done.stdout and "layers are identical too" in done.stdout


def assert_identical(program, x, backends, folder, **options):
    if program.target.name == "loihi2-stock":
        assert_ready_for_a_chip(program, x, folder, **options)
    assert np.ptp(program.run(x).raw)
    for backend in backends:
        assert check_backend(program, x, backend).first_difference is None, backend


def held_out(name, count):
    samples = load_samples(replace(load_model(name)[1], test_samples=count), train=False)
    return np.stack([frames for frames, _ in samples])


@pytest.mark.parametrize("target", BACKENDS)
@pytest.mark.parametrize("recurrent", [False, True])
def test_the_regressors(recurrent, target, tmp_path):
    torch.manual_seed(0)
    x, model = held_out("regressor", 2)[:, :12], Regressor(50, True) if recurrent else "regressor"
    assert_identical(nd.compile(model, x, target=target), x, BACKENDS[target], tmp_path)


def test_a_real_recording_streams_through_the_regressors_folder(shared, tmp_path):
    program = nd.compile("regressor", target="loihi2-stock")
    frames = program.frames(nd.read_events(shared / "events/ball_dvxplorer/events.h5"))
    busiest = int(frames.reshape(len(frames), -1).sum(axis=1).argmax())
    x = frames[None, max(busiest - 75, 0) :][:, :150]  # longer than a sample's period
    assert_ready_for_a_chip(program, x, tmp_path, sample_steps=0)


@pytest.mark.parametrize("target", BACKENDS)
def test_the_localizer_a_narrow_sew_resnet_18(target, tmp_path):
    x = held_out("localizer", 16)
    program = nd.compile("localizer", calibrate=x, target=target)
    assert len(program.integers.populations) == 21
    backends = [each for each in BACKENDS[target] if each != "netx"]
    assert_identical(program, x[:2], backends, tmp_path, convolutions="sparse")  # Conv is slow
    assert bool(verdict(program).obstacles) == (target == "loihi2")
    with pytest.raises(nd.NeurodeployError, match="--format lava"):
        program.run(x, "netx")


@pytest.mark.parametrize("target", BACKENDS)
def test_the_nmnist_cnn(shared, target, tmp_path):
    options = {"bin": "1ms", "sensor": "34x34", "steps": 30, "target": target}
    program = nd.compile(shared / "nir/paper_cnn/cnn_sinabs.nir", reset="zero", **options)
    x, _ = data_for(program, shared / "labelled/nmnist").limited(2).whole()
    assert_identical(program, x, BACKENDS[target], tmp_path)


@pytest.mark.parametrize("target", BACKENDS)
def test_the_braille_network(shared, target, tmp_path):
    path = shared / "nir/paper_braille/braille_noDelay_bias_zero.nir"
    x = np.random.default_rng(0).random((2, 100, 12)) < 0.1
    assert_identical(nd.compile(path, reset="zero", target=target), x, BACKENDS[target], tmp_path)
