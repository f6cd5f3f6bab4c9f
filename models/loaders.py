"""Labelled data on disk. `labelled` is the user's own; the others are named as in a recipe."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from neurodeploy.data import images
from neurodeploy.data.intake import Intake
from neurodeploy.data.labelled import from_labels
from neurodeploy.data.labels import COLUMNS, read_labels
from neurodeploy.errors import NeurodeployError, missing_extra
from neurodeploy.events.arrays import EVENT, ReadOptions, as_events
from neurodeploy.events.reading import read_recording
from neurodeploy.files import as_path, reading
from neurodeploy.ir import Array
from neurodeploy.models.photographs import photographs
from neurodeploy.models.recipe import Recipe
from neurodeploy.models.samples import Sample, Samples

Item = TypeVar("Item")
TUNING_SHARE = 0.1
DIGIT = 34  # pixels
DIGIT_NOISE = 0.15  # events for each pixel of the canvas, at most


def _split(recipe: Recipe, items: Sequence[Item], train: bool, share: float) -> list[Item]:
    """Returns one part of a seeded shuffle, since the papers give only their splits' sizes."""
    order = np.random.default_rng(0).permutation(len(items))
    known, held_out = np.split(order, [round(share * len(items))])
    if recipe.tuning:  # the test part stays unseen
        known, held_out = np.split(known, [round((1 - TUNING_SHARE) * len(known))])
    return [items[index] for index in (known if train else held_out)]


def _scaled(box: Any, size: tuple[int, int]) -> Array:
    return (np.array(box) / (size * 2)).astype(np.float32)


def pets(recipe: Recipe, train: bool) -> Samples:
    """Loads Oxford-IIIT-Pet, with whole-body boxes from its trimaps or else its head boxes."""
    folder = as_path(str(recipe.path))
    trimaps = {p.stem: p for p in folder.rglob("trimaps/*.png") if not p.name.startswith(".")}
    found: Sequence[tuple[Path, Array | None]] = images.with_boxes(folder)
    if trimaps:
        found = [(path, None) for path in sorted(folder.rglob("*.jpg")) if path.stem in trimaps]
    chosen = _split(recipe, found, train, 6000 / 7300)

    def with_box(index: int) -> tuple[Path, Array]:
        path, box = chosen[index]
        return path, _body(trimaps[path.stem]) if box is None else box

    boxes = [trimaps[path.stem] for path, _ in chosen] if trimaps else images.annotations(folder)
    files = [path for path, _ in chosen] + boxes
    return replace(photographs(recipe, train, len(chosen), with_box), files=files)


def _body(path: Path) -> Array:
    from PIL import Image

    with reading(path, "a trimap"), Image.open(path) as trimap:
        animal = Image.fromarray(np.asarray(trimap) != 2)  # 2 is the background
        return _scaled(animal.getbbox() or (0, 0, *trimap.size), trimap.size)


def ncaltech101(recipe: Recipe, train: bool) -> Samples:
    """Loads the classes with 100 samples or more. It needs Caltech101_annotations beside them."""
    with missing_extra("data"):
        import tonic

    root = as_path(str(recipe.path))
    annotations = next(root.rglob("Caltech101_annotations"), None)
    if annotations is None:
        raise NeurodeployError(
            f"{root} holds no folder Caltech101_annotations. tonic fetches only the recordings: "
            "unpack N-Caltech101's annotations there too."
        )
    folder = next((each for each in root.rglob("Caltech101") if each.is_dir()), None)
    if folder is None:
        tonic.datasets.NCALTECH101(str(root))
        folder = next(root.rglob("Caltech101"))
    files = sorted(folder.glob("*/image_*.bin"))
    boxes = {p: annotations / p.parent.name / p.name.replace("image", "annotation") for p in files}
    counts = Counter(path.parent.name for path in files)
    files = [p for p in files if counts[p.parent.name] >= 100 and boxes[p].exists()]
    chosen = _split(recipe, files, train, 2035 / 2644)

    def get(index: int, epoch: int) -> Sample:
        # tonic's own items are shifted to their first pixel, which would move them off the box.
        events = as_events(
            tonic.io.read_mnist_file(str(chosen[index]), tonic.datasets.NCALTECH101.dtype)
        )
        sensor = int(events["x"].max()) + 1, int(events["y"].max()) + 1
        with reading(boxes[chosen[index]], "an N-Caltech101 annotation") as path:
            words = np.fromfile(path, "<i2")
            corners = words[2 : 2 + words[0] * words[1]].reshape(-1, 2) / sensor
        box = np.clip([*corners.min(axis=0), *corners.max(axis=0)], 0, 1).astype(np.float32)
        return recipe.binning.frames(events, recipe.steps, sensor)[0], box

    return Samples(len(chosen), get, files=chosen + [boxes[path] for path in chosen])


