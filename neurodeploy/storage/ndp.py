"""The .ndp file: safetensors, with a JSON manifest that names its arrays. It holds no code."""

import json
import zlib
from dataclasses import dataclass
from math import prod

import numpy as np
import safetensors
import safetensors.numpy

from neurodeploy.data.settings import Settings
from neurodeploy.errors import NeurodeployError
from neurodeploy.files import PathLike, reading, writing
from neurodeploy.ir import Array, Graph
from neurodeploy.ir.verify import verify
from neurodeploy.serialization import from_plain, to_plain
from neurodeploy.targets.profiles.profile import Profile

FORMAT_VERSION = 1
_ENVELOPE = "neurodeploy"


@dataclass(frozen=True, eq=False, repr=False)
class Contents:
    """All that a program is."""

    network: Graph  # the user's model, in floats: the baseline for parity
    graph: Graph  # in integers
    # Integer units for 1 in the model: of a population's weights, and of any other node's signal.
    scales: dict[str, Array]
    target: Profile
    weight_bits: int
    settings: Settings
    notes: tuple[str, ...] = ()
    tuned: Graph | None = None  # the floats behind `graph`, where fine-tuning has moved them


def write(contents: Contents, path: PathLike) -> None:
    arrays: dict[str, Array] = {}
    manifest = json.dumps(to_plain(contents, arrays))
    envelope = {
        "version": FORMAT_VERSION,
        "checksum": _checksum(manifest, arrays),
        "manifest": manifest,
    }
    with writing(path) as partial:
        partial.write_bytes(safetensors.numpy.save(arrays, {_ENVELOPE: json.dumps(envelope)}))


def read(path: PathLike) -> Contents:
    with reading(path, "a .ndp program"), safetensors.safe_open(path, "np") as file:
        if _ENVELOPE not in (file.metadata() or {}):
            raise NeurodeployError(f"{path} holds tensors but no program. Run neurodeploy compile.")
        envelope = json.loads(file.metadata()[_ENVELOPE])
        if envelope["version"] != FORMAT_VERSION:
            raise NeurodeployError(
                f"{path} has format version {envelope['version']}, and this neurodeploy reads "
                f"version {FORMAT_VERSION}. Upgrade neurodeploy."
            )
        arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        if envelope["checksum"] != _checksum(envelope["manifest"], arrays):
            raise ValueError("its checksum does not match")
        contents: Contents = from_plain(Contents, json.loads(envelope["manifest"]), arrays)
        try:
            _check(contents)
        except NeurodeployError as error:
            raise ValueError(error) from error
        return contents


def _checksum(manifest: str, arrays: dict[str, Array]) -> int:
    checksum = zlib.crc32(manifest.encode())
    for key in sorted(arrays):
        array = arrays[key]
        checksum = zlib.crc32(
            array.data, zlib.crc32(f"{array.dtype}{array.shape}".encode(), checksum)
        )
    return checksum


def _check(contents: Contents) -> None:
    graph, floats = contents.graph, contents.tuned or contents.network
    for each in {contents.network, floats, graph}:
        verify(each)
        if each.is_fixed_point != (each is graph) or each.input.shape != graph.input.shape:
            raise ValueError("its graphs do not belong together")
        if [output.shape for output in each.outputs] != [output.shape for output in graph.outputs]:
            raise ValueError("its graphs have different outputs")
    if [(type(n), n.name, n.shape) for n in floats.nodes] != [
        (type(n), n.name, n.shape) for n in graph.nodes
    ]:
        raise ValueError("its graphs have different layers")
    for node in graph.nodes:
        scale = contents.scales[node.name]
        if (
            scale.ndim != 1
            or node.size % len(scale)
            or not (np.isfinite(scale) & (scale > 0)).all()
        ):
            raise ValueError(f"the scale of '{node.name}' does not fit it")
    binning = contents.settings.binning
    if binning and prod(binning.frame) != graph.input.size:
        raise ValueError("its binning does not fit its input")
