"""From a node's signal to the tensor that the model returns."""

from dataclasses import dataclass
from math import prod
from typing import Any, Literal

import numpy as np

from neurodeploy.ir.synapses import Array, Shape

Memory = dict[int, Any]  # what the readouts over time keep of earlier steps
POINT, BOX = ("x", "y"), ("xmin", "ymin", "xmax", "ymax")  # names of values
FUNCTIONS: dict[str, Any] = {
    "tanh": np.tanh,
    "sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
    "softplus": lambda x: np.logaddexp(0, x),
}


@dataclass(frozen=True)
class Host:
    """A readout that the host applies to the device's values.

    A softmax is over the last axis, and a function takes each value alone. The others are over
    time, and give a running value: of the last `steps` steps, or with 0 of all after the first
    `skip`.
    """

    kind: Literal["softmax", "log_softmax", "tanh", "sigmoid", "softplus", "max", "sum", "mean"]
    steps: int = 0
    skip: int = 0

    @property
    def is_over_time(self) -> bool:
        return self.kind in ("max", "sum", "mean")

    def __str__(self) -> str:
        span = f"the last {self.steps} steps" if self.steps else "all steps"
        span += f" after the first {self.skip}" if self.skip else ""
        return f"the {self.kind} of {span}" if self.is_over_time else self.kind

    def apply(self, values: Array, kept: Any = None) -> tuple[Array, Any]:
        """Applies it to (samples, steps, ...). Also returns what to pass with the next steps."""
        if self.kind in FUNCTIONS:
            return FUNCTIONS[self.kind](values), None
        if not self.is_over_time:
            values = values - values.max(axis=-1, keepdims=True)
            values -= np.log(np.exp(values).sum(axis=-1, keepdims=True))
            return np.exp(values) if self.kind == "softmax" else values, None
        past, seen = kept or (values[:, :0], 0)
        joined = np.concatenate([past, values], axis=1, dtype=np.float64)
        combine, counts = np.maximum if self.kind == "max" else np.add, np.arange(values.shape[1])
        counts += seen + 1 - self.skip
        skipped = slice(past.shape[1], past.shape[1] + np.count_nonzero(counts < 1))
        joined[:, skipped] = -np.inf if self.kind == "max" else 0
        if self.steps:
            running = joined.copy()
            for back in range(1, min(self.steps, joined.shape[1])):
                combine(running[:, back:], joined[:, :-back], out=running[:, back:])
            kept, counts = joined[:, -self.steps :], np.minimum(counts, self.steps)
        else:
            running = combine.accumulate(joined, axis=1)
            kept = running[:, -1:]
        running = running[:, past.shape[1] :].copy()
        running[:, counts < 1] = 0
        if self.kind == "mean":
            running = running / counts.clip(1).reshape(-1, *[1] * (values.ndim - 2))
        return running.astype(np.float32), (kept, seen + values.shape[1])


@dataclass(frozen=True, eq=False)
class Output:
    """A tensor that the model returns: `factor` times the signal of `source`, then each of `host`.

    `answer` says where the model's answer lies: in "each" step, in the "last" one, or in the
    last one of a running "mean", for which step t (from 1) is also divided by t.
    """

    source: str
    shape: Shape
    scale: float = 1.0
    answer: Literal["each", "last", "mean"] = "each"
    host: tuple[Host, ...] = ()
    name: str | None = None  # a dictionary's key, or the user's choice
    position: int | None = None  # among all that the model returns, if some were dropped
    gains: tuple[float, ...] = ()  # a further factor for each channel, if their units differ
    value_names: tuple[str, ...] = ()  # one for each value, such as x and y

    @property
    def factor(self) -> float | list[float]:
        """Returns what the signal is multiplied by: one number, or one for each of its values."""
        if not self.gains:
            return self.scale
        repeats = prod(self.shape) // len(self.gains)
        return (self.scale * np.repeat(self.gains, repeats)).tolist()

    def explained(self, factor: str) -> str:
        """Returns `in_model_units` in words, for an export's user, who finds the factor at
        `factor`."""
        text = f"by {factor} for the model's units"
        text += ", and divide by the steps since the reset." if self.answer == "mean" else "."
        if self.host:
            text += f" Your code must then apply {', then '.join(map(str, self.host))}."
        if self.answer != "each":
            text += " The model's answer is that of a sample's last step."
        return text

    def in_model_units(
        self,
        signal: Array,
        counts: Array | None = None,
        memory: Memory | None = None,
        room: Array | None = None,
    ) -> Array:
        """Returns a signal (samples, steps, size) as (samples, steps, *shape) in the model's units.

        For a part of a longer run, `counts` is each step's t, and `memory` goes from part to part.
        `room` is float32 memory of the signal's shape, which it may use for the result.
        """
        values = np.multiply(signal, self.factor, out=room, dtype=np.float32)
        if self.answer == "mean":
            values /= (np.arange(1, signal.shape[1] + 1) if counts is None else counts)[:, None]
        values = values.reshape(*signal.shape[:2], *self.shape)
        memory = {} if memory is None else memory
        for index, readout in enumerate(self.host):
            values, memory[index] = readout.apply(values, memory.get(index))
        return values
