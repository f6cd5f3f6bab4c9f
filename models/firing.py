"""The reference models' neurons for training, each over all of its steps as one operation.

snnTorch records some twenty small operations a step, which take longer than the layers between
them. Here the way back is one scan, and gives snnTorch's gradients. Currents are (steps, ...).
"""

from math import pi
from typing import Any

import torch
from torch import Tensor

SIGMOID_SLOPE = 5


class Integrating(torch.autograd.Function):
    """Runs snnTorch's Leaky(beta=1, reset_mechanism="zero"), with the arctangent surrogate."""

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
        of_v = v - 1
        torch.addcmul(v.new_ones(()), of_v, of_v, value=pi**2, out=of_v)
        torch.div(of_spikes, of_v, out=of_v)
        for step in reversed(range(len(v) - 1)):
            of_v[step].addcmul_(of_v[step + 1], quiet[step])
        return of_v


class Leaking(torch.autograd.Function):
    """Runs Leaky, or with `loop` RLeaky, with an undelayed reset to zero and a fast sigmoid.

    It gives the spikes and the membranes. With an infinite threshold it is a readout.
    """

    @staticmethod
    def forward(
        context: Any, currents: Tensor, beta: Tensor, threshold: float, loop: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        charged = currents.clone(memory_format=torch.contiguous_format)
        spikes, v = torch.empty_like(charged), torch.empty_like(charged)
        before = None
        for w, fired, kept in zip(charged, spikes, v, strict=True):
            if before:
                w.addcmul_(before[1], beta)
                if loop is not None:
                    w.addmm_(before[0], loop.T)
            torch.addcmul(w, w, torch.gt(w, threshold, out=fired), value=-1, out=kept)
            before = fired, kept
        context.threshold = threshold
        context.save_for_backward(charged, spikes, v, beta, loop)
        return spikes, v

    @staticmethod
    def backward(context: Any, of_spikes: Tensor, of_v: Tensor) -> Any:
        charged, spikes, v, beta, loop = context.saved_tensors
        slope = (charged - context.threshold).abs_().mul_(SIGMOID_SLOPE).add_(1).pow_(-2)
        through_reset = (1 - spikes).addcmul_(charged, slope, value=-1)
        of_w = (slope * of_spikes).addcmul_(through_reset, of_v)
        steps, leaks = of_w.unbind(), (through_reset * beta).unbind()
        for step in reversed(range(len(steps) - 1)):
            steps[step].addcmul_(steps[step + 1], leaks[step])
            if loop is not None:
                steps[step].addcmul_(steps[step + 1] @ loop, slope[step])
        of_beta = (of_w[1:] * v[:-1]).sum_to_size(beta.shape)
        of_loop = None if loop is None else of_w[1:].flatten(0, 1).T @ spikes[:-1].flatten(0, 1)
        return of_w, of_beta, None, of_loop
