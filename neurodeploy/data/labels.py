"""Reading a labels file: a table that names recordings or images, and says what each one shows."""

import math
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from neurodeploy.errors import NeurodeployError
from neurodeploy.events.delimited import cells, is_ambiguous, is_comment, number
from neurodeploy.files import reading

COLUMNS = {  # beside `file`, by the metric that judges them
    "rmse": ("t_us", "x", "y"),
    "miou": ("xmin", "ymin", "xmax", "ymax"),
    "accuracy": ("label",),
}
SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLITS |= dict.fromkeys(("val", "valid", "validation"), "val")
SEPARATORS = (";", "\t", "|", ",", None)
HEAD_BYTES = 2**14  # in which the header lies


class Row(NamedTuple):
    line: int
    values: tuple[Any, ...]  # of the COLUMNS
    split: str | None


@dataclass(frozen=True)
class Labels:
    path: Path
    metric: str
    rows: dict[str, list[Row]]  # by file, in the order of the table

    @property
    def splits(self) -> set[str]:
        return {row.split for rows in self.rows.values() for row in rows if row.split}

    def refusal(self, row: Row, cause: str) -> NeurodeployError:
        return NeurodeployError(f"{self.path}, line {row.line}: {cause}")


def is_labels_file(path: Path) -> bool:
    """A table with the column `file`, which no table of events has."""
    if path.suffix.lower() not in (".csv", ".tsv", ".txt") or not path.is_file():
        return False
    if not path.stat().st_size:
        return False
    with reading(path, "a table"), path.open("rb") as file:
        head = re.sub(rb"[^\t\n\r -~]", b"", file.read(HEAD_BYTES)).decode()
    known = {_bare(key) for keys in COLUMNS.values() for key in keys}
    return any(
        "file" in (names := _names(line, separator)) and known.intersection(names)
        for line in head.splitlines()
        if "file" in line.lower()
        for separator in SEPARATORS
        if separator or not is_comment(line)
    )


def read_labels(path: Path, metric: str | None = None) -> Labels:
    """`metric` chooses, where the table has the columns of several kinds of label."""
    with reading(path, "a CSV of labels in UTF-8"):
        lines = path.read_text("utf-8-sig").split("\n")
    first, separator, metric = _header(path, lines, metric)
    names, keys = _names(lines[first], separator), COLUMNS[metric]
    labels = Labels(path, metric, {})
    for line, text in enumerate(lines[first + 1 :], first + 2):
        row = cells(text, separator)
        if not any(row) or is_comment(text) or _names(text, separator) == names:
            continue
        found = dict.fromkeys(names, "") | dict(zip(names, row, strict=False))
        texts = [found[_bare(key)] for key in keys]
        if not labels.rows and metric != "accuracy" and not re.search(r"\d", text):
            continue  # a row of units, or the rule under a header
        values = tuple(texts if metric == "accuracy" else map(_finite, texts))
        parsed = Row(line, values, SPLITS.get(found.get("split", "").lower()))
        if not found["file"] or None in values or "" in values:
            raise labels.refusal(parsed, f"'{text[:60]}' lacks its file, or its {', '.join(keys)}.")
        if any(map(_is_unclear, keys, texts)) or any(row[len(names) :]):
            raise labels.refusal(
                parsed,
                f"a mark in '{text[:60]}' may stand for thousands or a fraction. Save with "
                "decimal points, and without thousands marks.",
            )
        if "split" in found and not parsed.split:
            raise labels.refusal(parsed, f"split is '{found['split']}'. Write train, val or test.")
        name = os.path.normpath(found["file"].replace("\\", "/"))
        labels.rows.setdefault(name, []).append(parsed)
    if not labels.rows:
        raise NeurodeployError(f"{path} has no rows under its header.")
    return labels


def _header(path: Path, lines: list[str], preferred: str | None) -> tuple[int, str | None, str]:
    """Its place among the lines, its separator, and the metric of its columns."""
    for index, text in enumerate(lines):
        for separator in SEPARATORS if "file" in text.lower() else ():
            names = _names(text, separator)
            for metric in sorted(COLUMNS, key=lambda each: each != preferred):
                wanted = [_bare(key) for key in ("file", *COLUMNS[metric])]
                if all(names.count(key) == 1 for key in wanted):
                    return index, separator, metric
    forms = " or ".join(",".join(("file", *keys)) for keys in COLUMNS.values())
    raise NeurodeployError(f"{path} has no header that names these columns once each: {forms}.")


def _names(line: str, separator: str | None) -> list[str]:
    return [_bare(name) for name in cells(line, separator)]


def _bare(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold().replace("\u03bc", "u")))


def _finite(cell: str) -> float | None:
    value = number(cell)
    return value if value is not None and math.isfinite(value) else None


def _is_unclear(key: str, cell: str) -> bool:
    return is_ambiguous(cell) and ("," in cell or key == "t_us")
