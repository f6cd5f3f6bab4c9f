"""How much work a linear map takes."""

from dataclasses import replace
from math import prod

import numpy as np

from neurodeploy.ir.synapses import Array, Conv, Dense, OneToOne, Synapses


def dense_operations(synapses: Synapses) -> int:
    """Returns the multiply-accumulates for one frame, with zeros and padding counted."""
    return synapses.weight.size * (prod(synapses.window.out) if isinstance(synapses, Conv) else 1)


def fan_out(synapses: Synapses) -> Array:
    """Returns, for each input, the number of nonzero weights that it meets."""
    present = synapses.weight != 0
    if isinstance(synapses, Dense):
        counts = present.sum(axis=0)
    elif isinstance(synapses, OneToOne):
        counts = present
    elif isinstance(synapses, Conv):
        window = synapses.window
        by_group = present.reshape(synapses.groups, -1, *present.shape[1:]).sum(axis=1)
        by_tap = by_group.reshape(window.image[0], -1)
        pixels = np.arange(prod(window.image[1:]))
        plane = replace(window, image=(1, *window.image[1:]))
        reads = [np.isin(pixels, read) for _, _, read in plane.taps(pixels, fill=-1)]
        counts = by_tap.astype(float) @ np.array(reads, float)
    else:
        counts = np.bincount(synapses.columns, present, synapses.size_in)
    return counts.ravel().astype(np.int32)


def sizes(synapses: Synapses) -> tuple[int, int, int]:
    """Returns the number of weights, of their zeros, and of synapses, which padding has none of."""
    count = connected = synapses.weight.size
    if isinstance(synapses, Conv):
        connected = int(fan_out(replace(synapses, weight=np.ones_like(synapses.weight))).sum())
    return count, count - int(np.count_nonzero(synapses.weight)), connected
