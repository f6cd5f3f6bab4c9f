"""Model files in HDF5, read whole and within limits."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.files import PathLike, hdf5_member
from neurodeploy.ir import Array, Shape
from neurodeploy.ir.verify import MAX_NODES

MAX_NESTING = 32
MAX_BYTES = 2**31  # of all arrays, once decompressed


@dataclass
class Fields:
    """A node or a layer as a file states it, with checked access to its numbers."""

    name: str
    kind: str
    fields: dict[str, Any]

    @property
    def metadata(self) -> dict[str, Any]:
        found = self.fields.get("metadata")
        return found if isinstance(found, dict) else {}

    def error(self, text: str) -> NeurodeployError:
        return NeurodeployError(f"Node '{self.name}' ({self.kind}) {text}")

    def array(self, key: str, default: float | None = None, infinite: bool = False) -> Array:
        value = self.fields.get(key)
        if value is None and default is None:
            raise self.error(f"has no '{key}'. Export the model again.")
        array = np.asarray(default if value is None else value)
        if array.dtype.kind not in "biuf" or not array.size:
            raise self.error(f"has a '{key}' that holds no numbers. Export the model again.")
        if not (np.isfinite(array) | (infinite and array == np.inf)).all():
            raise self.error(f"has NaN or infinity in '{key}'. Check that training converged.")
        return array.astype(float, copy=False)

    def integers(self, key: str, count: int, least: int, default: int | None = None) -> Shape:
        """Returns a field such as a stride, given once or once for each axis."""
        values = self.array(key, default).ravel()
        if len(values) not in (1, count) or (values < least).any() or (values % 1).any():
            raise self.error(
                f"has {key} {values.tolist()}; it needs {count} whole numbers of {least} or more."
            )
        return tuple(int(value) for value in np.broadcast_to(values, count))


def read_tree(path: PathLike, root: str) -> dict[str, Any]:
    """Returns the group `root` as nested dictionaries."""
    import h5py

    budget = [MAX_BYTES, 30 * MAX_NODES]

    def load(item: Any, depth: int) -> Any:
        is_group = isinstance(item, h5py.Group)
        budget[0] -= 0 if is_group else item.nbytes
        budget[1] -= 1
        if min(budget) < 0 or depth > 2 * MAX_NESTING + 4:
            raise NeurodeployError(
                f"{path} is past the limits of {MAX_NODES:,} nodes, {MAX_NESTING} levels of "
                f"nesting or {MAX_BYTES >> 30} GiB of arrays, at '{item.name[:200]}'."
            )
        if is_group:
            return {name: load(hdf5_member(item, name), depth + 1) for name in item}
        return as_text(item[()])

    with h5py.File(path, "r") as file:
        if root not in file:
            raise ValueError(f"it is HDF5, but has no group '{root}'")
        return load(hdf5_member(file, root), 0)


def as_text(value: Any) -> Any:
    return value.decode() if isinstance(value, bytes) else value
