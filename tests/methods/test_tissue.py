import numpy as np
import pytest

from gpu_seg import InputError, segment_tissue
from gpu_seg.simulate import simulate_tissue
from gpu_seg.validation.metrics import score_masks
from gpu_seg.validation.workloads import find_innermost_point
from tests.helpers.stages import run_stage


@pytest.fixture(scope="module")
def biopsy():
    image, bone = simulate_tissue(1)
    points = {
        "object_point": find_innermost_point(bone),
        "background_point": find_innermost_point(~bone),
    }
    return image, bone, points


@pytest.mark.parametrize(
    ("options", "min_iou"),
    [
        ({}, 0.955),
        ({"fuzzy_kmeans": True}, 0.955),
        ({"classes": 6}, 0.955),
        ({"published": True}, 0.9),
        ({"markers": "fuzzy"}, 0.955),
        ({"markers": "fuzzy", "published": True}, 0.45),
    ],
)
def test_bone_iou_on_a_simulated_biopsy(biopsy, options, min_iou):
    image, bone, points = biopsy
    labels = segment_tissue(image, **options, **(points if "markers" in options else {}))
    assert score_masks(labels, bone).iou >= min_iou


def test_result_is_invariant_to_dtype_gain_and_rgb(biopsy):
    image = biopsy[0]
    baseline = segment_tissue(image)
    np.testing.assert_array_equal(segment_tissue(image), baseline)
    for other in image / 255, image.astype(np.uint16) * 257, np.dstack([image] * 3):
        assert score_masks(segment_tissue(other), baseline).iou > 0.995


def test_section_is_found_inside_a_wide_glass_margin(biopsy):
    image, bone, _ = biopsy
    labels = segment_tissue(np.pad(image, 400, constant_values=240))
    assert score_masks(labels, np.pad(bone, 400)).iou > 0.9


def test_object_point_or_object_class_selects_another_class(biopsy):
    image, bone, _ = biopsy
    fat = image > 232
    for options in {"object_point": find_innermost_point(fat)}, {"object_class": 4}:
        mask = segment_tissue(image, **options) > 0
        assert (mask & fat).sum() > 0.5 * fat.sum()
        assert (mask & bone).sum() < 0.02 * bone.sum()


@pytest.mark.parametrize(
    ("level", "noise", "shape"),
    [
        (255, 0, (300, 300)),
        (240, 2, (300, 300)),
        (120, 0, (300, 300)),
        (120, 3, (300, 300)),
        (9, 1, (1, 1)),
        (200, 2, (3, 2000)),
    ],
)
def test_uniform_image_has_no_objects(level, noise, shape):
    image = np.random.default_rng(0).normal(level, noise, shape).astype(np.uint8)
    assert not segment_tissue(image).any()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"markers": "fuzzy", "object_point": (5, 5)}, "need an object point and a background"),
        ({"object_point": (5, 640)}, r"\(5, 640\) is outside the image"),
        ({"object_point": (-1, 5)}, "outside the image"),
        ({"object_point": "5,5"}, "two numbers"),
        ({"markers": "fuzzy", "object_point": (9, 9), "background_point": (9, 10)}, "alike"),
        ({"object_class": 5}, "1 to 4"),
        ({"classes": 1}, "2 to 12"),
        ({"markers": "otsu"}, "clustering or fuzzy"),
    ],
)
def test_invalid_options_raise_input_error(biopsy, options, cause):
    with pytest.raises(InputError, match=cause):
        segment_tissue(biopsy[0], **options)


def test_cooccurrence_features_of_vertical_stripes(backend):
    """Along x, six pairs differ by 2 and fill two cells. Along y they are equal, 4 and 2."""
    features = run_stage(backend, "compute_cooccurrence", np.array([[[0, 2, 0]] * 3], np.uint8))
    expected = [4 / 2, (18 / 36 + 20 / 36) / 2, (1 + 2 / 3) / 2]
    assert features[:, 0, 1, 1] == pytest.approx(expected)


def make_glass(shape):
    tile = np.random.default_rng(0).normal(240, 1, (256, 256)).astype(np.uint8)
    return np.tile(tile, (-(-shape[0] // 256), -(-shape[1] // 256)))[: shape[0], : shape[1]]


def scale_stain(image, strength):
    """Multiply the optical density of `image` by `strength`."""
    return (240 * (image / 240) ** strength).round().astype(np.uint8)


@pytest.mark.parametrize("corner", [(0, 0), (1801, 333), (4520, 4360)])
@pytest.mark.parametrize("has_pen_mark", [False, True])
def test_fragment_on_a_large_slide_is_found_as_alone(biopsy, corner, has_pen_mark):
    image, bone, _ = biopsy
    slide, region = make_glass((5000, 5000)), np.s_[corner[0] :, corner[1] :]
    slide[region][:480, :640] = image
    if has_pen_mark:
        slide[2400:2550, 1700:2300] //= 6
    labels = segment_tissue(slide)
    fragment = labels[region][:480, :640]
    assert score_masks(fragment, bone).iou > score_masks(segment_tissue(image), bone).iou - 0.025
    assert np.count_nonzero(labels) == np.count_nonzero(fragment)


@pytest.mark.parametrize(("strength", "gap"), [(0.6, 0), (0.4, 200), (1.6, 200)])
@pytest.mark.parametrize("markers", ["clustering", "fuzzy"])
def test_sections_of_different_stain_strength_are_both_found(biopsy, strength, gap, markers):
    image, bone, points = biopsy
    slide = np.hstack([image, make_glass((480, gap)), scale_stain(image[:, ::-1], strength)])
    labels = segment_tissue(slide, markers=markers, **(points if markers == "fuzzy" else {}))
    assert score_masks(labels[:, :640], bone).iou > 0.93
    assert score_masks(labels[:, -640:], bone[:, ::-1]).iou > 0.93


def test_paler_smooth_tissue_under_the_same_stain_is_not_the_object(biopsy):
    image, bone, _ = biopsy
    slide = np.hstack([image, np.where(bone, scale_stain(image, 0.4), image)[:, ::-1]])
    labels = segment_tissue(slide)
    assert score_masks(labels[:, :640], bone).iou > 0.93
    assert np.mean(labels[:, 640:] > 0) < 0.01


def test_black_stain_inside_tissue_is_not_taken_for_ink(biopsy):
    image, bone, _ = biopsy
    assert score_masks(segment_tissue(np.where(bone, image // 5, image)), bone).iou > 0.93


def test_standardized_intensities_give_the_same_object(biopsy):
    image, bone, _ = biopsy
    assert score_masks(segment_tissue((image - image.mean()) / image.std()), bone).iou > 0.95


def test_stain_correction_matches_on_cuda(biopsy, cuda):
    image = biopsy[0][:200, :260]
    slide = np.hstack([image, make_glass((200, 130)), scale_stain(image, 0.6)])
    labels = segment_tissue(cuda.upload(slide), backend=cuda)
    assert score_masks(cuda.download(labels), segment_tissue(slide, backend="cpu")).iou > 0.999
