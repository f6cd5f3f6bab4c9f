"""Times an epoch of `finetune` and of `train` beside plain snnTorch on the same model and data.

python benchmarks/training.py
"""

import logging
import os
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from timing import hardware, print_header, print_row, side_by_side
from torch import Tensor, nn
from workloads import WORKLOADS

import neurodeploy as nd
from neurodeploy.finetuning.losses import diou_loss
from neurodeploy.models.checkpoint import build_model
from neurodeploy.models.datasets import load_samples
from neurodeploy.models.recipe import load_recipe
from neurodeploy.models.training import train

BATCH, EPOCHS = 16, 3
TUNED = {"700-512-20": 512, "recurrent": 512, "25344-500-250-2": 64, "pooled": 96}  # samples
TUNED |= {"localizer-small": 320}
TRAINED = {"localizer-small": 320, "regressor-small": 96}
Loss = Callable[[Tensor, Tensor], Tensor]


def with_snntorch(model: nn.Module, x: np.ndarray, y: np.ndarray, loss: Loss, batch: int) -> None:
    """The weights take all steps at once, which is its fastest form. The data is in memory."""
    optimizer = torch.optim.Adam(model.parameters(), 1e-5, fused=True)
    for _ in range(EPOCHS):
        for part in torch.randperm(len(x)).split(batch):
            optimizer.zero_grad()
            loss(model(torch.from_numpy(x)[part].float()), torch.from_numpy(y)[part]).backward()
            optimizer.step()


def compare(label: str, ours: Callable[[], object], theirs: Callable[[], object]) -> None:
    ours()  # compiles the kernels
    found = side_by_side({"ours": ours, "theirs": theirs}, rounds=2)
    seconds = found["ours"].seconds / EPOCHS, found["theirs"].seconds / EPOCHS
    print_row(label, *(f"{each:.2g}" for each in seconds), f"{seconds[1] / seconds[0]:.1f}")


def fine_tuning(name: str, samples: int) -> None:
    work = WORKLOADS[name]()
    x = np.resize(work.x, (samples, *work.x.shape[1:]))
    metric = "miou" if "localizer" in name else "accuracy"
    program = nd.compile(
        work.model, torch.zeros(2, 4, *x.shape[2:]), calibrate=x[:4], metric=metric
    )
    y, loss = np.arange(samples) % 2, lambda out, y: nn.functional.cross_entropy(out.sum(1), y)
    if metric == "miou":
        y, loss = np.tile(np.float32([0.2, 0.3, 0.7, 0.8]), (samples, 1)), diou_loss
    # A program that is tuned already is not calibrated again, which is no part of an epoch.
    tuned = nd.finetune(program, x[:BATCH], y[:BATCH], epochs=1)
    ours = partial(nd.finetune, tuned, x, y, epochs=EPOCHS, batch=BATCH)
    theirs = partial(with_snntorch, work.model.eval(), x, y, loss, BATCH)
    compare(f"`finetune`, {name}, {samples} samples", ours, theirs)


def training(name: str, samples: int, folder: Path) -> None:
    recipe = load_recipe(name, [f"train_samples={samples}", "test_samples=1", f"epochs={EPOCHS}"])
    model = build_model(recipe).eval()  # so that its neurons are snnTorch's own
    for layer in model.modules():
        layer.training = isinstance(layer, nn.BatchNorm2d)

    def ours() -> None:
        train(recipe, folder / name)
        shutil.rmtree(folder / name)

    loss = diou_loss if recipe.model == "localizer" else nn.functional.mse_loss

    def theirs() -> None:
        x, y = map(np.stack, zip(*load_samples(recipe, train=True), strict=True))
        with_snntorch(model, x.astype(np.uint8), y, loss, recipe.batch)

    compare(f"`train {name}`, {samples} samples", ours, theirs)


def main() -> None:
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    torch.set_num_threads(1)
    torch.manual_seed(0)
    logging.getLogger("neurodeploy").setLevel(logging.ERROR)
    print(f"{hardware()}, on one core. Ours includes its checks and its scoring.")
    print_header("An epoch of", "Seconds", "snnTorch's seconds", "Its time over ours")
    for name, samples in TUNED.items():
        fine_tuning(name, samples)
    with tempfile.TemporaryDirectory() as folder:
        for name, samples in TRAINED.items():
            training(name, samples, Path(folder))


if __name__ == "__main__":
    main()
