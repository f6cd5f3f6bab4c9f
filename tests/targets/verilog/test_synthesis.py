"""The exports reach bitstreams that meet timing, and the iCE40's netlist still computes right."""

from dataclasses import replace

import fpga
import fpga_board
import numpy as np
import pytest
from devices import binned_program, streamed, with_settings
from random_graphs import random_program, watched
from recordings import random_events
from stock_graphs import as_program

from neurodeploy.sim import reference
from neurodeploy.target import load_target

pytestmark = pytest.mark.hardware
UP5K = load_target("ice40-up5k")


@pytest.mark.parametrize("spiking", [False, True])
def test_the_dense_network_on_the_up5k(spiking, tmp_path):
    row = fpga.dense_on("ice40-up5k", spiking, tmp_path)
    assert row["cycles"] <= 700 and row["ICESTORM_LC"] <= 2500 and row["MHz"] >= 36


def test_the_dense_network_on_the_ecp5(tmp_path):
    row = fpga.dense_on("ecp5-85f", True, tmp_path)
    assert row["cycles"] <= 250 and row["MHz"] >= 90


def built(program, folder, *options):
    """Also checks that the export's estimates are not below what the tools then take."""
    program.export("verilog", folder)
    used = fpga_board.bitstream(folder, "MHZ=24", *options)
    needs = UP5K.costs(program.integers, 8, program.settings, UP5K.limits)
    assert 0.7 * needs["cells"] <= used["ICESTORM_LC"] <= needs["cells"]
    assert used["ICESTORM_RAM"] <= needs["block_rams"]
    assert used["ICESTORM_DSP"] <= needs["multipliers"]


def test_the_netlist_takes_raw_events(tmp_path):
    program, events = (
        replace(with_settings(binned_program(), steps=7), target=UP5K),
        random_events(200),
    )
    built(program, tmp_path)
    with fpga_board.board(tmp_path, netlist=True) as device:
        t_us, raw = fpga_board.streamed(device, events)
    _, times, values = streamed(program, events, None, False)
    np.testing.assert_array_equal(t_us, times)
    np.testing.assert_array_equal(
        program.integers.outputs[0].in_model_units(np.array([raw]))[0], values
    )


@pytest.mark.parametrize("seed", [20, 37, 123, 157])
def test_the_netlist_of_a_random_graph(seed, tmp_path):
    """The seeds give graphs that fit the part. Two have coupled neurons, and two signed input."""
    graph, x = random_program(seed, layers=3, wide=4, modern=seed % 2 == 1)
    built(as_program(graph, target="ice40-up5k"), tmp_path, "ALL_OUTPUTS=1")
    trace = reference.run(graph, x[:1, :8], watched(graph))
    assert trace.overflows.wraps or trace.overflows.saturations
    with fpga_board.board(tmp_path, netlist=True) as device:
        found = [device.step({i: v for i, v in enumerate(row) if v}) for row in x[0, :8].tolist()]
    np.testing.assert_array_equal(found, np.concatenate(trace.signals, axis=2)[0])
