import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from gpu_seg.backends import get_backend
from gpu_seg.core.sources import ArraySource
from gpu_seg.pipeline.arrays import compute_labels
from gpu_seg.pipeline.executors import PipelineExecutor
from gpu_seg.pipeline.job import BackendHandle
from gpu_seg.pipeline.memory_sinks import LabelSink
from gpu_seg.pipeline.runner import run_pipeline
from gpu_seg.pipeline.workflows.segmentation import SegmentationWorkflow
from gpu_seg.tiling import grid
from gpu_seg.tiling.grid import Grid, Tiling
from tests.helpers.pipeline import ComponentDetector, limit_blocks


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr(grid, "TILE_PX", 9)


def label_in_tile_order(mask):
    """Number the components by their first pixel in the first tile that they touch."""
    components, count = ndimage.label(mask)
    tiles = Grid.cover(mask.shape, Tiling(halo=2))
    visited = [components[t:b, x:r].ravel() for t, x, b, r in tiles.get_interiors(tiles.tiles)]
    order = dict.fromkeys([0, *np.concatenate(visited).tolist()])
    ids = np.zeros(count + 1, np.uint32)
    ids[list(order)] = np.arange(len(order))
    return ids[components]


def test_spiral_through_many_tiles_is_one_object(backend):
    y, x = np.indices((60, 60)) - 30
    mask = ((np.hypot(y, x) - 6 * np.arctan2(y, x) / (2 * np.pi)) % 6 < 3) & (np.hypot(y, x) < 28)
    labels = compute_labels(mask, ComponentDetector(), limit_blocks(backend, 900))
    np.testing.assert_array_equal(labels, label_in_tile_order(mask))


@given(st.integers(0, 2**32), st.floats(0.2, 0.7), st.integers(1, 2000), st.integers(1, 50))
def test_ids_do_not_depend_on_the_blocks(seed, fill, block_pixels, width):
    mask = np.random.default_rng(seed).random((45, width)) < fill
    backend = limit_blocks(get_backend("cpu"), block_pixels)
    labels = compute_labels(mask, ComponentDetector(), backend)
    np.testing.assert_array_equal(labels, label_in_tile_order(mask))


def test_ids_become_final_unless_an_object_is_still_open():
    class RecordingSink(LabelSink):
        def write(self, job, stitcher, executor):
            super().write(job, stitcher, executor)
            resolved_rows.append(stitcher.resolved_tiles / job.grid.tiles.right)

    mask, resolved_rows = np.zeros((54, 18), np.uint8), []
    mask[3, 3] = mask[13:38, 3] = 1
    handle = BackendHandle(limit_blocks(get_backend("cpu"), 130), is_shared=False)
    workflow = SegmentationWorkflow(ComponentDetector())
    run_pipeline(ArraySource({0: mask}), workflow, RecordingSink(), PipelineExecutor.inline(handle))
    assert resolved_rows == [1, 1, 1, 4, 5, 6]
