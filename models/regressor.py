"""The position regressor of Guerrero, Quintana and Guerrero-Lebrero, "Event-based Regression
with Spiking Networks": two hidden layers of LIF or RLIF neurons, and two membranes as x and y."""

from math import inf
from typing import Any

import snntorch as snn
import torch
from snntorch import surrogate
from torch import Tensor, nn

from neurodeploy.models.firing import SIGMOID_SLOPE, Leaking


class Regressor(nn.Module):
    """Takes event frames (batch, steps, 1, height, width), or sparse ones (batch, steps, pixels).

    Returns (batch, steps, 2): x and y, each from 0 to 1 across the frame. With `knot_spacing`,
    the first layer's weights are interpolated between knots so many pixels apart.
    """

    def __init__(
        self,
        hidden: int = 500,
        recurrent: bool = False,
        height: int = 144,
        width: int = 176,
        beta: float = 0.5,
        knot_spacing: int = 0,
    ) -> None:
        super().__init__()

        def neurons(count: int) -> nn.Module:
            settings = {
                "beta": beta,
                "learn_beta": True,
                "spike_grad": surrogate.fast_sigmoid(slope=SIGMOID_SLOPE),
                "reset_mechanism": "zero",
                "reset_delay": False,
            }
            return (
                snn.RLeaky(linear_features=count, **settings)
                if recurrent
                else snn.Leaky(**settings)
            )

        self.fc1 = PixelLinear(height, width, hidden, knot_spacing)
        self.lif1 = neurons(hidden)
        self.fc2 = nn.Linear(hidden, hidden // 2)
        self.lif2 = neurons(hidden // 2)
        self.fc3 = nn.Linear(hidden // 2, 2)
        self.position = snn.Leaky(beta=beta, learn_beta=True, reset_mechanism="none")
        with torch.no_grad():  # start near the middle of the frame
            self.fc3.weight *= 0.1
            self.fc3.bias.fill_(0.5 * (1 - beta))

    def forward(self, x: Tensor) -> Tensor:
        spikes, _ = _over_time(self.lif1, self.fc1(x))
        spikes, _ = _over_time(self.lif2, self.fc2(spikes))
        return _over_time(self.position, self.fc3(spikes))[1]


def _over_time(neurons: Any, currents: Tensor) -> tuple[Tensor, Tensor]:
    if neurons.training and torch.is_grad_enabled():
        loop = getattr(neurons, "recurrent", None)
        currents = (currents + loop.bias if loop else currents).transpose(0, 1)
        threshold = inf if neurons.reset_mechanism == "none" else 1
        found = Leaking.apply(currents, neurons.beta.clamp(0, 1), threshold, loop and loop.weight)
        return found[0].transpose(0, 1), found[1].transpose(0, 1)
    neurons.reset_mem()
    spikes, membranes = zip(*(neurons(current) for current in currents.unbind(1)), strict=True)
    return torch.stack(spikes, 1), torch.stack(membranes, 1)


class PixelLinear(nn.Module):
    """A linear layer over a frame's pixels, which also takes sparse frames.

    A ball touches few pixels, so free weights learn slowly. Knots let neighbours share what they
    learn; the layer still has one weight for each pixel and neuron.
    """

    def __init__(self, height: int, width: int, neurons: int, knot_spacing: int) -> None:
        super().__init__()
        basis = None
        if knot_spacing:
            rows, columns = (_tents(size, knot_spacing) for size in (height, width))
            basis = torch.kron(rows, columns)
        self.basis: Tensor | None
        self.register_buffer("basis", basis, persistent=False)
        inputs = height * width if basis is None else basis.shape[1]
        self.weight = nn.Parameter(torch.randn(neurons, inputs) * 0.03)
        self.bias = nn.Parameter(torch.zeros(neurons))

    def forward(self, x: Tensor) -> Tensor:
        if not x.is_sparse:
            weight = self.weight if self.basis is None else self.weight @ self.basis.T
            return nn.functional.linear(x.flatten(2), weight, self.bias)
        sample, step, pixel = x.indices()
        starts = torch.searchsorted(
            sample * x.shape[1] + step, torch.arange(x.shape[0] * x.shape[1], device=x.device)
        )
        table = self.weight.T.contiguous() if self.basis is None else self.basis
        sums = nn.functional.embedding_bag(
            pixel, table, starts, mode="sum", per_sample_weights=x.values()
        )
        sums = sums if self.basis is None else sums @ self.weight.T
        return (sums + self.bias).unflatten(0, x.shape[:2])


def _tents(size: int, spacing: int) -> Tensor:
    """Returns the matrix (pixels, knots) of linear interpolation along one axis."""
    knots = torch.arange(0, size + spacing - 1, spacing)
    return (1 - (torch.arange(size)[:, None] - knots).abs() / spacing).clamp(min=0)
