"""The reference and real networks give the same integers on every back end that holds them."""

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
from neurodeploy.targets.c.session import find_compiler
from neurodeploy.targets.lava.environment import lava_python

pytestmark = pytest.mark.slow

EVERYWHERE = ["onnx", "lava", *(["c"] if find_compiler() else [])]
BACKENDS = {"loihi2": ["reference", *EVERYWHERE], "loihi2-stock": [*EVERYWHERE, "netx"]}


def assert_identical(program, x, backends):
    assert np.ptp(program.run(x).raw)
    for backend in backends:
        assert check_backend(program, x, backend).first_difference is None, backend


def held_out(name, count):
    samples = load_samples(replace(load_model(name)[1], test_samples=count), train=False)
    return np.stack([frames for frames, _ in samples])


@pytest.mark.parametrize("target", BACKENDS)
@pytest.mark.parametrize("recurrent", [False, True])
def test_the_regressors(recurrent, target):
    torch.manual_seed(0)
    x, model = held_out("regressor", 2)[:, :20], Regressor(50, True) if recurrent else "regressor"
    assert_identical(nd.compile(model, x, target=target), x, BACKENDS[target])


@pytest.mark.parametrize("target", BACKENDS)
def test_the_localizer_a_narrow_sew_resnet_18(target):
    x = held_out("localizer", 16)
    program = nd.compile("localizer", calibrate=x, target=target)
    assert len(program.graph.populations) == 21
    assert_identical(program, x[:2], [each for each in BACKENDS[target] if each != "netx"])
    with pytest.raises(nd.NeurodeployError, match="--format lava"):
        program.run(x, "netx")


@pytest.mark.parametrize("name", ["regressor", "localizer"])
def test_both_reference_models_export_to_a_lava_folder(name, tmp_path):
    nd.compile(name).export("lava", tmp_path)
    done = subprocess.run(
        [lava_python(), "-E", tmp_path / "run.py"], capture_output=True, text=True
    )
    assert done.returncode == 0 and ": 0 of" in done.stdout, done.stderr


@pytest.mark.parametrize("target", BACKENDS)
def test_the_nmnist_cnn(shared, target):
    options = {"bin": "1ms", "sensor": "34x34", "steps": 60, "target": target}
    program = nd.compile(shared / "nir/paper_cnn/cnn_sinabs.nir", reset="zero", **options)
    x, _ = data_for(program, shared / "labelled/nmnist").limited(2).whole()
    assert_identical(program, x, BACKENDS[target])


@pytest.mark.parametrize("target", BACKENDS)
def test_the_braille_network(shared, target):
    path = shared / "nir/paper_braille/braille_noDelay_bias_zero.nir"
    x = np.random.default_rng(0).random((2, 100, 12)) < 0.1
    assert_identical(nd.compile(path, reset="zero", target=target), x, BACKENDS[target])
