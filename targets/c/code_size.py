"""The bytes of an export's code on a Cortex-M4, without needing a compiler.

A kernel is compiled once, and the same whatever calls it. The figures are those of
`arm-none-eabi-nm --print-size`, after gcc 12 at -O2. A test holds the total against the linker's.
"""

import re

from neurodeploy.targets.c.source import CSource

# The calls that bring a kernel in, and its bytes with those of its helpers.
KERNELS = {
    "clear": 66,
    "copy_out": 104,
    "shift_down": 22,
    "merge": 38,
    "add_bias": 94,
    "emit": 84,
    "emit_state": 176,
    "step_all": 84,
    "step_tiles": 360,
    "step_all step_tiles": 108,  # the rare cases
    "dense": 104,
    "convolve": 796,
    "dense convolve": 448,  # nd_gather
    "convolve depthwise max_of_events max_of_spikes": 236,  # nd_next_window
    "depthwise": 608,
    "max": 430,
    "max_of_events": 516,
    "max_of_spikes": 586,
    "raise_maxima": 1492,
    "one_to_one": 226,
    "sparse": 324,
    "delay_line": 212,
    "send_ahead": 660,
}
MATRIX = {"PAIRS": 780, "NIBBLES": 780, "BYTES": 700, "HIGH_BYTES": 64, "LISTS": 340}
SHARED_MATRIX, INPUT_TILES = 96, 160
# A printed step: its loop, and each operation that takes more than an instruction or two.
NEURONS = {
    r"\A": 55,
    r"nd_charge": 22,
    r"nd_saturate": 30,
    r"nd_leak": 16,
    r"nd_times": 30,
    r"nd_spikes_in": 136,
    r"nd_store": 22,
}
IDLE = 0.8  # The same step without input takes this share of those bytes again.
INTERFACE, WIDE_INPUT, EVENTS, EVENT_COUNTS = 210, 40, 1300, 130
# The generated functions are short. These are fitted to what each piece of their text adds.
PIECES = {
    r"^}": 17,
    r"\bnd_\w+\(": 3,
    r"const nd_signal": 9,
    r"nd_memory": 18,
    r"state->": 6,
    r"for \(": 33,
    r"nd_slot\(": 4,
}


def code_bytes(source: CSource) -> int:
    total = INTERFACE + sum(size for calls, size in KERNELS.items() if source.calls_any(calls))
    total += WIDE_INPUT * (source.plan.input.width > 1)
    total += sum(MATRIX[form] for form in source.forms) + SHARED_MATRIX * bool(source.forms)
    total += INPUT_TILES * bool(source.plan.input_tiles)
    for kernel in source.plan.kernels:
        total += round(_by_pieces(NEURONS, kernel.step) * (1 + IDLE * (kernel in source.plan.idle)))
    if source.events:
        total += EVENTS + EVENT_COUNTS * (not source.events.binning.binary)
    return total + _by_pieces(PIECES, source.functions)


def _by_pieces(sizes: dict[str, int], text: str) -> int:
    return sum(size * len(re.findall(piece, text, re.M)) for piece, size in sizes.items())
