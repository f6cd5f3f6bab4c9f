"""The quantizer checks its own work. What is right comes from snnTorch."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import snntorch as snn
import torch
from hard_models import Case, outcome, random_case, spikes
from snn_models import counts, leaky, lively, run_steps
from torch import nn

import neurodeploy as nd
from neurodeploy.ir import Conv, Dense, OneToOne, Population, Projection, Sparse, Window
from neurodeploy.neurons.lif import Integrator
from neurodeploy.passes.quantizer import excerpts
from neurodeploy.passes.quantizer.reach import Reach


def calibrated(case, wanted=True):
    return replace(case, calibration=case.x) if wanted else case


def assert_near(case, expected, share=0.01, **options):
    program = case.compile(**options)
    off, _, total = case.errors(program)
    assert total == expected and off <= max(share * total, 1)
    return program


def outlier_case(size):
    x = np.ones((4, 50, 3))
    x[:, :-1, 0] = 0
    return Case([[size, 0.3, 0.4]], x, ordinary=1)


@pytest.mark.parametrize("seen", [False, True])
def test_long_time_constants(seen):
    torch.manual_seed(0)
    weight = nn.Linear(2312, 10, bias=False).weight.detach().abs().numpy()
    assert_near(calibrated(Case(weight, spikes((4, 100, 2312), 0.0002), 0.99, 0.99), seen), 725)


@pytest.mark.slow
@pytest.mark.parametrize("first", [0, 20])
def test_ordinary_layers_with_any_time_constants_need_no_calibration(first):
    for seed in range(first, first + 20):
        rng = np.random.default_rng(seed)
        torch.manual_seed(seed)
        inputs = int(rng.choice([16, 64, 256]))
        alpha, beta = map(float, rng.choice([0.5, 0.9, 0.99, 0.999], 2))
        weight = nn.Linear(inputs, 16, bias=False).weight.detach().numpy()
        case = Case(weight, spikes((4, 200, inputs), 0.05, seed), alpha, beta)
        off, explained, total = case.errors(case.compile())
        assert off <= explained + 0.01 * total + 3, seed


def test_long_negative_drive():
    x = np.zeros((1, 200, 2))
    x[:, :80, 0] = x[:, 80:, 1] = 20
    case = Case([[-1, 0.737]], x, beta=1.0)
    assert_near(calibrated(case), 12)
    with pytest.raises(nd.Overflow, match="calibrate"):
        case.compile().run(x)


def test_long_positive_drive():
    x = np.zeros((1, 1000, 2))
    x[:, :100, 0] = 1
    assert_near(calibrated(Case([[0.3, 0.41]], x, 0.99, 0.99)), 566)


def test_a_membrane_that_only_sinks_takes_no_room():
    x = np.ones((1, 3000, 2))
    program = calibrated(Case([[-1, -0.913], [0.0331, 0.0172]], x, beta=1.0)).compile()
    result = program.run(x)
    assert program.scales["1"].min() > 100 and result.overflows.saturations
    assert abs(result.output.sum() - 150) <= 1


@pytest.mark.parametrize("target", ["loihi2", "loihi2-stock"])
@pytest.mark.parametrize(("size", "is_noted"), [(20, False), (1e4, True)])
def test_an_outlier_in_the_calibration_data(size, is_noted, target):
    x = np.random.default_rng(0).random((8, 50, 2)).astype(np.float32)
    case = Case([[0.3, 0.41]], x, calibration=x.copy())
    case.calibration[0, 0, 0] = size
    program = assert_near(case, 111, 0.03, target=target)
    if target == "loihi2":
        assert any("outliers of up to" in note for note in program.notes) == is_noted
    if not any("outliers of up to" in note for note in program.notes):
        program.run(case.calibration)


@pytest.mark.parametrize("seen", [False, True])
@pytest.mark.parametrize(("size", "expected"), [(-300, 116), (300, 120)])
def test_an_outlier_weight(size, expected, seen):
    assert_near(calibrated(outlier_case(size), seen), expected)


@pytest.mark.parametrize("target", ["loihi2", "loihi2-stock"])
def test_outliers_in_their_own_projection_leave_the_model_as_it_was(target, tmp_path):
    torch.manual_seed(0)
    model = lively(nn.Sequential(nn.Conv2d(2, 4, 3), leaky(reset_mechanism="zero")), 1.5)
    model[0].weight.data[1, 0, 1, 1], model[0].weight.data[2, 1, 0, 0] = -40, 9
    nd.compile(model, torch.zeros(1, 2, 6, 6), target=target).save(tmp_path / "a.ndp")
    program, x = nd.load(tmp_path / "a.ndp"), counts(4, 40, 2, 6, 6, density=0.1)
    (theirs,) = run_steps(model, x)
    assert len(program.integers.populations[0].inputs) == 3
    np.testing.assert_array_equal(program.run(x, "float").output, theirs)
    assert np.abs(program.run(x).output.sum(1) - theirs.sum(1)).sum() < 0.05 * theirs.sum()


def test_channels_of_very_different_sizes_each_keep_their_precision():
    rng = np.random.default_rng(0)
    sizes = np.geomspace(1, 1e-3, 8, dtype=np.float32)
    case = Case(rng.uniform(0, 0.2, (8, 30)) * sizes[:, None], spikes((4, 100, 30), 0.1))
    case.threshold = torch.from_numpy(sizes)
    ours, theirs = case.compile().run(case.x).output.sum(axis=(0, 1)), case.counts().sum(axis=0)
    np.testing.assert_allclose(ours, theirs, rtol=0.05)


def test_a_membrane_that_another_layer_reads_keeps_its_low_bits():
    class Readout(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.last = nn.Linear(8, 2000), nn.Linear(2000, 3)
            self.cells = leaky(0.5, reset_mechanism="none", output=True)

        def forward(self, x):
            return self.last(self.cells(self.first(x))[1])

    torch.manual_seed(0)
    model, x = Readout(), counts(2, 20, 8)
    (theirs,) = run_steps(model, x)
    ours = nd.compile(model, torch.zeros(1, 8)).run(x).output
    assert np.abs(ours - theirs).mean() < 0.03 * np.abs(theirs).mean()


def test_flooring_does_not_drag_on_input_of_both_signs():
    rng = np.random.default_rng(0)
    case = Case(rng.uniform(-0.2, 0.2, (16, 50)), rng.normal(size=(4, 300, 50)), 0.9, 0.99)
    off, explained, total = case.errors(calibrated(case).compile())
    assert off <= explained + 0.005 * total


def test_an_outlier_does_not_blur_the_other_membranes_of_a_readout():
    rng = np.random.default_rng(0)
    model = Case(rng.uniform(-0.1, 0.1, (6, 20)), None, 0.99, 0.95, reset="none").model()
    model[0].weight.data[0, 0], model[1].output = 100, True
    x = np.float32(rng.normal(size=(4, 100, 20)))
    program = nd.compile(model, x[:, 0], calibrate=x, outputs=[2])
    ours, theirs = program.run(x).output, run_steps(model, x)[2]
    assert (np.abs(ours - theirs).sum((0, 1)) < 0.05 * np.abs(theirs).sum((0, 1))).all()
    assert not any("coarser" in note for note in program.notes)


@pytest.mark.parametrize(("seen", "words"), [(False, "probe input"), (True, "calibration data")])
def test_a_layer_that_cannot_fit_is_refused_with_the_cause(seen, words):
    with pytest.raises(nd.NeurodeployError, match=rf"'1' does not fit 24 bits.*1e\+06.*{words}"):
        calibrated(outlier_case(1e6), seen).compile()


def test_inputs_that_no_one_scale_holds_are_refused():
    x = np.random.default_rng(0).random((8, 50, 4)) * [1e6, 1, 1, 1]
    with pytest.raises(nd.NeurodeployError, match="cannot get its input at one scale"):
        calibrated(Case([[1e-7, 0.1, 0.2, 0.3]], x)).compile()


@pytest.mark.parametrize("target", ["loihi2", "loihi2-stock", "cpu"])
def test_two_bits_explain_a_ruined_layer(target):
    x = np.eye(3)[:, None].repeat(20, axis=1)
    case = Case([[1, 0, 0], [-1, 0.2, 0], [-1, 0, 0.2]], x)
    program = case.compile(weight_bits=2, target=target)
    assert case.counts()[1:].any() and not program.run(x).output[1:].any()


def test_short_calibration_samples_are_not_padded_into_long_ones():
    """Only an input in each step keeps this bias from charging the membrane."""
    model = nn.Sequential(nn.Linear(1, 1), leaky(1.0, reset_mechanism="none", output=True))
    model[0].weight.data.fill_(-0.731), model[0].bias.data.fill_(0.73)
    short, long = np.ones((5, 1), np.float32), np.ones((1000, 1), np.float32)
    example = torch.zeros(1, 1)
    scales = [nd.compile(model, example, calibrate=x).scales["1"] for x in ([long], [short, long])]
    assert scales[0] == pytest.approx(scales[1])


@pytest.mark.slow
def test_random_hard_layers_are_near_or_refused():
    found = {seed: outcome(random_case(seed)) for seed in range(100, 200)}
    tally = Counter(kind for kind, _ in found.values())
    others = {seed: each for seed, each in found.items() if each[0] != "near"}
    assert not tally["off"] and tally["near"] > 95, others
    assert all(seed % 2 == 0 or "not fit 24 bits" in str(why) for seed, (_, why) in others.items())


def test_the_swing_is_how_far_a_membrane_goes_and_comes_back():
    paths = [[-1, -5, -9, -9], [-4, -9, -6, -7], [-4, -9, 0, 1], [3, 8, 6, 9]]
    v = np.array(paths, float).T[None]
    assert Reach.of(v, v).swing.tolist() == [[0, 3, 9, 2]]


@pytest.mark.parametrize("kind", ["dense", "conv", "one to one", "sparse"])
def test_an_excerpt_gives_the_sums_of_its_neurons(kind):
    rng = np.random.default_rng(0)
    window = Window.over((4, 9, 8), (3, 2), (2, 1), (2, 1), (1, 2))
    conv = Conv(rng.normal(size=(100, 2, 3, 2)), window)
    synapses = {
        "dense": Dense(rng.normal(size=(500, 288))),
        "conv": conv,
        "one to one": OneToOne(rng.normal(size=288)),
        "sparse": Sparse.of(conv.matrix()),
    }[kind]
    projection, x = Projection("input", synapses, delay=2), counts(1, 6, 288)
    node = Population("a", (synapses.size_out,), (projection,), Integrator(), {"beta": np.ones(1)})
    excerpt = excerpts.recorded(node, {"input": x}, np.ones((1, 6), bool))
    sums = excerpt.signal(projection)[0] @ excerpt.weights(projection).T
    assert len(excerpt.neurons) < node.size and not sums[:2].any()
    np.testing.assert_allclose(sums[2:], synapses.apply(x[0, :4])[:, excerpt.neurons], atol=1e-4)


def test_the_check_does_not_grow_with_the_layer(monkeypatch):
    sizes, probed = [], excerpts.probed

    def counting(*arguments):
        excerpt = probed(*arguments)
        sizes.append(len(excerpt.neurons) * sum(x.size for _, x in excerpt.signals.values()))
        return excerpt

    monkeypatch.setattr(excerpts, "probed", counting)
    for inputs, neurons in (1500, 40), (12000, 80):
        model = nn.Sequential(nn.Linear(inputs, neurons), snn.Leaky(0.9, init_hidden=True))
        nd.compile(model, torch.zeros(1, inputs))
    assert sizes[0] == sizes[1]
