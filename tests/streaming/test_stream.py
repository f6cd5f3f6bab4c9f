import json
import re
import signal
import subprocess
import sys
import time
import tracemalloc

import faery
import numpy as np
import pytest
from PIL import Image
from recordings import as_csv, heed_ctrl_c, random_events

import neurodeploy as nd
from neurodeploy.events.sources import capture_chunks
from neurodeploy.streaming.readout_file import ReadoutFile

EVENTS = random_events(2000, 70_000)
BACKENDS = ["sim", pytest.param("lava", marks=pytest.mark.slow)]
COMMAND = [sys.executable, "-m", "neurodeploy", "stream", "tracker.ndp"]


def batch(program, events=EVENTS):
    return program.run(program.frames(events)[None]).output[0]


def streamed(stream, chunks):
    return np.concatenate([*map(stream.push, chunks), stream.flush()])


def read_csv(text):
    header, *lines = text.splitlines()
    assert header == "t_us,output_0,output_1"
    table = np.loadtxt(lines, delimiter=",", ndmin=2)
    return table[:, 0], table[:, 1:].astype(np.float32)


@pytest.mark.parametrize("seed", range(40))
def test_however_it_is_chunked_a_stream_equals_the_batch_run(tracker, seed):
    rng = np.random.default_rng(seed)
    events = random_events(int(rng.integers(1, 3000)), int(rng.integers(1, 200_000)), seed=seed)
    events["t"][len(events) // 2 :] += rng.choice([0, 100_000])  # a gap
    events["t"][1:] -= 2500 * (rng.random(len(events) - 1) < rng.choice([0, 0.05]))  # late ones
    chunks = np.split(events, np.sort(rng.integers(len(events), size=rng.choice([0, 3, 300]))))
    np.testing.assert_array_equal(streamed(tracker.stream(), chunks), batch(tracker, events))


def test_frames_step_by_step_and_after_a_reset(tracker):
    stream, frames = tracker.stream(), tracker.frames(EVENTS)
    for _ in range(2):
        np.testing.assert_array_equal([stream.step(frame) for frame in frames], batch(tracker))
        stream.reset()
    assert np.ptp(batch(tracker))


def test_a_bad_frame_leaves_the_state_as_it_was(tracker):
    stream, frames = tracker.stream(), tracker.frames(EVENTS)
    stream.feed(frames[:9])
    for bad in frames[0] - 0.5, frames[0, 0], "frame":
        with pytest.raises(nd.NeurodeployError):
            stream.step(bad)
    np.testing.assert_array_equal(stream.feed(frames[9:]), batch(tracker)[9:])


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_accumulator_is_read_and_cleared_every_period(accumulator, backend):
    frames = accumulator.frames(EVENTS)
    samples = np.pad(frames, [(0, -len(frames) % 4), (0, 0), (0, 0), (0, 0)]).reshape(
        -1, 4, 2, 6, 8
    )
    with accumulator.stream(backend) as stream:
        found = streamed(stream, np.array_split(EVENTS, 9))
    np.testing.assert_array_equal(found, accumulator.run(samples).output[:, -1])
    assert np.ptp(found, axis=0).all()


def test_an_accumulators_readouts_have_the_time_of_their_last_bin(accumulator):
    stream, times = accumulator.stream(), []
    for chunk in np.array_split(EVENTS, 9):
        stream.push(chunk)
        times += stream.last.t_us.tolist()
    assert times == list(range(5_004_000, 5_070_001, 4000))


def test_a_broken_timestamp_is_refused_at_once(tracker):
    events = EVENTS.copy()
    events["t"][-1] = 10**15
    with pytest.raises(nd.NeurodeployError, match="Check the timestamps"):
        tracker.stream().push(events)


def test_memory_does_not_grow(tracker):
    stream, events, peaks = tracker.stream(), random_events(2000, 10**6, start_us=0), []
    stream.push(events)
    tracemalloc.start()
    for _ in range(40):
        events["t"] += 10**6
        stream.push(events)
        peaks.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert peaks[-1] - peaks[4] < 20_000


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_file_gives_a_row_for_each_bin(cli, files, tracker, backend):
    np.save("events.npy", EVENTS)
    summary = cli(f"stream tracker.ndp events.npy -o out.csv --json --backend {backend}").json
    times, outputs = read_csv((files / "out.csv").read_text())
    np.testing.assert_array_equal(outputs, batch(tracker))
    np.testing.assert_array_equal(times, 5_001_000 + 1000 * np.arange(71))
    assert (summary["events"], summary["steps"], summary["late_events"]) == (2000, 71, 0)
    assert 0 < summary["latency_p50_ms"] <= summary["latency_p99_ms"]


def test_json_lines_paced_in_real_time_and_drawn(cli, files, tracker, monkeypatch):
    np.save("events.npy", events := random_events(300, 400_000))
    naps, sleep = [], time.sleep
    monkeypatch.setattr(time, "sleep", lambda seconds: (naps.append(seconds), sleep(seconds)))
    done = cli("stream tracker.ndp events.npy --jsonl --realtime --render out.gif --json")
    rows = [json.loads(line)["output"] for line in done.out.splitlines()]
    np.testing.assert_array_equal(np.float32(rows), batch(tracker, events))
    assert json.loads(done.err[done.err.index("{") :])["real_time_factor"] < 1.02
    assert len(naps) == len(rows) - 1  # one for each bin that a later event closes
    with Image.open("out.gif") as film:
        assert film.n_frames >= 9 and film.size == (352, 264)


def test_a_cut_file_is_streamed_up_to_the_cut(cli, files, tracker):
    np.save(path := files / "events.npy", EVENTS)
    path.write_bytes(path.read_bytes()[:-3])
    assert "cut off" in cli("stream tracker.ndp events.npy -o out.csv", status=2).err
    found = read_csv((files / "out.csv").read_text())[1]
    np.testing.assert_array_equal(found, batch(tracker, EVENTS[:-1]))
    (files / "out.csv").write_text("complete")
    cli("stream tracker.ndp events.npy -o out.csv", status=2)
    assert (files / "out.csv").read_text() == "complete"


@pytest.mark.parametrize("end", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize("earlier", [False, True])
def test_a_file_that_is_ended_from_outside_fails_and_replaces_nothing(
    cli, files, monkeypatch, end, earlier
):
    np.save("events.npy", EVENTS)
    if earlier:
        cli("stream tracker.ndp events.npy -o out.csv")
    write, usual = ReadoutFile.write, signal.signal(signal.SIGINT, signal.default_int_handler)
    monkeypatch.setattr(ReadoutFile, "write", lambda *a: (write(*a), signal.raise_signal(end)))
    said = cli("stream tracker.ndp events.npy -o out.csv", status=130).err
    signal.signal(signal.SIGINT, usual)
    assert len(read_csv((files / "out.csv").read_text())[0]) == (71 if earlier else 32)
    assert ("left as it was" if earlier else "only the rows so far") in said
    assert not list(files.glob(".*"))


@pytest.mark.slow
def test_standard_input_is_answered_as_it_comes_and_ctrl_c_keeps_that(files, tracker):
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": files}
    out, deadline = files / "out.csv", time.monotonic() + 120
    with subprocess.Popen([*COMMAND, "-", "-o", out], preexec_fn=heed_ctrl_c, **pipes) as process:
        process.stdin.write(as_csv(EVENTS))
        process.stdin.flush()
        while not (out.exists() and out.read_text().count("\n") == 71):
            assert time.monotonic() < deadline and process.poll() is None
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0 and "Traceback" not in process.stderr.read()
    np.testing.assert_array_equal(read_csv(out.read_text())[1], batch(tracker)[:70])


@pytest.mark.slow
def test_udp_from_faery_on_loopback(files, tracker):
    events = np.empty(len(EVENTS), faery.EVENTS_DTYPE)
    for key in "txyp":
        events[key] = EVENTS[key]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": files}
    with subprocess.Popen([*COMMAND, "udp://0", "--idle", "1"], **pipes) as process:
        said = next(line for line in process.stderr if "Listening" in line)
        port = int(re.search(r"udp://127\.0\.0\.1:(\d+)", said)[1])
        faery.events_stream_from_array(events, (16, 12)).to_udp(("127.0.0.1", port))
        out, _ = process.communicate(timeout=60)
    np.testing.assert_array_equal(read_csv(out)[1], batch(tracker))


def test_the_camera_path_on_dv_processings_file_reader(tracker, tmp_path):
    dv = pytest.importorskip("dv_processing", exc_type=ImportError)  # It loads libatomic.
    store, path = dv.EventStore(), str(tmp_path / "camera.aedat4")
    for t, x, y, p in EVENTS.tolist():
        store.push_back(t, x, y, bool(p))
    writer = dv.io.MonoCameraWriter(path, dv.io.MonoCameraWriter.EventOnlyConfig("test", (16, 12)))
    writer.writeEvents(store)
    del writer
    chunks = capture_chunks(dv.io.MonoCameraRecording(path), idle_s=5)
    np.testing.assert_array_equal(streamed(tracker.stream(), chunks), batch(tracker))
    np.testing.assert_array_equal(nd.read_events(path), EVENTS)


@pytest.mark.parametrize("order", ["shuffled", "by polarity"])
def test_unsorted_events_are_refused_by_every_route(tracker, order):
    keys = np.random.default_rng(0).random(len(EVENTS)) if order == "shuffled" else EVENTS["p"]
    events = EVENTS[np.argsort(keys, kind="stable")]
    for route in tracker.frames, tracker.stream().push, lambda e: tracker.binning.frames(e, 10):
        with pytest.raises(nd.NeurodeployError, match="not in order of time"):
            route(events)
