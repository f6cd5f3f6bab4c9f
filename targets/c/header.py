"""network.h: the sizes, the units and the state."""

from math import prod

from neurodeploy.ir import Output
from neurodeploy.support.wording import listed
from neurodeploy.targets.c.source import CSource
from neurodeploy.targets.c.text import RUNTIME, as_float, comment, slug
from neurodeploy.targets.inputs import feeding
from neurodeploy.targets.sources import filled, quoted


def header(source: CSource) -> str:
    spikes, graded = source.queue_lengths
    return filled(
        RUNTIME / "interface.h",
        source.name,
        sizes="\n".join([*_input(source), *_outputs(source)]),
        queue=f"uint32_t spike_rows[{spikes}];\n{source.name}_graded_row graded_rows[{graded}];",
        state="\n".join(map(str, source.members)),
        events=source.events.header(source.name) if source.events else "",
    )


def meaning(output: Output, name: str, index: int) -> str:
    """Returns in words how the integers become the model's answer."""
    if output.gains:
        return "multiply value i " + output.explained(f"{name}_scales{index or ''}[i]")
    return "multiply " + output.explained(f"{name.upper()}_SCALE{index or ''} ({output.scale:.9g})")


def _input(source: CSource) -> list[str]:
    node, macro, bounds = source.graph.input, source.name.upper(), source.plan.input.bounds
    values = f"x * {macro}_INPUT_SCALE, rounded half to even" if node.scale else "whole counts"
    return [
        comment(f"The input has the shape {node.shape}. Its values are {values}."),
        *map(comment, feeding(source.settings)),
        f"#define {macro}_INPUTS {node.size}",
        f"#define {macro}_INPUT_MIN ({int(bounds.low)})",
        f"#define {macro}_INPUT_MAX {int(bounds.high)}",
        f"#define {macro}_INPUT_SCALE {as_float(node.scale or 1)}",
        "",
        comment("The steps of a sample, which starts from rest; 0 if the network never restarts."),
        f"#define {macro}_PERIOD {source.sampling.steps}",
    ]


def _outputs(source: CSource) -> list[str]:
    graph, name, macro = source.graph, source.name, source.name.upper()
    lines = ["", f"#define {macro}_OUTPUT_COUNT {len(graph.outputs)}"]
    for index, output in enumerate(graph.outputs):
        number, size = index or "", prod(output.shape)
        title = f"Output {index}, {quoted(graph.output_names[index])}, of shape {output.shape}"
        lines += [
            "",
            comment(f"{title}: {meaning(output, name, index)}"),
            f"#define {macro}_OUTPUTS{number} {size}",
            f"extern const float {name}_scales{number}[{size}];"
            if output.gains
            else f"#define {macro}_SCALE{number} ({as_float(output.scale)})",
            *_value_names(output, f"{macro}_VALUE{number}"),
        ]
    return lines


def _value_names(output: Output, macro: str) -> list[str]:
    """Returns the place of each value, under its name if that can end a macro of its own."""
    names, ends = output.value_names, [slug(each).upper() for each in output.value_names]
    places = [
        f"#define {macro}{end} {i}" for i, end in enumerate(ends) if end and ends.count(end) == 1
    ]
    return [comment(f"Its values are {listed([*map(quoted, names)])}."), *places] if names else []
