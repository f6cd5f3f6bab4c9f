"""A CSV of labels for the user's own recordings."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.events.delimited import cells, is_ambiguous, is_comment, number, separator_of
from neurodeploy.files import reading
from neurodeploy.ir import Array


def read_labels(path: Path, keys: Sequence[str]) -> dict[str, Array]:
    """For each value of the column `file`, its rows of the columns `keys`."""
    with reading(path, "a CSV of labels in UTF-8"):
        lines = path.read_text("utf-8-sig").splitlines()
    wanted = [_bare(key) for key in ("file", *keys)]
    found: dict[str, list[list[float | None]]] = {}
    places: list[int] = []
    separator = None
    for line, text in enumerate(lines, 1):
        if not places:
            separator = separator_of(text)
            names = [_bare(name) for name in cells(text, separator)]
            places = [names.index(key) for key in wanted] if set(wanted) <= set(names) else []
        elif any(row := cells(text, separator)) and not is_comment(text):
            name, *texts = (row[place] if place < len(row) else "" for place in places)
            if not found and not re.search(r"\d", text):  # a row of units
                continue
            values = [number(each) for each in texts]
            if not name or not all(each is not None and math.isfinite(each) for each in values):
                raise NeurodeployError(
                    f"{path}, line {line}: '{text[:60]}' lacks a file or a number."
                )
            if any(map(_is_unclear, keys, texts)) or any(row[len(names) :]):
                raise NeurodeployError(
                    f"{path}, line {line}: a mark in '{text[:60]}' may stand for thousands or a "
                    "fraction. Save with decimal points, and without thousands marks."
                )
            found.setdefault(name.replace("\\", "/"), []).append(values)
    if not found:
        raise NeurodeployError(f"{path} has no rows under a header of: file, {', '.join(keys)}.")
    return {name: np.array(rows) for name, rows in found.items()}


def _is_unclear(key: str, cell: str) -> bool:
    return is_ambiguous(cell) and ("," in cell or key == "t_us")


def _bare(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))
