"""What goes into a run, and what comes out of it."""

from dataclasses import dataclass, field

import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.ir import Array, Input


class Misfit(NeurodeployError):
    """An input value that the graph cannot take."""


@dataclass
class Overflows:
    """How often, per population, a neuron's current wrapped or its membrane saturated.

    Where spikes are added in turn, a current saturates instead, and that counts as its wrap.
    `changes` counts the spikes, and the values of a membrane that is read, which would have been
    others without saturation. `wide_sums` counts summed inputs past the arithmetic's `sum_bits`.
    """

    wraps: dict[str, int] = field(default_factory=dict)
    saturations: dict[str, int] = field(default_factory=dict)
    changes: dict[str, int] = field(default_factory=dict)
    wide_sums: dict[str, int] = field(default_factory=dict)

    def count(self, name: str, **numbers: int) -> None:
        for kind, number in numbers.items():
            if number:
                counts = getattr(self, kind)
                counts[name] = counts.get(name, 0) + int(number)

    def add(self, other: "Overflows") -> None:
        for kind, counts in vars(other).items():
            for name, number in counts.items():
                self.count(name, **{kind: number})


@dataclass
class Trace:
    """Signals of shape (samples, steps, size), in the order in which they were asked for."""

    signals: list[Array]
    overflows: Overflows = field(default_factory=Overflows)
    # In floats only: each population's largest |u|, highest v and lowest v.
    extremes: dict[str, Array] = field(default_factory=dict)


def encode(node: Input, x: Array, first_sample: int = 0, first_step: int = 0) -> Array:
    """Returns the input (samples, steps, size) as the graph reads it, or refuses it."""
    x = np.asarray(x)

    def refuse(bad: Array, cause: str) -> None:
        if bad.any():
            sample, step, place = np.unravel_index(bad.argmax(), bad.shape)
            raise Misfit(
                f"The input holds {x[sample, step, place]:g} in sample {first_sample + sample}, "
                f"step {first_step + step}, {cause}"
            )

    refuse(~np.isfinite(x), "which is not a finite number. Remove or replace it.")
    if not node.limit:
        return x.astype(np.float32)
    if node.scale is None:
        refuse(
            (x < 0) | (x != np.trunc(x)),
            "but this program takes whole, non-negative counts. For real-valued input, compile "
            "with calibration data that shows its range.",
        )
        refuse(x > node.limit, f"above this program's limit of {node.limit}. Use shorter bins.")
        return x.astype(np.int32)
    scaled = np.rint(x.astype(np.float64) * node.scale)
    refuse(
        np.abs(scaled) > node.limit,
        f"outside this program's range of +/-{node.limit / node.scale:g}. Compile with "
        "calibration data that covers it.",
    )
    return scaled.astype(np.int32)
