"""neurodeploy simulate"""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from neurodeploy.cli.common import (
    AllowOverflow,
    DataPath,
    Json,
    Limit,
    Net,
    Threads,
    check_output,
    choices,
    reads_recordings,
    show,
)
from neurodeploy.errors import Overflow, check_count


@reads_recordings
def simulate(
    net: Net,
    data: DataPath,
    out: Annotated[
        Path | None,
        Option("-o", "--out", metavar="OUT.npz", help="Gets the arrays output and raw."),
    ] = None,
    backend: Annotated[str, Option(help=choices("run"))] = "sim",
    limit: Limit = None,
    threads: Threads = None,
    allow_overflow: AllowOverflow = False,
    json: Json = False,
    options: Any = None,
) -> None:
    """Run a program on data."""
    from neurodeploy.program import data_for, load
    from neurodeploy.reporting.tables import counted, facts
    from neurodeploy.sim.trace import Overflows
    from neurodeploy.support.history import Provenance, command
    from neurodeploy.support.progress import progress

    check_output(out, net, data)
    program = load(net)
    samples = data_for(program, data, None, options)
    if limit is not None and samples.is_array:  # so that row i of the output is still row i of x
        check_count(limit, "--limit")
        samples = samples.part(samples.indices[:limit])
    samples = samples.limited(limit)
    results, overflows, steps = [], Overflows(), 0
    with progress("Simulating"), samples.locating(program.integers.input):
        for x, _ in samples.batches():
            result = program.run_batch(x, backend, threads)
            overflows.add(result.overflows)
            steps = max(steps, x.shape[1])
            results += [result] if out else []
    if out:
        line = command("simulate", "NET.ndp", samples, backend=backend, limit=limit)
        _save(out, program.made_by(Provenance(line, samples.described())), results, samples)
    errors = program.overflow_errors(overflows)
    notes = samples.notes() + program.overflow_notes(overflows)
    if allow_overflow:
        notes += errors
    found = {
        "backend": backend,
        "samples": len(samples),
        "output": (len(samples), steps, *result.output.shape[2:]),
        "file": out and str(out),
    }
    shown = found | {"saturations": counted(overflows.saturations)}
    show(json, found | vars(overflows) | {"notes": notes}, [facts("Simulated", shown)], notes)
    if errors and not allow_overflow:
        raise Overflow(" ".join(errors))


def _save(out: Path, program: Any, results: list[Any], samples: Any) -> None:
    """Saves the results. Shorter samples are padded in a way that keeps their answer."""
    import numpy as np

    from neurodeploy.data.batches import join_steps
    from neurodeploy.files import writing

    arrays: dict[str, Any] = {"history": [*map(str, program.history)]}
    for index, output in enumerate(program.integers.outputs):
        hold = output.answer != "each"
        arrays[f"output{index or ''}"] = join_steps([each.outputs[index] for each in results], hold)
        arrays[f"raw{index or ''}"] = join_steps([each.raws[index] for each in results], hold)
    lengths = np.concatenate([np.full(*each.output.shape[:2]) for each in results])
    if np.ptp(lengths):
        arrays["steps"] = lengths
    if samples.names:
        arrays["files"] = [samples.names[index] for index in samples.indices]
    with writing(out) as partial, partial.open("wb") as file:
        np.savez(file, **arrays)
