"""A live stream drops and counts what a file would be refused for."""

import io
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
from recordings import as_csv, as_packet, heed_ctrl_c, random_events, sending

from neurodeploy.errors import NeurodeployError
from neurodeploy.events.arrays import EVENT, ReadOptions
from neurodeploy.events.live import Losses
from neurodeploy.events.text import read_lines
from neurodeploy.streaming import pacing


def at(*times):
    return [(t, 1, 1, 1) for t in times]


def nonzero(losses):
    return {kind: count for kind, count in losses.items() if count}


@pytest.fixture
def run(cli, echo, monkeypatch):
    """Streams rows, or bytes in their place, from a source. Gives the summary and the readouts."""
    echo.save("echo.ndp")

    def run(source, rows, header=b"t,x,y,p\n"):
        if source == "udp":
            with sending([row if type(row) is bytes else as_packet([row]) for row in rows]):
                done = cli("stream echo.ndp udp://0 --idle 0.05 -o out.csv --json")
        else:
            lines = [row if type(row) is bytes else b"%d,%d,%d,%d" % row for row in rows]
            text = io.BytesIO(header + b"\n".join(lines))
            monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(text))
            done = cli("stream echo.ndp - -o out.csv --json")
        return done.json, np.loadtxt("out.csv", delimiter=",", skiprows=1, ndmin=2)

    return run


STEADY = at(*range(0, 600_000, 1000))
# The rows, the steps that they make, and what is counted.
TROUBLE = {
    "restart": (at(5_000_000, 5_001_000, 0, 1000, 2000), 5, {"restarts": 1}),
    "leap": (at(0, 1000, 2**40, 2**40 + 1000), 4, {"restarts": 1}),
    "polarity": ([*at(0), (500, 1, 1, 7), *at(1000)], 2, {"bad_events": 1}),
    "outside": ([*at(0), (500, 9, 1, 1), *at(1000)], 2, {"bad_events": 1}),
    "endless time": (at(0, 1000, 2**63 + 5, 3000), 4, {"bad_events": 1}),
    "wild time": (at(0, 1000, 2**40, 3000), 4, {"wild_events": 1}),
    "two wild times": (at(0, 1000, 2**40, 2**41, 3000), 4, {"wild_events": 2}),
    "wild at first": (at(2**40, 0, 1000), 2, {"wild_events": 1}),
    "wild at last": (at(0, 1000, 60_000_000), 2, {"wild_events": 1}),
    "wild zero": (at(5_000_000, 5_001_000, 0, 5_002_000), 3, {"wild_events": 1}),
    "a minute ahead": ([*STEADY[:300], *at(60_000_000), *STEADY[300:]], 600, {"wild_events": 1}),
    "silences": (at(0, 300_000, 600_000, 900_000), 901, {}),
    "late": (at(0, 5000, 2000, 6000), 7, {}),
}


@pytest.mark.parametrize("source", ["udp", "-"])
@pytest.mark.parametrize("name", TROUBLE)
def test_trouble_is_counted_and_the_stream_goes_on(run, source, name):
    rows, steps, counts = TROUBLE[name]
    summary, readouts = run(source, rows)
    assert (len(readouts), summary["steps"], nonzero(summary["losses"])) == (steps, steps, counts)
    dropped = sum(counts.values()) - counts.get("restarts", 0)
    assert summary["events"] == len(rows) - dropped


@pytest.mark.parametrize("name", [name for name in TROUBLE if name != "endless time"])
def test_one_event_at_a_time_gives_the_same(echo, name):
    rows, steps, counts = TROUBLE[name]
    stream = echo.stream(live=True)
    found = [*(stream.push(np.array([row], EVENT)) for row in rows), stream.flush()]
    assert (sum(map(len, found)), stream.losses) == (steps, Losses(**counts))


