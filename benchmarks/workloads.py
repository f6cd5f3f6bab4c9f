"""The networks that are timed, as snnTorch modules, each with its input."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import nir
import numpy as np
import snntorch as snn
import torch
from torch import Tensor, nn

import neurodeploy as nd
from neurodeploy.ir import Array, Shape
from neurodeploy.models.checkpoint import load_model
from neurodeploy.models.datasets import load_samples
from neurodeploy.models.localizer import Localizer, Spiking
from neurodeploy.program import data_for

DATA = Path(__file__).parents[2] / "shared" / "data"
RATE = 0.15  # of every layer of the untrained networks


class Chain(nn.Module):
    """Each layer takes all steps at once, which is snnTorch's fastest form."""

    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, x: Tensor) -> Tensor:
        samples, steps = x.shape[:2]
        x = x.transpose(0, 1).flatten(0, 1)
        for layer in self.layers:
            x = layer(x, steps) if hasattr(layer, "neurons") else layer(x)
        return x.unflatten(0, (steps, samples)).transpose(0, 1)


class Membrane(nn.Module):
    """A readout: neurons that never reset, read at their membrane."""

    def __init__(self, beta: float) -> None:
        super().__init__()
        self.neurons = snn.Leaky(beta, reset_mechanism="none")

    def forward(self, currents: Tensor, steps: int) -> Tensor:
        self.neurons.reset_mem()
        return torch.cat([self.neurons(current)[1] for current in currents.chunk(steps)])


@dataclass(frozen=True)
class Workload:
    model: nn.Module
    x: Array  # (samples, steps, ...) as uint8
    batches: tuple[int, ...]  # the sizes that every contender may choose from


def lif(beta: float = 0.9, recurrent: int = 0) -> Spiking:
    layer = Spiking()
    layer.neurons = snn.Leaky(beta, reset_mechanism="zero")
    if recurrent:
        layer.neurons = snn.RLeaky(
            beta, linear_features=recurrent, reset_mechanism="zero", reset_delay=False
        )
    return layer


def untrained(
    model: nn.Module, shape: Shape, density: float, batches: tuple[int, ...], rate: float = RATE
) -> Workload:
    """On random spikes, whose `shape` is (steps, ...)."""
    x = (np.random.default_rng(0).random((max(batches), *shape), np.float32) < density).view("u1")
    return firing_at(rate, model, x, batches)


def firing_at(rate: float, model: nn.Module, x: Array, batches: tuple[int, ...]) -> Workload:
    """Each layer's weights are drawn, and scaled until it fires at `rate`."""
    gains: list[tuple[nn.Module, float]] = []
    feeding: list[nn.Module] = []

    def tune(layer: nn.Module, inputs: tuple[Tensor, int]) -> tuple[Tensor, int]:
        currents, steps = inputs
        low, high = -4.0, 12.0
        for _ in range(12):
            middle = (low + high) / 2
            too_quiet = layer.forward(currents * 2**middle, steps).mean() < rate
            low, high = (middle, high) if too_quiet else (low, middle)
        gains.append((feeding[-1], 2**high))
        return currents * 2**high, steps

    hooks = []
    for module in model.eval().modules():
        if isinstance(module, nn.Linear | nn.Conv2d) and module.weight.requires_grad:
            nn.init.normal_(module.weight, 0, module.weight[0].numel() ** -0.5 / 4)
            # A mean above zero, as training leaves, or else no gain reaches the higher rates.
            module.weight.data += rate / module.weight[0].numel()
            hooks.append(module.register_forward_pre_hook(lambda each, _: feeding.append(each)))
        elif isinstance(module, Spiking):
            hooks.append(module.register_forward_pre_hook(tune))
    with torch.no_grad():
        model(torch.from_numpy(x[:1]).float())
        for module, gain in gains:
            for parameter in module.parameters():
                parameter *= gain
    for hook in hooks:
        hook.remove()
    return Workload(model, x, batches)


