import ngff_zarr
import numpy as np
import pandas as pd
import pytest
import tifffile
import yaozarrs
import zarr

import gpu_seg
from tests.helpers.files import write_ome_tiff, write_ome_zarr
from tests.helpers.results import assert_identical, read_run_json, read_stored_labels, read_table
from tests.helpers.scenes import (
    add_camera_noise,
    compute_match_fraction,
    draw_ellipses,
    make_two_channel_scene,
    render_nuclei,
)


def test_tables_agree_with_the_labels(result, slide_pixels):
    labels, nuclei, probes = (
        read_stored_labels(result),
        read_table(result),
        read_table(result, "probes"),
    )
    assert nuclei["id"].tolist() == list(range(1, labels.max() + 1))

    def sums(values):
        return np.bincount(labels.ravel(), np.broadcast_to(values, labels.shape).ravel())[1:]

    np.testing.assert_array_equal(nuclei["area"], sums(1))
    for name, values in zip(
        ("y", "x", "mean_FITC"), (*np.indices(labels.shape), slide_pixels[1]), strict=True
    ):
        np.testing.assert_allclose(nuclei[name], sums(values) / sums(1))
    y, x = np.rint(probes[["y", "x"]].to_numpy().T).astype(int)
    np.testing.assert_array_equal(probes["nucleus"], labels[y, x])
    assert (nuclei["probes_FITC"] == 1).mean() > 0.995
    np.testing.assert_allclose(nuclei["area_um2"], nuclei["area"] / 4)


def test_array_functions_equal_run(result, slide_pixels):
    labels = gpu_seg.segment_nuclei(slide_pixels[0])
    np.testing.assert_array_equal(labels, read_stored_labels(result))
    found = gpu_seg.find_probes(slide_pixels[1])
    np.testing.assert_allclose(np.sort(found["x"]), np.sort(read_table(result, "probes")["x"]))


def test_chunks_shards_and_workers_change_nothing(result, slide_pixels, tmp_path):
    write_ome_zarr(tmp_path / "a.zarr", slide_pixels, chunks=(1, 300, 300))
    write_ome_zarr(tmp_path / "b.zarr", slide_pixels, chunks=(1, 128, 128), shards=(2, 512, 512))
    for outcome in gpu_seg.run(tmp_path / "*.zarr", tmp_path / "out", probes=[1], workers=4):
        assert_identical(outcome.folder, result)


def test_other_libraries_open_the_labels(result):
    yaozarrs.validate_zarr_store(result / "nuclei.ome.zarr")
    images = ngff_zarr.from_ngff_zarr(result / "nuclei.ome.zarr").images
    assert len(images) == 3
    for level, image in enumerate(images):
        assert image.scale == {"y": 0.5 * 2**level, "x": 0.5 * 2**level}
        np.testing.assert_array_equal(
            image.data, read_stored_labels(result)[:: 2**level, :: 2**level]
        )


def test_a_roi_keeps_the_coordinates_of_the_slide(result, slide, tmp_path):
    (outcome,) = gpu_seg.run(slide, tmp_path, probes="FITC", roi=(901, 2003, 400, 5000))
    labels, inner = read_stored_labels(outcome.folder), np.s_[940:1260, 2040:]
    assert compute_match_fraction(labels[inner], read_stored_labels(result)[inner]) > 0.98
    assert labels.sum() == labels[901:1301, 2003:].sum()
    np.testing.assert_array_equal(read_stored_labels(outcome.folder, 2), labels[::4, ::4])
    for name, column in ("nuclei", "id"), ("probes", "nucleus"):
        table = read_table(outcome.folder, name)
        y, x = np.rint(table[["y", "x"]].to_numpy().T).astype(int)
        np.testing.assert_array_equal(labels[y, x], table[column])


