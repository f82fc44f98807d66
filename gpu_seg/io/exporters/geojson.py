"""Detections for QuPath, whose x and y count from the top-left corner of the first pixel."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd
from pyarrow import compute

from gpu_seg.core.errors import InputError
from gpu_seg.core.rle import Runs
from gpu_seg.core.threads import stream_map
from gpu_seg.io.exporters.polygons import attach_runs, format_geometries
from gpu_seg.io.exporters.text import (
    StringArray,
    concatenate_strings,
    format_column,
    split_tables,
    write_rows,
)
from gpu_seg.io.output_guard import OutputGuard
from gpu_seg.io.rendering import OUTLINE_COLOR, REGION_COLOR, UNUSABLE_COLOR
from gpu_seg.io.results import Result

_OBJECT_COLORS = {
    "Nucleus": OUTLINE_COLOR,
    "Unusable nucleus": UNUSABLE_COLOR,
    "Region": REGION_COLOR,
}


def export_geojson(
    results: Sequence[Result], directory: Path, split: int | None, guard: OutputGuard
) -> list[Path]:
    """Write nuclei or regions and then probes, in files of at most `split` objects.

    The files of an earlier export of the same results are deleted, whatever its `split`.
    """
    paths = {result: _list_paths(result, directory, split) for result in results}
    guard.check(*(path for own in paths.values() for path in own))
    written = []
    for result in results:
        features = _format_features(result)
        parts = _split_features(features, split) if split else [features]
        for path, part in zip(paths[result], parts, strict=False):
            with guard.open(path) as file:
                _write_collection(file, part)
            written.append(path)
    _remove_earlier_exports(results, directory, set(written), guard)
    return written


def _list_paths(result: Result, directory: Path, split: int | None) -> list[Path]:
    if split is None:
        return [directory / f"{result.name}.geojson"]
    object_count = sum(result.metadata.counts.get(table, 0) for table in result.metadata.tables)
    names = [f"{result.name}_part{index + 1}" for index in range(-(-object_count // split))]
    if taken := [name for name in names if (result.folder.parent / name / "run.json").exists()]:
        raise InputError(f"a part of {result.name} would take the name of the result {taken[0]}")
    return [directory / f"{name}.geojson" for name in names]


def _remove_earlier_exports(
    results: Sequence[Result], directory: Path, written: set[Path], guard: OutputGuard
) -> None:
    directories = {result.name: result.folder.parent for result in results}
    for path in set(directory.glob("*.geojson")) - written:
        parent = directories.get(re.sub(r"_part\d+$", "", path.stem))
        # A result that is itself named like a part owns that file.
        if path.stem in directories or (parent and not (parent / path.stem).is_dir()):
            guard.remove_obsolete(path)


def _split_features(batches: Iterable[StringArray], size: int) -> Iterator[Iterator[StringArray]]:
    """Regroup `batches` into parts of `size` features."""

    def number_slices() -> Iterator[tuple[int, StringArray]]:
        count = 0
        for batch in batches:
            while len(batch):
                rows = batch[: size - count % size]
                yield count // size, rows
                count, batch = count + len(rows), batch[len(rows) :]

    for _, slices in groupby(number_slices(), key=lambda pair: pair[0]):
        yield (rows for _, rows in slices)


def _write_collection(file: IO[bytes], batches: Iterable[StringArray]) -> None:
    file.write(b'{"type":"FeatureCollection","features":[\n')
    for index, features in enumerate(batches):
        file.write((b",\n" if index else b"") + features[0].as_py().encode())
        write_rows(file, concatenate_strings(",\n", features[1:]))
    file.write(b"\n]}\n")


def _format_features(result: Result) -> Iterator[StringArray]:
    objects = attach_runs(result, split_tables(result.iter_batches(result.object_table)))
    yield from stream_map(lambda part: _format_outlines(result, *part), objects)
    if not result.is_tissue:
        probes = split_tables(result.iter_batches("probes"))
        yield from stream_map(partial(_format_points, result), probes)


def _format_outlines(result: Result, rows: pd.DataFrame, runs: Runs) -> StringArray:
    names = (
        np.full(len(rows), "Region")
        if result.is_tissue
        else np.where(rows["usable"], "Nucleus", "Unusable nucleus")
    )
    classes = format_column(names, lambda name: _format_class(name, _OBJECT_COLORS[name]))
    return _format_detections(result, format_geometries(runs), classes, rows)


def _format_points(result: Result, probes: pd.DataFrame) -> StringArray:
    def format_probe_class(channel: str) -> str:
        return _format_class(f"Probe {channel}", result.channel_colors[channel])

    x, y = format_column(probes["x"] + 0.5), format_column(probes["y"] + 0.5)
    points = concatenate_strings('{"type":"Point","coordinates":[', x, ",", y, "]}")
    classes = format_column(probes["channel"], format_probe_class)
    return _format_detections(result, points, classes, probes)


def _format_class(name: str, color: Sequence[int]) -> str:
    """QuPath needs `color` beside `name`, and takes a colon to start a derived class."""
    classification = {"name": " ".join(name.replace(":", " ").split()), "color": list(color)}
    return json.dumps(classification, separators=(",", ":"))


def _format_detections(
    result: Result, geometry: StringArray, classes: StringArray, table: pd.DataFrame
) -> StringArray:
    """The first numeric column is never missing, so each later one brings its own comma."""
    indices = dict(zip(result.field.axes, result.field.index, strict=True))
    plane = f',"plane":{{"c":-1,"z":{indices.get("Z") or 0},"t":{indices.get("T") or 0}}}}}'
    measurements = [
        concatenate_strings("," * bool(index) + f"{json.dumps(name)}:", format_column(column * 1))
        for index, (name, column) in enumerate(table.select_dtypes(["number", "bool"]).items())
    ]
    return concatenate_strings(
        '{"type":"Feature","geometry":',
        compute.binary_replace_slice(geometry, -1, 2**31, plane),
        ',"properties":{"objectType":"detection","classification":',
        classes,
        ',"measurements":{',
        concatenate_strings(*measurements, skip_nulls=True),
        "}}}",
    )
