"""Labelled data on disk. Each function is named after the `data` of a recipe."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from neurodeploy.data import images
from neurodeploy.data.labels import read_labels
from neurodeploy.errors import NeurodeployError, missing_extra
from neurodeploy.events.arrays import EVENT, as_events
from neurodeploy.events.reading import load_recording
from neurodeploy.files import reading
from neurodeploy.ir import Array
from neurodeploy.models.recipe import Recipe
from neurodeploy.models.samples import Sample, Samples, coded

Item = TypeVar("Item")
DIGIT = 34  # pixels
DIGIT_NOISE = 0.15  # events for each pixel of the canvas, at most


def _split(items: Sequence[Item], train: bool, share: float) -> list[Item]:
    """The papers give their splits' sizes but not their members, so this is a seeded shuffle."""
    order = np.random.default_rng(0).permutation(len(items))
    return [items[index] for index in np.split(order, [round(share * len(items))])[not train]]


def _scaled(box: Any, size: tuple[int, int]) -> Array:
    return (np.array(box) / (size * 2)).astype(np.float32)


def pets(recipe: Recipe, train: bool) -> Samples:
    """Oxford-IIIT-Pet: whole-body boxes from its trimaps, or else its XML files' head boxes."""
    folder = Path(str(recipe.path))
    trimaps = {p.stem: p for p in folder.rglob("trimaps/*.png") if not p.name.startswith(".")}
    found: Sequence[tuple[Path, Array | None]] = images.with_boxes(folder)
    if trimaps:
        found = [(path, None) for path in sorted(folder.rglob("*.jpg")) if path.stem in trimaps]
    chosen = _split(found, train, 6000 / 7300)

    def picture(index: int) -> Sample:
        path, box = chosen[index]
        return images.load_image(path, recipe.frame), _body(
            trimaps[path.stem]
        ) if box is None else box

    return coded(recipe, len(chosen), picture)


def _body(path: Path) -> Array:
    from PIL import Image

    with reading(path, "a trimap"), Image.open(path) as trimap:
        animal = Image.fromarray(np.asarray(trimap) != 2)  # 2 is the background
        return _scaled(animal.getbbox() or (0, 0, *trimap.size), trimap.size)


def ncaltech101(recipe: Recipe, train: bool) -> Samples:
    """The classes with 100 samples or more. Needs Caltech101_annotations beside the recordings."""
    with missing_extra("data"):
        import tonic

    root = Path(str(recipe.path))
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
    chosen = _split(files, train, 2035 / 2644)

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

    return Samples(len(chosen), get)


def digits(recipe: Recipe, train: bool) -> Samples:
    """N-MNIST digits at random places on a noisy canvas. The box holds the middle 90% of a digit's
    events along each axis, so it is computed, not drawn by a person."""
    chosen = _split(sorted(Path(str(recipe.path)).rglob("*.bin")), train, 0.8)
    size = max(recipe.size, DIGIT)

    def get(index: int, epoch: int) -> Sample:
        rng = np.random.default_rng([int(train), index, epoch])
        digit, _ = load_recording(chosen[index])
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

    return Samples(len(chosen), get)


def recordings(recipe: Recipe, train: bool) -> Samples:
    """The user's own, with a CSV of boxes or of positions over time: see docs/models.md."""
    path = Path(str(recipe.path))
    keys = ("t_us", "x", "y") if recipe.model == "regressor" else ("xmin", "ymin", "xmax", "ymax")
    labels = read_labels(path, keys)

    def load(name: str) -> tuple[Array, tuple[int, int]]:
        events, sensor = load_recording(path.parent / name)
        if not (sensor := sensor or recipe.sensor):
            raise NeurodeployError(
                f"{name} does not state its sensor's size. Add --set sensor=[640,480]."
            )
        return events, sensor

    if recipe.model == "localizer":
        chosen = _split(sorted(labels), train, 0.8)

        def get_box(index: int, epoch: int) -> Sample:
            events, sensor = load(chosen[index])
            frames, _ = recipe.binning.frames(events, recipe.steps, sensor)
            return frames, _scaled(labels[chosen[index]][0], sensor)

        return Samples(len(chosen), get_box)

    bin_us, windows = int(recipe.bin_us or 1), []
    for name, track in labels.items():
        (events, sensor), track = load(name), track[np.argsort(track[:, 0])]
        events, length = events[np.argsort(events["t"], kind="stable")], recipe.steps * bin_us
        first = -(-int(track[0, 0]) // bin_us) * bin_us
        for start in range(first, int(track[-1, 0]) - length + 1, length):
            low, high = np.searchsorted(events["t"], [start, start + length])
            middles = start + (np.arange(recipe.steps) + 0.5) * bin_us
            places = np.stack(
                [np.interp(middles, track[:, 0], track[:, axis]) for axis in (1, 2)], 1
            )
            windows.append((events[low:high], sensor, start, (places / sensor).astype(np.float32)))
    parts = _split(windows, train, 0.7)

    def get_track(index: int, epoch: int) -> Sample:
        events, sensor, start, places = parts[index]
        frames = np.zeros((recipe.steps, *recipe.frame), np.uint16)
        recipe.binning.count(
            events, sensor, frames.reshape(recipe.steps, -1), (start, bin_us, 1), 0
        )
        return frames, places

    return Samples(len(parts), get_track)
