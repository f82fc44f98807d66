"""`segment_nuclei` on empty, sparse, unevenly lit and unusually encoded images."""

import numpy as np
import pytest
from scipy import ndimage

from gpu_seg import InputError, find_probes, segment_nuclei
from gpu_seg.simulate import simulate_field
from gpu_seg.validation.metrics import NucleusScore, score_nuclei
from tests.helpers.scenes import (
    add_camera_noise,
    compute_match_fraction,
    draw_ellipses,
    make_lattice,
    make_nuclei_scene,
    render_nuclei,
)

SHAPE = (1000, 1000)


def make_noise(seed=0):
    return np.random.default_rng(seed).normal(500, 20, SHAPE)


EMPTY_IMAGES = {
    "zeros": lambda: np.zeros(SHAPE, np.uint16),
    "constant": lambda: np.full(SHAPE, 700, np.uint16),
    "NaN": lambda: np.full(SHAPE, np.nan),
    "white noise": lambda: make_noise().astype(np.uint16),
    "blurred noise": lambda: ndimage.gaussian_filter(make_noise(), 1.5),
    "smooth texture": lambda: ndimage.gaussian_filter(make_noise(1), 3),
    "very blurred noise": lambda: ndimage.gaussian_filter(make_noise(), 6),
    "ramp": lambda: np.indices(SHAPE)[1].astype(np.uint16),
    "noisy ramp": lambda: make_noise() + np.indices(SHAPE)[0],
    "zero border": lambda: np.pad(make_noise()[100:, 200:], ((100, 0), (120, 80))).astype(
        np.uint16
    ),
}


@pytest.mark.parametrize("kind", EMPTY_IMAGES)
def test_empty_image_gives_no_nuclei_and_no_probes(kind):
    image = EMPTY_IMAGES[kind]()
    assert not segment_nuclei(image).any()
    assert not segment_nuclei(image, method="restif").any()
    assert len(find_probes(image)) == 0


