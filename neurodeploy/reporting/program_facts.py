"""What `inspect` and `compile` say about a program."""

from typing import Any

import numpy as np

from neurodeploy import backends
from neurodeploy.files import PathLike
from neurodeploy.ir import Array, Population, ranges
from neurodeploy.layers import Layer
from neurodeploy.passes.weight_bits import bits_in_words
from neurodeploy.program import Program
from neurodeploy.reporting import chip
from neurodeploy.reporting.tables import Table, core_use, facts
from neurodeploy.serialization import to_plain
from neurodeploy.support.wording import shape_text, span
from neurodeploy.targets.loihi import cores
from neurodeploy.targets.loihi.lowering import lower

Facts = dict[str, Any]


def describe(program: Program, path: PathLike | None = None) -> Facts:
    """Returns what `--json` prints."""
    graph = program.integers
    mapping = program.target.mapping(graph, program.weight_bits)
    refusals = {name: backends.BACKENDS[name].refusals(graph) for name in backends.names("export")}
    return {
        "kind": "program",
        "target": program.target.name,
        "weight_bits": program.weight_bits,
        "input": to_plain(graph.input),
        "layout": program.layout,
        "outputs": to_plain(graph.outputs),
        "settings": to_plain(program.settings),
        "layers": _layers(program),
        "mapping": mapping,
        "mapping_assumptions": list(cores.ASSUMPTIONS) if mapping else None,
        "latency_steps": None if refusals["lava"] else _latency(program),
        "chip": None if refusals["lava"] else chip.describe(program, "lava", path),
        "exports": [name for name, found in refusals.items() if not found],
        "refused_exports": {name: found[0] for name, found in refusals.items() if found},
        "notes": list(program.notes),
        "history": to_plain(program.history),
    }


def tables(program: Program, found: Facts, title: str) -> list[Table]:
    rows = [
        [
            layer["name"],
            shape_text(layer["shape"]),
            layer.get("reset") or layer["kind"],
            *(
                span(np.array(layer.get(key) or []))
                for key in ("weight_range", "threshold", "membrane_decay")
            ),
            {True: "counted", False: "impossible"}.get(layer.get("can_wrap"), "-"),
        ]
        for layer in found["layers"]
    ]
    header = ["layer", "shape", "reset or kind", "weights", "threshold", "decay", "wrap"]
    mapping = [core_use(found["mapping"])] if found["mapping"] else []
    return [Table("Layers", header, rows), *mapping, facts(title, _overview(program, found))]


def lines(found: Facts) -> list[str]:
    if not found["mapping"]:  # Whoever compiles for another device needs no word of Loihi.
        return []
    estimate = "The core count is an estimate; docs/lava.md and --json give its assumptions."
    return [estimate, *(found["chip"]["lines"] if found["chip"] else [])]


def _overview(program: Program, found: Facts) -> Facts:
    node, settings, binning = program.integers.input, program.settings, program.settings.binning
    values = f"counts up to {node.limit}"
    if node.scale:
        values = f"real values up to +/-{node.limit / node.scale:g}"
    return {
        "target": f"{program.target.name}, {bits_in_words(program.integers, program.weight_bits)}",
        "input": f"{shape_text(node.shape)}, {values}",
        "forward takes": program.layout,
        "bin": binning and binning.bin_us and f"{binning.bin_us} us",
        "sensor": binning and binning.sensor and shape_text(binning.sensor),
        **{key: getattr(settings, key) for key in ("steps", "metric", "coding")},
        "latency on Lava": found["latency_steps"] and f"{found['latency_steps']} steps",
        "exports": ", ".join(found["exports"]),
        **{f"command {place}": each for place, each in enumerate(program.history, 1)},
    }


def _latency(program: Program) -> int:
    outputs = [each.source for each in program.integers.outputs]
    lowered = lower(program.integers, outputs, program.settings.steps or 0)
    return max(each.latency for each in lowered.signals)


def _layers(program: Program) -> list[Facts]:
    neurons, bounds, found = program.layers, ranges.signal_ranges(program.integers), []
    for node in program.integers.nodes[1:]:
        layer: Facts = {"name": node.name, "kind": type(node).__name__.lower(), "shape": node.shape}
        if isinstance(node, Population):
            layer |= _integers(neurons[node.name])
            layer["weights"] = sum(each.synapses.weight.size for each in node.inputs)
            # For any input that the program accepts. Where it is possible, runs count it.
            step, _ = ranges.bounded_step(node, bounds, program.target.arithmetic)
            layer["can_wrap"] = any(each.name == "charge" for each in step.operations)
            layer["can_wrap"] |= program.target.arithmetic.adds_in_turn
        found.append(layer)
    return found


def _integers(layer: Layer) -> Facts:
    def ends(values: Array) -> list[int]:
        return [int(values.min()), int(values.max())]

    fires = layer.threshold is not None
    return {
        "kind": "spiking" if fires else "non-spiking",
        "reset": layer.reset if fires else None,
        "weight_range": ends(np.hstack([0, *(ends(each.values) for each in layer.weights)])),
        "threshold": None if layer.threshold is None else ends(layer.threshold),
        "current_decay": ends(layer.current_decay),
        "membrane_decay": ends(layer.decay),
    }
