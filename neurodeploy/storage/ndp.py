"""The .ndp file: safetensors, with a JSON manifest that names its arrays. It holds no code."""

import json
import zlib
from math import prod

import numpy as np
import safetensors
import safetensors.numpy

from neurodeploy.errors import NeurodeployError
from neurodeploy.files import PathLike, reading, writing
from neurodeploy.ir import Array
from neurodeploy.ir.verify import verify
from neurodeploy.storage import schema
from neurodeploy.storage.migrations import FORMAT_VERSION, migrate
from neurodeploy.targets.compiled import Compiled

_ENVELOPE = "neurodeploy"


def write(contents: Compiled, path: PathLike) -> None:
    arrays: dict[str, Array] = {}
    manifest = json.dumps(schema.to_manifest(contents, arrays))
    envelope = {
        "version": FORMAT_VERSION,
        "checksum": _checksum(manifest, arrays),
        "manifest": manifest,
    }
    with writing(path) as partial:
        partial.write_bytes(safetensors.numpy.save(arrays, {_ENVELOPE: json.dumps(envelope)}))


def read(path: PathLike) -> Compiled:
    with reading(path, "a .ndp program") as found, safetensors.safe_open(found, "np") as file:
        if _ENVELOPE not in (file.metadata() or {}):
            raise NeurodeployError(f"{path} holds tensors but no program. Run neurodeploy compile.")
        envelope = json.loads(file.metadata()[_ENVELOPE])
        if envelope["version"] > FORMAT_VERSION:
            raise NeurodeployError(
                f"{path} has format version {envelope['version']}, and this neurodeploy reads "
                f"up to version {FORMAT_VERSION}. Upgrade neurodeploy."
            )
        arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        if envelope["checksum"] != _checksum(envelope["manifest"], arrays):
            raise ValueError("its checksum does not match")
        manifest = migrate(json.loads(envelope["manifest"]), envelope["version"])
        try:
            contents = schema.from_manifest(manifest, arrays)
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


def _check(contents: Compiled) -> None:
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
