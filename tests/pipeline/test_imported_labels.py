"""`run` with `labels`, and with no nuclei."""

import json

import numpy as np
import pytest
import zarr
from PIL import Image

import gpu_seg
from gpu_seg.core.errors import BatchError, InputError
from tests.helpers.cells import (
    export_valid_xml,
    make_labeled_scene,
    restore_source_ids,
    run_field,
    write_labels,
)
from tests.helpers.files import write_ome_tiff
from tests.helpers.results import read_stored_labels, read_table, run_command

pytestmark = pytest.mark.usefixtures("small_tiles")

IMAGE, LABELS = make_labeled_scene()


@pytest.fixture
def image_path(tmp_path):
    return write_ome_tiff(tmp_path / "in" / "a.ome.tif", IMAGE)


def spread_ids(dtype, first, step):
    """Return `LABELS` with ids that fall from the top left to the bottom right."""
    ids = first + step * np.arange(LABELS.max())[::-1].astype(dtype)
    return np.append(np.zeros(1, dtype), ids)[LABELS]


@pytest.mark.parametrize(
    ("name", "dtype", "first", "step"),
    [
        ("m.png", np.uint16, 300, 7),
        ("m.tif", np.float32, 5, 1000),
        ("m.tif", np.uint32, 2**31 - 50, 3),
        ("m.zarr", np.uint64, 2**63, 2**33 + 1),
    ],
)
def test_labels_keep_their_pixels_and_ids(tmp_path, image_path, name, dtype, first, step):
    labels, path = spread_ids(dtype, first, step), tmp_path / name
    labels[0, 0] = labels[-1, -1] = labels.max()  # one nucleus in three distant parts
    if name.endswith("png"):
        Image.fromarray(labels).save(path)
    elif name.endswith("zarr"):
        zarr.create_array(path, data=labels, chunks=(64, 64))
    else:
        write_labels(path, labels)
    result = run_field(image_path, tmp_path / "out", 2, labels=path, probes="FITC")
    nuclei = read_table(result)
    np.testing.assert_array_equal(restore_source_ids(result), labels)
    assert nuclei["id"].tolist() == list(range(1, LABELS.max() + 1))
    assert (nuclei["probes_FITC"] == 1).all()


def test_each_color_of_a_png_is_an_id(tmp_path, image_path):
    labels = spread_ids(np.uint32, 1, 0x010305)
    colors = np.dstack([labels >> 16, labels >> 8, labels]).astype(np.uint8)
    Image.fromarray(colors).save(tmp_path / "m.png")
    result = run_field(image_path, tmp_path / "out", labels=tmp_path / "m.png")
    np.testing.assert_array_equal(restore_source_ids(result), labels)


def test_binary_mask_is_split_into_components(tmp_path, image_path):
    path = write_labels(tmp_path / "m.tif", (LABELS > 0) * np.uint8(255))
    result = run_field(image_path, tmp_path / "out", 2, labels=path)
    nuclei = read_table(result)
    assert sorted(nuclei["area"]) == sorted(np.bincount(LABELS.ravel())[1:])
    assert (nuclei["source_id"] == 255).all()


def test_roi_crops_the_labels_too(tmp_path, image_path):
    path = write_labels(tmp_path / "m.tif", LABELS)
    result = run_field(image_path, tmp_path / "out", labels=path, roi=(50, 70, 200, 150))
    expected = np.zeros_like(LABELS)
    expected[50:250, 70:220] = LABELS[50:250, 70:220]
    np.testing.assert_array_equal(restore_source_ids(result), expected)


def test_labels_need_no_nuclear_channel(tmp_path):
    image_path = write_ome_tiff(tmp_path / "a.ome.tif", IMAGE, names=("CD3", "CD8"))
    path = write_labels(tmp_path / "m.tif", LABELS)
    result = run_field(image_path, tmp_path / "out", labels=path, report=True)
    nuclei = read_table(result)
    assert nuclei["focus"].isna().all()
    assert nuclei["usable"].all()
    assert len(export_valid_xml(result, tmp_path / "xml")) == LABELS.max()


def test_masks_among_the_images_are_paired_and_a_missing_one_is_named(tmp_path, image_path):
    directory = image_path.parent
    for name in "b", "c":
        write_ome_tiff(directory / f"{name}.ome.tif", IMAGE)
    write_labels(directory / "a.ome_cp_masks.tif", LABELS)
    write_labels(directory / "B_labels.tif", LABELS * (LABELS < 6))
    with pytest.raises(BatchError, match=r"no partner for c\.ome\.tif") as raised:
        gpu_seg.run(directory, tmp_path / "out", labels=directory, report=False)
    counts = {o.input[-9:]: o.counts.get("nuclei") for o in raised.value.outcomes}
    assert counts == {"a.ome.tif": LABELS.max(), "b.ome.tif": 5, "c.ome.tif": None}


