"""Arrays as the kernels need them, and the order of a frame's values in them.

In memory a frame has its channels last, so that one input's weights to all channels lie side by
side. A node's `channels` says how its flat signal is cut; 1 leaves PyTorch's order as it is.
"""

from math import prod
from typing import Any

import numpy as np

from neurodeploy.ir import Array, Dense, Sparse

CACHE_LINE = 64  # bytes
_SLACK = 1024  # bytes behind every buffer, for vectors that run past its end


def buffer(shape: tuple[int, ...], dtype: Any) -> Array:
    """Returns zeros that start on a cache line and have slack behind them."""
    length = prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(length + CACHE_LINE + _SLACK, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + length].view(dtype).reshape(shape)


def aligned(values: Array, dtype: Any) -> Array:
    copy = buffer(values.shape, dtype)
    copy[...] = values
    return copy


def in_memory_order(values: Array, channels: int) -> Array:
    """Reorders the last axis from channels first to channels last."""
    return values.reshape(*values.shape[:-1], channels, -1).swapaxes(-1, -2).reshape(values.shape)


def memory_places(size: int, channels: int) -> Array:
    """Returns where each neuron lies in memory."""
    return in_memory_order(np.arange(size, dtype=np.int32), size // channels)


def dense_in_memory(synapses: Dense, source: int, target: int) -> Array:
    """Returns the weights (outputs, inputs), between frames with so many channels."""
    return in_memory_order(in_memory_order(synapses.weight, source).T, target).T


def by_source(synapses: Sparse, source: int, target: int) -> tuple[Array, Array, Array]:
    """Returns where each input's listed synapses start, their targets and their weights."""
    inputs = memory_places(synapses.size_in, source)[synapses.columns]
    order = np.argsort(inputs, kind="stable")
    starts = np.searchsorted(inputs[order], np.arange(synapses.size_in + 1))
    targets = memory_places(synapses.size_out, target)[synapses.rows[order]]
    return starts, targets, synapses.weight[order]


def same_layout(channels: int, other: int, size: int) -> bool:
    return channels == other or {channels, other} == {1, size}
