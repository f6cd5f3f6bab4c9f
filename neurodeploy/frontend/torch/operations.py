"""What PyTorch's functions mean. Each handler gives the numbers of its result's elements.

A handler takes the function's own arguments, so that Python binds them by position or by name.
"""

import re
from dataclasses import replace
from functools import partialmethod
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from neurodeploy.frontend import shaping
from neurodeploy.frontend.torch.provenance import Frame, Ledger, Mixed, Unsupported, Value, as_array
from neurodeploy.ir import Array, Shape, Window

# Such as bi,oi->bo: the signal's last axis meets either axis of a matrix.
_LINEAR = re.compile(r"([\w.]*)(\w),(\2\w|\w\2)->\1(\w)")
PRODUCT = "multiplies two signals, which no synapse does. Make one of them a constant"


class Operations:
    """The handlers for one call, whose result is known."""

    def __init__(self, ledger: Ledger, result: Any) -> None:
        self.ledger, self.result = ledger, result

    def handler(self, name: str) -> Any:
        return getattr(self, "on_" + name.strip("_"), None)

    def _tracked(self, value: Any) -> bool:
        return isinstance(value, Tensor) and value in self.ledger.twins

    def _constant(self, *values: Any) -> None:
        if any(map(self._tracked, values)):
            raise Unsupported(PRODUCT)

    # Elementwise.

    def _affine(self, x: Tensor, gain: Any = 1.0, bias: Any = 0.0) -> Array:
        self._constant(gain, bias)
        gains, biases = (
            np.broadcast_to(as_array(each), self.result.shape) for each in (gain, bias)
        )
        if not (np.isfinite(as_array(gain)).all() and np.isfinite(as_array(bias)).all()):
            raise Unsupported("uses NaN or infinity. Check that training converged")

        def compute(frame: Frame) -> Value:
            (value,) = frame.values
            value = self._scaled(value, _picked(frame, gain, gains))
            shift = _picked(frame, bias, biases)
            return self.ledger.add("shift", [value], shift, frame.shape) if shift.any() else value

        return self.ledger.map([x], 1, compute, (gains, biases))

    def _scaled(self, value: Value, gain: Array) -> Value:
        return value if (gain == 1).all() else self.ledger.add("scale", [value], gain, value.shape)

    def on_add(self, input: Any, other: Any, *, alpha: float = 1) -> Array:
        if not self._tracked(other):
            return self._affine(input, bias=alpha * as_array(other))
        if not self._tracked(input):
            return self._affine(other, alpha, input)

        def compute(frame: Frame) -> Value:
            one, two = frame.values[0], self._scaled(frame.values[1], np.array([alpha], float))
            running = self._running_sum(one, two) or self._running_sum(two, one)
            return running or self.ledger.add("add", [one, two], None, frame.shape)

        return self.ledger.map([input, other], 1, compute)

    def _running_sum(self, before: Value, now: Value) -> Value | None:
        """`total = beta * total + now`, written by hand."""
        beta = np.ones(1)
        if before.operation == "scale" and before.place.line == self.ledger.place().line:
            before, beta = before.args[0], before.detail
        if before.step != now.step - 1 or before.step < 0 or beta.min() < 0 or beta.max() > 1:
            return None
        continues = before.operation == "integrate" and before.place == self.ledger.place()
        starts = before.step == 0 and before.operation == now.operation
        return self.ledger.add("integrate", [now], beta, now.shape) if continues or starts else None

    def on_sub(self, input: Any, other: Any, *, alpha: float = 1) -> Array:
        return self.on_add(input, other, alpha=-alpha)

    def on_rsub(self, input: Any, other: Any, *, alpha: float = 1) -> Array:
        return self.on_add(other, input, alpha=-alpha)

    def on_mul(self, input: Any, other: Any) -> Array:
        return self._affine(input, other) if self._tracked(input) else self._affine(other, input)

    def on_div(self, input: Any, other: Any, *, rounding_mode: None = None) -> Array:
        if self._tracked(other) or rounding_mode:
            raise Unsupported("divides by a signal, or rounds. Divide by a constant instead")
        return self._affine(input, 1 / as_array(other))

    def on_neg(self, input: Tensor) -> Array:
        return self._affine(input, -1.0)

    on_radd = on_iadd = on_add
    on_isub = on_subtract = on_sub
    on_rmul = on_imul = on_multiply = on_mul
    on_truediv = on_itruediv = on_idiv = on_true_divide = on_divide = on_div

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
    ) -> Array:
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
    ) -> Array:
        if training and p:
            raise Unsupported("drops at random even in eval mode. Pass training=self.training")
        return self.ledger.twin(input).numpy()

    on_dropout1d = on_dropout2d = on_dropout3d = on_alpha_dropout = on_dropout

    # Weights.

    def on_linear(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Array:
        self._constant(weight, bias)
        weight = weight[None] if weight.ndim == 1 else weight

        def compute(frame: Frame) -> Value:
            rows = frame.values[0].size // weight.shape[1]
            kept = frame.shape[:-1] if frame.shape[-1:] == weight.shape[1:] else (rows,)
            return self.ledger.add("dense", frame.values, (weight, bias), (*kept, len(weight)))

        return self.ledger.map([input], input.shape[-1], compute)

    def on_matmul(self, input: Tensor, other: Tensor) -> Array:
        if not self._tracked(input) or other.ndim > 2:
            raise Unsupported("multiplies matrices in an unknown way. Write it as signal @ weight")
        self._constant(other)
        return self.on_linear(input, other.t())

    on_mm = on_matmul

    def on_addmm(
        self, input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1
    ) -> Array:
        product = self._then(self.on_matmul(mat1, mat2), self.result)
        return self.on_add(self._then(self._affine(product, alpha), self.result), input, alpha=beta)

    def on_einsum(self, equation: str, *operands: Any) -> Array:
        operands = tuple(operands[0]) if len(operands) == 1 else operands
        found = _LINEAR.fullmatch(equation.replace(" ", ""))
        if not found or sorted(found[2] + found[4]) != sorted(set(found[3]) - set(found[1])):
            raise Unsupported("uses an einsum that is no linear layer. Write it as signal @ weight")
        signal, weight = operands
        return self.on_matmul(signal, weight if found[3][0] == found[2] else weight.t())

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
    ) -> Array:
        self._constant(weight, bias)
        image = tuple(input.shape[-axes - 1 :])
        padding = padding if isinstance(padding, str) else _each(padding, axes)
        geometry = (image, _each(stride, axes), padding, _each(dilation, axes), groups)

        def compute(frame: Frame) -> Value:
            if frame.values[0].size != prod(image):
                raise Mixed
            shape = tuple(self.result.shape[-axes - 1 :])
            return self.ledger.add("convolution", frame.values, (weight, bias, geometry), shape)

        return self.ledger.map([input], prod(image), compute)

    on_conv1d, on_conv2d = partialmethod(_convolution, 1), partialmethod(_convolution, 2)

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
    ) -> Array:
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
        return self._convolution(axes, spread, mirrored, bias, 1, 0, dilation, groups)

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
    ) -> Array:
        axes = len(kernel)
        plane, out = tuple(input.shape[-axes:]), tuple(self.result.shape[-axes:])

        def pair(values: Shape, height: int = 1) -> Shape:
            return (height,) * (2 - axes) + values

        def compute(frame: Frame) -> Value:
            channels = frame.values[0].size // prod(plane)
            steps = pair(kernel), pair(stride), pair(padding, 0), pair(_each(dilation or 1, axes))
            window = Window((channels, *pair(plane)), *steps, pair(out))
            value = self.ledger.add(kind, frame.values, window, (channels, *out))
            return self._scaled(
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
    ) -> Array:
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
    ) -> Array:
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
    ) -> Array:
        plane, out = input.shape[-axes:], self.result.shape[-axes:]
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
        matrix = np.ones((1, 1))
        for length, (start, stop) in zip(plane, edges, strict=True):
            inside = (start[:, None] <= np.arange(length)) & (np.arange(length) < stop[:, None])
            matrix = np.kron(matrix, inside / (stop - start)[:, None])
        return self.on_linear(self._view(input, "flatten", -axes), torch.from_numpy(matrix))

    on_max_pool1d, on_max_pool2d = partialmethod(_max_pool, 1), partialmethod(_max_pool, 2)
    on_avg_pool1d, on_avg_pool2d = partialmethod(_average_pool, 1), partialmethod(_average_pool, 2)
    on_adaptive_avg_pool1d = partialmethod(_adaptive_pool, "pool", 1)
    on_adaptive_avg_pool2d = partialmethod(_adaptive_pool, "pool", 2)
    on_adaptive_max_pool1d = partialmethod(_adaptive_pool, "maximum", 1)
    on_adaptive_max_pool2d = partialmethod(_adaptive_pool, "maximum", 2)

    def on_lp_pool2d(
        self,
        input: Tensor,
        norm_type: float,
        kernel_size: Any,
        stride: Any = None,
        ceil_mode: bool = False,
    ) -> Array:
        if norm_type != 1:
            raise Unsupported("pools with a power. Use norm_type=1, which sums, or AvgPool2d")
        return self._pool(
            "pool", input, _each(kernel_size, 2), _each(stride or kernel_size, 2), (0, 0)
        )

    def on_pad(
        self, input: Tensor, pad: Shape, mode: str = "constant", value: float | None = None
    ) -> Array:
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

    def on_interpolate(self, input: Tensor, *rest: Any, **named: Any) -> Array:
        if not named.get("mode", "nearest").startswith("nearest"):
            raise Unsupported("interpolates between neurons. Use mode='nearest'")
        twin = self.ledger.twin(input).double()
        return torch.nn.functional.interpolate(twin, *rest, **named).long().numpy()

    # Sums over axes.

    def _view(self, tensor: Tensor, method: str, *args: Any) -> Tensor:
        view = getattr(tensor, method)(*args)
        self.ledger.twins[view] = getattr(self.ledger.twin(tensor), method)(*args)
        return view

    def _then(self, numbers: Array, like: Tensor) -> Tensor:
        """A tensor that stands for a handler's result, to give to another handler."""
        tensor = torch.zeros_like(like)
        self.ledger.mark(tensor, numbers)
        return tensor

    def _is_time(self, input: Tensor, axis: int) -> bool:
        steps = self.ledger.last_steps(self.ledger.twin(input), axis)
        if np.ptp(steps) and (steps[0] > 0 or (np.diff(steps) != 1).any()):
            raise Unsupported("sums over only some of the steps. Sum over all, in their order")
        return bool(np.ptp(steps))

    def on_cumsum(self, input: Tensor, dim: int, *, dtype: Any = None) -> Array:
        if not self._is_time(input, dim):
            raise Unsupported("takes a running sum across neurons. Use a Linear layer")
        return self.ledger.map(
            [input], 1, lambda f: self.ledger.add("integrate", f.values, np.ones(1), f.shape)
        )

    def _reduce(
        self,
        kind: str,
        input: Tensor,
        dim: Any = None,
        keepdim: bool = False,
        *,
        axis: Any = None,
        **ignored: Any,
    ) -> Array:
        dims = (
            np.arange(input.ndim)
            if dim is None and axis is None
            else np.ravel(axis if dim is None else dim)
        )
        axes = sorted(int(each) % input.ndim for each in dims)
        for each in [each for each in axes if self._is_time(input, each)]:
            if kind == "maximum":
                raise Unsupported(
                    "takes a maximum over time. Return every step, and take it afterwards"
                )
            length = input.shape[each]
            input = self._view(
                self._then(self.on_cumsum(input, each), input), "narrow", each, length - 1, 1
            )
            if kind == "mean":
                input = self._then(Operations(self.ledger, input)._affine(input, 1 / length), input)
        count = prod(input.shape[each] for each in axes)
        if count == 1:
            return self.ledger.twin(input).numpy()
        last = tuple(range(-len(axes), 0))
        rows = self._view(self._view(input, "movedim", axes, last), "flatten", last[0])
        pooling = Operations(self.ledger, rows[..., :1])
        gain = 1 / count if kind == "mean" else 1.0
        return pooling._pool(
            "maximum" if kind == "maximum" else "pool", rows, (count,), (1,), (0,), gain=gain
        )

    on_sum, on_mean = partialmethod(_reduce, "sum"), partialmethod(_reduce, "mean")
    on_amax = partialmethod(_reduce, "maximum")


def _each(value: Any, axes: int) -> Shape:
    return tuple(int(each) for each in np.broadcast_to(value, axes))


def _picked(frame: Frame, given: Any, everywhere: Array) -> Array:
    """A constant's values in one frame, which must be the same in every sample."""
    if np.size(as_array(given)) == 1:
        return as_array(given).reshape(1)
    picked = frame.pick(everywhere, slice(None))
    if (picked != picked[0]).any():
        raise Mixed
    return picked[0]
