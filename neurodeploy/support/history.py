"""What made a file: the version, the command, the seed and the data, without private paths."""

import inspect
import os
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Number
from pathlib import Path
from typing import Any

from neurodeploy.version import __version__

# These change no result, and some are private.
INCIDENTAL = "threads", "scheduler", "checkpoint", "allow_overflow"


@dataclass(frozen=True)
class Provenance:
    """One command. A call in Python is written as the command that does the same."""

    command: str
    data: str | None = None
    seed: int | None = 0  # A command without --seed always draws with 0.
    version: str = __version__

    def __str__(self) -> str:
        data = f", on {self.data}" if self.data else ""
        return f"{self.command} (version {self.version}, seed {self.seed}{data})"


def command(verb: str, *arguments: Any, **options: Any) -> str:
    """Returns a command line. An object in memory stands as its type, in angle brackets."""
    words = ["neurodeploy", verb, *map(_word, arguments)]
    for each in options.pop("read_options", None), *arguments:
        options |= getattr(each, "public_options", {})
    for name, value in options.items():
        if value is not None and name not in INCIDENTAL:
            option = f"--{'no-' * (value is False)}{name.replace('_', '-')}"
            words += [option] if isinstance(value, bool) else [option, _word(value)]
    return " ".join(words)


def chosen(function: Callable[..., Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns those of a function's keyword-only arguments that are not at their default."""
    return {
        name: values[name]
        for name, each in inspect.signature(function).parameters.items()
        if each.kind is each.KEYWORD_ONLY
        if type(values[name]) is not type(each.default) or values[name] != each.default
    }


def public_name(value: Any) -> str:
    """Returns a value as text, in which a path has lost its folders."""
    if isinstance(value, str | os.PathLike):
        path = os.path.expanduser(value)
        is_path = any(map(os.path.exists, (path, path.rpartition(":")[0])))  # or file.py:name
        return Path(os.path.abspath(path)).name if is_path or value != str(value) else str(value)
    if isinstance(value, Mapping) and len(value) < 100:
        return ",".join(f"{key}={public_name(each)}" for key, each in value.items())
    if isinstance(value, list | tuple) and all(isinstance(each, str | Number) for each in value):
        return ",".join(map(public_name, value))
    if isinstance(value, Number):
        return str(value)
    if hasattr(value, "shape"):
        return f"<an array of shape {tuple(value.shape)}>"
    return getattr(value, "public_name", None) or f"<{type(value).__name__}>"


def _word(value: Any) -> str:
    text = public_name(value)
    return text if text.startswith("<") else shlex.quote(text)
