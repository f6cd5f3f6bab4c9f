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
    "neurons": 108,
    "dense": 104,
    "convolve": 730,
    "dense convolve": 448,  # nd_gather
    "depthwise": 656,
    "max": 430,
    "max_of_events": 532,
    "raise_maxima": 700,
    "one_to_one": 206,
    "sparse": 324,
    "delay_line": 212,
    "send_ahead": 660,
}
MATRIX = {"PAIRS": 780, "NIBBLES": 780, "BYTES": 700, "HIGH_BYTES": 64, "LISTS": 340}
SHARED_MATRIX, INPUT_TILES = 96, 160
# A printed step: its loop, and each line, each rare test and each leak within it.
NEURONS = {
    r"^": 6,
    r"nd_charge": 50,
    r"nd_saturate": 24,
    r"nd_leak": 14,
    r"nd_times": 30,
    r"nd_spikes_in": 30,
}
NEURON_LOOP = 100
INTERFACE, WIDE_INPUT, EVENTS, EVENT_COUNTS = 210, 40, 1300, 130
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


def code_bytes(source: CSource) -> int:
    total = INTERFACE + sum(size for calls, size in KERNELS.items() if source.calls_any(calls))
    total += WIDE_INPUT * (source.plan.input.width > 1)
    total += sum(MATRIX[form] for form in source.forms) + SHARED_MATRIX * bool(source.forms)
    total += INPUT_TILES * bool(source.plan.input_tiles)
    total += sum(NEURON_LOOP + _by_pieces(NEURONS, each.step) for each in source.plan.kernels)
    if source.events:
        total += EVENTS + EVENT_COUNTS * (not source.events.binning.binary)
    return total + _by_pieces(PIECES, source.functions)


def _by_pieces(sizes: dict[str, int], text: str) -> int:
    return sum(size * len(re.findall(piece, text, re.M)) for piece, size in sizes.items())
