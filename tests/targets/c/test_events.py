"""From raw events to readouts, the device does what a stream does."""

from dataclasses import replace

import microcontroller_board as board
import numpy as np
import pytest
from c_tools import build_and_run, need, run_main
from devices import (
    binned_program,
    streamed,
    troubled_events,
    with_input,
    with_output,
    with_settings,
)
from recordings import random_events

import neurodeploy as nd
from neurodeploy.events.arrays import EVENT
from neurodeploy.ir import Host

SENSOR = (16, 12)


def on_device(program, events, folder, tool="gcc", sensor=SENSOR):
    program.export("c", folder)
    board.write_recording(folder, events, sensor)
    build_and_run(folder, tool, board.FIRMWARE / "recording.c")
    return board.read_readouts(folder)


def assert_streams_alike(program, events, folder, tool="gcc", live=False, sensor=SENSOR):
    stream, times, values = streamed(program, events, sensor, live)
    t_us, raw, counts = on_device(program, events, folder, tool, sensor)
    np.testing.assert_array_equal(t_us, times)
    ours = program.integers.outputs[0].in_model_units(raw[None])[0]
    np.testing.assert_array_equal(ours, values)
    assert len(np.unique(raw, axis=0)) > 2
    return stream, counts


@pytest.fixture(scope="module")
def dense():
    return binned_program()


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"binary": True, "polarity": "on"},
        {"frame": (1, 12, 8), "polarity": "off", "bin_us": 777},
    ],
    ids=str,
)
@pytest.mark.parametrize("model", ["dense", "tracker"])
def test_each_binning(model, changes, request, tmp_path):
    program = request.getfixturevalue(model)
    program = with_settings(program, binning=replace(program.binning, **changes))
    events = random_events(start_us=-12_345 if changes else 1_778_673_163_573_750)
    events["t"][100::50] -= 2500
    stream, counts = assert_streams_alike(program, events, tmp_path, "clang")
    assert counts[0] >= stream.tally.late > 0 and counts[1:] == [0, 0]


@pytest.mark.parametrize("scale", [4.0, 0.25])
def test_counts_into_a_real_valued_input(dense, scale, tmp_path):
    assert_streams_alike(with_input(dense, scale=scale), random_events(9000), tmp_path)


@pytest.mark.parametrize("kind", ["accumulator", "fixed length"])
def test_a_sample_is_read_and_reset_on_the_device(tracker, kind, tmp_path):
    program = with_settings(tracker, steps=7, fixed_steps=kind == "fixed length")
    program = with_output(program, answer="last" if kind == "accumulator" else "each")
    assert_streams_alike(program, random_events(), tmp_path, "m4")


def test_a_readout_over_time_is_given_every_step(tracker, tmp_path):
    program = with_output(with_settings(tracker, steps=7), answer="last", host=(Host("max"),))
    t_us, raw, _ = on_device(program, random_events(), tmp_path)
    stream = program.stream()
    expected = np.concatenate([stream.push(random_events()), stream.flush()])
    samples = program.integers.outputs[0].in_model_units(raw.reshape(-1, 7, 2))
    np.testing.assert_array_equal(samples[:, -1], expected)
    assert (np.diff(t_us) == 1000).all()


@pytest.mark.parametrize("model, steps", [("dense", None), ("tracker", 5)])
def test_bad_events_wild_times_and_restarts(model, steps, request, tmp_path):
    program = with_settings(request.getfixturevalue(model), steps=steps)
    program = with_output(program, answer="last" if steps else "each")
    program, events = with_input(program, limit=5), troubled_events(2**62)
    stream, (_, dropped, restarts) = assert_streams_alike(program, events, tmp_path, live=True)
    losses = stream.losses
    assert dropped == losses.bad_events + losses.wild_events + losses.burst_events
    assert restarts == losses.restarts
    assert losses.wild_events > 3 and losses.restarts > 3 and losses.burst_events


def test_no_event_gives_no_readout(dense, tmp_path):
    assert not len(on_device(dense, np.empty(0, EVENT), tmp_path)[0])


def test_the_devices_own_clock_closes_the_bins_of_a_silent_sensor(dense, tmp_path):
    dense.export("c", tmp_path)
    main = """
        #include <stdio.h>
        #include "network.h"
        static void show(void *context, int64_t t_us, const int32_t *raw) {
            (void)context, (void)raw, printf("%d ", (int)t_us);
        }
        int main(void) {
            static network_stream stream;
            network_open(&stream, 16, 12, show, NULL);
            network_until(&stream, 9000);      /* before any event */
            network_event(&stream, 1500, 3, 3, 1);
            network_until(&stream, 3999);
            network_until(&stream, INT64_MAX);
            network_until(&stream, INT64_C(1) << 50);
            network_until(&stream, INT64_MIN);
            network_event(&stream, 4000, 3, 3, 1);
            return (int)(stream.late + stream.dropped + stream.restarts);
        }
    """
    assert run_main(tmp_path, "gcc", main) == "2000 3000 4000 "


def test_no_call_catches_up_on_an_hour_and_a_flush_adds_no_sample(dense, tmp_path):
    dense.export("c", tmp_path, sample_steps=5)
    main = """
        #include <stdio.h>
        #include "network.h"
        static int steps;
        static void count(void *context, int64_t t_us, const int32_t *raw) {
            (void)context, (void)t_us, (void)raw, steps++;
        }
        #define SHOW(call) (steps = 0, call, printf("%d ", steps))
        int main(void) {
            static network_stream stream;
            network_open(&stream, 16, 12, count, NULL);
            network_event(&stream, 0, 3, 3, 1), network_event(&stream, 1, 3, 3, 1);
            SHOW(network_until(&stream, 3600000000));
            SHOW(network_event(&stream, 3600002000, 3, 3, 1));
            SHOW(network_until(&stream, 3600007000));
            SHOW(network_flush(&stream));
            network_event(&stream, 3600009000, 3, 3, 1);
            SHOW(network_flush(&stream));
            return stream.restarts != 1 || stream.dropped;
        }
    """
    assert run_main(tmp_path, "gcc", main) == "5 0 5 0 5 "


@pytest.mark.slow
def test_a_real_recording_through_the_localizer_on_a_cortex_m4(shared, tmp_path):
    need("m4")
    events = np.asarray(nd.read_events(shared / "events/ball_dvxplorer/events.h5"))
    program = nd.compile("localizer")
    assert_streams_alike(program, events, tmp_path, "m4", sensor=(640, 480))
