"""ROS 1 bags of `dvs_msgs/EventArray`, as MVSEC and the RPG data sets come."""

import struct
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path

import numpy as np

from neurodeploy.errors import NeurodeployError, missing_extra
from neurodeploy.events.arrays import ReadOptions, Recording, Size, joined
from neurodeploy.ir import Array

# Three drivers define the same message.
KINDS = [f"{each}_msgs/msg/EventArray" for each in ("dvs", "dv_ros", "prophesee_event")]
_RECORD = np.dtype([("x", "<u2"), ("y", "<u2"), ("s", "<u4"), ("ns", "<u4"), ("p", "u1")])


def read_bag(path: Path, options: ReadOptions) -> Recording:
    messages = (_decode(data, path) for data in _messages(path, options.dataset))
    if (first := next(messages, None)) is None:
        return Recording(iter(()))
    return Recording((events for events, _ in chain([first], messages)), first[1])


def _messages(path: Path, topic: str | None) -> Iterator[bytes]:
    with missing_extra("ros"):
        from rosbags.rosbag1 import Reader

    with Reader(path) as bag:
        found = [each for each in bag.connections if each.msgtype in KINDS]
        wanted = [c for c in found if topic is None or c.topic.strip("/") == topic.strip("/")]
        if not found:
            raise NeurodeployError(
                f"{path} has no topic of dvs_msgs/EventArray. Give one that has."
            )
        if len({each.topic for each in wanted}) != 1:
            topics = sorted({each.topic for each in found})
            raise NeurodeployError(f"{path} has events in {topics}. Choose one with --dataset.")
        with closing(bag.messages(wanted)) as messages:
            yield from (data for _, _, data in messages)


def _decode(data: bytes, path: Path) -> tuple[Array, Size | None]:
    """Decodes a message by hand, since rosbags would make an object of each event."""
    start = 16 + struct.unpack_from("<I", data, 12)[0]  # after a number, a time and a name
    height, width, count = struct.unpack_from("<3I", data, start)
    if len(data) != start + 12 + count * _RECORD.itemsize:
        raise NeurodeployError(f"{path} has a damaged message of events. Copy the file again.")
    found = np.frombuffer(data, _RECORD, count, start + 12)
    times = found["s"].astype(np.int64) * 10**6 + found["ns"] // 1000
    size = (width, height) if width and height else None
    return joined(times, found["x"], found["y"], found["p"] != 0), size
