"""The figures of docs/fitting.md: python benchmarks/fitting.py DATA_FOLDER RUNS [PART ...]

PARTS has the parts. Nothing is fitted with labels, or on the samples that score it.
"""

import logging
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import fitting_models as models
import microcontroller_board as board
import numpy as np
import torch
from accuracy import median_positions
from timing import print_header, print_row

import neurodeploy as nd
from neurodeploy.ir import Array
from neurodeploy.models.checkpoint import load_model
from neurodeploy.models.datasets import load_samples
from neurodeploy.models.generators import BALL_SENSOR
from neurodeploy.models.recipe import load_recipe
from neurodeploy.program import data_for
from neurodeploy.targets.c.footprint import STACK_BYTES

BOARD = {"flash": 512_000, "ram": 128_000}
BUDGET_HEADER = "model", "budget", "before", "after", "score before", "after", "seconds"


def fit(program: nd.Program, x: Any, **options: Any) -> tuple[nd.Program, int]:
    start = time.perf_counter()
    fitted = nd.finetune(program, x, labels=False, **options)
    changes = (note.split(", where")[0] for note in fitted.notes if ", where it had" in note)
    print("<!--", "; ".join(each for each in changes if "spikes" not in each), "-->")
    return fitted, round(time.perf_counter() - start)


def linked(program: nd.Program) -> dict[str, int]:
    with tempfile.TemporaryDirectory() as folder:
        program.export("c", folder)
        flash, ram = board.linked_sizes(Path(folder))
    return {"flash": flash, "ram": ram + STACK_BYTES}


def cost(program: nd.Program, kind: str, x: Array) -> float:
    return nd.energy(program, x).counted_pj if kind == "energy_pj" else linked(program)[kind]


def score(program: nd.Program, *data: Any) -> str:
    return f"{nd.validate(program, *data).fixed_score:.4g}"


def compiled(model: torch.nn.Module, x: Array, **options: Any) -> nd.Program:
    return nd.compile(model, torch.zeros(1, *x.shape[1:]), calibrate=x, **options)


def shrink(name: str, program: nd.Program, x: Any, test: tuple[Any, ...], **share: float) -> None:
    ((kind, part),) = share.items()
    before = cost(program, kind, test[0])
    fitted, seconds = fit(program, x, budget={kind: part * before})
    costs = (f"{each:,.0f}" for each in (before, cost(fitted, kind, test[0])))
    print_row(
        name, f"{part:g} of {kind}", *costs, score(program, *test), score(fitted, *test), seconds
    )


def speech(data: Path, runs: Path) -> None:
    train, test = models.spoken_digits(data / "labelled", 64)
    program = compiled(models.trained(models.speech, train, 30, runs), train[0])
    print_header(*BUDGET_HEADER)
    shrink("speech", program, train[0], test, flash=0.1)
    shrink("speech", program, train[0], test, energy_pj=0.5)


def pruning(data: Path, runs: Path) -> None:
    """The rival: the smallest weights of all layers go in steps, with training on the labels after
    each. It gets our sparse export, and a choice of widths."""
    train, test = models.spoken_digits(data / "labelled", 64)
    model = models.trained(models.speech, train, 30, runs)
    weights = [layer.weight.data for layer in model.fc]
    print_header("weights left", "bits", "flash", "pJ", "accuracy")
    for left in 0.6, 0.4, 0.25, 0.15, 0.08, 0.04, 0.02, 0.01:
        least = torch.cat([each.abs().flatten() for each in weights]).quantile(1 - left)
        masks = [each.abs() > least for each in weights]

        def prune(masks: list[torch.Tensor] = masks) -> None:
            for weight, mask in zip(weights, masks, strict=True):
                weight *= mask

        prune()
        models.train(model, train, 6, after_update=prune)
        for bits in 8, 4:
            program = compiled(model, train[0], weight_bits=bits)
            program = nd.finetune(program, *train, epochs=5)
            costs = (f"{cost(program, kind, test[0]):,.0f}" for kind in ("flash", "energy_pj"))
            print_row(f"{left:.0%}", bits, *costs, score(program, *test))


def recurrent(data: Path, runs: Path) -> None:
    train, test = models.spoken_digits(data / "labelled", 16)
    program = compiled(models.trained(models.recurrent, train, 30, runs), train[0])
    print_header(*BUDGET_HEADER)
    shrink("recurrent", program, train[0], test, flash=0.25)


def convolutional(data: Path, runs: Path) -> None:
    train, test = models.spoken_digits(data / "labelled", 64)
    program = compiled(models.trained(models.convolutional, train, 8, runs), train[0])
    print_header(*BUDGET_HEADER)
    shrink("convolutional", program, train[0], test, flash=0.25)