def dense(*sizes: int, recurrent: bool = False) -> Chain:
    layers: list[nn.Module] = []
    for index, size in enumerate(sizes[1:]):
        layers += [nn.Linear(sizes[index], size), lif(recurrent=size * (recurrent and not index))]
    return Chain(*layers)


def convolutions(*channels: int) -> Chain:
    layers: list[nn.Module] = []
    for index, count in enumerate(channels[1:]):
        layers += [nn.Conv2d(channels[index], count, 3, padding=1), lif()]
    return Chain(*layers)


def pooled() -> Chain:
    return Chain(
        *(nn.Conv2d(2, 12, 5), lif(), nn.MaxPool2d(2)),
        *(nn.Conv2d(12, 32, 5), lif(), nn.AvgPool2d(2)),
        *(nn.Flatten(), nn.Linear(800, 10), lif()),
    )


def gesture() -> Chain:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise((2, 24, 48, 48, 96)):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), lif(0.5), nn.MaxPool2d(2)]
    return Chain(*layers, nn.Flatten(), nn.Linear(96 * 16, 110), lif(0.5))


def strided() -> Chain:
    return Chain(
        *(nn.Conv2d(3, 20, 5, 2), lif(1), nn.Conv2d(20, 40, 3, 2), lif(1)),
        *(nn.Conv2d(40, 56, 3), lif(1), nn.Flatten(), nn.Linear(56 * 5 * 12, 100), lif(1)),
    )


def vgg() -> Chain:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise((2, 32, 64, 128)):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), lif(0.75)]
        layers += [nn.Conv2d(outputs, outputs, 3, padding=1), lif(0.75), nn.AvgPool2d(2)]
    return Chain(*layers, nn.Flatten(), nn.Linear(128 * 36, 100), lif(0.75))


def ball_cnn() -> Workload:
    """On the busiest 40 steps of 5 ms of real recordings, at 80x60. Its layers fire at 2%."""
    model = Chain(
        *(nn.Conv2d(2, 8, 5, 2, 2, bias=False), lif(0.8), nn.Conv2d(8, 24, 3, 2, bias=False)),
        *(lif(0.8), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(24 * 7 * 9, 50, bias=False), lif(0.8)),
    )
    program = nd.compile(model, torch.zeros(2, 4, 2, 60, 80), bin="5ms", sensor="640x480")
    samples = []
    for path in sorted((DATA / "events" / "ball_dvxplorer").glob("*.h5"))[:8]:
        frames = program.frames(nd.read_events(path)).clip(0, 1).astype("u1")
        # Some recordings are shorter than a sample.
        frames = np.pad(frames, [(0, 40), (0, 0), (0, 0), (0, 0)])
        first = np.convolve(frames.sum(axis=(1, 2, 3)), np.ones(40), "valid").argmax()
        samples.append(frames[first : first + 40])
    return firing_at(0.02, model, np.array(samples), (1, 8))


def nmnist_cnn() -> Workload:
    """The trained network of the NIR paper, on real recordings."""
    path = DATA / "nir" / "paper_cnn" / "cnn_sinabs.nir"
    graph = nir.read(path, type_check=False)
    following, layers = dict(graph.edges), list[nn.Module]()
    name = "input"
    while (name := following[name]) != "output":
        node = graph.nodes[name]
        if isinstance(node, nir.IF):
            layers.append(lif(beta=1))
        elif isinstance(node, nir.SumPool2d):
            layers.append(nn.AvgPool2d(2, divisor_override=1))
        elif isinstance(node, nir.Flatten):
            layers.append(nn.Flatten())
        else:
            outputs, inputs, *kernel = node.weight.shape
            layer: nn.Linear | nn.Conv2d = nn.Linear(inputs, outputs, bias=False)
            if kernel:
                geometry = (int(node.stride[0]), int(node.padding[0]))
                layer = nn.Conv2d(inputs, outputs, kernel[0], *geometry, bias=False)
            layer.weight.data = torch.tensor(node.weight)
            layers.append(layer)
    program = nd.compile(path, reset="zero", bin="1ms", sensor="34x34", steps=300)
    x, _ = data_for(program, DATA / "labelled" / "nmnist").limited(16).whole()
    return Workload(Chain(*layers).eval(), x.reshape(16, 300, 2, 34, 34).astype("u1"), (1, 16))


