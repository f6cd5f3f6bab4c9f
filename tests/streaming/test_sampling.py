"""One rule says when a sample starts from rest and when it is read, on every route."""

import json
import re
from dataclasses import replace

import microcontroller_board as board
import numpy as np
import onnxruntime
import pytest
import torch
from c_tools import build_and_run, need
from recordings import random_events
from snn_models import leaky, lively
from torch import nn

import neurodeploy as nd
from neurodeploy.events.arrays import EVENT
from neurodeploy.ir import Host

STEPS = 12


@pytest.fixture(scope="module")
def counter():
    """A classifier whose neurons never leak, so that each sample would spoil the next."""
    torch.manual_seed(0)
    first, second = nn.Linear(96, 32, bias=False), nn.Linear(32, 4, bias=False)
    second.weight.data -= second.weight.mean(1, keepdim=True) - 0.01  # so that each class fires
    model = nn.Sequential(nn.Flatten(), first, leaky(1.0), second, leaky(1.0))
    options = {"bin": "1ms", "sensor": "16x12", "steps": STEPS, "target": "loihi2-stock"}
    return nd.compile(lively(model), torch.zeros(1, 2, 6, 8), **options)


def changed(program, output=None, **settings):
    outputs = (replace(program.integers.outputs[0], **output or {}),)
    graph = replace(program.integers, outputs=outputs)
    return replace(program, integers=graph, settings=replace(program.settings, **settings))


def back_to_back(recordings, steps, start_us):
    """Each recording as `validate` takes it: `steps` bins of 1 ms from that of its first event."""
    parts = [np.array(each) for each in recordings]
    for index, part in enumerate(parts):
        part["t"] -= part["t"][0] // 1000 * 1000
        parts[index] = part = part[part["t"] < 1000 * steps]
        part["t"] += start_us + 1000 * steps * index
    return np.concatenate(parts)


def streamed(program, events, **options):
    """The times and the values of all the readouts."""
    with program.stream(**options) as stream:
        parts = [each for chunk in np.array_split(events, 7) for each in stream.read(chunk)]
        parts += stream.finish()
    return np.concatenate([p.t_us for p in parts]), np.concatenate([p.outputs[0] for p in parts])


def on_device(program, events, folder, *flags, **options):
    """The same from the C export, and its restarts."""
    program.export("c", folder, **options)
    board.write_recording(folder, events, program.binning.sensor)
    build_and_run(folder, "gcc", board.FIRMWARE / "recording.c", *flags)
    t_us, raw, counts = board.read_readouts(folder)
    return t_us, program.integers.outputs[0].in_model_units(raw[None])[0], counts[2]


def by_command(cli, program, events, options=""):
    program.save("a.ndp")
    np.save("a.npy", events)
    said = cli(f"stream a.ndp a.npy -o a.csv {options}").out
    return np.loadtxt("a.csv", "f4", delimiter=",", skiprows=1)[:, 1:], said


@pytest.mark.parametrize(
    "output, settings, steps, every",
    [
        ({}, {}, STEPS, 1),
        ({}, {"metric": "accuracy"}, STEPS, 1),
        ({}, {"metric": "miou"}, STEPS, 1),
        ({"answer": "last"}, {"metric": "rmse"}, STEPS, STEPS),
        ({}, {"metric": "rmse", "fixed_steps": True}, STEPS, 1),
        ({}, {"metric": "rmse"}, 0, 1),
        ({"value_names": ("x", "y", "vx", "vy")}, {}, 0, 1),
        ({"answer": "last"}, {"steps": None}, 0, 1),
    ],
    ids=str,
)
def test_every_route_chooses_alike_and_says_so(counter, output, settings, steps, every, cli):
    program = changed(counter, output, **settings)
    events = random_events(300, 3 * 1000 * STEPS - 2500)
    rows, said = by_command(cli, program, events)
    cli("simulate a.ndp a.npy -o out.npz")
    batch = np.load("out.npz")["output"]
    assert batch.shape[:2] == ((3, STEPS) if steps else (1, 34)) and np.ptp(batch)
    np.testing.assert_array_equal(rows, batch.reshape(-1, 4)[every - 1 :: every])
    wanted = f"from rest every (16 steps: )?{steps} " if steps else "It never restarts"
    for format in "c", "lava", "netx", "onnx --step":
        assert re.search(wanted, cli(f"export a.ndp --format {format} -o {format[:4]}").out)
    assert re.search(wanted, said)