def nmnist(data: Path, runs: Path) -> None:
    print_header(*BUDGET_HEADER)
    path = data / "nir" / "paper_cnn" / "cnn_sinabs.nir"
    options = {"exporter": "sinabs", "bin": "1ms", "sensor": "34x34", "steps": 300}
    digits = data_for(nd.compile(path, **options), data / "labelled" / "nmnist")
    seen, rest = (digits.part(digits.indices[first::2]) for first in (0, 1))
    shrink("N-MNIST CNN", nd.compile(path, calibrate=seen, **options), seen, (rest,), flash=0.25)


def shipped(name: str, samples: int) -> tuple[nd.Program, Any, Any]:
    recipe = load_model(name)[1]
    training = load_samples(replace(recipe, train_samples=samples), True)
    return nd.compile(name, calibrate=training), training, load_samples(recipe, False)


def localizer(data: Path, runs: Path) -> None:
    program, training, testing = shipped("localizer", 4000)
    fitted, seconds = fit(program, training, budget=BOARD)
    print_header("localizer", "flash", "RAM", "mIoU", "seconds")
    for name, each in ("whole", program), ("fitted", fitted):
        print_row(name, *linked(each).values(), score(each, testing), seconds * (each is fitted))


def ball_recordings(data: Path) -> tuple[list[Array], dict[str, Array]]:
    """Returns three real recordings to fit on, and the others to score on."""
    paths = sorted((data / "events" / "ball_dvxplorer").glob("*.h5"))
    recordings = {path.name: events for path in paths if len(events := nd.read_events(path))}
    return [recordings.pop(name) for name in list(recordings)[::3]], recordings


def ball_error(program: nd.Program, events: Array) -> float:
    x = program.frames(events)[None]
    middles = events["t"][0] // 1000 * 1000 + 1000 * np.arange(x.shape[1]) + 500
    return np.sqrt(np.nanmean((program.run(x).output[0] - median_positions(events, middles)) ** 2))


def regressor(data: Path, runs: Path) -> None:
    seen, recordings = ball_recordings(data)
    program = nd.compile("regressor")
    fitted, seconds = fit(program, seen, budget=BOARD)
    print(f"{linked(program)} became {linked(fitted)} in {seconds} s")
    fitted.export("c", folder := runs / "firmware")
    print_header("recording", "RMSE before", "after", "instructions a step, mean", "worst")
    rows = []
    for name, events in recordings.items():
        x = program.frames(events)[None]
        errors = [ball_error(each, events) for each in (program, fitted)]
        _, raw, _ = board.run_recording(folder, events, BALL_SENSOR, "-DSTEP_COSTS")
        costs = np.fromfile(folder / "costs.bin", np.uint32)
        np.testing.assert_array_equal(raw, fitted.run(x).raw[0])
        rows.append(errors)
        print_row(name, *(f"{each:.4f}" for each in errors), round(costs.mean()), costs.max())
    print_row("mean", *(f"{each:.4f}" for each in np.mean(rows, axis=0)))


def stock(data: Path, runs: Path) -> None:
    program, training, testing = shipped("regressor", 1000)
    fitted, seconds = fit(program, training, target="loihi2-stock", budget={"cores": 12})
    print_header("stock regressor", "cores", "RMSE", "seconds")
    for name, each in ("whole", nd.compile("regressor", target="loihi2-stock")), ("fitted", fitted):
        cores = each.target.mapping(each.integers, each.weight_bits).cores
        print_row(name, cores, score(each, testing), seconds * (each is fitted))


def pets(data: Path, runs: Path) -> None:
    boxes = data / "labelled" / "oxford_pets_all" / "boxes.csv"
    recipe = load_recipe("localizer-photographs", data=boxes)
    x, test = np.stack([each for each, _ in load_samples(recipe, True)]), (boxes,)
    program = nd.compile("pet-localizer", calibrate=boxes)
    print_header("times less than the twin, asked", "had", "mIoU", "seconds")
    whole = nd.energy(program, boxes)
    print_row("not fitted", f"{whole.ratio:.1f}", score(program, *test), 0)
    for times in 45, 30:
        fitted, seconds = fit(program, x, budget={"paper_pj": whole.ann_pj / times})
        print_row(times, f"{nd.energy(fitted, boxes).ratio:.1f}", score(fitted, *test), seconds)


PARTS = speech, pruning, recurrent, convolutional, nmnist, localizer, regressor, stock, pets

if __name__ == "__main__":
    logging.getLogger("neurodeploy").setLevel(logging.ERROR)
    for part in PARTS:
        if part.__name__ in (sys.argv[3:] or [part.__name__]):
            part(Path(sys.argv[1]), Path(sys.argv[2]))
