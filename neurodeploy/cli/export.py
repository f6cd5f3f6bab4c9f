"""neurodeploy export"""

from pathlib import Path
from typing import Annotated

from typer import Option

from neurodeploy.cli.common import Json, Net, SampleSteps, check_output, choices, show


def export(
    net: Net,
    format: Annotated[str, Option(help=choices("export"))],
    out: Annotated[Path, Option("-o", "--out", metavar="PATH")],
    step: Annotated[
        bool, Option("--step", help="ONNX: one step, with its state as inputs and outputs.")
    ] = False,
    name: Annotated[
        str | None, Option(help="C and Verilog: the prefix of all names. By default, network.")
    ] = None,
    convolutions: Annotated[
        str | None, Option(help="Lava: hold them in conv (the default) or sparse processes.")
    ] = None,
    sample_steps: SampleSteps = None,
    json: Json = False,
) -> None:
    """Write a program for another tool."""
    from neurodeploy.program import load
    from neurodeploy.reporting import chip

    check_output(out, net)
    program, options = load(net), {"convolutions": convolutions, "sample_steps": sample_steps}
    notes = chip.naming(program.export(format, out, step, name=name, **options), net)
    verdict = chip.describe(program, format, net, **options) if json else None
    show(json, {"path": str(out), "notes": notes, "chip": verdict}, lines=[f"Wrote {out}", *notes])
