import pytest
import torch
from snn_models import build_classifier

import neurodeploy as nd


@pytest.mark.parametrize(
    "option", [{"weights": "missing.pt"}, {"reset": "subtract"}, {"dt": 1.0}, {"input_shape": (3,)}]
)
def test_a_shipped_model_refuses_the_options_of_other_sources(option):
    with pytest.raises(nd.NeurodeployError, match=f"Drop --{min(option).replace('_', '-')}"):
        nd.compile("regressor", **option)


@pytest.mark.parametrize("option", [{"dt": 1e-3}, {"reset": "zero"}, {"reset_delay": True}])
def test_a_module_refuses_the_options_of_nir(option):
    with pytest.raises(nd.NeurodeployError, match=r"a module .* does not take"):
        nd.compile(build_classifier(), torch.zeros(1, 20), **option)


def test_an_example_must_fit_a_source_that_knows_its_input():
    graph = nd.to_nir(build_classifier(), torch.zeros(1, 20))
    assert nd.compile(graph, torch.zeros(4, 20)).input_shape == (20,)
    with pytest.raises(nd.NeurodeployError, match=r"shape \(4, 21\)"):
        nd.compile(graph, torch.zeros(4, 21))
