"""The errors that users are meant to see."""

import logging
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral
from typing import Any

# Control characters but the new line, marks that turn text around, and bytes that are no text.
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Returns the text with whatever could steer a terminal shown escaped."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def printable_record(record: logging.LogRecord) -> bool:
    """Makes a log record's text printable, as a filter for a logger or a handler."""
    record.msg, record.args = printable(record.getMessage()), ()
    return True


EXTRAS = {  # the package that each extra of pyproject.toml brings
    "camera": "dv-processing",
    "cluster": "distributed",
    "corruptions": "imagecorruptions-imaug",
    "data": "tonic",
    "hdf5": "hdf5plugin",
    "ros": "rosbags",
    "xylo": "xylosim",
}


class NeurodeployError(Exception):
    """Bad input. The message gives the place, the cause and the remedy."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


class Overflow(NeurodeployError):
    """The state left its bits, and that changed the result. `result` is what came out."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


class TooLarge(NeurodeployError):
    """A model passes its target's limits of size. Of an option given twice, the last counts."""

    def __init__(
        self,
        misfits: list[str],
        target: str,
        command: Sequence[str] = ("compile", "MODEL", "-o", "NET.ndp"),
        files: Sequence[str] = ("NET.ndp", "DATA", "-o", "FITTED.ndp"),
    ) -> None:
        self.misfits = misfits
        commands = [*command, "--target", "cpu"], ["finetune", *files, "--target", target]
        remedy = "To make it fit, compile it without limits and fine-tune it. It needs no labels."
        lines = [*misfits, remedy, *(f"  neurodeploy {shlex.join(each)}" for each in commands)]
        super().__init__("\n".join(lines))


def refuse_all(problems: Iterable[str]) -> None:
    """Raises one error that lists every problem, if there is any."""
    distinct = list(dict.fromkeys(problems))
    if len(distinct) == 1:
        raise NeurodeployError(distinct[0])
    if distinct:
        lines = "".join(f"\n- {problem}" for problem in distinct)
        raise NeurodeployError(f"{len(distinct)} things stop this model:{lines}")


def check_count(value: Any, option: str, most: int = 2**62) -> None:
    if not isinstance(value, Integral) or not 1 <= int(value) <= most:
        allowed = "of 1 or more" if most == 2**62 else f"from 1 to {most:,}"
        raise NeurodeployError(f"{option} is {value!r}. Give a whole number {allowed}.")


def check_choice(value: Any, option: str, choices: Iterable[str]) -> None:
    if value not in (choices := tuple(choices)):
        raise NeurodeployError(f"{option} is '{value}'. Choose {', '.join(choices)}.")


def taken_options(options: dict[str, Any], taken: Iterable[str], taker: str) -> dict[str, Any]:
    """Returns the options that were given. One that would be ignored is refused."""
    given = {key: each for key, each in options.items() if each is not None and each is not False}
    if others := [f"--{key.replace('_', '-')}" for key in given if key not in taken]:
        raise NeurodeployError(f"Drop {' and '.join(others)}, which {taker} does not take.")
    return given


@contextmanager
def missing_extra(extra: str) -> Iterator[None]:
    """Turns a failed import into an error that names the extra to install."""
    try:
        yield
    except ImportError as error:
        remedy = f"Run: pip install {EXTRAS[extra]}"
        if "shared object" in str(error):  # The package is there, and pip cannot mend this.
            remedy = "Install that library with your system's package manager."
        raise NeurodeployError(f"This needs the extra '{extra}' ({error}). {remedy}") from error
