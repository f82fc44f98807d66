"""`run` with `cell_expansion`, and with many channels."""

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage
from skimage.segmentation import expand_labels

from gpu_seg.backends import get_backend
from gpu_seg.core.errors import BatchError
from gpu_seg.io.field_reader import FieldReader
from gpu_seg.pipeline.compartments import CompartmentPass
from tests.helpers.cells import (
    SHAPE,
    TILE_PX,
    export_valid_xml,
    make_labeled_scene,
    run_field,
    write_labels,
)
from tests.helpers.files import write_ome_tiff, write_ome_zarr
from tests.helpers.pipeline import limit_blocks
from tests.helpers.results import assert_identical, read_stored_labels, read_table

pytestmark = pytest.mark.usefixtures("small_tiles")

IMAGE, LABELS = make_labeled_scene()


def write_multiplex(path, channel_count, dtype=np.float32):
    """Write `IMAGE` followed by channels of signed noise. Return the pixels by channel name."""
    noise = np.random.default_rng(0).normal(-20, 100, (channel_count - 2, *SHAPE))
    pixels = np.concatenate([IMAGE, noise]).astype(dtype)
    names = ["DAPI", "FITC", *(f"CD{index}" for index in range(channel_count - 2))]
    write_ome_tiff(path, pixels, names, tile=(64, 64))
    return dict(zip(names, pixels.astype(np.float64), strict=True))


