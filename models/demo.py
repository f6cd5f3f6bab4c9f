"""Both reference models from snnTorch to Lava, C and a stream, and one into a microcontroller."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from neurodeploy.compiler import compile
from neurodeploy.evaluation.energy import energy
from neurodeploy.evaluation.validation import Validation, check_backend, validate
from neurodeploy.events.arrays import EVENT
from neurodeploy.files import PathLike, filling, writing
from neurodeploy.finetuning import finetune
from neurodeploy.models import generators
from neurodeploy.models.checkpoint import load_model
from neurodeploy.models.datasets import load_samples
from neurodeploy.models.recipe import Recipe
from neurodeploy.models.training import baseline
from neurodeploy.program import Program, load
from neurodeploy.streaming.pacing import Runner
from neurodeploy.targets.c.footprint import needs
from neurodeploy.targets.c.session import find_compiler
from neurodeploy.targets.lava.environment import can_run

SAMPLES = {"regressor": 64, "localizer": 500}
CALIBRATION = {"regressor": 32, "localizer": 128}
FILES = [name + end for name in SAMPLES for end in (".ndp", ".nir", "-test.npz", "-events.npy")]
FITTED, BOARD = "regressor-fitted", {"flash": 512e3, "ram": 128e3}
TRAINING = "regressor-train.npz"
FITTING_SAMPLES, FITTING_EPOCHS = 96, 1  # These are few, to keep the demo short.
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Demonstrated:
    model: str
    validation: Validation
    baseline: float
    energy_pj: float
    streamed_steps: int
    real_time_factor: float
    c_is_identical: bool | None  # None where there is no compiler
    flash_bytes: int
    ram_bytes: int


def demo(out: PathLike) -> list[Demonstrated]:
    """Leaves, for each model, its program, its NIR graph, its C, held-out data and a recording.

    It ends with the regressor fitted to a microcontroller: its training data, program and C.
    """
    with filling(out, [*FILES, TRAINING, f"{FITTED}.ndp"], _is_in_a_demo) as folder:
        results = [_demonstrate(_compiled(name, folder), name, name, folder) for name in SAMPLES]
        log.info("The regressor: fitting it to a microcontroller")
        _save(load_samples(_recipe("regressor", FITTING_SAMPLES), train=True), folder / TRAINING)
        regressor = load(folder / "regressor.ndp")
        fitted = finetune(regressor, folder / TRAINING, budget=BOARD, epochs=FITTING_EPOCHS)
        return [*results, _demonstrate(fitted, FITTED, "regressor", folder)]


def _is_in_a_demo(path: Path) -> bool:
    return path.name in FILES and all(path.with_name(name).exists() for name in FILES)


def _recipe(model: str, train_samples: int) -> Recipe:
    return replace(load_model(model)[1], train_samples=train_samples, test_samples=SAMPLES[model])


def _compiled(model: str, folder: Path) -> Program:
    """Returns the model's program, and writes its NIR graph, its test data and a recording."""
    log.info("The %s: compiling from snnTorch", model)
    recipe = _recipe(model, CALIBRATION[model])
    program = compile(model, calibrate=load_samples(recipe, train=True))
    program.export("nir", folder / f"{model}.nir")
    _save(load_samples(recipe, train=False), folder / f"{model}-test.npz")
    with writing(folder / f"{model}-events.npy") as partial:
        np.save(partial, _recording(program, model))
    return program


def _save(samples: Iterable[tuple[np.ndarray, np.ndarray]], path: Path) -> None:
    frames, labels = zip(*samples, strict=True)
    with writing(path) as partial:
        np.savez_compressed(partial, x=np.array(frames, np.uint8), y=np.array(labels))


def _demonstrate(program: Program, name: str, model: str, folder: Path) -> Demonstrated:
    """Saves the program and its C under the name, and runs it on the model's files."""
    program.save(folder / f"{name}.ndp")
    program.export("c", folder / f"{name}-c", name=model)
    log.info("The %s: validating", name)
    with np.load(folder / f"{model}-test.npz") as test:
        x, y = test["x"], test["y"]
    lava: Any = {"backend": "lava", "backend_samples": 2} if can_run() else {}
    result = validate(program, x, y, **lava)
    runner = Runner(program.stream())
    for _ in runner.run(iter([np.load(folder / f"{model}-events.npy")])):
        pass
    streamed, sizes = runner.summary(), needs(program.integers, program.settings)
    return Demonstrated(
        name,
        result,
        baseline(_recipe(model, CALIBRATION[model])),
        energy(program, x, limit=16).counted_pj,
        streamed.steps,
        streamed.real_time_factor,
        check_backend(program, x[:2], "c").identical if find_compiler() else None,
        sizes["flash"][0],
        sizes["ram"][0],
    )


def _recording(program: Program, name: str) -> np.ndarray:
    """Returns the events of a ball for two seconds, or of twenty new scenes in a row."""
    if name == "regressor":
        return generators.bouncing_ball((2, 0), 2000)[0]
    scenes = [
        generators.scene_events((2, index), program.input_shape[-1])[0] for index in range(20)
    ]
    for index, events in enumerate(scenes):
        events["t"] += index * generators.SACCADES_US
    return np.concatenate(scenes, dtype=EVENT)
