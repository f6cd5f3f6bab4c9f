"""Files that Norse, Sinabs, Rockpool and SpikingJelly write, against those libraries' spikes."""

from functools import partial

import nir
import numpy as np
import pytest
import sinabs
import sinabs.layers as sl
import torch
from sinabs.activation import MaxSpike, MembraneReset, SingleSpike
from torch import nn

import neurodeploy as nd
from neurodeploy.frontend.nir.importer import read_source
from neurodeploy.passes.multi_spike import multi_spikes

norse = pytest.importorskip("norse.torch")
reset_subtract = pytest.importorskip("norse.torch.functional.reset").reset_subtract
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::DeprecationWarning")]
W = np.float32([[0.5, 0.25, 0.125], [0.125, 0.375, 0.25]])
ONES = np.ones((1, 100, 3), np.float32)
STOCK = "loihi2-stock"
RANDOM = np.float32(np.random.default_rng(0).random((1, 100, 3)) < 0.6)


def fc(gain=1):
    layer = nn.Linear(3, 2, bias=False)
    layer.weight.data = torch.tensor(gain * W)
    return layer


def pair(value):
    return torch.full((2,), float(value))


def saved(graph, tmp_path):
    nir.write(tmp_path / "net.nir", graph)
    return tmp_path / "net.nir"


def assert_gives(path, theirs, totals=None, **options):
    """The library's output at every step in floats, and nearly its totals in integers."""
    program = nd.compile(path, **options)
    for x in ONES, RANDOM:
        with torch.no_grad():
            expected = theirs(torch.tensor(x[0])).numpy()
        np.testing.assert_allclose(program.run(x, "float").output[0], expected, atol=1e-5)
        np.testing.assert_allclose(program.run(x).output[0].sum(0), expected.sum(0), 0.01, 1)
        assert expected.any()
    for backend in ("float", "sim") if totals else ():
        assert program.run(ONES, backend).output[0].sum(0).tolist() == totals, backend
    return program


def from_norse(cell, gain, tmp_path, **options):
    model = norse.SequentialState(fc(gain), cell)

    def run(x):
        state, steps = None, []
        for frame in x:
            output, state = model(frame[None], state)
            steps.append(output)
        return torch.cat(steps)

    return saved(norse.to_nir(model, torch.zeros(1, 3), **options), tmp_path), run


def membrane(**more):
    return {"tau_mem_inv": pair(100), "v_leak": pair(0), "v_th": pair(1)} | more


def norses_lif(dt):
    return norse.LIFCell(norse.LIFParameters(tau_syn_inv=pair(200), **membrane()), dt=dt)


def test_norses_lif(tmp_path):
    path, theirs = from_norse(norses_lif(1e-3), 1, tmp_path)
    program = assert_gives(path, theirs, [32, 31], exporter="norse", dt=1e-3)
    assert "v_reset=0" in program.notes[0]


@pytest.mark.parametrize("dt", [1e-3, 2e-3, 5e-4])
@pytest.mark.parametrize("written", ["default", "the cell's", "seconds"])
def test_norses_export_dt_is_settled_or_asked(dt, written, tmp_path):
    export_dt = {"default": 1e-3, "the cell's": dt, "seconds": 1.0}[written]
    path, theirs = from_norse(norses_lif(dt), 1, tmp_path, dt=export_dt)
    assert_gives(path, theirs, exporter="norse", dt=dt, lost={"export_dt": export_dt})
    if not dt == export_dt == 1e-3:
        with pytest.raises(nd.NeurodeployError, match="--lost export_dt="):
            nd.compile(path, exporter="norse", dt=dt)
    for guess in {}, {"dt": dt}, {"dt": dt * dt}:
        with pytest.raises(nd.NeurodeployError, match="--exporter norse"):
            nd.compile(path, **guess)


