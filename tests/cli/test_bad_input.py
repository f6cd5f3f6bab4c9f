"""Each gives status 2 and one message, and leaves an earlier output as it was."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from recordings import as_csv, random_events
from snn_models import build_classifier

import neurodeploy as nd

TAKES_A_FILE = {
    "net.ndp": [
        "simulate {} data.npz -o out",
        "validate {} data.npz --report out",
        "energy {} data.npz",
        "stream {} events.csv -o out",
        "export {} --format onnx -o out",
        "inspect {}",
        "finetune {} data.npz -o out",
        "sweep {} data.npz -o out",
    ],
    "data.npz": [
        "simulate net.ndp {} -o out",
        "validate net.ndp {} --report out",
        "energy net.ndp {}",
        "compile net.nir --calibrate {} -o out",
        "finetune net.ndp {} -o out",
        "sweep net.ndp {} -o out",
    ],
    "net.nir": ["compile {} -o out", "inspect {}"],
    "events.h5": ["stream tracker.ndp {} -o out", "inspect {}", "simulate tracker.ndp {} -o out"],
    "chip.toml": ["compile net.nir --target {} -o out", "train {}"],
}


@pytest.fixture
def refuses(cli, files, classifier):
    classifier[0].export("nir", "net.nir")
    Path("events.csv").write_text(as_csv(random_events()))
    Path("events.h5").write_bytes(Path("net.nir").read_bytes())
    Path("chip.toml").write_text('base = "loihi2"\n')
    Path("out").write_text("earlier")

    def check(line, message):
        done = cli(line, status=2)
        assert len(re.findall("^Error: ", done.err, re.M)) == 1 and re.search(message, done.err), (
            done.err
        )
        assert Path("out").read_text() == "earlier" and not list(files.glob(".*"))

    return check


@pytest.mark.parametrize("fault", ["missing", "empty", "cut", "wrong kind", "folder"])
@pytest.mark.parametrize("good", TAKES_A_FILE)
def test_bad_files(refuses, good, fault):
    bad, whole = Path("bad" + Path(good).suffix), Path(good).read_bytes()
    if fault == "folder":
        bad.mkdir()
    elif fault != "missing":
        contents = {
            "empty": b"",
            "cut": whole[: len(whole) // 2],
            "wrong kind": b"\x89PNG\r\n" * 99,
        }
        bad.write_bytes(contents[fault])
    for line in TAKES_A_FILE[good]:
        refuses(line.format(bad), bad.name)


def spoiled(value):
    def change(x, y):
        x = x.copy()
        x[150, 2, 3] = value
        return x, y

    return change


BAD_ARRAYS = {
    "no time axis": (lambda x, y: (x[:, 0], y), "shape"),
    "swapped axes": (lambda x, y: (x.swapaxes(1, 2), y), "order of the axes"),
    "no samples": (lambda x, y: (x[:0], y[:0]), "at least one sample"),
    "no steps": (lambda x, y: (x[:, :0], y), "at least one sample and step"),
    "text": (lambda x, y: (x.astype(str), y), "real numbers"),
    "complex": (lambda x, y: (x + 1j, y), "real numbers"),
    "NaN": (spoiled(np.nan), "sample 150, step 2.*finite"),
    "infinity": (spoiled(np.inf), "sample 150, step 2.*finite"),
    "fraction": (spoiled(0.5), "0.5 in sample 150.*calibration"),
    "negative": (spoiled(-1), "-1 in sample 150.*counts"),
    "huge": (spoiled(1e6), "above this program's limit"),
}
BAD_LABELS = {
    "too few labels": (lambda x, y: (x, y[1:]), "each of the 200 samples"),
    "unknown class": (lambda x, y: (x, y + 1), "class from 0 to 3"),
    "fractional class": (lambda x, y: (x, y / 2), "class from 0 to 3"),
    "NaN label": (lambda x, y: (x, y * np.nan), "finite label"),
    "wrong width": (lambda x, y: (x, np.ones((200, 3))), "do not fit"),
}


@pytest.mark.parametrize("name", BAD_ARRAYS | BAD_LABELS)
def test_bad_data(refuses, classifier, name, monkeypatch):
    monkeypatch.setattr(
        "neurodeploy.data.batches.BATCH_BYTES", 100_000
    )  # places count from the start
    change, message = (BAD_ARRAYS | BAD_LABELS)[name]
    program, (x, y) = classifier[0], change(*classifier[1:])
    np.savez("bad.npz", x=x, y=y)
    lines = ["validate net.ndp bad.npz --report out", "finetune net.ndp bad.npz -o out"]
    calls = [lambda: nd.validate(program, x, y)]
    if name in BAD_ARRAYS:
        lines += ["simulate net.ndp bad.npz -o out", "energy net.ndp bad.npz"]
        calls += [lambda: nd.energy(program, x)]
        calls += [lambda b=b: program.run(x, b) for b in ("sim", "reference", "onnx", "lava")]
    for line in lines:
        refuses(line, message)
    for call in calls:
        with pytest.raises(nd.NeurodeployError, match=message):
            call()


@pytest.mark.parametrize(
    "line, message",
    [
        ("compile net.nir -o out --weight-bits 9", "takes 2 to 8"),
        ("compile net.nir -o out --target loihi3", "Choose loihi2"),
        ("compile net.nir -o out --dt nan", "--dt"),
        ("compile net.nir -o out --reset maybe", "zero or subtract"),
        ("compile net.nir -o out --readout votes", "spikes, membrane"),
        ("compile net.nir -o out --bin 1", "such as 1ms"),
        ("compile net.nir -o out --bin 1ms", "--frame"),
        ("compile net.nir -o out --sensor big", "640x480"),
        ("compile net.nir -o out --steps 0", "--steps"),
        ("compile net.nir -o out --metric f1", "accuracy, rmse"),
        ("compile net.nir -o out --coding morse --steps 3", "rate, ttfs"),
        ("compile net.nir -o out --input-shape 2,x", "--input-shape"),
        ("compile net.nir -o out --input-shape 99999,99999", "holds from 1 to"),
        ("compile model.py:Net -o out", "model.py:Net"),
        ("compile net.nir -o net.nir", "also an input"),
        ("compile net.nir -o nowhere/net.ndp", "folder does not exist"),
        ("compile net.nir -o .", "not a regular file"),
        ("simulate net.ndp data.npz -o out --backend chip", "Choose sim"),
        ("simulate net.ndp data.npz -o out --limit 0", "--limit"),
        ("simulate net.ndp data.npz -o out --threads 0", "--threads"),
        ("simulate net.ndp data.npz -o out/x.npz", "folder does not exist"),
        ("simulate net.ndp events.csv -o out", "no binning"),
        ("simulate tracker.ndp events.csv --sensor 4x4 -o out", "outside the 4x4 sensor"),
        ("validate net.ndp data.npz --tolerance -1", "--tolerance"),
        ("validate net.ndp data.npz --metric miou", "xmin"),
        ("validate net.ndp data.npz --weights net.nir", "--source"),
        ("energy net.ndp data.npz --budget lots", "5uJ"),
        ("energy net.ndp data.npz --prices free", "float32"),
        ("stream net.ndp events.csv -o out", "no binning"),
        ("stream tracker.ndp events.csv -o out --sensor 4x4", "outside the 4x4 sensor"),
        ("stream tracker.ndp events.csv -o out --backend onnx", "cannot stream"),
        ("stream tracker.ndp udp://nothing -o out", "no port"),
        ("stream tracker.ndp events.csv -o .", "Cannot write"),
        ("export net.ndp --format pdf -o out", "nir, lava"),
        ("export net.ndp --format lava -o out", "Cannot create the folder"),
        ("export net.ndp --format netx -o out", "loihi2-stock"),
        ("sweep net.ndp data.npz -o out --corrupt fog", "hot-pixels"),
        ("sweep net.ndp data.npz -o out --corrupt jpeg", "for images"),
        ("sweep net.ndp data.npz -o out --steps 31", "fewer than the 31"),
        ("finetune net.ndp data.npz -o out --epochs 0", "--epochs"),
        ("train nothing", "regressor-small"),
        ("train regressor-small --set hiden=5", "hiden is not one of"),
        ("train regressor-small --set hidden=many", "hidden cannot be"),
        ("train regressor-small --device tpu", "--device"),
        ("train localizer-pets", "--data"),
        ("demo --out out", "Cannot create the folder"),
    ],
)
def test_bad_options(refuses, line, message):
    refuses(line, message)


@pytest.mark.parametrize(
    "call",
    [
        lambda p, x: nd.compile(None),
        lambda p, x: nd.compile(42),
        lambda p, x: nd.compile(build_classifier()),
        lambda p, x: nd.compile(build_classifier(), torch.zeros(1, 7)),
        lambda p, x: nd.compile(build_classifier(), "example"),
        lambda p, x: nd.compile(build_classifier(), x[0], calibrate=x * np.nan),
        lambda p, x: nd.compile(build_classifier(), x[0], weight_bits="8"),
        lambda p, x: nd.compile(build_classifier(), x[0], steps=2.5),
        lambda p, x: nd.compile(build_classifier(), x[0], target=None),
        lambda p, x: nd.compile(build_classifier(), x[0], dt="fast"),
        lambda p, x: nd.compile(build_classifier(), input_shape=20.5),
        lambda p, x: nd.to_nir("model", x),
        lambda p, x: nd.load(None),
        lambda p, x: nd.read_events(None),
        lambda p, x: nd.validate("net.ndp", x),
        lambda p, x: nd.validate(p, None),
        lambda p, x: nd.validate(p, x, limit=1.5),
        lambda p, x: nd.validate(p, x, tolerance="1"),
        lambda p, x: nd.validate(p, x, x[:, 0, 0], metric=lambda *_: "good", higher_is_better=True),
        lambda p, x: nd.energy(p, [[1, 2], [3]]),
        lambda p, x: nd.finetune(p, x, epochs=1.5),
        lambda p, x: p.run(None),
        lambda p, x: p.run(x, threads=1.5),
        lambda p, x: p.save(None),
        lambda p, x: p.stream().push(x),
        lambda p, x: p.stream(sensor="wide"),
    ],
)
def test_bad_calls(classifier, call):
    with pytest.raises(nd.NeurodeployError):
        call(*classifier[:2])


def test_a_bad_calibration_sample_is_named_by_its_place_in_the_data():
    x = np.zeros((1000, 5, 20))
    x[900:, 3, 0] = np.nan
    with pytest.raises(nd.NeurodeployError, match=r"sample 90\d, step 3"):
        nd.compile(build_classifier(), x[:1, 0], calibrate=x)


@pytest.mark.parametrize(
    "line", ["inspect net.ndp", "simulate net.ndp data.npz", "compile regressor -o new.ndp"]
)
def test_a_readers_option_is_refused_where_no_recording_is_read(cli, files, line):
    assert "Drop --time-unit" in cli(f"{line} --time-unit ms", status=2).err


def test_a_report_never_replaces_the_users_own_module(cli, files):
    (files / "model.py").write_text("net = 1")
    done = cli("validate net.ndp data.npz --source model.py:net --report model.py", status=2)
    assert "would be lost" in done.err and (files / "model.py").read_text() == "net = 1"
