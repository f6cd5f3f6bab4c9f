"""What keeps a live stream up: bad input is dropped and counted, and the clock may restart."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.events.arrays import MAX_TIME_US, Size
from neurodeploy.events.binning import MAX_GAP_STEPS
from neurodeploy.ir import Array

JUMP_US = 100_000  # a smaller step of the clock is an ordinary silence, or a late event
MAX_WILD_EVENTS, MAX_WILD_US = 5041, 1_000_000  # in one UDP packet; more confirm one another
MAX_LAST_GAP_US = 10_000_000  # before a stream's last event, which nothing can confirm
FIRST_EVENTS, MOST_BEYOND = 10_000, 1_000  # more beyond the sensor show that its size is wrong

log = logging.getLogger(__name__)


@dataclass
class Losses:
    bad_packets: int = 0
    bad_events: int = 0  # unreadable, or outside the sensor
    wild_events: int = 0  # with a time that the next events do not follow
    burst_events: int = 0  # more on one pixel in one bin than the program takes
    lost_packets: int | None = None  # dropped by a full socket, where the system counts them
    restarts: int = 0  # after a break of the clock, or a silence too long to catch up on
    spoiled_steps: int = 0  # whose readouts an overflow has changed

    def __post_init__(self) -> None:
        self.seen = self.beyond = 0  # of the FIRST_EVENTS

    def add(self, kind: str, count: int, cause: str) -> None:
        """Counts a loss, and logs the first of each kind, as a live stream may never end."""
        if count:
            if not (before := getattr(self, kind) or 0):
                log.warning(
                    "%s The stream goes on, and counts its %s.", cause, kind.replace("_", " ")
                )
            setattr(self, kind, before + count)

    def drop(self, count: int, cause: str) -> None:
        self.add("bad_events", count, cause)


def on_sensor(events: Array, sensor: Size, losses: Losses) -> Array:
    """Returns the events without those that the sensor cannot have given."""
    t, x, y, p = (events[key] for key in "txyp")
    inside = (x.view(np.uint32) < sensor[0]) & (y.view(np.uint32) < sensor[1])
    sound = (p >= -1) & (p <= 1) & (t > -MAX_TIME_US) & (t < MAX_TIME_US)
    first = max(FIRST_EVENTS - losses.seen, 0)
    losses.seen += len(events)
    if (good := inside & sound).all():
        return events
    losses.beyond += int((sound & ~inside)[:first].sum())
    if losses.beyond > MOST_BEYOND:
        raise NeurodeployError(
            f"Over a tenth of the first events lie outside the {sensor[0]}x{sensor[1]} sensor, so "
            "the program would see only a corner of the picture. Give the real size with --sensor."
        )
    cause = (
        f"The event (t, x, y, p) = {events[good.argmin()].tolist()} cannot come from a "
        f"{sensor[0]}x{sensor[1]} sensor. If that size is wrong, give --sensor."
    )
    losses.drop(len(good) - int(good.sum()), cause)
    return events[good]


class ClockGuard:
    """Tells a silence from a wild time and from a clock that has restarted.

    The events after a jump of the clock are held until the next jump or the next chunk. They are
    wild if the clock breaks less often without them. Otherwise they are believed, and if the
    clock broke before them, a new sequence begins.
    """

    def __init__(self, bin_us: int, losses: Losses) -> None:
        self.jump_us, self.max_gap_us = max(JUMP_US, 2 * bin_us), (MAX_GAP_STEPS - 1) * bin_us
        self.losses = losses
        self.now_us: int | None = None  # the newest time that is believed
        self.held: Array | None = None

    def push(self, events: Array) -> Iterator[tuple[Array, bool]]:
        """Yields the believed events in parts, each with whether the clock restarted first."""
        jumps = np.flatnonzero(np.abs(np.diff(events["t"])) > self.jump_us) + 1
        for run in filter(len, np.split(events, jumps) if len(jumps) else [events]):
            start_us = int(run["t"][0])
            if self.held is not None:
                yield from self._release(self.held, self._is_wild(self.held, start_us))
            follows = (
                len(run) > 1 if self.now_us is None else abs(start_us - self.now_us) <= self.jump_us
            )
            if follows or len(run) > MAX_WILD_EVENTS or run["t"][-1] - start_us > MAX_WILD_US:
                yield from self._release(run, wild=False)
            else:
                self.held = run.copy()  # the caller may use its array again

    def flush(self) -> Iterator[tuple[Array, bool]]:
        if (held := self.held) is not None:
            gap_us = 0 if self.now_us is None else int(held["t"][0]) - self.now_us
            yield from self._release(held, len(held) == 1 and not 0 <= gap_us <= MAX_LAST_GAP_US)

    def breaks(self, before_us: int | None, after_us: int) -> bool:
        """Returns whether one clock cannot show these times in this order."""
        return (
            before_us is not None and not -self.jump_us <= after_us - before_us <= self.max_gap_us
        )

    def _is_wild(self, run: Array, next_us: int) -> bool:
        first_us, last_us = int(run["t"][0]), int(run["t"][-1])
        with_it = self.breaks(self.now_us, first_us) + self.breaks(last_us, next_us)
        without = self.breaks(self.now_us, next_us)
        # Several events that agree are given up only if that mends the clock altogether.
        return without < with_it and (len(run) == 1 or not without)

    def _release(self, run: Array, wild: bool) -> Iterator[tuple[Array, bool]]:
        self.held, first_us, newest_us = None, int(run["t"][0]), int(run["t"].max())
        if wild:
            cause = f"No event follows on from the time {first_us} us."
            self.losses.add("wild_events", len(run), cause)
            return
        if restarted := self.breaks(self.now_us, first_us):
            cause = f"The clock went from {self.now_us} to {first_us} us: a new sequence begins."
            self.losses.add("restarts", 1, cause)
        self.now_us = newest_us if restarted or self.now_us is None else max(self.now_us, newest_us)
        yield run, restarted
