"""Prints digests of the simulator's integers, for two machines to compare: fingerprints.py DEMO

DEMO is a folder that `neurodeploy demo` has written. This script needs no PyTorch.
"""

import hashlib
import sys
from pathlib import Path

import numpy as np
from random_graphs import random_program, watched

import neurodeploy as nd
from neurodeploy.sim.engine import Engine


def show(name, *arrays):
    values = np.concatenate([each.ravel() for each in arrays], dtype="<i8")
    print(f"{name}: {np.count_nonzero(values)} nonzero, {hashlib.sha256(values).hexdigest()}")


def main(demo):
    for name in "regressor", "localizer", "regressor-fitted":
        program, model = nd.load(demo / f"{name}.ndp"), name.split("-")[0]
        show(name, program.run(np.load(demo / f"{model}-test.npz")["x"][:8]).raw)
        frames = program.frames(nd.read_events(demo / f"{model}-events.npy"))
        show(f"{name} on events", program.run(frames[None]).raw)
    for seed in range(24):
        graph, x = random_program(seed, modern=seed % 2 == 1)
        show(f"random graph {seed}", *Engine(graph).run(x, watched(graph)).signals)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
