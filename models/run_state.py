"""A training run's saved state, which goes on only with the recipe and data that it began with."""

import hashlib
import logging
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from neurodeploy.errors import NeurodeployError
from neurodeploy.files import as_path, check_ours, digest_of, reading, writing_from_memory
from neurodeploy.frontend.sources import SHIPPED_NAMES
from neurodeploy.models.recipe import Recipe
from neurodeploy.models.samples import Samples
from neurodeploy.serialization import from_plain, to_plain
from neurodeploy.support.progress import track

log = logging.getLogger(__name__)


class RunState:
    def __init__(
        self,
        folder: Path,
        recipe: Recipe,
        samples: Samples,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
    ) -> None:
        self.folder, self.path = folder, folder / "resume.pt"
        self.recipe, self.model, self.optimizer = recipe, model, optimizer
        start = (
            [as_path(recipe.start)] if recipe.start and recipe.start not in SHIPPED_NAMES else []
        )
        table = [as_path(str(recipe.path))] if samples.labels else []
        self.files = [*table, *samples.files, *start]
        inputs = {
            "labels": samples.labels,
            "recordings, images or annotations": _digests(samples.files),
            "weights to start from": _digests(start),
        }
        self.inputs = {
            name: hashlib.sha256(repr(each).encode()).hexdigest() for name, each in inputs.items()
        }

    def save(self, step: int, rate: float) -> None:
        if not all(weight.isfinite().all() for weight in self.model.parameters()):
            raise NeurodeployError(
                f"The weights are not finite after step {step}. Lower learning_rate."
            )
        state = {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}
        origin = {"recipe": to_plain(self.recipe), "inputs": self.inputs}
        with writing_from_memory(self.path) as file:
            torch.save({**state, **origin, "step": step, "rate": rate}, file)

    def resume(self) -> tuple[int, float | None]:
        """Returns the steps that are done and the learning rate, and restores the weights."""
        result = self.folder / "model.safetensors"
        if not self.path.exists():
            if result.exists():
                raise NeurodeployError(
                    f"{self.folder} already holds a model. Choose another --out."
                )
            return 0, None
        with reading(self.path, "a training run's saved state"):
            saved = torch.load(self.path, "cpu", weights_only=True)
            earlier = to_plain(from_plain(Recipe, saved["recipe"], {}))
            self._refuse("another", earlier, to_plain(self.recipe))
            if "inputs" in saved:
                self._refuse("other", saved["inputs"], self.inputs)
            elif self.files:
                self._check_dates()
            check_ours([result], lambda path: _holds(path, saved["model"]))
            self.model.load_state_dict(saved["model"])
            self.optimizer.load_state_dict(saved["optimizer"])
            for weight, moments in self.optimizer.state.items():
                for key in "exp_avg", "exp_avg_sq":  # the fused step needs the same layout
                    moments[key] = torch.empty_like(weight).copy_(moments[key])
            log.info("Resuming after step %d", saved["step"])
            return saved["step"], saved["rate"]

    def _refuse(self, other: str, earlier: dict[str, Any], now: dict[str, Any]) -> None:
        if changed := [key for key, value in now.items() if earlier[key] != value]:
            raise NeurodeployError(
                f"{self.folder} holds a run with {other} {', '.join(changed)}. Choose another "
                "--out, to train anew."
            )

    def _check_dates(self) -> None:
        """Refuses a run from before 0.3.0, which kept no digests, if a file is newer than it."""
        unknown = f"{self.folder} holds a run of an earlier release, which did not record its data"
        for path in self.files:
            # A file that was moved or unpacked into place keeps its mtime, but not its ctime.
            if max(path.stat().st_mtime, path.stat().st_ctime) > self.path.stat().st_mtime:
                raise NeurodeployError(
                    f"{unknown}, and {path} is newer than the run. Choose another --out. If the "
                    f"data is the same, say so with: touch {shlex.quote(str(self.path))}"
                )
        log.warning("%s. None of its files is newer than the run, so it goes on.", unknown)


def _digests(paths: Sequence[Path]) -> list[str]:
    digests = []
    for path in track(paths, "Checking the data, file"):
        with reading(path, "a file to train on"):
            digests.append(digest_of(path))
    return digests


def _holds(path: Path, weights: dict[str, torch.Tensor]) -> bool:
    found = safetensors.torch.load(path.read_bytes())
    return all(torch.equal(found[key], value) for key, value in weights.items())
