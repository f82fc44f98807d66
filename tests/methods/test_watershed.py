import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage import segmentation

from gpu_seg import InputError, watershed


@given(st.integers(0, 2**32), st.floats(0, 3), st.booleans())
def test_result_equals_scikit_image_without_ties(backend, seed, blur, masked):
    rng = np.random.default_rng(seed)
    relief = ndimage.gaussian_filter(rng.random((30, 40)), blur)
    markers = rng.integers(1, 6, relief.shape) * (rng.random(relief.shape) < 0.01)
    mask = rng.random(relief.shape) < 0.8 if masked else None
    expected = segmentation.watershed(relief, markers, mask=mask)
    np.testing.assert_array_equal(watershed(relief, markers, mask, backend=backend), expected)


@pytest.mark.parametrize(
    ("markers", "expected"),
    [([1, 0, 0, 0, 0, 2], [1, 1, 1, 2, 2, 2]), ([2, 0, 0, 0, 1], [2, 2, 2, 1, 1])],
)
def test_a_plateau_is_split_in_the_middle_and_a_tie_goes_left(backend, markers, expected):
    assert watershed(np.zeros((1, len(markers))), [markers], backend=backend).tolist() == [expected]


def test_label_propagates_to_the_end_of_a_spiral(backend):
    walls = np.ones((41, 41), np.uint8)
    y, x, dy, dx = 1, 1, 0, 1
    for length in [38, *np.repeat(np.arange(38, 0, -2), 2)]:
        for _ in range(length):
            walls[y, x] = 0
            y, x = y + dy, x + dx
        dy, dx = dx, -dy
    markers = np.zeros(walls.shape, int)
    markers[1, 1], markers[20, 40] = 1, 2
    assert (watershed(walls, markers, backend=backend)[walls == 0] == 1).all()


@pytest.mark.parametrize("marker", [0, 2**31 - 1])
def test_single_pixel_keeps_its_marker(backend, marker):
    labels = watershed([[5]], [[marker]], backend=backend)
    assert (labels.tolist(), labels.dtype) == ([[marker]], np.uint32)


def test_device_arrays_stay_on_the_device(cuda):
    relief, markers = cuda.upload(np.array([[0, 9, 1, 0]])), cuda.upload(np.array([[1, 0, 0, 2]]))
    assert watershed(relief, markers, backend=cuda).get().tolist() == [[1, 1, 2, 2]]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([[1, 2]], [[1]]), r"markers has shape \(1, 1\), but relief has shape \(1, 2\)"),
        (([[1]], [[1.5]]), "integer labels"),
        (([[1]], [[-1]]), "labels from 1"),
        (([[np.nan]], [[1]]), "NaN"),
    ],
)
def test_invalid_arguments_raise_input_error(arguments, cause):
    with pytest.raises(InputError, match=cause):
        watershed(*arguments)
