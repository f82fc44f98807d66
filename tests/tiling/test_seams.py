import numpy as np
import pytest

from gpu_seg import find_probes, segment_nuclei
from gpu_seg.tiling.grid import TILE_PX
from tests.helpers.scenes import (
    add_camera_noise,
    compute_match_fraction,
    draw_ellipses,
    make_lattice,
    make_two_channel_scene,
    render_nuclei,
    score_probe_table,
)

FOUR_TILES = (TILE_PX + 120, TILE_PX + 120)


def test_nuclei_on_seams_and_corners_are_found_once_and_whole():
    middle = FOUR_TILES[0] // 2
    along = [(middle + n % 21 - 10, x) for n, x in enumerate(range(40, middle - 40, 40))]
    truth = draw_ellipses(FOUR_TILES, [*along, *((x, y) for y, x in along), (middle, middle)])
    labels = segment_nuclei(add_camera_noise(render_nuclei(truth)))
    assert compute_match_fraction(labels, truth, 0.85) == 1
    assert np.array_equal(np.unique(labels), np.arange(truth.max() + 1))


def test_a_crop_moves_the_grid_but_not_the_objects():
    image, _ = make_two_channel_scene(FOUR_TILES, step=27)
    crop, inner = np.s_[211:, 97:], np.s_[40:, 40:]
    labels = segment_nuclei(image[0][crop])[inner]
    assert compute_match_fraction(labels, segment_nuclei(image[0])[crop][inner]) >= 0.99
    whole = find_probes(image[1]).query("y > 220 and x > 106")[["y", "x"]].to_numpy()
    assert score_probe_table(find_probes(image[1][crop]), whole - (211, 97), 0.5).matches == len(
        whole
    )


def test_a_nucleus_has_the_same_outline_in_a_dense_and_a_sparse_tile():
    shape = (300, 2 * TILE_PX)
    crowd = [c for c in make_lattice((300, TILE_PX), 32) if np.hypot(*(c - (150, 600))) > 40]
    truth = draw_ellipses(shape, [(150, 600), (150, 2000), *crowd])
    labels = segment_nuclei(add_camera_noise(render_nuclei(truth), noise=3))
    dense, sparse = (labels[130:170, x - 20 : x + 20] == labels[150, x] for x in (600, 2000))
    assert (dense & sparse).sum() >= 0.97 * (dense | sparse).sum()


def test_a_clump_wider_than_the_halo_is_neither_lost_nor_doubled():
    middle = FOUR_TILES[0] // 2
    packed = make_lattice((400, 400), 23, jitter=0) + middle - 200
    truth = draw_ellipses(FOUR_TILES, [*packed, *make_lattice((300, 1400), 60)])
    assert (
        compute_match_fraction(segment_nuclei(add_camera_noise(render_nuclei(truth))), truth, 0.7)
        == 1
    )


@pytest.mark.parametrize(
    "shape",
    [(1, 1), (1, 9), (2, 2), (7, 5000), (5000, 7), (90, TILE_PX + 1), (90, 1025), (90, 4097)],
)
@pytest.mark.parametrize("method", ["adaptive", "restif"])
def test_degenerate_and_elongated_shapes(shape, method):
    truth = draw_ellipses(shape, make_lattice(shape, 50) if min(shape) > 50 else [])
    image = add_camera_noise(render_nuclei(truth))
    labels = segment_nuclei(image, method=method)
    assert (labels.shape, labels.dtype, labels.max()) == (shape, np.uint32, truth.max())
    assert len(find_probes(image, labels, method=method)) == 0
