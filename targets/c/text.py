"""Pieces of C: comments, names, constants and members, and the files that they are put into."""

import re
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from neurodeploy.ir import Array
from neurodeploy.targets.sources import indented

RUNTIME = Path(__file__).with_name("runtime")
TYPES = {1: "uint8_t", 2: "int16_t", 4: "int32_t"}  # by their bytes, as nd_load reads them
StructFields = dict[str, Any]  # of a struct: 32-bit numbers, pointers by name, and inner structs


def comment(text: str) -> str:
    return "/* " + "\n * ".join(textwrap.wrap(text, 94, break_on_hyphens=False)) + " */"


def defines(**values: Any) -> str:
    shown = {name: int(each) if isinstance(each, bool) else each for name, each in values.items()}
    return "\n".join(f"#define {name} {each}" for name, each in shown.items())


def slug(name: str) -> str:
    """Returns the letters and digits of a user's name, to end an identifier."""
    return "".join(f"_{word}" for word in re.findall(r"[A-Za-z0-9]+", name))[:32].rstrip("_")


def block(head: str, lines: Iterable[str]) -> list[str]:
    return [f"{head} {{", *indented(lines), "}"]


def function(head: str, lines: Iterable[str]) -> str:
    return "\n".join([head, "{", *indented(lines), "}"])


@dataclass(frozen=True)
class Constant:
    """A constant in flash. Its text is made only when asked for, as its size is often enough."""

    kind: str
    name: str
    value: Array | StructFields  # 32-bit words, rows of 32-bit numbers, or a struct
    linkage: str = "static "
    row_bytes: int = 0  # of a row that is a struct with shorter members too

    @property
    def bytes(self) -> int:
        return self.row_bytes * len(self.value) or 4 * _words(self.value)

    def __str__(self) -> str:
        start = f"{self.linkage}const {self.kind} {self.name}"
        if isinstance(self.value, dict):
            fields = (f".{key} = {_initializer(each)}," for key, each in self.value.items())
            body = "\n".join(indented(fields))
            return f"{start} = {{\n{body}\n}};"
        if self.value.dtype == np.uint32:
            digits = self.value.astype(">u4").tobytes().hex(" ", 4)
            lines = (digits[start : start + 71] for start in range(0, len(digits), 72))
            body = "\n".join(f"    0x{line.replace(' ', ', 0x')}," for line in lines)
        else:
            items = [_initializer(each) for each in self.value.tolist()]
            count = max(1, 96 // (2 + max(map(len, items))))
            rows = (items[start : start + count] for start in range(0, len(items), count))
            body = "\n".join(f"    {', '.join(row)}," for row in rows)
        return f"{start}[{len(self.value)}] = {{\n{body}\n}};"


def as_float(value: float) -> str:
    return f"{value:#.9g}f"  # nine digits give a float back exactly


def _initializer(value: Any) -> str:
    if isinstance(value, float):
        return as_float(value)
    if isinstance(value, dict):
        return "{" + ", ".join(map(_initializer, value.values())) + "}"
    return "{" + ", ".join(map(str, value)) + "}" if isinstance(value, list) else str(value)


def _words(value: Any) -> int:
    return sum(map(_words, value.values())) if isinstance(value, dict) else int(np.size(value))


@dataclass(frozen=True)
class Member:
    """A member of a struct in RAM."""

    kind: str
    name: str
    lengths: tuple[int, ...] = ()

    @property
    def width(self) -> int:
        return int(re.sub(r"\D", "", self.kind)) // 8

    @property
    def bytes(self) -> int:
        return self.width * prod(self.lengths)

    def __str__(self) -> str:
        return f"{self.kind} {self.name}{''.join(f'[{each}]' for each in self.lengths)};"
