"""Lines of text tables, as people and spreadsheets save them."""

import csv
import re

from neurodeploy.errors import printable

_WORDS = {"true": "1", "false": "0", "on": "1", "off": "0"}
# A single point or comma marks thousands only if a fraction follows.
_GROUPED = re.compile(
    r"[-+]?\d{1,3}(?:([,.])\d{3}(?=[.,])(?:\1\d{3})*|(['\u2019 \u00a0\u202f_])\d{3}(?:\2\d{3})*)"
    r"(?:(?!\1)[.,]\d+)?"
)


def separator_of(line: str) -> str | None:
    """Returns the separator, or None for spaces. Commas come last, as they may be decimal marks."""
    bare = re.sub(r'"[^"]*"', "", line.strip(" \r\n"))
    if (
        "," in bare
        and len(bare.split()) >= 4
        and not re.search(r"[;\t|]|,\s|\s,|,\S*,|[a-z]{2}", bare, re.I)
    ):
        return None
    return next((each for each in ";\t|," if bare.count(each) >= 2), None)


def cells(line: str, separator: str | None) -> list[str]:
    if separator is None:
        return [cell.strip('"') for cell in line.split()]
    if '"' not in line:
        return [cell.strip() for cell in line.split(separator)]
    line = line.strip("\r\n")[: csv.field_size_limit()]
    row = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in row]


def number(cell: str) -> float | None:
    """Takes a decimal comma, groups of thousands where they cannot be a fraction, and on or off."""
    text = _WORDS.get(cell.lower(), cell.replace("\u2212", "-"))
    if grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped[1] or grouped[2], "")
    if re.fullmatch(r"[-+]?[0-9]{1,19}", text):
        return int(text)  # a float would round a time in nanoseconds
    try:
        return float(text.replace(",", ".")) if text.isascii() and "_" not in text else None
    except ValueError:
        return None


def number_with(cell: str, decimal: str | None) -> float | None:
    """Returns a cell's number, given the decimal mark. If that is unknown, 1,234 is no number."""
    if cell.isdecimal() and len(cell) < 20:
        return int(cell)
    if is_ambiguous(cell):
        if not decimal:
            return None
        return number(cell) if decimal in cell else int(cell[:-4] + cell[-3:])
    if decimal and cell.count(decimal) > 1:  # thousands, after all
        return None
    return number(cell)


def decimal_mark(cell: str) -> str | None:
    """Returns the decimal mark of whoever wrote this number, if it shows."""
    if is_ambiguous(cell) or number(cell) is None:
        return None
    if (grouped := _GROUPED.fullmatch(cell)) and (mark := grouped[1] or grouped[2]) in ".,":
        return "." if mark == "," else ","
    return next((mark for mark in ".," if mark in cell), None)


def is_comment(line: str) -> bool:
    """Returns whether a line is a comment. A spreadsheet's #N/A or #DIV/0! is a broken row."""
    return bool(re.match(r"\s*(#(?!N/A|[A-Z/0]+[!?]|#+[,;\t]\d)|%|//|```)", line))


def is_ambiguous(cell: str) -> bool:
    """Returns whether a number such as 1,234 could be thousands as well as a fraction."""
    return bool(re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", cell))


def as_text(name: str) -> str:
    """Returns a name as one line for a cell, which neither a spreadsheet nor a terminal runs."""
    text = printable(name).replace("\n", "\\n")
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text
