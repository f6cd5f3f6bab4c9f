"""Small seeded recordings, and a plain way to bin them."""

import logging
import signal
import socket
import struct
from contextlib import contextmanager

import numpy as np

from neurodeploy.events.arrays import EVENT


def random_events(count=600, duration_us=30_000, sensor=(16, 12), start_us=5_000_400, seed=0):
    rng = np.random.default_rng(seed)
    events = np.empty(count, EVENT)
    events["t"] = start_us + np.sort(rng.integers(duration_us, size=count))
    for key, top in zip("xyp", (*sensor, 2), strict=True):
        events[key] = rng.integers(top, size=count)
    return events


def as_csv(events):
    return "t,x,y,p\n" + "".join(f"{t},{x},{y},{p}\n" for t, x, y, p in events.tolist())


def counted(events, bin_us, sensor, frame):
    step = events["t"] // bin_us - events["t"][0] // bin_us
    frames = np.zeros((step.max() + 1, *frame), int)
    row, column = events["y"] * frame[1] // sensor[1], events["x"] * frame[2] // sensor[0]
    np.add.at(frames, (step, events["p"] * (frame[0] - 1), row, column), 1)
    return frames


def as_packet(rows):
    """Events (t, x, y, p) in faery's UDP format."""
    return b"".join(struct.pack("<QHHB", *row) for row in rows)


@contextmanager
def sending(packets):
    """Sends the packets to the loopback port of the next stream, as soon as that listens."""

    def send(record):
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
            for packet in packets:
                sender.sendto(packet, ("127.0.0.1", record.args[1]))
        return True

    log = logging.getLogger("neurodeploy.events.sources")
    log.addFilter(send)
    try:
        yield
    finally:
        log.removeFilter(send)


def heed_ctrl_c():
    """For Popen's preexec_fn: under a background job, a child would ignore the signal."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
