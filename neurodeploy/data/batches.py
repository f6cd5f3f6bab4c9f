"""Samples of any form as batches of (samples, steps, *input_shape). Only one batch is in memory."""

from __future__ import annotations

import copy
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from neurodeploy.data import images
from neurodeploy.data.codings import encode_image
from neurodeploy.data.settings import Settings, as_numbers, as_samples, same_shape
from neurodeploy.errors import NeurodeployError, check_count
from neurodeploy.events.arrays import ReadOptions, Size, as_events
from neurodeploy.events.binning import Tally
from neurodeploy.events.reading import load_recording
from neurodeploy.ir import Array, Graph, Input, Shape
from neurodeploy.sim.trace import Misfit, encode

BATCH_BYTES = 2**25
Batch = tuple[Array, Array | None]
# Changes one sample, given its index: (image or frames, index) -> the same shape.
Corrupt = Callable[[Array, int], Array]
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Intake:
    """What turning data into input needs to know of a program."""

    shape: Shape
    settings: Settings
    answers_last: bool
    options: ReadOptions = field(default_factory=ReadOptions)
    corrupt_image: Corrupt | None = None
    corrupt_frames: Corrupt | None = None
    cut_to: int | None = None  # steps

    @classmethod
    def of(cls, graph: Graph, settings: Settings, options: ReadOptions | None) -> Intake:
        return cls(graph.input.shape, settings, graph.answers_last, options or ReadOptions())

    def samples(self, x: Any) -> Array:
        """A whole array as (samples, steps, size). Images go through the program's coding."""
        x = self.checked(as_numbers(x, "The input"))
        if self.settings.coding and self.is_still(x.shape[1:]):
            x = np.stack([self.coded(image, index) for index, image in enumerate(x)])
        return as_samples(x, self.shape, self.settings)

    def checked(self, x: Array) -> Array:
        """An array of samples, once its shape is seen to fit."""
        if x.size and self.is_still(x.shape[1:]):
            return x
        as_samples(x, self.shape, self.settings)
        steps, samples = self.settings.time_first or (None, None)
        if (len(x) == steps or x.shape[1] == samples) and x.shape[1] != steps:
            log.warning(
                "The input of shape %s is taken as %d samples of %d steps, though the module's "
                "example had time first. Arrays are always (samples, steps, ...): if time comes "
                "first in this one, give x.swapaxes(0, 1).",
                x.shape,
                *x.shape[:2],
            )
        return x

    def is_still(self, shape: Shape) -> bool:
        """Whether this is the shape of one image, to which the program gives the steps."""
        takes = self.settings.coding or self.settings.static
        return bool(takes) and len(shape) <= len(self.shape) and same_shape(shape, self.shape)

    def binned(self, events: Array, sensor: Size | None, place: str) -> tuple[Array, Tally]:
        binning = self.settings.binning
        if binning is None:
            raise NeurodeployError(
                f"{place} holds events, but the program has no binning. Compile it with --bin "
                "(such as 1ms) or --steps, and --sensor."
            )
        try:
            frames, tally = binning.frames(
                events, self.settings.steps, self.options.sensor or sensor
            )
        except NeurodeployError as error:
            raise NeurodeployError(f"{place}: {error}") from error
        return frames.reshape(len(frames), *self.shape), tally

    def coded(self, x: Array, index: int) -> Array:
        """An image goes through the program's coding. Frames stay as they are."""
        coding, steps = self.settings.coding, self.settings.steps or 1
        if coding and x.ndim <= len(self.shape) and same_shape(x.shape, self.shape):
            image = images.as_unit_range(x, f"Sample {index}").reshape(self.shape)
            image = self.corrupt_image(image, index) if self.corrupt_image else image
            return encode_image(image, coding, steps, seed=index)
        if self.corrupt_image:
            raise NeurodeployError("That corruption is for images, and the data holds frames.")
        return x


