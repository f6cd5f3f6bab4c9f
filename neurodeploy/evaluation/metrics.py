"""The metric that the user asks for, and what guessing scores on it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from neurodeploy.data import tasks
from neurodeploy.data.batches import Data
from neurodeploy.data.settings import as_numbers
from neurodeploy.data.tasks import Metric, Task
from neurodeploy.data.usercode import users_code
from neurodeploy.errors import NeurodeployError
from neurodeploy.ir import Array
from neurodeploy.program import Program, program_task

MetricFunction = Callable[[Array, Array], Any]
TRIED_GUESSES = 12


def task_for(
    program: Program,
    data: Data,
    metric: str | MetricFunction | None = None,
    higher_is_better: bool | None = None,
    output: int | str | None = None,
) -> Task | None:
    """What the data's labels judge, if it has any."""
    task = program_task(program, data, _as_metric(metric, higher_is_better), output)
    if task and higher_is_better not in (None, task.metric.higher_is_better):
        raise NeurodeployError(
            f"For {task.metric.name}, {'lower' if higher_is_better else 'higher'} is better. Give "
            "a direction only with a metric of your own."
        )
    return task


def _as_metric(given: str | MetricFunction | None, higher_is_better: bool | None) -> Metric | None:
    if not callable(given):
        return None if given is None else tasks.metric_named(given)
    name = getattr(given, "__name__", "metric")
    if higher_is_better is None:
        raise NeurodeployError(
            f"Say which way your metric '{name}' improves: --higher-is-better or "
            "--lower-is-better; in Python, higher_is_better=True or False."
        )
    return Metric(name, _Custom(given), bool(higher_is_better))


@dataclass(frozen=True)
class _Custom:
    """The user's function of (outputs, labels), applied to one sample at a time."""

    function: MetricFunction

    def __call__(self, output: Array, y: Array, last: bool) -> Array:
        with users_code("The metric"):  # it gets copies, since it may work in place
            scores = (self.function(output[[i]], y[[i]]) for i in range(len(y)))
            return np.array(
                [np.mean(as_numbers(each, "The metric's result")) for each in scores], float
            )


def best_guess(task: Task, outputs: Sequence[Array], labels: Sequence[Array]) -> Array:
    """One output (steps, ...) that does well on these batches, whatever the input."""
    pairs = list(zip(outputs, labels, strict=True))
    if task.metric in (tasks.RMSE, tasks.MIOU):
        task.values(*pairs[0])  # refuses labels that do not fit
        rows = [y.reshape(-1, *outputs[0].shape[2:]) for y in labels]
        return np.concatenate(rows).mean(axis=0, keepdims=True)

    def merit(guess: Array) -> float:
        values = [task.values(repeated(guess, output), y) for output, y in pairs]
        return np.nan_to_num(task.metric.gain(0, np.concatenate(values).mean()), nan=-np.inf)

    # All that is known of the user's own metric is that it takes outputs like the model's.
    answers = [each for output in outputs for each in output]
    some = np.random.default_rng(0).permutation(len(answers))[:TRIED_GUESSES]
    # A metric such as recall is at its best for always naming a rare class.
    tops = np.unique([each.sum(axis=0).argmax() for each in answers], return_index=True)[1]
    tried = np.union1d(some, tops[:TRIED_GUESSES])
    return max((answers[index] for index in tried), key=merit).copy()


def repeated(guess: Array, like: Array) -> Array:
    """The guess for each sample of a batch. Its last step is held, if it is too short."""
    return np.broadcast_to(guess.take(range(like.shape[1]), axis=0, mode="clip"), like.shape)
