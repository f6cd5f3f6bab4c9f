"""What labels mean for an output: classes, boxes or values to regress."""

from typing import Any

import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.ir import Array

TASKS = ("accuracy", "rmse", "miou")  # each named after its metric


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
