"""neurodeploy validate"""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from neurodeploy.cli.common import (
    DataPath,
    Device,
    Json,
    JudgedOutput,
    Limit,
    Net,
    Scheduler,
    Threads,
    Weights,
    check_output,
    choices,
    reads_recordings,
    show,
)
from neurodeploy.errors import NeurodeployError


@reads_recordings
def validate(
    net: Net,
    data: DataPath,
    output: JudgedOutput = None,
    backend: Annotated[
        str, Option(help=f"Demand identical integers of: {choices('validate')}")
    ] = "sim",
    backend_samples: Annotated[int, Option(min=1, help="How many samples that back end runs.")] = 3,
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Write one self-contained page.")
    ] = None,
    tolerance: Annotated[
        float | None, Option(help="Points of accuracy, mIoU or R² (1), or else percent (5).")
    ] = None,
    metric: Annotated[
        str | None, Option(help="accuracy, rmse, r2, miou, or file.py:name of f(outputs, labels).")
    ] = None,
    higher_is_better: Annotated[
        bool | None, Option("--higher-is-better/--lower-is-better", help="Of your own metric.")
    ] = None,
    source: Annotated[
        str | None, Option(metavar="FILE.py:NAME", help="Compare with your own module too.")
    ] = None,
    weights: Weights = None,
    limit: Limit = None,
    threads: Threads = None,
    scheduler: Scheduler = None,
    device: Device = None,
    json: Json = False,
    options: Any = None,
) -> None:
    """Compare float and fixed point on the task metric. Exits 1 unless parity is shown."""
    from neurodeploy.data.usercode import is_reference, load_object
    from neurodeploy.evaluation import validation
    from neurodeploy.program import data_for, load
    from neurodeploy.reporting import validation_tables

    check_output(report, net, data, source, weights, metric)
    if weights and not source:
        raise NeurodeployError("--weights is for a module. Name it with --source model.py:Net.")
    if source:
        from neurodeploy.frontend.torch.source import load_module  # which loads PyTorch

        source = load_module(source, weights)
    program = load(net)
    result = validation.validate(
        program,
        data_for(program, data, None, options),
        output=output,
        backend=backend,
        metric=load_object(str(metric), call=False) if is_reference(metric) else metric,
        higher_is_better=higher_is_better,
        tolerance=tolerance,
        limit=limit,
        backend_samples=backend_samples,
        source=source,
        threads=threads,
        scheduler=scheduler,
        device=device,
    )
    result.about["model"] = f"{net.name}: {result.about['model']}"
    if report:
        result.report(report)
    verdict = result.headline.split()[-1].upper()
    shown = [validation_tables.layer_errors(result), *validation_tables.parity(result)]
    show(json, result.to_dict(), shown, [*result.notes, *result.failures, result.summary, verdict])
    raise typer.Exit(int(not result.passed))
