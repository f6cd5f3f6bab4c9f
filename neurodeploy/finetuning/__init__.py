"""`finetune`: training a program through its own integer arithmetic."""

from __future__ import annotations

import logging
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch

from neurodeploy.data.batches import Data, fingerprints
from neurodeploy.errors import NeurodeployError, check_count, printable_record
from neurodeploy.files import PathLike
from neurodeploy.finetuning import notes
from neurodeploy.finetuning.losses import Loss
from neurodeploy.finetuning.scores import check
from neurodeploy.finetuning.starts import recompiled, trainable
from neurodeploy.finetuning.training import Training
from neurodeploy.ir import Array
from neurodeploy.passes import changes
from neurodeploy.passes.dequantize import dequantize
from neurodeploy.program import Program, data_for, program_tasks
from neurodeploy.sim.inputs import Converter
from neurodeploy.target import load_target

# Of so many samples or more, one in five is held out to choose the best epoch, up to a limit.
ENOUGH_SAMPLES, HELD_SAMPLES = 100, 256
log = logging.getLogger(__name__)
log.addFilter(printable_record)  # Notes hold the names in a file.


@torch.inference_mode(False)
@torch.enable_grad()
def finetune(
    program: Program,
    x: Any,
    y: Any = None,
    *,
    epochs: int | None = None,
    batch: int = 16,
    learning_rate: float | None = None,
    target: PathLike | None = None,
    weight_bits: int | None = None,
    reset_to_zero: bool = False,
    labels: bool = True,
    output: int | str | None = None,
    seed: int = 0,
) -> Program:
    """Returns a new program, trained on the labels and on the outputs of the user's own model.

    Given a stricter `target`, it first replaces what the target lacks. By default it trains for as
    long as that helps, with a step that suits each layer; `learning_rate` is in units of weight.
    The `notes` say what each output scores, and which was not kept. See docs/finetuning.md.
    """
    if epochs is not None:
        check_count(epochs, "--epochs")
    check_count(batch, "--batch")
    is_rate = isinstance(learning_rate, Real) and 0 < learning_rate < np.inf
    if learning_rate is not None and not is_rate:
        raise NeurodeployError(f"--learning-rate is {learning_rate!r}. Give a positive number.")
    if not isinstance(seed, Integral | None) or (seed or 0) < 0:
        raise NeurodeployError(f"--seed is {seed!r}. Give a whole number, 0 or more.")
    data = data_for(program, x, y, split="train")
    tuned_on, data_notes = _seen(program, data), data.notes()
    tasks = program_tasks(program, data if labels else None, None, output)
    device = program.target if target is None else load_target(target)
    is_moved = target is not None or weight_bits is not None or reset_to_zero
    starts = [] if is_moved else [program]
    if (
        is_moved or not program.is_tuned
    ):  # Calibration gains at once what training would find slowly.
        starts.append(recompiled(program, data, device, weight_bits, reset_to_zero))
    (rest, held), changed = _split(data), any(map(changes.is_change, starts[-1].notes))
    with data.locating(starts[-1].integers.input):
        loss, start = Loss(program, tasks, data, changed), starts[0]
        if len(starts) > 1:
            start = min(starts, key=lambda each: check(each.integers, loss, held).rank)
        model = trainable(start, loss.hidden, program.original)
        if not model.weights:
            raise NeurodeployError("The program has no dense or convolution weights to train.")
        training = Training(model, loss, rest, held, batch, learning_rate, seed)
        training.run(epochs)
    graph = training.best.graph
    tuned = replace(
        program,
        floats=dequantize(start.target.written(graph), start.scales),
        integers=graph,
        tuned_on=tuned_on,
    )
    if 0 < len(tasks) < len(graph.outputs):  # It may have taught the labels to further outputs.
        loss = Loss(program, program_tasks(tuned, held, None, output), data, False)
    earlier = [note for note in start.notes if not note.startswith(notes.OWN)]
    own = notes.report(start, training, partial(check, loss=loss, data=held))
    tuned = replace(
        tuned,
        scales=start.scales,
        target=start.target,
        weight_bits=start.weight_bits,
        calibrated=start.calibrated,
        notes=tuple(dict.fromkeys([*program.source_notes, *earlier, *data_notes, *own])),
    )
    for note in notes.failures(tuned):
        log.warning("%s", note)
    return tuned


def _seen(program: Program, data: Data) -> Array:
    """Returns the fingerprints of all that the program will have been tuned on. Bad input is
    refused here, and not in mid-training."""
    found = [] if program.tuned_on is None else [program.tuned_on]
    with data.locating(program.integers.input):
        refuse_misfits = Converter(program.integers.input).check
        for x, _ in data.batches():
            refuse_misfits(x)
            found.append(fingerprints(x))
    return np.unique(np.concatenate(found))


def _split(data: Data) -> tuple[Data, Data]:
    """Returns the samples to train on, and those to check on. Of a few, all serve for both."""
    if len(data) < ENOUGH_SAMPLES:
        return data, data
    held = data.limited(min(len(data) // 5, HELD_SAMPLES))
    taken = set(held.indices)
    return data.part([index for index in data.indices if index not in taken]), held
