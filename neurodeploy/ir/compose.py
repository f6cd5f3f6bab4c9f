"""Folding two linear maps into one, in the most compact form that is exact."""

from dataclasses import replace

import numpy as np

from neurodeploy.ir.graph import compact
from neurodeploy.ir.synapses import Conv, Dense, OneToOne, Sparse, Synapses, Window

MAX_FOLDED = 2**25  # synapses; a larger product is better left as two layers


def compose(outer: Synapses, inner: Synapses) -> Synapses | None:
    """Returns the map outer(inner(x)), or None where it would be too large."""
    if isinstance(inner, OneToOne) and (folded := _scale_inputs(outer, inner.weight)):
        return folded
    if isinstance(outer, OneToOne) and (folded := _scale_outputs(inner, outer.weight)):
        return folded
    if isinstance(outer, Conv) and isinstance(inner, Conv) and (folded := _merge(outer, inner)):
        return folded
    if isinstance(outer, Dense) or isinstance(inner, Dense):
        if outer.size_out * inner.size_in > max(MAX_FOLDED, outer.weight.size, inner.weight.size):
            return None
        if isinstance(inner, Dense):
            return Dense(outer.apply(inner.weight.T).T)
        return Dense(outer.weight @ inner.matrix()) if _count(inner) <= MAX_FOLDED else None
    fan_in = min(_count(outer) / outer.size_out * _count(inner) / inner.size_out, inner.size_in)
    if max(fan_in * outer.size_out, _count(outer), _count(inner)) > MAX_FOLDED:
        return None
    return Sparse.of(outer.matrix() @ inner.matrix())


def add(one: Synapses, other: Synapses) -> Synapses | None:
    """Returns the map one(x) + other(x), where both have the same wiring."""
    alike = type(one) is type(other) and one.weight.shape == other.weight.shape
    if not alike or isinstance(one, Sparse):
        return None
    if getattr(one, "window", None) != getattr(other, "window", None):
        return None
    return replace(one, weight=one.weight + other.weight)


def _count(synapses: Synapses) -> int:
    return int(synapses.totals(synapses.weight != 0).sum())


def _scale_inputs(synapses: Synapses, gain: np.ndarray) -> Synapses | None:
    if (gain == 1).all():
        return synapses
    if isinstance(synapses, Sparse):
        return replace(synapses, weight=synapses.weight * gain[synapses.columns])
    if not isinstance(synapses, Conv):
        return replace(synapses, weight=synapses.weight * gain)
    channels, weight = synapses.window.image[0], synapses.weight
    if len(compact(gain, synapses.window.image)) > channels:
        return None
    by_group = gain[:: len(gain) // channels].reshape(synapses.groups, -1)
    by_output = by_group.repeat(len(weight) // synapses.groups, axis=0)
    return replace(synapses, weight=weight * by_output[:, :, None, None])


def _scale_outputs(synapses: Synapses, gain: np.ndarray) -> Synapses | None:
    weight = synapses.weight
    if (gain == 1).all():
        return synapses
    if isinstance(synapses, Sparse):
        return replace(synapses, weight=weight * gain[synapses.rows])
    if isinstance(synapses, Conv):
        if len(compact(gain, synapses.out_image)) > len(weight):
            return None
        gain = gain[:: len(gain) // len(weight)]
    return replace(synapses, weight=(weight.T * gain).T)


def _merge(outer: Conv, inner: Conv) -> Conv | None:
    """Returns two convolutions as one, where the outer padding is zeros of the inner input too."""
    first, second = inner.window, outer.window
    tiles = first.span == first.stride and first.padding == first.padding_after == (0, 0)
    unpadded = max(second.padding + second.padding_after) <= 0
    if second.image != inner.out_image or not (tiles or unpadded):
        return None
    kernel = tuple((second.span[i] - 1) * first.stride[i] + first.span[i] for i in (0, 1))
    shape = (len(outer.weight), first.image[0], *kernel)
    if np.prod(shape) > MAX_FOLDED:
        return None
    weight, near, far = np.zeros(shape), inner.plain().weight, outer.plain().weight
    for ky, kx in np.ndindex(*second.span):
        y, x = ky * first.stride[0], kx * first.stride[1]
        part = np.tensordot(far[:, :, ky, kx], near, axes=1)
        weight[:, :, y : y + first.span[0], x : x + first.span[1]] += part
    stride = tuple(first.stride[i] * second.stride[i] for i in (0, 1))
    padding = tuple(first.padding[i] + second.padding[i] * first.stride[i] for i in (0, 1))
    return Conv(weight, Window(first.image, kernel, stride, padding, (1, 1), second.out))
