"""The classes and values of an output. One can be lost while the whole hardly moves."""

import numpy as np

from neurodeploy.data.tasks import ACCURACY, R2, Task
from neurodeploy.evaluation.intervals import YesOrNo
from neurodeploy.evaluation.tallies import TaskTally, class_names
from neurodeploy.evaluation.verdicts import MARGIN, RISK, usual_tolerance
from neurodeploy.ir import Array

Harm = tuple[str, str]  # a part's name, and what it has lost


def harmed_parts(task: Task, tally: TaskTally, model: str, tolerance: float | None) -> list[Harm]:
    """Returns the parts that have lost more than the tolerance, far beyond chance, the worst first.

    `model` names the float model that is the yardstick.
    """
    usual = usual_tolerance(task.metric)
    allowed = (usual if tolerance is None else tolerance) / 100
    if task.metric == ACCURACY:
        return _classes(task, tally, model, allowed, MARGIN * max(allowed, usual / 100))
    return _values(task, tally, model, allowed) if len(tally.sums[model]) > 1 else []


def beyond_usual(net: Array, lost: Array, right: Array, least: float) -> Array:
    """Returns which classes have lost far more of their right answers than the others do.

    This sees a class that is too small to show a loss by itself. Any class may lose three times
    the others' share, or the share `least`.
    """
    from scipy.special import betainc

    shares, classes = lost / right.clip(1), int(np.count_nonzero(right)) or 1
    rates = np.clip(3 * (shares.sum() - shares) / max(classes - 1, 1), min(least, 1), 1)
    return (net > 0) & (betainc(net.clip(1e-9), right - net + 1, rates) < RISK / classes)


def _classes(task: Task, tally: TaskTally, model: str, allowed: float, margin: float) -> list[Harm]:
    samples, right, lost = (tally.sums[key] for key in ("samples", model, f"{model} fell"))
    net, names = right - tally.sums["fixed"], class_names(task)
    is_unusual, tail = beyond_usual(net, lost, right, margin), RISK / np.count_nonzero(samples)
    found = []
    for index in sorted(
        np.flatnonzero(net > allowed * samples), key=lambda i: -net[i] / samples[i]
    ):
        count, before = samples[index], 100 * right[index] / samples[index]
        change = YesOrNo(lost[index] / count, (lost - net)[index] / count, 1)
        if is_unusual[index] or change.interval(count, tail)[0] > allowed:
            after = before - 100 * change.loss
            found.append(
                (
                    names[index],
                    f"goes from {before:.3g}% right to {after:.3g}%, on its {count:,} samples",
                )
            )
    return found


def _values(task: Task, tally: TaskTally, model: str, allowed: float) -> list[Harm]:
    """A value's own error is a fine measure where the model is nearly exact, so one value may lose
    `MARGIN` times the tolerance."""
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
    return [
        (f"value {index}", f"alone goes from {scores[0][index]:.4g} to {scores[1][index]:.4g}")
        for index in sorted(harmed, key=lambda each: -loss[each])
    ]
