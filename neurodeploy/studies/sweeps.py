"""`sweep`: a grid of programs, weight widths, step counts and corruptions, scored cell by cell."""

from __future__ import annotations

import hashlib
import itertools
import json
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from neurodeploy.errors import NeurodeployError, Overflow
from neurodeploy.evaluation.cluster import spread_out
from neurodeploy.evaluation.metrics import tasks_for
from neurodeploy.events.arrays import ReadOptions
from neurodeploy.files import PathLike, as_path, make_folder, reading, writing
from neurodeploy.passes.weight_bits import checked_bits
from neurodeploy.program import data_for, load
from neurodeploy.sim.session import on_device
from neurodeploy.studies.corruptions import Corruption
from neurodeploy.studies.sweep_cells import Cell, Twin, Work, data_of, measure
from neurodeploy.studies.sweep_table import COLUMNS, PLOT_FORMATS, SweepRow, compared, write_results
from neurodeploy.support.history import Provenance, chosen, command
from neurodeploy.support.progress import progress, track
from neurodeploy.version import __version__

log = logging.getLogger(__name__)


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

    @property
    def options(self) -> dict[str, Any]:
        """Returns the options of the command that asks for it."""
        given = {
            "weight_bits": self.weight_bits,
            "steps": self.steps,
            "corrupt": self.corruptions,
            "severity": self.corruptions and self.severities,
            "float": self.with_float,
            "ann": [str(each.path) for each in self.anns],
            "seed": self.seed,
        }
        return {name: value for name, value in given.items() if value}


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
    device: Any = None,
    allow_overflow: bool = False,
    read_options: ReadOptions | None = None,
) -> list[SweepRow]:
    """Writes `out` (CSV), and beside it .json. Finished cells are kept in a .cells folder.

    Every width is calibrated: on `calibrate`, or else on the data's inputs. If an overflow has
    changed a cell, the Overflow that is raised carries the rows.
    """
    line = command("sweep", *grid.programs, data, **grid.options, **chosen(sweep, locals()))
    out = as_path(out)
    if out.suffix in (".json", ".cells", ".ndp", *(f".{each}" for each in PLOT_FORMATS)):
        raise NeurodeployError(f"-o is {out}. Name the table FILE.csv; the rest go beside it.")
    programs = {str(each): load(each) for each in grid.programs}
    twins = {str(each.path): each for each in grid.anns}
    work = Work(programs, twins, data, calibrate, limit, grid.seed, read_options)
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
    with on_device(device, scheduler):
        results = spread_out(
            measure, work, [cells[index] for index in missing], scheduler if missing else None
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
    names = _without_private_folders([*programs, *twins])
    rows = [{key: row.get(key) for key in COLUMNS} for row in compared(rows)]
    made = Provenance(line, work.open(work.program_for("")).described(), grid.seed)
    rows = [row | {"program": names[row["program"]]} | vars(made) for row in rows]
    write_results(rows, out)
    if not allow_overflow and (overflowed := sum(bool(row["overflow"]) for row in rows)):
        raise Overflow(
            f"In {overflowed} of the {len(rows)} cells, a state overflowed and changed the "
            f"result. {out} marks them under 'overflow'. Give --calibrate data that is as strong "
            "and long as theirs, or --allow-overflow.",
            rows,
        )
    return rows


def _without_private_folders(paths: list[str]) -> dict[str, str]:
    """Returns the paths as they are, or if any leaves this folder, from the one that they share."""
    if not any(os.path.isabs(each) or each.startswith(("..", "~")) for each in paths):
        return dict(zip(paths, paths, strict=True))
    whole = {each: as_path(each).resolve() for each in paths}
    shared = os.path.commonpath([each.parent for each in whole.values()])
    return {given: str(path.relative_to(shared)) for given, path in whole.items()}


def _cells(grid: Grid, work: Work) -> list[Cell]:
    noises = [(None, 0), *itertools.product(grid.corruptions, grid.severities)]
    for name, severity in noises[1:]:
        Corruption(str(name), severity)
    models: list[tuple[str, str, int | None]] = []
    for name, program in work.programs.items():
        widths: list[int | None] = [checked_bits(program.target, bits) for bits in grid.weight_bits]
        if grid.with_fixed:
            models += [(name, "fixed", bits) for bits in widths or [None]]
        if grid.with_float:
            models.append((name, "float", None))
    models += [(name, "ann", None) for name in work.twins]
    steps: Sequence[int | None] = grid.steps or [None]
    return list(
        dict.fromkeys(
            Cell(*m, count, *noise) for m, count, noise in itertools.product(models, steps, noises)
        )
    )


def _rehearse(work: Work, cells: list[Cell], output: int | str | None, metric: str | None) -> None:
    """Chooses each program's task, and refuses now what a later cell would."""
    for name, program in work.programs.items():
        data = work.open(program)
        with data.locating(program.integers.input):
            tasks = tasks_for(program, data, metric, output=output)
        if not tasks:
            raise NeurodeployError("A sweep scores the task metric, so its data needs labels.")
        work.tasks[name] = tasks[0]
    if len(metrics := {task.metric.name for task in work.tasks.values()}) > 1:
        raise NeurodeployError(
            f"The programs are scored by {' and '.join(sorted(metrics))}, which cannot be "
            "compared. Give --metric, or sweep them apart."
        )
    for name, twin in work.twins.items():
        if np.prod(twin.frame) != (program := work.program_for(name)).integers.input.size:
            raise NeurodeployError(
                f"{name} is no ANN twin for an input of shape {program.input_shape}."
            )
    most = max(cell.steps or 0 for cell in cells)
    for cell in {(c.program, c.steps, c.corruption): c for c in cells}.values():
        data = data_of(work, cell)
        for _ in data.limited(None if cell.steps == most and not cell.corruption else 1).batches():
            pass


def _fingerprint(work: Work, name: str) -> str:
    """Returns a digest of all that a cell depends on, so that a changed one is run again."""
    task = work.task_for(name)
    choices = __version__, COLUMNS, work.seed, task.output, task.metric.name
    with reading(name, "a program or a trained model") as path:
        digest = hashlib.sha256(path.read_bytes() + repr(choices).encode())
    program = work.program_for(name)
    sets = [work.open(program)]
    if work.calibration is not None:
        sets.append(data_for(program, work.calibration, None, work.options, "train"))
    for x, y in (batch for data in sets for batch in data.batches()):
        digest.update(np.ascontiguousarray(x).data)
        digest.update(b"" if y is None else y.tobytes())
    return digest.hexdigest()
