"""Handlers for PyTorch's elementwise functions: linear arithmetic, and comparisons."""

from collections.abc import Callable
from functools import partial
from itertools import permutations
from typing import Any

import numpy as np
import torch
from torch import Tensor

from neurodeploy.frontend.torch.problems import (
    OF_COUNTS,
    PRODUCT,
    ROUNDS,
    TWICE,
    TWO_TESTS,
    Foreign,
    Unsupported,
)
from neurodeploy.frontend.torch.trace.forms import can_exceed, compared_again
from neurodeploy.frontend.torch.trace.handlers.torch_call import Numbers, TorchCall
from neurodeploy.frontend.torch.trace.provenance import CONSTANT
from neurodeploy.frontend.torch.trace.thresholds import Threshold, counts
from neurodeploy.frontend.torch.trace.values import TIMELESS, Frame, Gate, Value, as_array
from neurodeploy.neurons.arithmetic import MOST_SPIKES

# Linear arithmetic.


def affine(call: TorchCall, x: Tensor, gain: Any = 1.0, bias: Any = 0.0) -> Numbers:
    call.require_constant(gain, bias)
    gains, biases = call.picker(gain), call.picker(bias)
    return call.map([x], lambda f: call.ledger.scaled(f.values[0], gains(f), biases(f)), gain, bias)


def add(call: TorchCall, input: Any, other: Any, *, alpha: float = 1) -> Numbers:
    ledger, gain = call.ledger, np.array([alpha], float)
    if call.is_signal(input) and call.is_signal(other):
        if alpha == -1 and ledger.is_same(input, other):  # as in a surrogate, d - d.detach()
            return np.full(call.result.shape, CONSTANT)
        return call.map(
            [input, other], lambda f: _sum(call, f.values[0], ledger.scaled(f.values[1], gain))
        )
    if call.is_signal(input):
        input, other, gain = other, input, np.ones(1)
        input = alpha * as_array(input)
    if np.isneginf(as_array(input)).all():  # less an infinite threshold, which nothing reaches
        return np.full(call.result.shape, CONSTANT)
    biases = call.picker(input)

    def compute(frame: Frame) -> Value:
        """Makes a Value even for adding zeros, which may be a neuron's first step."""
        now = ledger.scaled(frame.values[0], gain)
        value = ledger.add("shift", [now], biases(frame), frame.shape)
        if now.step == TIMELESS:
            call.thresholds.sums[value.place, now.key] = value
        return value

    return call.map([other], compute, input)


def _sum(call: TorchCall, one: Value, two: Value) -> Value:
    ledger, root = call.ledger, one.root
    if root is two.root and (root.stateful or root.operation == "spikes"):
        (_, *first), (_, *second) = one.lineage()[-1], two.lineage()[-1]
        return ledger.scaled(root, first[0] + second[0], first[1] + second[1])
    for pair, soft in (one, two), (two, one):  # a surrogate gradient: (spikes - soft) + soft
        for spikes, minus in (pair.args, pair.args[::-1]) if pair.operation == "add" else ():
            if spikes.operation == "spikes" and _is_negative(minus, soft):
                return spikes
    # A static input has no steps. They show in a line that adds it to that line's last result.
    sums = call.thresholds.sums
    for now, past in (two, one), (one, two):
        line = ledger.place(), now.key
        before = sums.get(line) if now.step == TIMELESS else None
        if before and before in past.ancestors(before.step):
            step = max(before.step, 0) + 1
            sums[line] = ledger.add("add", [one, two], None, one.shape, step)
            return sums[line]
    return ledger.add("add", [one, two], None, one.shape)


def subtract(call: TorchCall, input: Any, other: Any, *, alpha: float = 1) -> Numbers:
    return add(call, input, other, alpha=-alpha)


def subtract_from(call: TorchCall, input: Any, other: Any, *, alpha: float = 1) -> Numbers:
    return add(call, other, input, alpha=-alpha)


def multiply(call: TorchCall, input: Any, other: Any) -> Numbers:
    if not call.is_signal(other):
        return affine(call, input, other)
    if not call.is_signal(input):
        return affine(call, other, input)
    return call.map([input, other], partial(_gated, call))


