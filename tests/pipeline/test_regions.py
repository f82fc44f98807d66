"""`run` with `regions`."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile
from shapely.geometry import mapping

import gpu_seg
from gpu_seg.core.errors import BatchError
from gpu_seg.io import region_maps
from gpu_seg.io.field_reader import FieldReader
from gpu_seg.simulate import simulate_tissue
from tests.helpers.cells import (
    SHAPE,
    export_valid_xml,
    make_labeled_scene,
    restore_source_ids,
    run_field,
    write_annotations,
    write_labels,
)
from tests.helpers.files import write_ome_tiff
from tests.helpers.results import assert_identical, read_run_json, read_stored_labels, read_table
from tests.helpers.scenes import draw_ellipses, make_lattice

pytestmark = pytest.mark.usefixtures("small_tiles")

IMAGE, LABELS = make_labeled_scene()
RING = shapely.box(5, 5, 200, 160) - shapely.box(40, 40, 110, 110)
CORE = shapely.box(120, 100, 190, 150)
ISLANDS = shapely.MultiPolygon([shapely.box(300, 230, 500, 290), shapely.box(0, 250, 70, 300)])


@pytest.fixture
def image_path(tmp_path):
    return write_ome_tiff(tmp_path / "in" / "a.ome.tif", IMAGE)


@pytest.fixture
def annotations(tmp_path):
    return write_annotations(
        tmp_path / "a.geojson",
        (RING, {"name": "ring", "classification": {"name": "Tumor"}}),
        (CORE, {"classification": {"name": "Stroma"}}),
        (ISLANDS, {}),
    )


def find_regions(table):
    x, y = table["x"] + 0.5, table["y"] + 0.5
    is_inside = [shapely.intersects_xy(polygon, x, y) for polygon in (CORE, RING, ISLANDS)]
    return np.select(is_inside, ["Stroma", "ring", "3"], "")


def test_regions_keep_the_whole_nuclei_whose_centroid_is_inside(tmp_path, image_path, annotations):
    whole = run_field(image_path, tmp_path / "whole", probes="FITC")
    result = run_field(image_path, tmp_path / "out", 4, probes="FITC", regions=annotations)
    all_nuclei, nuclei, probes = read_table(whole), read_table(result), read_table(result, "probes")
    expected = all_nuclei.assign(region=find_regions(all_nuclei)).query("region != ''")
    new_ids = np.zeros(len(all_nuclei) + 1, np.uint32)
    new_ids[expected["id"]] = np.arange(1, len(expected) + 1)
    expected = expected.assign(id=new_ids[expected["id"]]).reset_index(drop=True)
    pd.testing.assert_frame_equal(nuclei, expected[nuclei.columns])
    np.testing.assert_array_equal(read_stored_labels(result), new_ids[read_stored_labels(whole)])
    owned = probes.query("nucleus > 0").sort_values("nucleus")
    assert owned["region"].tolist() == nuclei["region"].tolist()

    regions = read_run_json(result)["regions"]
    assert [(each["name"], each["class"], each["area"]) for each in regions] == [
        ("ring", "Tumor", RING.area - CORE.area),
        ("Stroma", "Stroma", CORE.area),
        ("3", "", 110 * 60 + 70 * 50),
    ]
    counts = nuclei["region"].value_counts()
    assert {each["name"]: each["nuclei"] for each in regions} == counts.to_dict()
    summary = gpu_seg.summarize(result).set_index("region")
    density = counts["Stroma"] / (CORE.area * 0.5**2) * 1e6
    assert summary.at["Stroma", "nuclei_per_mm2"] == pytest.approx(density)
    assert regions[1]["nuclei_per_mm2"] == pytest.approx(density)
    assert export_valid_xml(result, tmp_path / "xml")[0].get("region") == "ring"


def test_regions_give_one_result_for_any_blocks(tmp_path, image_path, annotations):
    options = {"probes": "FITC", "regions": annotations, "cell_expansion": 4}
    first = run_field(image_path, tmp_path / "1", **options, report=True)
    for block_tiles in 1, 6:
        other = run_field(image_path, tmp_path / f"b{block_tiles}", block_tiles, **options)
        assert_identical(first, other)
        assert (first / "overview.tif").read_bytes() == (other / "overview.tif").read_bytes()


def test_nothing_far_from_a_region_is_read(tmp_path, monkeypatch):
    centres = make_lattice((200, 200), 40)
    image = np.full((1, 1600, 2400), 100, np.uint16)
    image[0, -200:, -200:] += (draw_ellipses((200, 200), centres) > 0) * np.uint16(900)
    image_path = write_ome_tiff(tmp_path / "a.ome.tif", image, names=["DAPI"], tile=(256, 256))
    path = write_annotations(tmp_path / "a.geojson", (shapely.box(2200, 1400, 2400, 1600), {}))
    boxes, read_into = [], FieldReader.read_into

    def record(reader, out, channels, box, *arguments):
        boxes.append(box)
        return read_into(reader, out, channels, box, *arguments)

    monkeypatch.setattr(FieldReader, "read_into", record)
    result = run_field(image_path, tmp_path / "out", 16, regions=path, cell_expansion=3)
    assert len(read_table(result)) == len(centres)
    assert min(box.top for box in boxes) >= 768
    assert min(box.left for box in boxes) >= 1536


def test_mask_values_are_regions_within_the_roi(tmp_path, image_path, monkeypatch):
    monkeypatch.setattr(region_maps, "MASK_WINDOW_PX", 128)
    mask = np.zeros(SHAPE, np.uint8)
    mask[:120, :150], mask[200:, 260:] = 7, 2
    labels = LABELS.copy()
    labels[250, 40] = labels[230:290, 390:400] = 999  # a part far from the centroid
    result = run_field(
        *(image_path, tmp_path / "out", 2),
        labels=write_labels(tmp_path / "labels.tif", labels),
        regions=write_labels(tmp_path / "mask.tif", mask),
        roi=(1, 2, 299, 408),
    )
    nuclei = gpu_seg.measure_nuclei(IMAGE[0], labels)
    values = mask[tuple(np.rint(nuclei[["y", "x"]].to_numpy()).astype(int).T)]
    expected = labels * np.isin(labels, nuclei["id"][values > 0])
    np.testing.assert_array_equal(restore_source_ids(result)[1:, 2:], expected[1:, 2:])
    stored = read_table(result).sort_values("source_id")
    assert stored["region"].tolist() == list(map(str, values[values > 0]))
    areas = {each["name"]: each["area"] for each in read_run_json(result)["regions"]}
    assert areas == {"2": 100 * 150, "7": 119 * 148}


def test_probes_alone_take_the_region_at_their_position(tmp_path, image_path, annotations):
    options = {"nuclei": "none", "probes": "FITC"}
    whole = read_table(run_field(image_path, tmp_path / "whole", **options), "probes")
    result = run_field(image_path, tmp_path / "out", 1, regions=annotations, **options)
    expected = [name for name in find_regions(whole) if name]
    assert read_table(result, "probes")["region"].tolist() == expected


def test_run_and_tissue_share_a_directory_and_tissue_limits_the_run(tmp_path):
    image, _ = simulate_tissue(0, (200, 200))
    image_path, output = tmp_path / "biopsy.tif", tmp_path / "out"
    tifffile.imwrite(image_path, image)
    centres = make_lattice(image.shape, 14)
    path = write_labels(tmp_path / "m.tif", draw_ellipses(image.shape, centres, radius=3))
    (tissue,) = gpu_seg.run_tissue(image_path, output, report=False)
    result = run_field(image_path, output, labels=path, regions=output, report=True)
    values = read_stored_labels(tissue.folder, name="tissue")[tuple(centres.T)]
    assert 0 < len(read_table(result)) == np.count_nonzero(values) < len(centres)
    assert gpu_seg.run_tissue(image_path, output, report=False)[0].status == "skipped"
    assert pd.read_csv(output / "summary.csv")["folder"].tolist() == ["biopsy_run", "biopsy"]


def test_one_file_serves_every_input_unless_it_is_named_after_one(tmp_path, image_path):
    image_path.with_name("b.ome.tif").write_bytes(image_path.read_bytes())
    run = partial(gpu_seg.run, image_path.parent, report=False, dry_run=True)
    shared = write_annotations(tmp_path / "centre.geojson", (CORE, {}))
    assert [each.status for each in run(tmp_path / "out", regions=shared)] == ["pending"] * 2
    with pytest.raises(BatchError, match=r"1 of 2 failed(.|\n)*no partner for b\.ome\.tif"):
        run(tmp_path / "out", regions=shared.rename(tmp_path / "a.ome.tif.geojson"))


def test_annotations_on_several_planes_go_to_their_time_points(tmp_path):
    image_path = write_ome_tiff(tmp_path / "a.ome.tif", np.stack([IMAGE[:, :99]] * 2), axes="TCYX")
    geometries = [mapping(RING) | {"plane": {"c": -1, "z": 0, "t": t}} for t in (1, 0)]
    (tmp_path / "a.geojson").write_text(json.dumps(geometries))
    outcomes = gpu_seg.run(image_path, tmp_path / "out", regions=tmp_path, report=False)
    assert [set(read_table(each.folder)["region"]) for each in outcomes] == [{"2"}, {"1"}]


def test_regions_outside_the_image_are_refused(tmp_path, image_path):
    path = write_annotations(tmp_path / "far.geojson", (shapely.box(500, 0, 600, 50), {}))
    with pytest.raises(BatchError, match=r"far\.geojson has no region in this field"):
        run_field(image_path, tmp_path / "out", regions=path)


def test_result_is_stale_after_the_regions_change(tmp_path, image_path, annotations):
    run_field(image_path, tmp_path / "out", regions=annotations.parent)
    write_annotations(annotations, (CORE, {}))
    with pytest.raises(BatchError, match="stale result from before its regions changed"):
        run_field(image_path, tmp_path / "out", regions=annotations.parent)
