"""How much of each output a graph keeps, beside the user's own model."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from neurodeploy.data.batches import Data
from neurodeploy.data.tasks import Task, pieces
from neurodeploy.finetuning.losses import Loss, guessed, in_model_units
from neurodeploy.ir import Array, Graph
from neurodeploy.sim.session import Simulator

KEPT = 2.0  # the points that an output may lose
POINT = 0.05  # of the model's own error, where a metric has no top
# An output without labels is kept up to the one distance and lost at the other, in percent.
NEAR, FAR = 10.0, 50.0
DRAWS, SURE = 400, 0.05  # of the bootstrap, and the share of its draws that may say otherwise
LEAST_SAMPLES = 12  # A bootstrap of fewer is far too sure of itself, so they leave only a doubt.
FEW = 20  # samples that guessing gets wrong, which cannot tell it from skill
SLIGHT = 0.15  # of the way from guessing to a perfect score


@dataclass(frozen=True)
class OutputScore:
    figures: str  # in words
    lost: float  # in points
    is_lost: bool  # by more than KEPT, and beyond chance
    is_doubtful: bool
    guesses: bool = False


@dataclass(frozen=True)
class Checked:
    graph: Graph
    loss: float
    scores: list[OutputScore]  # one for each output
    lost: float  # the mean of the labelled outputs' points
    overflows: bool

    @property
    def rank(self) -> float:
        """Returns a figure that is less for a better graph. The metrics decide, and the loss
        steadies them, since they move by whole samples: a point weighs as 5% of it."""
        return float(np.log(self.loss + 1e-12)) + 0.05 * self.lost


def check(graph: Graph, loss: Loss, data: Data) -> Checked:
    """Returns the scores of a graph, which is in integers or in floats."""
    teacher, tasks = loss.teacher, {task.output: task for task in loss.tasks}
    watch = [output.source for output in graph.outputs]
    total, overflows, labels = 0.0, False, []
    marks: list[list[Array]] = [[] for _ in watch]
    for x, y in pieces(data.batches(), graph):
        trace = Simulator.run(graph, x, watch)
        taught = loss.taught(x)
        raws = [torch.from_numpy(each).float() for each in trace.signals]
        total += float(loss(raws, graph, taught, y)) * len(x)
        overflows |= bool(teacher.overflow_errors(trace.overflows))
        labels.append(y)
        for index, output in enumerate(graph.outputs):
            pair = (taught[index], loss.watched[index]), (raws[index], output)
            if task := tasks.get(index):
                found = [task.scores(in_model_units(*each).numpy(), y) for each in pair]
            else:
                distances = loss.distances(index, raws[index], output, taught[index]).numpy()
                found = [distances, *_changes(*(loss.views(index, *each)[0] for each in pair))]
            marks[index].append(np.stack(found))
    scores = [
        _by_labels(tasks[index], labels, *each) if index in tasks else _by_distance(*each)
        for index, each in enumerate(map(np.hstack, marks))
    ]
    lost = np.mean([scores[index].lost for index in tasks] or [0])
    return Checked(graph, total / len(data), scores, float(lost), overflows)


def _changes(theirs: Tensor, ours: Tensor) -> tuple[Array, Array]:
    """Returns the samples in which another value is the largest, and those of them in which the
    teacher's had a clear lead."""
    wanted, found = theirs.sum(1).numpy(), ours.sum(1).numpy()
    lead = wanted.max(axis=1) - wanted[np.arange(len(found)), found.argmax(axis=1)]
    return lead > 0, lead > np.sqrt(wanted.var(axis=1).mean())


def _draws(count: int) -> Array:
    """Returns indices of samples: first all of them, and then the bootstrap's draws."""
    draws = np.random.default_rng(0).integers(count, size=(DRAWS, count))
    return np.vstack([np.arange(count), draws])


def _is_lost(draws: Array, samples: int) -> bool:
    return samples >= LEAST_SAMPLES and bool(np.quantile(draws, SURE) > KEPT)


def _by_labels(task: Task, labels: list[Array], theirs: Array, ours: Array) -> OutputScore:
    metric, draws = task.metric, _draws(len(ours))
    wanted, found, guess = (
        metric.score(each[draws]) for each in (theirs, ours, guessed(task, labels))
    )
    point = metric.best / 100 if metric.best else POINT * max(wanted[0], POINT * guess[0], 1e-30)
    lost = metric.gain(found, wanted) / point
    lead, room = metric.gain(guess, found), metric.gain(guess[0], metric.best or 0)
    # Where guessing is nearly always right, as with a rare class, it takes more samples to tell.
    can_tell = len(ours) * room > FEW * (metric.best or room)
    guesses = can_tell and lead[0] < SLIGHT * room and np.quantile(lead, SURE) <= 0
    figures = f"{metric.name} is {found[0]:.4g}, and {wanted[0]:.4g} in your model"
    is_lost = _is_lost(lost, len(ours))
    return OutputScore(figures, float(lost[0]), is_lost, bool(lost[0] > KEPT), bool(guesses))


def _by_distance(squares: Array, changed: Array, clearly: Array) -> OutputScore:
    draws = _draws(len(squares))
    distance = 100 * np.sqrt(squares[draws].mean(axis=1))
    lost = np.maximum(KEPT * distance / FAR, 100 * clearly[draws].mean(axis=1))
    figures = f"the values differ from your model's by {distance[0]:.3g}% of their variation"
    if changes := 100 * changed.mean():
        figures += f", and another one is the largest in {changes:.3g}% of the samples"
    is_doubtful = changes > KEPT or distance[0] > NEAR
    return OutputScore(figures, float(lost[0]), _is_lost(lost, len(squares)), bool(is_doubtful))
