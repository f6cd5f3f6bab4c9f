"""neurodeploy stream"""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, echo

from neurodeploy.cli.common import (
    AllowOverflow,
    Json,
    Net,
    SampleSteps,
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
    pixels: Annotated[
        bool, Option("--pixels", help="Give a point or a box in the sensor's pixels, not 0 to 1.")
    ] = False,
    render: Annotated[
        Path | None, Option(metavar="FILE.gif", help="Draw the events and the prediction.")
    ] = None,
    idle: Annotated[
        float | None,
        Option(metavar="SECONDS", min=0.001, help="End a live source that has gone silent."),
    ] = None,
    sample_steps: SampleSteps = None,
    max_gap_us: Annotated[
        int | None, Option(help="Start from rest after a longer silence. If live, 2,000,000.")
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
    from neurodeploy.streaming.columns import ReadoutColumns
    from neurodeploy.streaming.pacing import Runner
    from neurodeploy.streaming.readout_file import ReadoutFile
    from neurodeploy.support.progress import progress

    for path in out, render:
        check_output(path, net, source)
    if live := is_live(source):
        taken_options({"realtime": realtime}, (), "a live source")
    elif realtime:
        taken_options({"max_gap_us": max_gap_us}, (), "a file that is played in real time")
    program, title = load(net), "Streamed"
    limits: dict[str, Any] = {"sample_steps": sample_steps, "max_gap_us": max_gap_us}
    columns = ReadoutColumns(program, pixels)
    with (
        program.stream(backend, live=live, allow_overflow=allow_overflow, **limits) as running,
        ReadoutFile(out, columns, jsonl, watched=live or realtime) as file,
        progress("Rows") if out else nullcontext(None) as advance,  # or else the rows show
    ):
        if live:  # whose summary may be days away
            echo(running.sampling, err=True)
        runner = Runner(running, realtime)
        film = Film(running) if render else None
        runner.on_frames = film.add_frames if film else None
        try:
            for readouts in runner.run(open_source(source, options, running.losses, idle).chunks):
                file.write(readouts, running.sensor_in_use)
                if advance:
                    advance(len(readouts.t_us))
                if film:
                    film.add_readouts(readouts)
            file.append("")
        except KeyboardInterrupt:
            if not live:  # which has no other end, whereas a file's rows are now incomplete
                raise
            title = "Interrupted"
        summary = runner.summary()
    notes = [str(running.sampling), *(film.save(render) if film and render else [])]
    notes += program.overflow_notes(running.overflows)
    if source.startswith("udp:"):
        echo(about_udp(summary), err=True)
    show(json, summary, [streamed(title, summary)], notes, err=not out)
    running.stepper.raise_overflow(None)
