"""A sweep's results: each cell's row, how the rows compare, and their files."""

from __future__ import annotations

import csv
import json
from pathlib import Path
from typing import Any

import numpy as np

from neurodeploy.data.tasks import Metric
from neurodeploy.evaluation.intervals import Graded, YesOrNo, paired
from neurodeploy.events.delimited import as_text
from neurodeploy.files import writing
from neurodeploy.studies.corruptions import relative_drop

SweepRow = dict[str, Any]
PLOT_FORMATS = "png", "svg", "pdf"
COLUMNS = [
    "program",
    "kind",
    "weight_bits",
    "steps",
    "corruption",
    "severity",
    "samples",
    "metric",
    "score",
    "margin",
    "drop",
    "mean_drop",
    "mean_drop_margin",
    "counted_pj",
    "paper_pj",
    "ann_pj",
    "flash",
    "cores",
    "wraps",
    "overflow",
    "pareto",
]


def row_of(cell: SweepRow, metric: Metric, values: list[np.ndarray]) -> SweepRow:
    joined = np.concatenate(values)
    score, count = float(metric.score(joined)), len(joined)
    slope = score / (joined.mean() or 1) / (1 + metric.root)  # of the score, by the values' mean
    return cell | {
        "metric": metric.name,
        "score": score,
        "margin": _margin(paired(metric, np.zeros_like(joined), joined), count),
        "higher": metric.higher_is_better,
        "samples": count,
        "shares": (joined * slope).tolist(),
    }


def _margin(change: Graded | YesOrNo, samples: int) -> float | None:
    """Returns half the width of the change's 95% interval."""
    return float(np.ptp(change.interval(samples))) / 2 if samples > 1 else None


def compared(rows: list[SweepRow]) -> list[SweepRow]:
    """Adds each cell's drop from its clean one, the mean drops, and the Pareto front."""

    def model(row: SweepRow) -> tuple[Any, ...]:
        return row["program"], row["kind"], row["weight_bits"], row["steps"]

    def costs(row: SweepRow) -> np.ndarray:
        error = -row["score"] if row["higher"] else row["score"]
        return np.array([error, *(row.get(key) or 0 for key in ("counted_pj", "flash", "cores"))])

    clean = {model(row): row for row in rows if not row["corruption"]}
    for row in rows:
        row["drop"] = relative_drop(clean[model(row)]["score"], row["score"], row["higher"])
    for row in rows:
        alike = [r for r in rows if (model(r), r["corruption"]) == (model(row), row["corruption"])]
        drops, base = [r["drop"] for r in alike], clean[model(row)]
        row["mean_drop"] = None if None in drops else float(np.mean(drops))
        if row["corruption"] and base["score"] and base["margin"] is not None:
            changes = np.mean([r["shares"] for r in alike], axis=0) - base["shares"]
            deviation = float(changes.std(ddof=1)) * 100 / abs(base["score"])
            row["mean_drop_margin"] = _margin(Graded(0, deviation, 0), len(changes))
        if row["kind"] == "fixed":  # among cells that face the same noise
            noise = row["corruption"], row["severity"]
            rivals = [
                costs(r)
                for r in rows
                if r.get("overflow") is False and (r["corruption"], r["severity"]) == noise
            ]
            row["pareto"] = not row["overflow"] and not any(
                (each <= costs(row)).all() and (each < costs(row)).any() for each in rivals
            )
    return rows


def write_table(rows: list[SweepRow], path: Path) -> None:
    lines = [[as_text(v) if isinstance(v, str) else v for v in row.values()] for row in rows]
    with writing(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([list(rows[0]), *lines])


def write_results(rows: list[SweepRow], out: Path) -> None:
    write_table(rows, out)
    with writing(out.with_suffix(".json")) as partial:
        partial.write_text(json.dumps(rows, indent=2) + "\n")