def test_only_the_edge_of_the_image_is_an_edge(tmp_path):
    truth = draw_ellipses((200, 2000), [(3, 300), (100, 1000), (100, 1995)])
    tifffile.imwrite(tmp_path / "a.tif", add_camera_noise(render_nuclei(truth)))
    (outcome,) = gpu_seg.run(tmp_path / "a.tif", tmp_path / "out")
    assert read_table(outcome.folder).sort_values("x")["touches_edge"].tolist() == [
        True,
        False,
        True,
    ]


def test_an_empty_field_has_tables_with_every_column(result, tmp_path):
    path = write_ome_tiff(tmp_path / "a.ome.tif", np.zeros((2, 3, 3), np.uint16))
    (outcome,) = gpu_seg.run(path, tmp_path / "out", probes="FITC")
    for name in "nuclei", "probes":
        pd.testing.assert_frame_equal(
            read_table(outcome.folder, name), read_table(result, name)[:0]
        )


def test_the_order_of_channels_changes_nothing(tmp_path):
    image, _ = make_two_channel_scene((150, 200))
    write_ome_tiff(tmp_path / "in" / "a.ome.tif", image)
    write_ome_tiff(tmp_path / "in" / "b.ome.tif", image[::-1], ("FITC", "DAPI"))
    a, b = (each.folder for each in gpu_seg.run(tmp_path / "in", tmp_path / "out", probes="fitc"))
    pd.testing.assert_frame_equal(read_table(a), read_table(b), check_like=True)


def test_each_time_point_has_its_own_result(tmp_path):
    images = np.array([make_two_channel_scene((100, 150), seed)[0] for seed in range(12)])
    images[5] = 0
    path = write_ome_tiff(tmp_path / "a.ome.tif", images, axes="TCYX")
    for time, outcome in enumerate(gpu_seg.run(path, tmp_path / "out", probes=1)):
        assert outcome.folder.name == f"a__t{time}"
        assert set(read_table(outcome.folder)["field"]) <= {f"t{time}"}
        np.testing.assert_array_equal(
            read_stored_labels(outcome.folder), gpu_seg.segment_nuclei(images[time, 0])
        )


def test_inputs_with_equal_names_get_distinct_directories(tmp_path):
    for seed, directory in enumerate(("día 1", "día 2")):
        write_ome_tiff(
            tmp_path / "in" / directory / "lámina é.ome.tif",
            make_two_channel_scene((100, 150), seed)[0],
        )
    first, second = gpu_seg.run(tmp_path / "in", tmp_path / "out")
    assert (first.folder.name, second.folder.name) == ("lámina é", "día 2_lámina é")
    assert "día 2" in read_run_json(second.folder)["input"]["location"]
    (again,) = gpu_seg.run(tmp_path / "in" / "día 2", tmp_path / "out")
    assert (again.status, again.folder) == ("skipped", second.folder)
    assert len(pd.read_csv(tmp_path / "out" / "summary.csv")) == 2


def test_roi_of_a_huge_slide_reads_and_writes_only_its_part(tmp_path):
    image, centres = make_two_channel_scene((150, 200))
    array = zarr.create_array(
        tmp_path / "a.zarr", shape=(200_000,) * 2, dtype="u2", chunks=(64, 64)
    )
    array[131_000:131_150, 900:1100] = image[0]
    (outcome,) = gpu_seg.run(tmp_path / "a.zarr", tmp_path / "out", roi=(131_000, 900, 150, 200))
    assert outcome.counts["nuclei"] == len(centres)
    assert sum(path.is_file() for path in outcome.folder.rglob("*")) < 40


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"roi": (0, 0, 0, 5)}, "roi must be"),
        ({"z": "mean"}, "max or each"),
        ({"workers": 0}, "at least 1"),
        ({"method": "otsu"}, "adaptive or restif"),
        ({"pixel_size": -1}, "positive"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(field, tmp_path, options, cause):
    with pytest.raises(gpu_seg.InputError, match=cause):
        gpu_seg.run(field, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
