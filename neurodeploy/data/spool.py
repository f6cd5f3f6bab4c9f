"""Samples that can only be read in order, kept in a temporary file so that any can be had again."""

import pickle
import tempfile
import weakref
from array import array
from typing import Any, NamedTuple

import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.ir import Array, Shape


class _Sparse(NamedTuple):
    """An array without its zeros, which is many times faster to make than a compressed one."""

    shape: Shape
    nonzero: Array  # one bit for each value
    values: Array


def packed(x: Any, label: Any) -> bytes:
    if isinstance(x, np.ndarray) and x.dtype.kind in "biuf":
        flat = np.asarray(x).ravel()
        x = _Sparse(x.shape, np.packbits(nonzero := flat != 0), flat[nonzero])
    return pickle.dumps((x, label))


def unpacked(data: bytes) -> tuple[Any, Any]:
    x, label = pickle.loads(data)
    if not isinstance(x, _Sparse):
        return x, label
    dense = np.zeros(x.shape, x.values.dtype)
    dense.ravel()[np.unpackbits(x.nonzero, count=dense.size).view(bool)] = x.values
    return dense, label


class Spool:
    """A list of (x, label) that takes disk, not memory."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._ends = array("q", [0])
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return len(self._ends) - 1

    def append(self, x: Any, label: Any = None) -> None:
        self._file.seek(self._ends[-1])
        rest = memoryview(packed(x, label))
        try:
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            raise NeurodeployError(
                f"Cannot keep the samples in {tempfile.gettempdir()}: {error.strerror}. Make room "
                "there, or name another folder in the variable TMPDIR."
            ) from error
        self._ends.append(self._file.tell())

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        self._file.seek(self._ends[index])
        return unpacked(self._file.read(self._ends[index + 1] - self._ends[index]))
