"""What a stream answers: overflows, readouts on the host, and the outputs' names."""

import csv
import io
import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import snntorch as snn
import torch
from c_tools import need_compiler
from recordings import as_csv, random_events
from torch import nn

import neurodeploy as nd
from neurodeploy.events.arrays import EVENT
from neurodeploy.ir import Host

STRONG = np.array([(10 * i, 0, 0, i % 2) for i in range(5000)], EVENT)
STEADY = [(1000 * i, 0, 0, 1) for i in range(60)]
FLASH = np.array(sorted(STEADY + [(23_500, i % 20, i // 20 % 20, 1) for i in range(4000)]), EVENT)


@pytest.fixture(scope="module")
def wrapping():
    fc = nn.Linear(2, 2, bias=False)
    fc.weight.data = torch.tensor([[0.3, 0.41], [0.41, 0.3]])
    weak = np.zeros((1, 50, 2))
    weak[0, 0] = 1
    model = nn.Sequential(fc, snn.Synaptic(0.99, 0.5, init_hidden=True))
    return nd.compile(model, torch.zeros(1, 2), bin="1ms", sensor="1x1", calibrate=weak)


@pytest.fixture(scope="module")
def flashing():
    """Its current never leaks, so a wrap would stay in it for good."""
    fc = nn.Linear(400, 2, bias=False)
    fc.weight.data = torch.tensor([[0.004], [0.002]]).repeat(1, 400)
    model = nn.Sequential(nn.Flatten(), fc, snn.Synaptic(1.0, 0.5, 0.05, init_hidden=True))
    weak = np.zeros((1, 60, 1, 20, 20))
    weak[0, :, 0, 0, 0] = 1
    return nd.compile(model, torch.zeros(1, 1, 20, 20), bin="1ms", sensor="20x20", calibrate=weak)


def test_an_overflow_is_raised_in_its_own_step(wrapping):
    x = np.concatenate([np.zeros((2100, 2)), np.full((50, 2), 50)])
    runs = (wrapping.run(x[None, 2100:stop], allow_overflow=True) for stop in range(2101, 2151))
    step = 2100 + next(index for index, run in enumerate(runs) if run.overflows.wraps)
    stream = wrapping.stream()
    stream.feed(x[:2100])
    for frame in x[2100:step]:
        stream.step(frame)
    with pytest.raises(nd.Overflow, match=f"In step {step:,} .* wrapped") as error:
        stream.step(x[step])
    whole = wrapping.run(x[None], allow_overflow=True).output[0]
    np.testing.assert_array_equal(error.value.result, whole[step])
    np.testing.assert_array_equal(wrapping.stream(allow_overflow=True).feed(x), whole)


def test_an_overflow_in_a_push_carries_its_readouts_and_is_counted(wrapping):
    stream, whole = (
        wrapping.stream(),
        wrapping.run(wrapping.frames(STRONG)[None, :49], allow_overflow=True),
    )
    with pytest.raises(nd.Overflow) as error:
        stream.push(STRONG)
    np.testing.assert_array_equal(error.value.result, whole.output[0])
    assert stream.overflows.wraps == whole.overflows.wraps
    stream.reset()
    assert not stream.step([0, 0]).any()


@pytest.mark.parametrize("option, status", [("", 1), ("--allow-overflow", 0)])
def test_the_command_exits_1_and_keeps_the_readouts(cli, wrapping, tmp_path, option, status):
    wrapping.save("a.ndp")
    (tmp_path / "a.csv").write_text(as_csv(STRONG))
    assert cli(f"stream a.ndp a.csv -o out.csv --json {option}", status=status).json["wraps"]
    assert len((tmp_path / "out.csv").read_text().splitlines()) == 51


@pytest.mark.parametrize("backend", ["sim", "c", pytest.param("lava", marks=pytest.mark.slow)])
@pytest.mark.parametrize("steps", [0, 10])
def test_a_live_stream_marks_what_a_flash_spoils_and_goes_on(flashing, steps, backend):
    if backend == "c":
        need_compiler()
    x = flashing.frames(FLASH)
    before = flashing.run(x[None, 20 * bool(steps) : 23]).output[0, -3:]
    start = 30 if steps else 24
    after = flashing.run(x[start:].reshape(-1, steps or 36, 1, 20, 20)).output.reshape(-1, 2)
    for chunks in (1, 60) if backend == "sim" else (1,):
        with flashing.stream(backend, live=True, sample_steps=steps) as stream:
            rows = np.concatenate(
                [*map(stream.push, np.array_split(FLASH, chunks)), stream.flush()]
            )
        np.testing.assert_array_equal(rows[20:23], before)
        np.testing.assert_array_equal(rows[start:], after)
        assert np.isnan(rows).all(1).nonzero()[0].tolist() == list(range(23, start))
        assert stream.losses.spoiled_steps == start - 23 and np.ptp(after)


def test_the_command_outlives_a_flash(cli, flashing, monkeypatch):
    flashing.save("a.ndp")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(as_csv(FLASH).encode())))
    done = cli("stream a.ndp - -o a.jsonl --render a.gif --json")
    assert done.json["losses"]["spoiled_steps"] == 1 and "In step 23 of the stream" in done.err
    rows = [json.loads(line) for line in Path("a.jsonl").read_text().splitlines()]
    assert [row["t_us"] for row in rows] == list(range(1000, 60_001, 1000))
    assert [row["t_us"] for row in rows if row["output"] == [None, None]] == [24_000]


def with_output(program, settings=None, **changes):
    graph = replace(program.integers, outputs=(replace(program.integers.outputs[0], **changes),))
    return replace(program, integers=graph, settings=replace(program.settings, **settings or {}))


@pytest.mark.parametrize("period", [None, 7])
@pytest.mark.parametrize(
    "host", [(Host("max"),), (Host("softmax"), Host("mean", 5)), (Host("sum", 40), Host("softmax"))]
)
def test_readouts_over_time_carry_on_across_blocks(tracker, host, period):
    program = with_output(tracker, {"steps": period}, host=host, answer="last")
    frames = program.frames(random_events(2000, 70_000, start_us=0))
    stream = program.stream()
    found = np.concatenate([stream.feed(part) for part in np.split(frames, [1, 1, 4, 50])])
    whole = program.run(frames.reshape(-1, period or 70, *frames.shape[1:])).output
    np.testing.assert_array_equal(found, whole.reshape(70, 2))


def test_a_model_of_fixed_length_restarts_and_is_read_at_every_step(tracker):
    program = with_output(tracker, {"steps": 7, "fixed_steps": True})
    stream, events = program.stream(), random_events(2000, 70_000, start_us=0)
    whole = program.run(tracker.frames(events).reshape(10, 7, 2, 6, 8)).output.reshape(70, 2)
    np.testing.assert_array_equal(np.concatenate([stream.push(events), stream.flush()]), whole)


NAMES = {"box": "box", '=SUM(1,"a")': '\'=SUM(1,"a")', "a\n\x1bb": r"a\n\x1bb", "t_us": "t_us_"}


@pytest.mark.parametrize("name", NAMES)
def test_the_outputs_names_are_the_columns_and_stay_text(cli, tracker, name):
    with_output(tracker, name=name).save("a.ndp")
    np.save("a.npy", random_events())
    header = next(csv.reader(cli("stream a.ndp a.npy").out.splitlines()))
    assert header == ["t_us", f"{NAMES[name]}_0", f"{NAMES[name]}_1"]
    row = json.loads(cli("stream a.ndp a.npy --jsonl").out.splitlines()[0])
    assert list(row) == ["t_us", name + "_" * (name == "t_us")]


def rows_of(cli, program, options=""):
    program.save("a.ndp")
    np.save("a.npy", random_events())
    header, *rows = cli(f"stream a.ndp a.npy --sensor 32x20 {options}").out.splitlines()
    return header, np.loadtxt(rows, delimiter=",")[:, 1:]


def test_values_have_their_names_and_may_be_in_the_sensors_pixels(cli, tracker, accumulator):
    turned = with_output(tracker, value_names=("y", "x"))
    header, plain = rows_of(cli, turned)
    assert header == "t_us,y,x" and plain.any()
    for program, names, wanted in [
        (turned, "y,x", plain * (20, 32)),
        (with_output(tracker, value_names=("x", "yaw")), "x,yaw", plain * (32, 1)),
        (accumulator, "xmin,ymin,xmax,ymax", rows_of(cli, accumulator)[1] * (32, 20, 32, 20)),
        (tracker, "x,y", plain * (32, 20)),
    ]:
        header, found = rows_of(cli, program, "--pixels")
        assert header == f"t_us,{names}"
        np.testing.assert_allclose(found, wanted, 1e-6)
    last = json.loads(
        cli("stream a.ndp a.npy --sensor 32x20 --pixels --jsonl").out.splitlines()[-1]
    )
    assert [last["x"], last["y"]] == last["output"] == pytest.approx(found[-1])


def test_pixels_are_refused_where_nothing_says_what_is_a_place(cli, echo, tracker):
    for program in echo, with_output(tracker, {"metric": "accuracy"}):
        program.save("a.ndp")
        assert "--output-names x,y" in cli("stream a.ndp a.npy --pixels", status=2).err
