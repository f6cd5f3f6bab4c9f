"""train, finetune and study."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from neurodeploy.cli.common import (
    DataPath,
    Json,
    Limit,
    Net,
    Scheduler,
    check_output,
    integers,
    show,
)

Changes = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a key of the recipe.")
]


def train(
    recipe: Annotated[
        str, Argument(help="A TOML file, or a name such as regressor-small or localizer-small.")
    ],
    out: Annotated[
        Path | None, Option("-o", "--out", metavar="DIR", help="By default, runs/RECIPE.")
    ] = None,
    data: Annotated[
        Path | None, Option(help="The folder, or the CSV of labels, that the recipe reads.")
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
) -> None:
    """Train a reference model. Run it again to resume."""
    from dataclasses import replace

    from neurodeploy.models import training
    from neurodeploy.models.recipe import load_recipe
    from neurodeploy.reporting.tables import facts

    changes = [
        *(changes or []),
        *[f"seed={seed}"] * (seed is not None),
        *["learning_rate=none"] * find_learning_rate,
    ]
    chosen = load_recipe(recipe, changes)
    result = training.train(
        replace(chosen, path=str(data)) if data else chosen,
        out or Path("runs", Path(recipe).stem),
        device,
    )
    shown = {
        f"{result.metric}, held out": f"{result.score:.4g}",
        "always the mean": f"{result.baseline:.4g}",
    }
    show(json, result, [facts(f"Wrote {result.path}", shown)])


def finetune(
    net: Net,
    data: DataPath,
    out: Annotated[Path, Option("-o", "--out", metavar="NET.ndp")],
    epochs: Annotated[int, Option()] = 5,
    batch: Annotated[int, Option()] = 16,
    learning_rate: Annotated[float | None, Option(help="In units of weight.")] = None,
    target: Annotated[
        str | None, Option(help="Move to a stricter target, changing what it lacks.")
    ] = None,
    weight_bits: Annotated[int | None, Option()] = None,
    reset_to_zero: Annotated[
        bool, Option("--reset-to-zero", help="Replace every reset rule with Loihi's own.")
    ] = False,
    labels: Annotated[bool, Option(help="Without them, learn the float model's outputs.")] = True,
    seed: Annotated[int, Option(min=0)] = 0,
    limit: Limit = None,
    json: Json = False,
) -> None:
    """Train a program through its own integer arithmetic."""
    from neurodeploy import finetuning
    from neurodeploy.evaluation.scoring import data_for
    from neurodeploy.program import load

    check_output(out, data)
    program = load(net)
    tuned = finetuning.finetune(
        program,
        data_for(program, data).limited(limit),
        epochs=epochs,
        batch=batch,
        learning_rate=learning_rate,
        target=target,
        weight_bits=weight_bits,
        reset_to_zero=reset_to_zero,
        labels=labels,
        seed=seed,
    )
    tuned.save(out)
    lines = [*tuned.notes, f"Wrote {out}. Validate it on data that it has not seen."]
    show(json, {"path": str(out), "notes": tuned.notes}, lines=lines)


def study(
    out: Annotated[Path, Option("-o", "--out", metavar="DIR")],
    recipe: Annotated[str, Option(help="Gives the model's size and its training.")] = "study-small",
    images: Annotated[
        str, Option(help="scenes, none, or the folder of Oxford-IIIT-Pet.")
    ] = "scenes",
    events: Annotated[str, Option(help="scenes, none, or the folder of N-Caltech101.")] = "scenes",
    steps: Annotated[str, Option(help="A model is trained for each.")] = "2,4,8",
    changes: Changes = None,
    scheduler: Scheduler = None,
    json: Json = False,
) -> None:
    """Make the localizer paper's tables and figures. It resumes."""
    from dataclasses import replace

    from neurodeploy.errors import NeurodeployError
    from neurodeploy.models import study as studies
    from neurodeploy.models.recipe import Recipe, load_recipe
    from neurodeploy.reporting.tables import of_rows

    base = load_recipe(recipe, changes or [])
    if base.model != "localizer" or images == events == "none":
        raise NeurodeployError("A study needs a localizer's recipe, and images or events.")

    def on(source: str, data: str, coding: str | None) -> Recipe | None:
        place = {"data": "scenes"} if source == "scenes" else {"data": data, "path": source}
        return None if source == "none" else replace(base, coding=coding, **place)  # type: ignore[arg-type]

    tables = studies.study(
        on(images, "pets", "rate"),
        on(events, "ncaltech101", None),
        integers(steps, "--steps"),
        out,
        scheduler,
    )
    show(
        json,
        tables,
        [of_rows(name, rows) for name, rows in tables.items()],
        [f"The tables and figures are in {out}."],
    )
