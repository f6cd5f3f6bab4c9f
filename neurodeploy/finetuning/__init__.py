"""`finetune`: training a program through its own integer arithmetic."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch

from neurodeploy.data.batches import Data, fingerprints
from neurodeploy.data.long_frames import in_blocks
from neurodeploy.data.windows import in_windows
from neurodeploy.errors import NeurodeployError, check_count, printable_record
from neurodeploy.evaluation.resources import limits_of, over
from neurodeploy.files import PathLike, as_path
from neurodeploy.finetuning import notes
from neurodeploy.finetuning.fitting import Fitting
from neurodeploy.finetuning.ledger import digest
from neurodeploy.finetuning.losses import Loss
from neurodeploy.finetuning.meter import Meter
from neurodeploy.finetuning.relearning import Relearning
from neurodeploy.finetuning.retraining import Schedule
from neurodeploy.finetuning.scores import check
from neurodeploy.finetuning.starts import recompiled, trainable, trained
from neurodeploy.finetuning.training import Training
from neurodeploy.ir import Array, Conv, Dense
from neurodeploy.passes import changes
from neurodeploy.passes.dequantize import dequantize
from neurodeploy.passes.weight_bits import WeightBits
from neurodeploy.program import Program, data_for, program_tasks
from neurodeploy.sim.inputs import Converter
from neurodeploy.sim.session import on_device
from neurodeploy.support.history import Provenance, chosen, command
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
    budget: Mapping[str, float] | None = None,
    checkpoint: PathLike | None = None,
    weight_bits: WeightBits = None,
    reset_to_zero: bool = False,
    labels: bool = True,
    output: int | str | None = None,
    seed: int = 0,
    device: Any = None,
) -> Program:
    """Returns a new program, trained on the labels and on the outputs of the user's own model.

    Given a stricter `target`, it first replaces what the target lacks. A program that passes the
    target's limits or the `budget` is made to fit, and that work goes on from a `checkpoint` file.
    By default it trains with a step that suits each layer; `learning_rate` is in units of weight.
    The `notes` say what each output scores, and which was not kept. See docs/finetuning.md.
    """
    line = command("finetune", "NET.ndp", x, **chosen(finetune, locals()))
    if epochs is not None:
        check_count(epochs, "--epochs")
    check_count(batch, "--batch")
    is_rate = isinstance(learning_rate, Real) and 0 < learning_rate < np.inf
    if learning_rate is not None and not is_rate:
        raise NeurodeployError(f"--learning-rate is {learning_rate!r}. Give a positive number.")
    if not isinstance(seed, Integral | None) or (seed or 0) < 0:
        raise NeurodeployError(f"--seed is {seed!r}. Give a whole number, 0 or more.")
    with on_device(device):  # A bad one is refused before any work.
        given = data_for(program, x, y, split="train")
    chip = program.target if target is None else load_target(target)
    limits, path = limits_of(chip, budget), None if checkpoint is None else as_path(checkpoint)
    data = in_windows(given)
    tuned_on, data_notes = _seen(program, *dict.fromkeys([given, data])), data.notes()
    tasks = program_tasks(program, data if labels else None, None, output)
    is_moved = target is not None or weight_bits is not None or reset_to_zero
    starts = [] if is_moved else [program]
    # Calibration gains at once what training would find slowly.
    if is_moved or not program.is_tuned:
        starts.append(recompiled(program, data, chip, weight_bits, reset_to_zero))
    links = (each for node in starts[-1].integers.populations for each in node.inputs)
    if not any(isinstance(each.synapses, Dense | Conv) for each in links):
        raise NeurodeployError("The program has no dense or convolution weights to train.")
    rest, held = _split(data)
    meter = Meter(replace(program, target=chip), limits, held)
    schedule, ledger = Schedule(rest, held, epochs, batch, learning_rate, seed or 0), None
    training: Training
    with on_device(device), data.locating(starts[-1].integers.input):
        if relearns := chip.relearns and starts[-1] is not program:
            plain = recompiled(program, data, chip, weight_bits, reset_to_zero, refit=False)
            loss = Loss(program, tasks, data, plain.floats, loose=True)
            training = lesson = Relearning(loss, meter, schedule).run([plain, starts[-1]])
            start, starts = lesson.program, [lesson.result]
        allowed = [each for each in starts if meter.allows(each, each.integers)]
        if not allowed:
            loss = Loss(program, tasks, data, None, chip.relearns)
            start = _best(starts, loss, held)
            job = digest(start, tuned_on, limits, schedule, [each.output for each in tasks])
            start, training, ledger = Fitting(loss, meter, schedule, path).run(start, job)
        elif not relearns:
            is_changed = any(map(changes.is_change, allowed[-1].notes))
            changed = allowed[-1].floats if is_changed else None
            loss = Loss(program, tasks, data, changed, chip.relearns)
            start = _best(allowed, loss, held)
            model = trainable(start, loss.hidden, program.original)
            training = Training(model, loss, rest, held, batch, learning_rate, seed)
            training.run(epochs, partial(meter.allows, start))
    tuned = replace(trained(program, start, training.best.graph), tuned_on=tuned_on)
    if 0 < len(tasks) < len(tuned.integers.outputs):  # It may have taught further outputs too.
        loss = Loss(program, program_tasks(tuned, held, None, output), data, None)
    earlier = [note for note in start.notes if not note.startswith(notes.OWN)]
    own = notes.report(start, training, partial(check, loss=loss, data=held), ledger)
    fitted = notes.on_fitting(ledger, meter.of(tuned)) if ledger else ()
    every = [*program.source_notes, *earlier, *data_notes, *fitted, *own]
    tuned = replace(tuned, notes=tuple(dict.fromkeys(every)))
    for note in notes.failures(tuned):
        log.warning("%s", note)
    return tuned.made_by(Provenance(line, given.described(), seed and int(seed)))


def _best(starts: list[Program], loss: Loss, held: Data) -> Program:
    return min(starts, key=lambda each: len(starts) > 1 and check(each.integers, loss, held).rank)


def _seen(program: Program, *forms: Data) -> Array:
    """Returns the fingerprints of all that the program will have been tuned on. Bad input is
    refused here, and not in mid-training."""
    found = [] if program.tuned_on is None else [program.tuned_on]
    refuse_misfits = Converter(program.integers.input).check
    for data in forms:
        with data.locating(program.integers.input):
            for x, _ in data.batches():
                for _, block in in_blocks(x):
                    refuse_misfits(block)
                found.append(fingerprints(x))
    return np.unique(np.concatenate(found))


def _split(data: Data) -> tuple[Data, Data]:
    """Returns the samples to train on, and those to check on. Of a few, all serve for both."""
    if len(data) < ENOUGH_SAMPLES:
        return data, data
    held = data.limited(min(len(data) // 5, HELD_SAMPLES))
    taken = set(held.indices)
    return data.part([index for index in data.indices if index not in taken]), held
