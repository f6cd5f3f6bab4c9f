"""`finetune`: training a Program through its own integer arithmetic."""

from __future__ import annotations

import logging
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from neurodeploy.compiler import build_program, calibration_samples
from neurodeploy.data import tasks
from neurodeploy.data.batches import Data
from neurodeploy.errors import NeurodeployError, check_count
from neurodeploy.files import PathLike
from neurodeploy.frontend.sources import Source
from neurodeploy.ir import Array, Graph, Projection, State
from neurodeploy.ir.widths import STATE_UNIT
from neurodeploy.passes import adapt
from neurodeploy.passes.dequantize import dequantize, weight_step
from neurodeploy.program import Program, data_for, thread_count
from neurodeploy.sim.gradients import Trainable
from neurodeploy.targets.loihi import limits
from neurodeploy.targets.profiles.profile import load_profile

CHECKED_SAMPLES = 256  # on which the best epoch is chosen
log = logging.getLogger(__name__)


def finetune(
    program: Program,
    x: Any,
    y: Any = None,
    *,
    epochs: int = 5,
    batch: int = 16,
    learning_rate: float | None = None,
    target: PathLike | None = None,
    weight_bits: int | None = None,
    reset_to_zero: bool = False,
    labels: bool = True,
    seed: int = 0,
) -> Program:
    """A new program, trained on labels, or without them on the float model's outputs.

    Given a stricter `target`, it first replaces the reset rules and moves the max-pools that the
    target lacks. The original Network stays the baseline. The rate is in units of weight.
    """
    check_count(epochs, "--epochs")
    check_count(batch, "--batch")
    if learning_rate is not None and not 0 < learning_rate < np.inf:
        raise NeurodeployError(f"--learning-rate is {learning_rate}. Give a positive number.")
    data = data_for(program, x, y, split="train")
    label, size = data.sample(data.indices[0])[1], prod(program.graph.outputs[0].shape)
    metric = (
        (program.settings.metric or data.metric or tasks.task_of(label, size))
        if labels and label is not None
        else None
    )
    with data.locating(program.graph.input):  # bad input is refused now, not in mid-training
        for frames, _ in data.batches():
            program.trace(frames, [])
    loss, start, changes = _Loss(program, metric), program, list[str]()
    if target is not None or weight_bits is not None or reset_to_zero:
        start, changes = _recompiled(program, data, target, weight_bits, reset_to_zero)
    elif not program.tuned:  # calibration gains at once what training would find only slowly
        calibrated, _ = _recompiled(program, data, None, None, False)
        start = min(program, calibrated, key=lambda each: loss.of_graph(each.graph, data))
    top = 2 ** (start.weight_bits - 1) - 1
    model = Trainable(
        start.graph, top, 1 if start.target.programmable_neurons else STATE_UNIT, _remainders(start)
    )
    if not model.weights:
        raise NeurodeployError("The program has no dense or convolution weights to train.")
    rate = learning_rate or max(0.002 * top, 0.01) * (4 if changes else 1)
    with data.locating(start.graph.input):
        best = _train(model, loss, data, epochs, batch, rate, seed)
    taught = "labels" if metric else "the float model's outputs"
    done = (
        f"Fine-tuned on {taught}."
        if best is not program.graph
        else "Fine-tuning found nothing better."
    )
    notes = (*start.notes, *changes, *data.notes(), done)
    return replace(
        start,
        network=program.network,
        name=program.name,
        checked_steps=program.checked_steps,
        graph=best,
        tuned=dequantize(best, start.scales),
        notes=notes,
    )


