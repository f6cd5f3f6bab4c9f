"""What the chip computes is compiled as it is. All else is refused, with the way to go on."""

import ast
import json
import runpy
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from rockpool.nn.combinators import Residual, Sequential
from rockpool.nn.modules import ExpSynTorch, LIFBitshiftTorch, LIFTorch, LinearTorch
from rockpool.nn.networks import SynNet
from snn_models import Function, counts, leaky, lively
from torch import nn
from xylo_chips import VendorChip

import neurodeploy as nd
from neurodeploy.errors import TooLarge

X = counts(12, 60, 12, density=0.15)
CHIPS = "xylo-audio2", "xylo-audio3", "xylo-imu"


def tau(dash):
    return -1e-3 / np.log(1 - 2.0**-dash)


def lif(size, most=31, **options):
    options = {"tau_mem": tau(3), "tau_syn": tau(2)} | options
    return LIFTorch(size, max_spikes_per_dt=most, **options)


def linear(inputs, outputs, gain=0.5):
    weight = gain * (torch.randn(inputs, outputs) + 0.3) / inputs**0.5
    return LinearTorch((inputs, outputs), weight=weight)


def layered(*sizes, **options):
    layers = []
    for place, size in enumerate(sizes[1:], 1):
        neurons = lif(size, 1) if place == len(sizes) - 1 else lif(size, **options)
        layers += [linear(sizes[place - 1], size), neurons]
    return Sequential(*layers)


def compiled(model, target="xylo-audio3", inputs=12, **options):
    return nd.compile(model, torch.zeros(1, 20, inputs), target=target, **options)


@torch.no_grad()
def in_rockpool(model, x):
    model.reset_state()
    return model(torch.tensor(x))[0].numpy()


def distance(ours, theirs):
    return np.abs(ours.sum(axis=1) - theirs.sum(axis=1)).sum() / np.abs(theirs.sum(axis=1)).sum()


MODELS = {
    "plain": lambda: layered(12, 30, 5),
    "deep, with a bias": lambda: layered(12, 30, 20, 10, 5, bias=0.02),
    "recurrent": lambda: layered(12, 30, 5, has_rec=True, w_rec=0.03 * torch.randn(30, 30)),
    "own decays": lambda: layered(12, 8, 5, tau_mem=torch.tensor(tau(np.arange(1.0, 9))).float()),
    "a filter at the end": lambda: Sequential(
        linear(12, 30), LIFBitshiftTorch(30), linear(30, 5), ExpSynTorch(5, tau=tau(3))
    ),
    "SynNet": lambda: SynNet(
        5,
        12,
        size_hidden_layers=[20, 20],
        time_constants_per_layer=[2, 4],
        threshold=0.2,
        threshold_out=0.5,
    ),
}


@pytest.mark.parametrize("calibrate", [None, X], ids=["", "calibrated"])
@pytest.mark.parametrize("name", MODELS)
def test_rockpools_models_compile_as_they_are(name, calibrate, tmp_path):
    model = MODELS[name]()
    program, theirs = compiled(model, calibrate=calibrate), in_rockpool(model, X)
    assert theirs.any() and distance(program.run(X, "float").output, theirs) < 0.002
    assert distance(program.run(X).output, theirs) < 0.06
    assert any("may not be at zero" in note for note in program.notes) == ("bias" in name)
    program.save(tmp_path / "net.ndp")
    np.testing.assert_array_equal(nd.load(tmp_path / "net.ndp").run(X).raw, program.run(X).raw)


def test_rockpools_nir_file(tmp_path):
    import nir
    from rockpool.nn.modules.torch.nir import to_nir

    model = Sequential(linear(12, 30), lif(30, 2**16), linear(30, 5, 0.2), lif(5, 2**16))
    nir.write(tmp_path / "net.nir", to_nir(model))
    program = nd.compile(tmp_path / "net.nir", exporter="rockpool", target="xylo-imu")
    assert distance(program.run(X).output, in_rockpool(model, X)) < 0.06
    assert sum("fires at most" in note for note in program.notes) == 2