@pytest.mark.parametrize("side", [2048, 6000])
def test_three_nuclei_are_found_in_a_large_image(side):
    truth = draw_ellipses(
        (side, side), [(100, 1900), (side - 300, 77), (side // 2 + 333, side - 900)]
    )
    assert (
        compute_match_fraction(segment_nuclei(add_camera_noise(render_nuclei(truth))), truth, 0.8)
        == 1
    )


def make_pixel_corruption(value):
    def corrupt(image):
        corrupted = image.astype(np.float32)
        corrupted.flat[np.random.default_rng(0).choice(image.size, 60)] = value
        return corrupted

    return corrupt


INPUT_TRANSFORMS = {
    "times 16": lambda image: image * 16,
    "plus 32768": lambda image: image + 32768,
    "int16 with negatives": lambda image: image.astype(np.int16) - 1000,
    "float in 0..38": lambda image: image * (38 / 4095),
    "tiny floats": lambda image: image * 1e-12,
    "big-endian": lambda image: image.astype(">u2"),
    "int64": lambda image: image.astype(np.int64) << 30,
    "Fortran order": np.asfortranarray,
    "hot pixels": make_pixel_corruption(65535),
    "NaN": make_pixel_corruption(np.nan),
    "infinity": make_pixel_corruption(np.inf),
}


@pytest.mark.parametrize("kind", INPUT_TRANSFORMS)
def test_labels_are_invariant_to_input_encoding(kind):
    image, _ = make_nuclei_scene(step=30)
    assert (
        compute_match_fraction(segment_nuclei(INPUT_TRANSFORMS[kind](image)), segment_nuclei(image))
        >= 0.97
    )


def test_zero_padding_does_not_change_labels():
    image, _ = make_nuclei_scene(step=30)
    border = (301, 77), (150, 400)
    expected = np.pad(segment_nuclei(image), border)
    np.testing.assert_array_equal(segment_nuclei(np.pad(image, border)), expected)


def test_unscanned_corner_does_not_change_other_nuclei():
    image, truth = make_nuclei_scene((600, 600))
    image[:300, :300] = truth[:300, :300] = 0
    assert compute_match_fraction(segment_nuclei(image), truth, 0.8) == 1


@pytest.mark.parametrize(
    "illumination",
    [lambda y, x: 1 + 2 * x / 900, lambda y, x: 1.5 - np.hypot(y % 300 - 150, x % 300 - 150) / 250],
    ids=["threefold ramp", "repeating vignette"],
)
def test_all_nuclei_are_found_under_uneven_illumination(illumination):
    truth = draw_ellipses((600, 900), make_lattice((600, 900), 45))
    image = add_camera_noise(
        (150 + render_nuclei(truth, 700)) * illumination(*np.indices(truth.shape))
    )
    assert compute_match_fraction(segment_nuclei(image), truth, 0.8) == 1


def test_one_very_bright_nucleus_does_not_change_the_others():
    truth = draw_ellipses((300, 400), make_lattice((300, 400), 50))
    signal = render_nuclei(truth, 180)
    baseline = segment_nuclei(add_camera_noise(signal))
    with_outlier = segment_nuclei(add_camera_noise(signal + 19 * render_nuclei(truth == 20, 180)))
    assert with_outlier.max() == baseline.max() == truth.max()
    assert score_nuclei(with_outlier, baseline, 0.9).correct >= truth.max() - 1


def test_packed_long_ellipses_get_one_label_each():
    centres = [(y, x + y % 28 * 2) for y in range(20, 280, 14) for x in range(50, 400, 66)]
    truth = draw_ellipses((300, 480), centres, radius=6, ratio=5)
    assert (
        compute_match_fraction(segment_nuclei(add_camera_noise(render_nuclei(truth))), truth, 0.7)
        == 1
    )


@pytest.mark.parametrize("radius", [4, 7, 15, 30, 60, 100])
def test_nuclei_are_found_at_each_radius(radius):
    image, truth = make_nuclei_scene((12 * radius + 60,) * 2, step=int(3.4 * radius), radius=radius)
    assert compute_match_fraction(segment_nuclei(image), truth, 0.7) == 1


def test_uniformly_bright_image_gives_no_nuclei():
    image = add_camera_noise(np.full((200, 200), 2000.0))
    assert not segment_nuclei(image, diameter=40).any()


@pytest.mark.parametrize(("method", "min_accuracy"), [("adaptive", 0.98), ("restif", 0.5)])
def test_accuracy_on_simulated_fields(method, min_accuracy):
    scenes = [simulate_field(seed) for seed in range(10)]
    scores = [score_nuclei(segment_nuclei(s.image[0], method=method), s.labels) for s in scenes]
    assert sum(scores, NucleusScore()).accuracy >= min_accuracy


@pytest.mark.parametrize("method", ["adaptive", "restif"])
def test_dark_nuclei_are_found_in_an_inverted_image(method):
    image, truth = make_nuclei_scene()
    labels = segment_nuclei(4095 - image, method=method, dark_nuclei=True)
    assert compute_match_fraction(labels, truth, 0.7) == 1


def test_diameter_in_micrometres_equals_diameter_in_pixels():
    image, truth = make_nuclei_scene()
    labels = segment_nuclei(image, diameter="6 µm", pixel_size=0.25)
    np.testing.assert_array_equal(labels, segment_nuclei(image, diameter=24))
    assert compute_match_fraction(labels, truth, 0.8) == 1


@pytest.mark.parametrize(
    ("image", "options", "cause"),
    [
        (np.zeros((2, 9, 9)), {}, r"one channel.*\(2, 9, 9\)"),
        (np.zeros((0, 9)), {}, "empty"),
        (np.zeros((9, 9), complex), {}, "complex"),
        ("slide.tif", {}, "not a path"),
        (np.zeros((9, 9)), {"method": "otsu"}, "adaptive or restif"),
        (np.zeros((9, 9)), {"backend": "gpu"}, "auto, cuda, cpu or reference"),
        (np.zeros((9, 9)), {"diameter": "8um"}, "no pixel size"),
        (np.zeros((9, 9)), {"diameter": "big"}, "such as 24"),
        (np.zeros((9, 9)), {"diameter": 5000}, "4 to 400 px"),
    ],
)
def test_invalid_arguments_raise_input_error(image, options, cause):
    with pytest.raises(InputError, match=cause):
        segment_nuclei(image, **options)
