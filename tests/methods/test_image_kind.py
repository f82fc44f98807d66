import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial import KDTree

from gpu_seg.methods.image_kind import ImageKind, classify_image, classify_windows
from gpu_seg.simulate import simulate_tissue
from tests.helpers.scenes import (
    add_camera_noise,
    draw_ellipses,
    make_lattice,
    make_nuclei_scene,
    render_nuclei,
)

NUCLEI, LABELS = make_nuclei_scene()


def make_confluent_sheet():
    """Return nuclei that fill the image, with darker lines between them."""
    pixels = np.indices((300, 300)).reshape(2, -1).T
    distances = KDTree(make_lattice((300, 300), 28)).query(pixels, 2)[0]
    is_contact = np.diff(distances).reshape(300, 300) < 3
    return add_camera_noise(ndimage.gaussian_filter(np.where(is_contact, 300.0, 600.0), 1))


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (NUCLEI, ImageKind.FLUORESCENCE),
        (NUCLEI / 4095, ImageKind.FLUORESCENCE),
        (4095 - NUCLEI, ImageKind.BRIGHTFIELD),
        (simulate_tissue(1)[0], ImageKind.BRIGHTFIELD),
        (LABELS, ImageKind.LABELS),
        (LABELS.astype(np.float32) * 7, ImageKind.LABELS),
    ],
    ids=["uint16", "float", "inverted", "biopsy", "labels", "sparse float labels"],
)
def test_kind_is_recognized(image, expected):
    assert classify_image(image) == expected


@pytest.mark.parametrize(
    "image",
    [
        make_confluent_sheet(),
        add_camera_noise(
            render_nuclei(draw_ellipses((300, 300), make_lattice((300, 300), 22, jitter=0)))
        ),
        np.maximum(NUCLEI, 300) - 300,
        add_camera_noise(render_nuclei(draw_ellipses((140, 140), [(70, 70)], 66))),
        add_camera_noise(np.zeros((200, 200))),
        np.zeros((200, 200), np.uint8),
        np.full((200, 200), np.nan),
        draw_ellipses((200, 200), make_lattice((200, 200), 60)) * 300,
    ],
    ids=[
        "confluent",
        "packed",
        "clipped",
        "one nucleus",
        "noise",
        "zeros",
        "NaN",
        "noise-free discs",
    ],
)
def test_unusual_fluorescence_is_not_taken_for_another_kind(image):
    assert classify_image(image) in (None, ImageKind.FLUORESCENCE)


def test_section_among_unscanned_zeros_is_not_taken_for_fluorescence():
    biopsy = np.pad(simulate_tissue(1)[0], 100, constant_values=240)
    assert classify_image(np.pad(biopsy, ((0, 0), (0, 1200)))) != ImageKind.FLUORESCENCE


def test_blank_windows_do_not_vote():
    blank = np.zeros((200, 200), np.uint16)
    assert classify_windows([blank, blank, NUCLEI]) == ImageKind.FLUORESCENCE
    assert classify_windows([NUCLEI, 4095 - NUCLEI]) is None
