"""A validation as one self-contained HTML page. It has no script, and all text is escaped."""

from __future__ import annotations

import base64
import io
from collections.abc import Iterator
from dataclasses import replace
from html import escape

import numpy as np
from matplotlib.figure import Figure

from neurodeploy.data.batches import Data
from neurodeploy.data.long_frames import DENSE_VALUES, LongFrames
from neurodeploy.evaluation.diagnosis import CAUSES
from neurodeploy.evaluation.energy import energy
from neurodeploy.evaluation.validation import Validation
from neurodeploy.files import PathLike, writing
from neurodeploy.ir import Array
from neurodeploy.layers import Record
from neurodeploy.program import Program
from neurodeploy.reporting import energy_tables, report_plots, tables, validation_tables
from neurodeploy.support.progress import progress
from neurodeploy.targets.loihi import cores

SHOWN_LAYERS, SHOWN_SAMPLES, SHOWN_STEPS, ENERGY_SAMPLES = 5, 3, 300, 16
PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>TITLE</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #222 }
body { max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h1 { padding: .6rem 1rem; color: white; border-radius: .3rem }
h2 { margin-top: 2.2rem; font-size: 1.15rem }
.pass { background: #00704f }
.fail { background: #b3261e }
.inconclusive { background: #8a5a00 }
img { max-width: 100% }
.table { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { text-align: left; padding: .2rem 1.4rem .2rem 0; border-bottom: 1px solid #ddd }
</style></head><body>
CONTENT
</body></html>
"""


@progress("Writing the report")
def write_report(result: Validation, program: Program, data: Data, path: PathLike) -> None:
    head, foot = PAGE.split("CONTENT")
    head = head.replace("TITLE", escape(f"{result.headline}: {result.about['model']}"))
    page = head + "\n".join(_sections(result, program, data)) + foot
    with writing(path) as partial:
        partial.write_text(page, "utf-8")


def summary(result: Validation) -> str:
    """Returns a validation as HTML for a notebook."""
    shown = "".join(table.html() for table in reversed(validation_tables.parity(result)))
    return f"<b>{escape(result.summary)}</b>{_list([*result.failures, *result.notes])}{shown}"


def _sections(result: Validation, program: Program, data: Data) -> Iterator[str]:
    yield f'<h1 class="{result.verdict}">{result.headline}</h1>'
    yield f"<p>{escape(result.summary)}</p>" + _list(result.failures)
    yield _table(tables.facts("What was validated", result.about))
    yield "<h2>How it was made</h2>" + _list([*map(str, result.history)])
    yield from map(_table, reversed(validation_tables.parity(result)))
    if notes := [*result.notes, *program.notes]:
        yield "<h2>Notes</h2>" + _list(notes)
    yield "<h2>The network</h2>" + _image(
        report_plots.plot_graph(program.integers), "The layers and their connections"
    )
    x, y = data.limited(SHOWN_SAMPLES).groups()[0]
    if isinstance(x, LongFrames):
        x = x[:, : max(DENSE_VALUES // program.integers.input.size, 1)]
        y = y[:, : x.shape[1]] if y is not None and y.ndim > 2 else y
    if result.layers:
        yield from _layers(result, program, x[:1, :SHOWN_STEPS])
    if predictions := _predictions(program, result, x, y):
        yield "<h2>Predictions over the input</h2>" + _image(
            predictions, "Predicted tracks or boxes"
        )
    used = energy(program, data.limited(ENERGY_SAMPLES), allow_overflow=True)
    yield (
        _table(energy_tables.layer_energy(used))
        + _table(energy_tables.total_energy(used))
        + _list(used.assumptions)
    )
    if mapping := program.target.mapping(program.integers, program.weight_bits):
        yield _table(tables.core_use(mapping))
        yield _list(list(cores.ASSUMPTIONS))


def _layers(result: Validation, program: Program, x: Array) -> Iterator[str]:
    layers = result.layers
    yield _table(validation_tables.layer_errors(result))
    parts = {cause: [100 * each.error * each.shares[cause] for each in layers] for cause in CAUSES}
    if parts := {cause: values for cause, values in parts.items() if any(values)}:
        bars = report_plots.plot_bars([each.name for each in layers], parts, "error (%)")
        yield _image(bars, "Each layer's error by cause")
    worst = sorted(layers, key=lambda each: -each.error)[:SHOWN_LAYERS]
    names = [each.name for each in layers if each in worst]
    floats = replace(program, original=program.floats)
    runs = floats.run(x, "float", record=names), program.run(x, record=names, allow_overflow=True)
    activity = {name: [a for run in runs for a in _flat(run.records[name])] for name in names}
    if activity := {name: each for name, each in activity.items() if any(map(np.any, each))}:
        yield "<h2>Spikes and membranes of one sample</h2>"
        yield _image(report_plots.plot_activity(activity), "Rasters and membrane traces")


def _flat(record: Record) -> tuple[Array, Array]:
    """Returns one sample's spikes and membranes, as (steps, neurons)."""
    v = record.membrane.reshape(record.membrane.shape[1], -1)
    return np.zeros(v.shape, bool) if record.spikes is None else record.spikes.reshape(v.shape), v


def _predictions(program: Program, result: Validation, x: Array, y: Array | None) -> Figure | None:
    frame = program.settings.binning.frame if program.settings.binning else program.input_shape
    metric, index = result.metric or program.settings.metric, result.output or 0
    shape = program.integers.outputs[index].shape
    if len(frame) < 2 or (metric, shape) not in (("miou", (4,)), ("rmse", (2,)), ("r2", (2,))):
        return None
    answers = {
        label: program.run_batch(x, backend).outputs[index]
        for label, backend in (("float", "float"), ("fixed point", "sim"))
    }
    answers = {label: each[:, -1] if metric == "miou" else each for label, each in answers.items()}
    if y is not None:
        answers["label"] = y.reshape(len(y), *((4,) if metric == "miou" else (-1, 2)))
    pictures = x.reshape(len(x), -1, *frame[-2:]).sum(axis=1, dtype=np.float32)
    tracks = {label: list(each) for label, each in answers.items()}
    return report_plots.plot_predictions(list(pictures), tracks, not program.settings.coding)


def _list(lines: list[str]) -> str:
    return "<ul>" + "".join(f"<li>{escape(line)}</li>" for line in lines) + "</ul>" if lines else ""


def _table(table: tables.Table) -> str:
    return f'<h2>{escape(table.title)}</h2><div class="table">{table.html()}</div>'


def _image(made: Figure, description: str) -> str:
    made.savefig(file := io.BytesIO(), format="png", dpi=100)
    source = "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
    return f'<p><img alt="{escape(description)}" src="{source}"></p>'
