"""Through its serial port, from raw events to readouts, the wrapper does what a stream does."""

import runpy
from dataclasses import replace

import fpga_board
import numpy as np
import pytest
from devices import (
    binned_program,
    streamed,
    troubled_events,
    with_input,
    with_output,
    with_settings,
)
from recordings import as_csv, random_events

from neurodeploy.target import load_target

pytestmark = pytest.mark.usefixtures("verilator")


def on(target, program, **binning):
    program = with_settings(program, binning=replace(program.binning, **binning))
    return replace(program, target=load_target(target))


def assert_streams_alike(program, device, events, sensor=(16, 12), live=False):
    stream, times, values = streamed(program, events, sensor, live)
    device.reset()
    t_us, raw = fpga_board.streamed(device, events, *sensor)
    np.testing.assert_array_equal(t_us, times)
    ours = program.integers.outputs[0].in_model_units(np.array([raw]))[0]
    np.testing.assert_array_equal(ours, values)
    assert len(np.unique(raw, axis=0)) > 2
    return stream.losses


def assert_takes_any_recording(program, device):
    late = random_events(start_us=1_778_673_163_573_750)
    late["t"][100::50] -= 2500
    assert_streams_alike(program, device, late)
    small = random_events(sensor=(3, 2), start_us=-12_345)
    assert_streams_alike(program, device, small, (3, 2), live=True)
    losses = assert_streams_alike(program, device, troubled_events(2**53), live=True)
    assert device.dropped == losses.bad_events + losses.wild_events + losses.burst_events
    assert losses.wild_events > 3 and losses.restarts > 3


PROGRAMS = {
    "counts": lambda p: on("ice40-up5k", with_input(p, limit=5)),
    "samples": lambda p: on(
        "ecp5-85f",
        with_output(with_settings(p, steps=5), answer="last"),
        binary=True,
        polarity="on",
    ),
    "each step": lambda p: on(
        "loihi2",
        with_settings(p, steps=7, fixed_steps=True),
        frame=(1, 12, 8),
        polarity="off",
        bin_us=777,
    ),
    "scaled up": lambda p: on("ecp5-85f", with_input(p, scale=4.0)),
    "scaled down": lambda p: on("ecp5-85f", with_input(p, scale=0.5), bin_us=4000),
}
MARKS = dict.fromkeys(["counts", "samples"], pytest.mark.slow)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=MARKS.get(name, pytest.mark.hardware)) for name in PROGRAMS]
)
def test_raw_events(name, tmp_path):
    program = PROGRAMS[name](binned_program())
    program.export("verilog", tmp_path)
    assert fpga_board.make(tmp_path, "lint") == ""
    with fpga_board.board(tmp_path) as device:
        assert device.selftest()
        assert_takes_any_recording(program, device)


@pytest.mark.hardware
def test_the_hosts_clock_closes_the_bins_of_a_silent_sensor(tmp_path):
    binned_program().export("verilog", tmp_path, sample_steps=5)
    host = runpy.run_path(str(tmp_path / "host.py"))
    with fpga_board.board(tmp_path) as device:

        def times(kind, t_us):
            return [t for t, _ in device.ask(device.timed(host[kind], t_us))]

        assert times("UNTIL", 9000) == times("ON", 1500) == []
        assert times("UNTIL", 3999) == [2000, 3000]
        assert times("UNTIL", 100) == []
        assert times("UNTIL", 3_600_000_000) == [4000, 5000, 6000]  # the rest of the sample
        assert times("ON", 3_600_002_000) == []
        assert times("UNTIL", 3_600_003_000) == [3_600_003_000]
        with pytest.raises(ValueError, match="outside the network's range"):
            device.step({96: 1})


def test_the_host_reads_events_as_people_save_them(tmp_path):
    binned_program().export("verilog", tmp_path)
    read, events = runpy.run_path(str(tmp_path / "host.py"))["read_events"], random_events(20)
    text, path = as_csv(events), tmp_path / "events.csv"
    for saved in text, "\ufeff" + text.replace("\n", "\r\n") + "\r\n", text.replace(",", "; ")[11:]:
        path.write_bytes(saved.encode())
        assert list(read(path)) == [list(each) for each in events[[*"txyp"]].tolist()]
    path.write_text(text.replace("t,x,y,p", "x,y,t,p"))
    with pytest.raises(ValueError, match=r"Line 1 .* t_us,x,y,p"):
        list(read(path))
