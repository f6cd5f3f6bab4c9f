import argparse
import collections
import datetime
import os
import pathlib
import pickle
import zipfile

import numpy as np
import pytest
import safetensors.torch
import torch
from snn_models import leaky
from torch import nn
from torch.nn.utils import parametrizations, prune

import neurodeploy as nd
from neurodeploy.frontend.torch.weights import load_weights

W = torch.tensor([[0.5, 0.25, 0.125], [0.125, 0.375, 0.25]])


class Config(dict):
    pass


def model(trained=False, wrap=lambda layer: layer):
    layer = nn.Linear(3, 2, bias=False)
    layer.weight.data = W.clone() if trained else torch.ones(2, 3)
    return nn.Sequential(wrap(layer), leaky())


def state():
    return model(trained=True).state_dict()


def prefixed(prefix, tensors):
    return {prefix + key: each for key, each in tensors.items()}


def without(*names):
    return {key: each for key, each in state().items() if key.split(".")[-1] not in names}


@pytest.fixture
def load(tmp_path):
    def run(saved, **options):
        torch.save(saved, tmp_path / "net.pt", **options)
        notes = load_weights(fresh := model(), tmp_path / "net.pt")
        assert torch.equal(fresh[0].weight, W)
        return " ".join(notes)

    return run


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize(
    "extra",
    [
        np.float64(0.9),
        np.arange(3),
        np.random.default_rng(0),
        argparse.Namespace(lr=0.1, out=pathlib.Path("runs"), sizes=range(3)),
        collections.defaultdict(list, loss=[np.float32(1)]),
        collections.deque([1, 2]),
        datetime.datetime(2024, 1, 1),
        Config(a=1, b=2),
        torch.optim.Adam(nn.Linear(1, 1).parameters()).state_dict(),
    ],
    ids=lambda each: type(each).__name__,
)
def test_values_beside_the_weights_are_passed_over(load, extra, zipped, tmp_path):
    options = {"_use_new_zipfile_serialization": zipped}
    torch.save(state(), tmp_path / "plain.pt", **options)
    try:
        torch.load(tmp_path / "plain.pt", weights_only=True)
    except pickle.UnpicklingError:  # This PyTorch no longer reads the old format safely.
        with pytest.raises(nd.NeurodeployError, match=r"before PyTorch 1\.6"):
            load({"model": state(), "extra": extra}, **options)
    else:
        assert not load({"model": state(), "extra": extra}, **options)


def test_a_file_from_numpy_1(tmp_path):
    torch.save({"model": state(), "best": np.float64(0.9)}, tmp_path / "new.pt")
    with (
        zipfile.ZipFile(tmp_path / "new.pt") as new,
        zipfile.ZipFile(tmp_path / "old.pt", "w") as old,
    ):
        for name in new.namelist():
            old.writestr(name, new.read(name).replace(b"numpy._core", b"numpy.core"))
    load_weights(fresh := model(), tmp_path / "old.pt")
    assert torch.equal(fresh[0].weight, W)


@pytest.mark.parametrize("function", [os.mkdir, os.makedirs, pathlib.Path.mkdir])
def test_nothing_that_a_file_names_is_run(function, tmp_path):
    class Calling:
        def __reduce__(self):
            return function, (tmp_path / "made",)

    torch.save({"model": state(), "extra": Calling()}, tmp_path / "net.pt")
    try:
        load_weights(model(), tmp_path / "net.pt")
    except nd.NeurodeployError as error:
        assert "could run code" in str(error)
    assert not (tmp_path / "made").exists()
    assert not any(isinstance(each, tuple) for each in torch.serialization.get_safe_globals())


@pytest.mark.parametrize(
    "saved, note",
    [
        ([state(), 3], ""),
        ({"weights": state(), "loss": nn.MSELoss()}, ""),
        (Config(state_dict=prefixed("module._orig_mod.", state())), ""),
        ({"best": state(), "last": state()}, ""),
        ({"model": state(), "ema": model().state_dict()}, ""),
        (state() | {"1.mem": torch.ones(7, 2)}, ""),
        (without("graded_spikes_factor"), "own values hold: 1.graded_spikes_factor."),
        (without("graded_spikes_factor", "reset_mechanism_val"), "1.reset_mechanism_val"),
        (state() | {"total_ops": W, "0.total_ops": W}, "left out: 0.total_ops, total_ops."),
        (prefixed("net.", state()) | {"loss.weight": W}, "left out: loss.weight."),
    ],
)
def test_checkpoints_as_people_save_them(load, saved, note):
    notes = load(saved)
    assert note in notes and bool(note) == bool(notes)


@pytest.mark.parametrize(
    "saved, message",
    [
        (without("weight"), "lacks 0.weight"),
        (without("beta"), "lacks 1.beta"),
        (state() | {"0.bias": W[0]}, "adds 0.bias"),
        (prefixed("net.", state() | {"2.weight": W}), "adds 2.weight"),
        (state() | {"0.weight": W.T}, "size mismatch for 0.weight"),
        ({"a": state(), "b": model().state_dict()}, r"\['a', 'b'\]"),
        (prefixed("a.", state()) | prefixed("b.", model().state_dict()), r"\['a', 'b'\]"),
        (nn.Linear(3, 2), "holds no state dict"),
    ],
)
def test_the_weights_of_another_model_are_refused(load, saved, message):
    with pytest.raises(nd.NeurodeployError, match=message):
        load(saved)


FORMS = {
    "plain": lambda layer: layer,
    "pruned": lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
    "old norm": nn.utils.weight_norm,
    "new norm": parametrizations.weight_norm,
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "saved_as, built_as",
    [
        ("pruned", "plain"),
        ("pruned", "pruned"),
        ("plain", "pruned"),
        ("old norm", "new norm"),
        ("new norm", "old norm"),
        ("old norm", "plain"),
        ("new norm", "plain"),
    ],
)
def test_a_weight_loads_from_one_form_into_another(saved_as, built_as, tmp_path):
    trained, path = model(True, FORMS[saved_as]), tmp_path / "net.pt"
    torch.save(prefixed("module.", trained.state_dict()), path)
    program = nd.compile(model(wrap=FORMS[built_as]), torch.zeros(1, 3), weights=path)
    weight = program.original.populations[0].inputs[0].synapses.weight
    np.testing.assert_allclose(weight, trained[0].weight.detach(), 1e-6)
    if "norm" in saved_as:
        assert program.run(np.ones((1, 40, 3))).output.sum(1).tolist() == [[30, 25]]


def test_safetensors(tmp_path):
    safetensors.torch.save_file(prefixed("net.", state()), tmp_path / "net.safetensors")
    load_weights(fresh := model(), tmp_path / "net.safetensors")
    assert torch.equal(fresh[0].weight, W)
