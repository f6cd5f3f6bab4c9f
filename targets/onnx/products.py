"""Weights times a signal, exactly, in the operators that are fast on every CPU.

Bytes times values below 128 go through MatMulInteger. With larger values its pairs of products
would saturate on AVX2. All else is float32, which is exact below 2**24; larger sums are split into
digits that stay below it.
"""

from collections.abc import Iterator

import numpy as np

from neurodeploy.ir import Array, Conv, Dense, OneToOne, Sparse, Synapses, Window, compact
from neurodeploy.ir.ranges import Range
from neurodeploy.ir.widths import BYTE_MAX, fits_a_byte
from neurodeploy.targets.onnx.builder import OnnxBuilder, OnnxValue

EXACT = 2**24


def each_neuron(build: OnnxBuilder, values: Array, size: int, dtype: type = np.int32) -> OnnxValue:
    """Returns a parameter that is stored for the layer, for each channel or for each neuron."""
    stored = build.cast(build.stored(values[:, None]), dtype)
    if 1 < len(values) < size:
        stored = build.op("Expand", stored, [len(values), size // len(values)])
    return build.op("Reshape", stored, [-1])


def product(
    build: OnnxBuilder,
    synapses: Synapses,
    x: OnnxValue,
    bounds: Range,
    columns: OnnxValue | None = None,
) -> OnnxValue:
    """Maps (frames, inputs) to (frames, outputs). For a Dense, x may hold only some `columns`."""
    if isinstance(synapses, OneToOne):
        if (synapses.weight == 1).all():
            return x
        gains = each_neuron(build, compact(synapses.weight, ()), synapses.size_in)
        return build.op("Mul", build.cast(x, np.int32), gains)
    if isinstance(synapses, Sparse):
        return _listed(build, synapses, build.cast(x, np.int32))

    digits = []
    for weight, place in _weight_digits(synapses):
        stored = build.stored(weight.T if isinstance(synapses, Dense) else weight)
        largest = max(int(synapses.totals(np.abs(weight)).max()), 1)
        rows = build.op("Gather", stored, columns) if columns else stored
        digits.append((rows, place, EXACT // largest))

    def in_floats(build: OnnxBuilder) -> OnnxValue:
        parts = [
            (_apply(build, synapses, weight, digit), place * weight_place)
            for weight, weight_place, base in digits
            for digit, place in _digits(build, x, base, int(bounds.peak))
        ]
        return weighted_sum(build, parts)

    def in_bytes(build: OnnxBuilder) -> OnnxValue:
        return build.op("MatMulInteger", build.cast(x, np.uint8), digits[0][0], gives=np.int32)

    takes_bytes = isinstance(synapses, Dense) and len(digits) == 1 and fits_a_byte(synapses.weight)
    if not takes_bytes or bounds.low < 0:
        return in_floats(build)
    if bounds.high <= BYTE_MAX:
        return in_bytes(build)
    highest = build.op("ReduceMax", x, keepdims=0)
    return build.choose(build.op("Less", highest, BYTE_MAX + 1, gives=bool), in_bytes, in_floats)


def weighted_sum(build: OnnxBuilder, parts: list[tuple[OnnxValue, int]]) -> OnnxValue:
    """Returns a sum in int32, which is right if it fits, even where its terms wrap."""
    total = None
    for x, gain in parts:
        x = build.cast(x, np.int32)
        x = x if gain == 1 else build.op("Mul", x, np.array(gain % 2**32).astype(np.int32))
        total = build.op("Add", total, x) if total else x
    assert total
    return total


def padding(window: Window) -> list[int]:
    return [*window.padding, *(max(each, 0) for each in window.padding_after)]


def flattened(build: OnnxBuilder, image: OnnxValue, window: Window) -> OnnxValue:
    """Returns an image flat, without the rows and columns that a window gives beyond its `out`."""
    if any(
        after + step <= 0 for after, step in zip(window.padding_after, window.stride, strict=True)
    ):
        image = build.op("Slice", image, [0, 0], window.out, [2, 3])
    return build.op("Flatten", image)


def _apply(
    build: OnnxBuilder, synapses: Dense | Conv, weight: OnnxValue, x: OnnxValue
) -> OnnxValue:
    x, weight = build.cast(x, np.float32), build.cast(weight, np.float32)
    if isinstance(synapses, Dense):
        return build.op("MatMul", x, weight)
    window = synapses.window
    image = build.op(
        "Conv",
        build.op("Reshape", x, [-1, *window.image]),
        weight,
        group=synapses.groups,
        pads=padding(window),
        strides=window.stride,
        dilations=window.dilation,
    )
    return flattened(build, image, window)


def _listed(build: OnnxBuilder, synapses: Sparse, x: OnnxValue) -> OnnxValue:
    """Applies listed synapses, padded to the same number for each output."""
    listed = synapses.matrix()
    lengths = np.diff(listed.indptr)
    used = np.arange(max(lengths.max(), 1)) < lengths[:, None]
    tables = np.zeros((2, *used.shape), np.int32)
    tables[0][used], tables[1][used] = listed.indices, listed.data
    columns, weights = (build.cast(build.stored(each.T), np.int32) for each in tables)
    products = build.op("Mul", build.op("Gather", x, columns, axis=1), weights)
    return build.op("ReduceSum", products, [1], keepdims=0)


def _digits(
    build: OnnxBuilder, x: OnnxValue, base: int, peak: int
) -> Iterator[tuple[OnnxValue, int]]:
    place = 1
    while place <= max(peak, 1):
        digit = build.op("Div", build.cast(x, np.int32), place) if place > 1 else x
        if peak // place >= base:
            digit = build.op("Mod", build.cast(digit, np.int32), base, fmod=1)
        yield digit, place
        place *= base


def _weight_digits(synapses: Dense | Conv) -> Iterator[tuple[Array, int]]:
    """Yields the weights as digits, each with its place, so that no output's digits sum past
    2**23."""
    weight = synapses.weight.astype(np.int32)
    if synapses.totals(np.abs(weight)).max() <= EXACT // 2:
        yield weight, 1
        return
    base, place = max(EXACT // 2 // weight[0].size, 2), 1
    while weight.any():
        digit = np.fmod(weight, base)
        yield digit, place
        weight, place = (weight - digit) // base, place * base
