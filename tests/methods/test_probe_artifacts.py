"""A nucleus's count depends on that nucleus, whatever else the image holds."""

import cv2
import numpy as np
import pytest

from gpu_seg import InputError, find_probes
from gpu_seg.simulate import simulate_field
from gpu_seg.simulate_fish import simulate_dna_fish
from tests.helpers.scenes import (
    add_camera_noise,
    draw_ellipses,
    make_lattice,
    render_spots,
    score_probe_table,
)


def get_positions(scene, channel):
    return scene.probes.loc[scene.probes["channel"] == channel, ["y", "x"]].to_numpy()


def find_unmixed(scene, channel):
    other, nuclear = scene.image[1 - channel], scene.image[2]
    return find_probes(
        scene.image[channel], scene.labels, nuclear_image=nuclear, other_images=[other]
    )


@pytest.mark.parametrize("has_labels", [True, False])
def test_texture_in_nuclei_is_not_counted(has_labels):
    scene = simulate_dna_fish(0, signals=(1, 0, 0), texture=7)
    table = find_probes(scene.image[0], scene.labels if has_labels else None)
    assert score_probe_table(table, get_positions(scene, 0)).f1 == 1


@pytest.mark.parametrize(
    "artifacts", [{}, {"texture": 8}, {"bleed_through": 0.8}, {"jpeg_quality": 75, "texture": 3}]
)
def test_negative_controls_have_no_probes(artifacts):
    assert len(find_unmixed(simulate_dna_fish(1, signals=(0, 0, 0), **artifacts), 0)) == 0


@pytest.mark.parametrize("seed", [101, 104, 107])
def test_clumps_in_an_empty_field_are_not_wide_probes(seed):
    assert len(find_probes(simulate_field(seed, nuclei=0).image[1])) == 0


def test_zero_mask_and_specks_on_glass_change_no_probe():
    scene = simulate_dna_fish(2, texture=5)
    image, is_glass = scene.image[0].astype(np.float32), scene.labels == 0
    specks = render_spots(image.shape, make_lattice(image.shape, 68, jitter=0) + 33, 3000, 4)
    expected = find_probes(image, scene.labels)
    assert score_probe_table(expected, get_positions(scene, 0)).f1 == 1
    for changed in image * ~is_glass, image + specks * is_glass:
        np.testing.assert_allclose(
            find_probes(changed, scene.labels).to_numpy(float), expected.to_numpy(float), rtol=1e-3
        )


def test_zero_mask_without_labels_hides_no_saturated_focus():
    scene = simulate_dna_fish(3, grid=(1, 1), signals=(0, 0, 0), texture=10)
    focus = render_spots(scene.labels.shape, [(30, 38)], 400, 2.0)
    image = np.minimum(scene.image[0] + focus, 255).astype(np.uint8) * (scene.labels > 0)
    assert score_probe_table(find_probes(image), [(30, 38)]).f1 == 1


def test_spot_just_outside_a_nucleus_is_not_counted_in_it():
    centers = make_lattice((200, 200), 50, jitter=0)
    positions = np.concatenate([centers, centers + np.array([0, 14])])
    image = add_camera_noise(render_spots((200, 200), positions, 600))
    table = find_probes(image, draw_ellipses((200, 200), centers, 12))
    assert score_probe_table(table, centers).f1 == 1


@pytest.mark.parametrize("noise", [1, 4])
def test_jpeg_ringing_is_not_counted(noise):
    centers = make_lattice((300, 300), 30)
    image = add_camera_noise(render_spots((300, 300), centers, 120, 1.5), 0, 20, noise)
    _, encoded = cv2.imencode(".jpg", image.astype(np.uint8), (cv2.IMWRITE_JPEG_QUALITY, 75))
    table = find_probes(cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE))
    assert score_probe_table(table, centers).f1 == 1


@pytest.mark.parametrize("amplified_count", [5, 12])
def test_amplified_nuclei_hide_no_signal_of_normal_ones(amplified_count):
    shape = (240, 240)
    centers = make_lattice(shape, 60, jitter=0)
    offsets = 6 * (np.argwhere(np.ones((3, 3))) - 1)
    bright = (centers[:amplified_count, None] + offsets).reshape(-1, 2)
    normal = (centers[amplified_count:, None] + offsets[[0, 8]]).reshape(-1, 2)
    image = add_camera_noise(render_spots(shape, bright, 2400) + render_spots(shape, normal, 200))
    table = find_probes(image, draw_ellipses(shape, centers, 16))
    assert score_probe_table(table, np.concatenate([bright, normal])).f1 == 1


