import json
import re

import h5py
import nir
import numpy as np
import pytest
import snntorch as snn
import torch
from snn_models import Function, counts, leaky, lively, run_steps
from torch import nn

import neurodeploy as nd

ONE = np.ones(1)


def chain(*nodes, shape=(1,), edges=(), **more):
    named = {"input": nir.Input(np.array(shape)), **{f"n{i}": node for i, node in enumerate(nodes)}}
    named["output"] = nir.Output(np.array(shape))
    return nir.NIRGraph(
        named | more, [*zip(named, list(named)[1:], strict=False), *edges], type_check=False
    )


def run(graph, x, **options):
    x = np.array(x, float).reshape(1, len(x), -1)
    program = nd.compile(graph, **options)
    exact = program.run(x, backend="float").output[0]
    np.testing.assert_allclose(program.run(x).output[0], exact, atol=0.01 * np.abs(exact).max())
    return exact.squeeze().tolist()


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        (nir.I(ONE * 2), [1, 1, 3, 3]),
        (nir.IF(ONE * 2, ONE * 1.5), [0, 0, 1, 0]),
        (nir.LI(ONE, ONE * 2, ONE * 4), [5, 4.5, 6.25, 5.125]),
        (nir.LIF(ONE, ONE * 2, ONE * 0, ONE * 1.8, ONE * 3.7), [0, 0, 1, 1]),
        (nir.LIF(ONE, ONE * 2, ONE * 0, ONE * 2.2, ONE * 4.3), [0, 0, 1, 0]),
        (nir.CubaLI(ONE, ONE, ONE * 2, ONE * 0, w_in=ONE * 2), [1, 1, 2.75, 2.5]),
        (nir.CubaLIF(ONE, ONE, ONE * 2, ONE * 0, ONE * 2, w_in=ONE * 2), [0, 0, 1, 0]),
        (nir.Threshold(ONE), [0, 0, 1, 0]),
        (nir.Scale(ONE * -3), [-3, 0, -6, 0]),
        (nir.Delay(ONE), [0, 0, 1, 0]),
        (nir.Affine(np.array([[2.0]]), ONE), [3, 1, 5, 1]),
        (nir.Linear(np.array([[2.0]])), [2, 0, 4, 0]),
    ],
    ids=lambda each: type(each).__name__,
)
def test_each_node_follows_its_equation(node, expected):
    assert run(chain(node), [1, 0, 2, 0], dt=0.5) == pytest.approx(expected)


def test_a_delay_holds_back_a_bias_and_may_differ_by_neuron():
    graph = chain(
        nir.Affine(np.eye(2), np.array([1.0, 2])), nir.Delay(np.array([1.0, 2])), shape=(2,)
    )
    assert run(graph, [[3, 3], [0, 0], [0, 0]], dt=1) == [[0, 0], [4, 0], [1, 5]]


@pytest.mark.parametrize("kind", ["AvgPool2d", "SumPool2d", "Conv2d"])
def test_windows_equal_pytorchs(kind):
    x, weight = counts(1, 2, 4, 5, 6), np.random.default_rng(0).normal(size=(2, 2, 3, 2))
    if kind == "Conv2d":
        node = nir.Conv2d(None, weight, (2, 1), (1, 0), (1, 2), 2, np.array([1.0, -1]))
        expected = nn.functional.conv2d(
            torch.tensor(x[0]).double(),
            torch.tensor(weight),
            torch.tensor(node.bias),
            (2, 1),
            (1, 0),
            (1, 2),
            2,
        )
    else:
        node = getattr(nir, kind)(np.array([3, 2]), np.array([2, 1]), np.array([1, 0]))
        expected = nn.functional.avg_pool2d(
            torch.tensor(x[0]),
            (3, 2),
            (2, 1),
            (1, 0),
            divisor_override=1 if kind == "SumPool2d" else None,
        )
    found = nd.compile(chain(node, shape=(4, 5, 6))).run(x, backend="float").output[0]
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_branches_add_and_a_cycle_takes_one_step():
    loop = {"w": nir.Affine(np.array([[-5.0]]), ONE * 0.5)}
    graph = chain(nir.IF(ONE, ONE), edges=[("n0", "w"), ("w", "n0"), ("input", "output")], **loop)
    assert run(graph, [1, 1, 1, 1, 1, 1]) == [2, 1, 1, 1, 1, 2]


@pytest.mark.parametrize(("reset", "spikes"), [("subtract", 7), ("zero", 5)])
def test_the_reset_rule_is_kept(reset, spikes):
    assert sum(run(chain(nir.Scale(ONE * 0.75), nir.IF(ONE, ONE)), [1] * 10, reset=reset)) == spikes


@pytest.mark.parametrize(
    ("readout", "expected"),
    [("spikes", [0, 1, 0]), ("membrane", [0.75, 0, 0.75]), ("accumulate", [0, 1, 1])],
)
def test_readouts(readout, expected):
    assert run(chain(nir.Scale(ONE * 0.75), nir.IF(ONE, ONE)), [1] * 3, readout=readout) == expected


