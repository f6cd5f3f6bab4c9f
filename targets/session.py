"""What a back end that keeps its own state has to provide."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from neurodeploy.ir import Array, Graph
from neurodeploy.sim.trace import encode


class Session(ABC):
    """One running network. Every `period` steps it starts from rest; with 0, never."""

    latency = 0  # steps by which its outputs trail its input

    def __init__(self, graph: Graph, watch: Sequence[str], period: int) -> None:
        self.graph, self.watch, self.period = graph, watch, period

    @abstractmethod
    def feed(self, frames: Array) -> list[Array]:
        """Take integer frames (steps, size). Give the steps of each watched signal that are due."""

    def close(self) -> None:  # noqa: B027
        """Free what it holds."""

    def drain(self) -> list[Array]:
        """The outputs that are still on their way. The session is then of no further use."""
        return self.feed(np.zeros((self.latency, self.graph.input.size), np.int32))

    def run(self, x: Array) -> list[Array]:
        """All of x (samples, steps, size), back to back; then close."""
        try:
            frames = encode(self.graph.input, x).reshape(-1, x.shape[2])
            outputs = self.feed(np.pad(frames, [(0, self.latency), (0, 0)]))
        finally:
            self.close()
        return [output.reshape(*x.shape[:2], -1) for output in outputs]
