import shutil
from dataclasses import replace

import numpy as np
import pytest
import snntorch as snn
import torch
from playwright.sync_api import sync_playwright
from recordings import random_events
from scipy import stats
from snn_models import Function, build_classifier, counts, leaky, lively
from torch import nn
from toy_models import W, X, Y, hidden_first, linear, net, ruined, sound, two_heads

import neurodeploy as nd
from neurodeploy.reporting.report_plots import plot_activity
from neurodeploy.sim import reference


def test_a_good_program_passes_with_its_figures(classifier):
    program, x, y = classifier
    result = nd.validate(program, x, y, backend="onnx", tolerance=3)
    right = program.run(x).output.sum(axis=1).argmax(axis=1) == y
    assert result.passed and result.backend.identical and len(set(y)) > 1
    assert (result.metric, result.float_score) == ("accuracy", 100)
    assert result.fixed_score == pytest.approx(100 * right.mean())
    assert result.disagreement == pytest.approx(100 - result.fixed_score)
    assert result.interval[0] < result.difference < result.interval[1]


def test_the_interval_is_the_paired_t_tests(classifier):
    program, x, y = classifier

    def spikes(outputs, labels):
        return outputs.sum()

    fixed, exact = (program.run(x, backend).output.sum(axis=(1, 2)) for backend in ("sim", "float"))
    result = nd.validate(program, x, y, metric=spikes, higher_is_better=True)
    assert result.metric == "spikes"
    assert result.interval == pytest.approx(
        stats.ttest_rel(fixed, exact).confidence_interval(), 1e-4
    )


def test_a_loss_fails_and_names_layer_cause_and_remedy(classifier):
    _, x, y = classifier
    program = nd.compile(build_classifier(), torch.zeros(1, 20), weight_bits=2)
    result = nd.validate(program, x, y)
    assert not result.passed and result.disagreement > result.noise_floor
    assert "weight rounding. Compile with --calibrate" in result.failures[1]
    assert nd.validate(program, x, y, tolerance=100).passed
    assert nd.validate(program, x).verdict == "fail"


def test_without_labels_it_compares_outputs_and_says_so(classifier):
    result = nd.validate(*classifier[:2])
    assert result.passed and result.metric is None and "no labels" in result.notes[0]


def test_rmse_may_rise_by_five_percent(tracker):
    x = counts(20, 30, 2, 6, 8)
    exact = tracker.run(x, "float").output
    noise = np.random.default_rng(0).normal(size=exact.shape)
    result = nd.validate(tracker, x, exact + 3 * noise)
    assert result.passed and result.tolerance == pytest.approx(0.05 * 3 * noise.std(), 0.01)
    assert not nd.validate(tracker, x, exact + 1e-5 * noise).passed


def test_a_network_that_never_fires_does_not_pass():
    model = nn.Sequential(nn.Linear(3, 2), leaky(threshold=50))
    result = nd.validate(nd.compile(model, torch.zeros(1, 3)), counts(4, 9, 3), np.zeros(4))
    assert not result.passed and "never fires" in result.failures[0]


def test_a_back_end_that_differs_is_traced_to_layer_step_and_neuron(classifier, monkeypatch):
    honest = reference.run

    def faulty(graph, x, watch):
        trace = honest(graph, x, watch)
        trace.signals[watch.index("1")][1, 7, 5] ^= 1
        trace.signals[watch.index("3")][1, 9, 0] ^= 1
        return trace

    monkeypatch.setattr(reference, "run", faulty)
    result = nd.validate(*classifier, backend="reference", tolerance=100)
    assert not result.passed and "layer '1', sample 1, step 7, neuron 5" in result.failures[0]


def test_source_compares_with_the_users_module(classifier):
    program, x, y = classifier
    model = build_classifier()
    assert nd.validate(program, x[:20], y[:20], source=model, tolerance=100).passed
    model[2].weight.data *= -1
    result = nd.validate(program, x[:20], y[:20], source=model, tolerance=100)
    assert "not the model that was compiled" in result.failures[0]


