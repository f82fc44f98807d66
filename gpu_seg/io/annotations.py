"""Polygon annotations in GeoJSON, as QuPath exports them."""

import gzip
import json
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import shapely
from shapely.geometry import shape

from gpu_seg.core.errors import InputError
from gpu_seg.io.readers import wrap_read_errors

ANNOTATION_SUFFIXES = (".geojson", ".json", ".geojson.gz", ".json.gz", ".geojson.zip")
_DETECTION_TYPES = ("detection", "cell", "tile")
_POLYGON_TYPES = ("Polygon", "MultiPolygon")


class Annotation(NamedTuple):
    """One feature that has an area."""

    name: str
    """Its own name, or else its class, or else its position in the file from 1."""
    class_name: str
    geometry: Any
    """A shapely polygon or multipolygon, in pixels from the outer corner of the first pixel."""
    plane: tuple[int, int]
    """The indices along z and t."""


def is_annotation_file(path: Path) -> bool:
    return path.name.lower().endswith(ANNOTATION_SUFFIXES)


def read_annotations(path: Path) -> list[Annotation]:
    """Return the features of `path` that have an area. Detections count only if they are alone.

    Raises
    ------
    InputError
        If the file is not GeoJSON, has no polygon, or has an invalid one.
    """
    with wrap_read_errors(f"{path} cannot be read as GeoJSON"):
        document = json.loads(_read_bytes(path))
    features = document.get("features", [document]) if isinstance(document, dict) else document
    if not isinstance(features, list) or not all(isinstance(each, dict) for each in features):
        raise InputError(f"{path} is not GeoJSON: it holds no list of features")
    numbered = list(enumerate(features, 1))
    drawn = [pair for pair in numbered if _get_object_type(pair[1]) not in _DETECTION_TYPES]
    for candidates in drawn, numbered:
        parsed = (_parse_feature(path, *pair) for pair in candidates)
        if annotations := [annotation for annotation in parsed if annotation]:
            return annotations
    raise InputError(f"{path} has no polygon: points and lines enclose no region")


def _read_bytes(path: Path) -> bytes:
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            return archive.read(archive.namelist()[0])
    return gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()


def _get_properties(feature: dict[str, Any]) -> dict[str, Any]:
    properties = feature.get("properties")
    return properties if isinstance(properties, dict) else {}


def _get_object_type(feature: dict[str, Any]) -> Any:
    properties = _get_properties(feature)
    return properties.get("objectType", properties.get("object_type"))


def _get_class_name(classification: Any) -> str:
    """QuPath writes a derived class as a list of names, and shows it with colons."""
    if isinstance(classification, dict):
        classification = classification.get("name") or classification.get("names")
    if isinstance(classification, list):
        return ": ".join(map(str, classification))
    return "" if classification is None else str(classification).strip()


def _parse_feature(path: Path, number: int, feature: dict[str, Any]) -> Annotation | None:
    properties, geometry = _get_properties(feature), feature.get("geometry", feature)
    class_name = _get_class_name(properties.get("classification"))
    name = "" if properties.get("name") is None else str(properties["name"]).strip()
    name = name or class_name
    title = f"{path}: annotation {number}{f' ({name!r})' if name else ''}"
    if geometry is None:
        return None
    with wrap_read_errors(f"{title} is not a valid polygon"):
        parts = geometry.get("geometries", [geometry])
        polygons = [shape(part) for part in parts if part["type"] in _POLYGON_TYPES]
        plane = geometry.get("plane") or {}
        indices = int(plane.get("z", 0)), int(plane.get("t", 0))
    for polygon in polygons:
        if polygon.is_empty or not polygon.is_valid:
            reason = "it is empty" if polygon.is_empty else shapely.is_valid_reason(polygon)
            raise InputError(f"{title} is not a valid polygon: {reason}")
    if not polygons:
        return None
    merged = shapely.force_2d(polygons[0] if len(polygons) == 1 else shapely.union_all(polygons))
    return Annotation(name or str(number), class_name, merged, indices)
