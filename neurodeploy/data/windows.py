"""Long recordings without labels, as many samples to train on."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from neurodeploy.data.batches import Data
from neurodeploy.data.intake import Clip, EventFile, Intake, is_events
from neurodeploy.data.long_frames import EXCERPT_STEPS, LongFrames, lively_starts, steps_of
from neurodeploy.data.settings import as_numbers
from neurodeploy.data.spool import Spool
from neurodeploy.events.arrays import Packer, as_events, with_sensor
from neurodeploy.events.reading import read_recording
from neurodeploy.support.progress import track


def in_windows(data: Data) -> Data:
    """Returns the windows that hold events. Other data, and any with labels, stays as it is."""
    intake, (first, label) = data.intake, data.get(data.indices[0])
    steps, binning = intake.settings.steps, intake.settings.binning
    if label is not None or not (binning and binning.bin_us):
        return data
    if not steps and isinstance(data.sample(data.indices[0])[0], LongFrames):
        steps = EXCERPT_STEPS
    elif not (steps and intake.is_tracker):
        return data
    if not (isinstance(first, EventFile) or is_events(first) or len(first) >= 2 * steps):
        return data
    spool, names = Spool(), []
    for index in track(data.indices, "Cutting recordings into windows"):
        place = data.names[index] if data.names else f"Sample {index}"
        for start, window in _windows(data.get(index)[0], intake, place, steps, binning.bin_us):
            spool.append(window)
            names.append(f"{place} from step {start}")
    if not names:
        return data
    windows = Data(len(spool), spool.__getitem__, intake, names)
    windows.remarks = [
        *data.remarks,
        f"The recordings make {len(names):,} windows of {steps} steps.",
    ]
    return windows


def _windows(
    given: Any, intake: Intake, place: str, steps: int, bin_us: int
) -> Iterator[tuple[int, Any]]:
    """Yields each window with its first step. Silence fills those at the end."""
    if isinstance(given, EventFile):
        given = read_recording(given.path, given.options)
    if not is_events(given):
        frames = as_numbers(given, place)
        is_long = isinstance(frames, LongFrames)
        counts = frames.counts if is_long else np.count_nonzero(frames.reshape(len(frames), -1), 1)  # type: ignore[attr-defined]
        for start in lively_starts(np.arange(len(frames)), counts, steps):
            yield start, steps_of(frames, start, steps)
        return
    options = intake.options
    events = as_events(given, place, Packer(place, options.time_unit, options.subpixel))
    events = with_sensor(events, options.sensor) if options.sensor else events
    events = events[np.argsort(events["t"], kind="stable")]
    bins = events["t"] // bin_us
    for start in lively_starts(bins - bins[:1], np.ones_like(bins), steps):
        first = int(bins[0]) + start
        own = events[slice(*bins.searchsorted([first, first + steps]))]
        yield start, Clip(own, first * bin_us, steps)
