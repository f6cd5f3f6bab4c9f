"""The bytes of an export's code on a Cortex-M4, without needing a compiler.

A kernel is compiled once, and the same whatever calls it. The figures are those of
`arm-none-eabi-nm --print-size`, after gcc 12 at -O2. A test holds the total against the linker's.
"""

import re

from neurodeploy.ir import Reset
from neurodeploy.targets.c.source import Source

# The calls that bring a kernel in, and its bytes with those of its helpers.
KERNELS = {
    "clear": 66,
    "copy_out": 104,
    "shift_down": 22,
    "merge": 38,
    "add_bias": 94,
    "emit": 84,
    "emit_state": 176,
    "neurons": 108,
    "dense": 104,
    "convolve": 730,
    "dense convolve": 448,  # nd_gather
    "depthwise": 656,
    "max": 430,
    "max_of_events": 532,
    "one_to_one": 206,
    "sparse": 324,
}
MATRIX = {4: 836, 8: 774}  # by the bits of a field; a program with both shares some of it
SHARED_MATRIX, HIGH_BYTES = 96, 64
NEURONS = {
    Reset.NONE: 216,
    Reset.ZERO: 270,
    Reset.ZERO_DELAYED: 220,
    Reset.ZERO_REFRACTORY: 246,
    Reset.SUBTRACT: 242,
    Reset.SUBTRACT_DELAYED: 228,
    Reset.SUBTRACT_GUARDED: 300,
}
KEPT_U, KEPT_V = 112, 48
INTERFACE, WIDE_INPUT, EVENTS, EVENT_COUNTS = 210, 40, 1226, 130
# The generated functions are short. These are fitted to what each piece of their text adds.
PIECES = {
    r"^}": 22,
    r"\bnd_\w+\(": 10,
    r"const nd_signal": 6,
    r"state->": 4,
    r"for \(": 15,
    r"nd_slot\(": 3,
    r"_advance\(state\)": 7,
}


def code_bytes(source: Source) -> int:
    total = INTERFACE + sum(size for calls, size in KERNELS.items() if source.calls_any(calls))
    total += WIDE_INPUT * (source.plan.input.width > 1)
    fields = {min(bits, 8) for bits in source.matrix_bits}
    total += sum(MATRIX[bits] for bits in fields) - SHARED_MATRIX * (len(fields) > 1)
    total += HIGH_BYTES * (16 in source.matrix_bits)
    for kernel in source.neurons:
        total += NEURONS[kernel.reset] + KEPT_U * bool(kernel.u_bytes)
        total += KEPT_V * bool(kernel.v_bytes)
    if source.events:
        total += EVENTS + EVENT_COUNTS * (not source.events.binning.binary)
    pieces = (size * len(re.findall(each, source.functions, re.M)) for each, size in PIECES.items())
    return total + sum(pieces)
