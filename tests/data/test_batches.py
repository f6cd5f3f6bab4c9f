import numpy as np
import pytest

from neurodeploy.data.batches import Data, Intake
from neurodeploy.data.opening import open_data
from neurodeploy.data.settings import Settings

INTAKE = Intake((2,), Settings(), False)


@pytest.mark.parametrize("labels", [np.arange(3000) // 1000, np.arange(3000) % 3])
@pytest.mark.parametrize("limit", [100, 250, 1000])
def test_a_limit_samples_every_class_of_sorted_or_cycling_labels(labels, limit):
    data = open_data(np.ones((3000, 1, 2)), INTAKE, labels).limited(limit)
    assert len(set(data.indices)) == limit
    assert np.bincount(data.whole()[1], minlength=3).min() > limit / 4


def test_groups_pad_nothing():
    data = Data(5, lambda index: (np.ones((2 + index % 2, 2)), index), INTAKE)
    found = [(x.shape, y.tolist()) for x, y in data.groups()]
    assert found == [((3, 2, 2), [0, 2, 4]), ((2, 3, 2), [1, 3])]
