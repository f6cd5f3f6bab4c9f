import json
from dataclasses import replace

import numpy as np
import pytest
import safetensors
import torch
from c_tools import need_compiler
from PIL import Image

import neurodeploy as nd
from neurodeploy.models import training
from neurodeploy.models.checkpoint import SHIPPED, load_model
from neurodeploy.models.datasets import load_samples
from neurodeploy.models.photographs import crop
from neurodeploy.models.recipe import load_recipe

TINY = ["width=2", "size=32", "steps=2", "batch=4", "epochs=3", "rate_epochs=1", "start=none"]


@pytest.fixture
def labels(tmp_path):
    """White boxes on black. The test rows are those whose box begins at the left edge."""
    rng, rows = np.random.default_rng(0), ["file,xmin,ymin,xmax,ymax,split"]
    for index in range(24):
        left, top, right, bottom = rng.integers([4, 4, 40, 30], [20, 15, 60, 45])
        left *= index >= 4
        pixels = np.zeros((48, 64), np.uint8)
        pixels[top:bottom, left:right] = 255
        Image.fromarray(pixels).save(tmp_path / f"{index}.png")
        rows.append(f"{index}.png,{left},{top},{right},{bottom},{'train' if left else 'test'}")
    (tmp_path / "boxes.csv").write_text("\n".join(rows))
    return tmp_path / "boxes.csv"


def extent(mask):
    rows, columns = (np.flatnonzero(mask.any(axis)) for axis in (1, 0))
    return np.array([columns[0], rows[0], columns[-1] + 1, rows[-1] + 1]) / len(mask)


def test_a_crop_moves_the_box_with_the_picture():
    pixels, found = np.zeros((100, 100), np.uint8), []
    pixels[30:90, 10:50] = 255
    for seed in range(200):
        picture, box = crop(pixels, extent(pixels), 64, np.random.default_rng(seed))
        np.testing.assert_allclose(extent(picture > 0.5), box, atol=1 / 64)
        found.append(box)
    centres = np.mean(np.array(found)[:, ::2], axis=1)
    assert 0.35 < np.mean(centres > 0.5) < 0.65 and np.ptp(np.diff(found)[:, 1]) > 0.2


def test_only_training_photographs_are_varied(labels):
    recipe = load_recipe("localizer-photographs", TINY, labels)
    known, held_out = (load_samples(recipe, train) for train in (True, False))
    assert not np.array_equal(known.get(0, 0)[1], known.get(0, 1)[1])
    np.testing.assert_equal(held_out.get(0, 0), held_out.get(0, 1))


def test_tuning_never_sees_the_test_rows(labels):
    recipe = load_recipe("localizer-photographs", [*TINY, "tuning=true", "augment=false"], labels)
    known, held_out = ({tuple(y) for _, y in load_samples(recipe, t)} for t in (True, False))
    assert (len(known), len(held_out), len(known | held_out)) == (18, 2, 20)
    assert all(box[0] > 0 for box in known | held_out)


def test_a_filmed_photograph_has_its_events_at_the_box(labels):
    recipe = load_recipe("localizer-saccades", [*TINY, "size=64", "binary=false"], labels)
    held_out = load_samples(recipe, False)
    for frames, box in held_out:
        events, (y, x) = frames.sum(axis=(0, 1)), (np.indices((64, 64)) + 0.5) / 64
        inside = np.min([x - box[0], y - box[1], box[2] - x, box[3] - y], axis=0)
        outline = np.abs(inside) < 2 / 64
        assert events[outline].mean() > 5 * events[~outline].mean()
    np.testing.assert_equal(held_out[0], load_samples(replace(recipe, seed=1), False)[0])


@pytest.mark.slow
@pytest.mark.parametrize("stop", [3, 5, 8])
def test_a_run_resumes_to_the_same_weights_on_rates_and_on_spikes(stop, labels, monkeypatch):
    recipe, descend = load_recipe("localizer-photographs", TINY, labels), training._descend
    whole, left = training.train(recipe, labels.parent / "whole"), iter(range(stop))
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(training, "SAVE_EVERY_S", 0)
        patch.setattr(training, "_descend", lambda *args: (next(left), descend(*args))[1])
        training.train(recipe, labels.parent / "cut")
    cut = training.train(recipe, labels.parent / "cut")
    torch.testing.assert_close(
        *(load_model(e.path)[0].state_dict() for e in (whole, cut)), atol=0, rtol=0
    )


def test_a_start_that_does_not_fit_is_refused(labels):
    recipe = load_recipe("localizer-saccades", [*TINY, "start=localizer"], labels)
    with pytest.raises(nd.NeurodeployError, match="tensors fit those of localizer"):
        training.train(recipe, labels.parent / "run")


def test_the_shipped_pet_localizer_is_small_and_has_its_recipe():
    path = SHIPPED / "pet-localizer.safetensors"
    assert path.stat().st_size < 8e6
    assert load_model(path)[1] == load_recipe("localizer-photographs", data="boxes.csv")
    with safetensors.safe_open(path, "pt") as file:
        assert json.loads(file.metadata()["recipe"])["path"] == "boxes.csv"


@pytest.mark.slow
def test_the_pet_localizer_reaches_the_papers_figure_in_fixed_point(shared):
    need_compiler()
    boxes = shared / "labelled" / "oxford_pets_all" / "boxes.csv"
    program = nd.compile("pet-localizer", target="loihi2-stock", calibrate=boxes)
    result = nd.validate(program, boxes, backend="c")
    assert result.passed and result.fixed_score >= 77.1
