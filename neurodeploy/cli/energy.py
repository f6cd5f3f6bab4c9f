"""neurodeploy energy"""

from typing import Annotated, Any

import typer
from typer import Option

from neurodeploy.cli.common import (
    AllowOverflow,
    DataPath,
    Json,
    Limit,
    Net,
    Threads,
    reads_recordings,
    show,
)
from neurodeploy.errors import Overflow


@reads_recordings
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
    allow_overflow: AllowOverflow = False,
    json: Json = False,
    options: Any = None,
) -> None:
    """Estimate the energy of one sample from its operations, with NeuroBench's table."""
    from neurodeploy.evaluation import energy
    from neurodeploy.evaluation.resources import amount
    from neurodeploy.program import data_for, load
    from neurodeploy.reporting import energy_tables

    most_pj = float("inf") if budget is None else amount(budget, "energy_pj", "--budget")
    program = load(net)
    samples = data_for(program, data, None, options)
    used = energy.energy(
        program, samples, prices=prices, limit=limit, threads=threads, allow_overflow=True
    )
    errors = program.overflow_errors(used.overflows)
    over = used.counted_pj > most_pj
    lines = [*used.assumptions, f"Over the budget of {budget}."] if over else used.assumptions
    show(
        json,
        vars(used) | {"over_budget": over},
        [
            energy_tables.layer_energy(used),
            energy_tables.total_energy(used),
            energy_tables.neurobench(used),
        ],
        [*lines, f"Made by {used.history[-1]}"],
    )
    if errors and not allow_overflow:
        raise Overflow(" ".join(errors), used)
    raise typer.Exit(int(over))
