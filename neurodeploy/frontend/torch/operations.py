"""What PyTorch's pools and reductions mean. `elementwise` says how a handler works."""

from dataclasses import replace
from functools import partialmethod
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from neurodeploy.frontend import shaping
from neurodeploy.frontend.torch.elementwise import FLOOR, Numbers
from neurodeploy.frontend.torch.layers import Layers, per_axis
from neurodeploy.frontend.torch.problems import Mixed, Unsupported
from neurodeploy.frontend.torch.values import Frame, Value
from neurodeploy.ir import Host, Shape, Window


class Operations(Layers):
    """Every handler."""

    # Pooling. The result's own size settles ceil_mode.

    def _pool(
        self,
        kind: str,
        input: Tensor,
        kernel: Shape,
        stride: Shape,
        padding: Shape,
        dilation: Any = None,
        gain: Any = 1.0,
    ) -> Numbers:
        axes = len(kernel)
        plane, out = tuple(input.shape[-axes:]), tuple(self.result.shape[-axes:])

        def pair(values: Shape, height: int = 1) -> Shape:
            return (height,) * (2 - axes) + values

        def compute(frame: Frame) -> Value:
            channels = frame.values[0].size // prod(plane)
            steps = (
                pair(kernel),
                pair(stride),
                pair(padding, 0),
                pair(per_axis(dilation or 1, axes)),
            )
            window = Window((channels, *pair(plane)), *steps, pair(out))
            value = self.ledger.add(kind, frame.values, window, (channels, *out))
            return self.ledger.scaled(
                value, np.tile(np.ravel(gain), channels) if np.ndim(gain) else np.array([gain])
            )

        return self.ledger.map([input], prod(plane), compute)

    def _max_pool(
        self,
        axes: int,
        input: Tensor,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Numbers:
        geometry = (per_axis(each, axes) for each in (kernel_size, stride or kernel_size, padding))
        return self._pool("maximum", input, *geometry, dilation)  # type: ignore[call-arg]

    def _average_pool(
        self,
        axes: int,
        input: Tensor,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        *rest: Any,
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
        return self._pool("pool", input, kernel, stride, padding, gain=gain)

    def _adaptive_pool(
        self, kind: str, axes: int, input: Tensor, *rest: Any, **named: Any
    ) -> Numbers:
        plane, out = input.shape[-axes:], self.result.shape[-axes:]
        if out == (1,):  # the axis may be time
            return self._reduce("mean" if kind == "pool" else "max", input, -1)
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
            return self._pool(kind, input, kernel, stride, (0,) * axes, gain=gain)
        if kind == "maximum":
            raise Unsupported("takes maxima over windows of unequal size. Use MaxPool")
        matrix: Any = np.ones((1, 1))
        for length, (start, stop) in zip(plane, edges, strict=True):
            inside = (start[:, None] <= np.arange(length)) & (np.arange(length) < stop[:, None])
            matrix = np.kron(matrix, inside / (stop - start)[:, None])
        return self.on_linear(self._view(input, "flatten", -axes), torch.from_numpy(matrix), work=0)

    on_max_pool1d, on_max_pool2d = partialmethod(_max_pool, 1), partialmethod(_max_pool, 2)
    on_avg_pool1d, on_avg_pool2d = partialmethod(_average_pool, 1), partialmethod(_average_pool, 2)
    on_adaptive_avg_pool1d = partialmethod(_adaptive_pool, "pool", 1)
    on_adaptive_avg_pool2d = partialmethod(_adaptive_pool, "pool", 2)
    on_adaptive_max_pool1d = partialmethod(_adaptive_pool, "maximum", 1)
    on_adaptive_max_pool2d = partialmethod(_adaptive_pool, "maximum", 2)

    def _pool3d(
        self,
        name: str,
        input: Tensor,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        *rest: Any,
        **named: Any,
    ) -> Numbers:
        axis, geometry = self._planes(input, kernel_size, stride or kernel_size, padding)
        return self._moved(
            input, axis, 0, lambda ops, x: ops.handler(name)(x, *geometry, *rest, **named)
        )

    on_max_pool3d = partialmethod(_pool3d, "max_pool2d")
    on_avg_pool3d = partialmethod(_pool3d, "avg_pool2d")

    def on_adaptive_avg_pool3d(self, input: Tensor, output_size: Any) -> Numbers:
        if self.result.shape[-3:] == (1, 1, 1):
            return self.on_mean(input, (-3, -2, -1))
        if self.result.shape[-3] != input.shape[-3]:
            raise Unsupported("pools over three axes. Use a mean, or pool over two")
        return self._adaptive_pool("pool", 2, input)

    def on_lp_pool2d(
        self,
        input: Tensor,
        norm_type: float,
        kernel_size: Any,
        stride: Any = None,
        ceil_mode: bool = False,
    ) -> Numbers:
        if norm_type != 1:
            raise Unsupported("pools with a power. Use norm_type=1, which sums, or AvgPool2d")
        return self._pool(
            "pool", input, per_axis(kernel_size, 2), per_axis(stride or kernel_size, 2), (0, 0)
        )

    def on_pad(
        self, input: Tensor, pad: Shape, mode: str = "constant", value: float | None = None
    ) -> Numbers:
        if mode == "constant" and not value and len(pad) <= 4 and min(pad) >= 0:
            ones = (1,) * (len(pad) // 2)
            try:
                return self._pool("pool", input, ones, ones, tuple(pad[::2][::-1]))
            except Mixed:
                pass  # along time, where it is a delay
        fill = -1 if mode == "constant" else None
        return (
            torch.nn.functional.pad(self.ledger.twin(input).double(), pad, mode, fill)
            .long()
            .numpy()
        )

    def on_interpolate(self, input: Tensor, *rest: Any, **named: Any) -> Numbers:
        if not named.get("mode", "nearest").startswith("nearest"):
            raise Unsupported("interpolates between neurons. Use mode='nearest'")
        twin = self.ledger.twin(input).double()
        return torch.nn.functional.interpolate(twin, *rest, **named).long().numpy()

    # Sums over axes, and readouts.

    def _on_host(self, input: Tensor, readout: Host, width: int = 1) -> Numbers:
        return self.ledger.map(
            [input], width, lambda f: self.ledger.add("readout", f.values, readout, f.shape)
        )

    def on_cumsum(self, input: Tensor, dim: int, *, dtype: Any = None) -> Numbers:
        if self._window(input, dim) != 0:
            raise Unsupported("takes a running sum across neurons, or of only some of the steps")
        return self._on_host(input, Host("sum"))

    def _softmax(self, kind: Any, input: Tensor, dim: int | None = None, **ignored: Any) -> Numbers:
        dim = int(input.ndim not in (0, 1, 3)) if dim is None else dim  # PyTorch's old default
        if self._window(input, dim) is not None:
            raise Mixed
        rows = self._view(input, "movedim", dim, -1)
        frame = self.ledger.frames([rows], rows.shape[-1])[0][-1]
        if self.ledger.frames([input], 1)[0][-1].shape != frame.shape:
            raise Unsupported(f"takes a {kind} over another axis than a step's last. Move it there")
        return self._moved(input, dim, -1, lambda ops, x: ops._on_host(x, Host(kind), x.shape[-1]))

    on_softmax = partialmethod(_softmax, "softmax")
    on_log_softmax = partialmethod(_softmax, "log_softmax")

    def _reduce(
        self,
        kind: Any,
        input: Tensor,
        dim: Any = None,
        keepdim: bool = False,
        *,
        axis: Any = None,
        **ignored: Any,
    ) -> Numbers:
        dims = (
            np.arange(input.ndim)
            if dim is None and axis is None
            else np.ravel(axis if dim is None else dim)
        )
        axes = sorted(int(each) % input.ndim for each in dims)
        for each, steps in [(each, self._window(input, each)) for each in axes]:
            if steps is not None:  # the last step stands for all: `check` shows that it may
                last_step = self._view(input, "narrow", each, -1, 1)
                input = self._then(self._on_host(last_step, Host(kind, steps)), last_step)
        count = prod(input.shape[each] for each in axes)
        if count == 1:
            return self.ledger.held(input)
        last = tuple(range(-len(axes), 0))
        rows = self._view(self._view(input, "movedim", axes, last), "flatten", last[0])
        pooling = replace(self, result=rows[..., :1])
        gain = 1 / count if kind == "mean" else 1.0
        return pooling._pool(
            "maximum" if kind == "max" else "pool", rows, (count,), (1,), (0,), gain=gain
        )

    on_sum, on_mean = partialmethod(_reduce, "sum"), partialmethod(_reduce, "mean")
    on_amax = partialmethod(_reduce, "max")

    def on_max(self, input: Tensor, dim: Any = None, *rest: Any, **named: Any) -> Numbers:
        if isinstance(other := named.get("other", dim), Tensor):
            return self.on_maximum(input, other)
        return self.on_amax(input, dim, *rest, **named)

    def on_maximum(self, input: Tensor, other: Tensor) -> Numbers:
        """Only `peak = maximum(peak, now)`, from the first step or from minus infinity."""
        signals = [each for each in (input, other) if self.ledger.depends(each)]
        if len(signals) == 1:
            if not torch.isneginf(other if signals[0] is input else input).all():
                raise Unsupported(FLOOR)
            return self.ledger.held(signals[0])

        def compute(frame: Frame) -> Value:
            peak, now = sorted(frame.values, key=lambda value: value.step)
            if peak.step != now.step - 1:
                raise Unsupported("takes the maximum of two signals. Stack them, and use MaxPool")
            return self.ledger.add("readout", [now], Host("max"), frame.shape)

        return self.ledger.map(signals, 1, compute)
