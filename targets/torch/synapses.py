"""A projection's sums on a device.

GPUs multiply only floats quickly, and some have no float64. A sum of integers is exact in float32
while it stays below 2^24, so wider weights and signals are multiplied in parts, their *limbs*.
Convolutions become matrix products, because a library's own may use Winograd's or Fourier's
transform, which round.
"""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from neurodeploy.errors import NeurodeployError
from neurodeploy.ir import Array, Conv, Dense, OneToOne, Sparse, Synapses

EXACT_BITS = 24
ROOMY_BITS = 16  # of a neuron's summed weights, which leave a byte for the signal
Product = Callable[[Tensor, int], Tensor]  # of a signal (samples, size) and its largest magnitude


def sent(values: Array, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Sends values in their own type, which is often narrower."""
    return torch.from_numpy(np.array(values, order="C")).to(device).to(dtype)


def product(synapses: Synapses, dtype: torch.dtype, device: torch.device) -> Product:
    weight = sent(synapses.weight, dtype, device)
    if isinstance(synapses, OneToOne):
        return lambda x, _: x * weight
    if isinstance(synapses, Sparse):
        rows, columns = (sent(x, torch.long, device) for x in (synapses.rows, synapses.columns))
        size = synapses.size_out
        return lambda x, _: x.new_zeros(len(x), size).index_add(1, rows, x[:, columns] * weight)
    weight = weight.flatten(1)
    if dtype.is_floating_point:
        return lambda x, _: _multiplied(synapses, weight, x)
    return _Exact(synapses, weight)


class _Exact:
    def __init__(self, synapses: Dense | Conv, weight: Tensor) -> None:
        self.synapses, sizes = synapses, weight.abs()
        bits = whole = int(sizes.max()).bit_length()
        if int(sizes.sum(1).max()).bit_length() > EXACT_BITS - 4:
            bits = max(ROOMY_BITS - weight.shape[1].bit_length(), 1)
        self.limbs = [(shift, limb.float()) for shift, limb in _limbs(weight, whole, bits)]
        largest = max(int(limb.abs().sum(1, dtype=torch.long).max()) for _, limb in self.limbs)
        self.room = EXACT_BITS - largest.bit_length()
        if self.room < 1:
            raise NeurodeployError(
                f"A neuron has {weight.shape[1]:,} synapses, too many for PyTorch to sum exactly. "
                "Use the simulator, without --device."
            )

    def __call__(self, x: Tensor, peak: int) -> Tensor:
        total = None
        for shift, signal in _limbs(x, peak.bit_length(), self.room):
            for further, weight in self.limbs:
                part = _multiplied(self.synapses, weight, signal.float()).int()
                part = part << shift + further if shift + further else part
                total = part if total is None else total + part
        assert total is not None
        return total


def _limbs(x: Tensor, whole: int, bits: int) -> Iterator[tuple[int, Tensor]]:
    """Cuts integers below 2^`whole` into parts of at most 2^`bits`, each with its shift. The last
    has the sign."""
    *lower, top = range(0, whole, bits or 1) or [0]
    yield from ((shift, (x >> shift) & 2**bits - 1) for shift in lower)
    yield top, x >> top if top else x


def _multiplied(synapses: Dense | Conv, weight: Tensor, x: Tensor) -> Tensor:
    if isinstance(synapses, Dense):
        return x @ weight.T
    window, groups = synapses.window, synapses.groups
    (top, left), (bottom, right) = window.padding, (max(each, 0) for each in window.padding_after)
    image = functional.pad(x.reshape(len(x), *window.image), (left, right, top, bottom))
    height, width = ((window.out[i] - 1) * window.stride[i] + window.span[i] for i in (0, 1))
    read = functional.unfold(
        image[..., :height, :width], window.kernel, window.dilation, 0, window.stride
    )
    return (weight.unflatten(0, (groups, -1)) @ read.unflatten(1, (groups, -1))).flatten(1)
