"""The manifest of a .ndp file: each record's stored type and keys, and the class that holds it.

The stored names belong to the format. Where a field is renamed, its key stays, and is written
"key=field". A change to the keys needs a new version in `migrations`.
"""

from typing import Any

from neurodeploy import ir
from neurodeploy.data.settings import Settings
from neurodeploy.events.binning import Binning
from neurodeploy.serialization import from_plain, to_plain
from neurodeploy.targets.compiled import Compiled
from neurodeploy.targets.profiles.profile import Board, Cores, Prices, Profile

RECORDS: dict[str, tuple[type, str]] = {
    "Program": (
        Compiled,
        "network graph scales target weight_bits settings notes tuned name "
        "calibrated checked_steps source_notes tuned_on multi_spike layout",
    ),
    "Graph": (ir.Graph, "nodes outputs dt_s layers"),
    "Layer": (ir.Layer, "name operations holders inputs bias fan_out"),
    "Input": (ir.Input, "name shape limit scale"),
    "Sum": (ir.Sum, "name shape inputs bias"),
    "Population": (
        ir.Population,
        "name shape inputs beta threshold reset alpha bias drive v_reset",
    ),
    "State": (ir.State, "name shape source variable shift"),
    "Max": (ir.Max, "name shape source window"),
    "Output": (ir.Output, "source shape scale answer host name position gains value_names"),
    "Host": (ir.Host, "kind steps"),
    "Projection": (ir.Projection, "source synapses delay exponent label"),
    "Dense": (ir.Dense, "weight"),
    "Conv": (ir.Conv, "weight window"),
    "OneToOne": (ir.OneToOne, "weight"),
    "Sparse": (ir.Sparse, "weight rows columns size_in size_out"),
    "Window": (ir.Window, "image kernel stride padding dilation out"),
    "Settings": (Settings, "steps metric binning coding static fixed_steps time_first"),
    "Binning": (Binning, "frame bin_us sensor binary polarity"),
    "Profile": (
        Profile,
        "name weight_bits programmable_neurons maximum_of_currents long_cycles max_delay "
        "cores energy board",
    ),
    "Cores": (Cores, "neurons memory_bytes per_chip chips axons synapse_words"),
    "Board": (Board, "flash_bytes ram_bytes"),
    "Prices": (Prices, "accumulate_pj multiply_accumulate_pj neuron_update_pj"),
}
Names = dict[str, tuple[str, dict[str, str]]]  # a type's other name, and those of its keys


def fields_of(stored: str) -> dict[str, str]:
    """From each key of a record to its field."""
    return {each.split("=")[0]: each.split("=")[-1] for each in RECORDS[stored][1].split()}


def to_manifest(compiled: Compiled, arrays: dict[str, ir.Array]) -> Any:
    """Arrays move to `arrays`, and leave their key behind."""
    names = {
        kind.__name__: (stored, {field: key for key, field in fields_of(stored).items()})
        for stored, (kind, _) in RECORDS.items()
    }
    return _renamed(to_plain(compiled, arrays) | {"type": Compiled.__name__}, names)


def from_manifest(manifest: Any, arrays: dict[str, ir.Array]) -> Compiled:
    names = {stored: (kind.__name__, fields_of(stored)) for stored, (kind, _) in RECORDS.items()}
    return from_plain(Compiled, _renamed(manifest, names), arrays)


def _renamed(value: Any, names: Names) -> Any:
    if isinstance(value, list):
        return [_renamed(each, names) for each in value]
    if not isinstance(value, dict) or value.get("type") not in names:
        return value
    kind, keys = names[value["type"]]
    if odd := value.keys() ^ {"type", *keys}:
        raise ValueError(f"a {value['type']} lacks or adds '{min(odd)}'")
    return {"type": kind} | {new: _renamed(value[old], names) for old, new in keys.items()}
