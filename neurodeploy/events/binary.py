"""What the readers of binary formats share."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.ir import Array

CHUNK = 2**16  # records
_HEADER_ENDS = (b"% end", b"#end of ascii header", b"#!end-header")


def cut_off(path: Path, offset: int) -> NeurodeployError:
    return NeurodeployError(
        f"{path} is cut off in the record at byte {offset:,}; all before it is good. Copy the file "
        "again, or truncate it to that length."
    )


def records(path: Path, start: int, dtype: Any) -> Iterator[Array]:
    """Yields records of a fixed size. A partial one at the end raises after the whole ones."""
    size = np.dtype(dtype).itemsize
    with path.open("rb") as file:
        file.seek(start)
        while data := file.read(CHUNK * size):
            yield np.frombuffer(data, dtype, len(data) // size)
            if len(data) % size:
                raise cut_off(path, file.tell() - len(data) % size)


def text_header(path: Path, mark: bytes) -> tuple[str, int]:
    """Returns the lines that start with `mark`, in lower case, and where the data begins."""
    lines: list[bytes] = []
    with path.open("rb") as file:
        while not lines or lines[-1].strip().lower() not in _HEADER_ENDS:
            start, line = file.tell(), file.readline(2**16)
            is_data = re.search(rb"[\x00-\x08\x0e-\x1f]", line)  # it can start with the mark too
            if is_data or not line.startswith(mark):
                break
            if not line.endswith(b"\n"):
                raise cut_off(path, start)
            lines.append(line)
    header = b"".join(lines)
    return header.decode("latin-1").lower(), len(header)


def unwrapper() -> Callable[[Array], Array]:
    """Carries a 32-bit clock on past its wrap, from chunk to chunk."""
    last: list[int] = []

    def unwrap(ticks: Array) -> Array:
        ticks = ticks.astype(np.int64)
        if not len(ticks):
            return ticks
        before = last.pop() if last else int(ticks[0])
        times = before + np.cumsum(np.diff(ticks, prepend=before).astype(np.int32), dtype=np.int64)
        last.append(int(times[-1]))
        return times

    return unwrap
