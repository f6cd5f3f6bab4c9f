"""The remedy that the Lava export prints keeps every output, or says which it lost and why."""

import logging
from dataclasses import replace

import numpy as np
import pytest
import snntorch as snn
import torch
from remedy import Net, digits, leaky, model_a, trained
from snn_models import Function, counts, lively
from torch import nn
from toy_models import UNTRAINED, W, X, Y, linear, net, sound

import neurodeploy as nd
from neurodeploy.data.batches import fingerprints
from neurodeploy.finetuning import training
from neurodeploy.finetuning.notes import failures
from neurodeploy.finetuning.trainable import Trainable
from neurodeploy.ir import Dense
from neurodeploy.targets.lava.export import verdict

REMEDY = {"target": "loihi2-stock", "reset_to_zero": True}


def accuracies(program, x, y, backend="sim"):
    outputs = program.run(x, backend).outputs
    return np.array([100 * np.mean(each.sum(1).argmax(1) == y) for each in outputs])


def said(program):
    return " ".join(program.notes)


@pytest.mark.slow
def test_model_a_keeps_its_task_though_its_thresholds_are_a_few_units():
    model, (x, y), test = model_a()
    program = nd.compile(model, torch.from_numpy(x[:2]))
    tuned = nd.finetune(program, x, y, **REMEDY)
    assert accuracies(tuned, *test) >= accuracies(program, *test, "float") - 2
    assert "Fine-tuned on labels" in said(tuned) and not failures(tuned)
    assert not verdict(tuned).obstacles  # Its outliers would need an exponent that a chip lacks.


@pytest.mark.slow
@pytest.mark.parametrize("output, labels", [(1, True), (0, False)])
def test_the_digits_keep_their_spikes_and_their_membranes(shared, tmp_path, output, labels):
    (x, y), test = digits(shared / "labelled" / "nmnist")
    model = trained(Net([2312, 64, 10], leaky, True, True), (x, y), 6, output, 2e-3, tmp_path / "m")
    program = nd.compile(model, torch.from_numpy(x[:2]))
    tuned = nd.finetune(program, x, y, labels=labels, **REMEDY)
    before = accuracies(program, *test, "float")
    lost = (before - accuracies(tuned, *test)).max()
    assert before.min() > 80 and lost <= 3  # Training differs a little from one CPU to another.
    assert lost <= 2 or not nd.validate(tuned, *test).passed
    assert not verdict(tuned).obstacles and not verdict(tuned, sample_steps=10).obstacles


def test_weights_that_grow_until_their_sum_could_overflow_are_taken_back():
    weight = np.full((2, 4000), 1e-4) * [[1], [-1]]
    weight[:, 0] = 0.01
    x, y = counts(32, 4, 4000).clip(0, 1), np.arange(32) % 2
    program = sound(nn.Sequential(linear(weight)), 4000)
    tuned = nd.finetune(program, x, y, epochs=2, learning_rate=300, weight_bits=8)
    assert "no epoch helped" in said(tuned) and "to inf. Try a smaller" in said(tuned)


def test_a_step_that_only_harms_is_named_and_its_start_is_kept():
    program = sound(net(W + 0.3 * np.eye(3) + 0.01), calibrate=X)
    tuned = nd.finetune(program, X, epochs=2, learning_rate=300)
    assert "no epoch helped" in said(tuned) and "Fine-tuned on" not in said(tuned)
    np.testing.assert_array_equal(tuned.run(X[:3]).raw, program.run(X[:3]).raw)


@pytest.fixture(scope="module")
def noisy():
    """A random network whose labels are its own answers, so that every change costs points."""
    torch.manual_seed(0)
    model = Net([12, 32, 4], leaky, False, False)
    for each in model.fc:
        each.weight.data = torch.randn_like(each.weight) * 0.3
        each.weight.data -= each.weight.data.mean(1, keepdim=True) - 0.02
    rng = np.random.default_rng(0)
    x = np.uint8(rng.random((600, 20, 12)) < rng.random((600, 1, 12)))
    program = nd.compile(model, torch.zeros(2, 20, 12), calibrate=x)
    return program, x, program.run(x, "float").output.sum(1).argmax(1)


@pytest.mark.parametrize(
    "options, cause, remedy",
    [
        ("--weight-bits 2 --learning-rate 5", "Rounding to 2 bits", "smaller --learning-rate"),
        ("--reset-to-zero --learning-rate 1e-9", "Replacing the model's rules", "more data"),
    ],
)
def test_a_lost_output_fails_the_command_with_its_cause(noisy, cli, options, cause, remedy):
    program, x, y = noisy
    program.save("net.ndp")
    np.savez("data.npz", x=x, y=y)
    done = cli(f"finetune net.ndp data.npz -o out.ndp --epochs 1 {options}", status=1)
    (note,) = failures(nd.load("out.ndp"))
    assert note in done.err and "did not keep output 0: on 120 samples held out" in note
    assert "100 in your model" in note and cause in note and remedy in note