def test_decays_between_the_shifts_are_noted_or_else_refused():
    near = compiled(layered(12, 30, 5, tau_mem=tau(3.2)))
    assert "of '1_LIFTorch' loses 0.125 in a step, where the model's loses 0.109" in near.notes[0]
    # These neurons fire only where a long sum passes the threshold.
    weights = LinearTorch((12, 30), weight=torch.full((12, 30), 0.0045))
    far = Sequential(weights, lif(30, tau_mem=tau(3.49)), linear(30, 5), lif(5, 1))
    with pytest.raises(TooLarge, match=r"(?s)only by shifts.*On data, that changes what '1_LIF"):
        compiled(far, calibrate=counts(12, 100, 12, density=0.45))


@pytest.mark.parametrize(
    "model, cause",
    [
        (lambda: layered(12, 30, 5, most=1), "fires at most once in a step, and the chip up to 31"),
        (lambda: Sequential(linear(12, 5), lif(5)), "output neurons take no input"),
        (lambda: Sequential(linear(12, 9), lif(9), linear(9, 5)), "only through a current"),
        (
            lambda: Sequential(
                linear(12, 9), lif(9), Residual(linear(9, 9), lif(9)), *layered(9, 5)
            ),
            "at a time that the chip's hops of one step cannot keep",
        ),
        (
            lambda: Sequential(linear(12, 18), lif((18, 9)), *layered(9, 5)),
            "reads another layer's current",
        ),
    ],
)
def test_other_networks_are_sent_to_finetune(model, cause):
    with pytest.raises(TooLarge, match=f"(?s){cause}.*finetune .* --target xylo-audio3"):
        compiled(model())


def looped(size):
    return layered(12, size, 5, has_rec=True, w_rec=torch.full((size, size), 1e-3))


@pytest.mark.parametrize(
    "target, model, fits, too_many, words",
    [
        ("xylo-audio2", lambda n: layered(12, n, 5), 1000, 1001, "1,001 hidden neurons"),
        ("xylo-audio2", looped, 64, 65, "feeds 65 others"),
        ("xylo-audio3", lambda n: layered(12, n, 9, 5), 128, 129, "feeds the first 129"),
        ("xylo-audio3", lambda n: layered(12, 9, n, 5), 128, 129, "read the last 129"),
        ("xylo-audio3", lambda n: layered(12, 2, n, 2, 5), 988, 989, "993 hidden neurons"),
        ("xylo-imu", lambda n: layered(12, 2, n, 2, 5), 492, 493, "497 hidden neurons"),
        ("xylo-imu", lambda n: layered(12, 100, n, 100, 5), 158, 170, "synapses among them"),
    ],
)
def test_each_limit_of_size(target, model, fits, too_many, words):
    compiled(model(fits), target)
    with pytest.raises(TooLarge, match=f"(?s){words}.*finetune .* --target {target}"):
        compiled(model(too_many), target)


@pytest.mark.parametrize("target, outputs", [*zip(CHIPS, (8, 32, 16), strict=True)])
def test_limits_that_no_tuning_can_mend(target, outputs):
    program = compiled(layered(16, 9, outputs), target, 16)
    with pytest.raises(nd.NeurodeployError, match=f"needs {outputs + 1} output neurons.*--outputs"):
        compiled(layered(16, 9, outputs + 1), target, 16)
    with pytest.raises(nd.NeurodeployError, match=r"has 17 inputs.*Train it on fewer"):
        compiled(layered(17, 9, 2), target, 17)
    with pytest.raises(nd.NeurodeployError, match="above this program's limit of 15"):
        program.run(np.full((1, 3, 16), 16))
    for value in 16, 0.5, -1:
        with pytest.raises(nd.NeurodeployError, match="only whole counts"):
            compiled(layered(12, 9, 2), target, calibrate=np.full((2, 9, 12), value))


def test_a_membrane_that_another_layer_reads_is_refused():
    model = Function(
        lambda self, x: self.second(self.first(self.fc(x))[1]),
        fc=nn.Linear(12, 9),
        first=leaky(output=True),
        second=nn.Sequential(nn.Linear(9, 3), leaky()),
    )
    with pytest.raises(nd.NeurodeployError, match=r"send only spikes. Pass on spikes"):
        nd.compile(lively(model), torch.zeros(1, 12), target="xylo-imu")


