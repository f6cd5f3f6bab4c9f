"""The gate on drawn tasks, routes and damage, with the truth from a large separate sample."""

import numpy as np
import pytest
from drawn_tasks import KINDS
from gate import draws


@pytest.mark.slow
def test_the_verdicts_are_right_as_often_as_the_manual_says(monkeypatch):
    monkeypatch.setattr("neurodeploy.evaluation.validation.advise", lambda *_: [])  # for speed
    found = [each for kind in KINDS for each in draws(kind, seed=0)]
    worse = [each for each in found if each.is_clearly_worse]
    sound = [each.passed for each in found if each.is_sound]
    assert len(worse) >= 50 and not [each.name for each in worse if each.passed]
    assert len(sound) >= 80 and np.mean(sound) >= 0.95
    assert np.mean([each.bound_holds for each in found]) >= 0.95
