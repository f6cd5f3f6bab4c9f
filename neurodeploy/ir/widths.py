"""The widths of the arithmetic: Loihi's, as lava-nc 0.10.0 models it in lava.proc.lif.models."""

import numpy as np

from neurodeploy.ir.synapses import Array

DECAY_BITS = 12
DECAY_ONE = 2**DECAY_BITS
STATE_BITS = 24  # of u and v
STATE_SPAN = 2**STATE_BITS
STATE_MAX = STATE_SPAN // 2 - 1
STATE_UNIT = 64  # one unit of weight, in units of state
WIDE_MAX = 2**30  # of the membrane that shows what saturation has changed
NEVER = STATE_MAX + 1  # a threshold that the saturating v cannot pass
DRIVE_MANTISSA_MAX = 4095  # a neuron's own bias is a 13-bit mantissa...
DRIVE_MAX = DRIVE_MANTISSA_MAX * 2**7  # ...with a 3-bit exponent
BYTE_MAX = 127  # of a weight on the chip
MAX_EXPONENT = 7  # a weight's exponent has 4 bits on the chip
MAX_WEIGHT = MAX_INPUT = 2**15 - 1  # in any program
CHIP_SUM_MAX = 2**15 - 1  # of a neuron's summed input on the chip; the simulators count past it
INT32_MAX = 2**31 - 1  # of a sum


def fits_a_byte(weight: Array) -> bool:
    return bool(weight.min(initial=0) >= -BYTE_MAX - 1 and weight.max(initial=0) <= BYTE_MAX)


def drive_exponent(drive: Array) -> Array:
    return np.ceil(np.log2(np.maximum(np.abs(drive) / DRIVE_MANTISSA_MAX, 1))).astype(np.int32)


def nearest_drive(drive: Array, step: int = 1) -> Array:
    """The nearest multiple of `step` that a mantissa and an exponent can hold."""
    coarse = np.maximum(2.0 ** drive_exponent(drive), step)
    return np.clip(np.rint(drive / coarse) * coarse, -DRIVE_MAX, DRIVE_MAX).astype(np.int32)
