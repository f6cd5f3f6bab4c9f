"""SIMD vectors for Numba, as LLVM's portable vector types: the same code suits x86 and Arm.

Numba's own vectorizer keeps running sums in memory and widens all integers to 64 bits. These
stay in registers at the width they were given. Offsets count elements from the start of a
C-contiguous array, and are not checked.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import config, extending, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import models, register_model

intrinsic: Any = extending.intrinsic  # callers leave out the first argument
_CHOSEN = getattr(config, "CPU_FEATURES", None)
FEATURES = (get_host_cpu_features() if _CHOSEN is None else _CHOSEN).split(",")
REGISTER_BYTES = 64 if "+avx512bw" in FEATURES else 32 if "+avx2" in FEATURES else 16
COMPRESSES = "+avx512vbmi2" in FEATURES


class Lanes(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype}, {count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


def as_lanes(context: Any, builder: Any, value: Any, have: Any, want: Lanes) -> Any:
    """Converts a vector to another element type, or repeats a scalar in every lane."""
    vector = context.get_value_type(want)
    if not isinstance(have, Lanes):
        scalar = context.cast(builder, value, have, want.dtype)
        first = builder.insert_element(vector(None), scalar, ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), want.count)(None))
    if have == want:
        return value
    signed = getattr(have.dtype, "signed", False)
    if isinstance(have.dtype, types.Float):
        if isinstance(want.dtype, types.Float):
            wider = want.dtype.bitwidth > have.dtype.bitwidth
            return builder.fpext(value, vector) if wider else builder.fptrunc(value, vector)
        limit = vector_of(value.type, 2.0**30)  # beyond the integers, LLVM's result is poison
        for symbol, bound in ("<", limit), (">", builder.fneg(limit)):
            value = builder.select(builder.fcmp_ordered(symbol, value, bound), value, bound)
        # By way of 32 bits, since a value beyond a narrower type's range would be poison too.
        whole = builder.fptosi(value, ir.VectorType(ir.IntType(32), want.count))
        return as_lanes(context, builder, whole, Lanes(types.int32, want.count), want)
    if isinstance(want.dtype, types.Float):
        return builder.sitofp(value, vector) if signed else builder.uitofp(value, vector)
    if value.type.element.width > vector.element.width:
        return builder.trunc(value, vector)
    return builder.sext(value, vector) if signed else builder.zext(value, vector)


def vector_of(kind: Any, value: float) -> Any:
    return kind([value] * kind.count)


def _address(context: Any, builder: Any, signature: Any, args: Any, lanes: Lanes) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    offset = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [offset]), context.get_value_type(lanes).as_pointer())


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, offset: Any, count: Any) -> Any:
    """Loads `count` elements, which must be a compile-time constant."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    return _loading(array, count.literal_value, array, offset, count)


def _loading(array: Any, count: int, *arguments: Any) -> Any:
    lanes = Lanes(array.dtype, count)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args, lanes)
        return builder.load(address, typ=context.get_value_type(lanes), align=1)

    return lanes(*arguments), generate


@intrinsic
def load_like(_: Any, array: Any, offset: Any, model: Any) -> Any:
    """Loads as many elements as the vector `model` has."""
    return _loading(array, model.count, array, offset, model)


@intrinsic
def load_first(_: Any, array: Any, offset: Any, count: Any) -> Any:
    """Loads 64 lanes, of which only the first `count` (1 to 63) touch memory. The rest are 0."""
    lanes = Lanes(array.dtype, 64)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector, one = context.get_value_type(lanes), ir.IntType(64)(1)
        mask = builder.sub(builder.shl(one, args[2]), one)
        mask = builder.bitcast(mask, ir.VectorType(ir.IntType(1), 64))
        address = _address(context, builder, signature, args, lanes)
        name = f"llvm.masked.load.v64{vector.element.intrinsic_name}.p0"
        return call(builder, name, vector, address, ir.IntType(32)(1), mask, vector(None))

    return lanes(array, offset, types.int64), generate


