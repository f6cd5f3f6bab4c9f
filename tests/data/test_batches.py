import pickle
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
import snntorch as snn
import torch
from torch import nn

import neurodeploy as nd
from neurodeploy.data.batches import Data
from neurodeploy.data.codings import encode_image
from neurodeploy.data.intake import Intake
from neurodeploy.data.opening import open_data
from neurodeploy.data.settings import Settings

INTAKE = Intake((2,), Settings(), False)


@pytest.mark.parametrize("labels", [np.arange(3000) // 1000, np.arange(3000) % 3])
@pytest.mark.parametrize("limit", [100, 250, 1000])
def test_a_limit_samples_every_class_of_sorted_or_cycling_labels(labels, limit):
    data = open_data(np.ones((3000, 1, 2)), INTAKE, labels).limited(limit)
    assert len(set(data.indices)) == limit
    assert np.bincount(data.whole()[1], minlength=3).min() > limit / 4


def test_groups_pad_nothing():
    data = Data(5, lambda index: (np.ones((2 + index % 2, 2)), index), INTAKE)
    found = [(x.shape, y.tolist()) for x, y in data.groups()]
    assert found == [((3, 2, 2), [0, 2, 4]), ((2, 3, 2), [1, 3])]


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr("neurodeploy.data.batches.BATCH_BYTES", 10_000)


@pytest.mark.parametrize("save", [np.savez_compressed, np.savez, np.save])
def test_a_large_file_is_read_in_any_order_and_never_whole(save, small_batches, tmp_path):
    x = np.random.default_rng(0).poisson(0.1, (200, 2500, 2)).astype(np.float32)
    path = tmp_path / ("x.npy" if save is np.save else "x.npz")
    save(path, x) if save is np.save else save(path, x=x)
    tracemalloc.start()
    data = open_data(path, INTAKE)
    for index in np.random.default_rng(0).permutation(200):
        assert (data.sample(index)[0] == x[index]).all()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 5
    np.testing.assert_array_equal(data.whole()[0], x)


def test_a_compressed_file_is_unpacked_once(small_batches, tmp_path, monkeypatch):
    np.savez_compressed(tmp_path / "x.npz", x=(x := np.ones((50, 2500, 2), np.uint8)))
    sizes, read = [], zipfile.ZipExtFile.read
    monkeypatch.setattr(zipfile.ZipExtFile, "read", lambda *a: sizes.append(a[1]) or read(*a))
    data = open_data(tmp_path / "x.npz", INTAKE)
    for index in reversed(range(50)):
        data.sample(index)
    assert x.nbytes <= sum(sizes) < 1.1 * x.nbytes


def test_a_part_travels_as_its_own_samples_alone():
    x = np.random.default_rng(0).normal(size=(100, 50, 2))
    sent = pickle.dumps(open_data(x, INTAKE, np.arange(100)).part([7, 3]))
    np.testing.assert_equal(pickle.loads(sent).whole(), (x[[7, 3]], [7, 3]))
    assert len(sent) < x.nbytes / 20


@pytest.fixture(scope="module")
def accumulator(echo):
    last = nn.Linear(2, 1)
    last.weight.data[:], last.bias.data[:] = 0.5, 0.25
    return nd.compile(nn.Sequential(*echo(2), last), torch.zeros(1, 2), readout="accumulate")


def test_simulate_gives_each_length_the_answer_that_it_has_alone(cli, accumulator, pair):
    Path("sets.py").write_text("import numpy\nd = [numpy.ones((2, 2)), numpy.ones((4, 2))]")
    accumulator.save("net.ndp")
    cli("simulate net.ndp sets.py:d -o out.npz")
    assert np.load("out.npz")["output"][:, -1, 0] == pytest.approx([2.5, 5], 0.01)
    pair.save("net.ndp")
    cli("simulate net.ndp sets.py:d -o out.npz")
    assert np.load("out.npz")["output"].sum(axis=1).tolist() == [[2, 2], [4, 4]]


@pytest.mark.slow
def test_finetune_learns_from_each_length_as_it_is(accumulator):
    """These labels need a higher bias. The shorter samples, if padded, would pull it down."""
    xs = [np.zeros((steps, 2)) for steps in [2] * 15 + [12]]
    y = [[0.3 * len(x)] for x in xs]
    tuned = nd.finetune(accumulator, xs, y, epochs=20, learning_rate=1)
    assert tuned.run(np.zeros((1, 2, 2))).output[0, -1, 0] == pytest.approx(0.6, abs=0.03)


def test_simulate_limits_an_array_to_its_first_rows(cli, pair):
    pair.save("net.ndp")
    np.save("x.npy", x := np.random.default_rng(0).integers(2, size=(30, 5, 2)))
    cli("simulate net.ndp x.npy --limit 3 -o out.npz")
    np.testing.assert_array_equal(np.load("out.npz")["output"], x[:3])


def test_simulate_fails_on_an_overflow_and_keeps_its_outputs(cli):
    linear = nn.Linear(2, 2, bias=False)
    linear.weight.data = torch.tensor([[0.3, 0.41], [0.41, 0.3]])
    model = nn.Sequential(linear, snn.Synaptic(0.99, 0.5, init_hidden=True))
    weak = np.pad(np.ones((1, 1, 2)), [(0, 0), (0, 49), (0, 0)])
    nd.compile(model, torch.zeros(1, 2), calibrate=weak).save("net.ndp")
    np.save("strong.npy", np.full((1, 50, 2), 50))
    assert "wrapped" in cli("simulate net.ndp strong.npy -o out.npz", status=1).err
    assert np.load("out.npz")["raw"].shape == (1, 50, 2)
    assert "wrapped" in cli("simulate net.ndp strong.npy --allow-overflow").out


@pytest.mark.parametrize("coding", ["rate", "ttfs", "phase", "trainable"])
def test_run_codes_images_as_simulate_does_even_flat_ones(cli, echo, coding):
    model, x = nn.Sequential(*echo(16)), np.random.default_rng(0).random((4, 16))
    model[0].weight.data *= 2  # the first bit of a phase is only a half
    program = nd.compile(model, torch.zeros(1, 16), coding=coding, steps=8)
    program.save("net.ndp")
    np.save("x.npy", x)
    cli("simulate net.ndp x.npy -o out.npz")
    coded = [encode_image(each.reshape(1, 4, 4), coding, 8, i) for i, each in enumerate(x)]
    wanted = program.run(np.reshape(coded, (4, 8, 16))).raw
    assert wanted.any()
    np.testing.assert_equal([program.run(x).raw, np.load("out.npz")["raw"]], [wanted, wanted])


def test_saccades_need_an_image(echo):
    model, options = nn.Sequential(*echo(16)), {"coding": "saccades", "steps": 8}
    with pytest.raises(nd.NeurodeployError, match="--frame"):
        nd.compile(model, torch.zeros(1, 16), **options)
    program = nd.compile(model, torch.zeros(1, 16), frame="4x4", **options)
    assert program.run(np.eye(16)).output.shape == (16, 8, 16)