def test_a_result_that_only_guesses_is_no_success(noisy, caplog):
    program, x, y = noisy
    with caplog.at_level(logging.WARNING):
        tuned = nd.finetune(program, x, np.random.default_rng(0).permutation(y), epochs=1)
    assert "only guessing" in failures(tuned)[0] and "only guessing" in caplog.text


def test_a_default_step_that_is_too_large_shrinks(noisy, monkeypatch):
    program, x, y = noisy
    monkeypatch.setattr(training, "OF_WEIGHT", 3)
    monkeypatch.setattr(training, "OF_THRESHOLD", 3)
    assert "Fine-tuned on labels" in said(nd.finetune(program, x[:300], y[:300], weight_bits=2))


@pytest.mark.parametrize("options", [{}, {"weight_bits": 3}, REMEDY])
def test_pruned_weights_stay_zero_and_those_that_were_only_rounded_to_it_are_free(options):
    last = snn.Leaky(0.9, init_hidden=True, output=True)
    model = lively(
        nn.Sequential(nn.Linear(24, 16), snn.Leaky(0.9, init_hidden=True), nn.Linear(16, 4), last)
    )
    zeros = {}
    for name in "0", "2":
        weight = model.get_submodule(name).weight.data
        weight[0, 0], zeros[name] = 1e-6, np.random.default_rng(0).random(weight.shape) < 0.6
        zeros[name][0, 0] = False
        weight[zeros[name]] = 0
    x = counts(16, 8, 24)
    y = x[:, :, :4].sum(1).argmax(1)
    programs = [nd.compile(model, torch.zeros(1, 24), calibrate=x)]
    for each in options, {}, {"weight_bits": 4}:
        programs.append(nd.finetune(programs[-1], x, y, epochs=8, learning_rate=1, **each))
    moved = False
    for program in programs:
        for _, projection in program.integers.projections():
            assert isinstance(projection.synapses, Dense)
            assert not projection.synapses.weight[zeros[projection.label]].any()
            moved |= projection.synapses.weight[0, 0] != 0
    assert moved and any("Fine-tuned on" in said(each) for each in programs)


@pytest.mark.parametrize("again", [{}, {"weight_bits": 6}, REMEDY])
def test_what_is_known_of_the_source_and_of_earlier_changes_survives(again):
    known = {"source_notes": ("From afar.",), "notes": ("From afar.",), "multi_spike": ("1",)}
    x = counts(8, 6, 3)
    first = nd.finetune(replace(sound(net(W)), **known), x[:5], epochs=1, **REMEDY)
    second = nd.finetune(first, x[3:], epochs=2, **again)
    assert (second.source_notes, second.multi_spike) == (("From afar.",), ("1",))
    for once in "From afar.", "'1' now resets to zero", "2 epochs":
        assert said(second).count(once) == 1
    assert "1 epoch" in said(first) and "1 epoch" not in said(second)
    np.testing.assert_array_equal(second.tuned_on, np.unique(fingerprints(x)))


@pytest.mark.parametrize("kind", ["one logit", "several", "each step", "one spike", "r2"])
def test_it_learns_every_kind_of_label(kind):
    rng = np.random.default_rng(0)
    x = np.uint8(rng.random((400, 6, 6)) < rng.random((400, 1, 6)))
    true = rng.normal(size=(1 if "one" in kind else 3, 6)) * (0.25 if kind == "one spike" else 1)
    true -= true.mean(axis=1, keepdims=True)

    def compiled(weight):
        lif = snn.Leaky(0.8, reset_mechanism="none", init_hidden=True, output=True)
        read = Function(lambda self, x: self.lif(x)[kind != "one spike"], lif=lif)
        return sound(nn.Sequential(linear(weight), read), 6, metric="r2" if kind == "r2" else None)

    values = compiled(true).run(x, "float").output
    y = {"each step": values.argmax(2), "r2": values[:, -1]}.get(kind, values.sum(1) > 0)
    program = compiled(true + 0.6 * true.std() * rng.normal(size=true.shape))
    tuned = nd.finetune(program, x[:200], y[:200], learning_rate=3, epochs=6)
    result = nd.validate(tuned, x[200:], y[200:])
    best = 1 if kind == "r2" else 100
    assert best - result.fixed_score < 0.75 * (best - result.float_score)


def test_its_defaults_teach_a_model_that_knew_nothing():
    tuned = nd.finetune(sound(net(UNTRAINED), calibrate=X), X, Y)
    assert "accuracy is 100" in said(tuned) and not failures(tuned)


@pytest.mark.slow
def test_a_gradient_does_not_explode_in_a_loop():
    loop = snn.RLeaky(0.9, linear_features=64, init_hidden=True)
    loop.recurrent.weight.data *= 12
    program = sound(lively(nn.Sequential(nn.Linear(8, 64), loop)), 8)
    model, sizes = Trainable(program.integers, 127, {}), []
    for steps in 20, 400:
        model.zero_grad()
        model(counts(4, steps, 8))[0].mean().backward()
        sizes.append(next(model.parameters()).grad.norm())
    assert sizes[1] < 10 * sizes[0]
