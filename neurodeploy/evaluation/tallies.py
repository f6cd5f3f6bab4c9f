"""What is kept of a task's answers: each sample's score, and sums for each class or value."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from math import prod

import numpy as np

from neurodeploy.data.tasks import ACCURACY, Task
from neurodeploy.ir import Array

FLOATS = "float", "tuned"  # the user's model, and any fine-tuned weights run in float


@dataclass
class TaskTally:
    """The marks of the models "float", "tuned", "fixed" and "guess" on one task.

    A task's parts are its classes or its values. Each sample counts once in a part, however many
    steps it has, since its steps are not independent.
    """

    columns: dict[str, list[Array]] = field(default_factory=lambda: defaultdict(list))
    sums: dict[str, Array] = field(default_factory=dict)  # over samples, one for each part

    def __getitem__(self, model: str) -> Array:
        return np.concatenate(self.columns[model])

    @property
    def floats(self) -> list[str]:
        return [model for model in FLOATS if model in self.columns]

    def add(self, other: TaskTally) -> None:
        for model, column in other.columns.items():
            self.columns[model] += column
        self.sums = {key: self.sums.get(key, 0) + each for key, each in other.sums.items()}

    @classmethod
    def of(cls, task: Task, marks: dict[str, Array], y: Array) -> TaskTally:
        """Tallies each model's marks (samples, rows, values) for one batch."""
        columns = {model: [task.scores_of(each)] for model, each in marks.items()}
        if task.metric == ACCURACY:
            counts = _by_class(task, y, np.ones_like(marks["fixed"]))
            parts = {m: _by_class(task, y, a / 100) / counts.clip(1) for m, a in marks.items()}
            parts |= {"samples": counts > 0, "share": counts / marks["fixed"][0].size}
        else:
            parts = {model: each.mean(axis=1) for model, each in marks.items()}
        for model in marks.keys() & FLOATS:
            change = parts["fixed"] - parts[model]
            parts |= {f"{model} fell": -change.clip(max=0), f"{model} squares": change**2}
        return cls(columns, {key: each.sum(axis=0) for key, each in parts.items()})


def class_names(task: Task) -> list[str]:
    """Returns the names of a task's classes, in the order of its tally."""
    size = prod(task.shape)
    if task.kind == "classes":
        return [f"class {index}" for index in range(size)]
    places = [f" of value {index}" for index in range(size)] if size > 1 else []
    return [f"the answer '{answer}'{place}" for place in (*places, "") for answer in ("no", "yes")]


def questions(task: Task, sums: Array) -> Array:
    """Returns the classes' sums as (questions, classes). Each yes or no is a question."""
    return sums[None] if task.kind == "classes" else sums.reshape(-1, 2)[: prod(task.shape)]


def _by_class(task: Task, y: Array, values: Array) -> Array:
    """Returns each sample's sum of these values over the answers of each true class.

    Each yes-or-no value has two classes. Several also have two together, since one value may say
    yes too seldom to show a loss.
    """
    targets, size = task.targets(y), prod(task.shape)
    if task.kind == "classes":
        places = targets + size * np.arange(len(y))[:, None]
        return np.bincount(places.ravel(), values.ravel(), len(y) * size).reshape(len(y), size)
    sums = np.stack([values.sum(axis=1, where=each) for each in (~targets, targets)], axis=2)
    return np.hstack([sums.reshape(len(y), -1), sums.sum(axis=1)]) if size > 1 else sums[:, 0]
