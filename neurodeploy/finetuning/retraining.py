"""Training a program that has been made smaller, without letting it grow out of its budget."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, field

import numpy as np
import torch

from neurodeploy.data.batches import Data
from neurodeploy.data.warping import warped
from neurodeploy.finetuning.losses import Loss
from neurodeploy.finetuning.meter import Meter
from neurodeploy.finetuning.scores import Checked
from neurodeploy.finetuning.starts import trainable, trained
from neurodeploy.finetuning.thrift import Thrift
from neurodeploy.finetuning.training import BACK_OFF, Training
from neurodeploy.ir import Array, Graph
from neurodeploy.ir.counting import dense_operations
from neurodeploy.program import Program
from neurodeploy.target import Costs

LONG, MOST_EPOCHS = 8000, 80  # The last training has so many updates, unless its samples are few.
BRIEF, LEAST = 0.04, 20  # A round's training has a share of those updates, and at least so many.
STRETCH = 150  # updates between two checks
# A model whose sample takes more work than this has fewer updates, down to a quarter. Work is
# counted, not timed, so that the result does not depend on the machine.
WORK, QUARTER = 6e7, 0.25
NEURON_WORK, INPUT_WORK = 250, 100  # the multiply-accumulates that take as long as one of those
PACE = 3  # times the usual step, for the longest training. A shorter one could not settle again.
# The last training goes on from its best with a finer step, which suits a slight change better.
FIRST_PASS, FINER = 0.6, 0.2
ASTRAY = 3  # A loss that has risen so much sends it back, with a smaller step.


@dataclass(frozen=True)
class Schedule:
    data: Data = field(repr=False)
    held: Data = field(repr=False)
    epochs: int | None  # of the last training
    batch: int
    learning_rate: float | None
    seed: int

    @property
    def steps(self) -> int:
        return len(self.data.sample(self.data.indices[0])[0])

    def updates(self, teacher: Graph, student: Graph) -> int:
        """Returns those of the last training."""
        epoch = -(-len(self.data) // self.batch)
        work = sum(dense_operations(each.synapses) for _, each in student.projections())
        work += NEURON_WORK * sum(n.size for each in (teacher, student) for n in each.populations)
        work += INPUT_WORK * student.input.size
        most = round(LONG * float(np.clip(WORK / (work * self.steps), QUARTER, 1)))
        return self.epochs * epoch if self.epochs else min(most, MOST_EPOCHS * epoch)


class Retraining(Training):
    """Keeps the best of the graphs that pass their aims least."""

    def __init__(
        self,
        start: Program,
        loss: Loss,
        schedule: Schedule,
        meter: Meter,
        aims: Costs,
        is_last: bool,
    ) -> None:
        model, rate = trainable(start, loss.hidden, loss.teacher.original), schedule.learning_rate
        super().__init__(
            model, loss, schedule.data, schedule.held, schedule.batch, rate, schedule.seed
        )
        if all(task.kind in ("classes", "yes_no") for task in loss.tasks):  # No place is labelled.
            self.data = warped(self.data, schedule.seed)
        self.program, self.meter, self.aims = start, meter, aims
        updates = schedule.updates(loss.teacher.original, start.floats)
        self.total = updates if is_last else max(round(BRIEF * updates), LEAST)
        middle = round(FIRST_PASS * self.total) if is_last else self.total
        self.passes: tuple[tuple[int, int], ...] = (0, middle), (middle, self.total)
        if self.may_back_off:
            self.share = PACE * float(np.clip(updates / LONG, QUARTER, 1)) / (1 if is_last else 2)
        self.thrift = Thrift.of(meter, trained(loss.teacher, start, start.integers), aims)
        self.least_excess = self._excess(self.start.graph)

    def stretches(self, first: int) -> Iterator[int]:
        """Trains from the `first` update on, and yields how many are done after each check."""
        indices = list(self.data.indices)
        for start, end in self.passes:
            for done in range(max(first, start), end, STRETCH):
                count = min(STRETCH, end - done) * self.batch
                epochs = [self.rng.permutation(indices) for _ in range(-(-count // len(indices)))]
                self._descend(np.concatenate(epochs)[:count].tolist(), done - start, end - start)
                self._review()
                yield done + count // self.batch
            self._go_back(FINER if self.may_back_off else 1)

    def _loss_of(self, x: Array, y: Array | None, batch: int) -> torch.Tensor:
        loss = super()._loss_of(x, y, batch)
        if self.thrift:
            share = float(loss.detach()) / batch
            self.model.spike_prices = self.thrift.penalties(self.model, len(x), share)
        return loss

    def _excess(self, graph: Graph) -> float:
        costs = self.meter.of_trained(self.program, graph)
        return sum(max(costs[kind] / self.aims[kind] - 1, 0) for kind in costs)

    def _judge(self, found: Checked) -> None:
        excess, best = self._excess(found.graph), self.best
        if (excess, found.overflows, found.rank) < (self.least_excess, best.overflows, best.rank):
            self.best, self.state = found, deepcopy(self.model.state_dict())
            self.least_excess = excess
        elif self.may_back_off and not found.loss < ASTRAY * best.loss:
            self._go_back(BACK_OFF)