def digits(recipe: Recipe, train: bool) -> Samples:
    """Returns N-MNIST digits at random places on a noisy canvas. The box holds the middle 90% of a
    digit's events along each axis, so it is computed, not drawn by a person."""
    chosen = _split(recipe, sorted(as_path(str(recipe.path)).rglob("*.bin")), train, 0.8)
    size = max(recipe.size, DIGIT)

    def get(index: int, epoch: int) -> Sample:
        rng = np.random.default_rng([int(train), index, epoch])
        digit = np.asarray(read_recording(chosen[index]))
        offset = rng.integers(size - DIGIT + 1, size=2)
        digit["x"] += offset[0]
        digit["y"] += offset[1]
        low, high = np.quantile([digit["x"], digit["y"]], [0.05, 0.95], axis=1)
        noise = np.empty(int(rng.uniform(0, DIGIT_NOISE) * size**2), EVENT)
        for key, top in ("t", digit["t"].max()), ("x", size), ("y", size), ("p", 2):
            noise[key] = rng.integers(top, size=len(noise))
        events = (
            np.sort(np.concatenate([digit, noise]), order="t")
            if recipe.bin_us
            else np.concatenate([digit, noise])
        )
        frames, _ = recipe.binning.frames(events, recipe.steps, (size, size))
        return frames, _scaled([*low, *high + 1], (size, size))

    return Samples(len(chosen), get, files=chosen)


def labelled(recipe: Recipe, train: bool) -> Samples:
    """Loads what a labels file names, just as `validate` takes it."""
    labels = read_labels(as_path(str(recipe.path)), recipe.metric)
    if labels.metric != recipe.metric:
        raise NeurodeployError(
            f"The {recipe.model} learns from the columns file,{','.join(COLUMNS[recipe.metric])}, "
            f"which {labels.path} lacks."
        )
    of_images = recipe.data != "recordings"
    if odd := [name for name in labels.rows if images.is_image(Path(name)) != of_images]:
        remedy = "This recipe takes images alone" if of_images else "Add --set coding=trainable"
        raise NeurodeployError(f"{labels.path} names {odd[0]}. {remedy}, or choose another recipe.")
    is_box = recipe.model == "localizer"
    read = replace(recipe, data="images", coding="trainable") if of_images else recipe
    intake = Intake(read.frame, read.settings, is_box, recipe.reading or ReadOptions())
    data = from_labels(labels, intake, "train" if train or recipe.tuning else "test")
    order = sorted(data.indices, key=data.names.__getitem__) if is_box else data.indices
    if labels.splits:  # shuffled all the same, since train_samples takes the first ones
        chosen = _split(recipe, order, train or not recipe.tuning, 1)
    else:
        chosen = _split(recipe, order, train, 0.8 if is_box else 0.7)
    if of_images:
        samples = photographs(recipe, train, len(chosen), lambda index: data.get(chosen[index]))
    else:
        samples = Samples(
            len(chosen), lambda index, epoch: data.sample(chosen[index]), sensor=data.sensor
        )
    used = {
        labels.path.parent / name: [(row.values, row.split) for row in rows]
        for name, rows in labels.rows.items()
        if any(row.split in (None, "train") for row in rows)
    }
    return replace(samples, notes=tuple(data.remarks), files=list(used), labels=[*used.values()])
