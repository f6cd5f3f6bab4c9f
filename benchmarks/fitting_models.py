"""The classifiers that benchmarks/fitting.py fits, and how they are trained."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import snntorch as snn
import torch
from snntorch import surrogate
from torch import Tensor, nn

from neurodeploy.ir import Array

Labelled = tuple[Array, Array]


class Classifier(nn.Module):
    """Layers with their neurons, and a last one that never fires. It returns its mean membrane."""

    def __init__(self, layers: list[nn.Module], neurons: list[nn.Module]) -> None:
        super().__init__()
        self.fc, self.lif = nn.ModuleList(layers), nn.ModuleList(neurons)
        self.out = snn.Leaky(0.8, learn_beta=True, reset_mechanism="none")

    def forward(self, x: Tensor) -> Tensor:
        for layer, neurons in zip(self.fc, [*self.lif, self.out], strict=True):
            neurons.reset_mem()
            currents = layer(x.flatten(0, 1)).unflatten(0, x.shape[:2]).unbind(1)
            x = torch.stack([neurons(each)[neurons is self.out] for each in currents], 1)
        return x.mean(1)


def leaky(size: int) -> nn.Module:
    return snn.Leaky(0.6 + 0.35 * torch.rand(size), learn_beta=True)


def speech() -> Classifier:
    layers = [nn.Linear(64, 256), nn.Linear(256, 256), nn.Linear(256, 10)]
    return Classifier(layers, [leaky(256), leaky(256)])


def recurrent() -> Classifier:
    def looped(size: int) -> nn.Module:
        narrow = surrogate.fast_sigmoid()  # With the usual one, the gradient explodes.
        beta = 0.6 + 0.35 * torch.rand(size)
        return snn.RLeaky(beta, linear_features=size, learn_beta=True, spike_grad=narrow)

    layers = [nn.Linear(16, 160), nn.Linear(160, 96), nn.Linear(96, 10)]
    return Classifier(layers, [looped(160), looped(96)])


def convolutional() -> Classifier:
    def over_bands(ins: int, outs: int) -> nn.Module:
        return nn.Conv1d(ins, outs, 5, stride=2, padding=2)

    first = nn.Sequential(nn.Unflatten(1, (1, 64)), over_bands(1, 24))
    last = nn.Sequential(nn.Flatten(), nn.Linear(96 * 8, 10))
    layers = [first, over_bands(24, 64), over_bands(64, 96), last]
    return Classifier(layers, [snn.Leaky(0.85) for _ in range(3)])


def spoken_digits(folder: Path, bands: int) -> tuple[Labelled, Labelled]:
    files = (np.load(folder / "spoken_digits" / f"{part}{bands}.npz") for part in ("train", "test"))
    train, test = ((each["x"], np.int64(each["y"])) for each in files)
    return train, test


def train(
    model: nn.Module,
    data: Labelled,
    epochs: int,
    rate: float = 3e-3,
    after_update: Callable[[], None] = lambda: None,
) -> None:
    x, y = map(torch.from_numpy, data)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.02)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, epochs * -(-len(x) // 64))
    for _ in range(epochs):
        for batch in torch.randperm(len(x)).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(2 * model(x[batch].float()), y[batch]).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            schedule.step()
            after_update()


def trained(make: Callable[[], nn.Module], data: Labelled, epochs: int, kept: Path) -> nn.Module:
    """Returns the model from the folder `kept`, where the first call leaves it."""
    torch.manual_seed(0)
    model, path = make(), kept / f"{make.__name__}.pt"
    if not path.exists():
        train(model, data, epochs)
        kept.mkdir(parents=True, exist_ok=True)
        torch.save(model.state_dict(), path)
    model.load_state_dict(torch.load(path))
    return model.eval()
