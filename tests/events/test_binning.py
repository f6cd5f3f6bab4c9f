import numpy as np
import pytest
import tonic
from recordings import counted, random_events

from neurodeploy import NeurodeployError
from neurodeploy.events.arrays import EVENT
from neurodeploy.events.binning import Binning, Tally

SENSOR = (16, 12)


@pytest.mark.parametrize("frame", [(2, 12, 16), (1, 12, 16), (2, 5, 7), (1, 30, 33)])
def test_counts_lie_on_the_recordings_clock_and_are_rescaled(frame):
    events = random_events()
    frames, tally = Binning(frame, 700, SENSOR).frames(events)
    np.testing.assert_array_equal(frames, counted(events, 700, SENSOR, frame))
    assert tally == Tally(600) and frames.sum() == 600


def test_tonic_gives_the_same_frames_but_drops_the_last():
    events = random_events(start_us=0)
    events["t"][0] = 0
    theirs = tonic.transforms.ToFrame((*SENSOR, 2), time_window=1000)(events)
    ours, _ = Binning((2, 12, 16), 1000, SENSOR).frames(events)
    np.testing.assert_array_equal(ours[:-1], theirs)


def test_no_event_is_lost_at_an_edge_and_gaps_are_empty():
    events = np.array([(t * 1000, 0, 0, 1) for t in (100, 300, 900)], EVENT)
    frames, _ = Binning((1, 1, 1), 200_000, (1, 1)).frames(events)
    assert frames.ravel().tolist() == [1, 1, 0, 0, 1]


@pytest.mark.parametrize("steps", [1, 3, 7, 1000])
def test_a_fixed_number_of_frames_holds_every_event(steps):
    events = random_events(duration_us=500)
    frames, _ = Binning((2, 12, 16), None, SENSOR).frames(events, steps)
    edges = np.linspace(events["t"][0], events["t"][-1] + 1, steps + 1) - 1e-7
    np.testing.assert_array_equal(frames.sum(axis=(1, 2, 3)), np.histogram(events["t"], edges)[0])


def test_a_busy_pixel_is_counted_past_a_byte():
    frames, _ = Binning((1, 1, 1), 10**6, SENSOR).frames(random_events(count=256))
    assert frames.item() == 256


def test_polarity_and_clipping():
    events, frame = random_events(), (1, 3, 4)
    frames, _ = Binning(frame, 9000, SENSOR, binary=True, polarity="off").frames(events)
    np.testing.assert_array_equal(frames[:, 0], counted(events, 9000, SENSOR, (2, 3, 4))[:, 0] > 0)


def test_late_events_and_those_past_the_last_step_are_counted():
    events = np.array([(t, 0, 0, 1) for t in (10, 25, 12, 26, 45)], EVENT)
    frames, tally = Binning((1, 1, 1), 10, (1, 1)).frames(events, steps=3)
    assert frames.ravel().tolist() == [1, 3, 0] and tally == Tally(5, late=1, beyond=1)


def test_a_clock_that_restarts_is_refused():
    events = np.array([(t, 0, 0, 1) for t in (5_000_000, 5_001_000, 0)], EVENT)
    with pytest.raises(NeurodeployError, match="falls from 5001000 to 0 us"):
        Binning((1, 1, 1), 1000, (1, 1)).frames(events)


@pytest.mark.parametrize("x, y", [(16, 0), (0, 12), (-1, 0), (0, 2**31 - 1)])
def test_an_event_outside_the_sensor_is_refused(x, y):
    with pytest.raises(NeurodeployError, match="outside the 16x12 sensor"):
        Binning((2, 6, 8), 1000, SENSOR).frames(np.array([(0, x, y, 1)], EVENT))


@pytest.mark.parametrize("bin_us, steps", [(1000, 3), (None, 3), (1, None)])
@pytest.mark.parametrize("times", [(-(2**63), 2**63 - 1), (2**63 - 1, -(2**63)), (2**63 - 1,) * 2])
def test_times_at_the_ends_of_int64_are_refused(bin_us, steps, times):
    events = np.array([(t, 0, 0, 1) for t in times], EVENT)
    with pytest.raises(NeurodeployError, match="timestamps"):
        Binning((1, 1, 1), bin_us, (1, 1)).frames(events, steps)
