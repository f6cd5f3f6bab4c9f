"""A folder with the chip's specification, and a script that loads it onto a board."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from neurodeploy.errors import refuse_all
from neurodeploy.files import SIGNATURE, PathLike, as_path, check_ours, make_folder, writing
from neurodeploy.program import Program
from neurodeploy.sim.session import engine_of
from neurodeploy.support.wording import count_of
from neurodeploy.targets.inputs import feeding, lively_input
from neurodeploy.targets.sources import is_ours, write_all
from neurodeploy.targets.xylo.placement import Placement
from neurodeploy.targets.xylo.specification import reading, specification
from neurodeploy.targets.xylo.target import Xylo

SCRIPT = Path(__file__).with_name("folder") / "board.py"
USUAL_STEP_S = 0.001  # Rockpool's. It changes no integer.


def write_folder(program: Program, path: PathLike) -> list[str]:
    graph, chip, folder = program.integers, program.target, as_path(path)
    assert isinstance(chip, Xylo)
    refuse_all(chip.misfits(graph, program.weight_bits, program.settings))
    placement, binning = Placement(graph), program.settings.binning
    readings = [reading(placement, output.source) for output in graph.outputs]
    x, signals, _ = lively_input(graph, engine_of(graph))
    facts = {
        "about": SIGNATURE,
        "history": [*map(str, program.history)],
        "part": chip.part,
        "dt": (binning and binning.bin_us and binning.bin_us / 1e6) or graph.dt_s or USUAL_STEP_S,
        "outputs": [
            where._asdict() | {"factor": output.factor}
            for where, output in zip(readings, graph.outputs, strict=True)
        ],
        "selftest": {"x": x.tolist(), "outputs": [each.tolist() for each in signals]},
    }
    files = {"network.json": json.dumps(facts) + "\n", SCRIPT.name: SCRIPT.read_text("ascii")}

    # The specification has no room for a signature, so the file beside it answers for it.
    check_ours([folder / "specification.npz"], lambda _: is_ours(folder / "network.json"))
    make_folder(folder)
    arrays: dict[str, Any] = specification(graph, chip.reached, chip.read)
    with writing(folder / "specification.npz") as partial:  # It is replaced with the others.
        with partial.open("wb") as file:
            np.savez_compressed(file, **arrays)
        write_all(folder, files)

    notes = [
        f"On {chip.name} it takes {placement.neurons:,} of {chip.neurons:,} hidden neurons, and "
        f"{placement.output_neurons} of {chip.outputs} output neurons."
    ]
    for index, (where, output) in enumerate(zip(readings, graph.outputs, strict=True)):
        notes.append(
            f"Output {index} is {where.record} {where.start} to {where.stop - 1}, "
            f"{count_of(where.latency, 'step')} after its input. Multiply it "
            + output.explained("its factor in network.json")
        )
    notes += feeding(program.settings)
    return [*notes, f"No board was run. With one, python {folder / SCRIPT.name} checks it."]
