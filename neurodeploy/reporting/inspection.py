"""What `inspect` says about a NIR graph or a recording."""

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
from neurodeploy.reporting.tables import Table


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


def nir_table(described: dict[str, Any], title: str) -> Table:
    rows = [
        [
            node["name"],
            node["kind"],
            ", ".join(source for source, target in described["edges"] if target == node["name"]),
            " ".join(f"{key}{list(shape)}" for key, shape in node["arrays"].items()),
        ]
        for node in described["nodes"]
    ]
    return Table(title, ["node", "type", "from", "arrays"], rows)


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
        count += len(chunk)
        on += int(chunk["p"].sum())
        late += int((times < newest).sum())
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
