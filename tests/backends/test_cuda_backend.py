"""The CUDA back end's own Python, from array to result."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import cpu_reference
from gpu_seg import BackendError, find_probes, open_results, run, run_tissue, segment_nuclei
from gpu_seg.backends.instrumented import instrument_backend
from gpu_seg.simulate import simulate_tissue
from gpu_seg.tiling import grid
from gpu_seg.tiling.tile_batch import map_windows
from tests.helpers.files import write_ome_tiff, write_ome_zarr
from tests.helpers.pipeline import limit_blocks
from tests.helpers.scenes import (
    compute_match_fraction,
    make_nuclei_scene,
    make_two_channel_scene,
    score_probe_table,
)
from tests.helpers.stages import run_stage


def test_device_arrays_give_device_labels(cuda):
    image, centres = make_two_channel_scene((120, 160))
    labels = segment_nuclei(cuda.upload(image[0]), backend=cuda)
    assert cuda.is_resident(labels)
    assert labels.dtype == np.uint32
    assert (
        compute_match_fraction(cuda.download(labels), segment_nuclei(image[0], backend="cpu")) == 1
    )
    assert (
        score_probe_table(find_probes(cuda.upload(image[1]), labels, backend=cuda), centres).f1 == 1
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32, np.float64])
def test_stack_accepts_strided_views_on_host_and_device(cuda, dtype):
    image = np.random.default_rng(0).integers(0, 256, (300, 290)).astype(dtype)
    resident = cuda.upload(image)
    views = np.s_[3:43, 5:135], np.s_[:280:7, 259::-2], np.s_[299:259:-1, 160:]
    stack = cuda.stack([*(resident[view] for view in views), image[views[1]]])
    np.testing.assert_array_equal(cuda.download(stack), [image[v] for v in (*views, views[1])])


def test_host_arrays_give_host_labels(cuda):
    image, truth = make_nuclei_scene((120, 160))
    labels = segment_nuclei(image, backend=cuda)
    assert isinstance(labels, np.ndarray)
    assert compute_match_fraction(labels, truth, 0.8) == 1


@pytest.mark.emulated
@pytest.mark.parametrize("method", ["adaptive", "restif"])
def test_launches_and_synchronisations_do_not_grow_with_the_objects(method):
    from tests.emulator import emulated_backend
    from tests.emulator.fake_cupy import counters

    counts = []
    for step in 100, 34:
        image, centres = make_two_channel_scene((204, 204), step=step)
        counters.clear()
        labels = segment_nuclei(image[0], method=method, diameter=24, backend=emulated_backend())
        find_probes(image[1], labels, method=method, probe_width=3, backend=emulated_backend())
        assert labels.max() == len(centres)
        counts.append(counters.copy())
    few, many = counts
    assert many["launches"] <= 1.1 * few["launches"]
    assert many["synchronisations"] <= 1.1 * few["synchronisations"]


@pytest.mark.parametrize("block_pixels", [10**6, 30_000])
def test_run_on_cuda_gives_the_results_of_the_cpu(cuda, tmp_path, monkeypatch, block_pixels):
    monkeypatch.setattr(grid, "TILE_PX", 128)
    image = make_two_channel_scene((250, 330))[0]
    image[:, :70, :200] = 0  # not scanned
    inputs = [
        write_ome_tiff(tmp_path / "a.ome.tif", image, tile=(32, 32), compression="zstd"),
        write_ome_zarr(tmp_path / "b.zarr", image, chunks=(1, 64, 64)),
    ]
    Image.fromarray(simulate_tissue(1, (160, 200))[0]).save(tmp_path / "c.png")
    for name, backend in ("cpu", "cpu"), ("cuda", limit_blocks(cuda, block_pixels)):
        run(inputs, tmp_path / name, probes="FITC", backend=backend)
        run_tissue(tmp_path / "c.png", tmp_path / name, backend=backend)
    expected, actual = (open_results(tmp_path / name) for name in ("cpu", "cuda"))
    assert {result.description["backend"] for result in actual} == {"cuda"}
    for name in "abc":
        np.testing.assert_array_equal(actual[name].labels, expected[name].labels)
    for table in "nuclei", "probes", "regions":
        assert len(getattr(actual, table))
        pd.testing.assert_frame_equal(getattr(actual, table), getattr(expected, table), rtol=1e-5)


def test_batch_beyond_the_grid_limit_matches_the_reference(cuda, monkeypatch):
    mask = (np.random.default_rng(0).random((3, 14, 300)) < 0.98).astype(np.int8)
    monkeypatch.setattr("gpu_seg.backends.cuda.backend.MAX_GRID_BLOCKS", 2)
    for stage, *arguments in ("compute_distance_transform", mask, 6), ("encode_runs", mask):
        expected = getattr(cpu_reference, stage)(*arguments)
        np.testing.assert_array_equal(run_stage(cuda, stage, *arguments), expected)


def limit_memory(backend, max_images, batch_sizes):
    """Return a back end whose `despeckle` runs out of memory above `max_images`."""

    def intercept(stage, *arguments):
        if stage == "despeckle":
            if arguments[0].shape[0] > max_images:
                raise MemoryError("out of memory")
            batch_sizes.append(arguments[0].shape[0])
        return getattr(backend, stage)(*arguments)

    return instrument_backend(backend, intercept)


@pytest.mark.parametrize(("max_images", "expected"), [(8, [8]), (3, [2, 2, 2, 2])])
def test_batch_of_windows_is_halved_when_memory_runs_out(cuda, max_images, expected):
    windows, sizes = [np.full((4, 4), n, np.float32) for n in range(8)], []
    backend = limit_memory(cuda, max_images, sizes)
    results = map_windows(
        backend, lambda batch: backend.download(backend.despeckle(batch)), windows
    )
    assert sizes == expected
    np.testing.assert_array_equal(results, windows)


def test_batch_of_tiles_is_halved_when_memory_runs_out(cuda, monkeypatch):
    monkeypatch.setattr(grid, "TILE_PX", 100)
    image, sizes = make_nuclei_scene((190, 390))[0], []
    labels = segment_nuclei(image, backend=limit_memory(cuda, 2, sizes))
    assert 2 in sizes
    np.testing.assert_array_equal(labels, segment_nuclei(image, backend=cuda))


def test_no_memory_for_one_tile_is_a_clear_error(cuda):
    with pytest.raises(BackendError, match="no memory for one tile of 120 x 160"):
        segment_nuclei(make_nuclei_scene((120, 160))[0], backend=limit_memory(cuda, 0, []))
