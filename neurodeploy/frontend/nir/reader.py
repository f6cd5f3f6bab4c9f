"""A NIR file or graph as one flat table of nodes.

`nir.read` refuses many real files, old and new, and its shape checks are wrong for grouped and
non-square convolutions. So this reads the HDF5 itself, and shapes are inferred later.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from neurodeploy.errors import NeurodeployError, refuse_all
from neurodeploy.files import PathLike, reading
from neurodeploy.frontend.hdf5 import Fields, as_text, read_tree
from neurodeploy.ir.verify import MAX_NODES


@dataclass
class NirGraph:
    """A NIR graph in which nested graphs are spliced in, with prefixed nodes and 'Wire' ports."""

    nodes: dict[str, Fields] = field(default_factory=dict)
    edges: list[tuple[str, str]] = field(default_factory=list)
    metadata: dict[str, Any] = field(default_factory=dict)

    def of_kind(self, *kinds: str) -> list[Fields]:
        return [node for node in self.nodes.values() if node.kind in kinds]


def read_nir(path: PathLike) -> NirGraph:
    with reading(path, "a NIR file") as file:
        return _flatten(read_tree(file, "node"))


def from_object(graph: Any) -> NirGraph:
    """Returns the same table for a `nir.NIRGraph` in memory."""

    def describe(node: Any) -> dict[str, Any]:
        fields = {key: without_tensor(value) for key, value in vars(node).items()}
        fields["type"] = type(node).__name__
        if "nodes" in fields:
            fields["nodes"] = {name: describe(each) for name, each in node.nodes.items()}
        if fields["type"] in ("Input", "Output"):
            fields["shape"] = next(iter(node.input_type.values()))
        return fields

    return _flatten(describe(graph))


def without_tensor(value: Any) -> Any:
    """Exporters leave PyTorch's tensors in a graph, some with their gradients."""
    return value.detach().cpu().numpy() if hasattr(value, "detach") else value


def _flatten(root: dict[str, Any]) -> NirGraph:
    if root.get("type", "NIRGraph") != "NIRGraph" or "nodes" not in root:
        raise NeurodeployError("The NIR holds a lone node, not a graph. Wrap it in nir.NIRGraph.")
    graph = NirGraph(metadata=Fields("", "", root).metadata)
    problems: list[str] = []

    def splice(fields: dict[str, Any], prefix: str) -> None:
        place = f"Graph '{prefix[:-1]}'" if prefix else "The graph"
        if fields.get("edges") is None:
            names = ", ".join(f"'{name}'" for name in fields["nodes"])
            raise NeurodeployError(
                f"{place} has the nodes {names} but no edges: its export stopped halfway. Export "
                "it again, or compile the snnTorch module itself."
            )
        nested = {}
        for name, node in fields["nodes"].items():
            kind = str(node.get("type"))
            if kind == "NIRGraph":
                nested[name] = node["nodes"]
                splice(node, f"{prefix}{name}.")
            elif prefix + name in graph.nodes:
                problems.append(f"Two nodes are named '{prefix}{name}'. Rename one of them.")
            else:
                kind = "Wire" if prefix and kind in ("Input", "Output") else kind
                graph.nodes[prefix + name] = Fields(prefix + name, kind, node)

        def end(name: str, port: str) -> str:
            if name in nested:
                ports = [key for key, node in nested[name].items() if node.get("type") == port]
                if len(ports) == 1:
                    return f"{prefix}{name}.{ports[0]}"
                problems.append(
                    f"An edge meets graph '{prefix}{name}', which has {len(ports)} {port} nodes. "
                    f"Name the one that is meant, as '{name}.NODE'."
                )
            elif prefix + name not in graph.nodes:
                problems.append(
                    f"{place} has an edge that names node '{name}', which is missing from it. "
                    "Repair the edge, or export the model again."
                )
            return prefix + name

        for source, target in fields["edges"]:
            graph.edges.append((end(as_text(source), "Output"), end(as_text(target), "Input")))

    splice(root, "")
    if len(graph.nodes) > MAX_NODES:
        problems.append(f"The graph has {len(graph.nodes):,} nodes; the limit is {MAX_NODES:,}.")
    refuse_all(problems)
    return graph
