import csv
import json

import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from lxml import etree
from PIL import Image

import cpu_reference
import gpu_seg
from gpu_seg.core import rle
from gpu_seg.core.geometry import Box
from gpu_seg.io.exporters import tiff as tiff_exporter
from gpu_seg.io.exporters.polygons import format_geometries
from gpu_seg.io.results import Result
from gpu_seg.simulate import simulate_tissue
from tests.cli.test_commands import invoke
from tests.helpers.fixtures import SCRIPT
from tests.helpers.scenes import add_camera_noise, draw_ellipses, render_nuclei

pytestmark = pytest.mark.xdist_group("answers")


def parse_valid_xml(files):
    document, schema = map(etree.parse, files)
    etree.XMLSchema(schema).assertValid(document)
    return document.getroot()


def read_features(*paths):
    return [each for path in paths for each in json.loads(path.read_text())["features"]]


def assert_polygons_match(labels):
    runs = rle.from_spans(cpu_reference.encode_runs(labels[None]), Box(0, 0, *labels.shape))
    polygons = shapely.from_geojson(format_geometries(rle.sort_by_label(runs)).to_pylist())
    y, x = np.indices(labels.shape) + 0.5
    for label, polygon in zip(np.unique(labels[labels > 0]), polygons, strict=True):
        assert polygon.is_valid
        assert polygon.geom_type in ("Polygon", "MultiPolygon")
        assert polygon.area == np.sum(labels == label)
        np.testing.assert_array_equal(shapely.contains_xy(polygon, x, y), labels == label)


@pytest.mark.parametrize(
    "rows",
    [[[1]], [[1, 1, 1], [1, 0, 1], [1, 1, 1]], [[1, 0], [0, 1]], [[0, 1, 1], [1, 2, 1], [1, 1, 1]]],
    ids=["one pixel", "ring", "diagonal touch", "ring closed by a corner"],
)
def test_polygons_of_edge_cases_match_labels(rows):
    assert_polygons_match(np.array(rows))


@given(st.integers(0, 2**32), st.floats(0.2, 0.9))
def test_polygons_of_random_labels_match_labels(seed, fill):
    assert_polygons_match(
        np.random.default_rng(seed).choice(3, (14, 14), p=[0.95 - fill, fill, 0.05])
    )


def test_csv_keeps_values_and_escapes_formulas(edge_case_result, tmp_path, small_batches):
    nuclei, probes = gpu_seg.export(edge_case_result, tmp_path, format="csv")
    numbers = edge_case_result.nuclei.select_dtypes("number")
    np.testing.assert_allclose(pd.read_csv(nuclei)[numbers.columns], numbers)
    assert set(pd.read_csv(probes)["channel"]) == {"'=1+1", SCRIPT}
    for path in nuclei, probes, edge_case_result.folder.parent / "summary.csv":
        assert not any(
            cell.startswith("=")
            for row in csv.reader(path.read_text().splitlines())
            for cell in row
        )


def test_xml_is_valid_and_nests_probes(edge_case_result, tmp_path, small_batches):
    slide = parse_valid_xml(gpu_seg.export(edge_case_result, tmp_path, format="xml"))
    assert slide.get("input") == edge_case_result.input
    assert [int(each.get("area")) for each in slide] == edge_case_result.nuclei["area"].tolist()
    for nucleus in slide:
        assert {probe.get("channel") for probe in nucleus.iter("probe")} == {"=1+1", SCRIPT}
        assert all(
            abs(float(p.get("x")) - float(nucleus.get("x"))) < 7 for p in nucleus.iter("probe")
        )


