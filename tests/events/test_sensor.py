"""Events carry the size that their file states."""

import copy
import pickle

import h5py
import numpy as np
import pytest
import tonic

import neurodeploy as nd
from neurodeploy.events.arrays import as_events
from neurodeploy.events.binning import Binning

BINNING = Binning((1, 4, 4), 1000, (4, 4))
COLUMNS = {"t": [1, 2], "x": [3, 3], "y": [3, 3], "p": [1, 0]}


@pytest.fixture
def events(tmp_path):
    (tmp_path / "a.csv").write_text("t,x@8,y@8,p\n1,3,3,1\n2,3,3,0\n")
    return nd.read_events(tmp_path / "a.csv")


def pixel(events, sensor=None):
    return tuple(np.argwhere(BINNING.frames(events, None, sensor)[0][0, 0])[0])


KEEPING = {
    "slice": lambda e: e[1:],
    "mask": lambda e: e[e["p"] == 1],
    "indices": lambda e: e[np.argsort(e["t"])],
    "copy": lambda e: e.copy(),
    "np.copy": np.copy,
    "deepcopy": copy.deepcopy,
    "sort": lambda e: np.sort(e, order="t"),
    "split": lambda e: np.array_split(e, 2)[1],
    "concatenate": lambda e: np.concatenate([e[:1], e[1:]]),
    "append": lambda e: np.append(e, e),
    "delete": lambda e: np.delete(e, 0),
    "pickle": lambda e: pickle.loads(pickle.dumps(e)),
    "other types": lambda e: as_events(e.astype([(key, "i2") for key in "txyp"])),
    "tonic's time": tonic.transforms.TimeAlignment(),
}


@pytest.mark.parametrize("how", KEEPING)
def test_the_size_reaches_the_binning(events, how):
    assert pixel(KEEPING[how](events)) == (1, 1)


def test_the_users_size_comes_first_and_the_programs_last(events, tmp_path):
    assert pixel(events, (16, 16)) == (0, 0) and pixel(np.array(events)) == (3, 3)
    assert pixel(next(nd.iter_events(tmp_path / "a.csv", sensor="16x16"))) == (0, 0)
    assert type(events["x"]) is np.ndarray


def test_moved_or_mixed_events_are_asked_for_their_size(events):
    smaller = tonic.transforms.Downsample(spatial_factor=0.5)(events)
    with pytest.raises(nd.NeurodeployError, match=r"events\.sensor ="):
        pixel(smaller)
    smaller.sensor = "4x4"
    assert pixel(smaller) == pixel(events) == (1, 1)
    with pytest.raises(nd.NeurodeployError, match="mixed"):
        pixel(np.concatenate([events, smaller]))


STATED = {
    "% geometry:320,240": (320, 240),
    "# width: 320\n# height: 240": (320, 240),
    "# height=240, width=320": (320, 240),
    "# width 320 height 240": (320, 240),
    "Sensor width;320;;\nSensor height;240;;": (320, 240),
    "# height 240 width 320": (320, 240),
    "# resolution: 320 x 240": (320, 240),
    "320 240": (320, 240),
    "# ball width: 32\n# drop height: 24": None,
    "# width: 32 mm\n# height: 24 mm": None,
}


@pytest.mark.parametrize("header", STATED)
def test_a_size_above_text(header, tmp_path):
    (tmp_path / "a.txt").write_text(f"{header}\n1,3,4,1\n")
    events = nd.read_events(tmp_path / "a.txt")
    assert (events.sensor, events.tolist()) == (STATED[header], [(1, 3, 4, 1)])


@pytest.mark.parametrize(
    "facts",
    [
        {"width": 320, "height": 240},
        {"Width": [320.0], "Height": [240.0]},
        {"geometry": np.bytes_("320x240")},
    ],
)
def test_a_size_in_a_container(facts, tmp_path):
    np.savez(tmp_path / "a.npz", **COLUMNS, **facts)
    for name, where in ("a.h5", "/"), ("b.h5", "events"), ("c.h5", None):
        with h5py.File(tmp_path / name, "w") as file:
            file.update({f"events/{key}": values for key, values in COLUMNS.items()})
            (file[where].attrs if where else file).update(facts)
    for name in "a.npz", "a.h5", "b.h5", "c.h5":
        assert nd.read_events(tmp_path / name).sensor == (320, 240)


def test_a_cochleas_events_have_no_y(tmp_path):
    shd = np.array([(5, 7, 1)], tonic.datasets.SHD.dtype)
    np.save(tmp_path / "a.npy", shd)
    (tmp_path / "a.csv").write_text("t,x,p\n5,7,1\n")
    for found in as_events(shd), *(nd.read_events(tmp_path / name) for name in ("a.npy", "a.csv")):
        assert found.tolist() == [(5, 7, 0, 1)]
    with pytest.raises(nd.NeurodeployError, match="fields t, x, y and p"):
        as_events(np.zeros(1, [(key, int) for key in "txvp"]))
