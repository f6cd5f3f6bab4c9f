"""How often the verdict is wrong, where the truth is known."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, stats
from toy_models import net, sound

import neurodeploy as nd
from neurodeploy.data.tasks import ACCURACY, MIOU, Task
from neurodeploy.evaluation.intervals import YesOrNo
from neurodeploy.evaluation.label_checks import judge_labels
from neurodeploy.evaluation.scoring import Scores
from neurodeploy.evaluation.tallies import TaskTally
from neurodeploy.evaluation.verdicts import Findings


@pytest.mark.parametrize("lost, gained, count", [(0, 0, 100), (3, 0, 10), (9, 4, 50), (1, 7, 30)])
def test_the_interval_is_where_the_score_test_rejects(lost, gained, count):
    """With the likeliest share of gains found numerically, in place of Tango's closed form."""

    def statistic(loss):
        def surprise(gain):
            shares = np.array([gain + loss, gain, 1 - 2 * gain - loss]).clip(1e-300)
            return -np.log(shares) @ [lost, gained, count - lost - gained]

        bounds = max(-loss, 0), (1 - loss) / 2
        gain = optimize.minimize_scalar(surprise, bounds=bounds, options={"xatol": 1e-10}).x
        return (lost - gained - count * loss) / np.sqrt(count * (2 * gain + loss * (1 - loss)))

    ends = YesOrNo(lost / count, gained / count, 1).interval(count)
    assert list(map(statistic, ends)) == pytest.approx(stats.norm.ppf([0.975, 0.025]), 1e-4)


def passes(metric, exact, fixed):
    task, y = Task(0, (2,), metric, metric.kinds[0], "last"), np.arange(len(exact)) % 2
    marks = {"float": exact, "fixed": fixed, "guess": 0 * exact}
    tally = TaskTally.of(task, {key: each[:, None, None] for key, each in marks.items()}, y)
    judge_labels(task, Scores(tasks={0: tally}), None, "", found := Findings())
    return found.verdict == "pass"


def share_passing(count, lost, gained, metric=ACCURACY, draws=400):
    """Each sample is lost, gained, wrong in both (5%) or right in both."""
    shares = [lost, gained, 0.05, 0.95 - lost - gained]
    kinds = np.random.default_rng(count).choice(4, (draws, count), p=shares)
    exact, fixed = np.array([100.0, 0, 0, 100])[kinds], np.array([0.0, 100, 0, 100])[kinds]
    if metric is MIOU:
        exact, fixed = (each * np.linspace(0.9, 1, count) for each in (exact, fixed))
    return np.mean([passes(metric, *pair) for pair in zip(exact, fixed, strict=True)])


@pytest.mark.slow
@pytest.mark.parametrize("count", [10, 30, 100, 1000])
@pytest.mark.parametrize("gained", [0, 0.01, 0.05])
@pytest.mark.parametrize("metric", [ACCURACY, MIOU], ids=lambda metric: metric.name)
def test_a_true_loss_of_five_points_seldom_passes(count, gained, metric):
    lost = gained + (0.05 if metric is ACCURACY else 0.05 / 0.95)
    assert share_passing(count, lost, gained, metric) <= 0.05


def test_the_float_models_answers_pass_at_100_and_an_even_trade_at_1000():
    assert share_passing(100, 0, 0) == 1
    assert share_passing(1000, 0.005, 0.005) >= 0.99
    assert share_passing(1000, 0.01, 0.01) >= 0.95


@pytest.mark.parametrize(
    "lost, gained, count, verdict",
    [(50, 0, 1000, "fail"), (15, 15, 1000, "pass"), (2, 0, 100, "inconclusive")],
)
def test_the_same_through_a_program(lost, gained, count, verdict):
    """The two models differ on the last two of four inputs."""
    exact, fixed = (sound(net(2 * np.eye(2)[:, row]), 4) for row in ([0, 1, 0, 1], [0, 1, 1, 0]))
    kinds = np.arange(count) % 2
    y = kinds.copy()
    kinds[: lost + gained] += 2
    y[:gained] ^= 1
    x = np.eye(4, dtype=np.uint8)[kinds][:, None]
    result = nd.validate(replace(exact, integers=fixed.integers), x, y)
    assert (result.verdict, result.difference) == (
        verdict,
        pytest.approx(100 * (gained - lost) / count),
    )
