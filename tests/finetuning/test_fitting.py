"""One command from a trained model to a budget."""

import logging
import re
import shlex
import subprocess
from dataclasses import replace

import microcontroller_board as board
import numpy as np
import pytest
import snntorch as snn
import torch
from c_tools import need, need_compiler
from snn_models import counts, leaky, lively
from torch import nn

import neurodeploy as nd
from neurodeploy.finetuning.ledger import MoveLedger
from neurodeploy.finetuning.notes import failures
from neurodeploy.targets.c.footprint import needs
from neurodeploy.targets.lava.environment import lava_python
from neurodeploy.targets.lava.export import verdict

pytestmark = pytest.mark.slow


def roomy():
    """Its 96 and 64 neurons repeat a dozen, so that a right choice loses little."""
    torch.manual_seed(0)
    layers = nn.Linear(20, 96), leaky(), nn.Linear(96, 64), leaky(), nn.Linear(64, 4)
    model = nn.Sequential(*layers, leaky(0.8, reset_mechanism="none", output=True))
    with torch.no_grad():
        for layer in model[0], model[2]:
            for values in layer.weight, layer.bias:
                values[:] = values[torch.arange(len(values)) % 12]
    return lively(model, 2)


X = counts(160, 12, 20) * (np.random.default_rng(1).random((160, 1, 20)) < 0.5)


def compiled(**options):
    return nd.compile(roomy(), torch.zeros(1, 20), calibrate=X, readout="membrane", **options)


def flash(program):
    return needs(program.integers, program.settings)["flash"][0]


def distance(program, other, x=X):
    ours, theirs = (each.run(x).output.sum(axis=1) for each in (other, program))
    return float(np.sqrt(np.mean((ours - theirs) ** 2) / theirs.var(axis=0).mean()))


@pytest.fixture(scope="module")
def whole():
    return compiled()


@pytest.fixture(scope="module")
def fitted(whole):
    return nd.finetune(whole, X, budget={"flash": 5_500}, epochs=6)


def test_it_fits_keeps_the_outputs_and_says_what_it_did(whole, fitted):
    assert flash(fitted) <= 5_500 < flash(whole) / 2
    assert distance(whole, fitted) < 0.2 and not failures(fitted)
    notes = "\n".join(fitted.notes)
    size = fitted.integers.by_name["1"].size
    saved = r"That saved [\d,]+ bytes of flash, .* moved the outputs by [\d.e-]+%"
    assert re.search(f"'1' now has {size} neurons, where it had 96 neurons. {saved}", notes)
    assert f"it takes {flash(fitted):,} bytes of flash, where it took {flash(whole):,}" in notes
    assert fitted.original is whole.original


def test_the_linker_agrees(fitted, tmp_path):
    need("m4")
    fitted.export("c", tmp_path)
    assert board.linked_sizes(tmp_path)[0] <= 5_500


def test_a_fitted_program_serves_every_command(whole, fitted, cli, tmp_path):
    need_compiler()
    fitted.save(tmp_path / "net.ndp")
    x = X[::-1, ::-1].copy()
    np.savez(tmp_path / "new.npz", x=x, y=whole.run(x).output.sum(axis=1).argmax(axis=1))
    loaded = nd.load(tmp_path / "net.ndp")
    for backend in "reference", "c", "onnx":
        np.testing.assert_array_equal(loaded.run(x[:4], backend).raw, fitted.run(x[:4]).raw)
    assert nd.validate(loaded, tmp_path / "new.npz").report(tmp_path / "report.html") is None
    loaded.run(x[:2], record=True).plot(loaded.run(x[:2], "float", record=True))
    cli("inspect net.ndp")
    cli("export net.ndp --format nir -o net.nir")
    cli("export net.ndp --format lava -o lava --sample-steps 12")
    cli("sweep net.ndp new.npz -o sweep.csv")
    assert f",{flash(fitted)}," in (tmp_path / "sweep.csv").read_text()
    used, before = nd.energy(loaded, x), nd.energy(whole, x)
    assert used.ann_pj == before.ann_pj and used.paper_pj < before.paper_pj / 2
    assert used.neurobench.parameter_count < before.neurobench.parameter_count / 2
    assert "connection sparsity" in cli("energy net.ndp new.npz").out
    assert flash(nd.finetune(loaded, x, epochs=1)) <= flash(fitted) + 256
    assert flash(nd.finetune(loaded, x, epochs=1, budget={"flash": 5_000})) <= 5_000


