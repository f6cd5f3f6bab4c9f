"""The metric that the user asks for, and what is usual for it: guessing, and wild labels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from neurodeploy.data.batches import Data
from neurodeploy.data.settings import as_numbers
from neurodeploy.data.tasks import Metric, Task, metric_named
from neurodeploy.data.usercode import users_code
from neurodeploy.errors import NeurodeployError
from neurodeploy.ir import Array
from neurodeploy.program import Program, program_tasks

MetricFunction = Callable[[Array, Array], Any]
TRIED_GUESSES = 12
# A mark is wild past this many times the distance from the median mark to the 80th percentile. For
# the squares of normal errors, that is six deviations.
WILD = 32
MOST_WILD = 0.1  # Past this share of the marks, they are part of the task.


def tasks_for(
    program: Program,
    data: Data,
    metric: str | MetricFunction | None = None,
    higher_is_better: bool | None = None,
    output: int | str | None = None,
) -> list[Task]:
    """Returns a task for each output that the data's labels describe, the judged one first."""
    tasks = program_tasks(program, data, _as_metric(metric, higher_is_better), output)
    if tasks and higher_is_better not in (None, tasks[0].metric.higher_is_better):
        raise NeurodeployError(
            f"For {tasks[0].metric.name}, {'lower' if higher_is_better else 'higher'} is better. "
            "Give a direction only with a metric of your own."
        )
    return tasks


def _as_metric(given: str | MetricFunction | None, higher_is_better: bool | None) -> Metric | None:
    if not callable(given):
        return None if given is None else metric_named(given)
    name = getattr(given, "__name__", "metric")
    if higher_is_better is None:
        raise NeurodeployError(
            f"Say which way your metric '{name}' improves: --higher-is-better or "
            "--lower-is-better; in Python, higher_is_better=True or False."
        )
    return Metric(name, ("custom",), bool(higher_is_better), function=_Custom(given))


@dataclass(frozen=True)
class _Custom:
    """The user's function of (outputs, labels), applied to one sample at a time."""

    function: MetricFunction

    def __call__(self, output: Array, y: Array) -> Array:
        with users_code("The metric"):  # It gets copies, since it may work in place.
            scores = (self.function(output[[i]], y[[i]]) for i in range(len(y)))
            return np.array(
                [np.mean(as_numbers(each, "The metric's result")) for each in scores], float
            )


@dataclass(frozen=True)
class Usual:
    """What a few samples show of a task whose marks have no bound, for each of its values."""

    median: Array  # of the float model's marks
    reach: Array  # how much worse than that a mark can be before it is wild
    sign: int  # 1 where a higher mark is worse, and otherwise -1

    @classmethod
    def of(cls, task: Task, outputs: Sequence[Array], labels: Sequence[Array]) -> "Usual":
        marks = np.concatenate(
            [_rows(task.marks(*pair)) for pair in zip(outputs, labels, strict=True)]
        )
        sign = -1 if task.kind == "custom" and task.metric.higher_is_better else 1
        median = np.median(marks, axis=0)
        excess = sign * (marks - median)
        reach = WILD * np.quantile(excess, 0.8, axis=0)
        has_wild = (reach > 0) & ((excess > reach).mean(axis=0) <= MOST_WILD)
        return cls(median, np.where(has_wild, reach, np.inf), sign)

    def is_wild(self, marks: Array) -> Array:
        return self.sign * (marks - self.median) > self.reach


def best_guess(
    task: Task, outputs: Sequence[Array], labels: Sequence[Array], usual: Usual | None
) -> Array:
    """Returns one output (steps, ...) that does well on these batches, whatever the input."""
    pairs = list(zip(outputs, labels, strict=True))
    if task.kind != "custom":
        rows = np.concatenate([_rows(task.targets(y)) for y in labels])
        marks = np.concatenate([_rows(task.marks(*pair)) for pair in pairs])
        mean = rows.mean(axis=0, where=~usual.is_wild(marks) if usual else True)
        return mean.reshape(1, *task.shape)

    def merit(guess: Array) -> float:
        values = [task.scores(repeated(guess, output), y) for output, y in pairs]
        return np.nan_to_num(task.metric.gain(0, np.concatenate(values).mean()), nan=-np.inf)

    # All that is known of the user's own metric is that it takes outputs like the model's.
    answers = [each for output in outputs for each in output]
    some = np.random.default_rng(0).permutation(len(answers))[:TRIED_GUESSES]
    # A metric such as recall is at its best for always naming a rare class.
    tops = np.unique([each.sum(axis=0).argmax() for each in answers], return_index=True)[1]
    tried = np.union1d(some, tops[:TRIED_GUESSES])
    return max((answers[index] for index in tried), key=merit).copy()


def repeated(guess: Array, like: Array) -> Array:
    """Returns the guess for each sample of a batch, with its last step held if it is too short."""
    return np.broadcast_to(guess.take(range(like.shape[1]), axis=0, mode="clip"), like.shape)


def _rows(values: Array) -> Array:
    return values.reshape(-1, values.shape[2])
