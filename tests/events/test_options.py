"""An option is used or refused, never ignored."""

from dataclasses import fields
from pkgutil import resolve_name

import numpy as np
import pytest
from recordings import as_csv, random_events

import neurodeploy as nd
from neurodeploy.cli.common import READ_OPTIONS
from neurodeploy.events.arrays import ReadOptions
from neurodeploy.events.reading import FORMATS, options_for

VALUES = {"time_unit": "ms", "columns": "txyp", "dataset": "a", "chip": "davis"}
VALUES |= {"subpixel": True, "jaer": True}


def test_the_command_line_has_every_option():
    assert {field.name for field in fields(ReadOptions)} == set(READ_OPTIONS) == {"sensor", *VALUES}


@pytest.mark.parametrize("name", FORMATS)
def test_a_format_refuses_the_options_of_others(name, tmp_path):
    row = FORMATS[name]
    assert callable(resolve_name(f"neurodeploy.events.{row.reader}"))
    (path := tmp_path / f"a{row.endings[0]}").write_bytes(row.begins + b"\n")
    for option in VALUES.keys() - row.options:
        with pytest.raises(nd.NeurodeployError, match=f"Drop --{option.replace('_', '-')}.*{name}"):
            nd.read_events(path, **{option: VALUES[option]})


def test_in_a_folder_each_file_gets_what_it_takes(tmp_path):
    paths = [tmp_path / "a.csv", tmp_path / "b.bin"]
    for path in paths:
        path.write_text(as_csv(random_events(3)))
    found = options_for(paths, ReadOptions("ms", sensor="4x4"))
    assert found == [ReadOptions("ms", sensor="4x4"), ReadOptions(sensor="4x4")]
    with pytest.raises(nd.NeurodeployError, match="Drop --chip"):
        options_for(paths, ReadOptions(chip="davis"))


@pytest.mark.parametrize("options", [{"columns": "xytp"}, {"unit": "ms"}])
def test_an_order_for_named_columns_and_an_unknown_option_are_refused(options, tmp_path):
    np.save(tmp_path / "a.npy", random_events(3))
    with pytest.raises(nd.NeurodeployError, match="Drop --"):
        nd.read_events(tmp_path / "a.npy", **options)


def test_positions_between_pixels_are_rounded_down_on_request(tmp_path):
    columns = {"t": [100, 200, 300], "x": [1.25, 2.75, 3.5], "y": [0.5, 1.25, 2], "p": [1, 0, 1]}
    np.savez(path := tmp_path / "a.npz", **columns)
    with pytest.raises(nd.NeurodeployError, match="--subpixel"):
        nd.read_events(path)
    found = nd.read_events(path, subpixel=True).tolist()
    assert found == [(100, 1, 0, 1), (200, 2, 1, 0), (300, 3, 2, 1)]
