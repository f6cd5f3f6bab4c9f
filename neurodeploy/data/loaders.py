"""DataLoaders and other iterables. They are read once, so that every pass sees the same samples."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property
from itertools import chain
from typing import Any

import numpy as np

from neurodeploy.data.batches import Data, Pair, scattered
from neurodeploy.data.datasets import Meaning, as_pair, from_dataset, is_indexed, no_samples
from neurodeploy.data.intake import Intake, is_events
from neurodeploy.data.settings import same_shape
from neurodeploy.data.spool import Spool
from neurodeploy.data.usercode import seeded, users_code
from neurodeploy.errors import NeurodeployError
from neurodeploy.support.progress import track

MAX_SAMPLES = 10**6  # of an iterable, which may have no end
Axes = tuple[int, int]  # along which a batch's inputs and its labels hold the samples


def from_iterable(source: Any, intake: Intake, place: str) -> Data:
    """Opens an iterable, which may give samples or batches of them."""
    if not isinstance(source, Iterable):
        raise no_samples(source, place)

    def pairs() -> Iterator[Pair]:
        axes: Axes | None = None
        for index, (x, y) in enumerate(map(as_pair, source)):
            if index == 0 and is_batch(x, y, intake):
                axes = _shown_axes(x, y, None, intake)
                if axes is None:
                    raise _ambiguous(x, y)
            yield from _unbatched(x, y, axes) if axes else [(x, y)]

    return _spooled(pairs(), Meaning(source, intake, place))


def from_loader(loader: Any, intake: Intake, place: str, steady: bool) -> Data:
    """Opens a DataLoader, through its own sampler and collate function."""
    from torch.utils.data import DataLoader, Dataset, default_collate

    if type(loader).__iter__ is not DataLoader.__iter__ or loader.batch_sampler is None:
        with seeded(0):
            return from_iterable(loader, intake, place)
    own = None if loader.collate_fn is default_collate else loader.collate_fn

    def read(plan: list[list[Any]] | None) -> Data:
        twin = copy.copy(loader)
        vars(twin).update(collate_fn=_Uncollate(own, intake), _iterator=None, pin_memory=False)
        vars(twin).update({} if plan is None else {"batch_sampler": plan})
        with seeded(0):
            return _spooled(chain.from_iterable(twin), Meaning(loader.dataset, intake, place))

    if not is_indexed(loader.dataset):
        return read(None)
    with seeded(0), users_code(place):
        plan = [list(batch) for batch in loader.batch_sampler]
    order = list(chain.from_iterable(plan))
    in_batches_only = getattr(type(loader.dataset), "__getitem__", None) is Dataset.__getitem__
    if not order or not (own or loader.worker_init_fn or in_batches_only):  # stacking changes none
        return from_dataset(loader.dataset, intake, place, order, steady)

    @cache
    def read_some(limit: int | None) -> Data:
        keys, size = scattered(order, limit), max(map(len, plan))
        some = [list(keys[start : start + size]) for start in range(0, len(keys), size)]
        return read(plan if keys is order else some)

    return _Unread(read_some, len(order), intake)


class _Unread(Data):
    """Data that is read when first needed, so that calibrating on a few takes no whole epoch."""

    def __init__(self, read: Callable[[int | None], Data], planned: int, intake: Intake) -> None:
        super().__init__(0, lambda index: read(None).get(index), intake)
        self._read, self._planned = read, planned
        del self.indices

    def _count(self) -> int:
        return len(self) if "indices" in vars(self) else self._planned

    @cached_property
    def indices(self) -> Sequence[int]:  # type: ignore[override]
        self.remarks = self._read(None).remarks
        return self._read(None).indices

    def limited(self, limit: int | None) -> Data:
        if "indices" in vars(self):
            return super().limited(limit)
        kept = {key: getattr(self, key) for key in ("intake", "public_name", "public_options")}
        return self._read(limit)._with(**kept).limited(limit)


class _Uncollate:
    """Calls the user's collate function, and takes its batch apart. It runs in the workers."""

    def __init__(self, collate: Callable[[list[Any]], Any] | None, intake: Intake) -> None:
        self.collate, self.intake = collate, intake
        self.axes: Axes | None = None

    def __call__(self, items: list[Any]) -> list[Pair]:
        batch = self.collate(items) if self.collate else items
        if batch is items or batch is None or _holds_pairs(batch):
            return [as_pair(item) for item in batch or ()]
        x, y = as_pair(batch)
        self.axes = self.axes or _shown_axes(x, y, len(items), self.intake) or self._probed(items)
        return _unbatched(x, y, self.axes)

    def _probed(self, items: list[Any]) -> Axes:
        """Returns the axes that grow when one sample is given twice."""
        assert self.collate
        fewer, more = (
            as_pair(self.collate([copy.deepcopy(item) for item in each]))
            for each in (items, [*items, items[0]])
        )
        grown = [
            np.flatnonzero(np.not_equal(_shape(one), _shape(other))).tolist()
            for one, other in zip(fewer, more, strict=True)
        ]
        if grown[0] not in ([0], [1]) or len(grown[1]) != (fewer[1] is not None):
            raise _ambiguous(*fewer)
        return grown[0][0], (*grown[1], 0)[0]


