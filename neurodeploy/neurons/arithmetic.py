"""A target's integers, and the NumPy table that defines each operation of a step in them.

It needs only NumPy, since each Lava folder gets a copy.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

WIDE_MAX = 2**30  # A state with this much room shows what saturation has changed.
GAIN_BITS = 14  # after the point, so that a gain from -2 to 2 has 16 bits
MOST_SPIKES = 127  # of a neuron in a step. More count as a saturation.


@dataclass(frozen=True)
class Arithmetic:
    """The widths, the rounding and the overflow of a target, and the freedom of its scales."""

    state_bits: int
    decay_bits: int
    unit: int  # One unit of weight is so many units of state.
    sum_bits: int  # A run counts the summed inputs that pass this width.
    drive_bits: int  # A drive is a mantissa of so many bits,
    drive_shift: int  # shifted left by up to so many.
    rounds_down: bool = False  # Otherwise a leak rounds toward zero.
    wraps: bool = False  # Otherwise the current saturates, as every other state does.
    max_exponent: int = 0  # With 0, the quantizer gives ordinary weights no exponent of any sign.
    channel_scales: bool = False  # whether each channel of a layer may have its own scale
    drive_step: int = 1
    input_bits: int = 6  # for the largest ordinary value of a real-valued input
    sums_must_fit: bool = False  # whether the device may differ where a sum passes `sum_bits`
    # Each spike's weight goes straight into the current, which saturates each time, at the ends of
    # its two's complement. So the order of the synapses matters, and there is no bias among them.
    adds_in_turn: bool = False

    def __post_init__(self) -> None:
        # The kernels and the C compute in 32 bits, which must hold a few states and a leak's parts.
        if not (8 <= self.state_bits <= 28 and 1 <= self.decay_bits <= 15):
            raise ValueError("a state has 8 to 28 bits, and a decay 1 to 15")
        if not 1 <= self.unit <= self.state_max or self.unit & (self.unit - 1):
            raise ValueError("the unit of weight is a power of two that a state holds")

    @property
    def state_max(self) -> int:
        return 2 ** (self.state_bits - 1) - 1

    @property
    def state_min(self) -> int:
        return -self.state_max - self.adds_in_turn

    @property
    def never(self) -> int:
        """Returns a threshold that no saturating state can pass."""
        return self.state_max + 1

    @property
    def decay_one(self) -> int:
        return 2**self.decay_bits

    @property
    def sum_max(self) -> int:
        return 2 ** (self.sum_bits - 1) - 1

    @property
    def drive_max(self) -> int:
        return (2 ** (self.drive_bits - 1) - 1) * 2**self.drive_shift

    def drive_exponent(self, drive: Any) -> Any:
        mantissas = np.abs(drive) / (self.drive_max >> self.drive_shift)
        return np.ceil(np.log2(np.maximum(mantissas, 1))).astype(np.int32)

    def nearest_drive(self, drive: Any) -> Any:
        """Returns the nearest multiple of `drive_step` that a mantissa and an exponent hold."""
        step, most = np.maximum(2.0 ** self.drive_exponent(drive), self.drive_step), self.drive_max
        return np.clip(np.rint(drive / step) * step, -most, most).astype(np.int32)


def evaluate(operations: Iterable[Any], table: Any, values: dict[str, Any]) -> dict[str, Any]:
    """Adds the result of each operation to `values`. The table has a method for each operation."""
    for result, name, operands in operations:
        given = [values[each] if isinstance(each, str) else each for each in operands]
        values[result] = getattr(table, name)(*given)
    return values


class Real:
    """The operations in float32, as PyTorch computes them. Nothing rounds or overflows."""

    dtype: Any = np.float32
    arithmetic: Any = None
    add = weigh = charge = np.add
    subtract, greater, least, greatest = np.subtract, np.greater, np.minimum, np.maximum
    multiply = leak = scale = np.multiply

    def where(self, condition: Any, yes: Any, no: Any) -> Any:
        return np.where(condition, yes, no).astype(self.dtype, copy=False)

    def shift(self, x: Any, bits: int) -> Any:
        return x / 2**bits

    def saturate(self, x: Any) -> Any:
        return x

    def count(self, x: Any, threshold: Any, most: Any) -> Any:
        return np.clip(np.floor(x / threshold), 0, most)


class Fixed(Real):
    """The operations in a target's integers. `counts` gathers the overflows."""

    dtype = np.int32

    def __init__(self, arithmetic: Arithmetic, limit: int | None = None) -> None:
        self.arithmetic, self.limit = arithmetic, limit or arithmetic.state_max
        self.lowest = -limit if limit else arithmetic.state_min
        self.counts: Counter[str] = Counter()

    def shift(self, x: Any, bits: int) -> Any:
        return x >> bits

    def leak(self, x: Any, kept: Any) -> Any:  # type: ignore[override]
        product, bits = np.multiply(x, kept, dtype=np.int64), self.arithmetic.decay_bits
        if not self.arithmetic.rounds_down:
            product += (product < 0) * (2**bits - 1)
        return (product >> bits).astype(np.int32)

    def scale(self, x: Any, gain: Any) -> Any:  # type: ignore[override]
        product = np.multiply(x, gain, dtype=np.int64) + 2 ** (GAIN_BITS - 1)
        return (product >> GAIN_BITS).astype(np.int32)

    def count(self, x: Any, threshold: Any, most: Any) -> Any:
        spikes = np.clip(x // np.maximum(threshold, 1), 0, most)
        if self.limit == WIDE_MAX:
            return spikes
        self.counts["saturations"] += int(np.count_nonzero(spikes > MOST_SPIKES))
        return np.minimum(spikes, MOST_SPIKES)

    def weigh(self, x: Any, synaptic: Any) -> Any:  # type: ignore[override]
        """Adds the summed input to a state, in the state's units."""
        most, total = self.arithmetic.sum_max, x + self.arithmetic.unit * synaptic
        is_wide = (synaptic > most) | (synaptic < -most - 1)
        self.counts["wide_sums"] += int(np.count_nonzero(np.broadcast_to(is_wide, total.shape)))
        return total

    def charge(self, x: Any, synaptic: Any) -> Any:  # type: ignore[override]
        """Weighs, and wraps the sum. As in Lava it folds only once, so a huge input escapes."""
        x, most = self.weigh(x, synaptic), self.arithmetic.state_max
        above, below, span = x > most + 1, x < -most, 2 * (most + 1)
        self.counts["wraps"] += int(np.count_nonzero(above | below | (np.abs(synaptic) >= span)))
        return np.where(above, x - span, np.where(below, x + span, x))

    def saturate(self, x: Any) -> Any:
        clipped = np.clip(x, self.lowest, self.limit)
        self.counts["saturations"] += int(np.count_nonzero(clipped != x))
        return clipped
