"""neurodeploy train"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from neurodeploy.cli.common import Changes, Json, reads_recordings, show
from neurodeploy.errors import taken_options


@reads_recordings
def train(
    recipe: Annotated[
        str, Argument(help="A TOML file, or a name such as regressor-small or localizer-small.")
    ],
    out: Annotated[
        Path | None, Option("-o", "--out", metavar="DIR", help="By default, runs/RECIPE.")
    ] = None,
    data: Annotated[
        Path | None, Option(help="A labels file, or the folder of the recipe's data set.")
    ] = None,
    changes: Changes = None,
    seed: Annotated[int | None, Option()] = None,
    find_learning_rate: Annotated[
        bool, Option("--find-learning-rate", help="By a range test.")
    ] = False,
    device: Annotated[
        str, Option(help="cpu, cuda or mps. For several GPUs, start it with torchrun.")
    ] = "cpu",
    json: Json = False,
    options: Any = None,
) -> None:
    """Train a reference model. Run it again to resume."""
    from dataclasses import replace

    from neurodeploy.events.arrays import ReadOptions
    from neurodeploy.models import training
    from neurodeploy.models.recipe import load_recipe
    from neurodeploy.reporting.tables import facts

    changes = changes or []
    if seed is not None:
        changes.append(f"seed={seed}")
    if find_learning_rate:
        changes.append("learning_rate=none")
    chosen = load_recipe(recipe, changes, data)
    taken = vars(options) if chosen.data == "recordings" else ()
    if given := taken_options(vars(options), taken, f"the data '{chosen.data}'"):
        chosen = replace(chosen, reading=replace(chosen.reading or ReadOptions(), **given))
    result = training.train(chosen, out or Path("runs", Path(recipe).stem), device)
    shown = {
        f"{result.metric}, held out": f"{result.score:.4g}",
        "always the mean": f"{result.baseline:.4g}",
    }
    show(json, result, [facts(f"Wrote {result.path}", shown)], result.notes)
