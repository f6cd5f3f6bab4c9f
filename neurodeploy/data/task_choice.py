"""Choosing the tasks: which outputs the labels describe, and what they mean for each."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from neurodeploy.data.batches import Data
from neurodeploy.data.classes import Numbering
from neurodeploy.data.tasks import (
    ACCURACY,
    R2,
    RMSE,
    Metric,
    Over,
    Task,
    TaskKind,
    misfit,
    output_label,
    pieces,
)
from neurodeploy.errors import NeurodeployError
from neurodeploy.ir import Array, Graph

CHOOSING_SAMPLES, CHOOSING_LABELS = 2048, 2**21  # on which the outputs compete for the labels
LEAST_SKILL = 0.1  # of an output that the labels describe
# It gives the outputs of the user's model, and then those of any tuned one.
Answers = Callable[[Array], list[tuple[Array, ...]]]


@dataclass(frozen=True)
class _Rated:
    """A task with how well each float model does on it, the user's own first."""

    task: Task
    merits: Array  # the metric, signed so that higher is better
    skills: Array  # from 0 for guessing to 1, so that tasks of any kind can be compared


def choose_tasks(
    graph: Graph, run: Answers, data: Data, metric: Metric | None, output: int | str | None
) -> list[Task]:
    """Returns the judged output's task, then those of the other outputs that the labels describe.

    The judged output is the one that was named, or else the one on which the float model does
    best. The labels describe every output that has at least half the skill of the best.
    """
    places = range(len(graph.outputs))
    rivals = list(places) if output is None else [graph.output_index(output, "--output")]
    size = np.size(data.sample(data.indices[0])[1])
    few = data.limited(min(CHOOSING_SAMPLES, max(CHOOSING_LABELS // size, 16)))
    own = []
    if metric and metric.function:
        own = [Task(i, graph.outputs[i].shape, metric, "custom", "each") for i in rivals]
    found, misfits = _fitting(graph, few, data, None if own else metric)
    if not metric and any(task.metric == RMSE for task in found):
        _refuse_boxes(few)
    only = own or found
    if len(places) == len(only) == 1 and only[0].kind != "yes_no":
        return [_check_names(data, only[0])]
    rated = _rated(graph, run, few, found + own, misfits)
    # The user's own model settles how each output is read.
    usual = [each for each in rated if each.task.kind != "custom"]
    readings = [[each for each in usual if each.task.output == index] for index in places]
    best = [max(each, key=lambda reading: reading.skills[0]) for each in readings if each]
    entries = rated[len(usual) :] if own else best
    if not (entries := [each for each in entries if each.task.output in rivals]):
        raise _fits_none(graph, {index: misfits[index] for index in rivals})
    alike = len({each.task.kind for each in entries}) == 1
    judged = max(entries, key=lambda each: (each.merits if alike else each.skills)[-1]).task
    least = max([LEAST_SKILL, *(each.skills.max() / 2 for each in best)])
    others = [each.task for each in best if each.skills.max() >= least]
    return [_check_names(data, judged), *(each for each in others if each.output != judged.output)]


def _possible(graph: Graph, metric: Metric | None) -> Iterator[Task]:
    """Yields every task that labels could mean, the likelier first."""
    for index, output in enumerate(graph.outputs):
        usual: Over = "sum" if output.answer == "each" else "last"
        overs: dict[TaskKind, tuple[Over, ...]] = {
            "classes": (usual, "each"),
            "yes_no": tuple(dict.fromkeys((usual, "last", "each"))),
            "values": ("last", "each"),
            "boxes": ("last",),
        }
        for each in [metric] if metric else [ACCURACY, RMSE]:
            for kind in each.kinds:
                yield from (Task(index, output.shape, each, kind, over) for over in overs[kind])


def _fitting(
    graph: Graph, few: Data, data: Data, metric: Metric | None
) -> tuple[list[Task], dict[int, NeurodeployError]]:
    """Returns the tasks that all the labels fit, and for an output that has none, the error."""
    found, misfits = list(_possible(graph, metric)), dict[int, NeurodeployError]()
    for x, y in few.batches():
        found = [task for task in found if task.fits(y, x.shape[1])]
        for index in set(range(len(graph.outputs))) - {task.output for task in found} - {*misfits}:
            misfits[index] = misfit(metric, graph.outputs[index].shape, y, x.shape[1])
    if len(few) < len(data) and y[0].size > 1 and any(task.kind == "classes" for task in found):
        for y in data.labels():  # A single row with two ones shows that they are not one-hot.
            found = [task for task in found if task.kind != "classes" or task.fits(y)] or found
    likeliest = {(task.output, task.over == "each"): task.kind for task in reversed(found)}
    found = [task for task in found if task.kind == likeliest[task.output, task.over == "each"]]
    return [_weighted(task, data) if metric == R2 else task for task in found], misfits


def _refuse_boxes(few: Data) -> None:
    corners = [y.reshape(-1, 2, 2) for y in few.limited(100).labels() if y[0].size == 4]
    if corners and (np.diff(np.concatenate(corners), axis=1) > 0).all(axis=(1, 2)).mean() > 0.75:
        raise NeurodeployError(
            "The labels could be boxes or four values. Give --metric miou or --metric rmse."
        )


def _weighted(task: Task, data: Data) -> Task:
    """Returns the task with the weights that make R² the mean of each value's own.

    A value whose labels never change has no R², and is left out.
    """
    origin, sums = None, np.zeros((2, prod(task.shape)))
    for y in data.labels():
        labels = task.targets(y).astype(float)
        origin = labels[0, 0] if origin is None else origin  # which keeps an offset out of the sums
        sums += [np.power(labels - origin, power).mean(axis=1).sum(axis=0) for power in (1, 2)]
    variances = sums[1] / len(data) - (sums[0] / len(data)) ** 2
    if not (varies := variances > 0).any():
        raise NeurodeployError("The labels are all the same, so they have no R². Give other data.")
    return replace(task, weights=varies / np.where(varies, variances, 1) / varies.mean())


def _rated(
    graph: Graph, run: Answers, few: Data, tasks: list[Task], misfits: dict[int, NeurodeployError]
) -> list[_Rated]:
    """Runs the float models, and keeps no more of their outputs than the labels' size."""
    kept: dict[Task, list[list[Array]]] = {task: [] for task in tasks}
    with np.errstate(invalid="ignore", over="ignore"):  # What is not finite ranks last.
        for x, y in pieces(few.batches(), graph) if tasks else ():
            models = run(x)
            for task in list(kept):
                try:
                    kept[task].append(_rows(task, [each[task.output] for each in models], y))
                except NeurodeployError as error:  # The user's metric cannot take this output.
                    misfits[task.output] = error
                    del kept[task]
        return [
            _rating(task, *map(np.concatenate, zip(*rows, strict=True)))
            for task, rows in kept.items()
        ]


def _rows(task: Task, outputs: list[Array], y: Array) -> list[Array]:
    """Returns the labels and then each model's answers, with samples and steps on one axis."""
    if task.kind == "custom":
        return [np.empty(0), *(task.scores(each, y) for each in outputs)]
    answers = map(task.decisions if task.kind == "classes" else task.answers, outputs)
    return [np.concatenate(each) for each in (task.targets(y), *answers)]


def _rating(task: Task, labels: Array, *models: Array) -> _Rated:
    metric, found = task.metric, []
    score: Any
    chance: Any
    if task.kind == "yes_no":
        task = replace(task, threshold=_threshold(models[0], labels))
        models = tuple(each > task.threshold for each in models)
    for answers in models:
        if task.kind == "custom":
            score, chance = answers.mean(), np.nan
        elif metric == ACCURACY:
            # With the agreement that chance gives, the skill is Cohen's kappa.
            ours, theirs = (
                np.bincount(a.ravel(), minlength=prod(task.shape) + 1) for a in (answers, labels)
            )
            score, chance = 100 * np.mean(answers == labels), 100 * (ours @ theirs) / labels.size**2
        else:
            flat, mean = replace(task, shape=labels.shape[1:], over="last"), labels.mean(axis=0)
            score, chance = (
                metric.score(flat.scores(each[:, None], labels))
                for each in (answers, 0 * labels + mean)
            )
        room = max(abs((metric.best or 0) - chance), 1e-30)
        found.append((metric.gain(0, score), metric.gain(chance, score) / room))
    return _Rated(task, *np.nan_to_num(np.transpose(found), nan=-np.inf))


def _threshold(answers: Array, labels: Array) -> float:
    """Returns the value above which the model says yes.

    That is 0 for a logit or for any spike at all, or 0.5 where that is clearly better, as for a
    probability. Another is taken only if it halves the errors, as for a rate of spikes.
    """
    order = np.argsort(answers, axis=None)
    values, is_yes = answers.ravel()[order], labels.ravel()[order]
    # A cut before each place misses the yeses below it, and takes the noes above it for yeses.
    missed, false = np.append(0, is_yes.cumsum()), np.append((~is_yes)[::-1].cumsum()[::-1], 0)
    errors, balanced = missed + false, missed * false[0] + false * missed[-1]
    chosen, tried = 0.0, [(0.5, 1)]
    if len(cuts := np.flatnonzero(values[1:] > values[:-1]) + 1):
        cut = cuts[errors[cuts].argmin()]
        tried.append((float(values[cut - 1 : cut + 1].mean()), 2))
    for threshold, factor in tried:
        old, new = np.searchsorted(values, [chosen, threshold], "right")
        # A detector of rare events may raise false alarms on purpose, so both classes count alike.
        is_clear = factor * errors[new] < errors[old] - 2 * np.sqrt(errors[old])
        chosen = threshold if is_clear and balanced[new] < balanced[old] else chosen
    return chosen


def _check_names(data: Data, task: Task) -> Task:
    for each in data.remarks if task.kind == "classes" else ():
        if isinstance(each, Numbering) and each.classes < prod(task.shape):
            raise NeurodeployError(
                f"The labels name {each.classes} classes, and the model has {prod(task.shape)}. "
                "Names are numbered in sorted order, so one that is missing moves those after it. "
                "Give the classes as numbers, or an empty folder for each that has no samples."
            )
    return task


def _fits_none(graph: Graph, misfits: dict[int, NeurodeployError]) -> NeurodeployError:
    if len(misfits) == 1:
        return next(iter(misfits.values()))
    lines = "".join(f"\n- {output_label(graph, index)}: {why}" for index, why in misfits.items())
    return NeurodeployError(f"The labels can judge none of the model's outputs:{lines}")
