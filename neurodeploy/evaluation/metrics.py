"""Task metrics. Each is a function of the mean of one value per sample, so runs can be paired."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.ir import Array

# From outputs (samples, steps, ...), labels, and whether the answer is the last step alone.
PerSample = Callable[[Array, Array, bool], Array]


@dataclass(frozen=True)
class Metric:
    name: str
    per_sample: PerSample
    higher_is_better: bool = True
    root: bool = False  # the score is the square root of the mean

    def score(self, values: Array) -> Array:
        mean = np.mean(values, axis=-1)
        return np.sqrt(mean) if self.root else mean


def answer(output: Array, last: bool) -> Array:
    """One vector for each sample: the last step, or the sum over steps."""
    return (output[:, -1] if last else output.sum(axis=1)).reshape(len(output), -1)


def iou(a: Array, b: Array) -> Array:
    """Of boxes (xmin, ymin, xmax, ymax)."""

    def area(low: Array, high: Array) -> Array:
        return np.maximum(high - low, 0).prod(axis=-1)

    shared = area(np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:]))
    union = area(a[..., :2], a[..., 2:]) + area(b[..., :2], b[..., 2:]) - shared
    return shared / np.maximum(union, 1e-12)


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


def _correct(output: Array, y: Array, last: bool) -> Array:
    return 100.0 * (answer(output, last).argmax(axis=1) == classes(output, y))


def _squared_error(output: Array, y: Array, last: bool) -> Array:
    return np.square(regressed(output, y).astype(float) - y).reshape(len(y), -1).mean(axis=1)


def _overlap(output: Array, y: Array, last: bool) -> Array:
    return 100.0 * iou(boxes(output, y), answer(output, last=True).astype(float))


METRICS = {
    "accuracy": Metric("accuracy", _correct),
    "rmse": Metric("rmse", _squared_error, higher_is_better=False, root=True),
    "miou": Metric("miou", _overlap),
}


def metric_named(name: str) -> Metric:
    if name not in METRICS:
        raise NeurodeployError(f"--metric is '{name}'. Choose {', '.join(METRICS)}.")
    return METRICS[name]
