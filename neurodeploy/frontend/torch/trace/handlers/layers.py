"""Handlers for PyTorch's weight layers."""

from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from neurodeploy.frontend.torch.problems import Mixed, Unsupported
from neurodeploy.frontend.torch.trace.handlers.elementwise import add, affine
from neurodeploy.frontend.torch.trace.handlers.torch_call import Numbers, TorchCall
from neurodeploy.frontend.torch.trace.provenance import CONSTANT
from neurodeploy.frontend.torch.trace.values import Frame, LayerCall, Value, as_array
from neurodeploy.ir import Shape
from neurodeploy.support.wording import count_of


def batch_norm(
    call: TorchCall,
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
    return affine(call, input, gain.reshape(by_channel), shift.reshape(by_channel))


def dropout(
    call: TorchCall, input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Numbers:
    if training and p:
        raise Unsupported("drops at random even in eval mode. Pass training=self.training")
    return call.ledger.held(input)


def linear(
    call: TorchCall,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    work: int | None = None,
) -> Numbers:
    """Handles a linear layer. `work` counts its operations, where the weights overstate them."""
    call.require_constant(weight, bias)
    weight = weight[None] if weight.ndim == 1 else weight

    def compute(frame: Frame) -> Value:
        rows = frame.values[0].size // weight.shape[1]
        kept = frame.shape[:-1] if frame.shape[-1:] == weight.shape[1:] else (rows,)
        return call.ledger.add(
            "dense", frame.values, LayerCall(weight, bias, work), (*kept, len(weight))
        )

    return call.ledger.map([input], input.shape[-1], compute)


def matmul(call: TorchCall, input: Tensor, other: Tensor) -> Numbers:
    if not call.is_signal(input) and input.ndim == 2 <= other.ndim:
        return linear_along(call, other, -2, input)
    if not call.is_signal(input) or other.ndim > 2:
        raise Unsupported("multiplies matrices in an unknown way. Write it as signal @ weight")
    call.require_constant(other)
    return linear(call, input, other.t())


def linear_along(
    call: TorchCall, input: Tensor, axis: int, weight: Tensor, bias: Tensor | None = None
) -> Numbers:
    return call.moved(input, axis, -1, lambda ops, rows: linear(ops, rows, weight, bias))


def addmm(
    call: TorchCall, input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1
) -> Numbers:
    product = call.stand_in(matmul(call, mat1, mat2))
    return add(call, call.stand_in(affine(call, product, alpha)), input, alpha=beta)


def einsum(call: TorchCall, equation: str, *operands: Any) -> Numbers:
    operands = tuple(operands[0]) if len(operands) == 1 else operands
    given, _, result = equation.replace(" ", "").partition("->")
    pairs = list(zip(given.split(","), operands, strict=True))
    (axes, signal), *rest = sorted(pairs, key=lambda pair: not call.is_signal(pair[1]))
    both, weight = rest[0] if len(rest) == 1 else ("", signal)
    summed, new = set(axes) - set(result), set(result) - set(axes)
    if both and not (summed or new or call.is_signal(weight)):  # It only scales.
        gain = torch.einsum(f"{axes},{both}->{result}", torch.ones_like(signal), weight)
        return affine(call, _rearranged(call, f"{axes}->{result}", signal), gain)
    if not (len(summed) == len(new) == 1 and sorted(both) == sorted(summed | new)):
        raise Unsupported("uses an einsum that is no linear layer. Write it as signal @ weight")
    (inner,), (outer,) = summed, new
    moved = _rearranged(call, f"{axes}->{result.replace(outer, inner)}", signal)
    before, _, after = result.partition(outer)
    axis = -1 - len(after) if "." in before else len(before)
    return linear_along(call, moved, axis, weight if both[0] == outer else weight.t())


def _rearranged(call: TorchCall, equation: str, signal: Tensor) -> Tensor:
    moved = torch.einsum(equation, signal)
    call.ledger.twins[moved] = torch.einsum(equation, call.ledger.twin(signal))
    return moved


def _convolution(
    call: TorchCall,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    work: int | None = None,
) -> Numbers:
    call.require_constant(weight, bias)
    axes = weight.ndim - 2
    image = tuple(input.shape[-axes - 1 :])
    padding = padding if isinstance(padding, str) else per_axis(padding, axes)
    geometry = (image, per_axis(stride, axes), padding, per_axis(dilation, axes), groups)

    def compute(frame: Frame) -> Value:
        if frame.values[0].size != prod(image):
            raise Mixed
        shape = tuple(call.result.shape[-axes - 1 :])
        return call.ledger.add(
            "convolution", frame.values, LayerCall(weight, bias, work, geometry), shape
        )

    is_dense = weight.shape[2:] == (1,) and groups == 1 and geometry[1:3] == ((1,), (0,))
    if is_dense and call.time_span(input, -1) is not None:  # on (batch, features, steps)
        return linear_along(call, input, -2, weight[..., 0], bias)
    if any(call.is_time(input, axis) for axis in range(-axes, 0)):
        if axes > 1 or geometry[1] != (1,):
            raise Unsupported(
                "convolves along time with a stride, or together with another axis. Use a Conv1d "
                "with the stride 1, whose taps become delays"
            )
        reach = geometry[3][0] * (weight.shape[2] - 1)
        before = padding[0] if isinstance(padding, tuple) else reach // 2 * (padding == "same")
        return _taps(
            call, input, LayerCall(weight, bias, None, (geometry[3][0], groups)), reach - before
        )
    return call.ledger.map([input], prod(image), compute)


def _taps(call: TorchCall, input: Tensor, layer: LayerCall, newest: int) -> Numbers:
    """Handles a convolution along time. Its first output reads up to the place `newest`."""
    ledger, length = call.ledger, call.result.shape[-1]
    known = np.flatnonzero(ledger.along(input, -1)[1] >= 0)
    first, count = known[0] - newest, min(len(known), length + newest - known[0])
    if first < 0:
        raise Unsupported(
            f"convolves along time, and reads {count_of(-first, 'step')} ahead. A device knows "
            "only the past: pad the start of the time axis by the kernel's length less one"
        )
    rows = call.view(call.view(input, "narrow", -1, int(known[0]), int(count)), "movedim", -2, -1)

    def compute(frame: Frame) -> Value:
        shape = (*frame.shape[:-1], len(layer.weight))
        return ledger.add("taps", frame.values, layer, shape)

    found = ledger.map([rows], rows.shape[-1], compute)
    found = ledger.numbers(found) if isinstance(found, Value) else found
    numbers = np.full(call.result.shape, CONSTANT)
    numbers[..., first : first + count] = found.reshape(*rows.shape[:-1], -1).swapaxes(-1, -2)
    if first + count < length:  # The model may still cut these off.
        late = Unsupported(
            "convolves along time, and gives more steps than the input has. Pad only the start of "
            "the time axis, or cut the further steps off"
        )
        numbers[..., first + count :] = ledger.fail([], [input], late).first
    return numbers


def conv3d(
    call: TorchCall,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Numbers:
    axis, (_, *geometry) = planes(call, input, weight.shape[2:], stride, padding, dilation)
    rest: Any = weight.squeeze(axis), bias, *geometry, groups
    return call.moved(input, axis, 0, lambda moved, x: _convolution(moved, x, *rest))


def planes(call: TorchCall, input: Tensor, kernel: Any, *geometry: Any) -> tuple[int, list[Any]]:
    """Returns the one of three axes that a window leaves alone, and its sizes along the other
    two."""
    axes = [
        axis
        for axis, length in zip((-3, -2, -1), per_axis(kernel, 3), strict=True)
        if length == 1 and input.shape[axis] == call.result.shape[axis]
    ]
    if not axes:
        raise Unsupported("slides over three axes. Give its kernel the length 1 along time")
    axis = max(axes, key=lambda axis: call.time_span(input, axis) is not None)
    return axis, [
        each if isinstance(each, str) else tuple(np.delete(per_axis(each, 3), axis))
        for each in (kernel, *geometry)
    ]


def _transposed_convolution(
    call: TorchCall,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Numbers:
    """Handles it as a convolution, with the kernel mirrored, of the input spread between zeros."""
    call.require_constant(weight, bias)
    axes, numbers = weight.ndim - 2, call.ledger.twin(input).numpy()
    for axis in range(-axes, 0):
        gap, cut, step = (per_axis(each, axes)[axis] for each in (stride, padding, dilation))
        reach = step * (weight.shape[axis] - 1)
        place, between = np.divmod(np.arange(-reach, call.result.shape[axis]) + cut, gap)
        real = (between == 0) & (place >= 0) & (place < numbers.shape[axis])
        taken = numbers.take(place, axis, mode="clip")
        numbers = np.where(real.reshape(-1, *[1] * (-1 - axis)), taken, -1)
    spread = call.stand_in(numbers, torch.empty(numbers.shape))
    kernels = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
    mirrored = kernels.flip(*range(-axes, 0))
    work = prod(input.shape[-axes - 1 :]) * weight[0].numel()
    return _convolution(call, spread, mirrored, bias, 1, 0, dilation, groups, work)


def per_axis(value: Any, axes: int) -> Shape:
    return tuple(int(each) for each in np.broadcast_to(value, axes))


ROWS: dict[str, Any] = {
    **{each.__name__: each for each in (batch_norm, linear, matmul, addmm, einsum, conv3d)},
    **dict.fromkeys(["dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout"], dropout),
    **dict.fromkeys(["conv1d", "conv2d"], _convolution),
    **dict.fromkeys(["conv_transpose1d", "conv_transpose2d"], _transposed_convolution),
    "mm": matmul,
}