@pytest.mark.parametrize("chunks", [1, 50])
def test_a_source_with_a_larger_sensor_is_refused_at_its_start(echo, chunks):
    events = np.array(at(*range(12_000)), EVENT)
    larger = events.copy()
    larger["x"][::3] = 9
    with pytest.raises(NeurodeployError, match="Give the real size"):
        [*map(echo.stream(live=True).push, np.split(larger, chunks))]
    larger["t"] += 12_000
    stream = echo.stream(live=True)
    [*map(stream.push, np.split(np.concatenate([events, larger]), chunks))]
    assert stream.losses.bad_events == 4000


@pytest.mark.parametrize("place", [0, 1, 2])
@pytest.mark.parametrize("bad", [b"hello", b"300000,1", b"1,2,3", b"\0\xff\x1b", b"0.5,1,1,1"])
@pytest.mark.parametrize("source, kind", [("udp", "bad_packets"), ("-", "bad_events")])
def test_a_bad_packet_or_row_is_dropped(run, source, kind, bad, place):
    rows = at(1000, 2000, 3000)
    summary, readouts = run(source, [*rows[: place + 1], bad, *rows[place + 1 :]])
    assert (readouts[:, 1 + 5].tolist(), nonzero(summary["losses"])) == ([1, 1, 1], {kind: 1})


def test_with_a_header_that_settles_all_the_first_rows_are_answered_at_once():
    pieces = iter([b"t_us,x,y,p\n", b"300000,1\n", b"5,1,1,1\n", b"6,1,1,1\n"])
    recording = read_lines(pieces, "a pipe", ReadOptions(), (losses := Losses()).drop)
    assert next(recording.chunks).tolist() == at(5) and losses.bad_events == 1
    assert list(pieces) == [b"6,1,1,1\n"]


def test_the_order_of_columns_is_found_in_spite_of_bad_rows(run):
    rows = [*at(5_000_000, 5_001_000), (5_001_500, 1, 1, 7), *at(0, 1000, 2000)]
    summary, readouts = run("-", rows, header=b"")
    assert (len(readouts), nonzero(summary["losses"])) == (5, {"bad_events": 1, "restarts": 1})


def test_a_whole_packet_from_another_time_is_dropped(run):
    stale = as_packet(at(*range(100)))
    summary, readouts = run("udp", [*at(5_000_000, 5_001_000), stale, *at(5_002_000)])
    assert (len(readouts), nonzero(summary["losses"])) == (3, {"wild_events": 100})


def test_a_long_run_after_a_restart_waits_for_no_more_events(echo):
    stream = echo.stream(live=True)
    stream.push(np.array(at(5_000_000, 5_001_000), EVENT))
    assert len(stream.push(np.array(at(*range(0, 1_100_001, 50_000)), EVENT))) == 1 + 1100


@pytest.mark.parametrize("count", [3000, 32_768, 70_000])
def test_of_a_burst_one_event_is_kept(run, count):
    summary, readouts = run("-", at(*[10] * count, 1000, *[2000] * count))
    assert nonzero(summary["losses"]) == {"burst_events": 2 * (count - 1)}
    assert readouts[:, 1 + 5].tolist() == [1, 1, 1]


@pytest.mark.parametrize("name", ["restart", "polarity", "outside", "wild time"])
def test_files_stay_strict(cli, echo, tmp_path, name):
    echo.save("echo.ndp")
    (tmp_path / "a.csv").write_text(as_csv(np.array(TROUBLE[name][0], EVENT)))
    cli("stream echo.ndp a.csv", status=2)


@pytest.mark.parametrize("which", ["tracker", "accumulator"])
def test_after_a_restart_the_network_starts_from_rest(request, which):
    program, first, second = request.getfixturevalue(which), random_events(), random_events(seed=1)
    second["t"] -= 4_000_000

    def streamed(*chunks):
        stream = program.stream(live=True)
        return np.concatenate([*map(stream.push, chunks), stream.flush()])

    apart = np.concatenate([streamed(first), streamed(second)])
    np.testing.assert_array_equal(streamed(*np.array_split(np.append(first, second), 7)), apart)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts a socket's drops")
