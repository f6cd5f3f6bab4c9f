"""`sweep`: a grid of programs, weight widths, step counts and corruptions, scored cell by cell."""

from __future__ import annotations

import csv
import hashlib
import itertools
import json
import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from neurodeploy import __version__
from neurodeploy.compiler import build_program, calibration_samples, checked_bits
from neurodeploy.data.batches import Data
from neurodeploy.data.settings import Settings
from neurodeploy.data.tasks import Metric, Task, pieces
from neurodeploy.errors import NeurodeployError, Overflow
from neurodeploy.evaluation.cluster import spread_out
from neurodeploy.evaluation.corruptions import IMAGE_LEVELS, Corruption, relative_drop
from neurodeploy.evaluation.energy import energy
from neurodeploy.evaluation.intervals import Graded, YesOrNo, paired
from neurodeploy.evaluation.metrics import task_for
from neurodeploy.events.arrays import ReadOptions
from neurodeploy.events.delimited import as_text
from neurodeploy.files import PathLike, make_folder, reading, writing
from neurodeploy.frontend.sources import Source
from neurodeploy.ir import Array, Shape
from neurodeploy.program import Program, data_for, load
from neurodeploy.sim.trace import Overflows
from neurodeploy.support.progress import progress, track
from neurodeploy.targets.loihi.cores import map_cores

Row = dict[str, Any]
COLUMNS = [
    "program",
    "kind",
    "weight_bits",
    "steps",
    "corruption",
    "severity",
    "samples",
    "metric",
    "score",
    "margin",
    "drop",
    "mean_drop",
    "mean_drop_margin",
    "counted_pj",
    "paper_pj",
    "ann_pj",
    "cores",
    "wraps",
    "overflow",
    "pareto",
]
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Twin:
    """An ANN that is fed the first program's data, and gives one answer for each sample."""

    path: PathLike
    run: Callable[[Array], Array]
    frame: Shape
    settings: Settings


@dataclass(frozen=True)
class Grid:
    programs: Sequence[PathLike]
    weight_bits: Sequence[int] = ()  # by default, each program's own
    steps: Sequence[int] = ()
    corruptions: Sequence[str] = ()
    severities: Sequence[int] = (1, 2, 3, 4, 5)
    with_fixed: bool = True
    with_float: bool = False
    anns: Sequence[Twin] = ()
    seed: int = 0


@dataclass(frozen=True)
class Cell:
    program: str
    kind: str  # "fixed", "float" or "ann"
    weight_bits: int | None  # None for a program as it is
    steps: int | None
    corruption: str | None = None
    severity: int = 0


@dataclass
class _Work:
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

    def open(self, program: Program) -> Data:
        return data_for(program, self.data, None, self.options).limited(self.limit)


@progress("Sweeping")
def sweep(
    grid: Grid,
    data: Any,
    out: PathLike,
    *,
    calibrate: Any = None,
    output: int | str | None = None,
    metric: str | None = None,
    limit: int | None = None,
    scheduler: str | None = None,
    allow_overflow: bool = False,
    read_options: ReadOptions | None = None,
) -> list[Row]:
    """Writes `out` (CSV), and beside it .json. Finished cells are kept in a .cells folder.

    Every width is calibrated: on `calibrate`, or else on the data's inputs. If an overflow has
    changed a cell, the Overflow that is raised carries the rows.
    """
    out = Path(out)
    if out.suffix in (".json", ".png", ".cells", ".ndp"):
        raise NeurodeployError(f"-o is {out}. Name the table FILE.csv; the rest go beside it.")
    programs = {str(each): load(each) for each in grid.programs}
    twins = {str(each.path): each for each in grid.anns}
    work = _Work(programs, twins, data, calibrate, limit, grid.seed, read_options)
    cells = _cells(grid, work)
    _rehearse(work, cells, output, metric)
    folder = make_folder(out.with_suffix(".cells"))
    fingerprint = cache(lambda name: _fingerprint(work, name))
    paths = [
        folder
        / f"{hashlib.sha256(repr((fingerprint(c.program), c)).encode()).hexdigest()[:32]}.json"
        for c in cells
    ]
    missing = [index for index, path in enumerate(paths) if not path.exists()]
    if len(missing) < len(cells):
        log.info("Resuming: %d of %d cells are done", len(cells) - len(missing), len(cells))
    results = spread_out(
        _measure, work, [cells[index] for index in missing], scheduler if missing else None
    )
    for done, (index, row) in enumerate(
        track(results, "cell", len(missing)), len(cells) - len(missing) + 1
    ):
        with writing(paths[missing[index]]) as partial:
            partial.write_text(json.dumps(row))
        log.info("Cell %d of %d: %s %.4g", done, len(cells), row["metric"], row["score"])
    rows = []
    for path in paths:
        with reading(path, "a sweep's finished cell (delete it to run it again)"):
            rows.append(json.loads(path.read_text()))
    rows = [{key: row.get(key) for key in COLUMNS} for row in _compared(rows)]
    _write(rows, out)
    if not allow_overflow and (spoiled := sum(bool(row["overflow"]) for row in rows)):
        raise Overflow(
            f"In {spoiled} of the {len(rows)} cells, the state left its 24 bits and changed the "
            f"result. {out} marks them under 'overflow'. Give --calibrate data that is as strong "
            "and long as theirs, or --allow-overflow.",
            rows,
        )
    return rows


