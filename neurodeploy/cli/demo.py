"""neurodeploy demo"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from neurodeploy.cli.common import Json, show


def demo(out: Annotated[Path, Option(metavar="DIR")] = Path("demo"), json: Json = False) -> None:
    """Take both reference models from snnTorch to Lava and C, and fit one to a microcontroller."""
    from neurodeploy.evaluation.resources import in_words
    from neurodeploy.models import demo as route
    from neurodeploy.reporting.tables import Table, joules

    results = route.demo(out)
    columns = [
        {
            "": each.model,
            "metric": f"{each.validation.metric}, {each.validation.samples} unseen samples",
            "always the mean": f"{each.baseline:.4g}",
            "float": f"{each.validation.float_score:.4g}",
            "fixed point": f"{each.validation.fixed_score:.4g}",
            "Lava's integers": {True: "identical", False: "DIFFER", None: "needs Linux or macOS"}[
                each.validation.backend.identical if each.validation.backend else None
            ],
            "the C export's": {True: "identical", False: "DIFFER", None: "no compiler"}[
                each.c_is_identical
            ],
            "flash; RAM": f"{each.flash_bytes / 1e3:,.0f} kB; {each.ram_bytes / 1e3:,.0f} kB",
            "energy of a sample": joules(each.energy_pj),
            "stream": f"{each.streamed_steps} steps, {each.real_time_factor:.0f}x real time",
            "parity": "passed" if each.validation.passed else each.validation.verdict.upper(),
        }
        for each in results
    ]
    header, *rows = ([key, *(column[key] for column in columns)] for key in columns[0])
    failures = [failure for each in results for failure in each.validation.failures]
    failures += [f"The {r.model}'s C differs." for r in results if r.c_is_identical is False]
    show(
        json,
        results,
        [Table("The reference models", header, rows)],
        [
            *failures,
            f"The programs and their data are in {out}. The C in {out / route.FITTED}-c fits a "
            f"microcontroller with {in_words(route.BOARD)}.",
        ],
    )
    raise typer.Exit(int(bool(failures)))
