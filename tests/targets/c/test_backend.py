import re

import microcontroller_board as board
import numpy as np
import pytest
import torch
from c_tools import build_and_run, need, need_compiler, write_source
from recordings import as_csv, random_events
from snn_models import leaky
from torch import nn

import neurodeploy as nd
from neurodeploy.targets.c.session import library_flags
from neurodeploy.targets.c.text import RUNTIME


@pytest.fixture(autouse=True)
def compiler():
    need_compiler()


def test_it_runs_and_validates(classifier):
    program, x, y = classifier
    expected = program.run(x[:5]).raw
    assert np.ptp(expected)
    np.testing.assert_array_equal(program.run(x[:5], "c").raw, expected)
    assert nd.validate(program, x, y, backend="c").backend.identical


class Pooling(nn.Module):
    """snnTorch's tutorial pools currents. This also has named outputs, one through a softmax."""

    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(1, 5, 3), nn.MaxPool2d(2), leaky(0.5), nn.Flatten())
        self.head = nn.Linear(5 * 3 * 4, 3)

    def forward(self, x):
        spikes = self.features(x)
        return {"classes": self.head(spikes).softmax(-1), "spikes": spikes}


def test_real_valued_input_maxima_of_currents_and_several_outputs(tmp_path):
    torch.manual_seed(0)
    x = np.random.default_rng(0).normal(size=(6, 8, 1, 8, 10)).astype(np.float32)
    program = nd.compile(Pooling(), x[:1, 0], calibrate=x)
    ours, theirs = program.run(x, "c"), program.run(x)
    for one, other in zip(ours.raws + ours.outputs, theirs.raws + theirs.outputs, strict=True):
        assert np.ptp(other)
        np.testing.assert_array_equal(one, other)
    assert "must then apply softmax" in " ".join(program.export("c", tmp_path))
    assert "passed" in build_and_run(tmp_path, "gcc", "selftest/network_test.c")


def test_it_streams(files, cli):
    (files / "events.csv").write_text(as_csv(random_events(300)))
    ours, theirs = (cli("stream tracker.ndp events.csv --backend", b).out for b in ("sim", "c"))
    assert ours == theirs and len(set(ours.splitlines())) > 5


@pytest.mark.parametrize(
    "compiler, said", [("no-such-compiler", "Install gcc or clang"), ("false", "did not build")]
)
def test_without_a_compiler_it_says_what_to_do(files, compiler, said, monkeypatch):
    monkeypatch.setenv("CC", compiler)
    with pytest.raises(nd.NeurodeployError, match=said):
        nd.load(files / "net.ndp").run(np.ones((1, 3, 20)), "c")


def test_clang_for_windows_takes_the_flags_and_exports_the_functions(classifier, tmp_path):
    need("clang")
    write_source(classifier[0].integers, tmp_path)
    compiler = ["clang", "--target=x86_64-pc-windows-msvc"]
    flags = [*library_flags(compiler), "-ffreestanding", "-S", "-I."]
    board.call(tmp_path, *compiler, *flags, "network.c", RUNTIME / "host.c")
    assert re.findall(r"/EXPORT:(\w+)", (tmp_path / "host.s").read_text()) == [
        "state_bytes",
        "feed",
    ]
