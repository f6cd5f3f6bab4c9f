"""Further scenes from a few recordings: each sample's frames are moved and bent at random."""

from dataclasses import replace

import numpy as np

from neurodeploy.data.batches import Data
from neurodeploy.ir import Array

BEND, SHIFT = 0.15, 0.07  # at full strength: the deviations of the map, and of its offset


def warped(data: Data, seed: int) -> Data:
    """Returns binned events with a new map at each reading, and other input as it is.

    What leaves a frame comes back on its other side, so that about as many events remain. A tracker
    must follow its object anywhere, so half of its samples are moved across the whole frame.
    """
    intake, rng = data.intake, np.random.default_rng(seed)
    if not (binning := intake.settings.binning) or intake.settings.coding:
        return data
    size = np.array(binning.frame[1:])[:, None]
    places = np.indices(binning.frame[1:]).reshape(2, -1) / size - 0.5

    def warp(x: Array, index: int) -> Array:
        strength = rng.random()
        moved = places + strength * (rng.normal(0, BEND, (2, 2)) @ places)
        moved += strength * rng.normal(0, SHIFT, (2, 1))
        if intake.is_tracker and rng.random() < 0.5:
            moved += rng.random((2, 1))
        rows, columns = np.rint((moved + 0.5) * size).astype(int) % size
        return x.reshape(-1, size.prod()).take(rows * size[1] + columns, axis=1).reshape(x.shape)

    return data.with_intake(replace(intake, corrupt_frames=warp))
