"""Seeded pictures of one object, and the saccades that move a picture before a sensor."""

from math import isqrt

import numpy as np

from neurodeploy.ir import Array, Shape


def scene(seed: int | tuple[int, ...], size: int) -> tuple[Array, Array]:
    """Returns a square picture of a textured object on a gently varying ground, and its box."""
    rng = np.random.default_rng(seed)
    y, x = (np.indices((size, size), np.float32) + 0.5) / size

    def waves(count: int, cycles: float) -> Array:
        fx, fy, phase = rng.uniform(-1, 1, (3, count, 1, 1)).astype(np.float32)
        return np.sin(2 * np.pi * (cycles * (fx * x + fy * y) + phase)).sum(axis=0) / count**0.5

    half = rng.uniform(0.12, 0.4, 2)
    centre = rng.uniform(half, 1 - half)
    dx, dy = (x - centre[0]) / half[0], (y - centre[1]) / half[1]
    # From a diamond through an ellipse to a rectangle, with dents.
    power, lobes = rng.choice([1.2, 2, 2, 6]), rng.integers(2, 6)
    dents = rng.uniform(0, 0.15) * (1 + np.cos(lobes * np.arctan2(dy, dx) + rng.uniform(0, 7)))
    inside = np.abs(dx) ** power + np.abs(dy) ** power <= (1 - dents) ** power
    ground = rng.uniform(0.25, 0.75)
    tone = ground + np.sign(rng.uniform(0.25, 0.75) - ground) * rng.uniform(0.15, 0.4)
    texture = tone + rng.uniform(0.04, 0.2) * waves(4, rng.uniform(4, 14))
    image = np.where(inside, texture, ground + rng.uniform(0, 0.08) * waves(3, 3))
    rows, columns = np.flatnonzero(inside.any(axis=1)), np.flatnonzero(inside.any(axis=0))
    box = np.array([columns[0], rows[0], columns[-1] + 1, rows[-1] + 1], np.float32) / size
    return np.clip(image, 0.02, 1).astype(np.float32), box


def saccade(image: Array, steps: int, reach: float) -> Array:
    """Returns the image at steps + 1 places along a triangle that is `reach` pixels wide."""
    along = np.linspace(0, 3, steps + 1)
    dx, dy = (
        np.interp(along, range(4), corners) * reach for corners in ([0, 0.5, 1, 0], [0, 1, 0, 0])
    )

    def moved(values: Array, shift: float, axis: int) -> Array:
        whole, part = divmod(shift, 1)
        places = np.arange(values.shape[axis]) - int(whole)
        near, far = (values.take(places - extra, axis, mode="clip") for extra in (0, 1))
        return near + np.float32(part) * (far - near)

    return np.stack([moved(moved(image, x, -1), y, -2) for x, y in zip(dx, dy, strict=True)])


def typical_images(shape: Shape) -> Array:
    """Returns a few generated pictures. A flat input takes the pixels of a square one."""
    height, width = shape[-2:] if len(shape) > 1 else [isqrt(shape[0] - 1) + 1] * 2
    scenes = [scene(seed, max(height, width, 8))[0][:height, :width] for seed in range(15)]
    return np.stack([np.resize(each, shape) for each in [*scenes, np.ones(1, "f4")]])
