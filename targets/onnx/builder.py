"""Writing an ONNX graph, one operator at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from neurodeploy.ir import Array, Shape


@dataclass(frozen=True)
class OnnxValue:
    name: str
    dtype: np.dtype[Any]

    def port(self, shape: Sequence[int | str | None]) -> Any:
        kind = helper.np_dtype_to_tensor_dtype(self.dtype)
        return helper.make_tensor_value_info(self.name, kind, shape)


class OnnxBuilder:
    """Builds one ONNX graph. One inside another can use the outer one's values."""

    def __init__(self, numbers: Iterator[int] | None = None) -> None:
        self.numbers = numbers or count()
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.casts: dict[OnnxValue, dict[np.dtype[Any], OnnxValue]] = {}

    def value(self, dtype: Any, name: str | None = None) -> OnnxValue:
        return OnnxValue(name or f"t{next(self.numbers)}", np.dtype(dtype))

    def constant(self, array: Array) -> OnnxValue:
        value = self.value(array.dtype)
        self.constants.append(numpy_helper.from_array(array, value.name))
        return value

    def op(
        self, kind: str, *inputs: Any, gives: Any = None, name: str | None = None, **attributes: Any
    ) -> OnnxValue:
        """Adds an operator. A number and the result take the first input's type; a list is
        int64."""

        def taken(each: Any) -> OnnxValue:
            if isinstance(each, OnnxValue):
                return each
            if isinstance(each, np.ndarray):
                return self.constant(each)
            return self.constant(np.array(each, inputs[0].dtype if np.isscalar(each) else np.int64))

        values = [taken(each) for each in inputs]
        result = self.value(gives or values[0].dtype, name)
        names = [each.name for each in values]
        self.nodes.append(helper.make_node(kind, names, [result.name], result.name, **attributes))
        return result

    def cast(self, x: OnnxValue, dtype: Any) -> OnnxValue:
        """Casts whole numbers that both types hold. Each type of a value is made only once."""
        forms, dtype = self.casts.setdefault(x, {x.dtype: x}), np.dtype(dtype)
        if dtype not in forms:
            forms[dtype] = self.convert(x, dtype)
            self.casts[forms[dtype]] = forms
        return forms[dtype]

    def convert(self, x: OnnxValue, dtype: Any) -> OnnxValue:
        """Converts a value to another type. To an integer, it rounds toward zero."""
        return self.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), gives=dtype)

    def stored(self, array: Array) -> OnnxValue:
        """Stores whole numbers in the fewest bytes. Runtimes cast them once, as they load."""
        low, high = int(array.min(initial=0)), int(array.max(initial=0))
        return self.constant(array.astype(np.min_scalar_type(min(low, -high - 1))))

    def choose(
        self, condition: OnnxValue, *branches: Callable[[OnnxBuilder], OnnxValue]
    ) -> OnnxValue:
        """Returns the first branch's matrix if the condition holds, and else the second's."""
        graphs: dict[str, Any] = {}
        for key, branch in zip(("then_branch", "else_branch"), branches, strict=True):
            result = branch(inner := OnnxBuilder(self.numbers))
            graphs[key] = inner.graph([], [result.port([None, None])])
        return self.op("If", condition, gives=result.dtype, **graphs)

    def scan(
        self,
        along: OnnxValue,
        inner: OnnxBuilder,
        row: OnnxValue,
        results: Sequence[OnnxValue],
        rank: int = 2,
        states: Sequence[tuple[Shape, OnnxValue, OnnxValue]] = (),
    ) -> list[OnnxValue]:
        """Returns `inner`'s results of this rank, stacked, for each `row` of the matrix `along`.

        A state is its shape for each place in a row, what `inner` reads, and what that gives for
        the next row. It starts at zero. Older runtimes need to be told every rank.
        """
        given, made = list[OnnxValue](), {node.output[0] for node in inner.nodes}
        for each in *(new for *_, new in states), *results:  # Identity copies, so only if it must
            is_own = each.name in made and each not in given
            given.append(each if is_own else inner.op("Identity", each))
        shapes: list[Any] = [(None, *shape) for shape, *_ in states] + [[None] * rank] * len(
            results
        )
        taken = [old.port([None, *shape]) for shape, old, _ in states] + [row.port([None])]
        body = inner.graph(taken, list(map(OnnxValue.port, given, shapes)))
        width = self.op("Shape", along, start=1)
        inputs = [self.zeros(width, shape).name for shape, *_ in states] + [along.name]
        outputs = [self.value(each.dtype) for each in given]
        names = [each.name for each in outputs]
        self.nodes.append(helper.make_node("Scan", inputs, names, body=body, num_scan_inputs=1))
        return outputs[len(states) :]

    def zeros(self, count: OnnxValue, shape: Shape) -> OnnxValue:
        return self.op("Expand", np.zeros(1, np.int32), self.op("Concat", count, shape, axis=0))

    def graph(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> Any:
        name = f"graph{next(self.numbers)}"
        return helper.make_graph(self.nodes, name, inputs, outputs, self.constants)