def call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    """Calls one of LLVM's own intrinsics."""
    signature = ir.FunctionType(result, [each.type for each in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


@intrinsic
def moved(_: Any, array: Any, offset: Any) -> Any:
    """Returns the array, as if it began `offset` elements later. That may be before its start."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        view = context.make_array(array)(context, builder, args[0])
        view.data = builder.gep(view.data, [args[1]])
        return view._getvalue()

    return array(array, types.intp), generate


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Asks for an element to be brought to the level-2 cache. It may lie past the array's end."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(array)(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(data, [args[1]]), ir.IntType(8).as_pointer())
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, *map(ir.IntType(32), (0, 2, 1)))

    return types.void(array, types.intp), generate


@intrinsic
def peek(_: Any, array: Any, index: Any) -> Any:
    """Returns an int64 that another thread writes. It is read anew each time."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        return builder.load_atomic(builder.gep(data, [args[1]]), "acquire", 8, typ=ir.IntType(64))

    return types.int64(array, types.intp), generate


@intrinsic
def publish(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Writes a value. Whoever sees it by `peek` also sees all that this thread wrote before."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(array)(context, builder, args[0]).data
        builder.atomic_rmw("xchg", builder.gep(data, [args[1]]), args[2], "release")

    return types.void(array, types.intp, types.int64), generate


def _cut(builder: Any, vector: Any, parts: int) -> list[Any]:
    count = vector.type.count // parts
    indices = ir.VectorType(ir.IntType(32), count)
    starts = range(0, vector.type.count, count)
    return [builder.shuffle_vector(vector, vector, indices([*range(i, i + count)])) for i in starts]


def _quarters(context: Any, builder: Any, signature: Any, args: Any, count: int) -> list[Any]:
    """Returns the addresses of four vectors, whose distance is the third argument."""
    first = _address(context, builder, signature, args, Lanes(signature.args[0].dtype, count // 4))
    element = builder.bitcast(first, first.type.pointee.element.as_pointer())
    places = (builder.gep(element, [builder.mul(args[2], args[2].type(k))]) for k in range(4))
    return [builder.bitcast(place, first.type) for place in places]


@intrinsic(prefer_literal=True)
def load_quarters(_: Any, array: Any, offset: Any, gap: Any, count: Any) -> Any:
    """Loads a vector whose quarters begin `gap` elements apart."""
    if not isinstance(count, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        places = _quarters(context, builder, signature, args, count.literal_value)
        parts = [builder.load(place, typ=place.type.pointee, align=1) for place in places]
        while len(parts) > 1:
            both = ir.VectorType(ir.IntType(32), 2 * parts[0].type.count)
            parts = [*parts[2:], builder.shuffle_vector(*parts[:2], both([*range(both.count)]))]
        return parts[0]

    return Lanes(array.dtype, count.literal_value)(array, offset, types.intp, count), generate


@intrinsic
def store_quarters(_: Any, array: Any, offset: Any, gap: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        places = _quarters(context, builder, signature, args, value.count)
        have, want = (Lanes(each.dtype, value.count // 4) for each in (value, array))
        for part, place in zip(_cut(builder, args[3], 4), places, strict=True):
            builder.store(as_lanes(context, builder, part, have, want), place, align=1)

    return types.void(array, offset, types.intp, value), generate


@intrinsic
def transpose_square(_: Any, source: Any, stride: Any, target: Any, target_stride: Any) -> Any:
    """Transposes 16 rows of 16 elements, from the start of one array to that of the other."""
    have, want = Lanes(source.dtype, 16), Lanes(target.dtype, 16)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def row(side: int, lanes: Lanes, index: int) -> Any:
            data = context.make_array(signature.args[side])(context, builder, args[side]).data
            place = builder.gep(data, [builder.mul(args[side + 1], args[side + 1].type(index))])
            return builder.bitcast(place, context.get_value_type(lanes).as_pointer())

        kind, indices = context.get_value_type(have), ir.VectorType(ir.IntType(32), 16)
        rows = [builder.load(row(0, have, i), typ=kind, align=1) for i in range(16)]
        halves = [indices([at + k // 2 + k % 2 * 16 for k in range(16)]) for at in (0, 8)]
        for _ in range(4):  # each round interleaves row i with row i + 8
            pairs = zip(rows[:8], rows[8:], strict=True)
            rows = [builder.shuffle_vector(*pair, half) for pair in pairs for half in halves]
        for index, each in enumerate(rows):
            converted = as_lanes(context, builder, each, have, want)
            builder.store(converted, row(2, want, index), align=1)

    return types.void(source, types.intp, target, types.intp), generate


@intrinsic
def compressed(_: Any, octets: Any, mask: Any) -> Any:
    """Returns those of 64 bytes whose bit is set, moved to the front, in four quarters."""
    quarters = types.UniTuple(Lanes(octets.dtype, 16), 4)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind, chosen = args[0].type, builder.bitcast(args[1], ir.VectorType(ir.IntType(1), 64))
        name = "llvm.x86.avx512.mask.compress.v64i8"
        whole = call(builder, name, kind, args[0], args[0], chosen)
        return context.make_tuple(builder, quarters, _cut(builder, whole, 4))

    return quarters(octets, types.int64), generate


@intrinsic
def extremes(_: Any, vector: Any) -> Any:
    """Returns the lowest and the highest lane."""
    pair = types.UniTuple(vector.dtype, 2)
    kind = "f" if isinstance(vector.dtype, types.Float) else "s" if vector.dtype.signed else "u"

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        element = args[0].type.element
        suffix = f"v{vector.count}{element.intrinsic_name}"
        names = (f"llvm.vector.reduce.{kind}{end}.{suffix}" for end in ("min", "max"))
        return context.make_tuple(builder, pair, [call(builder, n, element, *args) for n in names])

    return pair(vector), generate


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    """Converts to the array's element type."""
    lanes = Lanes(array.dtype, value.count)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        converted = as_lanes(context, builder, args[2], value, lanes)
        builder.store(converted, _address(context, builder, signature, args, lanes), align=1)

    return types.void(array, offset, value), generate


@intrinsic
def like(_: Any, model: Any, value: Any) -> Any:
    """Returns a scalar or a vector, in the type of the vector `model`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return as_lanes(context, builder, args[1], value, model)

    return model(model, value), generate


@intrinsic
def as_type(_: Any, vector: Any, scalar: Any) -> Any:
    """Returns a vector in the type of a scalar. Floats become integers by rounding toward zero."""
    lanes = Lanes(scalar, vector.count)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return as_lanes(context, builder, args[0], vector, lanes)

    return lanes(vector, scalar), generate


@intrinsic
def where(_: Any, mask: Any, yes: Any, no: Any) -> Any:
    """Returns `yes` in the lanes of the mask, and `no` in the others. `yes` may be a scalar."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(args[0], as_lanes(context, builder, args[1], yes, no), args[2])

    return no(mask, yes, no), generate


@intrinsic
def pick(_: Any, condition: Any, yes: Any, no: Any) -> Any:
    """Returns one of two integers without a branch, which the processor could mispredict."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        chosen = builder.select(*args)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return types.int64(types.boolean, types.int64, types.int64), generate


@intrinsic
def bits(_: Any, mask: Any) -> Any:
    """Returns a mask of up to 64 lanes as an integer, lane 0 in the lowest bit."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(mask.count)), ir.IntType(64))

    return types.int64(mask), generate


@intrinsic
def excess(_: Any, vector: Any, limit: Any) -> Any:
    """Returns a register that is all zeros unless a magnitude is above `limit`, 2**n - 1."""
    folded = Lanes(vector.dtype, REGISTER_BYTES * 8 // vector.dtype.bitwidth)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = f"llvm.abs.v{vector.count}{args[0].type.element.intrinsic_name}"
        sizes = call(builder, name, args[0].type, args[0], cgutils.false_bit)
        joined = reduce(builder.or_, _cut(builder, sizes, vector.count // folded.count))
        return builder.and_(
            joined, builder.not_(as_lanes(context, builder, args[1], limit, folded))
        )

    return folded(vector, limit), generate


@intrinsic
def count_bits(_: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, _, args: builder.ctpop(args[0])


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(0))

    return types.int64(types.int64), generate


def _operator(function: Callable[..., Any], emit: Callable[..., Any], mask: bool = False) -> None:
    """Defines `lanes OP other`, where the other side takes the type of the first."""

    # An overload would compile a function for each pair of types, which takes far longer.
    @extending.type_callable(function)
    def typing(_: Any) -> Any:
        def result(left: Any, right: Any) -> Any:
            if isinstance(left, Lanes):
                return Lanes(types.boolean, left.count) if mask else left
            return None

        return result

    @extending.lower_builtin(function, Lanes, types.Any)
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right = signature.args
        return emit(builder, left.dtype, args[0], as_lanes(context, builder, args[1], right, left))


def _arithmetic(name: str) -> Callable[..., Any]:
    def emit(builder: Any, dtype: Any, left: Any, right: Any) -> Any:
        return getattr(builder, "f" + name if isinstance(dtype, types.Float) else name)(left, right)

    return emit


def _comparison(symbol: str) -> Callable[..., Any]:
    def emit(builder: Any, dtype: Any, left: Any, right: Any) -> Any:
        if isinstance(dtype, types.Float):
            return builder.fcmp_unordered(symbol, left, right)  # so that NaN != 0
        return (builder.icmp_signed if getattr(dtype, "signed", False) else builder.icmp_unsigned)(
            symbol, left, right
        )

    return emit


for _function, _name in {
    operator.add: "add",
    operator.sub: "sub",
    operator.mul: "mul",
    operator.truediv: "div",
    operator.and_: "and_",
    operator.or_: "or_",
    operator.lshift: "shl",
    operator.rshift: "ashr",
}.items():
    _operator(_function, _arithmetic(_name))
for _function, _name in {operator.gt: ">", operator.lt: "<", operator.ne: "!="}.items():
    _operator(_function, _comparison(_name), mask=True)
