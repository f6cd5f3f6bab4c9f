"""Opening DATA: which of its forms is this? docs/data.md describes them."""

import re
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from neurodeploy.data import arrays, datasets, folders, images, loaders
from neurodeploy.data.batches import Data
from neurodeploy.data.intake import Intake, is_events
from neurodeploy.data.labelled import from_labels
from neurodeploy.data.labels import is_labels_file, read_labels
from neurodeploy.data.long_frames import bin_whole, steps_of
from neurodeploy.data.usercode import is_reference, load_object
from neurodeploy.errors import NeurodeployError, taken_options
from neurodeploy.events.binning import Tally
from neurodeploy.events.reading import open_recording, read_recording
from neurodeploy.files import as_path
from neurodeploy.ir import Array
from neurodeploy.support.history import public_name
from neurodeploy.support.progress import track
from neurodeploy.support.wording import count_of


def open_data(source: Any, intake: Intake, y: Any = None, split: str = "test") -> Data:
    """Opens any DATA. Of a labels file with the column `split`, it takes only that part.

    Training may draw a random transform anew. A comparison must see the same samples in each pass.
    """
    data = _opened(source, intake, y, split)
    if data is not source:
        data.public_name = public_name(source)
        data.public_options = intake.options.public_options
    return data


def _opened(source: Any, intake: Intake, y: Any, split: str) -> Data:
    steady = split != "train"
    place = str(source) if is_reference(source) else "The data set"
    source = load_object(place) if is_reference(source) else source
    if y is None and _is_x_and_y(source, intake):
        source, y = datasets.as_pair(source)
    if isinstance(source, list | tuple) and source and hasattr(source[0], "shape"):
        if y is not None or not loaders.is_batch(source[0], None, intake):
            return _from_list(source, y, intake)
    elif _is_array(source):
        return arrays.from_array(source, y, intake)
    if y is not None:
        raise NeurodeployError("y goes with an array x. Other data brings its own labels.")
    if isinstance(source, Data):
        return source
    if isinstance(source, str | Path):
        return _from_path(as_path(source), intake, split)
    if is_events(source):
        return _one_recording(source, intake, "The recording")
    if (torch := sys.modules.get("torch")) and isinstance(source, torch.utils.data.DataLoader):
        return loaders.from_loader(source, intake, place, steady)
    if datasets.is_indexed(source) and not isinstance(source, list | tuple):
        return datasets.from_dataset(source, intake, place, steady=steady)
    return loaders.from_iterable(source, intake, place)


def _is_x_and_y(source: Any, intake: Intake) -> bool:
    """Returns whether it is all the samples and all their labels, like a DataLoader's batch."""
    if isinstance(source, Mapping):
        return 0 not in source  # with which it would be a data set
    if not isinstance(source, list | tuple) or len(source) != 2:
        return False
    x, y = source
    shape = getattr(y, "shape", (len(y),) if isinstance(y, list) else ())
    if isinstance(x, list) and x and hasattr(x[0], "shape"):  # samples of any lengths
        return shape[:1] == (len(x),) and np.ndim(y[0]) < x[0].ndim + is_events(x[0])
    if not hasattr(x, "shape") or shape[1:] == x.shape[1:]:  # two samples, or two batches
        return False
    return (len(shape) < x.ndim or shape[:1] == x.shape[:1]) and loaders.is_batch(x, y, intake)


def _is_array(source: Any) -> bool:
    """Returns whether it is an array or nested lists of numbers, and not a list of (x, y)."""
    if not isinstance(source, list | tuple):
        return hasattr(source, "shape") and not is_events(source) and hasattr(source, "__array__")
    first = source[0] if source else ()
    if isinstance(first, list | tuple) and first and hasattr(first[0], "shape"):
        return len({np.shape(each) for each in first}) == 1 and isinstance(first, list)
    return not isinstance(first, Mapping)


def _from_list(xs: Any, y: Any, intake: Intake) -> Data:
    """Opens a list of arrays of any lengths, or of recordings."""
    labels = arrays.as_labels(y, len(xs), remarks := list[str]())
    pairs = [(x, None if labels is None else labels[index]) for index, x in enumerate(xs)]
    data = datasets.from_dataset(pairs, intake, "The list")
    data.remarks = remarks
    return data


def _from_path(path: Path, intake: Intake, split: str) -> Data:
    named = None if path.exists() else re.fullmatch(r"(.+):(\w+)", str(path))  # labels.csv:train
    if named and is_labels_file(file := Path(named[1])):
        return from_labels(read_labels(file, intake.settings.metric), intake, named[2], insist=True)
    if is_labels_file(path):
        return from_labels(read_labels(path, intake.settings.metric), intake, split)
    if path.is_dir():
        return folders.from_folder(path, intake)
    if images.is_image(path):
        return folders.from_files([path], [None], intake)
    stored = {".npy": arrays.from_npy, ".npz": arrays.from_npz}.get(path.suffix.lower())
    if stored and (data := stored(path, intake)) is not None:
        taken_options(vars(intake.options), ("sensor",), f"{path}, which holds frames,")
        return data
    if not (binning := intake.settings.binning) or not binning.bin_us:
        return _one_recording(read_recording(path, intake.options), intake, str(path))
    chunks = track(open_recording(path, intake.options).chunks, f"Reading {path.name}, part")
    try:
        frames, tally = bin_whole(chunks, binning, intake.options.sensor)
    except NeurodeployError as error:
        raise error if str(path) in str(error) else NeurodeployError(f"{path}: {error}") from None
    return _as_a_stream(frames.reshape(len(frames), *intake.shape), tally, intake, str(path))


def _one_recording(events: Array, intake: Intake, place: str) -> Data:
    settings = intake.settings
    if intake.binning(place).bin_us:
        settings = replace(settings, steps=None, coding=None, static=False, fixed_steps=False)
    return _as_a_stream(*replace(intake, settings=settings).binned(events, place), intake, place)


def _as_a_stream(frames: Array, tally: Tally, intake: Intake, place: str) -> Data:
    """Returns a recording's frames as a stream would run them: whole, or cut into samples."""
    period = intake.sample_steps or len(frames)
    missing = -len(frames) % period

    def get(index: int) -> tuple[Array, None]:
        return frames if period == len(frames) else steps_of(frames, index * period, period), None

    data = Data((len(frames) + missing) // period, get, intake)
    data.tally, data.tally_before, data.is_array = replace(tally), tally, True
    if len(data) > 1 or missing:
        filled = f", and silence fills the last {count_of(missing, 'step')}" if missing else ""
        data.remarks = [f"{place} makes {count_of(len(data), 'sample')} of {period} steps{filled}."]
    return data
