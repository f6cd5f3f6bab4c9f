"""neurodeploy compile"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from neurodeploy.cli.common import (
    Json,
    Sensor,
    Weights,
    check_output,
    integers,
    reads_recordings,
    widths,
)
from neurodeploy.cli.inspect import show_program
from neurodeploy.errors import TooLarge
from neurodeploy.frontend.sources import SOURCES

OWN = "context", "source", "out", "json", "options"  # The other arguments go to the compiler.


@reads_recordings
def compile(
    context: Context,
    source: Annotated[str, Argument(help=f"One of: {', '.join(each.name for each in SOURCES)}.")],
    out: Annotated[Path, Option("-o", "--out", metavar="NET.ndp")],
    calibrate: Annotated[
        str | None, Option(metavar="DATA", help="Typical input, for better weights.")
    ] = None,
    target: Annotated[str, Option(help="A built-in target, or a .toml profile.")] = "loihi2",
    weight_bits: Annotated[
        str | None,
        Option(help="Such as 4, or fc1=8,fc2=4. By default, the most that the target has."),
    ] = None,
    dt: Annotated[float | None, Option(help="A NIR graph's step, in seconds.")] = None,
    reset: Annotated[str | None, Option(help="A NIR graph's reset rule: zero or subtract.")] = None,
    reset_delay: Annotated[
        bool, Option("--reset-delay", help="Reset a step later, as snnTorch does by default.")
    ] = False,
    exporter: Annotated[
        str | None, Option(help="Who wrote a NIR graph: norse, sinabs, rockpool, snntorch or nir.")
    ] = None,
    lost: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="A value that the exporter left out. May be repeated."),
    ] = None,
    readout: Annotated[str | None, Option(help="spikes, membrane or accumulate.")] = None,
    outputs: Annotated[
        str | None, Option(help="Keep only these of the model's outputs, such as 1 or 0,2.")
    ] = None,
    output_names: Annotated[
        str | None, Option(help="One for each output (box,class), or for each value (x,y).")
    ] = None,
    weights: Weights = None,
    input_shape: Annotated[
        str | None, Option(help="Of one step of one sample, such as 2,34,34.")
    ] = None,
    layout: Annotated[
        str | None, Option(help="time-first, batch-first, time-last, one-step or static.")
    ] = None,
    from_rest: Annotated[
        bool, Option("--from-rest", help="Start from zeros where forward draws a random state.")
    ] = False,
    bin: Annotated[
        str | None, Option(help="The time that one frame of events covers, such as 1ms.")
    ] = None,
    sensor: Sensor = None,
    frame: Annotated[
        str | None, Option(metavar="WxH", help="The image that a flat input stands for.")
    ] = None,
    binary: Annotated[bool, Option("--binary", help="Clip event counts to 1.")] = False,
    polarity: Annotated[str, Option(help="The events to use: both, on or off.")] = "both",
    steps: Annotated[int | None, Option(help="Of one sample.")] = None,
    metric: Annotated[str | None, Option(help="accuracy, rmse, r2 or miou.")] = None,
    coding: Annotated[
        str | None, Option(help="For images: rate, ttfs, phase, saccades or trainable.")
    ] = None,
    json: Json = False,
    options: Any = None,
) -> None:
    """Turn a trained network into a fixed-point program."""
    keywords = {key: value for key, value in locals().items() if key not in OWN}
    from neurodeploy import compiler
    from neurodeploy.frontend.nir.questions import parse_lost

    check_output(out, source, calibrate, weights)
    keywords["input_shape"] = tuple(integers(input_shape, "--input-shape")) or None
    for key, text in ("outputs", outputs), ("output_names", output_names):
        keywords[key] = None if text is None else [each.strip() for each in text.split(",")]
    keywords["lost"] = parse_lost(lost) if lost else None
    keywords["weight_bits"] = widths(weight_bits)
    try:
        program = compiler.compile(source, **keywords, read_options=options)
    except TooLarge as error:
        files = [str(out), calibrate or "DATA", "-o", str(out.with_stem(f"{out.stem}-fitted"))]
        raise TooLarge(error.misfits, target, context.obj, files) from None
    program.save(out)
    show_program(program, out, f"Wrote {out}", json, [])  # its notes were logged
