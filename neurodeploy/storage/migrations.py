"""Bringing the manifest of an earlier format version up to today's."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

# The keys that version 2 added to each record, with what they mean for a file that lacks them.
ADDED_IN_2: dict[str, dict[str, Any]] = {
    "Program": {"name": None, "calibrated": None, "checked_steps": None},
    "Output": {"host": [], "name": None, "position": None, "gains": [], "value_names": []},
    "Cores": {"axons": 16_000, "synapse_words": 12_000},
    "Graph": {"layers": None},
    "Settings": {"fixed_steps": False, "time_first": None},
    "Profile": {"board": None},
}
ADDED_IN_4: dict[str, dict[str, Any]] = {"Projection": {"delays": None}, "Host": {"skip": 0}}
ADDED_IN_5: dict[str, dict[str, Any]] = {
    "Projection": {"bits": None, "pruned": False},
    "Layer": {"sizes": []},
}


def _with_keys(added: dict[str, dict[str, Any]], value: Any) -> Any:
    if isinstance(value, list):
        return [_with_keys(added, each) for each in value]
    if not isinstance(value, dict):
        return value
    inner = {key: _with_keys(added, each) for key, each in value.items()}
    return inner | added.get(value.get("type", ""), {})


def _from_1(program: Any) -> Any:
    return _with_keys(ADDED_IN_2, program)


def _from_2(program: Any) -> Any:
    # Only a note said that the source may fire several times a step, and it meant every layer.
    several = any("fires several spikes in a step" in note for note in program["notes"])
    spiking = [each["name"] for each in program["network"]["nodes"] if each.get("threshold")]
    cores = program["target"]["cores"]
    if cores and (cores["per_chip"], cores["memory_bytes"]) == (128, 196_608):
        cores["per_chip"] = 120  # Lava's mapper fills only so many of a Loihi 2's cores.
    # Version 2 does not say which notes are about the source, so none may be dropped.
    added = {"source_notes": program["notes"], "multi_spike": spiking if several else []}
    return program | added | {"tuned_on": None, "layout": None}


def _from_3(program: Any) -> Any:
    """Gives each population a kind. Until then there was one, with a reset rule or no threshold."""

    def with_kind(node: Any) -> Any:
        if node["type"] != "Population":
            return node
        parameters = {
            key: node.pop(key) for key in ("alpha", "beta", "drive", "threshold", "v_reset")
        }
        kind = {"type": "Lif", "reset": node.pop("reset")}
        if parameters["threshold"] is None:
            kind, _ = {"type": "Integrator"}, parameters.pop("threshold")
        return node | {"kind": kind, "parameters": parameters}

    for graph in filter(None, map(program.get, ("network", "tuned", "graph"))):
        graph |= {"nodes": [*map(with_kind, graph["nodes"])], "arithmetic": None}
    return _with_keys(ADDED_IN_4, program) | {"target": program["target"] | {"type": "Loihi"}}


def _from_4(program: Any) -> Any:
    return _with_keys(ADDED_IN_5, program)


def _from_5(program: Any) -> Any:
    return program | {"history": []}


# Each goes up by one.
MIGRATIONS: tuple[Callable[[Any], Any], ...] = (_from_1, _from_2, _from_3, _from_4, _from_5)
FORMAT_VERSION = len(MIGRATIONS) + 1


def migrate(manifest: Any, version: int) -> Any:
    if version < 1:
        raise ValueError(f"there is no format version {version}")
    for step in MIGRATIONS[version - 1 :]:
        manifest = step(manifest)
    return manifest


def upgrade(program: Any, version: int) -> Any:
    """Finishes the migration, on the program that the manifest has given."""
    return (
        resolve_name("neurodeploy.targets.loihi.migration:upgraded")(program)
        if version < 4
        else program
    )
