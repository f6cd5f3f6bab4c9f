"""neurodeploy finetune"""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from neurodeploy.cli.common import (
    DataPath,
    Json,
    JudgedOutput,
    Limit,
    Net,
    check_output,
    reads_recordings,
    show,
)


@reads_recordings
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
    output: JudgedOutput = None,
    seed: Annotated[int, Option(min=0)] = 0,
    limit: Limit = None,
    json: Json = False,
    options: Any = None,
) -> None:
    """Train a program through its own integer arithmetic."""
    from neurodeploy import finetuning
    from neurodeploy.program import data_for, load

    check_output(out, data)
    program = load(net)
    tuned = finetuning.finetune(
        program,
        data_for(program, data, None, options, "train").limited(limit),
        epochs=epochs,
        batch=batch,
        learning_rate=learning_rate,
        target=target,
        weight_bits=weight_bits,
        reset_to_zero=reset_to_zero,
        labels=labels,
        output=output,
        seed=seed,
    )
    tuned.save(out)
    lines = [*tuned.notes, f"Wrote {out}. Validate it on data that it has not seen."]
    show(json, {"path": str(out), "notes": tuned.notes}, lines=lines)
