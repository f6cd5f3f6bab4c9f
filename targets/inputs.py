"""What an export is fed: in words for its user, and as a sample for its self-test."""

import numpy as np

from neurodeploy.data.codings import SACCADE_REACH, TTFS_FIRST, TTFS_LAST
from neurodeploy.data.settings import Settings
from neurodeploy.ir import Array, Graph
from neurodeploy.sim.engine import Engine
from neurodeploy.support.wording import shape_text

STEPS = 16  # of a sample, beyond the delays
VALUES = 10_000  # in a sample's inputs or outputs, so that the test fits beside the network
CODINGS = {
    "trainable": "Feed the image itself, from 0 to 1, in every step.",
    "rate": "In each step, feed 1 to a pixel with the probability of its value, from 0 to 1.",
    "phase": "In step t, feed bit 7 - t % 8 of round(255 * pixel), divided by 2^(1 + t % 8).",
    "ttfs": (
        "Feed 1 to each pixel p over 0.01 once: in step floor(steps * (log(p / (p - 0.01)) - "
        f"{TTFS_FIRST:.7f}) / {TTFS_LAST - TTFS_FIRST:.7f}), or at the latest in the last."
    ),
    "saccades": (
        f"Move the image along a triangle, by {SACCADE_REACH:g} of its width, and feed 1 to each "
        "pixel that has grown by 0.1 or more since the step before."
    ),
}


def feeding(settings: Settings) -> list[str]:
    """Returns in words what the steps of a sample hold, where the program knows."""
    if settings.coding:
        return [f"The input has the coding '{settings.coding}'. {CODINGS[settings.coding]}"]
    if settings.static:
        return [f"Feed a sample's input again in each of its {settings.steps} steps."]
    if not (binning := settings.binning):
        return []
    what = "1 where any event fell" if binning.binary else "the count of the events"
    span = f"in {binning.bin_us} us" if binning.bin_us else "in an equal part of the sample"
    channels = "Channel 0 has OFF events, and 1 has ON." * (binning.frame[0] == 2)
    taken = "both polarities" if binning.polarity == "both" else f"only {binning.polarity.upper()}"
    frame = f"(channel, y, x) of {shape_text(binning.frame)}"
    return [f"A step is a frame {frame}, with {what} {span}. {channels or f'It has {taken}.'}"]


def feeding_notes(settings: Settings) -> list[str]:
    lacks_bin = settings.binning and not settings.binning.bin_us
    remedy = "To bin raw events on the device, compile with --bin, such as --bin 1ms."
    return [*feeding(settings), *[remedy] * bool(lacks_bin)]


def lively_input(graph: Graph, engine: Engine) -> tuple[Array, list[Array], float]:
    """Returns two samples, to test the reset between them, dense enough to vary every output."""
    node, rng = graph.input, np.random.default_rng(0)
    watch = [output.source for output in graph.outputs]
    wanted = STEPS + min(sum(projection.longest for _, projection in graph.projections()), 200)
    unit = max(node.limit // 16, 1) if node.scale else 1
    for density, level in (0.02, 1), (0.1, 2), (0.3, 4), (0.5, 15):
        values = max(node.size * density, sum(graph.by_name[name].size for name in watch))
        shape = (2, int(np.clip(VALUES / values, 2, wanted)), node.size)
        x = rng.integers(1, min(level * unit, node.limit) + 1, shape)
        x *= rng.random(shape) < density
        x[0, 0, 0] = 1  # C has no empty array
        signals = engine.run(x / (node.scale or 1), watch).signals
        if all((signal[0] != signal[1]).any() for signal in signals):
            break
    return x, signals, density
