"""Every back end is printed from one step, so this holds it against the manual's own formulas."""

import numpy as np
import pytest

from neurodeploy.ir import Population
from neurodeploy.neurons.arithmetic import Fixed
from neurodeploy.neurons.lif import Lif, Reset
from neurodeploy.sim.reference import Interpreter
from neurodeploy.targets.loihi.widths import LOIHI

MOST = 2**23 - 1


def by_the_manual(rule, sums, alpha, beta, drive, threshold, v_reset):
    u = v = 0
    for total in sums:
        u = int(u * alpha / 4096) + 64 * total
        u += 2**24 * ((u < -MOST) - (u > MOST + 1))
        was_above, kept = v > threshold, int(v * beta / 4096)
        v = (0 if was_above and rule == "zero-delayed" else kept) + u + drive
        if was_above and rule == "zero-refractory":
            v = 0
        if was_above and rule in ("subtract-delayed", "subtract-guarded"):
            v -= threshold
        spike = (v := max(-MOST, min(v, MOST))) > threshold
        if spike and rule == "zero":
            v = v_reset
        if rule in ("subtract", "subtract-guarded"):
            v -= threshold * (spike - (was_above and rule == "subtract-guarded"))
        yield spike, u, (v := max(-MOST, min(v, MOST)))


@pytest.mark.parametrize("rule", Reset)
@pytest.mark.parametrize("peak", [50, 90_000])
def test_the_step_is_the_manuals(rule, peak):
    rng = np.random.default_rng(0)
    choices = {
        "alpha": [0, 1500, 4096],
        "beta": [0, 3686, 4096],
        "drive": [-77, 0, 500],
        "threshold": [-128, 0, 64 * peak],
        "v_reset": [-70, 0],
    }
    parameters = {name: rng.choice(each, 80).astype(np.int32) for name, each in choices.items()}
    sums = rng.integers(-peak, peak + 1, (1, 60, 80))
    layer = Interpreter(Population("n", (80,), (), Lif(rule), parameters), Fixed(LOIHI))
    found = np.stack([*layer.over_time(sums, ["spikes", "u", "v"]).values()], axis=-1)[0]
    for index in range(80):
        own = (int(each[index]) for each in parameters.values())
        expected = [*by_the_manual(rule, sums[0, :, index].tolist(), *own)]
        np.testing.assert_array_equal(found[:, index], expected)
    assert bool(layer.math.counts["saturations"]) == (peak > 50)
