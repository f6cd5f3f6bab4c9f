"""An energy estimate as tables and as text."""

from neurodeploy.evaluation.energy import Energy
from neurodeploy.reporting.tables import Table, facts, joules
from neurodeploy.support.wording import count_of


def layer_energy(used: Energy) -> Table:
    def counts(*values: float) -> list[str]:
        return [f"{each:,.0f}" if each else "-" for each in values]

    rows = [
        [
            layer.name,
            *counts(layer.accumulates + layer.additions, layer.multiply_accumulates),
            *counts(layer.neuron_updates),
            *(joules(pj) if pj else "-" for pj in (layer.counted_pj, layer.paper_pj, layer.ann_pj)),
        ]
        for layer in used.layers
    ]
    header = ["layer", "adds", "multiply-adds", "neuron updates", "counted", "paper", "ANN twin"]
    return Table("Energy of each layer", header, rows)


def total_energy(used: Energy) -> Table:
    synaptic = joules(used.counted_pj - used.neuron_pj)
    ratio = f" ({used.ratio:.3g} times the paper model)" if used.ratio else ""
    return facts(
        "Energy of one sample",
        {
            "synaptic operations": f"{used.synaptic_ops:,.0f} ({synaptic} with pools and sums)",
            "neuron updates": f"{used.neuron_updates:,.0f} ({joules(used.neuron_pj)})",
            "counted model": joules(used.counted_pj),
            "paper model": joules(used.paper_pj),
            "ANN twin, once": joules(used.ann_pj) + ratio,
            "ANN twin, at every step": joules(used.ann_every_step_pj),
        },
    )


def neurobench(used: Energy) -> Table:
    table = used.neurobench
    return facts(
        "NeuroBench's metrics",
        {
            "footprint": f"{table.footprint:,} bytes",
            "parameter count": f"{table.parameter_count:,}",
            "connection sparsity": f"{table.connection_sparsity:.4f}",
            "activation sparsity": f"{table.activation_sparsity:.4f}",
            "effective ACs": f"{table.effective_acs:,.1f}",
            "effective MACs": f"{table.effective_macs:,.1f}",
            "dense operations": f"{table.dense:,.1f}",
        },
    )


def as_html(used: Energy) -> str:
    tables = total_energy(used), neurobench(used), layer_energy(used)
    return "".join(f"<b>{table.title}</b>{table.html()}" for table in tables)


def summary(used: Energy) -> str:
    samples = count_of(used.samples, "sample")
    lines = [f"  {name + ':':25}{value}" for name, value in total_energy(used).rows]
    return "\n".join([f"Energy of one sample, estimated from {samples}", *lines])
