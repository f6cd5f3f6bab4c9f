"""Each coding and corruption against its definition in the localizer paper."""

import io

import numpy as np
import pytest
import torch
from PIL import Image
from snn_models import lively

import neurodeploy as nd
from neurodeploy.data.codings import CODINGS, encode_image
from neurodeploy.data.scenes import scene
from neurodeploy.evaluation.validation import check_backend
from neurodeploy.models.localizer import Localizer
from neurodeploy.studies.corruptions import Corruption, relative_drop

RAMP = np.float32(np.arange(256).reshape(1, 16, 16) / 255)
GREY = np.full((1, 200, 200), 0.5, np.float32)


def test_rate_fires_as_often_as_a_pixel_is_bright():
    spikes = encode_image(RAMP, "rate", 4000, seed=1)
    assert np.abs(spikes.mean(axis=0) - RAMP).max() < 0.035 and np.isin(spikes, (0, 1)).all()
    assert (spikes == encode_image(RAMP, "rate", 4000, seed=1)).all()
    assert (spikes != encode_image(RAMP, "rate", 4000, seed=2)).any()


def test_time_to_first_spike_fires_once_and_bright_pixels_first():
    spikes = encode_image(RAMP, "ttfs", 8).reshape(8, -1)
    lit = RAMP.ravel() > 0.01
    np.testing.assert_array_equal(spikes.sum(axis=0), lit)
    steps = spikes.argmax(axis=0)[lit]
    assert (np.diff(steps) <= 0).all() and set(steps) == set(range(8))


def test_phase_weights_add_up_to_the_pixel_in_each_period():
    coded = encode_image(RAMP, "phase", 16)
    np.testing.assert_array_equal(coded[:8], coded[8:])
    np.testing.assert_allclose(coded[:8].sum(axis=0), RAMP * 255 / 256, atol=1e-6)
    assert [each.max() for each in coded[:8]] == [2.0**-bit for bit in range(1, 9)]


def test_saccades_fire_only_where_an_edge_moves():
    image = np.zeros((1, 64, 64), np.float32)
    image[:, 20:40, 20:40] = 1
    spikes = encode_image(image, "saccades", 9)
    assert spikes.any(axis=(1, 2, 3)).all() and np.isin(spikes, (0, 1)).all()
    assert not spikes[..., 26:38, 26:38].any() and not spikes[..., :19, :].any()
    assert not encode_image(GREY, "saccades", 9).any()


@pytest.mark.slow
@pytest.mark.parametrize("coding", CODINGS)
def test_a_coding_travels_in_the_program_and_runs_on_lava(cli, coding, tmp_path):
    torch.manual_seed(0)
    model = Localizer(10, 2, 32, 1, 3, trainable_coding=coding == "trainable")
    model.blocks, model.head = model.blocks[:1], torch.nn.Linear(128, 4)
    options = {"coding": coding, "steps": 3, "metric": "miou"}
    nd.compile(lively(model, 6), torch.zeros(1, 3, 1, 32, 32), **options).save("net.ndp")
    (tmp_path / "set").mkdir()
    pixels = np.uint8(scene(0, 32)[0] * 255)
    Image.fromarray(pixels).save("set/a.png")
    (tmp_path / "set/a.xml").write_text(
        "<annotation><size><width>32</width><height>32</height></size><object><bndbox><xmin>9"
        "</xmin><ymin>9</ymin><xmax>24</xmax><ymax>24</ymax></bndbox></object></annotation>"
    )
    cli("simulate net.ndp set/a.png -o out.npz")
    program, x = nd.load("net.ndp"), encode_image(pixels[None] / np.float32(255), coding, 3)[None]
    np.testing.assert_array_equal(np.load("out.npz")["raw"], program.run(x).raw)
    assert nd.validate(program, "set").metric == "miou"
    assert check_backend(program, x, "lava").identical


@pytest.mark.parametrize("severity, level", [(1, 0.08), (2, 0.12), (3, 0.18)])
def test_gaussian_noise_has_its_deviation(severity, level):
    assert Corruption("gaussian", severity)(GREY, 0).std() == pytest.approx(level, 0.02)


@pytest.mark.parametrize("severity, share", list(enumerate([0.03, 0.06, 0.09, 0.17, 0.27], 1)))
def test_broken_pixels_have_their_share(severity, share):
    noisy = Corruption("salt-and-pepper", severity)(GREY, 0)
    assert [(noisy == each).mean() for each in (0, 1)] == pytest.approx([share / 2] * 2, 0.12)
    hot = Corruption("hot-pixels", severity, frame=(2, 10, 10))(np.zeros((5, 200), "u2"), 0)
    assert hot.mean() == pytest.approx(share) and (hot.reshape(10, 100) == hot[0, :100]).all()


@pytest.mark.parametrize("severity, rate", list(enumerate([0.08, 0.12, 0.18, 0.26, 0.38], 1)))
def test_background_activity_is_poisson(severity, rate):
    frames = np.ones((100, 2000), np.uint8)
    noise = Corruption("background-activity", severity)(frames, 0) - 1
    assert [noise.mean(), noise.var()] == pytest.approx([rate, rate], 0.04)
    assert Corruption("background-activity", severity, binary=True)(frames, 0).max() == 1


@pytest.mark.parametrize("severity, quality", list(enumerate([25, 18, 15, 10, 7], 1)))
def test_jpeg_has_its_quality(severity, quality):
    Image.fromarray(np.uint8(np.rint(RAMP[0] * 255))).save(
        file := io.BytesIO(), "JPEG", quality=quality
    )
    np.testing.assert_allclose(
        Corruption("jpeg", severity)(RAMP, 0)[0] * 255, Image.open(file), 0, 1e-4
    )


@pytest.mark.parametrize("severity, radius", list(enumerate([3, 4, 6, 8, 10], 1)))
def test_defocus_spreads_a_point_over_a_disc(severity, radius, opencv):
    image = np.zeros((1, 41, 41), np.float32)
    image[0, 20, 20] = 1
    blurred = Corruption("defocus", severity)(image, 0)
    assert (blurred > blurred.max() / 2).sum() == pytest.approx(np.pi * radius**2, 0.05)


@pytest.mark.parametrize("severity, kept", list(enumerate([1, 0.8, 0.7, 0.65, 0.6], 1)))
def test_frost_is_seeded_ice_over_a_dimmed_image(severity, kept, opencv):
    frost = Corruption("frost", severity)
    dark, light = frost(0 * GREY, 3), frost(0 * GREY + 0.2, 3)
    assert np.median(light - dark) == pytest.approx(0.2 * kept, abs=0.005)
    assert dark.std() > 0.005 and (dark != frost(0 * GREY, 4)).any()


def test_the_relative_drop():
    assert relative_drop(80, 60) == 25
    assert relative_drop(4, 5, higher_is_better=False) == 25
