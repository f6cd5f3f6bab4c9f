"""Peak memory of the commands that take a recording, on 10 s of real events and on 100 s.

python benchmarks/long_recordings.py DATA_FOLDER

The long recording is the short one ten times over.
"""

import os
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
from timing import print_header
from waits import wait

import neurodeploy as nd

MODEL = """
import snntorch as snn, torch
from torch import nn
torch.manual_seed(0)
net = nn.Sequential(nn.Flatten(), nn.Linear(6144, 16), snn.Leaky(0.9, 0.05, init_hidden=True))
"""
SOURCES = {
    "regressor": "regressor",
    "module": "model.py:net --input-shape 2,48,64 --bin 1ms --sensor 640x480",
}


def main(recording: Path) -> None:
    events = np.asarray(nd.read_events(recording))
    Path("model.py").write_text(MODEL)
    print_header("command", "seconds", "peak MB")
    for times in 1, 10:
        long = np.tile(events, times)
        long["t"] += np.arange(times).repeat(len(events)) * (np.ptp(events["t"]) + 1)
        with h5py.File(data := f"{10 * times}s.h5", "w") as file:
            file.update({f"events/{key}": long[key] for key in "txyp"})
        for name, source in SOURCES.items():
            given = f"{data} --sensor 640x480"
            wait(f"compile {source} --calibrate {given} -o {name}.ndp")
            wait(f"validate {name}.ndp {given}")
            wait(f"energy {name}.ndp {given} --allow-overflow")
            wait(f"finetune {name}.ndp {given} --epochs 1 -o tuned.ndp")


if __name__ == "__main__":
    path = Path(sys.argv[1]).resolve() / "events/ball_dvxplorer/blanc1.h5"
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main(path)
