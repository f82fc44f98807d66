import pickle
from collections import Counter

import dask.array
import numpy as np
import pandas as pd
import pytest
import zarr

from gpu_seg import InputError, find_probes, measure_nuclei, segment_nuclei, segment_tissue
from gpu_seg.pipeline import arrays
from gpu_seg.simulate import simulate_tissue
from gpu_seg.tiling.grid import TILE_PX
from tests.helpers.scenes import make_two_channel_scene


@pytest.fixture(scope="module")
def image():
    return make_two_channel_scene((200, TILE_PX + 50))[0]


def test_zarr_array_gives_the_labels_of_numpy(image):
    labels = segment_nuclei(zarr.array(image[0], chunks=(64, 300)))
    np.testing.assert_array_equal(labels, segment_nuclei(image[0]))


def test_dask_labels_are_lazy_and_input_chunks_are_computed_once(image, monkeypatch):
    counts = Counter()

    def count_chunk(chunk, block_id):
        counts[block_id] += 1
        return chunk

    monkeypatch.setattr(arrays, "SLAB_BYTES", 1)
    lazy = dask.array.from_array(image[0], 77).map_blocks(count_chunk, meta=image[0, :0, :0])
    labels = segment_nuclei(lazy)
    assert (labels.chunks, labels.dtype, counts) == (lazy.chunks, np.uint32, {})
    expected = segment_nuclei(image[0])
    np.testing.assert_array_equal(labels[90:, :300].compute(), expected[90:, :300])
    np.testing.assert_array_equal(labels.compute(), expected)
    assert list(counts.values()) == [1] * lazy.npartitions


def test_tables_of_dask_arrays_equal_those_of_numpy(image):
    lazy, labels = dask.array.from_array(image, (1, 90, 500)), segment_nuclei(image[0])
    lazy_labels = segment_nuclei(lazy[0])
    pd.testing.assert_frame_equal(find_probes(lazy[1], lazy_labels), find_probes(image[1], labels))
    pd.testing.assert_frame_equal(
        measure_nuclei(lazy[0], lazy_labels), measure_nuclei(image[0], labels)
    )


def test_lazy_labels_of_rgb_can_be_sent_to_another_process():
    rgb = np.dstack([simulate_tissue(1, (160, 200))[0]] * 3)
    labels = pickle.loads(pickle.dumps(segment_tissue(dask.array.from_array(rgb, (90, 90, 1)))))
    np.testing.assert_array_equal(labels.compute(), segment_tissue(rgb))


@pytest.mark.parametrize(("dtype", "label"), [("i2", -3), ("u4", 2**31), ("i8", 2**32 + 1)])
def test_label_out_of_range_is_named(dtype, label):
    with pytest.raises(InputError, match=f"labels from 1 to .*, not {label}"):
        measure_nuclei(np.ones((3, 3)), np.full((3, 3), label, dtype))
