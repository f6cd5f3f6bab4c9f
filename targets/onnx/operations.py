"""The operations of a neuron's step as ONNX operators, in int32."""

from functools import partialmethod
from typing import Any

import numpy as np

from neurodeploy.neurons.arithmetic import Arithmetic
from neurodeploy.targets.onnx.builder import Builder, Value


class OnnxOperations:
    def __init__(self, build: Builder, arithmetic: Arithmetic) -> None:
        self.build, self.arithmetic = build, arithmetic

    def _op(self, name: str, *operands: Value | int, **options: Any) -> Value:
        given = (each if isinstance(each, Value) else np.array(each, np.int32) for each in operands)
        return self.build.op(name, *given, **options)

    add, subtract = partialmethod(_op, "Add"), partialmethod(_op, "Sub")
    least, greatest = partialmethod(_op, "Min"), partialmethod(_op, "Max")
    multiply = partialmethod(_op, "Mul")

    def greater(self, x: Value, y: Value | int) -> Value:
        return self.build.cast(self._op("Greater", x, y, gives=bool), np.uint8)

    def where(self, condition: Value, yes: Value | int, no: Value | int) -> Value:
        """Multiplies by 0 or 1, since Where is ten times slower."""
        flag = self.build.cast(condition, np.int32)
        if no == 0:
            return self.multiply(flag, yes)
        return self.subtract(no, self.multiply(flag, no if yes == 0 else self.subtract(no, yes)))

    def shift(self, x: Value, bits: int) -> Value:
        return self._times(x, 2.0**-bits, floors=True) if bits else x

    def leak(self, x: Value, kept: Value) -> Value:
        share = self.build.op("Div", self.build.cast(kept, np.float64), self.arithmetic.decay_one)
        return self._times(x, share, self.arithmetic.rounds_down)

    def weigh(self, x: Value | int, synaptic: Value) -> Value:
        weighed = self.multiply(synaptic, self.arithmetic.unit)
        return weighed if x == 0 else self.add(x, weighed)

    def charge(self, x: Value | int, synaptic: Value) -> Value:
        total, most = self.weigh(x, synaptic), self.arithmetic.state_max
        outside = self._op("Sign", self.subtract(total, self._op("Clip", total, -most, most + 1)))
        return self.subtract(total, self.multiply(outside, 2 * (most + 1)))

    def saturate(self, x: Value) -> Value:
        return self._op("Clip", x, -self.arithmetic.state_max, self.arithmetic.state_max)

    def _times(self, x: Value, factor: Value | float, floors: bool) -> Value:
        """Returns a product that a float64 holds exactly, rounded down or else toward zero."""
        product = self.build.op("Mul", self.build.cast(x, np.float64), factor)
        return self.build.convert(self.build.op("Floor", product) if floors else product, np.int32)
