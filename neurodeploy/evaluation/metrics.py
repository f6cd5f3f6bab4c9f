"""Task metrics. Each is a function of the mean of one value per sample, so runs can be paired."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from neurodeploy.data.tasks import answer, boxes, classes, regressed
from neurodeploy.errors import check_choice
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


METRICS = {
    "accuracy": Metric("accuracy", _correct),
    "rmse": Metric("rmse", _squared_error, higher_is_better=False, root=True),
    "miou": Metric("miou", _overlap),
}


def metric_named(name: str) -> Metric:
    check_choice(name, "--metric", METRICS)
    return METRICS[name]
