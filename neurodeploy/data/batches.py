"""Samples of any form as batches of (samples, steps, *input_shape). Only one batch is in memory."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from neurodeploy.data.intake import Intake
from neurodeploy.data.long_frames import LongFrames, in_blocks
from neurodeploy.data.settings import as_numbers, as_samples
from neurodeploy.data.spool import packed, unpacked
from neurodeploy.errors import NeurodeployError, check_count
from neurodeploy.events.arrays import Size
from neurodeploy.events.binning import Tally
from neurodeploy.ir import Array, Input
from neurodeploy.sim.trace import Misfit, encode
from neurodeploy.support.progress import progress, track
from neurodeploy.support.wording import count_of

BATCH_BYTES = 2**25
FINGERPRINTED = 16  # samples, which bounds what describing the data costs
Batch = tuple[Array, Any]  # the input, and its labels or None
Pair = tuple[Any, Any]  # a sample's input, in any form that the intake knows, and its label


class Data:
    """Opened DATA. `get(index)` gives a Pair, and `indices` are the samples in use."""

    def __init__(
        self,
        count: int,
        get: Callable[[int], Pair],
        intake: Intake,
        names: Sequence[str] | Mapping[int, str] = (),
    ) -> None:
        self.get, self.intake, self.names = get, intake, names
        self.indices: Sequence[int] = range(count)
        self.tally = Tally()  # of the events in the last pass
        self.tally_before = Tally()  # of those that were binned when the data was opened
        self.metric: str | None = None  # where the labels say what they are
        self.remarks: list[str] = []  # on what opening it chose or left out
        self.sensor: Size | None = None  # of labelled recordings, if they all have the same
        self.is_array = False
        self.public_name = ""  # of its file, or else its type
        self.public_options: dict[str, Any] = {}  # with which the user had it opened

    def __len__(self) -> int:
        return len(self.indices)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the samples themselves, since their source may not exist on a worker."""
        pairs = {index: packed(*self.get(index)) for index in self.indices}
        names = {index: self.names[index] for index in pairs if self.names}
        kept = {key: getattr(self, key) for key in ("indices", "tally_before", "metric", "remarks")}
        return _carried, (pairs, self.intake, names), kept

    def described(self) -> str:
        """Returns its name, its size and a fingerprint of samples from all over it."""
        of_input, of_labels = hashlib.sha256(), hashlib.sha256()
        for x, y in self.limited(FINGERPRINTED).batches():
            of_input.update(fingerprints(x).tobytes())
            of_labels.update(b"" if y is None else y.astype("<f4").tobytes())
        digest = of_input.hexdigest()[:8] + of_labels.hexdigest()[:4]
        return f"{self.public_name}: {count_of(self._count(), 'sample')}, fingerprint {digest}"

    def _count(self) -> int:
        """Returns the number of samples, as far as it is known without reading them."""
        return len(self)

    def limited(self, limit: int | None) -> Data:
        """Returns `limit` samples from all over the set, the same ones each time."""
        return self.part(scattered(self.indices, limit))

    def few(self, most: int, values: int) -> Data:
        """Returns at most `most` samples from all over the set, with at most `values` values."""
        size = self.limited(1).whole()[0].size
        return self.limited(min(most, max(values // size, 1)))

    def part(self, indices: Sequence[int]) -> Data:
        return self._with(indices=indices)

    def with_intake(self, intake: Intake) -> Data:
        """Returns the same samples, with other steps or corruptions."""
        return self._with(intake=intake)

    def _with(self, **changes: Any) -> Data:
        other = object.__new__(type(self))
        vars(other).update(vars(self), **changes)
        return other

    def sample(self, index: int) -> tuple[Array, Any]:
        given, label = self.get(index)
        x, tally = self.intake.sample(given, index)
        self.tally.add(tally)
        return x, label

    def batches(self) -> Iterator[Batch]:
        """Yields the samples in order. A batch ends where the length changes, to pad none."""
        with progress("Samples", len(self)) as advance:
            for x, y in self._batches():
                yield x, y
                advance(len(x))

    def _batches(self) -> Iterator[Batch]:
        self.tally = replace(self.tally_before)
        pairs: list[Pair] = []
        for x, y in map(self.sample, self.indices):
            if pairs and (x.shape != pairs[0][0].shape or len(pairs) * x.nbytes >= BATCH_BYTES):
                yield _stacked(pairs)
            pairs.append((x, y))
        yield _stacked(pairs)

    def labels(self) -> Iterator[Array]:
        """Yields all the labels in batches, without preparing the input."""
        for index in track(self.indices, "Reading labels"):
            yield as_numbers(self.get(index)[1], "A label")[None]

    def groups(self) -> list[Batch]:
        """Returns all of a few samples at once, in one batch for each length."""
        by_length: dict[object, list[Pair]] = {}
        for x, y in map(self.sample, track(self.indices, "Reading samples")):
            by_length.setdefault(x if isinstance(x, LongFrames) else len(x), []).append((x, y))
        return [_stacked(pairs) for pairs in by_length.values()]

    def whole(self) -> Batch:
        """Returns a few samples as one array. Padding may change a shorter one's answer."""
        xs, ys = zip(*self.batches(), strict=True)
        if ys[0] is None:
            return join_steps(xs), None
        return join_steps(xs), join_steps(ys) if ys[0].ndim > 2 else np.concatenate(ys)

    @contextmanager
    def locating(self, node: Input) -> Iterator[None]:
        """Makes an error name a value's place in the data, and not its place in a batch."""
        try:
            yield
        except Misfit:
            for index in self.indices:
                x, _ = self.sample(index)
                try:
                    for start, block in in_blocks(x.reshape(1, len(x), -1)):
                        encode(node, block, index, start)
                except Misfit as misfit:
                    raise (
                        Misfit(f"{self.names[index]}: {misfit}") if self.names else misfit
                    ) from None
            raise

    def notes(self) -> list[str]:
        tally, notes = self.tally, list(self.remarks)
        if tally.beyond:
            notes.append(
                f"{tally.beyond:,} of {tally.events:,} events came after a sample's "
                f"{self.intake.settings.steps} steps, and were left out."
            )
        if tally.late:
            notes.append(f"{tally.late:,} events were late, and went into the step that was open.")
        return notes


class ArrayData(Data):
    """Input that is an array already is cut into batches without a copy."""

    def __init__(self, x: Array, y: Array | None, intake: Intake) -> None:
        super().__init__(len(x), lambda index: (x[index], None if y is None else y[index]), intake)
        self.x, self.y, self.is_array = x, y, True

    def labels(self) -> Iterator[Array]:
        assert self.y is not None
        yield self.y[list(self.indices)]

    def _batches(self) -> Iterator[Batch]:
        intake, indices = self.intake, self.indices
        changed = intake.settings.coding or intake.corrupt_frames or intake.corrupt_image
        if changed or intake.cut_to or not isinstance(indices, range):
            yield from super()._batches()
            return
        size = max(BATCH_BYTES // max(self.x[0].nbytes, 1), 2)
        for start in range(indices.start, indices.stop, size):
            part = slice(start, min(start + size, indices.stop))
            x = as_samples(self.x[part], intake.shape, intake.settings)
            yield x.reshape(*x.shape[:2], *intake.shape), None if self.y is None else self.y[part]


def fingerprints(x: Array) -> Array:
    """Returns a 64-bit hash of each sample's nonzero values and their places, so that a sample is
    known again in another type or shape, or with silence added at its end."""
    digests = []
    for sample in (x[index : index + 1] for index in range(len(x))):
        digest, values = hashlib.sha256(), []
        for start, block in in_blocks(sample):
            places = np.flatnonzero((flat := np.ravel(block)) != 0)
            digest.update((places + start * prod(x.shape[2:])).astype("<i8").tobytes())
            values.append(flat[places])
        for each in values:
            digest.update(each.astype("<f4").tobytes())
        digests.append(digest.digest()[:8])
    return np.frombuffer(b"".join(digests), "<i8")


def scattered(indices: Sequence[int], count: int | None) -> Sequence[int]:
    """Returns one index at random from each of `count` equal stretches.

    The first ones would miss classes in sorted data, and evenly spaced ones in labels that cycle.
    """
    if count is not None:
        check_count(count, "--limit")
    if count is None or count >= len(indices):
        return indices
    edges = np.arange(count + 1) * len(indices) // count
    return [indices[each] for each in np.random.default_rng(0).integers(edges[:-1], edges[1:])]


def join_steps(batches: Sequence[Array], hold: bool = False) -> Array:
    """Batches (samples, steps, ...) as one. The shorter end in zeros, or `hold` their last step."""
    if len(batches) == 1:
        return batches[0]
    steps = max(each.shape[1] for each in batches)
    rest: list[tuple[int, int]] = [(0, 0)] * (batches[0].ndim - 2)
    mode: Any = "edge" if hold else "constant"
    return np.concatenate(
        [np.pad(x, [(0, 0), (0, steps - x.shape[1]), *rest], mode) for x in batches]
    )


def _carried(pairs: dict[int, bytes], intake: Intake, names: dict[int, str]) -> Data:
    return Data(0, lambda index: unpacked(pairs[index]), intake, names)


def _stacked(pairs: list[Pair]) -> Batch:
    """Stacks the samples and empties the list, so that they are not in memory twice."""
    xs, ys = zip(*pairs, strict=True)
    pairs.clear()
    x = xs[0][None] if isinstance(xs[0], LongFrames) and len(xs) == 1 else np.stack(xs)
    if all(y is None for y in ys):
        return x, None
    labels = [as_numbers(y, "A label") for y in ys]
    if len({y.shape for y in labels}) > 1 or not np.isfinite(stacked := np.stack(labels)).all():
        raise NeurodeployError("The labels must be finite, and all of one shape.")
    return x, stacked
