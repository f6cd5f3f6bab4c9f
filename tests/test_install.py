"""What the wheel holds, and that it runs where nothing can be written."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from neurodeploy.errors import NeurodeployError, missing_extra

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
LINKED = "models", "sim", "targets"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The wheel's content, built from a checkout as Git for Windows makes it: without symlinks."""
    source, place = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("installed")
    for name in "neurodeploy", *LINKED:
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / name, source / name, symlinks=True, ignore=ignored)
    for name in LINKED:
        (source / "neurodeploy" / name).unlink()
        (source / "neurodeploy" / name).write_text(f"../{name}")
    for name in "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, source)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation"]
    done = subprocess.run(build, cwd=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    with zipfile.ZipFile(next((source / "dist").glob("*.whl"))) as wheel:
        wheel.extractall(place)
    return place


def files_in(package):
    return {
        Path(folder, name).relative_to(package)
        for folder, _, names in os.walk(package, followlinks=True)
        for name in names
        if "__pycache__" not in Path(folder, name).parts and name != ".DS_Store"
    }


def test_the_wheel_holds_every_file(installed):
    assert files_in(installed / "neurodeploy") == files_in(ROOT / "neurodeploy")


def test_it_runs_where_no_cache_can_be_written(installed, classifier, files):
    # A file in the place of each folder stops even root, whom permissions do not.
    for folder in [each for each in installed.rglob("*") if each.is_dir()]:
        (folder / "__pycache__").touch()
    home = str(files / "net.ndp" / "home")
    variables = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"}
    variables |= {"HOME": home, "XDG_CACHE_HOME": home, "PYTHONPATH": str(installed)}
    script = (
        "import neurodeploy.events.reading, neurodeploy.events.atis, neurodeploy.events.prophesee,"
        "neurodeploy.models.generators, neurodeploy.cli as cli; cli.main()"
    )
    command = [sys.executable, "-c", script, "simulate", "net.ndp", "data.npz", "-o", "out.npz"]
    done = subprocess.run(command, cwd=files, env=variables, capture_output=True, text=True)
    assert done.returncode == 0 and done.stderr.count("NUMBA_CACHE_DIR") == 1, done.stderr
    program, x, _ = classifier
    np.testing.assert_array_equal(np.load(files / "out.npz")["raw"], program.run(x).raw)


@pytest.mark.parametrize(
    "cause, remedy",
    [
        ("No module named 'imagecorruptions'", "pip install imagecorruptions-imaug"),
        ("libGL.so.1: cannot open shared object file", "libGL.*your system's package manager"),
    ],
)
def test_a_missing_extra_is_told_the_remedy_that_helps(cause, remedy):
    with pytest.raises(NeurodeployError, match=remedy), missing_extra("corruptions"):
        raise ImportError(cause)
