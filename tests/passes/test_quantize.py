from collections import Counter

import numpy as np
import pytest
import snntorch as snn
import torch
from snn_models import counts, leaky, lively
from torch import nn

import neurodeploy as nd
from neurodeploy.program import data_for


def layer(weight, bias=None, output=True, **neuron):
    weight = torch.as_tensor(weight, dtype=torch.float32)
    model = nn.Sequential(
        nn.Linear(*weight.shape[::-1], bias=bias is not None), leaky(output=output, **neuron)
    )
    model[0].weight.data = weight
    if bias is not None:
        model[0].bias.data.fill_(bias)
    return model, torch.zeros(1, weight.shape[1])


def error(program, x, index=0):
    fixed, exact = (program.run(x, backend=backend).outputs[index] for backend in ("sim", "float"))
    return np.abs(fixed - exact).mean() / np.abs(exact).mean()


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("target", ["loihi2", "loihi2-stock", "cpu"])
def test_a_tie_with_the_threshold_does_not_fire(target, bits):
    program = nd.compile(*layer([[0.25, 0.25]], beta=1.0), target=target, weight_bits=bits)
    assert program.run(np.ones((1, 3, 2))).output.ravel().tolist() == [0, 0, 1]


@pytest.mark.parametrize("calibrated", [False, True])
def test_weights_on_a_grid_stay_exact(calibrated):
    weight = np.random.default_rng(0).integers(-128, 128, (9, 30)) / 64
    x = counts(4, 50, 30, density=0.2)
    program = nd.compile(*layer(weight, bias=0.125, beta=1.0), calibrate=x if calibrated else None)
    assert error(program, x) == error(program, x, 1) == 0


@pytest.mark.parametrize(("bits", "top"), [(8, 127), (4, 7)])
def test_the_whole_weight_range_is_used(bits, top):
    torch.manual_seed(0)
    program = nd.compile(*layer(torch.randn(8, 40) * 0.1), weight_bits=bits)
    assert np.abs(program.integers.populations[0].inputs[0].synapses.weight).max() == top


def test_a_slow_neuron_keeps_its_weights_and_reports_its_decay():
    program = nd.compile(*layer([[0.001, 0.0007]], beta=0.999, threshold=0.1))
    assert program.integers.populations[0].inputs[0].synapses.weight.min() > 64
    assert any("12 bits cannot hold" in note for note in program.notes)
    fixed, exact = (
        program.run(np.ones((1, 2000, 2)), backend=b).output.sum() for b in ("sim", "float")
    )
    assert abs(fixed - exact) <= 1 < exact


def test_a_note_on_many_layers_takes_one_line_and_shows_the_worst():
    decays = [0.999] * 3 + [0.9999] + [0.999] * 2
    model = nn.Sequential(*(each for beta in decays for each in (nn.Linear(2, 2), leaky(beta))))
    (note,) = (
        note for note in nd.compile(model, torch.zeros(1, 2), steps=20).notes if "12 bits" in note
    )
    assert note.startswith("'7' has") and note.endswith("'1', '3', '5' and 2 more.")


@pytest.mark.slow
def test_a_large_bias_does_not_wrap():
    program = nd.compile(*layer([[1.0]], bias=2047.5, beta=1.0, reset_mechanism="none"))
    for backend in "sim", "lava":
        assert program.run(np.zeros((1, 1, 1)), backend=backend).outputs[1].item() == 2047.5


def test_a_threshold_that_means_never_costs_no_precision():
    torch.manual_seed(0)
    program = nd.compile(*layer(torch.randn(4, 20) * 0.1, threshold=1e9))
    assert error(program, counts(2, 30, 20), 1) < 0.02


@pytest.mark.parametrize("peak", [1e-3, 1, 300])
def test_real_input_is_scaled_from_calibration_data(peak):
    torch.manual_seed(0)
    x = np.random.default_rng(0).normal(0, peak, (8, 20, 30))
    model, example = layer(torch.randn(6, 30) / peak, reset_mechanism="none")
    program = nd.compile(model, example, calibrate=x[:4])
    assert error(program, x[4:], 1) < 0.02
    with pytest.raises(nd.NeurodeployError, match=r"outside this program's range"):
        program.run(x * 1000)
    with pytest.raises(nd.NeurodeployError, match=r"whole, non-negative counts"):
        nd.compile(model, example).run(x)


def test_a_wrap_is_counted_fails_validation_and_goes_with_calibration():
    torch.manual_seed(0)
    model, example = layer(torch.rand(3, 50), threshold=500.0)
    x = 200 * counts(12, 10, 50)
    blind = nd.compile(model, example)
    with pytest.raises(nd.Overflow) as caught:
        blind.run(x)
    assert caught.value.result.overflows.wraps["1"] > 0
    result = nd.validate(blind, x, tolerance=1e9)
    assert not result.passed and "wrapped in '1'" in result.failures[0]
    assert nd.validate(nd.compile(model, example, calibrate=x), x).passed


