"""Events as CSV or text, from a file or from standard input."""

import io
import itertools
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.events.arrays import (
    ReadOptions,
    Recording,
    Size,
    field_of,
    infer_order,
    match_fields,
    pack_chunks,
    unit_of,
)
from neurodeploy.events.delimited import cells, is_ambiguous, is_comment, number, separator_of
from neurodeploy.ir import Array

MAX_PREAMBLE = 1000  # lines
FIRST_LINES = 256  # are waited for, to show the order of the columns and the unit of time
BLOCK_BYTES = 2**20


@dataclass
class _Format:
    separator: str | None
    width: int
    places: list[int] | None  # of t, x, y and p
    unit: str | None
    sensor: Size | None


def read_text(path: Path, options: ReadOptions) -> Recording:
    return read_lines(path.open("rb"), str(path), options)


def read_lines(file: io.BufferedIOBase, place: str, options: ReadOptions) -> Recording:
    blocks = _blocks(file, place)
    lines: list[str] = []
    while (start := _first_row(lines, place)) is None or len(lines) < start + FIRST_LINES:
        if (block := next(blocks, None)) is None:
            break
        lines += block
    form = _format(lines[:start], lines[start] if start is not None else "", options, place)
    rows = itertools.chain([lines[start:]], blocks) if start is not None else iter(())
    chunks = _columns(rows, form, (start or 0) + 1, place)
    return Recording(pack_chunks(chunks, options.time_unit or form.unit, place), form.sensor)


def _blocks(file: io.BufferedIOBase, place: str) -> Iterator[list[str]]:
    """Whole lines, as soon as they have arrived."""
    with file:
        rest = b""
        while data := file.read1(BLOCK_BYTES):
            if b"\0" in data or len(rest) > BLOCK_BYTES:
                raise NeurodeployError(
                    f"{place} is not lines of UTF-8 text. Save it as CSV (UTF-8)."
                )
            data = rest + data
            end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
            data, rest = data[:end], data[end:]
            yield data.decode("utf-8-sig", "replace").splitlines()
        yield rest.decode("utf-8-sig", "replace").splitlines()


def _first_row(lines: list[str], place: str) -> int | None:
    for index, line in enumerate(lines[:MAX_PREAMBLE]):
        filled = [number(cell) for cell in cells(line, separator_of(line)) if cell]
        numbers = sum(each is not None for each in filled)
        # A broken first row must not pass for a title: it is reported with the rows.
        if not is_comment(line) and numbers >= 3 and numbers >= 0.6 * len(filled):
            return index
    if len(lines) >= MAX_PREAMBLE:
        raise NeurodeployError(
            f"{place} has no row of t, x, y and p in its first {MAX_PREAMBLE} lines."
        )
    return None


def _format(preamble: list[str], row: str, options: ReadOptions, place: str) -> _Format:
    separator = separator_of(row)
    first = cells(row, separator)
    while first and not first[-1]:
        first.pop()
    form = _Format(separator, len(first), None, None, None)
    for line in preamble:
        text = line.lstrip("#%/ ")
        if not (own := separator_of(text)):  # keep "t (ms)" together
            text = re.sub(r"\s+(?=[(\[])", "", text.split(":")[-1])
        names = cells(text, own)
        known = [field_of(name) for name in names]
        if len(names) == 4 and len(missing := set("txyp") - set(known)) == 1 and None in known:
            names[known.index(None)] = missing.pop()
        if fields := match_fields(names):
            form.places = [names.index(fields[key]) for key in "txyp"]
            form.unit = unit_of(fields["t"]) or form.unit
            sizes = [re.search(r"@(\d+)", fields[key]) for key in "xy"]
            form.sensor = (
                (int(sizes[0][1]), int(sizes[1][1])) if sizes[0] and sizes[1] else form.sensor
            )
        elif len(set(known) - {None}) >= 2 and len(names) == form.width and not options.columns:
            raise NeurodeployError(
                f"{place}: the header '{line[:80]}' does not name each of t, x, y and p once. "
                "Give the order with --columns, such as x,y,p,t."
            )
        elif size := re.fullmatch(r"(\d+) (\d+)", line.strip()):
            form.sensor = int(size[1]), int(size[2])
        elif form.places and len(names) > max(form.places):  # a row of units
            form.unit = unit_of(names[form.places[0]]) or form.unit
        elif stated := re.search(r"\b(?:t|time\w*)\b\W*(?:are|is|in|units?|\W)+(\S+)", line, re.I):
            form.unit = unit_of(stated[1]) or form.unit
    if options.columns:
        form.places = [options.order.index(key) for key in "txyp"]
    if not row and not form.places:
        raise NeurodeployError(f"{place} holds no events: no row has numbers for t, x, y and p.")
    return form


def _columns(
    blocks: Iterator[list[str]], form: _Format, line: int, place: str
) -> Iterator[Mapping[str, Array]]:
    for block in blocks:
        used: Any = form.places or list(range(form.width))
        table, error = _parse(block, form, used, line, place)
        line += len(block)
        if not form.places and len(table):
            order = infer_order(table, place)
            form.places = [order.index(key) for key in "txyp"]
            table = table[:, form.places]
        if len(table):
            yield dict(zip("txyp", table.T, strict=True))
        if error:
            raise error


def _parse(
    lines: list[str], form: _Format, used: list[int], line: int, place: str
) -> tuple[Array, NeurodeployError | None]:
    """The rows up to the first bad one, and what is wrong with that."""
    if any(map(str.strip, lines)):
        with suppress(ValueError, IndexError):
            table = np.loadtxt(lines, delimiter=form.separator, comments=None, ndmin=2)
            if table.shape[1] == form.width and form.separator != ";":
                return table[:, used], None
    rows, problem = list[Any](), None
    for text in lines:
        row = cells(text, form.separator)
        if is_comment(text) or not any(row):
            continue
        values = [number(row[index]) if index < len(row) else None for index in used]
        if None in values or any(row[max(form.width, max(used) + 1) :]):
            problem = f"'{text[:60]}' is not a whole row of t, x, y and p. Repair or remove it."
            break
        if rows and values[0] < rows[-1][0] / 10 and is_ambiguous(row[used[0]]):
            problem = (
                f"'{row[used[0]]}' may be thousands or a fraction. Save without thousands marks."
            )
            rows = []
            break
        rows.append(values)
    error = (
        NeurodeployError(f"{place}, line {line + lines.index(text)}: {problem}")
        if problem
        else None
    )
    return np.array(rows, float).reshape(-1, len(used)), error
