"""Running data through a program in float and in fixed point, and keeping a few figures for each
sample. No more than one piece of a batch's outputs is in memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from neurodeploy.data import tasks
from neurodeploy.data.batches import Data
from neurodeploy.data.tasks import Task
from neurodeploy.evaluation.comparison import FEW_VALUES, Probe, Yardstick
from neurodeploy.evaluation.metrics import best_guess, repeated
from neurodeploy.events.binning import Tally
from neurodeploy.ir import Array
from neurodeploy.program import Program
from neurodeploy.sim.trace import Overflows


@dataclass(frozen=True)
class Plan:
    """What to measure. It travels whole to a cluster's workers."""

    program: Program
    task: Task | None
    guess: Array | None  # for classes, the labels alone tell what guessing scores
    yardsticks: list[Yardstick]
    vouched: set[int]  # the outputs of layers that the judged output depends on
    threads: int | None

    @classmethod
    def of(cls, probe: Probe, task: Task | None) -> Plan:
        network, guess, vouched = probe.program.network, None, set()
        if task:
            behind = network.upstream(network.outputs[task.output])
            layers = [network.layer_of(output).name for output in network.outputs]
            vouched = {index for index, name in enumerate(layers) if name in behind}
            if task.metric != tasks.ACCURACY:
                guess = best_guess(task, probe.outputs[task.output], probe.labels)
        return cls(probe.program, task, guess, probe.yardsticks, vouched, probe.threads)


@dataclass
class Scores:
    """Columns with one entry for each sample.

    An output's number gives its comparison.PARTS. "float", "tuned", "fixed" and "guess" give the
    metric's values, "class" the label, "apart" the answers' disagreement, and "steps" the length.
    `by_value` names those that hold the squared error of each of a regressor's few values.
    """

    columns: dict[int | str, list[Array]] = field(default_factory=lambda: defaultdict(list))
    responds: bool = False  # whether any input changed any output of the float model
    overflows: Overflows = field(default_factory=Overflows)
    tally: Tally = field(default_factory=Tally)

    def __getitem__(self, key: int | str) -> Array:
        return np.concatenate(self.columns[key])

    def add(self, other: Scores) -> None:
        for key, column in other.columns.items():
            self.columns[key] += column
        self.responds |= other.responds
        self.overflows.add(other.overflows)
        self.tally.add(other.tally)


def by_value(model: str) -> str:
    return f"{model} by value"


def score(plan: Plan, data: Data) -> Scores:
    program, scores = plan.program, Scores()
    tuned = replace(program, network=program.tuned) if program.tuned and plan.task else None
    with data.locating(program.graph.input):
        for x, y in tasks.pieces(data.batches(), program.graph):
            result = program.run_batch(x, "sim", plan.threads)
            scores.overflows.add(result.overflows)
            outputs = {"fixed": result.outputs}
            outputs["float"] = program.run_batch(x, "float", plan.threads).outputs
            if tuned:
                outputs["tuned"] = tuned.run_batch(x, "float", plan.threads).outputs
            with np.errstate(invalid="ignore", over="ignore"):  # the verdict reports them
                for key, column in _columns(plan, outputs, y):
                    scores.columns[key].append(column)
            scores.columns["steps"].append(np.full(len(x), x.shape[1]))
            if not scores.responds:
                floats, own = (tuned, outputs["tuned"]) if tuned else (program, outputs["float"])
                idle = floats.run_batch(np.zeros_like(x[:1]), "float", 1).outputs
                scores.responds = any((a != b).any() for a, b in zip(own, idle, strict=True))
    scores.tally = data.tally
    return scores


def _columns(
    plan: Plan, outputs: dict[str, tuple[Array, ...]], y: Any
) -> Iterator[tuple[int | str, Array]]:
    for index, stick in enumerate(plan.yardsticks):
        # Fine-tuning was meant to change the layers behind the judged output.
        baseline = "tuned" if "tuned" in outputs and index in plan.vouched else "float"
        yield index, stick.parts(outputs["fixed"][index], outputs[baseline][index])
    if task := plan.task:
        judged = {model: each[task.output] for model, each in outputs.items()}
        if plan.guess is None:
            yield "class", tasks.classes(judged["float"], y)
        else:
            judged["guess"] = repeated(plan.guess, judged["float"])
        yield from ((model, task.values(output, y)) for model, output in judged.items())
        if task.metric.in_points:
            yield "apart", apart(task, judged["fixed"], judged["float"])
        elif task.metric == tasks.RMSE and 1 < (size := judged["float"][0, 0].size) <= FEW_VALUES:
            for model, output in judged.items():
                errors = np.square(tasks.regressed(output, y).astype(float) - y)
                yield by_value(model), errors.reshape(len(y), -1, size).mean(axis=1)


def apart(task: Task, ours: Array, theirs: Array) -> Array:
    """For each sample, in percent: whether two classes differ, or two boxes' lack of overlap."""
    if task.metric == tasks.ACCURACY:
        one, other = (tasks.answer(each, task.last).argmax(axis=1) for each in (ours, theirs))
        return 100.0 * (one != other)
    one, other = tasks.answer(ours, True), tasks.answer(theirs, True)
    return np.where((one == other).all(axis=1), 0, 100 - 100 * tasks.iou(one, other))
