"""Real compilers at their strictest, and the emulated board."""

import shutil
import tempfile
from functools import cache
from math import prod
from pathlib import Path

import microcontroller_board as board
import numpy as np
import pytest

from neurodeploy.sim.trace import encode
from neurodeploy.targets.c.export import FOLDER
from neurodeploy.targets.c.header import header
from neurodeploy.targets.c.session import find_compiler
from neurodeploy.targets.c.source import CSource

STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-Werror"]
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
TOOLS = {"gcc": ["gcc"], "clang": ["clang"], "m4": ["arm-none-eabi-gcc", "qemu-system-arm"]}


def need(*tools, flags=()):
    for tool in tools:
        if reason := unusable(tool, *flags):
            pytest.skip(reason)


def need_compiler():
    """Skips unless the compiler that the back end `c` would choose works."""
    tool, *flags = find_compiler() or ["cc"]
    need(tool, flags=flags)


@cache
def unusable(tool, *flags):
    """Returns why a tool cannot build and run a program here, or None if it can.

    The trial holds no code of the export, whose faults must fail a test and not skip it.
    """
    for program in TOOLS.get(tool, [tool]):
        if not shutil.which(program):
            return f"{program} is not installed"
    with tempfile.TemporaryDirectory() as place:
        Path(place, "trial.c").write_text('#include <stdio.h>\nint main(void) { puts(""); }')
        try:
            if tool == "m4":
                board.call(place, *board.GCC, *board.BOARD, "trial.c")
                if "mps2-an386" not in board.call(place, "qemu-system-arm", "-M", "help"):
                    return "this QEMU has no board mps2-an386"
            elif tool not in ("make", "cmake"):
                board.call(place, tool, *flags, "trial.c", "-o", "trial")
                board.call(place, "./trial")
        except (RuntimeError, OSError) as error:
            return f"{' '.join([tool, *flags])} cannot build and run a program here: {error}"
    return None


def build_and_run(folder, tool, main, *flags):
    """`main` beside the folder's network.c. Gives what it prints."""
    need(tool, flags=() if tool == "m4" else SANITIZERS)
    if tool == "m4":
        board.call(folder, *board.GCC, *STRICT, *flags, "-c", "network.c")
        files = [main, FOLDER / "selftest/mps2.c", "network.o"]
        board.call(folder, *board.GCC, *board.BOARD, *flags, "-I.", *files, "-o", "firmware.elf")
        return board.call(folder, *board.QEMU.split(), "-kernel", "firmware.elf")
    board.call(
        folder, tool, *STRICT, *SANITIZERS, *flags, "-I.", main, "network.c", "-o", "program"
    )
    return board.call(folder, "./program")


def run_main(folder, tool, code):
    (folder / "main.c").write_text(code + "\n")
    return build_and_run(folder, tool, "main.c")


def write_source(graph, folder):
    source = CSource(graph)
    (folder / "network.h").write_text(header(source))
    (folder / "network.c").write_text(source.code())


def run_in_c(graph, x, folder, tool, *flags):
    """Every output for x (samples, steps, size), and the counts of wraps and saturations."""
    write_source(graph, folder)
    encode(graph.input, x).astype("<i4").tofile(folder / "input.bin")
    sizes = [prod(output.shape) for output in graph.outputs]
    given = [f"-DSTEPS={x.shape[1]}", f"-DLARGEST={max(sizes)}", f"-DSIZES={str(sizes)[1:-1]}"]
    build_and_run(folder, tool, Path(__file__).with_name("all_outputs.c"), *given, *flags)
    rows = np.fromfile(folder / "output.bin", "<i4").reshape(*x.shape[:2], -1)
    faults = np.fromfile(folder / "faults.bin", "<u4").reshape(len(x), -1).sum(axis=0)
    return np.split(rows, np.cumsum(sizes)[:-1], axis=2), faults[:2].tolist()
