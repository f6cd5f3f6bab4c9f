"""Two formats that began with the ATIS camera: N-MNIST's and Event Stream."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.events.arrays import EVENT, ReadOptions, Recording, joined
from neurodeploy.events.binary import CHUNK, cut_off, records
from neurodeploy.ir import Array
from neurodeploy.support.jit import jit

_ES_HEADER = struct.Struct("<15xBHH")  # after the name and version: the kind, width and height
_DVS, _ATIS = 1, 2


def read_bin(path: Path, options: ReadOptions) -> Recording:
    """Reads N-MNIST and N-Caltech101: 8 bits each of x and y, 1 of polarity, and 23 of time."""

    def chunks() -> Iterator[Array]:
        offset = 0
        for chunk in records(path, 0, [("x", "u1"), ("y", "u1"), ("p", "u1"), ("t", ">u2")]):
            overflow = chunk["y"] == 240  # no event: it adds 2**13 us to all after it
            times = (chunk["p"].astype(np.int64) & 127) << 16 | chunk["t"]
            if overflow.any():
                times += np.cumsum(overflow) * 2**13
                chunk, times = chunk[~overflow], times[~overflow]
            yield joined(times + offset, chunk["x"], chunk["y"], chunk["p"] >> 7)
            offset += int(overflow.sum()) * 2**13

    return Recording(chunks())


def read_es(path: Path, options: ReadOptions) -> Recording:
    with path.open("rb") as file:
        kind, width, height = _ES_HEADER.unpack(file.read(_ES_HEADER.size))
    if kind not in (_DVS, _ATIS) or not width * height:
        raise NeurodeployError(f"{path} holds no DVS or ATIS events. Give a camera's recording.")

    def chunks() -> Iterator[Array]:
        t_us, rest = 0, b""
        with path.open("rb") as file:
            file.seek(_ES_HEADER.size)
            while more := file.read(5 * CHUNK):
                data = rest + more
                events = np.empty(len(data) // 5, EVENT)
                used, count, t_us = _es(np.frombuffer(data, np.uint8), kind, height, t_us, events)
                rest, events = data[used:], events[:count]
                if (events["y"] < 0).any():
                    raise NeurodeployError(f"{path} has events outside its sensor. Copy it again.")
                yield events
            if rest:
                raise cut_off(path, file.tell() - len(rest))

    return Recording(chunks(), (width, height))


@jit
def _es(data: Array, kind: int, height: int, t_us: int, events: Array) -> tuple[int, int, int]:
    """Returns the bytes used, the events found, and the clock.

    An event is five bytes: the time since the last one with its flags, then x, and y from the
    bottom. A first byte whose time is all ones stands alone, and only moves the clock.
    """
    flags = 1 if kind == _DVS else 2  # bits: ON, and below it for an ATIS a mark for grey levels
    longest = 255 >> flags
    at = count = 0
    while at < len(data):
        first: Any = np.int64(data[at])
        if first >> flags == longest:
            t_us += longest * (first & (1 << flags) - 1)
            at += 1
            continue
        if at + 5 > len(data):
            break
        t_us += first >> flags
        if kind == _DVS or not first & 1:
            event = events[count]
            event["t"], event["p"] = t_us, first >> flags - 1 & 1
            event["x"] = np.int64(data[at + 2]) << 8 | data[at + 1]
            event["y"] = height - 1 - (np.int64(data[at + 4]) << 8 | data[at + 3])
            count += 1
        at += 5
    return at, count, t_us