def test_what_a_full_socket_dropped_is_reported(cli, echo):
    echo.save("echo.ndp")
    with sending([as_packet(at(*range(1000)))] * 4000):
        done = cli("stream echo.ndp udp://0 --idle 0.05 -o out.csv")
    lost, taken = (
        int(re.search(pattern, done.out)[1].replace(",", ""))
        for pattern in (r"full socket: ([\d,]+)", r"events +([\d,]+)")
    )
    assert lost > 0 and taken == 1000 * (4000 - lost)
    assert "socket was full" in done.err and "no sequence number" in done.err


def test_a_stream_that_falls_behind_says_so(echo, monkeypatch, caplog):
    monkeypatch.setattr(pacing, "BEHIND_S", 0.02)
    runner = pacing.Runner(echo.stream(live=True))
    for _ in runner.run(iter(np.split(np.array(STEADY[:8], EVENT), 4))):
        time.sleep(0.02)  # a slow reader of the readouts
    assert caplog.text.count("behind its source") == 1 and runner.summary().behind_s > 0.05


def test_standard_input_that_goes_silent_ends_after_idle(cli, echo, monkeypatch):
    echo.save("echo.ndp")
    reading, writing = os.pipe()
    with open(reading) as source, open(writing, "w") as sender:
        print("t,x,y,p\n0,1,1,1\n2000,1,1,1", file=sender, flush=True)
        monkeypatch.setattr(sys, "stdin", source)
        assert cli("stream echo.ndp - --idle 0.05 -o out.csv --json").json["steps"] == 3


@pytest.mark.parametrize("line", ["a.csv --idle 1", "- --realtime", "udp://0 --time-unit s"])
def test_an_option_that_the_source_does_not_take_is_refused(cli, echo, line):
    echo.save("echo.ndp")
    assert f"Drop {line.split()[1]}" in cli(f"stream echo.ndp {line}", status=2).err


@pytest.mark.slow
def test_ten_minutes_over_udp_with_bad_packets_and_two_restarts(echo, tmp_path):
    echo.save(tmp_path / "echo.ndp")
    command = [sys.executable, "-m", "neurodeploy", "stream", "echo.ndp", "udp://0"]
    command += ["--json", "--idle", "60"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "cwd": tmp_path}
    rng, injected, sizes, rows = np.random.default_rng(0), Losses(restarts=2, lost_packets=0), [], 0
    with (
        subprocess.Popen(command, preexec_fn=heed_ctrl_c, **pipes) as process,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
    ):
        try:
            said = next(line for line in process.stderr if b"Listening" in line)
            udp.connect(("127.0.0.1", int(said.rpartition(b":")[2])))
            process_info, header = psutil.Process(process.pid), None
            for second in range(600):
                for start in range(second % 200 * 10**6, (second % 200 + 1) * 10**6, 10_000):
                    times = range(start, start + 10_000, 1000)
                    udp.send(as_packet((t, t // 1000 % 4, 0, 1) for t in times))
                    if rng.random() < 0.01 and start % 10**6 < 990_000:
                        kind, count, packet = [
                            ("bad_packets", 1, rng.bytes(13 * 5 + 3)),
                            ("bad_events", 2, as_packet([(start, 9, 0, 1), (start, 0, 0, 7)])),
                            ("wild_events", 3, as_packet(at(*[start + 2**40] * 3))),
                        ][rng.integers(3)]
                        udp.send(packet)
                        injected.add(kind, count, "")
                # Keep at most two seconds ahead, so that no socket is too small.
                header = header or process.stdout.readline()
                while rows < (1000 * second - 1 if second < 599 else 599_999):
                    lit = b"".join(b",%d" % (each == rows % 4) for each in range(4))
                    assert process.stdout.readline().startswith(
                        b"%d%s" % ((rows % 200_000 + 1) * 1000, lit)
                    )
                    rows += 1
                sizes += [process_info.memory_info().rss] if second % 60 == 59 else []
        finally:
            process.send_signal(signal.SIGINT)
        said = process.stderr.read()
    summary = json.loads(said[said.index(b"{") :])
    assert (process.returncode, summary["events"], summary["steps"]) == (0, 600_000, 599_999)
    assert nonzero(summary["losses"]) == nonzero(vars(injected)) and injected.wild_events > 300
    assert sizes[-1] - sizes[0] < 2**21
