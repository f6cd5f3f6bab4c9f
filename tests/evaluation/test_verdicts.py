"""Ways to fool the gate, and sound programs that it must not hold back."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import snntorch as snn
import torch
from snn_models import Function, counts, leaky, lively
from torch import nn
from toy_models import (
    UNTRAINED,
    W,
    X,
    Y,
    hidden_first,
    linear,
    net,
    ruined,
    sound,
    standing_for,
    two_heads,
)

import neurodeploy as nd


@pytest.fixture(scope="module")
def bad():
    return ruined(net(W))


@pytest.fixture(scope="module")
def good():
    return sound(net(W))


def said(result):
    return " ".join(result.failures)


def impostor(model, other, inputs=3):
    """The float network of one model, with the integers of another."""
    return standing_for(sound(other, inputs), sound(model, inputs).original)


def accuracy(outputs, labels):
    return (outputs.sum(1).argmax(1) == labels).mean()


@pytest.mark.parametrize("y", [Y, None])
def test_a_ruined_second_output_fails_and_is_named(y):
    result = nd.validate(ruined(two_heads()), X, y)
    assert result.verdict == "fail" and "output 1" in result.failures[0]
    assert "worst layer is 'b." in said(result) and "output 0" not in said(result)
    assert nd.validate(sound(two_heads()), X, y).passed
    assert nd.validate(sound(two_heads(), weight_bits=2, outputs=[0]), X, y).passed


def test_the_labels_judge_the_output_on_which_the_float_model_does_best():
    result = nd.validate(ruined(hidden_first()), X, Y)
    assert (result.verdict, result.output, result.float_score) == ("fail", 1, 100)
    program = sound(hidden_first(), output_names=["hidden", "classes"])
    result = nd.validate(program, X, Y)
    assert result.passed and result.output_name == "classes"
    for output in 0, "hidden":
        assert nd.validate(program, X, Y, output=output).verdict == "inconclusive"
    with pytest.raises(nd.NeurodeployError, match=r"0 \(hidden\), 1 \(classes\)"):
        nd.validate(program, X, Y, output=2)


def test_the_labels_judge_the_only_output_that_they_fit():
    program = sound(two_heads(np.array([[0.3, 0.6, 0.9]])))
    assert nd.validate(program, X, Y).output == 0
    spikes = program.run(X, "float").outputs[1]
    assert nd.validate(program, X, spikes).output == 1
    with pytest.raises(nd.NeurodeployError, match=r"(?s)none of.*output 0.*output 1"):
        nd.validate(program, X, np.ones((300, 7)))


def test_whole_numbers_may_be_values_for_one_output_though_classes_for_another():
    model = Function(lambda self, x: (self.a(x), self.b(x)), a=net(W[::-1]), b=linear([[0, 1, 2]]))
    result = nd.validate(sound(model), X, Y)
    assert (result.output, result.metric) == (1, "rmse")


def test_labels_that_the_float_model_cannot_tell_are_inconclusive(bad, good):
    for program in bad, good:
        for y in (Y + 1) % 3, np.random.default_rng(0).permutation(Y):
            result = nd.validate(program, X, y)
            assert result.verdict == "inconclusive" and "the labels" in said(result)
    assert "one class" in said(nd.validate(bad, X[::3], Y[::3]))


@pytest.mark.parametrize("options", [{}, {"metric": accuracy, "higher_is_better": True}])
def test_a_population_code_points_at_the_readout(options):
    result = nd.validate(ruined(net(W.repeat(4, 0))), X, Y, **options)
    assert result.verdict == "inconclusive" and "readout" in said(result)


@pytest.mark.parametrize("y", [np.full((300, 3), 100.0), 100 * np.eye(3)[Y] + 50])
def test_targets_in_other_units_are_inconclusive(bad, y):
    result = nd.validate(bad, X, y, metric="rmse")
    assert result.verdict == "inconclusive" and result.guess_score < result.float_score


@pytest.mark.parametrize("order", [np.argsort(Y), np.arange(300)])
def test_a_limit_samples_the_whole_set(bad, good, order):
    assert nd.validate(bad, X[order], Y[order], limit=100).verdict == "fail"
    assert nd.validate(good, X[order], Y[order], limit=100).passed


def test_nothing_is_guessed_from_a_metrics_name(bad, good):
    def error(outputs, labels):
        return 1.01 - accuracy(outputs, labels)

    for metric, higher in (accuracy, True), (error, False):
        options = {"metric": metric, "higher_is_better": higher}
        assert nd.validate(bad, X, Y, **options).verdict == "fail"
        assert nd.validate(good, X, Y, **options).passed
        assert not nd.validate(bad, X, Y, metric=metric, higher_is_better=not higher).passed
        with pytest.raises(nd.NeurodeployError, match="higher_is_better"):
            nd.validate(bad, X, Y, metric=metric)


@pytest.mark.parametrize(
    "y, options, message",
    [
        (None, {"metric": "nonsense"}, "Choose accuracy"),
        (None, {"metric": "accuracy"}, "needs labels"),
        (None, {"output": 0}, "needs labels"),
        (Y, {"higher_is_better": False}, "higher is better"),
    ],
)
def test_an_option_that_would_be_ignored_is_refused(good, y, options, message):
    with pytest.raises(nd.NeurodeployError, match=message):
        nd.validate(good, X, y, **options)


def test_a_metric_that_is_constant_or_not_finite_passes_nothing(bad):
    def share(outputs, labels):
        with np.errstate(invalid="ignore"):
            return outputs[..., labels[0]].sum() / outputs.sum()

    metrics = {share: "fail", (lambda *_: 1.0): "inconclusive", (lambda *_: np.nan): "inconclusive"}
    for metric, verdict in metrics.items():
        assert nd.validate(bad, X, Y, metric=metric, higher_is_better=True).verdict == verdict


@pytest.mark.parametrize("count", [1, 5, 20])
def test_few_samples_are_inconclusive_and_it_says_how_many_would_do(good, count):
    result = nd.validate(good, X[:count], Y[:count])
    assert result.verdict == "inconclusive" and "About 73 samples" in said(result)
    assert not result and not result.passed


def test_that_many_do(good):
    assert nd.validate(good, X[:73], Y[:73]).passed
    assert not nd.validate(good, X[:72], Y[:72]).passed
    assert nd.validate(good, X, Y, tolerance=0).passed


def test_without_labels_few_samples_are_inconclusive_but_a_long_recording_is_not(bad, good):
    assert nd.validate(bad, X[:1]).verdict == "inconclusive"
    recording = np.repeat(X[:12, :1], 110, axis=1).reshape(1, -1, 3)
    assert nd.validate(good, recording).passed
    assert nd.validate(bad, recording).verdict == "fail"


@pytest.mark.parametrize("offset", [100, [1000, 100, -50]])
def test_an_offset_hides_nothing(offset):
    model = nn.Sequential(linear(W, bias=np.broadcast_to(offset, 3).copy()))
    assert nd.validate(ruined(model), X).verdict == "fail"
    assert nd.validate(sound(model), X).passed


def test_a_small_value_beside_a_large_one_is_compared_in_its_own_units():
    model, other = (nn.Sequential(linear([[1e3, 2e3, 3e3], row])) for row in ([1, 2, 3], [3, 1, 2]))
    assert nd.validate(impostor(model, other), X).verdict == "fail"


def test_spikes_at_another_time_are_not_the_same_spikes():
    x = np.zeros((60, 20, 6), np.uint8)
    x[np.arange(60), 1, Y[:60]] = x[np.arange(60), 18, 3 + Y[:60]] = 1
    early, late = (net(1.1 * np.eye(3, 6, k)) for k in (0, 3))
    program = impostor(early, late, 6)
    np.testing.assert_array_equal(*(program.run(x, b).output.sum(1) for b in ("sim", "float")))
    assert nd.validate(program, x).verdict == "fail"


@pytest.mark.parametrize("y", [Y, None])
def test_silent_spikes_beside_a_good_membrane_pass(y):
    result = nd.validate(sound(net(0.05 * np.eye(3), output=True), calibrate=X), X, y)
    assert result.passed and result.output == (None if y is None else 1)
    assert "output 0 is constant or next to silent" in " ".join(result.notes)


def test_a_good_membrane_does_not_vouch_for_spikes_that_lose_their_accuracy():
    """Each sample gives one spike. A tenth of them are weak, and lose it to a higher threshold."""
    x = np.zeros((300, 4, 3), np.uint8)
    x[np.arange(300), 3, Y] = np.where(np.arange(300) < 30, 10, 12)
    program = impostor(*(net(0.1 * np.eye(3), threshold=t, output=True) for t in (0.9, 1.1)))
    result = nd.validate(program, x, Y, output=1)
    assert result.difference == 0 and "accuracy on output 0 goes from 100" in result.failures[0]


@pytest.mark.parametrize("y", [Y, None])
@pytest.mark.parametrize("graph, verdict", [("original", "inconclusive"), ("integers", "fail")])
def test_an_output_that_is_not_a_number_never_passes(graph, verdict, y):
    program = sound(net(W, output=True))
    spikes, membrane = getattr(program, graph).outputs
    broken = replace(getattr(program, graph), outputs=(spikes, replace(membrane, scale=np.nan)))
    assert nd.validate(replace(program, **{graph: broken}), X, y).verdict == verdict


def test_an_output_that_should_be_silent_may_not_fire():
    program = impostor(two_heads(0.01 * W), two_heads())
    assert "output 1" in nd.validate(program, X, Y).failures[0]


@pytest.mark.parametrize("y", [Y, None])
@pytest.mark.parametrize(
    "first", [linear(0.01 * W), linear(0 * W + 1e-6, [0.3, 0.5, 0.7]), linear(np.full((3, 3), 9))]
)
def test_a_model_whose_answer_never_changes_shows_nothing(first, y):
    assert nd.validate(sound(nn.Sequential(first, leaky())), X, y).verdict == "inconclusive"


@pytest.mark.parametrize("labelled", [True, False])
def test_a_rare_class_may_not_be_ruined(labelled):
    y = np.where(np.arange(1000) < 6, 2, np.arange(1000) % 2)
    program = impostor(net(0.6 * np.eye(3)), net(np.diag([0.6, 0.6, 0.01])))
    result = nd.validate(program, X[y], y if labelled else None)
    assert result.verdict == "fail" and "class 2 " in result.failures[0]
    assert nd.validate(sound(net(W)), X[y], y).passed


def test_with_one_common_class_a_useful_model_may_score_below_always_naming_it(good):
    y = np.where(np.arange(600) < 30, 1, 0)
    shown = np.where(np.arange(600) < 90, 1, 0)  # it finds every rare one, with false alarms
    result = nd.validate(good, X[shown], y)
    assert result.passed and result.float_score < result.guess_score
    assert nd.validate(good, X[0 * y], y).verdict == "inconclusive"


def test_a_weak_model_may_not_fall_to_guessing_within_the_tolerance():
    y = np.float32([0, 1, 2])[np.tile(Y, 8)] + np.random.default_rng(0).normal(0, 3, 2400)
    program = impostor(*(nn.Sequential(linear([row])) for row in ([0.01, 1, 2], [1, 1, 1.01])))
    result = nd.validate(program, np.tile(X[:, :1], (8, 1, 1)), y)
    assert result.difference < result.tolerance
    assert result.verdict == "fail" and "nearer to guessing" in said(result)


def test_an_offset_in_a_metric_hides_no_loss(good):
    def shifted(outputs, labels):
        return 100 + accuracy(outputs, labels)

    y = np.where(np.arange(300) < 240, np.arange(300) % 2, 2)  # a fifth is lost, of a lead of 0.6
    options = {"metric": shifted, "higher_is_better": True}
    program = impostor(net(0.6 * np.eye(3)), net(np.diag([0.6, 0.6, 0.01])))
    assert nd.validate(program, X[y], y, **options).verdict == "fail"
    assert nd.validate(good, X[y], y, **options).passed


def test_an_error_of_zero_does_not_make_few_samples_enough(good):
    options = {"metric": lambda o, y: 1 - accuracy(o, y), "higher_is_better": False}
    assert "would settle it" in said(nd.validate(good, X[:9], Y[:9], **options))
    assert nd.validate(good, X, Y, **options).passed


def test_a_metric_that_needs_many_samples_at_once_passes_nothing():
    """On one sample, F1 is blind to false alarms, and this program raises one for every sample."""

    def f1(outputs, labels):
        raised = outputs.sum(1).argmax(1) == 1
        return 2 * np.sum(raised & (labels == 1)) / max(raised.sum() + labels.sum(), 1)

    program = impostor(net(0.6 * np.eye(3)), net([[0, 0, 0], [0.6, 0.6, 0.6], [0, 0, 0]]))
    for first in range(4):
        y = np.int64(np.arange(100) % 25 == first)
        result = nd.validate(program, X[y], y, metric=f1, higher_is_better=True)
        assert result.verdict == "inconclusive" and "one sample at a time" in said(result)


def test_a_value_in_large_units_does_not_hide_a_ruined_one():
    """A place in pixels, and an angle."""
    weight, rng = np.array([[100, 300, 500], [-1, 0.1, 1]]), np.random.default_rng(0)
    y = weight.T[Y] + rng.normal(0, [20, 0.1], (300, 2))
    model, other = (nn.Sequential(linear(weight * [[1], [kept]])) for kept in (1, 0.01))
    result = nd.validate(impostor(model, other), X, y)
    assert abs(result.difference) < result.tolerance
    assert result.verdict == "fail" and "value 1 alone" in result.failures[0]
    assert nd.validate(sound(model, target="cpu"), X, y).passed


def test_many_ruined_classes_take_one_line():
    y = np.arange(400) % 20
    x = np.eye(20, dtype=np.uint8)[y][:, None]
    program = impostor(net(2 * np.eye(20)), net(2 * np.diag(np.arange(20) < 15)), 20)
    result = nd.validate(program, x, y)
    assert "class 15 goes from 100.0% right to 0.0%" in said(result) and len(result.failures) == 2
    assert "class 16, class 17, class 18 and 1 more" in said(result)
    assert "15 of the 20 classes" in nd.validate(program, x[y < 15], y[y < 15]).notes[0]


def test_a_huge_tolerance_is_honoured_with_a_note_and_excuses_no_other_model(bad):
    result = nd.validate(bad, X, Y, tolerance=100)
    assert result.passed and "nearer to guessing" in " ".join(result.notes)
    assert not nd.validate(bad, X, Y, tolerance=100, source=net(W[::-1])).passed


@pytest.mark.slow
def test_training_and_quantization_are_kept_apart():
    tuned = nd.finetune(sound(net(UNTRAINED), calibrate=X), X, Y, epochs=5, weight_bits=3)
    result = nd.validate(tuned, X, Y)
    assert result.passed and result.float_score == pytest.approx(100 / 3)
    assert (result.training_gain, result.quantization_loss) == pytest.approx((200 / 3, 0))
    # What training gained must not pay for a loss after it.
    spoiled = replace(tuned, integers=sound(net(np.diag([0.6, 0.6, 0.01]))).integers)
    result = nd.validate(spoiled, X, Y)
    assert result.verdict == "fail" and result.difference > 30
    assert "--calibrate" not in said(result) and "run neurodeploy finetune" not in said(result)


def test_no_remedy_is_a_step_that_was_taken():
    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Linear(8, 4), leaky()), counts(100, 20, 8).clip(0, 1)
    plain, calibrated = (
        nd.validate(sound(model, 8, weight_bits=2, calibrate=c), x) for c in (None, x)
    )
    assert "--calibrate" in said(plain)
    assert "--weight-bits" in said(calibrated) and "calibrate" not in said(calibrated).lower()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_sound_random_models_pass_without_labels(seed):
    torch.manual_seed(seed)
    kind = [snn.Leaky, lambda beta, **more: snn.Synaptic(0.6, beta, **more)][seed % 2]
    layers = []
    for last in [False] * (seed % 3) + [True]:
        neurons = kind(0.9, init_hidden=True, output=last)
        layers += [nn.Linear(48, 10 if last else 48), neurons]
    program = sound(lively(nn.Sequential(*layers), 2), 48)
    result = nd.validate(program, counts(60, 30, 48, density=0.2, seed=seed))
    assert result.passed, result


MEMORY = """
import re, sys, numpy as np, torch, neurodeploy as nd
from snn_models import leaky
torch.manual_seed(0)
program = nd.compile(torch.nn.Sequential(torch.nn.Linear(4, 1000), leaky()), torch.zeros(1, 4))
x = np.random.default_rng(0).integers(2, size=(int(sys.argv[1]), 100, 4), dtype=np.uint8)
assert nd.validate(program, x).passed
# getrusage would give the peak of the process that started this one.
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_does_not_grow_with_the_outputs_of_all_samples():
    """Of these samples, one run's output alone would take 0.8 GB."""
    command = [sys.executable, "-c", MEMORY, "2000"]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) < 2**20  # KiB
