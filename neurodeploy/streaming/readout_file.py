"""A stream's readouts as CSV or JSON lines, written as they come."""

import csv
import io
import json
import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path
from typing import Any, Self, TextIO

import numpy as np

from neurodeploy.events.arrays import Size
from neurodeploy.events.delimited import as_text
from neurodeploy.files import as_path, cannot_write, writing
from neurodeploy.ir import Array
from neurodeploy.streaming.columns import ReadoutColumns
from neurodeploy.streaming.stream import Readouts

log = logging.getLogger(__name__)


class ReadoutFile:
    """A file of readouts. It is opened at the first, so bad input leaves an old file as it was.

    Unless the rows are `watched` as they come, only a stream that is complete replaces an old file.
    """

    def __init__(
        self, path: Path | None, columns: ReadoutColumns, as_json: bool, watched: bool
    ) -> None:
        """Opens the file or, without a path, standard output."""
        self.path, self.columns, self.watched = path, columns, watched
        self.as_json = as_json or bool(path and path.suffix in (".jsonl", ".ndjson"))
        self.file: TextIO | None = None
        self.replacing, self.is_replacing = ExitStack(), False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self._close()
        if error[0] and self.path and self.file:
            fate = "is left as it was" if self.is_replacing else "has only the rows so far"
            log.warning("The stream did not reach its end, so %s %s.", self.path, fate)
        self.replacing.__exit__(*error)

    def write(self, readouts: Readouts, sensor: Size) -> None:
        if times := readouts.t_us.tolist():
            lines = self._json_lines if self.as_json else self._csv_lines
            self.append("".join(lines(times, self.columns.scaled(readouts.outputs, sensor))))

    def append(self, text: str) -> None:
        try:
            if self.file is None:
                self.file = self._opened()
                text = text if self.as_json else self._header() + text
            self.file.write(text)
            self.file.flush()
        except BrokenPipeError:
            raise
        except OSError as error:
            raise cannot_write(self.path or "the rows", error) from error

    def _opened(self) -> TextIO:
        if not (path := self.path and as_path(self.path)):
            return sys.stdout
        if path.is_file() and not self.watched:
            path, self.is_replacing = self.replacing.enter_context(writing(path)), True
        return path.open("w", encoding="utf-8")

    def _close(self) -> None:
        if self.path and self.file:
            with suppress(OSError):  # all is flushed, or else `append` raises
                self.file.close()

    def _header(self) -> str:
        line = io.StringIO()
        names = ["t_us", *chain(*self.columns.values)]
        csv.writer(line, lineterminator="\n").writerow(map(as_text, names))
        return line.getvalue()

    def _csv_lines(self, times: list[int], outputs: list[Array]) -> Iterator[str]:
        table = np.hstack([each.reshape(len(times), -1) for each in outputs])
        form = "%d" + ",%.9g" * table.shape[1] + "\n"  # nine digits give a float32 back exactly
        return (form % (t_us, *row) for t_us, row in zip(times, table.tolist(), strict=True))

    def _json_lines(self, times: list[int], outputs: list[Array]) -> Iterator[str]:
        """Yields each output whole, and then each value that has a name."""
        found = {"t_us": times}
        null = np.array(None)  # JSON has no NaN.
        outputs = [np.where(np.isnan(each), null, each) for each in outputs]
        found |= zip(self.columns.outputs, (each.tolist() for each in outputs), strict=True)
        for names, each in zip(self.columns.named, outputs, strict=True):
            if names:
                found |= zip(names, each.reshape(len(times), -1).T.tolist(), strict=True)
        rows = zip(*found.values(), strict=True)
        return (json.dumps(dict(zip(found, row, strict=True))) + "\n" for row in rows)
