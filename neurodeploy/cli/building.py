"""compile, export and inspect."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from neurodeploy.cli.common import (
    Chip,
    Columns,
    Dataset,
    Json,
    Net,
    Sensor,
    TimeUnit,
    Weights,
    check_output,
    integers,
    show,
)


def compile(
    source: Annotated[
        str, Argument(help="A .nir or netx .net file, file.py:name, or a model from `train`.")
    ],
    out: Annotated[Path, Option("-o", "--out", metavar="NET.ndp")],
    calibrate: Annotated[
        str | None, Option(metavar="DATA", help="Typical input, for better weights.")
    ] = None,
    target: Annotated[str, Option(help="loihi2, loihi2-stock, cpu or a .toml profile.")] = "loihi2",
    weight_bits: Annotated[
        int | None, Option(help="By default, the most that the target has.")
    ] = None,
    dt: Annotated[float | None, Option(help="A NIR graph's step, in seconds.")] = None,
    reset: Annotated[str | None, Option(help="A NIR graph's reset rule: zero or subtract.")] = None,
    reset_delay: Annotated[
        bool, Option("--reset-delay", help="Reset a step later, as snnTorch does by default.")
    ] = False,
    readout: Annotated[str | None, Option(help="spikes, membrane or accumulate.")] = None,
    weights: Weights = None,
    input_shape: Annotated[
        str | None, Option(help="Of one step of one sample, such as 2,34,34.")
    ] = None,
    bin: Annotated[
        str | None, Option(help="The time that one frame of events covers, such as 1ms.")
    ] = None,
    sensor: Sensor = None,
    frame: Annotated[
        str | None, Option(metavar="WxH", help="The image that a flat input stands for.")
    ] = None,
    binary: Annotated[bool, Option("--binary", help="Clip event counts to 1.")] = False,
    polarity: Annotated[str, Option(help="The events to use: both, on or off.")] = "both",
    steps: Annotated[int | None, Option(help="Of one sample.")] = None,
    metric: Annotated[str | None, Option(help="accuracy, rmse or miou.")] = None,
    coding: Annotated[
        str | None, Option(help="For images: rate, ttfs, phase, saccades or trainable.")
    ] = None,
    time_unit: TimeUnit = None,
    columns: Columns = None,
    dataset: Dataset = None,
    chip: Chip = None,
    json: Json = False,
) -> None:
    """Turn a trained network into a fixed-point program."""
    from neurodeploy import compiler
    from neurodeploy.events.arrays import ReadOptions

    check_output(out, source.rpartition(":")[0] or source, calibrate, weights)
    program = compiler.compile(
        source,
        calibrate=calibrate,
        target=target,
        weight_bits=weight_bits,
        dt=dt,
        reset=reset,
        reset_delay=reset_delay,
        readout=readout,
        weights=weights,
        input_shape=tuple(integers(input_shape, "--input-shape")) or None,
        bin=bin,
        sensor=sensor,
        frame=frame,
        binary=binary,
        polarity=polarity,
        steps=steps,
        metric=metric,
        coding=coding,
        read_options=ReadOptions(time_unit, columns, dataset, chip),
    )
    program.save(out)
    _show_program(program, json, f"Wrote {out}", [])  # its notes were logged


def export(
    net: Net,
    format: Annotated[str, Option(help="nir, lava, netx or onnx.")],
    out: Annotated[Path, Option("-o", "--out", metavar="PATH")],
    step: Annotated[
        bool, Option("--step", help="ONNX: one step, with its state as inputs and outputs.")
    ] = False,
    json: Json = False,
) -> None:
    """Write a program for another tool."""
    from neurodeploy.program import load

    check_output(out, net)
    notes = load(net).export(format, out, step)
    show(json, {"path": str(out), "notes": notes}, lines=[f"Wrote {out}", *notes])


def inspect(
    file: Annotated[Path, Argument(help="A program, a NIR graph or a recording.")],
    time_unit: TimeUnit = None,
    columns: Columns = None,
    dataset: Dataset = None,
    chip: Chip = None,
    json: Json = False,
) -> None:
    """Describe a program, a NIR graph or a recording."""
    from neurodeploy.events.arrays import ReadOptions
    from neurodeploy.events.reading import READERS
    from neurodeploy.program import load
    from neurodeploy.reporting import inspection
    from neurodeploy.reporting.tables import Table, facts

    if file.suffix.lower() in READERS:
        found = inspection.describe_recording(file, ReadOptions(time_unit, columns, dataset, chip))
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
        _show_program(program, json, str(file), list(program.notes))


def _show_program(program: Any, json: bool, title: str, notes: list[str]) -> None:
    from neurodeploy.reporting.inspection import describe_program
    from neurodeploy.reporting.tables import Table, core_use, facts
    from neurodeploy.targets.loihi import cores

    def span(pair: list[int] | None) -> str:
        return (
            "-" if not pair else str(pair[0]) if pair[0] == pair[1] else f"{pair[0]} to {pair[1]}"
        )

    found, node, settings = describe_program(program), program.graph.input, program.settings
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
        tables.append(core_use(cores.map_cores(program.graph, limits, program.weight_bits)))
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
        "The core count is an estimate; docs/targets.md and --json give its assumptions."
    ] * bool(limits)
    show(json, found, [*tables, facts(title, overview)], lines)
