"""Events into frames. Training, calibration, batch runs and streams all go through `_count`."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import Any, Literal

import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.events.arrays import MAX_COORDINATE, MAX_TIME_US, Events, Size
from neurodeploy.ir import Array, Shape
from neurodeploy.support.jit import jit

MAX_GAP_STEPS = 10**7  # a longer silence is a broken timestamp
MAX_LATE_US = 10**6  # an event that is later than this shows a clock that has restarted
MAX_LATE_BINS, FEW_LATE = 5, 32  # on average, unless so few events are late
MAX_BYTES = 2**32  # of the frames of one recording


@dataclass(frozen=True)
class Binning:
    """How events become frames of shape `frame`: (channels, height, width).

    Two channels are (OFF, ON), and one is their sum. Bins of `bin_us` lie on the recording's own
    clock, from the bin of its first event; without it, a recording is cut into equal parts.
    """

    frame: Shape
    bin_us: int | None = None
    sensor: Size | None = None  # for recordings that do not state theirs
    binary: bool = False
    polarity: Literal["both", "on", "off"] = "both"

    def __post_init__(self) -> None:
        if len(self.frame) != 3 or self.frame[0] not in (1, 2) or min(self.frame) < 1:
            raise NeurodeployError(
                f"Events cannot fill an input of shape {self.frame}, which must be (1 or 2 "
                "channels, height, width). For a flat input, give --frame WIDTHxHEIGHT."
            )
        if self.bin_us is not None and not 1 <= self.bin_us <= 10**10:
            raise NeurodeployError(f"--bin is {self.bin_us} us. Give a length such as 1ms.")
        if self.polarity not in ("both", "on", "off"):
            raise NeurodeployError(f"--polarity is '{self.polarity}'. Choose both, on or off.")
        if self.sensor and not 0 < min(self.sensor) <= max(self.sensor) <= MAX_COORDINATE + 1:
            raise NeurodeployError(f"--sensor is {self.sensor}. Give a size such as 640x480.")

    def sensor_of(self, events: Array, given: Size | None = None) -> Size:
        """Returns the size that the user gives, or else the events' own, or else the program's."""
        own = events.sensor if isinstance(events, Events) else None
        if not given and own and getattr(events, "in_doubt", False) and own != self.sensor:
            raise NeurodeployError(
                f"These events came from a {own[0]}x{own[1]} sensor, but have been moved or mixed "
                "with others since. Give their size now: events.sensor = (WIDTH, HEIGHT)."
            )
        if not (sensor := given or own or self.sensor):
            raise NeurodeployError(
                "The recording does not state its sensor's size. Give --sensor WIDTHxHEIGHT."
            )
        return sensor

    def steps_of(self, events: Array) -> int:
        """Returns how many bins of `bin_us` a recording touches."""
        assert self.bin_us
        if not len(events):
            return 0
        return _checked(events["t"].max()) // self.bin_us - _first(events) // self.bin_us + 1

    def frames(
        self, events: Array, steps: int | None = None, sensor: Size | None = None
    ) -> tuple[Array, "Tally"]:
        """Returns a recording as counts (steps, *frame), and what became of its events."""
        if self.bin_us:
            steps = steps or max(self.steps_of(events), 1)
            start, span, parts = _first(events) // self.bin_us * self.bin_us, self.bin_us, 1
        elif steps:
            start = _checked(events["t"].min()) if len(events) else 0
            span, parts = _checked(events["t"].max(initial=start)) - start + 1, steps
        else:
            raise NeurodeployError(
                "Events need a binning. Compile with --bin (such as 1ms), with --steps for a "
                "fixed number of frames, or with both."
            )
        if 2 * steps * prod(self.frame) > MAX_BYTES or span * parts > 2**62:
            raise NeurodeployError(
                f"The recording makes {steps:,} frames, over {MAX_BYTES >> 30} GiB at once. Use "
                "neurodeploy stream, which has no limit, or check its timestamps."
            )
        for dtype in np.uint8, np.uint16:  # most of the time goes to clearing memory
            frames = np.zeros((steps, prod(self.frame)), dtype)
            used, _, late, lost = self.count(events, sensor, frames, (start, span, parts), 0)
            if self.binary or not lost:
                break
        if self.bin_us and (late or used < len(events)):
            _check_order(events, self.bin_us)
        return frames.reshape(steps, *self.frame), Tally(len(events), late, len(events) - used)

    def count(
        self,
        events: Array,
        sensor: Size | None,
        frames: Array,
        clock: tuple[int, int, int],
        step: int,
        most: int | None = None,
    ) -> tuple[int, int, int, int]:
        """Adds events to `frames` until one lies past them. Step k is (t - start) * parts // span.

        Returns how many were taken, the step reached, how many were late, and how many filled a
        counter or met a full one. One of 16 bits is above any program's limit, and is refused
        there. A live stream gives that limit as `most`, and looks after its clock itself.
        """
        sensor, events = self.sensor_of(events, sensor), np.asarray(events)
        wanted = (self.polarity != "on", self.polarity != "off")
        top = 1 if self.binary else most + 1 if most else np.iinfo(frames.dtype).max
        max_late_us = MAX_TIME_US if most else MAX_LATE_US
        used, step, late, lost, inside = _count(
            events, sensor, self.frame, wanted, top, clock, max_late_us, step, frames
        )
        if not inside:
            event = events[used]
            _checked(event["t"])
            if 0 <= event["x"] < sensor[0] and 0 <= event["y"] < sensor[1]:
                raise NeurodeployError(
                    f"The time falls from {clock[0] + step * clock[1]} to {event['t']} us. Sort "
                    "the events, or split the recording where its clock restarts."
                )
            raise NeurodeployError(
                f"The event at t = {event['t']} us lies at x = {event['x']}, y = {event['y']}, "
                f"outside the {sensor[0]}x{sensor[1]} sensor. Give the real size with --sensor."
            )
        return used, step, late, lost


@dataclass
class Tally:
    events: int = 0
    late: int = 0  # older than the step being filled, and counted in that step
    beyond: int = 0  # after the last step of a sample, and left out

    def add(self, other: "Tally") -> None:
        self.events += other.events
        self.late += other.late
        self.beyond += other.beyond


class Framer:
    """Makes frames from a stream of events. However it is chunked, they equal `Binning.frames`'."""

    def __init__(self, binning: Binning, block: int, most: int | None = None) -> None:
        """A pixel with over `most` events in one bin has a burst, of which one event is kept.

        Clipped to `most`, it would still overflow nearly any network.
        """
        if not binning.bin_us:
            raise NeurodeployError(
                "A stream of events needs a bin length. Compile with --bin, such as --bin 1ms."
            )
        self.binning, self.bin_us, self.most = binning, binning.bin_us, most
        self.frames = np.zeros((block, prod(binning.frame)), np.uint16)
        self.tally, self._flushed = Tally(), 0
        self.burst_events, self._has_burst = 0, False
        self.open_us: int | None = None  # where the bin that is being filled begins

    def push(self, events: Array, sensor: Size) -> Iterator[Array]:
        """Yields blocks of finished frames (steps, size). Each is valid until the next."""
        while len(events):
            if self.open_us is None:
                self.open_us = _first(events) // self.bin_us * self.bin_us
            if _first(events) - self.open_us > MAX_GAP_STEPS * self.bin_us:
                raise NeurodeployError(
                    f"The event at t = {_first(events)} us comes over {MAX_GAP_STEPS:,} steps "
                    f"after the one before it, near {self.open_us} us. Check the timestamps."
                )
            clock = (self.open_us, self.bin_us, 1)
            used, step, late, full = self.binning.count(
                events, sensor, self.frames, clock, 0, self.most
            )
            if late and not self.most:
                _check_order(events[:used], self.bin_us)
            if full and self.most and not self.binning.binary:
                self.burst_events, self._has_burst = self.burst_events + full, True
            self.tally.events += used
            self.tally.late += late
            events = events[used:]
            yield from self._finish(len(self.frames) if len(events) else step)

    def until(self, t_us: int) -> Iterator[Array]:
        """Finishes the bins that end by `t_us`, though no later event has come."""
        while self.open_us is not None and (steps := (t_us - self.open_us) // self.bin_us) > 0:
            yield from self._finish(min(steps, len(self.frames)))

    def flush(self) -> Iterator[Array]:
        """Finishes the bin of the last event."""
        if self.open_us is not None and self.tally.events > self._flushed:
            self._flushed = self.tally.events
            yield from self._finish(1)

    def _finish(self, steps: int) -> Iterator[Array]:
        if steps and self.open_us is not None:
            self.open_us += steps * self.bin_us
            if self._has_burst and self.most:
                bursts = self.frames > self.most
                self.frames[:steps][bursts[:steps]] = 1
                self.burst_events += int(bursts[:steps].sum()) * (self.most - 1)
                self._has_burst = bool(bursts[steps:].any())
            yield self.frames[:steps]
            self.frames[0] = self.frames[steps] if steps < len(self.frames) else 0
            self.frames[1 : steps + 1] = 0


def _check_order(events: Array, bin_us: int) -> None:
    """Refuses unsorted events, which would all end up in the last bins. Jitter is allowed."""
    t = events["t"].astype(float)
    late_us = np.maximum.accumulate(t) - t
    too_late = late_us.mean() > max(MAX_LATE_BINS * bin_us, np.ptp(t) / 10)
    if late_us.max() > MAX_LATE_US + bin_us or (too_late and np.count_nonzero(late_us) > FEW_LATE):
        worst = late_us.argmax()
        raise NeurodeployError(
            f"The events are not in order of time, which falls from {t[:worst].max():.0f} to "
            f"{t[worst]:.0f} us. Sort them, or split the recording where its clock restarts."
        )


def _first(events: Array) -> int:
    return _checked(events[0]["t"]) if len(events) else 0


def _checked(t_us: int) -> int:
    if not -MAX_TIME_US < t_us < MAX_TIME_US:
        raise NeurodeployError(f"An event has t = {t_us} us, past 2**62. Check the timestamps.")
    return int(t_us)


@jit
def _count(
    events: Array,
    sensor: Size,
    frame: Any,
    wanted: Any,
    top: int,
    clock: Any,
    max_late_us: int,
    step: int,
    frames: Array,
) -> tuple[int, int, int, int, bool]:
    start, span, parts = clock
    channels, height, width = frame
    late = lost = 0
    begins, ends = 0, 0  # of the step in hand, which spares most events a division
    for index in range(len(events)):
        event = events[index]
        if not begins <= event["t"] - start < ends:
            if not -MAX_TIME_US < event["t"] < MAX_TIME_US:
                return index, step, late, lost, False
            elapsed = event["t"] - start
            if elapsed >= -(-len(frames) * span // parts):
                return index, step, late, lost, True
            own = elapsed * parts // span
            if own < step and parts == 1:
                if step * span - elapsed > max_late_us:
                    return index, step, late, lost, False
                late += 1
            step = max(step, own) if parts == 1 else own
            begins, ends = -(-step * span // parts), -(-(step + 1) * span // parts)
        x, y, on = np.int64(event["x"]), np.int64(event["y"]), event["p"] > 0
        if not (0 <= x < sensor[0] and 0 <= y < sensor[1]):
            return index, step, late, lost, False
        if wanted[1] if on else wanted[0]:
            row = y * height // sensor[1] + (height if on and channels == 2 else 0)
            place = row * width + x * width // sensor[0]
            frames[step, place] = min(frames[step, place] + 1, top)
            lost += frames[step, place] == top
    return len(events), step, late, lost, True
