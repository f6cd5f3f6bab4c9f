import numpy as np
import pytest
from PIL import Image
from recordings import as_csv, counted, random_events

from neurodeploy.data.images import with_boxes
from neurodeploy.errors import NeurodeployError
from neurodeploy.models import generators
from neurodeploy.models.datasets import load_samples
from neurodeploy.models.recipe import load_recipe


def test_a_pixel_fires_once_for_each_threshold_that_it_crosses():
    camera = generators.Camera((1, 1), 0.2, 0, 1, noise_hz=0, hot_pixels=0, hot_hz=0)
    levels = np.float32([0, 0.1, 0.45, 0.45, -0.05]).reshape(5, 1, 1)
    events = camera.watch(levels, np.zeros((5, 2), int), 10, np.random.default_rng(0))
    assert (events["t"] // 10).tolist() == [1, 1, 3, 3] and events["p"].tolist() == [1, 1, 0, 0]


def test_generated_events_are_seeded_and_lie_at_their_labels():
    events, centre = generators.bouncing_ball(3)
    assert (events == generators.bouncing_ball(3)[0]).all()
    middle = events[events["t"] // 5000 == 10]
    assert (
        np.abs(np.median([middle["x"], middle["y"]], axis=1) - centre[52] * (640, 480)).max() < 25
    )
    events, box = generators.scene_events(3, 64)
    low, high = box[:2] * 64 - 2, box[2:] * 64 + 2
    places = np.stack([events["x"], events["y"]], axis=1)
    assert ((low <= places) & (places <= high)).all(axis=1).mean() > 0.7


def test_ones_own_recording_with_a_track(tmp_path):
    (tmp_path / "a.csv").write_text(as_csv(events := random_events(5000, 10**6, start_us=0)))
    (tmp_path / "labels.csv").write_text("file,t_us,x,y\na.csv,0,0,6\na.csv,1000000,16,6\n")
    recipe = load_recipe("regressor-paper", [f"path={tmp_path}/labels.csv", "sensor=[16,12]"])
    train, test = ([*load_samples(recipe, each)] for each in (True, False))
    assert (len(train), len(test)) == (7, 3)
    windows = sorted(train + test, key=lambda sample: sample[1][0, 0])
    frames, track = (np.concatenate(each) for each in zip(*windows, strict=True))
    np.testing.assert_array_equal(frames, counted(events, 1000, (16, 12), (1, 144, 176)))
    np.testing.assert_allclose(track, np.c_[np.arange(0.5, 1000) / 1000, [0.5] * 1000], 1e-5)


def test_n_caltech101_keeps_the_large_classes_and_reads_their_boxes(tmp_path):
    for name, count in ("large", 100), ("small", 99):
        for folder in "Caltech101", "Caltech101_annotations":
            (tmp_path / folder / name).mkdir(parents=True)
        for index in range(count):
            events = bytes([5, 6, 128, 0, 1, 39, 19, 0, 0, 9])
            (tmp_path / f"Caltech101/{name}/image_{index:04}.bin").write_bytes(events)
            box = np.int16([2, 5, 10, 5, 30, 5, 30, 15, 10, 15, 10, 5, 2, 1, 0, 0])
            box.tofile(tmp_path / f"Caltech101_annotations/{name}/annotation_{index:04}.bin")
    recipe = load_recipe("localizer-paper", [f"path={tmp_path}", "size=40"])
    train, test = load_samples(recipe, True), load_samples(recipe, False)
    frames, box = train[0]
    assert (len(train), len(test), box.tolist()) == (77, 23, [0.25, 0.25, 0.75, 0.75])
    assert np.argwhere(frames).tolist() == [[0, 1, 12, 5], [2, 0, 38, 39]]


def test_pets_take_their_body_from_the_trimap(tmp_path):
    for folder in "images", "annotations/trimaps":
        (tmp_path / folder).mkdir(parents=True)
    trimap = np.full((20, 40), 2, np.uint8)
    trimap[5:15, 10:20] = 1
    for index in range(6):
        Image.new("RGB", (40, 20), "white").save(tmp_path / f"images/cat_{index}.jpg")
        Image.fromarray(trimap).save(tmp_path / f"annotations/trimaps/cat_{index}.png")
    frames, box = load_samples(load_recipe("localizer-pets", [f"path={tmp_path}"]), True)[0]
    assert frames.shape == (4, 1, 224, 224) and box.tolist() == [0.25, 0.25, 0.5, 0.75]


def test_real_pets_and_digits(shared):
    recipe = load_recipe("localizer-pets", [f"path={shared}/labelled/oxford_pets"])
    assert len(load_samples(recipe, True)) + len(load_samples(recipe, False)) == 296
    recipe = load_recipe("localizer-digits", [f"path={shared}/labelled/nmnist"])
    frames, box = load_samples(recipe, False)[0]
    left, top, right, bottom = np.rint(box * 64).astype(int)
    assert frames[..., top:bottom, left:right].mean() > 4 * frames.mean()


def test_images_of_one_name_get_their_own_boxes(tmp_path):
    def annotate(name, right):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(
            "<a><size><width>8</width><height>8</height></size><object><bndbox><xmin>1</xmin>"
            f"<ymin>1</ymin><xmax>{right}</xmax><ymax>8</ymax></bndbox></object></a>"
        )

    for kind, right in ("cats", 2), ("dogs", 4):
        annotate(f"boxes/{kind}/1.xml", right)
        (tmp_path / "images" / kind).mkdir(parents=True)
        Image.new("L", (8, 8)).save(tmp_path / "images" / kind / "1.png")
    assert [box[2] for _, box in with_boxes(tmp_path)] == [0.25, 0.5]
    annotate("older/cats/1.xml", 6)
    with pytest.raises(NeurodeployError, match="may describe"):
        with_boxes(tmp_path)
