"""neurodeploy energy"""

import re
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
from neurodeploy.errors import NeurodeployError, Overflow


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
    """Estimate the energy of one sample from the operations that it takes."""
    from neurodeploy.evaluation import energy
    from neurodeploy.program import data_for, load
    from neurodeploy.reporting import energy_tables

    most_pj = float("inf") if budget is None else _picojoules(budget)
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
        [energy_tables.layer_energy(used), energy_tables.total_energy(used)],
        lines,
    )
    if errors and not allow_overflow:
        raise Overflow(" ".join(errors), used)
    raise typer.Exit(int(over))


def _picojoules(text: str) -> float:
    units = {"pj": 1, "nj": 1e3, "uj": 1e6, "\u03bcj": 1e6, "mj": 1e9, "j": 1e12, "": 1}
    found = re.fullmatch(r"(\d+\.?\d*(?:e[-+]?\d+)?) *(\w*)", text.strip().casefold())
    if not found or found[2] not in units:
        raise NeurodeployError(
            f"--budget is '{text}'. Give picojoules, or a unit: 300nJ, 5uJ, 2mJ."
        )
    return float(found[1]) * units[found[2]]
