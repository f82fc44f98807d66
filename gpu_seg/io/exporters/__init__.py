"""Results in other programs' formats. Each export streams, and appears only when complete."""

import logging
import os
from pathlib import Path

from gpu_seg.core.errors import InputError
from gpu_seg.io.exclusions import EXCLUSIONS_FILE
from gpu_seg.io.exporters import cells, geojson, spatial_data, tiff, xml
from gpu_seg.io.output_guard import OutputGuard
from gpu_seg.io.results import Result, Results, ResultsLike, check_poolable, open_results
from gpu_seg.io.sample_sheet import read_sample_sheet
from gpu_seg.io.writers.csv import write_csv
from gpu_seg.io.writers.summary import escape_surrogates

FORMATS = ("csv", "xml", "geojson", "tiff", "imagej", "h5ad", "spatialdata")
_COMBINED_FORMATS = {".csv": "csv", ".h5ad": "h5ad", ".zarr": "spatialdata"}
_COMBINED_NAMES = {"h5ad": "cells.h5ad", "spatialdata": "cells.zarr"}
_SUFFIXES = {"xml": ".xml", "tiff": "_labels.ome.tif", "imagej": "_labels.tif"}
_WRITERS = {"xml": xml.write_xml, "tiff": tiff.write_ome_tiff, "imagej": tiff.write_imagej_tiff}

logger = logging.getLogger(__name__)


def export(
    results: ResultsLike,
    output: str | os.PathLike[str],
    *,
    format: str | None = None,
    split: int | None = None,
    samples: str | os.PathLike[str] | None = None,
    images: bool = False,
    overwrite: bool = False,
) -> list[Path]:
    """Write results without their excluded nuclei, as `gpu-seg export` does. Return the files.

    Parameters
    ----------
    output
        A directory, or one file for all results that ends in .csv, .h5ad or .zarr.
    format
        One of `FORMATS`, which `docs/results.md` describes. The default follows the suffix of
        `output`, or is "csv".
    split
        For GeoJSON, the maximum number of objects in one file. By default a field has one file.
    samples
        For one file of all results, a sample sheet. Its results get `sample` and `group` columns,
        and the others are left out.
    images
        For SpatialData, whether to copy the input images too.
    overwrite
        Whether to replace files that gpu-seg did not write. An input is never replaced.
    """
    path = Path(output).expanduser()
    suffix_format = _COMBINED_FORMATS.get(path.suffix.lower())
    format = format or suffix_format or "csv"
    if format not in FORMATS:
        raise InputError(f"format must be one of {', '.join(FORMATS)}, not {format!r}")
    if split is not None and (format != "geojson" or split < 1):
        raise InputError(f"split takes a number of objects from 1, and only for geojson: {split}")
    if images and format != "spatialdata":
        raise InputError(f"images is only for the format spatialdata, not {format}")
    if suffix_format not in (None, format):
        raise InputError(f"output {path} ends in {path.suffix}, which is not the format {format}")
    is_combined = suffix_format is not None or format in _COMBINED_NAMES
    if samples is not None and not is_combined:
        raise InputError("samples needs one output file that ends in .csv, .h5ad or .zarr")
    opened = open_results(results)
    inputs = [] if samples is None else [Path(samples).expanduser()]
    guard = OutputGuard(overwrite=overwrite, inputs=inputs, results=opened)
    if not is_combined:
        _log_exclusions(list(opened))
        return _export_each(opened, path, format, split, guard)
    path = path if suffix_format else path / _COMBINED_NAMES[format]
    annotations = _annotate_results(opened, format, samples)
    _log_exclusions(list(annotations))
    with guard.stage(path) as temporary:
        match format:
            case "csv":
                cells.write_combined_csv(temporary, annotations)
            case "h5ad":
                cells.write_h5ad(temporary, annotations)
            case "spatialdata":
                spatial_data.write_spatialdata(temporary, annotations, images)
    return [path]


def _log_exclusions(results: list[Result]) -> None:
    if count := sum(len(result.excluded_ids) for result in results):
        logger.warning("Left out, with their probes: %d excluded in %s.", count, EXCLUSIONS_FILE)


def _annotate_results(
    opened: Results, format: str, samples: str | os.PathLike[str] | None
) -> cells.Annotations:
    """Select the results that one file of `format` can hold, and give each its constant columns."""
    results = list(opened)
    if format != "spatialdata":
        is_tissue = format == "csv" and all(result.is_tissue for result in opened)
        results = opened.select_with_table("regions" if is_tissue else "nuclei")
    check_poolable(results)
    annotations = {
        r: {"result": escape_surrogates(r.name), "input": escape_surrogates(r.input)}
        for r in results
    }
    if samples is None:
        return annotations
    sheet = read_sample_sheet(samples, results)
    if sheet.unlisted:
        logger.warning(sheet.describe_unlisted())
    return {
        result: annotations[result]
        | {"sample": sample.name, "group": sample.group}
        | ({"pair": sample.pair} if sheet.is_paired else {})
        for sample in sheet.samples
        for result in sample.results
    }


def _export_each(
    opened: Results, directory: Path, format: str, split: int | None, guard: OutputGuard
) -> list[Path]:
    if format == "geojson":
        return geojson.export_geojson(list(opened), directory, split, guard)
    if format == "csv":
        return _export_tables(list(opened), directory, guard)
    paths = [directory / f"{result.name}{_SUFFIXES[format]}" for result in opened]
    schemas = [directory / xml.SCHEMA_FILE] if format == "xml" else []
    guard.check(*paths, *schemas)
    for result, path in zip(opened, paths, strict=True):
        with guard.open(path) as file:
            _WRITERS[format](file, result)
    for path in schemas:
        with guard.open(path) as file:
            file.write(xml.read_schema())
    return paths + schemas


def _export_tables(results: list[Result], directory: Path, guard: OutputGuard) -> list[Path]:
    tables = {
        directory / f"{result.name}_{name}.csv": (result, name)
        for result in results
        for name in result.metadata.tables
    }
    guard.check(*tables)
    for path, (result, name) in tables.items():
        with guard.stage(path) as temporary:
            write_csv(temporary, result.iter_batches(name))
    return list(tables)
