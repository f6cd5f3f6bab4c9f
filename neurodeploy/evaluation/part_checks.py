"""The classes and values of an output. One can be lost while the whole hardly moves."""

from typing import NamedTuple

import numpy as np

from neurodeploy.data.tasks import ACCURACY, R2, Task
from neurodeploy.evaluation.intervals import YesOrNo
from neurodeploy.evaluation.tallies import TaskTally, class_names
from neurodeploy.evaluation.verdicts import MARGIN, RISK, usual_tolerance
from neurodeploy.ir import Array


class Harm(NamedTuple):
    is_shown: bool  # Otherwise the part has too few samples to tell.
    loss: float
    name: str
    text: str


def harmed_parts(task: Task, tally: TaskTally, model: str, tolerance: float | None) -> list[Harm]:
    """Returns the parts that have lost more than the tolerance beyond chance, the worst first.

    `model` names the float model that is the yardstick.
    """
    usual = usual_tolerance(task.metric) / 100
    allowed = usual if tolerance is None else tolerance / 100
    if task.metric == ACCURACY:
        found = _classes(task, tally, model, allowed, max(allowed, usual))
    else:
        found = _values(task, tally, model, allowed) if len(tally.sums[model]) > 1 else []
    return sorted(found, key=lambda harm: (-harm.is_shown, -harm.loss))


def chance_of_losses(net: Array, lost: Array, right: Array, least: float) -> Array:
    """Returns for each class the chance that any class of a sound program loses so much.

    This sees a class that is too small to show a loss by itself. A sound class may lose three times
    the others' share of its right answers, or the share `least`.
    """
    from scipy.special import betainc

    shares, classes = lost / right.clip(1), int(np.count_nonzero(right)) or 1
    rates = np.clip(3 * (shares.sum() - shares) / max(classes - 1, 1), min(least, 1), 1)
    return np.where(net > 0, classes * betainc(net.clip(1e-9), right - net + 1, rates), 1)


def _classes(task: Task, tally: TaskTally, model: str, allowed: float, usual: float) -> list[Harm]:
    samples, right, lost = (tally.sums[key] for key in ("samples", model, f"{model} fell"))
    net, names, found = right - tally.sums["fixed"], class_names(task), []
    is_unusual = chance_of_losses(net, lost, right, MARGIN * usual) < RISK
    is_odd = (net > 1) & (chance_of_losses(net, lost, right, usual) < MARGIN * RISK)
    for index in np.flatnonzero(net > allowed * samples):
        count, before = samples[index], right[index] / samples[index]
        change = YesOrNo(lost[index] / count, (lost - net)[index] / count, 1)
        least, _ = change.interval(count, RISK / np.count_nonzero(samples))
        is_shown = bool(is_unusual[index] or least > allowed)
        # On a handful of samples, a few lost ones cannot be told from the loss of half the class.
        if is_shown or (is_odd[index] and change.bound(count) > before / 2):
            text = (
                f"goes from {before:.1%} right to {before - change.loss:.1%}, on {count:,} samples"
            )
            found.append(Harm(is_shown, change.loss, names[index], text))
    return found


def _values(task: Task, tally: TaskTally, model: str, allowed: float) -> list[Harm]:
    """Returns the harm to each value. A value's own error is a fine measure where the model is
    nearly exact, so one value may lose `MARGIN` times the tolerance."""
    from scipy.special import stdtrit

    count = len(tally["fixed"])
    keys = model, "fixed", "guess", f"{model} squares"
    before, after, guess, squares = (tally.sums[key] / count for key in keys)
    error = np.sqrt((squares - (after - before) ** 2).clip(0) / max(count - 1, 1))
    least = np.maximum(after + stdtrit(count - 1, RISK / len(after)) * error, 0)
    is_learned = before < guess
    if task.metric == R2:
        unit = np.where(is_learned, guess, 1)
        scores, size = [1 - each / unit for each in (before, after, least)], np.array(-1)
    else:
        scores = [np.sqrt(each) for each in (before, after, least)]
        size = np.sqrt(np.where(before > 0, before, guess)).clip(1e-30)
    loss, least_loss = ((each - scores[0]) / size for each in scores[1:])
    harmed = np.flatnonzero(is_learned & (loss > MARGIN * allowed) & (least_loss > allowed))
    texts = (f"alone goes from {scores[0][i]:.4g} to {scores[1][i]:.4g}" for i in harmed)
    return [Harm(True, loss[i], f"value {i}", text) for i, text in zip(harmed, texts, strict=True)]
