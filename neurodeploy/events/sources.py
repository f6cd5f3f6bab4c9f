"""Where a stream's events come from: a file, standard input, UDP or a camera."""

import logging
import math
import os
import queue
import select
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from neurodeploy.errors import NeurodeployError, missing_extra, taken_options
from neurodeploy.events.arrays import Packer, ReadOptions, Recording, as_events
from neurodeploy.events.live import Losses
from neurodeploy.events.reading import FORMATS, open_recording
from neurodeploy.events.text import BLOCK_BYTES, read_lines
from neurodeploy.ir import Array

# faery's default packet, "t64_x16_y16_on8": whole records, and no header.
UDP_RECORD = np.dtype([("t", "<u8"), ("x", "<u2"), ("y", "<u2"), ("p", "u1")])
UDP_BUFFER_BYTES = 2**24  # of the socket, if the system allows it
UDP_PACKETS = 256  # that are taken at once, when that many are waiting
SO_MEMINFO, MEMINFO_DROPS = 55, 8  # Linux's socket.h and sock_diag.h
log = logging.getLogger(__name__)


def is_live(source: str) -> bool:
    return source in ("-", "camera") or source.startswith(("udp:", "tcp:", "camera:"))


def open_source(
    source: str, options: ReadOptions, losses: Losses, idle_s: float | None = None
) -> Recording:
    """Opens any source. A live one counts what it drops, and ends after `idle_s` of silence."""
    if not is_live(source):
        taken_options({"idle": idle_s}, (), "a file")
        return open_recording(source, options)
    taken = FORMATS["text"].options if source == "-" else ()
    taken_options(vars(options), ("sensor", *taken), f"the source '{source}'")
    if source == "-":
        recording = read_lines(_standard_input(idle_s), "standard input", options, losses.drop)
    elif source.startswith("udp:"):
        recording = Recording(_receive(_listen(source), losses, idle_s))
    else:
        recording = _camera(source, losses, idle_s)
    return recording.sized(options.sensor)


def _standard_input(idle_s: float | None) -> Iterator[bytes]:
    """Yields standard input. A thread reads it, since Windows cannot time out on a pipe."""
    file: Any = sys.stdin.buffer
    if not idle_s:
        yield from iter(lambda: file.read1(BLOCK_BYTES), b"")
        return
    pieces: queue.Queue[bytes] = queue.Queue(1)

    def read(descriptor: int) -> None:
        with suppress(OSError):  # past the buffer, whose lock would stop Python from exiting
            while data := os.read(descriptor, BLOCK_BYTES):
                pieces.put(data)
        pieces.put(b"")

    threading.Thread(target=read, args=[file.fileno()], daemon=True).start()
    data = pieces.get()
    with suppress(queue.Empty):
        while data:
            yield data
            data = pieces.get(timeout=idle_s)


def _address(source: str) -> tuple[str, int]:
    scheme, _, rest = source.partition(":")
    rest = rest.lstrip("/")
    with suppress(ValueError):
        parts = urlsplit("//" + (f":{rest}" if rest.isdigit() else rest))
        if parts.port is not None:
            return parts.hostname or "127.0.0.1", parts.port
    raise NeurodeployError(
        f"'{source}' has no port. Write {scheme}://PORT or {scheme}://HOST:PORT."
    )


def _listen(source: str) -> socket.socket:
    host, port = _address(source)
    receiver = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM)
    with suppress(OSError):  # Linux lowers a size that is too large, and macOS refuses it
        receiver.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, UDP_BUFFER_BYTES)
    try:
        receiver.bind((host, port))
    except OSError as error:
        receiver.close()
        raise NeurodeployError(
            f"Cannot listen on {host}:{port}: {error}. Choose another port."
        ) from error
    log.info("Listening on udp://%s:%d", *receiver.getsockname()[:2])
    return receiver


def _receive(receiver: socket.socket, losses: Losses, idle_s: float | None) -> Iterator[Array]:
    """Packets wait in the socket alone, so memory stays bounded however far the stream lags."""
    packer, wait_s = Packer("A UDP packet", "us", drop=losses.drop), None  # for the sender to start
    with receiver:
        receiver.setblocking(False)
        while _has_packet(receiver, wait_s):
            packets, wait_s = [], idle_s
            with suppress(BlockingIOError):
                for _ in range(UDP_PACKETS):
                    packet = receiver.recv(2**16)
                    if len(packet) % UDP_RECORD.itemsize == 0:
                        packets.append(packet)
                        continue
                    cause = (
                        f"A UDP packet of {len(packet)} bytes is not in the format t64_x16_y16_on8."
                    )
                    losses.add("bad_packets", 1, cause)
            _count_lost(receiver, losses)
            yield as_events(np.frombuffer(b"".join(packets), UDP_RECORD), packer=packer)


def _has_packet(receiver: socket.socket, wait_s: float | None) -> bool:
    """Waits for a packet in slices, since on Windows Ctrl-C does not end a wait."""
    deadline = time.monotonic() + (wait_s or math.inf)
    while not select.select([receiver], [], [], min(wait_s or 1, 0.25))[0]:
        if time.monotonic() >= deadline:
            return False
    return True


def _count_lost(receiver: socket.socket, losses: Losses) -> None:
    if sys.platform == "linux":
        with suppress(OSError):
            counts = receiver.getsockopt(socket.SOL_SOCKET, SO_MEMINFO, 4 * (MEMINFO_DROPS + 1))
            losses.lost_packets = losses.lost_packets or 0
            new = int(np.frombuffer(counts, np.uint32)[MEMINFO_DROPS]) - losses.lost_packets
            losses.add("lost_packets", new % 2**32, "The socket was full, and dropped packets.")


def _camera(source: str, losses: Losses, idle_s: float | None) -> Recording:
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
    return Recording(capture_chunks(capture, idle_s, losses), tuple(sensor) if sensor else None)


def capture_chunks(
    capture: Any, idle_s: float | None, losses: Losses | None = None
) -> Iterator[Array]:
    """Yields the events of any of dv-processing's inputs: a camera, a network or a recording."""
    packer, heard_at = Packer("The camera", "us", drop=(losses or Losses()).drop), time.monotonic()
    while (batch := _next_batch(capture)) is not None or capture.isRunning():
        if batch is not None:
            yield as_events(batch.numpy(), packer=packer)
            heard_at = time.monotonic()
        elif idle_s is not None and time.monotonic() - heard_at > idle_s:
            return
        else:
            time.sleep(1e-4)


def _next_batch(capture: Any) -> Any:
    try:
        return capture.getNextEventBatch()
    except RuntimeError as error:
        raise NeurodeployError(f"The camera failed: {error}. Check the connection.") from error