@pytest.mark.parametrize(
    "own, options, totals",
    [
        ({}, {"reset": "zero"}, [25, 25]),
        ({"v_reset": pair(0.5)}, {"lost": {"v_reset": 0.5}}, [49, 33]),
        ({"v_reset": torch.tensor([0.5, -1])}, {"lost": {"1.v_reset": [0.5, -1]}}, None),
        ({"reset_method": reset_subtract}, {"reset": "subtract"}, None),
        ({"v_leak": pair(-0.4)}, {"reset": "zero"}, None),
    ],
)
def test_norses_box_needs_its_reset(own, options, totals, tmp_path):
    cell = norse.LIFBoxCell(norse.LIFBoxParameters(**membrane(**own)))
    path, theirs = from_norse(cell, 4, tmp_path)
    assert_gives(path, theirs, totals, exporter="norse", dt=1e-3, **options)
    with pytest.raises(nd.NeurodeployError, match=r"drops the reset.*v_reset"):
        nd.compile(path, exporter="norse", dt=1e-3)


def test_norses_integrators(tmp_path):
    leaky = norse.LIBoxCell(norse.LIBoxParameters(tau_mem_inv=pair(100), v_leak=pair(0.5)))
    assert_gives(*from_norse(leaky, 1, tmp_path), exporter="norse", dt=1e-3)
    cell = norse.IAFCell(norse.IAFParameters(v_th=pair(1), v_reset=pair(0.25)))
    assert_gives(*from_norse(cell, 1, tmp_path), exporter="norse", lost={"v_reset": 0.25})


def from_sinabs(layer, gain, tmp_path):
    model = nn.Sequential(fc(gain), layer)

    def run(x):
        sinabs.reset_states(model)
        return model(x)

    run(torch.zeros(1, 3))
    return saved(sinabs.to_nir(model, torch.zeros(1, 3)), tmp_path), run


def test_sinabs_iaf_fires_at_its_threshold_and_subtracts(tmp_path):
    path, theirs = from_sinabs(sl.IAFSqueeze(batch_size=1), 1, tmp_path)
    for options in (
        {"exporter": "sinabs"},
        {"exporter": "Sinabs", "dt": 1e-3},
        {"reset": "subtract"},
    ):
        assert_gives(path, theirs, [87, 75], **options)
    with pytest.raises(nd.NeurodeployError, match="--exporter sinabs"):
        nd.compile(path)
    path, theirs = from_sinabs(sl.IAFSqueeze(batch_size=1, reset_fn=MembraneReset()), 1, tmp_path)
    assert_gives(path, theirs, exporter="sinabs", reset="zero")


def test_a_step_that_would_weaken_sinabs_input_is_asked_about(tmp_path):
    path, _ = from_sinabs(sl.IAFSqueeze(batch_size=1), 1, tmp_path)
    with pytest.raises(nd.NeurodeployError, match="--exporter sinabs"):
        nd.compile(path, reset="subtract", dt=1e-3)


@pytest.mark.parametrize(
    "gain, own, totals",
    [
        (4, {"norm_input": True}, [28, 23]),
        (1, {"norm_input": False}, [83, 70]),
        (1, {"norm_input": True, "tau_syn": 5.0}, None),
    ],
)
def test_sinabs_lif(gain, own, totals, tmp_path):
    layer = sl.LIFSqueeze(tau_mem=pair(10), spike_threshold=pair(1), batch_size=1, **own)
    path, theirs = from_sinabs(layer, gain, tmp_path)
    assert_gives(path, theirs, totals, exporter="sinabs", lost=own)
    with pytest.raises(nd.NeurodeployError, match="drops norm_input"):
        nd.compile(path, exporter="sinabs")
    with pytest.raises(nd.NeurodeployError, match="--exporter"):
        nd.compile(path, dt=1, reset="subtract")


def test_sinabs_convolutions_and_pools():
    torch.manual_seed(0)
    once = {"spike_fn": SingleSpike, "batch_size": 1}
    model = nn.Sequential(
        *(nn.Conv2d(2, 3, 3), sl.IAFSqueeze(**once), sl.SumPool2d(2), nn.Flatten()),
        *(nn.Linear(12, 4), sl.IAFSqueeze(**once)),
    )
    x = torch.rand(30, 2, 6, 6).round()
    expected = model(x).detach().numpy()
    program = nd.compile(sinabs.to_nir(model, x), exporter="sinabs")
    np.testing.assert_array_equal(program.run(x[None], "float").output[0], expected)
    assert expected.any()


