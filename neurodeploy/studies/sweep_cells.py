"""One cell of a sweep: a model at one width and length, under one corruption."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from neurodeploy.compiler import build_program, calibration_samples
from neurodeploy.data.batches import Data
from neurodeploy.data.settings import Settings
from neurodeploy.data.tasks import Task, last_step_scores, pieces
from neurodeploy.errors import NeurodeployError
from neurodeploy.evaluation.energy import energy
from neurodeploy.events.arrays import ReadOptions
from neurodeploy.files import PathLike
from neurodeploy.frontend.sources import Source
from neurodeploy.ir import Array, Shape
from neurodeploy.passes.quantizer.calibration import Calibration
from neurodeploy.passes.weight_bits import with_bits
from neurodeploy.program import Program, data_for
from neurodeploy.sim.session import thread_count
from neurodeploy.sim.trace import Overflows
from neurodeploy.studies.corruptions import IMAGE_LEVELS, Corruption
from neurodeploy.studies.sweep_table import SweepRow, row_of


@dataclass(frozen=True)
class Twin:
    """An ANN that is fed the first program's data, and gives one answer for each sample."""

    path: PathLike
    run: Callable[[Array], Array]
    frame: Shape
    settings: Settings


@dataclass(frozen=True)
class Cell:
    program: str
    kind: str  # "fixed", "float" or "ann"
    weight_bits: int | None  # None for a program as it is
    steps: int | None
    corruption: str | None = None
    severity: int = 0


@dataclass
class Work:
    """What every cell needs. It travels whole to a cluster's workers."""

    programs: dict[str, Program]
    twins: dict[str, Twin]
    data: Any
    calibration: Any
    limit: int | None
    seed: int
    options: ReadOptions | None
    tasks: dict[str, Task] = field(default_factory=dict)  # one for all of a program's cells
    compiled: dict[Any, Program] = field(default_factory=dict)
    measured: dict[Any, tuple[list[Array], Calibration]] = field(default_factory=dict)

    def open(self, program: Program) -> Data:
        return data_for(program, self.data, None, self.options).limited(self.limit)

    def program_for(self, name: str) -> Program:
        """Returns the program whose settings prepare the data. A twin uses the first program's."""
        return self.programs.get(name) or next(iter(self.programs.values()))

    def task_for(self, name: str) -> Task:
        return self.tasks.get(name) or next(iter(self.tasks.values()))


def measure(work: Work, cell: Cell) -> SweepRow:
    if cell.kind == "ann":
        return _measure_ann(work, cell)
    program = _at_width(work, cell) if cell.kind == "fixed" else work.programs[cell.program]
    data, task = data_of(work, cell), work.tasks[cell.program]
    values, overflows, steps = [], Overflows(), 0
    with data.locating(program.integers.input):
        for x, y in pieces(data.batches(), program.integers):
            result = program.run_batch(x, "float" if cell.kind == "float" else "sim")
            # Labels for each step are cut with the input.
            labels = y[:, : x.shape[1]] if cell.steps and task.over == "each" else y
            values.append(task.scores(result.outputs[task.output], labels))
            overflows.add(result.overflows)
            steps = max(steps, x.shape[1])
    row = row_of(asdict(cell), task.metric, values) | {"steps": steps}
    if cell.kind == "fixed":
        used = energy(program, data, allow_overflow=True)
        costs = program.target.costs(
            program.integers, program.weight_bits, program.settings, ["flash", "cores"]
        )
        row |= {key: getattr(used, key) for key in ("counted_pj", "paper_pj", "ann_pj")}
        row |= {
            "weight_bits": program.weight_bits,
            "wraps": sum(overflows.wraps.values()),
            "overflow": bool(program.overflow_errors(overflows)),
            "flash": costs["flash"],
            "cores": costs.get("cores"),
        }
    return row


def _at_width(work: Work, cell: Cell) -> Program:
    """Returns the program at a cell's width. It is compiled again unless it was calibrated."""
    program = work.programs[cell.program]
    is_ready = cell.weight_bits == program.weight_bits and (program.calibrated or program.is_tuned)
    if work.calibration is None and (cell.weight_bits is None or is_ready):
        return program
    if (key := (cell.program, cell.weight_bits or program.weight_bits)) not in work.compiled:
        network, bits = with_bits(program.floats, program.target, cell.weight_bits, key[1])
        weights = (cell.program, *(projection for _, projection in network.projections()))
        if weights not in work.measured:  # The float network is the same at every width.
            given = work.data if work.calibration is None else work.calibration
            x = calibration_samples(network, program.settings, given, work.options) or []
            work.measured = {weights: (x, Calibration(network, x, thread_count(None)))}
        source = Source(network, program.settings)
        work.compiled = {key: build_program(source, program.target, bits, *work.measured[weights])}
    return work.compiled[key]


def _measure_ann(work: Work, cell: Cell) -> SweepRow:
    twin, metric = work.twins[cell.program], work.task_for(cell.program).metric
    values, steps = [], 0
    for x, y in data_of(work, cell).batches():
        boxes = twin.run(x.reshape(*x.shape[:2], *twin.frame))
        values.append(last_step_scores(metric, boxes[:, None], y))
        steps = x.shape[1]
    return row_of(asdict(cell), metric, values) | {"steps": steps}


def data_of(work: Work, cell: Cell) -> Data:
    program, steps = work.program_for(cell.program), cell.steps
    settings = program.settings
    if (twin := work.twins.get(cell.program)) and twin.settings.coding:  # it sees the image itself
        settings, steps = replace(settings, coding=twin.settings.coding), twin.settings.steps
    elif settings.fixed_steps and steps not in (None, settings.steps):
        raise NeurodeployError(f"{cell.program} always runs {settings.steps} steps. Drop --steps.")
    settings = replace(settings, steps=steps or settings.steps)
    data = work.open(replace(program, settings=settings))
    data.intake = replace(data.intake, cut_to=steps)
    if cell.corruption:
        binning = settings.binning
        frame, binary = (binning.frame, binning.binary) if binning else (program.input_shape, False)
        corrupt = Corruption(cell.corruption, cell.severity, work.seed, frame, binary)
        key = "corrupt_image" if cell.corruption in IMAGE_LEVELS else "corrupt_frames"
        data.intake = replace(data.intake, **{key: corrupt})  # type: ignore[arg-type]
    return data
