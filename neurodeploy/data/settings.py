"""How a program's input is made and its output is judged. It travels in the program."""

import re
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

import numpy as np

from neurodeploy.data.codings import CODINGS
from neurodeploy.data.tasks import TASKS
from neurodeploy.errors import NeurodeployError, check_choice, check_count
from neurodeploy.events.arrays import Size, parse_size
from neurodeploy.events.binning import Binning
from neurodeploy.ir import Array, Shape

MAX_STEPS = 10**7


@dataclass(frozen=True)
class Settings:
    steps: int | None = None  # of one sample
    metric: str | None = None
    binning: Binning | None = None
    coding: str | None = None
    static: bool = False  # the model repeats one input for `steps` steps
    fixed_steps: bool = False  # the model runs `steps` steps, and no other number
    # The steps and the batch size that `compile` was shown, or 0: the first axes of an array that
    # has time first.
    time_first: tuple[int, int] | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if self.steps is not None:
            check_count(self.steps, "--steps", MAX_STEPS)
        if self.metric is not None:
            check_choice(self.metric, "--metric", TASKS)
        if self.coding is not None:
            check_choice(self.coding, "--coding", CODINGS)
        if (self.coding or self.static or self.fixed_steps) and not self.steps:
            raise NeurodeployError("A coding needs a number of steps. Give --steps.")

    def shown(self, steps: int) -> "Settings":
        """Returns them with the length of the user's samples noted, unless --steps has given it."""
        return replace(self, time_first=(self.steps or steps, (self.time_first or (0, 0))[1]))


@dataclass(frozen=True)
class InputOptions:
    """The options of `compile` that become Settings, as the user typed them."""

    steps: int | None
    metric: str | None
    coding: str | None
    bin: str | int | None
    sensor: Size | str | None
    frame: Size | str | None
    binary: bool
    polarity: str

    def over(self, settings: Settings, shape: Shape) -> Settings:
        """Returns the source's settings, with the user's options in their place."""
        given: dict[str, Any] = {"steps": self.steps, "metric": self.metric, "coding": self.coding}
        if settings.fixed_steps and self.steps not in (None, settings.steps):
            raise NeurodeployError(
                f"--steps is {self.steps}, but the model always runs {settings.steps}. Drop it."
            )
        settings = replace(settings, **{k: v for k, v in given.items() if v is not None})
        settings = settings.shown(settings.steps) if settings.steps else settings
        binning = self._binning(settings, shape)
        if settings.coding == "saccades" and len(shape) < 2 and not binning:
            raise NeurodeployError(
                f"--coding saccades moves an image, but the input is flat, {shape}. Give its size "
                "with --frame WIDTHxHEIGHT, or choose another coding."
            )
        return replace(settings, binning=binning)

    def _binning(self, settings: Settings, shape: Shape) -> Binning | None:
        changes: dict[str, Any] = {} if self.bin is None else {"bin_us": _bin_us(self.bin)}
        changes |= {} if self.sensor is None else {"sensor": parse_size(self.sensor, "--sensor")}
        changes |= {"binary": True} if self.binary else {}
        changes |= {"polarity": self.polarity} if self.polarity != "both" else {}
        if settings.binning:
            return replace(settings.binning, **changes)
        image = (1, *shape)[-3:] if len(shape) in (2, 3) else shape
        size = parse_size(self.frame, "--frame")
        size = size or (changes.get("sensor") if len(shape) == 1 else None)
        if size and prod(shape) in (prod(size), 2 * prod(size)):
            image = (prod(shape) // prod(size), size[1], size[0])
        elif self.frame is not None:
            raise NeurodeployError(
                f"--frame {self.frame}, with 1 or 2 channels, does not fill an input of shape "
                f"{shape}."
            )
        like_events = settings.steps and not settings.coding and len(image) == 3 and image[0] <= 2
        return Binning(image, **changes) if changes or self.frame or like_events else None


def _bin_us(length: str | int) -> int:
    units = {"us": 1, "\u03bcs": 1, "ms": 1e3, "s": 1e6}
    text = f"{length}us" if isinstance(length, int | np.integer) else str(length).casefold()
    found = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*(us|\u03bcs|ms|s)\s*", text)
    microseconds = float(found[1]) * units[found[2]] if found else 0.5
    if not microseconds < 1e15 or abs(microseconds - round(microseconds)) > 1e-6:
        raise NeurodeployError(
            f"--bin is '{length}'. Give whole microseconds with a unit, such as 1ms or 500us."
        )
    return round(microseconds)


def as_numbers(values: Any, what: str) -> Array:
    """Returns a NumPy array of real numbers, from an array, a tensor or nested lists."""
    if hasattr(values, "peaks"):  # The frames of a long recording stay where they are.
        return values
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.to_dense() if values.is_sparse else values
        values = values.float() if "bfloat" in str(values.dtype) else values
    try:
        array = np.asarray(values)
    except (ValueError, TypeError) as error:
        raise NeurodeployError(f"{what} is no regular array ({error}).") from error
    if array.dtype.kind not in "biuf":
        hint = " Bin events with program.frames(events)." if array.dtype.names else ""
        raise NeurodeployError(
            f"{what} has the type {array.dtype}; it must hold real numbers.{hint}"
        )
    return array


def same_shape(one: Shape, other: Shape) -> bool:
    """Axes of length 1 do not count."""
    return [n for n in one if n != 1] == [n for n in other if n != 1]


def flat_shape(given: Shape, shape: Shape, settings: Settings) -> Shape:
    """Returns the shape with its last axes as one, if a flat input stands for that frame."""
    if settings.binning and len(shape) == 1 and given[-1:] != shape:
        for frame in settings.binning.frame, settings.binning.frame[1:]:
            if given[-len(frame) :] == frame and prod(frame) == shape[0]:
                return (*given[: -len(frame)], *shape)
    return given


def as_samples(x: Any, shape: Shape, settings: Settings) -> Array:
    """Returns x (samples, steps, *shape) as (samples, steps, size), or refuses it."""
    x = as_numbers(x, "The input")
    x = x.reshape(flat_shape(x.shape, shape, settings))
    if settings.static and x.ndim == 1 + len(shape) and same_shape(x.shape[1:], shape):
        x = np.broadcast_to(x[:, None], (len(x), settings.steps or 1, *x.shape[1:]))
    if x.ndim < 3 or not same_shape(x.shape[2:], shape) or not x.size:
        wanted = ", ".join(map(str, shape))
        remedy = "Check the order of the axes."
        if x.size and x.ndim > 1 and x.shape[1:] == shape:
            remedy = "If it is one sample, give x[None]; if it is one step of each, x[:, None]."
        elif x.ndim > 3 and shape in ((prod(x.shape[-2:]),), (prod(x.shape[-3:]),)):
            remedy = f"Flatten it, or compile with --frame {x.shape[-1]}x{x.shape[-2]}."
        raise NeurodeployError(
            f"The input has shape {x.shape}, but the program takes (samples, steps, {wanted}), "
            f"with at least one sample and step. {remedy}"
        )
    if settings.fixed_steps and x.shape[1] != settings.steps:
        raise NeurodeployError(
            f"The input has {x.shape[1]} steps, but the model always runs {settings.steps}. Cut or "
            "pad it to that length, or let the model's loop follow its input."
        )
    return x.reshape(*x.shape[:2], -1)
