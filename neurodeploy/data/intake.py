"""One sample, in whatever form it comes, as the frames that a program takes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from neurodeploy.data import images
from neurodeploy.data.codings import encode_image
from neurodeploy.data.long_frames import DENSE_VALUES, bin_whole
from neurodeploy.data.order import check_order
from neurodeploy.data.sampling import Sampling
from neurodeploy.data.settings import (
    MAX_STEPS,
    Settings,
    as_numbers,
    as_samples,
    flat_shape,
    same_shape,
)
from neurodeploy.errors import NeurodeployError
from neurodeploy.events.arrays import Packer, ReadOptions, as_events
from neurodeploy.events.binning import Binning, Tally
from neurodeploy.events.reading import read_recording
from neurodeploy.ir import Array, Graph, Shape

# Changes one sample, given its index: (image or frames, index) -> the same shape.
Corrupt = Callable[[Array, int], Array]


@dataclass(frozen=True)
class EventFile:
    path: Path
    options: ReadOptions


@dataclass(frozen=True)
class Clip:
    """The events of a stretch of a recording, which begins whether or not an event does."""

    events: Array
    start_us: int
    steps: int

    def frames(self, binning: Binning) -> tuple[Array, Tally]:
        assert binning.bin_us
        frames = np.zeros((self.steps, prod(binning.frame)), np.uint16)
        binning.count(self.events, None, frames, (self.start_us, binning.bin_us, 1), 0)
        return frames, Tally(len(self.events))


def is_events(given: Any) -> bool:
    return bool(getattr(getattr(given, "dtype", None), "names", None))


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
    sample_steps: int = 0  # into which a long recording is cut; 0 leaves it whole

    @classmethod
    def of(cls, graph: Graph, settings: Settings, options: ReadOptions | None) -> Intake:
        steps, options = Sampling.of(graph, settings).steps, options or ReadOptions()
        return cls(graph.input.shape, settings, graph.answers_last, options, sample_steps=steps)

    @property
    def is_tracker(self) -> bool:
        """Returns whether the program never restarts, though it knows the length of a window."""
        return bool(self.settings.steps) and not self.sample_steps

    @property
    def image_shape(self) -> Shape:
        """Returns the input's shape as an image. A flat input has one if --frame was given."""
        return self.settings.binning.frame if self.settings.binning else self.shape

    def flat(self, shape: Shape) -> Shape:
        return flat_shape(tuple(shape), self.shape, self.settings)

    def is_still(self, shape: Shape) -> bool:
        """Returns whether this is the shape of one image, to which the program gives the steps."""
        takes, shape = self.settings.coding or self.settings.static, self.flat(shape)
        return bool(takes) and len(shape) <= len(self.shape) and same_shape(shape, self.shape)

    def samples(self, given: Any) -> Array:
        """Returns a whole array as (samples, steps, size), with any images coded."""
        self.check(x := as_numbers(given, "The input"), is_ordered=isinstance(given, list | tuple))
        if self.settings.coding and self.is_still(x.shape[1:]):
            x = np.stack([self._coded(image, index) for index, image in enumerate(x)])
        return as_samples(x, self.shape, self.settings)

    def check(self, x: Array, labels: Shape = (), is_ordered: bool = False) -> list[str]:
        """Refuses an array that does not hold samples, and returns remarks on how it is read.

        `labels` is the labels' shape, and `is_ordered` the user's word that the samples come first.
        """
        if x.size and self.is_still(x.shape[1:]):
            return []
        like = np.broadcast_to(np.uint8(0), x.shape)
        as_samples(like, self.shape, replace(self.settings, fixed_steps=False))
        remarks = [] if is_ordered else check_order(x.shape, labels, self.settings)
        as_samples(like, self.shape, self.settings)
        return remarks

    def sample(self, given: Any, index: int) -> tuple[Array, Tally]:
        """Returns a sample as (steps, *shape), and its events' tally. The index seeds any noise."""
        place, tally = f"Sample {index}", Tally()
        if isinstance(given, Path):
            x = self._image(given)
        elif isinstance(given, EventFile):
            x, tally = self.binned(read_recording(given.path, given.options), str(given.path))
        elif isinstance(given, Clip) or is_events(given):
            x, tally = self.binned(given, place)
        else:
            x = as_numbers(given, place)
        x = as_samples(self._coded(x, index)[None], self.shape, self.settings)[0]
        if self.cut_to and len(x := x[: self.cut_to]) < self.cut_to:
            raise NeurodeployError(
                f"The data has {len(x)} steps, fewer than the {self.cut_to} asked for."
            )
        x = self.corrupt_frames(np.asarray(x), index) if self.corrupt_frames else x
        return x.reshape(len(x), *self.shape), tally

    def binning(self, place: str) -> Binning:
        if self.settings.binning is None:
            raise NeurodeployError(
                f"{place} holds events, but the program has no binning. Compile it with --bin "
                "(such as 1ms) or --steps, and --sensor."
            )
        return self.settings.binning

    def binned(self, given: Array | Clip, place: str) -> tuple[Array, Tally]:
        binning, options = self.binning(place), self.options
        if not isinstance(given, Clip):
            given = as_events(given, place, Packer(place, options.time_unit, options.subpixel))
        try:
            if isinstance(given, Clip):
                frames, tally = given.frames(binning)
            elif self._is_long(given):
                frames, tally = bin_whole([given], binning, options.sensor)
            else:
                frames, tally = binning.frames(given, self.settings.steps, options.sensor)
        except NeurodeployError as error:
            raise NeurodeployError(f"{place}: {error}") from error
        return frames.reshape(len(frames), *self.shape), tally

    def _is_long(self, events: Array) -> bool:
        binning = self.settings.binning
        steps = binning.steps_of(events) if binning and binning.bin_us else 0
        return (
            not self.settings.steps
            and steps * prod(self.shape) > DENSE_VALUES
            and steps <= MAX_STEPS
        )

    def _image(self, path: Path) -> Array:
        if not self.settings.coding:
            raise NeurodeployError(f"{path} is an image. Compile with --coding and --steps.")
        return images.load_image(path, self.image_shape).reshape(self.shape)

    def _coded(self, x: Array, index: int) -> Array:
        """Returns an image in the program's coding. Frames stay as they are."""
        coding, steps = self.settings.coding, self.settings.steps or 1
        if coding and self.is_still(x.shape):
            image = images.as_unit_range(x, f"Sample {index}").reshape(self.shape)
            image = self.corrupt_image(image, index) if self.corrupt_image else image
            coded = encode_image(image.reshape(self.image_shape), coding, steps, seed=index)
            return coded.reshape(steps, *self.shape)
        if self.corrupt_image:
            raise NeurodeployError("That corruption is for images, and the data holds frames.")
        return x
