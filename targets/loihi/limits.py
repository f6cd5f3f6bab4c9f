"""The limits of Lava's stock processes."""

from neurodeploy.ir import ranges

MESSAGE_BITS = 24  # of a graded spike
CONV_MESSAGE_BITS = 16
ADAPTER_STEPS = 2  # the most by which the chip's input adapter is taken to be late
MAX_GEOMETRY = 63  # of a Conv's kernel, stride, padding and dilation, which Lava holds in int8
NEVER_RESET = 2**31 - 1  # an interval that does not come round again
MAX_STOCK_LEVELS = 8  # a maximum of counts takes five stock processes for each level


def has_few_levels(bounds: ranges.Range) -> bool:
    return bounds.low == 0 and bounds.high <= MAX_STOCK_LEVELS
