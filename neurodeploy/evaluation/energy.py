"""`energy`: an operation count, priced. It leaves out memory and routing, so it is an estimate."""

from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np

from neurodeploy.errors import Overflow, check_choice
from neurodeploy.evaluation.energy_counts import OperationCounts, is_smaller, twin_operations
from neurodeploy.evaluation.neurobench import NeuroBench
from neurodeploy.program import Program, data_for
from neurodeploy.sim.trace import Overflows
from neurodeploy.support.history import Provenance, chosen, command
from neurodeploy.support.progress import progress
from neurodeploy.target import Prices

# 45 nm, from Horowitz (ISSCC 2014). A neuron update is one multiply-accumulate on the state.
PRICES = {
    "float32": Prices(accumulate_pj=0.9, multiply_accumulate_pj=4.6, neuron_update_pj=4.6),
    # An 8-bit product (0.2 pJ) into a 32-bit sum (0.1 pJ); the state takes a 32-bit product.
    "integer": Prices(accumulate_pj=0.1, multiply_accumulate_pj=0.3, neuron_update_pj=3.2),
}
PAPER = PRICES["float32"]
FITTED = (
    "This program was fitted to a budget, and its layers are counted as they are now. The ANN twin "
    "is that of your whole model."
)
MERGED = (
    "This program does not list your model's layers, so they are counted as the compiler merged "
    "them. Compile it again to count your own."
)


@dataclass(frozen=True)
class LayerEnergy:
    """The operations and energy of a weight layer, a pool or a layer of neurons, for one sample."""

    name: str
    accumulates: float = 0  # nonzero input times nonzero weight, where the input is spikes
    multiply_accumulates: float = 0  # the same, where it is graded or real
    additions: float = 0  # of pools, residual sums and one-to-one links
    neuron_updates: float = 0
    spikes_per_neuron: float = 0  # the paper's Rs: of its own neurons, or those that it feeds
    ann_operations: float = 0  # for one frame
    counted_pj: float = 0
    paper_pj: float = 0
    ann_pj: float = 0


@dataclass(frozen=True, repr=False)
class Energy:
    """A program's operations and energy, as means for one sample."""

    samples: int
    synaptic_ops: float
    neuron_updates: float
    counted_pj: float
    neuron_pj: float  # the part of `counted_pj` that updates neurons
    paper_pj: float
    ann_pj: float  # of the ANN twin, run once a sample as in the paper
    ann_every_step_pj: float  # of a twin that answers at every step, as a regressor does
    ratio: float | None  # `ann_pj` over `paper_pj`
    layers: list[LayerEnergy]
    assumptions: list[str]
    overflows: Overflows
    neurobench: NeuroBench
    history: tuple[Provenance, ...]  # the commands that made the program, and then this one

    def __repr__(self) -> str:
        from neurodeploy.reporting import energy_tables

        return energy_tables.summary(self)

    def _repr_html_(self) -> str:
        from neurodeploy.reporting import energy_tables

        return energy_tables.as_html(self)


@progress("Counting operations")
def energy(
    program: Program,
    x: Any,
    *,
    prices: str = "float32",
    limit: int | None = None,
    threads: int | None = None,
    allow_overflow: bool = False,
) -> Energy:
    """Estimates a sample's energy. `prices` is "float32", "integer" or "target"."""
    line = command("energy", "NET.ndp", x, **chosen(energy, locals()))
    data = data_for(program, x).limited(limit)
    tables = PRICES | ({"target": program.target.energy} if program.target.energy else {})
    check_choice(prices, f"For {program.target.name}, --prices", tables)
    table = tables[prices]
    tally, overflows = OperationCounts(program), Overflows()
    with data.locating(program.integers.input):
        for batch, _ in data.batches():
            overflows.add(tally.run(batch, threads))
    layers = priced_layers(tally, table)
    remarks = [] if tally.knows_layers else [MERGED]
    if is_smaller(program.integers, program.original):
        layers, remarks = _beside_whole_twin(layers, program), [FITTED]
    total = LayerEnergy(
        "total", *np.sum([astuple(each)[1:] for each in layers] or [(0,)], axis=0).tolist()
    )
    used = Energy(
        tally.samples,
        total.accumulates + total.multiply_accumulates,
        total.neuron_updates,
        total.counted_pj,
        total.neuron_updates * table.neuron_update_pj,
        total.paper_pj,
        total.ann_pj,
        total.ann_pj * tally.steps / tally.samples,
        total.ann_pj / total.paper_pj if total.paper_pj else None,
        layers,
        [*_assumptions(prices, table), *remarks, *data.notes()],
        overflows,
        NeuroBench.of(tally),
        (*program.history, Provenance(line, data.described())),
    )
    if not allow_overflow and (errors := program.overflow_errors(overflows)):
        raise Overflow(" ".join(errors), used)
    return used


def priced_layers(tally: OperationCounts, table: Prices) -> list[LayerEnergy]:
    return [_priced(tally, row, table) for row in tally.rows()]


def _beside_whole_twin(layers: list[LayerEnergy], program: Program) -> list[LayerEnergy]:
    whole, rows = twin_operations(program.original), {each.name: each for each in layers}
    rows |= {name: LayerEnergy(name) for name in whole if name not in rows}
    price = PAPER.multiply_accumulate_pj
    return [replace(row, ann_pj=whole.get(name, 0) * price) for name, row in rows.items()]


def _priced(tally: OperationCounts, row: str, table: Prices) -> LayerEnergy:
    layer = LayerEnergy(
        row,
        **{kind: count / tally.samples for kind, count in tally.counts[row].items()},
        spikes_per_neuron=tally.spikes_per_neuron(row),
        ann_operations=tally.layers[row].operations if row in tally.layers else 0,
    )
    return replace(
        layer,
        counted_pj=(layer.accumulates + layer.additions) * table.accumulate_pj
        + layer.multiply_accumulates * table.multiply_accumulate_pj
        + layer.neuron_updates * table.neuron_update_pj,
        paper_pj=layer.ann_operations * layer.spikes_per_neuron * PAPER.accumulate_pj,
        ann_pj=layer.ann_operations * PAPER.multiply_accumulate_pj,
    )


def _assumptions(prices: str, table: Prices) -> list[str]:
    return [
        "These are estimates from operation counts. They leave out memory and routing.",
        f"Counted ({prices}): {table.accumulate_pj:g} pJ an accumulate or addition, "
        f"{table.multiply_accumulate_pj:g} pJ a multiply-accumulate (graded or real input), "
        f"and {table.neuron_update_pj:g} pJ for each neuron at each step.",
        "Paper (Barchid et al., equations 6 to 10): a layer's ANN operations, times the spikes of "
        "each neuron that it feeds, at 0.9 pJ. A layer that feeds none costs nothing there.",
        "ANN twin: the same layers at 4.6 pJ an operation, once a sample as in equation 9. Where "
        "the model answers at every step, the twin that runs at every step is the fair one.",
        "The paper's Table 5 is about 1,000 times what its equations give; this follows them.",
    ]
