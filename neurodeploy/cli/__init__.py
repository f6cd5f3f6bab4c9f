"""The command line. Exit status: 0 done, 1 a check failed, 2 bad input, 130 interrupted.

Commands import what they need when they run, so that `--help` is instant.
"""

import atexit
import gc
import logging
import os
import signal
import sys
from pkgutil import resolve_name

import typer

from neurodeploy import __version__
from neurodeploy.errors import NeurodeployError, Overflow, printable, printable_record
from neurodeploy.files import NO_ROOM
from neurodeploy.support import progress

COMMANDS = (
    "compile simulate validate energy stream export inspect finetune train sweep study demo doctor"
)
app = typer.Typer(
    help="Take a trained spiking network to a device, and show that it still works.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for name in COMMANDS.split():  # each is a function in the file of its name
    command = resolve_name(f"neurodeploy.cli.{name}:{name}")
    prints_as_it_runs = name == "stream"
    app.command()(command if prints_as_it_runs else progress.progress(name)(command))


@app.callback(invoke_without_command=True)
def _options(version: bool = typer.Option(False, "--version", help="Show the version.")) -> None:
    if version:
        typer.echo(__version__)
        raise typer.Exit


class _Notes(logging.StreamHandler):
    def emit(self, record: logging.LogRecord) -> None:
        with progress.paused():
            super().emit(record)


def main(arguments: list[str] | None = None) -> None:
    log = logging.getLogger("neurodeploy")
    log.handlers, log.propagate = [_Notes()], False
    log.handlers[0].addFilter(printable_record)
    log.setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as for Ctrl-C
    gc.set_threshold(50_000)  # a fifth of a short run went to collecting what imports create
    atexit.register(gc.freeze)
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # Huge pages spare PyTorch most page faults.
    try:
        app(arguments, prog_name="neurodeploy", obj=arguments or sys.argv[1:])
    except (NeurodeployError, MemoryError) as error:
        remedy = (
            "Out of memory. Use --limit, or fewer steps." if isinstance(error, MemoryError) else ""
        )
        typer.echo(f"Error: {remedy or error}", err=True)
        sys.exit(1 if isinstance(error, Overflow) else 2)
    except OSError as error:  # in a cache, a temporary file or redirected output
        if error.errno not in NO_ROOM:
            raise
        typer.echo(printable(f"Error: {error}. Make room on the disk."), err=True)
        sys.exit(2)
