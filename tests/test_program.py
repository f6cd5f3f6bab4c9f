from dataclasses import replace

import numpy as np
import pytest

import neurodeploy as nd
from neurodeploy.data.settings import Settings
from neurodeploy.ir import Dense, Graph, Input, Output, Population, Projection, State
from neurodeploy.neurons.lif import Lif, Reset
from neurodeploy.targets.loihi.widths import LOIHI


def program_of(classifier, reset=Reset.SUBTRACT, alpha=0, read="neuron"):
    """One neuron without a leak. Its inputs add 100 and -100, and its membrane holds 131,071."""
    weights = Projection("x", Dense(np.int8([[100, -100]])))
    beta, threshold, alpha = (np.int32([each]) for each in (4096, 64 * 5000, alpha))
    nodes = (
        Input("x", (2,), 255),
        Population(
            "neuron",
            (1,),
            (weights,),
            Lif(reset),
            {"beta": beta, "threshold": threshold, "alpha": alpha},
        ),
    )
    nodes += (State("v", (1,), "neuron"),) * (read == "v")
    return replace(classifier[0], integers=Graph(nodes, (Output(read, (1,)),), arithmetic=LOIHI))


def steps(*parts):
    return np.concatenate([np.tile(frame, (count, 1)) for frame, count in parts])[None]


DOWN_AND_UP = steps(((0, 200), 20), ((200, 0), 15))  # it ends at -100,000


@pytest.mark.parametrize("backend", ["sim", "reference", "onnx"])
def test_a_membrane_that_saturated_downward_and_fires_early_is_an_error(classifier, backend):
    program = program_of(classifier)
    with pytest.raises(nd.Overflow, match="saturated in 'neuron'") as raised:
        program.run(DOWN_AND_UP, backend)
    allowed = program.run(DOWN_AND_UP, backend, allow_overflow=True)
    np.testing.assert_array_equal(raised.value.result.raw, allowed.raw)
    assert allowed.raw.sum() == allowed.overflows.changes["neuron"] == 9


def test_charge_that_a_subtracting_reset_would_have_kept_is_missed(classifier):
    with pytest.raises(nd.Overflow, match="saturated"):
        program_of(classifier).run(steps(((200, 0), 20), ((0, 0), 80)))


@pytest.mark.parametrize("x", [steps(((0, 200), 20), ((200, 0), 6)), steps(((200, 0), 40))])
def test_saturation_that_changes_no_spike_is_harmless_unless_it_is_read(classifier, x):
    assert program_of(classifier).run(x).overflows.saturations
    with pytest.raises(nd.Overflow, match="saturated"):
        program_of(classifier, read="v").run(x)


def test_one_samples_saturation_does_not_reach_the_next(classifier):
    program = program_of(classifier)
    program.run(steps(((0, 200), 35)))
    assert program.run(steps(((200, 0), 35))).raw.all()


def test_a_current_that_wraps_is_an_error(classifier):
    with pytest.raises(nd.Overflow, match="wrapped in 'neuron'"):
        program_of(classifier, Reset.ZERO, alpha=4096).run(steps(((200, 0), 10)))


def test_a_model_of_fixed_length_takes_no_other(classifier):
    program = replace(classifier[0], settings=Settings(25, fixed_steps=True))
    assert program.run(classifier[1][:, :25]).output.shape[1] == 25
    with pytest.raises(nd.NeurodeployError, match="30 steps, but the model always runs 25"):
        program.run(classifier[1])
