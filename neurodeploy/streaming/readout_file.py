"""A stream's readouts as CSV or JSON lines, written as they come."""

import csv
import io
import json
import sys
from contextlib import suppress
from math import prod
from pathlib import Path
from typing import Any, Self, TextIO

import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.events.delimited import as_text
from neurodeploy.ir import Graph
from neurodeploy.streaming.stream import Readouts


class ReadoutFile:
    """It is opened at the first readout, so that bad input leaves an old file as it was."""

    def __init__(self, path: Path | None, graph: Graph, as_json: bool) -> None:
        """Without a path, it writes to standard output."""
        self.path = path
        self.file: TextIO | None = None
        self.as_json = as_json or bool(path and path.suffix in (".jsonl", ".ndjson"))
        self.names = [name + "_" * (name == "t_us") for name in graph.output_names]
        self.columns = [
            f"{name}_{index}"
            for name, output in zip(self.names, graph.outputs, strict=True)
            for index in range(prod(output.shape))
        ]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        if self.path and self.file:
            with suppress(OSError):  # all is flushed, or else `append` has raised already
                self.file.close()

    def write(self, readouts: Readouts) -> None:
        times = readouts.t_us.tolist()
        if not times:
            return
        if self.as_json:
            rows = zip(times, *(each.tolist() for each in readouts.outputs), strict=True)
            lines = (json.dumps(dict(zip(["t_us", *self.names], row, strict=True))) for row in rows)
        else:
            table = np.hstack([each.reshape(len(times), -1) for each in readouts.outputs]).tolist()
            form = "%d" + ",%.9g" * len(self.columns)  # nine digits give a float32 back exactly
            lines = (form % (t_us, *row) for t_us, row in zip(times, table, strict=True))
        self.append("\n".join(lines) + "\n")

    def append(self, text: str) -> None:
        try:
            if self.file is None:
                self.file = self.path.open("w") if self.path else sys.stdout
                text = text if self.as_json else _csv_line(["t_us", *self.columns]) + text
            self.file.write(text)
            self.file.flush()
        except BrokenPipeError:
            raise
        except OSError as error:
            raise NeurodeployError(
                f"Cannot write {self.path or 'the rows'}: {error.strerror}. Choose another path."
            ) from error


def _csv_line(names: list[str]) -> str:
    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow(map(as_text, names))
    return line.getvalue()
