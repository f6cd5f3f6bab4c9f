"""The data that recipes name, as (frames, label) pairs."""

from dataclasses import replace
from functools import cache

import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.files import as_path
from neurodeploy.ir import Array
from neurodeploy.models import generators, loaders
from neurodeploy.models.recipe import Recipe
from neurodeploy.models.samples import Sample, Samples, coded


def load_samples(recipe: Recipe, train: bool) -> Samples:
    """Returns the training part of a recipe's data, or the part that is held out."""
    count = recipe.train_samples if train else recipe.test_samples
    if recipe.data in ("ball", "scenes"):
        part = 1 if train else 2 if recipe.tuning else 0
        return _generated(recipe, part, count or (4000 if train else 200))
    if not recipe.path or (recipe.data != "ncaltech101" and not as_path(recipe.path).exists()):
        raise NeurodeployError(
            f"The data '{recipe.data}' is not at '{recipe.path or ''}'. Give its place with --data."
        )
    load = "labelled" if recipe.data in ("recordings", "images", "filmed") else recipe.data
    samples = getattr(loaders, load)(recipe, train)
    if not len(samples):
        raise NeurodeployError(f"{recipe.path} holds too few samples to train and test on.")
    return replace(samples, count=min(count or len(samples), len(samples)))


def _generated(recipe: Recipe, part: int, count: int) -> Samples:
    """Returns samples seeded by (part, index), so every recipe holds out the same ones."""
    binning = recipe.binning

    @cache  # as a list of its events' places it is small, and slow to make
    def listed(index: int) -> tuple[Array, Array, Array]:
        if recipe.data == "ball":
            sensor = generators.BALL_SENSOR
            events, label = generators.bouncing_ball((part, index), recipe.steps)
        else:
            sensor = recipe.size, recipe.size
            events, label = generators.scene_events((part, index), recipe.size)
        frames = binning.frames(events, recipe.steps, sensor)[0].ravel()
        places = np.flatnonzero(frames != 0).astype(np.int32)
        return places, frames[places], label

    def get(index: int, epoch: int) -> Sample:
        places, counts, label = listed(index)
        frames = np.zeros((recipe.steps, *recipe.frame), counts.dtype)
        frames.ravel()[places] = counts
        return frames, label

    def picture(index: int) -> Sample:
        image, box = generators.scene((part, index), recipe.size)
        return image[None], box

    return coded(recipe, count, picture) if recipe.coding else Samples(count, get, listed=listed)
