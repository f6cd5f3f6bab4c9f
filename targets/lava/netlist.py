"""What Lava can run, and the file in which its worker gets a lowered Program."""

import json
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from neurodeploy.ir import Graph, State
from neurodeploy.targets.loihi.lowering import Netlist
from neurodeploy.targets.loihi.widths import other_arithmetic


def obstacles(graph: Graph) -> list[str]:
    hidden = [
        f"Lava cannot read the state {node.variable} of '{node.source}'. Use --backend sim."
        for node in graph.nodes
        if isinstance(node, State) and node.variable not in ("u", "v")
    ]
    return (
        other_arithmetic(graph)
        + hidden
        + [
            f"Layer '{source.name}' feeds back to '{node.name}'. In Lava each connection takes a "
            "step, so a cycle through several layers cannot close in time. Use --backend sim or "
            "onnx."
            for source, node in graph.feedback()
            if source is not node
        ]
    )


def save(path: Path, netlists: list[Netlist], outputs: int, **facts: Any) -> None:
    """Saves a netlist for samples, one for a stream, or both, with the default first.

    The first `outputs` of their signals are the network's outputs.
    """
    arrays: dict[str, Any] = {}
    keys: dict[Any, str] = {}  # the netlists share their weights

    def plain(value: Any) -> Any:
        if is_dataclass(value):
            return vars(value)
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            places = value.indices.astype(np.min_scalar_type(value.shape[1]))
            return {"sparse": [value.data, places, value.indptr], "shape": value.shape}
        key = keys.setdefault((value.dtype, value.shape, value.tobytes()), f"array{len(keys)}")
        arrays[key] = value
        return {"array": key}

    text = json.dumps({"netlists": netlists, "outputs": outputs, **facts}, default=plain)
    np.savez(path, netlist=text, **arrays)
