"""The box localizer of Barchid et al., "Spiking Neural Networks for Frame-based and Event-based
Single Object Localization": a SEW-ResNet of IF neurons, read by an accumulator. And its ANN twin.
"""

from collections.abc import Callable

import snntorch as snn
import torch
from snntorch import surrogate
from torch import Tensor, nn

from neurodeploy.finetuning.backward import in_safe_layout
from neurodeploy.models.firing import Integrating

BLOCKS = {10: (1, 1, 1, 1), 18: (2, 2, 2, 2), 34: (3, 4, 6, 3)}  # by depth
FULL_RATE = 1.5  # about the mean current at which a neuron with noisy input fires at every step
Steps = int | None  # how many lie along the batch axis; None for their mean


class Spiking(nn.Module):
    """IF neurons that reset to zero, on currents (steps * batch, ...) with the steps outermost."""

    def __init__(self, stateless: bool = False) -> None:
        super().__init__()
        self.stateless = stateless
        self.neurons = snn.Leaky(
            beta=0.0 if stateless else 1.0,
            spike_grad=surrogate.atan(alpha=2.0),
            reset_mechanism="zero",
        )

    def forward(self, currents: Tensor, steps: Steps) -> Tensor:
        if steps is None:
            return nn.functional.hardtanh(currents, 0, FULL_RATE) / FULL_RATE
        if self.training and torch.is_grad_enabled():
            by_step = currents.unflatten(0, (1 if self.stateless else steps, -1))
            return Integrating.apply(by_step).flatten(0, 1)
        self.neurons.reset_mem()
        return torch.cat([self.neurons(current)[0] for current in currents.chunk(steps)])


class Rectifying(nn.Module):
    def forward(self, currents: Tensor, steps: Steps) -> Tensor:
        return currents.relu()


class ConvBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int, act: nn.Module | None):
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs)
        self.act = act

    def forward(self, x: Tensor, steps: Steps) -> Tensor:
        conv = self.conv
        if self.training:
            x, weight = in_safe_layout(x, conv.weight, conv.stride)
            currents = self.norm(nn.functional.conv2d(x, weight, None, conv.stride, conv.padding))
        else:
            currents = self.norm(conv(x))
        return self.act(currents, steps) if self.act else currents


class Block(nn.Module):
    """A residual block. Spiking, it adds its branches' spikes (SEW's ADD); else it is ResNet's."""

    def __init__(self, inputs: int, outputs: int, stride: int, spiking: bool) -> None:
        super().__init__()
        self.spiking = spiking
        last: Callable[[], nn.Module | None] = Spiking if spiking else lambda: None
        self.first = ConvBlock(inputs, outputs, 3, stride, Spiking() if spiking else Rectifying())
        self.second = ConvBlock(outputs, outputs, 3, 1, last())
        self.shortcut = ConvBlock(inputs, outputs, 1, stride, last()) if stride > 1 else None

    def forward(self, x: Tensor, steps: Steps) -> Tensor:
        total = self.second(self.first(x, steps), steps)
        total = total + (self.shortcut(x, steps) if self.shortcut else x)
        return total if self.spiking else total.relu()


class Localizer(nn.Module):
    """Takes frames (batch, steps, channels, size, size). Returns (batch, 4): xmin, ymin, xmax and
    ymax, from 0 to 1 across the frame.

    With `trainable_coding` the first layer keeps no state, so a repeated image gives repeated
    spikes. With `spiking` off this is the ANN twin: a ResNet whose features are summed over steps.
    With `as_rates`, the blocks take one step on firing rates, which is a cheap start for training.
    """

    def __init__(
        self,
        depth: int = 18,
        width: int = 64,
        size: int = 224,
        channels: int = 2,
        steps: int = 8,
        trainable_coding: bool = False,
        spiking: bool = True,
    ) -> None:
        super().__init__()
        if depth not in BLOCKS:
            raise ValueError(f"depth must be one of {list(BLOCKS)}")
        self.trainable_coding, self.as_rates = trainable_coding, False
        self.stem = ConvBlock(
            channels, width, 7, 2, Spiking(trainable_coding) if spiking else Rectifying()
        )
        self.pool = nn.MaxPool2d(3, 2, 1)
        self.blocks = nn.ModuleList()
        inputs = width
        for stage, count in enumerate(BLOCKS[depth]):
            for index in range(count):
                stride = 2 if stage and not index else 1
                self.blocks.append(Block(inputs, width << stage, stride, spiking))
                inputs = width << stage
        self.head = nn.Linear(inputs * (-(-size // 32)) ** 2, 4)
        self.accumulator = snn.Leaky(beta=1.0, reset_mechanism="none") if spiking else None
        with torch.no_grad():  # start from a centred box, which overlaps most targets
            self.head.weight *= 0.05 / steps
            self.head.bias.copy_(torch.tensor([0.25, 0.25, 0.75, 0.75]) / steps)

    def forward(self, x: Tensor) -> Tensor:
        steps = x.shape[1]
        if (self.training and torch.is_grad_enabled()) or self.as_rates:
            return self._quickly(x[:, :1] if self.trainable_coding else x, steps)
        features = self.pool(self.stem(x.transpose(0, 1).flatten(0, 1), steps))
        for block in self.blocks:
            features = block(features, steps)
        currents = self.head(features.flatten(1)).chunk(steps)
        if self.accumulator is None:
            return torch.stack(currents).sum(0)
        box = self.accumulator.reset_mem()
        for current in currents:
            _, box = self.accumulator(current, box)
        return box

    def _quickly(self, x: Tensor, steps: int) -> Tensor:
        """Computes the box with the channels innermost. A repeated image comes only once."""
        frames = x.transpose(0, 1).flatten(0, 1).clone(memory_format=torch.channels_last)
        by_step = self.pool(self.stem(frames, x.shape[1])).unflatten(0, (-1, len(x)))
        if self.as_rates:
            features = by_step.mean(0)
        else:
            features = by_step.expand(steps, *by_step.shape[1:]).flatten(0, 1)
        features = features.contiguous(memory_format=torch.channels_last)
        for block in self.blocks:
            features = block(features, None if self.as_rates else steps)
        with torch.autocast(x.device.type, enabled=False):  # bfloat16 would blur the box
            return steps * self.head(features.float().unflatten(0, (-1, len(x))).mean(0).flatten(1))
