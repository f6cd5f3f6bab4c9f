"""The back end `c`: the export, built by the system's compiler and loaded into this process."""

import ctypes
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.ir import Array, Graph
from neurodeploy.sim.session import Session
from neurodeploy.sim.trace import encode
from neurodeploy.support.caching import cached_with_graph
from neurodeploy.support.progress import progress
from neurodeploy.targets.c.header import header
from neurodeploy.targets.c.source import CSource
from neurodeploy.targets.c.text import RUNTIME


def find_compiler() -> list[str] | None:
    """Returns the command in $CC, as for make, or else the system's own."""
    chosen = shlex.split(os.environ.get("CC", ""), posix=os.name == "posix")
    commands = [chosen] if chosen else [["cc"], ["gcc"], ["clang"]]
    return next((command for command in commands if shutil.which(command[0])), None)


def library_flags(compiler: list[str]) -> list[str]:
    """On Windows all code can be moved, and clang refuses to be told so."""
    machine = subprocess.run([*compiler, "-dumpmachine"], capture_output=True).stdout
    return ["-std=c99", "-O2", "-shared", *([] if b"windows" in machine else ["-fPIC"])]


class CSession(Session):
    def __init__(self, graph: Graph, watch: Sequence[str], period: int) -> None:
        super().__init__(graph, watch, period)
        self.library, self.steps = _build(graph, tuple(watch)), 0
        self.state = np.zeros(self.library.state_bytes() // 4, np.uint32)
        names = watch or [output.source for output in graph.outputs]
        self.sizes = np.array([graph.by_name[name].size for name in names], np.uintp)

    def feed(self, frames: Array) -> list[Array]:
        frames = np.ascontiguousarray(encode(self.graph.input, frames[None])[0])
        outputs = [np.empty((len(frames), size), np.int32) for size in self.sizes]
        pointers = np.array([each.ctypes.data for each in outputs], np.uintp)
        counts = map(ctypes.c_size_t, (len(frames), self.steps, self.period))
        self.library.feed(
            self.state.ctypes, frames.ctypes, *counts, pointers.ctypes, self.sizes.ctypes
        )
        self.steps += len(frames)
        return outputs[: len(self.watch)]


@cached_with_graph  # Each batch of a run opens a session.
@progress("Compiling C")
def _build(graph: Graph, watch: tuple[str, ...]) -> ctypes.CDLL:
    source = CSource(graph.showing(watch) if watch else graph)
    if not (compiler := find_compiler()):
        raise NeurodeployError(
            f"The back end 'c' needs a C compiler, and there is no {os.environ.get('CC') or 'cc'}. "
            "Install gcc or clang (Debian: apt-get install gcc; macOS: xcode-select --install), "
            "or name one in the variable CC. Exporting works without one."
        )
    with tempfile.TemporaryDirectory(prefix="neurodeploy-", ignore_cleanup_errors=True) as place:
        Path(place, "network.h").write_text(header(source))
        Path(place, "network.c").write_text(source.code())
        library, flags = Path(place, "network.so"), library_flags(compiler)
        files = [Path(place, "network.c"), RUNTIME / "host.c"]
        done = subprocess.run(
            [*compiler, *flags, "-I", place, *files, "-o", library],
            capture_output=True,
            text=True,
            errors="replace",
        )
        try:
            if done.returncode:
                raise OSError(done.stderr.strip()[-2000:])
            loaded = ctypes.CDLL(str(library))
        except OSError as error:
            raise NeurodeployError(
                f"{compiler[0]} did not build a library that this machine can load ({error}). "
                "Name a compiler for this machine in the variable CC."
            ) from error
    loaded.state_bytes.restype = ctypes.c_size_t
    return loaded