@pytest.mark.parametrize(("kind", "name"), [("energy_pj", "counted_pj"), ("paper_pj", "paper_pj")])
def test_an_energy_budget_holds_on_other_samples(whole, kind, name):
    most = getattr(nd.energy(whole, X), name) / 3
    frugal = nd.finetune(whole, X, budget={kind: most}, epochs=6)
    assert 0.7 * most < getattr(nd.energy(frugal, X[:, ::-1].copy()), name) <= most
    assert distance(whole, frugal) < 0.25
    assert any("spikes a sample, where it had" in note for note in frugal.notes)


def test_ram_and_labels(whole):
    y, most = whole.run(X).output.sum(axis=1).argmax(axis=1), 2_400
    assert needs(whole.integers, whole.settings)["ram"][0] > most
    small = nd.finetune(whole, X, y, budget={"ram": most}, epochs=4)
    assert needs(small.integers, small.settings)["ram"][0] <= most
    assert (small.run(X).output.sum(axis=1).argmax(axis=1) == y).mean() > 0.9


def test_a_budget_that_is_kept_already_takes_nothing(whole):
    same = nd.finetune(whole, X, budget={"flash": flash(whole)}, epochs=1)
    assert [n.shape for n in same.integers.nodes] == [n.shape for n in whole.integers.nodes]
    assert flash(same) <= flash(whole)


def test_a_budget_that_cannot_be_had_names_one_that_can(whole):
    with pytest.raises(nd.NeurodeployError, match="cannot fit into 100 bytes of flash") as refusal:
        nd.finetune(whole, X, budget={"flash": 100})
    least = int(re.search(r"still needs ([\d,]+) bytes", str(refusal.value))[1].replace(",", ""))
    ruined = nd.finetune(whole, X, budget={"flash": least}, epochs=1)
    assert flash(ruined) <= least
    (note,) = failures(ruined)
    kept = int(re.search(r"last kept its outputs at ([\d,]+) bytes", note)[1].replace(",", ""))
    assert least < kept < flash(whole)
    x = X[:, ::-1].copy()
    verdict = nd.validate(ruined, x, whole.run(x).output.sum(axis=1).argmax(axis=1))
    assert not verdict.passed and "with a larger budget" in str(verdict.to_dict())


def test_it_goes_on_after_an_interruption(whole, tmp_path, monkeypatch, caplog):
    path, save, saves = tmp_path / "fitting", MoveLedger.save, []
    options = {"budget": {"flash": 5_500}, "epochs": 2, "checkpoint": path}

    def interrupted(self, *arguments):
        save(self, *arguments)
        saves.append(self.rounds)
        if len(saves) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(MoveLedger, "save", interrupted)
    with pytest.raises(KeyboardInterrupt):
        nd.finetune(whole, X, **options)
    assert 5_500 < flash(nd.load(path)) < flash(whole)
    resumed = nd.finetune(whole, X, **options)
    assert saves[:2] == [1, 2]
    straight = nd.finetune(whole, X, **options | {"checkpoint": None})
    np.testing.assert_array_equal(resumed.run(X).raw, straight.run(X).raw)
    assert resumed.notes == straight.notes
    with caplog.at_level(logging.WARNING):
        assert flash(nd.finetune(whole, X, **options | {"budget": {"flash": 9_000}})) > 5_500
    assert "another program, data or budget" in caplog.text
    whole.save(path)
    with pytest.raises(nd.NeurodeployError, match="is a program, and no checkpoint"):
        nd.finetune(whole, X, **options)


