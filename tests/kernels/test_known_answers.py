"""Stages on small explicit arrays, whose expected results are derived analytically."""

import numpy as np
import pytest

from gpu_seg.core import rle
from gpu_seg.core.geometry import Box
from tests.helpers.stages import encode_spans, run_stage


def make_cone(size=9):
    y, x = np.indices((size, size)) - size // 2
    return (100 - 10 * np.hypot(y, x)).astype(np.float32)[None]


def test_a_cone_is_one_dome_with_both_level_sets(backend):
    assert run_stage(backend, "find_domes", make_cone()).tolist() == [[4 * 9 + 4, 1 + 8 + 12]]


def test_hot_pixel_is_not_a_dome(backend):
    values = np.zeros((1, 9, 9), np.float32)
    values[0, 4, 4] = 100
    assert len(run_stage(backend, "find_domes", values)) == 0


def test_dome_needs_three_quarters_of_its_second_level_set(backend):
    values = make_cone()
    values[0, 1, 4] = 95  # downhill of the three pixels two rows above the top
    assert run_stage(backend, "find_domes", values).tolist() == [[40, 1 + 8 + 9]]
    values[0, 7, 2] = 95  # and of one that is two rows below it
    assert len(run_stage(backend, "find_domes", values)) == 0


def label_basins(backend, *rows, min_peak=1):
    elevation = np.array([rows], np.int32)
    labels, count, _ = run_stage(
        backend, "label_basins", elevation, encode_spans(elevation), min_peak
    )
    assert count == labels.max()
    return labels[0].tolist()


def test_basins_follow_the_steepest_ascent(backend):
    assert label_basins(backend, [1, 5, 2, 1, 4, 9, 0, 3]) == [[1, 1, 1, 2, 2, 2, 0, 3]]


def test_ascent_tie_selects_the_earlier_pixel(backend):
    assert label_basins(backend, [5, 1, 5]) == [[1, 1, 2]]


def test_diagonal_slope_is_divided_by_its_distance(backend):
    # From the 1, the 7 is six higher over the root of two, and the 6 five higher over one.
    assert label_basins(backend, [7, 0, 0], [0, 1, 6]) == [[1, 0, 0], [0, 2, 2]]


def test_nonconvex_plateau_is_one_peak(backend):
    rows = [4, 0, 4], [4, 0, 4], [4, 4, 4]
    assert label_basins(backend, *rows) == [[1, 0, 1], [1, 0, 1], [1, 1, 1]]


def test_low_peaks_get_no_label(backend):
    assert label_basins(backend, [2, 3, 0, 8, 9], min_peak=5) == [[0, 0, 0, 1, 1]]


def test_seeds_grow_along_the_mask_and_not_across_its_gaps(backend):
    mask = np.array([[[1, 0, 1, 0, 1], [1, 0, 1, 0, 0], [1, 1, 1, 0, 0]]], bool)
    seeds = np.array([[[2, 0, 0, 0, 0], [0, 0, 1, 0, 0], [0, 0, 0, 0, 0]]], np.int32)
    grown = run_stage(backend, "grow_seeds", seeds, mask)
    assert grown.tolist() == [[[2, 0, 1, 0, 0], [2, 0, 1, 0, 0], [2, 1, 1, 0, 0]]]


def test_distance_is_euclidean_and_capped(backend):
    mask = np.ones((1, 5, 9), np.int8)
    assert (run_stage(backend, "compute_distance_transform", mask, 7) == 7).all()
    mask[0, 0, 0] = 0
    distance = run_stage(backend, "compute_distance_transform", mask, 7)[0]
    assert (distance[0, 0], distance[3, 4], distance[4, 8]) == (0, 5, 7)


def test_runs_end_at_row_ends_and_round_trip(backend):
    labels = np.array([[[0, 7, 7], [7, 2, 0]]], np.int32)
    runs = run_stage(backend, "encode_runs", labels)
    assert runs.tolist() == [[1, 2, 7], [3, 1, 7], [4, 1, 2]]
    runs, ids = rle.from_spans(runs, Box(0, 0, 2, 3)), np.arange(8, dtype=np.int32)
    decoded = run_stage(
        backend, "rasterize_runs", runs, ids, 0, 0, 0, 0, np.zeros((2, 3), np.uint32)
    )
    assert (decoded == labels).all()


def test_probe_intensity_excludes_the_annulus_background(backend):
    values = np.full((1, 15, 15), 10, np.float32)
    values[0, 7, 6:9] += 5, 20, 5
    table = run_stage(backend, "measure_probes", values, np.array([[7 * 15 + 7]], np.int32), 3.0)
    assert table[:3, 0].tolist() == [30, 20, 1]


@pytest.mark.parametrize("height", [1, 3])
def test_distances_along_a_long_row(backend, height):
    """A single row is launched with more threads than a segment has pixels."""
    mask = np.ones((1, height, 300), np.int8)
    mask[:, :, ::50] = 0
    expected = np.abs(np.arange(300)[:, None] - np.arange(0, 300, 50)).min(axis=1)
    actual = backend.download(backend.compute_distance_transform(backend.upload(mask), 60))
    np.testing.assert_array_equal(actual[0], np.tile(expected, (height, 1)))