def _cells(grid: Grid, work: _Work) -> list[Cell]:
    noises = [(None, 0), *itertools.product(grid.corruptions, grid.severities)]
    for name, severity in noises[1:]:
        Corruption(str(name), severity)
    models: list[tuple[str, str, int | None]] = []
    for name, program in work.programs.items():
        widths: list[int | None] = [checked_bits(program.target, bits) for bits in grid.weight_bits]
        models += [(name, "fixed", bits) for bits in widths or [None]] * grid.with_fixed
        models += [(name, "float", None)] * grid.with_float
    models += [(name, "ann", None) for name in work.twins]
    steps: Sequence[int | None] = grid.steps or [None]
    return list(
        dict.fromkeys(
            Cell(*m, count, *noise) for m, count, noise in itertools.product(models, steps, noises)
        )
    )


def _rehearse(work: _Work, cells: list[Cell], output: int | str | None, metric: str | None) -> None:
    """Choose each program's task, and refuse now what a later cell would."""
    for name, program in work.programs.items():
        data = work.open(program)
        with data.locating(program.graph.input):
            task = task_for(program, data, metric, output=output)
        if task is None:
            raise NeurodeployError("A sweep scores the task metric, so its data needs labels.")
        work.tasks[name] = task
    if len(metrics := {task.metric.name for task in work.tasks.values()}) > 1:
        raise NeurodeployError(
            f"The programs are scored by {' and '.join(sorted(metrics))}, which cannot be "
            "compared. Give --metric, or sweep them apart."
        )
    for name, twin in work.twins.items():
        if np.prod(twin.frame) != (program := _program_for(work, name)).graph.input.size:
            raise NeurodeployError(
                f"{name} is no ANN twin for an input of shape {program.input_shape}."
            )
    most = max(cell.steps or 0 for cell in cells)
    for cell in {(c.program, c.steps, c.corruption): c for c in cells}.values():
        data = _data(work, cell)
        for _ in data.limited(None if cell.steps == most and not cell.corruption else 1).batches():
            pass


def _program_for(work: _Work, name: str) -> Program:
    return work.programs.get(name) or next(iter(work.programs.values()))


def _task_for(work: _Work, name: str) -> Task:
    return work.tasks.get(name) or next(iter(work.tasks.values()))


def _fingerprint(work: _Work, name: str) -> str:
    """Of all that a cell depends on, so that a changed program or data set is run again."""
    task = _task_for(work, name)
    choices = __version__, COLUMNS, work.seed, task.output, task.metric.name
    with reading(name, "a program or a trained model") as path:
        digest = hashlib.sha256(path.read_bytes() + repr(choices).encode())
    program = _program_for(work, name)
    sets = [work.open(program)]
    if work.calibration is not None:
        sets.append(data_for(program, work.calibration, None, work.options, "train"))
    for x, y in (batch for data in sets for batch in data.batches()):
        digest.update(np.ascontiguousarray(x).data)
        digest.update(b"" if y is None else y.tobytes())
    return digest.hexdigest()


def _measure(work: _Work, cell: Cell) -> Row:
    if cell.kind == "ann":
        return _measure_ann(work, cell)
    program = _at_width(work, cell) if cell.kind == "fixed" else work.programs[cell.program]
    data, task = _data(work, cell), work.tasks[cell.program]
    values, overflows, steps = [], Overflows(), 0
    with data.locating(program.graph.input):
        for x, y in pieces(data.batches(), program.graph):
            result = program.run_batch(x, "float" if cell.kind == "float" else "sim")
            values.append(task.values(result.outputs[task.output], _until(y, x.shape[1], cell)))
            overflows.add(result.overflows)
            steps = max(steps, x.shape[1])
    row = _row(cell, task.metric, values) | {"steps": steps}
    if cell.kind == "fixed":
        used, limits = energy(program, data, allow_overflow=True), program.target.cores
        row |= {key: getattr(used, key) for key in ("counted_pj", "paper_pj", "ann_pj")}
        row |= {
            "weight_bits": program.weight_bits,
            "wraps": sum(overflows.wraps.values()),
            "overflow": bool(program.overflow_errors(overflows)),
            "cores": limits and map_cores(program.graph, limits, program.weight_bits).cores,
        }
    return row


