"""neurodeploy sweep"""

from json import loads
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from neurodeploy.cli.common import (
    AllowOverflow,
    Device,
    Json,
    JudgedOutput,
    Limit,
    PlotFormat,
    Scheduler,
    check_output,
    integers,
    reads_recordings,
    show,
)
from neurodeploy.errors import NeurodeployError, Overflow, check_choice
from neurodeploy.files import check_ours


@reads_recordings
def sweep(
    inputs: Annotated[
        list[str],
        Argument(metavar="NET.ndp... DATA", help="One or more programs, then labelled data."),
    ],
    out: Annotated[
        Path, Option("-o", "--out", metavar="FILE.csv", help="A .json and a figure go beside it.")
    ],
    weight_bits: Annotated[
        str | None, Option(help="Such as 8,4. By default, each program's own.")
    ] = None,
    steps: Annotated[str | None, Option(help="Such as 4,8.")] = None,
    corrupt: Annotated[
        list[str] | None, Option(help="Such as hot-pixels,background-activity.")
    ] = None,
    severity: Annotated[str, Option(help="Of each corruption.")] = "1,2,3,4,5",
    with_float: Annotated[bool, Option("--float", help="Add the float model.")] = False,
    ann: Annotated[list[Path] | None, Option(help="Add an ANN twin from `train`.")] = None,
    calibrate: Annotated[
        str | None, Option(metavar="DATA", help="For every width; by default, the data's inputs.")
    ] = None,
    output: JudgedOutput = None,
    metric: Annotated[str | None, Option(help="accuracy, rmse, r2 or miou.")] = None,
    seed: Annotated[int, Option(min=0)] = 0,
    limit: Limit = None,
    plot_format: PlotFormat = "png",
    scheduler: Scheduler = None,
    device: Device = None,
    allow_overflow: AllowOverflow = False,
    json: Json = False,
    options: Any = None,
) -> None:
    """Score a grid of programs, weight widths, step counts and corruptions. It resumes."""
    from neurodeploy.studies import sweeps
    from neurodeploy.studies.sweep_table import PLOT_FORMATS

    if len(inputs) < 2:
        raise NeurodeployError("sweep needs at least one program, and then the data.")
    check_output(out, *inputs, calibrate, *ann or [])
    check_choice(plot_format, "--plot-format", PLOT_FORMATS)
    _check_beside(out, plot_format)
    grid = sweeps.Grid(
        inputs[:-1],
        integers(weight_bits, "--weight-bits"),
        integers(steps, "--steps"),
        [name.strip() for each in corrupt or [] for name in each.split(",")],
        integers(severity, "--severity"),
        with_float=with_float,
        anns=[_twin(path) for path in ann or []],
        seed=seed,
    )
    try:
        rows = sweeps.sweep(
            grid,
            inputs[-1],
            out,
            calibrate=calibrate,
            output=output,
            metric=metric,
            limit=limit,
            scheduler=scheduler,
            device=device,
            allow_overflow=allow_overflow,
            read_options=options,
        )
    except Overflow as overflow:
        _present(overflow.result, out, plot_format, json)
        raise
    _present(rows, out, plot_format, json)


def _check_beside(out: Path, plot_format: str) -> None:
    """Refuses a .json or a figure beside the table, unless an earlier sweep wrote it."""
    from neurodeploy.reporting import plots

    def is_swept(path: Path) -> bool:
        row = loads(out.with_suffix(".json").read_text())[0]
        return "mean_drop" in row and (path.suffix == ".json" or plots.is_ours(path, row))

    endings = ".json", f".{plot_format}"
    if out.name and out.suffix not in endings:  # The sweep refuses such names itself.
        check_ours(map(out.with_suffix, endings), is_swept)


def _present(rows: list[dict[str, Any]], out: Path, plot_format: str, json: bool) -> None:
    from neurodeploy.reporting import plots, tables

    plots.save(plots.plot_sweep(rows), out.with_suffix(f".{plot_format}"), rows[0]["command"])
    hidden = {"samples", "metric", "paper_pj", "ann_pj", "command", "data", "seed", "version"}
    hidden |= {key for key in rows[0] if key != "score" and not any(row[key] for row in rows)}
    shown = [{key: each for key, each in row.items() if key not in hidden} for row in rows]
    show(json, rows, [tables.of_rows(f"Wrote {out}", shown)])


def _twin(path: Path) -> Any:
    from neurodeploy.models.checkpoint import load_twin  # which loads PyTorch

    return load_twin(path)
