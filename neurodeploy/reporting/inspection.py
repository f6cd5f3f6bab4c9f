"""What `inspect` and `compile` say about a program, a NIR graph or a recording."""

from typing import Any

import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.events.arrays import ReadOptions
from neurodeploy.events.reading import open_recording
from neurodeploy.files import PathLike
from neurodeploy.frontend.nir.importer import import_nir
from neurodeploy.frontend.nir.libraries import LIBRARIES
from neurodeploy.frontend.nir.questions import Options
from neurodeploy.frontend.nir.reader import read_nir
from neurodeploy.ir import Node, Population, ranges
from neurodeploy.ir.widths import DECAY_ONE, STATE_MAX, STATE_UNIT
from neurodeploy.program import Program
from neurodeploy.reporting import chip
from neurodeploy.serialization import to_plain
from neurodeploy.targets import backends
from neurodeploy.targets.loihi import cores
from neurodeploy.targets.loihi.lowering import lower


def describe_program(program: Program, path: PathLike | None = None) -> dict[str, Any]:
    graph, limits, steps = program.graph, program.target.cores, program.settings.steps or 0
    bounds, outputs = ranges.signal_ranges(graph), [each.source for each in graph.outputs]
    refusals = {name: backends.BACKENDS[name].refusals(graph) for name in backends.names("export")}
    return {
        "kind": "program",
        "target": program.target.name,
        "weight_bits": program.weight_bits,
        "input": to_plain(graph.input),
        "outputs": to_plain(graph.outputs),
        "settings": to_plain(program.settings),
        "layers": [_layer(node, bounds) for node in graph.nodes[1:]],
        "mapping": limits and to_plain(cores.map_cores(graph, limits, program.weight_bits)),
        "mapping_assumptions": list(cores.ASSUMPTIONS) if limits else None,
        "latency_steps": None
        if refusals["lava"]
        else max(each.latency for each in lower(graph, outputs, steps).signals),
        "chip": None if refusals["lava"] else chip.describe(program, "lava", path),
        "exports": [name for name, found in refusals.items() if not found],
        "refused_exports": {name: found[0] for name, found in refusals.items() if found},
        "notes": list(program.notes),
    }


def _layer(node: Node, bounds: dict[str, ranges.Range]) -> dict[str, Any]:
    found: dict[str, Any] = {
        "name": node.name,
        "kind": type(node).__name__.lower(),
        "shape": node.shape,
    }
    if not isinstance(node, Population):
        return found
    gain = DECAY_ONE / max(DECAY_ONE - int(node.alpha.max()), 1e-9)
    return found | {
        "kind": "non-spiking" if node.threshold is None else "spiking",
        "reset": None if node.threshold is None else str(node.reset),
        "weights": sum(each.synapses.weight.size for each in node.inputs),
        "weight_range": _weight_range(node),
        "threshold": None if node.threshold is None else _span(node.threshold // STATE_UNIT),
        "current_decay": _span(DECAY_ONE - node.alpha),
        "membrane_decay": _span(DECAY_ONE - node.beta),
        # For any input that the program accepts. Where it is possible, runs count it.
        "can_wrap": bool(
            ranges.input_range(node.inputs, node.bias, bounds).peak * gain * STATE_UNIT > STATE_MAX
        ),
    }


def _weight_range(node: Population) -> list[int]:
    return _span(
        np.array(
            [0, *(f(p.synapses.weight, initial=0) for p in node.inputs for f in (np.min, np.max))]
        )
    )


def _span(values: np.ndarray) -> list[int]:
    return [int(values.min()), int(values.max())]


def describe_nir(path: PathLike) -> dict[str, Any]:
    graph, needs = read_nir(path), None
    try:
        import_nir(graph, Options(), None, [])
    except NeurodeployError as error:
        needs = str(error)
    nodes = [
        {
            "name": node.name,
            "kind": node.kind,
            "arrays": {
                key: np.shape(each)
                for key, each in node.fields.items()
                if np.ndim(each) and key != "shape"
            },
        }
        for node in graph.nodes.values()
    ]
    marked = LIBRARIES["snntorch"].suspect(graph, None)
    return {
        "kind": "nir",
        "nodes": nodes,
        "edges": graph.edges,
        "from_snntorch": marked,
        "to_compile": needs,
    }


def describe_recording(path: PathLike, options: ReadOptions) -> dict[str, Any]:
    recording = open_recording(path, options)
    count = on = late = 0
    first_us = last_us = newest_us = None
    largest = np.zeros(2, int)
    for chunk in filter(len, recording.chunks):
        times = chunk["t"]
        if first_us is None:
            first_us = newest_us = int(times[0])
        newest = np.maximum(np.maximum.accumulate(times), newest_us or first_us)
        count, on, late = (
            count + len(chunk),
            on + int(chunk["p"].sum()),
            late + int((times < newest).sum()),
        )
        last_us, newest_us = int(times[-1]), int(newest[-1])
        largest = np.maximum(largest, [chunk["x"].max(), chunk["y"].max()])
    duration_s = ((newest_us or 0) - (first_us or 0)) / 1e6
    return {
        "kind": "recording",
        "events": count,
        "on_events": on,
        "out_of_order": late,
        "first_t_us": first_us,
        "last_t_us": last_us,
        "duration_s": duration_s,
        "events_per_s": round(count / duration_s) if duration_s else None,
        "sensor": recording.sensor,
        "largest_x_y": largest.tolist() if count else None,
    }