def correlated(samples, seed):
    """Neighbouring inputs fire together, and the last ten never do."""
    x = counts(samples, 30, 12, density=0.3, seed=seed).repeat(5, axis=2)
    return x * (np.arange(60) < 50)


def test_calibration_lowers_the_error_on_other_data():
    torch.manual_seed(0)
    model, example = layer(torch.randn(16, 60), reset_mechanism="none")
    plain, informed = (
        nd.compile(model, example, weight_bits=4, calibrate=x) for x in (None, correlated(32, 1))
    )
    assert error(informed, correlated(8, 2), 1) < 0.6 * error(plain, correlated(8, 2), 1)


def test_inputs_that_calibration_never_saw_are_not_harmed():
    torch.manual_seed(0)
    weight = torch.randn(16, 60)
    weight[:, 55] *= 3
    model, example = layer(weight, reset_mechanism="none")
    plain, informed = (
        nd.compile(model, example, weight_bits=4, calibrate=x) for x in (None, correlated(32, 1))
    )
    unseen = counts(8, 30, 60) * (np.arange(60) >= 50)
    assert error(informed, unseen, 1) <= 1.05 * error(plain, unseen, 1)


@pytest.mark.parametrize(("target", "scales"), [("loihi2", 4), ("loihi2-stock", 1)])
def test_channels_get_their_own_scales_where_the_target_allows(target, scales):
    torch.manual_seed(0)
    model = lively(
        nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), leaky(reset_mechanism="zero"))
    )
    program = nd.compile(
        model, torch.zeros(1, 2, 6, 6), calibrate=counts(4, 10, 2, 6, 6), target=target
    )
    assert len(set(program.scales["2"])) == scales


def test_a_bias_reaches_a_current_that_keeps_a_memory():
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Linear(8, 5),
        snn.Synaptic(0.9, 0.8, reset_mechanism="none", init_hidden=True, output=True),
    )
    assert error(nd.compile(model, torch.zeros(1, 8)), np.zeros((1, 60, 8)), 2) < 0.005


@pytest.mark.slow
def test_the_nmnist_classifier_keeps_its_accuracy(shared):
    """Calibrated on 32 of the samples, and scored on the other 968."""
    source = shared / "nir/paper_cnn/cnn_sinabs.nir"
    options = {"bin": "1ms", "sensor": "34x34", "steps": 300, "reset": "zero"}
    plain = nd.compile(source, **options)
    data = data_for(plain, shared / "labelled/nmnist")
    seen, allowed = data.limited(32), {8: 0.5, 4: 0.5, 3: 3}
    programs = {n: nd.compile(source, calibrate=seen, weight_bits=n, **options) for n in allowed}
    right = Counter()
    for x, y in data.part([i for i in data.indices if i not in seen.indices]).batches():
        runs = {"float": plain.run(x, "float")} | {n: p.run(x) for n, p in programs.items()}
        right.update(
            {k: (run.output.sum(1).argmax(1) == y).sum() / 9.68 for k, run in runs.items()}
        )
    assert 97 < right["float"] <= 100
    assert all(right[bits] >= right["float"] - loss for bits, loss in allowed.items()), right


def test_a_long_accumulator_does_not_drift_from_flooring():
    torch.manual_seed(0)
    x = counts(2, 4000, 30)
    model = nn.Linear(30, 4, bias=False)
    model.weight.data += 0.05
    program = nd.compile(model, x[:1, 0], readout="accumulate", calibrate=x[:1])
    assert all(projection.exponent < 0 for _, projection in program.integers.projections())
    fixed, exact = (program.run(x[1:], backend).output[0, -1] for backend in ("sim", "float"))
    assert np.abs(fixed - exact).max() < 0.005 * np.abs(exact).max()
    assert not program.run(0 * x).output.any()


def test_wide_weights_leave_room_for_counts():
    torch.manual_seed(0)
    layers = nn.Conv2d(2, 4, 3), nn.MaxPool2d(2), leaky(0.5), nn.Flatten(), nn.Linear(36, 3)
    program = nd.compile(lively(nn.Sequential(*layers)), torch.zeros(1, 2, 8, 8), target="cpu")
    assert not program.run(12 * counts(50, 12, 2, 8, 8)).overflows.wraps
    assert np.abs(program.integers.populations[-1].inputs[0].synapses.weight).max() > 1000


def test_rounding_without_data_keeps_totals_and_zeros():
    torch.manual_seed(0)
    conv = nn.Conv2d(16, 8, 3, bias=False)
    conv.weight.data *= torch.rand(conv.weight.shape) < 0.7
    program = nd.compile(nn.Sequential(conv, leaky()), torch.zeros(1, 16, 5, 5), weight_bits=4)
    ((node, projection),) = program.integers.projections()
    exact = conv.weight.detach().numpy() * program.scales[node.name] / 2.0**projection.exponent
    off = projection.synapses.weight - exact
    assert np.abs(off.sum(axis=(1, 2, 3))).max() <= 0.5
    assert np.abs(off.sum(axis=(2, 3))).max() < 1 and np.abs(off).max() < 1
    assert not off[exact == 0].any()
