"""The operations of a neuron's step on tensors, in floats and in a target's integers."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from neurodeploy.neurons.arithmetic import GAIN_BITS, MOST_SPIKES, WIDE_MAX, Arithmetic


class RealTensors:
    dtype = torch.float32
    add = weigh = charge = staticmethod(torch.add)
    multiply = leak = scale = staticmethod(torch.mul)
    subtract = staticmethod(torch.sub)
    least, greatest = staticmethod(torch.minimum), staticmethod(torch.maximum)

    def __init__(self) -> None:
        # The overflows stay on the device, since asking for a number makes the host wait.
        self.counts: dict[str, Any] = defaultdict(int)

    def greater(self, x: Tensor, y: Tensor) -> Tensor:
        return (x > y).to(self.dtype)

    def where(self, condition: Tensor, yes: Tensor, no: Tensor) -> Tensor:
        return torch.where(condition != 0, yes, no)

    def shift(self, x: Tensor, bits: int) -> Tensor:
        return x / 2**bits

    def saturate(self, x: Tensor) -> Tensor:
        return x

    def count(self, x: Tensor, threshold: Tensor, most: Tensor) -> Tensor:
        return (x / threshold).floor().clamp(min=0).minimum(most)


class FixedTensors(RealTensors):
    dtype = torch.int32

    def __init__(self, arithmetic: Arithmetic, is_wide: bool = False) -> None:
        """States that are wide show what saturation has changed."""
        super().__init__()
        self.arithmetic, self.is_wide = arithmetic, is_wide
        narrow = arithmetic.state_min, arithmetic.state_max
        self.ends = (-WIDE_MAX, WIDE_MAX) if is_wide else narrow

    def note(self, kind: str, happened: Tensor) -> None:
        self.counts[kind] = self.counts[kind] + happened.sum()

    def shift(self, x: Tensor, bits: int) -> Tensor:
        return x >> bits

    def leak(self, x: Tensor, kept: Tensor) -> Tensor:  # type: ignore[override]
        product, bits = x.long() * kept, self.arithmetic.decay_bits
        if not self.arithmetic.rounds_down:
            product = product + ((product >> 63) & 2**bits - 1)
        return (product >> bits).int()

    def scale(self, x: Tensor, gain: Tensor) -> Tensor:  # type: ignore[override]
        return ((x.long() * gain + 2 ** (GAIN_BITS - 1)) >> GAIN_BITS).int()

    def count(self, x: Tensor, threshold: Tensor, most: Tensor) -> Tensor:
        spikes = (x.clamp(min=0) // threshold.clamp(min=1)).minimum(most)
        if self.is_wide:
            return spikes
        self.note("saturations", spikes > MOST_SPIKES)
        return spikes.clamp(max=MOST_SPIKES)

    def weigh(self, x: Tensor, synaptic: Tensor) -> Tensor:  # type: ignore[override]
        most = self.arithmetic.sum_max
        self.note("wide_sums", (synaptic > most) | (synaptic < -most - 1))
        return x + self.arithmetic.unit * synaptic

    def charge(self, x: Tensor, synaptic: Tensor) -> Tensor:  # type: ignore[override]
        x, most = self.weigh(x, synaptic), self.arithmetic.state_max
        above, below, span = x > most + 1, x < -most, 2 * (most + 1)
        self.note("wraps", above | below | (synaptic.abs() >= span))
        return torch.where(above, x - span, torch.where(below, x + span, x))

    def saturate(self, x: Tensor) -> Tensor:
        clipped = x.clamp(*self.ends)
        self.note("saturations", clipped != x)
        return clipped