def test_source_compares_every_output_that_was_kept():
    assert nd.validate(sound(two_heads()), X, Y, source=two_heads()).passed
    for outputs, verdict in (None, "fail"), ([1], "fail"), ([0], "pass"):
        result = nd.validate(sound(two_heads(), outputs=outputs), X, Y, source=two_heads(0 * W))
        assert result.verdict == verdict
    assert nd.validate(sound(hidden_first(), outputs=[1]), X, Y, source=hidden_first()).passed


@pytest.mark.slow
def test_named_outputs_with_host_readouts_are_judged_checked_and_trained():
    def forward(self, x):
        self.lif.reset_mem()
        spikes, membranes = map(torch.stack, zip(*map(self.lif, self.fc(x)), strict=True))
        return {"peak": membranes.amax(0).log_softmax(-1), "rate": spikes.mean(0)}

    model = Function(forward, fc=linear(0.05 * np.eye(3)), lif=snn.Leaky(0.9))
    program = nd.compile(model, torch.zeros(20, 2, 3))
    result = nd.validate(program, X, Y, source=model)
    assert result.passed and result.output_name == "peak" and result.source.score == 100
    assert nd.validate(nd.finetune(program, X[:48], Y[:48], epochs=1), X, Y).passed


@pytest.mark.parametrize("readout", ["membrane", "accumulate"])
def test_source_is_compared_with_what_a_readout_replaced(readout):
    program = sound(net(W), readout=readout)
    assert nd.validate(program, X, source=net(W)).source.differing == []
    assert nd.validate(program, X, source=net(1.5 * W)).source.differing == ["output 0"]


def test_it_says_where_the_data_is_longer_than_was_checked():
    program = replace(sound(net(W)), checked_steps=12)
    assert "20 steps" in nd.validate(program, X, Y).notes[0]
    assert not nd.validate(program, X, Y, source=net(W)).notes
    assert not nd.validate(program, X[:, :12], Y).notes


def test_a_result_prints_as_a_summary_and_as_a_table():
    result = nd.validate(sound(hidden_first(), output_names=["<b>", "digit"]), X, Y)
    assert "accuracy is 100 in float" in str(nd.validate(sound(net(W)), X, Y))
    first = "Parity passed on 300 samples: accuracy of 'digit' is 100 in float, 100 in fixed point."
    assert str(result).splitlines()[0] == f"{first} It loses 0 points, and at most 1.3."
    assert "<td>&lt;b&gt;</td>" in result._repr_html_()
    assert (
        "<b>"
        not in nd.validate(sound(hidden_first(), output_names=["h", "<b>"]), X, Y)._repr_html_()[3:]
    )


def test_the_command_gives_three_verdicts(cli):
    sound(hidden_first()).save("good.ndp")
    ruined(hidden_first()).save("bad.ndp")
    np.savez("data.npz", x=X, y=Y)
    assert cli("validate good.ndp data.npz").out.endswith("PASSED\n")
    assert cli("validate bad.ndp data.npz", status=1).out.endswith("FAILED\n")
    assert cli("validate good.ndp data.npz --limit 9", status=1).out.endswith("INCONCLUSIVE\n")
    found = cli("validate good.ndp data.npz --output 0 --json", status=1).json
    assert (found["verdict"], found["passed"], found["output"]) == ("inconclusive", False, 0)
    assert found["about"]["data"] == "data.npz" and "good.ndp" in found["about"]["model"]


def three_layers(beta=0.9):
    torch.manual_seed(0)
    last = snn.Leaky(beta, reset_mechanism="none", init_hidden=True, output=True)
    layers = nn.Linear(20, 40), leaky(), nn.Linear(40, 30), leaky(), nn.Linear(30, 4), last
    return lively(nn.Sequential(*layers))


