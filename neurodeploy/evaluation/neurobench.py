"""NeuroBench's complexity metrics (Yik et al., 2025), for the program as it is deployed."""

from dataclasses import dataclass

import numpy as np

from neurodeploy.evaluation.energy_counts import OperationCounts
from neurodeploy.ir import Conv
from neurodeploy.ir.counting import sizes


@dataclass(frozen=True)
class NeuroBench:
    """Operations are means for one sample."""

    footprint: int  # the bytes of flash and of RAM that the C export takes
    parameter_count: int
    connection_sparsity: float
    activation_sparsity: float
    effective_acs: float
    effective_macs: float
    dense: float

    @classmethod
    def of(cls, tally: OperationCounts) -> "NeuroBench":
        program, weighted = tally.program, {k: v for k, v in tally.layers.items() if v.operations}
        merged = {name: layer.sizes for name, layer in weighted.items() if layer.sizes}
        own = [
            p for _, p in tally.graph.projections() if p.label in weighted.keys() - merged.keys()
        ]
        each = [(0, 0, 0), *merged.values(), *(sizes(p.synapses) for p in own)]
        weights, zeros, synapses = np.sum(each, axis=0).tolist()
        counts = tally.counts.values()
        effective = sum(row["accumulates"] + row["multiply_accumulates"] for row in counts)
        neurons = sum(tally.network.by_name[name].size for name in tally.spikes) * tally.steps
        memory = program.target.costs(
            program.integers, program.weight_bits, program.settings, ["ram"]
        )
        return cls(
            int(memory["flash"] + memory["ram"]),
            weights + _others(tally),
            zeros / (weights or 1),
            1 - tally.fired / neurons if neurons else 0.0,
            (effective - tally.graded_by_step) / tally.samples,
            tally.graded_by_step / tally.samples,
            synapses * tally.steps / tally.samples,
        )


def _others(tally: OperationCounts) -> int:
    """Returns the biases, and the values of each parameter that differs within the user's layer."""
    count, program = 0, tally.program
    for node in program.floats.populations:
        whole = program.original.by_name.get(node.name)
        kernels = [len(p.synapses.weight) for p in node.inputs if isinstance(p.synapses, Conv)]
        rows = max(kernels, default=node.size)
        count += rows * bool(node.bias.any() or node.drive.any())
        for name, values in getattr(whole, "parameters", {}).items():
            if name != "drive" and len(values) > 1 and whole:
                count += len(values) * node.size // whole.size
    return count
