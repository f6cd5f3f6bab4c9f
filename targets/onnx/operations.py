"""The operations of a neuron's step as ONNX operators, in int32."""

from functools import partialmethod
from typing import Any

import numpy as np

from neurodeploy.neurons.arithmetic import GAIN_BITS, MOST_SPIKES, Arithmetic
from neurodeploy.targets.onnx.builder import OnnxBuilder, OnnxValue


class OnnxOperations:
    def __init__(self, build: OnnxBuilder, arithmetic: Arithmetic) -> None:
        self.build, self.arithmetic = build, arithmetic

    def _op(self, name: str, *operands: OnnxValue | int, **options: Any) -> OnnxValue:
        given = (
            each if isinstance(each, OnnxValue) else np.array(each, np.int32) for each in operands
        )
        return self.build.op(name, *given, **options)

    add, subtract = partialmethod(_op, "Add"), partialmethod(_op, "Sub")
    least, greatest = partialmethod(_op, "Min"), partialmethod(_op, "Max")
    multiply = partialmethod(_op, "Mul")

    def greater(self, x: OnnxValue, y: OnnxValue | int) -> OnnxValue:
        return self.build.cast(self._op("Greater", x, y, gives=bool), np.uint8)

    def where(self, condition: OnnxValue, yes: OnnxValue | int, no: OnnxValue | int) -> OnnxValue:
        """Multiplies by 0 or 1, since Where is ten times slower."""
        flag = self.build.cast(condition, np.int32)
        if no == 0:
            return self.multiply(flag, yes)
        return self.subtract(no, self.multiply(flag, no if yes == 0 else self.subtract(no, yes)))

    def shift(self, x: OnnxValue, bits: int) -> OnnxValue:
        return self._times(x, 2.0**-bits, floors=True) if bits else x

    def leak(self, x: OnnxValue, kept: OnnxValue) -> OnnxValue:
        share = self.build.op("Div", self.build.cast(kept, np.float64), self.arithmetic.decay_one)
        return self._times(x, share, self.arithmetic.rounds_down)

    def scale(self, x: OnnxValue, gain: OnnxValue) -> OnnxValue:
        op, cast = self.build.op, self.build.cast
        product = op("Mul", cast(x, np.float64), op("Div", cast(gain, np.float64), 2**GAIN_BITS))
        # It ends in 64 bits, so that a product past 32 wraps as on every back end. Two casts in a
        # row would not do, since ONNX Runtime joins them.
        below = self.build.convert(op("Floor", op("Sub", product, 0.5)), np.int64)
        return self.build.convert(op("Add", below, 1), np.int32)

    def count(self, x: OnnxValue, threshold: OnnxValue, most: OnnxValue) -> OnnxValue:
        quotient = self._op("Div", self.greatest(x, 0), self.greatest(threshold, 1))
        return self.least(quotient, self.least(most, MOST_SPIKES))

    def weigh(self, x: OnnxValue | int, synaptic: OnnxValue) -> OnnxValue:
        weighed = self.multiply(synaptic, self.arithmetic.unit)
        return weighed if x == 0 else self.add(x, weighed)

    def charge(self, x: OnnxValue | int, synaptic: OnnxValue) -> OnnxValue:
        total, most = self.weigh(x, synaptic), self.arithmetic.state_max
        outside = self._op("Sign", self.subtract(total, self._op("Clip", total, -most, most + 1)))
        return self.subtract(total, self.multiply(outside, 2 * (most + 1)))

    def saturate(self, x: OnnxValue) -> OnnxValue:
        return self._op("Clip", x, -self.arithmetic.state_max, self.arithmetic.state_max)

    def _times(self, x: OnnxValue, factor: OnnxValue | float, floors: bool) -> OnnxValue:
        """Returns a product that a float64 holds exactly, rounded down or else toward zero."""
        product = self.build.op("Mul", self.build.cast(x, np.float64), factor)
        return self.build.convert(self.build.op("Floor", product) if floors else product, np.int32)
