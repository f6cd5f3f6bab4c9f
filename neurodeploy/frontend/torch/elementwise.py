"""What PyTorch's elementwise functions mean. A handler gives the numbers of its result's elements.

It takes the function's own arguments, so that Python binds them by position or by name.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partialmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from neurodeploy.frontend.torch.equations import can_exceed, compared_again
from neurodeploy.frontend.torch.problems import (
    PRODUCT,
    TWICE,
    TWO_TESTS,
    Foreign,
    Mixed,
    Unsupported,
)
from neurodeploy.frontend.torch.provenance import CONSTANT, Ledger
from neurodeploy.frontend.torch.thresholds import Threshold, Thresholds
from neurodeploy.frontend.torch.values import TIMELESS, Frame, Value, as_array
from neurodeploy.ir import Array

Numbers = Value | Array
FLOOR = "holds a signal above a floor, which Loihi's neuron does not have. Remove the floor"


@dataclass
class Elementwise:
    """The handlers for one call, whose result is known."""

    ledger: Ledger
    thresholds: Thresholds
    result: Tensor

    def handler(self, name: str) -> Any:
        return getattr(self, "on_" + name.strip("_"), None)

    def _tracked(self, value: Any) -> bool:
        return self.ledger.depends(value)

    def _constant(self, *values: Any) -> None:
        if any(map(self._tracked, values)):
            raise Unsupported(PRODUCT)

    def _then(self, numbers: Numbers, like: Tensor | None = None) -> Tensor:
        """A tensor that stands for a handler's result, to give to another handler."""
        tensor = torch.zeros_like(self.result if like is None else like)
        self.ledger.mark(tensor, numbers)
        return tensor

    def _picker(self, constant: Any) -> Callable[[Frame], Array]:
        """A constant's values in a frame, which must be the same in every sample."""
        values = as_array(constant)
        if not np.isfinite(values).all():
            raise Unsupported("uses NaN or infinity. Check that training converged")
        if (values == values.flat[0]).all():
            return lambda frame: values.flat[:1]
        everywhere = np.broadcast_to(values, self.result.shape).copy()

        def pick(frame: Frame) -> Array:
            picked = frame.pick(everywhere, slice(None))
            if (picked != picked[0]).any():
                raise Mixed
            return picked[0].copy()

        return pick

    def _map(self, tensors: list[Tensor], compute: Callable[[Frame], Value], *more: Any) -> Numbers:
        constants = [np.broadcast_to(as_array(each), self.result.shape) for each in more]
        return self.ledger.map(tensors, 1, compute, constants)

    # Linear arithmetic.

    def _affine(self, x: Tensor, gain: Any = 1.0, bias: Any = 0.0) -> Numbers:
        self._constant(gain, bias)
        gains, biases = self._picker(gain), self._picker(bias)
        return self._map(
            [x], lambda f: self.ledger.scaled(f.values[0], gains(f), biases(f)), gain, bias
        )

    def on_add(self, input: Any, other: Any, *, alpha: float = 1) -> Numbers:
        ledger, gain = self.ledger, np.array([alpha], float)
        if self._tracked(input) and self._tracked(other):
            return self._map(
                [input, other], lambda f: self._sum(f.values[0], ledger.scaled(f.values[1], gain))
            )
        if self._tracked(input):
            input, other, gain = other, input, np.ones(1)
            input = alpha * as_array(input)
        if np.isneginf(as_array(input)).all():  # less an infinite threshold, which nothing reaches
            return np.full(self.result.shape, CONSTANT)
        biases = self._picker(input)

        def compute(frame: Frame) -> Value:
            """Even adding zeros makes a Value of its own: it may be a neuron's first step."""
            now = ledger.scaled(frame.values[0], gain)
            value = ledger.add("shift", [now], biases(frame), frame.shape)
            if now.step == TIMELESS:
                self.thresholds.sums[value.place, now.key] = value
            return value

        return self._map([other], compute, input)

    def _sum(self, one: Value, two: Value) -> Value:
        ledger, root = self.ledger, one.root
        if root is two.root and (root.stateful or root.operation == "spikes"):
            (_, *first), (_, *second) = one.lineage()[-1], two.lineage()[-1]
            return ledger.scaled(root, first[0] + second[0], first[1] + second[1])
        for pair, soft in (one, two), (two, one):  # a surrogate gradient: (spikes - soft) + soft
            for spikes, minus in (pair.args, pair.args[::-1]) if pair.operation == "add" else ():
                if spikes.operation == "spikes" and _is_negative(minus, soft):
                    return spikes
        # A static input has no steps. They show in a line that adds it to that line's last result.
        sums = self.thresholds.sums
        for now, past in (two, one), (one, two):
            line = ledger.place(), now.key
            before = sums.get(line) if now.step == TIMELESS else None
            if before and before in past.ancestors(before.step):
                step = max(before.step, 0) + 1
                sums[line] = ledger.add("add", [one, two], None, one.shape, step)
                return sums[line]
        return ledger.add("add", [one, two], None, one.shape)

    def on_sub(self, input: Any, other: Any, *, alpha: float = 1) -> Numbers:
        return self.on_add(input, other, alpha=-alpha)

    def on_rsub(self, input: Any, other: Any, *, alpha: float = 1) -> Numbers:
        return self.on_add(other, input, alpha=-alpha)

    def on_mul(self, input: Any, other: Any) -> Numbers:
        if not self._tracked(other):
            return self._affine(input, other)
        if not self._tracked(input):
            return self._affine(other, input)
        return self._map([input, other], self._gated)

    def _gated(self, frame: Frame) -> Value:
        """A product with a neuron's spikes, as in its reset. `equations` sees if it is one."""
        for signal, gate in frame.values, frame.values[::-1]:
            if isinstance(gate.root.detail, Threshold) and signal.root.operation != "spikes":
                spikes, gain, offset = gate.lineage()[-1]
                value = self.ledger.add("gated", [signal, spikes], (offset, gain), frame.shape)
                value.stateful = True
                return value
        if self.thresholds.two_tests:
            raise Unsupported(TWO_TESTS)
        ancestors = (each for value in frame.values for each in value.ancestors(value.step))
        raise Unsupported(
            TWICE if any(each.operation == "again" for each in ancestors) else PRODUCT
        )

    def on_div(self, input: Any, other: Any, *, rounding_mode: None = None) -> Numbers:
        if rounding_mode:
            raise Foreign(
                "rounds a signal, as a neuron does that fires several spikes in a step. Fire at "
                "most one, with a comparison"
            )
        if self._tracked(other):
            raise Unsupported("divides by a signal. Divide by a constant instead")
        return self._affine(input, 1 / as_array(other))

    def on_neg(self, input: Tensor) -> Numbers:
        return self._affine(input, -1.0)

    on_radd = on_iadd = on_add
    on_isub = on_subtract = on_sub
    on_rmul = on_imul = on_multiply = on_mul
    on_truediv = on_itruediv = on_idiv = on_true_divide = on_divide = on_div

    def _product(self, one: Any, other: Any) -> Any:
        if self._tracked(one) or self._tracked(other):
            return self._then(self.on_mul(one, other))
        return as_array(one) * as_array(other)

    def _rest(self, share: Any) -> Any:
        """1 - share."""
        if self._tracked(share):
            return self._then(self._affine(share, -1.0, 1.0))
        return 1 - as_array(share)

    def on_lerp(self, input: Any, end: Any, weight: Any) -> Numbers:
        return self.on_add(self._product(input, self._rest(weight)), self._product(end, weight))

    def on_where(self, condition: Tensor, input: Any, other: Any) -> Numbers:
        if condition.dtype is not torch.bool:  # the order of Tensor.where
            condition, input = input, condition
        return self.on_lerp(other, input, condition)

    def on_masked_fill(self, input: Tensor, mask: Tensor, value: Any) -> Numbers:
        return self.on_lerp(input, value, mask)

    def on_addcmul(self, input: Any, tensor1: Any, tensor2: Any, *, value: float = 1) -> Numbers:
        return self.on_add(input, self._product(tensor1, tensor2), alpha=value)

    # Spikes.

    def _compare(self, at_equal: bool, below: bool, input: Any, other: Any = 0.0) -> Numbers:
        """A comparison is a neuron's threshold."""
        if not self._tracked(input):
            input, other, below = other, input, not below
        excess = self._then(self.on_sub(input, other))
        if not self._tracked(excess):
            return self.ledger.held(excess)
        whole = self.ledger.whole(excess)
        found = compared_again(self.ledger, whole) if whole else None
        if found and 0 in found[1].terms:  # a constant makes it another threshold
            self.thresholds.two_tests = self.ledger.place()
        elif whole and found:
            self.thresholds.note_again(found[0].neurons)
            if not can_exceed(*found, at_equal != below):
                return np.full(self.result.shape, CONSTANT)
            again = self.thresholds.again(found[0].neurons, whole, at_equal != below)
            return self.ledger.scaled(again, -np.ones(1), np.ones(1)) if below else again
        seen = np.broadcast_to(as_array(input) - as_array(other), excess.shape).astype(np.float32)

        def compute(frame: Frame) -> Value:
            observed = frame.pick(seen, slice(None))
            spikes = self.thresholds.fire(frame.values[0], at_equal != below, observed, frame.shape)
            return self.ledger.scaled(spikes, -np.ones(1), np.ones(1)) if below else spikes

        return self._map([excess], compute)

    on_gt = on_greater = partialmethod(_compare, False, False)
    on_ge = on_greater_equal = partialmethod(_compare, True, False)
    on_lt = on_less = partialmethod(_compare, False, True)
    on_le = on_less_equal = partialmethod(_compare, True, True)

    def on_heaviside(self, input: Tensor, values: Tensor) -> Numbers:
        self._constant(values)
        return self._compare(bool(values.all()), False, input)

    def of_spikes(self, function: Callable[[Tensor], Tensor], input: Tensor) -> Numbers:
        """Any function of a signal with two values: try it on both."""

        def compute(frame: Frame) -> Value:
            spikes, gain, offset = frame.values[0].lineage()[-1]
            both = torch.from_numpy(np.stack(np.broadcast_arrays(offset, offset + gain)))
            low, high = as_array(function(both.to(input.dtype)))
            return self.ledger.scaled(spikes, high - low, low)

        return self._map([input], compute)


def _is_negative(one: Value, other: Value) -> bool:
    return one.operation == "scale" and one.args[0] is other and bool((one.detail == -1).all())


def is_binary(value: Value) -> bool:
    """Whether each of its elements is 0 or 1."""
    if value.operation == "gather" and not np.isin(value.detail[1], (0, 1)).all():
        return False
    passes_on = value.operation in ("maximum", "gather")
    return all(map(is_binary, value.args)) if passes_on else value.operation == "spikes"
