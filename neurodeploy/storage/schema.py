"""The manifest of a .ndp file: each record's stored type and keys, and the class that holds it.

The stored names belong to the format. Where a field is renamed, its key stays, and is written
"key=field". A change to the keys needs a new version in `migrations`.
"""

from dataclasses import replace
from typing import Any

from neurodeploy import ir
from neurodeploy.data.settings import Settings
from neurodeploy.events.binning import Binning
from neurodeploy.serialization import from_plain, to_plain

PROGRAM = (
    "network=original tuned=floats graph=integers scales target weight_bits settings notes name "
    "calibrated checked_steps source_notes tuned_on multi_spike layout history"
)
# A target, a kind of neuron and an arithmetic are stored under their own class and field names.
RECORDS: dict[str, tuple[type, str]] = {
    "Graph": (ir.Graph, "nodes outputs dt_s layers arithmetic"),
    "Layer": (ir.UserLayer, "name operations holders inputs bias fan_out sizes"),
    "Input": (ir.Input, "name shape limit scale"),
    "Sum": (ir.Sum, "name shape inputs bias"),
    "Population": (ir.Population, "name shape inputs kind parameters bias"),
    "State": (ir.State, "name shape source variable shift"),
    "Max": (ir.Max, "name shape source window"),
    "Output": (ir.Output, "source shape scale answer host name position gains value_names"),
    "Host": (ir.Host, "kind steps skip"),
    "Projection": (ir.Projection, "source synapses delay exponent label delays bits pruned"),
    "Dense": (ir.Dense, "weight"),
    "Conv": (ir.Conv, "weight window"),
    "OneToOne": (ir.OneToOne, "weight"),
    "Sparse": (ir.Sparse, "weight rows columns size_in size_out"),
    "Window": (ir.Window, "image kernel stride padding dilation out"),
    "Settings": (Settings, "steps metric binning coding static fixed_steps time_first"),
    "Binning": (Binning, "frame bin_us sensor binary polarity"),
}

Names = dict[str, tuple[str, dict[str, str]]]  # a type's other name, and those of its keys


def fields_of(keys: str) -> dict[str, str]:
    """Returns the field for each key of a record."""
    return {each.split("=")[0]: each.split("=")[-1] for each in keys.split()}


def to_manifest(program: Any, arrays: dict[str, ir.Array]) -> Any:
    """Moves the arrays to `arrays`, where they leave their key behind."""
    names = {
        kind.__name__: (stored, {field: key for key, field in fields_of(keys).items()})
        for stored, (kind, keys) in (RECORDS | {"Program": (type(program), PROGRAM)}).items()
    }
    plain = to_plain(program if program.is_tuned else replace(program, floats=None), arrays)
    return _renamed(plain, names)


def from_manifest(manifest: Any, arrays: dict[str, ir.Array], program_type: type) -> Any:
    records = RECORDS | {"Program": (program_type, PROGRAM)}
    names = {stored: (kind.__name__, fields_of(keys)) for stored, (kind, keys) in records.items()}
    plain = _renamed(manifest, names)
    program = from_plain(
        program_type, plain | {"floats": plain["floats"] or plain["original"]}, arrays
    )
    return program if plain["floats"] else replace(program, floats=program.original)


def _renamed(value: Any, names: Names) -> Any:
    if isinstance(value, list):
        return [_renamed(each, names) for each in value]
    if not isinstance(value, dict) or value.get("type") not in names:
        return value
    kind, keys = names[value["type"]]
    if odd := value.keys() ^ {"type", *keys}:
        raise ValueError(f"a {value['type']} lacks or adds '{min(odd)}'")
    return {"type": kind} | {new: _renamed(value[old], names) for old, new in keys.items()}