def _train(
    model: Trainable, loss: _Loss, data: Data, epochs: int, batch: int, rate: float, seed: int
) -> Graph:
    """The graph after its best epoch, which may be none."""
    optimizer = torch.optim.Adam(model.parameters(), rate, eps=1e-16)
    updates = epochs * -(-len(data) // batch)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, updates)
    rng = np.random.default_rng(seed)
    best, least = model.start, loss.of_graph(model.start, data)
    for epoch in range(1, epochs + 1):
        order = rng.permutation(list(data.indices)).tolist()
        for first in range(0, len(order), batch):
            part = data.part(sorted(order[first : first + batch]))
            optimizer.zero_grad()
            for x, y in part.groups():  # padding would change a shorter sample's answer
                raw = model(x, thread_count(None))[0]
                (loss(raw, model.start, x, y) * len(x) / len(part)).backward()
            optimizer.step()
            schedule.step()
        found = loss.of_graph(graph := model.graph(), data)
        log.info("Epoch %d of %d: loss %.4g, against %.4g before", epoch, epochs, found, least)
        if found < least:
            best, least = graph, found
    return best


def _recompiled(
    program: Program,
    data: Data,
    target: PathLike | None,
    weight_bits: int | None,
    reset_to_zero: bool,
) -> tuple[Program, list[str]]:
    """Calibrated on the data, with what the target lacks replaced."""
    profile = program.target if target is None else load_profile(target)
    network, changes = program.tuned or program.network, list[str]()
    if not profile.maximum_of_currents:
        network = adapt.pool_after_neurons(network, changes)
    resetting = [
        node
        for node in network.populations
        if node.threshold is not None and node.reset.startswith(("sub", "zero-"))
    ]
    replaced = resetting if reset_to_zero else limits.unsupported_resets(network, profile)
    network = adapt.replace_resets(network, [node.name for node in replaced], changes)
    bits = min(program.weight_bits, profile.weight_bits) if weight_bits is None else weight_bits
    x = calibration_samples(network, program.settings, data)
    return build_program(Source(network, program.settings), profile, bits, x), changes


def _remainders(program: Program) -> dict[Projection, Array]:
    floats, found = program.tuned or program.network, {}
    for node in program.graph.populations:
        for projection, exact in zip(
            node.inputs, getattr(floats.by_name[node.name], "inputs", ()), strict=False
        ):
            step = weight_step(node, projection, program.graph, program.scales)
            found[projection] = exact.synapses.weight / step - projection.synapses.weight
    return found


class _Loss:
    def __init__(self, teacher: Program, metric: str | None) -> None:
        self.teacher, self.metric = teacher, metric
        output = teacher.network.outputs[0]
        self.each_step = not teacher.graph.answers_last and isinstance(
            teacher.network.by_name[output.source], State
        )
        self.temperature = 0.0

    def __call__(self, raw: Tensor, graph: Graph, x: Array, y: Array | None) -> Tensor:
        output, last = graph.outputs[0], self.teacher.graph.answers_last
        values = (
            raw * torch.tensor(output.factor) / (raw.shape[1] if output.answer == "mean" else 1)
        )
        answer = values[:, -1] if last else values.sum(1)
        shaped = values.detach().numpy().reshape(*raw.shape[:2], *output.shape)
        if self.metric is None or y is None:
            taught = self.teacher.run_batch(x, "float").output
            if self.each_step:
                return functional.mse_loss(values, torch.from_numpy(taught).flatten(2))
            return functional.mse_loss(answer, torch.from_numpy(tasks.answer(taught, last)))
        if self.metric == "accuracy":  # spike counts are far too large to serve as logits
            self.temperature = self.temperature or max(float(answer.detach().std()) / 2, 1e-9)
            return functional.cross_entropy(
                answer / self.temperature, torch.from_numpy(tasks.classes(shaped, y))
            )
        wanted = torch.tensor(y, dtype=torch.float32)
        if self.metric == "miou":
            return diou_loss(values[:, -1], wanted.reshape(tasks.boxes(shaped, y).shape))
        every_step = tasks.regressed(shaped, y).size == shaped.size
        return functional.mse_loss(
            (values if every_step else values[:, -1]).reshape(y.shape), wanted
        )

    def of_graph(self, graph: Graph, data: Data) -> float:
        data = data.limited(CHECKED_SAMPLES)
        engine, total = replace(self.teacher, graph=graph).runner(), 0.0
        for x, y in data.batches():
            (raw,) = engine.run(x, [graph.outputs[0].source], thread_count(None)).signals
            total += float(self(torch.from_numpy(raw).float(), graph, x, y)) * len(x)
        return total / len(data)


def diou_loss(boxes: Tensor, targets: Tensor) -> Tensor:
    """1 - IoU, plus the square of the centres' distance over the diagonal of a box around both."""

    def area(low: Tensor, high: Tensor) -> Tensor:
        return (high - low).clamp(min=0).prod(-1)

    (low, high), (target_low, target_high) = boxes.chunk(2, -1), targets.chunk(2, -1)
    shared = area(low.maximum(target_low), high.minimum(target_high))
    union = area(low, high) + area(target_low, target_high) - shared
    distance = ((low + high - target_low - target_high) / 2).square().sum(-1)
    diagonal = (high.maximum(target_high) - low.minimum(target_low)).square().sum(-1)
    return (1 - shared / union.clamp(min=1e-7) + distance / diagonal.clamp(min=1e-7)).mean()
