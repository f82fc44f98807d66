"""A region gives in a slide what it gives alone, wherever it lies and whatever else is there."""

import numpy as np
import pytest
import tifffile
from cv2 import INTER_AREA, resize

import gpu_seg
from gpu_seg import measure_nuclei, segment_nuclei
from gpu_seg.methods.content_sampling import measure_content
from gpu_seg.simulate import simulate_field
from gpu_seg.validation.metrics import NucleusScore, score_nuclei
from tests.helpers.scenes import (
    add_camera_noise,
    compute_match_fraction,
    draw_ellipses,
    make_lattice,
    make_nuclei_scene,
    render_nuclei,
    render_spots,
)


@pytest.mark.parametrize("ratio", [5, 20])
def test_dim_region_is_found_as_alone(ratio):
    expected = draw_ellipses((400, 1500), make_lattice((400, 1500), 50))
    gain = np.where(np.arange(1500) < 1000, 1, 1 / ratio)
    image = add_camera_noise(render_nuclei(expected, 2000) * gain, noise=6)
    assert compute_match_fraction(segment_nuclei(image), expected, 0.8) == 1


def test_microarray_cores_of_any_brightness_are_found():
    expected = np.zeros((1400, 1400), np.uint32)
    signal = np.zeros(expected.shape, np.float32)
    core = draw_ellipses((300, 300), make_lattice((300, 300), 45))
    for index, level in enumerate((3000, 150, 600, 3000)):
        box = np.s_[index // 2 * 900 :, index % 2 * 900 :]
        expected[box][:300, :300] = (core + 100 * index) * (core > 0)
        signal[box][:300, :300] = render_nuclei(core, level)
    assert compute_match_fraction(segment_nuclei(add_camera_noise(signal)), expected, 0.8) == 1


@pytest.mark.parametrize(("top", "left"), [(0, 0), (1750, 420)])
def test_small_specimen_on_speckled_glass_is_found_and_specks_are_unusable(top, left, tmp_path):
    shape, box = (2300, 2300), np.s_[top : top + 400, left : left + 400]
    signal = render_spots(shape, np.random.default_rng(0).uniform(0, 2300, (70, 2)), 3000, 2.5)
    expected = draw_ellipses((400, 400), make_lattice((400, 400), 50), radius=14)
    signal[box] = render_nuclei(expected, 500)
    tifffile.imwrite(tmp_path / "slide.tif", add_camera_noise(signal))
    gpu_seg.run(tmp_path / "slide.tif", tmp_path / "results", report=False)
    (result,) = gpu_seg.open_results(tmp_path / "results")
    assert compute_match_fraction(np.asarray(result.labels)[box], expected, 0.8) == 1
    assert result.nuclei["usable"].sum() == expected.max()


def test_content_is_of_structure_and_not_of_brightness():
    dim_tissue = add_camera_noise(render_nuclei(make_nuclei_scene((512, 512))[1], 100))
    specks = add_camera_noise(render_spots((512, 512), [(99, 99), (300, 400)], 3000, 2.5))
    assert measure_content(dim_tissue) > 10 * measure_content(specks) > 0
    assert measure_content(add_camera_noise(np.zeros((512, 512)))) == 0


@pytest.mark.parametrize("radius", [5, 30])
def test_second_population_of_another_size_is_found_and_usable(radius, tmp_path):
    main = draw_ellipses((600, 1900), make_lattice((600, 1900), 40), radius=12)
    other = draw_ellipses((600, 600), make_lattice((600, 600), int(3.2 * radius)), radius)
    expected = np.hstack([main, (other + main.max()) * (other > 0)])
    tifffile.imwrite(tmp_path / "slide.tif", add_camera_noise(render_nuclei(expected)))
    gpu_seg.run(tmp_path / "slide.tif", tmp_path / "results", report=False)
    (result,) = gpu_seg.open_results(tmp_path / "results")
    assert compute_match_fraction(np.asarray(result.labels), expected, 0.7) >= 0.99
    assert result.nuclei.query("x > 2000")["usable"].mean() >= 0.9


@pytest.mark.parametrize("radius", [9, 17.5, 19, 37])
def test_cropping_keeps_the_inner_nuclei(radius):
    """The reduction changes at radii of about 17.5 and 35 px."""
    fields = [simulate_field(seed, nuclei=9, shape=(400, 400)).image[0] for seed in range(4)]
    factor = radius / 47
    image = resize(np.block([fields[:2], fields[2:]]), None, None, factor, factor, INTER_AREA)
    whole, pooled = segment_nuclei(image), NucleusScore()
    for top, left in (1, 0), (2, 2), (3, 7), (13, 5):
        cropped = np.pad(segment_nuclei(image[top:, left:]), ((top, 0), (left, 0)))
        outer = np.ones(whole.shape, bool)
        outer[16:-1, 16:-1] = False
        inner = whole * ~np.isin(whole, whole[outer])
        pooled += score_nuclei(cropped, inner, 0.9)
    assert pooled.true > 80
    assert pooled.correct / pooled.true >= 0.94


@pytest.mark.parametrize("width", [2, 6])
def test_nuclei_are_joined_across_stitching_gaps(width):
    image, expected = make_nuclei_scene(radius=16)
    image[123 : 123 + width] = image[:, 174 : 174 + width] = 0
    assert compute_match_fraction(segment_nuclei(image), expected, 0.85) == 1


@pytest.mark.parametrize("fill", [4095, 65535])
def test_unscanned_area_filled_with_the_maximum_is_like_zeros(fill):
    image, expected = make_nuclei_scene((600, 600))
    image[:300, :300], expected[:300, :300] = fill, 0
    assert compute_match_fraction(segment_nuclei(image), expected, 0.8) == 1


def test_saturation_is_flagged_in_12_bits_shifted_into_16():
    _, labels = make_nuclei_scene()
    image = add_camera_noise(render_nuclei(labels) + render_nuclei(labels == 7, 5000)) << 4
    table = measure_nuclei(image, labels)
    assert table.query("reason == 'saturated'")["id"].tolist() == [7]