def test_the_axes_of_the_exporters_example_are_dropped():
    model = norse.SequentialState(fc(), norse.IAFCell(norse.IAFParameters(v_th=pair(1))))
    graph = norse.to_nir(model, torch.zeros(1, 3))
    graph.nodes["input"] = nir.Input(np.array([4, 3]))
    assert nd.compile(graph, exporter="norse").input_shape == (3,)


def test_sinabs_leaky_integrator(tmp_path):
    layer = sl.ExpLeakSqueeze(tau_mem=pair(10), batch_size=1)
    assert_gives(*from_sinabs(layer, 1, tmp_path), exporter="sinabs")


def from_rockpool(gain, tmp_path, **own):
    from rockpool.nn.combinators import Sequential
    from rockpool.nn.modules.torch import LIFTorch, LinearTorch
    from rockpool.nn.modules.torch.nir import to_nir

    linear = LinearTorch((3, 2), weight=torch.tensor(W.T * gain))
    model = Sequential(linear, LIFTorch(2, tau_mem=0.02, tau_syn=0.005, **own))

    def run(x):
        model[1].vmem, model[1].isyn = torch.zeros(2), torch.zeros(2, 1)
        return model(x[None])[0][0]

    return saved(to_nir(model), tmp_path), run


@pytest.mark.parametrize("bias, totals", [(0, [92, 78]), (-0.2, None)])
def test_rockpools_lif(bias, totals, tmp_path):
    path, theirs = from_rockpool(0.25, tmp_path, bias=pair(bias))
    lost = {"bias": nn.Parameter(pair(bias))} if bias else None
    assert assert_gives(path, theirs, totals, exporter="rockpool", lost=lost).original.dt_s == 1e-3
    for guess in {}, {"dt": 1e-3}, {"dt": 1e-3, "reset": "subtract"}:
        with pytest.raises(nd.NeurodeployError, match="--exporter rockpool"):
            nd.compile(path, **guess)
    with pytest.raises(nd.NeurodeployError, match="Drop --dt"):
        nd.compile(path, exporter="rockpool", dt=2e-3)


def test_rockpools_bias_is_asked_for_once_its_neurons_are_trained(tmp_path):
    from rockpool.nn.combinators import Sequential
    from rockpool.nn.modules.torch import LIFTorch, LinearTorch
    from rockpool.nn.modules.torch.nir import to_nir

    model = Sequential(
        LinearTorch((3, 2), weight=torch.tensor(W.T / 16)), LIFTorch(2, max_spikes_per_dt=1)
    )
    model(torch.tensor(RANDOM))[0].sum().backward()
    for name in "bias", "threshold":
        learned = getattr(model[1], name)
        learned.data -= 0.01 * learned.grad / learned.grad.abs().max()
    path = saved(to_nir(model), tmp_path)
    with pytest.raises(nd.NeurodeployError, match="drops the bias"):
        nd.compile(path, exporter="rockpool")
    model[1].vmem, model[1].isyn = torch.zeros(2), torch.zeros(2, 1)
    program = nd.compile(path, exporter="rockpool", lost={"1_LIFTorch.bias": model[1].bias})
    expected = model(torch.tensor(RANDOM))[0].detach()
    np.testing.assert_array_equal(program.run(RANDOM, "float").output, expected)
    assert 0 < expected.mean() < 1


def iaf(**own):
    return lambda gain, path: from_sinabs(sl.IAFSqueeze(batch_size=1, **own), gain, path)


def lif(**own):
    own |= {"tau_mem": pair(10), "spike_threshold": pair(1), "batch_size": 1, "norm_input": False}
    return lambda gain, path: from_sinabs(sl.LIFSqueeze(**own), gain, path)


SINABS = {"exporter": "sinabs"}


