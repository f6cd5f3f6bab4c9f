"""neurodeploy stream"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, echo

from neurodeploy.cli.common import (
    AllowOverflow,
    Json,
    Net,
    check_output,
    choices,
    reads_recordings,
    show,
)
from neurodeploy.errors import taken_options


@reads_recordings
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
    backend: Annotated[str, Option(help=choices("stream"))] = "sim",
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
    allow_overflow: AllowOverflow = False,
    json: Json = False,
    options: Any = None,
) -> None:
    """Run a program on events as they come, and write a readout for each step."""
    from neurodeploy.events.sources import is_live, open_source
    from neurodeploy.program import load
    from neurodeploy.reporting.film import Film
    from neurodeploy.reporting.stream_tables import about_udp, streamed
    from neurodeploy.streaming.pacing import Runner
    from neurodeploy.streaming.readout_file import ReadoutFile

    for path in out, render:
        check_output(path, net, source)
    if live := is_live(source):
        taken_options({"realtime": realtime}, (), "a live source")
    program, title = load(net), "Streamed"
    with (
        program.stream(backend, live=live, allow_overflow=allow_overflow) as running,
        ReadoutFile(out, program.graph, jsonl) as file,
    ):
        runner = Runner(running, realtime)
        film = Film(running) if render else None
        runner.on_frames = film.add_frames if film else None
        try:
            for readouts in runner.run(open_source(source, options, running.losses, idle).chunks):
                file.write(readouts)
                if film:
                    film.add_readouts(readouts)
            file.append("")
        except KeyboardInterrupt:
            title = "Interrupted"
        summary = runner.summary()
    notes = film.save(render) if film and render else []
    notes += program.overflow_notes(running.overflows)
    if source.startswith("udp:"):
        echo(about_udp(summary), err=True)
    show(json, summary, [streamed(title, summary)], notes, err=not out)
    running.stepper.raise_overflow(None)
