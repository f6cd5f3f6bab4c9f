"""Opening a recording, whatever its format."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.events import cameras, containers, text
from neurodeploy.events.arrays import EVENT, ReadOptions, Recording, Size
from neurodeploy.files import PathLike, reading
from neurodeploy.ir import Array

READERS = {
    ".aedat": cameras.read_aedat,
    ".aedat2": cameras.read_aedat,
    ".aedat4": cameras.read_aedat,
    ".bin": cameras.read_bin,
    ".dat": cameras.read_dat,
    ".es": cameras.read_es,
    ".raw": cameras.read_raw,
    ".h5": containers.read_hdf5,
    ".hdf5": containers.read_hdf5,
    ".npy": containers.read_npy,
    ".npz": containers.read_npz,
    ".csv": text.read_text,
    ".tsv": text.read_text,
    ".txt": text.read_text,
}
MAX_EVENTS = 2**28  # in memory at once


def open_recording(path: PathLike, options: ReadOptions | None = None) -> Recording:
    """Chunk by chunk. A file that is cut off raises only after its good part."""
    with reading(path, "an event recording") as found:
        if (reader := READERS.get(found.suffix.lower())) is None:
            raise NeurodeployError(
                f"{path} has no ending of an event format. Rename it to one of {' '.join(READERS)}."
            )
        recording = reader(found, options := options or ReadOptions())

    def chunks() -> Iterator[Array]:
        with reading(path, "an event recording"):
            yield from recording.chunks

    return Recording(chunks(), options.sensor or recording.sensor)


def load_recording(path: PathLike, options: ReadOptions | None = None) -> tuple[Array, Size | None]:
    recording, chunks, count = open_recording(path, options), [np.empty(0, EVENT)], 0
    for chunk in recording.chunks:
        chunks.append(chunk)
        if (count := count + len(chunk)) > MAX_EVENTS:
            raise NeurodeployError(
                f"{Path(path)} has over {MAX_EVENTS:,} events. Stream it, or use nd.iter_events."
            )
    return chunks[1] if len(chunks) == 2 else np.concatenate(chunks), recording.sensor


def read_events(path: PathLike, **options: Any) -> Array:
    """A structured array with t (microseconds), x, y and p (0 or 1), in file order.

    Where a file is ambiguous, the error names the option that settles it: `time_unit`, `columns`,
    `dataset` or `chip`.
    """
    return load_recording(path, ReadOptions(**options))[0]


def iter_events(path: PathLike, **options: Any) -> Iterator[Array]:
    """The same as `read_events`, in chunks."""
    return open_recording(path, ReadOptions(**options)).chunks
