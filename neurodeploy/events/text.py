"""Events as CSV or text, from a file or from standard input."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from neurodeploy.errors import NeurodeployError
from neurodeploy.events.arrays import Drop, Packer, ReadOptions, Recording
from neurodeploy.events.column_order import places_in
from neurodeploy.events.delimited import cells, is_comment, number, separator_of
from neurodeploy.events.text_header import names_columns, read_header
from neurodeploy.events.text_rows import Rows
from neurodeploy.ir import Array

MAX_PREAMBLE = 1000  # lines
FIRST_LINES = 256  # are waited for, to show the order of the columns and the unit of time
BLOCK_BYTES = 2**20


def read_text(path: Path, options: ReadOptions) -> Recording:
    def pieces() -> Iterator[bytes]:
        with path.open("rb") as file:
            yield from iter(lambda: file.read(BLOCK_BYTES), b"")

    return read_lines(pieces(), str(path), options)


def read_lines(
    pieces: Iterator[bytes], place: str, options: ReadOptions, drop: Drop | None = None
) -> Recording:
    """Reads events from lines of text. A bad row is refused, or with `drop` left out."""
    blocks = _blocks(pieces, place, strict=not drop)
    lines: list[str] = []
    start = None
    for block in blocks:
        lines += block
        start = _first_row(lines, place) if start is None else start
        if start is None:
            continue
        if len(lines) >= start + FIRST_LINES or (drop and _settled(lines, start, options)):
            break
    preamble, lines = (lines, []) if start is None else (lines[:start], lines[start:])
    separator, width = _layout(lines[:FIRST_LINES])
    header = read_header(preamble, width, place, needs_names=not options.columns)
    header.places = places_in(options.order) or header.places
    header.unit = options.time_unit or header.unit
    if not lines and not header.places:
        raise NeurodeployError(f"{place} holds no events: no row has numbers for t, x, y and p.")
    rows = Rows(header, separator, width, place, len(preamble) + 1, drop)
    pack = Packer(place, header.unit, options.subpixel, drop)

    def chunks() -> Iterator[Array]:
        for block in chain([lines], blocks):
            for events in map(pack, rows.columns(block)):
                events["p"] ^= header.flipped
                yield events

    return Recording(chunks(), header.sensor)


def _blocks(pieces: Iterator[bytes], place: str, strict: bool) -> Iterator[list[str]]:
    """Yields whole lines, as soon as they have arrived."""
    rest = b""
    for data in pieces:
        if strict and (b"\0" in data or len(rest) > BLOCK_BYTES):
            raise NeurodeployError(f"{place} is not lines of UTF-8 text. Save it as CSV (UTF-8).")
        data = rest[:BLOCK_BYTES] + data
        end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
        data, rest = data[:end], data[end:]
        yield data.decode("utf-8-sig", "replace").splitlines()
    yield rest.decode("utf-8-sig", "replace").splitlines()


def _first_row(lines: list[str], place: str) -> int | None:
    """Returns where the rows begin. A broken first row must not pass for a title."""
    named = False
    for index, line in enumerate(lines[:MAX_PREAMBLE]):
        filled = [number(cell) for cell in cells(line, separator_of(line)) if cell]
        numbers = sum(each is not None for each in filled)
        begun = named and re.match(r"[\s\"]*-?\d[\d.]*\"?\s*([,;\t|]|$)", line)
        if begun or (not is_comment(line) and numbers >= max(3, 0.6 * len(filled))):
            return index
        named = named or names_columns(line)
    if len(lines) >= MAX_PREAMBLE:
        raise NeurodeployError(
            f"{place} has no row of t, x, y and p in its first {MAX_PREAMBLE} lines."
        )
    return None


def _settled(lines: list[str], start: int, options: ReadOptions) -> bool:
    """Returns whether a whole row has come, and the order and the unit are known without more."""
    _, width = _layout(lines[start:])
    header = read_header(lines[:start], width, "", needs_names=False)
    return bool(width and (options.columns or header.places) and (options.time_unit or header.unit))


def _layout(lines: list[str]) -> tuple[str | None, int]:
    """Returns the separator and the number of cells of most rows."""
    found: Counter[tuple[str | None, int]] = Counter()
    for line in lines:
        row = cells(line, separator := separator_of(line))
        filled = [place for place, cell in enumerate(row, 1) if cell]
        if len(filled) >= 3 and not is_comment(line):
            found[separator, filled[-1]] += 1
    return max(found, key=found.__getitem__, default=(None, 0))
