import gzip
import json

import pytest
import shapely
from shapely.geometry import mapping

from gpu_seg.core.errors import InputError
from gpu_seg.io.annotations import read_annotations
from tests.helpers.cells import write_annotations

SQUARE = shapely.box(0, 0, 10, 10)


def test_name_falls_back_to_class_and_then_to_position(tmp_path):
    path = write_annotations(
        tmp_path / "a.geojson",
        (SQUARE, {"name": "Zone µ", "classification": {"name": "Tumor"}}),
        (SQUARE, {"classification": {"names": ["Tumor", "Positive"]}}),
        (shapely.Point(1, 1), {"name": "landmark"}),
        (SQUARE, {"objectType": "cell"}),
        (SQUARE, {"name": ""}),
    )
    assert [annotation[:2] for annotation in read_annotations(path)] == [
        ("Zone µ", "Tumor"),
        ("Tumor: Positive", "Tumor: Positive"),
        ("5", ""),
    ]


@pytest.mark.parametrize(
    "document",
    [
        mapping(SQUARE),
        {"type": "Feature", "geometry": mapping(SQUARE), "properties": None},
        [{"geometry": mapping(SQUARE), "properties": {"objectType": "detection"}}],
        mapping(shapely.GeometryCollection([SQUARE, shapely.Point(20, 20)])),
    ],
)
def test_every_top_level_form_is_read_with_a_bom_or_compressed(tmp_path, document):
    encoded = json.dumps(document).encode("utf-8-sig")
    for name, data in ("a.json", encoded), ("a.geojson.gz", gzip.compress(encoded)):
        (tmp_path / name).write_bytes(data)
        (annotation,) = read_annotations(tmp_path / name)
        assert annotation.geometry.equals(SQUARE)


@pytest.mark.parametrize(
    ("coordinates", "reason"),
    [([[[0, 0], [9, 9], [9, 0], [0, 9], [0, 0]]], "Self-intersection"), ([[[0, 0], [1, 1]]], "")],
)
def test_invalid_polygon_is_named(tmp_path, coordinates, reason):
    geometry = {"type": "Polygon", "coordinates": coordinates}
    features = [mapping(SQUARE), {"geometry": geometry, "properties": {"name": "bow tie"}}]
    (tmp_path / "a.geojson").write_text(json.dumps(features))
    with pytest.raises(InputError, match=rf"annotation 2 \('bow tie'\) is not a valid.*{reason}"):
        read_annotations(tmp_path / "a.geojson")


@pytest.mark.parametrize(
    ("text", "message"),
    [("{", "cannot be read as GeoJSON"), ("[1]", "is not GeoJSON"), ("[]", "has no polygon")],
)
def test_file_without_polygons_is_refused(tmp_path, text, message):
    (tmp_path / "a.geojson").write_text(text)
    with pytest.raises(InputError, match=message):
        read_annotations(tmp_path / "a.geojson")
