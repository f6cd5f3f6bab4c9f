"""neurodeploy finetune"""

from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from neurodeploy.cli.common import (
    DataPath,
    Device,
    Json,
    JudgedOutput,
    Limit,
    Net,
    check_output,
    named_values,
    reads_recordings,
    show,
    widths,
)


@reads_recordings
def finetune(
    net: Net,
    data: DataPath,
    out: Annotated[Path, Option("-o", "--out", metavar="NET.ndp")],
    epochs: Annotated[
        int | None,
        Option(help="By default, up to four rounds of 5 to 20, for as long as they help."),
    ] = None,
    batch: Annotated[int, Option()] = 16,
    learning_rate: Annotated[
        float | None,
        Option(
            help="In units of weight, for all layers. By default each layer takes 1% of its mean "
            "weight (3% if rules were replaced), at most 0.3% of its threshold, and less once the "
            "loss rises."
        ),
    ] = None,
    target: Annotated[
        str | None, Option(help="Move to a stricter target: change what it lacks, and fit it.")
    ] = None,
    budget: Annotated[
        list[str] | None,
        Option(help="Make it fit, such as flash=32kB,ram=8kB, cores=12 or energy=1uJ."),
    ] = None,
    weight_bits: Annotated[str | None, Option(help="Such as 4, or fc1=8,fc2=4.")] = None,
    reset_to_zero: Annotated[
        bool, Option("--reset-to-zero", help="Replace every reset rule with Loihi's own.")
    ] = False,
    labels: Annotated[bool, Option(help="Without them, learn the float model's outputs.")] = True,
    output: JudgedOutput = None,
    seed: Annotated[int, Option(min=0)] = 0,
    limit: Limit = None,
    device: Device = None,
    json: Json = False,
    options: Any = None,
) -> None:
    """Train a program through its own integer arithmetic.

    The exit status is 1 if an output clearly lost over 2 points, or only guesses.
    """
    from neurodeploy import finetuning
    from neurodeploy.evaluation.resources import parse_budget
    from neurodeploy.finetuning.notes import failures, was_fitted
    from neurodeploy.program import data_for, load

    check_output(out, data)
    pairs = named_values(",".join(budget), "--budget", "flash=32kB") if budget else {}
    program, checkpoint = load(net), out.with_name(f"{out.name}.checkpoint")
    samples = data_for(program, data, None, options, "train").limited(limit)
    samples.public_options["limit"] = limit
    tuned = finetuning.finetune(
        program,
        samples,
        epochs=epochs,
        batch=batch,
        learning_rate=learning_rate,
        target=target,
        budget=parse_budget(pairs) or None,
        checkpoint=checkpoint,
        weight_bits=widths(weight_bits),
        reset_to_zero=reset_to_zero,
        labels=labels,
        output=output,
        seed=seed,
        device=device,
    )
    tuned.save(out)
    if was_fitted(tuned):  # Otherwise, any file there is another job's.
        checkpoint.unlink(missing_ok=True)
    failed = failures(tuned)  # They have been logged as warnings already.
    lines = [note for note in tuned.notes if note not in failed]
    lines.append(
        f"Wrote {out}, the best that it found, but it did not keep every output."
        if failed
        else f"Wrote {out}. Validate it on data that it has not seen."
    )
    show(json, {"path": str(out), "notes": tuned.notes, "failures": failed}, lines=lines)
    raise Exit(int(bool(failed)))
