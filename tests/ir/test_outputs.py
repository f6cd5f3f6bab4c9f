import numpy as np
import pytest
import torch

from neurodeploy.ir import Host, Output

SIGNAL = np.random.default_rng(0).integers(-9, 9, (2, 13, 3))
READOUTS = [
    ((Host("softmax"),), lambda z: z[:, -1].softmax(-1)),
    ((Host("max"),), lambda z: z.max(1).values),
    ((Host("max", 3),), lambda z: z[:, -3:].max(1).values),
    ((Host("mean", 4),), lambda z: z[:, -4:].mean(1)),
    ((Host("sum", 5), Host("log_softmax")), lambda z: z[:, -5:].sum(1).log_softmax(-1)),
    ((Host("softmax"), Host("mean")), lambda z: z.softmax(-1).mean(1)),
]


@pytest.mark.parametrize("host, answer", READOUTS)
def test_each_step_holds_pytorchs_answer_for_the_steps_so_far(host, answer):
    found = Output("layer", (3,), 0.5, "last", host).in_model_units(SIGNAL)
    for steps in range(1, 14):
        expected = answer(torch.tensor(SIGNAL[:, :steps] / 2))
        np.testing.assert_allclose(found[:, steps - 1], expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("host", [host for host, _ in READOUTS])
def test_parts_of_a_run_give_what_the_whole_does(host):
    output, memory = Output("layer", (3,), 0.5, "last", host), {}
    parts = [output.in_model_units(p, None, memory) for p in np.split(SIGNAL, [0, 1, 3, 3, 11], 1)]
    np.testing.assert_array_equal(np.hstack(parts), output.in_model_units(SIGNAL))
