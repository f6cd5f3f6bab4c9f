"""What fine-tuning descends on: the labels' loss, and the distance from the user's own model."""

from dataclasses import replace
from math import prod

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from neurodeploy.data.batches import Data
from neurodeploy.data.tasks import Task
from neurodeploy.evaluation.comparison import is_smooth
from neurodeploy.ir import Array, Graph, Output, Population, State
from neurodeploy.program import Program

SCALING_SAMPLES = 64
WINDOWS = 4  # into which a sample's spikes are counted
# The share of a signal's distance that lies in its course, and not in its sum.
OF_SPIKES, OF_MEMBRANES = 0.2, 0.9
# The weight of an output's distance from the teacher's, where the labels weigh 1: if they describe
# it too, and if no output that they describe depends on its layer.
LABELLED, BESIDE = 3.0, 20.0
RANKING = 3.0  # the weight of which value leads, beside that of the values themselves
LOGITS = {"classes": 2, "yes_no": 8}  # their size, which weights at their limit could not raise


class Loss:
    """A term for each task, and one for each signal that is to stay near the teacher's.

    The teacher is the user's own model. Given a student whose neurons were `changed`, it also
    teaches the spikes of those hidden layers that have kept their size. For a student
    that cannot follow it spike by spike, the loss is `loose`: it also teaches which of an output's
    values lead, and asks for each step only of a membrane that is smooth.
    """

    def __init__(
        self,
        teacher: Program,
        tasks: list[Task],
        data: Data,
        changed: Graph | None,
        loose: bool = False,
    ) -> None:
        self.teacher, self.tasks, self.changed, self.loose = teacher, tasks, bool(changed), loose
        network = teacher.original
        shown = {output.source for output in network.outputs}
        self.hidden = tuple(
            Output(node.name, node.shape)
            for node in network.populations
            if changed and network.is_heard(node.name) and node.name not in shown
            if node.name in changed.by_name and changed.by_name[node.name].size == node.size
        )
        self.watched = network.outputs + self.hidden
        x, y = max(data.limited(SCALING_SAMPLES).groups(), key=lambda group: len(group[0]))
        taught = self.taught(x)
        self.scales = [self._scale(task, taught[task.output], y) for task in tasks]
        self.variances = [[*map(_variance, self.views(*each))] for each in enumerate(taught)]
        trust, labelled = 1.0, [network.outputs[task.output] for task in tasks]
        if tasks and y is not None:  # A poor teacher must not hold the labels back.
            trust = _skill(tasks[0], in_model_units(taught[tasks[0].output], labelled[0]), y) ** 4
        behind, layers = network.upstream(*labelled), [*map(network.layer_of, labelled)]

        def weight(output: Output) -> float:
            layer = network.layer_of(output)
            if output in self.hidden:
                return trust / len(self.hidden)
            if output in labelled:
                return trust * LABELLED
            return trust if layer in layers else BESIDE if tasks and layer.name not in behind else 1

        self.weights = [*map(weight, self.watched)]
        others = {task.output for task in tasks if task.kind != "classes"}
        ranks = loose and teacher.settings.metric in (None, "accuracy")
        self.ranked = {
            index: _spread(self.views(index, taught[index])[0]) / LOGITS["classes"]
            for index, output in enumerate(network.outputs)
            if ranks and index not in others and not output.value_names
        }

    def __call__(
        self, raws: list[Tensor], graph: Graph, taught: list[Tensor], y: Array | None
    ) -> Tensor:
        """Returns the loss of the signals of the graph's outputs."""
        terms = [
            weight * self.distances(index, raws[index], output, taught[index]).mean()
            for index, (output, weight) in enumerate(zip(graph.outputs, self.weights, strict=False))
            if weight
        ]
        for index, unit in self.ranked.items():
            views = (
                self.views(index, raws[index], graph.outputs[index]),
                self.views(index, taught[index]),
            )
            ours, theirs = ((each[0][:, 0] / unit).log_softmax(1) for each in views)
            distance = functional.kl_div(ours, theirs, reduction="batchmean", log_target=True)
            terms.append(RANKING * self.weights[index] * distance)
        for task, scale in zip(self.tasks, self.scales, strict=True):
            assert y is not None
            answers = self._answers(task, raws[task.output], graph.outputs[task.output])
            terms.append(_of_labels(task, answers, task.targets(y), scale))
        return torch.stack(terms).sum()

    def taught(self, x: Array) -> list[Tensor]:
        """Returns the teacher's signals."""
        signals = self.teacher.trace(x, [each.source for each in self.watched], "float").signals
        return [torch.from_numpy(each).float() for each in signals]

    def distances(self, index: int, raw: Tensor, output: Output, taught: Tensor) -> Tensor:
        """Returns each sample's squared distance from the teacher, in the output's own variance."""
        views = self.views(index, raw, output), self.views(index, taught), self.variances[index]
        errors = [
            (ours - theirs).square().flatten(1).mean(1) / variance
            for ours, theirs, variance in zip(*views, strict=True)
        ]
        return errors[0].lerp(errors[-1], OF_MEMBRANES if self._is_membrane(index) else OF_SPIKES)

    def views(self, index: int, raw: Tensor, output: Output | None = None) -> list[Tensor]:
        """Returns what counts of a signal: an answer's last step, or else its sum, and its course.
        That is every step of a membrane, but for spikes a few windows, since one that comes a step
        late is hardly an error."""
        own = self.watched[index]
        values = in_model_units(raw, output or own).flatten(2)
        if own.answer != "each":
            return [values[:, -1:]]
        if not self._is_membrane(index):
            values = torch.stack([each.sum(1) for each in values.tensor_split(WINDOWS, 1)], 1)
        return [values.sum(1, keepdim=True), values]

    def _is_membrane(self, index: int) -> bool:
        network, name = self.teacher.original, self.watched[index].source
        return is_smooth(network, name) if self.loose else isinstance(network.by_name[name], State)

    def _answers(self, task: Task, raw: Tensor, output: Output) -> Tensor:
        """Returns a task's answers, such that 0 parts yes from no."""
        if task.kind == "classes" and output.host and output.host[-1].kind.endswith("softmax"):
            output = replace(output, host=output.host[:-1])  # The loss has a softmax of its own.
        answers = task.answers(in_model_units(raw, output))
        node = self.teacher.original.by_name[self.watched[task.output].source]
        if task.kind == "yes_no" and not task.threshold and isinstance(node, Population):
            return answers - output.scale / 2  # One spike says yes, and none says no.
        return answers - task.threshold

    def _scale(self, task: Task, taught: Tensor, y: Array | None) -> Tensor | float:
        """Returns the unit of a task's answers. Spike counts are far too large for logits, and a
        place in pixels must not drown out an angle."""
        if task.kind == "values" and y is not None:
            labels = torch.tensor(task.targets(y), dtype=torch.float32).flatten(0, 1)
            return torch.tensor([_variance(each) ** 0.5 for each in labels.T])
        answers = self._answers(task, taught, self.watched[task.output])
        if task.kind == "classes":
            return _spread(answers) / LOGITS["classes"]
        return float(answers.square().mean().sqrt()) / LOGITS.get(task.kind, 1) or 1.0


