import numpy as np
import pytest
import torch
from c_tools import need_compiler
from snn_models import leaky, run_steps
from torch import nn

import neurodeploy as nd
from neurodeploy.ir import Max, Window
from neurodeploy.targets.loihi import maxima


@pytest.mark.parametrize(
    "kernel, stride, padding, dilation", [(2, 2, 0, 1), (3, 2, 1, 1), (2, 1, 1, 2), (1, 2, 0, 1)]
)
def test_the_rounds_give_pytorchs_maximum(kernel, stride, padding, dilation):
    x = np.random.default_rng(0).integers(-(2**22), 2**22, (5, 2, 7, 6), np.int32)
    expected = nn.functional.max_pool2d(torch.tensor(x).double(), kernel, stride, padding, dilation)
    window = Window.over((2, 7, 6), *((each, each) for each in (kernel, stride, padding, dilation)))
    values = x.reshape(5, -1)
    for each in maxima.rounds(Max("pool", tuple(expected.shape[1:]), "currents", window)):
        assert np.abs(each.excess.apply(values)).max() < 2**23  # a graded spike holds it
        values = each.apply(values)
    np.testing.assert_array_equal(values, expected.flatten(1))


def tutorial_cnn(first=12, second=64):
    """The network of snnTorch's tutorial 6, with weights that 8 bits hold exactly."""
    model = nn.Sequential(
        *(nn.Conv2d(1, first, 5), nn.MaxPool2d(2), leaky(0.5)),
        *(nn.Conv2d(first, second, 5), nn.MaxPool2d(2), leaky(0.5)),
        *(nn.Flatten(), nn.Linear(second * 16, 10), leaky(0.5)),
    )
    torch.manual_seed(0)
    for values in model.parameters():
        values.data = torch.randint(-20, 21, values.shape) / 128
    return model.eval()


X = np.float32(np.random.default_rng(0).random((2, 6, 1, 28, 28)) < 0.4)


@pytest.mark.slow
@pytest.mark.parametrize("calibrate", [None, X], ids=["uncalibrated", "calibrated"])
def test_the_tutorial_cnn_gives_snntorchs_spikes_on_the_default_target(calibrate):
    model = tutorial_cnn()
    program = nd.compile(model, torch.zeros(1, 1, 28, 28), calibrate=calibrate)
    (expected,) = run_steps(model, X)
    assert program.target.name == "loihi2" and 0 < expected.mean() < 1
    for backend in "float", "sim":
        np.testing.assert_array_equal(program.run(X, backend).output, expected, backend)


@pytest.mark.slow
def test_every_back_end_gives_the_same_integers():
    model = tutorial_cnn(2, 3)
    model[-1] = leaky(0.5, output=True)  # its membrane shows more than its spikes
    program = nd.compile(model, torch.zeros(1, 1, 28, 28), calibrate=X)
    expected = program.run(X).raws[1]
    assert len(np.unique(expected)) > 50
    for backend in "reference", "onnx", "lava", "c":
        if backend == "c":
            need_compiler()
        np.testing.assert_array_equal(program.run(X, backend).raws[1], expected, backend)


def test_the_extra_neurons_count_in_the_energy_and_the_cores():
    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.MaxPool2d(2), leaky())
    on_cpu, on_chip = (
        nd.compile(model, torch.zeros(1, 1, 28, 28), target=each) for each in ("cpu", "loihi2")
    )
    currents, pooled = 2 * 26 * 26, 2 * 13 * 13
    assert nd.energy(on_cpu, X).neuron_updates == 6 * (currents + pooled)
    # Three pairs in each window, with two neurons for each pair.
    assert nd.energy(on_chip, X).neuron_updates == 6 * (currents + pooled + 6 * pooled)
