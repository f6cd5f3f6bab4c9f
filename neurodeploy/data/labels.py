"""Reading a labels file: a table that names recordings or images, and says what each one shows."""

import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, islice
from pathlib import Path
from typing import Any, NamedTuple

from neurodeploy.errors import NeurodeployError
from neurodeploy.events.delimited import cells, decimal_mark, is_comment, number, number_with
from neurodeploy.files import reading

COLUMNS = {  # beside `file`, by the metric that judges them
    "rmse": ("t_us", "x", "y"),
    "miou": ("xmin", "ymin", "xmax", "ymax"),
    "accuracy": ("label",),
}
OTHER_NAMES = {"filename": "file", "filepath": "file", "class": "label"}
SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLITS |= dict.fromkeys(("val", "valid", "validation"), "val")
SEPARATORS = (";", "\t", "|", ",", None)
HEAD_BYTES = 2**14  # in which the header lies
_QUOTED = re.compile(r'(?<![^\n;\t|,])"[^"]*(?:""[^"]*)*"(?![^\n;\t|,])')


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
    """Returns whether it is a table with the column `file`, which no table of events has."""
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
    """Reads a labels file. `metric` chooses, where it has several kinds of label."""
    with reading(path, "a CSV of labels in UTF-8"):
        whole = path.read_text("utf-8-sig")
    # A quoted cell may have several lines. As \r they stay in their row, and can be counted.
    lines = _QUOTED.sub(lambda cell: cell[0].replace("\n", "\r"), whole).split("\n")
    first, separator, metric = _header(path, lines, metric)
    names, labels = _names(lines[first], separator), Labels(path, metric, {})
    places = [names.index(_bare(key)) for key in COLUMNS[metric]]

    def rows() -> Iterator[tuple[int, list[str]]]:
        numbers = accumulate((1 + text.count("\r") for text in lines), initial=1)
        for line, text in islice(zip(numbers, lines, strict=False), first + 1, None):
            row = cells(text, separator)
            is_header = "file" in text.lower() and _names(text, separator) == names
            if any(row) and not is_comment(text) and not is_header:
                yield line, row + [""] * (len(names) - len(row))

    decimal = next(filter(None, (decimal_mark(row[i]) for _, row in rows() for i in places)), None)
    for line, row in rows():
        if not labels.rows and metric != "accuracy" and not re.search(r"\d", "".join(row)):
            continue  # a row of units, or the rule under a header
        try:
            name, values, split = _parsed(row, names, COLUMNS[metric], decimal)
        except ValueError as error:
            raise NeurodeployError(f"{path}, line {line}: {error}") from None
        labels.rows.setdefault(name, []).append(Row(line, values, split))
    if not labels.rows:
        raise NeurodeployError(f"{path} has no rows under its header.")
    return labels


def _parsed(
    row: list[str], names: list[str], keys: tuple[str, ...], decimal: str | None
) -> tuple[str, tuple[Any, ...], str | None]:
    """Returns a row's file, values and split."""
    found = dict(zip(names, row, strict=False))
    if lacking := [key for key in ("file", *keys) if not found[_bare(key)]]:
        raise ValueError(f"the row lacks its {lacking[0]}. Fill it in, or remove the row.")
    if any(row[len(names) :]):
        raise ValueError("the row has more cells than the header. Quote any that holds a comma.")
    split = SPLITS.get(found.get("split", "").lower())
    if "split" in found and not split:
        raise ValueError(f"split is '{found['split'][:60]}'. Write train, val or test.")
    values = tuple(_value(key, found[_bare(key)], decimal) for key in keys)
    return os.path.normpath(found["file"].replace("\\", "/")), values, split


def _value(key: str, cell: str, decimal: str | None) -> float | str:
    if key == "label":
        return cell
    is_fraction = key != "t_us" and "," not in cell  # 300.125 is no number of pixels otherwise
    value = number_with(cell, decimal or ("." if is_fraction else None))
    if value is None and number(cell) is not None:
        raise ValueError(
            f"the mark in '{cell}' may stand for thousands or a fraction. Save with decimal "
            "points, and without thousands marks."
        )
    if value is None or not math.isfinite(value):
        raise ValueError(f"{key} is '{cell[:60]}'. Give a number, or remove the row.")
    return value


def _header(path: Path, lines: list[str], preferred: str | None) -> tuple[int, str | None, str]:
    """Returns the header's place among the lines, its separator, and its columns' metric."""
    preferred = "rmse" if preferred == "r2" else preferred  # Both take the same labels.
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
    names = [_bare(name) for name in cells(line, separator)]
    others = {other: name for other, name in OTHER_NAMES.items() if name not in names}
    return [others.get(name, name) for name in names]


def _bare(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold().replace("\u03bc", "u")))