def _spread(answers: Tensor) -> float:
    """Returns how far the values of an answer usually lie from their mean."""
    return (
        float((answers - answers.mean(2, keepdim=True)).square().mean().sqrt()) or LOGITS["classes"]
    )


def _of_labels(task: Task, answers: Tensor, targets: Array, scale: Tensor | float) -> Tensor:
    if task.kind == "classes":
        return functional.cross_entropy(answers.transpose(1, 2) / scale, torch.tensor(targets))
    wanted = torch.tensor(targets, dtype=torch.float32)
    if task.kind == "yes_no":
        return functional.binary_cross_entropy_with_logits(answers / scale, wanted)
    if task.kind == "boxes":
        return diou_loss(answers, wanted)
    return functional.mse_loss(answers / scale, wanted / scale)


def guessed(task: Task, labels: list[Array]) -> Array:
    """Returns each sample's score for giving one answer to all: the commonest, or the mean."""
    size, targets = prod(task.shape), [task.targets(y) for y in labels]
    rows = np.concatenate([each.reshape(-1, *each.shape[2:]) for each in targets])
    usual = np.bincount(rows, minlength=size) if task.kind == "classes" else rows.mean(axis=0)
    task, pairs = replace(task, threshold=0.5), zip(targets, labels, strict=True)
    return np.concatenate(
        [task.scores(np.broadcast_to(usual, (*each.shape[:2], size)), y) for each, y in pairs]
    )


def _skill(task: Task, output: Tensor, y: Array) -> float:
    """Returns 1 for an output that is perfect, and 0 for one that is no better than guessing."""
    scores = task.scores(output.numpy(), y), guessed(task, [y])
    own, guess = (abs((task.metric.best or 0) - task.metric.score(each)) for each in scores)
    return max(1 - float(own / guess), 0) if guess else 1


def _variance(values: Tensor) -> float:
    """Returns the variance between samples; or of what does not vary, its size."""
    varies, size = float(values.var(0, correction=0).mean()), float(values.square().mean())
    return varies if varies > 1e-9 * size else size or 1.0


def in_model_units(raw: Tensor, output: Output) -> Tensor:
    """Does what Output.in_model_units does, with gradients."""
    values = raw * torch.tensor(output.factor)
    if output.answer == "mean":
        values = values / torch.arange(1, raw.shape[1] + 1)[:, None]
    values = values.reshape(*raw.shape[:2], *output.shape)
    for host in output.host:
        if host.kind.endswith("softmax"):
            values = getattr(values, host.kind)(-1)
        elif not host.is_over_time:
            values = getattr(torch.nn.functional, host.kind)(values)
        else:
            over_time = getattr(torch, "amax" if host.kind == "max" else host.kind)
            taken = values[:, host.skip or -host.steps :]
            values = over_time(taken, 1, keepdim=True).expand_as(values)
    return values


def diou_loss(boxes: Tensor, targets: Tensor) -> Tensor:
    """Returns 1 - IoU, plus the centres' squared distance over the enclosing box's diagonal."""

    def area(low: Tensor, high: Tensor) -> Tensor:
        return (high - low).clamp(min=0).prod(-1)

    (low, high), (target_low, target_high) = boxes.chunk(2, -1), targets.chunk(2, -1)
    shared = area(low.maximum(target_low), high.minimum(target_high))
    union = area(low, high) + area(target_low, target_high) - shared
    distance = ((low + high - target_low - target_high) / 2).square().sum(-1)
    diagonal = (high.maximum(target_high) - low.minimum(target_low)).square().sum(-1)
    # Where nothing overlaps, the diagonal's gradient would only make the box grow without end,
    # and none would turn back a box that is inside out.
    diou = 1 - shared / union.clamp(min=1e-7) + distance / diagonal.detach().clamp(min=1e-7)
    return (diou + (low - high).relu().sum(-1)).mean()