@pytest.mark.parametrize(
    "make, options",
    [
        (iaf(), SINABS),
        (iaf(), {"reset": "subtract"}),
        (iaf(reset_fn=MembraneReset()), SINABS | {"reset": "zero"}),
        (lif(tau_syn=2.0), SINABS | {"lost": {"norm_input": False, "tau_syn": 2}}),
        (from_rockpool, {"exporter": "rockpool"}),
    ],
)
def test_several_spikes_are_exact_or_on_the_stock_neuron_refused(make, options, tmp_path):
    outcomes = set()
    for gain in 0.125, 0.25, 0.5, 1, 1.5, 2, 4:
        path, theirs = make(gain, tmp_path)
        expected = theirs(torch.tensor(RANDOM[0])).detach().numpy()
        outcomes.add(twice := expected.max() > 1)
        exact = nd.compile(path, calibrate=RANDOM, **options)
        np.testing.assert_array_equal(exact.run(RANDOM, "float").output[0], expected)
        assert not exact.multi_spike
        source = read_source(path, single_spike=True, **options)
        (name,) = source.multi_spike
        if not twice:
            assert not multi_spikes(source.network, [name], RANDOM)
            continue
        with pytest.raises(nd.NeurodeployError, match=f"threshold in '{name}'.*SingleSpike"):
            nd.compile(path, calibrate=RANDOM, target=STOCK, **options)
        first = (expected > 1).any(1).argmax()
        for steps, count in (first, 0), (first + 1, (expected[first] > 1).sum()):
            found = multi_spikes(source.network, [name], RANDOM[:, :steps]) if steps else {}
            assert found == ({name: count} if count else {})
    assert outcomes == {False, True}


@pytest.mark.parametrize(
    "make, exporter, lost",
    [
        (iaf(spike_fn=SingleSpike), "sinabs", {"spike_fn": "SingleSpike"}),
        (iaf(spike_fn=SingleSpike), "sinabs", {"1.spike_fn": SingleSpike, "min_v_mem": None}),
        (iaf(spike_fn=MaxSpike(1)), "sinabs", {"spike_fn": MaxSpike(1)}),
        (partial(from_rockpool, max_spikes_per_dt=1), "rockpool", {"max_spikes_per_dt": 1}),
    ],
)
def test_the_user_can_say_that_it_fires_once(make, exporter, lost, tmp_path):
    path, theirs = make(3, tmp_path)
    program = assert_gives(path, theirs, exporter=exporter, lost=lost, calibrate=ONES)
    assert not program.multi_spike and "several spikes" not in " ".join(program.notes)


def test_each_neuron_may_have_its_own_most_spikes(tmp_path):
    path, theirs = from_rockpool(30, tmp_path)
    most = np.arange(1, 1 + (found := theirs(torch.tensor(ONES[0]))).shape[1])
    program = nd.compile(path, exporter="rockpool", lost={"max_spikes_per_dt": most})
    assert found.max() > most.max()
    np.testing.assert_array_equal(program.run(ONES, "float").output.max(axis=(0, 1)), most)


def test_the_doubt_survives_a_file_and_an_export(tmp_path):
    path, _ = iaf()(3, tmp_path)
    nd.compile(path, exporter="sinabs", lost={"spike_fn": MaxSpike(2)}, target=STOCK).save(
        tmp_path / "net.ndp"
    )
    program = nd.load(tmp_path / "net.ndp")
    assert program.multi_spike == ("1",) and "fires once a step" in program.notes[-1]
    program.export("nir", path)
    with pytest.raises(nd.NeurodeployError, match="twice its threshold"):
        nd.compile(path, calibrate=ONES, target=STOCK)
    assert nd.compile(path).run(ONES).output.max() > 1
    assert not nd.compile(path, calibrate=ONES, lost={"spike_fn": "SingleSpike"}).multi_spike


