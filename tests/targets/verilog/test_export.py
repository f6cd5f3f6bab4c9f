"""The folder, the targets and the back end, as a user meets them."""

import re
import socket
import subprocess
import sys
from dataclasses import replace

import fpga_board
import numpy as np
import pytest
import torch
from devices import binned_program, streamed
from recordings import as_csv, random_events
from snn_models import leaky, lively
from stock_graphs import as_program
from torch import nn

import neurodeploy as nd
from neurodeploy.ir import Dense, Graph, Input, Output, Projection, Sum
from neurodeploy.target import load_target


def dense(*sizes):
    torch.manual_seed(0)
    layers = [nn.Linear(sizes[0], sizes[1]), leaky(0.9), nn.Linear(sizes[1], sizes[2])]
    return lively(nn.Sequential(*layers)), torch.zeros(1, sizes[0])


@pytest.mark.slow
def test_the_back_end_runs_validates_and_streams(verilator, tracker, files, cli):
    x = tracker.frames(events := random_events(300))[None]
    np.testing.assert_array_equal(tracker.run(x, "verilog").raw, tracker.run(x).raw)
    both = np.concatenate([x, x[:, ::-1]])
    assert nd.validate(tracker, both, backend="verilog").backend.identical
    (files / "events.csv").write_text(as_csv(events))
    ours, theirs = (
        cli("stream tracker.ndp events.csv --sample-steps 7 --backend", each).out
        for each in ("sim", "verilog")
    )
    assert ours == theirs and len(set(ours.splitlines())) > 5


def test_exporting_needs_no_tool_and_the_back_end_names_its_own(tracker, files, cli, monkeypatch):
    monkeypatch.setenv("PATH", "")
    said = cli("export tracker.ndp --format verilog -o rtl").out
    assert re.search(r"about [\d,]+ cycles", said) and "bytes of weights" in said
    doctor = " ".join(cli("doctor").out.split())
    assert "no verilator" in doctor and "no nextpnr-ice40" in doctor
    with pytest.raises(nd.NeurodeployError, match=r"needs Verilator.*apt-get install verilator"):
        replace(tracker, integers=replace(tracker.integers)).run(
            tracker.frames(random_events())[None], "verilog"
        )


@pytest.mark.slow
def test_a_named_folder_tests_itself_and_states_its_cycles(verilator, tmp_path):
    program = nd.compile(*dense(300, 40, 10), target="ice40-up5k")
    notes = program.export("verilog", tmp_path, name="Net_2")
    assert not any("network_" in path.read_text() for path in tmp_path.iterdir())
    assert "Every output is the simulator's" in fpga_board.make(tmp_path, "lint", "test")

    (tmp_path / "quiet").write_text("#\n2 0 0\n1 0 0\n")
    command = ["obj_dir/VNet_2_bench", "+beats=quiet", "+steps=found", "+cycles"]
    subprocess.run(command, cwd=tmp_path, check=True)
    stated = int(re.search(r"(\d+) if none", notes[0])[1])
    assert int((tmp_path / "found").read_text().split()[0]) == pytest.approx(stated, rel=0.2)

    weights = tmp_path / "Net_2_weights.hex"
    weights.write_text(weights.read_text().replace("1", "7"))
    with pytest.raises(RuntimeError, match="differ"):
        fpga_board.make(tmp_path, "test")


@pytest.mark.parametrize("name", ["module", "Top", "2net", "a b", "a;b", "", 7])
def test_a_name_that_verilog_cannot_take_is_refused(tracker, name, tmp_path):
    with pytest.raises(nd.NeurodeployError, match="--name is"):
        tracker.export("verilog", tmp_path, name=name)
    assert not list(tmp_path.iterdir())


def test_a_layers_name_stays_a_comment(verilator, tmp_path):
    name = 'verilator x\nendmodule */ `define \\ (.*); "\u00e9'
    total = Sum(name, (2,), (Projection("input", Dense(np.ones((2, 3), np.int8))),))
    graph = Graph((Input("input", (3,), 1), total), (Output(name, (2,)),))
    as_program(graph, target="ecp5-85f").export("verilog", tmp_path)
    assert fpga_board.make(tmp_path, "lint") == ""


