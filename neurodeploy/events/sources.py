"""Where a stream's events come from: a file, standard input, UDP or a camera."""

import logging
import socket
import sys
import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from neurodeploy.errors import NeurodeployError, missing_extra
from neurodeploy.events.arrays import ReadOptions, Recording, as_events
from neurodeploy.events.reading import open_recording
from neurodeploy.events.text import read_lines
from neurodeploy.ir import Array

# faery's default packet, "t64_x16_y16_on8": whole records, and no header.
UDP_RECORD = np.dtype([("t", "<u8"), ("x", "<u2"), ("y", "<u2"), ("p", "u1")])
UDP_BUFFER_BYTES = 2**24
log = logging.getLogger(__name__)


def open_source(source: str, options: ReadOptions, idle_s: float | None = None) -> Recording:
    """A live source ends once it has been silent for `idle_s`, or else never."""
    if source == "-":
        return read_lines(iter(sys.stdin.buffer.read1, b""), "standard input", options)  # type: ignore[union-attr]
    if source.startswith("udp:"):
        return Recording(_receive(_listen(source), idle_s))
    if source.startswith("tcp:") or source.partition(":")[0] == "camera":
        return _camera(source, idle_s)
    return open_recording(source, options)


def _address(source: str) -> tuple[str, int]:
    scheme, _, rest = source.partition(":")
    rest = rest.lstrip("/")
    parts = urlsplit("//" + (f":{rest}" if rest.isdigit() else rest))
    try:
        if parts.port is not None:
            return parts.hostname or "127.0.0.1", parts.port
    except ValueError:
        pass
    raise NeurodeployError(
        f"'{source}' has no port. Write {scheme}://PORT or {scheme}://HOST:PORT."
    )


def _listen(source: str) -> socket.socket:
    host, port = _address(source)
    receiver = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM)
    try:
        receiver.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, UDP_BUFFER_BYTES)
        receiver.bind((host, port))
    except OSError as error:
        receiver.close()
        raise NeurodeployError(
            f"Cannot listen on {host}:{port}: {error}. Choose another port."
        ) from error
    log.info("Listening on udp://%s:%d", *receiver.getsockname()[:2])
    return receiver


def _receive(receiver: socket.socket, idle_s: float | None) -> Iterator[Array]:
    with receiver:
        wait_s = None  # for the sender to start
        while True:
            packets = []
            try:
                receiver.settimeout(wait_s)
                packets.append(receiver.recv(2**16))
                receiver.setblocking(False)
                while len(packets) < 1024:  # all that is waiting, so that the buffer does not fill
                    packets.append(receiver.recv(2**16))
            except BlockingIOError:
                pass
            except TimeoutError:
                return
            wait_s = idle_s
            if odd := [len(each) for each in packets if len(each) % UDP_RECORD.itemsize]:
                raise NeurodeployError(
                    f"A UDP packet of {odd[0]} bytes holds no whole number of events. Send "
                    "faery's format t64_x16_y16_on8."
                )
            yield as_events(np.frombuffer(b"".join(packets), UDP_RECORD), "A UDP packet")


def _camera(source: str, idle_s: float | None) -> Recording:
    with missing_extra("camera"):
        import dv_processing as dv

    try:
        if source.startswith("tcp:"):
            capture = dv.io.NetworkReader(*_address(source))
        else:
            capture = dv.io.camera.open(*filter(None, [source.partition(":")[2]]))
        sensor = capture.getEventResolution()
    except (RuntimeError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise NeurodeployError(f"Cannot open '{source}': {cause}. Check the connection.") from error
    return Recording(capture_chunks(capture, idle_s), tuple(sensor) if sensor else None)


def capture_chunks(capture: Any, idle_s: float | None) -> Iterator[Array]:
    """From any of dv-processing's inputs: a camera, a network reader or a recording."""
    heard_at = time.monotonic()
    while (batch := capture.getNextEventBatch()) is not None or capture.isRunning():
        if batch is not None:
            yield as_events(batch.numpy(), "The camera")
            heard_at = time.monotonic()
        elif idle_s is not None and time.monotonic() - heard_at > idle_s:
            return
        else:
            time.sleep(1e-4)