def test_the_commands_in_a_refusal_work(cli, tmp_path):
    import nir

    nir.write(tmp_path / "my net.nir", nd.to_nir(roomy()[:5], torch.zeros(1, 20)))
    np.savez(tmp_path / "data.npz", x=X)
    (tmp_path / "tiny.toml").write_text(
        'base = "cpu"\n[board]\nflash_bytes = 6000\nram_bytes = 9000'
    )
    refused = cli(
        "compile --target tiny.toml --calibrate data.npz -o net.ndp", "my net.nir", status=2
    )
    compiling, tuning = re.findall(r"^  neurodeploy (.*)", refused.err, re.M)
    cli("", *shlex.split(compiling))
    assert "Fine-tuning made it fit" in cli("", *shlex.split(tuning), "--epochs", 4).out
    assert flash(nd.load(tmp_path / "net-fitted.ndp")) <= 6000
    assert not list(tmp_path.glob("*.checkpoint"))
    cli("export net-fitted.ndp --format c -o firmware")


@pytest.mark.parametrize(
    ("words", "budget"),
    [
        (["flash=32kB, energy=1uJ"], {"flash": 32_000, "energy_pj": 1e6}),
        (["RAM = 1.5 KiB", "cores=12"], {"ram": 1536, "cores": 12}),
        (["flash=2MB paper=3\u00b5J"], {"flash": 2e6, "paper_pj": 3e6}),
        (["32kB"], "Name each value once"),
        (["flash=1,flash=2"], "Name each value once"),
        (["flash=32,000"], "Give an amount such as 32kB"),
        (["flash=1uJ"], "Give an amount such as 32kB"),
        (["rom=1"], "It takes flash, ram, cores, block_rams"),
    ],
)
def test_a_budget_as_people_type_it(words, budget, files, cli, monkeypatch):
    given = []
    monkeypatch.setattr("neurodeploy.finetuning.finetune", lambda p, _, **o: given.append(o) or p)
    options = [each for word in words for each in ("--budget", word)]
    done = cli("finetune net.ndp data.npz -o out.ndp", *options, status=2 * isinstance(budget, str))
    assert budget in done.err if done.status else given[0]["budget"] == budget


@pytest.mark.parametrize(
    ("budget", "message"),
    [
        ({"flash": 0}, "positive number"),
        ({"flash": "32kB"}, "positive number"),
        ({"flash": float("nan")}, "positive number"),
        ({"energy": 1}, "It takes flash, ram, cores, .* energy_pj and paper_pj"),
        ({"cores": 1}, "cpu has no cores"),
        (32_000, "Write it as"),
    ],
)
def test_a_bad_budget_is_refused(whole, budget, message):
    with pytest.raises(nd.NeurodeployError, match=message):
        nd.finetune(whole, X, target="cpu", budget=budget)


def test_silence_cannot_show_what_to_keep(whole):
    with pytest.raises(nd.NeurodeployError, match="only zeros"):
        nd.finetune(whole, 0 * X, budget={"flash": 6_000})


def test_each_layer_has_its_own_width_and_keeps_it(tmp_path):
    def peaks(program):
        return [
            np.abs(p.synapses.weight, dtype=int).max() for _, p in program.integers.projections()
        ]

    mixed = compiled(weight_bits={"2": 2, "1": 4})  # Neurons stand for the weights that feed them.
    mixed.save(tmp_path / "net.ndp")
    tuned = nd.finetune(nd.load(tmp_path / "net.ndp"), X, epochs=1)
    for first, second, third in map(peaks, (mixed, tuned)):
        assert 3 < first <= 8 and second <= 2 and third > 64
    assert "2- to 8-bit weights" in repr(tuned)
    assert min(peaks(nd.finetune(mixed, X, epochs=1, weight_bits=8))) > 8
    assert compiled(weight_bits={"0": 4, "2": 3, "4": 4}).weight_bits == 4
    with pytest.raises(nd.NeurodeployError, match=r"names 'fc'. The layers .* '0', '2', '4'"):
        compiled(weight_bits={"fc": 4})
    with pytest.raises(nd.NeurodeployError, match="for '0' is 9; loihi2 takes 2 to 8"):
        compiled(weight_bits={"0": 9})


