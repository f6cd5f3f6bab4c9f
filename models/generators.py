"""Seeded scenes, and a model of the DVS that watches them."""

from dataclasses import dataclass

import numpy as np

from neurodeploy.data.scenes import saccade, scene
from neurodeploy.events.arrays import EVENT, Size
from neurodeploy.ir import Array
from neurodeploy.support.jit import jit

BALL_SENSOR = (640, 480)
SACCADES_US = 300_000  # three of 100 ms, as N-MNIST and N-Caltech101 were recorded
MAX_BURST = 3  # events from one pixel in one step: the refractory period


@dataclass(frozen=True)
class Cameras:
    """The ranges from which a camera is drawn."""

    thresholds: tuple[float, float]
    noise_hz: float
    hot_pixels: int


CLEAN = Cameras((0.12, 0.3), 0.4, 3)
ATIS_LIKE = Cameras((0.06, 0.2), 0.8, 8)  # its frames are about as full as N-Caltech101's


@dataclass(frozen=True)
class Camera:
    """A pixel fires when its low-passed log intensity has moved by its contrast threshold."""

    sensor: Size
    threshold: float
    mismatch: float  # between pixels' thresholds, relative
    response: float  # the share of a change that the photoreceptor follows in one step
    noise_hz: float  # of each pixel
    hot_pixels: int
    hot_hz: float

    def watch(
        self, patches: Array, corners: Array, step_us: int, rng: np.random.Generator
    ) -> Array:
        """Returns the events of patches (steps + 1, rows, columns) of log intensity at `corners`.

        Each corner is (x, y). Outside the patches, the log intensity is 0.
        """
        width, height = self.sensor
        thresholds = self.threshold * np.exp(self.mismatch * rng.standard_normal((64, 64)))
        step, x, y, p = _sense(patches, corners, width, height, thresholds, self.response).T
        duration_us = (len(patches) - 1) * step_us
        stray = rng.poisson(self.noise_hz * width * height * duration_us / 1e6)
        hot = rng.integers(width * height, size=self.hot_pixels)
        hot = hot.repeat(rng.poisson(self.hot_hz * duration_us / 1e6, self.hot_pixels))
        pixels = np.concatenate([rng.integers(width * height, size=stray), hot])
        events = np.empty(len(step) + len(pixels), EVENT)
        times = step * np.int64(step_us) + rng.integers(step_us, size=len(step))
        events["t"] = np.concatenate([times, rng.integers(duration_us, size=len(pixels))])
        events["x"], events["y"] = np.append(x, pixels % width), np.append(y, pixels // width)
        events["p"] = np.append(p, rng.integers(2, size=len(pixels)))
        return events.take(np.argsort(events["t"], kind="stable"))


@jit
def _sense(
    patches: Array, corners: Array, width: int, height: int, thresholds: Array, response: float
) -> Array:
    seen, reported = np.zeros((2, height, width), np.float32)
    events, count = np.empty((2**16, 4), np.int32), 0
    for step in range(len(patches)):
        if count + MAX_BURST * patches[step].size > len(events):
            events = np.concatenate(
                (events, np.empty((len(events) + MAX_BURST * patches[step].size, 4), np.int32))
            )
        left, top = corners[step]
        for y in range(max(top, 0), min(top + patches.shape[1], height)):
            for x in range(max(left, 0), min(left + patches.shape[2], width)):
                level = patches[step, y - top, x - left]
                if step == 0:
                    seen[y, x] = reported[y, x] = level
                seen[y, x] += response * (level - seen[y, x])
                change, threshold = seen[y, x] - reported[y, x], thresholds[y & 63, x & 63]
                if abs(change) >= threshold:
                    crossed = int(abs(change) / threshold)
                    reported[y, x] += np.sign(change) * crossed * threshold
                    for _ in range(min(crossed, MAX_BURST)):
                        events[count] = step - 1, x, y, int(change > 0)
                        count += 1
    return events[:count]


def bouncing_ball(seed: int | tuple[int, ...], steps: int = 100) -> tuple[Array, Array]:
    """Returns events of 1 ms steps on a 640x480 sensor, and the centre (steps, 2) from 0 to 1."""
    rng = np.random.default_rng(seed)

    def log_uniform(low: float, high: float) -> float:
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    warm_up = 10  # steps that are dropped, so that the trail is there from the start
    size, radius = np.array(BALL_SENSOR, float), log_uniform(8, 36)
    angle, speed = rng.uniform(0, 2 * np.pi), log_uniform(0.4, 3)  # pixels a step
    place, velocity = rng.uniform(0, size), speed * np.array([np.cos(angle), np.sin(angle)])
    gravity, path = np.array([0, rng.uniform(0, 0.004)]), []
    for _ in range(warm_up + steps + 1):
        path.append(place)
        velocity = np.where(
            ((place < 0) & (velocity < 0)) | ((place > size) & (velocity > 0)),
            -velocity,
            velocity + gravity,
        )
        place = place + velocity
    centres = np.array(path)
    camera = Camera(
        BALL_SENSOR,
        threshold=0.2,
        mismatch=0.2,
        response=rng.uniform(0.15, 0.9),
        noise_hz=log_uniform(0.001, 0.1),
        hot_pixels=int(rng.integers(4)),
        hot_hz=log_uniform(50, 2000),
    )
    reach = int(radius + 4 + 6 * speed)
    corners = np.floor(centres).astype(np.int64) - reach
    contrast = rng.choice([-1, 1]) * log_uniform(0.35, 1.4)
    patches = _draw_ball(centres - corners, 2 * reach + 1, radius, contrast, rng.uniform(0, 0.9))
    events = camera.watch(patches, corners, 1000, rng)
    events["t"] -= 1000 * warm_up
    middle = (centres[warm_up:-1] + centres[warm_up + 1 :]) / 2
    return events[np.searchsorted(events["t"], 0) :], (middle / size).astype(np.float32)


@jit
def _draw_ball(centres: Array, side: int, radius: float, contrast: float, shading: float) -> Array:
    patches = np.zeros((len(centres), side, side), np.float32)
    for step, (cx, cy) in enumerate(centres):
        for y in range(int(cy - radius - 1), int(cy + radius + 2)):
            for x in range(int(cx - radius - 1), int(cx + radius + 2)):
                distance = np.sqrt((x + 0.5 - cx) ** 2 + (y + 0.5 - cy) ** 2)
                cover = min(max(radius + 0.5 - distance, 0), 1)
                patches[step, y, x] = (
                    contrast * cover * (1 - shading * (distance / radius) ** 2 / 2)
                )
    return patches


def scene_events(seed: int | tuple[int, ...], size: int) -> tuple[Array, Array]:
    return film(*scene(seed, size), CLEAN, np.random.default_rng([*np.atleast_1d(seed), 1]))


def film(
    image: Array, box: Array, cameras: Cameras, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Films a square picture under three saccades. Returns events, and the box at mid-path."""
    size, steps = len(image), 12
    reach = size / 32
    camera = Camera(
        (size, size),
        threshold=rng.uniform(*cameras.thresholds),
        mismatch=0.15,
        response=0.9,
        noise_hz=rng.uniform(0, cameras.noise_hz),
        hot_pixels=int(rng.integers(cameras.hot_pixels + 1)),
        hot_hz=100,
    )
    patches = np.log(saccade(image, steps, reach) + 0.05)
    events = camera.watch(patches, np.zeros((steps + 1, 2), np.int64), SACCADES_US // steps, rng)
    return events, np.minimum(box + np.float32(reach / size / 2), 1)
