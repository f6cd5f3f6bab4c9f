"""Train adaptive neurons on spoken digits, compile them at 4 bits, and write them as C.

    python examples/spoken_digits.py train.npz test.npz

Each file holds `x`, spike counts of shape (recordings, steps, bands), and `y`, the digits.
"""

import sys

import numpy as np
import torch
from snntorch import surrogate
from torch import Tensor, nn

import neurodeploy as nd

fire = surrogate.atan()


class Adaptive(nn.Module):
    """A layer of adLIF neurons: the membrane and its spikes charge a current that holds it back."""

    def __init__(self, inputs: int, size: int) -> None:
        super().__init__()
        self.fc, self.norm = nn.Linear(inputs, size, bias=False), nn.BatchNorm1d(size)
        self.shares = nn.Parameter(torch.randn(4, size))

    def forward(self, x: Tensor) -> Tensor:
        leak, fading, coupling, jump = self.shares.sigmoid()
        leak, fading = 0.04 + 0.3 * leak, 0.02 + 0.1 * fading
        currents = self.norm(self.fc(x).flatten(0, 1)).unflatten(0, x.shape[:2])
        v = a = z = torch.zeros_like(currents[:, 0])
        spikes = []
        for current in currents.unbind(1):
            v = (1 - leak) * (v - z.detach()) + leak * (3 * current - a)
            z = fire(v - 1)
            a = (1 - fading) * a + fading * (4 * coupling * v + 8 * jump * z)
            spikes.append(z)
        return torch.stack(spikes, 1)


class Net(nn.Module):
    def __init__(self, *layers: nn.Module, size: int) -> None:
        super().__init__()
        self.layers, self.dropout = nn.ModuleList(layers), nn.Dropout(0.2)
        self.readout = nn.Linear(size, 10, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = self.dropout(layer(x))
        return self.readout(x).mean(1)


def adaptive_net(bands: int, size: int = 128) -> Net:
    return Net(Adaptive(bands, size), Adaptive(size, size), size=size)


def train(model: nn.Module, x: np.ndarray, y: np.ndarray, epochs: int = 30) -> None:
    data = torch.utils.data.TensorDataset(torch.from_numpy(x).float(), torch.from_numpy(y).long())
    batches = torch.utils.data.DataLoader(data, 64, shuffle=True)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.02)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, epochs * len(batches))
    for _ in range(epochs):
        for frames, digits in batches:
            optimizer.zero_grad()
            nn.functional.cross_entropy(10 * model(frames), digits).backward()
            optimizer.step()
            schedule.step()
    model.eval()


def main(train_file: str, test_file: str, epochs: int = 30) -> None:
    torch.manual_seed(0)
    data = np.load(train_file)
    x, y = data["x"], data["y"]
    model = adaptive_net(x.shape[2])
    train(model, x, y, epochs)

    program = nd.compile(model, torch.zeros(1, *x.shape[1:]), calibrate=x[::10], weight_bits=4)
    print(nd.validate(program, test_file))
    program.export("c", "digits_c")


if __name__ == "__main__":
    main(*sys.argv[1:3])