def _at_width(work: _Work, cell: Cell) -> Program:
    """The program itself stands for its own width only if it is calibrated, as the others are."""
    program = work.programs[cell.program]
    is_ready = cell.weight_bits == program.weight_bits and (program.calibrated or program.tuned)
    if work.calibration is None and (cell.weight_bits is None or is_ready):
        return program
    if (key := (cell.program, cell.weight_bits or program.weight_bits)) not in work.compiled:
        source = Source(program.tuned or program.network, program.settings)
        given = work.data if work.calibration is None else work.calibration
        x = calibration_samples(source.network, source.settings, given, work.options)
        work.compiled = {key: build_program(source, program.target, key[1], x)}
    return work.compiled[key]


def _measure_ann(work: _Work, cell: Cell) -> Row:
    twin, metric = work.twins[cell.program], _task_for(work, cell.program).metric
    values, steps = [], 0
    for x, y in _data(work, cell).batches():
        boxes = twin.run(x.reshape(*x.shape[:2], *twin.frame))
        values.append(metric.per_sample(boxes[:, None], _until(y, x.shape[1], cell), True))
        steps = x.shape[1]
    return _row(cell, metric, values) | {"steps": steps}


def _until(y: Any, steps: int, cell: Cell) -> Any:
    """Labels for each step are cut with the input."""
    return y[:, :steps] if cell.steps and y.ndim > 2 else y


def _data(work: _Work, cell: Cell) -> Data:
    program, steps = _program_for(work, cell.program), cell.steps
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


def _row(cell: Cell, metric: Metric, values: list[np.ndarray]) -> Row:
    joined = np.concatenate(values)
    score, count = float(metric.score(joined)), len(joined)
    slope = score / (joined.mean() or 1) / (1 + metric.root)  # of the score, by the values' mean
    return asdict(cell) | {
        "metric": metric.name,
        "score": score,
        "margin": _margin(paired(metric, np.zeros_like(joined), joined), count),
        "higher": metric.higher_is_better,
        "samples": count,
        "shares": (joined * slope).tolist(),
    }


def _margin(change: Graded | YesOrNo, samples: int) -> float | None:
    """Half the width of its 95% interval."""
    return float(np.ptp(change.interval(samples))) / 2 if samples > 1 else None


def _compared(rows: list[Row]) -> list[Row]:
    """Add each cell's drop from its clean one, its corruption's mean drop, and the Pareto front."""

    def model(row: Row) -> tuple[Any, ...]:
        return row["program"], row["kind"], row["weight_bits"], row["steps"]

    def costs(row: Row) -> np.ndarray:
        return np.array(
            [-row["score"] if row["higher"] else row["score"], row["counted_pj"], row["cores"] or 0]
        )

    clean = {model(row): row for row in rows if not row["corruption"]}
    for row in rows:
        row["drop"] = relative_drop(clean[model(row)]["score"], row["score"], row["higher"])
    for row in rows:
        alike = [r for r in rows if (model(r), r["corruption"]) == (model(row), row["corruption"])]
        drops, base = [r["drop"] for r in alike], clean[model(row)]
        row["mean_drop"] = None if None in drops else float(np.mean(drops))
        if row["corruption"] and base["score"] and base["margin"] is not None:
            changes = np.mean([r["shares"] for r in alike], axis=0) - base["shares"]
            deviation = float(changes.std(ddof=1)) * 100 / abs(base["score"])
            row["mean_drop_margin"] = _margin(Graded(0, deviation, 0), len(changes))
        if row["kind"] == "fixed":  # among cells that face the same noise
            noise = row["corruption"], row["severity"]
            rivals = [
                costs(r)
                for r in rows
                if r.get("overflow") is False and (r["corruption"], r["severity"]) == noise
            ]
            row["pareto"] = not row["overflow"] and not any(
                (each <= costs(row)).all() and (each < costs(row)).any() for each in rivals
            )
    return rows


def write_table(rows: list[Row], path: Path) -> None:
    lines = [[as_text(v) if isinstance(v, str) else v for v in row.values()] for row in rows]
    with writing(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([list(rows[0]), *lines])


def _write(rows: list[Row], out: Path) -> None:
    write_table(rows, out)
    with writing(out.with_suffix(".json")) as partial:
        partial.write_text(json.dumps(rows, indent=2) + "\n")
