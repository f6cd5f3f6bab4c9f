"""Weights that were trained for quantization stay exact."""

import numpy as np
import pytest
import snntorch as snn
import torch
from snn_models import counts, leaky, lively, run_steps
from torch import nn
from torch.ao import quantization
from torch.ao.nn import qat

import neurodeploy as nd
from neurodeploy.passes.dequantize import dequantize

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")


def fake_quantized(kind, *sizes, **observer):
    config = quantization.get_default_qat_qconfig()
    if observer:
        config = config._replace(weight=quantization.FakeQuantize.with_args(**observer))
    return kind(*sizes, bias=False, qconfig=config)


def brevitas(kind, *sizes, **options):
    return getattr(pytest.importorskip("brevitas.nn"), kind)(*sizes, bias=False, **options)


@torch.no_grad()
def settled(model, shape):
    model(torch.zeros(2, *shape))
    return model.apply(quantization.disable_observer).eval()


def assert_exact(program):
    """The integers, times their steps, are the float network's weights."""
    back = dequantize(program.integers, program.scales)
    for (_, ours), (_, theirs) in zip(
        back.projections(), program.original.projections(), strict=True
    ):
        np.testing.assert_allclose(ours.synapses.weight, theirs.synapses.weight, rtol=2e-6)
    assert not any("rounded again" in note for note in program.notes)


LAYERS = {
    "default": lambda: fake_quantized(qat.Linear, 30, 20),
    "per tensor": lambda: fake_quantized(
        qat.Linear, 30, 20, dtype=torch.qint8, qscheme=torch.per_tensor_symmetric
    ),
    "zero points": lambda: fake_quantized(
        qat.Linear,
        30,
        20,
        observer=quantization.MovingAveragePerChannelMinMaxObserver,
        qscheme=torch.per_channel_affine,
    ),
    "brevitas": lambda: brevitas("QuantLinear", 30, 20, weight_bit_width=4),
    "brevitas per channel": lambda: brevitas(
        "QuantLinear", 30, 20, weight_bit_width=4, weight_scaling_per_output_channel=True
    ),
}


@pytest.mark.parametrize("seen", [False, True])
@pytest.mark.parametrize("kind", LAYERS)
def test_the_currents_of_a_trained_grid_are_the_modules(kind, seen, tmp_path):
    torch.manual_seed(0)
    layer, x = settled(LAYERS[kind](), (30,)), counts(4, 10, 30, density=0.3)
    nd.compile(layer, torch.zeros(1, 30), calibrate=x if seen else None).save(tmp_path / "a.ndp")
    program = nd.load(tmp_path / "a.ndp")
    assert_exact(program)
    np.testing.assert_allclose(program.run(x).output, run_steps(layer, x)[0], atol=2e-6)


@pytest.mark.parametrize("seen", [False, True])
@pytest.mark.parametrize("kind", ["default", "brevitas per channel"])
def test_neurons_behind_a_grid_in_each_channel_give_the_modules_spikes(kind, seen):
    torch.manual_seed(0)
    model = settled(nn.Sequential(LAYERS[kind](), leaky(1.0, reset_mechanism="zero")), (30,))
    x = counts(4, 50, 30)
    bits = 8 if kind == "default" else 4
    program = nd.compile(model, torch.zeros(1, 30), calibrate=x if seen else None, weight_bits=bits)
    assert_exact(program)
    np.testing.assert_array_equal(program.run(x).output, run_steps(model, x)[0])


@pytest.mark.parametrize("seen", [False, True])
@pytest.mark.parametrize("library", ["torch", "brevitas"])
def test_a_batch_norm_keeps_the_grid(library, seen):
    """With gains far apart, and negative ones, which turn -128 into 128."""
    torch.manual_seed(0)
    conv = brevitas("QuantConv2d", 2, 8, 3) if library == "brevitas" else None
    model = nn.Sequential(conv or fake_quantized(qat.Conv2d, 2, 8, 3), nn.BatchNorm2d(8), leaky())
    lively(settled(model, (2, 6, 6)), gain=1)
    model[1].weight.data *= torch.tensor([-1, -1, -1, -1, -3, 0.02, 1, 2])
    x = counts(4, 30, 2, 6, 6)
    program = nd.compile(model, torch.zeros(1, 2, 6, 6), calibrate=x if seen else None)
    assert_exact(program)
    (theirs,) = run_steps(model, x)
    assert np.abs(program.run(x).output.sum(1) - theirs.sum(1)).sum() < 0.005 * theirs.sum()


def test_a_grid_that_cannot_be_kept_is_reported():
    torch.manual_seed(0)
    model = settled(nn.Sequential(LAYERS["default"](), leaky(reset_mechanism="zero")), (30,))
    notes = nd.compile(model, torch.zeros(1, 30), target="loihi2-stock").notes
    assert any("rounded again" in note and "--target loihi2" in note for note in notes)


@pytest.mark.parametrize(("reset", "expected"), [("subtract", [87, 75]), ("zero", [50, 50])])
def test_a_threshold_just_below_a_tie_fires_on_it(reset, expected):
    """That is how neurons with `>=` arrive."""
    linear = nn.Linear(3, 2, bias=False)
    linear.weight.data = torch.tensor([[0.5, 0.25, 0.125], [0.125, 0.375, 0.25]])
    threshold = float(np.nextafter(np.float32(1), 0))
    cells = snn.Leaky(1.0, threshold, reset_mechanism=reset, init_hidden=True)
    model, x = nn.Sequential(linear, cells), np.ones((1, 100, 3), np.float32)
    ours = nd.compile(model, torch.zeros(1, 3)).run(x).output
    np.testing.assert_array_equal(ours, run_steps(model, x)[0])
    assert ours.sum(axis=(0, 1)).tolist() == expected
