"""neurodeploy simulate"""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from neurodeploy.cli.common import (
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
    json: Json = False,
    options: Any = None,
) -> None:
    """Run a program on data."""
    import numpy as np

    from neurodeploy.data.batches import join_steps
    from neurodeploy.files import writing
    from neurodeploy.program import data_for, load
    from neurodeploy.reporting.tables import counted, facts
    from neurodeploy.sim.trace import Overflows

    check_output(out, net, data)
    program = load(net)
    samples = data_for(program, data, None, options).limited(limit)
    results, overflows = [], Overflows()
    with samples.locating(program.graph.input):
        for x, _ in samples.batches():
            results.append(program.run_batch(x, backend, threads))
            overflows.add(results[-1].overflows)
    arrays: dict[str, Any] = {}
    for index in range(len(program.graph.outputs)):
        arrays[f"output{index or ''}"] = join_steps([each.outputs[index] for each in results])
        arrays[f"raw{index or ''}"] = join_steps([each.raws[index] for each in results])
    lengths = np.concatenate([np.full(*each.output.shape[:2]) for each in results])
    arrays |= {"steps": lengths} if np.ptp(lengths) else {}  # shorter samples were padded
    arrays |= (
        {"files": [samples.names[index] for index in samples.indices]} if samples.names else {}
    )
    if out:
        with writing(out) as partial, partial.open("wb") as file:
            np.savez(file, **arrays)
    notes = samples.notes() + program.warnings(overflows)
    found = {
        "backend": backend,
        "samples": len(samples),
        "output": arrays["output"].shape,
        "file": out and str(out),
    }
    shown = found | {"saturations": counted(overflows.saturations)}
    show(json, found | vars(overflows) | {"notes": notes}, [facts("Simulated", shown)], notes)
