import json
import os
import shutil
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
import tifffile

import gpu_seg
from gpu_seg.io import rendering
from gpu_seg.io.output_guard import OutputGuard
from gpu_seg.io.signatures import is_written_by_gpu_seg

FORMAT_1 = Path(__file__).parents[1] / "data" / "format1"
EXPORTED_NAMES = {
    "csv": "field_probes.csv",
    "xml": "gpu-seg.xsd",
    "geojson": "field.geojson",
    "tiff": "field_labels.ome.tif",
    "imagej": "field_labels.tif",
}


def write_text(guard, path, text="new"):
    with guard.open(path) as file:
        file.write(text.encode())


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


@pytest.mark.parametrize(("format", "name"), EXPORTED_NAMES.items())
def test_export_replaces_own_files_and_foreign_ones_only_with_overwrite(tmp_path, format, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(gpu_seg.InputError, match=f"{name} exists.*overwrite"):
        gpu_seg.export(FORMAT_1, tmp_path, format=format)
    assert list_names(tmp_path) == [name]
    assert (tmp_path / name).read_text() == "mine"
    written = gpu_seg.export(FORMAT_1, tmp_path, format=format, overwrite=True)
    assert gpu_seg.export(FORMAT_1, tmp_path, format=format) == written
    assert list_names(tmp_path) == sorted(path.name for path in written)


def test_export_never_replaces_the_image_of_a_result(tmp_path):
    image = tmp_path / "field_labels.ome.tif"
    image.write_text("pixels")
    result = shutil.copytree(FORMAT_1 / "field", tmp_path / "out" / "field")
    document = json.loads((result / "run.json").read_text())
    document["input"]["location"] = str(image)
    (result / "run.json").write_text(json.dumps(document))
    with pytest.raises(gpu_seg.InputError, match="is an input"):
        gpu_seg.export(result, tmp_path, format="tiff", overwrite=True)
    assert image.read_text() == "pixels"


def test_inputs_are_protected_through_links_and_inside_zarr_stores(tmp_path):
    (tmp_path / "a.png").write_text("pixels")
    (tmp_path / "link.png").symlink_to(tmp_path / "a.png")
    (tmp_path / "b.zarr").mkdir()
    (tmp_path / "b.zarr" / "zarr.json").write_text("{}")
    guard = OutputGuard(overwrite=True, inputs=[tmp_path / "link.png", tmp_path / "b.zarr"])
    for name in "a.png", "link.png", "b.zarr", "b.zarr/new.csv":
        with pytest.raises(gpu_seg.InputError, match="is an input"):
            write_text(guard, tmp_path / name)


def test_foreign_directory_is_never_replaced(tmp_path):
    with pytest.raises(gpu_seg.InputError, match="not a regular file"):
        write_text(OutputGuard(overwrite=True), tmp_path)


def test_own_directory_is_replaced_whole(tmp_path):
    for name in "first", "second":
        with OutputGuard().stage(tmp_path / "a.zarr") as temporary:
            temporary.mkdir()
            (temporary / "zarr.json").write_text('{"attributes": {"software": "gpu-seg 1"}}')
            (temporary / name).touch()
    assert list_names(tmp_path) == ["a.zarr"]
    assert list_names(tmp_path / "a.zarr") == ["second", "zarr.json"]


def test_failed_write_keeps_the_old_file(tmp_path):
    (tmp_path / "a.txt").write_text("old")
    with pytest.raises(AttributeError):
        write_text(OutputGuard(overwrite=True), tmp_path / "a.txt", None)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_file_is_synced_before_it_is_renamed(tmp_path, monkeypatch):
    path, calls = tmp_path / "a.txt", []
    monkeypatch.setattr(os, "fsync", lambda fd: calls.append((os.fstat(fd).st_ino, path.exists())))
    write_text(OutputGuard(), path)
    assert calls == [(path.stat().st_ino, False), (tmp_path.stat().st_ino, True)]


def test_second_split_export_leaves_only_its_own_parts(tmp_path):
    (tmp_path / "field_part99.geojson").write_text("mine")
    for split in 1, 5, None, 3:
        written = gpu_seg.export(FORMAT_1 / "field", tmp_path, format="geojson", split=split)
        assert set(tmp_path.iterdir()) == {*written, tmp_path / "field_part99.geojson"}
        assert sum(len(json.loads(path.read_text())["features"]) for path in written) == 8


def test_table_that_another_program_saved_again_is_foreign(tmp_path):
    path, _ = gpu_seg.export(FORMAT_1 / "field", tmp_path)
    pd.read_csv(path).assign(verdict="good").to_csv(path, index=False)
    assert not is_written_by_gpu_seg(path)


@pytest.mark.parametrize(
    "text",
    [
        '"input","field","folder","status","nuclei","error"\n',
        '"result","id","usable","pattern"\n',
        '[\n {\n  "channel":"FITC",\n  "measure":"area",\n  "n_a":4',
        '{\n "true": 4,\n "found": 4,\n "matches": 4',
        '{\n "iou": 0.5,\n "symmetric_difference": 0.5',
        '{\n "backend": "cpu",\n "hardware": "x"',
        "<footer>gpu-seg 0.2.0. Research software, with no clinical validation.</footer>\n"
        "</body>\n</html>",
        '{"type":"FeatureCollection","features":[\n{"type":"Feature","properties":{'
        '"classification":{"name":"Nucleus"},"measurements":{"id":1,"y":2}}}\n]}\n',
    ],
)
def test_text_files_of_release_0_2_are_recognised(tmp_path, text):
    (tmp_path / "a").write_text(text)
    assert is_written_by_gpu_seg(tmp_path / "a")


def test_images_are_recognised_by_marker_or_by_the_layout_of_release_0_2(tmp_path):
    labels, path = np.zeros((100, 100), np.uint16), tmp_path / "a_labels.ome.tif"
    tifffile.imwrite(path, labels, compression="zlib", tile=(112, 112))
    assert is_written_by_gpu_seg(path)
    tifffile.imwrite(path, labels, compression="zlib", tile=(64, 64))
    assert not is_written_by_gpu_seg(path)

    gallery, path = np.zeros((198, 2 * 178, 3), np.uint8), tmp_path / "a.png"
    rendering.save_image(path, gallery[:9])
    assert is_written_by_gpu_seg(path)
    np.testing.assert_array_equal(rendering.load_image(path), gallery[:9])
    cv2.imwrite(str(path), gallery)
    assert not is_written_by_gpu_seg(path)
    (tmp_path / "a.csv").write_text('"rank","input","field","result","id"\n')
    assert is_written_by_gpu_seg(path)
