"""Tasks: what labels mean for one of a model's outputs, and how its answers are scored."""

from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from math import prod
from typing import Any, Literal

import numpy as np

from neurodeploy.errors import NeurodeployError, check_choice
from neurodeploy.ir import Array, Graph, Shape

PIECE_VALUES = 2**22  # of output, at once
TaskKind = Literal["classes", "yes_no", "values", "boxes", "custom"]
Over = Literal["sum", "last", "each"]  # the sum over steps, the last step, or an answer each step


@dataclass(frozen=True)
class Metric:
    """A function of the mean of one score for each sample, so that two runs can be paired."""

    name: str
    kinds: tuple[TaskKind, ...]  # of the labels that it takes
    higher_is_better: bool = True
    root: bool = False  # the metric is the square root of the mean
    best: float | None = None  # its top, if it has one; a point is a hundredth of that
    function: Callable[[Array, Array], Array] | None = None  # the user's own, for each sample

    def score(self, values: Array) -> Array:
        mean = np.mean(values, axis=-1)
        return np.sqrt(mean) if self.root else mean

    def gain(self, before: Any, after: Any) -> Any:
        return after - before if self.higher_is_better else before - after


ACCURACY = Metric("accuracy", ("classes", "yes_no"), best=100)
RMSE = Metric("rmse", ("values",), higher_is_better=False, root=True)
MIOU = Metric("miou", ("boxes",), best=100)
R2 = Metric("r2", ("values",), best=1)
METRICS = {metric.name: metric for metric in (ACCURACY, RMSE, MIOU, R2)}
TASKS = tuple(METRICS)


@dataclass(frozen=True, eq=False)
class Task:
    """One way to hold an output (samples, steps, *shape) against labels."""

    output: int
    shape: Shape
    metric: Metric
    kind: TaskKind
    over: Over
    threshold: float = 0.0  # above which a value says yes
    weights: Array | float = 1.0  # of each value's squared error: for R², 1 over its variance

    def answers(self, output: Any) -> Any:
        """Returns the output as (samples, rows, size), with one row or one for each step."""
        output = output.reshape(*output.shape[:2], -1)
        if self.over == "sum":
            return output.sum(1)[:, None]
        return output[:, -1:] if self.over == "last" else output

    def targets(self, y: Array) -> Array:
        """Returns the labels as (samples, rows, size), or classes as (samples, rows)."""
        if not self.fits(y):
            raise misfit(self.metric, self.shape, y)
        rows = y.reshape(len(y), y.shape[1] if self.over == "each" else 1, -1)
        if self.kind == "classes":
            return rows.argmax(axis=2) if rows.shape[2] > 1 else rows[..., 0].astype(np.int64)
        return rows > 0 if self.kind == "yes_no" else rows

    def fits(self, y: Array, steps: int | None = None) -> bool:
        """Returns whether these labels can mean this, for samples of so many steps."""
        each, size = self.over == "each", prod(self.shape)
        if self.kind == "custom":
            return True
        if each and (y.ndim < 2 or steps not in (None, y.shape[1])):
            return False
        row = y.shape[1 + each :]
        if self.kind == "classes" and prod(row) == 1:
            return size > 1 and bool(np.isin(y, np.arange(size)).all())
        if self.kind == "classes":
            is_hot = prod(row) == size and np.isin(y, (0, 1)).all()
            return bool(is_hot and (y.reshape(-1, size).sum(axis=1) == 1).all())
        if self.kind == "boxes":
            return prod(row) == size == 4
        is_two_valued = np.isin(y, (0, 1)).all() or np.isin(y, (-1, 1)).all()
        is_alike = [n for n in row if n > 1] == [n for n in self.shape if n > 1]
        return is_alike and bool(self.kind == "values" or is_two_valued)

    def decisions(self, output: Array) -> Array:
        """Returns the answers in the form of the targets."""
        answers = self.answers(output)
        if self.kind == "classes":
            return answers.argmax(axis=2)
        return answers > self.threshold if self.kind == "yes_no" else answers.astype(float)

    def marks(self, output: Array, y: Array) -> Array:
        """Returns a mark for each single answer, as (samples, rows, values): 100 or 0 for a
        decision, a box's overlap in percent, a value's squared error, or the user's score."""
        if self.metric.function:
            return self.metric.function(output, y)[:, None, None]
        ours, theirs = self.decisions(output), self.targets(y)
        if ours.shape != theirs.shape:
            raise misfit(self.metric, self.shape, y, output.shape[1])
        if self.kind == "values":
            return np.square(ours - theirs) * self.weights
        marks = iou(theirs, ours) if self.kind == "boxes" else ours == theirs
        return 100.0 * marks.reshape(*ours.shape[:2], -1)

    def scores(self, output: Array, y: Array) -> Array:
        """Returns the metric's value for each sample."""
        return self.scores_of(self.marks(output, y))

    def scores_of(self, marks: Array) -> Array:
        """Returns the same from the samples' marks."""
        means = marks.mean(axis=(1, 2))
        return 1 - means if self.metric == R2 else means


