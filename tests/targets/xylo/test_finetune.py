"""Any small network reaches the chip through `finetune`, without labels."""

import shlex

import numpy as np
import pytest
import snntorch as snn
import torch
import xylo
from snn_models import Function, counts, leaky, lively
from torch import nn
from torch.nn import Linear

import neurodeploy as nd
from neurodeploy.finetuning.notes import failures
from neurodeploy.sim.session import simulate
from neurodeploy.targets.xylo.restating import restated
from neurodeploy.targets.xylo.wiring import wired

pytest.importorskip("xylosim")
pytestmark = pytest.mark.slow


def patterns(count, seed):
    """Each sample has its own livelier channels."""
    rng = np.random.default_rng(seed)
    return rng.poisson(0.2 * rng.exponential(size=(count, 1, 12)), (count, 40, 12)).clip(max=5)


def summed(self, x):
    return torch.stack([self.net(frame) for frame in x.unbind(1)], 1).sum(1)


def skipping(self, x):
    first = self.first(x)
    return self.last(first + self.second(first))


MODELS = {
    "spikes and membranes": lambda: nn.Sequential(
        Linear(12, 24), leaky(), Linear(24, 4), leaky(output=True)
    ),
    "no reset": lambda: nn.Sequential(
        Linear(12, 24), leaky(), Linear(24, 4), leaky(output=True, reset_mechanism="none")
    ),
    "to zero, and linear": lambda: nn.Sequential(
        Linear(12, 24), leaky(reset_mechanism="zero"), Linear(24, 4)
    ),
    "one layer": lambda: nn.Sequential(Linear(12, 4), leaky()),
    "images": lambda: nn.Sequential(
        nn.Unflatten(1, (1, 12)),
        nn.Conv1d(1, 4, 3),
        leaky(),
        nn.MaxPool1d(2),
        nn.Flatten(),
        Linear(20, 4),
        leaky(),
    ),
    "a skip": lambda: Function(
        skipping,
        first=nn.Sequential(Linear(12, 16), leaky()),
        second=nn.Sequential(Linear(16, 16), leaky()),
        last=nn.Sequential(Linear(16, 4), leaky()),
    ),
    "a sum": lambda: Function(summed, net=nn.Sequential(Linear(12, 24), leaky(), Linear(24, 4))),
}


def on_cpu(model, example=(2, 12)):
    return nd.compile(lively(model, 2), torch.zeros(example), target="cpu")


def error(program, x):
    """Returns the distance of the answers from the model's, as a share of their variation."""
    ours, theirs = (program.run(x, each).output for each in ("xylosim", "float"))
    ours, theirs = (
        each[:, -1] if program.original.answers_last else each.sum(1) for each in (ours, theirs)
    )
    return np.sqrt(np.square(ours - theirs).mean() / theirs.var(axis=0).mean())


@pytest.mark.parametrize("name", MODELS)
def test_networks_of_other_habits(name):
    program = on_cpu(MODELS[name](), (2, 40, 12) if name == "a sum" else (2, 12))
    tuned = nd.finetune(program, patterns(500, 0), target="xylo-audio2", epochs=16)
    assert tuned.original is program.original and not failures(tuned)
    assert error(tuned, patterns(100, 1)) < 0.35
    assert not restated(tuned.floats)[1]


def test_sums_and_convolutions_are_multiplied_out_exactly():
    layers = nn.Unflatten(1, (1, 12)), nn.Conv1d(1, 4, 3), leaky(), nn.AvgPool1d(2), nn.Flatten()
    graph = on_cpu(nn.Sequential(*layers, Linear(20, 4), leaky(), Linear(4, 3))).original
    changes, x = [], counts(5, 30, 12)
    np.testing.assert_allclose(simulate(wired(graph, changes), x), simulate(graph, x), atol=1e-5)
    assert not changes


@pytest.mark.parametrize(
    "target, size, change",
    [("xylo-audio3", 150, "'1' now has 128 neurons"), ("xylo-audio2", 80, "feeds at most 64")],
)
def test_it_is_made_to_fit(target, size, change, tmp_path):
    hidden = snn.RLeaky(0.8, linear_features=size, init_hidden=True)
    program = on_cpu(nn.Sequential(Linear(12, size), hidden, Linear(size, 4)))
    tuned = nd.finetune(program, patterns(300, 0), target=target, epochs=12)
    assert any(change in note for note in tuned.notes), tuned.notes
    assert error(tuned, patterns(100, 1)) < 0.35
    tuned.export("xylo", tmp_path)


def test_the_printed_commands_lead_to_every_report(cli, tmp_path):
    (tmp_path / "model.py").write_text(
        "import snntorch as snn, torch\nfrom torch import nn\ntorch.manual_seed(0)\n"
        "net = nn.Sequential(nn.Linear(12, 24), snn.Leaky(0.9, threshold=0.3, init_hidden=True), "
        "nn.Linear(24, 4))\n"
    )
    np.save(tmp_path / "x.npy", patterns(300, 0))
    np.save(tmp_path / "unseen.npy", patterns(60, 1))
    line = "compile model.py:net --input-shape 12 --calibrate x.npy --target xylo-imu -o net.ndp"
    said = cli(line, status=2).err.splitlines()
    for command in said[-2:]:
        cli("", *shlex.split(command)[1:])
    assert "xylo" in cli("inspect net-fitted.ndp --json").json["exports"]
    done = cli("validate net-fitted.ndp unseen.npy --backend xylosim --json", status=1).json
    assert done["backend"]["identical"]
    assert cli("energy net-fitted.ndp unseen.npy --json").json
    assert "No board was run" in cli("export net-fitted.ndp --format xylo --out chip").out


@pytest.mark.hardware
def test_spoken_digits(shared, tmp_path):
    train, test = (np.load(shared / f"labelled/spoken_digits/{n}16.npz") for n in ("train", "test"))
    model = xylo.trained(
        xylo.RECIPES["leaky"]._replace(output="spikes"),
        train["x"],
        train["y"],
        tmp_path / "net.pt",
        12,
    )
    program = nd.compile(model, torch.zeros(2, 80, 16), target="cpu")
    tuned = nd.finetune(program, train["x"], target="xylo-audio3", epochs=30)
    ours, theirs = (
        (tuned.run(test["x"], each).output.sum(axis=1).argmax(axis=1) == test["y"]).mean()
        for each in ("xylosim", "float")
    )
    assert theirs > 0.85 and ours >= theirs - 0.02


def test_a_tuned_program_goes_on_to_other_targets():
    x, program = patterns(200, 0), on_cpu(MODELS["spikes and membranes"]())
    tuned = nd.finetune(program, x, target="xylo-imu", epochs=8)
    again = nd.finetune(tuned, x, program.run(x).output.sum(1).argmax(1), epochs=1)
    moved = nd.finetune(again, x, target="loihi2", epochs=1)
    assert error(again, x) < 0.4 and again.target.name == "xylo-imu"
    np.testing.assert_array_equal(moved.run(x[:5], "onnx").raw, moved.run(x[:5]).raw)
