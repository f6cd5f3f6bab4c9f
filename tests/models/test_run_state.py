"""A run goes on only with what it began with."""

import os
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from recordings import random_events

pytestmark = pytest.mark.slow
TRACK = "train regressor-small --set hidden=4 --set steps=10 --set epochs=1 --set batch=4"
TRACK += " --set sensor=[64,48] --data track.csv"
BOXES = "train localizer-photographs --set size=16 --set width=2 --set depth=10 --set epochs=1"
BOXES += " --set rate_epochs=0 --set batch=4 --data boxes.csv"


def label(y=10, end="\n"):
    rows = [f"a.npy,{t},{t // 2000},{y}" for t in range(0, 100_001, 10_000)]
    Path("track.csv").write_bytes(end.join(["file,t_us,x,y", *rows]).encode())


def record(count=500):
    np.save("a.npy", random_events(count, 100_000, (64, 48), start_us=0))


@pytest.fixture
def trained(cli):
    label(), record()
    cli(TRACK, "-o", "run")
    return Path("run/model.safetensors").read_bytes()


@pytest.mark.parametrize(
    "change, named", [(lambda: label(y=38), "labels"), (lambda: record(501), "recordings")]
)
def test_changed_data_is_refused_and_the_same_data_resumes(cli, trained, change, named):
    change()
    assert f"other {named}" in cli(TRACK, "-o", "run", status=2).err
    label(end="\r\n"), record()
    assert "Resuming" in cli(TRACK, "-o", "run").err
    assert Path("run/model.safetensors").read_bytes() == trained


def test_a_changed_start_is_refused_and_another_model_is_not_replaced(cli, trained):
    Path("start.safetensors").write_bytes(trained)
    cli(line := f"{TRACK} --set start=start.safetensors -o next")
    shutil.copy("next/model.safetensors", "start.safetensors")
    assert "other weights to start from" in cli(line, status=2).err
    shutil.copy("next/model.safetensors", "run")
    assert "its own model.safetensors" in cli(TRACK, "-o", "run", status=2).err


def test_a_changed_photograph_is_refused_unless_it_is_held_out(cli):
    rows = [f"{index}.png,1,1,9,9,{'train' if index else 'test'}" for index in range(5)]
    Path("boxes.csv").write_text("\n".join(["file,xmin,ymin,xmax,ymax,split", *rows]))
    for index in range(5):
        Image.effect_noise((16, 16), 60).save(f"{index}.png")
    cli(BOXES)
    for name, status in ("0.png", 0), ("1.png", 2):
        Image.effect_noise((16, 16), 60).save(name)
        cli(BOXES, status=status)


def test_weights_that_the_last_step_spoils_are_not_saved(cli):
    label(), record()
    said = cli(TRACK, "--set", "batch=100", "--set", "learning_rate=1e300", "-o", "run", status=2)
    assert "weights are not finite" in said.err and not any(Path("run").iterdir())


def test_a_run_without_digests_goes_on_only_if_no_file_is_newer(cli, trained):
    saved = torch.load("run/resume.pt")
    del saved["inputs"]
    torch.save(saved, "run/resume.pt")
    assert "did not record its data" in cli(TRACK, "-o", "run").err
    time.sleep(0.05)
    label(y=38)
    os.utime("track.csv", (0, 0))  # as when an older file is moved into its place
    assert "track.csv is newer" in cli(TRACK, "-o", "run", status=2).err
    Path("run/resume.pt").touch()
    cli(TRACK, "-o", "run")
    assert Path("run/model.safetensors").read_bytes() == trained