def worst(program, x):
    result = nd.validate(program, x)
    assert not result.passed
    layer = max(result.layers, key=lambda each: each.error)
    assert f"worst layer is '{layer.name}'" in result.failures[-1]
    return layer


def test_coarse_weights_are_traced():
    program = nd.compile(three_layers(), torch.zeros(1, 20), readout="membrane")
    layer = program.integers.by_name["3"]
    coarse = layer.inputs[0].with_weight(layer.inputs[0].synapses.weight // 64 * 64)
    nodes = [
        replace(n, inputs=(coarse, *n.inputs[1:])) if n is layer else n
        for n in program.integers.nodes
    ]
    spoiled = replace(program, integers=replace(program.integers, nodes=tuple(nodes)))
    layer = worst(spoiled, counts(8, 40, 20))
    assert (layer.name, layer.weights[0], layer.cause) == ("3", "2", "weight rounding")


@pytest.mark.slow
def test_too_little_headroom_is_traced():
    short = counts(4, 2, 20)
    options = {"readout": "membrane", "calibrate": short, "target": "cpu"}
    program, x = nd.compile(three_layers(1.0), torch.zeros(1, 20), **options), counts(2, 3000, 20)
    layer = worst(program, x)
    assert (layer.name, layer.cause) == ("5", "saturation")
    assert "calibrate" not in layer.remedy


@pytest.mark.slow
def test_a_decay_that_12_bits_cannot_hold_is_traced():
    model, x = net([[0.5, 0.25]], beta=0.99988, reset_mechanism="none"), counts(1, 2000, 2)
    layer = worst(sound(model, 2, readout="membrane", calibrate=x), x)
    assert (layer.name, layer.cause) == ("1", "decay rounding")


@pytest.mark.slow
def test_the_report_shows_a_readout_that_has_no_threshold(tmp_path):
    nd.validate(sound(nn.Sequential(linear(W + 0.0137))), X, Y).report(tmp_path / "report.html")
    assert "membrane traces" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
@pytest.mark.slow
def test_the_report_in_a_browser(tracker, tmp_path):
    name = "<img src=x onerror=alert(1)>$\\nope$"
    model = nn.Sequential()
    model.add_module("fc", nn.Linear(3, 4))
    model.add_module(name, leaky())
    hostile = nd.compile(lively(model), torch.zeros(1, 3), weight_bits=2)
    failing = nd.validate(
        replace(hostile, notes=("</ul><script>alert(1)</script>",)), counts(40, 30, 3)
    )
    failing.report(tmp_path / "failed.html")
    x = tracker.frames(random_events())[None]
    nd.validate(tracker, x, np.full((1, x.shape[1], 2), 0.5)).report(tmp_path / "inconclusive.html")
    nd.validate(sound(net(np.eye(3), beta=0.5)), X, Y).report(tmp_path / "passed.html")
    quiet = ["--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        page, fetched = browser.new_page(), []
        page.on("request", lambda request: fetched.append(request.url))
        # A program without any error has no plot of its errors.
        for verdict, pictures in ("passed", 2), ("inconclusive", 4), ("failed", 3):
            page.goto((tmp_path / f"{verdict}.html").as_uri())
            assert page.locator("body > :first-child").inner_text() == f"Parity {verdict}"
            widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
            assert len(widths) == pictures and min(widths) > 100
        text = page.inner_text("body")
        assert name in text and "<script>" in text and not page.locator("script").count()
        for fact in "Sequential", "loihi2, 2-bit", "(40, 30, 3)", nd.__version__:
            assert fact in text
        assert "Energy of one sample" in text and "Cores, estimated" in text
    assert len([url for url in fetched if not url.startswith("data:")]) == 3


def test_the_reports_raster_finds_neurons_that_fire_at_every_step():
    spikes, v = np.zeros((4, 500), bool), np.zeros((4, 500))
    spikes[:, 300:310] = True
    raster = plot_activity({"stem": (spikes, v, spikes, v)}).axes[0]
    assert [len(line.get_xdata()) for line in raster.lines] == [40, 40]