def test_only_our_own_files_are_replaced(tracker, tmp_path):
    for _ in range(2):
        tracker.export("verilog", tmp_path)
    (tmp_path / "host.py").write_text("mine")
    with pytest.raises(nd.NeurodeployError, match=r"its own host\.py"):
        tracker.export("verilog", tmp_path)
    assert (tmp_path / "host.py").read_text() == "mine"


@pytest.mark.parametrize(
    "target, lacking", [("ice40-up5k", "single-port RAM"), ("ecp5-85f", "block RAMs")]
)
def test_what_does_not_fit_is_refused(target, lacking):
    with pytest.raises(nd.NeurodeployError, match=f"{lacking}, and {target} has(?s:.*)finetune"):
        nd.compile(*dense(1000, 520, 10), target=target)


def test_a_program_for_another_target_is_exported_whatever_its_size(tmp_path):
    notes = nd.compile(*dense(1000, 520, 10)).export("verilog", tmp_path)
    assert any("block RAMs, and ecp5-85f has 208" in note for note in notes)


@pytest.mark.slow
def test_finetune_makes_it_fit(tmp_path):
    x = np.float32(np.random.default_rng(0).random((64, 8, 900)) < 0.05)
    fitted = nd.finetune(nd.compile(*dense(900, 160, 4)), x, target="ice40-up5k", epochs=1)
    assert any("bytes of single-port RAM, where it took" in note for note in fitted.notes)
    fitted.save(tmp_path / "fitted.ndp")
    assert nd.load(tmp_path / "fitted.ndp").target == load_target("ice40-up5k")
    assert "must be loaded" in " ".join(fitted.export("verilog", tmp_path))


def test_the_lanes_follow_the_weights_and_the_layers(tmp_path):
    def lanes(sizes, **options):
        notes = nd.compile(*dense(*sizes), **options).export("verilog", tmp_path)
        return int(re.search(r"reads (\d+) weights", notes[0])[1])

    assert lanes((50, 40, 4), target="ecp5-85f") == 32
    assert lanes((50, 7, 4), target="ecp5-85f") == 8
    assert lanes((50, 40, 4), target="ice40-up5k") == 8
    (profile := tmp_path / "wide.toml").write_text('base = "ice40-up5k"\nweight_bits = 16')
    assert lanes((50, 40, 4), target=profile) == 4


@pytest.mark.parametrize(
    "line", ["lanes = 3", "clock_mhz = 50", 'kit = "other"', "cells = 0", "block_shapes = [[1]]"]
)
def test_a_bad_profile_names_its_figure(line, tmp_path):
    (tmp_path / "part.toml").write_text(f'base = "ecp5-85f"\n{line}')
    with pytest.raises(nd.NeurodeployError, match=line.split()[0]):
        load_target(tmp_path / "part.toml")


@pytest.mark.hardware
def test_the_hosts_command_line_through_pyserial(tmp_path):
    """A socket on this machine stands in for the cable, with the simulated board at its end."""
    program, events = binned_program(), random_events(60)
    program.export("verilog", tmp_path)
    (tmp_path / "events.csv").write_text(as_csv(events))
    with fpga_board.board(tmp_path) as device, socket.create_server(("127.0.0.1", 0)) as server:
        port = f"socket://127.0.0.1:{server.getsockname()[1]}"
        command = [sys.executable, "host.py", port, "events.csv"]
        with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as host:
            with server.accept()[0] as cable, cable.makefile("rwb") as line:
                while sent := line.read(7):
                    device.line.write(sent)
                    while (
                        sent[0] == 1 and line.write(reply := device.line.read(5)) and reply[0] != 5
                    ):
                        pass  # SYNC is answered up to DONE.
                    line.flush()
            printed = np.loadtxt(host.stdout, delimiter=",")
    _, times, values = streamed(program, events, None, False)
    assert host.returncode == 0 and printed[:, 0].tolist() == times.tolist()
    np.testing.assert_allclose(printed[:, 1:], values, rtol=1e-6)
