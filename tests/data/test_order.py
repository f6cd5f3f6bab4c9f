"""An array that has time first is refused wherever something shows that."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from snn_models import Function, counts, leaky, lively
from torch import nn

import neurodeploy as nd
from neurodeploy.program import data_for

X = counts(6, 20, 3)
TIME_FIRST, Y = X.swapaxes(0, 1), np.arange(6) % 2


def step_wise(batch=1, **options):
    model = lively(nn.Sequential(nn.Linear(3, 2), leaky()))
    return nd.compile(model, torch.zeros(batch, 3), **options)


def over_time(*example):
    model = Function(lambda self, x: self.fc(x).sum(0), fc=nn.Linear(3, 2))
    return nd.compile(model, torch.zeros(*example, 3))


EVIDENCE = {
    "--steps": lambda: step_wise(steps=20),
    "the example's steps": lambda: over_time(20, 2),
    "the example's batch": lambda: over_time(5, 6),
    "a step-wise example's batch": lambda: step_wise(6),
    "the calibration data": lambda: step_wise(calibrate=X[:4]),
}


@pytest.mark.parametrize("evidence", EVIDENCE)
def test_every_entry_refuses_it_and_takes_the_users_word(evidence):
    program = EVIDENCE[evidence]()
    sparse = torch.tensor(TIME_FIRST).to_sparse()
    for entry in program.run, *(partial(f, program) for f in (nd.validate, nd.energy, nd.finetune)):
        with pytest.raises(nd.NeurodeployError, match=r"seems to have time first.*swapaxes"):
            entry(TIME_FIRST)
    with pytest.raises(nd.NeurodeployError, match="seems to have time first"):
        program.run(sparse)
    assert program.run(list(TIME_FIRST)).output.shape == (20, 6, 2)
    assert nd.energy(program, list(TIME_FIRST)).samples == 20
    assert len(data_for(program, TIME_FIRST, np.arange(20) % 2)) == 20
    steps = program.settings.time_first[0] or 20
    for samples in range(1, 25):
        assert len(program.run(counts(samples, steps, 3)).output) == samples


@pytest.mark.parametrize("evidence", ["--steps", "the example's steps", "the calibration data"])
def test_a_programs_file_keeps_the_steps_and_an_npz_can_overrule_them(evidence, cli):
    EVIDENCE[evidence]().save("net.ndp")
    np.savez("x.npz", x=TIME_FIRST)
    assert "save steps=6" in cli("simulate net.ndp x.npz", status=2).err
    np.savez("x.npz", x=TIME_FIRST, steps=6)
    assert cli("simulate net.ndp x.npz --json").json["output"] == [20, 6, 2]


def test_calibration_data_is_held_to_the_same():
    with pytest.raises(nd.NeurodeployError, match="compiled for samples of 20 steps"):
        step_wise(steps=20, calibrate=TIME_FIRST)
    with pytest.raises(nd.NeurodeployError, match="had a batch of 6"):
        step_wise(6, calibrate=TIME_FIRST)


@pytest.mark.parametrize("y", [Y, list("ababab"), np.eye(2)[Y].tolist(), torch.zeros(6, 20, 2)])
def test_the_labels_show_it(y):
    with pytest.raises(nd.NeurodeployError, match=r"labels for 6\. If time comes first"):
        nd.validate(step_wise(), TIME_FIRST, y)


def test_labels_for_each_step_vouch_for_nothing():
    with pytest.raises(nd.NeurodeployError, match="seems to have time first"):
        nd.validate(step_wise(steps=20), TIME_FIRST, np.zeros((20, 6, 2)))


def test_a_sweep_may_cut_samples_to_as_many_steps_as_there_are_samples():
    program = step_wise(steps=20)
    assert len(data_for(replace(program, settings=replace(program.settings, steps=6)), X)) == 6


def test_where_nothing_can_tell_the_result_says_how_it_was_read():
    program, read = step_wise(), "20 samples of 6 steps"
    assert read in repr(program.run(TIME_FIRST))
    assert read in repr(nd.validate(program, TIME_FIRST))
    assert read in nd.energy(program, TIME_FIRST).assumptions[-1]
    assert not data_for(program, X, Y).notes()
