"""Photographs with boxes as samples: coded or filmed, and seen through a new crop each epoch."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image

from neurodeploy.data.images import load_image
from neurodeploy.ir import Array
from neurodeploy.models import generators
from neurodeploy.models.recipe import Recipe
from neurodeploy.models.samples import Sample, Samples, coded

ZOOMS = (0.6, 1.2)  # a crop's side, as a share of the photograph's
STRETCH = 1.25  # the most that its width and height differ from that
KEPT = 0.75  # of the box's width and height, at least
HELD_BYTES = 2**29  # of decoded photographs


def photographs(
    recipe: Recipe, train: bool, count: int, labelled: Callable[[int], tuple[Path, Array]]
) -> Samples:
    side = recipe.size * 3 // 2  # so that the closest crop still has its detail

    @lru_cache(HELD_BYTES // side**2)
    def decoded(index: int) -> Sample:
        path, box = labelled(index)
        return np.rint(load_image(path, (side, side))[0] * 255).astype(np.uint8), box

    def whole(index: int) -> Sample:
        path, box = labelled(index)
        return load_image(path, recipe.frame), box

    def varied(index: int, epoch: int) -> Sample:
        rng = np.random.default_rng([recipe.seed, index, epoch])
        picture, box = crop(*decoded(index), recipe.size, rng)
        return relight(picture, rng)[None], box

    def filmed(index: int, epoch: int) -> Sample:
        """Films a sample. One that is held out is filmed the same way for every seed."""
        rng = np.random.default_rng([recipe.seed, index, epoch, 1] if train else [index])
        picture, box = crop(*decoded(index), recipe.size, rng)
        events, box = generators.film(picture, box, generators.ATIS_LIKE, rng)
        return recipe.binning.frames(events, recipe.steps, (recipe.size, recipe.size))[0], box

    if not recipe.coding:
        return Samples(count, filmed)
    return coded(recipe, count, whole, varied if train and recipe.augment else None)


def crop(pixels: Array, box: Array, size: int, rng: np.random.Generator) -> Sample:
    """Returns a random crop of square uint8 pixels, maybe flipped, and the box within it.

    Beyond the photograph, its edge goes on.
    """
    low, high = box[:2], box[2:]
    sides = rng.uniform(*ZOOMS) * STRETCH ** rng.uniform(-0.5, 0.5, 2)
    sides = np.maximum(sides, KEPT * (high - low))
    # The corner's range keeps most of the box inside, and as much of the photograph as can be.
    first = np.maximum(low + KEPT * (high - low) - sides, np.minimum(1 - sides, 0))
    last = np.minimum(high - KEPT * (high - low), np.maximum(1 - sides, 0))
    corner = first + rng.random(2) * (last - first)
    margin = int(max(sides.max() - 1, 0) * len(pixels)) + 1
    window = np.concatenate([corner, corner + sides]) * len(pixels) + margin
    padded = Image.fromarray(np.pad(pixels, margin, "edge"))
    seen = padded.resize((size, size), Image.Resampling.BILINEAR, tuple(window))
    picture = np.asarray(seen, np.float32) / 255
    box = np.clip((box - np.tile(corner, 2)) / np.tile(sides, 2), 0, 1).astype(np.float32)
    if rng.random() < 0.5:
        return picture[:, ::-1], np.abs(box[[2, 1, 0, 3]] - np.array([1, 0, 1, 0], np.float32))
    return picture, box


def relight(picture: Array, rng: np.random.Generator) -> Array:
    gamma, contrast, shift = rng.uniform([0.7, 0.7, -0.1], [1.4, 1.2, 0.1]).astype(np.float32)
    return np.clip((picture**gamma - 0.5) * contrast + 0.5 + shift, 0, 1)
