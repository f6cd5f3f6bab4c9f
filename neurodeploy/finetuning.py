"""`finetune`: training a Program through its own integer arithmetic."""

from __future__ import annotations

import logging
from dataclasses import replace
from numbers import Integral, Real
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
from neurodeploy.ir import Array, Graph, Output, Population, Projection, Reset, State
from neurodeploy.ir.widths import STATE_UNIT
from neurodeploy.passes import adapt
from neurodeploy.passes.dequantize import dequantize, weight_step
from neurodeploy.program import Program, data_for, program_tasks, thread_count
from neurodeploy.sim.gradients import Trainable
from neurodeploy.sim.inputs import Converter
from neurodeploy.support.progress import track
from neurodeploy.targets.loihi import limits
from neurodeploy.targets.profiles.profile import load_profile

CHECKED_SAMPLES = 256  # on which the best epoch is chosen
SCALING_SAMPLES = 32
# The weight of an output's distance from the float model's, beside the labels' loss: where the
# judged output depends on its layer, and where not.
KEEP_BEHIND, KEEP_BESIDE = 1.0, 20.0
log = logging.getLogger(__name__)


@torch.inference_mode(False)
@torch.enable_grad()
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
    output: int | str | None = None,
    seed: int = 0,
) -> Program:
    """A new program, trained on labels, or without them on the float model's outputs.

    The labels train the output that `validate` would judge, and the others are kept near the float
    model's. Given a stricter `target`, it first replaces the reset rules and moves the max-pools
    that the target lacks. The original Network stays the baseline. The rate is in units of weight.
    """
    check_count(epochs, "--epochs")
    check_count(batch, "--batch")
    is_rate = isinstance(learning_rate, Real) and 0 < learning_rate < np.inf
    if learning_rate is not None and not is_rate:
        raise NeurodeployError(f"--learning-rate is {learning_rate!r}. Give a positive number.")
    if not isinstance(seed, Integral | None) or (seed or 0) < 0:
        raise NeurodeployError(f"--seed is {seed!r}. Give a whole number, 0 or more.")
    data = data_for(program, x, y, split="train")
    with data.locating(program.graph.input):  # bad input is refused now, not in mid-training
        check = Converter(program.graph.input).check
        for frames, _ in data.batches():
            check(frames)
    task = next(iter(program_tasks(program, data if labels else None, None, output)), None)
    loss, start, changes = _Loss(program, task, data), program, list[str]()
    if target is not None or weight_bits is not None or reset_to_zero:
        start, changes = _recompiled(program, data, target, weight_bits, reset_to_zero)
        loss.release(start.network)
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
    taught = "labels" if task else "the float model's outputs"
    if task and len(program.graph.outputs) > 1:
        taught += f" for {tasks.output_label(program.graph, task.output)}"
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
    optimizer = torch.optim.Adam(model.parameters(), rate, eps=1e-16, fused=True)
    updates = epochs * -(-len(data) // batch)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, updates)
    rng = np.random.default_rng(seed)
    best, least = model.start, loss.of_graph(model.start, data)
    for epoch in range(1, epochs + 1):
        order = rng.permutation(list(data.indices)).tolist()
        for first in track(range(0, len(order), batch), f"Fine-tuning, epoch {epoch}: batch"):
            part = data.part(sorted(order[first : first + batch]))
            optimizer.zero_grad()
            for x, y in part.groups():  # padding would change a shorter sample's answer
                raws = model(x, thread_count(None))
                (loss(raws, model.start, x, y) * len(x) / len(part)).backward()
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
    if reset_to_zero:
        network = adapt.reset_to_zero(network, changes)
        if not profile.programmable_neurons:
            network = adapt.share_parameters(network, changes)
    lacking = [node.name for node in limits.unsupported_resets(network, profile)]
    network = adapt.replace_resets(network, lacking, changes)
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
    """The labels' loss on the judged output, and each other's distance from the float model's."""

    def __init__(self, teacher: Program, task: tasks.Task | None, data: Data) -> None:
        self.teacher, self.task, self.temperature = teacher, task, 0.0
        network, (x, y) = teacher.network, data.limited(SCALING_SAMPLES).groups()[0]
        self.weights = dict.fromkeys(range(len(network.outputs)), 1.0)
        if task:
            judged = network.outputs[task.output]
            behind, layers = network.upstream(judged), map(network.layer_of, network.outputs)
            self.weights = {
                index: KEEP_BEHIND if layer.name in behind else KEEP_BESIDE
                for index, layer in enumerate(layers)
                if layer is not network.layer_of(judged)  # which must be free to change
            }
        taught = self._taught(x)  # each term counts in its own variance, whatever its units
        self.weights = {i: weight / _variance(taught[i]) for i, weight in self.weights.items()}
        self.label_variance = 1.0 if y is None else _variance(torch.tensor(y, dtype=torch.float32))

    def release(self, changed: Graph) -> None:
        """With a new reset rule, a layer cannot keep both its spikes and its membrane.

        The spikes are taught, unless the layer never reset: then its membrane is the answer.
        """
        network = self.teacher.network
        for index, output in enumerate(network.outputs):
            layer = network.layer_of(output)
            if not isinstance(layer, Population):
                continue
            shown = {each.source for each in network.outputs if network.layer_of(each) is layer}
            is_new = getattr(changed.by_name.get(layer.name), "reset", layer.reset) != layer.reset
            yields = (output.source == layer.name) == (layer.reset is Reset.NONE)
            if is_new and yields and layer.name in shown and len(shown) > 1:
                self.weights.pop(index, None)

    def __call__(self, raws: list[Tensor], graph: Graph, x: Array, y: Array | None) -> Tensor:
        terms, taught = [], self._taught(x) if self.weights else []
        for index, weight in self.weights.items():
            ours = self._compared(index, _in_model_units(raws[index], graph.outputs[index]))
            terms.append(weight * functional.mse_loss(ours, taught[index]))
        if self.task and y is not None:
            index = self.task.output
            terms.append(self._of_labels(self.task, raws[index], graph.outputs[index], y))
        return torch.stack(terms).sum()

    def _of_labels(self, task: tasks.Task, raw: Tensor, output: Output, y: Array) -> Tensor:
        if task.metric == tasks.ACCURACY and output.host[-1:] and "soft" in output.host[-1].kind:
            output = replace(output, host=output.host[:-1])  # the loss has a softmax of its own
        answers, targets = task.answers(_in_model_units(raw, output)), task.targets(y)
        if task.kind == "classes":  # spike counts are far too large to serve as logits
            self.temperature = self.temperature or float(answers.detach().std()) / 2 or 1.0
            classes = torch.from_numpy(targets).flatten()
            return functional.cross_entropy(answers.flatten(0, 1) / self.temperature, classes)
        wanted = torch.tensor(targets, dtype=torch.float32)
        if task.kind == "boxes":
            return diou_loss(answers, wanted)
        return functional.mse_loss(answers, wanted) / self.label_variance

    def _taught(self, x: Array) -> list[Tensor]:
        outputs = self.teacher.run_batch(x, "float").outputs
        return [self._compared(i, torch.from_numpy(each)) for i, each in enumerate(outputs)]

    def _compared(self, index: int, values: Tensor) -> Tensor:
        """The answer; or for a membrane, every step."""
        network = self.teacher.network
        if network.outputs[index].answer != "each":
            return values[:, -1]
        is_membrane = isinstance(network.by_name[network.outputs[index].source], State)
        return values if is_membrane else values.sum(1)

    def of_graph(self, graph: Graph, data: Data) -> float:
        data, watch = data.limited(CHECKED_SAMPLES), [output.source for output in graph.outputs]
        engine, total = replace(self.teacher, graph=graph).runner(), 0.0
        for x, y in tasks.pieces(data.batches(), graph):
            signals = engine.run(x, watch, thread_count(None)).signals
            raws = [torch.from_numpy(each).float() for each in signals]
            total += float(self(raws, graph, x, y)) * len(x)
        return total / len(data)


def _variance(values: Tensor) -> float:
    """Between samples; or of what does not vary, its size."""
    varies, size = float(values.var(0, correction=0).mean()), float(values.square().mean())
    return varies if varies > 1e-9 * size else size or 1.0


def _in_model_units(raw: Tensor, output: Output) -> Tensor:
    """Output.in_model_units, with gradients."""
    values = raw * torch.tensor(output.factor)
    if output.answer == "mean":
        values = values / torch.arange(1, raw.shape[1] + 1)[:, None]
    values = values.reshape(*raw.shape[:2], *output.shape)
    for host in output.host:
        if host.kind.endswith("softmax"):
            values = getattr(values, host.kind)(-1)
        else:
            over_time = getattr(torch, "amax" if host.kind == "max" else host.kind)
            values = over_time(values[:, -host.steps :], 1, keepdim=True).expand_as(values)
    return values


def diou_loss(boxes: Tensor, targets: Tensor) -> Tensor:
    """1 - IoU, plus the square of the centres' distance over the diagonal of a box around both."""

    def area(low: Tensor, high: Tensor) -> Tensor:
        return (high - low).clamp(min=0).prod(-1)

    (low, high), (target_low, target_high) = boxes.chunk(2, -1), targets.chunk(2, -1)
    shared = area(low.maximum(target_low), high.minimum(target_high))
    union = area(low, high) + area(target_low, target_high) - shared
    distance = ((low + high - target_low - target_high) / 2).square().sum(-1)
    diagonal = (high.maximum(target_high) - low.minimum(target_low)).square().sum(-1)
    # Where nothing overlaps, the diagonal's gradient would only make the box grow without end,
    # and none would turn back a box that is inside out.
    diou = 1 - shared / union.clamp(min=1e-7) + distance / diagonal.detach().clamp(min=1e-7)
    return (diou + (low - high).relu().sum(-1)).mean()