@pytest.mark.parametrize("spike_fn", [SingleSpike, MaxSpike(2)])
def test_sinabs_with_a_floor(spike_fn, tmp_path):
    path, theirs = iaf(min_v_mem=-0.25, spike_fn=spike_fn)(3, tmp_path)
    x = RANDOM * np.resize([1, -1, 2], RANDOM.shape[1])[:, None].astype(np.float32)
    expected = theirs(torch.tensor(x[0])).detach().numpy()
    floored, free = (
        nd.compile(path, exporter="sinabs", lost={"min_v_mem": floor, "spike_fn": spike_fn})
        for floor in (-0.25, None)
    )
    np.testing.assert_array_equal(floored.run(x, "float").output[0], expected)
    assert (free.run(x, "float").output[0] != expected).any()


def test_lost_settings_that_no_program_can_follow_are_refused(tmp_path):
    with pytest.raises(nd.NeurodeployError, match="floor"):
        nd.compile(iaf()(1, tmp_path)[0], exporter="sinabs", lost={"min_v_mem": 0.5})
    with pytest.raises(nd.NeurodeployError, match="recurrent weights"):
        nd.compile(from_rockpool(1, tmp_path)[0], exporter="rockpool", lost={"has_rec": True})


@pytest.mark.parametrize(
    "name, options", [("rockpool", {}), ("norse", {"dt": 1e-4, "reset": "zero"})]
)
def test_the_traces_that_they_gave_for_the_nir_paper(shared, name, options):
    trace = np.loadtxt(shared / f"nir/paper_lif/lif_{name}.csv", delimiter=",")
    program = nd.compile(shared / f"nir/paper_lif/lif_{name}.nir", exporter=name, **options)
    spikes = program.run(trace[None, :, :1], "float").output
    assert np.flatnonzero(spikes).tolist() == np.flatnonzero(trace[:, 2]).tolist() != []


def test_spikingjellys_file_needs_only_its_step():
    from spikingjelly.activation_based import functional, neuron, nir_exchange

    model = nn.Sequential(fc(2), neuron.LIFNode())

    def theirs(x):
        functional.reset_net(model)
        return torch.cat([model(frame[None]) for frame in x])

    model[0].weight.data += 0.01  # it fires at the threshold, and NIR above it
    assert_gives(nir_exchange.export_to_nir(model, torch.zeros(1, 3)), theirs, dt=1e-4)


def test_a_sample_starts_from_rest():
    one = np.ones(1)
    neurons = nir.LIF(0.01 * one, one, -65 * one, -50 * one, -65 * one)
    graph = nir.NIRGraph.from_list(nir.Linear(np.array([[30.0]])), neurons)
    program = nd.compile(graph, dt=1e-3)
    for backend in "float", "sim":
        assert np.flatnonzero(program.run(ONES[:, :30, :1], backend).output).tolist() == [
            6,
            13,
            20,
            27,
        ]
        assert not program.run(0 * ONES[:, :30, :1], backend).output.any()
    with pytest.raises(nd.NeurodeployError, match="v_leak"):
        nd.compile(graph, dt=1e-3, reset="subtract")


def test_answers_on_the_command_line(cli, tmp_path):
    layer = sl.LIFSqueeze(tau_mem=pair(10), spike_threshold=pair(1), batch_size=1, norm_input=False)
    from_sinabs(layer, 1, tmp_path)
    start = "compile net.nir -o net.ndp --exporter"
    cli(f"{start} sinabs --lost norm_input=False --lost 1.tau_syn=0,0 --lost min_v_mem=None")
    assert nd.load("net.ndp").run(ONES, "float").output.sum(1).tolist() == [[83, 70]]
    for wrong, message in [
        ("sinabs --lost norm_input", "NAME=VALUE"),
        ("sinabs --lost norm_input=maybe", "Give a number"),
        ("sinabs --lost norm_input=1 --lost bias=1", "has lost min_v_mem, norm_input, reset"),
        ("sinabs --lost norm_input=1 --lost spike_fn=Once", "Choose SingleSpike"),
        ("sinabs --lost norm_input=1 --lost reset=never", "unknown reset rule"),
        ("brian", "Choose nir, snntorch"),
    ]:
        assert message in cli(f"{start} {wrong}", status=2).err
