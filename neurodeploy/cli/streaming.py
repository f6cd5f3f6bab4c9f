"""stream."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from neurodeploy.cli.common import (
    Chip,
    Columns,
    Dataset,
    Json,
    Net,
    Sensor,
    TimeUnit,
    check_output,
    show,
)


def stream(
    net: Net,
    source: Annotated[
        str,
        Argument(
            help="A recording, - (text on standard input), udp://PORT, tcp://HOST:PORT or camera."
        ),
    ],
    out: Annotated[
        Path | None, Option("-o", "--out", metavar="FILE.csv", help="By default, standard output.")
    ] = None,
    sensor: Sensor = None,
    backend: Annotated[str, Option(help="sim, float, lava or netx.")] = "sim",
    realtime: Annotated[
        bool, Option("--realtime", help="Play a file at the speed of its clock.")
    ] = False,
    jsonl: Annotated[
        bool, Option("--jsonl", help="JSON lines, as an output named .jsonl also gives.")
    ] = False,
    render: Annotated[
        Path | None, Option(metavar="FILE.gif", help="Draw the events and the prediction.")
    ] = None,
    idle: Annotated[
        float | None,
        Option(metavar="SECONDS", min=0.001, help="End a live source that has gone silent."),
    ] = None,
    time_unit: TimeUnit = None,
    columns: Columns = None,
    dataset: Dataset = None,
    chip: Chip = None,
    json: Json = False,
) -> None:
    """Run a program on events as they come, and write a readout for each step."""
    from neurodeploy.events.arrays import ReadOptions, parse_size
    from neurodeploy.events.sources import open_source
    from neurodeploy.program import load
    from neurodeploy.reporting.film import Film
    from neurodeploy.reporting.tables import streamed
    from neurodeploy.streaming.pacing import Runner
    from neurodeploy.streaming.readout_file import ReadoutFile

    for path in out, render:
        check_output(path, net, source)
    given, title = parse_size(sensor, "--sensor"), "Streamed"
    with load(net).stream(backend) as running, ReadoutFile(out, running.outputs, jsonl) as file:
        runner = Runner(running, realtime)
        runner.film = Film(running) if render else None
        try:
            recording = open_source(source, ReadOptions(time_unit, columns, dataset, chip), idle)
            running.sensor = given or recording.sensor
            for readouts in runner.run(recording.chunks):
                file.write(readouts)
                if runner.film:
                    runner.film.add_readouts(readouts)
            file.append("")
        except KeyboardInterrupt:
            title = "Interrupted"
        summary = runner.summary()
    notes = runner.film.save(render) if runner.film and render else []
    notes += running.program.warnings(running.overflows)
    show(json, summary, [streamed(title, summary)], notes, err=not out)
