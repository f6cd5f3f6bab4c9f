"""One recording gives the same integers by every route."""

import io
import sys

import h5py
import numpy as np
import pytest
import tonic
from recordings import as_packet, counted, random_events, sending

import neurodeploy as nd


def write_text(path, events, sensor):
    rows = "".join(f"{x};{y};{2 * p - 1};{t / 1000:.3f}\n" for t, x, y, p in events.tolist())
    path.write_text("% geometry:{},{}\nx;y;p;timeMs\n".format(*sensor) + rows.replace(".", ","))


def write_npz(path, events, sensor):
    columns = {key: events[key] for key in "xyp"}
    np.savez(path, t_ns=events["t"] * 1000 + 499, **columns, width=sensor[0], height=sensor[1])


def write_hdf5(path, events, sensor):
    with h5py.File(path, "w") as file:
        file.update({f"events/{key}": events[key] for key in "xyp"})
        file["events/t"], file.attrs["geometry"] = events["t"] / 1e6, "{}x{}".format(*sensor)


def write_dat(path, events, sensor):
    words = events["p"].astype(int) << 28 | events["y"] << 14 | events["x"]
    header = b"% Version 2\n" + "% Width {}\n% Height {}\n".format(*sensor).encode() + b"\x0c\x08"
    path.write_bytes(header + np.stack([events["t"], words], 1).astype("<u4").tobytes())


WRITERS = {"a.csv": write_text, "a.npz": write_npz, "a.h5": write_hdf5, "a.dat": write_dat}
DATA_SET = """
import numpy as np, tonic

class One(tonic.Dataset):
    sensor_size = ({}, {}, 2)
    __init__ = lambda self: None
    __len__ = lambda self: 1
    __getitem__ = lambda self, index: (np.load("tonic.npy"), 0)

one = One()
"""


@pytest.mark.parametrize("seed", range(12))
def test_every_route_gives_the_same_integers(cli, files, tracker, monkeypatch, seed):
    rng, name = np.random.default_rng(seed), list(WRITERS)[seed % 4]
    sensor = int(rng.integers(17, 700)), int(rng.integers(13, 500))  # never the program's 16x12
    events = random_events(
        int(rng.integers(2, 1500)), int(rng.integers(1, 80_000)), sensor, seed=seed
    )
    events["t"][len(events) // 2 :] += rng.choice([0, 150_000])  # a silence
    (files / "folder").mkdir()
    WRITERS[name](path := files / "folder" / name, events, sensor)
    right = tracker.run(counted(events, 1000, sensor, (2, 6, 8))[None]).output[0]

    def cut(array):
        return np.split(array, np.sort(rng.integers(len(array), size=rng.choice([0, 3, 60]))))

    def pushed(chunks, **options):
        stream = tracker.stream(**options)
        return np.concatenate([*map(stream.push, chunks), stream.flush()])

    def streamed(line):
        cli(f"stream tracker.ndp {line} -o out.csv")
        return np.loadtxt("out.csv", delimiter=",", skiprows=1, ndmin=2)[:, 1:].astype("f4")

    def simulated(data):
        cli(f"simulate tracker.ndp {data} -o out.npz")
        with np.load("out.npz") as file:
            return file["output"][0]

    np.save("tonic.npy", tonic.io.make_structured_array(*(events[key] for key in "xytp")))
    (files / f"set{seed}.py").write_text(DATA_SET.format(*sensor))
    write_text(files / "piped.csv", events, sensor)
    piped = io.TextIOWrapper(io.BytesIO((files / "piped.csv").read_bytes()))
    monkeypatch.setattr(sys, "stdin", piped)
    read = nd.read_events(path)
    found = {
        "read_events": tracker.run(tracker.frames(read)[None]).output[0],
        "slices": pushed(cut(read)),
        "iter_events": pushed(part for chunk in nd.iter_events(path) for part in cut(chunk)),
        "live": pushed(cut(read), live=True),
        "stream": streamed(f"folder/{name}"),
        "standard input": streamed("-"),
        "simulate": simulated(f"folder/{name}"),
        "a folder": simulated("folder"),
        "a tonic set": simulated(f"set{seed}.py:one"),
    }
    with sending([as_packet(part.tolist()) for part in cut(events)]):
        found["UDP"] = streamed("udp://0 --idle 0.05 --sensor {}x{}".format(*sensor))
    for route, outputs in found.items():
        np.testing.assert_array_equal(outputs, right, route)


def test_chunks_of_seconds_keep_the_unit_of_the_first(echo):
    events = np.array([(0.9995, 0, 0, 1), (1, 1, 0, 1)], [(key, float) for key in "txyp"])
    stream = echo.stream()
    found = np.concatenate([stream.push(events[:1]), stream.push(events[1:]), stream.flush()])
    assert found.argmax(axis=1).tolist() == [0, 1]
