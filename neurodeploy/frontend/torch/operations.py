"""What PyTorch's layers, pools and reductions mean. `elementwise` says how a handler works."""

from collections.abc import Callable
from dataclasses import replace
from functools import partialmethod
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from neurodeploy.frontend import shaping
from neurodeploy.frontend.torch.elementwise import FLOOR, Elementwise, Numbers
from neurodeploy.frontend.torch.provenance import Frame, Mixed, Pooled, Unsupported, Value, as_array
from neurodeploy.ir import Host, Shape, Window


class Operations(Elementwise):
    def on_batch_norm(
        self,
        input: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        training: bool = False,
        momentum: float = 0.1,
        eps: float = 1e-5,
    ) -> Numbers:
        if training or running_mean is None:
            raise Unsupported(
                "normalizes by the batch's own statistics. Train with track_running_stats=True"
            )
        gain = as_array(1 if weight is None else weight) / np.sqrt(as_array(running_var) + eps)
        shift = as_array(0 if bias is None else bias) - gain * as_array(running_mean)
        by_channel = (-1, *[1] * (input.ndim - 2))
        return self._affine(input, gain.reshape(by_channel), shift.reshape(by_channel))

    def on_dropout(
        self, input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
    ) -> Numbers:
        if training and p:
            raise Unsupported("drops at random even in eval mode. Pass training=self.training")
        return self.ledger.held(input)

    on_dropout1d = on_dropout2d = on_dropout3d = on_alpha_dropout = on_dropout

    # Weights.

    def on_linear(
        self, input: Tensor, weight: Tensor, bias: Tensor | None = None, work: int | None = None
    ) -> Numbers:
        """`work` counts the multiply-accumulates of a step, where the weights overstate them."""
        self._constant(weight, bias)
        weight = weight[None] if weight.ndim == 1 else weight

        def compute(frame: Frame) -> Value:
            rows = frame.values[0].size // weight.shape[1]
            kept = frame.shape[:-1] if frame.shape[-1:] == weight.shape[1:] else (rows,)
            return self.ledger.add(
                "dense", frame.values, (weight, bias, work), (*kept, len(weight))
            )

        return self.ledger.map([input], input.shape[-1], compute)

    def on_matmul(self, input: Tensor, other: Tensor) -> Numbers:
        if not self._tracked(input) and input.ndim == 2 <= other.ndim:
            return self._linear_along(other, -2, input)
        if not self._tracked(input) or other.ndim > 2:
            raise Unsupported("multiplies matrices in an unknown way. Write it as signal @ weight")
        self._constant(other)
        return self.on_linear(input, other.t())

    on_mm = on_matmul

    def _linear_along(
        self, input: Tensor, axis: int, weight: Tensor, bias: Tensor | None = None
    ) -> Numbers:
        return self._moved(input, axis, -1, lambda ops, rows: ops.on_linear(rows, weight, bias))

    def _moved(
        self, input: Tensor, axis: int, to: int, handle: Callable[["Operations", Tensor], Numbers]
    ) -> Numbers:
        """Handle the call with one axis of its input and of its result in another place."""
        ops = replace(self, result=self.result.movedim(axis, to))
        result = ops._then(handle(ops, self._view(input, "movedim", axis, to)))
        return self.ledger.held(self._view(result, "movedim", to, axis))

    def on_addmm(
        self, input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1
    ) -> Numbers:
        product = self._then(self.on_matmul(mat1, mat2))
        return self.on_add(self._then(self._affine(product, alpha)), input, alpha=beta)

    def on_einsum(self, equation: str, *operands: Any) -> Numbers:
        operands = tuple(operands[0]) if len(operands) == 1 else operands
        given, _, result = equation.replace(" ", "").partition("->")
        pairs = list(zip(given.split(","), operands, strict=True))
        (axes, signal), *rest = sorted(pairs, key=lambda pair: not self._tracked(pair[1]))
        both, weight = rest[0] if len(rest) == 1 else ("", signal)
        summed, new = set(axes) - set(result), set(result) - set(axes)
        if not (len(summed) == len(new) == 1 and sorted(both) == sorted(summed | new)):
            raise Unsupported("uses an einsum that is no linear layer. Write it as signal @ weight")
        (inner,), (outer,) = summed, new
        arrange = f"{axes}->{result.replace(outer, inner)}"
        moved = torch.einsum(arrange, signal)
        self.ledger.twins[moved] = torch.einsum(arrange, self.ledger.twin(signal))
        before, _, after = result.partition(outer)
        axis = -1 - len(after) if "." in before else len(before)
        return self._linear_along(moved, axis, weight if both[0] == outer else weight.t())

    def _convolution(
        self,
        axes: int,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        work: int | None = None,
    ) -> Numbers:
        self._constant(weight, bias)
        image = tuple(input.shape[-axes - 1 :])
        padding = padding if isinstance(padding, str) else _each(padding, axes)
        geometry = (image, _each(stride, axes), padding, _each(dilation, axes), groups)

        def compute(frame: Frame) -> Value:
            if frame.values[0].size != prod(image):
                raise Mixed
            shape = tuple(self.result.shape[-axes - 1 :])
            return self.ledger.add(
                "convolution", frame.values, (weight, bias, work, geometry), shape
            )

        is_dense = weight.shape[2:] == (1,) and groups == 1 and geometry[1:3] == ((1,), (0,))
        if is_dense and self._window(input, -1) is not None:  # on (batch, features, steps)
            return self._linear_along(input, -2, weight[..., 0], bias)
        return self.ledger.map([input], prod(image), compute)

    on_conv1d, on_conv2d = partialmethod(_convolution, 1), partialmethod(_convolution, 2)

    def on_conv3d(
        self,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Numbers:
        axis, (_, *geometry) = self._planes(input, weight.shape[2:], stride, padding, dilation)
        kernels = weight.squeeze(axis)
        return self._moved(
            input, axis, 0, lambda ops, x: ops.on_conv2d(x, kernels, bias, *geometry, groups)
        )

    def _planes(self, input: Tensor, kernel: Any, *geometry: Any) -> tuple[int, list[Any]]:
        """The one of three axes that a window leaves alone, and its sizes along the other two."""
        axes = [
            axis
            for axis, length in zip((-3, -2, -1), _each(kernel, 3), strict=True)
            if length == 1 and input.shape[axis] == self.result.shape[axis]
        ]
        if not axes:
            raise Unsupported("slides over three axes. Give its kernel the length 1 along time")
        axis = max(axes, key=lambda axis: self._window(input, axis) is not None)
        return axis, [
            each if isinstance(each, str) else tuple(np.delete(_each(each, 3), axis))
            for each in (kernel, *geometry)
        ]

    def _transposed_convolution(
        self,
        axes: int,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        groups: int = 1,
        dilation: Any = 1,
    ) -> Numbers:
        """A convolution, with its kernel mirrored, of the input spread out between zeros."""
        self._constant(weight, bias)
        numbers = self.ledger.twin(input).numpy()
        for axis in range(-axes, 0):
            gap, cut, step = (_each(each, axes)[axis] for each in (stride, padding, dilation))
            reach = step * (weight.shape[axis] - 1)
            place, between = np.divmod(np.arange(-reach, self.result.shape[axis]) + cut, gap)
            real = (between == 0) & (place >= 0) & (place < numbers.shape[axis])
            taken = numbers.take(place, axis, mode="clip")
            numbers = np.where(real.reshape(-1, *[1] * (-1 - axis)), taken, -1)
        spread = self._then(numbers, torch.empty(numbers.shape))
        kernels = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
        mirrored = kernels.flip(*range(-axes, 0))
        work = prod(input.shape[-axes - 1 :]) * weight[0].numel()
        return self._convolution(axes, spread, mirrored, bias, 1, 0, dilation, groups, work)

    on_conv_transpose1d = partialmethod(_transposed_convolution, 1)
    on_conv_transpose2d = partialmethod(_transposed_convolution, 2)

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
            steps = pair(kernel), pair(stride), pair(padding, 0), pair(_each(dilation or 1, axes))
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
        geometry = (_each(each, axes) for each in (kernel_size, stride or kernel_size, padding))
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
            _each(each, axes) for each in (kernel_size, stride or kernel_size, padding)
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
            "pool", input, _each(kernel_size, 2), _each(stride or kernel_size, 2), (0, 0)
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

    def _view(self, tensor: Tensor, method: str, *args: Any) -> Tensor:
        view = getattr(tensor, method)(*args)
        self.ledger.twins[view] = getattr(self.ledger.twin(tensor), method)(*args)
        return view

    def _window(self, input: Tensor, axis: int) -> int | None:
        """If the axis is time: how many of the last steps it holds, or 0 for all."""
        if input.shape[axis] == 1 or (self.ledger.samples == 1 and self.ledger.whole(input)):
            return None
        steps, samples = self.ledger.along(input, axis)
        if np.ptp(samples[samples >= 0]):
            raise Pooled
        if not np.ptp(steps[samples >= 0]):
            return None
        if (np.diff(steps[steps >= 0]) != 1).any():
            raise Unsupported("uses only some of the steps. Use all, or the last ones, in order")
        return len(steps) if steps[0] > 0 else 0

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


def _each(value: Any, axes: int) -> Shape:
    return tuple(int(each) for each in np.broadcast_to(value, axes))
