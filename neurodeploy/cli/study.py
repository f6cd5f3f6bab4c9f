"""neurodeploy study"""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from neurodeploy.cli.common import Changes, Json, PlotFormat, Scheduler, integers, show
from neurodeploy.errors import NeurodeployError


def study(
    out: Annotated[Path, Option("-o", "--out", metavar="DIR")],
    recipe: Annotated[str, Option(help="Gives the model's size and its training.")] = "study-small",
    images: Annotated[
        str, Option(help="scenes, none, a labels file, or the folder of Oxford-IIIT-Pet.")
    ] = "scenes",
    events: Annotated[
        str, Option(help="scenes, none, a labels file, or the folder of N-Caltech101.")
    ] = "scenes",
    steps: Annotated[str, Option(help="A model is trained for each.")] = "2,4,8",
    changes: Changes = None,
    scheduler: Scheduler = None,
    plot_format: PlotFormat = "png",
    json: Json = False,
) -> None:
    """Make the localizer paper's tables and figures. It resumes."""
    from dataclasses import replace

    from neurodeploy.models import study as studies
    from neurodeploy.models.recipe import Recipe, load_recipe
    from neurodeploy.reporting.tables import of_rows
    from neurodeploy.support.history import command

    base = load_recipe(recipe, changes or [])
    if base.model != "localizer" or images == events == "none":
        raise NeurodeployError("A study needs a localizer's recipe, and images or events.")

    settings = dict(each.split("=", 1) for each in changes or []) or None

    def on(source: str, data: str, coding: Any) -> Recipe | None:
        if source == "none":
            return None
        kind: Any = "scenes" if source == "scenes" else data
        recipe = replace(base, coding=coding, data=kind, augment=base.augment and kind == "pets")
        return recipe if source == "scenes" else recipe.on(source)

    tables = studies.study(
        on(images, "pets", "rate"),
        on(events, "ncaltech101", None),
        integers(steps, "--steps"),
        out,
        scheduler,
        plot_format,
        command("study", recipe=recipe, images=images, events=events, steps=steps, set=settings),
    )
    show(
        json,
        tables,
        [of_rows(name, rows) for name, rows in tables.items()],
        [f"The tables and figures are in {out}."],
    )
