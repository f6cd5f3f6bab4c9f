"""Runs docs/camera.md on the recordings that it names, and on generated ones of the same layout."""

import re
import shlex
from pathlib import Path

import h5py
import numpy as np
import pytest

from neurodeploy.models.generators import bouncing_ball

PAGE = Path(__file__).parents[1] / "docs/camera.md"


def generate(folder):
    for seed in 1, 3:
        events, path = bouncing_ball(seed, 1600)
        events["t"] //= 4  # as fast as a throw
        (sequence := folder / f"sequence_{seed:04}").mkdir(parents=True)
        with h5py.File(sequence / "events.h5", "w") as file:
            file["events"] = np.stack([events[key] for key in "txyp"], 1).astype(np.uint32)
        rows = np.c_[np.arange(0.5, 1600) / 4000, path * (640, 480), np.ones(1600)][::8]
        rows[-1, 2] = 8448  # visible, but far below the sensor
        header = "timestamp_s,u_px,v_px,visible"
        np.savetxt(sequence / "ground_truth.csv", rows, "%g", ",", header=header, comments="")


@pytest.mark.slow
@pytest.mark.parametrize("recordings", ["generated", "simulated with v2e"])
def test_the_route_ends_in_a_track_that_follows_the_ball(recordings, cli, request):
    if recordings == "generated":
        generate(Path("ball"))
    else:
        Path("ball").symlink_to(request.getfixturevalue("shared") / "labelled/ball_simulated")
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", PAGE.read_text(), re.M | re.S):
        if language == "python":
            exec(block, {})
        for line in block.replace("\\\n", " ").splitlines() if language == "sh" else ():
            cli("", *shlex.split(line)[1:])  # which fails unless `validate` passes
    track = np.genfromtxt("track.csv", delimiter=",", names=True)
    labels = np.genfromtxt("labels.csv", None, delimiter=",", names=True, encoding="utf-8")
    labels = labels[labels["file_"] == "ball/sequence_0001/events.h5"]  # NumPy adds the underscore
    found = [np.interp(labels["t_us"], track["t_us"], track[key]) for key in "xy"]
    missed = np.hypot(found[0] - labels["x"], found[1] - labels["y"])
    spread = np.hypot(*(labels[key] - labels[key].mean() for key in "xy"))
    assert np.median(missed) < np.median(spread) / 3
    assert Path("track.gif").stat().st_size
