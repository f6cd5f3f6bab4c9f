import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from recordings import as_csv, random_events
from snn_models import build_classifier

import neurodeploy as nd

MODEL = """
import snntorch as snn
from torch import nn

print("a script that talks")

class Net(nn.Sequential):
    def __init__(self):
        lif = lambda: snn.Leaky(0.9, init_hidden=True)
        super().__init__(nn.Linear(20, 32), lif(), nn.Linear(32, 4, bias=False), lif())

def error(outputs, labels):
    return outputs.sum(axis=1).argmax(axis=1) != labels
"""
SAVED = {
    "plain.pt": lambda state: state,
    "checkpoint.pth": lambda state: {"epoch": 3, "model_state_dict": state, "optimizer": {}},
    "parallel.pt": lambda state: {f"module.{key}": each for key, each in state.items()},
    "lightning.ckpt": lambda state: {
        "state_dict": {f"net._orig_mod.{k}": v for k, v in state.items()}
    },
    "gpu.pt": lambda state: state,
    "weights.safetensors": lambda state: state,
}


@pytest.mark.parametrize("name", SAVED)
def test_compile_takes_state_dicts_as_people_save_them(cli, files, classifier, name, monkeypatch):
    Path("model.py").write_text(MODEL)
    if name == "gpu.pt":
        monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:0")
    save = safetensors.torch.save_file if "safe" in name else torch.save
    save(SAVED[name](build_classifier().state_dict()), name)
    found = cli(f"compile model.py:Net --weights {name} --input-shape 20 -o own.ndp --json").json
    assert found["exports"] == ["nir", "lava", "onnx", "c", "verilog"]
    program, x, _ = classifier
    np.testing.assert_array_equal(
        nd.load("own.ndp").run(x, "float").raw, program.run(x, "float").raw
    )


def test_a_pickle_that_would_run_code_is_not_loaded(cli):
    class Trap:
        def __reduce__(self):
            return open, ("sprung", "w")

    Path("model.py").write_text(MODEL)
    torch.save({"model": Trap()}, "trap.pt")
    done = cli("compile model.py:Net --weights trap.pt --input-shape 20 -o own.ndp", status=2)
    assert "could run code" in done.err and not Path("sprung").exists()


def test_validate_with_the_users_module_and_metric(cli, files):
    Path("model.py").write_text(MODEL)
    torch.save(build_classifier().state_dict(), "best.pt")
    line = "validate net.ndp data.npz --source model.py:Net --weights best.pt --limit 20 --json"
    found = cli(f"{line} --tolerance 10 --report report.html").json
    assert found["source"]["disagreement"] == 0 and len(found["layers"]) == 2
    assert "Parity passed" in Path("report.html").read_text()
    cli("export net.ndp --format nir -o net.nir")
    cli("compile net.nir --weight-bits 2 -o coarse.ndp")
    line = "validate coarse.ndp data.npz --metric model.py:error"
    assert "FAILED" in cli(line, "--lower-is-better", status=1).out
    assert "--higher-is-better or --lower-is-better" in cli(line, status=2).err


@pytest.mark.parametrize("backend", ["sim", "reference", "onnx", "lava"])
def test_simulate_writes_output_and_raw(cli, files, classifier, backend):
    cli(f"simulate net.ndp data.npz --limit 2 --backend {backend} -o out.npz")
    expected, found = classifier[0].run(classifier[1][:2]), np.load("out.npz")
    np.testing.assert_array_equal(found["raw"], expected.raw)
    np.testing.assert_array_equal(found["output"], expected.output)


def test_class_folders_of_recordings_of_any_length(cli, files, tracker):
    recordings = {"0/b10.csv": 20_000, "0/b9.csv": 9000, "1/a.csv": 30_000}
    for name, duration_us in recordings.items():
        (path := Path("set/Train", name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(as_csv(random_events(duration_us=duration_us)))
    Path("set/Train/0/.DS_Store").write_text("junk")
    cli("simulate tracker.ndp set -o out.npz")
    found = np.load("out.npz")
    assert [Path(name).name for name in found["files"]] == ["b9.csv", "b10.csv", "a.csv"]
    expected = tracker.run(tracker.frames(random_events(duration_us=9000))[None]).raw[0]
    np.testing.assert_array_equal(found["raw"][0, : found["steps"][0]], expected)
    assert cli("validate tracker.ndp set --metric accuracy --json", status=1).json["samples"] == 3


def test_a_torch_data_set_by_reference(cli, files, classifier):
    Path("sets.py").write_text(
        "import numpy, torch\n"
        "def test():\n"
        "    data = numpy.load('data.npz')\n"
        "    return torch.utils.data.TensorDataset(*(torch.tensor(data[k]) for k in 'xy'))\n"
    )
    found = cli("validate net.ndp sets.py:test --json --tolerance 5").json
    assert found["fixed_score"] == nd.validate(*classifier).fixed_score


def test_inspect_knows_programs_graphs_and_recordings(cli, files):
    cli("export tracker.ndp --format nir -o net.nir")
    Path("events.csv").write_text(as_csv(events := random_events()))
    assert cli("inspect events.csv --json").json["on_events"] == events["p"].sum()
    assert cli("inspect net.nir --json").json["to_compile"] is None
    assert cli("inspect tracker.ndp --json").json["mapping"]["cores"] == 3
    for name, word in ("events.csv", "600"), ("net.nir", "Conv2d"), ("tracker.ndp", "1000 us"):
        assert word in cli("inspect", name).out


def test_doctor_reports_without_creating_anything(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("NEURODEPLOY_LAVA_PYTHON", raising=False)
    found = cli("doctor --json").json
    assert found["versions"]["torch"].startswith(torch.__version__.split("+")[0])
    assert "not set up yet" in found["machine"]["lava"] and not list(tmp_path.iterdir())
    monkeypatch.setenv("NEURODEPLOY_LAVA_PYTHON", sys.executable)
    assert "No module named 'lava'" in cli("doctor").out


@pytest.mark.parametrize(
    "line, unwanted",
    [
        ("--help", "numpy rich.console"),
        ("simulate net.ndp data.npz", "torch onnx matplotlib h5py nir"),
    ],
)
def test_commands_load_only_what_they_need(files, line, unwanted):
    command = [sys.executable, "-X", "importtime", "-m", "neurodeploy", *line.split()]
    done = subprocess.run(command, cwd=files, capture_output=True, text=True, check=True)
    loaded = {each.rpartition("|")[2].strip() for each in done.stderr.splitlines()}
    assert "typer" in loaded and not loaded & set(unwanted.split())