def test_repeated_names_are_paired_by_directory_or_refused(tmp_path):
    for name, count in ("x", 2), ("y", 3):
        write_ome_tiff(tmp_path / "in" / name / "a.ome.tif", IMAGE[:, :80])
        write_labels(tmp_path / "masks" / name / "a.tif", (LABELS * (count >= LABELS))[:80])
    outcomes = gpu_seg.run(tmp_path / "in", tmp_path / "1", labels=tmp_path / "masks", report=False)
    assert [outcome.counts["nuclei"] for outcome in outcomes] == [2, 3]
    with pytest.raises(BatchError, match=r"1 of 2 failed(.|\n)*ambiguous"):
        gpu_seg.run(tmp_path / "in", tmp_path / "2", labels=tmp_path / "masks/x", report=False)


def test_time_series_needs_a_label_plane_for_each_field(tmp_path):
    image_path = write_ome_tiff(tmp_path / "a.ome.tif", np.stack([IMAGE[:, :80]] * 2), axes="TCYX")
    planes = np.stack([LABELS * (count >= LABELS) for count in (2, 3)])[:, :80]
    stack = write_labels(tmp_path / "stack.tif", planes)
    outcomes = gpu_seg.run(image_path, tmp_path / "1", labels=stack, report=False)
    assert [outcome.counts["nuclei"] for outcome in outcomes] == [2, 3]
    with pytest.raises(BatchError, match="no plane for the field t0"):
        gpu_seg.run(image_path, tmp_path / "2", labels=write_labels(tmp_path / "m.tif", planes[0]))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (LABELS[:-1], r"m\.tif: its shape \(299, 410\) differs .* \(300, 410\)"),
        (np.stack([LABELS] * 2), r"m\.tif: its shape \(2, 300, 410\)"),
        (LABELS / np.float32(2), r"m\.tif: labels must be integers, not \d+\.5"),
        (LABELS.astype(np.int16) - 1, "or positive, not -1"),
    ],
)
def test_bad_labels_are_named(tmp_path, image_path, labels, message):
    with pytest.raises(BatchError, match=message):
        run_field(image_path, tmp_path / "out", labels=write_labels(tmp_path / "m.tif", labels))


def test_missing_label_path_is_refused_before_any_output(tmp_path, image_path):
    with pytest.raises(InputError, match=r"absent\.tif does not exist"):
        run_field(image_path, tmp_path / "out", labels=tmp_path / "absent.tif")
    assert not (tmp_path / "out").exists()


def test_result_is_stale_after_the_labels_change(tmp_path, image_path):
    path = write_labels(tmp_path / "m.tif", LABELS)
    run_field(image_path, tmp_path / "out", labels=path)
    assert gpu_seg.run(image_path, tmp_path / "out", labels=path)[0].status == "skipped"
    write_labels(path, np.zeros_like(LABELS, np.uint8))
    with pytest.raises(BatchError, match="stale result from before its labels changed"):
        run_field(image_path, tmp_path / "out", labels=path)
    assert read_table(run_field(image_path, tmp_path / "out", labels=path, overwrite=True)).empty


def test_probes_alone_open_report_and_export(tmp_path, image_path):
    output = tmp_path / "out"
    process = run_command("run", image_path, "-o", output, "--nuclei", "none", "--probes", "FITC")
    assert process.returncode == 0, process.stderr
    (result,) = gpu_seg.open_results(output)
    assert (len(result.nuclei), len(result.probes)) == (0, LABELS.max())
    assert not result.probes["nucleus"].any()
    assert not read_stored_labels(result.folder).any()
    assert "FITC" in (output / "report.html").read_text()
    assert len(export_valid_xml(output, tmp_path / "xml").findall("probe")) == LABELS.max()
    (geojson,) = gpu_seg.export(output, tmp_path / "geojson", format="geojson")
    assert len(json.loads(geojson.read_text())["features"]) == LABELS.max()
    assert gpu_seg.export(output, tmp_path / "csv")


def test_no_nuclei_and_no_probes_is_refused(tmp_path, image_path):
    with pytest.raises(BatchError, match="needs --probes"):
        run_field(image_path, tmp_path / "out", nuclei="none")