@pytest.mark.parametrize("form", ["folder", "list", "one", "frames"])
def test_a_trackers_long_recordings_are_cut_into_windows_and_its_frame_made_coarser(form, tmp_path):
    model = nn.Sequential(nn.Flatten(), nn.Linear(24 * 32, 24), leaky(), nn.Linear(24, 2))
    ramps = torch.cartesian_prod(torch.linspace(0, 1, 24), torch.linspace(0, 1, 32))
    model[1].weight.data = 0.03 * torch.rand(24, 2) @ ramps.T
    options = {"bin": "1ms", "sensor": "64x48", "steps": 10, "metric": "rmse"}
    program, rng = nd.compile(model, torch.zeros(1, 1, 24, 32), **options), np.random.default_rng(0)
    events = np.zeros(4000, [("t", "i8"), ("x", "u2"), ("y", "u2"), ("p", "u1")])
    events["t"] = 50 * np.arange(4000) + 7000
    events["x"], events["y"] = (
        rng.integers(size - 15, size=20).repeat(200) + rng.integers(16, size=4000)
        for size in (64, 48)
    )
    np.save(tmp_path / "a.npy", events)
    data = {
        "folder": tmp_path,
        "list": [events],
        "one": events,
        "frames": program.frames(events)[None],
    }
    small = nd.finetune(program, data[form], budget={"flash": 10_000}, epochs=2)
    assert "The recordings make 20 windows of 10 steps." in small.notes
    assert "on 20 samples that it trained on" in " ".join(small.notes)  # though it bent them
    assert any(note.startswith("'input' now has a frame of 1x") for note in small.notes), (
        small.notes
    )
    x = program.frames(events)[None]
    assert np.abs(small.run(x).output - program.run(x).output).mean() < 0.1
    need_compiler()
    np.testing.assert_array_equal(small.run(x, "c").raw, small.run(x).raw)


def with_learned_decays():
    torch.manual_seed(0)
    beta = torch.tensor([0.3, 0.6, 0.85, 0.97]).repeat(5) + 0.005 * torch.randn(20)
    looped = snn.RLeaky(beta, linear_features=20, init_hidden=True, reset_mechanism="zero")
    layers = (
        nn.Linear(20, 20),
        looped,
        nn.Linear(20, 20),
        leaky(beta.flip(0), reset_mechanism="zero"),
    )
    model = lively(nn.Sequential(*layers, nn.Linear(20, 4), leaky(beta[:4], output=True)), 5)
    return nd.compile(model, torch.zeros(1, 20), calibrate=X, outputs=[0], steps=12)


@pytest.fixture(scope="module")
def grouped():
    return nd.finetune(
        with_learned_decays(), X, target="loihi2-stock", reset_to_zero=True, epochs=1
    )


def test_learned_decays_become_a_few_groups_that_the_chip_holds(grouped):
    assert [len(np.unique(node.beta)) for node in grouped.integers.populations] == [4, 4, 1]
    assert sum("now has 4 groups, by beta" in note for note in grouped.notes) == 2
    assert not verdict(grouped).obstacles
    one = replace(grouped.target, decay_groups=1).adapted(grouped.original, True, [])
    assert [len(np.unique(node.beta)) for node in one.populations] == [1, 1, 1]


@pytest.mark.parametrize("sample_steps", [12, 0])
def test_the_groups_give_the_same_integers_on_lava(grouped, sample_steps, tmp_path):
    grouped.export("lava", tmp_path, sample_steps=sample_steps)
    command = [lava_python(), "-E", tmp_path / "run.py"]
    said = subprocess.run(command, capture_output=True, text=True, timeout=900, check=True).stdout
    assert "uses only processes that Intel's examples run" in said and ": 0 of" in said
    assert grouped.run(X[:4]).raw.any()
