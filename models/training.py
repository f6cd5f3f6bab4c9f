"""Training a recipe, on one device or, under torchrun, on several with PyTorch's DDP."""

import copy
import logging
import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import starmap

import numpy as np
import torch
from torch import Tensor, nn

from neurodeploy.data.tasks import METRICS, last_step_scores
from neurodeploy.errors import NeurodeployError
from neurodeploy.files import PathLike, make_folder
from neurodeploy.finetuning.losses import diou_loss
from neurodeploy.ir import Array
from neurodeploy.models.checkpoint import build_model, load_model, save_model
from neurodeploy.models.datasets import load_samples
from neurodeploy.models.recipe import Recipe
from neurodeploy.models.run_state import RunState
from neurodeploy.models.samples import Samples
from neurodeploy.support.progress import track

SAVE_EVERY_S = 30.0
AFTER_RATES = 0.3  # the share of the learning rate that is left for the epochs on spikes
TensorBatch = tuple[Tensor, Tensor]
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trained:
    path: str
    metric: str
    score: float  # on the held-out part
    baseline: float  # of always answering with the training part's mean
    learning_rate: float
    notes: tuple[str, ...]


def train(recipe: Recipe, out: PathLike, device: str = "cpu") -> Trained:
    """Leaves `out`/model.safetensors. A run that was stopped carries on where it last saved."""
    samples, held_out = load_samples(recipe, True), load_samples(recipe, False)
    with _devices(device) as (where, rank, ranks), torch.random.fork_rng([]):
        folder = make_folder(out)
        torch.manual_seed(recipe.seed)
        model = _first_model(recipe).to(where)
        per_epoch = max(len(samples) // recipe.batch, 1)
        total, on_rates = per_epoch * recipe.epochs, per_epoch * recipe.rate_epochs
        on_rates *= recipe.spiking

        def batch(step: int, rank: int = 0, ranks: int = 1) -> TensorBatch:
            epoch, index = divmod(step, per_epoch)
            order = np.random.default_rng([recipe.seed, epoch]).permutation(len(samples))
            chosen = order[index * recipe.batch :][: recipe.batch][rank::ranks]
            return _collate(recipe, samples, chosen.tolist(), epoch, where)

        optimizer = _adam(model, recipe)
        state = RunState(folder, recipe, samples, model, optimizer)
        start, rate = state.resume()
        rate = rate or recipe.learning_rate or find_learning_rate(model, recipe, batch)
        runner = (
            nn.parallel.DistributedDataParallel(model, broadcast_buffers=False)
            if ranks > 1
            else model
        )
        saved_at, losses = time.monotonic(), []
        for step in track(range(start, total), "Training, step"):
            if on_rates:
                model.as_rates = step < on_rates  # type: ignore[assignment]
            share = _annealed(step, on_rates, total) if recipe.anneal else 1
            losses.append(
                _descend(runner, recipe, optimizer, batch(step, rank, ranks), rate * share)
            )
            if not math.isfinite(losses[-1]):
                raise NeurodeployError(
                    f"The loss is not finite at step {step}. Lower learning_rate."
                )
            elapsed_s = time.monotonic() - saved_at
            if rank == 0 and (elapsed_s > SAVE_EVERY_S or step + 1 == total):
                left_s = elapsed_s / len(losses) * (total - step - 1)
                log.info(
                    "Step %d of %d: loss %.4g, %.0f s left",
                    step + 1,
                    total,
                    np.mean(losses),
                    left_s,
                )
                state.save(step + 1, rate)
                saved_at, losses = time.monotonic(), []
        if rank == 0:
            # A live stream states no sensor, so the program must know that of the recordings.
            sensor = samples.sensor or recipe.sensor
            save_model(model, replace(recipe, sensor=sensor), folder / "model.safetensors")
        score = evaluate(model, recipe, held_out)
    notes = tuple(dict.fromkeys(samples.notes + held_out.notes))
    mean = _score_of_mean(recipe, samples, held_out)
    return Trained(str(folder / "model.safetensors"), recipe.metric, score, mean, rate, notes)


def _first_model(recipe: Recipe) -> nn.Module:
    model = build_model(recipe)
    if recipe.start:
        ours, theirs = model.state_dict(), load_model(recipe.start)[0].state_dict()
        fitting = {
            key: theirs[key]
            for key, _ in model.named_parameters()
            if key in theirs and theirs[key].shape == ours[key].shape
        }
        count, total = len(fitting), len(list(model.parameters()))
        if count < total / 2:
            raise NeurodeployError(
                f"Only {count} of the model's {total} tensors fit those of {recipe.start}. "
                "Start from a model of the same kind, depth and width."
            )
        log.info("%d of %d tensors start from %s", count, total, recipe.start)
        model.load_state_dict(fitting, strict=False)
    return model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def _annealed(step: int, on_rates: int, total: int) -> float:
    """Returns the learning rate's factor: a warm-up and a cosine, on rates and again on spikes."""
    first, count = (0, on_rates) if step < on_rates else (on_rates, total - on_rates)
    step -= first
    share = min((step + 1) / (0.03 * count), (1 + math.cos(math.pi * step / count)) / 2)
    return share * (AFTER_RATES if first else 1)


def find_learning_rate(
    model: nn.Module, recipe: Recipe, batch: Callable[[int], TensorBatch]
) -> float:
    """Returns a tenth of the rate at which the smoothed loss is least (Smith's range test)."""
    trial = copy.deepcopy(model)
    optimizer = _adam(trial, recipe)
    rates, smoothed = np.geomspace(1e-6, 1, 100), list[float]()
    for step, rate in enumerate(track(rates, "Finding a learning rate")):
        loss = _descend(trial, recipe, optimizer, batch(step), float(rate))
        if not loss < 4 * min(smoothed, default=math.inf):
            break
        smoothed.append(0.8 * smoothed[-1] + 0.2 * loss if smoothed else loss)
    found = float(rates[np.argmin(smoothed or [0])] / 10)
    log.info("The range test chose a learning rate of %.2g", found)
    return found


@torch.no_grad()
def evaluate(model: nn.Module, recipe: Recipe, samples: Samples) -> float:
    metric, values = METRICS[recipe.metric], []
    model.eval()
    for start in track(range(0, len(samples), recipe.batch), "Scoring, batch"):
        indices = range(start, min(start + recipe.batch, len(samples)))
        x, y = _collate(recipe, samples, indices, 0, next(model.parameters()).device)
        output = model(x).cpu().numpy()
        output = output.reshape(len(y), -1, output.shape[-1])
        values.append(last_step_scores(metric, output, y.cpu().numpy()))
    return float(metric.score(np.concatenate(values)))


def baseline(recipe: Recipe) -> float:
    """Returns the score of the mean position or box of up to 500 training samples."""
    return _score_of_mean(recipe, load_samples(recipe, True), load_samples(recipe, False))


def _score_of_mean(recipe: Recipe, samples: Samples, held_out: Samples) -> float:
    plain = samples.image or samples.__getitem__  # without the crops
    known = np.stack([plain(index)[1] for index in range(min(len(samples), 500))])
    y = np.stack([label for _, label in held_out])
    mean = np.broadcast_to(known.reshape(-1, y.shape[-1]).mean(axis=0), y.shape)
    metric = METRICS[recipe.metric]
    return float(metric.score(last_step_scores(metric, mean.reshape(len(y), -1, y.shape[-1]), y)))


def _adam(model: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    head = [*model.get_submodule("head").parameters()] if recipe.head_rate != 1 else []
    rest = [each for each in model.parameters() if not any(each is own for own in head)]
    groups = [{"params": each} for each in (rest, head) if each]
    return torch.optim.AdamW(
        groups, betas=recipe.adam_betas, weight_decay=recipe.weight_decay, fused=True
    )


def _descend(
    model: nn.Module,
    recipe: Recipe,
    optimizer: torch.optim.Optimizer,
    batch: TensorBatch,
    rate: float,
) -> float:
    model.train()
    loss_of = nn.functional.mse_loss if recipe.model == "regressor" else diou_loss
    # At size 16 a strided convolution meets one pixel, where bfloat16 gives stray gradients.
    with torch.autocast(batch[0].device.type, torch.bfloat16, recipe.bfloat16 and recipe.size > 16):
        answers = model(batch[0])
    loss = loss_of(answers, batch[1])
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    for group, share in zip(optimizer.param_groups, (1, recipe.head_rate), strict=False):
        group["lr"] = rate * share
    optimizer.step()
    return loss.item()


def _collate(
    recipe: Recipe, samples: Samples, indices: Sequence[int], epoch: int, device: torch.device
) -> TensorBatch:
    """Returns a batch. The regressor's frames are sparse, as over 99% of their pixels are zero."""
    pairs = (samples.get(index, epoch) for index in indices)
    if recipe.model == "localizer":
        frames, labels = zip(*pairs, strict=True)
        x = torch.from_numpy(np.stack(frames).astype(np.float32))
    else:
        listed = map(samples.listed, indices) if samples.listed else starmap(_listed, pairs)
        places, counts, labels = zip(*listed, strict=True)
        pixels = math.prod(recipe.frame)
        sample = np.repeat(np.arange(len(places)), [len(each) for each in places])
        x = torch.sparse_coo_tensor(
            torch.from_numpy(np.stack([sample, *np.divmod(np.concatenate(places), pixels)])),
            torch.from_numpy(np.concatenate(counts).astype(np.float32)),
            (len(places), recipe.steps, pixels),
            is_coalesced=True,
            check_invariants=False,
        )
    return x.to(device), torch.from_numpy(np.stack(labels)).to(device)


def _listed(frames: Array, label: Array) -> tuple[Array, Array, Array]:
    places = np.flatnonzero(frames != 0)
    return places, frames.ravel()[places], label


@contextmanager
def _devices(name: str) -> Iterator[tuple[torch.device, int, int]]:
    """Yields this process's device, its rank, and the number of ranks that torchrun started."""
    ranks = int(os.environ.get("WORLD_SIZE", 1))
    try:
        device = torch.device(
            f"cuda:{os.environ['LOCAL_RANK']}" if name == "cuda" and ranks > 1 else name
        )
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError) as error:
        raise NeurodeployError(
            f"--device {name} cannot be used ({error}). Try --device cpu."
        ) from error
    if ranks == 1:
        yield device, 0, 1
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    torch.distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield device, torch.distributed.get_rank(), ranks
    finally:
        torch.distributed.destroy_process_group()
