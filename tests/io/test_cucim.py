"""Which files go to cuCIM. A mock stands in for it, since it needs a GPU."""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

import numpy as np
import pytest
import tifffile

from gpu_seg.core.geometry import Box
from gpu_seg.io.field_reader import FieldReader, close_all
from gpu_seg.io.fields import list_fields
from gpu_seg.io.sources import Source

RGB = np.random.default_rng(0).integers(1, 255, (48, 64, 3), np.uint8)


@pytest.fixture
def opened_paths(monkeypatch):
    """The paths that the mock of cuCIM has opened."""
    paths = []

    class CuImage:
        def __init__(self, path):
            paths.append(path)

        def read_region(self, location, size):
            (left, top), (width, height) = location, size
            return RGB[top : top + height, left : left + width]

    module = ModuleType("cucim")
    module.__spec__, module.CuImage = ModuleSpec("cucim", None), CuImage
    monkeypatch.setitem(sys.modules, "cucim", module)
    yield paths
    close_all()


def write_svs(path, pixels, absent_tile=None):
    corners = [(top, left) for top in range(0, 48, 16) for left in range(0, 64, 16)]
    tiles = (
        None if index == absent_tile else pixels[top : top + 16, left : left + 16]
        for index, (top, left) in enumerate(corners)
    )
    tifffile.imwrite(
        path,
        tiles,
        shape=pixels.shape,
        dtype=pixels.dtype,
        tile=(16, 16),
        compression="zlib",
        description="Aperio Image Library v12.0.0\n64x48|MPP = 0.5",
        metadata=None,
    )
    return path


def read_first_channel(path):
    (field,) = list_fields(Source.from_location(path))
    reader = FieldReader(field, use_cucim=True)
    out = np.empty((1, 48, 64), reader.dtype)
    reader.read_into(out, (0,), Box(0, 0, 48, 64), 0)
    return out[0]


def test_complete_rgb_slide_goes_to_cucim(tmp_path, opened_paths):
    path = write_svs(tmp_path / "a.svs", RGB)
    np.testing.assert_array_equal(read_first_channel(path), RGB[..., 0])
    assert opened_paths == [str(path)]


@pytest.mark.parametrize(
    ("name", "pixels", "absent_tile"),
    [("a.SVS", RGB, None), ("a.svs", RGB[..., 0] * np.uint16(200), None), ("a.svs", RGB, 1)],
    ids=["upper-case suffix", "grey", "absent tile"],
)
def test_slide_that_cucim_would_misread_does_not(tmp_path, opened_paths, name, pixels, absent_tile):
    expected = np.atleast_3d(pixels)[..., 0].copy()
    if absent_tile is not None:
        expected[:16, 16:32] = 0
    path = write_svs(tmp_path / name, pixels, absent_tile)
    np.testing.assert_array_equal(read_first_channel(path), expected)
    assert not opened_paths
