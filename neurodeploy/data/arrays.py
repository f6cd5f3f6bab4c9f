"""Samples in one array, in memory or in a NumPy file."""

import weakref
import zipfile
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np

from neurodeploy.data import batches
from neurodeploy.data.batches import ArrayData, Data
from neurodeploy.data.classes import numbered
from neurodeploy.data.intake import Intake
from neurodeploy.data.settings import as_numbers
from neurodeploy.data.spool import Spool
from neurodeploy.errors import NeurodeployError
from neurodeploy.files import npy_header, reading
from neurodeploy.ir import Array, Shape


def from_array(given: Any, y: Any, intake: Intake, is_ordered: bool = False) -> Data:
    x = as_numbers(given, "The input")
    remarks = intake.check(x, _shape(y), is_ordered or isinstance(given, list | tuple))
    data = ArrayData(x, as_labels(y, len(x), remarks), intake)
    data.remarks = remarks
    return data


def _shape(y: Any) -> Shape:
    """Returns the first two axes of labels that are not yet checked, and may be names."""
    if isinstance(y, list | tuple):
        return (len(y), *_shape(y[0]))[:2] if y else ()
    return tuple(getattr(y, "shape", ()))[:2]


def as_labels(y: Any, count: int, remarks: list[str], place: str = "y") -> Array | None:
    """Returns one label for each sample, with the names of classes as their numbers."""
    if y is None:
        return None
    if np.iterable(y) and isinstance(next(iter(y), None), str | bytes):
        names = [each.decode() if isinstance(each, bytes) else each for each in y]
        if all(isinstance(each, str) for each in names):
            y = list(map(numbered(names, remarks).get, names))
    y = as_numbers(y, place)
    if y.shape[:1] != (count,) or not y.size or not np.isfinite(y).all():
        raise NeurodeployError(
            f"{place} has shape {y.shape}. Give a finite label for each of the {count} samples."
        )
    return y


def from_npy(path: Path, intake: Intake) -> Data | None:
    """Opens an .npy file of frames. Returns None if it holds events."""
    with reading(path, "an .npy file"):
        x = np.load(path, mmap_mode="r")
        if x.ndim <= 2 and not (x.ndim == 2 and intake.is_still(x.shape[1:])):
            return None
        return _from_rows(_Rows(path, path.open("rb"), None), None, intake, False)


def from_npz(path: Path, intake: Intake) -> Data | None:
    """Opens an .npz file of frames. Returns None if it holds events."""
    with reading(path, "an .npz file"), zipfile.ZipFile(path) as archive, np.load(path) as file:
        if "x" in file:
            rows = _Rows(path, archive.open("x.npy"), Spool())
            if len(rows.shape) > 1:
                is_ordered = np.array_equal(file.get("steps", 0), rows.shape[1])
                return _from_rows(rows, file.get("y"), intake, is_ordered)
        if not any("event" in name or name.startswith("t") for name in file):
            raise NeurodeployError(
                f"{path} holds {sorted(file)}. Save the input as x, with the shape (samples, "
                "steps, ...), and any labels as y."
            )
    return None


class _Rows:
    """A stored array, sample by sample, since NumPy loads only a whole one.

    Going back in an archive's member means unpacking it again from its start, which a shuffled
    epoch would do for each batch. So the samples of a member go to a spool as they pass.
    """

    def __init__(self, path: Path, file: IO[bytes], spool: Spool | None) -> None:
        weakref.finalize(self, file.close)
        self.path, self.file, self.spool = path, file, spool
        self.shape, self.by_column, self.dtype = npy_header(file)
        self.start, self.row_bytes = file.tell(), self.dtype.itemsize * prod(self.shape[1:])

    def whole(self) -> Array:
        self.file.seek(0)
        return np.lib.format.read_array(self.file)

    def __getitem__(self, index: int) -> Array:
        if self.spool is None:
            self.file.seek(self.start + index * self.row_bytes)
            return self._next()
        if index < len(self.spool):
            return self.spool[index][0]
        while index >= len(self.spool):
            self.spool.append(row := self._next())
        return row

    def _next(self) -> Array:
        with reading(self.path, "a NumPy file"):
            return np.frombuffer(self.file.read(self.row_bytes), self.dtype).reshape(self.shape[1:])


def _from_rows(rows: _Rows, y: Any, intake: Intake, is_ordered: bool) -> Data:
    count = rows.shape[0]
    if rows.by_column or rows.dtype.hasobject or count * rows.row_bytes <= batches.BATCH_BYTES:
        return from_array(rows.whole(), y, intake, is_ordered)
    like = np.broadcast_to(np.zeros((), rows.dtype), rows.shape)
    remarks = intake.check(as_numbers(like, f"x in {rows.path}"), _shape(y), is_ordered)
    labels = as_labels(y, count, remarks, f"y in {rows.path}")
    data = Data(count, lambda i: (rows[i], None if labels is None else labels[i]), intake)
    data.remarks, data.is_array = remarks, True
    return data
