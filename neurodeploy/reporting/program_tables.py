"""A program as text and as tables."""

from html import escape

import numpy as np

from neurodeploy.errors import printable
from neurodeploy.ir import Array, Shape
from neurodeploy.program import Program
from neurodeploy.reporting.tables import Table, facts


def _shape(shape: Shape) -> str:
    return "x".join(map(str, shape))


def _span(*arrays: Array | None) -> str:
    if not (given := [each for each in arrays if each is not None and each.size]):
        return "-"
    ends = min(each.min() for each in given), max(each.max() for each in given)
    texts = (np.format_float_positional(float(each), 1, trim="-") for each in ends)
    return " to ".join(dict.fromkeys(texts))


def overview(program: Program) -> Table:
    graph = program.graph
    outputs = zip(program.output_names, graph.outputs, strict=True)
    neurons = sum(node.size for node in graph.populations)
    weights = sum(each.synapses.weight.size for _, each in graph.projections())
    calibrated = {True: ", calibrated", False: ", not calibrated", None: ""}[program.calibrated]
    return facts(
        " ".join(filter(None, ["Program", program.name])),
        {
            "target": f"{program.target.name}, {program.weight_bits}-bit weights{calibrated}",
            "input": _shape(program.input_shape),
            "outputs": ", ".join(f"{name} ({_shape(each.shape)})" for name, each in outputs),
            "layers": f"{len(graph.populations)}, with {neurons:,} neurons and {weights:,} weights",
            "notes": f"{len(program.notes)}, in .notes" if program.notes else None,
        },
    )


def layers(program: Program) -> Table:
    rows = [
        [
            name,
            _shape(layer.shape),
            layer.reset if layer.threshold is not None else "does not fire",
            _span(*(each.values for each in layer.weights)),
            *map(_span, (layer.scale, layer.threshold, layer.decay)),
        ]
        for name, layer in program.layers.items()
    ]
    header = ["layer", "shape", "reset", "weights", "scale", "threshold", "decay"]
    return Table("Its layers, in integers", header, rows)


def summary(program: Program) -> str:
    table = overview(program)
    return printable("\n".join([table.title, *(f"  {k + ':':9}{v}" for k, v in table.rows)]))


def as_html(program: Program) -> str:
    tables = overview(program), layers(program)
    return "".join(f"<b>{escape(table.title)}</b>{table.html()}" for table in tables)