class Data:
    """`get(index)` gives one sample's input, in any form that the intake knows, and its label."""

    def __init__(
        self,
        count: int,
        get: Callable[[int], tuple[Any, Any]],
        intake: Intake,
        names: Sequence[str] = (),
    ) -> None:
        self.get, self.intake, self.names = get, intake, names
        self.indices: Sequence[int] = range(count)
        self.tally = Tally()  # of the events in the last pass
        self.tally_before = Tally()  # of those that were binned when the data was opened
        self.metric: str | None = None  # where the labels say what they are
        self.sensor: Size | None = None

    def __len__(self) -> int:
        return len(self.indices)

    def limited(self, limit: int | None, spread: bool = True) -> Data:
        """So many samples from all over the set, the same ones each time."""
        if limit is not None:
            check_count(limit, "--limit")
        return self.part(scattered(self.indices, limit))

    def part(self, indices: Sequence[int]) -> Data:
        other = copy.copy(self)
        other.indices = indices
        return other

    def batches(self) -> Iterator[Batch]:
        self.tally = replace(self.tally_before)
        xs: list[Array] = []
        ys: list[Any] = []
        for index in self.indices:
            x, y = self.sample(index)
            if xs and (x.shape != xs[0].shape or len(xs) * x.nbytes >= BATCH_BYTES):
                yield _stacked(xs, ys)
                xs, ys = [], []
            xs.append(x)
            ys.append(y)
        yield _stacked(xs, ys)

    def whole(self) -> Batch:
        """All at once, for a few samples. Shorter ones are padded with silence."""
        xs, ys = zip(*self.batches(), strict=True)
        if ys[0] is None:
            return join_steps(xs), None
        return join_steps(xs), _join_labels([label for y in ys for label in y])

    def groups(self) -> list[Batch]:
        """All at once, for a few samples: one batch for each length, so that none is padded."""
        by_length: dict[int, list[Any]] = {}
        for x, y in map(self.sample, self.indices):
            by_length.setdefault(len(x), []).append((x, y))
        return [_stacked(*map(list, zip(*pairs, strict=True))) for pairs in by_length.values()]

    def few(self, most: int, values: int) -> Data:
        """Samples from all over the set: at most so many, holding at most so many values."""
        size = self.limited(1).whole()[0].size
        return self.limited(min(most, max(values // size, 1)))

    def sample(self, index: int) -> tuple[Array, Any]:
        intake, (given, label) = self.intake, self.get(index)
        x = as_samples(self._frames(given, index)[None], intake.shape, intake.settings)[0]
        if intake.cut_to and len(x := x[: intake.cut_to]) < intake.cut_to:
            raise NeurodeployError(
                f"The data has {len(x)} steps, fewer than the {intake.cut_to} asked for."
            )
        x = intake.corrupt_frames(x, index) if intake.corrupt_frames else x
        return x.reshape(len(x), *intake.shape), label

    def _frames(self, given: Any, index: int) -> Array:
        intake, place = self.intake, f"Sample {index}"
        if isinstance(given, Path) and given.suffix.lower() in images.SUFFIXES:
            if not intake.settings.coding:
                raise NeurodeployError(f"{given} is an image. Compile with --coding and --steps.")
            binning = intake.settings.binning
            image = images.load_image(given, binning.frame if binning else intake.shape)
            return intake.coded(image.reshape(intake.shape), index)
        if isinstance(given, Path):
            frames, tally = intake.binned(*load_recording(given, intake.options), str(given))
        elif getattr(getattr(given, "dtype", None), "names", None):
            frames, tally = intake.binned(as_events(given), self.sensor, place)
        else:
            return intake.coded(as_numbers(given, place), index)
        self.tally.add(tally)
        return intake.coded(frames, index)

    @contextmanager
    def locating(self, node: Input) -> Iterator[None]:
        """A run knows a bad value's place in its batch. This finds its place in the data."""
        try:
            yield
        except Misfit:
            for index in self.indices:
                x, _ = self.sample(index)
                try:
                    encode(node, x.reshape(1, len(x), -1), index)
                except Misfit as misfit:
                    raise (
                        Misfit(f"{self.names[index]}: {misfit}") if self.names else misfit
                    ) from None
            raise

    def notes(self) -> list[str]:
        tally, notes = self.tally, []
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
        self.x, self.y = x, y

    def batches(self) -> Iterator[Batch]:
        intake, indices = self.intake, self.indices
        changed = intake.settings.coding or intake.corrupt_frames or intake.corrupt_image
        if changed or intake.cut_to or not isinstance(indices, range):
            yield from super().batches()
            return
        size = max(BATCH_BYTES // max(self.x[0].nbytes, 1), 2)
        for start in range(indices.start, indices.stop, size):
            part = slice(start, min(start + size, indices.stop))
            x = as_samples(self.x[part], intake.shape, intake.settings)
            yield x.reshape(*x.shape[:2], *intake.shape), None if self.y is None else self.y[part]


def scattered(indices: Sequence[int], count: int | None) -> Sequence[int]:
    """One at random from each of `count` equal stretches.

    The first ones would miss classes in sorted data, and evenly spaced ones in labels that cycle.
    """
    if count is None or count >= len(indices):
        return indices
    edges = np.arange(count + 1) * len(indices) // count
    return [indices[each] for each in np.random.default_rng(0).integers(edges[:-1], edges[1:])]


def join_steps(batches: Sequence[Array]) -> Array:
    """Batches (samples, steps, ...) as one. The shorter get zeros at their end."""
    if len(batches) == 1:
        return batches[0]
    steps = max(each.shape[1] for each in batches)
    rest = [(0, 0)] * (batches[0].ndim - 2)
    return np.concatenate([np.pad(x, [(0, 0), (0, steps - x.shape[1]), *rest]) for x in batches])


def _stacked(xs: list[Array], ys: list[Any]) -> Batch:
    return np.stack(xs), None if ys[0] is None else _join_labels(ys)


def _join_labels(ys: list[Any]) -> Array:
    labels = [as_numbers(y, "A label") for y in ys]
    if len({y.shape for y in labels}) > 1 or not all(np.isfinite(y).all() for y in labels):
        raise NeurodeployError("The labels must be finite, and all of one shape.")
    return np.stack(labels)
