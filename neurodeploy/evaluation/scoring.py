"""Running data through a program in float and in fixed point, and keeping one value per sample."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np

from neurodeploy.data.batches import Data
from neurodeploy.data.settings import as_numbers
from neurodeploy.data.tasks import answer, task_of
from neurodeploy.data.usercode import users_code
from neurodeploy.evaluation import metrics
from neurodeploy.evaluation.metrics import Metric
from neurodeploy.events.binning import Tally
from neurodeploy.ir import Array, State
from neurodeploy.program import Program
from neurodeploy.sim.trace import Overflows

MetricFunction = Callable[[Array, Array], Any]


def choose_metric(
    program: Program,
    data: Data,
    given: str | MetricFunction | None = None,
    higher_is_better: bool = True,
) -> Metric | None:
    """The one given, the program's, or the only one that the labels can mean, if there are any."""
    label = data.sample(data.indices[0])[1]
    if label is None:
        return None
    if callable(given):
        return Metric(getattr(given, "__name__", "metric"), _Custom(given), higher_is_better)
    size = prod(program.graph.outputs[0].shape)
    return metrics.metric_named(given or program.settings.metric or task_of(label, size))


@dataclass(frozen=True)
class _Custom:
    """The user's function of (outputs, labels), applied to one sample at a time."""

    function: MetricFunction

    def __call__(self, output: Array, y: Array, last: bool) -> Array:
        with users_code("The metric"):
            scores = (self.function(output[i : i + 1], y[i : i + 1]) for i in range(len(y)))
            return np.array([np.mean(as_numbers(each, "The metric's result")) for each in scores])


def disagreement(program: Program, metric: Metric | None, ours: Array, theirs: Array) -> Array:
    """(samples, 2): the parts of a ratio that says how far two outputs are apart."""
    last, name = program.graph.answers_last, metric.name if metric else None
    if name == "accuracy":
        one, other = (answer(each, last).argmax(axis=1) for each in (ours, theirs))
        apart = one != other
    elif name == "miou":
        boxes = answer(ours, True), answer(theirs, True)
        apart = np.where((boxes[0] == boxes[1]).all(axis=1), 0, 1 - metrics.iou(*boxes))
    else:
        if last or not isinstance(
            program.network.by_name[program.network.outputs[0].source], State
        ):
            ours, theirs = answer(ours, last), answer(theirs, last)
        parts = np.abs(ours - theirs), np.maximum(np.abs(ours), np.abs(theirs))
        return np.stack(
            [each.reshape(len(each), -1).sum(axis=1, dtype=float) for each in parts], axis=1
        )
    return np.stack([apart, np.ones(len(apart))], axis=1)


def percent(parts: Array) -> float:
    return float(100 * parts[:, 0].sum() / max(parts[:, 1].sum(), 1e-30))


@dataclass
class Scores:
    """Lists with one entry for each sample."""

    exact: list[float] = field(default_factory=list)
    fixed: list[float] = field(default_factory=list)
    apart: list[Array] = field(default_factory=list)
    responds: bool = False  # whether any input changed the float model's output
    overflows: Overflows = field(default_factory=Overflows)
    tally: Tally = field(default_factory=Tally)

    def add(self, other: Scores) -> None:
        self.exact += other.exact
        self.fixed += other.fixed
        self.apart += other.apart
        self.responds |= other.responds
        self.overflows.add(other.overflows)
        self.tally.add(other.tally)


def score(
    program: Program, data: Data, metric: Metric | None, threads: int | None = None
) -> Scores:
    scores = Scores()
    with data.locating(program.graph.input):
        for x, y in data.batches():
            result = program.run_batch(x, "sim", threads)
            fixed, exact = result.output, program.run_batch(x, "float", threads).output
            scores.overflows.add(result.overflows)
            scores.apart += list(disagreement(program, metric, fixed, exact))
            if metric and y is not None:
                scores.exact += metric.per_sample(exact, y, program.graph.answers_last).tolist()
                scores.fixed += metric.per_sample(fixed, y, program.graph.answers_last).tolist()
            if not scores.responds:
                idle = program.run_batch(np.zeros_like(x[:1]), "float", 1).output
                scores.responds = bool((exact != idle).any())
    scores.tally = data.tally
    return scores