def assert_statistics_match(table, prefix, labels, channels):
    for name, pixels in channels.items():
        groups = pd.Series(pixels.ravel()).groupby(labels.ravel())
        expected = {"mean": groups.mean(), "std": groups.std(ddof=0), "max": groups.max()}
        for statistic, values in expected.items():
            actual = table[f"{prefix}{statistic}_{name}"]
            np.testing.assert_allclose(actual, values.reindex(table["id"]), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("channel_count", [4, 10])
def test_every_channel_is_measured_in_the_nucleus(tmp_path, channel_count):
    channels = write_multiplex(tmp_path / "a.ome.tif", channel_count)
    result = run_field(tmp_path / "a.ome.tif", tmp_path / "out", 2)
    assert_statistics_match(read_table(result), "", read_stored_labels(result), channels)
    assert not (result / "cells.ome.zarr").exists()


@pytest.mark.parametrize("chunk_channel_count", [1, 4, 12])
def test_second_pass_decodes_each_chunk_once(tmp_path, monkeypatch, chunk_channel_count):
    pixels, chunks = np.tile(IMAGE, (6, 1, 1)), (chunk_channel_count, TILE_PX, TILE_PX // 2)
    path = write_ome_zarr(tmp_path / "a.zarr", pixels, names=list("abcdefghijkl"), chunks=chunks)
    backend, reads = limit_blocks(get_backend("cpu"), 2 * TILE_PX**2), []
    backend.get_max_batch_pixels = lambda: 2 * TILE_PX**2
    read_channels = FieldReader.read_channels

    def record(reader, channels, box, allocate, overlap):
        if 11 in channels:
            reads.append((channels, box))
        return read_channels(reader, channels, box, allocate, overlap)

    monkeypatch.setattr(FieldReader, "read_channels", record)
    table = read_table(run_field(path, tmp_path / "out", nuclei=0, backend=backend))
    assert table["std_k"].equals(table["std_a"])
    assert all({*range(12 - chunk_channel_count, 12)} - {0} <= {*group} for group, _ in reads)
    assert all(box.top % TILE_PX == box.left % TILE_PX == 0 for _, box in reads)
    assert sum(box.area for _, box in reads) <= LABELS.size


@pytest.mark.parametrize(("length", "distance"), [("4.25um", 8.5), (110, 110)])
def test_cells_match_scikit_image_apart_from_ties(tmp_path, length, distance):
    channels = write_multiplex(tmp_path / "a.ome.tif", 3)
    path = write_labels(tmp_path / "m.tif", LABELS * (LABELS % (2 if distance > 50 else 7) > 0))
    result = run_field(
        tmp_path / "a.ome.tif", tmp_path / "out", 1, labels=path, cell_expansion=length
    )
    nuclei, cells = read_stored_labels(result), read_stored_labels(result, name="cells")
    expected, nearest = expand_labels(nuclei, distance), ndimage.distance_transform_edt(nuclei == 0)
    np.testing.assert_array_equal(cells > 0, expected > 0)
    for label in np.unique(cells[cells != expected]):
        own = ndimage.distance_transform_edt(nuclei != label)
        np.testing.assert_array_equal(own[cells == label], nearest[cells == label])

    table = read_table(result)
    np.testing.assert_array_equal(table["cell_area"], np.bincount(cells.ravel())[1:])
    np.testing.assert_array_equal(table["cell_area_um2"], table["cell_area"] / 4)
    assert_statistics_match(table, "cell_", cells, channels)
    assert_statistics_match(table, "cytoplasm_", cells * (nuclei == 0), channels)
    first_channel = export_valid_xml(result, tmp_path / "xml")[0][0]
    assert float(first_channel.get("cell_mean")) == pytest.approx(table.at[0, "cell_mean_DAPI"])


def test_enclosed_nucleus_has_no_cytoplasm(tmp_path):
    labels = np.zeros((40, 40), np.uint8)
    labels[10:30, 10:30], labels[15:25, 15:25] = 1, 2
    result = run_field(
        *(write_ome_tiff(tmp_path / "a.ome.tif", IMAGE[:, :40, :40]), tmp_path / "out"),
        labels=write_labels(tmp_path / "m.tif", labels),
        cell_expansion=3,
    )
    inner = read_table(result).iloc[1]
    assert (inner["cytoplasm_area"], inner["cell_mean_DAPI"]) == (0, inner["mean_DAPI"])
    assert inner[["cytoplasm_mean_DAPI", "cytoplasm_std_DAPI", "cytoplasm_max_DAPI"]].isna().all()


def test_blank_field_has_empty_cells(tmp_path):
    path = write_ome_tiff(tmp_path / "a.ome.tif", np.ones_like(IMAGE))
    result = run_field(path, tmp_path / "out", cell_expansion=3)
    assert read_table(result)["cell_mean_FITC"].empty
    assert not read_stored_labels(result, name="cells").any()


def test_cells_are_identical_for_any_blocks_and_after_a_resume(tmp_path, monkeypatch):
    path, options = tmp_path / "a.ome.tif", {"cell_expansion": 9, "roi": (7, 9, 290, 400)}
    write_multiplex(path, 5)
    expected = run_field(path, tmp_path / "whole", workers=1, **options)
    with monkeypatch.context() as patch:
        patch.setattr(CompartmentPass, "load_compartments", lambda *_: 1 / 0)
        with pytest.raises(BatchError, match="ZeroDivisionError"):
            run_field(path, tmp_path / "out", 3, workers=3, **options)
    monkeypatch.setattr(CompartmentPass, "_find_compartments", None)  # every block is reused
    result = run_field(path, tmp_path / "out", 3, workers=3, **options)
    assert_identical(expected, result)
    np.testing.assert_array_equal(
        *(read_stored_labels(r, name="cells") for r in (expected, result))
    )


def test_cuda_gives_the_same_cells_for_large_ids(tmp_path, cuda):
    path = write_ome_tiff(tmp_path / "a.ome.tif", IMAGE[:, :120, :110])
    labels = write_labels(tmp_path / "m.tif", LABELS[:120, :110] * np.uint64(2**40))
    first, second = (
        run_field(path, tmp_path / name, labels=labels, cell_expansion=5, backend=backend)
        for name, backend in (("cpu", "cpu"), ("cuda", cuda))
    )
    np.testing.assert_array_equal(*(read_stored_labels(r, name="cells") for r in (first, second)))
    pd.testing.assert_frame_equal(read_table(first), read_table(second))


def test_expansion_beyond_the_limit_is_refused(tmp_path):
    with pytest.raises(BatchError, match="cell expansion must be 0 to 126 px, not 200 px"):
        run_field(
            write_ome_tiff(tmp_path / "a.ome.tif", IMAGE), tmp_path / "out", cell_expansion="100um"
        )