@pytest.mark.parametrize("steps", [None, 5, 0])
@pytest.mark.parametrize("answer", ["each", "last"])
def test_sample_steps_means_the_same_everywhere(counter, answer, steps, cli, tmp_path):
    program, events = changed(counter, {"answer": answer}), random_events(500, 60_000, start_us=0)
    frames, period = program.frames(events), STEPS if steps is None else steps
    wanted = program.run(list(frames.reshape(-1, period or 60, 2, 6, 8))).output.reshape(60, 4)
    every = period if period and answer == "last" else 1
    read = np.arange(every, 61, every) * 1000, wanted[every - 1 :: every]
    assert (wanted != program.run(frames[None]).output[0]).any() == bool(period)
    np.testing.assert_equal(streamed(program, events, sample_steps=steps), read)
    option = "" if steps is None else f"--sample-steps {steps}"
    np.testing.assert_array_equal(by_command(cli, program, events, option)[0], read[1])

    cli(f"export a.ndp --format netx -o a.net {option}")
    assert json.loads((tmp_path / "a.net.json").read_text())["steps"] == period
    cli(f"export a.ndp --format onnx --step -o a.onnx {option}")
    session = onnxruntime.InferenceSession("a.onnx")
    state = {each.name: np.zeros((1, *each.shape[1:]), "i8") for each in session.get_inputs()[1:]}
    for frame, row in zip(np.float32(frames), wanted, strict=True):
        raw, *values = session.run(None, {"x": frame[None], **state})
        state = dict(zip(state, values, strict=True))
        np.testing.assert_array_equal(raw[0], row)
    np.testing.assert_equal(on_device(program, events, tmp_path, sample_steps=steps)[:2], read)


def test_recordings_back_to_back_score_what_validate_scores(counter, cli, tmp_path):
    """Each begins within a bin of its own, some end early or late, and a pause follows one."""
    lengths_us = np.random.default_rng(0).integers(5000, 15_000, 40)
    recordings = [
        random_events(80, us, start_us=777 * k, seed=k) for k, us in enumerate(lengths_us)
    ]
    frames = np.stack([counter.binning.frames(each, STEPS)[0] for each in recordings])
    y = counter.run(frames, "float").output.sum(1).argmax(1)
    score = nd.validate(counter, recordings, y).fixed_score
    events = back_to_back(recordings, STEPS, 5_003_000)
    events["t"][events["t"] >= 5_003_000 + 7 * 1000 * STEPS] += 30 * 1000 * STEPS
    routes = [
        streamed(counter, events)[1],
        streamed(counter, events, live=True)[1],
        by_command(cli, counter, events)[0],
        on_device(counter, events, tmp_path)[1],
    ]
    for rows in routes:
        samples = np.delete(rows.reshape(70, STEPS, 4), range(7, 37), axis=0)
        np.testing.assert_array_equal(samples, counter.run(frames).output)
        assert 100 * np.mean(samples.sum(1).argmax(1) == y) == pytest.approx(score)
    assert len(set(y)) > 2 and score > 80


@pytest.mark.slow
def test_real_digits_back_to_back_score_what_validate_scores(shared, cli, tmp_path):
    need("gcc")
    files = sorted((shared / "labelled/nmnist/Train").glob("*/*.bin"))[::25]
    recordings = [nd.read_events(file) for file in files]
    y = np.array([int(file.parent.name) for file in files])
    options = {"exporter": "sinabs", "bin": "1ms", "steps": 300, "sensor": "34x34"}
    program = nd.compile(shared / "nir/paper_cnn/cnn_sinabs.nir", **options)
    score = nd.validate(program, recordings, y).fixed_score
    events = back_to_back(recordings, 300, 0)
    program.export("c", tmp_path)
    board.write_recording(tmp_path, events, (34, 34))
    board.call(tmp_path, "gcc", "-O2", "-I.", board.FIRMWARE / "recording.c", "network.c")
    board.call(tmp_path, "./a.out")
    rows = streamed(program, events)[1]
    np.testing.assert_array_equal(board.read_readouts(tmp_path)[1], rows)
    np.testing.assert_array_equal(by_command(cli, program, events)[0], rows)
    answers = rows.reshape(len(files), 300, 10).sum(1).argmax(1)
    assert 100 * np.mean(answers == y) == pytest.approx(score) and score > 90


