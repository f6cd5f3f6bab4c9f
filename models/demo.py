"""The whole route for both reference models: snnTorch, NIR, fixed point, Lava, C and a stream."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from neurodeploy.compiler import compile
from neurodeploy.evaluation.energy import energy
from neurodeploy.evaluation.validation import Validation, check_backend, validate
from neurodeploy.events.arrays import EVENT
from neurodeploy.files import PathLike, filling, writing
from neurodeploy.models import generators
from neurodeploy.models.checkpoint import load_model
from neurodeploy.models.datasets import load_samples
from neurodeploy.models.training import baseline
from neurodeploy.program import Program
from neurodeploy.streaming.pacing import Runner
from neurodeploy.targets.c.session import find_compiler
from neurodeploy.targets.lava.environment import can_run

SAMPLES = {"regressor": 64, "localizer": 500}
CALIBRATION = {"regressor": 32, "localizer": 128}
FILES = [name + end for name in SAMPLES for end in (".ndp", ".nir", "-test.npz", "-events.npy")]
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


def demo(out: PathLike) -> list[Demonstrated]:
    """Leaves, for each model, its program, its NIR graph, its C, held-out data and a recording."""
    with filling(out, FILES, _is_in_a_demo) as folder:
        return [_demonstrate(name, folder) for name in SAMPLES]


def _is_in_a_demo(path: Path) -> bool:
    return all(path.with_name(name).exists() for name in FILES)


def _demonstrate(name: str, folder: Path) -> Demonstrated:
    recipe = replace(
        load_model(name)[1], train_samples=CALIBRATION[name], test_samples=SAMPLES[name]
    )
    log.info("The %s: compiling from snnTorch", name)
    program = compile(name, calibrate=load_samples(recipe, train=True))
    program.save(folder / f"{name}.ndp")
    program.export("nir", folder / f"{name}.nir")
    program.export("c", folder / f"{name}-c", name=name)
    frames, labels = zip(*load_samples(recipe, train=False), strict=True)
    x, y = np.array(frames, np.uint8), np.array(labels)
    with writing(folder / f"{name}-test.npz") as partial:
        np.savez_compressed(partial, x=x, y=y)
    log.info("The %s: validating", name)
    lava: Any = {"backend": "lava", "backend_samples": 2} if can_run() else {}
    result = validate(program, x, y, **lava)
    events = _recording(program, name)
    with writing(folder / f"{name}-events.npy") as partial:
        np.save(partial, events)
    runner = Runner(program.stream())
    for _ in runner.run(iter([events])):
        pass
    streamed, used = runner.summary(), energy(program, x, limit=16)
    return Demonstrated(
        name,
        result,
        baseline(recipe),
        used.counted_pj,
        streamed.steps,
        streamed.real_time_factor,
        check_backend(program, x[:2], "c").identical if find_compiler() else None,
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
