"""neurodeploy inspect"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from neurodeploy.cli.common import Json, reads_recordings, show


@reads_recordings
def inspect(
    file: Annotated[Path, Argument(help="A program, a NIR graph or a recording.")],
    json: Json = False,
    options: Any = None,
) -> None:
    """Describe a program, a NIR graph or a recording."""
    from neurodeploy.events.reading import ENDINGS
    from neurodeploy.program import load
    from neurodeploy.reporting import inspection
    from neurodeploy.reporting.tables import Table, facts

    if file.suffix.lower() in ENDINGS:
        found = inspection.describe_recording(file, options)
        show(
            json,
            found,
            [facts(str(file), {key.replace("_", " "): each for key, each in found.items()})],
        )
    elif file.suffix.lower() == ".nir":
        found = inspection.describe_nir(file)
        rows = [
            [
                node["name"],
                node["kind"],
                ", ".join(source for source, target in found["edges"] if target == node["name"]),
                " ".join(f"{key}{list(shape)}" for key, shape in node["arrays"].items()),
            ]
            for node in found["nodes"]
        ]
        lines = [found["to_compile"] or "It compiles without options."]
        show(json, found, [Table(str(file), ["node", "type", "from", "arrays"], rows)], lines)
    else:
        program = load(file)
        show_program(program, json, str(file), list(program.notes), file)


def show_program(
    program: Any, json: bool, title: str, notes: list[str], path: Path | None = None
) -> None:
    from neurodeploy.reporting.inspection import describe_program
    from neurodeploy.reporting.tables import Table, core_use, facts
    from neurodeploy.targets.loihi.cores import map_cores

    def span(pair: list[int] | None) -> str:
        return (
            "-" if not pair else str(pair[0]) if pair[0] == pair[1] else f"{pair[0]} to {pair[1]}"
        )

    found, node, settings = describe_program(program, path), program.graph.input, program.settings
    rows = [
        [
            layer["name"],
            "x".join(map(str, layer["shape"])),
            layer.get("reset") or layer["kind"],
            *(span(layer.get(key)) for key in ("weight_range", "threshold", "membrane_decay")),
            {True: "counted", False: "impossible"}.get(layer.get("can_wrap"), "-"),
        ]
        for layer in found["layers"]
    ]
    tables = [
        Table(
            "Layers",
            ["layer", "shape", "reset or kind", "weights", "threshold", "decay", "wrap"],
            rows,
        )
    ]
    if limits := program.target.cores:
        tables.append(core_use(map_cores(program.graph, limits, program.weight_bits)))
    values = (
        f"real values up to +/-{node.limit / node.scale:g}"
        if node.scale
        else f"counts up to {node.limit}"
    )
    binning = settings.binning
    overview = {
        "target": f"{program.target.name}, {program.weight_bits}-bit weights",
        "input": f"{'x'.join(map(str, node.shape))}, {values}",
        "bin": binning and binning.bin_us and f"{binning.bin_us} us",
        "sensor": binning and binning.sensor and "{}x{}".format(*binning.sensor),
        **{key: getattr(settings, key) for key in ("steps", "metric", "coding")},
        "latency on Lava": found["latency_steps"] and f"{found['latency_steps']} steps",
        "exports": ", ".join(found["exports"]),
    }
    lines = [f"Note: {note}" for note in notes]
    lines += [
        "The core count is an estimate; docs/loihi.md and --json give its assumptions."
    ] * bool(limits)
    if found["chip"] and not program.target.board:  # a microcontroller's user needs no Loihi
        lines += found["chip"]["lines"]
    show(json, found, [*tables, facts(title, overview)], lines)