def test_geojson_lines_up_with_the_labels(edge_case_result, tmp_path, small_batches):
    (path,) = gpu_seg.export(edge_case_result, tmp_path, format="geojson")
    features, nuclei = read_features(path), edge_case_result.nuclei
    assert {each["properties"]["objectType"] for each in features} == {"detection"}
    shapes = np.array([shapely.geometry.shape(each["geometry"]) for each in features])
    outlines, points = np.split(shapes, [len(nuclei)])
    np.testing.assert_array_equal(shapely.area(outlines), nuclei["area"])
    np.testing.assert_allclose(
        shapely.get_coordinates(shapely.centroid(outlines)), nuclei[["x", "y"]] + 0.5
    )
    np.testing.assert_allclose(
        shapely.get_coordinates(points), edge_case_result.probes[["x", "y"]] + 0.5
    )
    corner = features[int(edge_case_result.labels[1070, 1270]) - 1]
    assert corner["properties"]["measurements"][f"probes_{SCRIPT}"] == 1
    assert shapely.geometry.shape(corner["geometry"]).contains(shapely.Point(1270, 1070))

    parts = gpu_seg.export(edge_case_result, tmp_path / "split", format="geojson", split=500)
    assert [len(read_features(part)) for part in parts[:-1]] == [500] * (len(features) // 500)
    assert read_features(*parts) == features


def test_tiff_is_tiled_with_pixel_size(edge_case_result, tmp_path):
    assert (
        invoke("export", edge_case_result.folder.parent, "--format=tiff", "-o", tmp_path).exit_code
        == 0
    )
    with tifffile.TiffFile(next(tmp_path.glob("*.tif"))) as tiff:
        assert tiff.pages[0].is_tiled
        assert 'PhysicalSizeX="0.5"' in tiff.ome_metadata
        np.testing.assert_array_equal(tiff.asarray(), edge_case_result.labels)


def test_tissue_and_empty_fields_export_too(tmp_path):
    Image.fromarray(simulate_tissue(1)[0]).save(tmp_path / "bone.png")
    Image.new("L", (20, 9)).save(tmp_path / "blank.png")
    gpu_seg.run_tissue(tmp_path / "bone.png", tmp_path / "out")
    gpu_seg.run(tmp_path / "blank.png", tmp_path / "out", probes=0)
    for result in gpu_seg.open_results(tmp_path / "out"):
        files = {
            f: gpu_seg.export(result, tmp_path, format=f) for f in ("csv", "xml", "geojson", "tiff")
        }
        areas = [
            shapely.geometry.shape(each["geometry"]).area
            for each in read_features(*files["geojson"])
        ]
        assert areas == pd.read_csv(files["csv"][0])["area"].tolist()
        assert (
            len(parse_valid_xml(files["xml"]))
            == len(areas)
            == tifffile.imread(files["tiff"][0]).max()
        )
        assert bool(areas) == result.is_tissue


def test_ninety_thousand_nuclei_keep_their_ids_everywhere(tmp_path):
    image = add_camera_noise(
        np.tile(render_nuclei(draw_ellipses((14, 14), [(7, 7)], 4)), (300, 300))
    )
    tifffile.imwrite(tmp_path / "a.tif", image)
    gpu_seg.run(tmp_path / "a.tif", tmp_path / "out")
    result, ids = gpu_seg.open_results(tmp_path / "out")[0], np.arange(1, 90_001)
    files = {
        f: gpu_seg.export(result, tmp_path, format=f)[0] for f in ("csv", "xml", "geojson", "tiff")
    }
    np.testing.assert_array_equal(pd.read_csv(files["csv"], usecols=["id"])["id"], ids)
    np.testing.assert_array_equal(np.sort(tifffile.imread(files["tiff"])[7::14, 7::14], None), ids)
    assert files["xml"].read_bytes().count(b"<nucleus ") == len(ids)
    assert files["geojson"].read_bytes().count(b'Polygon"') == len(ids)


def test_geojson_has_the_classification_and_plane_that_qupath_parses(edge_case_result, tmp_path):
    layout = {"axes": "TZCYX", "shape": [4, 3, 3, 1100, 1300], "index": [3, 2, None, None, None]}
    description = edge_case_result.description | {
        "input": edge_case_result.description["input"] | layout
    }
    result = Result(edge_case_result.folder, description)
    for feature in read_features(*gpu_seg.export(result, tmp_path, format="geojson")):
        classification = feature["properties"]["classification"]
        assert classification.keys() == {"name", "color"}
        assert [type(value) for value in classification["color"]] == [int] * 3
        assert feature["geometry"]["plane"] == {"c": -1, "z": 2, "t": 3}


def test_large_tiff_has_a_pyramid(edge_case_result, tmp_path, monkeypatch):
    monkeypatch.setattr(tiff_exporter, "MAX_SINGLE_LEVEL_PX", 1000)
    with tifffile.TiffFile(*gpu_seg.export(edge_case_result, tmp_path, format="tiff")) as tiff:
        (series,) = tiff.series
        np.testing.assert_array_equal(series.levels[1].asarray(), edge_case_result.labels[::2, ::2])


def test_imagej_tiff_is_a_classic_tiff_in_strips(edge_case_result, tmp_path):
    with tifffile.TiffFile(*gpu_seg.export(edge_case_result, tmp_path, format="imagej")) as tiff:
        assert not (tiff.pages.first.is_tiled)
        assert not (tiff.is_bigtiff)
        assert tiff.pages.first.get_resolution(tifffile.RESUNIT.MICROMETER) == (2, 2)
        np.testing.assert_array_equal(tiff.asarray(), edge_case_result.labels)
