"""Running data through a program in float and in fixed point, and keeping a few figures for each
sample. No more than one piece of a batch's outputs is in memory."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from neurodeploy.data.batches import Data
from neurodeploy.data.tasks import ACCURACY, Task, iou, pieces
from neurodeploy.evaluation.comparison import Probe, Yardstick
from neurodeploy.evaluation.metrics import Usual, best_guess, repeated
from neurodeploy.evaluation.tallies import TaskTally
from neurodeploy.events.binning import Tally
from neurodeploy.ir import Array
from neurodeploy.passes.multi_spike import multi_spikes
from neurodeploy.program import Program
from neurodeploy.sim.session import simulate, thread_count
from neurodeploy.sim.trace import Overflows


@dataclass(frozen=True)
class Plan:
    """What to measure. It travels whole to a cluster's workers."""

    program: Program
    tasks: list[Task]  # the judged one first
    guesses: dict[int, Array]  # by output; for accuracy, the labels alone tell what guessing scores
    usuals: dict[int, Usual]
    yardsticks: list[Yardstick]
    threads: int | None

    @classmethod
    def of(cls, probe: Probe, tasks: list[Task]) -> Plan:
        guesses, usuals = {}, {}
        for task in tasks:
            index, found = task.output, (probe.outputs[task.output], probe.labels)
            with np.errstate(invalid="ignore", over="ignore"):  # The verdict reports these.
                if task.kind in ("values", "custom"):
                    usuals[index] = Usual.of(task, *found)
                if task.metric != ACCURACY:
                    guesses[index] = best_guess(task, *found, usuals.get(index))
        return cls(probe.program, tasks, guesses, usuals, probe.yardsticks, probe.threads)


@dataclass
class Scores:
    """What a pass over the data found.

    Each column has an entry for each sample: an output's number gives its comparison.PARTS, "apart"
    the judged answers' disagreement, and "steps" the length.
    """

    columns: dict[int | str, list[Array]] = field(default_factory=lambda: defaultdict(list))
    values: dict[int, Array] = field(default_factory=dict)  # each output's sums for each value
    tasks: dict[int, TaskTally] = field(default_factory=lambda: defaultdict(TaskTally))
    # The same without the wild labels, which both models miss by far, and how many those were.
    tamed: dict[int, TaskTally] = field(default_factory=lambda: defaultdict(TaskTally))
    wild: Counter[int] = field(default_factory=Counter)
    multi_spikes: Counter[str] = field(default_factory=Counter)  # by layer
    responds: bool = False  # whether any input changed any output of the float model
    overflows: Overflows = field(default_factory=Overflows)
    tally: Tally = field(default_factory=Tally)

    def __getitem__(self, key: int | str) -> Array:
        return np.concatenate(self.columns[key])

    def add(self, other: Scores) -> None:
        for key, column in other.columns.items():
            self.columns[key] += column
        self.values = {key: self.values.get(key, 0) + each for key, each in other.values.items()}
        for ours, theirs in (self.tasks, other.tasks), (self.tamed, other.tamed):
            for index, tally in theirs.items():
                ours[index].add(tally)
        self.wild += other.wild
        self.multi_spikes += other.multi_spikes
        self.responds |= other.responds
        self.overflows.add(other.overflows)
        self.tally.add(other.tally)


def score(plan: Plan, data: Data) -> Scores:
    program, scores = plan.program, Scores()
    floats = {"float": program.original}
    if program.is_tuned and plan.tasks:
        floats["tuned"] = program.floats
    with data.locating(program.integers.input):
        for x, y in pieces(data.batches(), program.integers):
            result = program.run_batch(x, "sim", plan.threads)
            outputs = {m: simulate(each, x, plan.threads) for m, each in floats.items()}
            with np.errstate(invalid="ignore", over="ignore"):  # The verdict reports these.
                scores.add(_of_batch(plan, outputs | {"fixed": result.outputs}, y))
            scores.overflows.add(result.overflows)
            scores.multi_spikes.update(
                multi_spikes(program.original, program.multi_spike, x, thread_count(plan.threads))
            )
            scores.columns["steps"].append(np.full(len(x), x.shape[1]))
            for model, each in floats.items():
                if not scores.responds:
                    idle = simulate(each, np.broadcast_to(np.uint8(0), (1, *x.shape[1:])), 1)
                    scores.responds = any(
                        (a != b).any() for a, b in zip(outputs[model], idle, strict=True)
                    )
    scores.tally = data.tally
    return scores


def _of_batch(plan: Plan, outputs: dict[str, tuple[Array, ...]], y: Any) -> Scores:
    found = Scores()
    for index, stick in enumerate(plan.yardsticks):
        parts, found.values[index] = stick.compare(outputs["fixed"][index], outputs["float"][index])
        found.columns[index].append(parts)
    for task in plan.tasks:
        index = task.output
        answers = {model: each[index] for model, each in outputs.items()}
        if index in plan.guesses:
            answers["guess"] = repeated(plan.guesses[index], answers["float"])
        marks = {model: task.marks(each, y) for model, each in answers.items()}
        found.tasks[index] = TaskTally.of(task, marks, y)
        if usual := plan.usuals.get(index):
            wild = usual.is_wild(marks["float"]) & usual.is_wild(marks["fixed"])
            marks = {model: np.where(wild, usual.median, each) for model, each in marks.items()}
            found.tamed[index], found.wild[index] = TaskTally.of(task, marks, y), int(wild.sum())
        elif task is plan.tasks[0]:
            found.columns["apart"].append(apart(task, answers["fixed"], answers["float"]))
    return found


def apart(task: Task, ours: Array, theirs: Array) -> Array:
    """Returns each sample's share of decisions that differ, or lack of overlap, in percent."""
    one, other = task.decisions(ours), task.decisions(theirs)
    differs = (one != other).reshape(len(one), -1).mean(axis=1)
    return 100 * (
        np.where(differs, 1 - iou(one, other)[:, 0], 0) if task.kind == "boxes" else differs
    )
