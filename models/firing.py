"""snnTorch's Leaky neuron with reset to zero, over all of its steps as one operation.

It serves training. snnTorch records some twenty small operations a step, which take longer than
the layers between them. Here the way back is one scan, and gives snnTorch's gradients.
"""

from collections.abc import Callable
from math import pi
from typing import Any

import torch
from torch import Tensor

Slope = Callable[[Tensor], Tensor]  # one over the surrogate's slope, at v - 1, which it overwrites


def arctangent(excess: Tensor) -> Tensor:
    """Of surrogate.atan(alpha=2)."""
    return torch.addcmul(excess.new_ones(()), excess, excess, value=pi**2, out=excess)


class Integrating(torch.autograd.Function):
    """IF neurons of threshold 1, on currents (steps, ...). Their reset passes no gradient."""

    @staticmethod
    def forward(context: Any, currents: Tensor) -> Tensor:
        v, quiet = torch.empty_like(currents), torch.empty_like(currents)
        for step, current in enumerate(currents):
            if step:
                torch.addcmul(current, v[step - 1], quiet[step - 1], out=v[step])
            else:
                v[0] = current
            torch.le(v[step], 1, out=quiet[step])
        context.save_for_backward(v, quiet)
        return 1 - quiet

    @staticmethod
    def backward(context: Any, of_spikes: Tensor) -> Tensor:
        v, quiet = context.saved_tensors
        of_v = arctangent(v - 1)
        torch.div(of_spikes, of_v, out=of_v)
        for step in reversed(range(len(v) - 1)):
            of_v[step].addcmul_(of_v[step + 1], quiet[step])
        return of_v
