"""Loihi's arithmetic, as lava-nc 0.10.0 models it in lava.proc.lif.models."""

from dataclasses import replace

from neurodeploy.ir import Graph
from neurodeploy.neurons.arithmetic import Arithmetic

LOIHI = Arithmetic(
    state_bits=24,
    decay_bits=12,
    unit=64,
    sum_bits=16,
    drive_bits=13,
    drive_shift=7,  # an exponent of 3 bits
    wraps=True,
    max_exponent=7,  # A weight's exponent has 4 bits.
    channel_scales=True,
    input_bits=10,
)
# A stock layer has one threshold and no fine exponent, so each bit of the input is one less for the
# weights. netx stores a bias in whole units of weight.
STOCK = replace(
    LOIHI, max_exponent=0, channel_scales=False, drive_step=64, input_bits=6, sums_must_fit=True
)

DECAY_ONE, STATE_MAX, STATE_UNIT, NEVER = LOIHI.decay_one, LOIHI.state_max, LOIHI.unit, LOIHI.never


def is_stock(graph: Graph) -> bool:
    return graph.arithmetic == STOCK


def other_arithmetic(graph: Graph) -> list[str]:
    """Returns the obstacle for Lava, if the graph is in other integers than Loihi's."""
    is_loihi = graph.arithmetic in (LOIHI, STOCK)
    return [] if is_loihi else ["Lava computes in Loihi's integers. Compile with --target loihi2."]
