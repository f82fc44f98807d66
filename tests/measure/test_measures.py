import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.measure import regionprops_table

from gpu_seg import measure_nuclei
from gpu_seg.tiling.grid import TILE_PX
from tests.helpers.scenes import add_camera_noise, draw_ellipses, make_lattice, render_nuclei

REGIONPROPS_NAMES = {
    "id": "label",
    "y": "centroid-0",
    "x": "centroid-1",
    **{name: f"bbox-{n}" for n, name in enumerate(("top", "left", "bottom", "right"))},
    **{name: name for name in ("area", "perimeter", "eccentricity", "solidity")},
    "mean": "intensity_mean",
}


def assert_as_regionprops(table, labels, image):
    properties = {name.partition("-")[0] for name in REGIONPROPS_NAMES.values()}
    expected = pd.DataFrame(regionprops_table(labels, image, properties))
    np.testing.assert_allclose(
        table[list(REGIONPROPS_NAMES)], expected[list(REGIONPROPS_NAMES.values())], atol=1e-7
    )


@given(st.integers(0, 2**32), st.floats(0, 4), st.integers(2, 50))
def test_any_shapes_agree_with_regionprops(backend, seed, blur, ids):
    """With few ids, an object has several parts."""
    image = np.random.default_rng(seed).random((24, 130))
    labels = ndimage.label(ndimage.gaussian_filter(image, blur) > 0.5)[0]
    labels = np.where(labels > 0, 7 * (labels % ids + 1), 0)
    assert_as_regionprops(measure_nuclei(image, labels, backend=backend), labels, image)


def test_objects_across_tiles_are_measured_whole():
    shape = (TILE_PX + 40, TILE_PX + 40)
    labels = draw_ellipses(shape, make_lattice(shape, 76), 20, 1.5)
    image = add_camera_noise(render_nuclei(labels))
    table = measure_nuclei(image, labels, pixel_size=0.5)
    assert_as_regionprops(table, labels, image)
    assert (table["usable"] != table["touches_edge"]).all()
    np.testing.assert_allclose(table["perimeter_um"], table["perimeter"] / 2)


def test_concavity_count_and_depth(backend):
    labels = np.pad(np.ones((30, 40), int), 5)
    labels[5:17, 20:24] = labels[20:23, 38:] = 0
    labels[27:30, 10:13] = 0  # a hole is no concavity
    (row,) = measure_nuclei(labels, labels, backend=backend).itertuples()
    assert (row.concavities, row.concavity_depth) == (2, 11)


def test_fourier_residual_is_low_for_ellipses_and_high_for_stars():
    y, x = np.indices((200, 200)) - 100
    star = np.hypot(y, x) < 60 + 25 * np.cos(7 * np.arctan2(y, x))
    oval = np.hypot(y, x / 1.5) < 60
    smooth, wavy = (measure_nuclei(m, m)["fourier_residual"].item() for m in (oval, star))
    assert smooth < 0.02
    assert wavy > 0.2


def test_each_defect_gets_its_reason():
    shape, y = (300, 900), 100
    labels = draw_ellipses(shape, [(230, x) for x in range(40, 880, 45)], 15) * 100
    v, u = np.indices(shape)
    defects = {
        "edge": np.hypot(v - 5, u - 50) < 15,
        "small": np.hypot(v - y, u - 100) < 5,
        "large": np.hypot(v - y, u - 200) < 30,
        "merged": np.hypot(v - y, abs(u - 300) - 13) < 15,
        "concave": (np.hypot(v - y, u - 400) < 16) & ~((abs(v - y) < 3) & (u > 402)),
        "irregular": np.hypot(v - y, u - 500) < 16 + 3.3 * np.cos(7 * np.arctan2(v - y, u - 500)),
        "blurred": np.hypot(v - y, u - 600) < 15,
        "saturated": np.hypot(v - y, u - 700) < 15,
    }
    for number, mask in enumerate(defects.values(), 1):
        labels[mask] = number
    blurred = ndimage.gaussian_filter(1000.0 * defects["blurred"], 6)
    signal = (
        render_nuclei(labels * ~defects["blurred"])
        + blurred
        + render_nuclei(defects["saturated"], 9000)
    )
    table = measure_nuclei(add_camera_noise(signal), labels)
    assert table["reason"].tolist() == [*defects, *[""] * 19]
    assert table["usable"].tolist() == [False] * 8 + [True] * 19
