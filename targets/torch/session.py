"""The back end `torch`, which also stands in for the simulator wherever a --device is given."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from neurodeploy.errors import NeurodeployError
from neurodeploy.ir import Array, Graph
from neurodeploy.sim.session import DEVICE, Session, parts
from neurodeploy.sim.trace import Trace
from neurodeploy.support.caching import cached_with_graph
from neurodeploy.targets.torch.machine import Resident, TorchMachine

GROUP_VALUES = 2**25  # of all layers, in one step of the samples that run side by side


def usable_device(name: Any) -> torch.device:
    try:
        (torch.ones(1, device=(device := torch.device(name))) + 1).item()
    except Exception as error:  # Each kind of device has its own way to be absent.
        cause = str(error).partition("\n")[0].partition(". ")[0][:200]
        raise NeurodeployError(
            f"--device is {name!r}, which PyTorch cannot use here ({cause}). Give one that it has, "
            "such as cuda, mps or cpu, or drop --device to use the simulator."
        ) from None
    return device


def loaded(graph: Graph) -> Resident:
    """Returns the graph on the chosen device, or else on an accelerator if there is one."""
    found = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
    return _resident(graph, DEVICE.get() or found or torch.device("cpu"))


@cached_with_graph
def _resident(graph: Graph, device: torch.device) -> Resident:
    return Resident(replace(graph), device)


class TorchSession(Session):
    def __init__(self, graph: Graph, watch: Sequence[str], period: int) -> None:
        super().__init__(graph, watch, period)
        self.machine, self.fed = TorchMachine(loaded(graph), 1), 0

    def feed(self, frames: Array) -> list[Array]:
        found = [self.machine.run(frames[None, :0], self.watch)]
        for part, is_first in parts(self.fed, len(frames), self.period, len(frames)):
            if is_first:
                self.machine.reset()
            found.append(self.machine.run(frames[None, part], self.watch))
        self.fed += len(frames)
        return [np.concatenate(each, axis=1)[0] for each in zip(*found, strict=True)]

    @classmethod
    def run(cls, graph: Graph, x: Array, watch: Sequence[str], threads: int | None = None) -> Trace:
        """Counts the overflows itself, so that nothing of a run is left to the CPU."""
        x, weights, trace, groups = x.reshape(*x.shape[:2], -1), loaded(graph), Trace([]), []
        size = max(GROUP_VALUES // sum(node.size for node in graph.nodes), 1)
        for start in range(0, len(x), size):
            part, machine = x[start : start + size], None
            # What saturation changes takes twice the work to tell, and it seldom happens.
            while not machine or (machine.overflows().saturations and not machine.shadowed):
                saturated = machine.overflows().saturations if machine else ()
                machine = TorchMachine(weights, len(part), saturated)
                signals = machine.run(part, watch, (start, 0))
            groups.append(signals)
            trace.overflows.add(machine.overflows())
        trace.signals = [np.concatenate(each) for each in zip(*groups, strict=True)]
        return trace
