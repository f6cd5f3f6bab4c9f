"""A network that learns a delay for each synapse, written as a convolution along time."""

import torch
from spoken_digits import Net, fire
from torch import Tensor, nn

LONGEST = 15  # steps
WIDEST, NARROWING = 3.0, 0.9975  # of the bell round each delay, which shrinks with each batch


class Delayed(nn.Module):
    """LIF neurons behind delayed synapses. In training a delay is a bell, so it has a gradient."""

    def __init__(self, inputs: int, size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(size, inputs, 1) / inputs**0.5)
        self.place = nn.Parameter(torch.randn(size, inputs, 1))
        self.norm, self.width = nn.BatchNorm1d(size), WIDEST

    def forward(self, x: Tensor) -> Tensor:
        distance = torch.arange(LONGEST + 1) - LONGEST * self.place.sigmoid()
        if self.training:
            self.width *= NARROWING
            taps = (-0.5 * (distance / self.width) ** 2).softmax(-1)
        else:
            taps = (distance.round() == 0).float()
        padded = nn.functional.pad(x.mT, (LONGEST, 0))
        currents = self.norm(nn.functional.conv1d(padded, self.weight * taps))
        v = z = torch.zeros_like(currents[..., 0])
        spikes = []
        for current in currents.unbind(-1):
            v = 0.6 * v * (1 - z.detach()) + 0.6 * current
            z = fire(v - 1)
            spikes.append(z)
        return torch.stack(spikes, 1)


def delay_net(bands: int, size: int = 128) -> Net:
    return Net(Delayed(bands, size), Delayed(size, size), size=size)
