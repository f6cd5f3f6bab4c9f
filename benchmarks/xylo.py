"""The figures of docs/xylo-chip.md: snnTorch networks for spoken digits, on the vendor's simulator.

    python benchmarks/xylo.py DATA_FOLDER RUNS [NAME ...]

RUNS keeps the trained networks. Fine-tuning sees no labels, and no sample of the test set.
"""

import logging
import sys
import time
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import snntorch as snn
import torch
from timing import print_header, print_row
from torch import Tensor, nn

import neurodeploy as nd
from neurodeploy.ir import Array


class Recipe(NamedTuple):
    neuron: str
    hidden: tuple[int, ...]
    output: str  # "spikes" or "membranes"
    target: str = "xylo-audio3"
    alpha: float = 0.8
    beta: float = 0.9
    bias: bool = True
    rate: float = 0.01


# The first three are among those that the method was developed on. The others were chosen after it
# was fixed, and the last is too wide for its chip.
RECIPES = {
    "synaptic": Recipe("Synaptic", (64,), "spikes", bias=False),
    "recurrent": Recipe("RSynaptic", (48,), "spikes", "xylo-imu", bias=False),
    "leaky": Recipe("Leaky", (64,), "membranes"),
    "deep": Recipe("Synaptic", (64, 32), "membranes", "xylo-imu", alpha=0.7, beta=0.85),
    "plain": Recipe("Leaky", (128,), "spikes", beta=0.8),
    "looped": Recipe("RLeaky", (56,), "membranes", beta=0.8),
    "wide": Recipe("Synaptic", (256,), "spikes", alpha=0.6, rate=0.005),
}


class Digits(nn.Module):
    """Its answer is the class with the most spikes, or with the largest sum of its membrane."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.recipe, sizes = recipe, (16, *recipe.hidden, 10)
        self.weights = nn.ModuleList(nn.Linear(*pair, bias=recipe.bias) for pair in pairwise(sizes))
        decays = {"alpha": recipe.alpha} if "Synaptic" in recipe.neuron else {}
        decays["beta"] = recipe.beta

        def hidden(size: int) -> Any:
            loop = {"linear_features": size} if recipe.neuron.startswith("R") else {}
            return getattr(snn, recipe.neuron)(**decays, **loop)

        reset = "subtract" if recipe.output == "spikes" else "none"
        last = getattr(snn, recipe.neuron.removeprefix("R"))(**decays, reset_mechanism=reset)
        self.neurons = nn.ModuleList([*map(hidden, recipe.hidden), last])

    def forward(self, x: Tensor) -> Tensor:
        found = []
        for each in self.neurons:
            each.reset_mem()
        for signal in x.unbind(1):
            for weights, neurons in zip(self.weights, self.neurons, strict=True):
                signal, *_, membrane = neurons(weights(signal))
            found.append(signal if self.recipe.output == "spikes" else membrane)
        return torch.stack(found, 1)


def trained(recipe: Recipe, x: Array, y: Array, path: Path, epochs: int = 30) -> Digits:
    torch.manual_seed(0)
    model, inputs, labels = Digits(recipe), torch.tensor(x).float(), torch.tensor(y).long()
    if not path.exists():
        for each in model.neurons:  # Gradients that go round a loop would grow without bound.
            if hasattr(each, "recurrent"):
                each.recurrent.register_forward_pre_hook(lambda _, x: x[0].detach().lerp(x[0], 0.3))
        optimizer = torch.optim.Adam(model.parameters())
        batches = [part for _ in range(epochs) for part in torch.randperm(len(x)).split(64)]
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, recipe.rate, len(batches))
        for part in batches:
            logits = model(inputs[part]).mean(1) * (20 if recipe.output == "spikes" else 1)
            optimizer.zero_grad()
            nn.functional.cross_entropy(logits, labels[part]).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            schedule.step()
        torch.save(model.state_dict(), path)
    (model := Digits(recipe)).load_state_dict(torch.load(path))
    return model


def main(data: Path, runs: Path, names: list[str]) -> None:
    train, test = (np.load(data / f"labelled/spoken_digits/{n}16.npz") for n in ("train", "test"))
    print_header("network", "outputs", "target", "snnTorch", "xylosim", "same answer", "seconds")
    for name in names:
        recipe = RECIPES[name]
        model = trained(recipe, train["x"], train["y"], runs / f"{name}.pt")
        with torch.no_grad():
            theirs = model(torch.tensor(test["x"]).float()).sum(1).argmax(1).numpy()
        start = time.perf_counter()
        program = nd.compile(model, torch.zeros(2, 80, 16), target="cpu")
        program = nd.finetune(program, train["x"], target=recipe.target)
        seconds = time.perf_counter() - start
        ours = program.run(test["x"], "xylosim").output.sum(axis=1).argmax(axis=1)
        shares = theirs == test["y"], ours == test["y"], ours == theirs
        shape = "-".join(map(str, (16, *recipe.hidden, 10)))
        percents = (f"{100 * each.mean():.1f}%" for each in shares)
        print_row(
            f"{recipe.neuron} {shape}", recipe.output, recipe.target, *percents, round(seconds)
        )


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    Path(sys.argv[2]).mkdir(parents=True, exist_ok=True)
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:] or list(RECIPES))
