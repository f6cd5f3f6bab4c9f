"""neurodeploy export"""

from pathlib import Path
from typing import Annotated

from typer import Option

from neurodeploy.cli.common import Json, Net, check_output, choices, show


def export(
    net: Net,
    format: Annotated[str, Option(help=choices("export"))],
    out: Annotated[Path, Option("-o", "--out", metavar="PATH")],
    step: Annotated[
        bool, Option("--step", help="ONNX: one step, with its state as inputs and outputs.")
    ] = False,
    json: Json = False,
) -> None:
    """Write a program for another tool."""
    from neurodeploy.program import load

    check_output(out, net)
    notes = load(net).export(format, out, step)
    show(json, {"path": str(out), "notes": notes}, lines=[f"Wrote {out}", *notes])
