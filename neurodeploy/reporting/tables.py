"""Results as small tables of text, which the command line and the HTML report both show."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from neurodeploy.targets.loihi import cores

if TYPE_CHECKING:
    from neurodeploy.evaluation.energy import Energy
    from neurodeploy.evaluation.validation import Validation
    from neurodeploy.streaming.pacing import Summary


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]  # empty for a table of facts
    rows: list[list[str]]


def share(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"


def joules(picojoules: float) -> str:
    power = sum(picojoules >= 1000**each for each in (1, 2, 3))
    return f"{picojoules / 1000**power:.3g} {'pnum'[power]}J"


def facts(title: str, values: dict[str, Any]) -> Table:
    return Table(
        title, [], [[key, str(value)] for key, value in values.items() if value is not None]
    )


def counted(counts: dict[str, int]) -> str:
    return ", ".join(f"{name}: {count:,}" for name, count in counts.items()) or "none"


def parity(result: Validation) -> Table:
    found: dict[str, Any] = {"samples": result.samples}
    if result.metric:
        interval = " (95%: {:+.3g} to {:+.3g})".format(*result.interval) if result.interval else ""
        found[f"{result.metric}, float"] = f"{result.float_score:.4g}"
        found[f"{result.metric}, fixed point"] = f"{result.fixed_score:.4g}"
        found["difference"] = (
            f"{result.difference:+.3g}{interval}; tolerance {result.tolerance:.3g}"
        )
    kinds = {"accuracy": "predictions that differ", "miou": "boxes' lack of overlap"}
    found[kinds.get(result.metric or "", "outputs' difference")] = (
        f"{result.disagreement:.3g}% (noise floor {result.noise_floor:.3g}%)"
    )
    found |= {"wraps": counted(result.wraps), "saturations": counted(result.saturations)}
    if check := result.backend:
        found[check.backend] = (
            f"identical integers on {check.samples} samples" if check.identical else "DIFFERS"
        )
    if source := result.source:
        scores = (
            f"; scores {source.score:.4g} against {source.float_score:.4g}" if result.metric else ""
        )
        found["your module"] = (
            f"{source.disagreement:.3g}% from float on {source.samples} samples{scores}"
        )
    return facts("Parity", found)


def layer_errors(result: Validation) -> Table:
    rows = [
        [
            layer.name,
            *map(share, (layer.float_rate, layer.fixed_rate, layer.spike_agreement, layer.error)),
            f"{layer.cause} ({layer.shares[layer.cause]:.0%})" if layer.cause else "-",
        ]
        for layer in result.layers
    ]
    header = ["layer", "float rate", "fixed rate", "agreement", "error", "main cause"]
    return Table("Each layer, fed the float model's inputs", header, rows)


def layer_energy(used: Energy) -> Table:
    rows = [
        [
            layer.name,
            *(
                f"{each:,.0f}"
                for each in (layer.accumulates + layer.additions, layer.multiply_accumulates)
            ),
            *map(joules, (layer.counted_pj, layer.paper_pj, layer.ann_pj)),
        ]
        for layer in used.layers
    ]
    return Table(
        "Energy of one sample",
        ["layer", "adds", "multiply-adds", "counted", "paper", "ANN twin"],
        rows,
    )


def total_energy(used: Energy) -> Table:
    synaptic = joules(used.counted_pj - used.neuron_pj)
    ratio = f" ({used.ratio:.3g} times the paper model)" if used.ratio else ""
    return facts(
        "In total",
        {
            "synaptic operations": f"{used.synaptic_ops:,.0f} ({synaptic} with pools and sums)",
            "neuron updates": f"{used.neuron_updates:,.0f} ({joules(used.neuron_pj)})",
            "counted model": joules(used.counted_pj),
            "paper model": joules(used.paper_pj),
            "ANN twin": joules(used.ann_pj) + ratio,
        },
    )


def core_use(mapping: cores.Mapping) -> Table:
    rows = [
        [
            layer.name,
            f"{layer.cores:,}",
            f"{layer.neurons_per_core:,}",
            f"{layer.bytes_per_core:,}",
            share(layer.use),
            layer.limit,
        ]
        for layer in mapping.layers
    ]
    title = (
        f"Cores, estimated: {mapping.cores:,}, on {mapping.chips} chip{'s' * (mapping.chips != 1)}"
    )
    return Table(title, ["layer", "cores", "neurons a core", "bytes a core", "use", "limit"], rows)


def streamed(title: str, summary: Summary) -> Table:
    p50, p99, late = summary.latency_p50_ms, summary.latency_p99_ms, summary.late_events
    shown = {
        "events": f"{summary.events:,} ({late:,} late), {summary.events_per_s:,.0f} a second",
        "steps": f"{summary.steps:,}",
        "real-time factor": f"{summary.real_time_factor:.3g}",
        "step latency": p50 and f"p50 {p50:.3g} ms, p99 {p99:.3g} ms",
        "saturations": counted(summary.saturations),
    }
    return facts(title, shown)


def of_rows(title: str, rows: list[dict[str, Any]]) -> Table:
    def text(value: Any) -> str:
        return "-" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)

    header = [key.replace("_", " ") for key in rows[0]]
    return Table(title, header, [list(map(text, row.values())) for row in rows])
