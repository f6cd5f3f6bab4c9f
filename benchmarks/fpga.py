"""The figures of docs/verilog.md. No board is run.

    python benchmarks/fpga.py DATA_FOLDER RUNS [dense] [regressor] [localizer]

Cycles are counted under Verilator, and cells and clock rates are nextpnr's, from one seed. RUNS
keeps the fitted programs, so a second run need not fit them again.
"""

import logging
import sys
from pathlib import Path
from typing import Any

import fitting
import fpga_board as board
import numpy as np
import snntorch as snn
import torch
from microcontroller import firing, leaky, random_frames
from timing import print_header, print_row
from torch import nn

import neurodeploy as nd
from neurodeploy.ir import Array
from neurodeploy.models.generators import BALL_SENSOR

TARGETS = "ice40-up5k", "ecp5-85f"
PARTS = "cycles a step", "worst", "cells", "block RAMs", "multipliers", "MHz"


def measured(program: nd.Program, x: Array, folder: Path) -> dict[str, float]:
    """Checks the core's integers for samples, and builds its bitstream."""
    program.export("verilog", folder)
    cycles, raw = board.cycles(folder, x.reshape(*x.shape[:2], -1).astype(int))
    np.testing.assert_array_equal(raw, program.run(x).raw.reshape(raw.shape))
    return {"cycles": cycles.mean(), "worst": cycles.max()} | board.bitstream(folder)


def cells(row: dict[str, float]) -> list[str]:
    names = ["cycles", "worst", "ICESTORM_LC", "TRELLIS_COMB", "ICESTORM_RAM", "DP16KD"]
    names += ["ICESTORM_DSP", "MULT18X18D", "MHz"]
    return [f"{row[name]:,.0f}" for name in names if name in row]


def dense_on(target: str, spiking: bool, folder: Path) -> dict[str, Any]:
    """700-128-20 of snnTorch's default Leaky, whose output layer is linear or `spiking`."""
    torch.manual_seed(0)
    last = [snn.Leaky(0.9, init_hidden=True, output=True)] * spiking
    model = nn.Sequential(nn.Linear(700, 128), leaky(), nn.Linear(128, 20), *last)
    with torch.no_grad():  # so that sparse input makes it fire
        model[0].weight -= model[0].weight.mean(dim=1, keepdim=True)
        model[0].bias += 0.12
    program = nd.compile(model, torch.zeros(1, 700), target=target)
    x = random_frames(200, (700,), 0.05)
    return {"firing": firing(program, x), **measured(program, x[None], folder)}


def dense(data: Path, runs: Path) -> None:
    print_header("target", "output", "firing", *PARTS)
    for target in TARGETS:
        for spiking, output in enumerate(["linear", "Leaky"]):
            row = dense_on(target, bool(spiking), runs / f"dense-{target}-{output}")
            print_row(target, output, row["firing"], *cells(row))


def fitted(name: str, program: nd.Program, x: Any, target: str, runs: Path) -> nd.Program:
    if not (path := runs / f"{name}-{target}.ndp").exists():
        fitting.fit(program, x, target=target)[0].save(path)
    return nd.load(path)


def check_readouts(program: nd.Program, events: Array, folder: Path, netlist: bool = False) -> None:
    """Sends raw events over the serial port, and compares the readouts with a stream's."""
    stream = program.stream(sensor=BALL_SENSOR)
    expected = np.concatenate([stream.push(events), stream.flush()])
    with board.board(folder, netlist) as device:
        _, raw = board.streamed(device, events, *BALL_SENSOR)
    found = program.integers.outputs[0].in_model_units(np.array([raw]))[0]
    np.testing.assert_array_equal(found, expected)
    print(f"<!-- {len(events):,} events gave the stream's {len(raw):,} readouts. -->")


def regressor(data: Path, runs: Path) -> None:
    seen, unseen = fitting.ball_recordings(data)
    program = nd.compile("regressor")

    def error(program: nd.Program) -> str:
        return f"{np.mean([fitting.ball_error(program, each) for each in unseen.values()]):.4f}"

    print_header("target", "RMSE before", "after", *PARTS)
    for target in TARGETS:
        small, folder = (
            fitted("regressor", program, seen, target, runs),
            runs / f"regressor-{target}",
        )
        events = np.asarray(next(iter(unseen.values())))
        row = measured(small, small.frames(events)[None], folder)
        print_row(target, error(program), error(small), *cells(row))
        check_readouts(small, events, folder)


def localizer(data: Path, runs: Path) -> None:
    program, training, testing = fitting.shipped("localizer", 4000)
    small, folder = fitted("localizer", program, training, TARGETS[1], runs), runs / "localizer"
    row = measured(small, fitting.data_for(small, testing).limited(20).whole()[0], folder)
    print_header("target", "mIoU before", "after", *PARTS)
    print_row(TARGETS[1], *(fitting.score(each, testing) for each in (program, small)), *cells(row))
    check_readouts(
        small, np.asarray(nd.read_events(data / "events/ball_dvxplorer/events.h5")), folder
    )


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    Path(sys.argv[2]).mkdir(parents=True, exist_ok=True)
    for part in sys.argv[3:] or ["dense", "regressor", "localizer"]:
        globals()[part](Path(sys.argv[1]), Path(sys.argv[2]))
