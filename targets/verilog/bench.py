"""The bench that the self-test and the back end share, and how Verilator builds it."""

import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.ir import Array
from neurodeploy.sim.session import thread_count

RESET = "2 0 0\n"
INSTALL = "Install it (Debian 12: apt-get install verilator; macOS: brew install verilator)"


def beats(frame: Array) -> str:
    """Returns the bench's lines for one step's integers."""
    *most, last = np.flatnonzero(frame).tolist() or [0]
    return "".join(f"0 {i} {frame[i]}\n" for i in most) + f"1 {last} {frame[last]}\n"


def build(folder: Path, top: str, arguments: Sequence[str]) -> Path:
    """Returns the program that Verilator makes of files in a folder."""
    if not shutil.which("verilator"):
        raise NeurodeployError(f"The back end 'verilog' needs Verilator. {INSTALL}.")
    command = ["verilator", "--binary", "-j", str(thread_count(None)), "--top-module", top]
    command += arguments
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise NeurodeployError(
            f"Verilator did not build the network ({done.stderr.strip()[-2000:]}). It must be "
            f"version 5 or later, and needs make and a C++20 compiler. {INSTALL}."
        )
    return folder / "obj_dir" / f"V{top}"
