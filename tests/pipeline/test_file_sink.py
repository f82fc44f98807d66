import numpy as np
import pandas as pd
import pytest
import zarr

import gpu_seg
from gpu_seg.backends import get_backend
from gpu_seg.core.geometry import Box
from gpu_seg.io.writers import ome_zarr
from gpu_seg.io.writers.ome_zarr import LabelPyramid
from gpu_seg.tiling import grid, stitching
from tests.helpers.files import write_ome_tiff
from tests.helpers.pipeline import limit_blocks
from tests.helpers.results import assert_identical, read_stored_labels, read_table
from tests.helpers.scenes import make_two_channel_scene


def test_every_level_of_a_pyramid_with_many_shards_subsamples_the_labels(tmp_path, monkeypatch):
    monkeypatch.setattr(grid, "TILE_PX", 100)
    monkeypatch.setattr(ome_zarr, "CHUNK_PX", 16)
    monkeypatch.setattr(ome_zarr, "SHARD_PX", 128)
    image, _ = make_two_channel_scene((333, 517), step=31)
    backend, roi = limit_blocks(get_backend("cpu"), 30_000), np.s_[7:, 131:]
    path = write_ome_tiff(tmp_path / "a.ome.tif", image)
    (outcome,) = gpu_seg.run(path, tmp_path / "out", backend=backend, roi=(7, 131, 999, 999))
    expected = np.zeros(image.shape[1:], np.uint32)
    expected[roi] = gpu_seg.segment_nuclei(image[0][roi])
    for level in range(7):
        stride = 2**level
        np.testing.assert_array_equal(
            read_stored_labels(outcome.folder, level), expected[::stride, ::stride]
        )


def test_labels_of_400_megapixels_take_under_100_files(tmp_path, monkeypatch):
    pyramid, bounds = (
        LabelPyramid(tmp_path / "a.ome.zarr", (20_000, 20_000)),
        Box(0, 0, 20_000, 20_000),
    )
    ones = np.ones((1024, 1024), np.uint32)
    encoded = ome_zarr._encode_chunk(ones)
    monkeypatch.setattr(ome_zarr, "_encode_chunk", lambda _: encoded)
    pyramid.write_metadata(None, (0, 0))
    for shard in pyramid.list_shards(bounds):
        pyramid.write_shard(shard, lambda level, windows: [ones] * len(windows))
    for chunks in pyramid.list_coarse_chunks(bounds):
        for chunk in chunks:
            pyramid.write_coarse_chunk(*chunk)
    assert sum(path.is_file() for path in pyramid.path.rglob("*")) == 48
    assert zarr.open_array(pyramid.path / "0", mode="r")[19_999, 8_192] == 1


@pytest.mark.parametrize("block_pixels", [1, 4_000_000])
def test_results_do_not_depend_on_blocks_and_parts(
    result, slide, tmp_path, monkeypatch, block_pixels
):
    monkeypatch.setattr(stitching, "PART_TILES", 3)
    backend = limit_blocks(get_backend("cpu"), block_pixels)
    (outcome,) = gpu_seg.run(slide, tmp_path, probes="FITC", backend=backend)
    assert_identical(outcome.folder, result)


def test_channels_that_do_not_fit_in_a_block_are_measured_in_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(grid, "TILE_PX", 128)
    image, _ = make_two_channel_scene((250, 380))
    image[0, :, 190:] = image[0, 0, 0]  # blocks without nuclei skip the other channels
    channels = np.stack([image[1] + 1, image[0], *(image[1] + n for n in range(2, 6))])
    path = write_ome_tiff(tmp_path / "a.ome.tif", channels, tuple("ABCDEF"))
    tables = []
    for max_bytes in 2**26, 70_000:
        backend = limit_blocks(get_backend("cpu"), 20_000, max_bytes)
        output = tmp_path / str(max_bytes)
        tables.append(read_table(gpu_seg.run(path, output, nuclei="B", backend=backend)[0].folder))
    pd.testing.assert_frame_equal(*tables, check_exact=True)
    np.testing.assert_allclose(tables[1]["mean_F"] - tables[1]["mean_A"], 4)
