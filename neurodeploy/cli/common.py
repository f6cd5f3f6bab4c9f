"""Options that several commands share, and printing."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from neurodeploy import backends
from neurodeploy.errors import NeurodeployError, printable
from neurodeploy.files import as_path
from neurodeploy.support import progress

if TYPE_CHECKING:
    from neurodeploy.reporting.tables import Table

Net = Annotated[Path, Argument(metavar="NET.ndp", help="A compiled program.")]
DataPath = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="An .npz, a recording, an image, a folder, a labels file, or file.py:name.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print JSON in place of tables.")]
AllowOverflow = Annotated[
    bool, Option("--allow-overflow", help="Exit 0 even if an overflow has changed the result.")
]
JudgedOutput = Annotated[
    str | None, Option(help="The output that the labels judge, by its number or name.")
]
Limit = Annotated[int | None, Option(help="Use only so many samples.")]
SampleSteps = Annotated[
    int | None, Option(help="Start from rest every so many steps; 0 for never.")
]
Threads = Annotated[int | None, Option(help="By default, every core.")]
Sensor = Annotated[str | None, Option(metavar="WxH", help="The sensor's size, such as 640x480.")]
Device = Annotated[
    str | None, Option(help="Compute on this one of PyTorch's devices, such as cuda or mps.")
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Spread the work over a Dask cluster.")
]
PlotFormat = Annotated[str, Option(help="Of the figures: png, svg or pdf.")]
Weights = Annotated[Path | None, Option(help="A state dict for the module.")]
Changes = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a key of the recipe.")
]
READ_OPTIONS = {
    "sensor": Sensor,
    "time_unit": Annotated[str | None, Option(help="Of a recording's times: s, ms, us or ns.")],
    "columns": Annotated[str | None, Option(help="Of a table without names, such as x,y,p,t.")],
    "dataset": Annotated[str | None, Option(help="Which recording or topic of a file.")],
    "subpixel": Annotated[
        bool | None, Option("--subpixel", help="Round positions between pixels down.")
    ],
    "chip": Annotated[str | None, Option(help="Of an AEDAT 2 file, such as dvs128 or davis346.")],
    "jaer": Annotated[bool | None, Option("--jaer", help="Read AEDAT 2 as jAER shows it.")],
}


def reads_recordings(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the readers' options, which reach it together as `options`."""
    own = dict(signature(command).parameters)
    del own["options"]
    added = [
        Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in READ_OPTIONS.items()
        if name not in own
    ]

    @wraps(command)
    def gathered(**given: Any) -> None:
        from neurodeploy.events.arrays import ReadOptions

        options = ReadOptions(**{each.name: given.pop(each.name) for each in added})
        command(options=options, **given)

    gathered.__signature__ = Signature([*own.values(), *added])  # type: ignore[attr-defined]
    return gathered


def choices(job: str) -> str:
    return ", ".join(backends.names(job)) + "."


def integers(text: str | None, option: str) -> list[int]:
    if text is None:
        return []
    if not re.fullmatch(r"[(\[ ]*[1-9]\d{0,9}( *[,x ] *[1-9]\d{0,9})*[,)\] ]*", text):
        raise NeurodeployError(
            f"{option} is '{text}'. Give positive whole numbers, with commas between."
        )
    return [int(each) for each in re.findall(r"\d+", text)]


def named_values(text: str, option: str, example: str) -> dict[str, str]:
    """Parses NAME=VALUE pairs, with commas or spaces between them."""
    rest, *parts = re.split(r"([^\s,=]+)\s*=", text)
    pairs = {name: value.strip(", ") for name, value in zip(parts[::2], parts[1::2], strict=True)}
    if rest.strip() or not pairs or 2 * len(pairs) < len(parts):
        raise NeurodeployError(f"{option} is '{text}'. Name each value once, as in {example}.")
    return pairs


def widths(text: str | None) -> Any:
    """Parses --weight-bits."""

    def number(digits: str) -> int | str:
        return int(digits) if re.fullmatch(r" *-?\d{1,9} *", digits) else digits

    if text is None or "=" not in text:
        return text and number(text)
    pairs = named_values(text, "--weight-bits", "fc1=8,fc2=4")
    return {name: number(bits) for name, bits in pairs.items()}


def check_output(path: Path | None, *inputs: Any) -> None:
    """Refuses a bad output path before the work, and not after it."""
    if path is None:
        return
    given = [str(each) for each in inputs if each]
    given += [each.rpartition(":")[0] for each in given]  # of file.py:name and labels.csv:train
    path, files = as_path(path), map(as_path, given)
    if path.exists() and any(each.is_file() and path.samefile(each) for each in files):
        raise NeurodeployError(
            f"{path} is also an input, and would be lost. Choose another output path."
        )
    if not path.resolve().parent.is_dir():
        raise NeurodeployError(f"Cannot write {path}: its folder does not exist. Create it first.")


@progress.paused()
def show(
    as_json: bool,
    value: Any,
    tables: Iterable[Table] = (),
    lines: Iterable[str] = (),
    err: bool = False,
) -> None:
    """Prints `value` as JSON, or else the tables and the lines."""
    if as_json:
        from neurodeploy.serialization import to_plain

        typer.echo(json.dumps(to_plain(value), indent=2), err=err)
        return
    import rich.box
    import rich.console
    import rich.table

    console = rich.console.Console(markup=False, highlight=False, emoji=False, stderr=err)
    if not console.is_terminal:
        console.width = 200
    for table in tables:
        drawn = rich.table.Table(
            show_header=bool(table.header), box=rich.box.SIMPLE_HEAD, show_edge=False
        )
        for name in table.header or ["", ""]:
            drawn.add_column(printable(name), overflow="fold")
        for row in table.rows:
            drawn.add_row(*map(printable, row))
        console.print(printable(table.title), style="bold")
        console.print(drawn, "")
    for line in lines:
        console.print(printable(line), soft_wrap=True)
