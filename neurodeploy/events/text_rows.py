"""From the rows of a text file to columns of numbers."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.events.arrays import Columns, Drop
from neurodeploy.events.column_order import infer_order, places_in
from neurodeploy.events.delimited import (
    cells,
    decimal_mark,
    is_ambiguous,
    is_comment,
    number,
    number_with,
)
from neurodeploy.events.text_header import Header
from neurodeploy.ir import Array


class Rows:
    """Turns blocks of lines into columns, and keeps what they have shown of the file's habits."""

    def __init__(
        self,
        header: Header,
        separator: str | None,
        width: int,
        place: str,
        line: int,
        drop: Drop | None,
    ) -> None:
        self.separator, self.place, self.line, self.drop = separator, place, line, drop
        self.places, self.unit = dict(header.places), header.unit
        if header.special is not None:
            self.places["special"] = header.special
        self.width = max([width, *(place + 1 for place in self.places.values())])
        self.named_width = max(self.width, len(header.names))  # a column of remarks is often empty
        self.decimal: str | None = None  # the decimal mark, once it is known

    def columns(self, lines: list[str]) -> Iterator[Columns]:
        """Yields the columns of the rows before the first bad one, and then raises."""
        used = list(self.places.values()) or list(range(self.width))
        text = "".join(lines)
        marks = {mark for mark in ".," if mark != self.separator and mark in text}
        if not self.decimal and (marks or '"' in text):
            self.decimal = self._decimal_mark(lines, used)
        found, error = None, None
        if text.strip() and marks <= {self.decimal}:
            plain = [line.replace(",", ".") for line in lines] if "," in marks else lines
            found = self._at_once(plain, used, whole=not (marks or "e" in text or "E" in text))
        if found is None:
            found, error = self._one_by_one(lines, used)
        self.line += len(lines)
        if len(found[0]):
            yield self._named(found)
        if error:
            raise error

    def _named(self, found: list[Array]) -> Columns:
        if not self.places:
            bad_rows = 1 + len(found[0]) // 20 if self.drop else 0
            self.places = places_in(infer_order(np.stack(found, axis=1), self.place, bad_rows))
        columns = dict(zip(self.places, found, strict=True))
        if (special := columns.pop("special", None)) is not None:
            return {key: values[special == 0] for key, values in columns.items()}
        return columns

    def _decimal_mark(self, lines: list[str], used: list[int]) -> str | None:
        """Returns the mark that the numbers show, or else the one that the file makes likely."""
        rows = (cells(line, self.separator) for line in lines if not is_comment(line))
        marked = set()
        for row in rows:
            for cell in (row[place] for place in used if place < len(row)):
                if mark := decimal_mark(cell):
                    return mark
                if is_ambiguous(cell):
                    marked.add(cell[-4])
        if len(marked) == 1 and self.unit == "s":  # no recording counts in thousands of seconds
            return marked.pop()
        return "." if marked == {"."} and self._expects_points(lines) else None

    def _expects_points(self, lines: list[str]) -> bool:
        if self.separator == ";" or self.unit in ("us", "ns"):
            return False
        place = self.places.get("t", 0)  # 999 and then 1.000 is no fall of the time
        rows = (cells(line, self.separator) for line in lines if not is_comment(line))
        times = [t for row in rows if place < len(row) and (t := number(row[place])) is not None]
        return not any(after < before / 10 for before, after in pairwise(times))

    def _at_once(self, lines: list[str], used: list[int], whole: bool) -> list[Array] | None:
        """Returns the columns by NumPy's parser, which is far faster but takes only plain rows."""
        with suppress(ValueError, OverflowError):
            table = np.loadtxt(lines, "i8" if whole else "f8", None, self.separator, ndmin=2)
            exact = whole or not (np.abs(table) > 2**53).any()
            if table.shape[1] == self.width and exact:
                return [table[:, place] for place in used]
        return None

    def _one_by_one(
        self, lines: list[str], used: list[int]
    ) -> tuple[list[Array], NeurodeployError | None]:
        rows: list[list[Any]] = []
        error = None
        for line, text in enumerate(lines, self.line):
            row = cells(text, self.separator)
            if is_comment(text) or not any(row):
                continue
            texts = [row[place] if place < len(row) else "" for place in used]
            values = [number_with(cell, self.decimal) for cell in texts]
            if None not in values and not any(row[self.named_width :]):
                rows.append(values)
                continue
            pairs = zip(texts, values, strict=True)
            unclear = [cell for cell, value in pairs if value is None and number(cell) is not None]
            problem = f"{self.place}, line {line}: " + (
                f"{unclear[0]!r} may be thousands or a fraction. Save with commas between the "
                "columns, with decimal points, and without thousands marks."
                if unclear
                else f"{text[:60]!r} is not a whole row of t, x, y and p. Repair or remove it."
            )
            if not self.drop:
                error = NeurodeployError(problem)
                break
            self.drop(1, problem)
        return [_column(each) for each in zip(*rows, strict=True)] or [np.empty(0)], error


def _column(values: tuple[float, ...]) -> Array:
    whole = all(type(each) is int and abs(each) < 2**63 for each in values)
    return np.array(values, np.int64 if whole else float)