def test_the_host_sums_over_time():
    model = layered(12, 30, 5)
    program = compiled(model, readout="accumulate")
    np.testing.assert_array_equal(
        program.run(X).output, compiled(model).run(X).output.cumsum(axis=1)
    )
    assert len(program.layers) == 2


def test_other_back_ends_and_other_programs_are_refused(tmp_path):
    ours, other = (compiled(layered(12, 9, 3), target) for target in ("xylo-imu", "loihi2"))
    for name in "c", "onnx", "verilog":
        with pytest.raises(nd.NeurodeployError, match="spike by spike"):
            ours.run(X, name)
        with pytest.raises(nd.NeurodeployError, match="spike by spike"):
            ours.export(name, tmp_path / name)
        with pytest.raises(nd.NeurodeployError, match="spike by spike"):
            ours.stream(name if name != "onnx" else "c")
    with pytest.raises(nd.NeurodeployError, match="Loihi's integers"):
        ours.export("lava", tmp_path / "lava")
    with pytest.raises(nd.NeurodeployError, match="--target such as xylo-audio3"):
        other.export("xylo", tmp_path / "xylo")
    with pytest.raises(nd.NeurodeployError, match="--target such as xylo-audio3"):
        other.run(X, "xylosim")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["deep, with a bias", "a filter at the end"])
def test_its_nir_file_reaches_other_targets(name, tmp_path):
    program = compiled(MODELS[name]())
    program.export("nir", tmp_path / "net.nir")
    wanted = program.run(X, "float").output
    for target in "xylo-imu", "loihi2":
        again = nd.compile(tmp_path / "net.nir", target=target)
        assert distance(again.run(X, "float").output, wanted) < 0.002
        assert distance(again.run(X).output, wanted) < 0.06


def vendors_arguments(part):
    """Reads them from the source, since importing it would load samna."""
    path = Path(find_spec("rockpool").origin).parent / "devices/xylo" / part / "xylo_samna.py"
    functions = {getattr(each, "name", ""): each for each in ast.parse(path.read_text()).body}
    return {each.arg for each in functions["config_from_specification"].args.args}


@pytest.mark.parametrize("target", CHIPS)
def test_the_exported_folder(target, tmp_path):
    program = compiled(layered(12, 60, 60, 60, 5, bias=0.02), target)
    notes = program.export("xylo", tmp_path)
    assert "Output 0 is Spikes_out 0 to 4, 3 steps after its input." in notes[1]
    spec, near = dict(np.load(tmp_path / "specification.npz")), 180 if "2" in target else 128
    assert [spec[f"weights_{each}"].shape for each in ("in", "rec", "out")] == [
        (12, near, 1),
        (180, 180, 1),
        (near, 5),
    ]
    assert all(each.dtype.kind == "i" for each in spec.values())
    assert spec["bias_hidden"].any() and (spec["bias"] == spec["bias_hidden"]).all()
    taken = vendors_arguments(json.loads((tmp_path / "network.json").read_text())["part"])
    assert taken <= spec.keys() and spec.keys() - taken <= {"bias", "dash_syn_2"}

    script, chip = (
        runpy.run_path(str(tmp_path / "board.py")),
        VendorChip(tmp_path / "specification.npz"),
    )
    assert script["selftest"](chip)
    with pytest.raises(ValueError, match="each from 0 to 15"):
        script["run"](chip, np.full((3, 12), 16))
    chip.reset_state = lambda: None
    assert not script["selftest"](chip)


def test_an_export_replaces_only_its_own_files(tmp_path):
    program = compiled(layered(12, 9, 3))
    (tmp_path / "specification.npz").write_text("mine")
    with pytest.raises(nd.NeurodeployError, match="has its own specification"):
        program.export("xylo", tmp_path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["mine"]
    for _ in range(2):
        program.export("xylo", tmp_path / "new")


def test_only_the_back_end_needs_the_vendors_code(tmp_path):
    compiled(layered(12, 9, 3)).save(tmp_path / "net.ndp")
    code = """
import sys; sys.modules.update(xylosim=None, rockpool=None, samna=None)
import numpy as np, neurodeploy as nd
program = nd.load("net.ndp"); program.export("xylo", "out")
program.run(np.ones((1, 3, 12)), "xylosim")
"""
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stderr.strip().endswith("pip install xylosim")
    assert (tmp_path / "out/specification.npz").exists()
