"""Every file says what made it, and gives away no folder."""

import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import neurodeploy as nd

ROOT = Path(__file__).parents[1]
MODEL = """
import snntorch as snn
import torch

def net():
    torch.manual_seed(0)
    neurons = snn.Leaky(0.5, reset_mechanism="zero", reset_delay=False, init_hidden=True)
    return torch.nn.Sequential(torch.nn.Linear(6, 3, bias=False), neurons)
"""
COMPILED = "neurodeploy compile model.py:net --calibrate x.npz --target chip.toml --input-shape 6"


@pytest.fixture
def home(tmp_path, cli):
    (home := tmp_path / "confidential").mkdir()
    (home / "model.py").write_text(MODEL)
    (home / "chip.toml").write_text('base = "loihi2-stock"')
    x = np.random.default_rng(0).integers(4, size=(20, 8, 6))
    np.savez(home / "x.npz", x=x, y=np.arange(20) % 3)
    given = f"--calibrate {home}/x.npz --target {home}/chip.toml --input-shape 6"
    cli(f"compile {home}/model.py:net {given} -o {home}/net.ndp")
    return home


def test_a_program_lists_its_commands(home, cli):
    tuned = nd.finetune(nd.load(home / "net.ndp"), home / "x.npz", epochs=1, labels=False, seed=7)
    tuned.save(home / "tuned.ndp")
    first, second = nd.load(home / "tuned.ndp").history
    assert (first.command, first.version, first.seed) == (COMPILED, nd.__version__, 0)
    assert second.command == "neurodeploy finetune NET.ndp x.npz --epochs 1 --no-labels --seed 7"
    assert second.seed == 7 and second.data == first.data
    assert re.fullmatch(r"x.npz: 20 samples, fingerprint \w{12}", first.data)
    assert "--seed 7" in cli(f"inspect {home}/tuned.ndp").out
    assert b"confidential" not in (home / "tuned.ndp").read_bytes()


def test_the_options_that_chose_the_data_are_part_of_the_command(home, cli):
    cli(f"finetune {home}/net.ndp {home}/x.npz --sensor 6x1 --limit 5 --epochs 1 -o a.ndp")
    line = nd.load("a.ndp").history[-1].command
    assert "--limit 5" in line and "--sensor" in line
    # The line is one that runs.
    cli(
        line.replace("neurodeploy", "").replace("x.npz", f"{home}/x.npz").replace("NET", "a"),
        "-o",
        "b.ndp",
    )


def test_a_part_of_a_loader_keeps_its_name(home):
    stored = np.load(home / "x.npz")
    pairs = list(zip(stored["x"], stored["y"], strict=True))
    loader = torch.utils.data.DataLoader(pairs, 4, collate_fn=lambda items: items)
    found = nd.validate(nd.load(home / "net.ndp"), loader, limit=10).history[-1]
    assert found.data.startswith("<DataLoader>: 10 samples")


def test_the_fingerprint_follows_the_input_and_the_labels(home):
    program, stored = nd.load(home / "net.ndp"), np.load(home / "x.npz")
    x, y = stored["x"], stored["y"]
    cases = (x, y), (torch.tensor(x).float(), y), (x[::-1], y), (x, (y + 1) % 3)
    same, in_floats, *others = (nd.validate(program, *each).history[-1].data for each in cases)
    assert same == in_floats and same.startswith("<an array of shape (20, 8, 6)>")
    assert len({same, *others}) == 3


@pytest.mark.parametrize("format", ["c", "verilog", "lava", "netx", "onnx", "nir"])
def test_an_export_says_it(format, home, cli):
    (home / "out").mkdir()
    cli(f"export {home}/net.ndp --format {format} -o {home}/out/net")
    files = [path.read_bytes() for path in (home / "out").rglob("*") if path.is_file()]
    text = b"".join(files).replace(b"\0", b"")  # NumPy keeps four bytes for each letter.
    for fact in COMPILED, f"export NET.ndp --format {format} (version {nd.__version__}, seed 0)":
        assert fact.encode() in text
    assert b"confidential" not in text


def test_a_name_cannot_end_the_comment_that_holds_it(home):
    shutil.copy(home / "x.npz", data := home / "a*\n#error ??\\.npz")
    nd.compile(f"{home}/model.py:net", input_shape=6, calibrate=data).export("c", home / "c")
    (said,) = re.findall(
        r"/\* Made by neurodeploy compile.*?\*/", (home / "c/network.h").read_text(), re.S
    )
    assert "fingerprint" in said and "#error" not in said


@pytest.mark.parametrize(
    "ending, start", [("svg", b"<?xml"), ("pdf", b"%PDF"), ("png", b"\x89PNG")]
)
def test_a_sweep_says_it_in_each_row_and_in_its_figure(ending, start, home, cli):
    line = f"sweep {home}/net.ndp {home}/x.npz --weight-bits 8,4 --seed 3 --allow-overflow"
    cli(f"{line} --plot-format {ending} -o s.csv")
    command = "neurodeploy sweep net.ndp x.npz --weight-bits 8,4 --seed 3"
    for row in (
        *csv.DictReader(Path("s.csv").read_text().splitlines()),
        *json.loads(Path("s.json").read_text()),
    ):
        assert (row["program"], row["command"], int(row["seed"])) == ("net.ndp", command, 3)
        assert row["version"] == nd.__version__ and row["data"].startswith("x.npz: 20 samples")
    figure = Path(f"s.{ending}").read_bytes()
    assert figure.startswith(start) and command.encode() in figure


def test_a_report_and_a_simulation_say_it(home, cli):
    nd.validate(nd.load(home / "net.ndp"), home / "x.npz", limit=15).report("report.html")
    cli(f"simulate {home}/net.ndp {home}/x.npz -o out.npz")
    page, lines = Path("report.html").read_text(), "\n".join(np.load("out.npz")["history"])
    assert "validate NET.ndp x.npz --limit 15" in page and "simulate NET.ndp x.npz" in lines
    assert all(COMPILED in each and "confidential" not in each for each in (page, lines))


def test_the_changelog_and_the_citation_name_this_version():
    assert (
        re.search(r"^## (\S+)", (ROOT / "CHANGELOG.md").read_text("utf-8"), re.M)[1]
        == nd.__version__
    )
    assert f"\nversion: {nd.__version__}\n" in (ROOT / "CITATION.cff").read_text("utf-8")


def test_describing_a_loader_reads_no_whole_epoch(home):
    read = []

    def collate(items):
        read.extend(items)
        return items

    pairs = [(np.ones((8, 6), np.float32), 0)] * 1000
    loader = torch.utils.data.DataLoader(pairs, 4, collate_fn=collate)
    program = nd.compile(f"{home}/model.py:net", input_shape=(6,), calibrate=loader)
    assert len(read) < 500 and "1,000 samples" in program.history[-1].data
