"""What PyTorch's weight layers mean. `elementwise` says how a handler works."""

from collections.abc import Callable
from dataclasses import replace
from functools import partialmethod
from math import prod
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from neurodeploy.frontend.torch.elementwise import Elementwise, Numbers
from neurodeploy.frontend.torch.problems import Mixed, Pooled, Unsupported
from neurodeploy.frontend.torch.values import Frame, Value, as_array
from neurodeploy.ir import Shape


class Layers(Elementwise):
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
        self, input: Tensor, axis: int, to: int, handle: Callable[[Self, Tensor], Numbers]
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
        padding = padding if isinstance(padding, str) else per_axis(padding, axes)
        geometry = (image, per_axis(stride, axes), padding, per_axis(dilation, axes), groups)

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
            for axis, length in zip((-3, -2, -1), per_axis(kernel, 3), strict=True)
            if length == 1 and input.shape[axis] == self.result.shape[axis]
        ]
        if not axes:
            raise Unsupported("slides over three axes. Give its kernel the length 1 along time")
        axis = max(axes, key=lambda axis: self._window(input, axis) is not None)
        return axis, [
            each if isinstance(each, str) else tuple(np.delete(per_axis(each, 3), axis))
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
            gap, cut, step = (per_axis(each, axes)[axis] for each in (stride, padding, dilation))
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

    # Axes.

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


def per_axis(value: Any, axes: int) -> Shape:
    return tuple(int(each) for each in np.broadcast_to(value, axes))
