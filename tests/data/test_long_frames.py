"""A long recording stays in a file, and gives all that its frames would give in memory."""

import tracemalloc

import numpy as np
import pytest
import torch
from recordings import random_events
from snn_models import Function, leaky, lively
from torch import nn

import neurodeploy as nd
from neurodeploy.data import intake, long_frames
from neurodeploy.data.batches import fingerprints
from neurodeploy.evaluation import energy_counts
from neurodeploy.program import data_for

OPTIONS = {"bin": "1ms", "sensor": "16x12"}
EVENTS = random_events(20_000, 1_500_000)


@pytest.fixture
def long(monkeypatch):
    """Makes a few hundred small frames count as long."""
    for module in long_frames, intake:
        monkeypatch.setattr(module, "DENSE_VALUES", 2**15)
    monkeypatch.setattr(long_frames, "BLOCK_VALUES", 5000)
    monkeypatch.setattr(energy_counts, "PART_VALUES", 20_000)


def delayed(self, x):
    spikes = torch.stack([self.first(frame) for frame in x.unbind(1)], 1)
    return self.last(spikes + nn.functional.pad(spikes, (0, 0, 3, 0))[:, :-3])


def compiled(**options):
    torch.manual_seed(0)
    first = nn.Sequential(nn.Flatten(), nn.Linear(96, 9), leaky(0.8))
    model = lively(Function(delayed, first=first, last=nn.Linear(9, 3)))
    return nd.compile(model, torch.zeros(2, 12, 2, 6, 8), **OPTIONS | options)


@pytest.fixture(params=["file", "events", "list"])
def recording(request, tmp_path):
    np.save(tmp_path / "events.npy", EVENTS)
    return {"file": tmp_path / "events.npy", "events": EVENTS, "list": [EVENTS]}[request.param]


def test_its_slices_and_its_fingerprint_are_the_arrays(long, recording):
    program = compiled()
    (x, _), dense = next(data_for(program, recording).batches()), program.frames(EVENTS)[None]
    assert isinstance(x, long_frames.LongFrames) and (x.shape, x.dtype) == (
        dense.shape,
        dense.dtype,
    )
    for key in np.s_[:, 51:53], np.s_[:, 1400:], np.s_[:1, -7:], np.s_[:, 9:9], np.s_[0, 5], 0:
        np.testing.assert_array_equal(x[key], dense[key])
    np.testing.assert_array_equal(x[0][100:400], dense[0, 100:400])
    assert fingerprints(x) == fingerprints(dense) and x.max() == dense.max()


def test_validate_and_energy_give_what_they_give_for_the_array(recording, request):
    program = compiled()
    dense = program.frames(EVENTS)[None]
    wanted = nd.validate(program, dense), nd.energy(program, dense)
    request.getfixturevalue("long")
    found = nd.validate(program, recording, backend="reference"), nd.energy(program, recording)
    assert found[0].disagreement == wanted[0].disagreement > 0 and found[0].backend.identical
    assert found[1].layers == wanted[1].layers and found[1].neurobench == wanted[1].neurobench
    assert any(each.multiply_accumulates for each in found[1].layers)


@pytest.mark.parametrize("recording", ["file", "events"], indirect=True)
def test_it_is_cut_into_samples_as_a_stream_cuts_it(long, recording):
    program = compiled(steps=70, metric="accuracy")
    found = np.concatenate([x for x, _ in data_for(program, recording).batches()])
    frames = compiled().frames(EVENTS)
    np.testing.assert_array_equal(found.reshape(-1, 2, 6, 8)[: len(frames)], frames)
    assert len(found) == 22 and not found[-1, 40:].any()


def test_calibration_finds_a_burst_and_a_sum_that_grows_to_the_end(long):
    events = EVENTS.copy()
    events[15_000:15_300] = events[15_000]
    model = nn.Sequential(nn.Flatten(), nn.Linear(96, 3), leaky(1.0, threshold=1e9, output=True))
    nn.init.uniform_(model[1].weight, 0.5, 1)
    program = nd.compile(model, torch.zeros(1, 2, 6, 8), calibrate=events, outputs=[1], **OPTIONS)
    x = program.frames(events)[None]
    assert x.max() >= 300
    np.testing.assert_allclose(program.run(x).output, program.run(x, "float").output, 0.05, 2)


def test_finetune_trains_on_its_windows_and_knows_it_again(long):
    tuned = nd.finetune(compiled(), EVENTS, epochs=1)
    assert "The recordings make 6 windows of 256 steps." in tuned.notes
    assert any("fine-tuned on all of these" in each for each in nd.validate(tuned, EVENTS).failures)


def test_a_count_past_the_limit_is_placed(long):
    events, program = (
        np.repeat(EVENTS, np.where(np.arange(20_000) == 19_000, 40_000, 1)),
        compiled(),
    )
    step = EVENTS["t"][19_000] // 1000 - EVENTS["t"][0] // 1000
    with pytest.raises(nd.NeurodeployError, match=f"in sample 0, step {step}, above"):
        nd.validate(program, events)


@pytest.mark.parametrize("command", [nd.validate, nd.energy, nd.finetune, "compile"])
def test_memory_does_not_grow_with_its_length(command, tmp_path):
    model = nn.Sequential(nn.Flatten(), nn.Linear(12_288, 2), leaky(threshold=0.01))
    options = {"example": torch.zeros(1, 2, 64, 96), **OPTIONS}
    program, peaks = nd.compile(model, **options), []
    for seconds in 3, 12, 3, 12:  # The first two runs compile the kernels.
        np.save(path := tmp_path / "events.npy", random_events(3000, seconds * 10**6))
        tracemalloc.start()
        if command == "compile":
            nd.compile(model, calibrate=path, **options)
        else:
            command(program, path, **{"epochs": 1, "batch": 4} if command is nd.finetune else {})
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[3] < peaks[2] + 0.25 * 9000 * 12_288  # of the further frames, as bytes
