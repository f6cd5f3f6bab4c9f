"""The .ndp file: safetensors, with a JSON manifest that names its arrays. It holds no code."""

import json
import zlib
from math import prod
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from neurodeploy.errors import NeurodeployError
from neurodeploy.files import PathLike, reading, writing
from neurodeploy.ir import Array
from neurodeploy.ir.verify import verify
from neurodeploy.storage import schema
from neurodeploy.storage.migrations import FORMAT_VERSION, migrate, upgrade

_ENVELOPE = "neurodeploy"


def write(program: Any, path: PathLike, progress: Any = None) -> None:
    """Saves a program. One that is still being fitted comes with its `progress`."""
    arrays: dict[str, Array] = {}
    manifest = json.dumps(schema.to_manifest(program, arrays))
    envelope = {
        "version": FORMAT_VERSION,
        "checksum": _checksum(manifest, arrays),
        "manifest": manifest,
    } | ({"progress": progress} if progress else {})
    with writing(path) as partial:
        partial.write_bytes(safetensors.numpy.save(arrays, {_ENVELOPE: json.dumps(envelope)}))


def read(path: PathLike, program_type: type) -> Any:
    """Returns the program in a file. Its class is given, since that lies above this layer."""
    with reading(path, "a .ndp program") as found, safetensors.safe_open(found, "np") as file:
        if _ENVELOPE not in (file.metadata() or {}):
            raise NeurodeployError(f"{path} holds tensors but no program. Run neurodeploy compile.")
        envelope = json.loads(file.metadata()[_ENVELOPE])
        if (version := envelope["version"]) > FORMAT_VERSION:
            raise NeurodeployError(
                f"{path} has format version {version}, and this neurodeploy reads "
                f"up to version {FORMAT_VERSION}. Upgrade neurodeploy."
            )
        arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        if envelope["checksum"] != _checksum(envelope["manifest"], arrays):
            raise ValueError("its checksum does not match")
        manifest = migrate(json.loads(envelope["manifest"]), version)
        try:
            program = upgrade(schema.from_manifest(manifest, arrays, program_type), version)
            _check(program)
        except NeurodeployError as error:
            raise ValueError(error) from error
        return program


def read_progress(path: PathLike) -> Any:
    with reading(path, "a .ndp program") as found, safetensors.safe_open(found, "np") as file:
        return json.loads(file.metadata()[_ENVELOPE]).get("progress")


def _checksum(manifest: str, arrays: dict[str, Array]) -> int:
    checksum = zlib.crc32(manifest.encode())
    for key in sorted(arrays):
        array = arrays[key]
        checksum = zlib.crc32(
            array.data, zlib.crc32(f"{array.dtype}{array.shape}".encode(), checksum)
        )
    return checksum


def _check(program: Any) -> None:
    graph, floats = program.integers, program.floats
    for each in {program.original, floats, graph}:
        verify(each)
        if (
            each.arithmetic != (program.target.arithmetic if each is graph else None)
            or each.input.shape != graph.input.shape
        ):
            raise ValueError("its graphs do not belong together")
        if [output.shape for output in each.outputs] != [output.shape for output in graph.outputs]:
            raise ValueError("its graphs have different outputs")
    if [(type(n), n.name, n.shape) for n in floats.nodes] != [
        (type(n), n.name, n.shape) for n in graph.nodes
    ]:
        raise ValueError("its graphs have different layers")
    for node in graph.nodes:
        scale = program.scales[node.name]
        if (
            scale.ndim != 1
            or node.size % len(scale)
            or not (np.isfinite(scale) & (scale > 0)).all()
        ):
            raise ValueError(f"the scale of '{node.name}' does not fit it")
    binning = program.settings.binning
    if binning and prod(binning.frame) != graph.input.size:
        raise ValueError("its binning does not fit its input")
