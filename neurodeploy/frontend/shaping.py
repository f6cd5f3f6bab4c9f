"""Layers as PyTorch and NIR state them, fitted to the shape of their input."""

from math import prod

import numpy as np
from scipy.linalg import block_diag

from neurodeploy.ir import Array, Conv, Dense, OneToOne, Shape, Sparse, Synapses, Window
from neurodeploy.ir.verify import MAX_NEURONS, MAX_SYNAPSES


class Mismatch(Exception):
    """A layer does not fit its input. The message completes the sentence "The layer ..."."""


def dense(weight: Array, shape: Shape) -> tuple[Synapses, Shape]:
    """Returns the synapses and the shape of a matrix on the input, its last axis, or each row."""
    if weight.ndim < 2:
        raise Mismatch(f"has weights of shape {weight.shape}, which are no matrix")
    *stack, size_out, size_in = weight.shape
    if prod(stack) == 1 and size_in == prod(shape):
        return Dense(weight.reshape(size_out, size_in)), (size_out,)
    rows = prod(shape[:-1])
    if shape[-1] != size_in or prod(stack) not in (1, rows):
        raise Mismatch(f"has weights of shape {weight.shape}, but its input has shape {shape}")
    if rows * size_out * size_in > MAX_SYNAPSES // 8:
        raise Mismatch(f"repeats a {weight.shape} matrix {rows:,} times, which is too many")
    row, out, within = np.indices((rows, size_out, size_in)).reshape(3, -1)
    weights = np.broadcast_to(weight.reshape(-1, size_out, size_in), (rows, size_out, size_in))
    sizes = rows * size_in, rows * size_out
    listed = Sparse(weights.ravel(), row * size_out + out, row * size_in + within, *sizes)
    return listed, (*shape[:-1], size_out)


def window(
    shape: Shape, kernel: Shape, stride: Shape, padding: Shape | str, dilation: Shape | None = None
) -> tuple[Window, Shape]:
    """Returns a window over one or two axes, and the output's size along them."""
    axes = len(kernel)
    if len(shape) < axes or prod(shape[: -axes - 1]) != 1:
        raise Mismatch(f"slides over {axes} axes, but its input has shape {shape}")
    if padding == "same" and max(stride) > 1:
        raise Mismatch("has padding 'same' with a stride, which frameworks place differently")

    def pair(values: Shape, height: int = 1) -> Shape:
        return (height,) * (2 - axes) + tuple(values)

    image = (prod(shape[:-axes]), *pair(shape[-axes:]))
    padding = padding if isinstance(padding, str) else pair(padding, 0)
    found = Window.over(image, pair(kernel), pair(stride), padding, pair(dilation or (1,) * axes))
    if min(found.out) < 1 or image[0] * max(prod(found.out), prod(found.span)) > MAX_NEURONS:
        raise Mismatch(f"has a {kernel} kernel that does not fit its input of shape {shape}")
    return found, found.out[-axes:]


def convolution(
    weight: Array, shape: Shape, stride: Shape, padding: Shape | str, dilation: Shape, groups: int
) -> tuple[Conv, Shape]:
    if weight.ndim != len(stride) + 2:
        raise Mismatch(f"has weights of shape {weight.shape}, not {len(stride) + 2} axes")
    found, out = window(shape, weight.shape[2:], stride, padding, dilation)
    if found.image[0] != weight.shape[1] * groups or len(weight) % groups:
        raise Mismatch(
            f"has weights of shape {weight.shape} in {groups} groups, but its input has shape "
            f"{shape}"
        )
    return Conv(weight.reshape(*weight.shape[:2], *found.kernel), found), (len(weight), *out)


def taps(weight: Array, size: int, dilation: int, groups: int) -> dict[int, Synapses]:
    """Returns the synapses for each delay of a convolution along time, over `size` inputs."""
    outputs, inputs, length = len(weight), weight.shape[1] * groups, weight.shape[2]
    found: dict[int, Synapses] = {}
    for tap in map(int, np.flatnonzero(weight.any(axis=(0, 1)))):
        if groups == outputs == inputs:
            synapses: Synapses = OneToOne(np.tile(weight[:, 0, tap], size // inputs))
        else:
            matrix = block_diag(*np.split(weight[..., tap], groups))
            synapses = dense(matrix, (size // inputs, inputs))[0]
        found[(length - 1 - tap) * dilation] = synapses
    return found