def metric_named(name: str) -> Metric:
    check_choice(name, "--metric", METRICS)
    return METRICS[name]


def last_step_scores(metric: Metric, output: Array, y: Array) -> Array:
    """Returns each sample's score, for labels that describe the last step or every step."""
    task = Task(0, output.shape[2:], metric, metric.kinds[0], "last")
    if not task.fits(y):
        task = Task(0, task.shape, metric, task.kind, "each")
    return task.scores(output, y)


def misfit(
    metric: Metric | None, shape: Shape, y: Array, steps: int | str = "steps"
) -> NeurodeployError:
    size = prod(shape)
    needs = {
        "classes": f"one class from 0 to {size - 1}" if size > 1 else "",
        "yes_no": "0 or 1 for each value",
        "values": "a number for each value",
        "boxes": "(xmin, ymin, xmax, ymax) in both" if metric else "",
    }
    wanted = ", or ".join(
        needs[kind] for kind in (metric.kinds if metric else needs) if needs[kind]
    )
    when = "" if metric == MIOU else ", for each sample or for each step"
    return NeurodeployError(
        f"The labels, of shape {y.shape[1:]} for each sample and from {y.min():g} to {y.max():g}, "
        "do not fit "
        f"{metric.name if metric else 'any metric'} on outputs of shape "
        f"({', '.join(map(str, (steps, *shape)))}): it needs {wanted}{when}. Check the labels, or "
        "the --metric."
    )


def iou(a: Array, b: Array) -> Array:
    """Returns the intersection over the union of boxes (xmin, ymin, xmax, ymax)."""

    def area(low: Array, high: Array) -> Array:
        return np.maximum(high - low, 0).prod(axis=-1)

    shared = area(np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:]))
    union = area(a[..., :2], a[..., 2:]) + area(b[..., :2], b[..., 2:]) - shared
    return shared / np.maximum(union, 1e-12)


def output_label(graph: Graph, index: int) -> str:
    """Returns an output's name in messages."""
    name = graph.outputs[index].name
    return f"output {index} ('{name}')" if name else f"output {index}"


def pieces(batches: Iterable[tuple[Array, Any]], graph: Graph) -> Iterator[tuple[Array, Any]]:
    """Cuts batches to the size of their outputs, since a small input may give a very large one."""
    values = sum(prod(output.shape) for output in graph.outputs)
    try:
        for x, y in batches:
            size = max(PIECE_VALUES // (values * x.shape[1]), 2)
            for start in range(0, len(x), size):
                yield x[start : start + size], None if y is None else y[start : start + size]
    finally:
        if isinstance(batches, Generator):  # a traceback may keep it, and its progress line, alive
            batches.close()
