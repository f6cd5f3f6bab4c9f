"""How large a neuron's state can grow, for any input that its Program accepts."""

import numpy as np

from neurodeploy.ir import Array, Population
from neurodeploy.ir.ranges import Range, input_range
from neurodeploy.ir.widths import DECAY_ONE, STATE_UNIT


def state_peaks(node: Population, bounds: dict[str, Range]) -> tuple[float, float]:
    """Of |u| and |v|, if neither wrapped nor saturated."""
    u = _settled(STATE_UNIT * input_range(node.inputs, node.bias, bounds).peak, node.alpha)
    step = u + np.abs(node.drive).max()
    if node.threshold is not None and node.reset.startswith("subtract"):
        step += 2 * np.abs(node.threshold).max()  # the guarded rule takes it off and puts it back
    return u, max(_settled(step, node.beta), np.abs(node.v_reset).max())


def _settled(step: float, kept: Array) -> float:
    """The most that a leaky sum of such steps can reach."""
    lost = 1 - int(kept.max()) / DECAY_ONE
    return step / lost if lost else np.inf
