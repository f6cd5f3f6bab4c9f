"""A simulated board for the Verilog export's host.py, and what `make bitstream` reports."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from neurodeploy.ir import Array
from neurodeploy.targets.verilog.bench import RESET, beats, build

LINE = Path(__file__).with_name("fpga_line.v")


class Line:
    """The serial line of fpga_line.v, with the methods of pyserial's."""

    def __init__(self, process: "subprocess.Popen[str]") -> None:
        assert process.stdin and process.stdout
        self.sent, self.replies = process.stdin, process.stdout

    def write(self, data: bytes) -> None:
        self.sent.write("".join(f"{byte}\n" for byte in data))

    def read(self, count: int) -> bytes:
        print(-count, file=self.sent, flush=True)
        return bytes(map(int, self.replies.readline().split()))


def make(folder: Path, *words: str) -> str:
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["make", "-s", *words], cwd=folder, env=os.environ | {"PATH": path}, capture_output=True
    )
    if done.returncode:
        raise RuntimeError((done.stdout + done.stderr).decode()[-3000:])
    return done.stdout.decode()


def bitstream(folder: Path, *options: str) -> dict[str, float]:
    """Builds it, which fails unless it meets timing. Returns nextpnr's counts and its MHz."""
    report = make(folder, "bitstream", *options)
    found = {name: float(count) for name, count in re.findall(r"(\w+): +(\d+)/", report)}
    return found | {"MHz": float(re.findall(r"([\d.]+) MHz \(PASS", report)[-1])}


@contextmanager
def board(folder: Path, netlist: bool = False) -> Iterator[Any]:
    """Yields host.py's device on the wrapper's source, or on the iCE40 netlist of the bitstream."""
    sources = ["-DCYCLES=4", "network.v", "network_device.v"]
    if netlist:
        script = "read_json top.json; write_verilog -noattr netlist.v"
        subprocess.run(["yosys", "-q", "-p", script], cwd=folder, check=True)
        text = (folder / "netlist.v").read_text()
        (folder / "netlist.v").write_text(text.replace("SB_PLL40_PAD", "direct_clock"))
        cells = Path(str(shutil.which("yosys"))).resolve().parents[1] / "share/yosys/ice40"
        mhz = float(re.findall(r"PASS at ([\d.]+)", (folder / "nextpnr.log").read_text())[-1])
        sources = [
            f"-DCYCLES={round(mhz / 3)}",
            "-DNETLIST",
            "-DNO_ICE40_DEFAULT_ASSIGNMENTS",
            "-Wno-fatal",
        ]
        sources += ["--timescale", "1ps/1ps", "netlist.v", str(cells / "cells_sim.v")]
    program = build(folder, "line", [*sources, str(LINE)])
    pipe = subprocess.PIPE
    with subprocess.Popen([program], cwd=folder, stdin=pipe, stdout=pipe, text=True) as process:
        yield runpy.run_path(str(folder / "host.py"))["Device"](Line(process))


def cycles(folder: Path, x: Array) -> tuple[Array, Array]:
    """Returns each step's cycles and outputs, for samples (samples, steps, size) of integers."""
    files = ["--Mdir", "first", "-GALL_OUTPUTS=0", "network.v", "network_bench.v"]
    build(folder, "network_bench", files)
    given = "".join(RESET + "".join(map(beats, sample)) for sample in x)
    (folder / "given.txt").write_text(f"#\n{given}")
    command = ["first/Vnetwork_bench", "+beats=given.txt", "+steps=found.txt", "+cycles"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    found = np.loadtxt(folder / "found.txt", np.int64, ndmin=2).reshape(*x.shape[:2], -1)
    return found[..., 0], found[..., 1:]


def streamed(device: Any, events: Array, *sensor: int) -> tuple[list[int], list[list[int]]]:
    """Returns the times and the integers of a recording's readouts."""
    readouts = list(device.stream(events[["t", "x", "y", "p"]].tolist(), *sensor))
    return [t_us for t_us, _ in readouts], [raw for _, raw in readouts]
