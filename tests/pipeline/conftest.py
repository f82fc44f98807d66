import pytest

import gpu_seg
from gpu_seg.tiling import grid
from tests.helpers import cells
from tests.helpers.files import write_ome_tiff
from tests.helpers.scenes import make_two_channel_scene


@pytest.fixture(scope="session")
def slide_pixels():
    """Not square, and of eight tiles."""
    return make_two_channel_scene((1500, 3900), step=41)[0]


@pytest.fixture(scope="session")
def slide(tmp_path_factory, slide_pixels):
    path = tmp_path_factory.mktemp("input") / "slide.ome.tif"
    return write_ome_tiff(path, slide_pixels, tile=(256, 256), compression="zstd")


@pytest.fixture(scope="session")
def result(tmp_path_factory, slide):
    """The slide's result from one worker, which other ways of running must equal."""
    (outcome,) = gpu_seg.run(slide, tmp_path_factory.mktemp("output"), probes="FITC", workers=1)
    return outcome.folder


@pytest.fixture
def field(tmp_path):
    return write_ome_tiff(tmp_path / "in" / "field.ome.tif", make_two_channel_scene((150, 200))[0])


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(grid, "TILE_PX", cells.TILE_PX)
