"""Coverage-guided fuzzing of the readers that we wrote, and of the .ndp loader.

pip install atheris
python tests/fuzz.py events|ndp -max_total_time=300

Anything but a result or a NeurodeployError is a finding.
"""

import sys
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

import atheris
import numpy as np

# Numba cannot read altered bytecode.
KERNELS = ("inputs", "lanes", "machine", "neuron_kernels", "synapse_kernels", "window_kernels")
COMPILED = [f"neurodeploy.events.{name}" for name in ("atis", "binning", "prophesee")]
COMPILED += [f"neurodeploy.sim.{name}" for name in KERNELS]
with atheris.instrument_imports(include=["neurodeploy"], exclude=COMPILED):
    import tampering
    from recordings import as_csv, random_events

    import neurodeploy as nd
    from neurodeploy.data.labels import read_labels
    from neurodeploy.events.binning import Binning
    from neurodeploy.events.reading import read_events

BEGINNINGS = [
    ("a.csv", b""),
    ("a.csv", as_csv(random_events(3)).encode()),
    ("a.txt", b"# time in ms\n0.5 1 2 1\n"),
    ("a.bin", b""),
    ("a.aedat", b"#!AER-DAT2.0\r\n"),
    ("a.aedat", b"#!AER-DAT2.0\r\n# AEChip: DAVIS240C\r\n"),
    ("a.aedat", b"#!AER-DAT3.1\r\n#!END-HEADER\r\n"),
    ("a.dat", b"% Version 2\n% Width 64\n% Height 48\n\x0c\x08"),
    ("a.raw", b"% evt 2.0\n"),
    ("a.raw", b"% evt 3.0\n% geometry 64x48\n"),
    ("a.es", b"Event Stream\x02\x00\x00\x01\x40\x00\x30\x00"),
    ("a.npy", b"\x93NUMPY\x01\x006\x00{'descr':'<i4','fortran_order':False,'shape':(2, 4),}\n"),
    ("labels", b"file,t_us,x,y\n"),
]


def events(data):
    name, beginning = BEGINNINGS[data[0] % len(BEGINNINGS) if data else 0]
    (path := FOLDER / name).write_bytes(beginning + data[1:])
    with suppress(nd.NeurodeployError):
        if name == "labels":
            read_labels(path)
            return
        found = read_events(path)
        frames, tally = Binning((2, 3, 4), 10, (64, 48)).frames(found, 20)
        assert frames.sum(dtype=np.int64) == len(found) - tally.beyond


def ndp(data):
    provider = atheris.FuzzedDataProvider(data)
    tampering.tamper(FOLDER / "a.ndp", lambda count: provider.ConsumeIntInRange(0, count - 1))
    tampering.is_refused_or_runs_right(FOLDER / "a.ndp")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        FOLDER = Path(folder)
        atheris.Setup([sys.argv[0], *sys.argv[2:]], {"events": events, "ndp": ndp}[sys.argv[1]])
        atheris.Fuzz()
