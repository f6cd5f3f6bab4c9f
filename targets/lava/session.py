"""The host's side of a running Lava network: frames go in, and outputs come back in step."""

import os
import selectors
import shutil
import signal
import subprocess
import tempfile
import time
import weakref
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np

from neurodeploy.errors import NeurodeployError, refuse_all
from neurodeploy.ir import Array, Graph
from neurodeploy.neurons import arithmetic
from neurodeploy.sim.session import Session
from neurodeploy.sim.trace import encode
from neurodeploy.support.progress import progress
from neurodeploy.targets.lava import netlist
from neurodeploy.targets.lava.environment import can_run, lava_python
from neurodeploy.targets.loihi.lowering import lower

WORKER = Path(__file__).with_name("worker")
PATIENCE_S = 120.0  # without a step finishing, plus a second for every million synapses


class LavaSession(Session):
    kind = "lava"
    constant_inputs = 0  # ones that follow each frame
    padding = 0  # steps without input that follow each sample

    def __init__(self, graph: Graph, watch: Sequence[str], period: int) -> None:
        if not can_run():
            raise NeurodeployError(
                "Running Lava needs Linux or macOS. On Windows, use WSL, or another back end; "
                "exporting for Lava works here."
            )
        super().__init__(graph, watch, period)
        self.wanted = [graph.by_name[name].size for name in watch]
        synapses = sum(
            p.synapses.totals(p.synapses.weight != 0).sum() for _, p in graph.projections()
        )
        self.patience_s = PATIENCE_S + synapses / 1e6
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="neurodeploy-")))
            path, ports = self._prepare(watch, folder)
            self.sizes, latencies = ([port[key] for port in ports] for key in ("size", "latency"))
            arguments = [self.kind, str(path), str(period), str(period + self.padding)]
            self.errors = folder / "errors.txt"
            pipes = [os.pipe() for _ in range(1 + len(watch))]
            self.frames, self.readers = pipes[0][1], [read for read, _ in pipes[1:]]
            theirs = [pipes[0][0], *(write for _, write in pipes[1:])]
            for descriptor in self.frames, *self.readers:
                stack.callback(os.close, descriptor)
                os.set_blocking(descriptor, False)
            try:
                self.worker = self._start(arguments, theirs)
            finally:
                for descriptor in theirs:
                    os.close(descriptor)
            stack.callback(_stop, self.worker)
            self._release = weakref.finalize(self, stack.pop_all().close)
        self.latency = max(latencies)
        self.skip = [4 * size * late for size, late in zip(self.sizes, latencies, strict=True)]
        self.received = [bytearray() for _ in watch]
        self.fed = self.returned = 0

    def _prepare(self, watch: Sequence[str], folder: Path) -> tuple[Path, list[dict[str, Any]]]:
        """Writes the worker's file. Returns it, and each output port's size and latency."""
        refuse_all(netlist.obstacles(self.graph))
        lowered = lower(self.graph, watch, self.period, "cpu")
        netlist.save(folder / "network.npz", [lowered], len(watch))
        shutil.copy(arithmetic.__file__, folder)
        self.padding = lowered.padding
        return folder / "network.npz", [  # reading a variable takes a step more
            {"size": each.size, "latency": each.latency + bool(each.variable)}
            for each in lowered.signals
        ]

    def _start(self, arguments: list[str], pipes: list[int]) -> subprocess.Popen[bytes]:
        # Its own process group, because killing only the parent orphans Lava's processes.
        command = [
            str(lava_python()),
            "-E",
            "-s",
            str(WORKER / "serve.py"),
            *arguments,
            *map(str, pipes),
        ]
        threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        with self.errors.open("wb") as errors:
            try:
                return subprocess.Popen(
                    command,
                    stdin=subprocess.PIPE,
                    stdout=errors,
                    stderr=errors,
                    pass_fds=pipes,
                    start_new_session=True,
                    env=os.environ | threads,
                )
            except OSError as error:
                raise NeurodeployError(f"Cannot start {command[0]}: {error.strerror}.") from error

    def feed(self, frames: Array) -> list[Array]:
        """Sends frames (steps, size). The outputs (steps, size) trail them by `latency`."""
        if not self._release.alive:
            raise NeurodeployError(
                "The Lava worker has stopped. Reset the stream to start another."
            )
        frames = encode(self.graph.input, frames[None])[0]
        places = self._places(self.fed, self.fed + len(frames))
        padded = np.zeros((places[-1], frames.shape[1] + self.constant_inputs), np.int32)
        padded[places[:-1], : frames.shape[1]], padded[:, frames.shape[1] :] = frames, 1
        self.fed += len(frames)
        answered = self._places(self.returned, max(self.fed - self.latency, self.returned))
        due = int(answered[-1])
        try:
            self._exchange(memoryview(padded.tobytes()), due)
        except BaseException:
            self.close()
            raise
        outputs = []
        for index, (buffer, size) in enumerate(zip(self.received, self.sizes, strict=True)):
            start, stop = self.skip[index], self.skip[index] + 4 * size * due
            values = np.frombuffer(buffer[start:stop], np.int32).reshape(due, size)
            outputs.append(values[answered[:-1], : self.wanted[index]])
            if due:
                del buffer[:stop]
                self.skip[index] = 0
        self.returned += len(answered) - 1
        return outputs

    def _places(self, start: int, stop: int) -> Array:
        """Returns where the steps from `start` to `stop`, both included, lie among Lava's."""
        steps = np.arange(start, stop + 1)
        places = steps + self.padding * (steps // max(self.period, 1))
        return places - places[0]

    def _exchange(self, unsent: memoryview, due: int) -> None:
        def finished() -> int:
            return min(
                (len(buffer) - skip) // (4 * size)
                for buffer, skip, size in zip(self.received, self.skip, self.sizes, strict=True)
            )

        done = finished()  # from below zero, while the pipeline fills
        with (
            progress("Steps on Lava", max(due - done, 0)) as advance,
            selectors.DefaultSelector() as selector,
        ):
            for descriptor, buffer in zip(self.readers, self.received, strict=True):
                selector.register(descriptor, selectors.EVENT_READ, buffer)
            if unsent:
                selector.register(self.frames, selectors.EVENT_WRITE)
            alive_at = time.monotonic()
            while unsent or (due and finished() < due):
                for key, _ in selector.select(0.1):
                    if key.data is None:
                        with suppress(BrokenPipeError):
                            unsent = unsent[os.write(self.frames, unsent[: 2**20]) :]
                        if not unsent:
                            selector.unregister(self.frames)
                    elif data := os.read(key.fd, 2**20):
                        key.data.extend(data)
                        alive_at = time.monotonic()
                        advance(finished() - done)
                        done = finished()
                if self.worker.poll() is not None:
                    raise self._failure(f"stopped with status {self.worker.returncode}")
                if time.monotonic() - alive_at > self.patience_s:
                    raise self._failure(f"finished no step in {self.patience_s:.0f} s")

    def _failure(self, what: str) -> NeurodeployError:
        said = self.errors.read_text(errors="replace").strip().splitlines()
        cause = "".join(f"\n  {line}" for line in said[-6:]) or " and printed nothing."
        return NeurodeployError(
            f"The Lava worker {what}{':' if said else ''}{cause}\n"
            "`neurodeploy doctor` checks its environment."
        )

    def close(self) -> None:
        self._release()


def _stop(worker: subprocess.Popen[bytes]) -> None:
    """Stops the worker by SIGTERM, with which Python frees its shared memory. SIGKILL leaks it."""
    for sent, wait_s in (signal.SIGTERM, 5.0), (signal.SIGKILL, 1.0):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(worker.pid, sent)
            deadline = time.monotonic() + wait_s
            while time.monotonic() < deadline:
                worker.poll()
                os.killpg(worker.pid, 0)  # raises once the whole group is gone
                time.sleep(0.01)
    worker.wait()
    if worker.stdin:
        worker.stdin.close()
