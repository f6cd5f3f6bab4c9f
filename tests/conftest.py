import json
import logging
import os
import signal
import sys
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import snntorch as snn
import torch
from filelock import FileLock
from numba.core.compiler_lock import global_compiler_lock
from numba.core.dispatcher import Dispatcher
from snn_models import build_classifier, counts, leaky, lively
from torch import nn

import neurodeploy as nd
from neurodeploy.cli import main

SHARED = Path(__file__).parents[2] / "shared" / "data"

torch.set_num_threads(1)  # the models are small, and Lava's processes need the other cores
# The workers, and the commands that they start, inherit these. Idle threads would only spin.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
if not hasattr(torch.jit, "script"):  # Norse 1.1 needs it, so its tests are skipped.
    sys.modules["norse"] = None


@pytest.fixture(scope="session", autouse=True)
def kernels_compiled_once(tmp_path_factory):
    """A worker waits for a kernel that another is compiling, and then finds it in the cache."""
    folder, compile_alone = tmp_path_factory.getbasetemp().parent, Dispatcher.compile

    def compile_in_turn(kernel, signature):
        lock = FileLock(folder / f"{kernel.py_func.__name__}.lock", is_singleton=True)
        with global_compiler_lock, lock if kernel._cache.cache_path else nullcontext():
            return compile_alone(kernel, signature)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Dispatcher, "compile", compile_in_turn)
        yield


@pytest.fixture(autouse=True)
def seeded():
    """So that no test depends on those that ran before it."""
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def shared():
    """Other people's files, which lie beside the repository or nowhere."""
    if not SHARED.is_dir():
        pytest.skip("../shared/data is absent")
    return SHARED


@pytest.fixture
def opencv():
    """The image corruptions load it, and it loads the system's libGL."""
    pytest.importorskip("cv2", exc_type=ImportError)


@dataclass
class Done:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs a command in `tmp_path`, and checks its exit status."""
    monkeypatch.chdir(tmp_path)
    log, terminate = logging.getLogger("neurodeploy"), signal.getsignal(signal.SIGTERM)
    for name in "handlers", "propagate", "level":
        monkeypatch.setattr(log, name, getattr(log, name))

    def run(line, *more, status=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as end:
            main([*line.split(), *map(str, more)])
        done = Done(end.value.code, *capsys.readouterr())
        assert done.status == status, done.out + done.err
        return done

    yield run
    signal.signal(signal.SIGTERM, terminate)


@pytest.fixture(scope="session")
def tracker():
    """A recurrent network on 2x6x8 frames of a 16x12 sensor, read at its membrane."""
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(2, 3, 3),
        leaky(0.8),
        nn.Flatten(),
        nn.Linear(72, 6),
        snn.RLeaky(0.8, linear_features=6, init_hidden=True),
        nn.Linear(6, 2),
        leaky(0.7, reset_mechanism="none", output=True),
    )
    options = {"readout": "membrane", "bin": "1ms", "sensor": "16x12", "metric": "rmse"}
    return nd.compile(lively(model), torch.zeros(1, 2, 6, 8), **options)


@pytest.fixture(scope="session")
def classifier():
    """The program, inputs, and as labels the float model's own answers."""
    x = counts(200, 30, 20) * (np.random.default_rng(1).random((200, 1, 20)) < 0.4)
    program = nd.compile(build_classifier(), torch.zeros(1, 20), calibrate=x[:32])
    return program, x, program.run(x, "float").output.sum(axis=1).argmax(axis=1)


@pytest.fixture
def files(classifier, tracker, tmp_path):
    """net.ndp with data.npz, and tracker.ndp, in `tmp_path`."""
    program, x, y = classifier
    program.save(tmp_path / "net.ndp")
    tracker.save(tmp_path / "tracker.ndp")
    np.savez(tmp_path / "data.npz", x=x, y=y)
    return tmp_path
