"""The widths that hold in every program, whatever its target."""

from neurodeploy.ir.synapses import Array

BYTE_MAX = 127
MAX_WEIGHT = MAX_INPUT = 2**15 - 1
INT32_MAX = 2**31 - 1  # of a sum


def fits_a_byte(weight: Array) -> bool:
    return bool(weight.min(initial=0) >= -BYTE_MAX - 1 and weight.max(initial=0) <= BYTE_MAX)
