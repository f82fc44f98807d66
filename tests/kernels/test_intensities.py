import numpy as np
import pytest

from tests.helpers.stages import run_stage

RUNS = np.array([[5, 3, 2, 1], [6, 4, 2, 1], [6, 3, 1, 2]], np.int32)
OFFSETS = np.array([0, 2, 3], np.int32)


@pytest.mark.parametrize(
    ("dtype", "pixels", "expected"),
    [
        (
            np.uint16,
            [[65535, 65535, 9], [0, 1, 2]],
            [[2 * 65535 + 3, 2 * 65535**2 + 5, 65535], [0, 0, 0]],
        ),
        (
            np.float32,
            [[-2, np.inf, 9], [np.nan, -1, -3]],
            [[-6, 14, -1], [0, 0, -np.inf]],
        ),
    ],
)
def test_runs_and_pixel_lists_give_the_exact_sums_of_finite_pixels(
    backend, dtype, pixels, expected
):
    images = np.array([np.zeros((2, 3)), pixels], dtype)
    indices = run_stage(backend, "list_pixels", RUNS, np.array([0, 2, 4]), 5, 5, 3, 3)
    assert indices.tolist() == [0, 1, 4, 5, 3]
    for table in (
        run_stage(backend, "measure_intensities", images, 5, 3, RUNS, OFFSETS),
        run_stage(backend, "measure_pixels", images, indices, np.array([0, 4, 5])),
    ):
        np.testing.assert_array_equal(table[:, 0], 0)
        np.testing.assert_array_equal(table[:, 1], expected)
