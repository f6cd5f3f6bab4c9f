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
    name: Annotated[
        str | None, Option(help="C: the prefix of its files and functions. By default, network.")
    ] = None,
    json: Json = False,
) -> None:
    """Write a program for another tool."""
    from neurodeploy.program import load

    check_output(out, net)
    notes = load(net).export(format, out, step, name=name)
    show(json, {"path": str(out), "notes": notes}, lines=[f"Wrote {out}", *notes])
