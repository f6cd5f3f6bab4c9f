"""Results as small tables of text, which the command line and the HTML report both show."""

from __future__ import annotations

from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, Any

from neurodeploy.support.wording import count_of, first_few
from neurodeploy.targets.loihi import cores

if TYPE_CHECKING:
    from neurodeploy.evaluation.label_checks import Figures
    from neurodeploy.evaluation.validation import Validation


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]  # empty for a table of facts
    rows: list[list[str]]

    def html(self) -> str:
        """Returns the table as HTML, without its title."""

        def row(cells: list[str], tag: str) -> str:
            return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        header = row(self.header, "th") if self.header else ""
        return f"<table>{header}{''.join(row(each, 'td') for each in self.rows)}</table>"


def share(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"


def joules(picojoules: float) -> str:
    power = sum(picojoules >= 0.9995 * 1000**each for each in (1, 2, 3, 4))
    return f"{picojoules / 1000**power:.3g} {('pJ', 'nJ', 'uJ', 'mJ', 'J')[power]}"


def facts(title: str, values: dict[str, Any]) -> Table:
    return Table(
        title, [], [[key, str(value)] for key, value in values.items() if value is not None]
    )


def counted(counts: dict[str, int]) -> str:
    return first_few(f"{name}: {count:,}" for name, count in counts.items()) or "none"


def parity(result: Validation) -> list[Table]:
    """Returns a table of the other outputs, if there are any, and then the main figures."""
    found: dict[str, Any] = {"samples": f"{result.samples:,}"}
    if result.metric:
        found |= _task_figures(result)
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
        found["your module"] = f"{source.disagreement:.3g}% from float on {source.samples} samples"
        if source.score is not None:
            found["your module"] += f"; scores {source.score:.4g} against {source.float_score:.4g}"
    rows = [
        [
            each.name,
            _scores(each.scores) if each.scores else "-",
            f"{each.difference:.3g}% (limit {each.difference_limit:.3g}%)",
            f"{each.changed:.3g}% (limit {each.changed_limit:.3g}%)",
            each.verdict,
        ]
        for each in result.outputs
    ]
    header = ["output", "on the labels", "difference", "largest value changes", "verdict"]
    others = [Table("Outputs compared with the float model's", header, rows)] if rows else []
    return [*others, facts("Parity", found)]


def _scores(figures: Figures) -> str:
    return f"{figures.metric} {figures.float_score:.4g} to {figures.fixed_score:.4g}"


def _task_figures(result: Validation) -> dict[str, Any]:
    scores = {
        "guessing": result.guess_score,
        "float": result.float_score,
        "fine-tuned, in float": result.tuned_score,
        "fixed point": result.fixed_score,
    }
    found = {"judged output": result.output_name if result.outputs else None}
    found |= {f"{result.metric}, {k}": f"{v:.4g}" for k, v in scores.items() if v is not None}
    if result.tuned_score is not None:
        found["gain of training"] = f"{result.training_gain:.3g}"
        found["loss of quantization"] = f"{result.quantization_loss:.3g}"
    interval = "95%: {:+.3g} to {:+.3g}".format(*result.interval or ())
    found["difference" if result.tuned_score is None else "both together"] = (
        f"{result.difference:+.3g} ({interval}); tolerance {result.tolerance:.3g}"
    )
    return found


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


def core_use(mapping: cores.CoreMap) -> Table:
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
    title = f"Cores, estimated: {mapping.cores:,}, on {count_of(mapping.chips, 'chip')}"
    return Table(title, ["layer", "cores", "neurons a core", "bytes a core", "use", "limit"], rows)


def of_rows(title: str, rows: list[dict[str, Any]]) -> Table:
    def text(value: Any) -> str:
        return "-" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)

    header = [key.replace("_", " ") for key in rows[0]]
    return Table(title, header, [list(map(text, row.values())) for row in rows])
