"""The back end `verilog`: the export's core, built by Verilator and fed through its own ports."""

import shutil
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE, Popen
from weakref import finalize

import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.ir import Array, Graph
from neurodeploy.sim.session import Session
from neurodeploy.sim.trace import encode
from neurodeploy.support.caching import cached_with_graph
from neurodeploy.support.progress import progress
from neurodeploy.targets.verilog.bench import RESET, beats, build
from neurodeploy.targets.verilog.plan import Floorplan
from neurodeploy.targets.verilog.source import design

LANES = 16  # The integers are the same with any number.


class VerilogSession(Session):
    def __init__(self, graph: Graph, watch: Sequence[str], period: int) -> None:
        super().__init__(graph, watch, period)
        names = tuple(watch) or tuple(output.source for output in graph.outputs)
        self.ends, self.steps = np.cumsum([graph.by_name[name].size for name in names]), 0
        command = _build(graph, names), "+beats=/dev/stdin", "+steps=/dev/stdout"
        self.process = Popen(command, stdin=PIPE, stdout=PIPE, cwd=command[0].parents[1], text=True)
        print("# beats", file=self.process.stdin)
        self.sender = ThreadPoolExecutor(1)  # A full pipe must not keep us from the other.

    def feed(self, frames: Array) -> list[Array]:
        assert self.process.stdout
        self.sender.submit(self._send, encode(self.graph.input, frames[None])[0], self.steps)
        self.steps += len(frames)
        found = np.empty((len(frames), self.ends[-1]), np.int32)
        for row in found:
            if not (line := self.process.stdout.readline()):
                raise NeurodeployError(f"The Verilator model stopped with {self.process.wait()}.")
            row[:] = line.split()
        return np.split(found, self.ends[:-1], axis=1)[: len(self.watch)]

    def _send(self, frames: Array, first: int) -> None:
        assert self.process.stdin
        for step, frame in enumerate(frames, first):
            restarts = step % self.period == 0 if self.period else step == 0
            self.process.stdin.write(RESET * restarts + beats(frame.astype(np.int32)))
        self.process.stdin.flush()

    def close(self) -> None:
        self.process.kill()
        self.sender.shutdown()
        with suppress(BrokenPipeError), self.process:
            pass


@cached_with_graph  # Each batch of a run opens a session.
@progress("Building the Verilog")
def _build(graph: Graph, names: Sequence[str]) -> Path:
    folder = Path(tempfile.mkdtemp(prefix="neurodeploy-"))
    finalize(graph, shutil.rmtree, folder, ignore_errors=True)
    for name, text in design(Floorplan(graph.showing(names)), LANES).items():
        (folder / name).write_text(text, "ascii")
    return build(folder, "network_bench", ["network.v", "network_bench.v"])
