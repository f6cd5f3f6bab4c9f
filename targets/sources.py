"""Generated source code, in C or in Verilog: its pieces, and the folder that it is written to."""

import re
import textwrap
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path

from neurodeploy.errors import NeurodeployError
from neurodeploy.files import SIGNATURE, check_ours, make_folder, writing
from neurodeploy.program import Program

# The word, where it begins a name, or is that of a file or a module.
NAMED = r"(?:\b|(?<=/V))(?:network|NETWORK)(?=_|\.(?:[chv]|bi[nt]|json)\b| #\()"


def quoted(name: str) -> str:
    return f"'{harmless(name[:80])}'"


def harmless(text: str) -> str:
    """Returns a user's text for a comment, with no star, backslash or question mark to end it."""
    return re.sub(r"[^A-Za-z0-9 _.,:+=<>'()\[\]-]", lambda m: f"<U+{ord(m[0]):04X}>", text)


def history_lines(program: Program) -> list[str]:
    """Returns what made an export, for its comments."""
    return [f"Made by {harmless(str(each))}" for each in program.history]


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for each in lines for line in each.splitlines()]


def renamed(code: str, name: str) -> str:
    """Returns code that is written for the prefix `network` with another prefix."""
    prefixes = {"network": name, "NETWORK": name.upper()}
    return re.sub(NAMED, lambda found: prefixes[found[0]], code)


def filled(path: Path, name: str, **parts: str) -> str:
    """Returns a file for the network `name`, with its parts."""
    return with_parts(renamed(path.read_text("ascii"), name), parts)


def with_parts(code: str, parts: dict[str, str]) -> str:
    """Replaces the line `/* @part */` of each part by its text."""

    def part(found: re.Match[str]) -> str:
        return textwrap.indent(parts[found[2]], found[1]) + found[3] if parts[found[2]] else ""

    return re.sub(rf"(?m)^( *)/\* @({'|'.join(parts)}) \*/(\n+)", part, code)


def check_name(name: str, language: str, is_taken: Callable[[str], object]) -> None:
    """Checks the prefix of an export's names. `is_taken` is given it in lower case."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,39}", name):
        raise NeurodeployError(
            f"--name is {name!r}. It begins names in {language}, so give a letter and then up to "
            "39 letters, digits or underscores."
        )
    if is_taken(name.lower()):
        raise NeurodeployError(
            f"--name is '{name}', which {language} or the export uses. Try my_{name}."
        )


def write_all(folder: Path, files: dict[str, str]) -> None:
    check_ours([folder / file for file in files], is_ours)
    with ExitStack() as stack:  # no file is replaced until all are complete
        for file, text in files.items():
            make_folder((folder / file).parent)
            stack.enter_context(writing(folder / file)).write_text(text, "ascii")


def is_ours(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return SIGNATURE.encode() in file.read(400)
    except OSError:
        return False
