"""Handlers for PyTorch's pools, and for its sums and maxima over neurons or over time."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from neurodeploy.frontend import shaping
from neurodeploy.frontend.torch.problems import Mixed, Unsupported
from neurodeploy.frontend.torch.trace.handlers.bounds import clamp
from neurodeploy.frontend.torch.trace.handlers.elementwise import add, affine
from neurodeploy.frontend.torch.trace.handlers.layers import linear, per_axis, planes
from neurodeploy.frontend.torch.trace.handlers.torch_call import Numbers, TorchCall
from neurodeploy.frontend.torch.trace.values import Frame, Traced, Value
from neurodeploy.ir import Host, Shape, Window

SETTLED = 3  # the step from which a model's arithmetic no longer depends on its initial state

# Pooling. The result's own size settles ceil_mode.


def _pool(
    call: TorchCall,
    kind: Traced,
    input: Tensor,
    kernel: Shape,
    stride: Shape,
    padding: Shape,
    dilation: Any = None,
    gain: Any = 1.0,
) -> Numbers:
    axes = len(kernel)
    plane, out = tuple(input.shape[-axes:]), tuple(call.result.shape[-axes:])

    def pair(values: Shape, height: int = 1) -> Shape:
        return (height,) * (2 - axes) + values

    def compute(frame: Frame) -> Value:
        channels = frame.values[0].size // prod(plane)
        steps = (pair(kernel), pair(stride), pair(padding, 0), pair(per_axis(dilation or 1, axes)))
        window = Window((channels, *pair(plane)), *steps, pair(out))
        value = call.ledger.add(kind, frame.values, window, (channels, *out))
        return call.ledger.scaled(
            value, np.tile(np.ravel(gain), channels) if np.ndim(gain) else np.array([gain])
        )

    return call.ledger.map([input], prod(plane), compute)


def _max_pool(
    call: TorchCall,
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    *rest: Any,
    axes: int,
    **named: Any,
) -> Numbers:
    geometry = (per_axis(each, axes) for each in (kernel_size, stride or kernel_size, padding))
    return _pool(call, "maximum", input, *geometry, dilation)  # type: ignore[call-arg]


def _average_pool(
    call: TorchCall,
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    *rest: Any,
    axes: int,
    **named: Any,
) -> Numbers:
    kernel, stride, padding = (
        per_axis(each, axes) for each in (kernel_size, stride or kernel_size, padding)
    )
    # Each window's divisor, whatever the options: pool a plane of ones, and count its inputs.
    ones = torch.ones(1, *input.shape[-axes:], dtype=torch.float64)
    pool = getattr(torch.nn.functional, f"avg_pool{axes}d")
    averages = pool(ones, kernel, stride, padding, *rest, **named)[0].numpy()
    window = replace(
        shaping.window(ones.shape, kernel, stride, padding)[0], out=(1, *averages.shape)[-2:]
    )
    counts = sum(read for _, _, read in window.taps(ones.numpy()))
    gain = averages / np.reshape(counts, averages.shape)
    gain = gain.flat[0] if np.ptp(gain) < 1e-12 else gain
    return _pool(call, "pool", input, kernel, stride, padding, gain=gain)


def _adaptive_pool(
    call: TorchCall, input: Tensor, *rest: Any, kind: Traced, axes: int, **named: Any
) -> Numbers:
    plane, out = input.shape[-axes:], call.result.shape[-axes:]
    if out == (1,):  # the axis may be time
        return _reduce(call, input, -1, kind="mean" if kind == "pool" else "max")
    edges = [
        (np.arange(m) * n // m, -(-(np.arange(m) + 1) * n // m))
        for n, m in zip(plane, out, strict=True)
    ]
    stride = tuple(int(start[1]) if len(start) > 1 else 1 for start, _ in edges)
    kernel = tuple(int(stop[0]) for _, stop in edges)
    regular = all(
        (start == np.arange(len(start)) * s).all() and (stop - start == k).all() and s > 0
        for (start, stop), s, k in zip(edges, stride, kernel, strict=True)
    )
    if regular:
        gain = 1 / prod(kernel) if kind == "pool" else 1.0
        return _pool(call, kind, input, kernel, stride, (0,) * axes, gain=gain)
    if kind == "maximum":
        raise Unsupported("takes maxima over windows of unequal size. Use MaxPool")
    matrix: Any = np.ones((1, 1))
    for length, (start, stop) in zip(plane, edges, strict=True):
        inside = (start[:, None] <= np.arange(length)) & (np.arange(length) < stop[:, None])
        matrix = np.kron(matrix, inside / (stop - start)[:, None])
    return linear(call, call.view(input, "flatten", -axes), torch.from_numpy(matrix), work=0)


def _pool3d(
    call: TorchCall,
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    *rest: Any,
    name: str,
    **named: Any,
) -> Numbers:
    axis, geometry = planes(call, input, kernel_size, stride or kernel_size, padding)
    return call.moved(input, axis, 0, lambda ops, x: ROWS[name](ops, x, *geometry, *rest, **named))


def adaptive_avg_pool3d(call: TorchCall, input: Tensor, output_size: Any) -> Numbers:
    if call.result.shape[-3:] == (1, 1, 1):
        return _reduce(call, input, (-3, -2, -1), kind="mean")
    if call.result.shape[-3] != input.shape[-3]:
        raise Unsupported("pools over three axes. Use a mean, or pool over two")
    return _adaptive_pool(call, input, kind="pool", axes=2)


def lp_pool2d(
    call: TorchCall,
    input: Tensor,
    norm_type: float,
    kernel_size: Any,
    stride: Any = None,
    ceil_mode: bool = False,
) -> Numbers:
    if norm_type != 1:
        raise Unsupported("pools with a power. Use norm_type=1, which sums, or AvgPool2d")
    return _pool(
        call, "pool", input, per_axis(kernel_size, 2), per_axis(stride or kernel_size, 2), (0, 0)
    )


def pad(
    call: TorchCall, input: Tensor, pad: Shape, mode: str = "constant", value: float | None = None
) -> Numbers:
    axes = range(-len(pad) // 2, 0)
    is_plain = mode == "constant" and not value and len(pad) <= 4 and min(pad) >= 0
    if is_plain and not any(call.is_time(input, axis) for axis in axes):  # where it is a delay
        with suppress(Mixed):
            return _pool(
                call, "pool", input, (1,) * len(axes), (1,) * len(axes), tuple(pad[::2][::-1])
            )
    fill = -1 if mode == "constant" else None
    return torch.nn.functional.pad(call.ledger.twin(input).double(), pad, mode, fill).long().numpy()


def interpolate(call: TorchCall, input: Tensor, *rest: Any, **named: Any) -> Numbers:
    if not named.get("mode", "nearest").startswith("nearest"):
        raise Unsupported("interpolates between neurons. Use mode='nearest'")
    twin = call.ledger.twin(input).double()
    return torch.nn.functional.interpolate(twin, *rest, **named).long().numpy()


# Sums over axes, and readouts.


def on_host(call: TorchCall, input: Tensor, readout: Host, width: int = 1) -> Numbers:
    return call.ledger.map(
        [input], width, lambda f: call.ledger.add("readout", f.values, readout, f.shape)
    )


def cumsum(call: TorchCall, input: Tensor, dim: int, *, dtype: Any = None) -> Numbers:
    if call.time_span(input, dim) != 0:
        raise Unsupported("takes a running sum across neurons, or of only some of the steps")
    return on_host(call, input, Host("sum"))


def _softmax(
    call: TorchCall, input: Tensor, dim: int | None = None, *, kind: Any, **ignored: Any
) -> Numbers:
    dim = int(input.ndim not in (0, 1, 3)) if dim is None else dim  # PyTorch's old default
    if call.time_span(input, dim) is not None:
        raise Mixed
    rows = call.view(input, "movedim", dim, -1)
    frame = call.ledger.frames([rows], rows.shape[-1])[0][-1]
    if call.ledger.frames([input], 1)[0][-1].shape != frame.shape:
        raise Unsupported(f"takes a {kind} over another axis than a step's last. Move it there")
    return call.moved(input, dim, -1, lambda ops, x: on_host(ops, x, Host(kind), x.shape[-1]))


def _is_tapped(call: TorchCall, input: Tensor, axis: int) -> bool:
    """Returns whether an axis is a line of past steps, each with weights of its own."""
    if not call.is_time(input, axis):
        return False
    steps, gains = call.ledger.along(input, axis)[0], defaultdict(set)
    for value in call.ledger.origins([input]):
        if value.operation == "scale" and value.step >= SETTLED:
            gains[value.step].add(value.detail.tobytes())
    is_weighted = len(set(map(frozenset, gains.values()))) > 1
    return is_weighted or bool((np.diff(steps[steps >= 0]) == -1).all())


def _reduce(
    call: TorchCall,
    input: Tensor,
    dim: Any = None,
    keepdim: bool = False,
    *,
    kind: Any,
    axis: Any = None,
    **ignored: Any,
) -> Numbers:
    dims = (
        np.arange(input.ndim)
        if dim is None and axis is None
        else np.ravel(axis if dim is None else dim)
    )
    axes = sorted(int(each) % input.ndim for each in dims)
    if kind != "max" and len(axes) == 1 and _is_tapped(call, input, axes[0]):
        taps = [call.view(input, "narrow", axes[0], k, 1) for k in range(input.shape[axes[0]])]
        ops, total = replace(call, result=taps[0]), None
        for tap in filter(call.is_signal, taps):
            total = tap if total is None else ops.stand_in(add(ops, total, tap))
        assert total is not None
        return affine(ops, total, 1 / len(taps) if kind == "mean" else 1.0)
    for each, steps in [(each, call.time_span(input, each)) for each in axes]:
        if steps is not None:  # the last step stands for all: `check` shows that it may
            last_step = call.view(input, "narrow", each, -1, 1)
            input = call.stand_in(on_host(call, last_step, Host(kind, steps)), last_step)
    count = prod(input.shape[each] for each in axes)
    if count == 1:
        return call.ledger.held(input)
    last = tuple(range(-len(axes), 0))
    rows = call.view(call.view(input, "movedim", axes, last), "flatten", last[0])
    pooling = replace(call, result=rows[..., :1])
    gain = 1 / count if kind == "mean" else 1.0
    return _pool(
        pooling, "maximum" if kind == "max" else "pool", rows, (count,), (1,), (0,), gain=gain
    )


def largest(call: TorchCall, input: Tensor, dim: Any = None, *rest: Any, **named: Any) -> Numbers:
    if isinstance(other := named.get("other", dim), Tensor):
        return maximum(call, input, other)
    return _reduce(call, input, dim, *rest, kind="max", **named)


def maximum(call: TorchCall, input: Tensor, other: Tensor) -> Numbers:
    """Handles `peak = maximum(peak, now)`, from the first step or from minus infinity."""
    signals = [each for each in (input, other) if call.ledger.depends(each)]
    if len(signals) == 1:
        floor = other if signals[0] is input else input
        if torch.isneginf(floor).all():
            return call.ledger.held(signals[0])
        return clamp(call, signals[0], floor, function="maximum")

    def compute(frame: Frame) -> Value:
        peak, now = sorted(frame.values, key=lambda value: value.step)
        if peak.step != now.step - 1:
            raise Unsupported("takes the maximum of two signals. Stack them, and use MaxPool")
        return call.ledger.add("readout", [now], Host("max"), frame.shape)

    return call.ledger.map(signals, 1, compute)


ROWS: dict[str, Any] = {
    **{each.__name__: each for each in (adaptive_avg_pool3d, lp_pool2d, pad, interpolate)},
    **{each.__name__: each for each in (cumsum, maximum)},
    **{f"max_pool{n}d": partial(_max_pool, axes=n) for n in (1, 2)},
    **{f"avg_pool{n}d": partial(_average_pool, axes=n) for n in (1, 2)},
    **{f"adaptive_avg_pool{n}d": partial(_adaptive_pool, kind="pool", axes=n) for n in (1, 2)},
    **{f"adaptive_max_pool{n}d": partial(_adaptive_pool, kind="maximum", axes=n) for n in (1, 2)},
    **{f"{kind}_pool3d": partial(_pool3d, name=f"{kind}_pool2d") for kind in ("max", "avg")},
    **{kind: partial(_softmax, kind=kind) for kind in ("softmax", "log_softmax")},
    **{kind: partial(_reduce, kind=kind) for kind in ("sum", "mean")},
    "amax": partial(_reduce, kind="max"),
    "max": largest,
}
