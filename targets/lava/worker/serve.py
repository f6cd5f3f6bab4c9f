"""Runs a network for the host: `serve.py KIND FILE STEPS PERIOD FRAMES_FD OUTPUT_FD...`.

Lava processes read input frames from one pipe and write each output to another, as int32, so the
network runs whenever it has input. It is stopped from outside, by a signal to its process group.
"""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
import traceback
from typing import Any

import host
import network
from lava.magma.core.process.variable import Var
from lava.magma.core.run_conditions import RunSteps


def stop_with_host() -> None:
    """Stops when standard input closes, which the host holds open for as long as it lives."""
    os.read(0, 1)
    os.killpg(0, signal.SIGTERM)


def report_first_failure(runtime: Any) -> None:
    """Reports a process that dies, for which Lava itself would wait forever."""
    actors = runtime._messaging_infrastructure.actors
    while all(actor.is_alive() for actor in actors):
        time.sleep(0.05)
    time.sleep(0.5)  # the first to end may only have heard of another's exception
    raised = [actor.exception[1] for actor in actors if actor.exception]
    statuses = [actor.exitcode for actor in actors if not actor.is_alive()]
    print(
        raised[0] if raised else f"Its processes ended with {statuses}.",
        file=sys.stderr,
        flush=True,
    )
    os._exit(1)


def main(kind: str, path: str, steps: str, period: str, frames: str, *outputs: str) -> None:
    threading.Thread(target=stop_with_host, daemon=True).start()
    sys.path.append(os.path.dirname(path))  # The host has put arithmetic.py there.
    if kind == "netx":
        import netx

        net = netx.Loaded(path, int(period))
    else:
        net = network.Network(path=path, steps=int(steps), period=int(period))
    source = host.Frames(size=net.inp.size, file=int(frames))
    network.connect(source.s_out, net.inp)
    models: dict[Any, type] = {source: host.FramesModel}
    for each, pipe in zip(net.signals, outputs, strict=True):
        at = each["at"]
        port = host.tap(at, models, each["shift"]) if isinstance(at, Var) else at
        host.record(port, models, int(pipe))
    source.run(
        RunSteps(network.FOREVER, blocking=False),
        network.run_config(net, models=models),
        compile_config={"pypy_channel_size": 4},  # the default reserves gigabytes
    )
    report_first_failure(source.runtime)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except Exception:  # a normal exit would wait for Lava's processes
        traceback.print_exc()
        os._exit(1)
