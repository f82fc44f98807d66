import numpy as np
import pytest
from skimage.segmentation import expand_labels

from gpu_seg.kernels.expansion import MAX_EXPANSION_PX
from tests.helpers.stages import assert_stage_matches, run_stage


def test_ties_go_to_the_first_pixel_in_raster_order(backend):
    labels = np.array([[[0, 9, 0, 0], [0, 0, 0, 5], [0, 2, 0, 0]]], np.uint32)
    expected = [[9, 9, 9, 5], [0, 9, 5, 5], [2, 2, 2, 5]]
    np.testing.assert_array_equal(run_stage(backend, "expand_labels", labels, 1)[0], expected)


@pytest.mark.parametrize(("shape", "max_square"), [((2, 37, 70), 50), ((1, 9, 3), 36)])
def test_expansion_matches_the_reference(compiled, shape, max_square):
    random = np.random.default_rng(0)
    labels = random.integers(1, 2**32, shape, np.uint32) * (random.random(shape) < 0.05)
    assert_stage_matches(compiled, "expand_labels", labels, max_square)


def test_expansion_by_the_maximum_distance_is_a_disc(compiled):
    labels = np.zeros((135, 140), np.uint32)
    labels[3, 133] = 7
    expanded = run_stage(compiled, "expand_labels", labels[None], MAX_EXPANSION_PX**2)
    np.testing.assert_array_equal(expanded[0], expand_labels(labels, MAX_EXPANSION_PX))
