from dataclasses import replace

import numpy as np
import pytest
import torch
from c_tools import need
from random_graphs import random_program, watched
from snn_models import build_classifier

import neurodeploy as nd
from neurodeploy import backends, target
from neurodeploy.ir import State
from neurodeploy.ir.verify import verify
from neurodeploy.sim import reference
from neurodeploy.targets.loihi.widths import LOIHI


@pytest.fixture
def narrow(monkeypatch, classifier):
    monkeypatch.setitem(target.TARGETS, "narrow", "narrow:Narrow")
    _, x, y = classifier
    return nd.compile(build_classifier(), torch.zeros(1, 20), target="narrow", calibrate=x), x, y


def test_one_folder_and_one_row_add_a_target(narrow, files, cli):
    need("gcc")
    program, x, y = narrow
    program.save("narrow.ndp")
    program = nd.load("narrow.ndp")
    first = next(iter(program.layers.values()))
    assert first.weights[0].values.max() <= 63 and first.decay.max() < 256
    found = program.run(x, record=True)
    for name, record in found.records.items():
        assert np.abs(record.membrane * 4 * program.layers[name].scale).max() < 2**15
    for backend in "reference", "onnx", "c":
        np.testing.assert_array_equal(program.run(x, backend).raw, found.raw)
    assert nd.validate(program, x, y).fixed_score > 90
    assert nd.energy(program, x[:5]).synaptic_ops > 0
    assert "narrow, 7-bit weights" in cli("inspect narrow.ndp").out
    cli("validate narrow.ndp data.npz --tolerance 20 --report report.html")
    assert "Loihi's integers" in cli("export narrow.ndp --format lava -o out", status=2).err


def test_finetune_moves_a_program_to_an_added_target(narrow, classifier):
    _, x, y = narrow
    tuned = nd.finetune(classifier[0], x, y, target="narrow", weight_bits=4, epochs=3)
    assert tuned.integers.arithmetic.state_bits == 16
    assert (tuned.run(x).output.sum(axis=1).argmax(axis=1) == y).mean() > 0.85
    with pytest.raises(nd.NeurodeployError, match="Drop --reset-to-zero, which narrow"):
        nd.finetune(classifier[0], x, y, target="narrow", reset_to_zero=True)


def test_an_added_target_has_its_own_limits_and_overflow(narrow, tmp_path):
    (tmp_path / "tiny.toml").write_text('base = "narrow"\nneurons = 3')
    with pytest.raises(nd.NeurodeployError, match="and tiny has 3"):
        nd.compile(build_classifier(), torch.zeros(1, 20), target=tmp_path / "tiny.toml")
    program, x, _ = narrow
    with pytest.raises(nd.Overflow, match="16-bit membrane saturated"):
        program.run(np.minimum(x * 200, program.integers.input.limit))


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("rounds_down, wraps", [(True, False), (False, True)])
def test_other_widths_give_the_same_integers_also_in_overflow(seed, rounds_down, wraps):
    need("gcc")
    widths = {"state_bits": 16, "decay_bits": 9, "unit": 2, "sum_bits": 11}
    arithmetic = replace(LOIHI, **widths, rounds_down=rounds_down, wraps=wraps)

    def narrowed(node):
        levels = {k: (v // 32).clip(-4094, 4094) for k, v in node.parameters.items()}
        return node.having(**levels | {"alpha": node.alpha // 8, "beta": node.beta // 8})

    graph, x = random_program(seed, layers=3)
    nodes = (replace(n, shift=n.shift // 2) if isinstance(n, State) else n for n in graph.nodes)
    graph = replace(graph, nodes=tuple(nodes), arithmetic=arithmetic).map_populations(narrowed)
    verify(graph)
    expected = reference.run(graph, x, watched(graph))
    for backend in "sim", "onnx", "c":
        found = backends.session_of(backend).run(graph, x, watched(graph))
        assert found.overflows == expected.overflows
        for ours, theirs in zip(found.signals, expected.signals, strict=True):
            np.testing.assert_array_equal(ours, theirs)
