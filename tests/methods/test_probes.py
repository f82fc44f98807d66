import numpy as np
import pytest

from gpu_seg import InputError, find_probes
from gpu_seg.simulate import simulate_field
from gpu_seg.validation.metrics import match_spots
from tests.helpers.scenes import (
    add_camera_noise,
    draw_ellipses,
    make_lattice,
    render_nuclei,
    render_spots,
    score_probe_table,
)


@pytest.mark.parametrize("count", [0, 2, 50, 5000])
def test_recall_and_precision_do_not_depend_on_the_count(count):
    shape = (900, 900)
    centres = np.random.default_rng(1).permutation(make_lattice(shape, 12))[:count]
    assert len(centres) == count
    assert (
        score_probe_table(
            find_probes(add_camera_noise(render_spots(shape, centres, 100))), centres
        ).f1
        >= 0.99
    )


def test_count_position_and_intensity_of_simulated_probes():
    scene = simulate_field(7)
    predicted, truth = find_probes(scene.image[1], scene.labels), scene.probes
    partner = match_spots(predicted[["y", "x"]].to_numpy(), truth[["y", "x"]].to_numpy(), 2)
    assert (partner >= 0).sum() >= 0.99 * max(len(predicted), len(truth))
    predicted, truth = (
        predicted[partner >= 0].reset_index(),
        truth.iloc[partner[partner >= 0]].reset_index(),
    )
    assert (predicted["nucleus"] == truth["nucleus"]).all()
    assert np.median(np.hypot(predicted["y"] - truth["y"], predicted["x"] - truth["x"])) < 0.15
    assert np.median(predicted["intensity"] / truth["intensity"]) == pytest.approx(1, abs=0.03)


def test_restif_finds_bright_well_spaced_probes():
    centres = make_lattice((200, 200), 20)
    table = find_probes(add_camera_noise(render_spots((200, 200), centres, 1500)), method="restif")
    assert score_probe_table(table, centres).f1 == 1


@pytest.mark.parametrize(("gain", "offset"), [(16, 0), (1, 32768), (38 / 4095, -3)])
def test_intensities_are_in_the_units_of_the_file(gain, offset):
    image = add_camera_noise(render_spots((200, 200), make_lattice((200, 200), 25)))
    baseline, other = find_probes(image), find_probes(image.astype(np.float64) * gain + offset)
    np.testing.assert_allclose(other[["y", "x"]], baseline[["y", "x"]], atol=0.01)
    np.testing.assert_allclose(other["intensity"], baseline["intensity"] * gain, rtol=1e-3)


def test_hot_pixels_and_nan_are_not_detected():
    centres = make_lattice((200, 200), 25, jitter=0)
    image = add_camera_noise(render_spots((200, 200), centres)).astype(np.float32)
    image[25::25, 25::50], image[25::25, 50::50] = 4000, np.nan
    assert score_probe_table(find_probes(image), centres).f1 == 1


def test_a_clipped_plateau_is_one_saturated_probe():
    centres = make_lattice((200, 200), 40, jitter=0)
    image = add_camera_noise(
        render_spots((200, 200), centres[1:]) + render_spots((200, 200), centres[:1], 60_000)
    )
    assert (image[18:23, 18:23] == 4095).all()
    table = find_probes(image)
    assert score_probe_table(table, centres, 0.5).f1 == 1
    assert table.loc[table["saturated"], ["y", "x"]].to_numpy().tolist() == [[20, 20]]


@pytest.mark.parametrize(("gap", "count_per_pair"), [(2, 1), (4, 2), (5, 2), (6, 2)])
def test_pairs_are_resolved_from_three_sigmas_apart(gap, count_per_pair):
    singles, pairs = np.split(make_lattice((300, 300), 25, jitter=0), [120])
    centres = np.concatenate([singles, pairs, pairs + np.array([0, gap])])
    assert len(find_probes(add_camera_noise(render_spots((300, 300), centres)))) == len(
        singles
    ) + count_per_pair * len(pairs)


@pytest.mark.parametrize("sigma", [1.0, 2.0, 3.5])
def test_estimated_and_explicit_probe_width_give_true_intensity(sigma):
    centres = make_lattice((400, 400), 40)
    image = add_camera_noise(render_spots((400, 400), centres, 200, sigma))
    for width in None, 2.355 * sigma:
        table = find_probes(image, probe_width=width)
        assert score_probe_table(table, centres).f1 == 1
        assert table["intensity"].median() == pytest.approx(400 * np.pi * sigma**2, rel=0.06)


@pytest.mark.parametrize("glow", [200, 500, 900])
def test_bright_nuclei_cause_no_false_or_missed_probes(glow):
    centres = make_lattice((400, 400), 72)
    signal, boundary_points = (
        render_nuclei(draw_ellipses((400, 400), centres, 18), glow),
        centres + np.array([-14, 3]),
    )
    assert (
        score_probe_table(
            find_probes(add_camera_noise(signal + render_spots((400, 400), boundary_points))),
            boundary_points,
        ).f1
        == 1
    )
    assert len(find_probes(add_camera_noise(signal))) == 0


def test_probes_outside_nuclei_are_dropped():
    centres = make_lattice((200, 200), 40, jitter=0)
    labels = draw_ellipses((200, 200), centres[:2]) * 500
    table = find_probes(add_camera_noise(render_spots((200, 200), centres)), labels)
    assert sorted(table["nucleus"]) == [500, 1000]


def test_labels_of_another_shape_raise_input_error():
    with pytest.raises(InputError, match=r"\(5, 5\).*\(9, 9\)"):
        find_probes(np.zeros((9, 9)), np.zeros((5, 5), int))
