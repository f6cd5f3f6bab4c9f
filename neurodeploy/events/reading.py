"""Opening a recording, whatever its format."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from neurodeploy.errors import NeurodeployError, taken_options
from neurodeploy.events.arrays import EVENT, Events, ReadOptions, Recording, with_sensor
from neurodeploy.files import PathLike, reading
from neurodeploy.support.progress import progress

MAX_EVENTS = 2**28  # in memory at once


@dataclass(frozen=True)
class Format:
    endings: tuple[str, ...]
    reader: str  # in neurodeploy.events: a function (path, options) that gives a Recording
    options: tuple[str, ...] = ()  # besides sensor. Without time_unit, it fixes its own clock
    begins: bytes = b""  # tells formats apart that share an ending


AEDAT = (".aedat", ".aedat2", ".aedat3", ".aedat4")
TABLE = ("time_unit", "columns", "subpixel")
FORMATS = {
    "AEDAT 2": Format(AEDAT, "inivation:read_aedat2", ("chip", "jaer"), b"#!AER-DAT2"),
    "AEDAT 3.1": Format(AEDAT, "inivation:read_aedat3", begins=b"#!AER-DAT3.1"),
    "AEDAT 4": Format(AEDAT, "inivation:read_aedat4", begins=b"#!AER-DAT4"),
    "Prophesee RAW": Format((".raw",), "prophesee:read_raw"),
    "Prophesee DAT": Format((".dat",), "prophesee:read_dat"),
    "N-MNIST": Format((".bin",), "atis:read_bin"),
    "Event Stream": Format((".es",), "atis:read_es", begins=b"Event Stream\x02"),
    "ROS bag": Format((".bag",), "ros:read_bag", ("dataset",), b"#ROSBAG V2.0"),
    "HDF5": Format((".h5", ".hdf5"), "containers:read_hdf5", (*TABLE, "dataset")),
    "NumPy .npz": Format((".npz",), "containers:read_npz", (*TABLE, "dataset")),
    "NumPy .npy": Format((".npy",), "containers:read_npy", TABLE),
    "text": Format((".csv", ".tsv", ".txt"), "text:read_text", TABLE),
}
ENDINGS = tuple(dict.fromkeys(ending for each in FORMATS.values() for ending in each.endings))


def format_of(path: PathLike) -> str:
    with reading(path, "an event recording") as found, found.open("rb") as file:
        first = file.read(16)
    names = [name for name, each in FORMATS.items() if found.suffix.lower() in each.endings]
    if not names:
        raise NeurodeployError(
            f"{path} has no ending of an event format. Rename it to one of {' '.join(ENDINGS)}."
        )
    for name in names:
        if first.startswith(FORMATS[name].begins):
            return name
    raise NeurodeployError(
        f"{path} starts with {first!r}, which is not {' or '.join(names)}. Convert it to a format "
        "that docs/events.md lists."
    )


def options_for(paths: Sequence[PathLike], options: ReadOptions) -> list[ReadOptions]:
    """Returns the options that each file's format takes, and refuses one that none takes."""
    if options.public_options.keys() <= {"sensor"}:
        return [options] * len(paths)
    names = [format_of(path) for path in paths]
    taken = {name: ("sensor", *FORMATS[name].options) for name in names}
    given = taken_options(
        vars(options), sum(taken.values(), ()), f"the format {' or '.join(taken)}"
    )
    return [ReadOptions(**{k: v for k, v in given.items() if k in taken[name]}) for name in names]


def open_recording(path: PathLike, options: ReadOptions | None = None) -> Recording:
    """Opens a file to be read in chunks. One that is cut off raises after its good part."""
    reader = resolve_name(f"neurodeploy.events.{FORMATS[format_of(path)].reader}")
    (options,) = options_for([path], options or ReadOptions())
    with reading(path, "an event recording") as found:
        recording = reader(found, options)

    def chunks() -> Iterator[Any]:
        with reading(path, "an event recording"):
            yield from recording.chunks

    return Recording(chunks(), recording.sensor).sized(options.sensor)


def read_recording(path: PathLike, options: ReadOptions | None = None) -> Events:
    recording, chunks, count = open_recording(path, options), [np.empty(0, EVENT)], 0
    with progress(f"Reading the events of {Path(path).name}") as advance:
        for chunk in recording.chunks:
            chunks.append(np.ascontiguousarray(chunk))
            advance(len(chunk))
            if (count := count + len(chunk)) > MAX_EVENTS:
                raise NeurodeployError(
                    f"{path} has over {MAX_EVENTS:,} events. Stream it, or use nd.iter_events."
                )
    whole = np.concatenate([chunk.view(np.uint8) for chunk in chunks])  # faster than by field
    return with_sensor(whole.view(EVENT), recording.sensor)


def read_events(path: PathLike, **options: Any) -> Events:
    """Returns a structured array with t (microseconds), x, y and p (0 or 1), in file order.

    Its `sensor` is the (width, height) that the file states, or None. Where a file is ambiguous,
    the error names the option that settles it, such as `time_unit`.
    """
    return read_recording(path, _read_options(options))


def iter_events(path: PathLike, **options: Any) -> Iterator[Any]:
    """Yields what `read_events` returns, in chunks."""
    return open_recording(path, _read_options(options)).chunks


def _read_options(options: dict[str, Any]) -> ReadOptions:
    known = [field.name for field in fields(ReadOptions)]
    return ReadOptions(**taken_options(options, known, "a reader of events"))
