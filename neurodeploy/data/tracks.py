"""Cutting a recording into windows, with a position for each step from the labels around it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from neurodeploy.data.intake import Clip
from neurodeploy.data.labels import Labels, Row
from neurodeploy.ir import Array

GAP = 5  # times the usual spacing of a recording's labels


@dataclass
class Cutter:
    """Counts the windows that it leaves out, over all the recordings of a labels file."""

    labels: Labels
    bin_us: int
    steps: int
    split: str | None
    kept: int = 0
    in_gaps: int = 0
    unrecorded: int = 0

    def windows(self, path: Path, events: Array, rows: list[Row]) -> Iterator[tuple[Clip, Array]]:
        """Yields windows back to back, each with the positions (steps, 2) at its steps' middles."""
        rows, length = self._in_order(rows), self.steps * self.bin_us
        t, *places = np.array([row.values for row in rows]).T
        if (np.diff(events["t"]) < 0).any():
            events = events[np.argsort(events["t"], kind="stable")]
        times = np.ascontiguousarray(events["t"])
        self._check_clock(path, times, rows, t)
        spacing = np.diff(t)
        usual = np.quantile(spacing, 0.5, method="lower") if len(spacing) else 0
        is_gap = spacing > max(GAP * usual, self.bin_us)
        is_chosen = np.array([self.split in (None, row.split) for row in rows])
        first = -(-int(t[0]) // self.bin_us) * self.bin_us
        for start in range(first, int(t[-1]) - length + 1, length):
            # The labels from which the window's positions would be interpolated.
            low = max(np.searchsorted(t, start, "right") - 1, 0)
            high = np.searchsorted(t, start + length)
            if not is_chosen[low : high + 1].all():
                continue
            if is_gap[low:high].any():
                self.in_gaps += 1
            elif start + length <= times[0] or start > times[-1]:
                self.unrecorded += 1
            else:
                self.kept += 1
                middles = start + (np.arange(self.steps) + 0.5) * self.bin_us
                near = slice(low, high + 1)
                track = np.stack([np.interp(middles, t[near], each[near]) for each in places], 1)
                inside = slice(*np.searchsorted(times, [start, start + length]))
                yield Clip(events[inside], start, self.steps), track

    def notes(self) -> list[str]:
        total = self.kept + self.in_gaps + self.unrecorded
        left_out = {
            "in a gap of the labels": self.in_gaps,
            "outside their recording": self.unrecorded,
        }
        return [
            f"{count:,} of {total:,} windows lie {where}, and were left out."
            for where, count in left_out.items()
            if count
        ]

    def _in_order(self, rows: list[Row]) -> list[Row]:
        by_time: dict[float, Row] = {}
        for row in rows:
            if (other := by_time.setdefault(row.values[0], row))[1:] != row[1:]:
                raise self.labels.refusal(
                    row, f"line {other.line} has another label for the same time. Keep one of them."
                )
        return sorted(by_time.values(), key=lambda row: row.values[0])

    def _check_clock(self, path: Path, times: Array, rows: list[Row], t: Array) -> None:
        """Refuses labels on another clock. They may outlast a still scene's events a little."""
        if not len(times):
            raise self.labels.refusal(rows[0], f"{path} holds no events. Leave out its rows.")
        slack = self.steps * self.bin_us
        low, high = times[0] - slack, times[-1] + slack
        # Labels that begin and end early by the same time, or late, are on a clock of their own.
        first, last = abs(early := times[0] - t[0]), abs(late := times[-1] - t[-1])
        is_shifted = min(first, last) > slack and abs(early - late) <= max(slack, first / 10)
        if is_shifted or min(t[-1], high) - max(t[0], low) < (t[-1] - t[0]) / 2:
            row = rows[0] if low - t[0] > t[-1] - high else rows[-1]
            raise self.labels.refusal(
                row,
                f"the labels run from {t[0]:.0f} to {t[-1]:.0f} us, but the events of {path} from "
                f"{times[0]} to {times[-1]} us. Give microseconds on the recording's own clock, "
                "and leave out labels from before or after it.",
            )
