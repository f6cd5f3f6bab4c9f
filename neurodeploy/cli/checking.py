"""validate, energy and sweep."""

import re
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from neurodeploy.cli.common import (
    Chip,
    Columns,
    DataPath,
    Dataset,
    Json,
    Limit,
    Net,
    Scheduler,
    Sensor,
    Threads,
    TimeUnit,
    Weights,
    check_output,
    integers,
    show,
)
from neurodeploy.errors import NeurodeployError


def validate(
    net: Net,
    data: DataPath,
    backend: Annotated[
        str, Option(help="Also demand identical integers of: reference, lava, onnx or netx.")
    ] = "sim",
    backend_samples: Annotated[int, Option(min=1, help="How many samples that back end runs.")] = 3,
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Write one self-contained page.")
    ] = None,
    tolerance: Annotated[
        float | None, Option(help="Points of accuracy or mIoU (1), or else percent (5).")
    ] = None,
    metric: Annotated[
        str | None, Option(help="accuracy, rmse, miou, or file.py:name of f(outputs, labels).")
    ] = None,
    lower_is_better: Annotated[
        bool, Option("--lower-is-better", help="Of your own metric.")
    ] = False,
    source: Annotated[
        str | None, Option(metavar="FILE.py:NAME", help="Compare with your own module too.")
    ] = None,
    weights: Weights = None,
    limit: Limit = None,
    threads: Threads = None,
    scheduler: Scheduler = None,
    sensor: Sensor = None,
    time_unit: TimeUnit = None,
    columns: Columns = None,
    dataset: Dataset = None,
    chip: Chip = None,
    json: Json = False,
) -> None:
    """Compare float and fixed point on the task metric. Exits 1 if parity fails."""
    from neurodeploy.compiler import load_module
    from neurodeploy.data.usercode import is_reference, load_object
    from neurodeploy.evaluation import validation
    from neurodeploy.evaluation.scoring import data_for
    from neurodeploy.events.arrays import ReadOptions, parse_size
    from neurodeploy.program import load
    from neurodeploy.reporting import tables

    check_output(report, net, data)
    if weights and not source:
        raise NeurodeployError("--weights is for a module. Name it with --source model.py:Net.")
    program, options = load(net), ReadOptions(time_unit, columns, dataset, chip)
    result = validation.validate(
        program,
        data_for(program, data, None, options, parse_size(sensor, "--sensor")),
        backend=backend,
        metric=load_object(str(metric), call=False) if is_reference(metric) else metric,
        higher_is_better=not lower_is_better,
        tolerance=tolerance,
        limit=limit,
        backend_samples=backend_samples,
        source=load_module(source, weights) if source else None,
        threads=threads,
        scheduler=scheduler,
    )
    if report:
        result.report(report)
    lines = [*result.notes, *result.failures, "PASSED" if result.passed else "FAILED"]
    show(json, result.to_dict(), [tables.layer_errors(result), tables.parity(result)], lines)
    raise typer.Exit(int(not result.passed))


def energy(
    net: Net,
    data: DataPath,
    prices: Annotated[
        str, Option(help="Of the counted model: float32, integer (both 45 nm) or target.")
    ] = "float32",
    budget: Annotated[
        str | None, Option(help="Exit 1 if a sample's counted energy is above it, such as 5uJ.")
    ] = None,
    limit: Limit = None,
    threads: Threads = None,
    sensor: Sensor = None,
    time_unit: TimeUnit = None,
    columns: Columns = None,
    dataset: Dataset = None,
    chip: Chip = None,
    json: Json = False,
) -> None:
    """Estimate the energy of one sample from the operations that it takes."""
    from neurodeploy.evaluation import energy
    from neurodeploy.evaluation.scoring import data_for
    from neurodeploy.events.arrays import ReadOptions, parse_size
    from neurodeploy.program import load
    from neurodeploy.reporting import tables

    most_pj = float("inf") if budget is None else _picojoules(budget)
    program, options = load(net), ReadOptions(time_unit, columns, dataset, chip)
    samples = data_for(program, data, None, options, parse_size(sensor, "--sensor"))
    used = energy.energy(program, samples, prices=prices, limit=limit, threads=threads)
    over = used.counted_pj > most_pj
    lines = used.assumptions + [f"Over the budget of {budget}."] * over
    show(
        json,
        vars(used) | {"over_budget": over},
        [tables.layer_energy(used), tables.total_energy(used)],
        lines,
    )
    raise typer.Exit(int(over))


def _picojoules(text: str) -> float:
    units = {"pj": 1, "nj": 1e3, "uj": 1e6, "\u03bcj": 1e6, "mj": 1e9, "j": 1e12, "": 1}
    found = re.fullmatch(r"(\d+\.?\d*(?:e[-+]?\d+)?) *(\w*)", text.strip().casefold())
    if not found or found[2] not in units:
        raise NeurodeployError(
            f"--budget is '{text}'. Give picojoules, or a unit: 300nJ, 5uJ, 2mJ."
        )
    return float(found[1]) * units[found[2]]


def sweep(
    inputs: Annotated[
        list[str],
        Argument(metavar="NET.ndp... DATA", help="One or more programs, then labelled data."),
    ],
    out: Annotated[
        Path, Option("-o", "--out", metavar="FILE.csv", help="A .json and a .png go beside it.")
    ],
    weight_bits: Annotated[
        str | None, Option(help="Such as 8,4. By default, each program's own.")
    ] = None,
    steps: Annotated[str | None, Option(help="Such as 4,8.")] = None,
    corrupt: Annotated[
        list[str] | None, Option(help="Such as hot-pixels,background-activity.")
    ] = None,
    severity: Annotated[str, Option()] = "1,2,3,4,5",
    with_float: Annotated[bool, Option("--float", help="Add the float model.")] = False,
    ann: Annotated[list[Path] | None, Option(help="Add an ANN twin from `train`.")] = None,
    calibrate: Annotated[
        str | None, Option(metavar="DATA", help="For other widths; by default, the data's inputs.")
    ] = None,
    seed: Annotated[int, Option(min=0)] = 0,
    limit: Limit = None,
    scheduler: Scheduler = None,
    json: Json = False,
) -> None:
    """Score a grid of programs, weight widths, step counts and corruptions. It resumes."""
    from neurodeploy.evaluation import sweeps
    from neurodeploy.reporting import tables

    if len(inputs) < 2:
        raise NeurodeployError("sweep needs at least one program, and then the data.")
    check_output(out, *inputs)
    grid = sweeps.Grid(
        inputs[:-1],
        integers(weight_bits, "--weight-bits"),
        integers(steps, "--steps"),
        [name.strip() for each in corrupt or [] for name in each.split(",")],
        integers(severity, "--severity"),
        with_float=with_float,
        anns=ann or [],
        seed=seed,
    )
    rows = sweeps.sweep(
        grid, inputs[-1], out, calibrate=calibrate, limit=limit, scheduler=scheduler
    )
    hidden = ("samples", "metric", "paper_pj", "ann_pj")
    shown = [{key: each for key, each in row.items() if key not in hidden} for row in rows]
    show(json, rows, [tables.of_rows(f"Wrote {out}", shown)])