def is_batch(x: Any, y: Any, intake: Intake) -> bool:
    """Returns whether an iterable's item has an axis more than one sample."""
    shape = _shape(x) if hasattr(x, "shape") and not is_events(x) else ()
    if not shape or intake.is_still(shape):
        return False
    if not intake.is_still(shape[1:]):
        return len(shape) > 2 and not same_shape(intake.flat(shape)[1:], intake.shape)
    if len(shape) > len(intake.shape) and _shape(y)[:1] == shape[:1] == (intake.settings.steps,):
        raise _ambiguous(x, y)  # images, or the frames of one
    return shape[0] != intake.settings.steps if y is None else _shape(y)[:1] == shape[:1]


def _shown_axes(x: Any, y: Any, count: int | None, intake: Intake) -> Axes | None:
    """Returns the axes that are as long as the batch, if they show where the samples lie."""
    inputs, labels = _shape(x), _shape(y)
    if len(inputs) == 1 or intake.is_still(inputs[1:]):
        return 0, 0
    if len(labels) == 1 or (labels and count is None and labels[:2] != inputs[:2]):
        count = labels[0]
    in_x, in_y = (
        [axis for axis, n in enumerate(each) if n == count] for each in (inputs[:2], labels)
    )
    return (in_x[0], (*in_y, 0)[0]) if len(in_x) == 1 and len(in_y) == bool(labels) else None


def _unbatched(x: Any, y: Any, axes: Axes) -> list[Pair]:
    xs, ys = (
        each if not axis else np.moveaxis(each, axis, 0)
        for each, axis in zip((x, y), axes, strict=True)
    )
    ys = [y] * len(xs) if y is None or (len(xs) == 1 and not _shape(y)) else ys
    if _shape(ys)[:1] != (len(xs),):
        raise _ambiguous(x, y)
    return [as_pair(pair) for pair in zip(xs, ys, strict=True)]


def _holds_pairs(batch: Any) -> bool:
    """Returns whether a batch is still (x, y) pairs, as from a collate function that filters."""
    return isinstance(batch, list) and all(
        isinstance(item, tuple)
        and len(item) == 2
        and np.ndim(item[0]) + is_events(item[0]) > np.ndim(item[1]) + is_events(item[1])
        for item in batch
    )


def _shape(value: Any) -> tuple[int, ...]:
    """Returns a shape in which a list counts as one axis, whatever it holds."""
    return (len(value),) if isinstance(value, list | tuple) else tuple(np.shape(value))


def _ambiguous(x: Any, y: Any) -> NeurodeployError:
    labels = "no labels" if y is None else f"labels of shape {_shape(y)}"
    return NeurodeployError(
        f"A batch of shape {_shape(x)}, with {labels}, does not show which axis holds the samples "
        "and which the steps. Choose a batch_size other than the number of steps, give the "
        "DataLoader itself, or give one sample at a time."
    )


def _spooled(pairs: Iterable[Pair], meaning: Meaning) -> Data:
    spool = Spool()
    with users_code(meaning.place):
        for x, y in track(pairs, "Reading samples"):
            if len(spool) == MAX_SAMPLES:
                raise NeurodeployError(
                    f"{meaning.place} gives over {MAX_SAMPLES:,} samples, and may never end. Take "
                    "a part of it with itertools.islice."
                )
            spool.append(x, y)
            meaning.names.update([y] if isinstance(y, str) else [])
    if not len(spool):
        raise no_samples(meaning.dataset, meaning.place)
    data = Data(len(spool), lambda index: meaning.of(*spool[index]), meaning.intake)
    data.remarks = meaning.remarks
    return data
