"""Releases 0.1.0 and 0.3.0 wrote `format1` and `format2`. They must never be written again."""

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile
import zarr

import gpu_seg

DATA_DIRECTORY = Path(__file__).parents[1] / "data"


@pytest.fixture(params=["format1", "format2"])
def results(request):
    return gpu_seg.open_results(DATA_DIRECTORY / request.param)


def test_nuclei_open_whole(results):
    result = results["field"]
    areas = np.bincount(result.labels.compute().ravel())[1:]
    assert len(areas) == 4
    assert areas.tolist() == result.nuclei["area"].tolist()
    assert result.probes["nucleus"].value_counts().sort_index().tolist() == [1, 1, 1, 1]
    assert result.nuclei["probes_FITC"].tolist() == [1, 1, 1, 1]
    assert (result.probe_channels, result.field.pixel_size) == (["FITC"], (0.5, 0.5))
    assert len(gpu_seg.rank(result, 2)) == 2


def test_tissue_opens_whole(results):
    result = results["biopsy"]
    areas = np.bincount(result.labels.compute().ravel())[1:]
    assert areas.tolist() == result.regions["area"].tolist()
    assert areas.sum() == result.description["counts"]["object_area"] > 0


@pytest.fixture(params=[("field", "nuclei"), ("biopsy", "regions")], ids=["nuclei", "tissue"])
def stored(request, results):
    """A stored result whose input no longer exists, and its table of objects."""
    name, table = request.param
    result = results[name]
    return result, getattr(result, table)


def test_csv_export_has_every_value(stored, tmp_path):
    result, objects = stored
    paths = gpu_seg.export(result, tmp_path, format="csv")
    tables = [objects] if len(paths) == 1 else [objects, result.probes]
    for path, table in zip(paths, tables, strict=True):
        expected = table.select_dtypes(["number", "bool"])
        exported = pd.read_csv(path)[expected.columns]
        pd.testing.assert_frame_equal(exported, expected, check_dtype=False, rtol=1e-12)


def test_xml_export_has_every_object_and_probe(stored, tmp_path):
    result, objects = stored
    slide = ElementTree.parse(gpu_seg.export(result, tmp_path, format="xml")[0]).getroot()
    for column in "id", "y", "x", "area":
        assert [float(element.get(column)) for element in slide] == objects[column].tolist()
    probe_counts = [len(list(element.iter("probe"))) for element in slide]
    assert probe_counts == list(objects.get("probes_FITC", [0] * len(objects)))


def test_geojson_export_outlines_the_labels(stored, tmp_path):
    result, objects = stored
    (path,) = gpu_seg.export(result, tmp_path, format="geojson")
    features = json.loads(path.read_text())["features"]
    assert len(features) == len(objects) + sum(objects.get("probes_FITC", []))
    labels = result.labels.compute()
    y, x = np.indices(labels.shape) + 0.5
    for label, feature in zip(objects["id"], features, strict=False):
        polygon = shapely.geometry.shape(feature["geometry"])
        np.testing.assert_array_equal(shapely.contains_xy(polygon, x, y), labels == label)


def test_tiff_export_equals_the_labels(stored, tmp_path):
    result, _ = stored
    (path,) = gpu_seg.export(result, tmp_path, format="tiff")
    np.testing.assert_array_equal(tifffile.imread(path), result.labels.compute())


def test_cells_of_format_2_open_whole():
    cells = zarr.open_array(DATA_DIRECTORY / "format2/field/cells.ome.zarr/0", mode="r")[:]
    result = gpu_seg.open_results(DATA_DIRECTORY / "format2")["field"]
    assert "cells" in result.metadata.label_images
    assert np.bincount(cells.ravel())[1:].tolist() == result.nuclei["cell_area"].tolist()
