"""Dot products of four bytes, in the CPU's own instruction.

LLVM has no portable form of them. On a CPU that is not listed here `LANES` is 0, and bytes are
multiplied one by one, like any other type.
"""

from typing import Any

from llvmlite import ir
from numba import types

from neurodeploy.sim.lanes import FEATURES, Lanes, as_lanes, call, intrinsic, vector_of

_PAIRS = "llvm.x86.avx2.pmadd.ub.sw"  # it leaves two sums of 16 bits in each lane
_INSTRUCTIONS = {
    "+avx512vnni": (16, "llvm.x86.avx512.vpdpbusd.512"),
    "+avxvnni": (8, "llvm.x86.avx512.vpdpbusd.256"),
    "+avx2": (8, _PAIRS),
}
LANES, _NAME = next((_INSTRUCTIONS[key] for key in _INSTRUCTIONS if key in FEATURES), (0, ""))
BLOCK_LANES = 64 if LANES == 16 else 16  # six sets of sums this wide fill the registers
SUMS_IN_16_BITS = _NAME == _PAIRS  # until `dot_total`
MAX_INPUT = 127 if SUMS_IN_16_BITS else 255


@intrinsic
def dot(_: Any, sums: Any, inputs: Any, offset: Any, weights: Any) -> Any:
    """Adds to each lane the products of its weights with the inputs from `offset` on.

    A lane has four weights of 8 bits, or one of any type.
    """

    def one(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(inputs)(context, builder, args[1]).data
        x = as_lanes(
            context, builder, builder.load(builder.gep(data, [args[2]])), inputs.dtype, sums
        )
        weight = as_lanes(context, builder, args[3], weights, sums)
        if isinstance(sums.dtype, types.Float):
            return builder.fadd(args[0], builder.fmul(weight, x))
        return builder.add(args[0], builder.mul(weight, x))

    def four(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = ir.IntType(32)
        register, indices = ir.VectorType(word, LANES), ir.VectorType(word, sums.count)
        data = context.make_array(inputs)(context, builder, args[1]).data
        address = builder.bitcast(builder.gep(data, [args[2]]), word.as_pointer())
        x = builder.load(address, typ=word, align=1)
        x = builder.insert_element(register(None), x, word(0))
        x = builder.shuffle_vector(x, x, register(None))
        result, columns = args[0], builder.bitcast(args[3], indices)
        for start in range(0, sums.count, LANES):
            part = register(list(range(start, start + LANES)))
            total, own = (builder.shuffle_vector(each, each, part) for each in (args[0], columns))
            total = _accumulate(builder, total, x, own)
            repeated = indices([lane % LANES for lane in range(sums.count)])
            total = builder.shuffle_vector(total, total, repeated)
            mine = [start <= lane < start + LANES for lane in range(sums.count)]
            result = builder.select(ir.VectorType(ir.IntType(1), sums.count)(mine), total, result)
        return result

    return sums(sums, inputs, offset, weights), one if weights.count == sums.count else four


def _accumulate(builder: Any, total: Any, inputs: Any, weights: Any) -> Any:
    if not SUMS_IN_16_BITS:
        return call(builder, _NAME, total.type, total, inputs, weights)
    halves, octets = (ir.VectorType(ir.IntType(bits), LANES * 32 // bits) for bits in (16, 8))
    pairs = call(builder, _NAME, halves, *(builder.bitcast(x, octets) for x in (inputs, weights)))
    return builder.bitcast(builder.add(builder.bitcast(total, halves), pairs), total.type)


@intrinsic
def dot_total(_: Any, sums: Lanes) -> Any:
    """Returns what `dot` has added up, as one int32 in each lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if not SUMS_IN_16_BITS:
            return args[0]
        half = vector_of(args[0].type, 16)
        low = builder.ashr(builder.shl(args[0], half), half)
        return builder.add(low, builder.ashr(args[0], half))

    return sums(sums), generate
