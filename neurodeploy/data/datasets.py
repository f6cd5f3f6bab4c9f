"""Data sets whose samples can be asked for by number, such as PyTorch's and tonic's."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np

from neurodeploy.data.batches import Data, Pair
from neurodeploy.data.classes import numbered
from neurodeploy.data.intake import Intake, is_events
from neurodeploy.data.sensors import sensor_of
from neurodeploy.data.settings import as_numbers
from neurodeploy.data.spool import Spool, packed
from neurodeploy.data.usercode import seeded, users_code
from neurodeploy.errors import NeurodeployError
from neurodeploy.events.arrays import Size, with_sensor
from neurodeploy.support.progress import track

INPUT_KEYS = ("x", "input", "inputs", "data", "events", "frames", "spikes", "image")
LABEL_KEYS = ("y", "label", "labels", "target", "targets")


def is_indexed(source: Any) -> bool:
    """Returns whether it takes an index. An IterableDataset's __getitem__ only raises."""
    torch = sys.modules.get("torch")
    only_iterates = torch and isinstance(source, torch.utils.data.IterableDataset)
    return hasattr(source, "__getitem__") and hasattr(source, "__len__") and not only_iterates


def from_dataset(
    dataset: Any,
    intake: Intake,
    place: str,
    order: Sequence[Any] | None = None,
    steady: bool = False,
) -> Data:
    """Opens a data set at a sampler's keys, `order`. A `steady` sample is always the same."""
    with users_code(place):
        keys = range(len(dataset)) if order is None else order
    if not keys:
        raise no_samples(dataset, place)
    meaning = Meaning(dataset, intake, place)

    def read(index: int) -> Pair:
        """Returns a copy, since a data set may fill the same buffer for its next sample."""
        with users_code(place), seeded(index) if steady else nullcontext():
            x, y = as_pair(dataset[keys[index]])
        return (x.copy() if isinstance(x, np.ndarray) else x), copy(y)

    get = _Steady(read) if steady else read

    def understood(index: int) -> Pair:
        with users_code(place):
            return meaning.of(*get(index))

    data = Data(len(keys), understood, intake)
    data.remarks = meaning.remarks
    return data


class _Steady:
    """Keeps the samples of a data set that has its own generator, which no seed reaches."""

    def __init__(self, read: Callable[[int], Pair]) -> None:
        self.read, self.places = read, dict[int, int]()

    @cached_property
    def spool(self) -> Spool | None:
        return None if packed(*self.read(0)) == packed(*self.read(0)) else Spool()

    def __call__(self, index: int) -> Pair:
        if self.spool is None:
            return self.read(index)
        if index not in self.places:
            self.spool.append(*self.read(index))
            self.places[index] = len(self.spool) - 1
        return self.spool[self.places[index]]


def no_samples(source: Any, place: str) -> NeurodeployError:
    return NeurodeployError(
        f"{place} is a {type(source).__name__} with no samples. Give an array, a path, a data set "
        "or a DataLoader. A generator can be read only once."
    )


def as_pair(item: Any) -> Pair:
    """Returns x, (x, y, ...) or a dictionary as a pair of arrays, or of an array and a name."""
    if isinstance(item, Mapping):
        xs, ys = ([item[key] for key in keys if key in item] for keys in (INPUT_KEYS, LABEL_KEYS))
        if len(xs) != 1 or len(ys) > 1:
            raise NeurodeployError(
                f"The data set gives a dictionary of {', '.join(map(str, item))}. Let it give the "
                "input under x and any label under y, or give (x, y)."
            )
        item = (*xs, *ys)
    x, y, *_ = (*item, None) if isinstance(item, tuple | list) else (item, None)
    x, y = (as_numbers(each, "A tensor") if hasattr(each, "detach") else each for each in (x, y))
    y = y.item() if isinstance(y, np.ndarray) and not y.ndim else y
    return x, y.decode() if isinstance(y, bytes) else y


class Meaning:
    """What only the whole data set can say of a sample: its sensor, and its class's number."""

    def __init__(self, dataset: Any, intake: Intake, place: str) -> None:
        self.dataset, self.intake, self.place = dataset, intake, place
        self.names: set[str] = set()  # of the classes that were met, where it can only be iterated
        self.remarks: list[str] = []
        self._sensors: dict[Any, Size | None] = {}

    def of(self, x: Any, y: Any) -> Pair:
        if is_events(x) and not self.intake.options.sensor:
            if x.dtype not in self._sensors:
                binning = self.intake.binning(self.place)
                self._sensors[x.dtype] = sensor_of(self.dataset, binning, x.dtype, y)
            x = with_sensor(x, size) if (size := self._sensors[x.dtype]) else x
        return x, self._numbers[y] if isinstance(y, str) else y

    @cached_property
    def _numbers(self) -> dict[str, int]:
        with users_code(self.place):
            names = {each if isinstance(each, str) else None for each in self._all_labels()}
        if None in names and len(names) > 1:
            raise NeurodeployError(f"{self.place} names only some of its classes. Name all.")
        return numbered(self.names | {each for each in names if each is not None}, self.remarks)

    def _all_labels(self) -> Iterable[Any]:
        """Returns the whole set's labels, since a part that lacks a class would renumber them."""
        whole = self.dataset
        while hasattr(whole, "dataset") and type(whole).__name__ == "Subset":
            whole = whole.dataset
        listed: Any = getattr(whole, "targets", [])  # which spares reading tonic's recordings
        is_changed = any(getattr(whole, key, None) for key in ("target_transform", "transforms"))
        if len(listed) and isinstance(listed[0], str) and not is_changed:
            return listed
        indices = range(len(whole) if is_indexed(whole) else 0)
        return (as_pair(whole[index])[1] for index in track(indices, "Finding the classes"))
