"""neurodeploy inspect"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from neurodeploy.cli.common import Json, reads_recordings, show
from neurodeploy.errors import taken_options


@reads_recordings
def inspect(
    file: Annotated[Path, Argument(help="A program, a NIR graph or a recording.")],
    json: Json = False,
    options: Any = None,
) -> None:
    """Describe a program, a NIR graph or a recording."""
    from neurodeploy.events.reading import ENDINGS
    from neurodeploy.program import load
    from neurodeploy.reporting import inspection
    from neurodeploy.reporting.tables import facts

    if file.suffix.lower() in ENDINGS:
        found = inspection.describe_recording(file, options)
        shown = {key.replace("_", " "): each for key, each in found.items()}
        return show(json, found, [facts(str(file), shown)])
    taken_options(vars(options), (), "a program or a NIR graph")
    if file.suffix.lower() == ".nir":
        found = inspection.describe_nir(file)
        lines = [found["to_compile"] or "It compiles without options."]
        return show(json, found, [inspection.nir_table(found, str(file))], lines)
    program = load(file)
    show_program(program, file, str(file), json, [f"Note: {note}" for note in program.notes])


def show_program(program: Any, path: Path, title: str, json: bool, notes: list[str]) -> None:
    from neurodeploy.reporting import program_facts

    found = program_facts.describe(program, path)
    tables, lines = program_facts.tables(program, found, title), program_facts.lines(found)
    show(json, found, tables, notes + lines)
