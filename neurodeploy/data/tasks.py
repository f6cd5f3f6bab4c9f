"""What labels mean for an output (classes, boxes or values), and which output they judge."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from neurodeploy.errors import NeurodeployError, check_choice
from neurodeploy.ir import Array, Graph

CHOOSING_SAMPLES = 2048  # on which the outputs compete for the labels
PIECE_VALUES = 2**22  # of output, at once


@dataclass(frozen=True)
class Metric:
    """A function of the mean of one value for each sample, so that two runs can be paired."""

    name: str
    # From an output (samples, steps, ...), labels, and whether the answer is the last step alone.
    per_sample: Callable[[Array, Array, bool], Array]
    higher_is_better: bool = True
    root: bool = False  # the score is the square root of the mean
    in_points: bool = False  # from 0 to 100

    def score(self, values: Array) -> Array:
        mean = np.mean(values, axis=-1)
        return np.sqrt(mean) if self.root else mean

    def gain(self, before: Any, after: Any) -> Any:
        return after - before if self.higher_is_better else before - after


@dataclass(frozen=True)
class Task:
    """The output that the labels judge, and how."""

    output: int
    metric: Metric
    last: bool  # whether that output's answer is its last step alone

    def values(self, output: Array, y: Any) -> Array:
        return self.metric.per_sample(output, y, self.last)


def task_of(label: Any, size: int) -> str:
    """The only metric that one sample's label can mean, for an output of this size."""
    label = np.asarray(label)
    one_hot = label.shape == (size,) and np.isin(label, (0, 1)).all() and label.sum() == 1
    if size > 1 and (label.size == 1 or one_hot):
        return "accuracy"
    if label.size == size == 4 and (label.ravel()[2:] > label.ravel()[:2]).all():
        raise NeurodeployError(
            "The labels could be boxes or four values. Give --metric miou or --metric rmse."
        )
    return "rmse"


def answer(output: Array, last: bool) -> Array:
    """One vector for each sample: the last step, or the sum over steps."""
    return (output[:, -1] if last else output.sum(axis=1)).reshape(len(output), -1)


def _misfit(name: str, output: Array, y: Array, wanted: str) -> NeurodeployError:
    return NeurodeployError(
        f"The labels, of shape {y.shape[1:]} for each sample, do not fit {name} on outputs of "
        f"shape {output.shape[1:]}: it needs {wanted}. Check the labels, or the --metric."
    )


def classes(output: Array, y: Array) -> Array:
    """Labels as class numbers, from numbers or one-hot rows."""
    count = output[0, 0].size
    labels = y.reshape(len(y), -1)
    if (
        labels.shape[1] == count > 1
        and np.isin(labels, (0, 1)).all()
        and (labels.sum(1) == 1).all()
    ):
        return labels.argmax(axis=1)
    if labels.shape[1] != 1 or not np.isin(labels, np.arange(count)).all():
        raise _misfit("accuracy", output, y, f"one class from 0 to {count - 1}")
    return labels[:, 0].astype(np.int64)


def regressed(output: Array, y: Array) -> Array:
    """The part of the output that the labels describe: every step, or the last."""
    for part in output[:, -1], output:
        if [n for n in part.shape[1:] if n > 1] == [n for n in y.shape[1:] if n > 1]:
            return part.reshape(y.shape)
    raise _misfit("rmse", output, y, "a value for each output, at every step or at the last")


def boxes(output: Array, y: Array) -> Array:
    if output[0, 0].size != 4 or y[0].size != 4:
        raise _misfit("miou", output, y, "(xmin, ymin, xmax, ymax) in both")
    return y.reshape(-1, 4)


def iou(a: Array, b: Array) -> Array:
    """Of boxes (xmin, ymin, xmax, ymax)."""

    def area(low: Array, high: Array) -> Array:
        return np.maximum(high - low, 0).prod(axis=-1)

    shared = area(np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:]))
    union = area(a[..., :2], a[..., 2:]) + area(b[..., :2], b[..., 2:]) - shared
    return shared / np.maximum(union, 1e-12)


