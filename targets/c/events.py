"""A program's binning, as the settings of runtime/events.c."""

from dataclasses import dataclass
from math import log2

import numpy as np

from neurodeploy.data.sampling import MAX_GAP_US, Sampling, needs_every_step
from neurodeploy.events.arrays import MAX_COORDINATE
from neurodeploy.events.binning import Binning
from neurodeploy.events.live import MAX_LAST_GAP_US, ClockGuard, Losses
from neurodeploy.ir import Graph
from neurodeploy.targets.c.text import RUNTIME, Member, comment, defines, filled, renamed

MOST_COUNTED = 2**16 - 1


@dataclass(frozen=True)
class CEvents:
    binning: Binning
    sampling: Sampling
    graph: Graph
    keeps_counts: bool  # of its own, where the network's input does not hold them

    @classmethod
    def of(
        cls, graph: Graph, binning: Binning | None, sampling: Sampling, stores_input: bool
    ) -> "CEvents | None":
        """Returns the stream's part of an export, if the program can be fed with events."""
        node = graph.input
        if not binning or not binning.bin_us or max(binning.frame) > MAX_COORDINATE + 1:
            return None
        if (node.scale or 1) > node.limit:  # not even one event is in its range
            return None
        holds_counts = stores_input and node.scale is None
        return cls(binning, sampling, graph, not (binning.binary or holds_counts))

    @property
    def read_every(self) -> int:
        """Returns the steps between readings. A readout over time on the host needs every step."""
        on_host = any(map(needs_every_step, self.graph.outputs))
        return 1 if on_host else self.sampling.read_every

    @property
    def members(self) -> list[Member]:
        groups = -(-self.graph.input.size // 32)
        masks = [("closed", groups), ("touched", -(-groups // 32))]
        counts = [Member("uint16_t", "counts", (32 * groups,))] if self.keeps_counts else []
        return [*(Member("uint32_t", name, (words,)) for name, words in masks), *counts]

    def header(self, name: str) -> str:
        settings = [
            f"#define NETWORK_BIN_US INT64_C({self.binning.bin_us})",
            comment("If this is 0, there is one readout at the end of each sample."),
            defines(NETWORK_READS_EACH_STEP=self.read_every == 1),
        ]
        if sensor := self.binning.sensor:
            settings.append(comment("The sensor that the program was compiled for."))
            settings.append(
                defines(NETWORK_SENSOR_WIDTH=sensor[0], NETWORK_SENSOR_HEIGHT=sensor[1])
            )
        return filled(
            RUNTIME / "events.h",
            name,
            settings=renamed("\n".join(settings), name),
            frame="\n".join(map(str, self.members)),
        )

    def code(self, name: str) -> str:
        binning, scale = self.binning, self.graph.input.scale or 1
        counts = np.arange(1, MOST_COUNTED + 1)
        exponent = max(int(log2(scale)), -17)  # from there down, every count is 0
        guard = ClockGuard(bin_us := binning.bin_us or 1, Losses())
        settings = defines(
            ND_FRAME_CHANNELS=binning.frame[0],
            ND_FRAME_HEIGHT=binning.frame[1],
            ND_FRAME_WIDTH=binning.frame[2],
            ND_TAKES_OFF=binning.polarity != "on",
            ND_TAKES_ON=binning.polarity != "off",
            ND_BINARY=binning.binary,
            ND_MOST_EVENTS=(np.rint(counts * scale) <= self.graph.input.limit).sum(),
            ND_COUNT_UP=max(exponent, 0),
            ND_COUNT_DOWN=max(-exponent, 0),
            ND_KEEPS_COUNTS=self.keeps_counts,
            ND_JUMP_US=f"INT64_C({guard.jump_us})",
            ND_BREAK_US=f"INT64_C({guard.max_gap_us})",
            ND_USUAL_MAX_GAP_US=f"INT64_C({MAX_GAP_US})",
            ND_LEAST_MAX_GAP_US=f"INT64_C({self.sampling.longest_gap_us(bin_us, 0)})",
            ND_MAX_LAST_GAP_US=f"INT64_C({MAX_LAST_GAP_US})",
        )
        return filled(RUNTIME / "events.c", name, settings=settings)
