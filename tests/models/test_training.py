import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
import torch

import neurodeploy as nd
from neurodeploy.finetuning.losses import diou_loss
from neurodeploy.models.checkpoint import build_model, load_model
from neurodeploy.models.datasets import load_samples
from neurodeploy.models.localizer import Localizer
from neurodeploy.models.recipe import load_recipe, recipe_names
from neurodeploy.models.regressor import Regressor

pytestmark = pytest.mark.slow


def line(recipe, **changes):
    return f"train {recipe} --json " + " ".join(f"--set {k}={v}" for k, v in changes.items())


TINY = line(
    "regressor-small", hidden=16, steps=10, train_samples=32, test_samples=8, batch=8, epochs=10
)


def weights(folder):
    return safetensors.numpy.load_file(f"{folder}/model.safetensors")


def test_the_default_localizer_has_resnet_18s_weights():
    convolutions = [m for m in Localizer(channels=3).modules() if isinstance(m, torch.nn.Conv2d)]
    assert sum(each.weight.numel() for each in convolutions) == 11_166_912


def test_diou():
    boxes = torch.tensor([[0.0, 0, 2, 2]]), torch.tensor([[1.0, 1, 3, 3]])
    assert diou_loss(*boxes) == pytest.approx(1 - 1 / 7 + 2 / 18)


@pytest.mark.parametrize("start", [[-1, 1, 2, -1], [0.8, 0.8, 0.2, 0.2], [2, 2, 2.1, 2.1]])
def test_the_box_loss_leads_back_from_any_box(start):
    box, wanted = torch.tensor(start).float().requires_grad_(), torch.tensor([0.4, 0.3, 0.6, 0.7])
    optimizer = torch.optim.Adam([box], 0.01)
    for _ in range(1000):
        optimizer.zero_grad()
        diou_loss(box, wanted).backward()
        optimizer.step()
    assert box.tolist() == pytest.approx(wanted.tolist(), abs=0.03)


@pytest.mark.parametrize("knots", [0, 8])
def test_sparse_frames_give_what_dense_ones_do(knots):
    layer, x = Regressor(8, knot_spacing=knots).fc1, (torch.rand(2, 5, 144 * 176) < 0.01).float()
    torch.testing.assert_close(layer(x.to_sparse()), layer(x), atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", recipe_names())
def test_every_recipe_builds_its_model(name):
    recipe = load_recipe(name)
    output = build_model(recipe).eval()(torch.zeros(1, 2, *recipe.frame))
    assert output.shape == ((1, 2, 2) if recipe.model == "regressor" else (1, 4))


def test_a_trained_model_beats_the_mean_and_compiles(cli):
    changes = {"size": 32, "train_samples": 1600, "test_samples": 100, "steps": 2}
    found = cli(line("study-small", **changes), "-o", "run").json
    assert found["score"] > found["baseline"] + 8
    cli("compile run/model.safetensors -o net.ndp")
    held_out = load_samples(load_model("run/model.safetensors")[1], train=False)
    assert nd.validate(nd.load("net.ndp"), held_out).float_score == pytest.approx(
        found["score"], abs=0.3
    )


def test_the_range_test_finds_a_rate(cli):
    assert 1e-5 < cli(TINY, "--find-learning-rate").json["learning_rate"] <= 0.1


def test_a_killed_run_resumes_to_the_same_weights(cli):
    cli(TINY, "-o", "whole")
    often = "from neurodeploy import cli, models; import neurodeploy.models.training as t; "
    often += "import torch; torch.set_num_threads(1); t.SAVE_EVERY_S = 0; cli.main()"
    command = [sys.executable, "-c", often, *TINY.split(), "-o", "cut"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(said for said in process.stderr if said.startswith("Step 5 "))
        process.kill()
    assert "Resuming after step" in cli(TINY, "-o", "cut").err
    np.testing.assert_equal(weights("cut"), weights("whole"))
    assert "another seed" in cli(TINY, "-o", "cut", "--seed", 1, status=2).err


def test_two_ddp_ranks_train_what_one_does(cli):
    short = f"{TINY} --set epochs=1"
    cli(short, "-o", "one")
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    launch += [
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
    ]
    subprocess.run(
        [*launch, "-m", "neurodeploy", *short.split(), "-o", "two"], check=True, timeout=300
    )
    for name, expected in weights("one").items():
        np.testing.assert_allclose(weights("two")[name], expected, atol=2e-4, err_msg=name)


def test_a_study_writes_its_tables_and_figures(cli, tmp_path, opencv):
    small = "--set size=32 --set width=2 --set train_samples=32 --set test_samples=4"
    tables = cli(f"study -o study --steps 2 {small} --json").json
    assert {name: len(rows) for name, rows in tables.items()} == {
        "table1": 8,
        "table2": 6,
        "table2_margins": 6,
        "table3": 2,
        "table3_margins": 2,
        "table5": 6,
    }
    assert len(list(tmp_path.glob("study/figure[4-7].png"))) == 4
    assert cli(f"study -o study --steps 2 {small} --json").json == tables
