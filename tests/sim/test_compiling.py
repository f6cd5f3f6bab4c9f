"""Kernels' errors, Numba's switches, and the cache of compiled kernels."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

import neurodeploy
from neurodeploy.sim import event_kernels
from neurodeploy.sim.jit import _OPTIONS
from neurodeploy.sim.script import Script, call
from neurodeploy.support.jit import jit


def test_a_kernels_error_is_raised_and_ends_the_script():
    @numba.njit(_nrt=False)
    def count(counts, most):
        if counts[0] >= most:
            raise ValueError("too many")
        counts[0] += 1

    counts = np.zeros(1, np.int64)
    with pytest.raises(ValueError, match="too many"):
        Script([call(count, counts, most) for most in (5, 1, 5)]).run()
    assert counts[0] == 1


def test_kernels_are_right_where_numba_is_to_check_bounds(monkeypatch):
    numba.config.reload_config()
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", 1)
    x, values = np.arange(128, dtype=np.int16).reshape(2, 64), np.zeros(32, np.int16)
    index, places = np.array([[8, 0], [64, 1], [0, 2]]), np.array([3, 70], np.int32)
    numba.njit(event_kernels.list_values.py_func, **_OPTIONS)(x, 0, index, places, values)
    assert values[:2].tolist() == [3, 70]
    with pytest.raises(IndexError):  # the user's own functions are still checked
        numba.njit(lambda x: x[0, 64])(x)


def read(x):
    return x[0, 1]


def test_code_is_cached_for_one_setting_of_numbas_switches(monkeypatch, tmp_path):
    numba.config.reload_config()
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    x = np.array([[1], [2]])
    for hits in 0, 1:
        monkeypatch.setattr(numba.config, "BOUNDSCHECK", 1)
        with pytest.raises(IndexError):
            (checked := jit(read))(x)
        monkeypatch.setattr(numba.config, "BOUNDSCHECK", None)
        assert (plain := jit(read))(x) == 2
        assert len(checked.stats.cache_hits) == len(plain.stats.cache_hits) == hits


@pytest.mark.slow
def test_an_edit_to_what_a_kernel_imports_replaces_its_cached_code(tmp_path):
    package = tmp_path / "neurodeploy"
    ignored = shutil.ignore_patterns("__pycache__", "models", "targets")
    shutil.copytree(Path(neurodeploy.__file__).parent, package, ignore=ignored)
    (package / "sim/unit.py").write_text("from neurodeploy.ir.widths import BYTE_MAX\n")
    (package / "sim/probe.py").write_text(
        "from neurodeploy.sim import (\n    jit,\n    unit,\n)\n"
        "@jit.kernel\ndef probe():\n    return unit.BYTE_MAX\n"
    )
    cache = package / "sim/__pycache__"
    cache.mkdir()
    (cache / "probe.probe-5.py311.nbi").touch()  # as Numba's own cache names its files

    def probe():
        script = "from neurodeploy.sim.probe import probe as p; print(p(), len(p.stats.cache_hits))"
        variables = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"}
        printed = subprocess.check_output(
            [sys.executable, "-B", "-c", script], cwd=tmp_path, env=variables, text=True
        )
        assert len(list(cache.glob("probe.*"))) == 1
        return printed.split()

    def append(name, line):
        (package / name).write_text((package / name).read_text() + line)

    assert probe() == ["127", "0"]
    append("sim/engine.py", "UNRELATED = 1\n")
    assert probe() == ["127", "1"]
    append("ir/widths.py", "BYTE_MAX = 32\n")
    assert probe() == ["32", "0"]