def test_faint_signals_in_white_noise_are_found():
    centers = make_lattice((300, 300), 25)
    image = add_camera_noise(render_spots((300, 300), centers, 30, 1.5), noise=7)
    assert score_probe_table(find_probes(image), centers, 2).f1 > 0.95


@pytest.mark.parametrize("sigmas", [(0.7, 0.7), (4, 4), (6, 6), (0.7, 4)])
def test_narrow_and_wide_probes_are_found_with_their_sigma(sigmas):
    shape = (400, 400)
    centers = make_lattice(shape, 50, jitter=0.05)
    signal = sum(render_spots(shape, centers[k::2], 130, sigma) for k, sigma in enumerate(sigmas))
    table = find_probes(add_camera_noise(signal, noise=7))
    assert score_probe_table(table, centers).f1 == 1
    assert table["sigma"].quantile([0.25, 0.75]).tolist() == pytest.approx(sigmas, rel=0.15)


@pytest.mark.parametrize(
    "options",
    [
        {"bleed_through": 0.5},
        {"crosstalk": 0.5},
        {"crosstalk": 0.3, "signals": (0, 2, 0)},
        {"crosstalk": 0.4, "signals": (1, 1, 1)},
        {"signals": (0, 0, 2)},
        {"signals": (1, 0, 1)},
        {"jpeg_quality": 90, "sigma": 2, "irregularity": 0.5, "texture": 3, "bleed_through": 0.3},
    ],
    ids=str,
)
def test_unmixing_removes_leaks_and_keeps_fusions(options):
    scene = simulate_dna_fish(4, **options)
    for channel in 0, 1:
        table, expected = find_unmixed(scene, channel), get_positions(scene, channel)
        assert len(table) == len(expected) == score_probe_table(table, expected, 2.5).matches


def test_unmixed_intensity_is_within_three_percent():
    scene = simulate_dna_fish(5, signals=(0, 1, 1), crosstalk=0.3, bleed_through=0.3)
    expected = scene.probes.loc[scene.probes["channel"] == 0, "intensity"].sum()
    assert find_unmixed(scene, 0)["intensity"].sum() == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize(("copies", "spread_px"), [(8, 2.0), (25, 4.0)])
def test_cluster_is_flagged_with_its_copy_number(copies, spread_px):
    shape, rng = (280, 280), np.random.default_rng(0)
    centers = make_lattice(shape, 70, jitter=0)
    singles = np.concatenate([centers - 13, centers + 13])
    clustered = centers[:4, None] + rng.normal(0, spread_px, (4, copies, 2)).clip(-7, 7)
    signal = render_spots(shape, singles, 200, 1.5) + render_spots(shape, clustered, 200, 1.5)
    table = find_probes(add_camera_noise(signal, noise=6), draw_ellipses(shape, centers, 28))
    by_nucleus = table.groupby("nucleus")
    assert by_nucleus["cluster"].any().tolist() == [True] * 4 + [False] * 12
    expected = [copies + 2] * 4 + [2] * 12
    assert by_nucleus["copies"].sum().tolist() == pytest.approx(expected, rel=0.2)


@pytest.mark.parametrize("method", ["adaptive", "restif"])
def test_fixed_threshold_replaces_the_automatic_cut(method):
    shape = (200, 200)
    centers = make_lattice(shape, 40, jitter=0)
    signal = render_spots(shape, centers, 3000) + render_spots(shape, centers + 9, 300)
    image = add_camera_noise(signal, noise=3)
    for threshold, count in (150, 50), (1000, 25), (3500, 0):
        table = find_probes(image, method=method, probe_threshold=threshold)
        assert len(table) == count
        assert (table["amplitude"] >= threshold).all()


@pytest.mark.parametrize("threshold", [0, -5, np.nan, "1,500", "bright"])
def test_invalid_threshold_raises_input_error(threshold):
    with pytest.raises(InputError, match="probe threshold must be a positive amplitude"):
        find_probes(np.zeros((9, 9)), probe_threshold=threshold)