def _correct(output: Array, y: Array, last: bool) -> Array:
    return 100.0 * (answer(output, last).argmax(axis=1) == classes(output, y))


def _squared_error(output: Array, y: Array, last: bool) -> Array:
    return np.square(regressed(output, y).astype(float) - y).reshape(len(y), -1).mean(axis=1)


def _overlap(output: Array, y: Array, last: bool) -> Array:
    return 100.0 * iou(boxes(output, y), answer(output, last=True).astype(float))


ACCURACY = Metric("accuracy", _correct, in_points=True)
RMSE = Metric("rmse", _squared_error, higher_is_better=False, root=True)
MIOU = Metric("miou", _overlap, in_points=True)
METRICS = {metric.name: metric for metric in (ACCURACY, RMSE, MIOU)}
TASKS = tuple(METRICS)


def metric_named(name: str) -> Metric:
    check_choice(name, "--metric", METRICS)
    return METRICS[name]


def output_label(graph: Graph, index: int) -> str:
    """For messages."""
    name = graph.outputs[index].name
    return f"output {index} ('{name}')" if name else f"output {index}"


def pieces(batches: Iterable[tuple[Array, Any]], graph: Graph) -> Iterator[tuple[Array, Any]]:
    """Batches are cut to the input's size, and a small input may give a very large output."""
    values = sum(prod(output.shape) for output in graph.outputs)
    try:
        for x, y in batches:
            size = max(PIECE_VALUES // (values * x.shape[1]), 2)
            for start in range(0, len(x), size):
                yield x[start : start + size], None if y is None else y[start : start + size]
    finally:
        if isinstance(batches, Generator):  # a traceback may keep it, and its progress line, alive
            batches.close()


def choose_task(
    graph: Graph,
    run: Callable[[Array], Sequence[Array]],
    batches: Iterable[tuple[Array, Any]],
    metric: Metric | str | None,
    output: int | str | None,
) -> Task:
    """The output that was named, else the only one that the labels fit, else the best.

    `run` gives the float model's outputs. Without a metric, each output gets the one that the
    labels can mean for it.
    """
    metric = metric_named(metric) if isinstance(metric, str) else metric
    places = [graph.output_index(output, "--output")] if output is not None else None
    values: dict[int, list[Array]] = {index: [] for index in places or range(len(graph.outputs))}
    tasks: dict[int, Task] = {}
    misfits, numbers = {}, []
    for x, y in pieces(batches, graph):
        outputs = run(x) if len(values) > 1 else None
        for index in list(values):
            each = graph.outputs[index]
            try:
                chosen = metric or METRICS[task_of(y[0], prod(each.shape))]
                task = tasks.setdefault(index, Task(index, chosen, each.answer != "each"))
                if outputs is None:
                    return task
                values[index].append(task.values(outputs[index], y))
            except NeurodeployError as error:
                misfits[index] = error
                del values[index]
        if not values:
            raise _fits_none(graph, misfits)
        numbers.append(y.reshape(len(y), -1)[:, 0].copy())
    alike = len({tasks[index].metric for index in values}) == 1

    def merit(index: int) -> float:
        metric = tasks[index].metric
        score = float(metric.score(np.concatenate(values[index])))
        found = metric.gain(0, score) if alike else _skill(metric, score, np.concatenate(numbers))
        return -np.inf if np.isnan(found) else found

    return tasks[max(values, key=merit)]


def _skill(metric: Metric, score: float, y: Array) -> float:
    """1 is perfect and 0 is guessing. A number is a class to one output, and a value to another."""
    if metric is ACCURACY:
        commonest = np.unique(y, return_counts=True)[1].max() / len(y)
        return 1 - (1 - score / 100) / max(1 - commonest, 1e-9)
    return 1 - score / max(float(y.std()), 1e-9)


def _fits_none(graph: Graph, misfits: dict[int, NeurodeployError]) -> NeurodeployError:
    if len(misfits) == 1:
        return next(iter(misfits.values()))
    lines = "".join(f"\n- {output_label(graph, index)}: {why}" for index, why in misfits.items())
    return NeurodeployError(f"The labels can judge none of the model's outputs:{lines}")
