"""The accuracy figures of docs/models.md and docs/parity.md. Training takes over an hour, once.

python benchmarks/accuracy.py [RUNS_FOLDER]
"""

import logging
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.stats import ttest_1samp
from timing import print_header, print_row
from workloads import DATA

import neurodeploy as nd
from neurodeploy.data.tasks import MIOU, last_step_scores
from neurodeploy.ir import Array
from neurodeploy.models.checkpoint import SHIPPED, load_model
from neurodeploy.models.datasets import load_samples
from neurodeploy.models.generators import BALL_SENSOR
from neurodeploy.models.recipe import load_recipe
from neurodeploy.models.training import baseline, train
from neurodeploy.program import data_for

WINDOW_US, MIN_EVENTS = 5000, 300
TUNING_SAMPLES = {"regressor": 1000, "localizer": 4000}


def held_out(label: str, path: Path | str, bits: int = 8) -> None:
    recipe = load_model(path)[1]
    training, testing = load_samples(recipe, train=True), load_samples(recipe, train=False)
    program = nd.compile(path, calibrate=training, weight_bits=bits)
    result = nd.validate(program, testing)
    scores = baseline(recipe), result.float_score, result.fixed_score
    print_row(label, bits, len(testing), *(f"{each:.4g}" for each in scores), result.passed)
    if not result.passed and bits < 8:
        some = load_samples(replace(recipe, train_samples=TUNING_SAMPLES[recipe.model]), True)
        result = nd.validate(nd.finetune(program, some), testing)
        print_row(
            f"{label}, fine-tuned", bits, "", "", "", f"{result.fixed_score:.4g}", result.passed
        )


def median_positions(events: Array, times_us: Array) -> Array:
    """Of the events in the 5 ms around each time, from 0 to 1; NaN where they are too few."""
    ends = (events["t"].searchsorted(times_us + side * WINDOW_US // 2) for side in (-1, 1))
    places = np.stack([events["x"], events["y"]], axis=1) / BALL_SENSOR
    found = np.full((len(times_us), 2), np.nan)
    for index, (first, last) in enumerate(zip(*ends, strict=True)):
        if last - first >= MIN_EVENTS:
            found[index] = np.median(places[first:last], axis=0)
    return found


def real_balls() -> None:
    recipe = load_model("regressor")[1]
    program, rows = nd.compile("regressor", calibrate=load_samples(recipe, train=True)), []
    for path in sorted((DATA / "events" / "ball_dvxplorer").glob("*.h5")):
        if not len(events := nd.read_events(path)):
            continue
        frames = program.frames(events)[None]
        middles = events["t"][0] // 1000 * 1000 + 1000 * np.arange(frames.shape[1]) + 500
        wanted = median_positions(events, middles)
        answers = [0.5, *(program.run(frames, backend).output[0] for backend in ("float", "sim"))]
        rows.append([np.sqrt(np.nanmean((each - wanted) ** 2)) for each in answers])
        print_row(path.name, np.isfinite(wanted[:, 0]).sum(), *(f"{e:.4f}" for e in rows[-1]))
    print_row("mean", "", *(f"{each:.4f}" for each in np.mean(rows, axis=0)))


def nmnist() -> None:
    path = DATA / "nir" / "paper_cnn" / "cnn_sinabs.nir"
    options = {"bin": "1ms", "sensor": "34x34", "steps": 300, "reset": "zero"}
    data = data_for(nd.compile(path, **options), DATA / "labelled" / "nmnist")
    seen = data.part([i * len(data) // 32 for i in range(32)])
    rest = data.part([index for index in data.indices if index not in seen.indices])
    for bits in 8, 4, 3, 2:
        programs = (
            nd.compile(path, weight_bits=bits, calibrate=x, **options) for x in (None, seen)
        )
        plain, calibrated = (nd.validate(program, rest) for program in programs)
        scores = plain.float_score, plain.fixed_score, calibrated.fixed_score
        print_row(bits, *(f"{each:.2f}" for each in scores))


def pets(runs: Path) -> None:
    boxes = DATA / "labelled" / "oxford_pets_all" / "boxes.csv"
    filmed = load_recipe("localizer-saccades", data=boxes)
    models = {
        "pet-localizer": load_recipe("localizer-photographs", data=boxes),
        train(filmed, runs / "saccades").path: filmed,
    }
    print_header("model", "always the mean", "float", "8 bits", "4 bits")
    for path, recipe in models.items():
        known, testing = (load_samples(recipe, each) for each in (True, False))
        wanted, calibrate = np.stack([y for _, y in testing]), boxes if recipe.coding else known
        x, scores = np.stack([frames for frames, _ in testing]), []
        for bits in 8, 4:
            program = nd.compile(path, target="loihi2-stock", calibrate=calibrate, weight_bits=bits)
            for backend in ("float", "sim")[bits < 8 :]:
                each = last_step_scores(MIOU, program.run(x, backend).output, wanted)
                low, high = ttest_1samp(each, 0).confidence_interval()
                scores.append(f"{each.mean():.2f} +/- {(high - low) / 2:.1f}")
        print_row(path, f"{baseline(recipe):.1f}", *scores)


def main(runs: Path) -> None:
    logging.getLogger("neurodeploy").setLevel(logging.ERROR)
    print_header("model", "bits", "samples", "always the mean", "float", "fixed point", "passed")
    for kind, recurrent in ("LIF", "false"), ("RLIF", "true"):
        for hidden in 50, 200, 500:
            recipe = load_recipe("regressor-small", [f"hidden={hidden}", f"recurrent={recurrent}"])
            path = str(SHIPPED / "regressor.safetensors")
            if recipe != load_model(path)[1]:
                path = train(recipe, runs / f"{kind}-{hidden}").path
            held_out(f"{kind} {hidden}", path)
    held_out("regressor", "regressor", 4)
    for bits in 8, 4:
        held_out("localizer", "localizer", bits)
    if not DATA.is_dir():
        raise SystemExit(f"The figures on real events were not run: they need {DATA}.")
    recipe = replace(load_recipe("localizer-digits"), path=str(DATA / "labelled" / "nmnist"))
    held_out("localizer on digits", train(recipe, runs / "digits").path)
    pets(runs)
    print_header("recording", "steps compared", "always the centre", "float", "fixed point")
    real_balls()
    print_header("N-MNIST CNN, bits", "float", "without calibration", "calibrated")
    nmnist()


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "runs"))
