"""Trained reference models as safetensors files that carry their recipe."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import nn

from neurodeploy.errors import NeurodeployError
from neurodeploy.files import PathLike, as_path, reading, writing
from neurodeploy.frontend.sources import SHIPPED_NAMES, Source
from neurodeploy.frontend.torch.source import read_module
from neurodeploy.ir import Array
from neurodeploy.ir.outputs import BOX, POINT
from neurodeploy.models.localizer import Localizer
from neurodeploy.models.recipe import Recipe
from neurodeploy.models.regressor import Regressor
from neurodeploy.passes.readout import name_outputs
from neurodeploy.serialization import from_plain, to_plain
from neurodeploy.studies.sweep_cells import Twin

SHIPPED = Path(__file__).with_name("checkpoints")


def build_model(recipe: Recipe) -> nn.Module:
    if recipe.model == "regressor":
        return Regressor(
            recipe.hidden, recipe.recurrent, beta=recipe.beta, knot_spacing=recipe.knot_spacing
        )
    return Localizer(
        recipe.depth,
        recipe.width,
        recipe.size,
        channels=recipe.frame[0],
        steps=recipe.steps,
        trainable_coding=recipe.coding == "trainable",
        spiking=recipe.spiking,
    )


def save_model(model: nn.Module, recipe: Recipe, path: PathLike) -> None:
    weights = {key: value.cpu().contiguous() for key, value in model.state_dict().items()}
    with writing(path) as partial:
        partial.write_bytes(
            safetensors.torch.save(weights, {"recipe": json.dumps(to_plain(recipe))})
        )


def load_model(name: PathLike) -> tuple[nn.Module, Recipe]:
    """Loads a shipped model by its name, or a file that `neurodeploy train` wrote."""
    path = SHIPPED / f"{name}.safetensors" if name in SHIPPED_NAMES else as_path(name)
    with reading(path, "a trained model"), safetensors.safe_open(path, "pt") as file:
        if "recipe" not in (file.metadata() or {}):
            raise NeurodeployError(
                f"{path} holds weights but no model. Give the model's code: "
                f"neurodeploy compile model.py:Net --weights {path}"
            )
        recipe = from_plain(Recipe, json.loads(file.metadata()["recipe"]), {})
        with torch.random.fork_rng([]):
            model = build_model(recipe)
        model.load_state_dict(safetensors.torch.load_file(path))
    return model.eval(), recipe


def read_source(name: PathLike) -> Source:
    """Reads a trained model as an ordinary module, with the settings of its recipe."""
    model, recipe = load_model(name)
    source = read_module(model, np.zeros((2, min(recipe.steps, 12), *recipe.frame)))
    network = name_outputs(source.network, POINT if recipe.model == "regressor" else BOX)
    return replace(source, network=network, settings=recipe.settings)


def load_twin(path: PathLike) -> Twin:
    model, recipe = load_model(path)
    if recipe.spiking:
        raise NeurodeployError(f"{path} is no ANN twin. Train one with --set spiking=false.")

    @torch.no_grad()
    def run(x: Array) -> Array:
        parts = torch.tensor(x.astype(np.float32)).split(32)
        return torch.cat([model(part) for part in parts]).numpy()

    return Twin(path, run, recipe.frame, recipe.settings)
