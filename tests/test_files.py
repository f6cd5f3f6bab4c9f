"""A full disk loses nothing, and text from a file cannot steer a terminal."""

from pathlib import Path

import nir
import numpy as np
import pytest

import neurodeploy as nd

TITLE = "\x1b]0;title\x07\x9b\r"


def test_an_error_shows_control_characters_escaped(cli):
    Path("a.csv").write_text("t,x,y,p\n1,1,1,1\n\x1b]0;title\x07\n")
    said = cli("inspect a.csv", status=2).err
    assert r"\x1b]0;title\x07" in said and said.strip().isprintable()
    with pytest.raises(nd.NeurodeployError) as error:
        nd.load(f"{TITLE}\u202e\udcff.ndp")
    assert str(error.value).isprintable()


def test_notes_and_tables_show_a_layers_name_escaped(cli):
    one = np.ones(2)
    nodes = {
        "in": nir.Input(np.array([2])),
        f"fc{TITLE}": nir.Linear(np.eye(2)),
        f"lif{TITLE}": nir.LIF(tau=one * 1e-3, r=one * 10, v_leak=one * 0, v_threshold=one),
        "out": nir.Output(np.array([2])),
    }
    nir.write("a.nir", nir.NIRGraph(nodes, list(zip(nodes, [*nodes][1:], strict=False))))
    np.save("x.npy", np.ones((2, 5, 2)))
    lines = (
        "compile a.nir --dt 1e-4 --reset subtract -o a.ndp",
        "inspect a.ndp",
        "energy a.ndp x.npy",
    )
    for done in map(cli, lines):
        said = done.out + done.err
        assert r"lif\x1b]0;title" in said and said.replace("\n", "").isprintable()
