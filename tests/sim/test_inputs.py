import tracemalloc

import numpy as np
import pytest
import scipy.sparse
import torch
from snn_models import counts, leaky, lively
from torch import nn

import neurodeploy as nd

X = counts(5, 40, 2, 6, 8)


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "i4", "f2", "f4", "f8"])
@pytest.mark.parametrize("backend", ["float", "sim"])
def test_every_type_gives_the_same_result_up_to_its_largest_value(dtype, backend):
    torch.manual_seed(0)
    x = np.zeros((1, 2, 100), dtype)
    x[0, 0, 70] = {"u1": 255, "i1": 127, "u2": 40_000 if backend == "float" else 300}.get(
        dtype, 128
    )
    model = nn.Sequential(nn.Linear(100, 2), leaky(output=True))
    program = nd.compile(model, torch.zeros(1, 100), calibrate=x, outputs=[1])
    found, expected = (program.run(each, backend).output for each in (x, x.astype("i8")))
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("backend", ["sim", "float", "reference", "onnx"])
@pytest.mark.parametrize(
    "sparse",
    [
        lambda x: torch.tensor(x).to_sparse(),
        lambda x: torch.tensor(x).half().to_sparse(3),
        lambda x: torch.tensor(x // 2).to_sparse() + torch.tensor(x - x // 2).to_sparse(),
        lambda x: scipy.sparse.coo_array(x.astype("u1")),
    ],
)
def test_sparse_input_gives_what_dense_input_does(tracker, sparse, backend):
    found = tracker.run(sparse(X), backend, threads=2)
    np.testing.assert_array_equal(found.raw, tracker.run(X, backend).raw)
    assert np.ptp(found.raw)


def test_sparse_real_values_are_rounded_as_dense_ones_are():
    torch.manual_seed(0)
    x = np.float32(np.random.default_rng(0).normal(size=(3, 20, 9)) * counts(3, 20, 9))
    model = lively(nn.Sequential(nn.Linear(9, 4), leaky(output=True)))
    program = nd.compile(model, torch.zeros(1, 9), calibrate=x)
    found = program.run(torch.tensor(x).to_sparse())
    np.testing.assert_array_equal(found.raws[1], program.run(x).raws[1])


@pytest.mark.parametrize("value", [0.5, -1, np.nan, 1e9])
def test_a_bad_sparse_value_is_named_with_its_place(tracker, value):
    x = X.copy()
    x[3, 17, 1, 2, 3] = value
    with pytest.raises(nd.NeurodeployError, match="in sample 3, step 17"):
        tracker.run(torch.tensor(x).to_sparse())


def test_sparse_input_is_never_made_dense():
    model = nn.Sequential(nn.Linear(20_000, 2), leaky())
    program = nd.compile(model, torch.zeros(1, 20_000))
    x = scipy.sparse.coo_array(([1], ([0], [0], [0])), (4, 5000, 20_000))  # 400 MB as bytes
    program.run(x, threads=1)  # so that the second run finds all of its buffers
    tracemalloc.start()
    program.run(x, threads=1)
    assert tracemalloc.get_traced_memory()[1] < 10e6
    tracemalloc.stop()