@pytest.mark.parametrize(
    ("graph", "options", "message"),
    [
        (chain(nir.LIF(ONE * 0.01, ONE, ONE * 0, ONE)), {}, "'n0'.*--dt"),
        (chain(nir.LIF(ONE * 1e-3, ONE * 10, ONE * 0, ONE)), {}, "--reset subtract.*--reset-delay"),
        (chain(nir.LI(-ONE, ONE, ONE)), {"dt": 0.1}, "'n0'.*tau = -1"),
        (chain(nir.LI(ONE, ONE, ONE)), {"dt": 2}, "'n0'.*below dt"),
        (chain(nir.Delay(ONE)), {"dt": 0.3}, "'n0'.*whole number"),
        (chain(nir.Linear(np.ones((2, 3)))), {}, "'n0'.*input has shape"),
        (chain(nir.Linear(np.full((1, 1), np.nan))), {}, "'n0'.*NaN"),
        (chain(nir.Scale(ONE), edges=[("n0", "n0")]), {}, "cycle with no neuron"),
        (chain(nir.Scale(ONE), loose=nir.Scale(ONE)), {}, "'loose'.*severed"),
        (
            chain(nir.IF(ONE, ONE), nir.IF(ONE, ONE), edges=[("input", "n1"), ("n1", "n0")]),
            {},
            "entered at both",
        ),
        (chain(nir.Scale(ONE), shape=(10**6, 10**6)), {}, "'input'.*from 1 to"),
    ],
)
def test_what_is_unclear_or_wrong_is_refused(graph, options, message):
    with pytest.raises(nd.NeurodeployError, match=message):
        nd.compile(graph, **options)


@pytest.mark.parametrize("link", ["external", "raw"])
def test_a_file_cannot_make_us_read_another(tmp_path, link):
    nir.write(tmp_path / "net.nir", chain(nir.Scale(ONE)))
    (tmp_path / "secret").write_bytes(bytes(8))
    with h5py.File(tmp_path / "net.nir", "a") as file:
        node = file["node/nodes/n0"]
        del node["scale"]
        if link == "external":
            node["scale"] = h5py.ExternalLink(str(tmp_path / "secret"), "/")
        else:
            node.create_dataset("scale", (1,), "f8", external=[(str(tmp_path / "secret"), 0, 8)])
    with pytest.raises(nd.NeurodeployError, match="stored elsewhere"):
        nd.compile(tmp_path / "net.nir")


def test_huge_and_deep_files_are_refused_before_they_are_read(tmp_path):
    with h5py.File(tmp_path / "huge.nir", "w") as file:
        file.create_dataset("node/nodes/a/weight", (10**6, 10**6), "f8", chunks=True)
    with h5py.File(tmp_path / "deep.nir", "w") as file:
        file["node/nodes/again"] = file.create_group("node")
    for name in "huge.nir", "deep.nir":
        with pytest.raises(nd.NeurodeployError, match="past the limits"):
            nd.compile(tmp_path / name)


# Export.

EXPORTED = {
    "the documented example": (
        (1, 28, 28),
        lambda: nn.Sequential(
            nn.Flatten(), nn.Linear(784, 500), leaky(), nn.Linear(500, 10), leaky(output=True)
        ),
    ),
    "convolutions": (
        (2, 8, 8),
        lambda: nn.Sequential(
            nn.BatchNorm2d(2),
            nn.Conv2d(2, 4, 3, padding=1),
            leaky(1.0),
            nn.MaxPool2d(2),
            nn.Conv2d(4, 4, 3),
            leaky(),
            nn.AvgPool2d(2),
            nn.Flatten(),
            nn.Linear(4, 2),
        ),
    ),
    "recurrence": (
        (3,),
        lambda: nn.Sequential(
            snn.RLeaky(0.9, all_to_all=False, init_hidden=True),
            snn.RSynaptic(0.5, 0.9, linear_features=3, init_hidden=True),
        ),
    ),
    "a residual": (
        (1, 4, 4),
        lambda: Function(
            lambda m, x: m.a(m.conv(x)) + x, conv=nn.Conv2d(1, 1, 3, padding=1), a=leaky()
        ),
    ),
}


