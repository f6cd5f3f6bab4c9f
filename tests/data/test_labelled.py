"""Labels files, for `train` and for every command that takes DATA."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

import neurodeploy as nd
from neurodeploy.data.intake import Intake
from neurodeploy.data.labels import read_labels
from neurodeploy.data.opening import open_data
from neurodeploy.data.settings import Settings
from neurodeploy.events.binning import Binning
from neurodeploy.models.checkpoint import load_model
from neurodeploy.models.datasets import load_samples
from neurodeploy.models.recipe import load_recipe
from neurodeploy.program import data_for

TRACK, BOX = "file,t_us,x,y", "file,xmin,ymin,xmax,ymax"
EVENTS = Intake((1, 48, 64), Settings(10, binning=Binning((1, 48, 64), 1000)), False)
IMAGES = Intake((1, 4, 4), Settings(2, coding="trainable"), True)
WHOLE = [TRACK, "r0.csv,5000000,0,24", "r0.csv,5100000,64,24"]


@pytest.fixture(autouse=True)
def recordings(tmp_path, monkeypatch):
    """An event each 500 us from 5 s on, on a 64x48 sensor; and pictures of 40x20."""
    monkeypatch.chdir(tmp_path)
    rows = "".join(f"{5_000_000 + 500 * i},{i % 64},20,1\n" for i in range(200))
    for index in range(5):
        Path(f"r{index}.csv").write_text(f"t,x@64,y@48,p\n{rows}")
        Image.new("L", (40, 20), 51 * index).save(f"i{index}.png")


def saved(*rows):
    Path("labels.csv").write_text("\n".join(rows) + "\n")
    return "labels.csv"


def track(milliseconds, more=""):
    return [f"r0.csv,{5_000_000 + 1000 * each},30,20{more}" for each in milliseconds]


def test_a_track_is_cut_into_windows_with_a_position_for_each_step():
    data = open_data(saved(*WHOLE), EVENTS)
    x, y = data.whole()
    assert data.metric == "rmse" and x.shape == (10, 10, 1, 48, 64) and not data.notes()
    assert np.argwhere(x[1, 0, 0]).tolist() == [[20, 20], [20, 21]] and x.sum() == 200
    np.testing.assert_allclose(y.reshape(-1, 2), np.c_[np.arange(0.5, 100) / 100, [0.5] * 100])


def test_windows_in_a_gap_are_left_out_and_counted():
    data = open_data(saved(TRACK, *track([*range(11), *range(90, 101)])), EVENTS)
    assert list(data.names) == ["r0.csv from 5000000 us", "r0.csv from 5090000 us"]
    assert data.notes() == ["8 of 10 windows lie in a gap of the labels, and were left out."]
    for even in range(0, 101, 25), [0, 10, 20, 50, 60, 70, 100]:
        assert len(open_data(saved(TRACK, *track(even)), EVENTS)) == 10


def test_windows_from_before_the_recording_are_left_out_and_counted():
    data = open_data(saved(TRACK, *track(range(-20, 101))), EVENTS)
    assert len(data) == 10 and "2 of 12 windows lie outside" in data.notes()[0]


@pytest.mark.parametrize(
    "rows, said",
    [
        ([TRACK, "r0.csv,0,0,20", "r0.csv,100000,63,20"], "line 2: .* own clock"),
        ([TRACK, "r0.csv,5.0,0,20", "r0.csv,5.1,63,20"], "line 2: .* own clock"),
        ([TRACK, *track([0, 5000])], "line 3: .* own clock"),
        ([TRACK, *track(range(-20, 81))], "line 2: .* own clock"),
        ([TRACK, *track(range(20, 121))], "line 102: .* own clock"),
        ([TRACK, *track([0, 1, 2, 3, 97, 98, 99, 100])], "no window .* 10 of 10 .* gap"),
        ([TRACK, *track([0])], "no window"),
        ([*WHOLE, "r0.csv,5050000,30,8448"], "line 4: .* far outside the 64x48"),
        ([*WHOLE, "r0.csv,5100000,3,24"], "line 4: line 3 has another label"),
        ([BOX, "r0.csv,40,30,10,5"], "line 2: .* inverted"),
        ([BOX, "r1.csv,1,1,9,9", "r0.csv,-10,5,90,30"], "line 3: .* far outside"),
        ([BOX, "r0.csv,1,1,9,9", "./r0.csv,2,2,8,8"], "line 3: r0.csv has a label in line 2"),
        ([BOX, "r0.csv,0.1,0.2,0.5,0.6"], "fractions of the size"),
        ([BOX, "r9.csv,1,1,9,9"], "line 2: r9.csv does not exist"),
        ([BOX, "r0.csv,1,1,9,"], "line 2: .* lacks"),
        ([f"{BOX},split", "r0.csv,1,1,9,9,tset"], "line 2: split is 'tset'"),
        ([f"{BOX},split", "r0.csv,1,1,9,9,train"], "no rows whose split is test. .*csv:train"),
        (["file,time,x,y", "r0.csv,0,0,0"], "no header"),
        (["file;t_us;x;y", "r0.csv;1,000;1;2"], "line 2: .* thousands"),
        (["file;t_us;x;y", "r0.csv;1.000;1;2"], "line 2: .* thousands"),
        (["file;t_us;x;y", "r0.csv;1000;1;2;3"], "line 2"),
        ([f"{TRACK},note", 'r0.csv,0,1,1,"two', 'lines"', "r0.csv,1,n/a,1"], "line 4: x is 'n/a'"),
        (["file,label", "r0.csv,cat", "r1.csv,Cat"], "line 3: 'Cat' is 'cat' in line 2"),
    ],
)
def test_bad_labels_are_refused_with_their_row(rows, said):
    with pytest.raises(nd.NeurodeployError, match=said):
        open_data(saved(*rows), EVENTS)


@pytest.mark.parametrize(
    "text",
    [
        "file,t_us,x,y\na.csv,1000,1.5,2\n",
        "\ufeffMy labels\r\n\r\nY;X;T (\u00b5s);File\r\n2;1,5;1000;a.csv\r\n;;;\r\n",
        'note\tfile\tt_us\tx\ty\n"a, b"\ta.csv\t1e3\t1.5\t2',
        'filename,t_us,x,y,note\na.csv,"1,000",1.5,2,"it ""rolls"",\r\nb.csv,0,0,0"\n',
        "file;t_us;x;y\na.csv;1.000;1,500;2,0\n",
        "# file,t_us,x,y\r,us,px,px\ra.csv, 1000, 1.5, 2\r",
    ],
)
def test_labels_as_people_save_them(text):
    (path := Path("labels.csv")).write_bytes(text.encode())
    assert [row.values for row in read_labels(path).rows["a.csv"]] == [(1000, 1.5, 2)]


def test_events_that_speak_of_a_file_are_no_labels():
    Path("a.csv").write_text("# This file holds t x y p\nt,x@64,y@48,p\n0,1,1,1\n")
    assert open_data("a.csv", EVENTS).whole()[0].sum() == 1


def test_images_with_boxes_and_a_split():
    parts = ["train", "Test", "train", "val", "test"]
    path = saved(f"{BOX},split", *(f"i{i}.png,10,5,20,15,{each}" for i, each in enumerate(parts)))

    def greys(source, **options):
        return np.rint(
            open_data(source, IMAGES, **options).whole()[0].mean((1, 2, 3, 4)) * 5
        ).tolist()

    assert greys(path) == greys(f"{path}:test", split="train") == [1, 4]
    assert greys(path, split="train") == greys(f"{path}:train") == [0, 2]
    assert greys(f"{path}:val") == [3] and greys(f"{path}:all") == [0, 1, 2, 3, 4]
    data = open_data(path, IMAGES)
    assert data.metric == "miou" and data.whole()[1].tolist() == [[0.25, 0.25, 0.5, 0.75]] * 2
    recipe = load_recipe("localizer-small", ["coding=rate"], path)
    for train, wanted in (True, [0, 2]), (False, [1, 4]):
        samples = load_samples(recipe, train)
        assert sorted(round(samples.image(i)[0].mean() * 5) for i in range(2)) == wanted
    with pytest.raises(nd.NeurodeployError, match="--set coding"):
        load_samples(load_recipe("localizer-small", [], path), True)


@pytest.mark.parametrize(
    ("orientation", "stored"),
    [
        (3, Image.Transpose.ROTATE_180),
        (6, Image.Transpose.ROTATE_90),
        (8, Image.Transpose.ROTATE_270),
    ],
)
def test_a_phones_photograph_is_read_as_a_viewer_shows_it(orientation, stored):
    upright = Image.fromarray(np.random.default_rng(0).integers(256, size=(20, 40), dtype=np.uint8))
    upright.save("upright.png")
    (exif := Image.Exif())[ExifTags.Base.Orientation] = orientation
    upright.transpose(stored).save("phone.png", exif=exif)
    x, y = open_data(saved(BOX, "upright.png,10,5,20,15", "phone.png,10,5,20,15"), IMAGES).whole()
    np.testing.assert_array_equal(x[1], x[0])
    assert y.tolist() == [[0.25, 0.25, 0.5, 0.75]] * 2


def test_a_voc_box_on_the_sideways_picture_is_refused():
    Path("set").mkdir()
    Image.new("L", (40, 20)).save("set/a.png")
    Path("set/a.xml").write_text(
        "<annotation><size><width>20</width><height>40</height></size><object><bndbox><xmin>1"
        "</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox></object></annotation>"
    )
    with pytest.raises(nd.NeurodeployError, match="on its side"):
        open_data("set", IMAGES)


def test_no_window_takes_labels_from_two_splits():
    path = saved(f"{TRACK},split", *track(range(65), ",train"), *track(range(65, 101), ",test"))
    assert [len(open_data(path, EVENTS, split=each)) for each in ("train", "test")] == [6, 3]


def test_classes_keep_their_numbers_in_each_split():
    path = saved("file,label,split", "r0.csv,dog,test", "r1.csv,cat,train", "r2.csv,dog,train")
    assert open_data(path, EVENTS).whole()[1].tolist() == [1]
    assert open_data(saved("file,label", "r0.csv,7"), EVENTS).whole()[1].tolist() == [7]
    path = saved("file,class", "r0.csv,10.0", "r1.csv,2.0")
    assert open_data(path, EVENTS).whole()[1].tolist() == [10, 2]


def test_a_program_without_a_length_is_asked_for_one():
    with pytest.raises(nd.NeurodeployError, match="--steps"):
        open_data(saved(*WHOLE), replace(EVENTS, settings=replace(EVENTS.settings, steps=None)))


@pytest.mark.parametrize("recipe", ["regressor-small", "localizer-small", "localizer-pets"])
def test_train_never_ignores_its_data(cli, recipe):
    assert "nowhere.csv" in cli(f"train {recipe} --data nowhere.csv", status=2).err
    assert "nowhere.csv" in cli(f"train {recipe} --set path=nowhere.csv", status=2).err
    assert not Path("runs").exists()


@pytest.mark.slow
def test_every_command_takes_the_windows_that_train_does(cli):
    Path("r0.csv").write_text(Path("r0.csv").read_text().replace("t,x@64,y@48,p\n", ""))
    path, options = saved(*WHOLE), "--columns t,x,y,p --sensor 64x48"
    small = "--set steps=10 --set hidden=4 --set epochs=1"
    cli(f"train regressor-small --data {path} {options} {small} -o run")
    cli(f"compile run/model.safetensors --calibrate {path} -o net.ndp")
    recipe = load_model("run/model.safetensors")[1]
    trained = [*load_samples(recipe, True), *load_samples(recipe, False)]
    x, y = zip(*sorted(trained, key=lambda sample: sample[1][0, 0]), strict=True)
    np.testing.assert_equal(data_for(nd.load("net.ndp"), path).whole(), (np.stack(x), np.stack(y)))
    assert nd.validate(nd.load("net.ndp"), path).samples == 10
    cli(f"energy net.ndp {path}")
    cli(f"finetune net.ndp {path} --epochs 1 -o tuned.ndp")
    assert cli(f"sweep net.ndp {path} -o sweep.csv --json").json[0]["metric"] == "rmse"


def test_the_photographs_of_pets(shared):
    data = open_data(shared / "labelled/oxford_pets_all/boxes.csv", IMAGES)
    assert len(data) == 599
    np.testing.assert_allclose(data.sample(0)[1] * 160, [24.5, 26.4, 122.7, 137.2], 1e-6)
