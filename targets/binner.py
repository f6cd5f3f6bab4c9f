"""How a device bins raw events, which the C and the Verilog do alike."""

from dataclasses import dataclass
from math import log2
from typing import Any, Self

import numpy as np

from neurodeploy.data.sampling import MAX_GAP_US, Sampling, needs_every_step
from neurodeploy.events.arrays import MAX_COORDINATE
from neurodeploy.events.binning import Binning
from neurodeploy.events.live import MAX_LAST_GAP_US, ClockGuard, Losses
from neurodeploy.ir import Graph

MOST_COUNTED = 2**16 - 1


@dataclass(frozen=True)
class Binner:
    binning: Binning
    sampling: Sampling
    graph: Graph

    @classmethod
    def of(
        cls, graph: Graph, binning: Binning | None, sampling: Sampling, *more: Any
    ) -> Self | None:
        """Returns the stream's part of an export, if the program can be fed with events."""
        node = graph.input
        if not binning or not binning.bin_us or max(binning.frame) > MAX_COORDINATE + 1:
            return None
        if (node.scale or 1) > node.limit:  # not even one event is in its range
            return None
        return cls(binning, sampling, graph, *more)

    @property
    def bin_us(self) -> int:
        return self.binning.bin_us or 1

    @property
    def read_every(self) -> int:
        """Returns the steps between readings. A readout over time on the host needs every step."""
        on_host = any(map(needs_every_step, self.graph.outputs))
        return 1 if on_host else self.sampling.read_every

    @property
    def counting(self) -> dict[str, int]:
        """Returns the settings by which events become the values of a frame."""
        node, polarity = self.graph.input, self.binning.polarity
        levels = np.rint(np.arange(1, MOST_COUNTED + 1) * (node.scale or 1))
        exponent = max(int(log2(node.scale or 1)), -17)  # from there down, every count is 0
        return {
            "TAKES_OFF": polarity != "on",
            "TAKES_ON": polarity != "off",
            "MOST_EVENTS": int((levels <= node.limit).sum()),
            "COUNT_UP": max(exponent, 0),
            "COUNT_DOWN": max(-exponent, 0),
        }

    @property
    def times(self) -> dict[str, int]:
        """Returns the settings by which the sensor's clock is judged."""
        guard = ClockGuard(self.bin_us, Losses())
        return {
            "JUMP_US": guard.jump_us,
            "BREAK_US": guard.max_gap_us,
            "USUAL_MAX_GAP_US": MAX_GAP_US,
            "LEAST_MAX_GAP_US": self.sampling.longest_gap_us(self.bin_us, 0),
            "MAX_LAST_GAP_US": MAX_LAST_GAP_US,
        }