@pytest.mark.parametrize("name", EXPORTED)
def test_stock_nir_opens_the_export_and_our_import_loses_nothing(name, tmp_path):
    shape, make = EXPORTED[name]
    torch.manual_seed(0)
    model, x = lively(make()), counts(2, 8, *shape)
    nir.write(tmp_path / "net.nir", nd.to_nir(model, torch.zeros(1, *shape)))
    assert nir.read(tmp_path / "net.nir", type_check=True).metadata["dt"] > 0
    found = nd.compile(tmp_path / "net.nir").run(x, backend="float").outputs
    for ours, theirs in zip(found, run_steps(model, x), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
        assert np.ptp(theirs)


def test_the_standard_nodes_alone_say_the_same():
    """A maximum of summed spikes and a bias that differs at the border, without our metadata."""
    zero = {"reset_mechanism": "zero", "reset_delay": False}

    def forward(m, x):
        pooled = nn.functional.max_pool2d(m.a(x) + m.b(m.first(x)), 2)
        return m.c(m.second(m.norm(pooled)))

    layers = {
        "first": nn.Conv2d(2, 2, 1),
        "norm": nn.BatchNorm2d(2),
        "second": nn.Conv2d(2, 2, 3, padding=1),
    }
    torch.manual_seed(1)
    model = lively(Function(forward, a=leaky(**zero), b=leaky(**zero), c=leaky(**zero), **layers))
    graph, x = nd.to_nir(model, torch.zeros(1, 2, 6, 6)), counts(2, 8, 2, 6, 6)
    for node in graph, *graph.nodes.values():
        node.metadata = {}
    found = nd.compile(graph, dt=1e-4).run(x, backend="float").output
    np.testing.assert_array_equal(found, run_steps(model, x)[0])
    assert found.any()


def test_the_export_says_where_other_readers_differ(tmp_path):
    program = nd.compile(nn.Sequential(nn.Linear(2, 2), leaky(output=True)), torch.zeros(1, 2))
    notes = " ".join(program.export("nir", tmp_path / "net.nir"))
    assert "'subtract-delayed'" in notes and "membrane of '1'" in notes


# Other people's files.


@pytest.mark.slow
def test_every_real_file_compiles_or_is_refused_with_a_node(shared):
    compiled = active = 0
    for path in sorted(shared.glob("nir/*/*.nir")):
        try:
            program = nd.compile(path, reset="zero", dt=None if "sinabs" in path.name else 1e-4)
        except nd.NeurodeployError as error:
            assert re.search(r"'[\w.]+'", str(error)), path
        else:
            compiled += 1
            x = counts(1, 20, *program.input_shape)
            ours, reference = (program.run_batch(x, each).raw for each in ("sim", "reference"))
            np.testing.assert_array_equal(ours, reference)
            active += ours.any()
    assert compiled == 14 and active >= 9


@pytest.mark.parametrize("backend", ["float", "sim", pytest.param("lava", marks=pytest.mark.slow)])
def test_the_trace_recorded_on_a_loihi_2(shared, backend):
    folder = shared / "nir/paper_lif"
    x = np.loadtxt(folder / "lif_norse.csv", delimiter=",")[None, :, :1]
    chip = np.flatnonzero(np.loadtxt(folder / "lif_lava_loihi_fixed.csv", delimiter=",")[:, 2])
    spikes = nd.compile(folder / "lif_norse.nir", dt=1e-4).run(x, backend=backend).output
    assert np.flatnonzero(spikes).tolist() == (chip - 1).tolist() == [460, 510, 710, 760]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "reset"), [("bias", "zero"), ("noBias", "subtract")])
def test_the_braille_models(shared, name, reset):
    folder = shared / "nir/paper_braille"
    program = nd.compile(folder / f"braille_noDelay_{name}_{reset}.nir", reset=reset)
    known = json.loads((folder / f"parameters_noDelay_{name}_ref_{reset}.json").read_text())
    for node, layer in zip(program.original.populations, ("r", "out"), strict=True):
        assert [*node.alpha, *node.beta] == pytest.approx(
            [known[f"alpha_{layer}"], known[f"beta_{layer}"]]
        )
    x = counts(3, 64, 12, density=0.1)
    assert program.run(x).raw.any()
    for backend in "lava", "onnx":
        np.testing.assert_array_equal(program.run(x, backend=backend).raw, program.run(x).raw)


def test_nesting_changes_no_spike(shared):
    x = counts(4, 100, 12, density=0.1)
    files = "paper_braille/braille_noDelay_bias_zero.nir", "other/spyx_braille_zero_subgraph.nir"
    flat, nested = (nd.compile(shared / "nir" / name, reset="zero").run(x).raw for name in files)
    np.testing.assert_array_equal(nested, flat)
    assert flat.any()


def test_snntorchs_file_from_before_w_in_is_its_synaptic_neuron(tmp_path):
    neurons = snn.Synaptic(0.55, 0.9, reset_mechanism="zero", reset_delay=False, init_hidden=True)
    model, x = lively(nn.Sequential(nn.Linear(6, 4), neurons)), counts(3, 40, 6)
    steps = np.full(4, 1 / (1 - 0.55)), np.full(4, 1 / (1 - 0.9))
    weights = nir.Affine(model[0].weight.detach().numpy(), model[0].bias.detach().numpy())
    cuba = nir.CubaLIF(1e-4 * steps[0], 1e-4 * steps[1], steps[1], np.zeros(4), np.ones(4))
    nir.write(path := tmp_path / "old.nir", chain(weights, cuba, shape=(6,)))
    with h5py.File(path, "a") as file:
        del file["node/nodes/n1/w_in"]
    (spikes,) = run_steps(model, x)
    np.testing.assert_array_equal(nd.compile(path, reset="zero").run(x, "float").output, spikes)
    plain = nd.compile(path, exporter="nir", dt=1e-4).run(x, "float").output
    assert 0 < plain.sum() < spikes.sum()
