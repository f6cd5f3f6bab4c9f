"""Opening DATA, in any of its forms: arrays, files, folders and data sets."""

import re
import zipfile
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from neurodeploy.data import images
from neurodeploy.data.batches import BATCH_BYTES, ArrayData, Data, Intake
from neurodeploy.data.settings import as_numbers, as_samples, same_shape
from neurodeploy.data.usercode import is_reference, load_object, users_code
from neurodeploy.errors import NeurodeployError
from neurodeploy.events.arrays import Size, as_events
from neurodeploy.events.reading import READERS, load_recording
from neurodeploy.files import npy_header, reading
from neurodeploy.ir import Array


def open_data(source: Any, intake: Intake, y: Any = None, split: str = "test") -> Data:
    """Any DATA. Of a labels file with the column `split`, only that part."""
    is_array = hasattr(source, "shape") or isinstance(source, list | tuple)
    is_events = getattr(getattr(source, "dtype", None), "names", None)
    if y is not None and (is_events or not is_array):
        raise NeurodeployError("y goes with an array x. Other data brings its own labels.")
    if isinstance(source, Data):
        return source
    if is_reference(source):
        return _from_dataset(load_object(str(source)), intake, str(source))
    if isinstance(source, str | Path):
        return _from_path(Path(source), intake)
    if not is_array:
        return _from_dataset(source, intake, "The data set")
    if is_events:
        return _one_recording(as_events(source), None, intake, "The recording")
    x = as_numbers(source, "The input")
    _check_samples(x, intake)
    return ArrayData(x, _labels(y, len(x), "y"), intake)


def _check_samples(x: Array, intake: Intake) -> None:
    if not (intake.settings.coding and x.size and same_shape(x.shape[1:], intake.shape)):
        as_samples(x, intake.shape, intake.settings)


def _labels(y: Any, count: int, place: str) -> Array | None:
    if y is None:
        return None
    y = as_numbers(y, place)
    if y.shape[:1] != (count,) or not y.size or not np.isfinite(y).all():
        raise NeurodeployError(
            f"{place} has shape {y.shape}. Give a finite label for each of the {count} samples."
        )
    return y


def _from_dataset(dataset: Any, intake: Intake, place: str) -> Data:
    if not hasattr(dataset, "__getitem__"):
        dataset = getattr(dataset, "dataset", dataset)  # a DataLoader
    if not (hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__") and len(dataset)):
        raise NeurodeployError(
            f"{place} is a {type(dataset).__name__} with no samples. Give an array, a path, or a "
            "data set with __len__ and __getitem__."
        )

    def get(index: int) -> tuple[Any, Any]:
        with users_code(place):
            item = dataset[index]
        x, y, *_ = (*item, None) if isinstance(item, tuple | list) else (item, None)
        return x, y

    data = Data(len(dataset), get, intake)
    data.sensor = tuple(getattr(dataset, "sensor_size", None) or ())[:2] or None
    return data


def _from_path(path: Path, intake: Intake) -> Data:
    suffix = path.suffix.lower()
    if path.is_dir():
        return _from_folder(path, intake)
    if suffix in images.SUFFIXES:
        return Data(1, lambda index: (path, None), intake, [str(path)])
    if suffix == ".npz":
        with reading(path, "an .npz file"), zipfile.ZipFile(path) as archive:
            names = {name.removesuffix(".npy") for name in archive.namelist()}
            if "x" in names and len(npy_header(archive.open("x.npy"))[0]) > 1:
                return _from_npz(path, "y" in names, intake)
            if not any("event" in name or name.startswith("t") for name in names):
                raise NeurodeployError(
                    f"{path} holds {sorted(names)}. Save the input as x, with the shape (samples, "
                    "steps, ...), and any labels as y."
                )
    if suffix == ".npy":
        with reading(path, "an .npy file"):
            if (array := np.load(path, mmap_mode="r")).ndim > 2:
                return open_data(array, intake)
    return _one_recording(*load_recording(path, intake.options), intake, str(path))


def _from_npz(path: Path, labelled: bool, intake: Intake) -> Data:
    with np.load(path) as file:
        y = file["y"] if labelled else None
        rows = _NpzRows(path)
        shape, by_column, dtype = rows.header
        if by_column or dtype.hasobject or dtype.itemsize * prod(shape) <= BATCH_BYTES:
            return open_data(file["x"], intake, y)
    _check_samples(as_numbers(np.broadcast_to(np.zeros((), dtype), shape), f"x in {path}"), intake)
    labels = _labels(y, shape[0], f"y in {path}")
    return Data(shape[0], lambda i: (rows[i], None if labels is None else labels[i]), intake)


class _NpzRows:
    """NumPy can only load a whole member, so this reads x from the archive sample by sample."""

    def __init__(self, path: Path) -> None:
        self.path, self.member = path, zipfile.ZipFile(path).open("x.npy")  # noqa: SIM115
        self.header = npy_header(self.member)
        self.start = self.member.tell()

    def __reduce__(self) -> tuple[Any, ...]:
        return _NpzRows, (self.path.resolve(),)

    def __getitem__(self, index: int) -> Array:
        shape, _, dtype = self.header
        size = dtype.itemsize * prod(shape[1:])
        with reading(self.path, "an .npz file"):
            self.member.seek(self.start + index * size)
            return np.frombuffer(self.member.read(size), dtype).reshape(shape[1:])


def _one_recording(events: Array, sensor: Size | None, intake: Intake, place: str) -> Data:
    """All of it, as a stream would run it: one sample, or one for each period of an accumulator."""
    steps, binning = intake.settings.steps, intake.settings.binning
    timed = binning is not None and binning.bin_us is not None
    whole = replace(intake.settings, steps=None if timed else steps, coding=None, static=False)
    frames, tally = replace(intake, settings=whole).binned(events, sensor, place)
    period = steps if steps and intake.answers_last else len(frames)
    if missing := -len(frames) % period:
        frames = np.concatenate([frames, np.zeros((missing, *intake.shape), frames.dtype)])
    data = ArrayData(frames.reshape(-1, period, *intake.shape), None, intake)
    data.tally = data.tally_before = tally
    return data


def _natural(path: Path) -> list[Any]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", path.name)]


def _listed(folder: Path) -> list[Path]:
    try:
        paths = [path for path in folder.iterdir() if not path.name.startswith((".", "__"))]
    except OSError as error:
        raise NeurodeployError(f"Cannot list {folder}: {error.strerror}.") from error
    return sorted(paths, key=_natural)


def _from_folder(folder: Path, intake: Intake) -> Data:
    coded = intake.settings.coding is not None
    suffixes = images.SUFFIXES if coded else READERS

    def samples(where: Path) -> list[Path]:
        return [each for each in _listed(where) if each.suffix.lower() in suffixes]

    found: list[tuple[Path, Any]] = [*images.with_boxes(folder)] if coded else []
    if not found:
        inner = [path for path in _listed(folder) if path.is_dir()]
        if len(inner) == 1 and not samples(folder) and not samples(inner[0]):
            return _from_folder(inner[0], intake)  # such as Train/
        numbered = all(each.name.isdecimal() for each in inner)
        for index, each in enumerate(inner if numbered else sorted(inner)):  # as torchvision does
            found += [(path, int(each.name) if numbered else index) for path in samples(each)]
    found = found or [(path, None) for path in samples(folder)]
    if not found:
        raise NeurodeployError(
            f"{folder} holds no {'images' if coded else 'recordings'}, nor class folders of them. "
            "Give the folder whose subfolders are the classes; for images, compile with --coding."
        )
    return Data(len(found), found.__getitem__, intake, [str(path) for path, _ in found])