def _gated(call: TorchCall, frame: Frame) -> Value:
    """Returns a product with a neuron's spikes, which may turn out to be its reset."""
    pairs = list(permutations(sorted(frame.values, key=lambda value: value.root.step)))
    for signal, gate in pairs:
        _, gain, offset = gate.lineage()[-1]
        if not gain.any():  # a function of spikes that is the same for 0 and 1
            return call.ledger.scaled(signal, offset)
        if _silences(signal, gate):
            return call.thresholds.silence(signal, frame.pick(as_array(call.result), slice(None)))
    for signal, gate in pairs:
        spikes, gain, offset = gate.lineage()[-1]
        if not (isinstance(spikes.detail, Threshold) or spikes.operation in ("fired", "test")):
            continue
        if signal.root is spikes and not counts(spikes):
            _, own_gain, own_offset = signal.lineage()[-1]
            low, high = offset * own_offset, (offset + gain) * (own_offset + own_gain)
            return call.ledger.scaled(spikes, high - low, low)
        # A state that only spikes feed is, at first, those spikes themselves.
        is_state = signal.root.operation != "spikes" or signal.root.detail is spikes.detail
        if is_state and not counts(spikes):
            value = call.ledger.add("gated", [signal, spikes], Gate(offset, gain), frame.shape)
            value.stateful = True
            return value
    if call.thresholds.two_tests:
        raise Unsupported(TWO_TESTS)
    ancestors = (each for value in frame.values for each in value.ancestors(value.step))
    raise Unsupported(TWICE if any(each.operation == "again" for each in ancestors) else PRODUCT)


def _silences(spikes: Value, gate: Value) -> bool:
    """Returns whether a gate is a mask that the same neurons' earlier spikes have set."""
    neurons, (root, gain, offset) = spikes.detail, gate.lineage()[-1]
    if not isinstance(neurons, Threshold) or spikes is not neurons.spikes[-1] or counts(spikes):
        return False
    is_mask = (gain == 1 - 2 * offset).all() and np.isin(offset, (0, 1)).all()
    is_timer = root.operation == "test" or (root in neurons.spikes[-2:-1] and offset.all())
    return bool(root.owner is neurons and is_timer and is_mask)


def divide(call: TorchCall, input: Any, other: Any, *, rounding_mode: None = None) -> Numbers:
    if call.is_signal(other):
        raise Unsupported("divides by a signal. Divide by a constant instead")
    if rounding_mode:
        raise Foreign(ROUNDS)
    return affine(call, input, 1 / as_array(other))


def negate(call: TorchCall, input: Tensor) -> Numbers:
    return affine(call, input, -1.0)


def _product(call: TorchCall, one: Any, other: Any) -> Any:
    if any(not call.is_signal(each) and not as_array(each).any() for each in (one, other)):
        return np.zeros(1)
    if call.is_signal(one) or call.is_signal(other):
        return call.stand_in(multiply(call, one, other))
    return as_array(one) * as_array(other)


def _rest(call: TorchCall, share: Any) -> Any:
    """Returns 1 - share."""
    if call.is_signal(share):
        return call.stand_in(affine(call, share, -1.0, 1.0))
    return 1 - as_array(share)


def lerp(call: TorchCall, input: Any, end: Any, weight: Any) -> Numbers:
    return add(call, _product(call, input, _rest(call, weight)), _product(call, end, weight))


def where(call: TorchCall, condition: Tensor, input: Any, other: Any) -> Numbers:
    if condition.dtype is not torch.bool:  # the order of Tensor.where
        condition, input = input, condition
    return lerp(call, other, input, condition)


def masked_fill(call: TorchCall, input: Tensor, mask: Tensor, value: Any) -> Numbers:
    return lerp(call, input, value, mask)


def addcmul(
    call: TorchCall, input: Any, tensor1: Any, tensor2: Any, *, value: float = 1
) -> Numbers:
    return add(call, input, _product(call, tensor1, tensor2), alpha=value)


# Spikes.


