"""A validation as tables."""

from typing import Any

from neurodeploy.evaluation.label_checks import Figures
from neurodeploy.evaluation.validation import Validation
from neurodeploy.reporting.tables import Table, counted, facts, share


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
