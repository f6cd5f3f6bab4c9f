"""The table of docs/fitting.md: what is left of each output after the remedy that the Lava
export prints, `finetune --target loihi2-stock --reset-to-zero`, with its defaults.

python benchmarks/remedy.py DATA_FOLDER [FOLDER_FOR_TRAINED_MODELS]

DATA_FOLDER holds `nmnist` and `spoken_digits`. The scores are taken here, with real snnTorch for
the float model, so they do not depend on `validate`.
"""

import logging
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import snntorch as snn
import torch
from snntorch import surrogate
from timing import print_header, print_row
from torch import Tensor, nn

import neurodeploy as nd
from neurodeploy.ir import Array

Labelled = tuple[Array, Array]


class Net(nn.Module):
    """Linear layers, each with its neurons. It returns the last spikes, and maybe the membranes."""

    def __init__(
        self, sizes: list[int], neurons: Callable[[int], nn.Module], bias: bool, membranes: bool
    ) -> None:
        super().__init__()
        self.fc = nn.ModuleList(nn.Linear(*sizes[i : i + 2], bias) for i in range(len(sizes) - 1))
        self.lif, self.membranes = nn.ModuleList(map(neurons, sizes[1:])), membranes

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        for each in self.lif:
            each.reset_mem()
        steps = []
        for spikes in x.unbind(1):
            for fc, lif in zip(self.fc, self.lif, strict=True):
                spikes, *_, membrane = lif(fc(spikes))
            steps.append((spikes, membrane)[: 1 + self.membranes])
        return tuple(torch.stack(each, 1) for each in zip(*steps, strict=True))


def leaky(size: int) -> nn.Module:
    return snn.Leaky(0.9)


def synaptic(size: int) -> nn.Module:
    return snn.Synaptic(0.7, 0.85)


def recurrent(size: int) -> nn.Module:
    if size == 10:
        return leaky(size)
    beta, narrow = 0.5 + 0.4 * torch.rand(size), surrogate.fast_sigmoid()  # The usual one explodes.
    return snn.RLeaky(beta, linear_features=size, learn_beta=True, spike_grad=narrow)


def model_a() -> tuple[Net, Labelled, Labelled]:
    """Returns a deep random network with a ridge fit on top. A few large weights leave its
    thresholds at about 12 units of weight."""
    rng = np.random.default_rng(0)
    y, rates = rng.integers(10, size=600), rng.uniform(0.1, 0.4, (10, 1, 20))
    x = np.float32(rng.random((600, 60, 20)) < rates[y])
    model, hidden = (Net([20, 256, 256, 256, *last], leaky, False, False) for last in ([10], []))
    for fc in hidden.fc:
        weight = rng.normal(0, 0.3, fc.weight.shape)
        fc.weight.data = torch.tensor(np.where(rng.random(weight.shape) < 0.002, -10, weight))
    with torch.no_grad():
        means = hidden.float()(torch.from_numpy(x[:300]))[0].mean(1).double().numpy()
    fit = np.linalg.solve(
        means.T @ means + 0.1 * np.eye(256), means.T @ (np.eye(10)[y[:300]] - 0.2)
    )
    model.load_state_dict({**hidden.state_dict(), "fc.3.weight": torch.tensor(fit.T)}, False)
    return model, (x[:300], y[:300]), (x[300:], y[300:])


def digits(folder: Path) -> tuple[Labelled, Labelled]:
    """Returns the N-MNIST recordings in two halves, each as 10 flat frames of 30 ms."""
    paths = sorted(folder.glob("*/*/*.bin"))
    x = np.zeros((len(paths), 10, 2, 34, 34), np.float32)
    for frames, events in zip(x, map(nd.read_events, paths), strict=True):
        events = events[events["t"] < 300_000]
        frames[events["t"] // 30_000, events["p"].astype(int), events["y"], events["x"]] = 1
    y = np.array([int(path.parent.name) for path in paths])
    halves = np.array_split(np.random.default_rng(0).permutation(len(x)), 2)
    first, second = ((x[each].reshape(len(each), 10, -1), y[each]) for each in halves)
    return first, second


def trained(model: Net, data: Labelled, epochs: int, output: int, rate: float, path: Path) -> Net:
    """Returns the model, trained on its spike counts (output 0) or on each step's membranes."""
    if path.exists():
        model.load_state_dict(torch.load(path))
        return model
    optimizer, (x, y) = torch.optim.Adam(model.parameters(), rate), map(torch.from_numpy, data)
    for _ in range(epochs):
        for batch in torch.randperm(len(x)).split(32 if len(x) < 1000 else 64):
            values = model(x[batch])[output]
            logits = values if output else values.sum(1, keepdim=True) / max(x.shape[1] / 20, 1)
            labels = y[batch, None].expand(logits.shape[:2])
            optimizer.zero_grad()
            nn.functional.cross_entropy(logits.transpose(1, 2), labels).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
    torch.save(model.state_dict(), path)
    return model


def cases(data: Path, kept: Path) -> Iterator[tuple[str, Net, Labelled, Labelled]]:
    yield "Deep random", *model_a()
    train, test = digits(data / "nmnist")
    for output, name in (1, "membranes"), (0, "spike counts"):
        torch.manual_seed(0)
        model = Net([2312, 64, 10], leaky, True, True)
        model = trained(model, train, 12, output, 2e-3, kept / f"digits-{output}.pt")
        yield f"N-MNIST, trained on {name}", model, train, test
    files = (np.load(data / "spoken_digits" / f"{part}64.npz") for part in ("train", "test"))
    train, test = ((np.float32(each["x"]), np.int64(each["y"])) for each in files)
    for name, neurons, hidden in (
        ("Leaky", leaky, [128, 128]),
        ("Synaptic", synaptic, [128, 128]),
        ("RLeaky", recurrent, [128]),
    ):
        torch.manual_seed(0)
        model = Net([64, *hidden, 10], neurons, True, True)
        model = trained(model, train, 15, 0, 2e-3, kept / f"spoken-{name}.pt")
        yield f"Spoken digits, {name}", model, train, test


def accuracies(outputs: tuple[Array, ...], y: Array) -> str:
    return " / ".join(f"{100 * np.mean(each.sum(1).argmax(1) == y):.1f}" for each in outputs)


def main(data: Path, kept: Path) -> None:
    logging.getLogger("neurodeploy").setLevel(logging.ERROR)
    print_header("model", "labels", "snnTorch", "after the remedy", "it says", "CPU s")
    for name, model, (x, y), (test_x, test_y) in cases(data, kept):
        with torch.no_grad():
            before = accuracies(tuple(map(Tensor.numpy, model(torch.from_numpy(test_x)))), test_y)
        program = nd.compile(model, torch.from_numpy(x[:2]), calibrate=x)
        for labels in True, False:
            start = time.process_time()
            tuned = nd.finetune(
                program, x, y if labels else None, target="loihi2-stock", reset_to_zero=True
            )
            took = f"{time.process_time() - start:.0f}"
            after = accuracies(tuned.run(test_x).outputs, test_y)
            notes = " ".join(tuned.notes)
            says = next(
                (each for each in ("did not keep", "may have lost") if each in notes), "kept"
            )
            print_row(name, "yes" if labels else "no", before, after, says, took)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(sys.argv[2] if len(sys.argv) > 2 else scratch))
