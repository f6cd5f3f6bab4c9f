"""How a program's input is made and its output is judged. It travels in the program."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from neurodeploy.errors import NeurodeployError, check_count
from neurodeploy.events.binning import Binning
from neurodeploy.ir import Array, Shape

MAX_STEPS = 10**7


@dataclass(frozen=True)
class Settings:
    steps: int | None = None  # of one sample
    metric: Literal["accuracy", "rmse", "miou"] | None = None
    binning: Binning | None = None
    coding: Literal["rate", "ttfs", "phase", "saccades", "trainable"] | None = None
    static: bool = False  # the model repeats one input for `steps` steps

    def __post_init__(self) -> None:
        if self.steps is not None:
            check_count(self.steps, "--steps", MAX_STEPS)
        if (self.coding or self.static) and not self.steps:
            raise NeurodeployError("A coding needs a number of steps. Give --steps.")


def as_numbers(values: Any, what: str) -> Array:
    """A NumPy array of real numbers, from an array, a tensor or nested lists."""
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


def as_samples(x: Any, shape: Shape, settings: Settings) -> Array:
    """(samples, steps, size), from (samples, steps, *shape)."""
    x = as_numbers(x, "The input")
    if settings.static and x.ndim == 1 + len(shape) and same_shape(x.shape[1:], shape):
        x = np.broadcast_to(x[:, None], (len(x), settings.steps or 1, *x.shape[1:]))
    if x.ndim < 3 or not same_shape(x.shape[2:], shape) or not x.size:
        wanted = ", ".join(map(str, shape))
        raise NeurodeployError(
            f"The input has shape {x.shape}, but the program takes (samples, steps, {wanted}), "
            "with at least one sample and step. Check the order of the axes."
        )
    return x.reshape(*x.shape[:2], -1)
