import hashlib

import h5py
import numpy as np
import pytest

import neurodeploy as nd

# Count, first and last time, and the digest on which independent decoders agree.
RECORDINGS = {
    "dvxplorer.aedat4": (111954, 1605537493718345, 1605537494308262, "e0a2b63e3a31"),
    "davis346_a.aedat4": (117667, 1633953690975950, 1633953691105949, "bb3c278f67c1"),
    "davis240c.aedat": (162771, 294976755, 297049406, "c7bebafd98ea"),
    "dvs128.aedat": (100000, 946459683, 954778391, "04392a664460"),
    "gen3_evt2.raw": (521252, 913716224, 913812095, "cc4f712b190a"),
    "imx636_evt3.raw": (164914, 11200224, 11591291, "9c961db319f5"),
    "gen41_evt3_small.raw": (5000, 5840504, 5885714, "740ae2fc3478"),
    "imx636.dat": (100000, 5856, 203100, "c0a3232f0ccc"),
    "ncars_b.dat": (4407, 0, 99937, "2b2a3344fcc1"),
    "ncars_b.npy": (4407, 0, 99937, "2b2a3344fcc1"),
    "nmnist.bin": (4325, 654, 311175, "4fb5a854c213"),
    "ncaltech101_faces_easy_0001.bin": (67445, 6, 299364, "2c92f975abed"),
    "dvs_320x240.csv": (90000, 0, 39000, "b0ba7df7e934"),
    "dvs_320x240.es": (90000, 0, 39000, "b0ba7df7e934"),
    "moke_xypt.csv": (21436, 134217690, 135541940, "b701ef559e46"),
    "rpg_seconds.txt": (17, 0, 5748, None),
    "rpg_seconds.hdf5": (17, 0, 5748, None),
    "ball_dvxplorer/blanc1.h5": (80617, 1778673163573750, 1778673173685177, None),
    "ball_dvxplorer/blanc2.h5": (80248, 1778673659584559, 1778673668831541, None),
    "ball_dvxplorer/bleu1.h5": (214978, 1778674428758370, 1778674438867606, None),
    "ball_dvxplorer/bleu2.h5": (242994, 1778674612667659, 1778674617241112, None),
    "ball_dvxplorer/event1.h5": (71708, 1777371701845440, 1777371710308946, None),
    "ball_dvxplorer/events.h5": (153556, 1776414664557042, 1776414668319262, None),
    "ball_dvxplorer/events3.h5": (197785, 1778674517339576, 1778674527878129, None),
    "ball_dvxplorer/orange2.h5": (190951, 1778674277989763, 1778674297025497, None),
    "ball_dvxplorer/parabol.h5": (102502, 1777379261402741, 1777379270949484, None),
}


@pytest.mark.parametrize("name", RECORDINGS)
def test_a_recording_gives_its_known_events(shared, name):
    events = nd.read_events(shared / "events" / name)
    count, first, last, digest = RECORDINGS[name]
    assert (len(events), events["t"][0], events["t"][-1]) == (count, first, last)
    assert digest_of(events) == (digest or digest_of(read_plainly(shared / "events" / name)))


def read_plainly(path):
    """A file whose digest no other decoder has given."""
    if path.suffix == ".txt":
        t, x, y, p = np.loadtxt(path).T
    else:
        with h5py.File(path) as file:
            if "events" in file:
                t, x, y, p = (file["events"][key] for key in ("timestamp", "x", "y", "polarity"))
                return {"t": t, "x": x, "y": y, "p": p}
            t, x, y, p = (file["raw_events"][key][()] for key in "txyp")
    return {"t": np.rint(t * 1e6), "x": x, "y": y, "p": p > 0}


def digest_of(events):
    table = np.stack([events[key] for key in "txyp"], axis=1).astype("<i8")
    return hashlib.sha256(table.tobytes()).hexdigest()[:12]


@pytest.mark.parametrize(
    "name, digest", [("davis240c.aedat", "6ae8e2bede97"), ("dvs128.aedat", "f6ee8f728228")]
)
def test_jaers_reading(shared, name, digest):
    assert digest_of(nd.read_events(shared / "events" / name, jaer=True)) == digest


@pytest.mark.parametrize(
    "name, sensor",
    [
        ("dvs_320x240.csv", (320, 240)),
        ("dvs_320x240.es", (320, 240)),
        ("imx636.dat", (1280, 720)),
        ("imx636_evt3.raw", (1280, 720)),
        ("davis240c.aedat", (240, 180)),
        ("gen3_evt2.raw", (640, 480)),
        ("gen41_evt3_small.raw", (1280, 720)),
        ("ncars_b.dat", None),
    ],
)
def test_a_chunk_has_the_size_that_the_file_states(shared, name, sensor):
    assert next(nd.iter_events(shared / "events" / name)).sensor == sensor


@pytest.mark.parametrize("name", ["davis346_header.aedat", "ball_dvxplorer/blanc3.h5"])
def test_a_recording_without_events_is_empty(shared, name):
    assert len(nd.read_events(shared / "events" / name)) == 0


def test_a_table_without_names_is_ordered_by_its_content(shared):
    events = nd.read_events(shared / "labelled/ball_simulated/sequence_0001/events.h5")
    assert (len(events), events["y"].max() < 480) == (49232, True)


@pytest.mark.parametrize(
    "name", [n for n in RECORDINGS if not n.endswith(("h5", "hdf5", "xypt.csv"))]
)
def test_a_cut_file_gives_its_good_part_and_then_says_where(shared, tmp_path, name):
    whole, data = nd.read_events(shared / "events" / name), (shared / "events" / name).read_bytes()
    cut = tmp_path / name
    cut.write_bytes(
        data[: len(data) * 2 // 3]
        if name.endswith("4")
        else data[: -5 if name[-3:] in ("csv", "txt") else -3]
    )
    chunks = []
    with pytest.raises(nd.NeurodeployError, match=r"(byte|line|event) \d"):
        chunks.extend(nd.iter_events(cut))
    good = np.concatenate(chunks)
    assert len(good) > len(whole) // 4
    np.testing.assert_array_equal(good, whole[: len(good)])
