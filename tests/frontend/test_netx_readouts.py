import h5py
import numpy as np
import pytest

import neurodeploy as nd

ONES = np.ones((1, 3, 3))


@pytest.fixture
def affine(tmp_path):
    """What SLAYER writes for cuba.Affine, with or without dynamics."""
    with h5py.File(tmp_path / "net.net", "w") as file:
        layer = file.create_group("layer/0")
        layer["type"], layer["shape"] = np.array([b"dense"]), [2]
        layer["weight"] = 64 * np.array([[0.5, 0.25, 0.125], [0.125, 0.375, 0.25]])
    return tmp_path / "net.net"


def test_a_layer_without_a_neuron_sums_and_says_so(affine):
    program = nd.compile(affine)
    assert program.run(ONES).output[0, :, 0].tolist() == [56, 112, 168]
    assert "running sum" in program.notes[0] and "--lost dynamics=false" in program.notes[0]


@pytest.mark.parametrize(
    "lost, expected",
    [
        ({"dynamics": False}, [0.875] * 3),
        ({"dynamics": False, "scale": 128}, [0.4375] * 3),
        ({"current_decay": 1, "voltage_decay": 0.5}, [0.875, 1.3125, 1.53125]),
    ],
)
def test_it_can_give_slayers_value(affine, lost, expected):
    assert nd.compile(affine, lost=lost).run(ONES).output[0, :, 0].tolist() == expected


def test_half_an_answer_is_refused(affine):
    with pytest.raises(nd.NeurodeployError, match="current_decay and voltage_decay"):
        nd.compile(affine, lost={"dynamics": True})
