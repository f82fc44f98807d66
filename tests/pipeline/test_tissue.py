import json

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image
from scipy import ndimage
from skimage.measure import regionprops_table

import gpu_seg
from gpu_seg.backends import get_backend
from gpu_seg.simulate import simulate_tissue
from gpu_seg.tiling import stitching
from gpu_seg.validation.workloads import find_innermost_point
from tests.cli.test_commands import invoke
from tests.helpers.files import write_ome_tiff
from tests.helpers.pipeline import fail_renames_after, limit_blocks
from tests.helpers.results import read_run_json, read_stored_labels, read_table

pytestmark = pytest.mark.xdist_group("tissue")


@pytest.fixture(scope="module")
def section(tmp_path_factory):
    """Six tiles of RGB, a quarter of it glass."""
    directory = tmp_path_factory.mktemp("section")
    image, bone = simulate_tissue(2, (1100, 1650))
    image, bone = (
        np.pad(image, ((0, 0), (0, 550)), constant_values=240),
        np.pad(bone, ((0, 0), (0, 550))),
    )
    colour = np.dstack([image] * 3)
    size = {"PhysicalSizeX": 2, "PhysicalSizeY": 2}
    tifffile.imwrite(directory / "section.tif", colour, ome=True, metadata=size)
    (outcome,) = gpu_seg.run_tissue(directory / "section.tif", directory / "out", workers=1)
    return directory / "section.tif", colour, bone, outcome.folder


def test_a_region_across_tiles_is_one_region_with_one_row(section):
    _, colour, _, result = section
    labels, regions = read_stored_labels(result, name="tissue"), read_table(result, "regions")
    np.testing.assert_array_equal(labels, gpu_seg.segment_tissue(colour))
    assert len(regions) == labels.max() == ndimage.label(labels > 0)[1]
    assert ((regions["top"] < 552) & (regions["bottom"] > 552)).any()
    expected = regionprops_table(labels, properties=["area", "perimeter", "centroid"])
    np.testing.assert_array_equal(regions["area"], expected["area"])
    np.testing.assert_allclose(regions["x"], expected["centroid-1"])
    np.testing.assert_allclose(regions["perimeter"], expected["perimeter"], rtol=0.01)
    np.testing.assert_allclose(
        regions["mean_thickness_um"], 4 * regions["area"] / regions["perimeter"]
    )


def test_object_fraction_excludes_the_glass(section):
    _, _, bone, result = section
    summary = pd.read_csv(result.parent / "summary.csv")
    assert summary["object_share"].item() == pytest.approx(bone[:, :1650].mean(), rel=0.06)
    with (
        Image.open(result / "overlay.png") as overlay,
        Image.open(result / "classes.png") as classes,
    ):
        assert overlay.size == (1100, 550)
        assert classes.width == 1100


def test_region_across_table_parts_has_the_same_row(section, tmp_path, monkeypatch):
    path, _, _, result = section
    monkeypatch.setattr(stitching, "PART_TILES", 1)
    (outcome,) = gpu_seg.run_tissue(path, tmp_path)
    pd.testing.assert_frame_equal(
        read_table(outcome.folder, "regions"), read_table(result, "regions")
    )


def test_resume_with_another_worker_count(section, tmp_path):
    path, _, _, result = section
    backend = limit_blocks(get_backend("cpu"), 1)
    with pytest.MonkeyPatch.context() as patch:
        fail_renames_after(patch, 4)
        with pytest.raises((OSError, gpu_seg.BatchError)):
            gpu_seg.run_tissue(path, tmp_path, backend=backend, workers=1)
    (outcome,) = gpu_seg.run_tissue(path, tmp_path, backend=backend, workers=3)
    assert read_run_json(outcome.folder)["tiles_reused"] == 3
    pd.testing.assert_frame_equal(
        read_table(outcome.folder, "regions"), read_table(result, "regions")
    )


def test_points_are_in_the_coordinates_of_the_slide(section, tmp_path):
    path, _, bone, _ = section
    truth = np.zeros_like(bone)
    part = np.s_[500:900, 700:1200]
    truth[part] = bone[part]
    points = (
        f"{y + 500},{x + 700}" for y, x in map(find_innermost_point, (bone[part], ~bone[part]))
    )
    options = ["--markers=fuzzy", "--object", next(points), "--background", next(points)]
    assert (
        invoke("tissue", path, "-o", tmp_path / "out", "--roi=500,700,400,500", *options).exit_code
        == 0
    )
    Image.fromarray(truth).save(tmp_path / "section.png")
    invoke(
        "evaluate",
        tmp_path / "out" / "section",
        tmp_path / "section.png",
        "--json",
        tmp_path / "s.json",
    )
    assert json.loads((tmp_path / "s.json").read_text())["iou"] > 0.9


@pytest.mark.parametrize("noise", [0, 2])
def test_white_glass_has_no_regions_and_no_tissue(tmp_path, noise):
    glass = np.random.default_rng(0).normal(240, noise, (200, 300, 3)).astype(np.uint8)
    Image.fromarray(glass).save(tmp_path / "glass.png")
    (outcome,) = gpu_seg.run_tissue(tmp_path / "glass.png", tmp_path / "out")
    assert set(outcome.counts.values()) == {0}
    assert read_table(outcome.folder, "regions").empty


def test_several_channels_need_a_choice(tmp_path):
    path = write_ome_tiff(tmp_path / "a.ome.tif", np.stack([simulate_tissue(1)[0]] * 2))
    with pytest.raises(gpu_seg.BatchError, match="--channel"):
        gpu_seg.run_tissue(path, tmp_path / "out")
    assert gpu_seg.run_tissue(path, tmp_path / "out", channel="FITC")[0].counts["regions"] > 0


def test_pen_mark_is_not_counted_as_tissue(tmp_path):
    slide = np.pad(simulate_tissue(1)[0], ((0, 0), (0, 2000)), constant_values=240)
    Image.fromarray(slide).save(tmp_path / "clean.png")
    slide[100:250, 900:1500] = 40
    Image.fromarray(slide).save(tmp_path / "marked.png")
    clean, marked = gpu_seg.run_tissue(tmp_path / "*.png", tmp_path / "out")
    assert marked.counts == pytest.approx(clean.counts, rel=0.01)
    assert clean.counts["tissue_area"] == pytest.approx(480 * 640, rel=0.02)
