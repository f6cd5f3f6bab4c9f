"""Lava's own Python. It needs 3.10 and NumPy 1, so it cannot share an environment with PyTorch."""

import hashlib
import logging
import os
import shutil
import subprocess
import sys
from pathlib import Path

from neurodeploy.errors import NeurodeployError
from neurodeploy.support.progress import progress

REQUIREMENTS = Path(__file__).with_name("requirements.txt")
OWN_PYTHON = "NEURODEPLOY_LAVA_PYTHON"
_CREATE = """
import asyncio, os, sys, rattler
async def create():
    records = await rattler.solve(
        ["conda-forge"], ["python 3.10.*", "pip"], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, sys.argv[1], show_progress=False)
asyncio.run(create())
os._exit(0)  # its native threads can crash the interpreter's shutdown
"""

log = logging.getLogger(__name__)


def can_run() -> bool:
    """Returns whether this is POSIX, whose process groups and pipes the worker needs."""
    return sys.platform != "win32"


def cache_folder() -> Path:
    """Returns a folder that is named after the pinned versions, so an upgrade gets a new one."""
    root = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    digest = hashlib.sha256(REQUIREMENTS.read_bytes()).hexdigest()[:10]
    return Path(root) / "neurodeploy" / f"lava-{digest}"


def is_ready() -> bool:
    return (cache_folder() / "complete").exists() and (cache_folder() / "bin" / "python").exists()


def lava_python() -> Path:
    """Returns the user's own interpreter, or the cached one, which the first call creates."""
    if own := os.environ.get(OWN_PYTHON):
        if not (found := shutil.which(own)):
            raise NeurodeployError(
                f"{OWN_PYTHON} is '{own}', which is no program. Name a Python 3.10 that has "
                "lava-nc 0.10.0, or unset it."
            )
        return Path(found)
    if not is_ready():
        try:
            _create(cache_folder())
        except (OSError, subprocess.SubprocessError) as error:
            detail = (getattr(error, "stderr", None) or str(error)).strip().splitlines()[-1]
            raise NeurodeployError(
                f"Cannot create Lava's environment in {cache_folder()}: {detail}\nThis first run "
                "needs conda-forge and PyPI. Connect and try again, or set "
                f"{OWN_PYTHON} to a Python 3.10 that has lava-nc 0.10.0."
            ) from error
    return cache_folder() / "bin" / "python"


def state() -> str:
    """Returns the environment's state for `doctor`. It creates nothing."""
    if not can_run():
        return "needs Linux or macOS; on Windows, use WSL"
    if not os.environ.get(OWN_PYTHON) and not is_ready():
        return f"not set up yet; the first use will create {cache_folder()}"
    probe = "import importlib.metadata as m, lava.proc.lif.models; print(m.version('lava-nc'))"
    try:
        python = lava_python()
        done = subprocess.run(
            [python, "-I", "-c", probe], capture_output=True, text=True, timeout=120
        )
    except (NeurodeployError, OSError, subprocess.TimeoutExpired) as error:
        return f"broken: {error}"
    if done.returncode:
        remedy = (
            f"Install lava-nc 0.10.0 there, or unset {OWN_PYTHON}."
            if os.environ.get(OWN_PYTHON)
            else f"Delete {cache_folder()} to have it made again."
        )
        said = (done.stderr.strip().splitlines() or ["nothing"])[-1]
        return f"broken: {python} says {said}. {remedy}"
    return f"ready: lava-nc {done.stdout.strip()} in {python}"


@progress("Setting up Lava")
def _create(folder: Path) -> None:
    from filelock import FileLock

    def run(*command: str | Path) -> None:
        subprocess.run(command, check=True, capture_output=True, text=True, timeout=1800)

    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if is_ready():  # another run made it while this one waited
            return
        shutil.rmtree(folder, ignore_errors=True)  # what an interrupted run left
        log.warning("Setting up Lava, once, in %s: fetching Python 3.10 ...", folder)
        run(sys.executable, "-c", _CREATE, folder)
        log.warning("Setting up Lava: installing lava-nc 0.10.0 ...")
        run(
            folder / "bin" / "python", "-I", "-m", "pip", "install", "--no-deps", "-r", REQUIREMENTS
        )
        (folder / "complete").touch()
