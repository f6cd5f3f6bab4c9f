"""The tasks that labels can mean, and losses that hide in one class, value or output of them."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from snn_models import Function
from toy_models import linear, net, sound, standing_for

import neurodeploy as nd
from neurodeploy.data.batches import fingerprints

RNG = np.random.default_rng(0)
X = np.uint8(RNG.random((2000, 20, 30)) < RNG.random((2000, 1, 30)) / 2)


def leaky_sum(weight, **options):
    """v = 0.8 * v + fc(x), at every step."""

    def forward(self, x):
        v, steps = 0, []
        for frame in x.unbind(1):
            steps.append(v := 0.8 * v + self.fc(frame))
        return torch.stack(steps, 1)

    return nd.compile(Function(forward, fc=linear(weight)), torch.zeros(2, 20, 30), **options)


def weights(count):
    drawn = np.random.default_rng(count).normal(size=(count, 30))
    return drawn - drawn.mean(axis=1, keepdims=True)


def floats(program):
    return program.run(X, "float").output


def noisy(values, share):
    return values + share * values.std(axis=0) * np.random.default_rng(1).normal(size=values.shape)


def with_weights(program, weight):
    """The same float model, with the integers of another."""
    return standing_for(leaky_sum(weight, target="cpu"), program.original)


READINGS = {
    "last step": lambda output: output[:, -1],
    "sum over the steps": lambda output: output.sum(axis=1),
    "value's step": lambda output: output,
}


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("reading", READINGS)
@pytest.mark.parametrize("metric", [None, "accuracy"])
def test_labels_of_0_and_1_are_judged_as_yes_or_no(count, reading, metric):
    program, read = leaky_sum(weights(count)), READINGS[reading]
    y = np.int64(read(floats(program)) > 0).squeeze()
    result = nd.validate(program, X, y, metric=metric)
    right = (read(program.run(X).output) > 0).squeeze() == y
    assert result.passed and (result.metric, result.float_score) == ("accuracy", 100)
    assert result.fixed_score == pytest.approx(100 * right.mean()) and reading in result.notes[0]
    assert nd.validate(leaky_sum(weights(count), weight_bits=2), X, y).verdict == "fail"


@pytest.mark.parametrize("spelled", [bool, np.float32, lambda y: 2 * y - 1])
def test_yes_or_no_however_it_is_spelled(spelled):
    program = leaky_sum(weights(1))
    y = np.vectorize(spelled)(np.int64(floats(program)[:, -1] > 0))
    assert nd.validate(program, X, y).float_score == 100


@pytest.mark.parametrize("place", [0, 2501, -1])
def test_one_row_with_two_ones_makes_the_labels_yes_or_no(place):
    y = np.eye(3, dtype=np.uint8)[np.arange(5000) % 3]
    y[place] = 1, 1, 0
    result = nd.validate(sound(net(0.6 * np.eye(3))), y[:, None].repeat(4, axis=1), y)
    assert result.passed and result.float_score == 100 and "yes or no" in result.notes[0]


def test_a_rate_of_spikes_says_yes_above_the_float_models_own_threshold():
    y = np.arange(200) % 2
    x = np.uint8(1 + 3 * y)[:, None, None].repeat(20, axis=1)  # 4 spikes for no, and 14 for yes
    program, slower = sound(net([[0.3]]), 1), sound(net([[0.1]]), 1)
    result = nd.validate(program, x, y)
    assert result.passed and result.float_score == 100
    assert nd.validate(standing_for(slower, program.original), x, y).verdict == "fail"


def test_one_seldom_label_of_many_may_not_be_lost():
    weight = weights(12)
    program = leaky_sum(weight)
    last = floats(program)[:, -1]
    y = np.int64(last > np.quantile(last, 0.97))
    weight[5] *= 0.8
    result = nd.validate(with_weights(program, weight), X, y)
    assert result.loss < 1 and result.verdict == "fail"
    assert "the answer 'yes' of value 5" in result.failures[0]
    assert nd.validate(program, X, y).passed


@pytest.mark.parametrize("steps, one_hot", [(20, False), (20, True), (4, False)])
def test_a_class_for_each_step(steps, one_hot):
    program, x = leaky_sum(weights(4)), X[:500, :steps]
    exact, fixed = (program.run(x, each).output.argmax(axis=2) for each in ("float", "sim"))
    y = np.eye(4)[exact] if one_hot else exact
    result = nd.validate(program, x, y)
    assert result.passed and (result.metric, result.float_score) == ("accuracy", 100)
    assert result.fixed_score == pytest.approx(100 * np.mean(exact == fixed))
    assert nd.validate(leaky_sum(weights(4), weight_bits=3), x, y).verdict == "fail"


@pytest.mark.parametrize("part", [np.s_[:, -1], np.s_[:]])
def test_r2_is_the_mean_of_each_values_own(part):
    weight = weights(2) * [[1], [0.3]]
    program = leaky_sum(weight)
    y = noisy(floats(program)[part], 0.4) + 1e-3
    result, rows = nd.validate(program, X, y, metric="r2"), y.reshape(-1, 2)
    errors = np.square(program.run(X).output[part].reshape(-1, 2) - rows).sum(axis=0)
    expected = np.mean(1 - errors / np.square(rows - rows.mean(axis=0)).sum(axis=0))
    assert result.passed and result.fixed_score == pytest.approx(expected)
    assert result.tolerance == pytest.approx(0.01, 0.1)
    assert nd.validate(leaky_sum(weight, weight_bits=3), X, y, metric="r2").verdict == "fail"


@pytest.mark.parametrize("events, missed", [(100, 45), (100, 12), (8, 5)])
def test_a_rare_class_may_not_lose_far_more_than_chance(events, missed):
    inputs = np.repeat([0, 1, 2], [4900, events - missed, missed])
    x, y = np.eye(3, dtype=np.uint8)[inputs][:, None].repeat(20, axis=1), inputs.clip(0, 1)
    model = net([[1.5, 0, 0], [0, 1.5, 0.2]], beta=1.0)
    program = standing_for(sound(net([[1.5, 0, 0], [0, 1.5, 0]], beta=1.0)), sound(model).original)
    result = nd.validate(program, x, y)
    assert result.loss < 1 and result.verdict == "fail" and "class 1 goes" in result.failures[0]
    assert nd.validate(sound(model), x, y).passed


@pytest.mark.parametrize("missed, verdict", [(1, "pass"), (3, "inconclusive")])
def test_a_few_lost_samples_of_a_small_class_leave_it_in_doubt(missed, verdict):
    inputs = np.repeat([0, 1, 2], [490, 10 - missed, missed])
    x, y = np.eye(3, dtype=np.uint8)[inputs][:, None].repeat(20, axis=1), inputs.clip(0, 1)
    exact, fixed = (sound(net([[1.5, 0, 0], [0, 1.5, weight]])) for weight in (0.2, 0))
    result = nd.validate(standing_for(fixed, exact.original), x, y)
    assert result.verdict == verdict and all("more samples of it" in t for t in result.failures)


def mean_error(outputs, labels):
    return np.abs(outputs[:, -1] - labels).mean()


@pytest.mark.parametrize("count, deviations", [(1, 30), (1, 1e4), (60, 30)])
@pytest.mark.parametrize(
    "options", [{}, {"metric": "r2"}, {"metric": mean_error, "higher_is_better": False}]
)
def test_wild_labels_do_not_set_the_tolerance(count, deviations, options):
    program = leaky_sum(weights(2))
    y = noisy(floats(program)[:, -1], 0.1)
    y[np.arange(count) * 31] += deviations * y.std()
    assert nd.validate(program, X, y, **options).passed
    assert nd.validate(leaky_sum(weights(2), weight_bits=3), X, y, **options).verdict == "fail"


def test_nor_does_one_wild_step_in_every_sample():
    program = leaky_sum(weights(2))
    y = noisy(floats(program), 0.1)
    y[np.arange(len(y)), np.arange(len(y)) % 20] = -999
    assert nd.validate(program, X, y).passed
    result = nd.validate(leaky_sum(weights(2), weight_bits=4), X, y)
    assert result.verdict == "fail" and "that both models miss by far" in result.failures[0]


@pytest.mark.parametrize("count", [17, 34, 300])
@pytest.mark.parametrize("labelled", [True, False])
def test_one_value_of_any_number_may_not_be_ruined(count, labelled):
    weight = weights(count)
    weight[9] *= 0.03
    program = leaky_sum(weight, target="cpu")
    y = noisy(floats(program)[:500, -1], 0.3) if labelled else None
    weight[9] = 0
    result = nd.validate(with_weights(program, weight), X[:500], y)
    assert result.verdict == "fail" and "value 9 " in result.failures[0]
    assert nd.validate(program, X[:500], y).passed


def test_a_fine_tuned_program_is_held_against_the_users_model_on_every_output():
    """Its spikes are true to the tuned weights, and the judged membrane is as good as ever."""
    y = np.arange(300) % 3
    x = np.eye(3, dtype=np.uint8)[y][:, None].repeat(20, axis=1)
    program, weak = (sound(net(gain * np.eye(3), output=True)) for gain in (0.6, 0.05))
    result = nd.validate(replace(weak, original=program.original), x, y, output=1)
    assert (result.loss, result.verdict) == (0, "fail")
    assert result.outputs[0].scores.loss == pytest.approx(200 / 3)
    assert "'output' loses 67 points" in result.summary
    assert "--learning-rate" in result.failures[-1] and "wider" not in result.failures[-1]


def test_wider_weights_are_advised_where_rounding_is_the_cause():
    program = leaky_sum(weights(4), weight_bits=2)
    y = floats(program).sum(axis=1).argmax(axis=1)
    advice = nd.validate(nd.finetune(program, X[:64], y[:64], epochs=1), X, y).failures[-1]
    assert "--weight-bits" in advice and "--learning-rate" not in advice


def test_the_samples_of_fine_tuning_show_nothing(tmp_path):
    program = leaky_sum(weights(4))
    y = floats(program).sum(axis=1).argmax(axis=1)
    replace(program, floats=replace(program.original), tuned_on=fingerprints(X[:200])).save(
        tmp_path / "a.ndp"
    )
    tuned = nd.load(tmp_path / "a.ndp")
    padded = np.pad(X[199::-1], [(0, 0), (0, 2), (0, 0)]).astype(np.float32)
    for x, labels in (X[:200], y[:200]), (X[:200], None), (padded, y[199::-1]):
        result = nd.validate(tuned, x, labels)
        assert result.verdict == "inconclusive" and "fine-tuned on all" in result.failures[0]
    result = nd.validate(tuned, X[:900], y[:900])
    assert result.passed and result.samples == 700 and "200 of the 900" in result.notes[0]
    assert result.fixed_score == nd.validate(program, X[200:900], y[200:900]).fixed_score


@pytest.mark.parametrize(
    "loss, bound, text",
    [
        (0.3, 1.81, "loses 0.3 points, and at most 1.9"),
        (1, 2.9, "loses 1 point, and at most 2.9"),
        (-0.4, 0.72, "gains 0.4 points, and loses at most 0.72"),
        (-3, -1, "gains 3 points, and loses nothing"),
    ],
)
def test_the_verdict_says_what_it_has_shown(classifier, loss, bound, text):
    assert text in replace(nd.validate(*classifier), loss=loss, loss_bound=bound).summary


def test_a_detector_that_raises_false_alarms_on_purpose_keeps_its_threshold():
    """A higher one would make far fewer errors, and miss half of the rare events."""
    y = np.repeat([0, 0, 1, 1], [900, 60, 10, 10])
    x = np.repeat(np.eye(3, dtype=np.uint8)[[0, 1, 1, 2]], [900, 60, 10, 10], axis=0)[:, None]
    result = nd.validate(sound(torch.nn.Sequential(linear([[-1, 1, 2]]))), x, y)
    assert result.passed and result.float_score == pytest.approx(100 * 920 / 980)


def test_names_that_lack_a_class_are_refused_since_the_others_would_move():
    y = np.arange(300) % 3
    x, names = np.eye(3, dtype=np.uint8)[y][:, None].repeat(9, axis=1), np.array(list("abc"))[y]
    program = sound(net(0.6 * np.eye(3)))
    assert nd.validate(program, x, names).passed
    for command in nd.validate, nd.finetune:
        with pytest.raises(nd.NeurodeployError, match="name 2 classes, and the model has 3"):
            command(program, x[y != 1], names[y != 1])
