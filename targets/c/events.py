"""A program's binning, as the settings of runtime/events.c."""

from dataclasses import dataclass

from neurodeploy.targets.binner import Binner
from neurodeploy.targets.c.text import RUNTIME, Member, comment, defines
from neurodeploy.targets.sources import filled, renamed


@dataclass(frozen=True)
class CEvents(Binner):
    stores_input: bool

    @property
    def keeps_counts(self) -> bool:
        """Returns whether it needs counts of its own, as the network's input does not hold them."""
        return not (self.binning.binary or (self.stores_input and self.graph.input.scale is None))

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
        binning = self.binning
        settings = defines(
            ND_FRAME_CHANNELS=binning.frame[0],
            ND_FRAME_HEIGHT=binning.frame[1],
            ND_FRAME_WIDTH=binning.frame[2],
            ND_BINARY=binning.binary,
            ND_KEEPS_COUNTS=self.keeps_counts,
            **{f"ND_{key}": value for key, value in self.counting.items()},
            **{f"ND_{key}": f"INT64_C({value})" for key, value in self.times.items()},
        )
        return filled(RUNTIME / "events.c", name, settings=settings)