def test_after_a_flush_a_sample_begins_with_the_next_event(counter):
    stream = counter.stream()
    for start_us in 5_000_400, 5_017_900, 300:
        events = random_events(80, 9000, start_us=start_us)
        rows = np.concatenate([stream.push(events), stream.flush()])
        frames, _ = counter.binning.frames(events, STEPS)
        np.testing.assert_array_equal(rows, counter.run(frames[None]).output[0])


def test_a_readout_on_the_host_is_said_to_need_every_step(counter, tmp_path):
    program = changed(counter, {"answer": "last", "host": (Host("max"),)})
    assert "is read after its last" in repr(program.stream())
    assert "is read at every step" in " ".join(program.export("c", tmp_path))


def test_a_classifier_of_unknown_length_is_asked_about_where_events_never_end(counter, tmp_path):
    program = changed(counter, steps=None, metric="accuracy")
    for route in (
        lambda **o: program.export("c", tmp_path, **o),
        lambda **o: program.stream(live=True, **o),
    ):
        with pytest.raises(nd.NeurodeployError, match="Give --sample-steps N, or 0"):
            route()
        assert "never restarts" in str(route(sample_steps=0))


@pytest.mark.parametrize(
    "steps, said", [(-1, "whole number"), (2.5, "whole number"), (0, "exactly")]
)
def test_sample_steps_that_cannot_be_are_refused(counter, steps, said, tmp_path):
    program = changed(counter, fixed_steps=True)
    with pytest.raises(nd.NeurodeployError, match=said):
        program.stream(sample_steps=steps)
    with pytest.raises(nd.NeurodeployError, match=said):
        program.export("c", tmp_path, sample_steps=steps)


@pytest.mark.parametrize("gap_us", [None, 30_000, 1])
@pytest.mark.parametrize("metric", ["rmse", "accuracy"])
def test_a_long_silence_is_not_caught_up_on(counter, metric, gap_us, tmp_path):
    """One silence is as long as it may be, and three are longer. One event comes alone."""
    program = changed(counter, metric=metric)
    longest_us = max(gap_us or 2_000_000, 1000 if metric == "rmse" else 1000 * STEPS)
    events = random_events(600, 20_000)
    for index, silence_us in {100: 0, 200: 1, 300: 3_600_000_000, 301: 5_000_000}.items():
        gap_now_us = events["t"][index] - events["t"][index - 1]
        events["t"][index:] += longest_us + silence_us - gap_now_us
    apart = [streamed(program, part) for part in np.split(events, [200, 300, 301])]
    wanted = tuple(map(np.concatenate, zip(*apart, strict=True)))
    flags = [f"-DND_MAX_GAP_US={gap_us}"] if gap_us else []
    np.testing.assert_equal(on_device(program, events, tmp_path, *flags), (*wanted, 3))
    np.testing.assert_equal(streamed(program, events, live=True, max_gap_us=gap_us), wanted)
    np.testing.assert_equal(streamed(program, events, max_gap_us=gap_us or 2_000_000), wanted)


def test_a_file_has_a_row_for_each_step_of_any_silence_unless_it_is_given_a_limit(counter, cli):
    events = np.array([(t, 1, 1, 1) for t in (0, 1, 3_000_000, 3_000_001)], EVENT)
    program = changed(counter, metric="rmse")
    assert len(by_command(cli, program, events)[0]) == 3001
    assert len(by_command(cli, program, events, "--max-gap-us 2000000")[0]) == 2