def shipped_localizer() -> Workload:
    model, recipe = load_model("localizer")
    scenes = load_samples(recipe, train=False)
    return Workload(model, np.array([scenes[index][0] for index in range(32)], "u1"), (8, 32))


def shipped_regressor() -> Workload:
    """On windows of 100 steps from real recordings of a ball."""
    model: Any = load_model("regressor")[0]
    first = nn.Linear(144 * 176, model.fc2.in_features)
    first.weight.data, first.bias = model.fc1.weight.detach() @ model.fc1.basis.T, model.fc1.bias
    hidden = [lif(float(each.beta.detach().clamp(0, 1))) for each in (model.lif1, model.lif2)]
    readout = Membrane(float(model.position.beta.detach().clamp(0, 1)))
    program = nd.compile("regressor")
    paths = sorted((DATA / "events" / "ball_dvxplorer").glob("*.h5"))
    frames = np.concatenate([program.frames(nd.read_events(each))[:400] for each in paths])
    x = frames[: len(frames) // 100 * 100].reshape(-1, 100, 144 * 176)[:16].astype("u1")
    return Workload(Chain(first, hidden[0], model.fc2, hidden[1], model.fc3, readout), x, (1, 16))


NEED_DATA = ("nmnist-cnn", "regressor", "ball-cnn")
WORKLOADS: dict[str, Callable[[], Workload]] = {
    "sew-resnet-18": lambda: untrained(Localizer(steps=4), (4, 2, 224, 224), 0.1, (1, 2)),
    "25344-500-250-2": lambda: untrained(dense(25344, 500, 250, 2), (100, 25344), 0.005, (1, 32)),
    "700-512-20": lambda: untrained(dense(700, 512, 20), (100, 700), 0.05, (1, 16, 64)),
    "nmnist-cnn": nmnist_cnn,
    "narrow": lambda: untrained(dense(12, 38, 7), (256, 12), 0.1, (16, 256)),
    "odd-sized": lambda: untrained(convolutions(3, 17, 37, 5), (10, 3, 29, 23), 0.2, (1, 16)),
    "recurrent": lambda: untrained(
        dense(700, 256, 20, recurrent=True), (100, 700), 0.05, (16, 128)
    ),
    "pooled": lambda: untrained(pooled(), (50, 2, 34, 34), 0.05, (1, 16)),
    "regressor": shipped_regressor,
    "localizer-small": shipped_localizer,
    "gesture": lambda: untrained(gesture(), (16, 2, 64, 64), 0.04, (1, 8)),
    "strided": lambda: untrained(strided(), (12, 3, 36, 64), 0.12, (1, 16)),
    "784-1000-10": lambda: untrained(dense(784, 1000, 10), (25, 784), 0.13, (16, 128)),
    # The kernels were not tuned on these three. Keep it so.
    "ball-cnn": ball_cnn,
    "vgg": lambda: untrained(vgg(), (10, 2, 48, 48), 0.08, (1, 4)),
    "120-400-400-35": lambda: untrained(dense(120, 400, 400, 35), (80, 120), 0.1, (8, 64)),
}


def at_density(percent: int) -> dict[str, Callable[[], Workload]]:
    """The input, and every layer's spikes, are this dense."""
    share = percent / 100
    return {
        f"conv-{percent}%": lambda: untrained(
            convolutions(64, 64, 64), (8, 64, 28, 28), share, (1, 8), share
        ),
        f"dense-{percent}%": lambda: untrained(
            dense(1024, 1024, 1024), (25, 1024), share, (8, 64), share
        ),
    }


for _percent in 1, 5, 15, 30, 50, 80:
    WORKLOADS |= at_density(_percent)
