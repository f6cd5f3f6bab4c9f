"""A program as text and as tables."""

from html import escape

from neurodeploy.errors import printable
from neurodeploy.passes.weight_bits import bits_in_words
from neurodeploy.program import Program
from neurodeploy.reporting.tables import Table, facts
from neurodeploy.support.wording import shape_text, span


def overview(program: Program) -> Table:
    graph = program.integers
    outputs = zip(program.output_names, graph.outputs, strict=True)
    neurons = sum(node.size for node in graph.populations)
    weights = sum(each.synapses.weight.size for _, each in graph.projections())
    bits = bits_in_words(graph, program.weight_bits)
    calibrated = {True: ", calibrated", False: ", not calibrated", None: ""}[program.calibrated]
    return facts(
        " ".join(filter(None, ["Program", program.name])),
        {
            "target": f"{program.target.name}, {bits}{calibrated}",
            "input": shape_text(program.input_shape),
            "forward": program.layout and f"takes {program.layout}",
            "outputs": ", ".join(f"{name} ({shape_text(each.shape)})" for name, each in outputs),
            "layers": f"{len(graph.populations)}, with {neurons:,} neurons and {weights:,} weights",
            "notes": f"{len(program.notes)}, in .notes" if program.notes else None,
        },
    )


def layers(program: Program) -> Table:
    rows = [
        [
            name,
            shape_text(layer.shape),
            layer.reset if layer.threshold is not None else "does not fire",
            span(*(each.values for each in layer.weights)),
            *map(span, (layer.scale, layer.threshold, layer.decay)),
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
