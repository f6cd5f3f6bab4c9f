import dataclasses
import json
import subprocess
import sys

import numpy as np
import pytest
import tampering
from tampering import VERSION1

import neurodeploy as nd
from neurodeploy.events.binning import Binning
from neurodeploy.storage import schema


def test_a_file_of_format_version_1_gives_its_integers():
    """Real Lava gave the expected ones. Neither file may ever be made again."""
    program, expected = nd.load(VERSION1), np.load(VERSION1.with_suffix(".npz"))
    result = program.run(expected["x"])
    np.testing.assert_array_equal(result.raw, expected["raw"])
    np.testing.assert_array_equal(result.raws[1], expected["raw1"])
    np.testing.assert_array_equal(result.output, expected["output"])
    found = program.run(expected["x"], "float").output
    np.testing.assert_allclose(found, expected["float_output"], atol=1e-5)
    assert (program.binning.bin_us, program.binning.sensor) == (1000, (12, 12))
    assert program.is_tuned and program.settings.steps == 20 and program.target.name == "loihi2"


def opened_whole(path, tmp_path):
    """Yields a stored program and its copy, once each has given the stored results."""
    expected = np.load(path.with_suffix(".npz"))
    nd.load(path).save(tmp_path / "again.ndp")
    for program in nd.load(path), nd.load(tmp_path / "again.ndp"):
        result = program.run(expected["x"])
        np.testing.assert_array_equal(result.raw, expected["raw"])
        np.testing.assert_array_equal(result.output, expected["output"])
        found = program.run(expected["x"], "float").output
        np.testing.assert_allclose(found, expected["float_output"], atol=1e-5)
        yield program, result


@pytest.mark.parametrize(
    "name", ["dense", "recurrent", "convolutional", "finetuned", "binning", "coding", "netx"]
)
def test_what_the_first_release_saved_opens_whole(name, tmp_path):
    """That release wrote both files, so neither may ever be made again."""
    path = VERSION1.with_suffix("") / f"{name}.ndp"
    for program, _ in opened_whole(path, tmp_path):
        assert program.is_tuned == (name == "finetuned")
        assert program.settings.coding == ("rate" if name == "coding" else None)
        if name == "binning":
            assert program.binning == Binning((2, 6, 6), 2000, (12, 12), binary=True)


@pytest.mark.parametrize("name", ["plain", "finetuned", "stock", "sinabs"])
def test_files_of_format_version_2_open_whole(name, tmp_path):
    """The release of that format wrote both files, so neither may ever be made again."""
    path = VERSION1.with_name("version2") / f"{name}.ndp"
    for program, result in opened_whole(path, tmp_path):
        assert result.raw.any() and program.is_tuned == (name == "finetuned")
        assert program.target.programmable_neurons == (name != "stock")
        assert program.multi_spike == (("1", "3") if name == "sinabs" else ())


@pytest.mark.parametrize(
    "name",
    [
        *(f"version1/{name}" for name in ("moved", "moved-finetuned")),
        *(f"version2/{name}" for name in ("rules", "moved", "moved-finetuned")),
        "version3/moved-finetuned",
    ],
)
def test_every_reset_rule_opens_as_its_kind(name, tmp_path):
    """The hand-written steps of those releases gave these integers. They are never made again."""
    path = VERSION1.parent / f"{name}.ndp"
    expected = np.load(path.with_suffix(".npz"))
    for program, _ in opened_whole(path, tmp_path):
        written = [node.kind for node in program.original.populations]
        assert [node.kind for node in program.floats.populations] == written
        assert [n.kind for n in program.target.written(program.integers).populations] == written
        assert nd.validate(program, expected["x"]).layers[0].error < 0.1
        if name in ("version2/rules", "version2/moved"):
            for layer, record in program.run(expected["x"], record=True).records.items():
                np.testing.assert_array_equal(record.membrane, expected[f"membrane {layer}"])


def test_the_schema_stores_every_field_of_a_program():
    fields = {field.name for field in dataclasses.fields(nd.Program)}
    assert set(schema.fields_of(schema.PROGRAM).values()) == fields


@pytest.mark.parametrize("stored", schema.RECORDS)
def test_the_schema_stores_every_field(stored):
    fields = dataclasses.fields(schema.RECORDS[stored][0])
    assert set(schema.fields_of(schema.RECORDS[stored][1]).values()) == {
        field.name for field in fields
    }


def test_a_key_need_not_have_its_fields_name(monkeypatch, tmp_path):
    program = nd.load(VERSION1)
    kind, keys = schema.RECORDS["Projection"]
    monkeypatch.setitem(schema.RECORDS, "Projection", (kind, keys.replace("delay", "lag=delay", 1)))
    program.save(tmp_path / "net.ndp")
    text = json.dumps(tampering.parts(tmp_path / "net.ndp")[0])
    assert '"lag": 1' in text and '"delay"' not in text
    assert 1 in [each.delay for _, each in nd.load(tmp_path / "net.ndp").integers.projections()]


def test_a_later_version_asks_for_an_upgrade(tmp_path):
    tampering.save(tmp_path / "net.ndp", *tampering.parts(), version=7)
    with pytest.raises(nd.NeurodeployError, match=r"version 6.*Upgrade"):
        nd.load(tmp_path / "net.ndp")


def test_a_flipped_bit_in_the_weights_is_found(tmp_path):
    data = bytearray(VERSION1.read_bytes())
    data[-20] ^= 1
    (tmp_path / "net.ndp").write_bytes(data)
    with pytest.raises(nd.NeurodeployError, match="checksum"):
        nd.load(tmp_path / "net.ndp")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_tampered_file_is_refused_or_runs_as_the_reference_does(tmp_path):
    rng, refused = np.random.default_rng(0), 0
    for _ in range(600):
        tampering.tamper(tmp_path / "net.ndp", lambda count: int(rng.integers(count)))
        refused += tampering.is_refused_or_runs_right(tmp_path / "net.ndp")
    assert 300 < refused < 600


@pytest.mark.parametrize("key", ["kernel", "dilation"])
def test_a_window_that_would_take_minutes_is_refused(key, tmp_path):
    manifest, arrays = tampering.parts()
    _, conv, _, pool, *_ = manifest["graph"]["nodes"]
    (pool if key == "kernel" else conv["inputs"][0]["synapses"])["window"][key][1] = 2**20
    tampering.save(tmp_path / "net.ndp", manifest, arrays)
    with pytest.raises(nd.NeurodeployError, match="far larger than its image"):
        nd.load(tmp_path / "net.ndp")


def test_a_process_killed_while_saving_leaves_the_old_file(tmp_path):
    (path := tmp_path / "net.ndp").write_bytes(b"earlier")
    script = f"""
import resource, signal, neurodeploy as nd
program = nd.load({str(VERSION1)!r})
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
program.save({str(path)!r})
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode < 0
    assert path.read_bytes() == b"earlier"
    assert [each.stat().st_size for each in tmp_path.glob(".net.ndp.*")] == [2000]