def compare(
    call: TorchCall, input: Any, other: Any = 0.0, *, at_equal: bool = False, below: bool = False
) -> Numbers:
    """Handles a comparison, which is a neuron's threshold."""
    if not call.is_signal(input):
        input, other, below = other, input, not below
    excess = call.stand_in(subtract(call, input, other))
    if not call.is_signal(excess):
        return call.ledger.held(excess)
    whole = call.ledger.whole(excess)
    found = compared_again(call.ledger, whole) if whole else None
    if found and 0 in found[1].terms:  # a constant makes it another threshold
        call.thresholds.two_tests = call.ledger.place()
    elif whole and found:
        call.thresholds.note_again(found[0].neurons)
        if not can_exceed(*found, at_equal != below):
            return np.full(call.result.shape, CONSTANT)
        again = call.thresholds.again(found[0].neurons, whole, at_equal != below)
        return call.ledger.scaled(again, -np.ones(1), np.ones(1)) if below else again
    seen = np.broadcast_to(as_array(input) - as_array(other), excess.shape).astype(np.float32)

    def compute(frame: Frame) -> Value:
        observed = frame.pick(seen, slice(None))
        spikes = call.thresholds.fire(frame.values[0], at_equal != below, observed, frame.shape)
        return call.ledger.scaled(spikes, -np.ones(1), np.ones(1)) if below else spikes

    return call.map([excess], compute)


def heaviside(call: TorchCall, input: Tensor, values: Tensor) -> Numbers:
    call.require_constant(values)
    return compare(call, input, at_equal=bool(values.all()))


def of_spikes(call: TorchCall, function: Callable[[Tensor], Tensor], input: Tensor) -> Numbers:
    """Handles a function of spikes, by trying it on each value that they may have."""

    def compute(frame: Frame) -> Value:
        spikes, gain, offset = frame.values[0].lineage()[-1]
        values = np.arange(MOST_SPIKES + 1 if counts(spikes) else 2)[:, None]
        low, *others = as_array(function(torch.from_numpy(offset + gain * values).to(input.dtype)))
        if not np.allclose(others, low + (others[0] - low) * values[1:]):
            if np.ptp(others, axis=0).any():
                raise Foreign(OF_COUNTS)
            spikes = call.thresholds.any_of(spikes)
        return call.ledger.scaled(spikes, others[0] - low, low)

    return call.map([input], compute)


def of_timer(call: TorchCall, function: Callable[[Tensor], Tensor], input: Tensor) -> Numbers:
    """Handles a comparison of what only a layer's own spikes feed, such as a refractory timer."""

    def compute(frame: Frame) -> Value:
        identity = call.ledger.place(), frame.values[0].owner
        test = call.ledger.add("test", frame.values, function, frame.shape, identity=identity)
        test.owner.tests.append(test)
        return test

    return call.map([input], compute)


def _is_negative(one: Value, other: Value) -> bool:
    return one.operation == "scale" and one.args[0] is other and bool((one.detail == -1).all())


def is_binary(value: Value) -> bool:
    """Returns whether each element of a value is 0 or 1."""
    if value.operation == "gather" and not np.isin(value.detail.constants, (0, 1)).all():
        return False
    passes_on = value.operation in ("maximum", "gather")
    is_single = value.operation in ("spikes", "fired", "test") and not counts(value)
    return all(map(is_binary, value.args)) if passes_on else is_single


ROWS: dict[str, Any] = {
    **dict.fromkeys(["add", "radd", "iadd"], add),
    **dict.fromkeys(["sub", "isub", "subtract"], subtract),
    **dict.fromkeys(["mul", "rmul", "imul", "multiply", "and", "logical_and"], multiply),
    **dict.fromkeys(["div", "idiv", "truediv", "itruediv", "true_divide", "divide"], divide),
    **dict.fromkeys(["gt", "greater"], partial(compare, at_equal=False, below=False)),
    **dict.fromkeys(["ge", "greater_equal"], partial(compare, at_equal=True, below=False)),
    **dict.fromkeys(["lt", "less"], partial(compare, at_equal=False, below=True)),
    **dict.fromkeys(["le", "less_equal"], partial(compare, at_equal=True, below=True)),
    **{each.__name__: each for each in (lerp, where, masked_fill, addcmul, heaviside)},
    "rsub": subtract_from,
    "neg": negate,
}
