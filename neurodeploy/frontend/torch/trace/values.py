"""What a trace consists of: each operation's result at one step, and the tensors that hold it."""

from __future__ import annotations

from dataclasses import dataclass, field
from math import prod
from typing import Any, Literal, NamedTuple

import numpy as np
from torch import Tensor

from neurodeploy.frontend.torch.problems import Place
from neurodeploy.ir import Array, Shape

TIMELESS = -1  # the step of what depends on a static input alone
ELEMENTWISE = ("scale", "shift", "add", "gated", "clamp")

# The operations, each with the detail that a Value holds for it.
Traced = Literal[
    "input",
    "scale",  # the gain
    "shift",  # the offset
    "add",
    "gated",  # Gate
    "clamp",  # Bounds
    "taps",  # LayerCall, whose geometry is the dilation and the groups
    "dense",  # LayerCall
    "convolution",  # LayerCall
    "pool",  # Window
    "maximum",  # Window
    "gather",  # Picks
    "readout",  # Host
    "spikes",  # Neurons, as for their states
    "u",
    "v",
    "fired",  # whether a count of spikes is above zero
    "test",  # the function that compares a timer with a constant
    "again",  # whether a second comparison of a membrane fires at a tie
    "problem",  # Unsupported, or None for what merely follows from one
]


class Gate(NamedTuple):
    """A signal is multiplied by `offset + gain * spikes`."""

    offset: Array
    gain: Array


class Bounds(NamedTuple):
    """A signal is held between these, by the named function."""

    low: Array
    high: Array
    function: str


class LayerCall(NamedTuple):
    """These are the constant arguments of a linear layer or a convolution."""

    weight: Tensor
    bias: Tensor | None
    work: int | None  # the multiply-accumulates of a step, where the weights overstate them
    geometry: tuple[Any, ...] = ()  # the image, stride, padding, dilation and groups


class Picks(NamedTuple):
    """A Value is made of elements of other Values, and of constants."""

    places: list[tuple[Array, Array]]  # for each of those Values: where to, and from where
    constants: Array


@dataclass(eq=False)
class Value:
    """A Value is the result of one operation at one step."""

    operation: Traced
    args: tuple[Value, ...] = field(repr=False)
    detail: Any
    shape: Shape
    step: int
    place: Place
    key: int = 0  # the same for the same computation at another step
    first: int = 0  # the number of its first element
    stateful: bool = False  # it is elementwise arithmetic that reaches into an earlier step
    owner: Any = None  # the neurons, if it is elementwise arithmetic on their spikes alone

    @property
    def size(self) -> int:
        return prod(self.shape)

    def computed(self, x: Array, *other: Array) -> Array:
        """Returns what an elementwise operation gives, if its arguments have these values."""
        match self.operation:
            case "scale":
                return x * self.detail
            case "shift":
                return x + self.detail
            case "add":
                return x + other[0]
            case "gated":
                return x * (self.detail.offset + self.detail.gain * other[0])
        return np.clip(x, self.detail.low, self.detail.high)

    def lineage(self) -> list[tuple[Value, Array, Array]]:
        """Returns each Value that this one is `gain * that + offset` of, from itself to their
        root."""
        found = [(self, np.ones(1), np.zeros(1))]
        while (value := found[-1][0]).operation in ("scale", "shift"):
            gain, offset = found[-1][1:]
            if value.operation == "scale":
                found.append((value.args[0], gain * value.detail, offset))
            else:
                found.append((value.args[0], gain, offset + gain * value.detail))
        return found

    @property
    def root(self) -> Value:
        return self.args[0].root if self.operation in ("scale", "shift") else self

    def ancestors(self, since: int) -> set[Value]:
        """Returns what the value is computed from elementwise, back to a step."""
        found, waiting = {self}, [self]
        while waiting:
            value = waiting.pop()
            if value.operation in ELEMENTWISE and not TIMELESS < value.step < since:
                waiting += [arg for arg in value.args if arg not in found]
                found.update(value.args)
        return found


@dataclass
class Frame:
    """The part of some tensors that belongs to one step."""

    values: list[Value]  # one for each tensor
    rows: Array  # (samples, rows of a sample): indices into the tensors' rows
    width: int  # of a row
    shape: Shape

    def pick(self, array: Array, sample: int | slice = 0) -> Array:
        """Returns this frame's elements of an array that is shaped like the tensors."""
        picked = array.reshape(-1, self.width)[self.rows[sample]]
        return picked.reshape(*picked.shape[:-2], -1)


def as_array(value: Any) -> Array:
    return (
        value.detach().double().numpy() if isinstance(value, Tensor) else np.asarray(value, float)
    )
