"""The back end `xylosim`: the export's specification, on the vendor's simulator."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from neurodeploy.errors import missing_extra
from neurodeploy.ir import Array, Graph
from neurodeploy.sim.session import Session, parts
from neurodeploy.sim.trace import encode
from neurodeploy.targets.xylo.placement import Placement
from neurodeploy.targets.xylo.specification import reading, specification

BLOCK = 4096  # steps, since xylosim records every neuron as lists
RECORDS = {
    "Spikes": "rec_recurrent_spikes",
    "Isyn": "rec_i_syn",
    "Vmem": "rec_v_mem",
    "Spikes_out": "rec_out_spikes",
    "Isyn_out": "rec_i_syn_out",
    "Vmem_out": "rec_v_mem_out",
}


class SimulatedChip:
    """xylosim's layer, built from nothing but a specification."""

    def __init__(self, spec: Mapping[str, Array]) -> None:
        with missing_extra("xylo"):
            from xylosim.v2 import XyloLayer, XyloSynapse

        def listed(weights: Array) -> list[list[Any]]:
            rows = weights.reshape(weights.shape[:2]).tolist()
            return [[XyloSynapse(to, 0, w) for to, w in enumerate(row) if w] for row in rows]

        # The layer holds bare pointers to its synapses, so they must live as long as it does.
        self.synapses = {
            f"synapses_{m}": listed(spec[f"weights_{m}"]) for m in ("in", "rec", "out")
        }
        self.synapses["synapses_out"][:0] = [[]] * (len(spec["bias"]) - len(spec["weights_out"]))
        same = "aliases threshold threshold_out bias bias_out dash_mem dash_mem_out"
        same += " weight_shift_rec weight_shift_out"
        self.layer = XyloLayer(
            **self.synapses,
            **{key: spec[key].tolist() for key in same.split()},
            has_bias=True,
            weight_shift_inp=spec["weight_shift_in"].tolist(),
            dash_syns=spec["dash_syn"][:, None].tolist(),
            dash_syns_out=spec["dash_syn_out"][:, None].tolist(),
            name="",
        )

    def recorded(self, record: str) -> Array:
        """Returns one of the RECORDS of the last `evolve`, as (steps, neurons)."""
        values = np.array(getattr(self.layer, RECORDS[record]), np.int32)
        return values if record.startswith("Spikes") else values.T


class XylosimSession(Session):
    """A sample ends with a silent step for each hop, and the chip then goes back to rest."""

    def __init__(self, graph: Graph, watch: Sequence[str], period: int) -> None:
        super().__init__(graph, watch, period)
        placement = Placement(graph)
        self.chip = SimulatedChip(specification(graph, placement.neurons, placement.neurons))
        self.readings = [reading(placement, name) for name in watch]
        self.latency = max((each.latency for each in self.readings), default=0)
        self.waiting = [np.zeros((0, each.stop - each.start), np.int32) for each in self.readings]
        self.fed = self.ran = 0  # the steps that were given, and the chip's since its rest

    def feed(self, frames: Array) -> list[Array]:
        counts = encode(self.graph.input, frames[None])[0]
        found, due = [[each] for each in self.waiting], max(self.fed - self.latency, 0)
        for part, _ in parts(self.fed, len(counts), self.period, BLOCK):
            ends = bool(self.period) and (self.fed + part.stop) % self.period == 0
            for pieces, signal in zip(found, self._evolve(counts[part], ends), strict=True):
                pieces.append(signal)
        self.fed += len(counts)
        due, signals = max(self.fed - self.latency, 0) - due, [*map(np.concatenate, found)]
        self.waiting = [each[due:] for each in signals]
        return [each[:due] for each in signals]

    def _evolve(self, counts: Array, ends: bool) -> list[Array]:
        self.chip.layer.evolve(np.pad(counts, [(0, self.latency * ends), (0, 0)]).tolist())
        records = {key: self.chip.recorded(key) for key in {each.record for each in self.readings}}
        found = []
        for record, start, stop, latency in self.readings:
            last = len(counts) + latency * ends
            found.append(records[record][max(latency - self.ran, 0) : last, start:stop])
        self.ran = 0 if ends else self.ran + len(counts)
        if ends:
            self.chip.layer.reset_all()
        return found
