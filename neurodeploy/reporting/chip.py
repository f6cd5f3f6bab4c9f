"""Where an export stands on the way to a Loihi 2, for the command line."""

import shlex
from dataclasses import asdict
from pkgutil import resolve_name
from typing import Any

from neurodeploy.backends import BACKENDS
from neurodeploy.files import PathLike
from neurodeploy.program import Program


def describe(
    program: Program, format: str, path: PathLike | None, **options: Any
) -> dict[str, Any] | None:
    """Returns where the export of the program at `path` stands on its chip, if it has one."""
    if not (function := BACKENDS[format].verdict):
        return None
    given = {key: each for key, each in options.items() if each is not None}
    verdict = resolve_name(function)(program, **given)
    found = asdict(verdict)
    for each in found["obstacles"]:
        (each["remedy"],) = naming([each["remedy"]], path)
    return {"summary": verdict.summary, **found, "lines": naming(verdict.lines(), path)}


def naming(lines: list[str], path: PathLike | None) -> list[str]:
    """Returns the lines with the program's own file in the command that a remedy gives."""
    name = "NET.ndp" if path is None else shlex.quote(str(path))
    return [line.replace("finetune NET.ndp", f"finetune {name}") for line in lines]
