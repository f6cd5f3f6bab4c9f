"""The descent: a step that suits each layer, in rounds for as long as they help."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from math import cos, pi

import numpy as np
import torch

from neurodeploy.data.batches import Data
from neurodeploy.errors import NeurodeployError
from neurodeploy.finetuning.losses import Loss
from neurodeploy.finetuning.scores import Checked, check
from neurodeploy.finetuning.trainable import Trainable
from neurodeploy.ir import Array, Graph
from neurodeploy.sim.session import thread_count
from neurodeploy.support.progress import track

# A layer's step is the lesser of these shares: of its mean weight, and of its threshold.
OF_WEIGHT, OF_THRESHOLD = 0.01, 0.003
CHANGED = 3  # times as much of the weight where neurons were changed, since it has further to go
ROUND_EPOCHS, ROUND_UPDATES = (5, 20), 100  # A round has as many epochs as give those updates.
MOST_ROUNDS, MOST_SAMPLES = 4, 30_000  # after which no further round begins
SHARED_VALUES = 2**18  # of all layers in a batch, from which threads pay
HELPED = 0.05  # the fall in rank that is worth another round
RISE, BACK_OFF = 1.5, 0.3  # A loss that has risen so much sends it back, with a smaller step.
log = logging.getLogger(__name__)


class Training:
    """Trains on `data`, and keeps the epoch that does best on `held`, which may be none."""

    def __init__(
        self,
        model: Trainable,
        loss: Loss,
        data: Data,
        held: Data,
        batch: int,
        rate: float | None,
        seed: int,
    ) -> None:
        self.model, self.loss, self.data, self.held, self.batch = model, loss, data, held, batch
        of_weight = OF_WEIGHT * (CHANGED if loss.changed else 1)
        self.steps, self.may_back_off = steps_of(model, rate, of_weight, OF_THRESHOLD), rate is None
        groups = [{"params": [each]} for each in self.steps]
        self.optimizer = torch.optim.Adam(groups, eps=1e-16, fused=True)
        self.rng, self.share = np.random.default_rng(seed), 1.0
        self.start = self.best = self._checked()
        self.state, self.losses = deepcopy(model.state_dict()), list[float]()

    def run(self, epochs: int | None, allows: Callable[[Graph], bool]) -> None:
        """Runs one round of so many epochs. By default it runs rounds until one gains little; if
        the first gains nothing, a second tries a smaller step. It keeps only what it `allows`."""
        self.allows = allows
        updates = -(-len(self.data) // self.batch)
        length = epochs or int(np.clip(-(-ROUND_UPDATES // updates), *ROUND_EPOCHS))
        for count in range(1 if epochs else MOST_ROUNDS):
            before = self.best
            for epoch in range(length):
                order = self.rng.permutation(list(self.data.indices)).tolist()
                self._descend(order, epoch * updates, length * updates)
                self._review()
            if len(self.losses) * len(self.data) >= MOST_SAMPLES:
                return
            if self.best is self.start and self.may_back_off and not count:
                self._go_back(BACK_OFF)
            elif before.rank - self.best.rank < HELPED:
                return

    def _descend(self, order: list[int], done: int, total: int) -> None:
        """Runs an epoch, with steps that fall along a cosine over the `total` updates."""
        label = f"Fine-tuning, epoch {len(self.losses) + 1}: batch"
        for update, first in enumerate(track(range(0, len(order), self.batch), label), done):
            for group, step in zip(self.optimizer.param_groups, self.steps.values(), strict=True):
                group["lr"] = step * self.share * (1 + cos(pi * update / total)) / 2
            part = self.data.part(sorted(order[first : first + self.batch]))
            self.optimizer.zero_grad()
            groups = part.groups()  # Padding would change a shorter sample's answer.
            with _threads_for(self.model.start, sum(x.shape[0] * x.shape[1] for x, _ in groups)):
                for x, y in groups:
                    (self._loss_of(x, y, len(part)) * len(x) / len(part)).backward()
                self.optimizer.step()

    def _loss_of(self, x: Array, y: Array | None, batch: int) -> torch.Tensor:
        """Returns the mean loss of some of the samples of a batch."""
        taught = self.loss.taught(x) if any(self.loss.weights) else []
        return self.loss(self.model(x, torch.get_num_threads()), self.model.start, taught, y)

    def _review(self) -> None:
        try:
            found = self._checked()
        except NeurodeployError:  # The weights have grown until their sum could overflow.
            self.losses.append(np.inf)
            self._go_back(BACK_OFF if self.may_back_off else 1)
            return
        self.losses.append(found.loss)
        self._judge(found)

    def _judge(self, found: Checked) -> None:
        best, start = self.best, self.start
        log.info(
            "Epoch %d: loss %.4g, against %.4g before", len(self.losses), found.loss, best.loss
        )
        is_no_worse = found.lost <= start.lost and found.overflows <= start.overflows
        if is_no_worse and found.rank < best.rank and self.allows(found.graph):
            self.best, self.state = found, deepcopy(self.model.state_dict())
        elif self.may_back_off and not found.loss < RISE * best.loss:
            self._go_back(BACK_OFF)

    def _go_back(self, factor: float) -> None:
        self.model.load_state_dict(self.state)
        self.optimizer.state.clear()
        self.share *= factor

    def _checked(self) -> Checked:
        graph, count = self.model.graph(), len(self.loss.teacher.integers.outputs)
        return check(replace(graph, outputs=graph.outputs[:count]), self.loss, self.held)


@contextmanager
def _threads_for(graph: Graph, frames: int) -> Iterator[None]:
    """Keeps a small batch on one thread. Others would only wait, and on a busy machine for long."""
    before, values = torch.get_num_threads(), sum(node.size for node in graph.nodes[1:])
    weights = sum(each.synapses.weight.size for _, each in graph.projections())
    is_small = values * frames + weights < SHARED_VALUES
    torch.set_num_threads(1 if is_small else min(before, thread_count(None)))
    try:
        yield
    finally:
        torch.set_num_threads(before)


def steps_of(
    model: Trainable, rate: float | None, share: float, of_threshold: float
) -> dict[torch.Tensor, float]:
    """Returns each parameter's step, in units of weight. A few large weights can leave a layer's
    other weights and its threshold only a few units, which one step for all layers would swamp."""
    steps, unit = dict[torch.Tensor, float](), model.arithmetic.unit
    for node in model.start.populations:
        own = []
        threshold = np.inf if node.threshold is None else np.abs(node.threshold).mean() / unit
        for projection in filter(model.weights.__contains__, node.inputs):
            weight = model.weights[projection]
            usual = float(weight.detach().abs().sum() / weight.count_nonzero().clamp(min=1)) or 1
            reach = max(threshold / 2.0**projection.exponent, usual)
            steps[weight] = rate or min(share * usual, of_threshold * reach)
            own.append(steps[weight])
        if node.name in model.offsets:
            steps[model.offsets[node.name]] = rate or min(own, default=share)
    return steps
