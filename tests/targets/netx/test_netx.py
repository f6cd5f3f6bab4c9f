"""Against lava-dl's real loader, and the ground truth that ships in its wheel."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
import snntorch as snn
import torch
from snn_models import Function, counts, leaky, lively
from torch import nn

import neurodeploy as nd
from neurodeploy.targets.lava.environment import lava_python

pytestmark = pytest.mark.slow

ZERO = {"reset_mechanism": "zero", "reset_delay": False}


def random_chain(seed):
    rng = np.random.default_rng(seed)
    layers, shape = [], (2, 8, 7)
    for _ in range(rng.integers(3)):
        layers += [nn.Conv2d(shape[0], 3, (3, 2), padding=int(rng.integers(2))), leaky(**ZERO)]
        if shape[1] > 5:
            layers.append([nn.AvgPool2d(2), nn.MaxPool2d(2), nn.Identity()][rng.integers(3)])
        shape = nn.Sequential(*layers)(torch.zeros(1, 2, 8, 7)).shape[1:]
    layers.append(nn.Flatten())
    size = int(np.prod(shape))
    for last in False, True:
        hidden = {"init_hidden": True, "output": last}
        neurons = [
            lambda **k: snn.Leaky(0.9, **k),
            lambda **k: snn.Leaky(1.0, **k),
            lambda **k: snn.Leaky(torch.rand(5), torch.rand(5) + 0.5, **ZERO, **k),
            lambda **k: snn.Leaky(0.8, reset_mechanism="none", **k),
            lambda **k: snn.RLeaky(0.8, linear_features=5, **k),
            lambda **k: snn.RLeaky(0.8, linear_features=5, **ZERO, **k),
            lambda **k: snn.Synaptic(0.6, 0.8, **ZERO, **k),
        ]
        layers += [nn.Linear(size, 5, bias=rng.random() < 0.7), neurons[rng.integers(7)](**hidden)]
        size = 5
    return lively(nn.Sequential(*layers))


def assert_netx_equals_sim(program, x):
    ours, theirs = program.run(x), program.run(x, backend="netx")
    for one, other in zip(ours.raws, theirs.raws, strict=True):
        np.testing.assert_array_equal(other, one)
    assert np.ptp(ours.raws[-1])


@pytest.mark.parametrize("seed", range(14))
def test_random_chains_give_the_same_integers(seed):
    torch.manual_seed(seed)
    program = nd.compile(random_chain(seed), torch.zeros(1, 2, 8, 7), target="loihi2-stock")
    assert_netx_equals_sim(program, counts(3, 12, 2, 8, 7))


@pytest.mark.parametrize("weights", [[0, -64], [-64, -32], [0, 0], [127, 3], [-128, 127]])
def test_matrices_that_netx_would_corrupt_survive(weights):
    model = nn.Sequential(
        nn.Linear(2, 1), snn.Leaky(1.0, 100, init_hidden=True, output=True, **ZERO)
    )
    model[0].weight.data, model[0].bias.data = torch.tensor([weights]).float(), torch.ones(1) * 30
    program = nd.compile(model, torch.zeros(1, 2), target="loihi2-stock")
    assert_netx_equals_sim(program, counts(1, 10, 2))


def test_a_skip_connection_is_refused(tmp_path):
    model = Function(
        lambda m, x: m.b(m.fc(m.a(x) + x)), a=leaky(**ZERO), b=leaky(**ZERO), fc=nn.Linear(3, 3)
    )
    program = nd.compile(model, torch.zeros(1, 3), target="loihi2-stock")
    with pytest.raises(nd.NeurodeployError, match=r"'b' has a skip connection.*--format lava"):
        program.export("netx", tmp_path / "net.net")
    assert not list(tmp_path.iterdir())


def test_an_exported_file_compiles_to_the_same_integers(tmp_path):
    torch.manual_seed(0)
    layers = nn.Conv2d(2, 3, 3), leaky(**ZERO), nn.Flatten(), nn.Linear(90, 4), leaky(**ZERO)
    program = nd.compile(
        lively(nn.Sequential(*layers)), torch.zeros(1, 2, 8, 7), target="loihi2-stock"
    )
    program.export("netx", tmp_path / "net.net")
    x = counts(2, 12, 2, 8, 7)
    np.testing.assert_array_equal(nd.compile(tmp_path / "net.net").run(x).raw, program.run(x).raw)
    assert program.run(x).raw.any()


@pytest.fixture(scope="module")
def intel():
    command = [lava_python(), "-c", "import sysconfig; print(sysconfig.get_path('purelib'))"]
    return Path(subprocess.check_output(command, text=True).strip()) / "tests/lava/lib/dl/netx"


def by_step(recorded):
    """From SLAYER's (1, ..., time) to (1, time, size)."""
    return np.moveaxis(recorded[0], -1, 0).reshape(1, recorded.shape[-1], -1)


def test_intels_tinynet(intel):
    bias = np.load(intel / "gts/tinynet/input_bias.npy").T
    expected = by_step(np.load(intel / "gts/tinynet/output.npy"))[:, 1:]
    x = np.broadcast_to(bias, (1, expected.shape[1], *bias.shape))
    found = nd.compile(intel / "tiny.net").run(x).raw
    assert expected.any()
    np.testing.assert_array_equal(found.reshape(expected.shape), expected > 0)


def test_delays_act_as_in_intels_ntidigits(intel):
    x, expected = (np.load(intel / f"gts/ntidigits/{name}.npy") for name in ("input", "output"))
    found = nd.compile(intel / "gts/ntidigits/ntidigits.net").run(x.T[None]).output[0]
    averages = expected.reshape(11, 22, -1).mean(axis=1).T
    np.testing.assert_allclose(found[:-4], averages[4:], atol=1e-6)  # it was recorded 4 steps late
    assert averages.any()


def test_intels_pilotnet_in_every_hidden_layer(intel):
    folder = intel / "gts/pilotnet_lif"
    program, image = nd.compile(folder / "network.net"), np.load(folder / "image.npy").T
    names = [node.name for node in program.integers.populations]
    trace = program.trace(np.broadcast_to(image, (1, 16, *image.shape)), names)
    files = ["input", *(f"conv-{i}" for i in range(5)), *(f"fc-{i}" for i in range(3))]
    for late, (signal, name) in enumerate(zip(trace.signals[:-1], files, strict=True)):
        expected = np.load(folder / f"{name}.npy").T.reshape(24, -1)[late : late + 16]
        np.testing.assert_array_equal(signal[0], expected, err_msg=name)
        assert expected.any()
