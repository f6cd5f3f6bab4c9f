"""Edits to a .ndp file that keep its checksum right, so that they reach the verifier."""

import json
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

import neurodeploy as nd
from neurodeploy.reporting.program_facts import describe
from neurodeploy.storage import ndp

VERSION1 = Path(__file__).with_name("data") / "version1.ndp"
VALUES = [
    0,
    -1,
    1,
    2,
    3,
    7,
    64,
    2**20,
    2**31,
    10**30,
    0.5,
    1e300,
    None,
    "0",
    "3",
    "input",
    [],
    True,
]


def parts(path=VERSION1):
    with safetensors.safe_open(path, "np") as file:
        manifest = json.loads(json.loads(file.metadata()["neurodeploy"])["manifest"])
    return manifest, safetensors.numpy.load_file(path)


def save(path, manifest, arrays, version=1):
    text = json.dumps(manifest)
    envelope = {"version": version, "checksum": ndp._checksum(text, arrays), "manifest": text}
    safetensors.numpy.save_file(arrays, path, {"neurodeploy": json.dumps(envelope)})


def places(tree):
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(value, dict | list):
            yield from places(value)


def tamper(path, choose):
    """`choose(n)` picks one of n."""
    manifest, arrays = parts()
    for _ in range(1 + choose(2)):
        if choose(3):
            spots = list(places(manifest))
            holder, key = spots[choose(len(spots))]
            other, other_key = spots[choose(len(spots))]
            borrowed = json.loads(json.dumps(other[other_key]))
            holder[key] = VALUES[choose(len(VALUES))] if choose(4) else borrowed
        else:
            key = sorted(arrays)[choose(len(arrays))]
            old = np.atleast_1d(arrays[key])
            edits = [
                old[1:],
                old.T,
                old.ravel(),
                old[None],
                old.astype("f8"),
                old.astype("i8") + 2**40,
            ]
            edits += [old.astype("u1"), -old, 0 * old, np.tile(old, 2), np.full(old.shape, np.nan)]
            arrays[key] = np.ascontiguousarray(edits[choose(len(edits))])
    save(path, manifest, arrays)


def is_refused_or_runs_right(path):
    """Returns whether it was refused. The reference is NumPy, which checks its bounds."""
    try:
        program = nd.load(path)
        x = np.ones((1, 3, *program.input_shape), np.uint8)
        describe(program)
        program.run_batch(x, "float")
        ours, theirs = (program.run_batch(x, backend).raws for backend in ("sim", "reference"))
    except nd.NeurodeployError:
        return True
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(one, other)
    return False
