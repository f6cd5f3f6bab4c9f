"""A full disk loses nothing, and text from a file cannot steer a terminal."""

import resource
import shutil
from contextlib import contextmanager
from pathlib import Path

import nir
import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from recordings import random_events
from snn_models import leaky
from torch import nn

import neurodeploy as nd
from neurodeploy import backends
from neurodeploy.files import LEDGER
from neurodeploy.models.checkpoint import SHIPPED
from neurodeploy.targets import loihi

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


@contextmanager
def full_disk():
    """No file can grow past 300 bytes. Python ignores the signal for that, and the write fails."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "line",
    [
        *(f"export small.ndp --format {name} -o out" for name in backends.names("export")),
        "compile small.nir -o out",
        "stream tracker.ndp events.npy -o out",
        "simulate net.ndp data.npz -o out",
        "finetune net.ndp data.npz --epochs 1 --limit 4 -o out",
        "validate net.ndp data.npz --tolerance 9 --report out",
    ],
)
def test_a_full_disk_leaves_earlier_files_whole(cli, files, line):
    model = nn.Sequential(
        nn.Linear(3, 2, bias=False), leaky(reset_mechanism="zero", reset_delay=False)
    )
    small = nd.compile(model, torch.zeros(1, 3), target="loihi2-stock")
    if "xylo" in line:
        small = nd.finetune(small, np.ones((2, 5, 3)), target="xylo-imu", epochs=1)
    small.save("small.ndp")
    small.export("nir", "small.nir")
    np.save("events.npy", random_events())
    cli(line)
    earlier = contents()
    with full_disk():
        said = cli(line, status=2).err
    assert "Make room" in said and contents() == earlier


def test_a_full_disk_under_the_samples_that_wait_names_the_folder(classifier):
    with full_disk(), pytest.raises(nd.NeurodeployError, match="TMPDIR"):
        nd.validate(classifier[0], iter(classifier[1]))


def test_a_tilde_is_the_home_folder(classifier, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    program, x, _ = classifier
    program.save("~/net.ndp")
    program.export("c", "~/firmware")
    np.save(tmp_path / "x.npy", x[:3])
    assert nd.energy(nd.load("~/net.ndp"), "~/x.npy").samples == 3
    assert sorted(each.name for each in tmp_path.iterdir()) == ["firmware", "net.ndp", "x.npy"]


@pytest.mark.parametrize("name", ["net.nir", "trained.safetensors", "model.py:Net"])
def test_a_source_and_its_target_may_be_in_the_home_folder(classifier, name, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    classifier[0].export("nir", "~/net.nir")
    shutil.copy(SHIPPED / "regressor.safetensors", tmp_path / "trained.safetensors")
    shutil.copy(Path(loihi.__file__).with_name("loihi2.toml"), tmp_path / "chip.toml")
    (tmp_path / "model.py").write_text(
        "import snntorch, torch\n"
        "Net = torch.nn.Sequential(torch.nn.Linear(3, 2), snntorch.Leaky(0.9, init_hidden=True))\n"
    )
    shape = 3 if name.startswith("model") else None
    assert nd.compile(f"~/{name}", target="~/chip.toml", input_shape=shape).integers.nodes


@pytest.fixture
def stock(cli):
    model = nn.Sequential(nn.Linear(6, 2), leaky(reset_mechanism="zero", reset_delay=False))
    nd.compile(model, torch.zeros(1, 6), target="loihi2-stock").save("stock.ndp")


@pytest.mark.parametrize(
    "line, name",
    [
        ("export stock.ndp --format lava -o .", "network.npz"),
        ("export stock.ndp --format lava -o .", "test_vector.npz"),
        ("export stock.ndp --format lava -o .", "run.py"),
        ("export stock.ndp --format netx -o a.net", "a.net.json"),
        ("sweep net.ndp data.npz -o a.csv", "a.json"),
        ("sweep net.ndp data.npz -o a.csv", "a.png"),
        ("demo --out .", "localizer.ndp"),
        ("demo --out .", "regressor-fitted.ndp"),
        ("study --images none -o .", "figure4.png"),
        ("study --images none -o .", "table1.csv"),
    ],
)
def test_the_users_own_file_is_never_replaced(cli, files, stock, line, name):
    shutil.copy("data.npz", name)
    before = contents()
    assert f"has its own {name}" in cli(line, status=2).err
    assert contents() == before


@pytest.mark.parametrize(
    "line",
    [
        "export stock.ndp --format lava -o .",
        "export stock.ndp --format netx -o a.net",
        "sweep net.ndp data.npz --limit 4 -o a.csv",
    ],
)
def test_what_a_command_wrote_it_replaces(cli, files, stock, line):
    cli(line), cli(line)
    Path(LEDGER).unlink(missing_ok=True)  # as in a copy that left out hidden files
    cli(line)


@pytest.mark.parametrize("ending", ["png", "svg", "pdf"])
def test_the_users_figure_beside_an_earlier_sweep_is_not_lost(cli, files, ending):
    line, other = "sweep net.ndp data.npz --limit 4 -o a.csv", "svg" if ending == "png" else "png"
    cli(f"{line} --plot-format {other}")
    Figure().savefig(f"a.{ending}")
    assert f"has its own a.{ending}" in cli(f"{line} --plot-format {ending}", status=2).err
    Path(f"a.{ending}").unlink()
    cli(f"{line} --plot-format {ending}"), cli(f"{line} --plot-format {ending}")


def test_the_unsigned_figure_of_an_earlier_release_is_replaced_but_no_other(cli, files):
    Path("a.json").write_text('[{"score": 90, "mean_drop": 0}]')
    Path("table1.csv").write_text("input,steps,miou,float_miou\n")
    for name in "a.png", "a.pdf", "figure4.pdf":
        Figure().savefig(name)
    line = "sweep net.ndp data.npz --limit 4 -o a.csv"
    assert "has its own a.pdf" in cli(f"{line} --plot-format pdf", status=2).err
    assert (
        "has its own figure4.pdf" in cli("study --images none -o . --plot-format pdf", status=2).err
    )
    cli(line)


@pytest.mark.parametrize("has_ledger", [True, False])
def test_an_edit_to_an_exported_file_is_not_lost(cli, stock, has_ledger):
    cli(line := "export stock.ndp --format lava -o .")
    Path("run.py").write_text(Path("run.py").read_text() + "print('mine')\n")
    if not has_ledger:
        Path(LEDGER).unlink()
    assert "has its own run.py," in cli(line, status=2).err
