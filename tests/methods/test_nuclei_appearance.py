"""Nuclei that are dim, hollow, noisy, confluent, pressed together or alone in a crop."""

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial import KDTree

from gpu_seg import segment_nuclei
from gpu_seg.validation.metrics import score_nuclei
from tests.helpers.scenes import (
    add_camera_noise,
    compute_match_fraction,
    draw_ellipses,
    make_lattice,
    render_nuclei,
)


def draw_discs(radius, count=6):
    shape = (4 * radius * count,) * 2
    return draw_ellipses(shape, make_lattice(shape, 4 * radius), radius)


def test_isolated_nuclei_at_a_fifth_of_the_brightness_are_found():
    expected = draw_discs(20)
    signal = render_nuclei(expected, 2000) - render_nuclei(expected % 4 == 1, 1600)
    assert compute_match_fraction(segment_nuclei(add_camera_noise(signal)), expected, 0.8) == 1


@pytest.mark.parametrize("radius", [16, 70])
def test_nuclei_with_a_dark_centre_are_whole(radius):
    rng, expected = np.random.default_rng(0), draw_discs(radius, 3)
    is_centre = ndimage.distance_transform_edt(expected > 0) > 0.4 * radius
    texture = ndimage.gaussian_filter(rng.normal(size=expected.shape), radius / 12)
    signal = np.where(is_centre, 0.2, expected > 0) * (1 + 0.25 * texture / texture.std())
    image = rng.poisson(40 * ndimage.gaussian_filter(signal, radius / 35).clip(0) + 1)
    assert compute_match_fraction(segment_nuclei(image.astype(np.uint8)), expected, 0.8) == 1


def test_nuclei_with_one_photon_a_pixel_are_whole():
    expected = draw_discs(20)
    photons = np.random.default_rng(0).poisson(render_nuclei(expected, 1) + 0.01)
    labels = segment_nuclei((20 * photons).astype(np.uint8))
    assert compute_match_fraction(labels, expected, 0.7) == 1


@pytest.mark.parametrize(("depth", "border"), [(0.9, 0), (0.5, 0), (0.5, 150)])
def test_confluent_sheet_is_split_along_its_dark_paths(depth, border):
    rng, side = np.random.default_rng(0), 400
    centres = [(y * 26 + 13, x * 30 + 15 * (y % 2)) for y in range(16) for x in range(14)]
    tree = KDTree(centres + rng.normal(0, 2, (len(centres), 2)))
    distances, nearest = tree.query(np.indices((side, side)).transpose(1, 2, 0), 2)
    expected, is_contact = nearest[..., 0] + 1, np.diff(distances)[..., 0] < 3
    signal = 600 * rng.lognormal(0, 0.1, len(centres) + 1)[expected] * (1 - depth * is_contact)
    image = add_camera_noise(np.pad(ndimage.gaussian_filter(signal, 1), border))
    assert score_nuclei(segment_nuclei(image), np.pad(expected, border)).f1[0] >= 0.9


def test_dense_cluster_on_its_own_haze_is_found():
    expected = draw_ellipses((300, 300), 60 + make_lattice((180, 180), 15, jitter=0.1), radius=7)
    signal = render_nuclei(expected, 600)
    image = add_camera_noise(signal + 1.5 * ndimage.gaussian_filter(signal, 12))
    assert compute_match_fraction(segment_nuclei(image), expected, 0.5) >= 0.95


@pytest.mark.parametrize("margin", [2, 8, 20])
@pytest.mark.parametrize("radius", [7, 14, 50])
def test_one_nucleus_in_a_tight_crop_is_found(radius, margin):
    half = radius + margin
    expected = draw_ellipses((2 * half + 1,) * 2, [(half, half)], radius)
    labels = segment_nuclei(add_camera_noise(render_nuclei(expected)))
    assert compute_match_fraction(labels, expected, 0.8) == 1


def test_deep_contacts_are_cut_along_the_dark_path():
    """A straight cut across the neck would lie at x = 157, and the dark path lies at 170."""
    y, x = np.indices((200, 320))
    expected = np.where(np.hypot(y - 100, x - 120) < 50, 1, 2 * (np.hypot(y - 100, x - 195) < 50))
    depth = sum(ndimage.distance_transform_edt(expected == label) for label in (1, 2))
    signal = 1000 * (expected > 0) * (1 - 0.4 * np.maximum(1 - depth / 5, 0))
    labels = segment_nuclei(add_camera_noise(ndimage.gaussian_filter(signal, 1.2)), diameter=100)
    assert compute_match_fraction(labels, expected, 0.9) == 1
    assert labels[100, 163] == labels[100, 120] != labels[100, 172]
